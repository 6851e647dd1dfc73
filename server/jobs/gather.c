/* Chain by chain and a block at a time, so memory does not grow with the number of draws. */
#include "server/jobs/gather.h"

#include "bnnd/util.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TRACE_POINTS = 10000, BLOCK_BYTES = 1 << 18 };

slot_home home_of(sampled_fit fit, int slot) {
    const fit_course *part = fit.parts;
    for (int p = 0; p < fit.problem; p++) slot += problem_slots(part->spec.problems[p]);
    while (slot >= part->end_slot) part++;
    return (slot_home){part->task, slot - part->first_slot};
}

int draws_of_slot(sampled_fit fit, int slot) {
    const slot_home home = home_of(fit, slot);
    return records_count(task_records(home.task), (record_series){home.slot, RECORD_DRAW});
}

/* ---- Draws ---- */

typedef struct {
    fit_writer *writer;
    int chain, draws;
    size_t record_bytes;
    int block_draws;
    char *block;
} chain_copier;

/* They come last first, so a block is whole at its first draw. */
static bnnd_status copy_draw(void *context, int index, const void *record, bnnd_error *err) {
    const chain_copier *to = context;
    if (index >= to->draws) return BNND_OK;
    const int place = index % to->block_draws;
    memcpy(to->block + to->record_bytes * place, record, to->record_bytes);
    if (place > 0) return BNND_OK;
    return fit_writer_put(to->writer, to->chain, index, to->block,
                          MIN(to->block_draws, to->draws - index), err);
}

static bnnd_status copy_chains(sampled_fit fit, const bool *keep, int first, chain_copier *to,
                               bnnd_error *err) {
    for (int slot = first; slot < first + fit.parts->plan.request.chains; slot++) {
        if (!keep[slot]) continue;
        const slot_home home = home_of(fit, slot);
        TRY(records_recall(task_records(home.task), (record_series){home.slot, RECORD_DRAW},
                           copy_draw, to, err));
        to->chain++;
    }
    return BNND_OK;
}

static bnnd_status gather_member(sampled_fit fit, const bool *keep, int member, const char *path,
                                 gathered_draws *out, bnnd_error *err) {
    const bnnd_plan *plan = &fit.parts->plan;
    const int first = member * plan->request.chains;
    int chains = 0, draws = INT_MAX;
    for (int slot = first; slot < first + plan->request.chains; slot++) {
        chains += keep[slot];
        if (keep[slot]) draws = MIN(draws, draws_of_slot(fit, slot));
    }
    if (chains == 0 || draws == 0) return BNND_OK;
    TRY(fit_writer_open(path, chains, draws, plan->network.dimension, &out->writers[member], err));

    chain_copier copier = {out->writers[member], .draws = draws,
                           .record_bytes = bnnd_record_bytes(plan->network.dimension)};
    copier.block_draws = (int)CEIL_DIV(BLOCK_BYTES, copier.record_bytes);
    copier.block = malloc(copier.record_bytes * copier.block_draws);
    if (!copier.block) return FAIL_MEMORY(err);
    const bnnd_status status = copy_chains(fit, keep, first, &copier, err);
    free(copier.block);
    TRY(status);
    return fit_writer_draws(out->writers[member], &out->draws[member], err);
}

/* ---- The trace ---- */

typedef struct {
    fit_trace_point *points;
    int stride;
} trace_copier;

static bnnd_status copy_point(void *context, int index, const void *bytes, bnnd_error *err) {
    (void)err;
    const trace_copier *to = context;
    const bnnd_record *record = bytes;
    if (index % to->stride == 0)
        to->points[index / to->stride] = (fit_trace_point){record->step, record->lp};
    return BNND_OK;
}

static bnnd_status gather_trace(sampled_fit fit, gathered_draws *out, bnnd_error *err) {
    const slot_home home = home_of(fit, 0);
    const record_series series = {home.slot, RECORD_TRACE};
    const int count = records_count(task_records(home.task), series);
    const int stride = 1 + count / MOST_TRACE_POINTS;
    out->trace_count = CEIL_DIV(count, stride);
    out->trace = malloc(sizeof *out->trace * MAX(out->trace_count, 1));
    if (!out->trace) return FAIL_MEMORY(err);
    return records_recall(task_records(home.task), series, copy_point,
                          &(trace_copier){out->trace, stride}, err);
}

bnnd_status gather(sampled_fit fit, const bool *keep, const char *path, gathered_draws *out,
                   bnnd_error *err) {
    *out = (gathered_draws){0};
    const fitting_spec *spec = &fit.parts->spec;
    const file_path scratch = path_join(task_folder(spec->folder.text, spec->task).text, "fold");
    for (int member = 0; member < spec->problems[fit.problem]->members; member++)
        TRY(gather_member(fit, keep, member, member ? scratch.text : path, out, err));
    return gather_trace(fit, out, err);
}

void gathered_free(gathered_draws *gathered) {
    for (int member = 0; member < MOST_MEMBERS; member++)
        fit_writer_close(gathered->writers[member]);
    free(gathered->trace);
}
