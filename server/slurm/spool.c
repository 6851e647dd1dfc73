/* The job and the reports are JSON, so that a node with another version of bnnd can still read the
 * job's version, and the daemon can read the node's refusal. */
#include "server/slurm/spool.h"

#include "bnnd/run.h"
#include "bnnd/version.h"
#include "server/base/files.h"
#include "server/fits/groups.h"
#include "server/json/json.h"
#include "server/sampling/fit_sampler.h"
#include "server/store/datasets.h"

#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- The job ---- */

static file_path job_path(const char *folder) {
    return path_join(folder, "job.json");
}

/* Lists each task's members, so that a node need not build and pack all of a sweep's members
 * again. */
static json_t *members_json(const loaded_job *job) {
    json_t *all = json_array();
    for (const job_task *task = job->tasks; task < job->tasks + job->task_count; task++) {
        json_t *members = json_array();
        for (int i = 0; i < task->member_count; i++)
            members = json_with(members, json_integer(task->members[i]));
        all = json_with(all, members);
    }
    return all;
}

static file_path owner_path(const char *folder) {
    return path_join(folder, "owner");
}

/* Names a daemon among those that may share a spool, by its host and its data folder. */
static file_path owner_of(const resource_store *store) {
    char host[HOST_NAME_MAX + 1] = "?", data[PATH_MAX];
    gethostname(host, sizeof host);
    return path_join(host, realpath(store_scratch(store).text, data) ? data : "");
}

static bnnd_status write_export(const open_fit *fit, const char *path, bnnd_error *err) {
    file_draft draft;
    TRY(draft_open(path, &draft, err));

    groups_export export = {.fit = fit};
    text_buffer piece = {0};
    for (bool is_last = false; !is_last && !draft.failure; piece.size = 0) {
        is_last = groups_export_next(&export, &piece);
        draft_write(&draft, piece.bytes, piece.size);
    }
    const bnnd_status status = text_check(&piece, err);
    text_free(&piece);
    return draft_end(&draft, status, err);
}

/* A node gets one file, since opening thousands would be slow on a network. */
static bnnd_status spool_fit(const char *from, const char *to, bnnd_error *err) {
    open_fit *fit;
    TRY(fit_open(from, &fit, err));
    const bnnd_status status =
        is_groups_index(fit) ? write_export(fit, to, err) : file_link_or_copy(from, to, err);
    fit_close(fit);
    return status;
}

/* job.json is written last, so if it exists, the inputs do too. It is rewritten at every start,
 * because the daemon may have been upgraded. */
bnnd_status spool_write_job(const loaded_job *job, bnnd_error *err) {
    const resource_store *store = job->services->store;
    const char *folder = job->tasks_folder.text;
    const file_path owner = owner_of(store);
    TRY(folder_make(folder, err));
    TRY(file_replace(owner_path(folder).text, owner.text, strlen(owner.text), err));

    if (access(job_path(folder).text, F_OK) != 0) {
        TRY(file_link_or_copy(dataset_path(store, job->dataset.text).text,
                              path_join(folder, "table").text, err));
        if (job->fit.text[0])
            TRY(spool_fit(fit_stored_path(store, job->fit.text).text, path_join(folder, "fit").text,
                          err));
    }

    json_t *root = json_pack("{ss si sO si so}", "version", BNND_VERSION, "state_version",
                             BNND_STATE_VERSION, "request", job->pinned, "tasks", job->task_count,
                             "assignments", members_json(job));
    return json_file_write(job_path(folder).text, root, err);
}

bnnd_status spool_read_task(const char *folder, int task, memory_arena *arena, spooled_task *out,
                            bnnd_error *err) {
    json_t *root;
    const bnnd_status status = json_file_read(job_path(folder).text, &root, err);
    if (status == BNND_NOT_FOUND)
        return FAIL(err, status, "not_found",
                    "%s is not a job's folder in a spool: it has no job.json. The spool must have "
                    "the same path on every node, and a job's folder goes when it has succeeded.",
                    folder);
    TRY(status);
    if (!arena_keep(arena, root))
        return FAIL_MEMORY(err);

    const char *version = json_string_value(json_object_get(root, "version"));
    const json_int_t states = json_integer_value(json_object_get(root, "state_version"));
    if (!version || strcmp(version, BNND_VERSION) != 0 || states != BNND_STATE_VERSION)
        return FAIL(
            err, BNND_CONFLICT, "wrong_version",
            "The job is of bnnd %.40s (states of format %lld), and this worker is " BNND_VERSION
            " (format %d). Install the daemon's version on the nodes, or name it with "
            "--slurm-program.",
            version ? version : "?", (long long)states, BNND_STATE_VERSION);

    const json_int_t tasks = json_integer_value(json_object_get(root, "tasks"));
    if (task >= tasks || tasks > BNND_MAX_SWEEP_MEMBERS)
        return FAIL(err, BNND_NOT_FOUND, "not_found", "The job's tasks are 0 to %lld, so not %d.",
                    (long long)tasks - 1, task);

    const json_t *listed = json_array_get(json_object_get(root, "assignments"), (size_t)task);
    const int count = (int)json_array_size(listed);
    int *members = arena_alloc(arena, sizeof *members * (size_t)MAX(count, 1));
    if (!members)
        return FAIL_MEMORY(err);
    for (int i = 0; i < count; i++)
        members[i] = (int)json_integer_value(json_array_get(listed, (size_t)i));

    *out = (spooled_task){
        .request = json_object_get(root, "request"),
        .task_count = (int)tasks,
        .task = {.members = members, .member_count = count},
    };
    return BNND_OK;
}

