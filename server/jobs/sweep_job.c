/* A job of kind "sweep": its members are packed into batches, each of which is one task.
 *
 * The tasks are dealt in turn to a few runners on each device. The runners go side by side, and
 * each takes its own one after another. As a task ends, its members' fits go to the store. */
#include "server/fits/groups.h"
#include "server/formats/json.h"
#include "server/jobs/batch.h"
#include "server/jobs/conclusion.h"
#include "server/jobs/crew.h"
#include "server/jobs/ranking.h"
#include "server/jobs/work.h"

#include <stdlib.h>
#include <unistd.h>

typedef struct {
    sweep_batch *batch; /* while it is open */
    job_progress progress;
    bool collected;
} sweep_task;

typedef struct {
    open_fit *start;
    bnnd_table table;
    sweep_roster roster;
    sweep_standings standings; /* not on a node */
    bnnd_notes warnings;

    packed_fit *fits;
    packed_task *packed; /* [task] */
    sweep_task *tasks;
    int first_task; /* the index of tasks[0] in the job, which is 0 but on a node */
    int count, runners;

    member_file *files; /* of the fits that are in the store */
    int file_count;
    double step_end;
    int threads_each; /* for a runner to conclude with */
} sweep_state;

/* ---- Loading ---- */

static bnnd_status weigh_member(const job_work *work, int index, packed_fit *out, bnnd_error *err) {
    const sweep_state *state = work->state;
    sweep_member member;
    bnnd_status status = member_make(&state->roster, index, &member, err);
    out->member = index;
    if (status == BNND_OK) status = fit_weigh(&member.problem, work->devices.items[0], out, err);
    for (int i = 0; status == BNND_OK && !work->node_device && i < work->devices.count; i++)
        status = job_check_room(work->devices.items[i], (size_t)out->load.bytes, err);
    member_free(&member);
    return status;
}

/* If no member can be fitted, the fault is the request's. */
static bnnd_status weigh_members(job_work *work, int *count, bnnd_error *err) {
    sweep_state *state = work->state;
    bnnd_error first = {0};
    for (int index = 0; index < state->roster.count; index++) {
        const bnnd_status status = weigh_member(work, index, &state->fits[*count], err);
        *count += status == BNND_OK;
        if (status == BNND_OK) continue;
        if (!is_members_fault(status)) return status;
        if (first.status == BNND_OK) first = *err;
        json_t *error = pool_keep(&work->pool, json_of_error(err));
        TRY(standings_fail(&state->standings, index, error, err));
    }
    if (*count == 0) *err = first;
    return *count > 0 ? BNND_OK : first.status;
}

static json_t *assignments_of(const sweep_state *state) {
    json_t *all = json_array();
    for (const packed_task *task = state->packed; task < state->packed + state->count; task++) {
        json_t *members = json_array();
        for (int i = 0; i < task->load.fits; i++)
            members = json_with(members, json_integer(state->fits[task->first + i].member));
        all = json_with(all, members);
    }
    return all;
}

static bnnd_status pack(job_work *work, bnnd_error *err) {
    sweep_state *state = work->state;
    int count = 0;
    TRY(standings_make(&state->roster, &state->standings, err));
    TRY(weigh_members(work, &count, err));
    packing_rule rule = {work_is_for_gpus(work), work->node_device, work->devices.count, INFINITY};
    for (int i = 0; i < work->devices.count; i++)
        rule.device_bytes = fmin(rule.device_bytes,
                                 (double)bnnd_device_describe(work->devices.items[i]).memory_bytes);
    work->task_count = state->count = pack_fits(state->fits, count, &rule, state->packed);
    const int at_once = tasks_at_once(state->packed, state->count, &rule);
    state->runners = work->node_device ? state->count : MIN(at_once * rule.devices, state->count);
    for (int t = 0; t < state->count; t++) {
        const size_t bytes = (size_t)state->packed[t].load.bytes;
        work->device_bytes =
            MAX(work->device_bytes, bytes * CEIL_DIV(state->runners, rule.devices));
    }
    if (!work->node_device) return BNND_OK;
    work->assignments = assignments_of(state);
    return work->assignments ? BNND_OK : FAIL_MEMORY(err);
}

