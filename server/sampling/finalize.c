/* Chooses the chains to keep, gathers their draws, assesses them, and writes the fit's file. */
#include "server/sampling/finalize.h"

#include "bnnd/settling.h"
#include "bnnd/tolerance.h"
#include "bnnd/util.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* The chain group that ran one of the fit's slots, and the slot's index in that group. */
typedef struct {
    chain_group *group;
    int slot;
} slot_location;

enum { MAX_FITS = 2 + BNND_MAX_FOLDS }; /* the fit, its folds, and the latest rows' fold */

/* The draws of the main fit, and then of each fold. Each is truncated to its shortest chain, and
 * has no writer if that leaves no draws. */
typedef struct {
    fit_writer *writers[MAX_FITS];
    bnnd_draws draws[MAX_FITS];
    fit_trace_point *trace; /* of the first slot, evenly thinned if it is long */
    int trace_count;
} gathered_draws;

enum { MAX_TRACE_POINTS = 10000, BLOCK_BYTES = 1 << 18 };

static slot_location locate_slot(sampled_fit fit, int slot) {
    const fit_sampler *part = fit.parts;
    for (int p = 0; p < fit.problem; p++)
        slot += problem_slots(part->spec.problems[p]);
    while (slot >= part->end_slot)
        part++;
    return (slot_location){part->group, slot - part->first_slot};
}

static int logged_draws(slot_location location) {
    return draw_log_count(chains_draw_log(location.group),
                          (record_series){location.slot, RECORD_DRAW});
}

/* A chain's draws are the last in its log. Any before them are from an earlier round. */
static int draws_of_slot(sampled_fit fit, int slot) {
    return MIN(logged_draws(locate_slot(fit, slot)), fit.parts->schedule.request.draws);
}

/* ---- Draws ---- */

typedef struct {
    fit_writer *writer;
    int chain, draws;
    int skipped; /* in the chain's log */
    size_t record_bytes;
    int block_draws;
    char *block;
} chain_copier;

/* Draws arrive in reverse order, so a block is complete when its first draw arrives. */
static bnnd_status copy_draw(void *context, int index, const void *record, bnnd_error *err) {
    const chain_copier *to = context;
    index -= to->skipped;
    if (index < 0 || index >= to->draws)
        return BNND_OK;

    const int position = index % to->block_draws;
    memcpy(to->block + to->record_bytes * position, record, to->record_bytes);
    if (position > 0)
        return BNND_OK;
    return fit_writer_put(to->writer, to->chain, index, to->block,
                          MIN(to->block_draws, to->draws - index), err);
}

static bnnd_status copy_chains(sampled_fit fit, const bool *keep, int first, chain_copier *to,
                               bnnd_error *err) {
    for (int slot = first; slot < first + fit.parts->schedule.request.chains; slot++) {
        if (!keep[slot])
            continue;
        const slot_location location = locate_slot(fit, slot);
        to->skipped = logged_draws(location) - draws_of_slot(fit, slot);
        TRY(draw_log_visit(chains_draw_log(location.group),
                           (record_series){location.slot, RECORD_DRAW}, copy_draw, to, err));
        to->chain++;
    }
    return BNND_OK;
}

static bnnd_status gather_fit(sampled_fit fit, const bool *keep, int fit_index, const char *path,
                              gathered_draws *out, bnnd_error *err) {
    const bnnd_schedule *schedule = &fit.parts->schedule;
    const int first = fit_index * schedule->request.chains;
    int chains = 0, draws = INT_MAX;
    for (int slot = first; slot < first + schedule->request.chains; slot++) {
        chains += keep[slot];
        if (keep[slot])
            draws = MIN(draws, draws_of_slot(fit, slot));
    }

    if (chains == 0 || draws == 0)
        return BNND_OK;
    TRY(fit_writer_open(path, chains, draws, schedule->network.dimension, &out->writers[fit_index],
                        err));

    chain_copier copier = {.writer = out->writers[fit_index],
                           .draws = draws,
                           .record_bytes = bnnd_record_bytes(schedule->network.dimension)};
    copier.block_draws = (int)CEIL_DIV(BLOCK_BYTES, copier.record_bytes);
    copier.block = malloc(copier.record_bytes * copier.block_draws);
    if (!copier.block)
        return FAIL_MEMORY(err);

    const bnnd_status status = copy_chains(fit, keep, first, &copier, err);
    free(copier.block);
    TRY(status);
    return fit_writer_draws(out->writers[fit_index], &out->draws[fit_index], err);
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
    const slot_location location = locate_slot(fit, 0);
    const record_series series = {location.slot, RECORD_TRACE};
    const int count = draw_log_count(chains_draw_log(location.group), series);
    const int stride = 1 + count / MAX_TRACE_POINTS;

    out->trace_count = CEIL_DIV(count, stride);
    out->trace = malloc(sizeof *out->trace * MAX(out->trace_count, 1));
    if (!out->trace)
        return FAIL_MEMORY(err);
    return draw_log_visit(chains_draw_log(location.group), series, copy_point,
                          &(trace_copier){out->trace, stride}, err);
}

