/* What a job does, whatever its kind. A kind is one file and one row of the table in work.c.
 *
 * Loading is both the check that a new job passes and the way that a stored one is taken up again.
 * Then:  open;  step until it is computed or stopped;  conclude, or save;  work_free */
#ifndef BNND_SERVER_JOBS_WORK_H
#define BNND_SERVER_JOBS_WORK_H

#include "server/fits/fit.h"
#include "server/jobs/progress.h"
#include "server/jobs/spec.h"
#include "server/store/placed.h"

/* What jobs need of the daemon. */
typedef struct {
    resource_store *store;
    model_registry *models;
    bnnd_devices *devices;
    bnnd_device *device; /* for a job that names none */
} job_services;

/* The fit that a job leaves, if it leaves one. */
typedef struct {
    resource_id id;      /* empty unless its folder may have been made */
    json_t *description; /* once its file is written */
} made_fit;

typedef struct job_work job_work;

typedef struct {
    size_t state_bytes;
    bool keeps_folder; /* once it has succeeded, as its result is there */

    /* Fetches and checks what the spec names, and fills in the work's last members. */
    bnnd_status (*load)(job_work *work, bnnd_error *err);
    /* Continues from whatever the folder holds. After a crash it should save early. */
    bnnd_status (*open)(job_work *work, file_path folder, bool after_crash, bnnd_error *err);
    bnnd_status (*step)(job_work *work, bnnd_error *err); /* one slice */
    job_progress (*see)(const job_work *work, bnnd_notes *warnings);
    /* Returns when all that has been computed is on the disk. */
    bnnd_status (*save)(job_work *work, bnnd_error *err);
    /* Makes the most of what is computed, be that all or not, and keeps the rest resumable. */
    bnnd_status (*conclude)(job_work *work, made_fit *out, bnnd_error *err);
    void (*release)(job_work *work); /* however far it came */
} job_kind;

extern const job_kind fit_job, predict_job;

struct job_work {
    const job_services *services;
    const job_kind *kind;
    void *state; /* the kind's own, zeroed at first */
    memory_pool pool;
    job_spec spec;
    /* The request with ids for names, and its seed and device filled in: it means the same later.
     */
    json_t *request;

    resource_id dataset, model, fit; /* that it uses; the last two may be empty */
    bnnd_device *device;
    size_t device_bytes; /* the most that it takes */
    json_t *facts;       /* the fields of its document that are the kind's own, and `warnings` */
};

/* `request` is borrowed. */
bnnd_status work_load(const job_services *services, json_t *request, job_work **out,
                      bnnd_error *err);
void work_free(job_work *work); /* NULL is fine */

/* ---- For the kinds ---- */

/* Blames `field` for a failure that blames no other. */
bnnd_status work_blame(const char *field, bnnd_status status, bnnd_error *err);
/* Sets `device` to the one named, or for NULL to the daemon's. A lost one is refused. */
bnnd_status work_find_device(job_work *work, const char *name, bnnd_error *err);
/* Sets `fit`, and opens it. */
bnnd_status work_open_fit(job_work *work, const char *field, const char *ref, open_fit **out,
                          bnnd_error *err);

#endif