/* A node is told its members, and so need not make all the others. */
static bnnd_status take_assignment(job_work *work, const node_task *own, bnnd_error *err) {
    sweep_state *state = work->state;
    const int count = (int)json_array_size(own->assignment);
    bool is_sound = count >= 1 && count <= state->roster.count;
    for (int i = 0; is_sound && i < count; i++) {
        const json_int_t member = json_integer_value(json_array_get(own->assignment, (size_t)i));
        is_sound = member >= 0 && member < state->roster.count;
        state->fits[i].member = (int)member;
    }
    if (!is_sound)
        return FAIL(err, BNND_DAMAGED, "damaged",
                    "The task's list of members is damaged. Submit the job again.");
    state->packed[0].load = (fit_load){.fits = count, .seconds = 1};
    state->first_task = own->index;
    state->count = state->runners = 1;
    return BNND_OK;
}

static json_t *counts_of(const sweep_standings *standings) {
    return json_pack("{si si}", "succeeded_count", standings->succeeded, "failed_count",
                     standings->failed);
}

static json_t *facts_of(const job_work *work) {
    const sweep_state *state = work->state;
    /* clang-format off */
    json_t *facts = json_pack("{ss? ss? so si so}",
        "model", work->model.text[0] ? work->model.text : NULL,
        "from_fit", work->fit.text[0] ? work->fit.text : NULL,
        "by", json_of_string(state->roster.by ? state->roster.by->name : NULL),
        "member_count", state->roster.count,
        "warnings", json_of_notes(&state->warnings));
    /* clang-format on */
    if (json_object_update_new(facts, counts_of(&state->standings)) == 0) return facts;
    json_decref(facts);
    return NULL;
}

static bnnd_status require_fields(const job_spec *spec, bnnd_error *err) {
    if (!spec->by == !spec->vary)
        return FAIL_FIELD(
            err, spec->by ? "vary" : "by",
            "A sweep needs either `by`, a column with a fit for each value, or `vary`, "
            "a list of overrides with a fit for each%s.",
            spec->by ? ", but not both" : "");
    const bool targets_may_follow = spec->vary && spec->data.dataset;
    return spec->from_fit || targets_may_follow ? BNND_OK : data_choice_require(&spec->data, err);
}

static bnnd_status load(job_work *work, bnnd_error *err) {
    const job_spec *spec = &work->spec;
    sweep_state *state = work->state;
    TRY(require_fields(spec, err));
    if (spec->from_fit) TRY(work_open_fit(work, "from_fit", spec->from_fit, &state->start, err));
    TRY(work_find_devices(work, spec->model.definition.device, err));
    TRY(work_load_table(work, state->start, &state->table, err));
    state->roster = (sweep_roster){spec, work->request, &state->table, .start = state->start};
    TRY(roster_open(&state->roster, &state->warnings, err));

    const size_t members = (size_t)state->roster.count;
    state->fits = pool_alloc(&work->pool, members * sizeof *state->fits);
    state->packed = pool_alloc(&work->pool, members * sizeof *state->packed);
    state->tasks = pool_alloc(&work->pool, members * sizeof *state->tasks);
    state->files = calloc(members, sizeof *state->files);
    if (!state->fits || !state->packed || !state->tasks || !state->files) return FAIL_MEMORY(err);
    const node_task *own = work->services->task;
    TRY(own ? take_assignment(work, own, err) : pack(work, err));
    work->facts = facts_of(work);
    return BNND_OK;
}

/* ---- Tasks ---- */

static file_path folder_of(const job_work *work, int task) {
    return task_folder(work->tasks.text, ((const sweep_state *)work->state)->first_task + task);
}