/* Gathers the draws of the slots that `keep` marks. `path` is the main fit's file; the folds use
 * temporary files in the first task's folder. `out` must be zeroed, and needs freeing even if this
 * fails. */
static bnnd_status gather_kept_slots(sampled_fit fit, const bool *keep, const char *path,
                                     gathered_draws *out, bnnd_error *err) {
    const fit_sampler_spec *spec = &fit.parts->spec;
    const file_path scratch = path_join(task_folder(spec->folder.text, spec->task).text, "fold");
    for (int fit_index = 0; fit_index < spec->problems[fit.problem]->fit_count; fit_index++)
        TRY(gather_fit(fit, keep, fit_index, fit_index ? scratch.text : path, out, err));
    return gather_trace(fit, out, err);
}

static void gathered_free(gathered_draws *gathered) {
    for (int fit_index = 0; fit_index < MAX_FITS; fit_index++)
        fit_writer_close(gathered->writers[fit_index]);
    free(gathered->trace);
}

/* ---- The state of a fit ---- */

static const fit_problem *problem_of(sampled_fit fit) {
    return fit.parts->spec.problems[fit.problem];
}

static int part_count(sampled_fit fit) {
    return MAX(fit.parts->spec.parts, 1);
}

static bool is_whole(sampled_fit fit) {
    if (fit.partial_until > 0)
        return false;
    for (int part = 0; part < part_count(fit); part++)
        if (!fit_sampler_progress(&fit.parts[part]).computed)
            return false;
    return true;
}

bool fit_has_draws(sampled_fit fit) {
    for (int chain = 0; chain < fit.parts->schedule.request.chains; chain++)
        if (draws_of_slot(fit, chain) > 0)
            return true;
    return false;
}

/* The device of the first part that has run. */
static const bnnd_device_info *device_of(sampled_fit fit) {
    int part = 0;
    while (part + 1 < part_count(fit) && !chains_device(fit.parts[part].group)->id[0])
        part++;
    return chains_device(fit.parts[part].group);
}

/* ---- Warnings ---- */

void fit_warnings(sampled_fit fit, bnnd_notes *out) {
    const slot_location first = locate_slot(fit, 0);
    *out = problem_of(fit)->warnings;
    chains_warnings(first.group, first.slot, out);
}

static void warn_of_unlike_devices(sampled_fit fit, bnnd_notes *warnings) {
    const bnnd_device_info *first = device_of(fit);
    for (int part = 1; part < part_count(fit); part++) {
        const bnnd_device_info *other = chains_device(fit.parts[part].group);
        if (!other->id[0] ||
            (!strcmp(first->name, other->name) && !strcmp(first->simd, other->simd)))
            continue;
        bnnd_notes_add(warnings, "unlike_devices",
                       "The chains ran on unlike devices, such as %s and %s, and the fit records "
                       "the first. The draws are sound, but only the same mixture repeats them.",
                       first->name, other->name);
        return;
    }
}

/* A missed tolerance is a warning as well as a reason, since the job did less than was asked. */
static void warn_of_missed_tolerance(const bnnd_notes *reasons, bnnd_notes *warnings) {
    for (int i = 0; i < reasons->count; i++)
        if (strcmp(reasons->items[i].code, BNND_TOLERANCE_NOT_MET) == 0)
            bnnd_notes_add(warnings, BNND_TOLERANCE_NOT_MET, "%s", reasons->items[i].message);
}

