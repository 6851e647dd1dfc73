/* A step here computes nothing. It reads the tasks' reports, and now and then polls Slurm and
 * submits what can run. The job's kind then merges from the tasks' folders, as it would after a
 * local run. */
#include "server/slurm/executor.h"

#include "server/jobs/runner.h"
#include "server/json/json.h"
#include "server/slurm/dispatch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Each report is a file on a shared disk, so reports are read less often the more tasks there are.
 * Each squeue loads a controller that others share, so Slurm is polled less often the longer ago
 * the last submission was. */
static const double READ_SECONDS = 0.1, READ_SECONDS_PER_TASK = 0.002;
static const double MIN_POLL_SECONDS = 1, MAX_POLL_SECONDS = 30, POLL_BACKOFF = 0.1;
enum { SLEEP_NANOSECONDS = 50000000 };

typedef struct {
    task_dispatch dispatch;
    double read_due, polled_at;
    bnnd_error unreachable; /* why Slurm does not answer, if it does not */
    double output_due;      /* until then, a done task's output may only be slow to show */
    bool lacks_output;      /* some task is done and not yet collected */
    bool is_live;           /* its tasks may be in the queue */
} remote_job;

static bnnd_status choose_device(loaded_job *job, bnnd_names named, bnnd_error *err) {
    const slurm_settings *settings = job->executor->settings;
    if (!settings->spool)
        return FAIL_FIELD(err, "executor",
                          "This daemon has no cluster. Start it with --slurm-spool DIR, or use the "
                          "executor \"local\".");
    if (named.count > 1)
        return FAIL_FIELD(err, "device",
                          "On a cluster each task has one device, which Slurm chooses. Name one "
                          "kind, such as \"cuda\".");

    const char *usual = settings->gpus ? "gpu" : "cpu";
    job->remote_device =
        named.count == 0 || strcmp(named.items[0], "auto") == 0 ? usual : named.items[0];

    /* Only the spelling is checked: the nodes have other devices than this host. */
    if (bnnd_devices_get(job->services->devices, job->remote_device, &(bnnd_device *){0}, err) !=
        BNND_INVALID)
        return BNND_OK;
    return job_blame("device", BNND_INVALID, err);
}

/* ---- Progress ---- */

/* The job's seconds are the sum of its tasks' seconds. */
static job_progress progress(const loaded_job *job) {
    const remote_job *remote = job->executor_state;
    const task_dispatch *dispatch = &remote->dispatch;
    job_progress whole = NO_TASKS;
    const char *phase = "queued";
    double seconds = 0;
    for (int task = dispatch->count - 1; task >= 0; task--) {
        const task_report *report = &dispatch->tasks[task].report;
        job_progress part = report->progress;
        part.computed = report->state == TASK_DONE;
        progress_join(&whole, part, 1.0 / dispatch->count);
        seconds += part.cost.seconds;
        if (!part.computed && report->phase[0])
            phase = report->phase;
    }

    whole.computed &= !remote->lacks_output || bnnd_seconds() > remote->output_due;
    whole.phase = whole.computed ? "assessing" : phase;
    whole.cost.seconds = seconds;
    whole.saved = true;
    /* The tasks' folders, which the merge reads, may be ahead of their last reports. */
    whole.evaluations = MAX(whole.evaluations, runner_progress(job).evaluations);
    return whole;
}

static json_t *describe(const loaded_job *job, bnnd_notes *warnings) {
    const remote_job *remote = job->executor_state;
    const task_dispatch *dispatch = &remote->dispatch;
    if (remote->unreachable.status != BNND_OK)
        bnnd_notes_add(warnings, "slurm_unreachable", "%.500s %s", remote->unreachable.message,
                       remote->is_live ? "Tasks that are running go on, and it is asked again."
                                       : "Tasks stop by themselves, as the spool tells them to.");

    int running = 0, done = 0;
    const char *reason = NULL;
    for (const watched_task *task = dispatch->tasks; task < dispatch->tasks + dispatch->count;
         task++) {
        const bool is_queued = task->report.state != TASK_DONE && is_in_queue(task);
        done += task->report.state == TASK_DONE;
        running += is_queued && task->entry.is_running;
        if (is_queued && !task->entry.is_running && task->entry.reason[0] && !reason)
            reason = task->entry.reason;
    }

    /* clang-format off */
    return json_pack("{s{so si si si so}}", "slurm",
        "array", dispatch->latest_array ? json_integer(dispatch->latest_array) : json_null(),
        "tasks", dispatch->count,
        "running", running,
        "done", done,
        "reason", json_of_string(reason));
    /* clang-format on */
}

/* ---- Running ---- */

static bnnd_status open_job(loaded_job *job, bnnd_error *err) {
    const slurm_settings *settings = job->executor->settings;
    remote_job *remote = calloc(1, sizeof *remote);
    job->executor_state = remote;
    if (!remote)
        return FAIL_MEMORY(err);

    job->tasks_folder = spool_of_job(settings, job->id.text);
    TRY(folder_make(job->home.text, err));
    TRY(spool_write_job(job, err));

    const slurm_job submitted = {
        .settings = settings,
        .id = job->id.text,
        .folder = job->tasks_folder.text,
        .cpus = job->task_threads ? MIN(job->task_threads, settings->cpus) : settings->cpus,
        .needs_gpu = job_is_for_gpus(job),
        .context = {.stop = job->stop, .lock = -1},
    };
    TRY(dispatch_open(&submitted, job->task_count, &remote->dispatch, err));
    remote->is_live = true;
    return job->kind->begin ? job->kind->begin(job, err) : BNND_OK;
}

