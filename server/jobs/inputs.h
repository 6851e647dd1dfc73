/* Fetches what a job names from the store, and works out its problem. This is both the check that
 * a new job passes and the way that a stored one is taken up again. */
#ifndef BNND_SERVER_JOBS_INPUTS_H
#define BNND_SERVER_JOBS_INPUTS_H

#include "server/jobs/fitting.h"
#include "server/store/placed.h"

/* What jobs need of the daemon. */
typedef struct {
    resource_store *store;
    model_registry *models;
    bnnd_devices *devices;
    bnnd_device *device; /* for a job that names none */
} job_services;

typedef struct {
    /* The request with ids for names, and its seed and device filled in: it means the same later.
     */
    json_t *request;
    resource_id dataset, model, from_fit; /* the last two may be empty */
    fitting_spec fitting;                 /* lacks only its folder */
    size_t device_bytes;

    memory_pool pool;
    job_spec spec;
    bnnd_table table;
    open_fit *start;
    placed_model *stored, *own; /* the job runs on the second, if it has one */
    fit_problem problem;
} job_inputs;

/* `request` is borrowed. */
bnnd_status inputs_load(const job_services *services, json_t *request, job_inputs **out,
                        bnnd_error *err);
void inputs_free(job_inputs *inputs); /* NULL is fine */

#endif