void warn_if_over_budget(double seconds, double max_seconds, bnnd_notes *warnings) {
    if (max_seconds > 0 && seconds > max_seconds)
        bnnd_notes_add(warnings, "over_budget",
                       "The job took %.3g s, over its max_seconds of %g: that was too little for "
                       "a few draws and their assessment. Allow more, or use a smaller network.",
                       seconds, max_seconds);
}

static void warn_of_haste(const bnnd_validation *validation, bnnd_notes *warnings) {
    if (validation->has_fewer_rows)
        bnnd_notes_add(warnings, "validation_shortened",
                       "To keep to max_seconds, only %lld held-out rows were scored.",
                       (long long)validation->rows);
    if (validation->lacks_importance)
        bnnd_notes_add(warnings, "importance_skipped",
                       "There was no time to measure the features' importance. Allow more "
                       "max_seconds.");
}

/* ---- Time ---- */

double partial_deadline(stop_reason stop) {
    static const double PARTIAL_SECONDS = 0.4;
    return stop == STOP_CANCEL ? bnnd_seconds() + PARTIAL_SECONDS : 0;
}

double seconds_left(double max_seconds, double spent) {
    return max_seconds > 0 ? MAX(max_seconds - spent, 1e-9) : 0;
}

/* When to give an assessment up. */
typedef struct {
    const _Atomic int *stop; /* a cancel ends it; may be NULL */
    double at;               /* or 0 */
} give_up_rule;

static bool is_cancelled(const give_up_rule *rule) {
    return rule->stop && *rule->stop == STOP_CANCEL;
}

static bool must_stop(const void *context) {
    const give_up_rule *rule = context;
    return is_cancelled(rule) || (rule->at > 0 && bnnd_seconds() > rule->at);
}

/* A fit without a verdict is of little use, so the checks that cannot be shortened may overrun. */
static give_up_rule give_up_rule_of(sampled_fit fit, double deadline) {
    static const double OVERRUN_SECONDS = 5;
    if (fit.partial_until > 0)
        return (give_up_rule){.at = fit.partial_until};
    return (give_up_rule){.stop = fit.parts->spec.stop,
                          .at = deadline > 0 ? deadline + MAX(OVERRUN_SECONDS, fit.seconds) : 0};
}

/* ---- The fit ---- */

/* Keeps the main fit's chains that have a draw. A partial fit is not validated, because the user
 * who cancelled it is waiting. */
static void choose_partial_chains(sampled_fit fit, bool *keep, bnnd_notes *warnings) {
    const int chains = fit.parts->schedule.request.chains;
    int kept = 0;
    for (int chain = 0; chain < chains; chain++) {
        keep[chain] = draws_of_slot(fit, chain) > 0;
        kept += keep[chain];
    }

    if (kept < chains)
        bnnd_notes_add(warnings, "chain_left_out",
                       "%d of the %d chains had no draw yet, and are left out. Resume the job for "
                       "a whole fit.",
                       chains - kept, chains);
}

/* Leaves out the chains that are stuck or fit far worse than the rest, in the fit and in each
 * fold. */
static bnnd_status choose_chains(sampled_fit fit, bool *keep, bnnd_notes *warnings,
                                 bnnd_error *err) {
    const bnnd_schedule *schedule = &problem_of(fit)->schedule;
    const int chains = schedule->request.chains;
    const size_t bytes = bnnd_state_bytes(schedule);
    char *states = malloc(bytes * chains);
    if (!states)
        return FAIL_MEMORY(err);

    for (int fit_index = 0; fit_index < problem_of(fit)->fit_count; fit_index++) {
        for (int chain = 0; chain < chains; chain++) {
            const slot_location location = locate_slot(fit, fit_index * chains + chain);
            memcpy(states + bytes * chain, chains_states(location.group, location.slot), bytes);
        }
        bnnd_review_draws(schedule, states, chains, keep + fit_index * chains,
                          fit_index ? NULL : warnings);
    }
    free(states);
    return BNND_OK;
}

