/* From a job's spec and its table to encoded rows, a schedule, and a slot for every chain. */
#include "server/sampling/problem.h"

#include "bnnd/carry.h"
#include "bnnd/density.h"
#include "bnnd/run.h"
#include "bnnd/timeline.h"
#include "server/sampling/update.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- A job that starts from a fit may repeat what that fit says, but not contradict it ---- */

static bnnd_status refuse_change(const char *field, bnnd_error *err) {
    return FAIL_FIELD(err, field,
                      "`%s` differs from that of the fit named by `from_fit`, whose chains suit no "
                      "other. Leave out one of the two fields.",
                      field);
}

static bool same_column(const char *given, const char *kept) {
    return !given || (kept && strcmp(given, kept) == 0);
}

static bnnd_status check_same_column(const char *field, const char *given, const char *kept,
                                     bnnd_error *err) {
    return same_column(given, kept) ? BNND_OK : refuse_change(field, err);
}

static bool same_targets(bnnd_names given, const bnnd_encoding *kept) {
    if (given.count > 0 && given.count != kept->shape.targets)
        return false;
    for (int i = 0; i < given.count; i++)
        if (!same_column(given.items[i], kept->targets[i].name))
            return false;
    return true;
}

static bool same_features(bnnd_names given, const bnnd_encoding *kept) {
    if (!given.items)
        return true;
    if (given.count != kept->feature_count)
        return false;
    for (int i = 0; i < given.count; i++)
        if (!same_column(given.items[i], kept->features[i].name))
            return false;
    return true;
}

/* A field that `given` leaves at "auto" agrees with any value. */
static bnnd_status check_same_model(const bnnd_model *given, const bnnd_model *kept,
                                    bnnd_error *err) {
    json_t *given_json = model_to_json(given), *kept_json = model_to_json(kept), *value;
    bnnd_status status = given_json && kept_json ? BNND_OK : FAIL_MEMORY(err);

    const char *key;
    json_object_foreach (given_json, key, value) {
        const bool is_auto = json_is_string(value) && strcmp(json_string_value(value), "auto") == 0;
        if (status == BNND_OK && !is_auto && !json_equal(value, json_object_get(kept_json, key)))
            status = refuse_change("model", err);
    }

    json_decref(given_json);
    json_decref(kept_json);
    return status;
}

static bnnd_status check_same_fit(const fit_spec *spec, const bnnd_model *model,
                                  const open_fit *start, bnnd_error *err) {
    const bnnd_roles *roles = &spec->data.roles;
    const bnnd_encoding *kept = &start->encoding;
    if (!same_targets(roles->targets, kept))
        return refuse_change("target", err);
    if (!same_features(roles->features, kept))
        return refuse_change("features", err);
    TRY(check_same_column("weights", roles->weights, kept->weights, err));
    TRY(check_same_column("offset", roles->offset, kept->offset, err));
    TRY(check_same_column("censored", roles->censored, kept->censored, err));
    TRY(check_same_column("event", roles->event, kept->event, err));
    TRY(check_same_column("time", roles->time, kept->time.name, err));
    TRY(check_same_column("series", roles->series, kept->time.series, err));

    if (roles->weights_are && !kept->weights)
        return refuse_change("weights_are", err);
    return spec->model.given ? check_same_model(model, &start->model, err) : BNND_OK;
}

/* Takes the model and the encoding from the fit that the chains start from. */
static bnnd_status inherit_encoding(const fit_spec *spec, fit_problem *problem, bnnd_error *err) {
    const bnnd_roles *roles = &spec->data.roles;
    TRY(bnnd_model_copy(&problem->start->model, &problem->model, err));
    TRY(bnnd_encoding_copy(&problem->start->encoding, &problem->encoding, err));
    if (roles->copies)
        problem->encoding.copies = roles->copies;
    if (roles->weights_are)
        problem->encoding.weights_are = roles->weights_are;
    return bnnd_encoding_update_ranges(&problem->encoding, problem->table, &problem->warnings, err);
}

/* The new posterior is conditioned on the new table alone, which surprises a user who sends only
 * the newest rows. `found` is the estimated share of the earlier fit's rows that are still
 * there. */
static void warn_if_rows_are_gone(fit_problem *problem, double found) {
    const double kept = fmin(found, (double)problem->rows.count / (double)problem->start->rows);
    if (kept >= 0.5)
        return;
    bnnd_notes_add(
        &problem->warnings, "rows_forgotten",
        "This table lacks about %.0f%% of the %" PRId64 " rows that `from_fit` saw, and "
        "the new fit forgets them: it only starts where that one ended. To keep them, give the "
        "new rows as `add`, in place of `dataset`.",
        100 * (1 - kept), problem->start->rows);
}

/* ---- Any job ---- */

/* `earlier` is the fit that `from_fit` names, or NULL. An update asks again for what that one's
 * request did. */
