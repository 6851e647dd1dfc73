/* A job of kind "fit". Each task samples a share of the chains, those of the validation folds among
 * them, and the merge assesses the draws and writes the fit. */
#include "server/jobs/runner.h"
#include "server/jobs/tuning.h"
#include "server/sampling/finalize.h"

enum {
    REMOTE_GPU_SLOTS = 2048,
    MOST_REMOTE_TASKS = 64, /* each reads the others' states between stages */
    ROWS_FOR_A_THREAD = 2048,
};

typedef struct {
    open_fit *start;
    placed_model *stored;
    placed_model *placed[BNND_MAX_JOB_DEVICES]; /* the first is NULL if `stored` serves */
    bnnd_table table;
    fit_problem problem;
    const fit_problem *problems[1];

    bool is_finalized;
    finalized_fit finalized;
} fit_state;

static fit_sampler *sampler_of(const loaded_job *job, int task) {
    return (fit_sampler *)job->task_states + task;
}

static fit_sampler_spec sampler_spec_of(const loaded_job *job, int task) {
    const fit_state *state = job->state;
    const placed_model *placed = state->placed[task % job->devices.count];
    return (fit_sampler_spec){
        .problems = state->problems,
        .problem_count = 1,
        .parts = job->task_count,
        .device = job_task_device(job, task),
        .prior = &(placed ? placed : state->stored)->prior,
        .folder = job->tasks_folder,
        .task = task,
        .checkpoint_early = job->after_crash,
        .stop = job->stop,
    };
}

/* ---- Loading ---- */

/* Finds the devices, and the stored model if it has one. */
static bnnd_status find_devices(loaded_job *job, fit_state *state, bnnd_error *err) {
    const model_choice *choice = &job->spec.fit_request.model;
    if (job->spec.devices.count || !choice->ref)
        TRY(job_find_devices(job, choice->definition.device, err));
    if (choice->ref) {
        TRY(job_blame("model",
                      registry_acquire(job->services->models, choice->ref, job->devices.items[0],
                                       &state->stored, err),
                      err));
        job->model = state->stored->id;
        /* The model's device is looked up again, since it may be lost by now. */
        const bnnd_device_info own = bnnd_device_describe(state->stored->device);
        TRY(job_find_devices(job, state->stored->is_device_auto ? "auto" : own.id, err));
    }
    return BNND_OK;
}

/* Puts the model's priors on each device that does not have them yet. */
static bnnd_status place_model(loaded_job *job, fit_state *state, bnnd_error *err) {
    const bool stored_serves = state->stored && !state->start &&
                               !state->problem.schedule.is_smooth &&
                               state->stored->device == job->devices.items[0];
    for (int i = stored_serves; i < job->devices.count; i++)
        TRY(placed_make(&state->problem.model, job->devices.items[i], &state->placed[i], err));
    return BNND_OK;
}

static bnnd_status tune(loaded_job *job, fit_state *state, bnnd_error *err) {
    const fit_spec *spec = &job->spec.fit_request;
    fit_problem *problem = &state->problem;
    const workload work = workload_of(&problem->schedule, &problem->rows, problem_slots(problem));
    job_size size = {.works = &work, .count = 1};
    if (problem_may_add_chains(spec, problem))
        size.default_chains = problem->schedule.request.chains;

    const fit_sampler_spec whole = {
        .problems = state->problems, .problem_count = 1, .device = job->devices.items[0]};
    if (job_needs_size(job))
        TRY(fit_sampler_memory(&whole, &size.device_bytes, err));

    TRY(job_tune(job, &size, err));
    return problem_tune(spec, problem, err);
}

/* The cheapest checks come first, so that a mistaken request is refused at once. */
static bnnd_status load(loaded_job *job, bnnd_error *err) {
    const fit_spec *spec = &job->spec.fit_request;
    fit_state *state = job->state;
    if (job->spec.from_fit) {
        TRY(job_open_fit(job, "from_fit", job->spec.from_fit, &state->start, err));
        TRY(job_blame("from_fit", fit_require_draws(state->start, err), err));
    } else {
        TRY(data_choice_require(&spec->data, err));
    }
    TRY(find_devices(job, state, err));
    TRY(job_load_table(job, state->start, &state->table, err));

    const bnnd_model *named = state->stored ? &state->stored->model : &spec->model.definition.model;
    state->problems[0] = &state->problem;
    TRY(problem_make(spec, &state->table, named, state->start, &state->problem, err));
    TRY(tune(job, state, err));
    return place_model(job, state, err);
}

/* A CPU of another machine takes one chain, and its GPU as many as it can hold. */
static int remote_task_count(const fit_problem *problem, bool for_gpus) {
    const int slots = problem_slots(problem);
    const double bytes = 2.0 * slots * (double)bnnd_state_bytes(&problem->schedule);
    const double wanted =
        for_gpus ? fmax((double)slots / REMOTE_GPU_SLOTS, bytes / REMOTE_DEVICE_BYTES) : slots;
    return (int)fmin(ceil(wanted), MOST_REMOTE_TASKS);
}

