/* The routes under /v1/jobs: submitting, listing, waiting for, cancelling and resuming jobs. */
#include "server/api/job_events.h"
#include "server/api/job_result.h"
#include "server/api/routes.h"
#include "server/json/json.h"

#include <math.h>
#include <string.h>

static const double POLL_SECONDS = 0.1;
/* A cancel waits this long for the partial fit. After that it answers without it. */
static const double CANCEL_SECONDS = 0.7;

static bnnd_status present(api_server *server, const stored_resource *job, bnnd_error *err) {
    return job->unfinished ? scheduler_show(server->jobs, job->id.text, job->document, err)
                           : BNND_OK;
}

static const api_collection jobs = {.kind = KIND_JOB, .present = present};

static bool is_in_state(const json_t *job, const char *state) {
    return strcmp(json_string_member(job, "state"), state) == 0;
}

/* ---- Waiting ---- */

static const double NO_WAIT = -1;

/* Parses the option `wait`, which is a number of seconds or a boolean, into seconds. */
static bnnd_status parse_wait(json_t *value, const field_context *place, void *member,
                              bnnd_error *err) {
    static const field_spec seconds = {"wait", FIELD_NUMBER, .min = 0, .max = INFINITY};
    static const field_spec whether = {"wait", FIELD_BOOL, .help = ""};
    if (field_read(&seconds, value, place, member, err) == BNND_OK)
        return BNND_OK;

    bool wanted;
    if (field_read(&whether, value, place, &wanted, err) != BNND_OK)
        return field_refuse(value, place, "a number of seconds, or true for no limit", err);
    *(double *)member = wanted ? INFINITY : NO_WAIT;
    return BNND_OK;
}

static const field_spec wait_rows[] = {
    {"wait", FIELD_CUSTOM, .parse = parse_wait, .shape = "boolean", .max = INFINITY,
     .help = "Holds the reply until the job ends or this many seconds pass; true for no limit."},
};
static const field_table wait_options = {wait_rows, COUNT_OF(wait_rows)};

static bnnd_status read_wait(http_request *request, double *seconds, bnnd_error *err) {
    *seconds = NO_WAIT;
    return request_options(request, &wait_options, seconds, err);
}

static void await_end(api_server *server, const http_request *request, const char *id,
                      double seconds) {
    const double end = bnnd_seconds() + seconds;
    while (bnnd_seconds() < end && !request_abandoned(request))
        if (scheduler_await(server->jobs, id, CLAMP(end - bnnd_seconds(), 0, POLL_SECONDS)))
            return;
}

/* Replies 409 for a job that failed or was cancelled. Takes ownership of `job`. */
static bnnd_status reply_unsuccessful(http_request *request, json_t *job, bnnd_error *err) {
    const char *id = json_string_value(json_object_get(job, "id"));
    const char *why = json_string_value(json_object_get(json_object_get(job, "error"), "message"));
    bnnd_error error;
    if (why)
        (void)FAIL(&error, BNND_CONFLICT, "job_failed", "The job %s failed. %s", id, why);
    else
        (void)FAIL(&error, BNND_CONFLICT, "job_cancelled",
                   "The job %s was cancelled. POST /v1/jobs/%s/resume continues it.", id, id);

    return reply_json(request, 409,
                      json_pack("{so so}", "error", json_of_error(&error), "job", job), err);
}

/* Replies to a job that was submitted or resumed. If the client asked to wait, the HTTP status
 * tells how the job ended, so that `curl -f` fails when the job does. */
static bnnd_status reply_accepted(api_server *server, http_request *request, const char *id,
                                  double wait, bnnd_error *err) {
    if (wait == NO_WAIT)
        return collection_reply(server, request, &jobs, id, 202, err);

    await_end(server, request, id, wait);
    json_t *job;
    TRY(collection_show(server, &jobs, id, &job, err));

    reply_header(request, "Location", path_join("/v1/jobs", id).text);
    if (is_in_state(job, "failed") || is_in_state(job, "cancelled"))
        return reply_unsuccessful(request, job, err);
    return reply_json(request, is_in_state(job, "succeeded") ? 200 : 202, job, err);
}

/* Turns the error of a full queue into 429 with Retry-After, and passes any other on. */
static bnnd_status reply_refused(http_request *request, bnnd_error *err) {
    if (strcmp(err->code, QUEUE_FULL) != 0)
        return err->status;
    const bnnd_error error = *err;
    reply_header(request, "Retry-After", "5");
    return reply_error(request, 429, &error, err);
}

/* ---- Handlers ---- */

