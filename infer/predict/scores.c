/* Scores of a prediction against what was observed, and the margin of conformal prediction. */
#include "bnnd/scores.h"

#include "bnnd/util.h"
#include "infer/predict/concordance.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { CONFIDENCE_BINS = 10 };

static const double scoring_levels[] = {0.5, 0.8, 0.9, 0.95};

const bnnd_predict_query bnnd_scoring_request = {.levels = scoring_levels,
                                                 .level_count = COUNT_OF(scoring_levels),
                                                 .calibration = true,
                                                 .crps = true};

void bnnd_censored_pit(const bnnd_target_prediction *p, int64_t row, double *low, double *high) {
    const double middle = p->pit ? p->pit[row] : NAN;
    const bool is_right = p->censoring[row] == BNND_RIGHT_CENSORED;
    *low = is_right ? 2 * middle - 1 : 0;
    *high = is_right ? 1 : 2 * middle;
}

/* The probability that a censored row's value lies in the central interval of this level, given its
 * bound. Those average to the level if the fit is right, as in D-calibration (Haider and others
 * 2020). */
static double chance_inside(const bnnd_target_prediction *p, int64_t row, double level) {
    double low, high;
    bnnd_censored_pit(p, row, &low, &high);
    if (isnan(high - low))
        return NAN;
    const double overlap = fmin(high, (1 + level) / 2) - fmax(low, (1 - level) / 2);
    return overlap > 0 ? overlap / (high - low) : 0;
}

/* A censored row has no `observed`, so it makes the RMSE, the bias and the CRPS NaN. */
static void add_number(const bnnd_prediction *prediction, const bnnd_target_prediction *p,
                       int64_t row, double weight, bnnd_scores *sums) {
    const double y = p->observed[row], error = y - p->mean[row];
    sums->rmse += weight * error * error;
    sums->bias -= weight * error;
    for (int i = 0; i < sums->interval_count; i++) {
        const int64_t at = row * prediction->request.level_count + i;
        if (bnnd_is_censored(p, row))
            sums->intervals[i].coverage +=
                weight * chance_inside(p, row, prediction->request.levels[i]);
        else
            sums->intervals[i].coverage += y >= p->lower[at] && y <= p->upper[at] ? weight : 0;
        sums->intervals[i].width += weight * (p->upper[at] - p->lower[at]);
    }
}

/* `gaps` sums, for each bin of confidence, the correct labels minus the confidence. */
static void add_class(const bnnd_target_prediction *p, int64_t row, double weight,
                      bnnd_scores *sums, double gaps[CONFIDENCE_BINS]) {
    const double *probability = p->probability + row * p->classes;
    const int observed = (int)p->observed[row];
    const int label = isnan(p->label[row]) ? 0 : (int)p->label[row];
    for (int c = 0; c < p->classes; c++) {
        const double error = probability[c] - (c == observed);
        if (p->classes != 2 || c == 1)
            sums->brier += weight * error * error;
    }

    const double confidence = probability[label];
    const int bin = (int)fmin(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1);
    sums->accuracy += label == observed ? weight : 0;
    gaps[bin] += weight * ((label == observed) - confidence);
}

/* The probability comes first, so that bnnd_compare_doubles orders these. */
typedef struct {
    double probability;
    double weights[2]; /* the row's weight at its observed class, and 0 at the other */
} ranked_row;

/* Computes the AUC and the average precision, by lowering a threshold through the sorted rows. Rows
 * of equal probability cross it together. */
static void add_ranking(const ranked_row *sorted, int64_t count, bnnd_scores *scores) {
    double negatives = 0, positives = 0, area = 0, precisions = 0;
    for (int64_t end = count; end > 0;) {
        const double threshold = sorted[end - 1].probability;
        double tied[2] = {0, 0};
        for (; end > 0 && sorted[end - 1].probability == threshold; end--) {
            tied[0] += sorted[end - 1].weights[0];
            tied[1] += sorted[end - 1].weights[1];
        }

        area += tied[0] * (positives + tied[1] / 2);
        negatives += tied[0];
        positives += tied[1];
        precisions += tied[1] * positives / (positives + negatives);
    }

    scores->auc = area / (positives * negatives);
    scores->average_precision = precisions / positives;
}

