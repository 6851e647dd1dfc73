/* A job's fields, as a user writes them. */
#ifndef BNND_SERVER_JOBS_SPEC_H
#define BNND_SERVER_JOBS_SPEC_H

#include "server/predict/options.h"
#include "server/sampling/problem.h"

enum { JOB_FIT, JOB_PREDICT, JOB_SWEEP, JOB_KINDS };
enum { EXECUTOR_LOCAL, EXECUTOR_SLURM, EXECUTORS };

extern const char *const job_kind_names[JOB_KINDS];
extern const char *const executor_names[EXECUTORS];

/* JSON readers that hold numbers as doubles keep integers exact up to here. */
#define LARGEST_SEED ((UINT64_C(1) << 53) - 1)

typedef struct {
    bnnd_options sampling; /* the request has them too */
    predict_options predicting;
} job_options;

/* Strings are NULL where they are not given. */
typedef struct {
    int kind, executor;
    fit_spec fit_request; /* a predict job has its dataset and its seed here too */
    bnnd_names devices;
    const char *name, *from_fit, *fit, *by;
    json_t *vary;
    job_options options;
} job_spec;

extern const field_table job_fields; /* over job_spec */

/* Checks each field, and that it suits the kind, and chooses a seed if `object` has none. The spec
 * points into `object` and `arena`, and is freed whether or not this succeeds. */
bnnd_status job_spec_parse(json_t *object, memory_arena *arena, job_spec *out, bnnd_error *err);
void job_spec_free(job_spec *spec);

/* Gives the spec an earlier fit's `draws`, `warmup` and `options`, where it has none of its own. */
bnnd_status job_spec_inherit(job_spec *spec, const json_t *description, memory_arena *arena,
                             bnnd_error *err);

/* Names an entry of `vary` as the cause of a failure. */
bnnd_status variant_blame(int index, bnnd_status status, bnnd_error *err);

#endif
