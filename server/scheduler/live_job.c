/* Converts between a job in memory and its row in the store. The row's `document` is what users
 * see, and its `details` are what a restart needs. */
#include "server/scheduler/live_job.h"

#include "server/json/json.h"
#include "server/json/log.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_PAUSE_NANOSECONDS = 1000000, LONGEST_PAUSE_NANOSECONDS = 200000000 };

static const char *const state_names[] = {
    [JOB_QUEUED] = "queued",       [JOB_RUNNING] = "running", [JOB_SUCCEEDED] = "succeeded",
    [JOB_CANCELLED] = "cancelled", [JOB_FAILED] = "failed",
};

/* ---- Its JSON ---- */

/* The one place where a status becomes JSON. The copy of `fields` is deep because Jansson marks the
 * values that it is writing out. */
static json_t *document_of(const json_t *fields, const job_status *status) {
    json_t *document =
        json_with_member(json_deep_copy(fields), "state", json_string(state_names[status->state]));
    /* clang-format off */
    document = json_with_member(document, "progress", json_pack("{ss sf so}",
        "phase", status->phase,
        "fraction", round(1e4 * status->progress.fraction) / 1e4,
        "eta_seconds", json_of_number(round(100 * status->eta_seconds) / 100)));
    /* clang-format on */
    document = json_with_member(document, "stats", progress_stats_json(&status->progress));

    if (status->fit.text[0])
        document = json_with_member(document, "fit", json_string(status->fit.text));
    if (status->state == JOB_FAILED)
        document = json_with_member(document, "error", json_of_error(&status->failure));
    if (status->started > 0)
        document = json_with_member(document, "started", json_of_time(status->started));
    if (status->finished > 0)
        document = json_with_member(document, "finished", json_of_time(status->finished));
    return document;
}

/* The nulls fix the order of the members that document_of fills in. */
static json_t *first_fields(const loaded_job *loaded) {
    /* clang-format off */
    json_t *fields = json_pack("{ss sn ss ss so sI sn sn sn sn sn sn}",
        "kind", job_kind_names[loaded->spec.kind],
        "state",
        "dataset", loaded->dataset.text,
        "executor", executor_names[loaded->spec.executor],
        "device", json_deep_copy(json_object_get(loaded->pinned, "device")),
        "seed", (json_int_t)loaded->spec.fit_request.request.seed,
        "fit", "progress", "stats", "error", "started", "finished");
    /* clang-format on */
    if (loaded->spec.kind != JOB_PREDICT) {
        const char *reason = loaded->device_reason[0] ? loaded->device_reason : NULL;
        fields = json_with_member(fields, "device_reason", json_of_string(reason));
        fields = json_with_member(fields, "tuning",
                                  json_deep_copy(json_object_get(loaded->pinned, "tuning")));
    }

    if (json_object_update_new(fields, job_describe(loaded)) == 0)
        return fields;
    json_decref(fields);
    return NULL;
}

/* The fields of a stored job, without those that the store adds and without its earlier outcome. */
static json_t *restored_fields(json_t *document, const json_t *request) {
    static const char *const of_the_store[] = {"id", "name", "created"};
    json_t *fields = json_deep_copy(document);
    for (int i = 0; i < COUNT_OF(of_the_store); i++)
        json_object_del(fields, of_the_store[i]);

    fields = json_with_member(fields, "fit",
                              json_of_string(json_string_value(json_object_get(request, "fit"))));
    fields = json_with_member(fields, "error", json_null());
    return json_with_member(fields, "finished", json_null());
}

static json_t *details_of(const live_job *job) {
    return json_pack("{sO sI sI si sb}", "request", job->request, "device_bytes",
                     (json_int_t)job->device_bytes, "host_bytes", (json_int_t)job->host_bytes,
                     "strikes", job->crash_count, CANCELLED_FLAG, job->is_saving);
}

/* ---- Making one ---- */