static bnnd_request request_of(const fit_spec *spec, const open_fit *earlier) {
    bnnd_request request = spec->request;
    const bool was_automatic =
        !earlier || (spec->add && earlier->origin.automatic >> BNND_CHOICE_METHOD & 1);
    if (request.method == BNND_METHODS)
        request.method = was_automatic ? BNND_METHOD_AUTO : earlier->method;
    if (earlier && request.method == earlier->method && request.chains == 0)
        request.chains = earlier->draws.chains;
    return request;
}

/* Learns the encoding from the table, under the problem's model. */
static bnnd_status learn_encoding(bnnd_roles roles, bnnd_method method, fit_problem *problem,
                                  bnnd_error *err) {
    problem->origin = (fit_origin){.automatic = bnnd_automatic_choices(&problem->model, method),
                                   .fresh_rows = problem->table->rows};
    roles.shapes_target = bnnd_adapts_likelihood(&problem->model, method);
    return bnnd_encoding_learn(problem->table, &roles, &problem->model, &problem->encoding,
                               &problem->warnings, err);
}

static bnnd_status relearn_encoding(const fit_spec *spec, bnnd_method method, fit_problem *problem,
                                    bnnd_error *err) {
    memory_arena arena = {0};
    bnnd_roles roles = spec->data.roles;
    TRY(update_model(problem->start, &problem->model, err));
    bnnd_status status = update_roles(problem->start, &arena, &roles, err);
    if (status == BNND_OK)
        status = learn_encoding(roles, method, problem, err);
    arena_free(&arena);
    TRY(status);

    if (!update_keeps_scales(problem->start, problem->table->rows, &problem->encoding,
                             &problem->warnings))
        problem->start = NULL;
    return BNND_OK;
}

static bnnd_status choose_encoding(const fit_spec *spec, const bnnd_model *model,
                                   bnnd_method method, fit_problem *problem, bnnd_error *err) {
    if (!problem->start) {
        TRY(bnnd_model_copy(model, &problem->model, err));
        return learn_encoding(spec->data.roles, method, problem, err);
    }

    TRY(check_same_fit(spec, model, problem->start, err));
    if (spec->add)
        return relearn_encoding(spec, method, problem, err);
    problem->origin = problem->start->origin;
    return inherit_encoding(spec, problem, err);
}

/* Drops an update's `start` unless the earlier chains suit its network. `model` is scratch. */
static bnnd_status check_network(fit_problem *problem, bnnd_method method, bnnd_model *model,
                                 bnnd_error *err) {
    bnnd_network network;
    TRY(bnnd_model_copy(&problem->model, model, err));
    bnnd_resolve_model(model, &problem->encoding.shape, problem->rows.count, method);
    TRY(bnnd_model_network(model, &problem->encoding.shape, &network, err));

    if (update_keeps_network(problem->start, &network, &problem->warnings)) {
        problem->origin.fresh_rows = problem->start->origin.fresh_rows;
        problem->origin.updates = problem->start->origin.updates + 1;
    } else {
        problem->start = NULL;
    }
    return BNND_OK;
}

static bnnd_status make_schedule(const fit_spec *spec, bnnd_request request, fit_problem *problem,
                                 bnnd_error *err) {
    if (spec->add && problem->start) {
        bnnd_model resolved = {0};
        const bnnd_status status = check_network(problem, request.method, &resolved, err);
        bnnd_model_free(&resolved);
        TRY(status);
    }

    request.has_start = problem->start;
    request.is_update = problem->start && spec->add;
    return bnnd_schedule_fit(&problem->model, &problem->encoding.shape, problem->rows.count,
                             &request, &problem->schedule, &problem->warnings, err);
}

/* Splits off the validation folds, if the fit is to be validated. Chains that start from an earlier
 * fit may have seen any row, so their held-out scores can be too good. */
static bnnd_status make_folds(const fit_spec *spec, fit_problem *problem, bnnd_error *err) {
    bnnd_validate validate = spec->validate.how;
    validate.optional = spec->validate.mode == VALIDATE_BY_DEFAULT;
    const bool is_validated_by_default = problem->schedule.automatic || spec->validate.ranked;
    if (spec->validate.mode == VALIDATE_OFF || (validate.optional && !is_validated_by_default))
        return BNND_OK;

    if (problem->start && validate.optional) {
        bnnd_notes_add(&problem->warnings, "not_validated",
                       "The chains of `from_fit` may have seen any row, so none is held out. Give "
                       "`validate` to score them all the same.");
        return BNND_OK;
    }
    if (problem->start)
        bnnd_notes_add(&problem->warnings, "optimistic_validation",
                       "Validation starts from the chains of `from_fit`, so its scores are too "
                       "good if that fit saw the held-out rows. Fit afresh for honest scores.");

    const bnnd_fold_source source = {.table = problem->table,
                                     .encoding = &problem->encoding,
                                     .rows = &problem->rows,
                                     .model = problem->start ? NULL : &problem->model};
    const uint64_t seed = spec->validate.ranked ? spec->validate.seed : spec->request.seed;
    return bnnd_folds_make(&validate, &source, seed, &problem->folds, &problem->warnings, err);
}

