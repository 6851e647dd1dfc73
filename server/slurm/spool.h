/* A job's folder in the spool. The daemon and the nodes communicate only through these files:
 *
 *     job.json  table  fit    from the daemon: the request, and copies of its inputs
 *     stop                    from the daemon: present while the job is cancelled or has failed
 *     task.sh                 from the daemon: the script that sbatch runs
 *     owner  cluster          from the daemon: which daemon it is, and where the tasks went
 *     submissions             from the daemon: how often each task was submitted
 *     logs/                   from Slurm: what each run of a task printed
 *     runs/N/report           from task N: its state and progress
 *     N/                      task N's checkpoint and output, as in a local job */
#ifndef BNND_SERVER_SLURM_SPOOL_H
#define BNND_SERVER_SLURM_SPOOL_H

#include "server/jobs/job.h"

/* ---- The job ---- */

/* Writes job.json to the job's folder, and its inputs unless they are already there. */
bnnd_status spool_write_job(const loaded_job *job, bnnd_error *err);

/* What a node needs to run one task. */
typedef struct {
    json_t *request;
    int task_count;
    job_task task; /* only its `members` and `member_count` are set */
} spooled_task;

/* `out` lasts as long as `arena`. A job of another version is refused. */
bnnd_status spool_read_task(const char *folder, int task, memory_arena *arena, spooled_task *out,
                            bnnd_error *err);

bool spool_is_stopped(const char *folder);
bnnd_status spool_set_stopped(const char *folder, bool stopped, bnnd_error *err);

/* Removes the folders of this daemon's jobs that have been deleted. `spool` may be NULL. */
void spool_remove_orphans(const char *spool, resource_store *store);

/* ---- A task's report ---- */

typedef enum {
    TASK_UNREPORTED,
    TASK_RUNNING, /* as of its last report */
    TASK_WAITING, /* it has exited, and can go on once all others have as many published_stages */
    TASK_DONE,
    TASK_FAILED,  /* a retry may succeed */
    TASK_REFUSED, /* no retry can succeed */
    TASK_STATES
} task_state;

typedef struct {
    task_state state;
    char phase[16];
    job_progress progress; /* its phase is in `phase` above */
    bnnd_error failure;
} task_report;

/* Whoever runs the task holds this folder's lock. */
file_path report_folder(const char *folder, int task);

bnnd_status report_write(const char *folder, int task, const task_report *report, bnnd_error *err);
/* A report that is absent or damaged gives the state TASK_UNREPORTED. One that cannot be read, as
 * on NFS while it is replaced, leaves `out` as it was. */
bnnd_status report_read(const char *folder, int task, task_report *out, bnnd_error *err);
void report_discard(const char *folder, int task);

#endif
