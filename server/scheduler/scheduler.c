/* Keeps the queue and the store in step, and gives each admitted job a thread.
 *
 * A job is unfinished in the store exactly while it is in the queue, except for the moments in
 * which it enters and leaves. The mutex `commands` is held while a job enters, so that no other
 * command sees it half entered. The mutex `lock` guards the queue, and is never held while the disk
 * or a device works. */
#include "server/scheduler/scheduler.h"

#include "server/base/condition.h"
#include "server/json/json.h"
#include "server/scheduler/queue.h"
#include "server/scheduler/worker.h"

#include <stdlib.h>
#include <string.h>

/* How long a resume waits for the thread of a job that has just ended to leave the queue. */
static const double LEAVING_SECONDS = 2;

struct job_scheduler {
    job_services services;
    pthread_mutex_t commands, lock;
    pthread_cond_t job_left;
    job_queue queue;
    int threads;
    bool closing;
};

/* ---- Threads ---- */

static void admit(job_scheduler *scheduler);

static void end_quarantine(job_scheduler *scheduler, queue_entry *entry) {
    pthread_mutex_lock(&scheduler->lock);
    entry->quarantined = false;
    admit(scheduler);
    pthread_mutex_unlock(&scheduler->lock);
}

static void *run_job(void *context) {
    queue_entry *entry = context;
    job_scheduler *scheduler = entry->owner;
    fifo_lock *locks[BNND_MAX_JOB_DEVICES];
    int count = 0;
    for (int i = 0; i < entry->device_count; i++)
        if (entry->usages[i]->device)
            locks[count++] = &entry->usages[i]->lock;

    memory_relieve(scheduler->services.memory);
    memory_enter(&entry->job->memory);
    job_worker worker = worker_start(entry->job);
    while (worker_step(&worker, locks, count))
        if (entry->quarantined && entry->job->crash_count == 0)
            end_quarantine(scheduler, entry);
    worker_finish(&worker);
    memory_enter(NULL);

    pthread_mutex_lock(&scheduler->lock);
    queue_remove(&scheduler->queue, entry);
    scheduler->threads--;
    admit(scheduler);
    pthread_cond_broadcast(&scheduler->job_left);
    pthread_mutex_unlock(&scheduler->lock);
    return NULL;
}

/* Starts every job that may start. The caller holds `lock`. If no thread can be made for a job, it
 * waits for the next call. */
static void admit(job_scheduler *scheduler) {
    queue_entry *entry;
    pthread_t thread;
    while (!scheduler->closing && (entry = queue_next(&scheduler->queue))) {
        entry->owner = scheduler;
        live_job *job = entry->job;
        memory_reserve(&job->memory, job->stop ? 0 : job->host_bytes);
        if (pthread_create(&thread, NULL, run_job, entry) != 0) {
            memory_reserve(&job->memory, 0);
            return;
        }
        pthread_detach(thread);
        queue_started(&scheduler->queue, entry);
        scheduler->threads++;
    }
}

void scheduler_admit(job_scheduler *scheduler) {
    pthread_mutex_lock(&scheduler->lock);
    admit(scheduler);
    pthread_mutex_unlock(&scheduler->lock);
}

/* ---- Entering the queue ---- */

static bnnd_status check_room(job_scheduler *scheduler, bnnd_error *err) {
    pthread_mutex_lock(&scheduler->lock);
    const int count = scheduler->queue.count;
    pthread_mutex_unlock(&scheduler->lock);
    if (count < BNND_MAX_UNFINISHED_JOBS)
        return BNND_OK;
    return FAIL(err, BNND_CONFLICT, QUEUE_FULL,
                "%d jobs are unfinished, which is the limit. Try again when some have ended, or "
                "cancel some.",
                count);
}

/* Called before a job is stored as unfinished, since from then on queueing it must not fail. */
static bnnd_status reserve(job_scheduler *scheduler, device_list devices, bnnd_error *err) {
    pthread_mutex_lock(&scheduler->lock);
    const bnnd_status status = queue_reserve(&scheduler->queue, &devices, err);
    pthread_mutex_unlock(&scheduler->lock);
    return status;
}

static device_list devices_of(const loaded_job *loaded) {
    return loaded->executor->is_remote ? (device_list){0} : loaded->devices;
}

/* Queues a loaded job, and takes ownership of it. A job that must wait is unloaded again, so that a
 * long queue keeps no tables in memory. */
static void enter(job_scheduler *scheduler, live_job *job) {
    loaded_job *unused = NULL;
    const device_list devices = devices_of(job->loaded);
    memory_hand_over(&job->memory, job->loaded->loaded_bytes);
    if (memory_current())
        memory_reserve(memory_current(), 0);

    pthread_mutex_lock(&scheduler->lock);
    const queue_entry *entry = queue_add(&scheduler->queue, job, &devices);
    admit(scheduler);
    if (!entry->running) {
        unused = job->loaded;
        job->loaded = NULL;
        memory_close(&job->memory);
    }
    pthread_mutex_unlock(&scheduler->lock);
    job_free(unused);
}