static live_job *live_job_new(const job_services *services, resource_id id) {
    live_job *job = malloc(sizeof *job);
    if (!job)
        return NULL;
    *job = (live_job){
        .services = services,
        .id = id,
        .memory = {.budget = services->memory, .use = MEMORY_JOBS},
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .status = {.state = JOB_QUEUED, .phase = "queued", .eta_seconds = NAN},
    };
    return job;
}

/* Stores the job and, in the same transaction, any dataset that loading it has made. */
static bnnd_status add_with_dataset(loaded_job *loaded, const store_entry *entry,
                                    store_outcome *outcome, bnnd_error *err) {
    resource_store *store = loaded->services->store;
    if (!loaded->new_dataset)
        return store_add(store, entry, outcome, err);

    TRY(store_find_key(store, KIND_JOB, entry->key, &outcome->id, err));
    outcome->repeated = outcome->id.text[0];
    if (outcome->repeated)
        return BNND_OK;

    const store_entry dataset = {KIND_DATASET, loaded->dataset, .document = loaded->new_dataset};
    TRY(store_begin(store, err));
    bnnd_status status = store_add(store, &dataset, NULL, err);
    if (status == BNND_OK)
        status = store_add(store, entry, outcome, err);
    TRY(store_end(store, status, err));

    json_decref(loaded->new_dataset);
    loaded->new_dataset = NULL;
    return BNND_OK;
}

bnnd_status live_job_create(loaded_job *loaded, request_key key, resource_id *id, live_job **out,
                            bnnd_error *err) {
    *out = NULL;
    live_job *job = live_job_new(loaded->services, store_new_id(KIND_JOB));
    if (!job) {
        job_free(loaded);
        return FAIL_MEMORY(err);
    }
    job->loaded = loaded;
    job->request = json_incref(loaded->pinned);
    job->device_bytes = loaded->device_bytes;
    job->host_bytes = loaded->host_bytes;
    job->fields = first_fields(loaded);

    const store_entry entry = {
        .kind = KIND_JOB,
        .id = job->id,
        .document = document_of(job->fields, &job->status),
        .details = details_of(job),
        .name = loaded->spec.name,
        .unfinished = true,
        .uses = {loaded->dataset.text, loaded->model.text, loaded->fit.text},
        .key = key,
    };
    store_outcome outcome = {0};
    const bnnd_status status = entry.document && entry.details
                                   ? add_with_dataset(loaded, &entry, &outcome, err)
                                   : FAIL_MEMORY(err);
    json_decref(entry.document);
    json_decref(entry.details);

    *id = outcome.id;
    job->order = outcome.order;
    if (status == BNND_OK && !outcome.repeated)
        *out = job;
    else
        live_job_free(job);
    return status;
}

bnnd_status live_job_restore(const job_services *services, const stored_resource *stored,
                             live_job **out, bnnd_error *err) {
    live_job *job = live_job_new(services, stored->id);
    if (!job)
        return FAIL_MEMORY(err);
    job->order = stored->order;
    job->request = json_incref(json_object_get(stored->details, "request"));
    job->device_bytes =
        (size_t)json_integer_value(json_object_get(stored->details, "device_bytes"));
    job->host_bytes = MIN(json_integer_value(json_object_get(stored->details, "host_bytes")),
                          services->memory->capacity);
    job->recovered = stored->unfinished;
    if (job->recovered)
        job->crash_count = (int)json_integer_value(json_object_get(stored->details, "strikes"));
    job->is_saving =
        job->recovered && json_is_true(json_object_get(stored->details, CANCELLED_FLAG));
    job->stop = job->is_saving ? STOP_CANCEL : STOP_NONE;

    const json_t *progress = json_object_get(stored->document, "progress");
    job->has_started = json_is_string(json_object_get(stored->document, "started"));
    job->status.progress.fraction = json_number_value(json_object_get(progress, "fraction"));
    progress_read_stats(json_object_get(stored->document, "stats"), &job->status.progress);
    job->fields = restored_fields(stored->document, job->request);

    *out = job->fields ? job : NULL;
    if (*out)
        return BNND_OK;
    live_job_free(job);
    return FAIL_MEMORY(err);
}

