/* Runs a job's tasks in this process. The daemon, a cluster's node and `bnnd fit` all use it.
 *
 * There are `concurrency` threads, and thread t runs the tasks t, t + concurrency, and so on, one
 * after another. A step ends after about a slice, so that the caller can show progress,
 * stop, or let another job have the device. */
#ifndef BNND_SERVER_JOBS_RUNNER_H
#define BNND_SERVER_JOBS_RUNNER_H

#include "server/jobs/job.h"

/* Runs all of a job's tasks here, and merges them. */
extern const job_executor local_executor;
/* Where it keeps the tasks of a job whose own folder is `home`. */
file_path local_tasks_folder(const job_kind *kind, file_path home);

/* These act on the tasks from the job's `first_task` to its `end_task`. */
bnnd_status runner_open(loaded_job *job, bnnd_error *err);
bnnd_status runner_step(loaded_job *job, bnnd_error *err);
job_progress runner_progress(const loaded_job *job);
bnnd_status runner_save(loaded_job *job, bnnd_error *err);
void runner_close(loaded_job *job);

/* Opening an open task, or closing a closed one, does nothing. */
bnnd_status runner_open_task(loaded_job *job, int task, bnnd_error *err);
void runner_close_task(loaded_job *job, int task);
/* Has the kind take in the output of a task that has ended, and then closes it. */
bnnd_status runner_collect_task(loaded_job *job, int task, bnnd_error *err);

#endif
