/* An unfinished job of the daemon: its row in the store, and the status that users watch.
 *
 * The status in memory is newer than the row, which is written only when a crash must not lose the
 * change: when the job is made, resumed, restarted, suspended or ended. */
#ifndef BNND_SERVER_SCHEDULER_LIVE_JOB_H
#define BNND_SERVER_SCHEDULER_LIVE_JOB_H

#include "server/jobs/job.h"

#include <pthread.h>

/* In the `details` of an unfinished job: users have been told that it is cancelled. */
#define CANCELLED_FLAG "cancelled"

typedef enum { JOB_QUEUED, JOB_RUNNING, JOB_SUCCEEDED, JOB_CANCELLED, JOB_FAILED } job_state;

typedef struct {
    job_state state;
    char phase[16];
    job_progress progress; /* its `phase` may dangle, so use the copy above */
    double eta_seconds;
    double started, finished; /* Unix times, or 0. An earlier start is in `fields`. */
    resource_id fit;          /* the fit that it has made, or empty */
    bnnd_error failure;
} job_status;

typedef struct {
    const job_services *services;
    resource_id id;
    int64_t order;   /* its place among all submissions */
    json_t *request; /* see `pinned` in job.h */
    size_t device_bytes;
    int64_t host_bytes;  /* see loaded_job */
    memory_claim memory; /* reserves those while it runs */

    /* These belong to whichever thread works on the job. */
    loaded_job *loaded; /* NULL while it waits */
    bool recovered;     /* a daemon that stopped left it unfinished */
    bool has_started;   /* in this daemon or an earlier one */
    int crash_count;    /* restarts in a row that ended before any checkpoint */

    _Atomic int stop;        /* a stop_reason */
    _Atomic bool ending;     /* it does no more work */
    _Atomic bool is_saving;  /* users see it as cancelled, while it still saves its work */
    _Atomic bool unrecorded; /* it has ended, but the store cannot be written */

    /* That thread writes these under the lock, and any other reads them under it. */
    pthread_mutex_t lock;
    job_status status;
    json_t *fields; /* the rest of the job's JSON: its request, and what job_describe gives */
} live_job;

/* Stores a new job, which owns `loaded` even if this fails. Where `key` has been seen before,
 * `*out` is NULL and `id` is that of the first job. */
bnnd_status live_job_create(loaded_job *loaded, request_key key, resource_id *id, live_job **out,
                            bnnd_error *err);
/* Makes a queued job from its stored row. It writes nothing. */
bnnd_status live_job_restore(const job_services *services, const stored_resource *stored,
                             live_job **out, bnnd_error *err);
/* Loads a restored job from its pinned request, unless it is loaded. */
bnnd_status live_job_load(live_job *job, bnnd_error *err);
void live_job_free(live_job *job); /* NULL is fine */

/* Shows users a new status, and any changed `fields`, which it takes over. */
bnnd_status live_job_update(live_job *job, const job_status *status, json_t *fields,
                            bnnd_error *err);
/* Copies the job's JSON into `out`. */
bnnd_status live_job_show(live_job *job, json_t *out, bnnd_error *err);
/* Writes the row of a job that goes on. */
bnnd_status live_job_record(live_job *job, bnnd_error *err);

/* Shows a job as cancelled from now on, and makes it end so. Returns false if it is too late. */
bool live_job_confirm_cancel(live_job *job);

/* Records how the job ended. Its fit, the fit's name and its own last state appear all at once.
 *
 * A `failure` turns a success into JOB_FAILED, while a cancelled job only loses its fit. It takes
 * over the output's description, and returns the state that it recorded. While the store cannot be
 * written it keeps trying, until the daemon stops. */
job_state live_job_end(live_job *job, job_state state, bnnd_error failure, job_output output);

#endif
