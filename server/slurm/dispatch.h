/* Keeps a job's tasks in Slurm's queue until they are done. It submits each task that can make
 * progress and is not queued: one that is new, one whose wait for the other tasks is over, or one
 * that ended unfinished, for example at its time limit. */
#ifndef BNND_SERVER_SLURM_DISPATCH_H
#define BNND_SERVER_SLURM_DISPATCH_H

#include "server/slurm/slurm.h"
#include "server/slurm/spool.h"

/* How long a file that a node has written may stay invisible here. NFS remembers that a file was
 * absent for up to a minute: see nfs(5). */
enum { VISIBLE_WITHIN_SECONDS = 90 };

typedef struct {
    task_report report;
    slurm_entry entry;        /* its latest in the queue; `array` is 0 if Slurm knows of none */
    int stages_at_submission; /* its `published_stages` then, or -1 if that is not known */
    bool is_unconfirmed;      /* sbatch timed out on it, and the queue has not shown it yet */
    double seen_at;           /* when it was last known to be in the queue */
} watched_task;

typedef struct {
    slurm_job job;
    int count;
    watched_task *tasks;
    int32_t *submissions; /* [task]: how often it was submitted; saved in the spool */
    long latest_array;
    double submitted_at; /* when the last array was submitted, or this was opened */
} task_dispatch;

/* A job that resumes after a cancel or a failure gets all its retries back. `out` needs freeing
 * even if this fails. */
bnnd_status dispatch_open(const slurm_job *job, int count, task_dispatch *out, bnnd_error *err);
void dispatch_free(task_dispatch *dispatch);

/* Reads the reports of the tasks that are not done. */
bnnd_status dispatch_read_reports(task_dispatch *dispatch, bnnd_error *err);
/* Whether a task that was last seen running has exited to wait and can already go on, so that
 * dispatch_poll should be called soon. */
bool dispatch_is_urgent(const task_dispatch *dispatch);

/* Reads Slurm's queue and the reports, and submits the tasks that can run. If a command times out,
 * or fails in a way that a job under way can outlast, the error goes to `unreachable` and the call
 * succeeds. */
bnnd_status dispatch_poll(task_dispatch *dispatch, bnnd_error *unreachable, bnnd_error *err);

/* Cancels the tasks. With `wait_for_exit`, it returns once they have saved their work and left the
 * queue, or after a timeout. */
bnnd_status dispatch_cancel(task_dispatch *dispatch, bool wait_for_exit, bnnd_error *err);

static inline bool is_in_queue(const watched_task *task) {
    return task->entry.array != 0 && !task->entry.has_ended;
}

#endif
