/* The queue is read before the reports, so the report of a task that has left the queue is final,
 * unless the file system is slow to show it.
 *
 * The job's folder is locked from reading the queue until submitting, and sbatch inherits the lock.
 * So even an sbatch that outlives its daemon has ended before the next daemon reads the queue, and
 * no task is submitted twice. */
#include "server/slurm/dispatch.h"

#include "server/json/json.h"
#include "server/json/log.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* How long to wait for cancelled tasks. Slurm's usual KillWait is 30 s. */
static const double CANCEL_WAIT_SECONDS = 45;
enum { CANCEL_POLL_NANOSECONDS = 500000000, LOG_TAIL_BYTES = 240 };

static file_path submissions_path(const task_dispatch *dispatch) {
    return path_join(dispatch->job.folder, "submissions");
}

/* ---- Opening ---- */

/* Forgets the failures and the counts of submissions from before the job was stopped. */
static bnnd_status reset_retries(task_dispatch *dispatch, bnnd_error *err) {
    for (int task = 0; task < dispatch->count; task++)
        if (dispatch->tasks[task].report.state >= TASK_FAILED)
            report_discard(dispatch->job.folder, task);
    unlink(submissions_path(dispatch).text);
    TRY(spool_set_stopped(dispatch->job.folder, false, err));
    return dispatch_read_reports(dispatch, err);
}

bnnd_status dispatch_open(const slurm_job *job, int count, task_dispatch *out, bnnd_error *err) {
    *out = (task_dispatch){.job = *job,
                           .count = count,
                           .tasks = calloc((size_t)count, sizeof *out->tasks),
                           .submissions = calloc((size_t)count, sizeof *out->submissions),
                           .submitted_at = bnnd_seconds()};
    if (!out->tasks || !out->submissions)
        return FAIL_MEMORY(err);

    for (int task = 0; task < count; task++)
        out->tasks[task].stages_at_submission = -1;

    slurm_recall_cluster(&out->job);
    TRY(slurm_prepare(job, err));
    TRY(dispatch_read_reports(out, err));
    if (spool_is_stopped(job->folder))
        TRY(reset_retries(out, err));

    char *saved;
    size_t size;
    if (file_read(submissions_path(out).text, &saved, &size, err) == BNND_OK)
        memcpy(out->submissions, saved, MIN(size, sizeof *out->submissions * count));
    free(saved);
    return BNND_OK;
}

void dispatch_free(task_dispatch *dispatch) {
    free(dispatch->tasks);
    free(dispatch->submissions);
}

/* ---- Watching ---- */

bnnd_status dispatch_read_reports(task_dispatch *dispatch, bnnd_error *err) {
    for (int task = 0; task < dispatch->count; task++) {
        task_report *report = &dispatch->tasks[task].report;
        if (report->state != TASK_DONE)
            TRY(report_read(dispatch->job.folder, task, report, err));
    }
    return BNND_OK;
}

/* The number of stages that the slowest unfinished task has published. No task can pass that
 * point. */
static int least_published_stages(const task_dispatch *dispatch) {
    int least = INT_MAX;
    for (const watched_task *task = dispatch->tasks; task < dispatch->tasks + dispatch->count;
         task++)
        if (task->report.state != TASK_DONE)
            least = MIN(least, task->report.progress.published_stages);
    return least;
}

static bool can_advance(const task_report *report, int least) {
    if (report->state == TASK_WAITING)
        return report->progress.published_stages <= least;
    return report->state != TASK_DONE;
}

bool dispatch_is_urgent(const task_dispatch *dispatch) {
    const int least = least_published_stages(dispatch);
    for (const watched_task *task = dispatch->tasks; task < dispatch->tasks + dispatch->count;
         task++)
        if (task->report.state == TASK_WAITING && can_advance(&task->report, least) &&
            !task->entry.has_ended && task->entry.is_running)
            return true;
    return false;
}

/* A task may have entries in several arrays. One that has not ended is preferred, and otherwise the
 * latest. */
static void update_entry(void *context, const slurm_entry *entry) {
    task_dispatch *dispatch = context;
    if (entry->task < 0 || entry->task >= dispatch->count)
        return;
    watched_task *task = &dispatch->tasks[entry->task];
    if (task->is_unconfirmed && entry->array != task->entry.array &&
        (!entry->has_ended || entry->array > task->entry.array)) {
        task->is_unconfirmed = false;
        dispatch->submissions[entry->task]++;
        task->seen_at = bnnd_seconds();
    }

    if (task->entry.array == 0)
        task->seen_at = bnnd_seconds();
    if (!entry->has_ended || (!is_in_queue(task) && entry->array >= task->entry.array))
        task->entry = *entry;
    dispatch->latest_array = MAX(dispatch->latest_array, entry->array);
}

