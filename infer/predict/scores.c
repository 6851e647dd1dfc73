/* Scores of a prediction against what was observed, and the margin of conformal prediction. */
#include "bnnd/scores.h"

#include "bnnd/util.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { CONFIDENCE_BINS = 10 };

static const double scoring_levels[] = {0.5, 0.8, 0.9, 0.95};

const bnnd_predict_request bnnd_scoring_request = {.levels = scoring_levels,
                                                   .level_count = COUNT_OF(scoring_levels),
                                                   .calibration = true,
                                                   .crps = true};

static void add_number(const bnnd_prediction *prediction, const bnnd_target_prediction *p,
                       int64_t row, double weight, bnnd_scores *sums) {
    const double y = p->observed[row], error = y - p->mean[row];
    sums->rmse += weight * error * error;
    sums->crps += p->crps ? weight * p->crps[row] : NAN;
    for (int i = 0; i < sums->interval_count; i++) {
        const int64_t at = row * prediction->request.level_count + i;
        sums->intervals[i].coverage += y >= p->lower[at] && y <= p->upper[at] ? weight : 0;
        sums->intervals[i].width += weight * (p->upper[at] - p->lower[at]);
    }
}

/* `gaps` sums, for each bin of confidence, the hits less the confidence. */
static void add_class(const bnnd_target_prediction *p, int64_t row, double weight,
                      bnnd_scores *sums, double gaps[CONFIDENCE_BINS]) {
    const double *probability = p->probability + row * p->classes;
    const int seen = (int)p->observed[row];
    int label = 0;
    for (int c = 0; c < p->classes; c++) {
        const double error = probability[c] - (c == seen);
        if (probability[c] > probability[label]) label = c;
        if (p->classes != 2 || c == 1) sums->brier += weight * error * error;
    }
    const double confidence = probability[label];
    const int bin = (int)fmin(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1);
    sums->accuracy += label == seen ? weight : 0;
    gaps[bin] += weight * ((label == seen) - confidence);
}

bnnd_scores bnnd_score(const bnnd_prediction *prediction, int target, const float *weight) {
    const bnnd_target_prediction *p = &prediction->targets[target];
    bnnd_scores scores = {.of_classes = p->classes > 0};
    if (!p->classes)
        scores.interval_count = MIN(prediction->request.level_count, BNND_SCORE_LEVELS);
    double total = 0, gaps[CONFIDENCE_BINS] = {0};
    for (int64_t row = 0; row < prediction->rows; row++) {
        const double w = weight ? weight[row] : 1;
        if (isnan(p->observed[row]) || w == 0) continue;
        scores.rows++;
        total += w;
        scores.mean_log_density += w * p->log_density[row];
        if (p->classes)
            add_class(p, row, w, &scores, gaps);
        else
            add_number(prediction, p, row, w, &scores);
    }
    for (int bin = 0; bin < CONFIDENCE_BINS; bin++) scores.ece += fabs(gaps[bin]);

    const double numbers = p->classes ? NAN : total, classes = p->classes ? total : NAN;
    scores.mean_log_density /= total;
    scores.rmse = sqrt(scores.rmse / numbers);
    scores.crps /= numbers;
    scores.accuracy /= classes;
    scores.brier /= classes;
    scores.ece /= classes;
    for (int i = 0; i < scores.interval_count; i++) {
        scores.intervals[i].level = prediction->request.levels[i];
        scores.intervals[i].coverage /= total;
        scores.intervals[i].width /= total;
    }
    return scores;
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
    if (!sorted) return FAIL_MEMORY(err);
    int64_t known = 0;
    bool in_order = true;
    for (int64_t i = 0; i < count; i++) {
        if (isnan(nonconformity[i])) continue;
        in_order &= known == 0 || sorted[known - 1] <= nonconformity[i];
        sorted[known++] = nonconformity[i];
    }
    if (!in_order) qsort(sorted, known, sizeof *sorted, bnnd_compare_doubles);
    /* The new row counts as one more. The slack keeps 10 * 0.9 from rounding up to the rank 10. */
    const int64_t rank = (int64_t)fmax(ceil((double)(known + 1) * level - 1e-9), 1);
    if (rank <= known) *out = sorted[rank - 1];
    free(sorted);
    return rank <= known ? BNND_OK : refuse_too_few(known, level, err);
}
