/* Publishes a job's fit and its final document in one transaction, and logs the job. */
#include "server/jobs/ending.h"

#include "server/fits/writer.h"
#include "server/formats/json.h"
#include "server/http/log.h"

#include <math.h>

static const char *const state_names[] = {
    [JOB_SUCCEEDED] = "succeeded", [JOB_CANCELLED] = "cancelled", [JOB_FAILED] = "failed"};

enum { FIRST_PAUSE_NANOSECONDS = 1000000, LONGEST_PAUSE_NANOSECONDS = 200000000 };

/* The fields that the ending changes. Only this thread writes the document, so it may read it. */
static json_t *last_changes(const live_job *job, const job_ending *ending, const bnnd_notes *more) {
    const json_t *progress = json_object_get(job->document, "progress");
    const char *phase = json_string_value(json_object_get(progress, "phase"));
    const double fraction = json_number_value(json_object_get(progress, "fraction"));
    const char *used_fit = json_string_value(json_object_get(job->document, "fit"));
    bnnd_notes warnings = {0};
    json_to_notes(json_object_get(job->document, "warnings"), &warnings);
    for (int i = 0; i < more->count; i++)
        bnnd_notes_add(&warnings, more->items[i].code, "%s", more->items[i].message);
    /* clang-format off */
    return json_pack("{ss ss? so so so so}",
        "state", state_names[ending->state],
        "fit", ending->fit.description ? ending->fit.id.text : used_fit,
        "progress", ending->state == JOB_SUCCEEDED ? job_progress_json("done", 1, 0)
                                                   : job_progress_json(phase, fraction, NAN),
        "warnings", json_of_notes(&warnings),
        "error", ending->state == JOB_FAILED ? json_of_error(&ending->failure) : json_null(),
        "finished", json_of_time(unix_time_now()));
    /* clang-format on */
}

static bnnd_status record(live_job *job, const job_ending *ending, const bnnd_notes *more,
                          bnnd_error *err) {
    json_t *changes = last_changes(job, ending, more);
    const bnnd_status status = changes ? job_record(job, changes, false, err) : FAIL_MEMORY(err);
    json_decref(changes);
    return status;
}

static bnnd_status add_fit_and_record(live_job *job, const job_ending *ending, bnnd_error *err) {
    const store_entry entry = {.kind = KIND_FIT,
                               .id = ending->fit.id,
                               .document = ending->fit.description,
                               .name = json_string_value(json_object_get(job->request, "name")),
                               .submitted = job->order,
                               .weak = !fit_may_displace(ending->fit.description)};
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
    return record(job, ending, &more, err);
}

static bnnd_status publish(live_job *job, const job_ending *ending, bnnd_error *err) {
    TRY(store_begin(job->services->store, err));
    return store_end(job->services->store, add_fit_and_record(job, ending, err), err);
}

/* Meanwhile users see the ending, though a restart would take the job up again. */
static void record_without_fit(live_job *job, job_ending *ending) {
    bnnd_notes more = {0};
    const bool failed = ending->failure.status != BNND_OK;
    if (failed && ending->state == JOB_SUCCEEDED) ending->state = JOB_FAILED;
    if (failed && ending->state == JOB_CANCELLED)
        bnnd_notes_add(&more, "no_partial_fit", "The draws so far could not be kept. %s",
                       ending->failure.message);
    bnnd_error err;
    struct timespec pause = {.tv_nsec = FIRST_PAUSE_NANOSECONDS};
    while (record(job, ending, &more, &err) != BNND_OK && job->stop != STOP_SHUTDOWN) {
        if (!job->unrecorded && job_amend(job, last_changes(job, ending, &more), &err) == BNND_OK) {
            job->unrecorded = true;
            more.count = 0; /* the document has them now */
        }
        nanosleep(&pause, NULL);
        pause.tv_nsec = MIN(2 * pause.tv_nsec, LONGEST_PAUSE_NANOSECONDS);
    }
}

static void log_job(const live_job *job, const job_ending *ending) {
    const bool failed = ending->failure.status != BNND_OK;
    /* clang-format off */
    log_event(failed ? "warning" : "info", "job", json_pack("{ss so ss ss* so so* so* so*}",
        "id", job->id.text,
        "kind", json_deep_copy(json_object_get(job->document, "kind")),
        "state", state_names[ending->state],
        "fit", ending->fit.description ? ending->fit.id.text : NULL,
        "device", json_deep_copy(json_object_get(job->document, "device")),
        "method", json_deep_copy(json_object_get(job->document, "method")),
        "stats", json_deep_copy(json_object_get(job->document, "stats")),
        "error", failed ? json_of_error(&ending->failure) : NULL));
    /* clang-format on */
}

void job_end(live_job *job, job_ending *ending) {
    job->ending = true;
    job->strikes = 0;
    if (ending->fit.description) ending->failure.status = publish(job, ending, &ending->failure);
    if (ending->failure.status != BNND_OK) {
        json_decref(ending->fit.description);
        ending->fit.description = NULL;
        if (ending->fit.id.text[0])
            folder_remove(store_folder(job->services->store, KIND_FIT, ending->fit.id.text).text);
    }
    if (!ending->fit.description) record_without_fit(job, ending);
    log_job(job, ending);
    json_decref(ending->fit.description);
}
