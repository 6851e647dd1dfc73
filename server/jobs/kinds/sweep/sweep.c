/* A job of kind "sweep": many fits from one request. Its members (members.h) are packed (packing.h)
 * into batches (batch.h), each of which is one task. When a task ends, its members' fits go to the
 * store and into the job's result (results.h).
 *
 * On resuming, `begin` collects the tasks that had ended, and the others continue from their
 * checkpoints. */
#include "server/jobs/kinds/sweep/batch.h"
#include "server/jobs/kinds/sweep/packing.h"
#include "server/jobs/kinds/sweep/results.h"
#include "server/jobs/runner.h"
#include "server/jobs/tuning.h"
#include "server/json/json.h"
#include "server/sampling/finalize.h"

#include <stdlib.h>
#include <unistd.h>

typedef struct {
    open_fit *start;
    bnnd_table table;
    sweep_members members;
    sweep_results results;
    bnnd_notes warnings;
    int64_t finalize_bytes; /* the most memory that finalizing one member takes */
    int finalize_threads;   /* how many members the memory lets it finalize at once; 0 on a node */

    member_file *files; /* of the fits that are in the store */
    int file_count;
} sweep_state;

/* ---- Loading ---- */

static bnnd_status require_fields(const job_spec *spec, bnnd_error *err) {
    if (!spec->by == !spec->vary)
        return FAIL_FIELD(
            err, spec->by ? "vary" : "by",
            "A sweep needs either `by`, a column with a fit for each value, or `vary`, "
            "a list of overrides with a fit for each%s.",
            spec->by ? ", but not both" : "");
    const bool targets_may_follow = spec->vary && spec->fit_request.data.dataset;
    return spec->from_fit || targets_may_follow ? BNND_OK
                                                : data_choice_require(&spec->fit_request.data, err);
}

/* Building a member takes time, so a few evenly spaced ones stand for all. */
static bnnd_status tune(loaded_job *job, const sweep_members *members, bnnd_error *err) {
    enum { SAMPLED_MEMBERS = 8 };
    workload works[SAMPLED_MEMBERS];
    job_size size = {.works = works};
    const bool chooses = job->is_device_auto && job_needs_size(job);
    const int sampled = chooses ? MIN(members->count, SAMPLED_MEMBERS) : 0;

    for (int i = 0; i < sampled; i++) {
        sweep_member member;
        const fit_problem *problem = &member.problem;
        const bnnd_status status = member_make(members, i * members->count / sampled, &member, err);
        if (status == BNND_OK)
            works[size.count++] = workload_of(&problem->schedule, &problem->rows,
                                              members->count * problem_slots(problem));
        member_free(&member);
        if (!is_member_failure(status))
            TRY(status);
    }
    return job_tune(job, &size, err);
}

static bnnd_status load(loaded_job *job, bnnd_error *err) {
    const job_spec *spec = &job->spec;
    sweep_state *state = job->state;
    TRY(require_fields(spec, err));
    if (spec->from_fit)
        TRY(job_open_fit(job, "from_fit", spec->from_fit, &state->start, err));
    TRY(job_find_devices(job, spec->fit_request.model.definition.device, err));
    TRY(job_load_table(job, state->start, &state->table, err));

    state->members = (sweep_members){
        .spec = spec, .request = job->pinned, .table = &state->table, .start = state->start};
    TRY(members_open(&state->members, &state->warnings, err));
    return tune(job, &state->members, err);
}

static bnnd_status measure_member(const loaded_job *job, int index, packed_fit *out,
                                  bnnd_error *err) {
    sweep_state *state = job->state;
    sweep_member member;
    bnnd_status status = member_make(&state->members, index, &member, err);
    out->member = index;
    if (status == BNND_OK)
        status = estimate_load(&member.problem, job->devices.items[0], out, err);
    for (int i = 0; status == BNND_OK && !job->is_distributed && i < job->devices.count; i++)
        status = job_check_memory(job, job->devices.items[i], (size_t)out->load.bytes, err);
    if (status == BNND_OK)
        state->finalize_bytes = MAX(state->finalize_bytes, fit_finalize_bytes(&member.problem));
    member_free(&member);
    return status;
}

