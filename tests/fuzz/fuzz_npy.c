/* NumPy arrays. Every input gets the format's magic string, so that none is read as text. */
#include "tests/fuzz/fuzzing.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char magic[] = "\x93NUMPY";
    char *file = malloc(strlen(magic) + size);
    REQUIRE(file);
    memcpy(mempcpy(file, magic, strlen(magic)), data, size);
    exercise_table(file, strlen(magic) + size, (table_options){0});
    free(file);
    return 0;
}
