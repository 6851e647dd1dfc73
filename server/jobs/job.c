/* Between a job in memory and its row: `document` is for users, and `details` for a restart. */
#include "server/jobs/job.h"

#include "server/formats/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

json_t *job_progress_json(const char *phase, double fraction, double eta_seconds) {
    return json_pack("{ss sf so}", "phase", phase, "fraction", round(1e4 * fraction) / 1e4,
                     "eta_seconds", json_of_number(round(100 * eta_seconds) / 100));
}

static json_t *first_document(const job_work *work) {
    /* clang-format off */
    json_t *document = json_pack("{ss ss ss ss so sI sn so so sn sn sn}",
        "kind", job_kind_names[work->spec.kind],
        "state", "queued",
        "dataset", work->dataset.text,
        "executor", executor_names[work->spec.executor],
        "device", json_deep_copy(json_object_get(work->request, "device")),
        "seed", (json_int_t)work->spec.request.seed,
        "fit",
        "progress", job_progress_json("queued", 0, NAN),
        "stats", progress_stats_json(&(job_progress){0}),
        "error",
        "started",
        "finished");
    /* clang-format on */
    if (json_object_update(document, work->facts) == 0) return document;
    json_decref(document);
    return NULL;
}

static json_t *details_of(const live_job *job) {
    return json_pack("{sO sI si}", "request", job->request, "device_bytes",
                     (json_int_t)job->device_bytes, "strikes", job->strikes);
}

static live_job *job_new(const job_services *services, resource_id id) {
    live_job *job = calloc(1, sizeof *job);
    if (job) *job = (live_job){.services = services, .id = id, .lock = PTHREAD_MUTEX_INITIALIZER};
    return job;
}

bnnd_status job_create(job_work *work, request_key key, resource_id *id, live_job **out,
                       bnnd_error *err) {
    const job_services *services = work->services;
    *out = NULL;
    live_job *job = job_new(services, store_new_id(KIND_JOB));
    if (!job) {
        work_free(work);
        return FAIL_MEMORY(err);
    }
    job->work = work;
    job->request = json_incref(work->request);
    job->device_bytes = work->device_bytes;
    job->document = first_document(work);
    const store_entry entry = {.kind = KIND_JOB,
                               .id = job->id,
                               .document = job->document,
                               .details = details_of(job),
                               .name = work->spec.name,
                               .unfinished = true,
                               .uses = {work->dataset.text, work->model.text, work->fit.text},
                               .key = key};
    store_outcome outcome = {0};
    const bnnd_status status = entry.document && entry.details
                                   ? store_add(services->store, &entry, &outcome, err)
                                   : FAIL_MEMORY(err);
    json_decref(entry.details);
    *id = outcome.id;
    job->order = outcome.order;
    if (status == BNND_OK && !outcome.repeated)
        *out = job;
    else
        job_free(job);
    return status;
}

/* What is left of an ending is cleared; what the store adds to a document is taken out. */
static json_t *revived_document(json_t *stored, const json_t *request) {
    static const char *const of_the_store[] = {"id", "name", "created"};
    const double fraction =
        json_number_value(json_object_get(json_object_get(stored, "progress"), "fraction"));
    const char *used_fit = json_string_value(json_object_get(request, "fit"));
    json_t *document = json_deep_copy(stored);
    for (int i = 0; i < COUNT_OF(of_the_store); i++) json_object_del(document, of_the_store[i]);
    json_t *changes = json_pack("{ss ss? so sn sn}", "state", "queued", "fit", used_fit, "progress",
                                job_progress_json("queued", fraction, NAN), "error", "finished");
    if (json_object_update_new(document, changes) == 0) return document;
    json_decref(document);
    return NULL;
}

bnnd_status job_revive(const job_services *services, const stored_resource *stored, live_job **out,
                       bnnd_error *err) {
    live_job *job = job_new(services, stored->id);
    if (!job) return FAIL_MEMORY(err);
    job->order = stored->order;
    job->request = json_incref(json_object_get(stored->details, "request"));
    job->device_bytes =
        (size_t)json_integer_value(json_object_get(stored->details, "device_bytes"));
    job->recovered = stored->unfinished;
    if (job->recovered)
        job->strikes = (int)json_integer_value(json_object_get(stored->details, "strikes"));
    job->document = revived_document(stored->document, job->request);
    *out = job->document ? job : NULL;
    if (*out) return BNND_OK;
    job_free(job);
    return FAIL_MEMORY(err);
}

void job_free(live_job *job) {
    if (!job) return;
    work_free(job->work);
    json_decref(job->request);
    json_decref(job->document);
    free(job);
}

bnnd_status job_amend(live_job *job, json_t *changes, bnnd_error *err) {
    pthread_mutex_lock(&job->lock);
    const int failed = json_object_update_new(job->document, changes);
    pthread_mutex_unlock(&job->lock);
    return failed ? FAIL_MEMORY(err) : BNND_OK;
}

/* The copy is deep because Jansson marks the values that it is writing out. */
bnnd_status job_show(live_job *job, json_t *out, bnnd_error *err) {
    pthread_mutex_lock(&job->lock);
    json_t *copy = json_deep_copy(job->document);
    pthread_mutex_unlock(&job->lock);
    return json_object_update_new(out, copy) == 0 ? BNND_OK : FAIL_MEMORY(err);
}

static bool ran_out_of_space(const json_t *document) {
    const char *code = json_word(json_object_get(document, "error"), "code");
    return strcmp(code, "no_disk") == 0 || strcmp(code, OVER_QUOTA) == 0;
}

bnnd_status job_record(live_job *job, json_t *changes, bool unfinished, bnnd_error *err) {
    store_change change = {json_object(), details_of(job), .unfinished = unfinished};
    bnnd_status status = job_show(job, change.document, err);
    if (!change.details || (changes && json_object_update(change.document, changes) != 0))
        status = FAIL_MEMORY(err);
    change.stalled = ran_out_of_space(change.document);
    if (status == BNND_OK) status = store_update(job->services->store, job->id.text, &change, err);
    json_decref(change.document);
    json_decref(change.details);
    return status;
}
