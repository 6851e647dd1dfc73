/* Submits, lists and cancels one job's tasks, through sbatch, squeue and scancel. It does not need
 * Slurm's accounting (sacct).
 *
 * All the tasks have the job's id in their Slurm job name, so the queue itself says which have been
 * submitted, and a restarted daemon need remember nothing. No text from a user reaches a command:
 * only the daemon's settings, the job's id, and numbers. */
#ifndef BNND_SERVER_SLURM_SLURM_H
#define BNND_SERVER_SLURM_SLURM_H

#include "server/slurm/command.h"
#include "server/slurm/settings.h"

typedef struct {
    const slurm_settings *settings;
    const char *id;
    const char *folder; /* the job's folder in the spool */
    int cpus;           /* of a task */
    bool needs_gpu;
    char cluster[64]; /* the one that has its tasks, if sbatch was told to choose; or empty */
    command_context context;
} slurm_job;

/* Sets `cluster` as an earlier daemon left it in the job's folder. */
void slurm_recall_cluster(slurm_job *job);
/* Writes the script that its tasks run. */
bnnd_status slurm_prepare(const slurm_job *job, bnnd_error *err);

/* Submits one job array, and sets `array` to its Slurm id. `tasks` must be in ascending order, and
 * lie within the settings' `array_size` of the first. */
bnnd_status slurm_submit(slurm_job *job, const int *tasks, int count, long *array, bnnd_error *err);

/* A line of squeue: a task that is in the queue, or has recently left it. */
typedef struct {
    long array;
    int task, index; /* its number in the job, and its index in the array */
    bool has_ended, is_running;
    bool is_stuck;              /* Slurm has requeued it on hold, as after a failed prolog */
    char state[24], reason[96]; /* in Slurm's words */
} slurm_entry;

/* Any other state, such as COMPLETING or REQUEUED, is of a task that runs or will. */
bool slurm_state_is_final(const char *state);

typedef void (*slurm_visitor)(void *context, const slurm_entry *entry);
bnnd_status slurm_list(slurm_job *job, slurm_visitor visit, void *context, bnnd_error *err);

/* Running tasks get SIGTERM. */
bnnd_status slurm_cancel(const slurm_job *job, bnnd_error *err);
bnnd_status slurm_cancel_task(const slurm_job *job, const slurm_entry *entry, bnnd_error *err);

/* The file to which Slurm writes an entry's output. */
file_path slurm_log_path(const slurm_job *job, const slurm_entry *entry);

#endif
