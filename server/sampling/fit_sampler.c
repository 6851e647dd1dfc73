/* Runs the stages, and between them compares each fit's chains (bnnd_review_stage).
 *
 * A fit that is split into parts compares its chains through files. Each part publishes its own
 * states. Once all have done so, each part reviews all the states and keeps the results for its own
 * slots. The review is deterministic, so the parts agree, and none needs another to be running at
 * the same time. */
#include "server/sampling/fit_sampler.h"

#include "bnnd/settling.h"
#include "server/base/text.h"
#include "server/sampling/round.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* The fraction of a fit's progress that is reserved for fit_finalize. */
static const double FINALIZE_SHARE = 0.05;

file_path task_folder(const char *tasks, int index) {
    char name[16];
    snprintf(name, sizeof name, "%d", index);
    return path_join(tasks, name);
}

bnnd_status launch_signature(const fit_problem *problem, uint64_t *out, bnnd_error *err) {
    json_t *model = model_to_json(&problem->model);
    text_buffer text = {0};
    text_json(&text, model);
    json_decref(model);

    const bnnd_status status = text_check(&text, err);
    *out = XXH3_64bits_withSeed(text.bytes, text.size, schedule_hash(&problem->schedule));
    text_free(&text);
    return status;
}

/* ---- Opening ---- */

static int first_slot_of(const fit_sampler *sampler, int part) {
    return (int)((int64_t)sampler->slot_count * part / sampler->spec.parts);
}

/* Sets up the schedule and the slots, without touching the device or the disk. */
static bnnd_status assign_slots(const fit_sampler_spec *spec, fit_sampler *out, bnnd_error *err) {
    *out = (fit_sampler){.spec = *spec, .schedule = spec->problems[0]->schedule};
    if (spec->max_seconds > 0)
        out->schedule.request.max_seconds = spec->max_seconds;

    for (int p = 0; p < spec->problem_count; p++)
        out->slot_count += problem_slots(spec->problems[p]);
    out->slots = malloc(sizeof *out->slots * MAX(out->slot_count, 1));
    if (!out->slots)
        return FAIL_MEMORY(err);
    bnnd_slot *next = out->slots;
    for (int p = 0; p < spec->problem_count; p++)
        next = mempcpy(next, spec->problems[p]->slots,
                       sizeof *next * (size_t)problem_slots(spec->problems[p]));

    out->first_slot = spec->parts ? first_slot_of(out, spec->task) : 0;
    out->end_slot = spec->parts ? first_slot_of(out, spec->task + 1) : out->slot_count;
    return BNND_OK;
}

static chain_group_spec chain_group_spec_of(const fit_sampler *sampler) {
    const fit_sampler_spec *spec = &sampler->spec;
    return (chain_group_spec){.folder = task_folder(spec->folder.text, spec->task),
                              .schedule = &sampler->schedule,
                              .prior = spec->prior,
                              .slots = sampler->slots + sampler->first_slot,
                              .slot_count = sampler->end_slot - sampler->first_slot,
                              .checkpoint_early = spec->checkpoint_early,
                              .stop = spec->stop};
}

/* The host memory of the table, and of the encoded rows with each fold's copy of them. */
static size_t host_bytes(const fit_problem *problem) {
    const bnnd_rows *rows = &problem->rows;
    const size_t table = sizeof(double) * problem->table->rows * (1 + problem->table->column_count);
    const size_t row = sizeof(float) * (rows->inputs + rows->targets) + sizeof *rows->source;
    return table + row * rows->count * problem->fit_count;
}

bnnd_status fit_sampler_memory(const fit_sampler_spec *spec, size_t *out, bnnd_error *err) {
    fit_sampler sampler;
    TRY(assign_slots(spec, &sampler, err));

    const chain_group_spec group = chain_group_spec_of(&sampler);
    *out = chains_device_bytes(spec->device, &group);
    if (bnnd_device_describe(spec->device).serial_blocks) {
        *out += 2 * bnnd_state_bytes(group.schedule) *
                group.slot_count; /* the states, and a checkpoint's copy */
        for (int p = 0; p < spec->problem_count; p++)
            *out += host_bytes(spec->problems[p]);
    }

    fit_sampler_close(&sampler);
    return BNND_OK;
}

/* A checksum of what affects the draws besides the schedule and the rows: the model with its
 * priors, and the fits that the chains start from. */
