/* Thread i has the tasks first_task + i, first_task + i + concurrency, and so on. */
#include "server/jobs/runner.h"

#include "server/base/parallel.h"

/* ---- One task ---- */

bnnd_status runner_open_task(loaded_job *job, int task, bnnd_error *err) {
    if (job->tasks[task].is_open)
        return BNND_OK;
    const bnnd_status status = job->kind->open(job, task, err);
    if (status != BNND_OK) {
        job->kind->close(job, task);
        return status;
    }
    job->tasks[task].is_open = true;
    job->tasks[task].progress = job->kind->progress(job, task);
    return BNND_OK;
}

void runner_close_task(loaded_job *job, int task) {
    if (!job->tasks[task].is_open)
        return;
    job->kind->close(job, task);
    job->tasks[task].is_open = false;
    job->tasks[task].progress.phase = "sampling"; /* the task owned the old string */
}

bnnd_status runner_collect_task(loaded_job *job, int task, bnnd_error *err) {
    if (job->kind->collect)
        TRY(job->kind->collect(job, task, err));
    if (job->tasks[task].is_collected)
        runner_close_task(job, task);
    return BNND_OK;
}

/* ---- All the tasks ---- */

/* The first of a thread's tasks that is not computed, or one at or past the job's `end_task`. */
static int current_task(const loaded_job *job, int thread) {
    int task = job->first_task + thread;
    while (task < job->end_task && job->tasks[task].progress.computed)
        task += job->concurrency;
    return task;
}

bnnd_status runner_open(loaded_job *job, bnnd_error *err) {
    for (int thread = 0; thread < job->concurrency; thread++)
        if (current_task(job, thread) < job->end_task)
            TRY(runner_open_task(job, current_task(job, thread), err));
    return BNND_OK;
}

typedef struct {
    loaded_job *job;
    double deadline;
} step_context;

static bnnd_status step_thread(void *context, int thread, bnnd_error *err) {
    const step_context *step = context;
    loaded_job *job = step->job;
    for (int task; (task = current_task(job, thread)) < job->end_task;) {
        job_progress *progress = &job->tasks[task].progress;
        TRY(runner_open_task(job, task, err));
        if (!progress->computed)
            TRY(job->kind->step(job, task, err));

        *progress = job->kind->progress(job, task);
        if (progress->waiting || *job->stop || bnnd_seconds() >= step->deadline)
            break;
    }
    return BNND_OK;
}

bnnd_status runner_step(loaded_job *job, bnnd_error *err) {
    int busy = 0;
    for (int thread = 0; thread < job->concurrency; thread++)
        busy += current_task(job, thread) < job->end_task;
    job->threads_per_task = CEIL_DIV(job_host_threads(job), MAX(busy, 1));

    step_context step = {.job = job, .deadline = parallel_deadline(busy)};
    parallel_loop loop = {.work = step_thread, .context = &step, .end = job->concurrency};
    return parallel_for(&loop, err);
}

/* The threads run side by side, so the job's time is that of the slowest. */
job_progress runner_progress(const loaded_job *job) {
    double total_weight = 0, longest = 0;
    for (int task = job->first_task; task < job->end_task; task++)
        total_weight += job->tasks[task].weight;

    job_progress whole = NO_TASKS;
    whole.phase = job->kind->last_phase;
    for (int thread = 0; thread < job->concurrency; thread++) {
        double seconds = 0;
        for (int task = job->first_task + thread; task < job->end_task; task += job->concurrency) {
            progress_join(&whole, job->tasks[task].progress,
                          job->tasks[task].weight / total_weight);
            seconds += job->tasks[task].progress.cost.seconds;
        }
        longest = fmax(longest, seconds);
    }
    whole.cost.seconds = longest;
    whole.cost = cost_sum(whole.cost, job->merge_cost);
    return whole;
}

bnnd_status runner_save(loaded_job *job, bnnd_error *err) {
    for (int task = job->first_task; task < job->end_task; task++)
        if (job->tasks[task].is_open)
            TRY(job->kind->save(job, task, err));
    return BNND_OK;
}

void runner_close(loaded_job *job) {
    for (int task = job->first_task; task < job->end_task; task++)
        runner_close_task(job, task);
}

/* ---- The local executor ---- */

file_path local_tasks_folder(const job_kind *kind, file_path home) {
    return kind->has_result ? path_join(home.text, "tasks") : home;
}

static bnnd_status open_local(loaded_job *job, bnnd_error *err) {
    job->tasks_folder = local_tasks_folder(job->kind, job->home);
    if (job->kind->begin)
        TRY(job->kind->begin(job, err));
    return runner_open(job, err);
}

/* Tasks wait for one another's states between stages. If all of them wait both before and after a
 * step, a state file has been lost and they would wait for ever. */
static bnnd_status step_local(loaded_job *job, bnnd_error *err) {
    const job_progress before = runner_progress(job);
    TRY(runner_step(job, err));
    for (int task = 0; task < job->task_count; task++)
        if (job->tasks[task].progress.computed)
            TRY(runner_collect_task(job, task, err));

    const job_progress after = runner_progress(job);
    if (!before.waiting || !after.waiting || after.computed ||
        after.evaluations != before.evaluations)
        return BNND_OK;
    return FAIL(err, BNND_DAMAGED, "damaged",
                "The states that the job's tasks left for each other in %s are damaged. Check the "
                "disk, and submit the job again.",
                job->tasks_folder.text);
}

static bnnd_status finish_local(loaded_job *job, job_output *out, bnnd_error *err) {
    return job->kind->merge(job, runner_progress(job).computed, out, err);
}

const job_executor local_executor = {
    .open = open_local,
    .step = step_local,
    .progress = runner_progress,
    .save = runner_save,
    .finish = finish_local,
    .close = runner_close,
};