/* Collects the tasks that are done, and fails the job if a node has refused one. */
static bnnd_status act_on_reports(loaded_job *job, bnnd_error *err) {
    remote_job *remote = job->executor_state;
    int done = 0;
    remote->lacks_output = false;
    for (int task = 0; task < job->task_count; task++) {
        const task_report *report = &remote->dispatch.tasks[task].report;
        const bnnd_error *why = &report->failure;
        if (report->state == TASK_REFUSED) {
            bnnd_error_set(err, BNND_CONFLICT, why->code ? why->code : "task_failed", why->field,
                           NULL, 0, "The node that got task %d refused it. %s", task, why->message);
            return BNND_CONFLICT;
        }

        if (report->state != TASK_DONE)
            continue;
        const bnnd_status status = runner_collect_task(job, task, err);
        if (status == BNND_DAMAGED || status == BNND_NOT_FOUND)
            report_discard(job->tasks_folder.text, task);
        TRY(status);

        done++;
        remote->lacks_output |= job->kind->collect && !job->tasks[task].is_collected;
    }

    if (done < job->task_count || remote->output_due == 0)
        remote->output_due = bnnd_seconds() + VISIBLE_WITHIN_SECONDS;
    return BNND_OK;
}

static bool is_poll_due(const remote_job *remote) {
    const double now = bnnd_seconds(), age = now - remote->dispatch.submitted_at;
    const double pause = dispatch_is_urgent(&remote->dispatch) ? 0 : POLL_BACKOFF * age;
    return now >= remote->polled_at + CLAMP(pause, MIN_POLL_SECONDS, MAX_POLL_SECONDS);
}

static bnnd_status poll_slurm(remote_job *remote, bnnd_error *err) {
    const bnnd_status status = dispatch_poll(&remote->dispatch, &remote->unreachable, err);
    remote->polled_at = bnnd_seconds();
    if (*remote->dispatch.job.context.stop)
        remote->unreachable.status = BNND_OK;

    if (status == BNND_OK || strcmp(err->code, COMMAND_STOPPED) == 0)
        return BNND_OK;
    if (strcmp(err->code, SLURM_FAILED) != 0)
        return status;
    return FAIL(err, status, SLURM_FAILED,
                "%s Check the cluster and the daemon's --slurm flags, and then resume the job.",
                err->message);
}

static bnnd_status step(loaded_job *job, bnnd_error *err) {
    remote_job *remote = job->executor_state;
    if (bnnd_seconds() < remote->read_due) {
        nanosleep(&(struct timespec){.tv_nsec = SLEEP_NANOSECONDS}, NULL);
        return BNND_OK;
    }

    TRY(dispatch_read_reports(&remote->dispatch, err));
    TRY(act_on_reports(job, err));
    if (!progress(job).computed && is_poll_due(remote)) {
        TRY(poll_slurm(remote, err));
        TRY(act_on_reports(job, err));
    }

    remote->read_due = bnnd_seconds() + READ_SECONDS + READ_SECONDS_PER_TASK * job->task_count;
    return BNND_OK;
}

/* There is nothing to do: the tasks write their own checkpoints, and keep running while the daemon
 * is down. */
static bnnd_status save(loaded_job *job, bnnd_error *err) {
    (void)job;
    (void)err;
    return BNND_OK;
}

/* ---- Ending ---- */

static bnnd_status finish(loaded_job *job, job_output *out, bnnd_error *err) {
    remote_job *remote = job->executor_state;
    const bool reported_done = progress(job).computed;
    remote->is_live = false;
    remote->unreachable.status =
        reported_done ? BNND_OK : dispatch_cancel(&remote->dispatch, true, &remote->unreachable);

    /* The last reports may have come in while the tasks were being stopped. */
    const bnnd_status status = job->kind->merge(job, progress(job).computed, out, err);
    const bool lacks_output = status == BNND_OK ? !out->is_whole : status == BNND_DAMAGED;
    if (!reported_done || !lacks_output || *job->stop == STOP_CANCEL)
        return status;

    /* The tasks reported success, but their output is incomplete. Without their reports they are
     * submitted again when the job is resumed. */
    for (int task = 0; task < job->task_count; task++)
        report_discard(job->tasks_folder.text, task);
    spool_set_stopped(job->tasks_folder.text, true, err);
    return FAIL(err, BNND_DAMAGED, "damaged",
                "Some of what the tasks left in %s is damaged or missing. Check the disk; resuming "
                "the job computes that again.",
                job->tasks_folder.text);
}

/* Ends the tasks of a job that has failed, but not those of a daemon that is only stopping. */
static void close_job(loaded_job *job) {
    remote_job *remote = job->executor_state;
    runner_close(job);
    if (!remote)
        return;

    if (remote->is_live && *job->stop != STOP_SHUTDOWN)
        dispatch_cancel(&remote->dispatch, false, &remote->unreachable);
    dispatch_free(&remote->dispatch);
    free(remote);
}

/* This also works for a daemon that was restarted without a spool. */
static void abandon(const void *settings, const char *id) {
    bnnd_error ignored;
    const file_path folder = spool_of_job(settings, id);
    slurm_job job = {.id = id, .folder = folder.text, .context.lock = -1};
    spool_set_stopped(folder.text, true, &ignored);
    slurm_recall_cluster(&job);
    slurm_cancel(&job, &ignored);
}

static void remove_tasks(const void *settings, const char *id) {
    folder_remove(spool_of_job(settings, id).text);
}

job_executor slurm_executor(const slurm_settings *settings) {
    return (job_executor){
        .open = open_job,
        .step = step,
        .progress = progress,
        .save = save,
        .finish = finish,
        .close = close_job,
        .is_remote = true,
        .settings = settings,
        .choose_device = choose_device,
        .describe = describe,
        .abandon = abandon,
        .remove_tasks = remove_tasks,
    };
}
