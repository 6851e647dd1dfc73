/* Runs the daemon's unfinished jobs. Each job that is admitted to its device gets a thread. Those
 * threads share the device in time slices, so a short job does not wait for a long one to end. Any
 * thread may call these functions. */
#ifndef BNND_SERVER_SCHEDULER_SCHEDULER_H
#define BNND_SERVER_SCHEDULER_SCHEDULER_H

#include "server/jobs/job.h"

typedef struct job_scheduler job_scheduler;

/* Resumes every job that the store has as unfinished. */
bnnd_status scheduler_open(const job_services *services, job_scheduler **out, bnnd_error *err);

/* Asks every job to checkpoint and stop, starts no more, and returns at once. */
void scheduler_stop(job_scheduler *scheduler);
/* Calls scheduler_stop, and waits for the jobs to stop. NULL is fine. */
void scheduler_close(job_scheduler *scheduler);

/* The error code of scheduler_submit and scheduler_resume when too many jobs are unfinished. */
#define QUEUE_FULL "queue_full"

/* Checks, stores and queues a job. If the idempotency key has been used before, it gives the id of
 * that job instead. */
bnnd_status scheduler_submit(job_scheduler *scheduler, json_t *request, request_key key,
                             resource_id *out, bnnd_error *err);
/* Queues a cancelled or failed job again. */
bnnd_status scheduler_resume(job_scheduler *scheduler, const char *id, bnnd_error *err);

/* Starts any job that is waiting for a thread, or for memory that requests have given back. */
void scheduler_admit(job_scheduler *scheduler);

/* Asks a job to stop and keep its draws, and returns at once. One that has ended is left alone. */
void scheduler_cancel(job_scheduler *scheduler, const char *id);

/* For a cancelled job that is slow to save its work: shows it as cancelled already, and sees to it
 * that it ends so, even across a crash. Returns false if it is ending anyway. */
bool scheduler_confirm_cancel(job_scheduler *scheduler, const char *id);

/* Waits at most `seconds` for a job to end, and says whether it has. */
bool scheduler_await(job_scheduler *scheduler, const char *id, double seconds);

/* Brings the stored document of an unfinished job up to date, in place. */
bnnd_status scheduler_show(job_scheduler *scheduler, const char *id, json_t *document,
                           bnnd_error *err);

#endif
