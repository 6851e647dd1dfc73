/* Scores a fit and its baselines. Each fold's draws and baselines predict that fold's held-out
 * rows, and the folds' predictions are scored as one table. To bound the cost, a large table is
 * sampled, and is predicted from fewer draws. */
#include "infer/diagnostics/findings.h"

#include "bnnd/util.h"
#include "infer/diagnostics/comparison.h"
#include "infer/folds/series.h"
#include "infer/statistics/order.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { HELDOUT_CELLS = 20000, TRAINING_CELLS = 2000, FEWEST_ROWS = 200 };
/* More rows are scored if that is needed to include this many of the rarest class. */
enum { ROWS_OF_RARE_CLASS = 100, MOST_CLASS_CELLS = 200000 };
/* Budgets for rows times targets times draws. */
enum { HELDOUT_TERMS = 400000, TRAINING_TERMS = 100000, FEWEST_DRAWS = 64, MOST_DRAWS = 1000 };
/* Under a deadline, this many cells are scored first, to learn the pace. */
enum { TRIAL_CELLS = 2000 };
static const double SCORING_SHARE = 0.6; /* of the time that is left after that */
static const double LEAST_IMPORTANCE_SECONDS = 0.3;
#define MOST_PERSISTENCE 0.95 /* so that even a long run of errors counts as a few rows */

/* The main fit or a fold's, and a sample of the rows that it is scored on. */
typedef struct {
    bnnd_evidence fit;
    bnnd_rows test;
} scored_fit;

/* Some fits whose predictions are scored together. */
typedef struct {
    bnnd_stream *stream;
    const bnnd_evidence *evidence;
    /* One for each of `fits`; NULL to score the main fit on its own rows. */
    const bnnd_fold *folds;
    int targets, log_likelihood_count;
    int64_t unhurried_rows; /* how many would be scored with no deadline, if that is more */
    scored_fit fits[BNND_MAX_FOLDS];
    bnnd_scored_rows scored; /* the rows of all the fits, one fit's after another's */
} scorer;

static int64_t most_heldout_cells(const bnnd_evidence *evidence) {
    const bnnd_rows *rows = evidence->rows;
    if (evidence->encoding->shape.target_kind != BNND_TARGET_CLASS)
        return HELDOUT_CELLS;

    int64_t counts[BNND_MAX_CLASSES] = {0}, rarest = rows->count;
    for (int64_t row = 0; row < rows->count; row++)
        counts[(int)rows->y[row * rows->targets]]++;
    for (int c = 0; c < evidence->encoding->shape.classes; c++)
        if (counts[c] > 0)
            rarest = MIN(rarest, counts[c]);
    return CLAMP(ROWS_OF_RARE_CLASS * rows->count / rarest, HELDOUT_CELLS, MOST_CLASS_CELLS);
}

static int64_t held_rows(const scorer *s) {
    int64_t held = 0;
    for (int k = 0; s->folds && k < s->log_likelihood_count; k++)
        held += s->folds[k].test.count;
    return held;
}

static bnnd_status choose_rows(scorer *s, int64_t most, bnnd_error *err) {
    const bnnd_evidence *evidence = s->evidence;
    if (!s->folds) {
        s->fits[0].fit = *evidence;
        s->scored.rows = MIN(most, evidence->rows->count);
        return bnnd_rows_sample(evidence->rows, most, &s->fits[0].test, err);
    }

    const int64_t held = held_rows(s);
    for (int k = 0; k < s->log_likelihood_count; k++) {
        const bnnd_fold *fold = &s->folds[k];
        bnnd_evidence *own = &s->fits[k].fit;
        *own = *evidence;
        own->encoding = &fold->encoding;
        own->rows = &fold->train;
        own->draws = evidence->fold_draws[fold - evidence->folds->items];
        TRY(bnnd_rows_sample(&fold->test, MAX(most * fold->test.count / held, 1), &s->fits[k].test,
                             err));
        s->scored.rows += s->fits[k].test.count;
    }
    return BNND_OK;
}

/* ---- Predicting ---- */

static bnnd_status predict_and_close(bnnd_predictor *predictor, const bnnd_rows *rows,
                                     bnnd_prediction *prediction, int64_t first, bnnd_error *err) {
    const bnnd_status status = bnnd_predict_into(predictor, rows, prediction, first, err);
    bnnd_predictor_close(predictor);
    return status;
}