/* A chain's random stream depends only on its fold and its index, so validating never changes the
 * main fit's draws. */
static bnnd_status make_slots(fit_problem *problem, bnnd_error *err) {
    const bnnd_request *request = &problem->schedule.request;
    problem->fit_count = 1 + problem->folds.count;
    problem->slots =
        calloc((size_t)problem->fit_count * (size_t)request->chains, sizeof(bnnd_slot));
    if (!problem->slots)
        return FAIL_MEMORY(err);

    int64_t fold_rows = 0;
    for (int fold = 0; fold < problem->folds.count; fold++)
        fold_rows += problem->folds.items[fold].train.count;

    for (int fit_index = 0; fit_index < problem->fit_count; fit_index++)
        for (int chain = 0; chain < request->chains; chain++)
            problem->slots[fit_index * request->chains + chain] = (bnnd_slot){
                .rows = fit_index ? &problem->folds.items[fit_index - 1].train : &problem->rows,
                .seed = request->seed,
                .stream = (uint32_t)(fit_index * BNND_MAX_CHAINS + chain),
                .brevity = fit_index ? bnnd_fold_brevity(&problem->schedule, problem->folds.count,
                                                         fold_rows)
                                     : 0};
    return BNND_OK;
}

bool problem_may_add_chains(const fit_spec *spec, const fit_problem *problem) {
    const bnnd_request *asked = &spec->request;
    return problem->schedule.automatic && !problem->start && asked->chains == 0 &&
           asked->draws == 0 && asked->options.thin == 0;
}

bnnd_status problem_tune(const fit_spec *spec, fit_problem *problem, bnnd_error *err) {
    problem->schedule.request.tuning = spec->tuning.choices;
    if (problem_may_add_chains(spec, problem))
        bnnd_schedule_add_chains(&problem->schedule, spec->tuning.choices.chains);

    free(problem->slots);
    return make_slots(problem, err);
}

bnnd_status problem_make(const fit_spec *spec, const bnnd_table *table, const bnnd_model *model,
                         const open_fit *start, fit_problem *out, bnnd_error *err) {
    *out = (fit_problem){.table = table, .start = start};
    if (spec->model.definition.name)
        bnnd_notes_add(&out->warnings, "model_not_stored",
                       "A model defined inside a job is not stored, so its name is ignored. POST "
                       "it to /v1/models to use it again by name.");

    const bnnd_request request = request_of(spec, start);
    TRY(choose_encoding(spec, model, request.method, out, err));
    TRY(bnnd_encode_training(&out->encoding, table, &out->rows, &out->warnings, err));
    TRY(bnnd_encoding_cross_fit(&out->encoding, table, &out->rows, err));

    double found;
    TRY(bnnd_encoding_sketch(&out->encoding, table, &out->rows, &found, err));
    if (start && !spec->add)
        warn_if_rows_are_gone(out, found);
    if (start && spec->add && table->rows < start->rows)
        return FAIL_FIELD(err, "dataset",
                          "The old and new rows together are only %" PRId64
                          ", and `from_fit` saw %" PRId64
                          ". The old table must be the one that it was fitted to.",
                          table->rows, start->rows);

    if (out->rows.timeline)
        out->encoding.shape.series = out->rows.timeline->series;
    if (request.method == BNND_METHOD_AUTO && bnnd_model_is_default(&out->model))
        out->encoding.shape.looks_simple = bnnd_looks_simple(&out->rows);
    TRY(make_schedule(spec, request, out, err));
    TRY(bnnd_check_indices(&out->schedule.network, &out->rows, err));
    TRY(make_folds(spec, out, err));
    return problem_tune(spec, out, err);
}

bnnd_status problem_start_at(const fit_problem *problem, const bnnd_record *draw, int chain,
                             void *state, bnnd_error *err) {
    const bnnd_schedule *schedule = &problem->schedule;
    const open_fit *start = problem->start;
    if (!schedule->request.is_update) {
        bnnd_state_start_at(schedule, state, &start->network, bnnd_record_values(draw));
        return BNND_OK;
    }

    float *carried = malloc(sizeof *carried * schedule->network.dimension);
    if (!carried)
        return FAIL_MEMORY(err);
    const bnnd_status status = bnnd_carry_parameters(
        (bnnd_encoded_network){&start->encoding, &start->network}, bnnd_record_values(draw),
        (bnnd_encoded_network){&problem->encoding, &schedule->network},
        schedule->request.seed + chain, carried, err);
    if (status == BNND_OK)
        bnnd_state_start_at(schedule, state, &schedule->network, carried);
    free(carried);
    return status;
}

void problem_free(fit_problem *problem) {
    free(problem->slots);
    bnnd_folds_free(&problem->folds);
    bnnd_rows_free(&problem->rows);
    bnnd_encoding_free(&problem->encoding);
    bnnd_model_free(&problem->model);
}