/* A runner has all of `max_seconds`, and shares it among its tasks by their sizes. */
static double budget_of(const job_work *work, int task) {
    const sweep_state *state = work->state;
    double all = 0;
    for (int t = task % state->runners; t < state->count; t += state->runners)
        all += state->packed[t].load.seconds;
    return work->spec.request.max_seconds * (state->packed[task].load.seconds / all);
}

static bnnd_status open_task(job_work *work, int task, bnnd_error *err) {
    sweep_state *state = work->state;
    const batch_spec spec = {.roster = &state->roster,
                             .fits = state->fits + state->packed[task].first,
                             .fit_count = state->packed[task].load.fits,
                             .dataset = work->dataset.text,
                             .fitting = {.device = work->devices.items[task % work->devices.count],
                                         .folder = work->tasks,
                                         .task = state->first_task + task,
                                         .max_seconds = budget_of(work, task),
                                         .checkpoint_early = work->place.after_crash,
                                         .stop = work->place.stop}};
    sweep_batch *batch;
    const bnnd_status status = batch_open(&spec, &batch, err);
    if (status != BNND_OK) batch_close(batch);
    TRY(status);
    state->tasks[task] = (sweep_task){batch, .progress = batch_see(batch)};
    return BNND_OK;
}

/* The first task of a runner that has yet to end, or one past the job's last. */
static int current_task(const sweep_state *state, int runner) {
    int task = runner;
    while (task < state->count && state->tasks[task].progress.computed) task += state->runners;
    return MIN(task, state->count);
}

/* ---- Collecting ---- */

static bnnd_status add_files(job_work *work, int count, bnnd_error *err) {
    sweep_state *state = work->state;
    TRY(standings_add(&state->standings, state->files + state->file_count, count,
                      work_host_threads(work), err));
    state->file_count += count;
    return BNND_OK;
}

static bnnd_status tell_counts(job_work *work, bnnd_error *err) {
    const sweep_state *state = work->state;
    return json_object_update_new(work->news, counts_of(&state->standings)) == 0 ? BNND_OK
                                                                                 : FAIL_MEMORY(err);
}

/* The files come first, so that a task which must run again has had nothing counted. */
static bnnd_status add_outcome(job_work *work, int task, const batch_outcome *outcome,
                               bnnd_error *err) {
    sweep_state *state = work->state;
    const file_path folder = folder_of(work, task);
    const packed_fit *fits = state->fits + state->packed[task].first;
    int count = 0;
    for (int i = 0; i < state->packed[task].load.fits; i++)
        if (!batch_error_of(outcome, fits[i].member))
            state->files[state->file_count + count++] = (member_file){
                fits[i].member, batch_fit_path(folder.text, fits[i].member, false), false};
    TRY(add_files(work, count, err));
    for (int i = 0; i < state->packed[task].load.fits; i++) {
        json_t *error = batch_error_of(outcome, fits[i].member);
        if (error) TRY(standings_fail(&state->standings, fits[i].member, error, err));
    }
    return tell_counts(work, err);
}

static bool is_useless(bnnd_status reading) {
    return reading == BNND_DAMAGED || reading == BNND_NOT_FOUND;
}

/* Does nothing for a task that has not ended. One whose files are of no use fails, and from then
 * on has not ended. */
static bnnd_status collect(job_work *work, int task, bnnd_error *err) {
    sweep_state *state = work->state;
    sweep_task *own = &state->tasks[task];
    if (own->collected) return standings_refresh(&state->standings, false, err);
    const file_path folder = folder_of(work, task);
    batch_outcome outcome = {0};
    bnnd_status status = batch_outcome_read(folder.text, &outcome, err);
    if (status == BNND_NOT_FOUND) return BNND_OK;
    if (status == BNND_OK && !work->services->task) status = add_outcome(work, task, &outcome, err);
    json_decref(outcome.errors);
    if (is_useless(status)) batch_outcome_discard(folder.text);
    TRY(status);
    outcome.progress.saved = own->batch;
    batch_close(own->batch);
    *own = (sweep_task){.progress = outcome.progress, .collected = true};
    return standings_refresh(&state->standings, false, err);
}

