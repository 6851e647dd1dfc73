/* What a job's own thread does:
 *
 *     worker_start;  worker_step while it returns true;  worker_finish
 *
 * A failure is kept in the worker, and recorded by worker_finish. */
#ifndef BNND_SERVER_SCHEDULER_WORKER_H
#define BNND_SERVER_SCHEDULER_WORKER_H

#include "server/scheduler/live_job.h"
#include "server/scheduler/queue.h"

typedef struct {
    live_job *job;
    loaded_job *loaded; /* the job's, once it is open */
    job_pace pace;
    double quota_due; /* when the data folder's quota is next checked */
    bnnd_error failure;
} job_worker;

job_worker worker_start(live_job *job);
/* Locks the job's devices and computes for one time slice. Returns false once there is no more to
 * do. All jobs must list the locks in the same order, or two could deadlock. */
bool worker_step(job_worker *worker, fifo_lock *const *locks, int count);
/* Ends the job, or at a shutdown leaves it checkpointed for the next start. */
void worker_finish(job_worker *worker);

/* Removes the checkpoints and draws of a job that has succeeded. `request` is its pinned one. */
void worker_remove_tasks(const job_services *services, const char *id, const json_t *request);

#endif
