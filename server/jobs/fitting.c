/* Runs the stages, and between them compares each fit's chains.
 *
 * The parts of a fit compare theirs through files. Each hands over its own states, and once all
 * have, each reviews the whole and keeps its own share. A review is pure, so they agree, and none
 * needs another to be running. */
#include "server/jobs/fitting.h"

#include "server/formats/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* The part of a fit's progress that stands for concluding it. */
static const double CONCLUSION_SHARE = 0.05;

file_path task_folder(const char *tasks, int index) {
    char name[16];
    snprintf(name, sizeof name, "%d", index);
    return path_join(tasks, name);
}

bnnd_status fitting_likeness(const fit_problem *problem, uint64_t *out, bnnd_error *err) {
    json_t *model = model_to_json(&problem->model);
    text_buffer text = {0};
    text_json(&text, model);
    json_decref(model);
    const bnnd_status status = text_check(&text, err);
    *out = XXH3_64bits_withSeed(text.bytes, text.size, task_plan_hash(&problem->plan));
    text_free(&text);
    return status;
}

/* ---- Opening ---- */

static int first_slot_of(const fit_course *fitting, int part) {
    return (int)((int64_t)fitting->slot_count * part / fitting->spec.parts);
}

static bnnd_status lay_out(const fitting_spec *spec, fit_course *out, bnnd_error *err) {
    *out = (fit_course){.spec = *spec, .plan = spec->problems[0]->plan};
    if (spec->max_seconds > 0) out->plan.request.max_seconds = spec->max_seconds;
    for (int p = 0; p < spec->problem_count; p++)
        out->slot_count += problem_slots(spec->problems[p]);
    bnnd_slot *next = out->slots = malloc(sizeof *out->slots * MAX(out->slot_count, 1));
    if (!next) return FAIL_MEMORY(err);
    for (int p = 0; p < spec->problem_count; p++)
        next = mempcpy(next, spec->problems[p]->slots,
                       sizeof *next * (size_t)problem_slots(spec->problems[p]));
    out->first_slot = spec->parts ? first_slot_of(out, spec->task) : 0;
    out->end_slot = spec->parts ? first_slot_of(out, spec->task + 1) : out->slot_count;
    return BNND_OK;
}

static task_spec task_spec_of(const fit_course *fitting) {
    const fitting_spec *spec = &fitting->spec;
    return (task_spec){.folder = task_folder(spec->folder.text, spec->task),
                       .plan = &fitting->plan,
                       .prior = spec->prior,
                       .slots = fitting->slots + fitting->first_slot,
                       .slot_count = fitting->end_slot - fitting->first_slot,
                       .checkpoint_early = spec->checkpoint_early,
                       .stop = spec->stop};
}

/* The table, and the encoded rows with each fold's copy of them. */
static size_t host_bytes(const fit_problem *problem) {
    const bnnd_rows *rows = &problem->rows;
    const size_t table = sizeof(double) * problem->table->rows * (1 + problem->table->column_count);
    const size_t row = sizeof(float) * (rows->inputs + rows->targets) + sizeof *rows->source;
    return table + row * rows->count * problem->members;
}

bnnd_status fitting_memory(const fitting_spec *spec, size_t *out, bnnd_error *err) {
    fit_course fitting;
    TRY(lay_out(spec, &fitting, err));
    const task_spec task = task_spec_of(&fitting);
    *out = task_device_bytes(spec->device, &task);
    if (bnnd_device_describe(spec->device).serial_blocks) {
        *out += 2 * bnnd_state_bytes(task.plan) * task.slot_count; /* one is a checkpoint's */
        for (int p = 0; p < spec->problem_count; p++) *out += host_bytes(spec->problems[p]);
    }
    fitting_close(&fitting);
    return BNND_OK;
}

/* What shapes the draws beside the plan and the rows: the priors, and the fits to start from. */
static bnnd_status checksum_context(const fitting_spec *spec, uint32_t *out, bnnd_error *err) {
    uint64_t likeness;
    TRY(fitting_likeness(spec->problems[0], &likeness, err));
    *out = (uint32_t)likeness;
    for (int p = 0; p < spec->problem_count; p++) {
        const open_fit *start = spec->problems[p]->start;
        if (start) *out = checksum_add(*out, &start->checksum, sizeof start->checksum);
    }
    return BNND_OK;
}

/* Each chain starts at the last draw of its namesake. Further chains take earlier draws, spread
 * over the whole fit. */
static void start_from_fit(fit_course *fitting, const fit_problem *problem, int first) {
    const bnnd_draws *from = &problem->start->draws;
    const int chains = fitting->plan.request.chains;
    const int spacing = MAX(1, from->draws / CEIL_DIV(chains, from->chains));
    const int end = MIN(first + problem_slots(problem), fitting->end_slot);
    for (int slot = MAX(first, fitting->first_slot); slot < end; slot++) {
        const int chain = slot % chains, back = chain / from->chains * spacing % from->draws;
        const bnnd_record *draw = bnnd_draws_at(from, chain % from->chains, from->draws - 1 - back);
        bnnd_state_start_at(&fitting->plan, task_states(fitting->task, slot - fitting->first_slot),
                            &problem->start->network, bnnd_record_values(draw));
    }
}