static bnnd_status split(loaded_job *job, bnnd_error *err) {
    const fit_problem *problem = &((const fit_state *)job->state)->problem;
    const int slots = problem_slots(problem);
    const int wanted =
        job->is_distributed ? remote_task_count(problem, job_is_for_gpus(job)) : job->devices.count;
    const int count = MIN(wanted, slots);
    job->merge_bytes = fit_finalize_bytes(problem);

    const int64_t threads =
        CEIL_DIV(slots, count) * CEIL_DIV(problem->rows.count, ROWS_FOR_A_THREAD);
    if (!job_is_for_gpus(job))
        job->task_threads = (int)MIN(threads, INT32_MAX);
    return job_make_tasks(job, count, err);
}

static bnnd_status measure(loaded_job *job, int task, bnnd_error *err) {
    const fit_sampler_spec spec = sampler_spec_of(job, task);
    return fit_sampler_memory(&spec, &job->tasks[task].device_bytes, err);
}

/* ---- A task ---- */

static bnnd_status open_task(loaded_job *job, int task, bnnd_error *err) {
    const fit_sampler_spec spec = sampler_spec_of(job, task);
    return fit_sampler_open(&spec, sampler_of(job, task), err);
}

static bnnd_status step_task(loaded_job *job, int task, bnnd_error *err) {
    return fit_sampler_step(sampler_of(job, task), err);
}

static job_progress task_progress(const loaded_job *job, int task) {
    return fit_sampler_progress(sampler_of(job, task));
}

static bnnd_status save_task(loaded_job *job, int task, bnnd_error *err) {
    return fit_sampler_save(sampler_of(job, task), err);
}

static void close_task(loaded_job *job, int task) {
    fit_sampler_close(sampler_of(job, task));
}

/* ---- The whole job ---- */

/* The tasks' folders decide whether the fit is whole, since a remote task's report may be stale. */
static bnnd_status finalize(loaded_job *job, job_output *out, bnnd_error *err) {
    fit_state *state = job->state;
    const job_progress progress = runner_progress(job);
    const double max_seconds = job->spec.fit_request.request.max_seconds;
    const sampled_fit fit = {.parts = sampler_of(job, 0),
                             .partial_until = partial_deadline(*job->stop),
                             .seconds = seconds_left(max_seconds, progress.cost.seconds)};
    out->is_whole = progress.computed && fit.partial_until == 0;
    if (!out->is_whole) {
        TRY(runner_save(job, err));
        if (!fit_has_draws(fit))
            return BNND_OK;
    }

    file_path path;
    TRY(job_begin_fit(job, out, &path, err));
    const bnnd_status status =
        fit_finalize(fit, path.text, id_or_null(&job->dataset), &state->finalized, err);
    state->is_finalized = true;
    out->description = state->finalized.description;
    job->merge_cost = cost_sum(job->merge_cost, state->finalized.cost);
    warn_if_over_budget(runner_progress(job).cost.seconds, max_seconds, &state->finalized.warnings);
    return status;
}

/* A cancel during the assessment makes the fit a partial one. */
static bnnd_status merge(loaded_job *job, bool all_computed, job_output *out, bnnd_error *err) {
    (void)all_computed;
    for (int task = 0; task < job->task_count; task++)
        TRY(runner_open_task(job, task, err));

    const bnnd_status status = finalize(job, out, err);
    return is_stopped(status, err) ? finalize(job, out, err) : status;
}

static json_t *describe(const loaded_job *job, bnnd_notes *warnings) {
    const fit_state *state = job->state;
    if (!state->is_finalized && job->tasks[0].is_open)
        fit_warnings((sampled_fit){.parts = sampler_of(job, 0)}, warnings);
    else
        *warnings = state->is_finalized ? state->finalized.warnings : state->problem.warnings;

    const bnnd_request *request = &state->problem.schedule.request;
    /* clang-format off */
    return json_pack("{ss? ss? ss si si si}",
        "model", id_or_null(&job->model),
        "from_fit", id_or_null(&job->fit),
        "method", bnnd_method_names[request->method],
        "chains", request->chains,
        "warmup", request->warmup,
        "draws", request->draws);
    /* clang-format on */
}

static void release(loaded_job *job) {
    fit_state *state = job->state;
    problem_free(&state->problem);
    bnnd_table_free(&state->table);
    for (int i = 0; i < job->devices.count; i++)
        placed_release(state->placed[i]);
    placed_release(state->stored);
    fit_close(state->start);
}

const job_kind fit_job = {
    .state_bytes = sizeof(fit_state),
    .task_state_bytes = sizeof(fit_sampler),
    .last_phase = "assessing",
    .load = load,
    .split = split,
    .measure = measure,
    .open = open_task,
    .step = step_task,
    .progress = task_progress,
    .save = save_task,
    .close = close_task,
    .merge = merge,
    .describe = describe,
    .release = release,
};
