/* The table of the kinds of job, and what loading and opening are for all of them. */
#include "server/jobs/work.h"

#include "server/cluster/cluster_job.h"
#include "server/formats/json.h"
#include "server/store/datasets.h"

#include <stdlib.h>
#include <string.h>

static const job_kind *const kinds[JOB_KINDS] = {
    [JOB_FIT] = &fit_job, [JOB_PREDICT] = &predict_job, [JOB_SWEEP] = &sweep_job};

static const double SIDE_BY_SIDE_SECONDS = 0.1;

bnnd_status work_blame(const char *field, bnnd_status status, bnnd_error *err) {
    if (status != BNND_OK && !err->field[0]) snprintf(err->field, sizeof err->field, "%s", field);
    return status;
}

/* ---- Devices ---- */

static bnnd_status add_device(const job_services *services, const char *name, device_list *list,
                              bnnd_error *err) {
    bnnd_device *device;
    TRY(work_blame("device", bnnd_devices_get(services->devices, name, &device, err), err));
    for (int i = 0; i < list->count; i++)
        if (list->items[i] == device) return BNND_OK;
    list->items[list->count++] = device;
    return BNND_OK;
}

bnnd_status work_find_devices(job_work *work, const char *usual, bnnd_error *err) {
    const job_services *services = work->services;
    bnnd_names names = work->spec.devices;
    if (names.count == 0 && usual) names = (bnnd_names){&usual, 1};
    if (work->spec.executor == EXECUTOR_SLURM && services->task)
        work->node_device = names.items[0];
    else if (work->spec.executor == EXECUTOR_SLURM)
        TRY(cluster_choose_device(services, names, &work->node_device, err));
    if (names.count == 0 || work_is_remote(work))
        return add_device(services, bnnd_device_describe(services->device).id, &work->devices, err);
    for (int i = 0; i < names.count; i++)
        TRY(add_device(services, names.items[i], &work->devices, err));
    return BNND_OK;
}

bool request_is_for_cluster(const json_t *request) {
    return strcmp(json_word(request, "executor"), executor_names[EXECUTOR_SLURM]) == 0;
}

device_list request_devices(const job_services *services, const json_t *request) {
    const json_t *named = json_object_get(request, "device");
    device_list list = {0};
    if (request_is_for_cluster(request)) return list;
    for (size_t i = 0; i < CLAMP(json_array_size(named), 1, BNND_MAX_JOB_DEVICES); i++) {
        const char *name =
            json_string_value(json_is_array(named) ? json_array_get(named, i) : named);
        if (!name || add_device(services, name, &list, &(bnnd_error){0}) != BNND_OK)
            return (device_list){0};
    }
    return list;
}

bool work_is_for_gpus(const job_work *work) {
    if (work->node_device) return strcmp(work->node_device, "cpu") != 0;
    return !bnnd_device_describe(work->devices.items[0]).serial_blocks;
}

int work_host_threads(const job_work *work) {
    bnnd_device *cpu;
    if (bnnd_devices_get(work->services->devices, "cpu", &cpu, &(bnnd_error){0}) != BNND_OK)
        return 1;
    return bnnd_device_describe(cpu).units;
}

/* ---- Inputs ---- */

static resource_id id_of(const char *text) {
    resource_id id;
    snprintf(id.text, sizeof id.text, "%s", text ? text : "");
    return id;
}

bnnd_status work_open_fit(job_work *work, const char *field, const char *ref, open_fit **out,
                          bnnd_error *err) {
    resource_store *store = work->services->store;
    if (work->services->task) return fit_open(work->services->task->fit.text, out, err);
    TRY(work_blame(field, store_resolve(store, KIND_FIT, ref, &work->fit, err), err));
    return work_blame(field, fit_open(fit_stored_path(store, work->fit.text).text, out, err), err);
}

bnnd_status work_load_table(job_work *work, const open_fit *start, bnnd_table *out,
                            bnnd_error *err) {
    resource_store *store = work->services->store;
    const char *ref = work->spec.data.dataset;
    if (work->services->task) {
        work->dataset = id_of(ref);
        return table_file_read(work->services->task->table.text, out, err);
    }
    if (ref) return dataset_load(store, ref, &work->dataset, out, err);
    const bnnd_status status = start->dataset
                                   ? dataset_load(store, start->dataset, &work->dataset, out, err)
                                   : BNND_NOT_FOUND;
    if (status != BNND_NOT_FOUND) return status;
    return FAIL_FIELD(err, "dataset",
                      "The dataset of the fit %s is not on this server. Upload it, and name it in "
                      "`dataset`.",
                      work->fit.text);
}

bnnd_status work_open_table(job_work *work, int64_t capacity, table_window **out, bnnd_error *err) {
    const job_services *services = work->services;
    if (services->task) return table_window_open(services->task->table.text, capacity, out, err);
    return dataset_open(services->store, work->spec.data.dataset, &work->dataset, capacity, out,
                        err);
}

