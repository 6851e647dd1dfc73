/* One pass over the file of records, so memory does not grow with the number of draws. */
#include "server/jobs/gather.h"

#include "bnnd/util.h"

#include <limits.h>
#include <stdlib.h>

enum { MOST_TRACE_POINTS = 10000, LEFT_OUT = -1 };

/* Where a slot's next draw goes. */
typedef struct {
    int chain; /* in its member's file, or LEFT_OUT */
    int draw;
} destination;

typedef struct {
    const gather_spec *spec;
    gathered_draws *out;
    destination *destinations; /* [slot] */
    int traced, trace_stride;
} record_sorter;

static bnnd_status open_member(const job_task *task, record_sorter *sorting, int member,
                               bnnd_error *err) {
    const gather_spec *spec = sorting->spec;
    int chains = 0, draws = INT_MAX;
    for (int slot = member * spec->chains; slot < (member + 1) * spec->chains; slot++) {
        sorting->destinations[slot].chain = spec->keep[slot] ? chains++ : LEFT_OUT;
        if (spec->keep[slot]) draws = MIN(draws, task_yielded(task, slot, BNND_YIELDS_DRAWS));
    }
    if (chains == 0 || draws == 0) return BNND_OK;
    sorting->out->draws[member].draws = draws;
    char name[24];
    snprintf(name, sizeof name, "fold%d", member);
    const file_path scratch = path_join(spec->scratch, name);
    return fit_writer_open(member ? scratch.text : spec->path, chains, draws, spec->dimension,
                           &sorting->out->writers[member], err);
}

static void take_trace(record_sorter *sorting, const bnnd_record *record) {
    gathered_draws *out = sorting->out;
    if (sorting->traced++ % sorting->trace_stride == 0 && out->trace_count < MOST_TRACE_POINTS)
        out->trace[out->trace_count++] = (fit_trace_point){record->step, record->lp};
}

static bnnd_status sort_record(void *context, record_label label, const bnnd_record *record,
                               bnnd_error *err) {
    record_sorter *sorting = context;
    if (label.slot < 0 || label.slot >= sorting->spec->members * sorting->spec->chains)
        return records_damaged(err);
    if (label.yield == BNND_YIELDS_TRACE && label.slot == 0) take_trace(sorting, record);

    const int member = label.slot / sorting->spec->chains;
    destination *to = &sorting->destinations[label.slot];
    if (label.yield != BNND_YIELDS_DRAWS || to->chain == LEFT_OUT ||
        to->draw == sorting->out->draws[member].draws)
        return BNND_OK;
    return fit_writer_put(sorting->out->writers[member], to->chain, to->draw++, record, 1, err);
}

static bnnd_status sort_all(job_task *task, record_sorter *sorting, bnnd_error *err) {
    gathered_draws *out = sorting->out;
    for (int member = 0; member < sorting->spec->members; member++)
        TRY(open_member(task, sorting, member, err));
    TRY(task_replay(task, sort_record, sorting, err));
    for (int member = 0; member < sorting->spec->members; member++)
        if (out->writers[member])
            TRY(fit_writer_draws(out->writers[member], &out->draws[member], err));
    return BNND_OK;
}

bnnd_status gather(job_task *task, const gather_spec *spec, gathered_draws *out, bnnd_error *err) {
    *out = (gathered_draws){.trace = malloc(sizeof *out->trace * MOST_TRACE_POINTS)};
    record_sorter sorting = {
        .spec = spec,
        .out = out,
        .destinations = calloc((size_t)spec->members * (size_t)spec->chains, sizeof(destination)),
        .trace_stride = 1 + task_yielded(task, 0, BNND_YIELDS_TRACE) / MOST_TRACE_POINTS};
    const bnnd_status status =
        out->trace && sorting.destinations ? sort_all(task, &sorting, err) : FAIL_MEMORY(err);
    free(sorting.destinations);
    return status;
}

void gathered_free(gathered_draws *gathered) {
    for (int member = 0; member < MOST_MEMBERS; member++)
        fit_writer_close(gathered->writers[member]);
    free(gathered->trace);
}
