/* The table of the kinds of job, and the steps of loading that are the same for all of them. */
#include "server/jobs/job.h"

#include "server/json/json.h"

#include <stdlib.h>

static const job_kind *const kinds[JOB_KINDS] = {
    [JOB_FIT] = &fit_job,
    [JOB_PREDICT] = &predict_job,
    [JOB_SWEEP] = &sweep_job,
};

const job_kind *pinned_kind(const json_t *pinned) {
    const int kind = json_name_index(json_object_get(pinned, "kind"), job_kind_names, JOB_KINDS);
    return kinds[kind < 0 ? JOB_FIT : kind];
}

bnnd_status job_blame(const char *field, bnnd_status status, bnnd_error *err) {
    if (status != BNND_OK && !err->field[0])
        snprintf(err->field, sizeof err->field, "%s", field);
    return status;
}

/* ---- Pinning the request ---- */

/* Writes a stored model's definition in place of its name in `fields`, and also to `out` unless
 * that is NULL. */
static bnnd_status pin_model(loaded_job *job, json_t *fields, model_choice *out, bnnd_error *err) {
    const char *ref = json_string_value(json_object_get(fields, "model"));
    if (!ref)
        return BNND_OK;
    placed_model *stored;
    TRY(job_blame("model", registry_acquire(job->services->models, ref, NULL, &stored, err), err));

    json_t *definition = model_to_json(&stored->model);
    const char *device = stored->is_device_auto
                             ? "auto"
                             : arena_string(&job->arena, bnnd_device_describe(stored->device).id);
    if (!job->executor->is_remote)
        definition = json_with_member(definition, "device", json_string(device));
    bnnd_status status = json_put(fields, "model", definition, err);

    if (status == BNND_OK && out) {
        job->model = stored->id;
        out->ref = NULL;
        out->definition.device = job->executor->is_remote ? NULL : device;
        status = bnnd_model_copy(&stored->model, &out->definition.model, err);
    }
    placed_release(stored);
    return status;
}

/* A variant changes parts of a model, and another machine has no store, so both need the definition
 * and not a name. */
static bnnd_status pin_models(loaded_job *job, bnnd_error *err) {
    if (job->spec.kind != JOB_SWEEP && !job->executor->is_remote)
        return BNND_OK;
    TRY(pin_model(job, job->pinned, &job->spec.fit_request.model, err));

    if (job->spec.vary)
        job->spec.vary = json_object_get(job->pinned, "vary");
    for (size_t i = 0; i < json_array_size(job->spec.vary); i++)
        TRY(variant_blame((int)i, pin_model(job, json_array_get(job->spec.vary, i), NULL, err),
                          err));
    return BNND_OK;
}

static bnnd_status pin_id(json_t *pinned, const char *field, const char *id, bnnd_error *err) {
    return id[0] ? json_put(pinned, field, json_string(id), err) : BNND_OK;
}

static json_t *devices_json(const loaded_job *job) {
    if (job->remote_device)
        return json_string(job->remote_device);
    if (job->devices.count == 1)
        return json_string(bnnd_device_describe(job->devices.items[0]).id);
    json_t *ids = json_array();
    for (int i = 0; i < job->devices.count; i++)
        ids = json_with(ids, json_string(bnnd_device_describe(job->devices.items[i]).id));
    return ids;
}

static json_t *tuning_json(const loaded_job *job) {
    const bnnd_device_info first = bnnd_device_describe(job->devices.items[0]);
    return tuning_to_json(job->remote_device ? job->remote_device : first.id,
                          &job->spec.fit_request.tuning.choices);
}

static bnnd_status pin_choices(loaded_job *job, bnnd_error *err) {
    json_t *pinned = job->pinned;
    TRY(json_put(pinned, "seed", json_integer((json_int_t)job->spec.fit_request.request.seed),
                 err));
    TRY(json_put(pinned, "device", devices_json(job), err));
    if (job->spec.kind != JOB_PREDICT)
        TRY(json_put(pinned, "tuning", tuning_json(job), err));
    TRY(pin_id(pinned, "dataset", job->dataset.text, err));
    if (job->spec.fit_request.model.ref)
        TRY(pin_id(pinned, "model", job->model.text, err));
    return pin_id(pinned, job->spec.fit ? "fit" : "from_fit", job->fit.text, err);
}

/* ---- Tasks ---- */

bnnd_status job_make_tasks(loaded_job *job, int count, bnnd_error *err) {
    job->tasks = calloc((size_t)count, sizeof *job->tasks);
    job->task_states = calloc((size_t)count, MAX(job->kind->task_state_bytes, 1));
    if (!job->tasks || !job->task_states)
        return FAIL_MEMORY(err);

    job->task_count = job->end_task = job->concurrency = count;
    for (int task = 0; task < count; task++)
        job->tasks[task] = (job_task){.progress.phase = "queued", .weight = 1};
    return BNND_OK;
}

size_t job_device_room(const loaded_job *job, bnnd_device *device) {
    const bnnd_device_info info = bnnd_device_describe(device);
    const memory_budget *budget = info.is_gpu ? NULL : job->services->memory;
    return budget ? MIN(info.memory_bytes, (size_t)budget->capacity / 4 * 3) : info.memory_bytes;
}

