/* Builds the commands' arguments, and parses what squeue prints.
 *
 * An array's indices must stay below the cluster's MaxArraySize, so a task's number is a base plus
 * its array index. The base is passed to the script, and is stored as the array's Slurm comment so
 * that squeue shows it. It is 0 whenever the task numbers are small enough. */
#include "server/slurm/slurm.h"

#include <stdlib.h>
#include <string.h>

/* With `exec`, Slurm's SIGTERM reaches `bnnd run-task` itself. */
static const char SCRIPT[] =
    "#!/bin/sh\n"
    "# One task of a bnnd job. Arguments: program, folder, the array's base, the most requeues.\n"
    "if [ \"${SLURM_RESTART_COUNT:-0}\" -gt \"$4\" ]; then\n"
    "    echo \"The task was requeued too often.\" >&2\n"
    "    exit 1\n"
    "fi\n"
    "exec \"$1\" run-task \"$2\" $(($3 + SLURM_ARRAY_TASK_ID)) --threads "
    "\"$SLURM_CPUS_PER_TASK\"\n";

static file_path script_path(const slurm_job *job) {
    return path_join(job->folder, "task.sh");
}

bnnd_status slurm_prepare(const slurm_job *job, bnnd_error *err) {
    TRY(folder_make(path_join(job->folder, "logs").text, err));
    return file_replace(script_path(job).text, SCRIPT, strlen(SCRIPT), err);
}

file_path slurm_log_path(const slurm_job *job, const slurm_entry *entry) {
    char name[48];
    snprintf(name, sizeof name, "logs/%ld_%d.log", entry->array, entry->index);
    return path_join(job->folder, name);
}

/* ---- Clusters ----
 *
 * SBATCH_CLUSTERS sends an array to another cluster, or to the best of several, but squeue and
 * scancel do not read it. The cluster that gets a job's first array gets all the others too. */

static file_path cluster_path(const slurm_job *job) {
    return path_join(job->folder, "cluster");
}

void slurm_recall_cluster(slurm_job *job) {
    char *name;
    if (file_read(cluster_path(job).text, &name, &(size_t){0}, &(bnnd_error){0}) == BNND_OK)
        snprintf(job->cluster, sizeof job->cluster, "%s", name);
    free(name);
}

static bnnd_status remember_cluster(slurm_job *job, const char *name, bnnd_error *err) {
    if (job->cluster[0] || !name[0])
        return BNND_OK;
    snprintf(job->cluster, sizeof job->cluster, "%.*s", (int)strcspn(name, " \n"), name);
    return file_replace(cluster_path(job).text, job->cluster, strlen(job->cluster), err);
}

static command_line command_for(const slurm_job *job, const char *program) {
    const char *clusters = job->cluster[0] ? job->cluster : getenv("SBATCH_CLUSTERS");
    command_line line = {0};
    command_add(&line, "%s", program);
    if (clusters && clusters[0])
        command_add(&line, "--clusters=%s", clusters);
    return line;
}

/* ---- Submitting ---- */

/* Adds the argument --array, with runs of consecutive tasks as ranges, such as 0-3,7. */
static void add_indices(command_line *line, const int *tasks, int count, int base) {
    text_buffer list = {0};
    for (int first = 0, last; first < count; first = last + 1) {
        last = first;
        while (last + 1 < count && tasks[last + 1] == tasks[last] + 1)
            last++;
        text_printf(&list, first ? ",%d" : "%d", tasks[first] - base);
        if (last > first)
            text_printf(&list, "-%d", tasks[last] - base);
    }

    line->failed |= list.failed;
    if (!list.failed)
        command_add(line, "--array=%s", list.bytes);
    text_free(&list);
}

static void add_if_set(command_line *line, const char *prefix, const char *value) {
    if (value)
        command_add(line, "%s%s", prefix, value);
}

static void add_resources(command_line *line, const slurm_job *job) {
    const slurm_settings *settings = job->settings;
    command_add(line, "--nodes=1");
    command_add(line, "--ntasks=1");
    command_add(line, "--cpus-per-task=%d", job->cpus);

    add_if_set(line, "--partition=", settings->partition);
    add_if_set(line, "--time=", settings->time);
    add_if_set(line, "--mem=", settings->memory);
    add_if_set(line, "--gres=gpu:", job->needs_gpu ? settings->gpus : NULL);
}

