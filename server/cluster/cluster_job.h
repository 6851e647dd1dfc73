/* The executor "slurm": the course of a job whose tasks run on a cluster's nodes. */
#ifndef BNND_SERVER_CLUSTER_JOB_H
#define BNND_SERVER_CLUSTER_JOB_H

#include "server/jobs/work.h"

extern const job_course cluster_course;

/* The device that the tasks are to open, given those that the job names. Refuses a job for a daemon
 * with no cluster. */
bnnd_status cluster_choose_device(const job_services *services, bnnd_names named, const char **out,
                                  bnnd_error *err);

/* Ends the tasks of a job that has failed, but not those of a daemon that is only stopping. It does
 * nothing for any other work. */
void cluster_job_close(job_work *work);
/* The same for a job that failed before it could be opened, and whose tasks an earlier daemon may
 * have left in the queue. It needs no spool, and does nothing for a local job. */
void cluster_job_abandon(const job_services *services, const char *id, const json_t *request);

#endif
