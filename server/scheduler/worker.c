/* Runs one job through its executor, a time slice at a time, and keeps its status up to date. */
#include "server/scheduler/worker.h"

#include "server/base/timestamp.h"
#include "server/jobs/runner.h"

#include <malloc.h>
#include <string.h>
#include <unistd.h>

/* A job keeps its devices for at least this long, so that many tiny steps need little locking. */
static const double MIN_LOCK_SECONDS = 0.02;
static const double QUOTA_SECONDS = 0.2; /* between two checks of the quota */

static file_path folder_of(const live_job *job) {
    return store_folder(job->services->store, KIND_JOB, job->id.text);
}

static job_progress progress_of(const job_worker *worker) {
    return worker->loaded->executor->progress(worker->loaded);
}

static bnnd_status show_progress(job_worker *worker, bnnd_error *err) {
    job_status status = worker->job->status;
    status.progress = progress_of(worker);
    status.eta_seconds = pace_eta(worker->pace, status.progress);
    snprintf(status.phase, sizeof status.phase, "%s", status.progress.phase);
    return live_job_update(worker->job, &status, job_describe(worker->loaded), err);
}

/* ---- Starting ---- */

/* Counts a restart in the store before the job does anything that could crash the daemon again. */
static bnnd_status count_restart(live_job *job, bnnd_error *err) {
    if (job->crash_count >= BNND_MAX_JOB_STRIKES)
        return FAIL(err, BNND_INTERNAL, "keeps_crashing",
                    "The daemon died %d times in a row while this job ran, and the job got no "
                    "further. Look in the system's log for the cause, such as lack of memory, and "
                    "then resume the job or submit a smaller one.",
                    job->crash_count);
    job->crash_count++;
    return live_job_record(job, err);
}

static bnnd_status show_running(live_job *job, bnnd_error *err) {
    job_status status = job->status;
    status.state = JOB_RUNNING;
    if (!job->has_started)
        status.started = unix_time_now();
    return live_job_update(job, &status, json_object(), err);
}

static bnnd_status open_job(job_worker *worker, bnnd_error *err) {
    live_job *job = worker->job;
    const file_path folder = folder_of(job);
    if (job->stop == STOP_CANCEL && access(folder.text, F_OK) != 0)
        return BNND_OK; /* never ran */
    if (job->recovered)
        TRY(count_restart(job, err));
    TRY(show_running(job, err));

    TRY(live_job_load(job, err));
    job->loaded->id = job->id;
    job->loaded->home = folder;
    job->loaded->stop = &job->stop;
    job->loaded->after_crash = job->recovered;
    TRY(job->loaded->executor->open(job->loaded, err));

    worker->loaded = job->loaded;
    worker->pace = pace_from(progress_of(worker));
    return show_progress(worker, err);
}

job_worker worker_start(live_job *job) {
    job_worker worker = {.job = job};
    worker.failure.status = open_job(&worker, &worker.failure);
    return worker;
}

/* ---- Computing ---- */

/* It ends at a new phase, so that this is shown before its first step, which may be long. */
static bnnd_status compute(job_worker *worker, bnnd_error *err) {
    char phase[sizeof worker->job->status.phase];
    snprintf(phase, sizeof phase, "%s", progress_of(worker).phase);
    const double end = bnnd_seconds() + MIN_LOCK_SECONDS;
    do
        TRY(worker->loaded->executor->step(worker->loaded, err));
    while (!progress_of(worker).computed && !worker->job->stop && bnnd_seconds() < end &&
           strcmp(progress_of(worker).phase, phase) == 0);
    return BNND_OK;
}

/* A new checkpoint shows that the job makes progress, whatever it was that stopped the daemon. */
static bnnd_status reset_crash_count(job_worker *worker, bnnd_error *err) {
    if (worker->job->crash_count == 0 || !progress_of(worker).saved)
        return BNND_OK;
    worker->job->crash_count = 0;
    return live_job_record(worker->job, err);
}

/* Fails a job whose data folder is over its quota. It saves first, so that it can resume once there
 * is room. */
static bnnd_status check_quota(job_worker *worker, bnnd_error *err) {
    const bool is_due = bnnd_seconds() >= worker->quota_due || progress_of(worker).computed;
    if (!is_due)
        return BNND_OK;
    worker->quota_due = bnnd_seconds() + QUOTA_SECONDS;
    const bnnd_status status = store_check_quota(worker->job->services->store, 0, err);
    if (status == BNND_NO_DISK)
        worker->loaded->executor->save(worker->loaded, &(bnnd_error){0});
    return status;
}

bool worker_step(job_worker *worker, fifo_lock *const *locks, int count) {
    bnnd_error *err = &worker->failure;
    if (err->status != BNND_OK || !worker->loaded || progress_of(worker).computed)
        return false;

    fifo_waiter waiters[BNND_MAX_JOB_DEVICES];
    int taken = 0;
    while (taken < count && fifo_lock_acquire(locks[taken], &waiters[taken], &worker->job->stop))
        taken++;
    const bool is_stopped = worker->job->stop;
    if (!is_stopped)
        err->status = compute(worker, err);
    while (taken-- > 0)
        fifo_lock_release(locks[taken], &waiters[taken]);
    if (is_stopped)
        return false;

    memory_settle(&worker->job->memory);
    show_progress(worker, &(bnnd_error){0}); /* if this fails, the next step tries again */
    if (err->status == BNND_OK)
        err->status = reset_crash_count(worker, err);
    if (err->status == BNND_OK)
        err->status = check_quota(worker, err);
    return err->status == BNND_OK;
}

/* ---- Finishing ---- */

/* Saves a job at a shutdown. Should that fail, the job resumes from its previous checkpoint. */
static void suspend(job_worker *worker) {
    if (worker->loaded)
        worker->loaded->executor->save(worker->loaded, &worker->failure);
    worker->job->crash_count = 0;
    live_job_record(worker->job, &worker->failure);
}

void worker_remove_tasks(const job_services *services, const char *id, const json_t *request) {
    const file_path home = store_folder(services->store, KIND_JOB, id);
    folder_remove(local_tasks_folder(pinned_kind(request), home).text);

    const job_executor *executor = pinned_executor(services, request);
    if (executor->is_remote)
        executor->remove_tasks(executor->settings, id);
}

void worker_finish(job_worker *worker) {
    live_job *job = worker->job;
    loaded_job *loaded = worker->loaded;
    if (worker->failure.status == BNND_OK && job->stop == STOP_SHUTDOWN) {
        suspend(worker);
        return;
    }

    bnnd_error *err = &worker->failure;
    job_output output = {0};
    if (loaded && err->status == BNND_OK) {
        err->status = loaded->executor->finish(loaded, &output, err);
        if (err->status == BNND_OK)
            err->status = show_progress(worker, err);
    }

    const bool cut_short = job->stop == STOP_CANCEL && !output.is_whole;
    const job_executor *executor = pinned_executor(job->services, job->request);
    if (!loaded && job->recovered && executor->is_remote)
        executor->abandon(executor->settings, job->id.text);

    if (err->status == BNND_NO_MEMORY)
        memory_check(job->services->memory, "job", job->memory.refused, err);

    /* Whoever sees the job end finds its memory free. */
    job_free(job->loaded);
    job->loaded = NULL;
    malloc_trim(0);
    memory_close(&job->memory);
    if (live_job_end(job, cut_short ? JOB_CANCELLED : JOB_SUCCEEDED, *err, output) == JOB_SUCCEEDED)
        worker_remove_tasks(job->services, job->id.text, job->request);
}
