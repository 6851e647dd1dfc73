/* Finds a name among many in constant time, whatever its letter case and spacing. A zeroed index is
 * empty. */
#ifndef BNND_SERVER_TABLES_NAME_INDEX_H
#define BNND_SERVER_TABLES_NAME_INDEX_H

#include "bnnd/error.h"

#include <stdbool.h>

typedef struct {
    const char *const *names; /* borrowed; those that are NULL are left out */
    int bucket_count;
    int *buckets; /* a name's position plus one, or 0 */
} name_index;

bnnd_status name_index_make(const char *const *names, int count, name_index *out, bnnd_error *err);

/* The position of the first name that is exactly this, or else, unless `exactly`, of the first that
 * bnnd_words_compare finds equal to it; or -1. */
int name_index_find(const name_index *index, const char *name, bool exactly);

void name_index_free(name_index *index);

#endif
