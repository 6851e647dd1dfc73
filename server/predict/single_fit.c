/* Turns the options into a query, encodes the table, and predicts from one posterior. */
#include "server/predict/single_fit.h"

#include "bnnd/scores.h"
#include "bnnd/timeline.h"
#include "bnnd/tolerance.h"
#include "server/base/seed.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static bnnd_status check_quantiles(const open_fit *fit, number_list quantiles, bnnd_error *err) {
    if (quantiles.count > 0 && fit->encoding.shape.target_kind == BNND_TARGET_CLASS)
        return FAIL_FIELD(err, "quantiles",
                          "The target \"%.200s\" holds classes, which have no quantiles. Leave the "
                          "option out, and read `probability`.",
                          fit->encoding.targets[0].name);
    if (quantiles.count > BNND_MAX_QUANTILES)
        return FAIL_FIELD(err, "quantiles", "%d quantiles are more than the limit of %d.",
                          quantiles.count, BNND_MAX_QUANTILES);
    return BNND_OK;
}

/* Class-conditional conformal prediction (Vovk 2012): each class is calibrated on its own held-out
 * rows, so that a rare class is covered too. A class with too few rows for the level is always in
 * the plausible set. */
static bnnd_status find_class_margins(table_answer *answer, int t, bnnd_error *err) {
    const open_fit *fit = answer->fit;
    const int classes = fit->encoding.targets[t].classes.count;
    const bnnd_heldout *rows = fit->heldout + t * fit->heldout_count;
    double *scores = malloc(fit->heldout_count * sizeof *scores);
    bnnd_status status = scores ? BNND_OK : FAIL_MEMORY(err);

    for (int c = 0; c < classes && status == BNND_OK; c++) {
        int64_t count = 0;
        for (int64_t row = 0; row < fit->heldout_count; row++)
            if (rows[row].observed == c)
                scores[count++] = -expm1(rows[row].log_density);
        double *margin = &answer->margins[t * classes + c];
        *margin = 1;
        if (bnnd_conformal_margin(scores, count, answer->level, margin, err) == BNND_NO_MEMORY)
            status = BNND_NO_MEMORY;
    }

    free(scores);
    return status;
}

/* Calibrates the conformal margins on the fit's held-out rows. */
static bnnd_status find_margins(table_answer *answer, bnnd_error *err) {
    const open_fit *fit = answer->fit;
    if (fit->encoding.shape.censored)
        return FAIL_FIELD(err, "conformal",
                          "Conformal prediction is calibrated on held-out values, and some of this "
                          "fit's are only bounds. Leave out `conformal`.");

    const int64_t count = fit->heldout_count;
    for (int t = 0; !fit->groups && t < fit->network.targets; t++) /* each member has its own */
        TRY(bnnd_conformal_margin(count ? fit->nonconformity + t * count : NULL, count,
                                  answer->level, &answer->margins[t], err));

    for (int t = 0; !fit->groups && t < fit->network.targets; t++)
        if (fit->encoding.targets[t].classes.count)
            TRY(find_class_margins(answer, t, err));

    answer->request.margins = answer->margins;
    return BNND_OK;
}

static bnnd_status check_threshold(const table_answer *answer, bnnd_error *err) {
    for (int t = 0; answer->options.threshold > 0 && t < answer->encoding->shape.targets; t++) {
        const bnnd_target *target = &answer->encoding->targets[t];
        if (target->classes.count + target->values.count != 2)
            return FAIL_FIELD(err, "threshold",
                              "`threshold` chooses between two classes, and the target \"%.200s\" "
                              "%s. Leave the option out.",
                              target->name,
                              target->classes.count ? "does not have two" : "is a number");
    }
    return BNND_OK;
}

bnnd_status require_independent_rows(const open_fit *fit, const char *purpose, const char *field,
                                     bnnd_error *err) {
    if (!fit->encoding.time.name)
        return BNND_OK;
    return FAIL_FIELD(err, field,
                      "A neural ODE's row depends on the rows before it, so it has no %s. Predict "
                      "two versions of a series, and compare them.",
                      purpose);
}