/* An entry that Slurm does not list any more has ended. If Slurm does not answer, nothing
 * changes. */
static bnnd_status read_queue(task_dispatch *dispatch, bnnd_error *err) {
    const size_t size = sizeof *dispatch->tasks * (size_t)dispatch->count;
    watched_task *before = malloc(size);
    if (!before)
        return FAIL_MEMORY(err);
    memcpy(before, dispatch->tasks, size);

    for (int task = 0; task < dispatch->count; task++) {
        if (is_in_queue(&dispatch->tasks[task]))
            dispatch->tasks[task].seen_at = bnnd_seconds();
        dispatch->tasks[task].entry.has_ended = true;
        dispatch->tasks[task].entry.is_running = false;
    }

    const bnnd_status status = slurm_list(&dispatch->job, update_entry, dispatch, err);
    if (status != BNND_OK)
        memcpy(dispatch->tasks, before, size);
    free(before);
    return status;
}

static int count_in_queue(const task_dispatch *dispatch) {
    int count = 0;
    for (int task = 0; task < dispatch->count; task++)
        count += is_in_queue(&dispatch->tasks[task]);
    return count;
}

/* Once it has left the queue it is submitted again, which counts as a retry. */
static bnnd_status cancel_stuck_tasks(const task_dispatch *dispatch, bnnd_error *err) {
    for (const watched_task *task = dispatch->tasks; task < dispatch->tasks + dispatch->count;
         task++)
        if (is_in_queue(task) && task->entry.is_stuck)
            TRY(slurm_cancel_task(&dispatch->job, &task->entry, err));
    return BNND_OK;
}

/* ---- Submitting ---- */

/* A task that exits with 0 has written a report that says it is done, or has reached a new stage.
 * If Slurm has forgotten how the task ended, one retry costs little, and only later ones wait. */
static bool awaits_report(const task_dispatch *dispatch, int index) {
    const watched_task *task = &dispatch->tasks[index];
    const int stages = task->report.progress.published_stages;
    const bool is_fresh = task->report.state == TASK_WAITING && stages > task->stages_at_submission;
    if (is_fresh || task->entry.array == 0 ||
        bnnd_seconds() > task->seen_at + VISIBLE_WITHIN_SECONDS)
        return false;
    if (slurm_state_is_final(task->entry.state))
        return strcmp(task->entry.state, "COMPLETED") == 0;
    return !task->entry.is_stuck && dispatch->submissions[index] > 1 + stages;
}

/* Fails the job for a task that has used up its retries, and quotes the end of its log. */
static bnnd_status give_up(const task_dispatch *dispatch, int index, bnnd_error *err) {
    const watched_task *task = &dispatch->tasks[index];
    const file_path path = slurm_log_path(&dispatch->job, &task->entry);
    char *log;
    size_t end;
    file_read(path.text, &log, &end, err);
    const size_t start = end - MIN(end, LOG_TAIL_BYTES);
    while (end > start && log[end - 1] == '\n')
        end--;

    const char *state = task->entry.is_stuck ? task->entry.reason : task->entry.state;
    (void)FAIL(
        err, BNND_CONFLICT, "task_failed",
        "Task %d ended unfinished %d times, last as %s. Resuming the job tries again; raise "
        "--slurm-time or --slurm-retries if it needs longer. Its log, %.200s, ends: \"%.*s\"",
        index, dispatch->submissions[index] - task->report.progress.published_stages,
        state[0] ? state : "unknown", path.text, (int)(end - start), log ? log + start : "");
    free(log);
    return BNND_CONFLICT;
}

/* Chooses as many tasks as fit in one array and in the job's share of the queue. A task that exited
 * to wait for the others at the end of a stage has not used up a retry. */
static bnnd_status choose_tasks(const task_dispatch *dispatch, int *chosen, int *count,
                                bnnd_error *err) {
    const slurm_settings *settings = dispatch->job.settings;
    const int least = least_published_stages(dispatch);
    const int room = settings->array_size - count_in_queue(dispatch);

    for (int index = 0; index < dispatch->count; index++) {
        const task_report *report = &dispatch->tasks[index].report;
        if (is_in_queue(&dispatch->tasks[index]) || !can_advance(report, least) ||
            awaits_report(dispatch, index))
            continue;
        if (dispatch->submissions[index] > settings->retries + report->progress.published_stages)
            return give_up(dispatch, index, err);
        if (*count < room && (*count == 0 || index - chosen[0] < settings->array_size))
            chosen[(*count)++] = index;
    }
    return BNND_OK;
}

static bool has_timed_out(bnnd_status status, const bnnd_error *err) {
    return status != BNND_OK && strcmp(err->code, SLURM_TIMED_OUT) == 0;
}