static bnnd_status create(job_scheduler *scheduler, loaded_job *loaded, request_key key,
                          resource_id *out, bnnd_error *err) {
    if (check_room(scheduler, err) != BNND_OK ||
        reserve(scheduler, devices_of(loaded), err) != BNND_OK) {
        job_free(loaded);
        return err->status;
    }

    live_job *job;
    TRY(live_job_create(loaded, key, out, &job, err));
    if (job)
        enter(scheduler, job);
    return BNND_OK;
}

bnnd_status scheduler_submit(job_scheduler *scheduler, json_t *request, request_key key,
                             resource_id *out, bnnd_error *err) {
    pthread_mutex_lock(&scheduler->commands);
    bnnd_status status = store_find_key(scheduler->services.store, KIND_JOB, key, out, err);
    pthread_mutex_unlock(&scheduler->commands);
    if (status != BNND_OK || out->text[0])
        return status;

    loaded_job *loaded;
    TRY(check_room(scheduler, err));
    if (job_parse(&scheduler->services, request, &loaded, err) != BNND_OK ||
        job_load(loaded, err) != BNND_OK) {
        job_free(loaded);
        return err->status;
    }

    pthread_mutex_lock(&scheduler->commands);
    status = create(scheduler, loaded, key, out, err);
    pthread_mutex_unlock(&scheduler->commands);
    return status;
}

static bool has_succeeded(const stored_resource *job) {
    return strcmp(json_string_member(job->document, "state"), "succeeded") == 0;
}

static bnnd_status restore_ended(job_scheduler *scheduler, const char *id, live_job **out,
                                 bnnd_error *err) {
    stored_resource stored;
    TRY(store_get(scheduler->services.store, KIND_JOB, id, &stored, err));
    bnnd_status status;
    if (has_succeeded(&stored))
        status =
            FAIL(err, BNND_CONFLICT, "job_succeeded",
                 "The job %s has succeeded. For more draws, submit a job with `from_fit`.", id);
    else
        status = live_job_restore(&scheduler->services, &stored, out, err);
    resource_free(&stored);
    return status;
}

static bnnd_status reload(job_scheduler *scheduler, live_job *job, bnnd_error *err) {
    const bnnd_status status = live_job_load(job, err);
    if (status == BNND_NOT_FOUND)
        return FAIL(
            err, BNND_CONFLICT, "input_deleted",
            "The job %s cannot resume, because its `%s` has been deleted. Submit a new job.",
            job->id.text, err->field);
    TRY(status);

    TRY(reserve(scheduler, devices_of(job->loaded), err));
    job->device_bytes = job->loaded->device_bytes;
    job->host_bytes = job->loaded->host_bytes;
    return live_job_record(job, err);
}

static bnnd_status resume_on_request(job_scheduler *scheduler, const char *id, bnnd_error *err) {
    pthread_mutex_lock(&scheduler->lock);
    const double end = bnnd_seconds() + LEAVING_SECONDS;
    const queue_entry *entry;
    while ((entry = queue_find(&scheduler->queue, id)) && entry->job->ending &&
           bnnd_seconds() < end)
        condition_wait(&scheduler->job_left, &scheduler->lock, end - bnnd_seconds());
    pthread_mutex_unlock(&scheduler->lock);
    if (entry)
        return FAIL(err, BNND_CONFLICT, "job_unfinished",
                    "The job %s has not ended, so there is nothing to resume.", id);

    live_job *job;
    TRY(check_room(scheduler, err));
    TRY(restore_ended(scheduler, id, &job, err));
    const bnnd_status status = reload(scheduler, job, err);
    if (status == BNND_OK)
        enter(scheduler, job);
    else
        live_job_free(job);
    return status;
}

bnnd_status scheduler_resume(job_scheduler *scheduler, const char *id, bnnd_error *err) {
    pthread_mutex_lock(&scheduler->commands);
    const bnnd_status status = resume_on_request(scheduler, id, err);
    pthread_mutex_unlock(&scheduler->commands);
    return status;
}

/* ---- Jobs in the queue ---- */

static bool stop_if_queued(job_scheduler *scheduler, const char *id) {
    pthread_mutex_lock(&scheduler->lock);
    const queue_entry *entry = queue_find(&scheduler->queue, id);
    if (entry && !scheduler->closing)
        entry->job->stop = STOP_CANCEL;
    admit(scheduler);
    pthread_mutex_unlock(&scheduler->lock);
    return entry;
}

/* Only a job that is still entering the queue waits for `commands`, which a resume holds for as
 * long as its table takes to load. */
void scheduler_cancel(job_scheduler *scheduler, const char *id) {
    memory_commit();
    if (stop_if_queued(scheduler, id))
        return;
    pthread_mutex_lock(&scheduler->commands);
    stop_if_queued(scheduler, id);
    pthread_mutex_unlock(&scheduler->commands);
}