static bnnd_status ask_for_gradient(table_answer *answer, bnnd_error *err) {
    TRY(require_independent_rows(answer->fit, "slope of its own", "gradient", err));
    answer->request.gradient = answer->fit->numeric_features;
    if (answer->request.gradient.count > 0)
        return BNND_OK;
    return FAIL_FIELD(err, "gradient",
                      "No feature of this fit is a number, so there is no slope. Ask for a "
                      "feature's effect instead.");
}

static bnnd_status make_query(table_answer *answer, const predict_options *options,
                              answer_purpose purpose, bnnd_error *err) {
    TRY(check_quantiles(answer->fit, options->quantiles, err));
    answer->level = options->level > 0 ? options->level : DEFAULT_LEVEL;

    bnnd_predict_query *request = &answer->request;
    *request = (bnnd_predict_query){
        .levels = &answer->level,
        .level_count = 1,
        .quantiles = options->quantiles.items,
        .quantile_count = options->quantiles.count,
        .samples = options->samples,
        .seed = (uint64_t)options->seed,
        .calibration = purpose == TO_EVALUATE && answer->encoding->shape.censored,
        .crps = purpose == TO_EVALUATE,
        .threshold = options->threshold,
        .probability_intervals = purpose == TO_PREDICT && options->level > 0,
        .encoding = answer->encoding};
    TRY(check_threshold(answer, err));
    if (options->gradient)
        TRY(ask_for_gradient(answer, err));

    if (purpose == TO_EVALUATE && options->level == 0 && !options->conformal) {
        request->levels = bnnd_scoring_request.levels;
        request->level_count = bnnd_scoring_request.level_count;
    }

    if (options->samples > 0 && options->seed < 0)
        TRY(seed_choose(&request->seed, err));
    answer->options.seed = (int64_t)request->seed;
    return options->conformal ? find_margins(answer, err) : BNND_OK;
}

/* About how many numbers a row's answer has. */
static int64_t values_per_row(const table_answer *answer) {
    const bnnd_predict_query *request = &answer->request;
    const bnnd_data_shape *shape = &answer->encoding->shape;
    const int64_t classes = shape->classes, samples = request->samples;
    const int64_t each =
        shape->target_kind == BNND_TARGET_CLASS
            ? 4 + classes * (1 + samples + (request->margins != NULL))
            : 5 + classes + 2 * request->level_count + request->quantile_count + samples;
    const int64_t intervals = request->probability_intervals ? 2 * classes : 0;
    const int64_t slopes = request->gradient.count * (classes > 2 ? classes : 1);
    return 1 + answer->options.keep.count +
           answer->fit->network.targets * (each + samples + intervals + slopes);
}

static void warn_if_thinned(const table_answer *answer) {
    const int64_t draws = (int64_t)answer->fit->draws.chains * answer->fit->draws.draws;
    if (draws > BNND_MAX_PREDICTION_DRAWS)
        bnnd_notes_add(answer->warnings, "draws_thinned",
                       "The fit has %" PRId64 " draws. Predictions use at most %d, evenly spaced.",
                       draws, BNND_MAX_PREDICTION_DRAWS);
}

bnnd_status single_fit_encode(table_answer *answer, const bnnd_table *table, bnnd_notes *warnings,
                              bnnd_error *err) {
    answer->out_of_range = malloc(table->rows + 1);
    if (!answer->out_of_range)
        return FAIL_MEMORY(err);
    TRY(bnnd_encode_new(answer->encoding, table, &answer->rows, answer->out_of_range, warnings,
                        err));
    if (answer->request.gradient.count == 0)
        return BNND_OK;
    return bnnd_encode_values(answer->encoding, table, &answer->rows, err);
}

bnnd_status answer_condition_series(table_answer *answer, bnnd_error *err) {
    const int condition = answer->options.condition;
    if (answer->routes && answer->encoding->time.name)
        return BNND_OK; /* each member has conditioned its own rows */

    if (!answer->rows.timeline)
        return condition < 0 ? BNND_OK
                             : FAIL_FIELD(err, "condition",
                                          "`condition` sets the starting state of a neural ODE, "
                                          "and this fit is not one. Leave it out.");

    const bool has_initial_state = answer->encoding->time.dynamics.known_states > 0;
    const int count = condition < 0 ? !has_initial_state : condition;
    int unconditioned;
    TRY(bnnd_rows_condition(&answer->rows, count, NULL, &unconditioned, err));

    if (unconditioned > 0 && (count > 0 || !has_initial_state))
        bnnd_notes_add(answer->warnings, "start_guessed",
                       "%d series had no target to start from (`condition` is %d), so each starts "
                       "%s. Give its first targets, and in `condition` how many rows hold them.",
                       unconditioned, count,
                       has_initial_state ? "at initial_state"
                                         : "about where the fitted series did");
    return BNND_OK;
}

