/* Encoded rows on the host: the numbers that a network sees. */
#ifndef BNND_ROWS_H
#define BNND_ROWS_H

#include "bnnd/error.h"

#include <stdbool.h>

typedef struct {
    int64_t count;
    int inputs, targets;
    float *x;        /* [row][input] */
    float *y;        /* [row][target]; NaN, in rows to predict, where it is not known */
    float *weight;   /* [row], or NULL for 1 */
    float *offset;   /* [row][target] in the units of the network's output, or NULL */
    int64_t *source; /* [row]: its index in the table */
} bnnd_rows;

/* Allocates the arrays of `rows`, whose sizes are set, and leaves their contents to the caller. */
bnnd_status bnnd_rows_alloc(bnnd_rows *rows, bool weighted, bool has_offset, bnnd_error *err);

/* Copies the rows at `indices`. */
bnnd_status bnnd_rows_select(const bnnd_rows *rows, const int64_t *indices, int64_t count,
                             bnnd_rows *out, bnnd_error *err);
void bnnd_rows_free(bnnd_rows *rows);

#endif
