/* Splits training rows for validation. Each fold is one extra fit, scored on rows it never saw. */
#ifndef BNND_FOLDS_H
#define BNND_FOLDS_H

#include "bnnd/encoding.h"

/* A job's `validate`. With neither `holdout` nor `folds`, a fifth of the rows is held out. */
typedef struct {
    double holdout;                  /* the share of rows to hold out, or 0 */
    int folds;                       /* or 0 */
    const char *order_by, *group_by; /* columns, or NULL */
    bool optional; /* nobody asked for it: too few rows give no folds and a warning, not an error */
} bnnd_validate;

typedef struct {
    bnnd_rows train, test;
} bnnd_fold;

/* Zeroed, it is "no validation". */
typedef struct {
    int count;
    bool ordered, grouped;
    bnnd_fold items[BNND_MAX_FOLDS];
} bnnd_folds;

/* Splits `rows`, which were encoded from `table`. The same arguments give the same folds.
 * Errors blame fields such as "validate.folds". */
bnnd_status bnnd_folds_make(const bnnd_validate *validate, const bnnd_table *table,
                            const bnnd_encoding *encoding, const bnnd_rows *rows, uint64_t seed,
                            bnnd_folds *out, bnnd_notes *warnings, bnnd_error *err);
void bnnd_folds_free(bnnd_folds *folds);

#endif