bnnd_status answer_prepare(const open_fit *fit, const bnnd_table *table,
                           const predict_options *options, answer_purpose purpose,
                           bnnd_notes *warnings, table_answer *out, bnnd_error *err) {
    *out = (table_answer){.fit = fit,
                          .encoding = fit->groups ? &fit->groups->result_encoding : &fit->encoding,
                          .warnings = warnings,
                          .options = *options,
                          .purpose = purpose};
    TRY(make_query(out, options, purpose, err));

    out->max_piece_rows = BNND_MAX_REPLY_VALUES / values_per_row(out);
    if (out->max_piece_rows == 0)
        return FAIL(
            err, BNND_TOO_LARGE, "reply_too_large",
            "The answer for a single row would hold over %d numbers. Ask for fewer samples.",
            BNND_MAX_REPLY_VALUES);

    for (int t = 0; t < fit->network.targets; t++)
        out->holds_target[t] = bnnd_table_find(table, fit->encoding.targets[t].name) != NULL;
    warn_if_thinned(out);
    return BNND_OK;
}

static bool has_nulls(const bnnd_prediction *prediction) {
    for (int t = 0; t < prediction->target_count; t++) {
        const bnnd_target_prediction *p = &prediction->targets[t];
        for (int64_t row = 0; row < prediction->rows; row++) {
            const double upper = p->upper ? p->upper[row * prediction->request.level_count] : 0;
            if (!isfinite(p->classes ? p->entropy[row] : p->mean[row] + p->sd[row] + upper))
                return true;
        }
    }
    return false;
}

void answer_warn_of_nulls(table_answer *answer) {
    answer->warned_of_nulls = true;
    const bnnd_network *network = &answer->fit->network;
    if (network->likelihood == BNND_STUDENT_T && network->parameter <= 2)
        bnnd_notes_add(answer->warnings, "not_finite",
                       "Student-t noise with df %g has no standard deviation, so `sd` and "
                       "`sd_aleatoric` are null. Use `lower` and `upper`.",
                       network->parameter);
    else
        bnnd_notes_add(answer->warnings, "not_finite",
                       "Some predictions are too large for a number, and are null. That happens "
                       "far outside the data, and with draws from a wide prior.");
}

void answer_warn_of_tolerance(table_answer *answer, bool missed) {
    if (missed && !answer->warned_of_tolerance)
        bnnd_warn_of_tolerance(&answer->fit->network.dynamics, NULL, answer->warnings);
    answer->warned_of_tolerance |= missed;
}

bnnd_status answer_begin_piece(table_answer *answer, int64_t first, int64_t count,
                               bnnd_error *err) {
    if (count > answer->max_piece_rows)
        return FAIL(err, BNND_TOO_LARGE, "reply_too_large",
                    "The answer for %" PRId64
                    " rows would hold over %d numbers. With these options, "
                    "send at most %" PRId64
                    " rows at a time, or upload the table and submit a job of kind \"predict\".",
                    count, BNND_MAX_REPLY_VALUES, answer->max_piece_rows);

    bnnd_prediction_free(&answer->prediction);
    answer->first = first;
    return BNND_OK;
}

bnnd_status single_fit_predict(table_answer *answer, bnnd_predictor *predictor, int64_t count,
                               bnnd_error *err) {
    const bnnd_rows piece = bnnd_rows_view(&answer->rows, answer->first, count);
    answer->request.piece = (uint64_t)(answer->origin + answer->first);
    TRY(bnnd_predict(predictor, &piece, &answer->request, &answer->prediction, err));
    if (!answer->warned_of_nulls && has_nulls(&answer->prediction))
        answer_warn_of_nulls(answer);
    answer_warn_of_tolerance(answer, answer->prediction.missed_tolerance);
    return BNND_OK;
}

void single_fit_close(table_answer *answer) {
    bnnd_prediction_free(&answer->prediction);
    bnnd_rows_free(&answer->rows);
    free(answer->out_of_range);
    answer->out_of_range = NULL;
}
