/* The check of a sampler: a fit of a few iterations in each stage gives the reference's draws.
 *
 * Both sides draw the same random numbers, so their chains part only as rounding errors grow. A
 * choice that fell the other way, or a wrong step anywhere, moves a draw by about the posterior's
 * width, which is far more. */
#include "infer/selftest/trial.h"

#include "bnnd/run.h"
#include "bnnd/util.h"
#include "infer/samplers.h"

#include <stdlib.h>

enum { DRAWS = 3, WARM_START_STEPS = 5 };
static const double TOLERANCE = 1e-2;

static bnnd_status make_plan(trial *t, bnnd_plan *plan, bnnd_error *err) {
    bnnd_request request = t->spec->request;
    request.draws = DRAWS;
    request.seed = 11;
    bnnd_notes warnings = {0};
    TRY(bnnd_plan_fit(&t->model, &t->shape, t->rows[0].count, &request, plan, &warnings, err));
    for (bnnd_stage *stage = plan->stages; stage < plan->stages + plan->stage_count; stage++)
        if (stage->sampler == SAMPLER_ADAM) stage->iterations = WARM_START_STEPS;
    return BNND_OK;
}

static bnnd_status sample(const trial *t, const trial_side *side, const bnnd_plan *plan,
                          bnnd_draws *out, bnnd_error *err) {
    bnnd_notes warnings = {0};
    return bnnd_run_all(side->stream, plan, &side->prior, &t->rows[0], out, &warnings, err);
}

static bnnd_status compare_records(trial *t, const bnnd_record *found, const bnnd_record *expected,
                                   bnnd_error *err) {
    const int dimension = t->network.dimension;
    TRY(trial_compare(t, "a draw's count of steps", found->n_steps, expected->n_steps, 0, 0, err));
    TRY(trial_compare(t, "a step size", found->step_size, expected->step_size, 0, TOLERANCE, err));
    TRY(trial_compare(t, "a draw's log density", found->lp, expected->lp, dimension, TOLERANCE,
                      err));
    return trial_compare_floats(t, "a drawn parameter", bnnd_record_values(found),
                                bnnd_record_values(expected), dimension, TOLERANCE, err);
}

static bnnd_status compare_draws(trial *t, const bnnd_draws *found, const bnnd_draws *expected,
                                 bnnd_error *err) {
    TRY(trial_compare(t, "the count of draws", found->chains * found->draws,
                      expected->chains * DRAWS, 0, 0, err));
    for (int chain = 0; chain < expected->chains; chain++)
        for (int draw = 0; draw < DRAWS; draw++)
            TRY(compare_records(t, bnnd_draws_at(found, chain, draw),
                                bnnd_draws_at(expected, chain, draw), err));
    return BNND_OK;
}

bnnd_status check_sampler(trial *t, bnnd_error *err) {
    bnnd_plan plan;
    bnnd_draws found = {0}, expected = {0};
    TRY(make_plan(t, &plan, err));
    bnnd_status status = sample(t, &t->reference, &plan, &expected, err);
    if (status == BNND_OK) status = sample(t, &t->tested, &plan, &found, err);
    if (status == BNND_OK) status = compare_draws(t, &found, &expected, err);
    free((void *)found.records);
    free((void *)expected.records);
    return status;
}
