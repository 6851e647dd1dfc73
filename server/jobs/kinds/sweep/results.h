/* A sweep's result: one JSON item for each member, with its state, its fit and its scores. Each
 * member's fit is added to the store as soon as it exists. Its id is chosen and saved when the job
 * starts, so a restart neither adds a fit twice nor brings back one that a user has deleted. */
#ifndef BNND_SERVER_JOBS_KINDS_SWEEP_RESULTS_H
#define BNND_SERVER_JOBS_KINDS_SWEEP_RESULTS_H

#include "server/jobs/job.h"
#include "server/jobs/kinds/sweep/members.h"

typedef struct {
    const sweep_members *members;
    json_t *items; /* [member]; an item's `state` is null while it is the same as the job's */
    int succeeded, failed;

    resource_store *store;
    file_path home;
    resource_id job, *ids; /* [member] */
    bool is_stale;         /* the items have changed since they were written */
    double write_due;      /* when to write them next; 0 until the first write */
} sweep_results;

/* `out` needs freeing even if this fails. */
bnnd_status sweep_results_make(const sweep_members *members, sweep_results *out, bnnd_error *err);
void sweep_results_free(sweep_results *results);

/* Marks a member as failed. `error` is borrowed. */
bnnd_status sweep_results_fail(sweep_results *results, int member, json_t *error, bnnd_error *err);

/* Chooses the ids of the members' fits, or reads those of an earlier run from `home`, the job's
 * folder. It must precede the functions below. */
bnnd_status sweep_results_open(sweep_results *results, resource_store *store, resource_id job,
                               file_path home, bnnd_error *err);

/* A member's fit, as its batch left it. */
typedef struct {
    int member;
    file_path path;
    bool partial;
} member_file;

/* Adds the fits to the store. The files stay. */
bnnd_status sweep_results_add(sweep_results *results, const member_file *files, int count,
                              int threads, bnnd_error *err);

bnnd_status sweep_results_write(sweep_results *results, bnnd_error *err);

/* Writes the items if they have changed and, unless `at_once`, if the last write was not recent. It
 * does nothing before the first sweep_results_write, because the file from an earlier run may list
 * more members as done. */
bnnd_status sweep_results_refresh(sweep_results *results, bool at_once, bnnd_error *err);

/* The items, as last written in a job's folder. */
bnnd_status sweep_results_read(const char *home, json_t **out, bnnd_error *err);

/* Ranks the variants by held-out log density, and sets their `rank`, `difference` and
 * `difference_se`. A variant is ranked only if it was scored on the same targets as the first, and
 * on most of the same rows; the others get a warning. It is defined in ranking.c. */
bnnd_status rank_variants(sweep_results *results, const member_file *files, int count,
                          bnnd_notes *warnings, bnnd_error *err);

/* Writes the fit of groups of these members, in the order of their keys. It is defined in
 * groups_fit.c. */
bnnd_status write_groups_fit(loaded_job *job, const sweep_results *results,
                             const member_file *files, int count, const bnnd_notes *warnings,
                             job_output *out, bnnd_error *err);

#endif