bnnd_status fitting_open(const fitting_spec *spec, fit_course *out, bnnd_error *err) {
    TRY(lay_out(spec, out, err));
    task_spec task = task_spec_of(out);
    TRY(checksum_context(spec, &task.context, err));
    TRY(bnnd_stream_open(spec->device, BNND_STREAM_BATCH, &out->stream, err));
    TRY(task_open(out->stream, &task, &out->task, err));
    for (int p = 0, first = 0; p < spec->problem_count; first += problem_slots(spec->problems[p++]))
        if (spec->problems[p]->start && task_is_fresh(out->task))
            start_from_fit(out, spec->problems[p], first);
    return BNND_OK;
}

void fitting_close(fit_course *fitting) {
    task_close(fitting->task);
    bnnd_stream_close(fitting->stream);
    free(fitting->slots);
    *fitting = (fit_course){0};
}

/* ---- Stages ---- */

/* `states` are those of all the slots. What happens to a fold's chains is no news to the user. */
static bnnd_status review(fit_course *fitting, char *states, bnnd_error *err) {
    const int stage = task_see(fitting->task).stage, chains = fitting->plan.request.chains;
    const size_t bytes = bnnd_state_bytes(&fitting->plan);
    for (int p = 0, first = 0; p < fitting->spec.problem_count; p++) {
        const fit_problem *problem = fitting->spec.problems[p];
        bnnd_notes warnings = {0};
        for (int member = 0; member < problem->members; member++)
            bnnd_review_stage(&problem->plan, stage, states + bytes * (first + member * chains),
                              chains, member == 0 ? &warnings : NULL);
        if (fitting->first_slot == 0) TRY(task_warn(fitting->task, first, &warnings, err));
        first += problem_slots(problem);
    }
    return BNND_OK;
}

static bnnd_status review_with_parts(fit_course *fitting, char *states, bnnd_error *err) {
    const size_t bytes = bnnd_state_bytes(&fitting->plan);
    for (int part = 0; part < fitting->spec.parts; part++) {
        const int first = first_slot_of(fitting, part);
        TRY(task_take_over(fitting->task, task_folder(fitting->spec.folder.text, part).text,
                           first_slot_of(fitting, part + 1) - first, states + bytes * first, err));
    }
    TRY(review(fitting, states, err));
    memcpy(task_states(fitting->task, 0), states + bytes * fitting->first_slot,
           bytes * (fitting->end_slot - fitting->first_slot));
    return BNND_OK;
}

static bnnd_status review_stage(fit_course *fitting, bnnd_error *err) {
    if (!fitting->plan.stages[task_see(fitting->task).stage].reviewed) return BNND_OK;
    if (fitting->spec.parts <= 1) return review(fitting, task_states(fitting->task, 0), err);
    if (!fitting->handed_over) TRY(task_hand_over(fitting->task, err));
    char *states = malloc(bnnd_state_bytes(&fitting->plan) * fitting->slot_count);
    if (!states) return FAIL_MEMORY(err);
    const bnnd_status status = review_with_parts(fitting, states, err);
    free(states);
    fitting->handed_over = fitting->waiting = status == BNND_NOT_FOUND;
    return fitting->waiting ? BNND_OK : status;
}

/* The review comes before a slice and not after one, so that a checkpoint of a stage that is done
 * is always of states that have yet to be reviewed. */
bnnd_status fitting_step(fit_course *fitting, bnnd_error *err) {
    if (task_see(fitting->task).stage_done) {
        TRY(review_stage(fitting, err));
        if (fitting->waiting) return BNND_OK;
        task_next_stage(fitting->task);
    }
    return task_slice(fitting->task, err);
}

bnnd_status fitting_save(fit_course *fitting, bnnd_error *err) {
    return task_save(fitting->task, err);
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
    const bnnd_plan *plan = &fitting->plan;
    const task_progress task = task_see(fitting->task);
    const bool sampled = task.stage_done && task.stage == plan->stage_count - 1;
    int handovers = fitting->handed_over;
    for (int stage = 0; fitting->spec.parts > 1 && stage < task.stage; stage++)
        handovers += plan->stages[stage].reviewed;
    return (job_progress){.phase = sampled ? "assessing" : plan->stages[task.stage].phase,
                          .fraction = (1 - CONCLUSION_SHARE) * sampled_share(plan, &task),
                          .cost = task.cost,
                          .evaluations = task.evaluations,
                          .computed = sampled,
                          .saved = task_has_saved(fitting->task),
                          .handovers = handovers,
                          .waiting = fitting->waiting};
}
