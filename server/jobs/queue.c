/* Admission. A job starts when its devices have the memory for it beside the jobs already there.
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

bnnd_status queue_reserve(job_queue *queue, const device_list *devices, bnnd_error *err) {
    for (int i = 0; i < MAX(devices->count, 1); i++)
        if (!lane_of(queue, devices->items[i])) return FAIL_MEMORY(err);
    if (!queue->spare) queue->spare = malloc(sizeof *queue->spare);
    return queue->spare ? BNND_OK : FAIL_MEMORY(err);
}

queue_entry *queue_add(job_queue *queue, live_job *job, const device_list *devices) {
    queue_entry *entry = queue->spare;
    queue->spare = NULL;
    *entry = (queue_entry){.job = job, .suspect = job->strikes >= SUSPECT_STRIKES};
    for (device_lane *lane = queue->lanes; lane; lane = lane->next)
        for (int i = 0; i < MAX(devices->count, 1); i++)
            if (lane->device == devices->items[i]) entry->lanes[entry->lane_count++] = lane;
    *link_to(queue, NULL) = entry;
    queue->count++;
    return entry;
}

void queue_remove(job_queue *queue, queue_entry *entry) {
    *link_to(queue, entry) = entry->next;
    queue->count--;
    for (int i = 0; entry->running && i < entry->lane_count; i++) {
        entry->lanes[i]->running--;
        entry->lanes[i]->promised_bytes -= entry->job->device_bytes;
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

static bool may_start(const queue_entry *entry) {
    for (int i = 0; i < entry->lane_count; i++)
        if (entry->lanes[i]->held || !has_room(entry->lanes[i], entry->job->device_bytes))
            return false;
    return true;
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
        if (entry->running) continue;
        if (may_start(entry)) return entry;
        for (int i = 0; i < entry->lane_count; i++)
            entry->lanes[i]->held |= entry->passed >= MOST_PASSES;
    }
    return NULL;
}

static bool share_a_lane(const queue_entry *a, const queue_entry *b) {
    for (int i = 0; i < a->lane_count; i++)
        for (int j = 0; j < b->lane_count; j++)
            if (a->lanes[i] == b->lanes[j]) return true;
    return false;
}

void queue_started(job_queue *queue, queue_entry *entry) {
    for (queue_entry *earlier = queue->first; earlier != entry; earlier = earlier->next)
        if (!earlier->running && share_a_lane(earlier, entry)) earlier->passed++;
    entry->running = true;
    for (int i = 0; i < entry->lane_count; i++) {
        entry->lanes[i]->running++;
        entry->lanes[i]->promised_bytes += entry->job->device_bytes;
    }
}