/* Estimates each member's load, and marks as failed those that cannot be fitted. If none can be,
 * the whole request is refused with the first member's error. */
static bnnd_status measure_members(loaded_job *job, packed_fit *fits, int *count, bnnd_error *err) {
    sweep_state *state = job->state;
    bnnd_error first = {0};
    for (int index = 0; index < state->members.count; index++) {
        const bnnd_status status = measure_member(job, index, &fits[*count], err);
        if (status == BNND_OK) {
            *count += 1;
            continue;
        }
        if (!is_member_failure(status))
            return status;

        if (first.status == BNND_OK)
            first = *err;
        json_t *error = arena_keep(&job->arena, json_of_error(err));
        TRY(sweep_results_fail(&state->results, index, error, err));
    }
    if (*count == 0)
        *err = first;
    return *count > 0 ? BNND_OK : first.status;
}

/* Finalizing takes up to a quarter of the memory budget. At the end
 * the fit of groups opens every member. */
static void plan_finalizing(loaded_job *job, sweep_state *state) {
    enum { OPEN_MEMBER_BYTES = 48 << 10 };
    const memory_budget *budget = job->services->memory;
    const int64_t affordable = budget->capacity / 4 / state->finalize_bytes;
    state->finalize_threads =
        (int)CLAMP(affordable, 1, MIN(job_host_threads(job), state->members.count));
    job->merge_bytes = MAX(state->finalize_bytes * state->finalize_threads,
                           (int64_t)OPEN_MEMBER_BYTES * state->members.count);
}

static bnnd_status split(loaded_job *job, bnnd_error *err) {
    sweep_state *state = job->state;
    const size_t members = (size_t)state->members.count;
    packed_fit *fits = arena_alloc(&job->arena, members * sizeof *fits);
    packed_task *packed = arena_alloc(&job->arena, members * sizeof *packed);
    int *indices = arena_alloc(&job->arena, members * sizeof *indices);
    state->files = calloc(members, sizeof *state->files);
    if (!fits || !packed || !indices || !state->files)
        return FAIL_MEMORY(err);

    int count = 0;
    TRY(sweep_results_make(&state->members, &state->results, err));
    TRY(measure_members(job, fits, &count, err));

    packing_rule rule = {.for_gpus = job_is_for_gpus(job),
                         .is_distributed = job->is_distributed,
                         .devices = job->devices.count,
                         .device_bytes = INFINITY};
    for (int i = 0; i < job->devices.count; i++)
        rule.device_bytes =
            fmin(rule.device_bytes, (double)job_device_room(job, job->devices.items[i]));
    TRY(job_make_tasks(job, pack_fits(fits, count, &rule, packed), err));
    if (!job->is_distributed)
        job->concurrency =
            MIN(tasks_at_once(packed, job->task_count, &rule) * rule.devices, job->task_count);

    plan_finalizing(job, state);

    for (int i = 0; i < count; i++)
        indices[i] = fits[i].member;
    for (int task = 0; task < job->task_count; task++) {
        job->tasks[task].weight = packed[task].load.seconds;
        job->tasks[task].device_bytes = (size_t)packed[task].load.bytes;
        job->tasks[task].members = indices + packed[task].first;
        job->tasks[task].member_count = packed[task].load.fits;
    }
    return BNND_OK;
}

/* ---- A task ---- */

static sweep_batch **batch_of(const loaded_job *job, int task) {
    return (sweep_batch **)job->task_states + task;
}

/* A task's share of `max_seconds`. Each of the runner's threads has the whole budget, and divides
 * it among its tasks by weight. */
static double budget_of(const loaded_job *job, int task) {
    double total = 0;
    for (int other = job->first_task + (task - job->first_task) % job->concurrency;
         other < job->end_task; other += job->concurrency)
        total += job->tasks[other].weight;
    return job->spec.fit_request.request.max_seconds * (job->tasks[task].weight / total);
}

static bnnd_status open_task(loaded_job *job, int task, bnnd_error *err) {
    const sweep_state *state = job->state;
    const batch_spec spec = {
        .members = &state->members,
        .indices = job->tasks[task].members,
        .member_count = job->tasks[task].member_count,
        .dataset = job->dataset.text,
        .sampler =
            {
                .device = job_task_device(job, task),
                .folder = job->tasks_folder,
                .task = task,
                .max_seconds = budget_of(job, task),
                .checkpoint_early = job->after_crash,
                .stop = job->stop,
            },
    };
    return batch_open(&spec, batch_of(job, task), err);
}

