/* Takes the chains of some fits through their plan's stages, as the slots of one task. It holds
 * either several whole fits, which then share their launches, or one part of a lone fit.
 *
 *     fitting_open;  fitting_step until it is computed;  see conclusion.h;  fitting_close
 *
 * It may be stopped anywhere, and opened again on the same folder, by any process. */
#ifndef BNND_SERVER_JOBS_FITTING_H
#define BNND_SERVER_JOBS_FITTING_H

#include "server/jobs/problem.h"
#include "server/jobs/task.h"

/* All that it points to must outlive the fitting. */
typedef struct {
    const fit_problem *const *problems; /* of one fitting_likeness */
    int problem_count;
    int parts; /* that a lone problem's slots are cut into, by the task's index; or 0 */
    bnnd_device *device;
    const bnnd_device_prior *prior;
    file_path folder; /* holds a folder for each task, named by its index */
    int task;
    double max_seconds;    /* in place of the problems' own, unless it is 0 */
    bool checkpoint_early; /* see task_spec */
    const _Atomic int *stop;
} fitting_spec;

/* Its slots are counted through all its problems, and through all the parts. */
typedef struct {
    fitting_spec spec;
    bnnd_plan plan;
    bnnd_slot *slots;
    int slot_count;
    int first_slot, end_slot; /* of its own task */
    bnnd_stream *stream;
    job_task *task;
    bool handed_over, waiting; /* at the end of a stage that other parts share */
} fit_course;

static inline int problem_slots(const fit_problem *problem) {
    return problem->members * problem->plan.request.chains;
}

/* Problems that agree in this have the same launches and priors, whatever their rows and seeds. */
bnnd_status fitting_likeness(const fit_problem *problem, uint64_t *out, bnnd_error *err);

/* The most device memory that it takes. On the CPU that includes the host's copies. */
bnnd_status fitting_memory(const fitting_spec *spec, size_t *out, bnnd_error *err);

/* `out` must stay put, and needs closing even if this fails. */
bnnd_status fitting_open(const fitting_spec *spec, fit_course *out, bnnd_error *err);
void fitting_close(fit_course *fitting); /* a zeroed one is fine */

/* Runs one slice, unless it is waiting for other parts to end a stage. */
bnnd_status fitting_step(fit_course *fitting, bnnd_error *err);
bnnd_status fitting_save(fit_course *fitting, bnnd_error *err); /* see task_save */

job_progress fitting_see(const fit_course *fitting);

/* A task's folder among those of its job. */
file_path task_folder(const char *tasks, int index);

#endif