/* An sbatch that timed out may have queued the tasks all the same. The next poll finds out, since
 * it reads the queue first. Should they show up later still, a task's own lock makes the second run
 * wait for the first. */
static bnnd_status submit(task_dispatch *dispatch, const int *chosen, int count, bnnd_error *err) {
    const bnnd_status status =
        slurm_submit(&dispatch->job, chosen, count, &dispatch->latest_array, err);
    for (int i = 0; i < count; i++) {
        watched_task *task = &dispatch->tasks[chosen[i]];
        task->is_unconfirmed = has_timed_out(status, err);
        if (status == BNND_OK || task->is_unconfirmed)
            task->stages_at_submission = task->report.progress.published_stages;
    }
    TRY(status);

    dispatch->submitted_at = bnnd_seconds();
    log_event("info", "array_submitted",
              json_pack("{ss sI si}", "job", dispatch->job.id, "array",
                        (json_int_t)dispatch->latest_array, "tasks", count));

    for (int i = 0; i < count; i++) {
        dispatch->submissions[chosen[i]]++;
        dispatch->tasks[chosen[i]].entry = (slurm_entry){.array = dispatch->latest_array};
    }
    return file_replace(submissions_path(dispatch).text, dispatch->submissions,
                        sizeof *dispatch->submissions * (size_t)dispatch->count, err);
}

static bool was_ever_submitted(const task_dispatch *dispatch) {
    for (int task = 0; task < dispatch->count; task++)
        if (dispatch->submissions[task] > 0 || dispatch->tasks[task].is_unconfirmed)
            return true;
    return false;
}

static bnnd_status act_on_queue(task_dispatch *dispatch, int *chosen, bnnd_error *err) {
    TRY(cancel_stuck_tasks(dispatch, err));
    TRY(dispatch_read_reports(dispatch, err));

    int count = 0;
    TRY(choose_tasks(dispatch, chosen, &count, err));
    return count > 0 ? submit(dispatch, chosen, count, err) : BNND_OK;
}

/* A job outlasts a busy controller, and once it is under way an absent one. It outlasts a refusal,
 * such as a limit on submitted jobs, for as long as other tasks of its own are in the queue. */
static bool is_worth_retrying(const task_dispatch *dispatch, bool has_read_queue,
                              const bnnd_error *err) {
    if (strcmp(err->code, SLURM_FAILED) != 0)
        return strcmp(err->code, SLURM_TIMED_OUT) == 0;
    const bool is_absent = !has_read_queue || strstr(err->message, "Unable to contact");
    return is_absent ? was_ever_submitted(dispatch) : count_in_queue(dispatch) > 0;
}

static bnnd_status poll_and_submit(task_dispatch *dispatch, int *chosen, bnnd_error *unreachable,
                                   bnnd_error *err) {
    bnnd_status status = read_queue(dispatch, err);
    const bool has_read_queue = status == BNND_OK;
    if (has_read_queue)
        status = act_on_queue(dispatch, chosen, err);

    unreachable->status = BNND_OK;
    if (status == BNND_OK || !is_worth_retrying(dispatch, has_read_queue, err))
        return status;
    *unreachable = *err;
    return BNND_OK;
}

bnnd_status dispatch_poll(task_dispatch *dispatch, bnnd_error *unreachable, bnnd_error *err) {
    int *lock = &dispatch->job.context.lock;
    bnnd_status status = folder_lock(dispatch->job.folder, lock, err);
    if (status != BNND_OK)
        return status == BNND_CONFLICT ? BNND_OK : status;

    int *chosen = malloc(sizeof *chosen * (size_t)dispatch->count);
    status = chosen ? poll_and_submit(dispatch, chosen, unreachable, err) : FAIL_MEMORY(err);
    free(chosen);

    close(*lock);
    *lock = -1;
    return status;
}

/* ---- Cancelling ---- */

/* The spool's file `stop` also stops the tasks, in case scancel does not get through. */
bnnd_status dispatch_cancel(task_dispatch *dispatch, bool wait_for_exit, bnnd_error *err) {
    dispatch->job.context.stop = NULL;
    spool_set_stopped(dispatch->job.folder, true, err);
    if (!wait_for_exit && !was_ever_submitted(dispatch))
        return BNND_OK;
    TRY(slurm_cancel(&dispatch->job, err));

    const double end = bnnd_seconds() + CANCEL_WAIT_SECONDS;
    while (wait_for_exit && bnnd_seconds() < end) {
        TRY(read_queue(dispatch, err));
        if (count_in_queue(dispatch) == 0)
            break;
        nanosleep(&(struct timespec){.tv_nsec = CANCEL_POLL_NANOSECONDS}, NULL);
    }
    return dispatch_read_reports(dispatch, err);
}
