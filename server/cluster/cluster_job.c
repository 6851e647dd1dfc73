/* Where a local job's step computes, this one's listens to the tasks' reports, and now and then
 * has a round with Slurm. The job's own kind then concludes from the tasks' folders, as it would
 * from those of a local run. */
#include "server/cluster/cluster_job.h"

#include "server/cluster/dispatch.h"
#include "server/formats/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Each report is a file on a shared disk, and each squeue loads a controller that others share. So
 * the first slows with the number of tasks, and the second with the time since a submission. */
static const double LISTEN_SECONDS = 0.1, LISTEN_SECONDS_A_TASK = 0.002;
static const double LEAST_ROUND_SECONDS = 1, MOST_ROUND_SECONDS = 30, ROUND_SHARE = 0.1;
enum { NAP_NANOSECONDS = 50000000 };

struct cluster_job {
    task_dispatch dispatch;
    double listen_due, round_at;
    bnnd_error silence; /* why Slurm does not answer */
    bool is_live;       /* its tasks may be in the queue */
    bool is_concluded;
};

bnnd_status cluster_choose_device(const job_services *services, bnnd_names named, const char **out,
                                  bnnd_error *err) {
    if (!services->cluster || !services->cluster->spool)
        return FAIL_FIELD(err, "executor",
                          "This daemon has no cluster. Start it with --slurm-spool DIR, or use the "
                          "executor \"local\".");
    if (named.count > 1)
        return FAIL_FIELD(err, "device",
                          "On a cluster each task has one device, which Slurm chooses. Name one "
                          "kind, such as \"cuda\".");
    const char *usual = services->cluster->gpus ? "gpu" : "cpu";
    *out = named.count == 0 || strcmp(named.items[0], "auto") == 0 ? usual : named.items[0];
    /* Only the spelling is checked: the nodes have other devices than this host. */
    if (bnnd_devices_get(services->devices, *out, &(bnnd_device *){0}, err) != BNND_INVALID)
        return BNND_OK;
    return work_blame("device", BNND_INVALID, err);
}

/* ---- Looking ---- */

static job_progress see(const job_work *work, bnnd_notes *warnings) {
    const struct cluster_job *cluster = work->cluster;
    const task_dispatch *dispatch = &cluster->dispatch;
    const job_progress own = work->kind->course.see(work, warnings);
    job_progress whole = NO_PARTS;
    const char *phase = "queued";
    double seconds = 0;
    for (int task = dispatch->count - 1; task >= 0; task--) {
        const task_report *report = &dispatch->tasks[task].report;
        job_progress part = report->progress;
        part.computed = report->state == TASK_DONE;
        progress_join(&whole, part, 1.0 / dispatch->count);
        seconds += part.cost.seconds;
        if (!part.computed && report->phase[0]) phase = report->phase;
    }
    whole.phase = whole.computed ? "assessing" : phase;
    whole.cost.seconds = seconds;
    whole.saved = true;
    if (cluster->is_concluded) whole.evaluations = MAX(whole.evaluations, own.evaluations);
    if (cluster->silence.status != BNND_OK)
        bnnd_notes_add(warnings, "slurm_unreachable", "%.500s %s", cluster->silence.message,
                       cluster->is_live ? "Tasks that are running go on, and it is asked again."
                                        : "Tasks stop by themselves, as the spool tells them to.");
    return whole;
}

static bnnd_status tell_news(job_work *work, bnnd_error *err) {
    const task_dispatch *dispatch = &work->cluster->dispatch;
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
    json_t *array = dispatch->latest_array ? json_integer(dispatch->latest_array) : json_null();
    return json_put(work->news, "slurm",
                    json_pack("{so si si si so}", "array", array, "tasks", dispatch->count,
                              "running", running, "done", done, "reason", json_of_string(reason)),
                    err);
}

/* ---- Running ---- */

static bnnd_status open_job(job_work *work, bnnd_error *err) {
    const cluster_settings *settings = work->services->cluster;
    struct cluster_job *cluster = work->cluster = calloc(1, sizeof *cluster);
    if (!cluster) return FAIL_MEMORY(err);
    TRY(folder_make(work->place.home.text, err));
    TRY(spool_write_job(work, err));
    const slurm_job job = {.settings = settings,
                           .id = work->place.id.text,
                           .folder = work->tasks.text,
                           .cpus = work->task_threads ? MIN(work->task_threads, settings->cpus)
                                                      : settings->cpus,
                           .needs_gpu = work_is_for_gpus(work),
                           .context = {work->place.stop, -1}};
    TRY(dispatch_open(&job, work->task_count, &cluster->dispatch, err));
    cluster->is_live = true;
    TRY(work->kind->course.open(work, err));
    return tell_news(work, err);
}

