/* Takes a fit and its folds through the plan's stages as the slots of one task, compares each
 * member's chains between stages, and turns the draws into an assessed fit. */
#include "server/jobs/fitting.h"

#include "server/formats/text.h"
#include "server/jobs/gather.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The part of a fit's progress that stands for concluding it. */
static const double CONCLUSION_SHARE = 0.05;

struct fit_course {
    fitting_spec spec;
    const bnnd_plan *plan;
    bnnd_stream *stream;
    job_task *task;
    bool concluded;
    compute_cost cost; /* of the task and the conclusion, once it is concluded */
};

static task_spec task_spec_of(const fitting_spec *spec) {
    const fit_problem *problem = spec->problem;
    return (task_spec){.folder = path_join(spec->folder.text, "0"),
                       .plan = &problem->plan,
                       .prior = spec->prior,
                       .slots = problem->slots,
                       .slot_count = problem->members * problem->plan.request.chains,
                       .checkpoint_early = spec->checkpoint_early};
}

/* The table, the encoded rows and each fold's copy of them, and the states with a checkpoint's. */
static size_t host_bytes(const fit_problem *problem, int slots) {
    const bnnd_rows *rows = &problem->rows;
    const size_t table = sizeof(double) * problem->table->rows * (1 + problem->table->column_count);
    const size_t row = sizeof(float) * (rows->inputs + rows->targets) + sizeof *rows->source;
    return table + row * rows->count * problem->members +
           2 * bnnd_state_bytes(&problem->plan) * slots;
}

size_t fitting_memory(const fitting_spec *spec) {
    const task_spec task = task_spec_of(spec);
    const bool on_host = bnnd_device_describe(spec->device).serial_blocks;
    return task_device_bytes(spec->device, &task) +
           (on_host ? host_bytes(spec->problem, task.slot_count) : 0);
}

/* ---- Opening ---- */

/* What shapes the draws and is not in the plan or the rows: the priors, and the fit to start from.
 */
static bnnd_status checksum_context(const fit_problem *problem, uint32_t *out, bnnd_error *err) {
    json_t *model = model_to_json(&problem->model);
    text_buffer text = {0};
    text_json(&text, model);
    json_decref(model);
    const bnnd_status status = text_check(&text, err);
    *out = checksum_add(problem->start ? (uint32_t)problem->start->checksum : 0, text.bytes,
                        text.size);
    text_free(&text);
    return status;
}

/* Each chain starts at the last draw of its namesake. Further chains take earlier draws, spread
 * over the whole fit. */
static void start_from_fit(fit_course *fitting, const bnnd_draws *from) {
    const int chains = fitting->plan->request.chains;
    const int spacing = MAX(1, from->draws / CEIL_DIV(chains, from->chains));
    for (int slot = 0; slot < fitting->spec.problem->members * chains; slot++) {
        const int chain = slot % chains, back = chain / from->chains * spacing % from->draws;
        const bnnd_record *draw = bnnd_draws_at(from, chain % from->chains, from->draws - 1 - back);
        bnnd_state_start_at(fitting->plan, task_states(fitting->task, slot),
                            &fitting->spec.problem->start->network, bnnd_record_values(draw));
    }
}

static bnnd_status set_up(fit_course *fitting, bnnd_error *err) {
    const fit_problem *problem = fitting->spec.problem;
    task_spec spec = task_spec_of(&fitting->spec);
    TRY(checksum_context(problem, &spec.context, err));
    TRY(bnnd_stream_open(fitting->spec.device, BNND_STREAM_BATCH, &fitting->stream, err));
    TRY(task_open(fitting->stream, &spec, &fitting->task, err));
    if (problem->start && task_is_fresh(fitting->task))
        start_from_fit(fitting, &problem->start->draws);
    return BNND_OK;
}

bnnd_status fitting_open(const fitting_spec *spec, fit_course **out, bnnd_error *err) {
    fit_course *fitting = calloc(1, sizeof *fitting);
    if (!fitting) return FAIL_MEMORY(err);
    fitting->spec = *spec;
    fitting->plan = &spec->problem->plan;
    const bnnd_status status = set_up(fitting, err);
    if (status == BNND_OK)
        *out = fitting;
    else
        fitting_close(fitting);
    return status;
}

void fitting_close(fit_course *fitting) {
    if (!fitting) return;
    task_close(fitting->task);
    bnnd_stream_close(fitting->stream);
    free(fitting);
}

/* ---- Stages ---- */

/* What happens to a fold's chains is no news to the user. */
static bnnd_notes *notes_of(const fit_course *fitting, int member) {
    return member == 0 ? task_notes(fitting->task) : NULL;
}

static void review_stage(fit_course *fitting) {
    const int chains = fitting->plan->request.chains;
    for (int member = 0; member < fitting->spec.problem->members; member++)
        bnnd_review_stage(fitting->plan, task_see(fitting->task).stage,
                          task_states(fitting->task, member * chains), chains,
                          notes_of(fitting, member));
}

/* The review comes before a slice and not after one, so that a checkpoint of a stage that is done
 * is always of states that have yet to be reviewed. */
bnnd_status fitting_step(fit_course *fitting, bnnd_error *err) {
    if (task_see(fitting->task).stage_done) {
        review_stage(fitting);
        task_next_stage(fitting->task);
    }
    return task_slice(fitting->task, err);
}

static bool is_sampled(const fit_course *fitting) {
    const task_progress progress = task_see(fitting->task);
    return progress.stage_done && progress.stage == fitting->plan->stage_count - 1;
}

