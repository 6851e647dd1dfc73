/* Takes one job through its fitting, turn by turn, and keeps its document up to date. */
#include "server/jobs/worker.h"

#include "server/formats/json.h"
#include "server/jobs/ending.h"

#include <unistd.h>

/* A turn lasts at least this long, so that a job of many tiny slices needs few turns. */
static const double TURN_SECONDS = 0.02;

static file_path folder_of(const live_job *job) {
    return store_folder(job->services->store, KIND_JOB, job->id.text);
}

static void show_progress(job_worker *worker) {
    const fitting_progress now = fitting_see(worker->fitting);
    bnnd_notes warnings;
    fitting_warnings(worker->fitting, &warnings);
    json_t *progress = job_progress_json(now.phase, now.fraction, fitting_eta(worker->fitting));
    job_amend(worker->job, json_pack("{so so so}", "progress", progress, "stats",
                                     job_stats_json(&now), "warnings", json_of_notes(&warnings)));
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

static void show_running(live_job *job) {
    const bool is_first_start = !json_is_string(json_object_get(job->document, "started"));
    job_amend(job, json_pack("{ss so*}", "state", "running", "started",
                             is_first_start ? json_of_time(unix_time_now()) : NULL));
}

static bnnd_status open_fitting(job_worker *worker, bnnd_error *err) {
    live_job *job = worker->job;
    const file_path folder = folder_of(job);
    if (job->stop == STOP_CANCEL && access(folder.text, F_OK) != 0) return BNND_OK; /* never ran */
    if (job->recovered) TRY(count_restart(job, err));
    show_running(job);
    if (!job->inputs) TRY(inputs_load(job->services, job->request, &job->inputs, err));
    fitting_spec spec = job->inputs->fitting;
    spec.folder = folder;
    spec.checkpoint_early = job->recovered;
    TRY(fitting_open(&spec, &worker->fitting, err));
    show_progress(worker);
    return BNND_OK;
}

job_worker worker_start(live_job *job) {
    job_worker worker = {.job = job};
    worker.failure.status = open_fitting(&worker, &worker.failure);
    return worker;
}

/* ---- Turns ---- */

static bnnd_status compute(job_worker *worker, bnnd_error *err) {
    const double end = bnnd_seconds() + TURN_SECONDS;
    do TRY(fitting_step(worker->fitting, err));
    while (!fitting_is_sampled(worker->fitting) && bnnd_seconds() < end);
    return BNND_OK;
}

/* A checkpoint shows that the job gets on, whatever stopped the daemon. */
static bnnd_status clear_strikes(job_worker *worker, bnnd_error *err) {
    if (worker->job->strikes == 0 || !task_has_saved(fitting_task(worker->fitting))) return BNND_OK;
    worker->job->strikes = 0;
    return job_record(worker->job, NULL, true, err);
}

bool worker_take_turn(job_worker *worker, turn_line *turns) {
    bnnd_error *err = &worker->failure;
    turn mine;
    if (err->status != BNND_OK || !worker->fitting || fitting_is_sampled(worker->fitting) ||
        !turns_take(turns, &mine, &worker->job->stop))
        return false;
    err->status = compute(worker, err);
    turns_yield(turns, &mine);
    show_progress(worker);
    if (err->status == BNND_OK) err->status = clear_strikes(worker, err);
    return err->status == BNND_OK;
}

/* ---- Finishing ---- */

/* Should any of this fail, the job continues from its checkpoint before. */
static void suspend(job_worker *worker) {
    if (worker->fitting) task_checkpoint(fitting_task(worker->fitting), &worker->failure);
    fitting_close(worker->fitting);
    worker->job->strikes = 0;
    job_record(worker->job, NULL, true, &worker->failure);
}

static bnnd_status write_fit(job_worker *worker, job_ending *ending, bnnd_error *err) {
    if (!worker->fitting) return BNND_OK;
    if (!fitting_is_sampled(worker->fitting))
        TRY(task_checkpoint(fitting_task(worker->fitting), err)); /* to resume from */
    if (!fitting_has_draws(worker->fitting) && ending->state == JOB_CANCELLED) return BNND_OK;

    resource_store *store = worker->job->services->store;
    ending->fit = store_new_id(KIND_FIT);
    TRY(folder_make(store_folder(store, KIND_FIT, ending->fit.text).text, err));
    TRY(fitting_conclude(worker->fitting, fit_stored_path(store, ending->fit.text).text,
                         &ending->description, err));
    show_progress(worker);
    return BNND_OK;
}

void worker_finish(job_worker *worker) {
    live_job *job = worker->job;
    if (worker->failure.status == BNND_OK && job->stop == STOP_SHUTDOWN) {
        suspend(worker);
        return;
    }
    const bool sampled = worker->fitting && fitting_is_sampled(worker->fitting);
    job_ending ending = {.state =
                             job->stop == STOP_CANCEL && !sampled ? JOB_CANCELLED : JOB_SUCCEEDED,
                         .failure = worker->failure};
    if (ending.failure.status == BNND_OK)
        ending.failure.status = write_fit(worker, &ending, &ending.failure);

    /* Whoever sees the job end finds its memory free. */
    fitting_close(worker->fitting);
    inputs_free(job->inputs);
    job->inputs = NULL;
    job_end(job, &ending);
    if (ending.state == JOB_SUCCEEDED) folder_remove(folder_of(job).text);
}
