/* All that a fit is made from, checked and worked out: its rows, their folds, and its plan.
 * It follows from the spec, the table and the model alone, so a restart arrives at the same. */
#ifndef BNND_SERVER_JOBS_PROBLEM_H
#define BNND_SERVER_JOBS_PROBLEM_H

#include "server/fits/fit.h"
#include "server/jobs/spec.h"

/* Its members are the fit itself, and after it one fit for each fold. It must not be moved. */
typedef struct {
    const bnnd_table *table;
    const open_fit *start; /* or NULL */
    bnnd_model model;      /* resolved */
    bnnd_encoding encoding;
    bnnd_rows rows;
    bnnd_folds folds;
    bnnd_plan plan;
    int members;
    bnnd_slot *slots; /* [member][chain] */
    bnnd_notes warnings;
} fit_problem;

/* `start` is the fit that `from_fit` names, or NULL; `model` is the one that the spec names. The
 * table and `start` must outlive the problem, which is freed whether or not this succeeds. */
bnnd_status problem_make(const job_spec *spec, const bnnd_table *table, const bnnd_model *model,
                         const open_fit *start, fit_problem *out, bnnd_error *err);
void problem_free(fit_problem *problem); /* a zeroed one is fine */

#endif
