/* Writes numbers about a surface's outcomes, as JSON or as CSV. */
#ifndef BNND_SERVER_DECIDE_OUTCOME_TABLE_H
#define BNND_SERVER_DECIDE_OUTCOME_TABLE_H

#include "server/decide/decision.h"

/* One quantity, for every row and outcome. In JSON it is `targets.T.name`, or
 * `targets.T.name.FEATURE` if it has a feature; the columns of one name must be neighbours. */
typedef struct {
    const char *name, *feature;
    const double *values;
    size_t row_stride, outcome_stride; /* a `row_stride` of 0 is one value for all rows */
} outcome_column;

typedef struct {
    const bnnd_surface *surface;
    int64_t rows;
    const outcome_column *columns;
    int column_count;
    /* What each row is of, or NULL. In JSON it is the member `labels_key`. */
    bnnd_column *labels;
    const char *labels_key;
} outcome_table;

enum { ESTIMATE_COLUMNS = 4 };

/* `estimates` is [row][outcome]. */
void estimate_columns(const bnnd_estimate *estimates, int outcomes,
                      outcome_column out[ESTIMATE_COLUMNS]);

/* Writes the whole of the decision's CSV, or begins its JSON. */
void outcome_table_write(const outcome_table *table, decision *d);

#endif