static bnnd_status checksum_context(const fit_sampler_spec *spec, uint32_t *out, bnnd_error *err) {
    uint64_t signature;
    TRY(launch_signature(spec->problems[0], &signature, err));
    *out = (uint32_t)signature;
    for (int p = 0; p < spec->problem_count; p++) {
        const open_fit *start = spec->problems[p]->start;
        if (start)
            *out = checksum_add(*out, &start->checksum, sizeof start->checksum);
    }
    return BNND_OK;
}

/* Starts each chain at the last draw of the earlier fit's chain with the same index. If there are
 * more chains than that fit had, the extra ones take earlier draws, evenly spaced. */
static bnnd_status start_from_fit(fit_sampler *sampler, const fit_problem *problem, int first,
                                  bnnd_error *err) {
    const bnnd_draws *from = &problem->start->draws;
    const int chains = sampler->schedule.request.chains;
    const int spacing = MAX(1, from->draws / CEIL_DIV(chains, from->chains));
    const int end = MIN(first + problem_slots(problem), sampler->end_slot);
    const int replays = bnnd_state_replays(&problem->schedule);

    for (int slot = MAX(first, sampler->first_slot); slot < end; slot++) {
        const int chain = slot % chains, back = chain / from->chains * spacing % from->draws;
        const int source = chain % from->chains;
        void *state = chains_states(sampler->group, slot - sampler->first_slot);
        for (int i = 0; i < replays; i++) {
            const int draw = (int)((int64_t)i * from->draws / replays);
            TRY(problem_start_at(problem, bnnd_draws_at(from, source, draw), chain, state, err));
            bnnd_state_keep_replay(&problem->schedule, state, i);
        }
        TRY(problem_start_at(problem, bnnd_draws_at(from, source, from->draws - 1 - back), chain,
                             state, err));
    }
    return BNND_OK;
}

bnnd_status fit_sampler_open(const fit_sampler_spec *spec, fit_sampler *out, bnnd_error *err) {
    TRY(assign_slots(spec, out, err));
    chain_group_spec group = chain_group_spec_of(out);
    TRY(checksum_context(spec, &group.context, err));

    TRY(bnnd_stream_open(spec->device, BNND_STREAM_BATCH, &out->stream, err));
    TRY(chains_open(out->stream, &group, &out->group, err));

    for (int p = 0, first = 0; p < spec->problem_count; p++) {
        if (spec->problems[p]->start && chains_is_fresh(out->group))
            TRY(start_from_fit(out, spec->problems[p], first, err));
        first += problem_slots(spec->problems[p]);
    }
    return BNND_OK;
}

void fit_sampler_close(fit_sampler *sampler) {
    chains_close(sampler->group);
    bnnd_stream_close(sampler->stream);
    free(sampler->slots);
    *sampler = (fit_sampler){0};
}

/* ---- Stages ---- */

/* Compares the chains of each fit and each fold. `states` are those of all the slots, in every
 * part. Only the main fit's warnings are kept, and only the first part logs them. */
static bnnd_status review_fits(fit_sampler *sampler, char *states, bnnd_error *err) {
    const int stage = chains_progress(sampler->group).stage;
    const int chains = sampler->schedule.request.chains;
    const size_t bytes = bnnd_state_bytes(&sampler->schedule);

    for (int p = 0, first = 0; p < sampler->spec.problem_count; p++) {
        const fit_problem *problem = sampler->spec.problems[p];
        const bool has_ended =
            bnnd_settle(&problem->schedule, stage, states + bytes * first, problem_slots(problem));
        bnnd_notes warnings = {0};
        for (int fit_index = 0; !has_ended && fit_index < problem->fit_count; fit_index++)
            bnnd_review_stage(&problem->schedule, stage,
                              states + bytes * (first + fit_index * chains), chains,
                              fit_index == 0 ? &warnings : NULL);
        if (sampler->first_slot == 0)
            TRY(chains_warn(sampler->group, first, &warnings, err));
        first += problem_slots(problem);
    }
    return BNND_OK;
}

/* Returns BNND_NOT_FOUND until every part has published its states. `states` is scratch space. */
static bnnd_status review_across_parts(fit_sampler *sampler, char *states, bnnd_error *err) {
    const size_t bytes = bnnd_state_bytes(&sampler->schedule);
    for (int part = 0; part < sampler->spec.parts; part++) {
        const int first = first_slot_of(sampler, part);
        TRY(chains_read_states(sampler->group, task_folder(sampler->spec.folder.text, part).text,
                               first_slot_of(sampler, part + 1) - first, states + bytes * first,
                               err));
    }

    TRY(review_fits(sampler, states, err));
    memcpy(chains_states(sampler->group, 0), states + bytes * sampler->first_slot,
           bytes * (sampler->end_slot - sampler->first_slot));
    return BNND_OK;
}

