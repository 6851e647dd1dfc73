/* Encoded rows on the host: the numbers that a network sees. */
#ifndef BNND_ROWS_H
#define BNND_ROWS_H

#include "bnnd/error.h"

#include <stdbool.h>

typedef struct bnnd_timeline bnnd_timeline;

typedef struct {
    int64_t count;
    int inputs, targets;
    float *x;      /* [row][input] */
    float *y;      /* [row][target]; NaN if unknown, which only predictions and ODEs allow */
    float *weight; /* [row], or NULL for 1 */
    float *offset; /* [row][target] in the units of the network's output, or NULL */
    /* [row][target][BNND_INTERVAL_LABELS]: the interval that each rounded or censored target stands
     * for. NULL for exact targets. */
    float *labels;
    float *censoring; /* [row]: BNND_UNCENSORED or a side; NULL unless the one target is censored */
    /* These two describe rows unlike the training rows. Each is NULL if there is no such row. */
    float *extrapolation_sd; /* [row]: extra uncertainty from extrapolating, in sds of the target */
    float *unseen;   /* [row][category]: 1 where the row's level was not in the training rows */
    int categories;  /* how many features satisfy bnnd_spreads_unseen */
    int64_t *source; /* [row]: its index in the table */
    /* [row][feature] in the user's units, or NULL: see bnnd_encode_values. */
    double *values;
    int features;
    /* These two are NULL unless the model is a neural ODE. See timeline.h. */
    bnnd_timeline *timeline;
    int *place; /* [row]: its index in the timeline */
} bnnd_rows;

/* Allocates `x`, `y`, `source` and, if asked, `weight` and `offset`, as zeros. The caller has set
 * `count`, `inputs` and `targets`. */
bnnd_status bnnd_rows_alloc(bnnd_rows *rows, bool weighted, bool has_offset, bnnd_error *err);

/* Allocates an optional array (such as `labels` or `unseen`) as zeros, unless it exists
 * already. */
bnnd_status bnnd_rows_alloc_optional(const bnnd_rows *rows, float **array, int columns,
                                     bnnd_error *err);

/* Overwrites all that the network reads of one row, and its values, with those of another. */
void bnnd_rows_copy_inputs(bnnd_rows *to, int64_t to_row, const bnnd_rows *from, int64_t from_row);

/* Copies the rows at `indices`. */
bnnd_status bnnd_rows_select(const bnnd_rows *rows, const int64_t *indices, int64_t count,
                             bnnd_rows *out, bnnd_error *err);

void bnnd_rows_free(bnnd_rows *rows);

/* A view of `count` rows from `first` on. It owns nothing and must not be freed. */
bnnd_rows bnnd_rows_view(const bnnd_rows *rows, int64_t first, int64_t count);

#endif