static bnnd_status predict_baselines(scorer *s, const scored_fit *one, bnnd_baselines *baselines,
                                     int64_t first, bnnd_error *err) {
    TRY(bnnd_baselines_fit(&one->fit, baselines, err));
    for (int which = 0; which < BNND_BASELINES; which++) {
        const bnnd_draws draws = bnnd_baseline_draws(baselines, which);
        const bnnd_predictor_spec spec = {
            .network = &baselines->network, .targets = one->fit.encoding->targets, .draws = &draws};
        bnnd_predictor *predictor = NULL;
        TRY(bnnd_predictor_open(s->stream, &spec, &predictor, err));
        TRY(predict_and_close(predictor, &one->test, &s->scored.baselines[which], first, err));
    }
    return BNND_OK;
}

static bnnd_status predict_fit(scorer *s, const scored_fit *one, int64_t first, bnnd_error *err) {
    for (int64_t row = 0; row < one->test.count; row++) {
        s->scored.weight[first + row] = one->test.weight ? one->test.weight[row] : 1;
        s->scored.extrapolation_sd[first + row] =
            one->test.extrapolation_sd ? one->test.extrapolation_sd[row] : 0;
    }

    const int64_t draws = (s->folds ? HELDOUT_TERMS : TRAINING_TERMS) /
                          (MAX(s->scored.rows, s->unhurried_rows) * s->targets);
    bnnd_predictor *predictor = NULL;
    TRY(bnnd_open_thinned_predictor(s->stream, &one->fit, &one->fit.draws,
                                    (int)CLAMP(draws, FEWEST_DRAWS, MOST_DRAWS), &predictor, err));
    TRY(predict_and_close(predictor, &one->test, &s->scored.fit, first, err));

    bnnd_baselines baselines;
    const bnnd_status status = predict_baselines(s, one, &baselines, first, err);
    free(baselines.records);
    return status;
}

static bnnd_status predict_fits(scorer *s, bnnd_error *err) {
    const bnnd_target *targets = s->evidence->encoding->targets;
    s->scored.weight = calloc(MAX(s->scored.rows, 1), sizeof *s->scored.weight);
    s->scored.extrapolation_sd = calloc(MAX(s->scored.rows, 1), sizeof *s->scored.extrapolation_sd);
    if (!s->scored.weight || !s->scored.extrapolation_sd)
        return FAIL_MEMORY(err);

    TRY(bnnd_prediction_make(targets, s->targets, &bnnd_scoring_request, s->scored.rows,
                             &s->scored.fit, err));
    for (int which = 0; which < BNND_BASELINES; which++)
        TRY(bnnd_prediction_make(targets, s->targets, &bnnd_scoring_request, s->scored.rows,
                                 &s->scored.baselines[which], err));

    int64_t first = 0;
    for (int k = 0; k < s->log_likelihood_count; first += s->fits[k++].test.count)
        TRY(predict_fit(s, &s->fits[k], first, err));
    return BNND_OK;
}

/* ---- Comparing ---- */

/* Pairs consecutive errors in the order of the rows, which for the latest rows is that of time. */
static bnnd_error_pairs pair_errors_in_order(const bnnd_scored_rows *scored, int target) {
    const bnnd_target_prediction *own = &scored->fit.targets[target];
    bnnd_error_pairs pairs = {0};
    for (int64_t row = 1; own->mean && row < scored->rows; row++) {
        const double error = own->observed[row] - own->mean[row];
        const double last = own->observed[row - 1] - own->mean[row - 1];
        pairs.products += error * last;
        pairs.squares += (error * error + last * last) / 2;
    }
    return pairs;
}

static double correlation_of(bnnd_error_pairs pairs) {
    return pairs.squares > 0 ? CLAMP(pairs.products / pairs.squares, 0, MOST_PERSISTENCE) : 0;
}

static bnnd_status compare(const scorer *s, int target, bnnd_comparison *out, bnnd_error *err) {
    bnnd_error_pairs pairs = {0};
    int64_t first = 0;
    for (int k = 0; s->evidence->rows->timeline && k < s->log_likelihood_count;
         first += s->fits[k++].test.count)
        TRY(bnnd_series_pair_errors(&s->fits[k].test, &s->scored.fit.targets[target], first, &pairs,
                                    err));

    const double persistence = correlation_of(pairs),
                 autocorrelation_time = (1 + persistence) / (1 - persistence);
    TRY(bnnd_compare(&s->scored, target, &s->evidence->encoding->targets[target].bounds,
                     autocorrelation_time, out, err));
    out->persistence = persistence;
    return BNND_OK;
}

