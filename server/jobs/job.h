/* A job that has been checked and split into tasks, whatever its kind and wherever it runs.
 *
 *     job_parse;  job_load;  the executor's open, step and finish;  job_free
 *
 * Loading is both the check that a new job passes and the way that a stored one resumes. The split
 * follows from the request and, for a sweep, the devices' memory, so a job that resumes finds the
 * same tasks. A kind says what a task computes, and an executor says where it does so. */
#ifndef BNND_SERVER_JOBS_JOB_H
#define BNND_SERVER_JOBS_JOB_H

#include "server/base/progress.h"
#include "server/jobs/spec.h"
#include "server/store/model_registry.h"
#include "server/tables/table_file.h"
#include "server/tuning/tuner.h"

typedef struct loaded_job loaded_job;
typedef struct job_services job_services;

typedef struct {
    job_progress progress;
    double weight;       /* its expected time, beside that of the job's other tasks */
    size_t device_bytes; /* the memory that it takes on its device */
    const int *members;  /* the indices of a sweep's members that it fits */
    int member_count;
    bool is_open, is_collected;
} job_task;

typedef struct {
    bool is_whole;       /* every task's output went into it */
    resource_id fit;     /* empty unless the folder of a new fit may have been made */
    json_t *description; /* of that fit, once its file is written; the caller's to free */
} job_output;

/* A kind of job is one file in kinds/ and one row of the table in job.c; its fields are in spec.c.
 * A function that is marked optional may be NULL. */
typedef struct {
    size_t state_bytes, task_state_bytes;
    bool has_result;        /* its output is in the job's folder, which must be kept */
    const char *last_phase; /* what its progress shows once every task is computed */

    /* Fetches and checks what the spec names. */
    bnnd_status (*load)(loaded_job *job, bnnd_error *err);
    /* Calls job_make_tasks. */
    bnnd_status (*split)(loaded_job *job, bnnd_error *err);
    /* Optional: sets a task's `device_bytes`, where `split` has not. */
    bnnd_status (*measure)(loaded_job *job, int task, bnnd_error *err);
    /* Optional: prepares the job's own folder, before any task runs. */
    bnnd_status (*begin)(loaded_job *job, bnnd_error *err);

    /* `open` resumes a task from any checkpoint in its folder. Tasks step in parallel. */
    bnnd_status (*open)(loaded_job *job, int task, bnnd_error *err);
    bnnd_status (*step)(loaded_job *job, int task, bnnd_error *err); /* about one slice */
    job_progress (*progress)(const loaded_job *job, int task);
    /* Writes a checkpoint, and returns once it is on disk. */
    bnnd_status (*save)(loaded_job *job, int task, bnnd_error *err);
    /* It is called even if `open` failed. */
    void (*close)(loaded_job *job, int task);

    /* Optional: takes in a task's output ahead of the merge, and sets its `is_collected`. It is
     * called at every step for each task that is computed. */
    bnnd_status (*collect)(loaded_job *job, int task, bnnd_error *err);
    /* Joins the tasks' outputs. If some are unfinished, it makes a partial output where it can, and
     * leaves them resumable. */
    bnnd_status (*merge)(loaded_job *job, bool all_computed, job_output *out, bnnd_error *err);

    /* The fields of the job's JSON that are this kind's own. It fills in `warnings`. */
    json_t *(*describe)(const loaded_job *job, bnnd_notes *warnings);
    void (*release)(loaded_job *job); /* called even if `load` failed */
} job_kind;

extern const job_kind fit_job, predict_job, sweep_job;

/* What runs a job's tasks: this process (see runner.h), or other machines. */
typedef struct {
    bnnd_status (*open)(loaded_job *job, bnnd_error *err);
    bnnd_status (*step)(loaded_job *job, bnnd_error *err);
    job_progress (*progress)(const loaded_job *job);
    bnnd_status (*save)(loaded_job *job, bnnd_error *err);
    /* Stops any task that still runs, and merges. */
    bnnd_status (*finish)(loaded_job *job, job_output *out, bnnd_error *err);
    void (*close)(loaded_job *job); /* whether or not it was opened */

    /* The rest is for an executor whose tasks run on other machines. */
    bool is_remote;
    const void *settings;
    /* Sets the job's `remote_device`, given the devices that it names. */
    bnnd_status (*choose_device)(loaded_job *job, bnnd_names named, bnnd_error *err);
    /* Its own fields of the job's JSON. It adds its own warnings to `warnings`. */
    json_t *(*describe)(const loaded_job *job, bnnd_notes *warnings);
    /* Stops the tasks that an earlier daemon started, for a job that no longer loads. */
    void (*abandon)(const void *settings, const char *id);
    /* Removes the files of a job's tasks. */
    void (*remove_tasks)(const void *settings, const char *id);
} job_executor;

/* Where a process with no store has a job's inputs, and wants its fit. */
typedef struct {
    file_path table_file; /* in the stored format, unless `table` is given */
    bnnd_table *table;    /* or NULL; the job takes it over */
    const char *fit, *output;
} job_files;

/* What jobs need of the process that runs them. It has either a store and models, or files. */
struct job_services {
    resource_store *store;
    model_registry *models;
    memory_budget *memory; /* NULL where there is no budget */
    job_files files;
    bnnd_devices *devices;
    const char *default_device;
    bool is_default_auto; /* "auto" chose `default_device`, so a job may take another */
    card_tuner *tuner;    /* NULL where no card is to be timed */
    job_executor executors[EXECUTORS];
};

