/* A job's fields, as a user writes them. */
#ifndef BNND_SERVER_JOBS_SPEC_H
#define BNND_SERVER_JOBS_SPEC_H

#include "bnnd/folds.h"
#include "bnnd/plan.h"
#include "server/formats/model_json.h"
#include "server/predict/options.h"

enum { JOB_FIT, JOB_PREDICT, JOB_SWEEP, JOB_KINDS };
enum { EXECUTOR_LOCAL, EXECUTOR_SLURM, EXECUTORS };

extern const char *const job_kind_names[JOB_KINDS];
extern const char *const executor_names[EXECUTORS];

/* JSON readers that hold numbers as doubles keep integers exact up to here. */
#define LARGEST_SEED ((UINT64_C(1) << 53) - 1)

typedef struct {
    const char *ref; /* of a stored model, or NULL */
    bool given;      /* by `ref` or inline */
    model_definition definition;
} model_choice;

typedef struct {
    enum { VALIDATE_BY_DEFAULT, VALIDATE_ON, VALIDATE_OFF } wish;
    bnnd_validate how;
    /* A sweep's variant is validated by default, and holds out the rows that `seed` chooses. */
    bool ranked;
    uint64_t seed;
} validate_choice;

typedef struct {
    bnnd_options sampling; /* the request has them too */
    predict_options predicting;
} job_options;

/* Strings are NULL where they are not given. */
typedef struct {
    int kind, executor;
    data_choice data;
    model_choice model;
    bnnd_names devices;
    const char *name, *from_fit, *fit, *by;
    json_t *vary;
    bnnd_request request; /* its `method` is BNND_METHODS where none is given */
    job_options options;
    validate_choice validate;
} job_spec;

extern const field_table job_fields; /* over job_spec */

/* Checks each field, and that it suits the kind, and chooses a seed if `object` has none. The spec
 * points into `object` and `pool`, and is freed whether or not this succeeds. */
bnnd_status job_spec_parse(json_t *object, memory_pool *pool, job_spec *out, bnnd_error *err);
void job_spec_free(job_spec *spec);

/* Blames an entry of `vary` for a failure. */
bnnd_status variant_blame(int index, bnnd_status status, bnnd_error *err);

/* BNND_TOO_LARGE, with both figures, if the device could never hold a job of so many bytes. */
bnnd_status job_check_room(bnnd_device *device, size_t bytes, bnnd_error *err);

#endif