static bnnd_status gather_draws(sampled_fit fit, const char *path, gathered_draws *out,
                                bnnd_notes *warnings, bnnd_error *err) {
    bool *keep = calloc((size_t)problem_slots(problem_of(fit)), sizeof *keep);
    if (!keep)
        return FAIL_MEMORY(err);

    bnnd_status status = BNND_OK;
    if (is_whole(fit))
        status = choose_chains(fit, keep, warnings, err);
    else
        choose_partial_chains(fit, keep, warnings);
    if (status == BNND_OK)
        status = gather_kept_slots(fit, keep, path, out, err);
    free(keep);

    if (status != BNND_OK || out->writers[0])
        return status;
    return FAIL(err, BNND_INVALID, "no_draws",
                "The chains ended with no draws. Allow more `max_seconds`, or ask for less.");
}

static bnnd_status write_fit(sampled_fit fit, bnnd_stream *stream, const gathered_draws *gathered,
                             const char *dataset, double deadline, finalized_fit *out,
                             bnnd_error *err) {
    const give_up_rule give_up = give_up_rule_of(fit, deadline);
    const fit_problem *problem = problem_of(fit);
    const bool whole = is_whole(fit);
    const slot_location first = locate_slot(fit, 0);
    const bnnd_schedule schedule =
        bnnd_schedule_as_run(&problem->schedule, chains_states(first.group, first.slot));
    const bnnd_evidence evidence = {.schedule = &schedule,
                                    .encoding = &problem->encoding,
                                    .rows = &problem->rows,
                                    .table = problem->table,
                                    .draws = gathered->draws[0],
                                    .partial = !whole,
                                    .warnings = &problem->warnings,
                                    .folds = whole ? &problem->folds : NULL,
                                    .fold_draws = gathered->draws + 1,
                                    .limits = {deadline, must_stop, &give_up}};
    bnnd_assessment *assessment;
    TRY(bnnd_assess(stream, &evidence, &assessment, err));
    if (assessment->was_stopped && is_cancelled(&give_up)) {
        bnnd_assessment_free(assessment);
        return bnnd_check_stop(&evidence, err);
    }
    warn_of_missed_tolerance(&assessment->reasons, &out->warnings);
    warn_of_haste(&assessment->validation, &out->warnings);

    const fit_facts facts = {.evidence = &evidence,
                             .assessment = assessment,
                             .model = &problem->model,
                             .device = device_of(fit),
                             .dataset = dataset,
                             .origin = problem->origin,
                             .warnings = &out->warnings,
                             .trace = gathered->trace,
                             .trace_count = gathered->trace_count};
    const bnnd_status status =
        fit_writer_finish(gathered->writers[0], &facts, &out->description, err);
    bnnd_assessment_free(assessment);
    return status;
}

/* The assessment predicts from up to 1,000 draws or 256 MB of them, and copies samples of the rows.
 * The chains' states are copied once. */
int64_t fit_finalize_bytes(const fit_problem *problem) {
    enum { DRAWS = 1000, DRAW_BYTES = 256 << 20, ROWS = 20000, SCRATCH_BYTES = 16 << 20 };
    const bnnd_schedule *schedule = &problem->schedule;
    const int64_t draws = MIN((int64_t)schedule->request.chains * schedule->request.draws, DRAWS);
    const int64_t values = draws * schedule->network.dimension;
    const int64_t inputs = MIN(problem->rows.count, ROWS) * problem->rows.inputs;
    const int64_t states = (int64_t)bnnd_state_bytes(schedule) * problem_slots(problem);
    return SCRATCH_BYTES + MIN(values * (int64_t)sizeof(float), DRAW_BYTES) +
           inputs * (int64_t)sizeof(float) + 2 * states;
}

bnnd_status fit_finalize(sampled_fit fit, const char *path, const char *dataset, finalized_fit *out,
                         bnnd_error *err) {
    const double deadline = fit.seconds > 0 ? bnnd_seconds() + fit.seconds : 0;
    *out = (finalized_fit){0};
    fit_warnings(fit, &out->warnings);
    warn_of_unlike_devices(fit, &out->warnings);

    bnnd_stream *stream;
    TRY(bnnd_stream_open(fit.parts->spec.device, BNND_STREAM_BATCH, &stream, err));
    const compute_cost before = cost_reading(stream);

    gathered_draws gathered = {0};
    bnnd_status status = gather_draws(fit, path, &gathered, &out->warnings, err);
    if (status == BNND_OK)
        status = write_fit(fit, stream, &gathered, dataset, deadline, out, err);
    gathered_free(&gathered);

    out->cost = cost_add(out->cost, stream, before);
    bnnd_stream_close(stream);
    return status;
}