typedef struct {
    int count;
    bnnd_device *items[BNND_MAX_JOB_DEVICES];
} device_list;

struct loaded_job {
    const job_services *services;
    const job_kind *kind;
    const job_executor *executor;
    memory_arena arena;
    job_spec spec; /* points into `submitted` */
    json_t *submitted;
    /* The request with ids for names, and with its seed, device and tuning, so that it means the
     * same when it is loaded again. */
    json_t *pinned;
    bool is_resumed; /* so no timing may change it; set before loading */

    /* Set by loading. */
    void *state;                     /* the kind's own, zeroed at first */
    resource_id dataset, model, fit; /* those that it uses; the last two may be empty */
    /* The description of `dataset`, if loading made it for `add` and it is no resource yet. */
    json_t *new_dataset;
    device_list devices;       /* of this process: see job_task_device */
    const char *remote_device; /* the name that tasks on other machines open, or NULL */
    bool is_device_auto;       /* nobody named its device, so job_tune may choose */
    char device_reason[256];   /* why job_tune chose as it did; or empty */
    bool is_distributed;       /* each task runs in a process of its own */
    size_t device_bytes;       /* the most that it takes of one of `devices` */
    int64_t loaded_bytes;      /* the host's memory that loading it took and keeps */
    int64_t merge_bytes;       /* the host's memory for making its output; set by the kind */
    int64_t host_bytes;        /* what to reserve of the memory budget, to load and run it */

    /* Set by job_make_tasks. */
    job_task *tasks;
    void *task_states; /* [task] of the kind's own, zeroed at first */
    int task_count;
    int first_task, end_task; /* those that this process looks after */
    int concurrency;          /* how many of them run at once */
    int task_threads;         /* the most that one task can keep busy; 0 for any number */

    /* Set by whoever runs it, before the executor opens it. */
    resource_id id;
    file_path home;          /* its own folder */
    const _Atomic int *stop; /* a stop_reason */
    bool after_crash;        /* so it should save early */

    /* Set while it runs. */
    void *executor_state;
    file_path tasks_folder; /* holds a folder for each task, and goes once the job has succeeded */
    int threads_per_task;   /* of the host, while the tasks that are left share it */
    compute_cost merge_cost;
};

/* `request` is borrowed. `*out` needs freeing even if this fails. */
bnnd_status job_parse(const job_services *services, json_t *request, loaded_job **out,
                      bnnd_error *err);
/* Fetches the inputs, splits the job, and checks that its devices can hold it. */
bnnd_status job_load(loaded_job *job, bnnd_error *err);
/* The same for a process that runs one task of a job that another process has split. */
bnnd_status job_load_one_task(loaded_job *job, int task_count, int index, job_task task,
                              bnnd_error *err);
void job_free(loaded_job *job); /* NULL is fine */

/* The fields of its JSON that depend on its kind and its executor, with `warnings`. */
json_t *job_describe(const loaded_job *job);

/* The kind, the executor and the devices of a job that is not loaded, from its pinned request. The
 * list is empty if a device is missing, or if the executor is remote. */
const job_kind *pinned_kind(const json_t *pinned);
const job_executor *pinned_executor(const job_services *services, const json_t *pinned);
device_list pinned_devices(const job_services *services, const json_t *pinned);

/* ---- For the kinds ---- */

/* The memory of another machine's device is unknown, so a task uses no more than any card has. */
#define REMOTE_DEVICE_BYTES 4e9

/* Gives the job `count` tasks of equal weight, which all run at once. */
bnnd_status job_make_tasks(loaded_job *job, int count, bnnd_error *err);

static inline bnnd_device *job_task_device(const loaded_job *job, int task) {
    return job->devices.items[task % job->devices.count];
}

/* The most that a job's tasks can have of a device's memory. On the CPU that is three quarters of
 * what the budget gives, which leaves the rest for their output. */
size_t job_device_room(const loaded_job *job, bnnd_device *device);
/* BNND_TOO_LARGE, with both figures, if the device or the budget could never give `bytes`. */
bnnd_status job_check_memory(const loaded_job *job, bnnd_device *device, size_t bytes,
                             bnnd_error *err);

/* Names `field` as the cause of a failure, unless the error already names one. */
bnnd_status job_blame(const char *field, bnnd_status status, bnnd_error *err);

/* Sets `devices` to those that the job names. If it names none, it gets the device `usual`, or the
 * default device if that is NULL. If that comes to "auto", a tuning's device takes its place. */
bnnd_status job_find_devices(loaded_job *job, const char *usual, bnnd_error *err);
bool job_is_for_gpus(const loaded_job *job);
/* How many threads it may keep busy on the host. */
int job_host_threads(const loaded_job *job);

/* Opens the fit that `field` names, and sets `fit`. */
bnnd_status job_open_fit(loaded_job *job, const char *field, const char *ref, open_fit **out,
                         bnnd_error *err);
/* Each sets `dataset`. A job that starts from a fit uses that fit's dataset unless it names one. */
bnnd_status job_load_table(loaded_job *job, const open_fit *start, bnnd_table *out,
                           bnnd_error *err);
bnnd_status job_open_table(loaded_job *job, int64_t capacity, table_window **out, bnnd_error *err);
/* Gives the path to write the job's own fit to. In a store it sets `out->fit` to the new id. */
bnnd_status job_begin_fit(const loaded_job *job, job_output *out, file_path *path, bnnd_error *err);

/* For JSON and for the fit's file, where an id that is empty is null. */
static inline const char *id_or_null(const resource_id *id) {
    return id->text[0] ? id->text : NULL;
}

#endif