static bnnd_status step_task(loaded_job *job, int task, bnnd_error *err) {
    const sweep_state *state = job->state;
    const int threads = state->finalize_threads
                            ? MIN(job->threads_per_task, state->finalize_threads)
                            : job->threads_per_task;
    return batch_step(*batch_of(job, task), threads, err);
}

static job_progress task_progress(const loaded_job *job, int task) {
    return batch_progress(*batch_of(job, task));
}

static bnnd_status save_task(loaded_job *job, int task, bnnd_error *err) {
    return batch_save(*batch_of(job, task), err);
}

static void close_task(loaded_job *job, int task) {
    batch_close(*batch_of(job, task));
    *batch_of(job, task) = NULL;
}

/* ---- Collecting ---- */

/* Adds a task's fits to the store. With an `outcome`, those are the complete fits of the members
 * that did not fail. Without one, they are whichever partial fits exist. */
static bnnd_status add_fits(loaded_job *job, int task, const batch_outcome *outcome,
                            bnnd_error *err) {
    sweep_state *state = job->state;
    const file_path folder = task_folder(job->tasks_folder.text, task);
    member_file *added = state->files + state->file_count;
    int count = 0;
    for (int i = 0; i < job->tasks[task].member_count; i++) {
        const int member = job->tasks[task].members[i];
        const member_file file = {.member = member,
                                  .path = batch_fit_path(folder.text, member, !outcome),
                                  .partial = !outcome};
        if (outcome ? !batch_error_of(outcome, member) : access(file.path.text, F_OK) == 0)
            added[count++] = file;
    }

    TRY(sweep_results_add(&state->results, added, count, job_host_threads(job), err));
    state->file_count += count;
    return BNND_OK;
}

/* The fits are added before the failures, so that if a file is damaged and the task must run again,
 * none of its members has been counted. */
static bnnd_status add_outcome(loaded_job *job, int task, const batch_outcome *outcome,
                               bnnd_error *err) {
    sweep_state *state = job->state;
    TRY(add_fits(job, task, outcome, err));
    for (int i = 0; i < job->tasks[task].member_count; i++) {
        const int member = job->tasks[task].members[i];
        json_t *error = batch_error_of(outcome, member);
        if (error)
            TRY(sweep_results_fail(&state->results, member, error, err));
    }
    return BNND_OK;
}

static bool is_damaged_or_missing(bnnd_status status) {
    return status == BNND_DAMAGED || status == BNND_NOT_FOUND;
}

/* Does nothing for a task that has not ended. If a task's files are damaged or missing, this fails
 * and discards its outcome, so that the task can run again. */
static bnnd_status collect(loaded_job *job, int task, bnnd_error *err) {
    sweep_state *state = job->state;
    job_task *entry = &job->tasks[task];
    if (entry->is_collected)
        return sweep_results_refresh(&state->results, false, err);

    const file_path folder = task_folder(job->tasks_folder.text, task);
    batch_outcome outcome = {0};
    bnnd_status status = batch_outcome_read(folder.text, &outcome, err);
    if (status == BNND_NOT_FOUND)
        return BNND_OK;
    if (status == BNND_OK)
        status = add_outcome(job, task, &outcome, err);
    json_decref(outcome.errors);
    if (is_damaged_or_missing(status))
        batch_outcome_discard(folder.text);
    TRY(status);

    entry->progress = outcome.progress;
    entry->progress.saved = entry->is_open;
    entry->is_collected = true;
    return sweep_results_refresh(&state->results, false, err);
}

/* Collects the tasks that ended before a restart. A task whose files are lost must run again. */
static bnnd_status begin(loaded_job *job, bnnd_error *err) {
    sweep_state *state = job->state;
    TRY(sweep_results_open(&state->results, job->services->store, job->id, job->home, err));
    for (int task = 0; task < job->task_count; task++) {
        const bnnd_status status = collect(job, task, err);
        if (!is_damaged_or_missing(status))
            TRY(status);
    }
    return sweep_results_write(&state->results, err);
}