bnnd_status slurm_submit(slurm_job *job, const int *tasks, int count, long *array,
                         bnnd_error *err) {
    const int base = tasks[count - 1] < job->settings->array_size ? 0 : tasks[0];
    command_line line = command_for(job, "sbatch");
    command_add(&line, "--parsable");
    command_add(&line, "--job-name=bnnd-%s", job->id);
    command_add(&line, "--comment=%d", base);
    add_indices(&line, tasks, count, base);
    add_resources(&line, job);
    command_add(&line, "--requeue");
    command_add(&line, "--chdir=%s", job->folder);
    command_add(&line, "--output=logs/%%A_%%a.log");
    command_add(&line, "--open-mode=append");

    /* The script and its arguments. */
    command_add(&line, "%s", script_path(job).text);
    command_add(&line, "%s", job->settings->program);
    command_add(&line, "%s", job->folder);
    command_add(&line, "%d", base);
    command_add(&line, "%d", job->settings->retries);

    text_buffer output = {0};
    bnnd_status status = command_run(&line, job->context, &output, err);
    if (status == BNND_OK) {
        char *rest; /* it prints "ID" or "ID;CLUSTER" */
        *array = strtol(output.bytes, &rest, 10);
        status = remember_cluster(job, *rest == ';' ? rest + 1 : "", err);
    }
    text_free(&output);
    return status;
}

/* ---- Watching ---- */

bool slurm_state_is_final(const char *state) {
    static const char *const finals[] = {"BOOT_FAIL",     "CANCELLED", "COMPLETED",
                                         "DEADLINE",      "FAILED",    "NODE_FAIL",
                                         "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"};
    for (int i = 0; i < COUNT_OF(finals); i++)
        if (strcmp(state, finals[i]) == 0)
            return true;
    return false;
}

/* A hold that a person has put on a task is left to that person. */
static bool is_stuck(const slurm_entry *entry) {
    if (strcmp(entry->state, "REQUEUE_HOLD") == 0 || strcmp(entry->state, "SPECIAL_EXIT") == 0)
        return true;
    return strcmp(entry->state, "PENDING") == 0 && strcasestr(entry->reason, "requeue") &&
           (strcasestr(entry->reason, "held") || strcasestr(entry->reason, "hold"));
}

static const char *next_field(char **rest) {
    const char *field = strsep(rest, "|");
    return field ? field : "";
}

/* Parses "array|index|base|state|reason". An array that was cancelled before it began has a single
 * line, with a range or no index at all, and is skipped. Returns whether it visited. */
static bool read_line(char *rest, slurm_visitor visit, void *context) {
    slurm_entry entry = {.array = strtol(next_field(&rest), NULL, 10)};
    const char *index = next_field(&rest);
    if (!index[0] || index[strspn(index, "0123456789")])
        return false;

    entry.index = (int)strtol(index, NULL, 10);
    entry.task = entry.index + (int)strtol(next_field(&rest), NULL, 10);
    snprintf(entry.state, sizeof entry.state, "%s", next_field(&rest));
    snprintf(entry.reason, sizeof entry.reason, "%s", next_field(&rest));
    entry.has_ended = slurm_state_is_final(entry.state);
    entry.is_running = strcmp(entry.state, "RUNNING") == 0;
    entry.is_stuck = is_stuck(&entry);
    visit(context, &entry);
    return true;
}

/* With --clusters, a line "CLUSTER: name" comes before each cluster's entries. */
static bnnd_status read_lines(slurm_job *job, char *rest, slurm_visitor visit, void *context,
                              bnnd_error *err) {
    static const char heading[] = "CLUSTER: ";
    const char *cluster = "";
    while (rest) {
        char *line = strsep(&rest, "\n");
        if (strncmp(line, heading, strlen(heading)) == 0)
            cluster = line + strlen(heading);
        else if (read_line(line, visit, context))
            TRY(remember_cluster(job, cluster, err));
    }
    return BNND_OK;
}

bnnd_status slurm_list(slurm_job *job, slurm_visitor visit, void *context, bnnd_error *err) {
    command_line line = command_for(job, "squeue");
    command_add(&line, "--me");
    command_add(&line, "--name=bnnd-%s", job->id);
    command_add(&line, "--all"); /* hidden partitions too */
    command_add(&line, "--states=all");
    command_add(&line, "--array");
    command_add(&line, "--noheader");
    command_add(&line, "--format=%%F|%%K|%%k|%%T|%%r");

    text_buffer output = {0};
    bnnd_status status = command_run(&line, job->context, &output, err);
    if (status == BNND_OK)
        status = read_lines(job, output.bytes, visit, context, err);
    text_free(&output);
    return status;
}

/* ---- Cancelling ---- */

static bnnd_status run_quietly(const slurm_job *job, command_line *line, bnnd_error *err) {
    text_buffer output = {0};
    const bnnd_status status = command_run(line, job->context, &output, err);
    text_free(&output);
    return status;
}

bnnd_status slurm_cancel(const slurm_job *job, bnnd_error *err) {
    command_line line = command_for(job, "scancel");
    command_add(&line, "--name=bnnd-%s", job->id);
    return run_quietly(job, &line, err);
}

bnnd_status slurm_cancel_task(const slurm_job *job, const slurm_entry *entry, bnnd_error *err) {
    command_line line = command_for(job, "scancel");
    command_add(&line, "%ld_%d", entry->array, entry->index);
    return run_quietly(job, &line, err);
}