static bnnd_status act_on_reports(job_work *work, bnnd_error *err) {
    struct cluster_job *cluster = work->cluster;
    for (int task = 0; task < work->task_count; task++) {
        const task_report *report = &cluster->dispatch.tasks[task].report;
        const bnnd_error *why = &report->failure;
        if (report->state == TASK_REFUSED) {
            bnnd_error_set(err, BNND_CONFLICT, why->code ? why->code : "task_failed", why->field,
                           NULL, 0, "The node that got task %d refused it. %s", task, why->message);
            return BNND_CONFLICT;
        }
        if (report->state != TASK_DONE || !work->kind->collect) continue;
        const bnnd_status status = work->kind->collect(work, task, err);
        if (status == BNND_DAMAGED) report_discard(work->tasks.text, task);
        TRY(status);
    }
    return tell_news(work, err);
}

static bool is_round_due(const struct cluster_job *cluster) {
    const double now = bnnd_seconds(), age = now - cluster->dispatch.submitted_at;
    const double pause = dispatch_is_urgent(&cluster->dispatch) ? 0 : ROUND_SHARE * age;
    return now >= cluster->round_at + CLAMP(pause, LEAST_ROUND_SECONDS, MOST_ROUND_SECONDS);
}

static bnnd_status have_round(struct cluster_job *cluster, bnnd_error *err) {
    const bnnd_status status = dispatch_round(&cluster->dispatch, &cluster->silence, err);
    cluster->round_at = bnnd_seconds();
    if (*cluster->dispatch.job.context.stop) cluster->silence.status = BNND_OK;
    if (status == BNND_OK || strcmp(err->code, COMMAND_STOPPED) == 0) return BNND_OK;
    if (strcmp(err->code, SLURM_FAILED) != 0) return status;
    return FAIL(err, status, SLURM_FAILED,
                "%s Check the cluster and the daemon's --slurm flags, and then resume the job.",
                err->message);
}

static bnnd_status step(job_work *work, bnnd_error *err) {
    struct cluster_job *cluster = work->cluster;
    if (bnnd_seconds() < cluster->listen_due) {
        nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
        return BNND_OK;
    }
    TRY(dispatch_listen(&cluster->dispatch, err));
    TRY(act_on_reports(work, err));
    if (!see(work, NULL).computed && is_round_due(cluster)) TRY(have_round(cluster, err));
    cluster->listen_due =
        bnnd_seconds() + LISTEN_SECONDS + LISTEN_SECONDS_A_TASK * work->task_count;
    return tell_news(work, err);
}

/* The tasks save themselves, and go on while the daemon is away. */
static bnnd_status save(job_work *work, bnnd_error *err) {
    (void)work, (void)err;
    return BNND_OK;
}

/* ---- Ending ---- */

static bnnd_status conclude(job_work *work, made_fit *out, bnnd_error *err) {
    struct cluster_job *cluster = work->cluster;
    const bool reported_done = see(work, NULL).computed;
    cluster->is_live = false;
    cluster->silence.status =
        reported_done ? BNND_OK : dispatch_halt(&cluster->dispatch, true, &cluster->silence);
    TRY(tell_news(work, err));
    const bnnd_status status = work->kind->course.conclude(work, out, err);
    cluster->is_concluded = status == BNND_OK;
    const bool is_whole = status == BNND_OK && work->kind->course.see(work, NULL).computed;
    if (!reported_done || is_whole || (status != BNND_OK && status != BNND_DAMAGED)) return status;
    for (int task = 0; task < work->task_count; task++) report_discard(work->tasks.text, task);
    spool_set_stopped(work->tasks.text, true, err);
    return FAIL(err, BNND_DAMAGED, "damaged",
                "Some of what the tasks left in %s is damaged or missing. Check the disk; resuming "
                "the job computes that again.",
                work->tasks.text);
}

void cluster_job_close(job_work *work) {
    struct cluster_job *cluster = work->cluster;
    if (!cluster) return;
    if (cluster->is_live && *work->place.stop != STOP_SHUTDOWN)
        dispatch_halt(&cluster->dispatch, false, &cluster->silence);
    dispatch_free(&cluster->dispatch);
    free(cluster);
}

void cluster_job_abandon(const job_services *services, const char *id, const json_t *request) {
    if (!request_is_for_cluster(request)) return;
    bnnd_error unheard;
    spool_set_stopped(spool_of_job(services->cluster, id).text, true, &unheard);
    slurm_cancel(&(slurm_job){.id = id, .context.lock = -1}, &unheard);
}

const job_course cluster_course = {open_job, step, see, save, conclude};
