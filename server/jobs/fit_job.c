/* A job of kind "fit": a fitting whose model and table come from the store, and whose fit goes
 * there. On several devices, or on a cluster, each task has a part of its chains. References are
 * resolved in the order of their cost, so that a slip is refused at once. */
#include "server/formats/json.h"
#include "server/jobs/conclusion.h"
#include "server/jobs/crew.h"
#include "server/jobs/packing.h"
#include "server/jobs/work.h"

#include <stdlib.h>

typedef struct {
    open_fit *start;
    placed_model *stored;
    placed_model *placed[BNND_MAX_JOB_DEVICES]; /* the first is NULL if `stored` serves */
    bnnd_table table;
    fit_problem problem;
    const fit_problem *problems[1];

    fit_course *parts; /* [task] */
    task_range open;
    double step_end;
    bool concluded;
    fit_conclusion conclusion;
} fit_state;

/* ---- Loading ---- */

static bnnd_status place_model(job_work *work, fit_state *state, bnnd_error *err) {
    const model_choice *choice = &work->spec.model;
    if (work->spec.devices.count || !choice->ref)
        TRY(work_find_devices(work, choice->definition.device, err));
    if (choice->ref) {
        TRY(work_blame("model",
                       registry_acquire(work->services->models, choice->ref, work->devices.items[0],
                                        &state->stored, err),
                       err));
        work->model = state->stored->id;
        /* Looked up again, since it may be lost by now. */
        TRY(work_find_devices(work, bnnd_device_describe(state->stored->device).id, err));
    }
    const bnnd_model *model = state->start    ? &state->start->model
                              : state->stored ? &state->stored->model
                                              : &choice->definition.model;
    for (int i = state->stored && !state->start; i < work->devices.count; i++)
        TRY(placed_make(model, work->devices.items[i], &state->placed[i], err));
    return BNND_OK;
}

static fitting_spec spec_of_part(const job_work *work, int task) {
    const fit_state *state = work->state;
    const int device = task % work->devices.count;
    return (fitting_spec){
        .problems = state->problems,
        .problem_count = 1,
        .parts = work->task_count,
        .device = work->devices.items[device],
        .prior = &(state->placed[device] ? state->placed[device] : state->stored)->prior,
        .folder = work->tasks,
        .task = task,
        .checkpoint_early = work->place.after_crash,
        .stop = work->place.stop};
}

static bnnd_status cut_into_parts(job_work *work, const fit_problem *problem, bnnd_error *err) {
    const int slots = problem_slots(problem);
    work->task_count = work->node_device ? parts_for_cluster(problem, work_is_for_gpus(work))
                                         : MIN(work->devices.count, slots);
    if (!work_is_for_gpus(work)) work->task_threads = useful_threads(problem, work->task_count);
    const task_range own = work_own_tasks(work);
    for (int task = own.first; task < own.end; task++) {
        const fitting_spec spec = spec_of_part(work, task);
        size_t bytes;
        TRY(fitting_memory(&spec, &bytes, err));
        work->device_bytes = MAX(work->device_bytes, bytes);
    }
    return BNND_OK;
}

static const char *id_or_null(const resource_id *id) {
    return id->text[0] ? id->text : NULL;
}

static json_t *facts_of(const job_work *work, const fit_problem *problem) {
    const bnnd_request *planned = &problem->plan.request;
    /* clang-format off */
    return json_pack("{ss? ss? ss si si si so}",
        "model", id_or_null(&work->model),
        "from_fit", id_or_null(&work->fit),
        "method", bnnd_method_names[planned->method],
        "chains", planned->chains,
        "warmup", planned->warmup,
        "draws", planned->draws,
        "warnings", json_of_notes(&problem->warnings));
    /* clang-format on */
}

static bnnd_status load(job_work *work, bnnd_error *err) {
    const job_spec *spec = &work->spec;
    fit_state *state = work->state;
    TRY(spec->from_fit ? work_open_fit(work, "from_fit", spec->from_fit, &state->start, err)
                       : data_choice_require(&spec->data, err));
    if (state->start) TRY(work_blame("from_fit", fit_require_draws(state->start, err), err));
    TRY(place_model(work, state, err));
    TRY(work_load_table(work, state->start, &state->table, err));

    const bnnd_model *named = state->stored ? &state->stored->model : &spec->model.definition.model;
    TRY(problem_make(spec, &state->table, named, state->start, &state->problem, err));
    state->problems[0] = &state->problem;
    work->facts = facts_of(work, &state->problem);
    return cut_into_parts(work, &state->problem, err);
}