/* Summarises the round of each of this part's chains that belongs to a main fit. */
static bnnd_status summarize_rounds(fit_sampler *sampler, bnnd_error *err) {
    const chain_progress progress = chains_progress(sampler->group);
    for (int p = 0, first = 0; p < sampler->spec.problem_count; p++) {
        const fit_problem *problem = sampler->spec.problems[p];
        bnnd_schedule schedule = problem->schedule;
        schedule.request.max_seconds = sampler->schedule.request.max_seconds;
        const bnnd_round round = {.schedule = &schedule,
                                  .stage = progress.stage,
                                  .targets = problem->encoding.targets,
                                  .rows = &problem->rows,
                                  .spent_seconds = progress.cost.seconds};

        const int end = MIN(first + schedule.request.chains, sampler->end_slot);
        for (int slot = MAX(first, sampler->first_slot); slot < end; slot++)
            TRY(summarize_round(sampler->stream, sampler->group, slot - sampler->first_slot, round,
                                err));
        first += problem_slots(problem);
    }
    return BNND_OK;
}

static bnnd_status review_stage(fit_sampler *sampler, bnnd_error *err) {
    const bnnd_stage *stage = &sampler->schedule.stages[chains_progress(sampler->group).stage];
    const bool is_part = sampler->spec.parts > 1;
    if (!stage->reviewed || (is_part && bnnd_has_settled(chains_states(sampler->group, 0))))
        return BNND_OK;
    if (stage->may_be_last && !sampler->has_published)
        TRY(summarize_rounds(sampler, err));
    if (!is_part)
        return review_fits(sampler, chains_states(sampler->group, 0), err);

    if (!sampler->has_published)
        TRY(chains_publish_states(sampler->group, err));
    char *states = malloc(bnnd_state_bytes(&sampler->schedule) * sampler->slot_count);
    if (!states)
        return FAIL_MEMORY(err);
    const bnnd_status status = review_across_parts(sampler, states, err);
    free(states);

    sampler->waiting = status == BNND_NOT_FOUND;
    sampler->has_published = sampler->waiting;
    return sampler->waiting ? BNND_OK : status;
}

/* The review comes before the next stage's first slice, and not after the last one. A checkpoint
 * taken at the end of a stage therefore always holds unreviewed states, and resuming never reviews
 * them twice. */
bnnd_status fit_sampler_step(fit_sampler *sampler, bnnd_error *err) {
    if (chains_progress(sampler->group).stage_done) {
        TRY(review_stage(sampler, err));
        if (sampler->waiting)
            return BNND_OK;
        chains_next_stage(sampler->group);
    }
    return chains_run_slice(sampler->group, err);
}

bnnd_status fit_sampler_save(fit_sampler *sampler, bnnd_error *err) {
    return chains_save(sampler->group, err);
}

/* ---- Progress ---- */

/* The fraction of the sampling that is done. Under `max_seconds` a stage may end long before its
 * planned iterations, so the time spent counts if it is further along. */
static double sampled_fraction(const bnnd_schedule *schedule, const chain_progress *group) {
    double share = schedule->stages[group->stage].share * group->fraction;
    for (int stage = 0; stage < group->stage; stage++)
        share += schedule->stages[stage].share;
    if (schedule->request.max_seconds > 0)
        share = fmax(share, group->cost.seconds / schedule->request.max_seconds);
    return fmin(share, 1);
}

job_progress fit_sampler_progress(const fit_sampler *sampler) {
    const bnnd_schedule *schedule = &sampler->schedule;
    const chain_progress group = chains_progress(sampler->group);
    const bool sampled = group.stage_done && group.stage == schedule->stage_count - 1;

    int published_stages = sampler->has_published;
    for (int stage = 0; sampler->spec.parts > 1 && stage < group.stage; stage++)
        published_stages += schedule->stages[stage].reviewed;

    return (job_progress){.phase = sampled ? "assessing" : schedule->stages[group.stage].phase,
                          .fraction = (1 - FINALIZE_SHARE) * sampled_fraction(schedule, &group),
                          .cost = group.cost,
                          .evaluations = group.evaluations,
                          .computed = sampled,
                          .saved = chains_has_saved(sampler->group),
                          .published_stages = published_stages,
                          .waiting = sampler->waiting};
}