/* ---- Running ---- */

static bnnd_status open_sweep(job_work *work, bnnd_error *err) {
    sweep_state *state = work->state;
    const bool keeps_standings = !work->services->task;
    if (keeps_standings)
        TRY(standings_open(&state->standings, work->services->store, work->place.id,
                           work->place.home, err));
    for (int task = 0; task < state->count; task++) {
        state->tasks[task].progress.phase = "queued";
        const bnnd_status status = collect(work, task, err);
        if (!is_useless(status) || work_is_remote(work)) TRY(status); /* else it runs again */
    }
    for (int runner = 0; runner < state->runners && !work_is_remote(work); runner++)
        if (current_task(state, runner) < state->count)
            TRY(open_task(work, current_task(state, runner), err));
    return keeps_standings ? standings_write(&state->standings, err) : BNND_OK;
}

static bnnd_status step_runner(void *context, int runner, bnnd_error *err) {
    job_work *work = context;
    sweep_state *state = work->state;
    int task = current_task(state, runner);
    while (task < state->count) {
        sweep_task *own = &state->tasks[task];
        if (!own->batch) TRY(open_task(work, task, err));
        TRY(batch_step(own->batch, state->threads_each, state->step_end, err));
        own->progress = batch_see(own->batch);
        if (own->progress.computed) task += state->runners;
        if (*work->place.stop || bnnd_seconds() >= state->step_end) break;
    }
    return BNND_OK;
}

static bnnd_status step(job_work *work, bnnd_error *err) {
    sweep_state *state = work->state;
    int busy = 0;
    for (int runner = 0; runner < state->runners; runner++)
        busy += current_task(state, runner) < state->count;
    state->threads_each = CEIL_DIV(work_host_threads(work), MAX(busy, 1));
    state->step_end = work_step_end(MAX(busy, state->threads_each));
    TRY(crew_run(&(crew_order){step_runner, work, .end = state->runners}, err));
    for (int task = 0; task < state->count; task++)
        if (state->tasks[task].progress.computed) TRY(collect(work, task, err));
    return BNND_OK;
}

static job_progress see(const job_work *work, bnnd_notes *warnings) {
    const sweep_state *state = work->state;
    double all = 0, longest = 0;
    for (int task = 0; task < state->count; task++) all += state->packed[task].load.seconds;
    job_progress whole = NO_PARTS;
    for (int runner = 0; runner < state->runners; runner++) {
        double seconds = 0;
        for (int task = runner; task < state->count; task += state->runners) {
            progress_join(&whole, state->tasks[task].progress,
                          state->packed[task].load.seconds / all);
            seconds += state->tasks[task].progress.cost.seconds;
        }
        longest = fmax(longest, seconds);
    }
    whole.cost.seconds = longest;
    if (warnings) *warnings = state->warnings;
    return whole;
}

static bnnd_status save(job_work *work, bnnd_error *err) {
    const sweep_state *state = work->state;
    for (int task = 0; task < state->count; task++)
        if (state->tasks[task].batch) TRY(batch_save(state->tasks[task].batch, err));
    return BNND_OK;
}

/* ---- Concluding ---- */

