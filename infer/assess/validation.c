/* Scores a fit beside its baselines. Each fold's draws and baselines predict that fold's held-out
 * rows, and the folds' predictions are scored as one table. Many rows are sampled, and then
 * predicted from fewer draws, so that the cost has a bound. */
#include "infer/assess/findings.h"

#include "bnnd/util.h"
#include "infer/assess/baseline.h"
#include "infer/assess/order.h"
#include "infer/assess/series.h"

#include <math.h>
#include <stdlib.h>

enum { HELDOUT_CELLS = 20000, TRAINING_CELLS = 2000, FEWEST_ROWS = 200 };
/* Rows times targets times draws. */
enum { HELDOUT_TERMS = 400000, TRAINING_TERMS = 100000, FEWEST_DRAWS = 64, MOST_DRAWS = 1000 };
#define MOST_PERSISTENCE 0.95 /* so that even one long error counts for a few rows */

/* The fit or a fold's, and a sample of the rows that it is scored on. */
typedef struct {
    bnnd_evidence fit;
    bnnd_rows test;
} contest;

typedef struct {
    bnnd_stream *stream;
    const bnnd_evidence *evidence;
    bool validated;
    int targets, contest_count;
    contest contests[BNND_MAX_FOLDS];
    int64_t rows;  /* in all contests */
    float *weight; /* [row] */
    bnnd_prediction fit, baselines[BNND_BASELINES];
} trial;

