/* Turns a sampler's draws into a fit's file, with its diagnostics and validation scores. It does
 * not change the sampler, so several of its problems can be finalized at once, and sampling can go
 * on afterwards. */
#ifndef BNND_SERVER_SAMPLING_FINALIZE_H
#define BNND_SERVER_SAMPLING_FINALIZE_H

#include "server/fits/writer.h"
#include "server/sampling/fit_sampler.h"

#include <string.h>

/* One problem of a sampler. If the fit is split among tasks, `parts` is the array of all their
 * samplers; otherwise it points to the only one. */
typedef struct {
    const fit_sampler *parts;
    int problem;
    /* For a cancelled job: the fit is partial, and its assessment is given up at this time. */
    double partial_until;
    double seconds; /* that are left of `max_seconds` for it, or 0 for no limit */
} sampled_fit;

typedef struct {
    json_t *description; /* the caller's to free */
    bnnd_notes warnings;
    compute_cost cost;
} finalized_fit;

/* Whether any chain of the fit has a draw, so that it can be finalized. */
bool fit_has_draws(sampled_fit fit);
/* The warnings from setting up the problem, followed by those from sampling. */
void fit_warnings(sampled_fit fit, bnnd_notes *out);

/* About the most memory that finalizing takes on the CPU, beside the problem itself. */
int64_t fit_finalize_bytes(const fit_problem *problem);

/* Writes the fit to `path`. It is marked partial if sampling has not finished, or `partial_until`
 * is set. If the job is cancelled meanwhile, a whole fit fails with BNND_STOPPED. `dataset` is the
 * id to record, or NULL. */
bnnd_status fit_finalize(sampled_fit fit, const char *path, const char *dataset, finalized_fit *out,
                         bnnd_error *err);

static inline bool is_stopped(bnnd_status status, const bnnd_error *err) {
    return status != BNND_OK && strcmp(err->code, BNND_STOPPED) == 0;
}

/* The `partial_until` of a job that has this stop_reason now. */
double partial_deadline(stop_reason stop);
/* The `seconds` of a job that has spent so many of its `max_seconds`. */
double seconds_left(double max_seconds, double spent);

/* Warns of a job that has taken longer than its `max_seconds`, if it has any. */
void warn_if_over_budget(double seconds, double max_seconds, bnnd_notes *warnings);

#endif
