/* An unfinished job: its row in the store, and the document that users watch.
 *
 * The document in memory runs ahead of the row, which is written only when a crash must not lose
 * the change: when the job is made, resumed, restarted, suspended or ended. */
#ifndef BNND_SERVER_JOBS_JOB_H
#define BNND_SERVER_JOBS_JOB_H

#include "server/jobs/work.h"

#include <pthread.h>

typedef struct {
    const job_services *services;
    resource_id id;
    int64_t order;
    json_t *request; /* pinned */
    size_t device_bytes;

    /* These belong to whichever thread works on the job. */
    job_work *work; /* NULL while it waits */
    bool recovered; /* a daemon that stopped left it unfinished */
    int strikes;    /* restarts in a row that ended before any checkpoint */

    _Atomic int stop;        /* a stop_reason */
    _Atomic bool ending;     /* it does no more work */
    _Atomic bool unrecorded; /* it has ended, but the store cannot be written */

    pthread_mutex_t lock;
    json_t *document; /* under the lock */
} live_job;

/* Stores a new job, which takes over `work` in any case. Where `key` has been seen before, `*out`
 * is NULL and `id` is that of the first job. */
bnnd_status job_create(job_work *work, request_key key, resource_id *id, live_job **out,
                       bnnd_error *err);
/* Takes up a stored job, as queued. It writes nothing. */
bnnd_status job_revive(const job_services *services, const stored_resource *stored, live_job **out,
                       bnnd_error *err);
void job_free(live_job *job); /* NULL is fine */

/* Sets fields of the document, and takes over `changes`, which is NULL where memory ran out. */
bnnd_status job_amend(live_job *job, json_t *changes, bnnd_error *err);
/* Copies the document's fields into `out`. */
bnnd_status job_show(live_job *job, json_t *out, bnnd_error *err);
/* Writes the row, from the document and `changes`, which are borrowed and may be NULL. */
bnnd_status job_record(live_job *job, json_t *changes, bool unfinished, bnnd_error *err);

/* A document's `progress`. */
json_t *job_progress_json(const char *phase, double fraction, double eta_seconds);

#endif
