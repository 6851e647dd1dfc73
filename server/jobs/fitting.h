/* The course of one fit, from its problem to its file. The daemon and `bnnd fit` both drive it:
 *
 *     fitting_open;  fitting_step until fitting_is_sampled;  fitting_conclude;  fitting_close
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

typedef struct {
    const char *phase; /* lasts as long as the problem */
    double fraction;
    double seconds; /* of compute */
    uint64_t evaluations, launches, transfers;
} fitting_progress;

typedef struct fit_course fit_course;

/* The device memory that it takes at most. BNND_TOO_LARGE, with both figures, if the device could
 * never hold that. */
bnnd_status fitting_memory(const fitting_spec *spec, size_t *bytes, bnnd_error *err);

bnnd_status fitting_open(const fitting_spec *spec, fit_course **out, bnnd_error *err);
void fitting_close(fit_course *fitting); /* NULL is fine */

/* Runs one slice. */
bnnd_status fitting_step(fit_course *fitting, bnnd_error *err);
bool fitting_is_sampled(const fit_course *fitting);
/* Whether every chain of the fit has a draw, so that it can be concluded. */
bool fitting_has_draws(const fit_course *fitting);
/* For task_checkpoint and task_has_saved. */
job_task *fitting_task(const fit_course *fitting);

/* Gathers the draws, assesses them, and writes the fit, which is partial unless all is sampled.
 * No step or checkpoint may follow. `description` gets a new reference. */
bnnd_status fitting_conclude(fit_course *fitting, const char *path, json_t **description,
                             bnnd_error *err);

fitting_progress fitting_see(const fit_course *fitting);
/* The problem's warnings, and those that have arisen since. */
void fitting_warnings(const fit_course *fitting, bnnd_notes *out);

/* The seconds still to go at the pace so far, or NaN until there is a pace. */
double fitting_eta(const fit_course *fitting);

#endif