bool spool_is_stopped(const char *folder) {
    return access(path_join(folder, "stop").text, F_OK) == 0;
}

bnnd_status spool_set_stopped(const char *folder, bool stopped, bnnd_error *err) {
    const file_path path = path_join(folder, "stop");
    if (stopped)
        return file_replace(path.text, "", 0, err);
    return unlink(path.text) == 0 ? BNND_OK : file_failure("remove", path.text, err);
}

/* A folder with neither an owner nor a job is what a task made, as it exited, of one that had just
 * been removed. */
static bool may_remove(const char *folder, const file_path *self) {
    char *owner;
    const bnnd_status status =
        file_read(owner_path(folder).text, &owner, &(size_t){0}, &(bnnd_error){0});
    const bool is_own = status == BNND_OK && strcmp(owner, self->text) == 0;
    free(owner);
    return is_own || (status == BNND_NOT_FOUND && access(job_path(folder).text, F_OK) != 0);
}

void spool_remove_orphans(const char *spool, resource_store *store) {
    DIR *folders = spool ? opendir(spool) : NULL;
    if (!folders)
        return;

    const file_path self = owner_of(store);
    for (const struct dirent *entry; (entry = readdir(folders));) {
        const file_path folder = path_join(spool, entry->d_name);
        if (store_is_id(KIND_JOB, entry->d_name) &&
            store_resolve(store, KIND_JOB, entry->d_name, &(resource_id){0}, &(bnnd_error){0}) ==
                BNND_NOT_FOUND &&
            may_remove(folder.text, &self))
            folder_remove(folder.text);
    }
    closedir(folders);
}

/* ---- Reports ---- */

static const char *const state_names[TASK_STATES] = {"unheard", "running", "waiting",
                                                     "done",    "failed",  "refused"};

file_path report_folder(const char *folder, int task) {
    return task_folder(path_join(folder, "runs").text, task);
}

static file_path report_path(const char *folder, int task) {
    return path_join(report_folder(folder, task).text, "report");
}

bnnd_status report_write(const char *folder, int task, const task_report *report, bnnd_error *err) {
    const bool failed = report->failure.status != BNND_OK;
    /* clang-format off */
    return json_file_write(report_path(folder, task).text, json_pack("{ss ss sf si so so}",
        "state", state_names[report->state],
        "phase", report->phase,
        "fraction", report->progress.fraction,
        "handovers", report->progress.published_stages,
        "stats", progress_stats_json(&report->progress),
        "error", failed ? json_of_error(&report->failure) : json_null()), err);
    /* clang-format on */
}

/* An error's code must be a string literal, so only the codes that a client might act on are passed
 * through. */
static void read_failure(const json_t *error, bnnd_error *out) {
    static const char *const known[] = {"wrong_version", "device_unavailable", "device_too_small"};
    const char *code = "task_failed";
    for (int i = 0; i < COUNT_OF(known); i++)
        if (strcmp(json_string_member(error, "code"), known[i]) == 0)
            code = known[i];
    bnnd_error_set(out, BNND_CONFLICT, code, json_string_member(error, "field"), NULL, 0, "%s",
                   json_string_member(error, "message"));
}

bnnd_status report_read(const char *folder, int task, task_report *out, bnnd_error *err) {
    json_t *report;
    const bnnd_status status = json_file_read(report_path(folder, task).text, &report, err);
    if (status == BNND_NO_MEMORY || status == BNND_INTERNAL)
        return status == BNND_NO_MEMORY ? status : BNND_OK;

    *out = (task_report){
        .progress = {.fraction = json_number_value(json_object_get(report, "fraction")),
                     .published_stages =
                         (int)json_integer_value(json_object_get(report, "handovers"))}};
    for (int state = 0; state < TASK_STATES; state++)
        if (strcmp(json_string_member(report, "state"), state_names[state]) == 0)
            out->state = state;
    snprintf(out->phase, sizeof out->phase, "%s", json_string_member(report, "phase"));
    progress_read_stats(json_object_get(report, "stats"), &out->progress);

    const json_t *error = json_object_get(report, "error");
    if (json_is_object(error))
        read_failure(error, &out->failure);
    json_decref(report);
    return BNND_OK;
}

void report_discard(const char *folder, int task) {
    unlink(report_path(folder, task).text);
}
