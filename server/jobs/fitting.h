/* The course of one fit, from its problem to its file. The daemon and `bnnd fit` both drive it:
 *
 *     fitting_open;  fitting_step until it is computed;  fitting_conclude;  fitting_close
 *
 * It may be stopped anywhere, and opened again on the same folder. */
#ifndef BNND_SERVER_JOBS_FITTING_H
#define BNND_SERVER_JOBS_FITTING_H

#include "server/jobs/problem.h"
#include "server/jobs/task.h"

/* All that it points to must outlive the fitting. */
typedef struct {
    const fit_problem *problem;
    bnnd_device *device;
    const bnnd_device_prior *prior;
    file_path folder;      /* holds a folder for each task, named by its index */
    const char *dataset;   /* its id, or NULL where there is no store */
    bool checkpoint_early; /* see task_spec */
} fitting_spec;

typedef struct fit_course fit_course;

/* The most device memory that it takes. On the CPU that includes the host's copies. */
size_t fitting_memory(const fitting_spec *spec);

bnnd_status fitting_open(const fitting_spec *spec, fit_course **out, bnnd_error *err);
void fitting_close(fit_course *fitting); /* NULL is fine */

/* Runs one slice. */
bnnd_status fitting_step(fit_course *fitting, bnnd_error *err);
/* Whether every chain of the fit has a draw, so that it can be concluded. */
bool fitting_has_draws(const fit_course *fitting);
/* Returns when all that has been computed is on the disk. */
bnnd_status fitting_save(fit_course *fitting, bnnd_error *err);

/* Gathers the draws, assesses them, and writes the fit, which is partial unless all is sampled.
 * No step or checkpoint may follow. `description` gets a new reference. */
bnnd_status fitting_conclude(fit_course *fitting, const char *path, json_t **description,
                             bnnd_error *err);

job_progress fitting_see(const fit_course *fitting);
/* The problem's warnings, and those that have arisen since. */
void fitting_warnings(const fit_course *fitting, bnnd_notes *out);

#endif
