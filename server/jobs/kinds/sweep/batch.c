/* Builds a batch's members, samples them together, and finalizes them in parallel. */
#include "server/jobs/kinds/sweep/batch.h"

#include "server/base/parallel.h"
#include "server/json/json.h"
#include "server/sampling/finalize.h"
#include "server/store/model_registry.h"

#include <stdlib.h>
#include <unistd.h>

/* The result of finalizing one member. */
typedef struct {
    json_t *error; /* NULL if it succeeded */
    compute_cost cost;
} member_result;

struct sweep_batch {
    batch_spec spec;
    file_path folder;
    sweep_member *members;
    const fit_problem **problems;
    placed_model *placed;
    fit_sampler sampler;

    member_result *results;
    int finalized_count;
    double finalizing_seconds;
    double member_seconds, partial_until; /* see sampled_fit */
    bool ended;
    job_progress last_progress; /* once it has ended */
};

static file_path outcome_path(const char *folder) {
    return path_join(folder, "outcome");
}

file_path batch_fit_path(const char *folder, int member, bool partial) {
    char name[32];
    snprintf(name, sizeof name, "%s%d.bnnd", partial ? "partial" : "member", member);
    return path_join(folder, name);
}

typedef struct {
    char text[16];
} index_text;

/* A member's key in the outcome's `errors`. */
static index_text error_key(int member) {
    index_text name;
    snprintf(name.text, sizeof name.text, "%d", member);
    return name;
}

/* ---- Opening ---- */

bnnd_status batch_open(const batch_spec *spec, sweep_batch **out, bnnd_error *err) {
    sweep_batch *batch = calloc(1, sizeof *batch);
    *out = batch;
    if (!batch)
        return FAIL_MEMORY(err);
    batch->spec = *spec;
    batch->folder = task_folder(spec->sampler.folder.text, spec->sampler.task);

    /* A batch that ended in an earlier run needs no sampler. */
    batch_outcome outcome = {0};
    const bnnd_status found = batch_outcome_read(batch->folder.text, &outcome, err);
    json_decref(outcome.errors);
    batch->ended = found == BNND_OK;
    batch->last_progress = outcome.progress;
    if (found != BNND_NOT_FOUND && found != BNND_DAMAGED)
        return found;

    if (spec->member_count < 1)
        return FAIL(err, BNND_DAMAGED, "damaged", "The task has no members. Submit the job again.");
    batch->members = calloc(spec->member_count, sizeof *batch->members);
    batch->problems = calloc(spec->member_count, sizeof(const fit_problem *));
    batch->results = calloc(spec->member_count, sizeof *batch->results);
    if (!batch->members || !batch->problems || !batch->results)
        return FAIL_MEMORY(err);

    for (int i = 0; i < spec->member_count; i++) {
        TRY(member_make(spec->members, spec->indices[i], &batch->members[i], err));
        batch->problems[i] = &batch->members[i].problem;
    }

    fit_sampler_spec sampler = spec->sampler;
    TRY(placed_make(&batch->problems[0]->model, sampler.device, &batch->placed, err));
    sampler.problems = batch->problems;
    sampler.problem_count = spec->member_count;
    sampler.prior = &batch->placed->prior;
    return fit_sampler_open(&sampler, &batch->sampler, err);
}

void batch_close(sweep_batch *batch) {
    if (!batch)
        return;

    fit_sampler_close(&batch->sampler);
    placed_release(batch->placed);
    for (int i = 0; i < batch->spec.member_count; i++) {
        if (batch->members)
            member_free(&batch->members[i]);
        if (batch->results)
            json_decref(batch->results[i].error);
    }
    free(batch->members);
    free(batch->problems);
    free(batch->results);
    free(batch);
}

/* ---- Finalizing ---- */

static bnnd_status finalize_member(void *context, int index, bnnd_error *err) {
    sweep_batch *batch = context;
    const sampled_fit fit = {.parts = &batch->sampler,
                             .problem = index,
                             .partial_until = batch->partial_until,
                             .seconds = batch->member_seconds};
    const bool partial = batch->partial_until > 0;
    if (partial && !fit_has_draws(fit))
        return BNND_OK;

    const file_path path = batch_fit_path(batch->folder.text, batch->spec.indices[index], partial);
    finalized_fit finalized;
    const bnnd_status status = fit_finalize(fit, path.text, batch->spec.dataset, &finalized, err);
    json_decref(finalized.description);

    member_result *result = &batch->results[index];
    result->cost = finalized.cost;
    if (!is_member_failure(status) || is_stopped(status, err))
        return status;
    result->error = json_of_error(err);
    return result->error ? BNND_OK : FAIL_MEMORY(err);
}

