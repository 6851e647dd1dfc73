/* The table of the kinds of job, and what loading is for all of them. */
#include "server/jobs/work.h"

#include "server/formats/json.h"

#include <stdlib.h>

static const job_kind *const kinds[JOB_KINDS] = {
    [JOB_FIT] = &fit_job, [JOB_PREDICT] = &predict_job};

bnnd_status work_blame(const char *field, bnnd_status status, bnnd_error *err) {
    if (status != BNND_OK && !err->field[0]) snprintf(err->field, sizeof err->field, "%s", field);
    return status;
}

bnnd_status work_find_device(job_work *work, const char *name, bnnd_error *err) {
    const bnnd_device_info usual = bnnd_device_describe(work->services->device);
    return work_blame(
        "device",
        bnnd_devices_get(work->services->devices, name ? name : usual.id, &work->device, err), err);
}

bnnd_status work_open_fit(job_work *work, const char *field, const char *ref, open_fit **out,
                          bnnd_error *err) {
    resource_store *store = work->services->store;
    TRY(work_blame(field, store_resolve(store, KIND_FIT, ref, &work->fit, err), err));
    return work_blame(field, fit_open(fit_stored_path(store, work->fit.text).text, out, err), err);
}

static bnnd_status pin_id(json_t *request, const char *field, const char *id, bnnd_error *err) {
    return id[0] ? json_put(request, field, json_string(id), err) : BNND_OK;
}

static bnnd_status pin(job_work *work, json_t *request, bnnd_error *err) {
    json_t *pinned = work->request = json_deep_copy(request);
    TRY(json_put(pinned, "seed", json_integer((json_int_t)work->spec.request.seed), err));
    TRY(pin_id(pinned, "device", bnnd_device_describe(work->device).id, err));
    TRY(pin_id(pinned, "dataset", work->dataset.text, err));
    TRY(pin_id(pinned, "model", work->model.text, err));
    return pin_id(pinned, work->spec.fit ? "fit" : "from_fit", work->fit.text, err);
}

static bnnd_status load(job_work *work, json_t *request, bnnd_error *err) {
    if (!pool_keep(&work->pool, json_incref(request))) return FAIL_MEMORY(err);
    TRY(job_spec_parse(request, &work->pool, &work->spec, err));
    work->kind = kinds[work->spec.kind];
    work->state = calloc(1, work->kind->state_bytes);
    if (!work->state) return FAIL_MEMORY(err);
    TRY(work->kind->load(work, err));
    if (!work->facts) return FAIL_MEMORY(err);
    TRY(job_check_room(work->device, work->device_bytes, err));
    return pin(work, request, err);
}

bnnd_status work_load(const job_services *services, json_t *request, job_work **out,
                      bnnd_error *err) {
    job_work *work = calloc(1, sizeof *work);
    if (!work) return FAIL_MEMORY(err);
    work->services = services;
    const bnnd_status status = load(work, request, err);
    if (status != BNND_OK) work_free(work);
    *out = status == BNND_OK ? work : NULL;
    return status;
}

void work_free(job_work *work) {
    if (!work) return;
    if (work->state) work->kind->release(work);
    free(work->state);
    job_spec_free(&work->spec);
    pool_free(&work->pool);
    json_decref(work->request);
    json_decref(work->facts);
    free(work);
}
