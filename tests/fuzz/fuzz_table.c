/* Tables in any format. An input that opens with "?" gives a query's options first:
 *
 *     ?decimal=comma&header=2
 *     the table...                                                                              */
#include "tests/fuzz/fuzzing.h"

#include <string.h>

static void read_query(char *query, table_options *options) {
    for (char *value; (value = strsep(&query, "&"));) {
        const field_spec *field = field_find(&table_option_fields, strsep(&value, "="));
        if (field && value && text_is_utf8(value, strchr(value, 0)))
            options->values[field - table_option_fields.rows] = value;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    table_options options = {0};
    const uint8_t *query_end = size > 0 && *data == '?' ? memchr(data, '\n', size) : NULL;
    char *query = query_end ? strndup((const char *)data + 1, query_end - data - 1) : NULL;
    read_query(query, &options);
    const size_t skipped = query_end ? query_end + 1 - data : 0;
    exercise_table(data + skipped, size - skipped, options);
    free(query);
    return 0;
}