static bnnd_status choose_rows(trial *t, bnnd_error *err) {
    const bnnd_evidence *evidence = t->evidence;
    const int64_t most =
        MAX((t->validated ? HELDOUT_CELLS : TRAINING_CELLS) / t->targets, FEWEST_ROWS);
    if (!t->validated) {
        t->contest_count = 1;
        t->contests[0].fit = *evidence;
        t->rows = MIN(most, evidence->rows->count);
        return bnnd_rows_sample(evidence->rows, most, &t->contests[0].test, err);
    }
    t->contest_count = evidence->folds->count;
    int64_t held = 0;
    for (int k = 0; k < t->contest_count; k++) held += evidence->folds->items[k].test.count;
    for (int k = 0; k < t->contest_count; k++) {
        const bnnd_fold *fold = &evidence->folds->items[k];
        bnnd_evidence *own = &t->contests[k].fit;
        *own = *evidence;
        own->encoding = &fold->encoding;
        own->rows = &fold->train;
        own->draws = evidence->fold_draws[k];
        TRY(bnnd_rows_sample(&fold->test, MAX(most * fold->test.count / held, 1),
                             &t->contests[k].test, err));
        t->rows += t->contests[k].test.count;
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

static bnnd_status predict_baselines(trial *t, const contest *r, bnnd_baselines *baselines,
                                     int64_t first, bnnd_error *err) {
    TRY(bnnd_baselines_fit(&r->fit, baselines, err));
    for (int which = 0; which < BNND_BASELINES; which++) {
        const bnnd_draws draws = bnnd_baseline_draws(baselines, which);
        const bnnd_predictor_spec spec = {
            .network = &baselines->network, .targets = r->fit.encoding->targets, .draws = &draws};
        bnnd_predictor *predictor = NULL;
        TRY(bnnd_predictor_open(t->stream, &spec, &predictor, err));
        TRY(predict_and_close(predictor, &r->test, &t->baselines[which], first, err));
    }
    return BNND_OK;
}

static bnnd_status predict_contest(trial *t, const contest *r, int64_t first, bnnd_error *err) {
    for (int64_t row = 0; row < r->test.count; row++)
        t->weight[first + row] = r->test.weight ? r->test.weight[row] : 1;
    const int64_t draws = (t->validated ? HELDOUT_TERMS : TRAINING_TERMS) / (t->rows * t->targets);
    bnnd_predictor *predictor = NULL;
    TRY(bnnd_open_thinned(t->stream, &r->fit, &r->fit.draws,
                          (int)CLAMP(draws, FEWEST_DRAWS, MOST_DRAWS), &predictor, err));
    TRY(predict_and_close(predictor, &r->test, &t->fit, first, err));

    bnnd_baselines baselines;
    const bnnd_status status = predict_baselines(t, r, &baselines, first, err);
    free(baselines.records);
    return status;
}

static bnnd_status predict_contests(trial *t, bnnd_error *err) {
    const bnnd_target *targets = t->evidence->encoding->targets;
    t->weight = calloc(MAX(t->rows, 1), sizeof *t->weight);
    if (!t->weight) return FAIL_MEMORY(err);
    TRY(bnnd_prediction_make(targets, t->targets, &bnnd_scoring_request, t->rows, &t->fit, err));
    for (int which = 0; which < BNND_BASELINES; which++)
        TRY(bnnd_prediction_make(targets, t->targets, &bnnd_scoring_request, t->rows,
                                 &t->baselines[which], err));
    int64_t first = 0;
    for (int k = 0; k < t->contest_count; first += t->contests[k++].test.count)
        TRY(predict_contest(t, &t->contests[k], first, err));
    return BNND_OK;
}

/* ---- Comparing ---- */

/* `run` is how many rows are worth one independent row. */
static bnnd_gain gain_over(const trial *t, int target, int which, double run) {
    const double *own = t->fit.targets[target].log_density;
    const double *other = t->baselines[which].targets[target].log_density;
    double total = 0, sum = 0, squares = 0;
    for (int64_t row = 0; row < t->rows; row++) {
        if (!isfinite(own[row] - other[row])) continue;
        total += t->weight[row];
        sum += t->weight[row] * (own[row] - other[row]);
    }
    for (int64_t row = 0; row < t->rows; row++)
        if (isfinite(own[row] - other[row]))
            squares += pow(t->weight[row] * (own[row] - other[row] - sum / total), 2);
    const double count = (double)t->rows;
    return (bnnd_gain){sum / total, sqrt(run * squares * count / (count - 1)) / total};
}

/* Both variances are about the constant baseline, which takes out the offsets. */
static double movement(const trial *t, int target) {
    const bnnd_target_prediction *own = &t->fit.targets[target];
    const bnnd_target_prediction *constant = &t->baselines[BNND_BASELINE_CONSTANT].targets[target];
    double predicted = 0, observed = 0;
    for (int k = 0; k < bnnd_mean_size(own); k++) {
        double center = 0, count = 0;
        for (int64_t row = 0; row < t->rows; row++) {
            if (isnan(own->observed[row])) continue;
            const double level = bnnd_mean_at(constant, row)[k];
            const double moved = bnnd_mean_at(own, row)[k] - level, step = moved - center;
            center += step / ++count;
            predicted += step * (moved - center);
            observed +=
                pow((own->classes ? own->observed[row] == k : own->observed[row]) - level, 2);
        }
    }
    return predicted / observed;
}

static bnnd_status measure_persistence(const trial *t, int target, double *out, bnnd_error *err) {
    bnnd_error_pairs pairs = {0};
    int64_t first = 0;
    for (int k = 0; t->evidence->rows->timeline && k < t->contest_count;
         first += t->contests[k++].test.count)
        TRY(bnnd_series_pair_errors(&t->contests[k].test, &t->fit.targets[target], first, &pairs,
                                    err));
    *out = pairs.squares > 0 ? CLAMP(pairs.products / pairs.squares, 0, MOST_PERSISTENCE) : 0;
    return BNND_OK;
}

static bnnd_comparison compare(const trial *t, int target, double persistence) {
    const double run = (1 + persistence) / (1 - persistence);
    double sum = 0, squares = 0;
    for (int64_t row = 0; row < t->rows; row++) {
        if (isnan(t->fit.targets[target].observed[row])) continue;
        sum += t->weight[row];
        squares += (double)t->weight[row] * t->weight[row];
    }
    return (bnnd_comparison){
        .fit = bnnd_score(&t->fit, target, t->weight),
        .constant = bnnd_score(&t->baselines[BNND_BASELINE_CONSTANT], target, t->weight),
        .linear = bnnd_score(&t->baselines[BNND_BASELINE_LINEAR], target, t->weight),
        .over_constant = gain_over(t, target, BNND_BASELINE_CONSTANT, run),
        .over_linear = gain_over(t, target, BNND_BASELINE_LINEAR, run),
        .effective_rows = sum * sum / squares / run,
        .persistence = persistence,
        .movement = movement(t, target)};
}

/* ---- What a validated fit keeps ---- */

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
    out.pit = own->pit[row];
    const int levels = prediction->request.level_count;
    for (int level = 0; level < levels; level++) {
        if (prediction->request.levels[level] != BNND_HELDOUT_LEVEL) continue;
        out.lower = own->lower[row * levels + level];
        out.upper = own->upper[row * levels + level];
    }
    return out;
}

/* Sorted, so that no prediction has to sort them. `order` has room for twice the rows. */
static void keep_nonconformity(const trial *t, int target, bnnd_keyed *order, double *out) {
    const double *scores = t->fit.targets[target].nonconformity;
    for (int64_t row = 0; row < t->rows; row++)
        order[row] = (bnnd_keyed){isnan(scores[row]) ? INFINITY : scores[row], row};
    bnnd_sort_keyed(order, order + t->rows, t->rows);
    for (int64_t i = 0; i < t->rows; i++) out[i] = scores[order[i].index];
}

/* In the order of the table. */
static bnnd_status keep_heldout(const trial *t, bnnd_validation *out, bnnd_error *err) {
    out->heldout = calloc(t->targets * t->rows, sizeof *out->heldout);
    out->nonconformity = calloc(t->targets * t->rows, sizeof *out->nonconformity);
    if (!out->heldout || !out->nonconformity) return FAIL_MEMORY(err);
    bnnd_keyed *order = calloc(2 * t->rows, sizeof *order);
    if (!order) return FAIL_MEMORY(err);
    int64_t place = 0;
    for (const contest *r = t->contests; r < t->contests + t->contest_count; r++)
        for (int64_t row = 0; row < r->test.count; row++, place++)
            order[place] = (bnnd_keyed){(double)r->test.source[row], place};
    bnnd_sort_keyed(order, order + t->rows, t->rows);
    for (int target = 0; target < t->targets; target++)
        for (int64_t i = 0; i < t->rows; i++) {
            const int64_t at = target * t->rows + i;
            out->heldout[at] = heldout_at(&t->fit, target, order[i].index);
            out->heldout[at].row = (int64_t)order[i].key;
        }
    for (int target = 0; target < t->targets; target++)
        keep_nonconformity(t, target, order, out->nonconformity + target * t->rows);
    out->rows = t->rows;
    free(order);
    return BNND_OK;
}

static bnnd_status keep_relevance(const trial *t, bnnd_validation *out, bnnd_error *err) {
    const int features = t->evidence->encoding->feature_count;
    out->relevance = calloc(MAX(features, 1), sizeof *out->relevance);
    if (!out->relevance) return FAIL_MEMORY(err);
    double weight = 0;
    for (const contest *r = t->contests; r < t->contests + t->contest_count; r++)
        TRY(bnnd_measure_relevance(t->stream, &r->fit, &r->test, out->relevance, &weight, err));
    for (int feature = 0; feature < features; feature++) out->relevance[feature] /= weight;
    return BNND_OK;
}

static bnnd_status run_trial(trial *t, bnnd_validation *out, bnnd_error *err) {
    TRY(choose_rows(t, err));
    TRY(predict_contests(t, err));
    out->comparisons = calloc(t->targets, sizeof *out->comparisons);
    if (!out->comparisons) return FAIL_MEMORY(err);
    for (int target = 0; target < t->targets; target++) {
        double persistence;
        TRY(measure_persistence(t, target, &persistence, err));
        out->comparisons[target] = compare(t, target, persistence);
    }
    if (!t->validated) return BNND_OK;
    TRY(keep_heldout(t, out, err));
    return keep_relevance(t, out, err);
}

bnnd_status bnnd_measure_scores(bnnd_stream *stream, const bnnd_evidence *evidence, bool validated,
                                bnnd_validation *out, bnnd_error *err) {
    *out = (bnnd_validation){0};
    trial t = {.stream = stream,
               .evidence = evidence,
               .validated = validated,
               .targets = evidence->rows->targets};
    const bnnd_status status = run_trial(&t, out, err);
    for (int k = 0; k < t.contest_count; k++) bnnd_rows_free(&t.contests[k].test);
    for (int which = 0; which < BNND_BASELINES; which++) bnnd_prediction_free(&t.baselines[which]);
    bnnd_prediction_free(&t.fit);
    free(t.weight);
    return status;
}

void bnnd_validation_free(bnnd_validation *validation) {
    free(validation->comparisons);
    free(validation->relevance);
    free(validation->heldout);
    free(validation->nonconformity);
    *validation = (bnnd_validation){0};
}
