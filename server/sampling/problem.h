/* A problem is everything that a fit is sampled from: the encoded rows, the validation folds and
 * the schedule. It is a function of the spec, the table and the model alone, so a job that resumes
 * rebuilds the same problem. */
#ifndef BNND_SERVER_SAMPLING_PROBLEM_H
#define BNND_SERVER_SAMPLING_PROBLEM_H

#include "server/fits/fit.h"
#include "server/json/model_json.h"
#include "server/json/tuning_json.h"

typedef struct {
    const char *ref; /* of a stored model, or NULL */
    bool given;      /* by `ref` or inline */
    model_definition definition;
} model_choice;

typedef struct {
    enum { VALIDATE_BY_DEFAULT, VALIDATE_ON, VALIDATE_OFF } mode;
    bnnd_validate how;
    /* Set for a variant of a sweep. It is validated by default, and `seed`, which all the variants
     * share, chooses the held-out rows. */
    bool ranked;
    uint64_t seed;
} validate_choice;

/* What a request says of one fit. */
typedef struct {
    data_choice data;
    model_choice model;
    bnnd_request request; /* its `method` is BNND_METHODS where none is given */
    validate_choice validate;
    tuning_choice tuning;
    const char *add; /* or NULL; with it, the table is the earlier fit's and then new rows */
} fit_spec;

/* It covers the main fit and then one fit for each fold. It points into itself, so it must not be
 * moved. */
typedef struct {
    const bnnd_table *table;
    const open_fit *start; /* the fit that the chains start from, or NULL */
    fit_origin origin;
    bnnd_model model; /* with every "auto" resolved */
    bnnd_encoding encoding;
    bnnd_rows rows;
    bnnd_folds folds;
    bnnd_schedule schedule;
    int fit_count;    /* 1 + the number of folds */
    bnnd_slot *slots; /* [fit_count][chain] */
    bnnd_notes warnings;
} fit_problem;

/* `start` is the fit that `from_fit` names, or NULL; `model` is the one that the spec names. The
 * table and `start` must outlive the problem. `out` needs freeing even if this fails. */
bnnd_status problem_make(const fit_spec *spec, const bnnd_table *table, const bnnd_model *model,
                         const open_fit *start, fit_problem *out, bnnd_error *err);
void problem_free(fit_problem *problem); /* a zeroed one is fine */

/* Sets a chain's state to start at a draw of `start`. */
bnnd_status problem_start_at(const fit_problem *problem, const bnnd_record *draw, int chain,
                             void *state, bnnd_error *err);

/* Whether the spec leaves the method, the chains and their draws to bnnd. Only then does a tuning's
 * `chains` apply. */
bool problem_may_add_chains(const fit_spec *spec, const fit_problem *problem);
/* Applies the spec's tuning, if that has been settled since the problem was made. */
bnnd_status problem_tune(const fit_spec *spec, fit_problem *problem, bnnd_error *err);

#endif