bool fitting_has_draws(const fit_course *fitting) {
    for (int chain = 0; chain < fitting->plan->request.chains; chain++)
        if (task_yielded(fitting->task, chain, BNND_YIELDS_DRAWS) == 0) return false;
    return true;
}

bnnd_status fitting_save(fit_course *fitting, bnnd_error *err) {
    return task_checkpoint(fitting->task, err);
}

/* ---- Concluding ---- */

static void choose_chains(fit_course *fitting, int members, bool *keep) {
    const int chains = fitting->plan->request.chains;
    memset(keep, true, (size_t)members * (size_t)chains);
    if (!is_sampled(fitting)) return;
    review_stage(fitting);
    for (int member = 0; member < members; member++)
        bnnd_review_draws(fitting->plan, task_states(fitting->task, member * chains), chains,
                          keep + member * chains, notes_of(fitting, member));
}

/* A partial fit is not validated: whoever cancels is waiting. */
static bnnd_status gather_draws(fit_course *fitting, const char *path, gathered_draws *out,
                                bnnd_error *err) {
    const fit_problem *problem = fitting->spec.problem;
    const int chains = fitting->plan->request.chains;
    bool *keep = calloc((size_t)problem->members * (size_t)chains, sizeof *keep);
    if (!keep) return FAIL_MEMORY(err);
    choose_chains(fitting, is_sampled(fitting) ? problem->members : 1, keep);
    const gather_spec spec = {.path = path,
                              .scratch = fitting->spec.folder.text,
                              .members = problem->members,
                              .chains = chains,
                              .dimension = fitting->plan->network.dimension,
                              .keep = keep};
    const bnnd_status status = gather(fitting->task, &spec, out, err);
    free(keep);
    if (status != BNND_OK || out->writers[0]) return status;
    return FAIL(err, BNND_INVALID, "no_draws",
                "The chains ended with no draws. Allow more `max_seconds`, or ask for less.");
}

static bnnd_status write_fit(fit_course *fitting, const gathered_draws *gathered,
                             json_t **description, bnnd_error *err) {
    const fit_problem *problem = fitting->spec.problem;
    const bool whole = is_sampled(fitting);
    const bnnd_evidence evidence = {.plan = fitting->plan,
                                    .encoding = &problem->encoding,
                                    .rows = &problem->rows,
                                    .table = problem->table,
                                    .draws = gathered->draws[0],
                                    .partial = !whole,
                                    .folds = whole ? &problem->folds : NULL,
                                    .fold_draws = gathered->draws + 1};
    bnnd_assessment *assessment;
    TRY(bnnd_assess(fitting->stream, &evidence, &assessment, err));
    bnnd_notes warnings;
    fitting_warnings(fitting, &warnings);
    const fit_facts facts = {.evidence = &evidence,
                             .assessment = assessment,
                             .model = &problem->model,
                             .device = fitting->spec.device,
                             .dataset = fitting->spec.dataset,
                             .warnings = &warnings,
                             .trace = gathered->trace,
                             .trace_count = gathered->trace_count};
    const bnnd_status status = fit_writer_finish(gathered->writers[0], &facts, description, err);
    bnnd_assessment_free(assessment);
    return status;
}

bnnd_status fitting_conclude(fit_course *fitting, const char *path, json_t **description,
                             bnnd_error *err) {
    TRY(task_pause(fitting->task, err));
    const compute_cost before = cost_reading(fitting->stream);
    gathered_draws gathered = {0};
    bnnd_status status = gather_draws(fitting, path, &gathered, err);
    if (status == BNND_OK) status = write_fit(fitting, &gathered, description, err);
    gathered_free(&gathered);
    fitting->cost = cost_add(task_see(fitting->task).cost, fitting->stream, before);
    fitting->concluded = true;
    return status;
}

/* ---- Looking ---- */

/* A stage that is cut short by the clock may end before its count has shown much of it. */
static double sampled_share(const bnnd_plan *plan, const task_progress *task) {
    double share = plan->stages[task->stage].share * task->fraction;
    for (int stage = 0; stage < task->stage; stage++) share += plan->stages[stage].share;
    if (plan->request.max_seconds > 0)
        share = fmax(share, task->cost.seconds / plan->request.max_seconds);
    return fmin(share, 1);
}

job_progress fitting_see(const fit_course *fitting) {
    const task_progress task = task_see(fitting->task);
    const bool sampled = is_sampled(fitting);
    return (job_progress){.phase = sampled ? "assessing" : fitting->plan->stages[task.stage].phase,
                          .fraction = (1 - CONCLUSION_SHARE) * sampled_share(fitting->plan, &task),
                          .cost = fitting->concluded ? fitting->cost : task.cost,
                          .evaluations = task.evaluations,
                          .computed = sampled,
                          .saved = task_has_saved(fitting->task)};
}

void fitting_warnings(const fit_course *fitting, bnnd_notes *out) {
    const bnnd_notes *later = task_notes(fitting->task);
    *out = fitting->spec.problem->warnings;
    for (int i = 0; i < later->count; i++)
        bnnd_notes_add(out, later->items[i].code, "%s", later->items[i].message);
    out->omitted += later->omitted;
    const double budget = fitting->plan->request.max_seconds;
    if (fitting->concluded && budget > 0 && fitting->cost.seconds > budget)
        bnnd_notes_add(out, "over_budget",
                       "The fit took %.3g s, over its max_seconds of %g: that was too little for "
                       "a few draws and their assessment. Allow more, or use a smaller network.",
                       fitting->cost.seconds, budget);
}
