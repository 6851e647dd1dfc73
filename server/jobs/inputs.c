/* Resolves a job's references in the order of their cost, so that a slip is refused at once. */
#include "server/jobs/inputs.h"

#include "server/formats/json.h"
#include "server/store/datasets.h"

#include <stdlib.h>

static bnnd_status blaming(const char *field, bnnd_status status, bnnd_error *err) {
    if (status != BNND_OK && !err->field[0]) snprintf(err->field, sizeof err->field, "%s", field);
    return status;
}

static bnnd_status open_start(const job_services *services, job_inputs *inputs, bnnd_error *err) {
    TRY(store_resolve(services->store, KIND_FIT, inputs->spec.from_fit, &inputs->from_fit, err));
    return fit_open(fit_stored_path(services->store, inputs->from_fit.text).text, &inputs->start,
                    err);
}

/* A job that starts from a fit continues on that fit's dataset unless it names another. */
static bnnd_status load_table(const job_services *services, job_inputs *inputs, bnnd_error *err) {
    const char *ref = inputs->spec.data.dataset;
    if (ref) return dataset_load(services->store, ref, &inputs->dataset, &inputs->table, err);
    const char *earlier = inputs->start->dataset;
    const bnnd_status status =
        earlier ? dataset_load(services->store, earlier, &inputs->dataset, &inputs->table, err)
                : BNND_NOT_FOUND;
    if (status != BNND_NOT_FOUND) return status;
    return FAIL_FIELD(err, "dataset",
                      "The dataset of the fit %s is not on this server. Upload it, and name it in "
                      "`dataset`.",
                      inputs->from_fit.text);
}

static bnnd_status find_device(const job_services *services, const char *name, bnnd_device **out,
                               bnnd_error *err) {
    return blaming("device", bnnd_devices_get(services->devices, name, out, err), err);
}

static bnnd_status place_model(const job_services *services, job_inputs *inputs, bnnd_error *err) {
    const model_choice *choice = &inputs->spec.model;
    const char *name = inputs->spec.device ? inputs->spec.device : choice->definition.device;
    bnnd_device *device = NULL;
    if (name) TRY(find_device(services, name, &device, err));
    if (choice->ref) {
        TRY(blaming("model",
                    registry_acquire(services->models, choice->ref, device, &inputs->stored, err),
                    err));
        inputs->model = inputs->stored->id;
    }
    if (!name) { /* looked up again, since it may be lost by now */
        bnnd_device *usual = inputs->stored ? inputs->stored->device : services->device;
        TRY(find_device(services, bnnd_device_describe(usual).id, &device, err));
    }
    if (inputs->stored && !inputs->start) return BNND_OK;
    return placed_make(inputs->start ? &inputs->start->model : &choice->definition.model, device,
                       &inputs->own, err);
}

static bnnd_status pin_id(json_t *request, const char *field, const char *id, bnnd_error *err) {
    return id[0] ? json_put(request, field, json_string(id), err) : BNND_OK;
}

static bnnd_status pin(job_inputs *inputs, json_t *request, bnnd_error *err) {
    json_t *pinned = inputs->request = json_copy(request);
    TRY(json_put(pinned, "seed", json_integer((json_int_t)inputs->spec.request.seed), err));
    TRY(pin_id(pinned, "device", bnnd_device_describe(inputs->fitting.device).id, err));
    TRY(pin_id(pinned, "dataset", inputs->dataset.text, err));
    TRY(pin_id(pinned, "model", inputs->model.text, err));
    return pin_id(pinned, "from_fit", inputs->from_fit.text, err);
}

static bnnd_status load(const job_services *services, json_t *request, job_inputs *inputs,
                        bnnd_error *err) {
    const job_spec *spec = &inputs->spec;
    if (!pool_keep(&inputs->pool, json_incref(request))) return FAIL_MEMORY(err);
    TRY(job_spec_parse(request, &inputs->pool, &inputs->spec, err));
    TRY(spec->from_fit ? blaming("from_fit", open_start(services, inputs, err), err)
                       : data_choice_require(&spec->data, err));
    TRY(place_model(services, inputs, err));
    TRY(load_table(services, inputs, err));

    const bnnd_model *named =
        inputs->stored ? &inputs->stored->model : &spec->model.definition.model;
    TRY(problem_make(spec, &inputs->table, named, inputs->start, &inputs->problem, err));
    const placed_model *placed = inputs->own ? inputs->own : inputs->stored;
    inputs->fitting = (fitting_spec){.problem = &inputs->problem,
                                     .device = placed->device,
                                     .prior = &placed->prior,
                                     .dataset = inputs->dataset.text};
    TRY(fitting_memory(&inputs->fitting, &inputs->device_bytes, err));
    return pin(inputs, request, err);
}

bnnd_status inputs_load(const job_services *services, json_t *request, job_inputs **out,
                        bnnd_error *err) {
    job_inputs *inputs = calloc(1, sizeof *inputs);
    if (!inputs) return FAIL_MEMORY(err);
    const bnnd_status status = load(services, request, inputs, err);
    if (status != BNND_OK) inputs_free(inputs);
    *out = status == BNND_OK ? inputs : NULL;
    return status;
}

void inputs_free(job_inputs *inputs) {
    if (!inputs) return;
    problem_free(&inputs->problem);
    placed_release(inputs->own);
    placed_release(inputs->stored);
    fit_close(inputs->start);
    bnnd_table_free(&inputs->table);
    job_spec_free(&inputs->spec);
    pool_free(&inputs->pool);
    json_decref(inputs->request);
    free(inputs);
}
