/* Takes one job through its work, turn by turn, and keeps its document up to date. */
#include "server/jobs/worker.h"

#include "server/cluster/cluster_job.h"
#include "server/formats/json.h"
#include "server/jobs/ending.h"

#include <malloc.h>
#include <unistd.h>

/* A turn lasts at least this long, so that a job of many tiny slices needs few turns. */
static const double TURN_SECONDS = 0.02;
static const double QUOTA_SECONDS = 0.2; /* between two looks at the quota */

static file_path folder_of(const live_job *job) {
    return store_folder(job->services->store, KIND_JOB, job->id.text);
}

static job_progress progress_of(const job_worker *worker) {
    return worker->work->course->see(worker->work, NULL);
}

static bnnd_status show_progress(job_worker *worker, bnnd_error *err) {
    bnnd_notes warnings;
    const job_progress now = worker->work->course->see(worker->work, &warnings);
    TRY(job_amend(worker->job, json_deep_copy(worker->work->news), err));
    json_t *progress = job_progress_json(now.phase, now.fraction, pace_eta(worker->pace, now));
    return job_amend(worker->job,
                     json_pack("{so so so}", "progress", progress, "stats",
                               progress_stats_json(&now), "warnings", json_of_notes(&warnings)),
                     err);
}

/* ---- Starting ---- */

/* The strike is on the disk before the job does anything that could crash. */
static bnnd_status count_restart(live_job *job, bnnd_error *err) {
    if (job->strikes >= BNND_MAX_JOB_STRIKES)
        return FAIL(err, BNND_INTERNAL, "keeps_crashing",
                    "The daemon died %d times in a row while this job ran, and the job got no "
                    "further. Look in the system's log for the cause, such as lack of memory, and "
                    "then resume the job or submit a smaller one.",
                    job->strikes);
    job->strikes++;
    return job_record(job, NULL, true, err);
}

static bnnd_status show_running(live_job *job, bnnd_error *err) {
    if (!json_is_string(json_object_get(job->document, "started")))
        TRY(job_amend(job, json_pack("{so}", "started", json_of_time(unix_time_now())), err));
    return job_amend(job, json_pack("{ss}", "state", "running"), err);
}

static bnnd_status open_work(job_worker *worker, bnnd_error *err) {
    live_job *job = worker->job;
    const file_path folder = folder_of(job);
    if (job->stop == STOP_CANCEL && access(folder.text, F_OK) != 0) return BNND_OK; /* never ran */
    if (job->recovered) TRY(count_restart(job, err));
    TRY(show_running(job, err));
    if (!job->work) TRY(work_load(job->services, job->request, &job->work, err));
    TRY(work_open(job->work, &(job_place){job->id, folder, &job->stop, job->recovered}, err));
    worker->work = job->work;
    worker->pace = pace_from(progress_of(worker));
    return show_progress(worker, err);
}

job_worker worker_start(live_job *job) {
    job_worker worker = {.job = job};
    worker.failure.status = open_work(&worker, &worker.failure);
    return worker;
}

/* ---- Turns ---- */

static bnnd_status compute(job_worker *worker, bnnd_error *err) {
    const double end = bnnd_seconds() + TURN_SECONDS;
    do TRY(worker->work->course->step(worker->work, err));
    while (!progress_of(worker).computed && !worker->job->stop && bnnd_seconds() < end);
    return BNND_OK;
}

/* A checkpoint shows that the job gets on, whatever stopped the daemon. */
static bnnd_status clear_strikes(job_worker *worker, bnnd_error *err) {
    if (worker->job->strikes == 0 || !progress_of(worker).saved) return BNND_OK;
    worker->job->strikes = 0;
    return job_record(worker->job, NULL, true, err);
}

/* What it has computed is saved, so that it goes on from there once there is room. */
static bnnd_status check_quota(job_worker *worker, bnnd_error *err) {
    const bool is_due = bnnd_seconds() >= worker->quota_due || progress_of(worker).computed;
    if (!is_due) return BNND_OK;
    worker->quota_due = bnnd_seconds() + QUOTA_SECONDS;
    const bnnd_status status = store_check_quota(worker->job->services->store, 0, err);
    if (status == BNND_NO_DISK) worker->work->course->save(worker->work, &(bnnd_error){0});
    return status;
}

bool worker_take_turn(job_worker *worker, turn_line *const *lines, int count) {
    bnnd_error *err = &worker->failure;
    if (err->status != BNND_OK || !worker->work || progress_of(worker).computed) return false;
    turn mine[BNND_MAX_JOB_DEVICES];
    int taken = 0;
    while (taken < count && turns_take(lines[taken], &mine[taken], &worker->job->stop)) taken++;
    const bool is_stopped = worker->job->stop;
    if (!is_stopped) err->status = compute(worker, err);
    while (taken-- > 0) turns_yield(lines[taken], &mine[taken]);
    if (is_stopped) return false;
    show_progress(worker, &(bnnd_error){0}); /* the next turn will do */
    if (err->status == BNND_OK) err->status = clear_strikes(worker, err);
    if (err->status == BNND_OK) err->status = check_quota(worker, err);
    return err->status == BNND_OK;
}

/* ---- Finishing ---- */

/* Should any of this fail, the job continues from its checkpoint before. */
static void suspend(job_worker *worker) {
    if (worker->work) worker->work->course->save(worker->work, &worker->failure);
    worker->job->strikes = 0;
    job_record(worker->job, NULL, true, &worker->failure);
}

void worker_finish(job_worker *worker) {
    live_job *job = worker->job;
    job_work *work = worker->work;
    if (worker->failure.status == BNND_OK && job->stop == STOP_SHUTDOWN) {
        suspend(worker);
        return;
    }
    const bool cut_short = job->stop == STOP_CANCEL && !(work && progress_of(worker).computed);
    job_ending ending = {cut_short ? JOB_CANCELLED : JOB_SUCCEEDED, .failure = worker->failure};
    if (work && ending.failure.status == BNND_OK) {
        ending.failure.status = work->course->conclude(work, &ending.fit, &ending.failure);
        if (ending.failure.status == BNND_OK)
            ending.failure.status = show_progress(worker, &ending.failure);
    }
    if (!work && job->recovered) cluster_job_abandon(job->services, job->id.text, job->request);
    const file_path tasks = work ? work->tasks : (file_path){""};

    /* Whoever sees the job end finds its memory free. */
    work_free(job->work);
    job->work = NULL;
    malloc_trim(0);
    job_end(job, &ending);
    if (ending.state == JOB_SUCCEEDED) folder_remove(tasks.text);
}
