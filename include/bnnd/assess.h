/* Whether a fit can be trusted: its diagnostics, its scores on held-out rows, and a verdict. */
#ifndef BNND_ASSESS_H
#define BNND_ASSESS_H

#include "bnnd/evidence.h"

typedef enum {
    BNND_VERDICT_OK,
    BNND_VERDICT_WARNING,
    BNND_VERDICT_UNRELIABLE,
    BNND_VERDICTS
} bnnd_verdict;

extern const char *const bnnd_verdict_names[BNND_VERDICTS];

typedef struct {
    bnnd_verdict verdict;
    /* Why the verdict is not BNND_VERDICT_OK, each with its remedy. */
    bnnd_notes reasons;
    /* The worst values over the predictions, `lp`, `sigma` and a linear model's parameters. They
     * are NaN where the draws are independent by construction, or too few to tell. */
    double max_rhat, min_ess;
    int64_t divergences;
    bnnd_validation validation;
    bool was_stopped; /* by the evidence's `limits`, so that nothing was measured */
} bnnd_assessment;

/* Assesses a finished fit. Without time limits the result is deterministic, and the cost is bounded
 * whatever the numbers of rows, chains and draws. */
bnnd_status bnnd_assess(bnnd_stream *stream, const bnnd_evidence *evidence, bnnd_assessment **out,
                        bnnd_error *err);
void bnnd_assessment_free(bnnd_assessment *assessment);

#endif
