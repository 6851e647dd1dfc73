/* A hash table with open addressing, in which equal names lie in the order that they were given. */
#include "server/tables/name_index.h"

#include "bnnd/words.h"

#include <stdlib.h>
#include <string.h>

static int first_bucket(const name_index *index, const char *name) {
    return (int)(bnnd_word_hash(name) % (uint64_t)index->bucket_count);
}

bnnd_status name_index_make(const char *const *names, int count, name_index *out, bnnd_error *err) {
    *out = (name_index){names, 2 * count + 1, calloc(2 * count + 1, sizeof *out->buckets)};
    if (!out->buckets)
        return FAIL_MEMORY(err);

    for (int i = 0; i < count; i++) {
        if (!names[i])
            continue;
        int at = first_bucket(out, names[i]);
        while (out->buckets[at])
            at = (at + 1) % out->bucket_count;
        out->buckets[at] = i + 1;
    }
    return BNND_OK;
}

int name_index_find(const name_index *index, const char *name, bool exactly) {
    if (!index->buckets)
        return -1;

    int alike = -1;
    for (int at = first_bucket(index, name); index->buckets[at];
         at = (at + 1) % index->bucket_count) {
        const int position = index->buckets[at] - 1;
        if (strcmp(index->names[position], name) == 0)
            return position;
        if (!exactly && alike < 0 && bnnd_words_compare(index->names[position], name) == 0)
            alike = position;
    }
    return alike;
}

void name_index_free(name_index *index) {
    free(index->buckets);
    *index = (name_index){0};
}