/* ---- What a validated fit keeps ---- */

/* A censored row gets a point of the range that its PIT lies in. The golden ratio spreads those
 * points evenly, so that a calibrated fit's PITs stay uniform. */
static double pit_at(const bnnd_target_prediction *own, int64_t row) {
    if (!bnnd_is_censored(own, row))
        return own->pit[row];

    double low, high;
    bnnd_censored_pit(own, row, &low, &high);
    return low + (high - low) * fmod(0.6180339887498949 * (double)(row + 1), 1);
}

static bnnd_heldout heldout_at(const bnnd_prediction *prediction, int target, int64_t row) {
    const bnnd_target_prediction *own = &prediction->targets[target];
    bnnd_heldout out = {.observed = own->observed[row], .log_density = own->log_density[row]};
    if (own->classes) {
        out.label = own->label[row];
        out.confidence = out.label >= 0 ? bnnd_mean_at(own, row)[(int)out.label] : NAN;
        return out;
    }

    out.mean = own->mean[row];
    out.sd = own->sd[row];
    out.pit = pit_at(own, row);
    const int64_t interval = bnnd_heldout_interval(prediction, row);
    out.lower = own->lower[interval];
    out.upper = own->upper[interval];
    return out;
}

/* Stores the scores sorted, so that no conformal prediction has to sort them. `order` has room for
 * twice the rows. */
static void keep_nonconformity(const scorer *s, int target, bnnd_keyed *order, double *out) {
    const double *scores = s->scored.fit.targets[target].nonconformity;
    for (int64_t row = 0; row < s->scored.rows; row++)
        order[row] = (bnnd_keyed){isnan(scores[row]) ? INFINITY : scores[row], row};
    bnnd_sort_keyed(order, order + s->scored.rows, s->scored.rows);
    for (int64_t i = 0; i < s->scored.rows; i++)
        out[i] = scores[order[i].index];
}

/* Stores the held-out rows' predictions, in the order of the table. */
static bnnd_status keep_heldout(const scorer *s, bnnd_validation *out, bnnd_error *err) {
    out->heldout = calloc(s->targets * s->scored.rows, sizeof *out->heldout);
    out->nonconformity = calloc(s->targets * s->scored.rows, sizeof *out->nonconformity);
    if (!out->heldout || !out->nonconformity)
        return FAIL_MEMORY(err);

    bnnd_keyed *order = calloc(2 * s->scored.rows, sizeof *order);
    if (!order)
        return FAIL_MEMORY(err);
    int64_t place = 0;
    for (const scored_fit *one = s->fits; one < s->fits + s->log_likelihood_count; one++)
        for (int64_t row = 0; row < one->test.count; row++, place++)
            order[place] = (bnnd_keyed){(double)one->test.source[row], place};
    bnnd_sort_keyed(order, order + s->scored.rows, s->scored.rows);

    for (int target = 0; target < s->targets; target++)
        for (int64_t i = 0; i < s->scored.rows; i++) {
            const int64_t at = target * s->scored.rows + i;
            out->heldout[at] = heldout_at(&s->scored.fit, target, order[i].index);
            out->heldout[at].row = (int64_t)order[i].key;
        }

    for (int target = 0; target < s->targets; target++)
        keep_nonconformity(s, target, order, out->nonconformity + target * s->scored.rows);
    out->rows = s->scored.rows;
    free(order);
    return BNND_OK;
}

/* Half of the features would mislead, so if time runs out, none gets a figure. */
static bnnd_status keep_importance(const scorer *s, bnnd_validation *out, bnnd_error *err) {
    const bnnd_encoding *encoding = s->evidence->encoding;
    double deadline = s->evidence->limits.deadline;
    if (deadline > 0)
        deadline = fmax(deadline, bnnd_seconds() + LEAST_IMPORTANCE_SECONDS);

    bnnd_loss_sums *sums = calloc((size_t)(1 + encoding->feature_count) * s->targets, sizeof *sums);
    bnnd_status status = sums ? BNND_OK : FAIL_MEMORY(err);
    for (const scored_fit *one = s->fits;
         status == BNND_OK && one < s->fits + s->log_likelihood_count; one++)
        status = bnnd_shuffle_features(s->stream, &one->fit, &one->test, deadline, sums, err);

    out->lacks_importance = status != BNND_OK && strcmp(err->code, BNND_OUT_OF_TIME) == 0;
    if (status == BNND_OK || out->lacks_importance)
        status = bnnd_rank_features(encoding, sums, out, err);
    free(sums);
    TRY(status);

    for (int f = 0; out->lacks_importance && f < encoding->feature_count; f++)
        out->importance[f] = out->relevance[f] = NAN;
    return BNND_OK;
}