/* If the store cannot be written, only a crash in the next moments would undo the cancel. */
bool scheduler_confirm_cancel(job_scheduler *scheduler, const char *id) {
    pthread_mutex_lock(&scheduler->lock);
    const queue_entry *entry = queue_find(&scheduler->queue, id);
    const bool is_confirmed = entry && live_job_confirm_cancel(entry->job);
    pthread_mutex_unlock(&scheduler->lock);

    if (is_confirmed)
        store_flag_unfinished(scheduler->services.store, id, CANCELLED_FLAG, &(bnnd_error){0});
    return is_confirmed;
}

bool scheduler_await(job_scheduler *scheduler, const char *id, double seconds) {
    const double end = bnnd_seconds() + seconds;
    pthread_mutex_lock(&scheduler->lock);
    bool ended;
    for (;;) {
        const queue_entry *entry = queue_find(&scheduler->queue, id);
        ended = !entry || entry->job->unrecorded;
        if (ended || bnnd_seconds() >= end)
            break;
        condition_wait(&scheduler->job_left, &scheduler->lock, end - bnnd_seconds());
    }
    pthread_mutex_unlock(&scheduler->lock);
    return ended;
}

/* A job that left the queue after its document was read has a newer one in the store. */
bnnd_status scheduler_show(job_scheduler *scheduler, const char *id, json_t *document,
                           bnnd_error *err) {
    pthread_mutex_lock(&scheduler->lock);
    const queue_entry *entry = queue_find(&scheduler->queue, id);
    const bnnd_status status = entry ? live_job_show(entry->job, document, err) : BNND_OK;
    pthread_mutex_unlock(&scheduler->lock);
    if (entry)
        return status;

    stored_resource stored;
    const bnnd_status found = store_get(scheduler->services.store, KIND_JOB, id, &stored, err);
    if (found != BNND_OK)
        return found == BNND_NOT_FOUND ? BNND_OK : found;
    const int failed = json_object_update(document, stored.document);
    resource_free(&stored);
    return failed ? FAIL_MEMORY(err) : BNND_OK;
}

/* ---- Opening and closing ---- */

/* Queues a job that an earlier daemon left unfinished. Its tasks resume from their checkpoints. */
static bnnd_status resume_after_restart(job_scheduler *scheduler, const stored_resource *stored,
                                        bnnd_error *err) {
    live_job *job;
    TRY(live_job_restore(&scheduler->services, stored, &job, err));
    const device_list devices = pinned_devices(&scheduler->services, job->request);
    const bnnd_status status = reserve(scheduler, devices, err);
    if (status == BNND_OK)
        queue_add(&scheduler->queue, job, &devices);
    else
        live_job_free(job);
    return status;
}

/* A crash may have come between a job's success and the removal of its tasks' files. */
static bnnd_status take_over(void *context, const stored_resource *stored, bnnd_error *err) {
    job_scheduler *scheduler = context;
    if (has_succeeded(stored))
        worker_remove_tasks(&scheduler->services, stored->id.text,
                            json_object_get(stored->details, "request"));
    return stored->unfinished ? resume_after_restart(scheduler, stored, err) : BNND_OK;
}

bnnd_status scheduler_open(const job_services *services, job_scheduler **out, bnnd_error *err) {
    job_scheduler *scheduler = malloc(sizeof *scheduler);
    if (!scheduler)
        return FAIL_MEMORY(err);
    *scheduler = (job_scheduler){.services = *services,
                                 .commands = PTHREAD_MUTEX_INITIALIZER,
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .job_left = PTHREAD_COND_INITIALIZER};

    const store_range all = {.oldest_first = true};
    if (store_each(services->store, KIND_JOB, &all, take_over, scheduler, err) != BNND_OK) {
        scheduler_close(scheduler);
        return err->status;
    }
    scheduler_admit(scheduler);
    *out = scheduler;
    return BNND_OK;
}

/* A job that is being cancelled is left to finish that. */
void scheduler_stop(job_scheduler *scheduler) {
    pthread_mutex_lock(&scheduler->lock);
    scheduler->closing = true;
    for (const queue_entry *entry = scheduler->queue.first; entry; entry = entry->next)
        if (entry->job->stop == STOP_NONE || entry->job->ending)
            entry->job->stop = STOP_SHUTDOWN;
    pthread_mutex_unlock(&scheduler->lock);
}

void scheduler_close(job_scheduler *scheduler) {
    if (!scheduler)
        return;
    scheduler_stop(scheduler);
    pthread_mutex_lock(&scheduler->lock);
    while (scheduler->threads > 0)
        pthread_cond_wait(&scheduler->job_left, &scheduler->lock);
    pthread_mutex_unlock(&scheduler->lock);
    queue_free(&scheduler->queue);
    free(scheduler);
}