bnnd_status live_job_load(live_job *job, bnnd_error *err) {
    if (job->loaded)
        return BNND_OK;
    TRY(job_parse(job->services, job->request, &job->loaded, err));
    job->loaded->is_resumed = true;

    /* A pinned request may have a model's definition in place of its id, which users still see. */
    resource_id *model = &job->loaded->model;
    snprintf(model->text, sizeof model->text, "%s", json_string_member(job->fields, "model"));
    return job_load(job->loaded, err);
}

void live_job_free(live_job *job) {
    if (!job)
        return;
    job_free(job->loaded);
    json_decref(job->request);
    json_decref(job->fields);
    memory_close(&job->memory);
    free(job);
}

/* ---- While it runs ---- */

bnnd_status live_job_update(live_job *job, const job_status *status, json_t *fields,
                            bnnd_error *err) {
    pthread_mutex_lock(&job->lock);
    job->status = *status;
    const int failed = json_object_update_new(job->fields, fields);
    pthread_mutex_unlock(&job->lock);
    return failed ? FAIL_MEMORY(err) : BNND_OK;
}

bnnd_status live_job_show(live_job *job, json_t *out, bnnd_error *err) {
    pthread_mutex_lock(&job->lock);
    job_status status = job->status;
    if (job->is_saving && status.finished == 0) {
        status.state = JOB_CANCELLED;
        status.eta_seconds = NAN;
        strcpy(status.phase, "saving");
    }
    json_t *document = document_of(job->fields, &status);
    pthread_mutex_unlock(&job->lock);
    return json_object_update_new(out, document) == 0 ? BNND_OK : FAIL_MEMORY(err);
}

/* The job's warnings with `more` after them, as a change to its fields. */
static json_t *warnings_with(live_job *job, const bnnd_notes *more) {
    bnnd_notes warnings = {0};
    json_to_notes(json_object_get(job->fields, "warnings"), &warnings);
    for (int i = 0; more && i < more->count; i++)
        bnnd_notes_add(&warnings, more->items[i].code, "%s", more->items[i].message);
    return json_pack("{so}", "warnings", json_of_notes(&warnings));
}

/* Users do not see `status` until it is in the store. `more` are further warnings, or NULL. */
static bnnd_status write_row(live_job *job, const job_status *status, const bnnd_notes *more,
                             bnnd_error *err) {
    const store_change change = {
        .document = document_of(job->fields, status),
        .details = details_of(job),
        .unfinished = status->finished == 0,
        .stalled = status->state == JOB_FAILED && status->failure.status == BNND_NO_DISK,
    };
    const bool is_made = json_object_update_new(change.document, warnings_with(job, more)) == 0;
    const bnnd_status written = is_made && change.details
                                    ? store_update(job->services->store, job->id.text, &change, err)
                                    : FAIL_MEMORY(err);
    json_decref(change.document);
    json_decref(change.details);
    return written;
}

bnnd_status live_job_record(live_job *job, bnnd_error *err) {
    return write_row(job, &job->status, NULL, err);
}

/* ---- Ending ---- */

static job_status last_status(const live_job *job, job_state state, const bnnd_error *failure) {
    job_status status = job->status;
    status.state = state;
    status.failure = *failure;
    status.finished = unix_time_now();
    status.eta_seconds = state == JOB_SUCCEEDED ? 0 : NAN;
    if (state == JOB_SUCCEEDED) {
        strcpy(status.phase, "done");
        status.progress.fraction = 1;
    }
    return status;
}

