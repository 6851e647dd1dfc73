/* A batch is one task of a sweep: members that are sampled together, in shared kernel launches, and
 * then written to files.
 *
 * In its folder it writes a fit's file for each member that succeeded, and lastly the file
 * `outcome`, which holds its cost and the errors of the other members. It then deletes its draw log
 * and its checkpoint. A batch that has an outcome has ended; any other resumes from its
 * checkpoint. */
#ifndef BNND_SERVER_JOBS_KINDS_SWEEP_BATCH_H
#define BNND_SERVER_JOBS_KINDS_SWEEP_BATCH_H

#include "server/jobs/kinds/sweep/members.h"
#include "server/sampling/fit_sampler.h"

typedef struct {
    const sweep_members *members;
    const int *indices; /* of the members that it fits */
    int member_count;
    const char *dataset;
    fit_sampler_spec sampler; /* batch_open fills in its problems and its prior */
} batch_spec;

typedef struct sweep_batch sweep_batch;

/* `*out` needs closing even if this fails. A batch that has ended opens as computed, and must not
 * be stepped. */
bnnd_status batch_open(const batch_spec *spec, sweep_batch **out, bnnd_error *err);
void batch_close(sweep_batch *batch); /* NULL is fine */

/* Runs one slice. Once sampling is done, it instead finalizes some members on `threads` threads. */
bnnd_status batch_step(sweep_batch *batch, int threads, bnnd_error *err);
/* It is computed once its outcome is written. */
job_progress batch_progress(const sweep_batch *batch);
bnnd_status batch_save(sweep_batch *batch, bnnd_error *err);
/* For a job that is being stopped. Unless the batch has ended, this saves a checkpoint, and writes
 * a partial fit for each member that has draws. For `partial_until`, see sampled_fit. */
bnnd_status batch_cut_short(sweep_batch *batch, int threads, double partial_until, bnnd_error *err);

/* ---- The files in a batch's folder ---- */

file_path batch_fit_path(const char *folder, int member, bool partial);

typedef struct {
    job_progress progress;
    json_t *errors; /* keyed by the member's index; the caller's to free */
} batch_outcome;

/* BNND_NOT_FOUND until the batch has ended. */
bnnd_status batch_outcome_read(const char *folder, batch_outcome *out, bnnd_error *err);
/* The member's error, borrowed from `outcome`, or NULL if it succeeded. */
json_t *batch_error_of(const batch_outcome *outcome, int member);
/* Deletes the outcome, so that the batch runs again. */
void batch_outcome_discard(const char *folder);

#endif