/* ---- Running ---- */

static bnnd_status open_parts(job_work *work, task_range tasks, bnnd_error *err) {
    fit_state *state = work->state;
    for (state->open = (task_range){tasks.first, tasks.first}; state->open.end < tasks.end;
         state->open.end++) {
        const fitting_spec spec = spec_of_part(work, state->open.end);
        TRY(fitting_open(&spec, &state->parts[state->open.end], err));
    }
    return BNND_OK;
}

static bnnd_status open_own_parts(job_work *work, bnnd_error *err) {
    fit_state *state = work->state;
    state->parts = calloc((size_t)work->task_count, sizeof *state->parts);
    return state->parts ? open_parts(work, work_own_tasks(work), err) : FAIL_MEMORY(err);
}

static bool has_all_parts(const job_work *work) {
    const fit_state *state = work->state;
    return state->open.end - state->open.first == work->task_count;
}

static job_progress see(const job_work *work, bnnd_notes *warnings) {
    const fit_state *state = work->state;
    job_progress whole = NO_PARTS;
    for (int task = state->open.first; task < state->open.end; task++)
        progress_join(&whole, fitting_see(&state->parts[task]),
                      1.0 / (state->open.end - state->open.first));
    whole.cost = cost_sum(whole.cost, state->conclusion.cost);
    if (!warnings) return whole;
    *warnings = state->concluded ? state->conclusion.warnings : state->problem.warnings;
    if (state->concluded)
        warn_if_over_budget(whole.cost.seconds, work->spec.request.max_seconds, warnings);
    else if (has_all_parts(work))
        fit_warnings((sampled_fit){state->parts, 0}, warnings);
    return whole;
}

static bnnd_status step_part(void *context, int task, bnnd_error *err) {
    const fit_state *state = context;
    fit_course *part = &state->parts[task];
    do {
        if (fitting_see(part).computed) break;
        TRY(fitting_step(part, err));
    } while (!part->waiting && !*part->spec.stop && bnnd_seconds() < state->step_end);
    return BNND_OK;
}

/* Parts that all wait may just have handed over. If they still do, what one left is gone. */
static bnnd_status step(job_work *work, bnnd_error *err) {
    fit_state *state = work->state;
    const job_progress before = see(work, NULL);
    crew_order order = {step_part, state, state->open.first, .end = state->open.end};
    state->step_end = work_step_end(order.end - order.next);
    TRY(crew_run(&order, err));
    const job_progress after = see(work, NULL);
    if (!has_all_parts(work) || !before.waiting || !after.waiting || after.computed ||
        after.evaluations != before.evaluations)
        return BNND_OK;
    return FAIL(err, BNND_DAMAGED, "damaged",
                "The states that the job's tasks left for each other in %s are damaged. Check the "
                "disk, and submit the job again.",
                work->tasks.text);
}

static bnnd_status save(job_work *work, bnnd_error *err) {
    fit_state *state = work->state;
    for (int task = state->open.first; task < state->open.end; task++)
        TRY(fitting_save(&state->parts[task], err));
    return BNND_OK;
}

static bnnd_status conclude(job_work *work, made_fit *out, bnnd_error *err) {
    fit_state *state = work->state;
    if (!has_all_parts(work)) TRY(open_parts(work, (task_range){0, work->task_count}, err));
    const sampled_fit fit = {state->parts, 0};
    if (!see(work, NULL).computed) {
        TRY(save(work, err));
        if (!fit_has_draws(fit)) return BNND_OK;
    }
    file_path path;
    TRY(work_begin_fit(work, out, &path, err));
    const bnnd_status status =
        fit_conclude(fit, path.text, work->dataset.text, &state->conclusion, err);
    out->description = state->conclusion.description;
    state->concluded = true;
    return status;
}

static void release(job_work *work) {
    fit_state *state = work->state;
    for (int task = 0; state->parts && task < work->task_count; task++)
        fitting_close(&state->parts[task]);
    free(state->parts);
    problem_free(&state->problem);
    bnnd_table_free(&state->table);
    for (int i = 0; i < work->devices.count; i++) placed_release(state->placed[i]);
    placed_release(state->stored);
    fit_close(state->start);
}

const job_kind fit_job = {.state_bytes = sizeof(fit_state),
                          .load = load,
                          .course = {open_own_parts, step, see, save, conclude},
                          .release = release};