static bnnd_status add_fit_and_write_row(live_job *job, const job_status *status,
                                         json_t *description, bnnd_error *err) {
    const store_entry entry = {
        .kind = KIND_FIT,
        .id = status->fit,
        .document = description,
        .name = json_string_value(json_object_get(job->request, "name")),
        .submitted = job->order,
        .weak = !fit_may_take_name(description),
    };
    store_outcome outcome;
    TRY(store_add(job->services->store, &entry, &outcome, err));

    bnnd_notes more = {0};
    if (outcome.name_holder.text[0])
        bnnd_notes_add(&more, "name_kept",
                       "The name \"%s\" stays with the fit %s, because %s. To move it all the "
                       "same, PATCH /v1/fits/%s with the name.",
                       entry.name, outcome.name_holder.text,
                       entry.weak ? "this one is partial or unreliable" : "that one came later",
                       entry.id.text);
    return write_row(job, status, &more, err);
}

static bnnd_status end_with_fit(live_job *job, const job_status *status, json_t *description,
                                bnnd_error *err) {
    TRY(store_begin(job->services->store, err));
    return store_end(job->services->store, add_fit_and_write_row(job, status, description, err),
                     err);
}

/* Retries until the row is written. Meanwhile users see the job as ended, though a restart would
 * resume it. */
static void end_without_fit(live_job *job, const job_status *status) {
    bnnd_notes more = {0};
    if (status->state == JOB_CANCELLED && status->failure.status != BNND_OK)
        bnnd_notes_add(&more, "no_partial_fit", "The draws so far could not be kept. %s",
                       status->failure.message);

    bnnd_error err;
    struct timespec pause = {.tv_nsec = FIRST_PAUSE_NANOSECONDS};
    while (write_row(job, status, &more, &err) != BNND_OK && job->stop != STOP_SHUTDOWN) {
        if (!job->unrecorded &&
            live_job_update(job, status, warnings_with(job, &more), &err) == BNND_OK) {
            job->unrecorded = true;
            more.count = 0; /* the job's fields have them now */
        }
        nanosleep(&pause, NULL);
        pause.tv_nsec = MIN(2 * pause.tv_nsec, LONGEST_PAUSE_NANOSECONDS);
    }
}

static void log_ending(const live_job *job, const job_status *status) {
    const bool failed = status->failure.status != BNND_OK;
    /* clang-format off */
    log_event(failed ? "warning" : "info", "job", json_pack("{ss so ss ss* so so* so* sI sI so*}",
        "id", job->id.text,
        "kind", json_deep_copy(json_object_get(job->fields, "kind")),
        "state", state_names[status->state],
        "fit", id_or_null(&status->fit),
        "device", json_deep_copy(json_object_get(job->fields, "device")),
        "method", json_deep_copy(json_object_get(job->fields, "method")),
        "stats", progress_stats_json(&status->progress),
        "reserved_bytes", (json_int_t)job->host_bytes,
        "peak_bytes", (json_int_t)job->memory.peak,
        "error", failed ? json_of_error(&status->failure) : NULL));
    /* clang-format on */
}

bool live_job_confirm_cancel(live_job *job) {
    pthread_mutex_lock(&job->lock);
    job->is_saving |= !job->ending && job->stop == STOP_CANCEL;
    pthread_mutex_unlock(&job->lock);
    return job->is_saving;
}

job_state live_job_end(live_job *job, job_state state, bnnd_error failure, job_output output) {
    pthread_mutex_lock(&job->lock);
    job->ending = true;
    pthread_mutex_unlock(&job->lock);
    if (job->is_saving)
        state = JOB_CANCELLED;

    job->crash_count = 0;
    job_status status = last_status(job, state, &failure);
    if (output.description && failure.status == BNND_OK) {
        status.fit = output.fit;
        failure.status = end_with_fit(job, &status, output.description, &failure);
    }

    if (failure.status != BNND_OK) {
        status = last_status(job, state == JOB_SUCCEEDED ? JOB_FAILED : state, &failure);
        if (output.fit.text[0])
            folder_remove(store_folder(job->services->store, KIND_FIT, output.fit.text).text);
    }
    if (!status.fit.text[0])
        end_without_fit(job, &status);

    log_ending(job, &status);
    json_decref(output.description);
    return status.state;
}
