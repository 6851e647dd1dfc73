/* Admission. A job starts when its device has the memory for it beside the jobs already there.
 * Smaller jobs may pass one that waits, but only so often. */
#include "server/jobs/queue.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_PASSES = 32, SUSPECT_STRIKES = 2 };

static device_lane *lane_of(job_queue *queue, bnnd_device *device) {
    for (device_lane *lane = queue->lanes; lane; lane = lane->next)
        if (lane->device == device) return lane;
    device_lane *lane = malloc(sizeof *lane);
    if (!lane) return NULL;
    *lane = (device_lane){.next = queue->lanes, .device = device, .turns = TURNS_INITIALIZER};
    return queue->lanes = lane;
}

/* The link that points to `entry`; for NULL, the end of the queue. */
static queue_entry **link_to(job_queue *queue, const queue_entry *entry) {
    queue_entry **link = &queue->first;
    while (*link != entry) link = &(*link)->next;
    return link;
}

bnnd_status queue_reserve(job_queue *queue, bnnd_device *device, bnnd_error *err) {
    if (!queue->spare) queue->spare = malloc(sizeof *queue->spare);
    return queue->spare && lane_of(queue, device) ? BNND_OK : FAIL_MEMORY(err);
}

queue_entry *queue_add(job_queue *queue, live_job *job, bnnd_device *device) {
    device_lane *lane = lane_of(queue, device);
    queue_entry *entry = queue->spare;
    queue->spare = NULL;
    *entry = (queue_entry){.job = job, .lane = lane, .suspect = job->strikes >= SUSPECT_STRIKES};
    *link_to(queue, NULL) = entry;
    queue->count++;
    return entry;
}

void queue_remove(job_queue *queue, queue_entry *entry) {
    *link_to(queue, entry) = entry->next;
    queue->count--;
    if (entry->running) {
        entry->lane->running--;
        entry->lane->promised_bytes -= entry->job->device_bytes;
    }
    job_free(entry->job);
    free(entry);
}

void queue_free(job_queue *queue) {
    while (queue->first) queue_remove(queue, queue->first);
    free(queue->spare);
    while (queue->lanes) {
        device_lane *lane = queue->lanes;
        queue->lanes = lane->next;
        free(lane);
    }
}

queue_entry *queue_find(const job_queue *queue, const char *id) {
    queue_entry *entry = queue->first;
    while (entry && strcmp(entry->job->id.text, id) != 0) entry = entry->next;
    return entry;
}

/* Between stages a job holds less than it was promised; priors and predictions hold more. A job
 * that would be alone always starts, since waiting could not help it. */
static bool has_room(const device_lane *lane, size_t bytes) {
    if (lane->running == 0) return true;
    if (lane->running >= BNND_MAX_RUNNING_JOBS) return false;
    if (!lane->device) return true;
    const bnnd_device_info info = bnnd_device_describe(lane->device);
    return MAX(lane->promised_bytes, info.allocated_bytes) + bytes <= info.memory_bytes;
}

queue_entry *queue_next(job_queue *queue) {
    queue_entry *suspect = NULL;
    for (queue_entry *entry = queue->first; entry; entry = entry->next) {
        if (!entry->running && entry->job->stop == STOP_CANCEL) return entry; /* only to end */
        if (entry->suspect && !suspect) suspect = entry;
    }
    if (suspect) return suspect->running ? NULL : suspect;

    for (device_lane *lane = queue->lanes; lane; lane = lane->next) lane->held = false;
    for (queue_entry *entry = queue->first; entry; entry = entry->next) {
        if (entry->running || entry->lane->held) continue;
        if (has_room(entry->lane, entry->job->device_bytes)) return entry;
        entry->lane->held = entry->passed >= MOST_PASSES;
    }
    return NULL;
}

void queue_started(job_queue *queue, queue_entry *entry) {
    for (queue_entry *earlier = queue->first; earlier != entry; earlier = earlier->next)
        if (!earlier->running && earlier->lane == entry->lane) earlier->passed++;
    entry->running = true;
    entry->lane->running++;
    entry->lane->promised_bytes += entry->job->device_bytes;
}