static bnnd_status write_outcome(sweep_batch *batch, bnnd_error *err) {
    json_t *errors = json_object();
    for (int i = 0; i < batch->spec.member_count; i++)
        if (batch->results[i].error)
            errors = json_with_member(errors, error_key(batch->spec.indices[i]).text,
                                      json_incref(batch->results[i].error));

    const job_progress progress = batch_progress(batch);
    TRY(json_file_write(
        outcome_path(batch->folder.text).text,
        json_pack("{so so}", "stats", progress_stats_json(&progress), "errors", errors), err));

    batch->ended = true;
    batch->last_progress = progress;
    batch->last_progress.computed = true;
    chains_discard(batch->sampler.group);
    return BNND_OK;
}

/* Finalizes members until the deadline `until`, or all of them if it is 0, and writes the outcome
 * after the last. */
static bnnd_status finalize_some(sweep_batch *batch, int threads, double until, bnnd_error *err) {
    const double start = bnnd_seconds();
    const int rounds = CEIL_DIV(batch->spec.member_count - batch->finalized_count, threads);
    batch->member_seconds = seconds_left(batch->sampler.schedule.request.max_seconds,
                                         batch_progress(batch).cost.seconds) /
                            MAX(rounds, 1);

    parallel_loop loop = {.work = finalize_member,
                          .context = batch,
                          .next = batch->finalized_count,
                          .end = batch->spec.member_count,
                          .threads = threads,
                          .until = until};
    const bnnd_status status = parallel_for(&loop, err);
    if (status != BNND_OK)
        return is_stopped(status, err) ? BNND_OK : status;
    batch->finalized_count = loop.next;
    batch->finalizing_seconds += bnnd_seconds() - start;

    const bool is_over = loop.next == loop.end && batch->partial_until == 0;
    return is_over ? write_outcome(batch, err) : BNND_OK;
}

/* ---- Stepping and saving ---- */

bnnd_status batch_step(sweep_batch *batch, int threads, bnnd_error *err) {
    if (fit_sampler_progress(&batch->sampler).computed)
        return finalize_some(batch, threads, parallel_deadline(threads), err);
    return fit_sampler_step(&batch->sampler, err);
}

job_progress batch_progress(const sweep_batch *batch) {
    if (batch->ended)
        return batch->last_progress;

    job_progress progress = fit_sampler_progress(&batch->sampler);
    if (progress.computed)
        progress.fraction +=
            (1 - progress.fraction) * batch->finalized_count / batch->spec.member_count;

    const double seconds = progress.cost.seconds + batch->finalizing_seconds;
    for (int i = 0; i < batch->finalized_count; i++)
        progress.cost = cost_sum(progress.cost, batch->results[i].cost);
    progress.cost.seconds = seconds;

    /* The batch is not computed until its outcome is written. */
    progress.computed = false;
    return progress;
}

bnnd_status batch_save(sweep_batch *batch, bnnd_error *err) {
    return batch->ended ? BNND_OK : fit_sampler_save(&batch->sampler, err);
}

bnnd_status batch_cut_short(sweep_batch *batch, int threads, double partial_until,
                            bnnd_error *err) {
    if (batch->ended)
        return BNND_OK;
    TRY(batch_save(batch, err));
    batch->partial_until = partial_until;
    batch->finalized_count = 0;
    return finalize_some(batch, threads, 0, err);
}

/* ---- Reading the outcome ---- */

bnnd_status batch_outcome_read(const char *folder, batch_outcome *out, bnnd_error *err) {
    json_t *outcome;
    TRY(json_file_read(outcome_path(folder).text, &outcome, err));

    *out = (batch_outcome){.progress = {.phase = "assessing", .fraction = 1, .computed = true},
                           .errors = json_incref(json_object_get(outcome, "errors"))};
    progress_read_stats(json_object_get(outcome, "stats"), &out->progress);
    json_decref(outcome);
    return BNND_OK;
}

json_t *batch_error_of(const batch_outcome *outcome, int member) {
    return json_object_get(outcome->errors, error_key(member).text);
}

void batch_outcome_discard(const char *folder) {
    unlink(outcome_path(folder).text);
}
