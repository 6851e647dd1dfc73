/* A job of kind "fit": a fitting whose model and table come from the store, and whose fit goes
 * there. References are resolved in the order of their cost, so that a slip is refused at once. */
#include "server/formats/json.h"
#include "server/jobs/fitting.h"
#include "server/jobs/work.h"
#include "server/store/datasets.h"

typedef struct {
    open_fit *start;
    placed_model *stored, *own; /* the job runs on the second, if it has one */
    bnnd_table table;
    fit_problem problem;
    fitting_spec spec;
    fit_course *fitting;
} fit_state;

/* A job that starts from a fit continues on that fit's dataset unless it names another. */
static bnnd_status load_table(job_work *work, fit_state *state, bnnd_error *err) {
    resource_store *store = work->services->store;
    const char *ref = work->spec.data.dataset;
    if (ref) return dataset_load(store, ref, &work->dataset, &state->table, err);
    const char *earlier = state->start->dataset;
    const bnnd_status status =
        earlier ? dataset_load(store, earlier, &work->dataset, &state->table, err) : BNND_NOT_FOUND;
    if (status != BNND_NOT_FOUND) return status;
    return FAIL_FIELD(err, "dataset",
                      "The dataset of the fit %s is not on this server. Upload it, and name it in "
                      "`dataset`.",
                      work->fit.text);
}

static bnnd_status place_model(job_work *work, fit_state *state, bnnd_error *err) {
    const model_choice *choice = &work->spec.model;
    const char *name = work->spec.device ? work->spec.device : choice->definition.device;
    if (name || !choice->ref) TRY(work_find_device(work, name, err));
    if (choice->ref) {
        model_registry *models = work->services->models;
        TRY(work_blame("model",
                       registry_acquire(models, choice->ref, work->device, &state->stored, err),
                       err));
        work->model = state->stored->id;
        /* Looked up again, since it may be lost by now. */
        TRY(work_find_device(work, bnnd_device_describe(state->stored->device).id, err));
    }
    if (state->stored && !state->start) return BNND_OK;
    return placed_make(state->start ? &state->start->model : &choice->definition.model,
                       work->device, &state->own, err);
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
    TRY(place_model(work, state, err));
    TRY(load_table(work, state, err));

    const bnnd_model *named = state->stored ? &state->stored->model : &spec->model.definition.model;
    TRY(problem_make(spec, &state->table, named, state->start, &state->problem, err));
    state->spec = (fitting_spec){.problem = &state->problem,
                                 .device = work->device,
                                 .prior = &(state->own ? state->own : state->stored)->prior,
                                 .dataset = work->dataset.text};
    work->device_bytes = fitting_memory(&state->spec);
    work->facts = facts_of(work, &state->problem);
    return BNND_OK;
}

static bnnd_status open_fitting(job_work *work, file_path folder, bool after_crash,
                                bnnd_error *err) {
    fit_state *state = work->state;
    state->spec.folder = folder;
    state->spec.checkpoint_early = after_crash;
    return fitting_open(&state->spec, &state->fitting, err);
}

static fit_course *fitting_of(const job_work *work) {
    return ((const fit_state *)work->state)->fitting;
}

static bnnd_status step(job_work *work, bnnd_error *err) {
    return fitting_step(fitting_of(work), err);
}

static job_progress see(const job_work *work, bnnd_notes *warnings) {
    if (warnings) fitting_warnings(fitting_of(work), warnings);
    return fitting_see(fitting_of(work));
}

static bnnd_status save(job_work *work, bnnd_error *err) {
    return fitting_save(fitting_of(work), err);
}

static bnnd_status conclude(job_work *work, made_fit *out, bnnd_error *err) {
    fit_course *fitting = fitting_of(work);
    if (!fitting_see(fitting).computed) {
        TRY(fitting_save(fitting, err));
        if (!fitting_has_draws(fitting)) return BNND_OK;
    }
    resource_store *store = work->services->store;
    out->id = store_new_id(KIND_FIT);
    TRY(folder_make(store_folder(store, KIND_FIT, out->id.text).text, err));
    return fitting_conclude(fitting, fit_stored_path(store, out->id.text).text, &out->description,
                            err);
}

static void release(job_work *work) {
    fit_state *state = work->state;
    fitting_close(state->fitting);
    problem_free(&state->problem);
    bnnd_table_free(&state->table);
    placed_release(state->own);
    placed_release(state->stored);
    fit_close(state->start);
}

const job_kind fit_job = {.state_bytes = sizeof(fit_state),
                          .load = load,
                          .open = open_fitting,
                          .step = step,
                          .see = see,
                          .save = save,
                          .conclude = conclude,
                          .release = release};