bnnd_status job_check_memory(const loaded_job *job, bnnd_device *device, size_t bytes,
                             bnnd_error *err) {
    const bnnd_device_info info = bnnd_device_describe(device);
    if (bytes <= info.memory_bytes)
        return info.is_gpu ? BNND_OK
                           : memory_check(job->services->memory, "job", (int64_t)bytes, err);
    return FAIL(err, BNND_TOO_LARGE, "device_too_small",
                "This job needs %zu bytes of memory on %s, which has %zu. Name another device, or "
                "fit with fewer chains or folds, or a smaller network.",
                bytes, info.id, info.memory_bytes);
}

/* Sets `device_bytes`, and refuses a job that one of its devices could never hold. */
static bnnd_status measure_tasks(loaded_job *job, bnnd_error *err) {
    const size_t at_once = CEIL_DIV(job->concurrency, job->devices.count);
    for (int task = job->first_task; task < job->end_task; task++) {
        if (job->kind->measure)
            TRY(job->kind->measure(job, task, err));
        job->device_bytes = MAX(job->device_bytes, at_once * job->tasks[task].device_bytes);
    }

    for (int i = 0; i < job->devices.count; i++)
        TRY(job_check_memory(job, job->devices.items[i], job->device_bytes, err));
    return BNND_OK;
}

/* ---- A job's life ---- */

bnnd_status job_parse(const job_services *services, json_t *request, loaded_job **out,
                      bnnd_error *err) {
    loaded_job *job = *out = calloc(1, sizeof *job);
    if (!job)
        return FAIL_MEMORY(err);
    job->services = services;
    job->submitted = json_deep_copy(request);
    job->pinned = json_deep_copy(request);
    if (!job->submitted || !job->pinned)
        return FAIL_MEMORY(err);

    TRY(job_spec_parse(job->submitted, &job->arena, &job->spec, err));
    job->kind = kinds[job->spec.kind];
    job->executor = &services->executors[job->spec.executor];
    job->is_distributed = job->executor->is_remote;
    job->state = calloc(1, job->kind->state_bytes);
    return job->state ? BNND_OK : FAIL_MEMORY(err);
}

/* The most of three moments: loading, computing and merging. On the CPU, `device_bytes` includes
 * the table and its rows. Each running task also has buffers for the draws and the states that it
 * downloads. A kind that collects its tasks makes output while others compute. */
static bnnd_status estimate_host_bytes(loaded_job *job, bnnd_error *err) {
    enum { DOWNLOAD_BYTES = 32 << 20 };
    const memory_claim *claim = memory_current();
    if (!claim)
        return BNND_OK;

    int64_t computing = job->loaded_bytes;
    for (int i = 0; i < job->devices.count; i++)
        if (!bnnd_device_describe(job->devices.items[i]).is_gpu)
            computing = MAX(computing, (int64_t)job->device_bytes);
    computing += MIN((int64_t)job->concurrency * DOWNLOAD_BYTES, (int64_t)job->device_bytes);

    const int64_t most = MAX(computing, job->loaded_bytes + job->merge_bytes);
    const int64_t overlap = job->kind->collect ? computing + job->merge_bytes : 0;
    job->host_bytes = MIN(MAX(MAX(most, overlap), claim->peak), claim->budget->capacity);
    return memory_check(claim->budget, "job", most, err);
}

bnnd_status job_load(loaded_job *job, bnnd_error *err) {
    const int64_t before = memory_allocated();
    TRY(pin_models(job, err));
    TRY(job->kind->load(job, err));
    TRY(job->kind->split(job, err));
    if (!job->executor->is_remote)
        TRY(measure_tasks(job, err));

    job->loaded_bytes = memory_allocated() - before;
    TRY(estimate_host_bytes(job, err));
    return pin_choices(job, err);
}

bnnd_status job_load_one_task(loaded_job *job, int task_count, int index, job_task task,
                              bnnd_error *err) {
    job->is_distributed = true;
    TRY(job->kind->load(job, err));
    TRY(job_make_tasks(job, task_count, err));

    job->tasks[index].members = task.members;
    job->tasks[index].member_count = task.member_count;
    job->first_task = index;
    job->end_task = index + 1;
    job->concurrency = 1;
    return measure_tasks(job, err);
}

json_t *job_describe(const loaded_job *job) {
    bnnd_notes warnings;
    json_t *fields = job->kind->describe(job, &warnings);
    if (job->executor_state &&
        json_object_update_new(fields, job->executor->describe(job, &warnings)) != 0) {
        json_decref(fields);
        return NULL;
    }
    return json_with_member(fields, "warnings", json_of_notes(&warnings));
}

void job_free(loaded_job *job) {
    if (!job)
        return;
    if (job->state) {
        job->executor->close(job);
        job->kind->release(job);
    }
    if (job->new_dataset)
        folder_remove(store_folder(job->services->store, KIND_DATASET, job->dataset.text).text);
    json_decref(job->new_dataset);
    free(job->state);
    free(job->tasks);
    free(job->task_states);
    job_spec_free(&job->spec);
    arena_free(&job->arena);
    json_decref(job->submitted);
    json_decref(job->pinned);
    free(job);
}