/* ---- Merging ---- */

/* Collects whatever a task has produced, whether it has ended, stopped halfway or never run. */
static bnnd_status collect_for_merge(loaded_job *job, int task, double partial_until,
                                     bnnd_error *err) {
    const sweep_state *state = job->state;
    const job_task *entry = &job->tasks[task];
    TRY(runner_collect_task(job, task, err));
    if (entry->is_collected || access(task_folder(job->tasks_folder.text, task).text, F_OK) != 0)
        return BNND_OK;

    TRY(runner_open_task(job, task, err));
    TRY(batch_cut_short(*batch_of(job, task), state->finalize_threads, partial_until, err));
    TRY(runner_collect_task(job, task, err));
    runner_close_task(job, task);
    return entry->is_collected ? BNND_OK : add_fits(job, task, NULL, err);
}

static int by_member(const void *a, const void *b) {
    return ((const member_file *)a)->member - ((const member_file *)b)->member;
}

static bnnd_status report_failures(sweep_state *state, bnnd_error *err) {
    const sweep_results *results = &state->results;
    const json_t *error = NULL;
    for (size_t i = 0; results->failed > 0 && !json_is_object(error); i++)
        error = json_object_get(json_array_get(results->items, i), "error");
    if (!error)
        return BNND_OK;

    const char *why = json_string_value(json_object_get(error, "message"));
    if (results->failed == state->members.count)
        return FAIL(err, BNND_INVALID, "all_members_failed",
                    "Every member failed, and the job's result says why. The first: %s", why);
    bnnd_notes_add(&state->warnings, "members_failed",
                   "%d of %d members failed, and the job's result says why. The first: %.400s",
                   results->failed, state->members.count, why);
    return BNND_OK;
}

/* It relies on what the tasks' folders hold, and not on what the executor reports. */
static bnnd_status merge(loaded_job *job, bool all_computed, job_output *out, bnnd_error *err) {
    (void)all_computed;
    sweep_state *state = job->state;
    const double partial_until = partial_deadline(STOP_CANCEL);
    for (int task = 0; task < job->task_count; task++)
        TRY(collect_for_merge(job, task, partial_until, err));
    const job_progress progress = runner_progress(job);
    out->is_whole = progress.computed;

    qsort(state->files, state->file_count, sizeof *state->files, by_member);
    if (!state->members.by)
        TRY(rank_variants(&state->results, state->files, state->file_count, &state->warnings, err));
    TRY(sweep_results_write(&state->results, err));

    TRY(report_failures(state, err));
    warn_if_over_budget(progress.cost.seconds, job->spec.fit_request.request.max_seconds,
                        &state->warnings);
    if (!state->members.by || state->file_count == 0)
        return BNND_OK;
    return write_groups_fit(job, &state->results, state->files, state->file_count, &state->warnings,
                            out, err);
}

static json_t *describe(const loaded_job *job, bnnd_notes *warnings) {
    const sweep_state *state = job->state;
    *warnings = state->warnings;
    /* clang-format off */
    return json_pack("{ss? ss? so si si si}",
        "model", id_or_null(&job->model),
        "from_fit", id_or_null(&job->fit),
        "by", json_of_string(state->members.by ? state->members.by->name : NULL),
        "member_count", state->members.count,
        "succeeded_count", state->results.succeeded,
        "failed_count", state->results.failed);
    /* clang-format on */
}

static void release(loaded_job *job) {
    sweep_state *state = job->state;
    free(state->files);
    sweep_results_refresh(&state->results, true, &(bnnd_error){0}); /* in case it did not merge */
    sweep_results_free(&state->results);
    members_close(&state->members);
    bnnd_table_free(&state->table);
    fit_close(state->start);
}

const job_kind sweep_job = {
    .state_bytes = sizeof(sweep_state),
    .task_state_bytes = sizeof(sweep_batch *),
    .has_result = true,
    .last_phase = "assessing",
    .load = load,
    .split = split,
    .begin = begin,
    .open = open_task,
    .step = step_task,
    .progress = task_progress,
    .save = save_task,
    .close = close_task,
    .collect = collect,
    .merge = merge,
    .describe = describe,
    .release = release,
};