/* ---- Scoring ---- */

/* Leaves it ready to predict again. */
static void scorer_free(scorer *s) {
    for (int k = 0; k < s->log_likelihood_count; k++)
        bnnd_rows_free(&s->fits[k].test);
    for (int which = 0; which < BNND_BASELINES; which++)
        bnnd_prediction_free(&s->scored.baselines[which]);
    bnnd_prediction_free(&s->scored.fit);
    free(s->scored.weight);
    free(s->scored.extrapolation_sd);
    s->scored = (bnnd_scored_rows){0};
}

/* Under a deadline it predicts a small sample, and then a larger one if its pace allows. */
static bnnd_status predict_in_time(scorer *s, bnnd_error *err) {
    const int64_t cells = s->folds ? most_heldout_cells(s->evidence) : TRAINING_CELLS;
    const int64_t trial = MAX(TRIAL_CELLS / s->targets, FEWEST_ROWS);
    const double deadline = s->evidence->limits.deadline, start = bnnd_seconds();
    int64_t most = MAX(cells / s->targets, FEWEST_ROWS);

    if (deadline > 0 && MIN(most, held_rows(s)) > 2 * trial) {
        s->unhurried_rows = MIN(most, held_rows(s));
        TRY(choose_rows(s, trial, err));
        TRY(predict_fits(s, err));

        const double now = bnnd_seconds();
        const double growth = SCORING_SHARE * (deadline - now) / (now - start);
        if (growth < 2)
            return BNND_OK;
        if (growth * (double)trial < (double)s->unhurried_rows)
            most = (int64_t)(growth * (double)trial);
        else
            s->unhurried_rows = 0;
        scorer_free(s);
    }

    TRY(choose_rows(s, most, err));
    return predict_fits(s, err);
}

static bnnd_status score_fits(scorer *s, bnnd_comparison **out, bnnd_error *err) {
    TRY(predict_in_time(s, err));

    *out = calloc(s->targets, sizeof **out);
    if (!*out)
        return FAIL_MEMORY(err);
    for (int target = 0; target < s->targets; target++)
        TRY(compare(s, target, &(*out)[target], err));
    return BNND_OK;
}

static bnnd_status score_latest(bnnd_stream *stream, const bnnd_evidence *evidence,
                                bnnd_validation *out, bnnd_error *err) {
    scorer s = {.stream = stream,
                .evidence = evidence,
                .folds = &evidence->folds->items[evidence->folds->count - 1],
                .targets = evidence->rows->targets,
                .log_likelihood_count = 1};

    const bnnd_status status = score_fits(&s, &out->latest, err);
    for (int target = 0; status == BNND_OK && target < s.targets; target++)
        out->latest[target].persistence = correlation_of(pair_errors_in_order(&s.scored, target));
    scorer_free(&s);
    return status;
}

bnnd_status bnnd_measure_scores(bnnd_stream *stream, const bnnd_evidence *evidence, bool validated,
                                bnnd_validation *out, bnnd_error *err) {
    *out = (bnnd_validation){0};
    scorer s = {.stream = stream,
                .evidence = evidence,
                .folds = validated ? evidence->folds->items : NULL,
                .targets = evidence->rows->targets,
                .log_likelihood_count = validated ? bnnd_main_folds(evidence->folds) : 1};

    bnnd_status status = score_fits(&s, &out->comparisons, err);
    out->has_fewer_rows = s.unhurried_rows > 0;
    if (status == BNND_OK && validated)
        status = keep_heldout(&s, out, err);
    if (status == BNND_OK && validated)
        status = keep_importance(&s, out, err);

    scorer_free(&s);
    TRY(status);
    return validated && evidence->folds->latest_by ? score_latest(stream, evidence, out, err)
                                                   : BNND_OK;
}

void bnnd_validation_free(bnnd_validation *validation) {
    free(validation->comparisons);
    free(validation->latest);
    free(validation->relevance);
    free(validation->importance);
    free(validation->heldout);
    free(validation->nonconformity);
    *validation = (bnnd_validation){0};
}