/* Puts a stored model's definition in place of its name in `fields`. */
static bnnd_status spell_out_model(job_work *work, json_t *fields, resource_id *id,
                                   bnnd_error *err) {
    const char *ref = json_string_value(json_object_get(fields, "model"));
    if (!ref) return BNND_OK;
    placed_model *stored;
    TRY(work_blame("model", registry_acquire(work->services->models, ref, NULL, &stored, err),
                   err));
    json_t *definition = model_to_json(&stored->model);
    if (work->spec.executor == EXECUTOR_LOCAL)
        definition = json_with_member(definition, "device",
                                      json_string(bnnd_device_describe(stored->device).id));
    *id = stored->id;
    placed_release(stored);
    return json_put(fields, "model", definition, err);
}

/* A variant changes parts of a model, and a node has no store, so both need the definition. */
static bnnd_status spell_out_models(job_work *work, bnnd_error *err) {
    if (work->spec.kind != JOB_SWEEP && work->spec.executor == EXECUTOR_LOCAL) return BNND_OK;
    TRY(spell_out_model(work, work->request, &work->model, err));
    json_t *variants = json_object_get(work->request, "vary");
    for (size_t i = 0; i < json_array_size(variants); i++)
        TRY(variant_blame(
            (int)i, spell_out_model(work, json_array_get(variants, i), &(resource_id){0}, err),
            err));
    job_spec_free(&work->spec);
    return job_spec_parse(work->request, &work->pool, &work->spec, err);
}

/* ---- Loading ---- */

static bnnd_status pin_id(json_t *request, const char *field, const char *id, bnnd_error *err) {
    return id[0] ? json_put(request, field, json_string(id), err) : BNND_OK;
}

static json_t *devices_json(const job_work *work) {
    if (work->node_device) return json_string(work->node_device);
    if (work->devices.count == 1)
        return json_string(bnnd_device_describe(work->devices.items[0]).id);
    json_t *ids = json_array();
    for (int i = 0; i < work->devices.count; i++)
        ids = json_with(ids, json_string(bnnd_device_describe(work->devices.items[i]).id));
    return ids;
}

static bnnd_status pin(job_work *work, bnnd_error *err) {
    json_t *pinned = work->request;
    TRY(json_put(pinned, "device", devices_json(work), err));
    TRY(pin_id(pinned, "dataset", work->dataset.text, err));
    if (work->spec.model.ref) TRY(pin_id(pinned, "model", work->model.text, err));
    return pin_id(pinned, work->spec.fit ? "fit" : "from_fit", work->fit.text, err);
}

static bnnd_status load(job_work *work, json_t *request, bnnd_error *err) {
    if (!(work->request = json_deep_copy(request))) return FAIL_MEMORY(err);
    TRY(job_spec_parse(work->request, &work->pool, &work->spec, err));
    TRY(json_put(work->request, "seed", json_integer((json_int_t)work->spec.request.seed), err));
    TRY(spell_out_models(work, err));
    work->kind = kinds[work->spec.kind];
    work->state = calloc(1, work->kind->state_bytes);
    if (!work->state) return FAIL_MEMORY(err);
    TRY(work->kind->load(work, err));
    if (!work->facts) return FAIL_MEMORY(err);
    work->course = work_is_remote(work) ? &cluster_course : &work->kind->course;
    if (work_is_remote(work)) work->device_bytes = 0;
    for (int i = 0; i < work->devices.count; i++)
        TRY(job_check_room(work->devices.items[i], work->device_bytes, err));
    return pin(work, err);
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
    cluster_job_close(work);
    if (work->state) work->kind->release(work);
    free(work->state);
    job_spec_free(&work->spec);
    pool_free(&work->pool);
    json_decref(work->request);
    json_decref(work->assignments);
    json_decref(work->facts);
    json_decref(work->news);
    free(work);
}

/* ---- Running ---- */

bnnd_status work_open(job_work *work, const job_place *place, bnnd_error *err) {
    work->place = *place;
    if (work_is_remote(work))
        work->tasks = spool_of_job(work->services->cluster, place->id.text);
    else if (work->kind->has_result && !work->services->task)
        work->tasks = path_join(place->home.text, "tasks");
    else
        work->tasks = place->home;
    if (!(work->news = json_object())) return FAIL_MEMORY(err);
    return work->course->open(work, err);
}

task_range work_own_tasks(const job_work *work) {
    const node_task *own = work->services->task;
    if (own) return (task_range){own->index, own->index + 1};
    return (task_range){0, work_is_remote(work) ? 0 : work->task_count};
}

bnnd_status work_begin_fit(const job_work *work, made_fit *out, file_path *path, bnnd_error *err) {
    resource_store *store = work->services->store;
    out->id = store_new_id(KIND_FIT);
    *path = fit_stored_path(store, out->id.text);
    return folder_make(store_folder(store, KIND_FIT, out->id.text).text, err);
}

double work_step_end(int threads) {
    return bnnd_seconds() + (threads > 1 ? SIDE_BY_SIDE_SECONDS : 0);
}
