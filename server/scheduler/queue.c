/* Admission. A job starts when its devices, and the daemon's budget, have the memory for it beside
 * the jobs already there. Smaller jobs may overtake one that waits, but only a limited number of
 * times. */
#include "server/scheduler/queue.h"

#include "server/base/condition.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_TIMES_OVERTAKEN = 32, QUARANTINE_AFTER_CRASHES = 2 };

static device_usage *usage_of(job_queue *queue, bnnd_device *device) {
    for (device_usage *usage = queue->usages; usage; usage = usage->next)
        if (usage->device == device)
            return usage;

    device_usage *usage = malloc(sizeof *usage);
    if (!usage)
        return NULL;
    *usage = (device_usage){.next = queue->usages, .device = device, .lock = FIFO_LOCK_INITIALIZER};
    return queue->usages = usage;
}

/* The link that points to `entry`; for NULL, the end of the queue. */
static queue_entry **link_to(job_queue *queue, const queue_entry *entry) {
    queue_entry **link = &queue->first;
    while (*link != entry)
        link = &(*link)->next;
    return link;
}

bnnd_status queue_reserve(job_queue *queue, const device_list *devices, bnnd_error *err) {
    for (int i = 0; i < MAX(devices->count, 1); i++)
        if (!usage_of(queue, devices->items[i]))
            return FAIL_MEMORY(err);
    if (!queue->preallocated)
        queue->preallocated = malloc(sizeof *queue->preallocated);
    return queue->preallocated ? BNND_OK : FAIL_MEMORY(err);
}

queue_entry *queue_add(job_queue *queue, live_job *job, const device_list *devices) {
    queue_entry *entry = queue->preallocated;
    queue->preallocated = NULL;
    *entry = (queue_entry){.job = job, .quarantined = job->crash_count >= QUARANTINE_AFTER_CRASHES};
    for (device_usage *usage = queue->usages; usage; usage = usage->next)
        for (int i = 0; i < MAX(devices->count, 1); i++)
            if (usage->device == devices->items[i])
                entry->usages[entry->device_count++] = usage;

    *link_to(queue, NULL) = entry;
    queue->count++;
    return entry;
}

void queue_remove(job_queue *queue, queue_entry *entry) {
    *link_to(queue, entry) = entry->next;
    queue->count--;
    for (int i = 0; entry->running && i < entry->device_count; i++) {
        entry->usages[i]->running--;
        entry->usages[i]->reserved_bytes -= entry->job->device_bytes;
    }

    live_job_free(entry->job);
    free(entry);
}

void queue_free(job_queue *queue) {
    while (queue->first)
        queue_remove(queue, queue->first);
    free(queue->preallocated);
    while (queue->usages) {
        device_usage *usage = queue->usages;
        queue->usages = usage->next;
        free(usage);
    }
}

queue_entry *queue_find(const job_queue *queue, const char *id) {
    queue_entry *entry = queue->first;
    while (entry && strcmp(entry->job->id.text, id) != 0)
        entry = entry->next;
    return entry;
}

/* The larger of two figures counts: between stages a job holds less memory than is reserved for it,
 * while priors and predictions hold memory that no job reserved. A job
 * that would be alone always starts, since waiting could not help it. */
static bool has_room(const device_usage *usage, size_t bytes) {
    if (usage->running == 0)
        return true;
    if (usage->running >= BNND_MAX_RUNNING_JOBS)
        return false;
    if (!usage->device)
        return true;
    const bnnd_device_info info = bnnd_device_describe(usage->device);
    return MAX(usage->reserved_bytes, info.allocated_bytes) + bytes <= info.memory_bytes;
}

static bool may_start(const queue_entry *entry) {
    for (int i = 0; i < entry->device_count; i++)
        if (entry->usages[i]->blocked || !has_room(entry->usages[i], entry->job->device_bytes))
            return false;
    return memory_has_room(&entry->job->memory, entry->job->host_bytes);
}

queue_entry *queue_next(job_queue *queue) {
    queue_entry *quarantined = NULL;
    for (queue_entry *entry = queue->first; entry; entry = entry->next) {
        if (!entry->running && entry->job->stop == STOP_CANCEL)
            return entry; /* its thread only records the cancellation */
        if (entry->quarantined && !quarantined)
            quarantined = entry;
    }
    if (quarantined)
        return quarantined->running ? NULL : quarantined;

    for (device_usage *usage = queue->usages; usage; usage = usage->next)
        usage->blocked = false;
    for (queue_entry *entry = queue->first; entry; entry = entry->next) {
        if (entry->running)
            continue;
        if (may_start(entry))
            return entry;
        for (int i = 0; i < entry->device_count; i++)
            entry->usages[i]->blocked |= entry->times_overtaken >= MAX_TIMES_OVERTAKEN;
    }
    return NULL;
}

static bool share_a_device(const queue_entry *a, const queue_entry *b) {
    for (int i = 0; i < a->device_count; i++)
        for (int j = 0; j < b->device_count; j++)
            if (a->usages[i] == b->usages[j])
                return true;
    return false;
}

void queue_started(job_queue *queue, queue_entry *entry) {
    for (queue_entry *earlier = queue->first; earlier != entry; earlier = earlier->next)
        if (!earlier->running && share_a_device(earlier, entry))
            earlier->times_overtaken++;

    entry->running = true;
    for (int i = 0; i < entry->device_count; i++) {
        entry->usages[i]->running++;
        entry->usages[i]->reserved_bytes += entry->job->device_bytes;
    }
}

/* ---- The lock of a device ---- */

static const double STOP_POLL_SECONDS = 0.05;

/* The link that points to `place`; for NULL, the end of the line. */
static fifo_waiter **link_to_waiter(fifo_lock *lock, const fifo_waiter *place) {
    fifo_waiter **link = &lock->line;
    while (*link != place)
        link = &(*link)->next;
    return link;
}

bool fifo_lock_acquire(fifo_lock *lock, fifo_waiter *waiter, const _Atomic int *stop) {
    pthread_mutex_lock(&lock->mutex);
    waiter->next = NULL;
    *link_to_waiter(lock, NULL) = waiter;
    while (lock->line != waiter && !*stop)
        condition_wait(&lock->moved, &lock->mutex, STOP_POLL_SECONDS);
    pthread_mutex_unlock(&lock->mutex);

    if (!*stop)
        return true;
    fifo_lock_release(lock, waiter);
    return false;
}

void fifo_lock_release(fifo_lock *lock, fifo_waiter *waiter) {
    pthread_mutex_lock(&lock->mutex);
    *link_to_waiter(lock, waiter) = waiter->next;
    pthread_cond_broadcast(&lock->moved);
    pthread_mutex_unlock(&lock->mutex);
}