static bnnd_status score_ranking(const bnnd_target_prediction *p, int64_t rows, const float *weight,
                                 bnnd_scores *scores, bnnd_error *err) {
    scores->auc = scores->average_precision = NAN;
    if (p->classes != 2 || isnan(scores->brier))
        return BNND_OK;

    ranked_row *sorted = calloc(MAX(rows, 1), sizeof *sorted);
    if (!sorted)
        return FAIL_MEMORY(err);

    int64_t count = 0;
    for (int64_t row = 0; row < rows; row++) {
        if (isnan(p->observed[row]) || (weight && weight[row] == 0))
            continue;
        sorted[count].probability = p->probability[2 * row + 1];
        sorted[count++].weights[(int)p->observed[row]] = weight ? weight[row] : 1;
    }

    qsort(sorted, count, sizeof *sorted, bnnd_compare_doubles);
    add_ranking(sorted, count, scores);
    free(sorted);
    return BNND_OK;
}

bnnd_status bnnd_score(const bnnd_prediction *prediction, int target, const float *weight,
                       bnnd_scores *out, bnnd_error *err) {
    const bnnd_target_prediction *p = &prediction->targets[target];
    bnnd_scores scores = {.classes = p->classes, .censored = p->censored, .concordance = NAN};
    if (!p->classes)
        scores.interval_count = MIN(prediction->request.level_count, BNND_SCORE_LEVELS);

    double total = 0, gaps[CONFIDENCE_BINS] = {0};
    for (int64_t row = 0; row < prediction->rows; row++) {
        const double w = weight ? weight[row] : 1;
        if (!bnnd_is_scored(p, row) || w == 0)
            continue;
        scores.rows++;
        scores.censored_rows += bnnd_is_censored(p, row);
        total += w;
        scores.mean_log_density += w * p->log_density[row];
        scores.crps += p->crps ? w * p->crps[row] : NAN;
        if (p->classes)
            add_class(p, row, w, &scores, gaps);
        else
            add_number(prediction, p, row, w, &scores);
    }
    for (int bin = 0; bin < CONFIDENCE_BINS; bin++)
        scores.ece += fabs(gaps[bin]);

    const double numbers = p->classes ? NAN : total, classes = p->classes ? total : NAN;
    scores.mean_log_density /= total;
    scores.rmse = sqrt(scores.rmse / numbers);
    scores.crps /= total;
    scores.bias /= numbers;
    scores.accuracy /= classes;
    scores.brier /= classes;
    scores.ece /= classes;
    for (int i = 0; i < scores.interval_count; i++) {
        scores.intervals[i].level = prediction->request.levels[i];
        scores.intervals[i].coverage /= total;
        scores.intervals[i].width /= total;
    }

    *out = scores;
    if (p->censored)
        TRY(score_concordance(p, prediction->rows, weight, &out->concordance, err));
    return score_ranking(p, prediction->rows, weight, out, err);
}

static bnnd_status refuse_too_few(int64_t count, double level, bnnd_error *err) {
    if (count == 0)
        bnnd_error_set(
            err, BNND_CONFLICT, "not_validated", "conformal", NULL, 0,
            "Conformal prediction is calibrated on held-out rows, and this fit has none. "
            "Fit again with \"validate\": {\"folds\": 5}, or leave out `conformal`.");
    else
        bnnd_error_set(err, BNND_INVALID, "too_few_validation_rows", "level", NULL, 0,
                       "Conformal prediction at level %.15g needs %.0f held-out rows, and this fit "
                       "has %" PRId64 ". Ask for a level of at most %g, or hold out more rows.",
                       level, ceil(level / (1 - level) - 1e-9), count,
                       floor(1e4 * (double)count / (double)(count + 1)) / 1e4);
    return err->status;
}

bnnd_status bnnd_conformal_margin(const double *nonconformity, int64_t count, double level,
                                  double *out, bnnd_error *err) {
    double *sorted = malloc((count + 1) * sizeof *sorted);
    if (!sorted)
        return FAIL_MEMORY(err);

    int64_t known = 0;
    bool in_order = true;
    for (int64_t i = 0; i < count; i++) {
        if (isnan(nonconformity[i]))
            continue;
        in_order &= known == 0 || sorted[known - 1] <= nonconformity[i];
        sorted[known++] = nonconformity[i];
    }
    if (!in_order)
        qsort(sorted, known, sizeof *sorted, bnnd_compare_doubles);

    /* The new row counts as one more. The slack keeps 10 * 0.9 from rounding up to the rank 10. */
    const int64_t rank = (int64_t)fmax(ceil((double)(known + 1) * level - 1e-9), 1);
    if (rank <= known)
        *out = sorted[rank - 1];
    free(sorted);
    return rank <= known ? BNND_OK : refuse_too_few(known, level, err);
}
