/* Makes a batch's members, samples them together, and concludes them side by side. */
#include "server/jobs/batch.h"

#include "server/formats/json.h"
#include "server/jobs/conclusion.h"
#include "server/jobs/crew.h"
#include "server/store/json_file.h"
#include "server/store/placed.h"

#include <stdlib.h>
#include <unistd.h>

/* How one member's conclusion went. */
typedef struct {
    json_t *error;
    compute_cost cost;
} member_ending;

struct sweep_batch {
    batch_spec spec;
    file_path folder;
    sweep_member *members;
    const fit_problem **problems;
    placed_model *placed;
    fit_course fitting;

    member_ending *endings;
    int concluded;
    double concluding_seconds;
    bool ended;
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
} member_name;

static member_name member_word(int member) {
    member_name name;
    snprintf(name.text, sizeof name.text, "%d", member);
    return name;
}

/* ---- Opening ---- */

bnnd_status batch_open(const batch_spec *spec, sweep_batch **out, bnnd_error *err) {
    sweep_batch *batch = *out = calloc(1, sizeof *batch);
    if (!batch) return FAIL_MEMORY(err);
    batch->spec = *spec;
    batch->folder = task_folder(spec->fitting.folder.text, spec->fitting.task);
    batch->members = calloc(spec->fit_count, sizeof *batch->members);
    batch->problems = calloc(spec->fit_count, sizeof(const fit_problem *));
    batch->endings = calloc(spec->fit_count, sizeof *batch->endings);
    if (!batch->members || !batch->problems || !batch->endings) return FAIL_MEMORY(err);
    for (int i = 0; i < spec->fit_count; i++) {
        TRY(member_make(spec->roster, spec->fits[i].member, &batch->members[i], err));
        batch->problems[i] = &batch->members[i].problem;
    }
    fitting_spec fitting = spec->fitting;
    TRY(placed_make(&batch->problems[0]->model, fitting.device, &batch->placed, err));
    fitting.problems = batch->problems;
    fitting.problem_count = spec->fit_count;
    fitting.prior = &batch->placed->prior;
    return fitting_open(&fitting, &batch->fitting, err);
}

void batch_close(sweep_batch *batch) {
    if (!batch) return;
    fitting_close(&batch->fitting);
    placed_release(batch->placed);
    for (int i = 0; i < batch->spec.fit_count; i++) {
        if (batch->members) member_free(&batch->members[i]);
        if (batch->endings) json_decref(batch->endings[i].error);
    }
    free(batch->members);
    free(batch->problems);
    free(batch->endings);
    free(batch);
}

/* ---- Concluding ---- */

static bnnd_status conclude_member(void *context, int index, bnnd_error *err) {
    sweep_batch *batch = context;
    const sampled_fit fit = {&batch->fitting, index};
    const bool partial = !fitting_see(&batch->fitting).computed;
    if (partial && !fit_has_draws(fit)) return BNND_OK;
    const file_path path =
        batch_fit_path(batch->folder.text, batch->spec.fits[index].member, partial);
    fit_conclusion conclusion;
    const bnnd_status status = fit_conclude(fit, path.text, batch->spec.dataset, &conclusion, err);
    json_decref(conclusion.description);
    member_ending *ending = &batch->endings[index];
    ending->cost = conclusion.cost;
    if (!is_members_fault(status)) return status;
    ending->error = json_of_error(err);
    return ending->error ? BNND_OK : FAIL_MEMORY(err);
}

static bnnd_status write_outcome(sweep_batch *batch, bnnd_error *err) {
    json_t *errors = json_object();
    for (int i = 0; i < batch->spec.fit_count; i++)
        if (batch->endings[i].error)
            errors = json_with_member(errors, member_word(batch->spec.fits[i].member).text,
                                      json_incref(batch->endings[i].error));
    const job_progress progress = batch_see(batch);
    TRY(json_file_write(
        outcome_path(batch->folder.text).text,
        json_pack("{so so}", "stats", progress_stats_json(&progress), "errors", errors), err));
    batch->ended = true;
    task_discard(batch->fitting.task);
    return BNND_OK;
}

static bnnd_status conclude_some(sweep_batch *batch, int threads, double until, bnnd_error *err) {
    const double start = bnnd_seconds();
    crew_order order = {conclude_member,       batch,   batch->concluded,
                        batch->spec.fit_count, threads, until};
    TRY(crew_run(&order, err));
    batch->concluded = order.next;
    batch->concluding_seconds += bnnd_seconds() - start;
    const bool is_over = order.next == order.end && fitting_see(&batch->fitting).computed;
    return is_over ? write_outcome(batch, err) : BNND_OK;
}

/* ---- Its course ---- */

bnnd_status batch_step(sweep_batch *batch, int threads, double until, bnnd_error *err) {
    if (fitting_see(&batch->fitting).computed) return conclude_some(batch, threads, until, err);
    return fitting_step(&batch->fitting, err);
}

job_progress batch_see(const sweep_batch *batch) {
    job_progress progress = fitting_see(&batch->fitting);
    if (progress.computed)
        progress.fraction += (1 - progress.fraction) * batch->concluded / batch->spec.fit_count;
    const double seconds = progress.cost.seconds + batch->concluding_seconds;
    for (int i = 0; i < batch->concluded; i++)
        progress.cost = cost_sum(progress.cost, batch->endings[i].cost);
    progress.cost.seconds = seconds;
    progress.computed = batch->ended;
    return progress;
}

bnnd_status batch_save(sweep_batch *batch, bnnd_error *err) {
    return batch->ended ? BNND_OK : fitting_save(&batch->fitting, err);
}

bnnd_status batch_cut_short(sweep_batch *batch, int threads, bnnd_error *err) {
    if (!fitting_see(&batch->fitting).computed) TRY(batch_save(batch, err));
    return conclude_some(batch, threads, 0, err);
}

/* ---- Its outcome ---- */

bnnd_status batch_outcome_read(const char *folder, batch_outcome *out, bnnd_error *err) {
    json_t *outcome;
    TRY(json_file_read(outcome_path(folder).text, &outcome, err));
    *out = (batch_outcome){.progress = {.fraction = 1, .computed = true},
                           .errors = json_incref(json_object_get(outcome, "errors"))};
    progress_read_stats(json_object_get(outcome, "stats"), &out->progress);
    json_decref(outcome);
    return BNND_OK;
}

json_t *batch_error_of(const batch_outcome *outcome, int member) {
    return json_object_get(outcome->errors, member_word(member).text);
}

void batch_outcome_discard(const char *folder) {
    unlink(outcome_path(folder).text);
}
