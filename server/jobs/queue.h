/* The unfinished jobs in the order they came, and the rule that says which may start.
 * It has no lock of its own: the scheduler holds one. */
#ifndef BNND_SERVER_JOBS_QUEUE_H
#define BNND_SERVER_JOBS_QUEUE_H

#include "server/jobs/job.h"
#include "server/jobs/turns.h"

/* A device, and what the jobs that run there have been promised. */
typedef struct device_lane {
    struct device_lane *next;
    bnnd_device *device; /* NULL for the jobs of a cluster, and those that start only to fail */
    turn_line turns;
    int running;
    size_t promised_bytes;
    bool held; /* during one search: a job that has waited long keeps all others back */
} device_lane;

typedef struct queue_entry {
    struct queue_entry *next;
    live_job *job;
    device_lane *lanes[BNND_MAX_JOB_DEVICES]; /* in the queue's order */
    int lane_count;
    bool running;
    bool suspect; /* it may be what crashed the daemon, so it runs alone until it shows otherwise */
    int passed;   /* by later jobs, while it waited for memory */
    void *owner;
} queue_entry;

/* Zeroed, it is empty. */
typedef struct {
    queue_entry *first;
    device_lane *lanes;
    int count;
    queue_entry *spare;
} job_queue;

/* Makes sure that the next queue_add, which takes over the job, cannot fail. */
bnnd_status queue_reserve(job_queue *queue, const device_list *devices, bnnd_error *err);
queue_entry *queue_add(job_queue *queue, live_job *job, const device_list *devices);
/* Frees the entry and its job. */
void queue_remove(job_queue *queue, queue_entry *entry);
void queue_free(job_queue *queue);

queue_entry *queue_find(const job_queue *queue, const char *id);

/* A job that may start now, or NULL. */
queue_entry *queue_next(job_queue *queue);
/* Notes that it has. */
void queue_started(job_queue *queue, queue_entry *entry);

#endif
