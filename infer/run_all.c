/* One whole fit in memory: every stage in turn, with no checkpoints. */
#include "bnnd/run.h"

#include "bnnd/util.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    bnnd_run_spec spec;
    bnnd_slot *slots;
    void *states;
    char *records; /* [chain][draw] */
    int *counts;
    bool *keep;
} whole_fit;

static char *record_at(const whole_fit *fit, size_t chain, size_t draws, size_t draw) {
    return fit->records +
           (chain * draws + draw) * bnnd_record_bytes(fit->spec.plan->network.dimension);
}

static bnnd_status take(void *context, int slot, const bnnd_record *record, bnnd_error *err) {
    (void)err;
    whole_fit *fit = context;
    const bnnd_plan *plan = fit->spec.plan;
    if (plan->stages[fit->spec.stage].yields == BNND_YIELDS_DRAWS)
        memcpy(record_at(fit, slot, plan->request.draws, fit->counts[slot]++), record,
               bnnd_record_bytes(plan->network.dimension));
    return BNND_OK;
}

static bnnd_status run_stage(bnnd_stream *stream, whole_fit *fit, bnnd_error *err) {
    bnnd_run *run;
    TRY(bnnd_run_open(stream, &fit->spec, fit->states, &run, err));
    bnnd_status status = BNND_OK;
    while (status == BNND_OK && !bnnd_run_progress(run).done)
        status = bnnd_run_slice(run, &(bnnd_sink){take, fit}, err);
    if (status == BNND_OK) status = bnnd_run_save(run, fit->states, err);
    fit->spec.spent_seconds += bnnd_run_progress(run).seconds;
    bnnd_run_close(run);
    return status;
}

/* Closes the gaps that left-out chains and unequal lengths leave. */
static bnnd_draws gather(const whole_fit *fit) {
    const bnnd_plan *plan = fit->spec.plan;
    bnnd_draws draws = {.draws = plan->request.draws,
                        .dimension = plan->network.dimension,
                        .records = fit->records};
    for (int c = 0; c < fit->spec.slot_count; c++)
        if (fit->keep[c]) draws.draws = MIN(draws.draws, fit->counts[c]);
    for (int c = 0; c < fit->spec.slot_count; c++)
        if (fit->keep[c])
            memmove(record_at(fit, draws.chains++, draws.draws, 0),
                    record_at(fit, c, plan->request.draws, 0),
                    draws.draws * bnnd_record_bytes(draws.dimension));
    return draws;
}

static bnnd_status run_stages(bnnd_stream *stream, whole_fit *fit, const bnnd_rows *rows,
                              bnnd_notes *warnings, bnnd_error *err) {
    const bnnd_plan *plan = fit->spec.plan;
    const int chains = fit->spec.slot_count;
    for (int c = 0; c < chains; c++)
        fit->slots[c] = (bnnd_slot){rows, plan->request.seed, (uint32_t)c};
    fit->spec.slots = fit->slots;
    for (int stage = 0; stage < plan->stage_count; stage++) {
        fit->spec.stage = stage;
        TRY(run_stage(stream, fit, err));
        bnnd_review_stage(plan, stage, fit->states, chains, warnings);
    }
    bnnd_review_draws(plan, fit->states, chains, fit->keep, warnings);
    return BNND_OK;
}

bnnd_status bnnd_run_all(bnnd_stream *stream, const bnnd_plan *plan, const bnnd_device_prior *prior,
                         const bnnd_rows *rows, bnnd_draws *out, bnnd_notes *warnings,
                         bnnd_error *err) {
    const size_t chains = (size_t)plan->request.chains;
    whole_fit fit = {
        .spec = {.plan = plan, .prior = prior, .slot_count = plan->request.chains},
        .slots = calloc(chains, sizeof(bnnd_slot)),
        .states = calloc(chains, bnnd_state_bytes(plan)),
        .records = calloc(chains * plan->request.draws, bnnd_record_bytes(plan->network.dimension)),
        .counts = calloc(chains, sizeof(int)),
        .keep = calloc(chains, sizeof(bool)),
    };
    const bool allocated = fit.slots && fit.states && fit.records && fit.counts && fit.keep;
    const bnnd_status status =
        allocated ? run_stages(stream, &fit, rows, warnings, err) : FAIL_MEMORY(err);
    *out = status == BNND_OK ? gather(&fit) : (bnnd_draws){0};
    if (status != BNND_OK) free(fit.records);
    free(fit.slots);
    free(fit.states);
    free(fit.counts);
    free(fit.keep);
    return status;
}
