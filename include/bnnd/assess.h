/* Whether a fit can be trusted: its diagnostics, its scores on held-out rows, and a verdict. */
#ifndef BNND_ASSESS_H
#define BNND_ASSESS_H

#include "bnnd/draws.h"
#include "bnnd/folds.h"
#include "bnnd/plan.h"

typedef struct {
    const bnnd_plan *plan;
    const bnnd_encoding *encoding;
    const bnnd_rows *rows; /* all that the fit itself saw */
    const bnnd_table *table;
    bnnd_draws draws;
    bool partial;
    const bnnd_folds *folds;      /* NULL, or none, for a fit that is not validated */
    const bnnd_draws *fold_draws; /* [folds->count]; if one has no draws, nothing is validated */
} bnnd_evidence;

/* One held-out row's prediction of one target, in the user's units. Files store it as it is.
 * For a class, `observed` and `mean` are the indices of the true and the likeliest class. */
typedef struct {
    int64_t row; /* its index in the table */
    double observed, mean, sd, lower, upper, log_density;
} bnnd_heldout;

typedef struct bnnd_assessment bnnd_assessment;

/* Deterministic, and its cost is bounded whatever the numbers of rows, chains and draws. */
bnnd_status bnnd_assess(bnnd_stream *stream, const bnnd_evidence *evidence, bnnd_assessment **out,
                        bnnd_error *err);
void bnnd_assessment_free(bnnd_assessment *assessment);

#endif