static bnnd_status submit(api_server *server, http_request *request, bnnd_error *err) {
    double wait;
    json_t *body;
    resource_id id;
    TRY(read_wait(request, &wait, err));
    TRY(request_json(request, &body, err));
    if (scheduler_submit(server->jobs, body, request_idempotency(request), &id, err) != BNND_OK)
        return reply_refused(request, err);
    return reply_accepted(server, request, id.text, wait, err);
}

static bnnd_status get(api_server *server, http_request *request, bnnd_error *err) {
    double wait;
    resource_id id;
    TRY(read_wait(request, &wait, err));
    TRY(store_resolve(server->store, KIND_JOB, request_ref(request), &id, err));
    await_end(server, request, id.text, wait);
    return collection_reply(server, request, &jobs, id.text, 200, err);
}

/* A job that users see as cancelled may still be saving its work. This waits for that. */
static bnnd_status await_saved(api_server *server, http_request *request, resource_id *id,
                               bnnd_error *err) {
    json_t *job;
    TRY(store_resolve(server->store, KIND_JOB, request_ref(request), id, err));
    TRY(collection_show(server, &jobs, id->text, &job, err));
    if (is_in_state(job, "cancelled") && json_is_null(json_object_get(job, "finished")))
        await_end(server, request, id->text, INFINITY);
    json_decref(job);
    return BNND_OK;
}

static bnnd_status delete_job(api_server *server, http_request *request, bnnd_error *err) {
    TRY(await_saved(server, request, &(resource_id){0}, err));
    return collection_delete(server, request, err);
}

/* If the job ends by itself before the cancellation reaches it, the reply shows that ending. */
static bnnd_status cancel(api_server *server, http_request *request, bnnd_error *err) {
    double wait;
    resource_id id;
    json_t *job;
    TRY(read_wait(request, &wait, err));
    TRY(store_resolve(server->store, KIND_JOB, request_ref(request), &id, err));
    TRY(collection_show(server, &jobs, id.text, &job, err));
    const bool failed = is_in_state(job, "failed"), succeeded = is_in_state(job, "succeeded");
    json_decref(job);

    if (failed || succeeded)
        return FAIL(err, BNND_CONFLICT, "job_ended",
                    "The job %s has %s, so there is nothing to cancel. DELETE removes it.", id.text,
                    failed ? "failed" : "succeeded");

    scheduler_cancel(server->jobs, id.text);
    await_end(server, request, id.text, CANCEL_SECONDS);
    const bool is_saving = scheduler_confirm_cancel(server->jobs, id.text);
    await_end(server, request, id.text, is_saving ? wait : INFINITY);
    return collection_reply(server, request, &jobs, id.text, 200, err);
}

static bnnd_status resume(api_server *server, http_request *request, bnnd_error *err) {
    double wait;
    resource_id id;
    TRY(read_wait(request, &wait, err));
    TRY(await_saved(server, request, &id, err));
    if (scheduler_resume(server->jobs, id.text, err) != BNND_OK)
        return reply_refused(request, err);
    return reply_accepted(server, request, id.text, wait, err);
}

static const http_route rows[] = {
    {"POST", "/v1/jobs", submit,
     "Submits a job that fits a model to a dataset, or many, or scores one.",
     .options = {&wait_options}, .body = &job_fields, .reply = "Job", .statuses = {202, 200}},
    {"GET", "/v1/jobs", collection_list, "Lists the jobs.", .options = {&page_options},
     .data = &jobs, .reply = "JobPage"},
    {"GET", "/v1/jobs/{id}", get, "Shows a job, with its progress.", .options = {&wait_options},
     .reply = "Job"},
    {"DELETE", "/v1/jobs/{id}", delete_job, "Deletes a job that has ended, but not its fit.",
     .data = &jobs},
    {"GET", "/v1/jobs/{id}/events", job_events, "Follows a job by server-sent events.",
     .data = &jobs, .media = MEDIA_EVENTS},
    {"GET", "/v1/jobs/{id}/result", job_result,
     "Gives a predict job's predictions, in pages or whole as CSV, or a sweep's members.",
     .options = {&result_options}, .data = &jobs, .reply = "Result", .media = MEDIA_CSV},
    {"POST", "/v1/jobs/{id}/cancel", cancel,
     .summary = "Stops a job, and keeps its draws so far as a partial fit.",
     .options = {&wait_options}, .reply = "Job"},
    {"POST", "/v1/jobs/{id}/resume", resume, "Continues a cancelled or failed job, to a new fit.",
     .options = {&wait_options}, .reply = "Job", .statuses = {202, 200}},
};
const route_table job_routes = {rows, COUNT_OF(rows)};