static bnnd_status cut_short(job_work *work, int task, bnnd_error *err) {
    sweep_state *state = work->state;
    sweep_task *own = &state->tasks[task];
    const file_path folder = folder_of(work, task);
    TRY(collect(work, task, err));
    if (own->collected || (!own->batch && access(folder.text, F_OK) != 0)) return BNND_OK;
    if (!own->batch) TRY(open_task(work, task, err));
    TRY(batch_cut_short(own->batch, work_host_threads(work), err));
    TRY(collect(work, task, err));
    if (own->collected) return BNND_OK;
    batch_close(own->batch);
    own->batch = NULL;
    own->progress.phase = "sampling";
    int count = 0;
    for (int i = 0; i < state->packed[task].load.fits; i++) {
        const int member = state->fits[state->packed[task].first + i].member;
        const member_file file = {member, batch_fit_path(folder.text, member, true), true};
        if (access(file.path.text, F_OK) == 0) state->files[state->file_count + count++] = file;
    }
    return add_files(work, count, err);
}

static int by_member(const void *a, const void *b) {
    return ((const member_file *)a)->member - ((const member_file *)b)->member;
}

static bnnd_status write_own_fit(job_work *work, made_fit *out, bnnd_error *err) {
    sweep_state *state = work->state;
    json_t *members = pool_keep(&work->pool, json_array());
    const char **paths = pool_alloc(&work->pool, sizeof *paths * (size_t)state->file_count);
    if (!paths) return FAIL_MEMORY(err);
    for (int i = 0; i < state->file_count; i++) {
        const json_t *item = json_array_get(state->standings.items, (size_t)state->files[i].member);
        TRY(json_push(members,
                      json_pack("{sO sO}", "key", json_object_get(item, "key"), "fit",
                                json_object_get(item, "fit")),
                      err));
        paths[i] = state->files[i].path.text;
    }
    const groups_source source = {.by = state->roster.by->name,
                                  .members = members,
                                  .paths = paths,
                                  .seed = work->spec.request.seed,
                                  .partial = !see(work, NULL).computed,
                                  .warnings = &state->warnings};
    file_path path;
    TRY(work_begin_fit(work, out, &path, err));
    return groups_write(&source, path.text, &out->description, err);
}

static bnnd_status report_failures(sweep_state *state, bnnd_error *err) {
    const sweep_standings *standings = &state->standings;
    const json_t *error = NULL;
    for (size_t i = 0; standings->failed > 0 && !json_is_object(error); i++)
        error = json_object_get(json_array_get(standings->items, i), "error");
    if (!error) return BNND_OK;
    const char *why = json_string_value(json_object_get(error, "message"));
    if (standings->failed == state->roster.count)
        return FAIL(err, BNND_INVALID, "all_members_failed",
                    "Every member failed, and the job's result says why. The first: %s", why);
    bnnd_notes_add(&state->warnings, "members_failed",
                   "%d of %d members failed, and the job's result says why. The first: %.400s",
                   standings->failed, state->roster.count, why);
    return BNND_OK;
}

static bnnd_status conclude(job_work *work, made_fit *out, bnnd_error *err) {
    sweep_state *state = work->state;
    for (int task = 0; task < state->count; task++) TRY(cut_short(work, task, err));
    qsort(state->files, state->file_count, sizeof *state->files, by_member);
    if (!state->roster.by)
        TRY(rank_variants(&state->standings, state->files, state->file_count, &state->warnings,
                          err));
    TRY(standings_write(&state->standings, err));
    TRY(report_failures(state, err));
    warn_if_over_budget(see(work, NULL).cost.seconds, work->spec.request.max_seconds,
                        &state->warnings);
    return state->roster.by && state->file_count > 0 ? write_own_fit(work, out, err) : BNND_OK;
}

static void release(job_work *work) {
    sweep_state *state = work->state;
    for (int task = 0; task < state->count; task++) batch_close(state->tasks[task].batch);
    free(state->files);
    standings_refresh(&state->standings, true, &(bnnd_error){0}); /* if it did not conclude */
    standings_free(&state->standings);
    roster_close(&state->roster);
    bnnd_table_free(&state->table);
    fit_close(state->start);
}

const job_kind sweep_job = {.state_bytes = sizeof(sweep_state),
                            .has_result = true,
                            .load = load,
                            .course = {open_sweep, step, see, save, conclude},
                            .collect = collect,
                            .release = release};
