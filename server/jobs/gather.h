/* Sorts a task's records, which came in any order, into a fit's file for each member. */
#ifndef BNND_SERVER_JOBS_GATHER_H
#define BNND_SERVER_JOBS_GATHER_H

#include "server/fits/writer.h"
#include "server/jobs/task.h"

enum { MOST_MEMBERS = 1 + BNND_MAX_FOLDS };

typedef struct {
    const char *path;    /* of the first member's file */
    const char *scratch; /* a folder for the others' */
    int members, chains, dimension;
    const bool *keep; /* [member][chain] */
} gather_spec;

/* Each member is cut to its shortest chain. One that is left with no draws has no writer. */
typedef struct {
    fit_writer *writers[MOST_MEMBERS];
    bnnd_draws draws[MOST_MEMBERS];
    fit_trace_point *trace; /* of the first slot, evenly thinned if it is long */
    int trace_count;
} gathered_draws;

/* `out` is freed whether or not this succeeds. */
bnnd_status gather(job_task *task, const gather_spec *spec, gathered_draws *out, bnnd_error *err);
void gathered_free(gathered_draws *gathered);

#endif
