/* What a job does, whatever its kind. A kind is one file and one row of the table in work.c.
 *
 * Loading is both the check that a new job passes and the way that a stored one is taken up again.
 * It cuts the job into tasks, by the request and, for a sweep, the devices' memory. Then:
 *
 *     work_open;  step until it is computed or stopped;  conclude, or save;  work_free
 *
 * A local job's steps run all its tasks. A cluster's node loads the same work, and its steps run
 * just one. The daemon then only watches them, and concludes. */
#ifndef BNND_SERVER_JOBS_WORK_H
#define BNND_SERVER_JOBS_WORK_H

#include "server/cluster/settings.h"
#include "server/fits/fit.h"
#include "server/formats/table_file.h"
#include "server/jobs/progress.h"
#include "server/jobs/spec.h"
#include "server/store/placed.h"

/* The one task that a node is to run. */
typedef struct {
    int index;
    const json_t *assignment; /* see job_work */
    file_path table, fit;     /* the job's inputs */
} node_task;

/* What jobs need of the process that runs them. A node has its task in place of the first three. */
typedef struct {
    resource_store *store;
    model_registry *models;
    const cluster_settings *cluster;
    bnnd_devices *devices;
    bnnd_device *device; /* for a job that names none */
    const node_task *task;
} job_services;

typedef struct {
    int count;
    bnnd_device *items[BNND_MAX_JOB_DEVICES];
} device_list;

/* The fit that a job leaves, if it leaves one. */
typedef struct {
    resource_id id;      /* empty unless its folder may have been made */
    json_t *description; /* once its file is written */
} made_fit;

typedef struct job_work job_work;

/* The course of a loaded job. */
typedef struct {
    /* Continues from whatever the folders hold. */
    bnnd_status (*open)(job_work *work, bnnd_error *err);
    bnnd_status (*step)(job_work *work, bnnd_error *err); /* a slice or a few, on each device */
    job_progress (*see)(const job_work *work, bnnd_notes *warnings);
    /* Returns when all that has been computed is on the disk. */
    bnnd_status (*save)(job_work *work, bnnd_error *err);
    /* Makes the most of what is computed, be that all or not, and keeps the rest resumable. */
    bnnd_status (*conclude)(job_work *work, made_fit *out, bnnd_error *err);
} job_course;

typedef struct {
    size_t state_bytes;
    bool has_result; /* in the job's own folder, which it therefore keeps */
    /* Fetches and checks what the spec names, and fills in the work's members for that. */
    bnnd_status (*load)(job_work *work, bnnd_error *err);
    job_course course;
    /* Takes in, ahead of the conclusion, what a task on the cluster has left. It is called again at
     * each step, for each task that is done. May be NULL. */
    bnnd_status (*collect)(job_work *work, int task, bnnd_error *err);
    void (*release)(job_work *work); /* however far it came */
} job_kind;

extern const job_kind fit_job, predict_job, sweep_job;

/* Where a job's files lie, and what stops it. */
typedef struct {
    resource_id id;
    file_path home;          /* its folder in the store; on a node, that of its tasks */
    const _Atomic int *stop; /* a stop_reason */
    bool after_crash;        /* so it should save early */
} job_place;

struct job_work {
    const job_services *services;
    const job_kind *kind;
    const job_course *course; /* the kind's, or the cluster's in its place */
    void *state;              /* the kind's own, zeroed at first */
    struct cluster_job *cluster;
    memory_pool pool;
    job_spec spec;
    /* The request with ids for names, and a seed and a device: it means the same later. */
    json_t *request;

    /* Set by loading. */
    resource_id dataset, model, fit; /* that it uses; the last two may be empty */
    device_list devices;     /* of this process. Task t runs on item t modulo their count. */
    const char *node_device; /* the name that the cluster's tasks open; else NULL */
    size_t device_bytes;     /* the most that it takes of one */
    int task_count;
    int task_threads;    /* the most that one task can keep busy; 0 for any number */
    json_t *assignments; /* for each task, what its node cannot work out by itself; or NULL */
    json_t *facts;       /* the fields of its document that are the kind's own, and `warnings` */

    /* Set by work_open. */
    job_place place;
    file_path tasks; /* the folder of its tasks' folders, which goes once it has succeeded */
    json_t *news;    /* fields of its document that change as it runs */
};

/* `request` is borrowed. */
bnnd_status work_load(const job_services *services, json_t *request, job_work **out,
                      bnnd_error *err);
bnnd_status work_open(job_work *work, const job_place *place, bnnd_error *err);
void work_free(job_work *work); /* NULL is fine */

/* Whether this process only watches its tasks. */
static inline bool work_is_remote(const job_work *work) {
    return work->node_device && !work->services->task;
}

bool request_is_for_cluster(const json_t *request);
/* The devices that a pinned request computes on here: none if one is missing, or on a cluster. */
device_list request_devices(const job_services *services, const json_t *request);

/* ---- For the kinds ---- */

/* Blames `field` for a failure that blames no other. */
bnnd_status work_blame(const char *field, bnnd_status status, bnnd_error *err);
/* Sets `devices` to those that the job names, or else `usual`, or for NULL the daemon's. A lost one
 * is refused. */
bnnd_status work_find_devices(job_work *work, const char *usual, bnnd_error *err);
/* Whether its tasks run on GPUs. */
bool work_is_for_gpus(const job_work *work);
/* How many threads it may keep busy on the host. */
int work_host_threads(const job_work *work);

/* Sets `fit`, and opens it. */
bnnd_status work_open_fit(job_work *work, const char *field, const char *ref, open_fit **out,
                          bnnd_error *err);
/* Each sets `dataset`. A job that starts from a fit goes on with that fit's unless it names one. */
bnnd_status work_load_table(job_work *work, const open_fit *start, bnnd_table *out,
                            bnnd_error *err);
bnnd_status work_open_table(job_work *work, int64_t capacity, table_window **out, bnnd_error *err);

/* The tasks that this process runs. */
typedef struct {
    int first, end;
} task_range;

task_range work_own_tasks(const job_work *work);

/* Starts `out` as a new fit of the store, and gives the path for its file. */
bnnd_status work_begin_fit(const job_work *work, made_fit *out, file_path *path, bnnd_error *err);

/* When work that runs side by side should stop for the next step. Threads that wait for one another
 * after every slice would often be idle. */
double work_step_end(int threads);

#endif
