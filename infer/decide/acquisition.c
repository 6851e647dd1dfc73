/* To minimise or maximise, a row's score is its noisy expected improvement (Letham and others
 * 2019): how far it beats the best row so far under the same draw, averaged over the draws.
 * That alone spends most rows far from the best. So where values are exact, every other row trusts
 * the mean more, much as in the epsilon-greedy search of De Ath and others (2021).
 *
 * To learn, it is the variance that observing the row would remove from rows all over the space
 * (Cohn 1996), with the draws' means and covariances taken as those of a normal distribution. */
#include "infer/decide/acquisition.h"

#include "bnnd/util.h"
#include "infer/statistics/vectors.h"

#include <float.h>
#include <stdlib.h>

/* As a share of the outcome's spread. Smoothing keeps the score from being 0 where no draw
 * improves, so that a search can still climb there (Ament and others 2023). */
static const double SMOOTHING = 1e-3;

/* To explore, and to exploit: how much of each draw's deviation from the mean counts. */
static const double DEVIATION_SHARES[] = {1, 0.2};
enum { STRATEGIES = COUNT_OF(DEVIATION_SHARES) };

enum { MOST_REFERENCES = 128 };

static size_t width_of(const acquisition *a) {
    return (size_t)a->outcome_count * a->draws;
}

/* ---- Expected improvement ---- */

static double sign_of(const acquisition *a) {
    return a->goal == BNND_MAXIMIZE ? 1 : -1;
}

static double utility(const acquisition *a, int strategy, double mean, double outcome) {
    return sign_of(a) * (mean + DEVIATION_SHARES[strategy] * (outcome - mean));
}

static double expected_improvement(const acquisition *a, const double *outcomes) {
    const double mean = mean_of(outcomes, a->draws), squared = a->smoothing * a->smoothing;
    const double *best = a->best + a->strategy * a->draws;
    double sum = 0;
    for (int d = 0; d < a->draws; d++) {
        const double gain = utility(a, a->strategy, mean, outcomes[d]) - best[d];
        sum += gain + sqrt(gain * gain + squared); /* twice a smooth max(gain, 0) */
    }
    return sum / (2 * a->draws);
}

static void add_incumbent(acquisition *a, const double *outcomes) {
    const double mean = mean_of(outcomes, a->draws);
    for (int strategy = 0; strategy < STRATEGIES; strategy++) {
        double *best = a->best + strategy * a->draws;
        for (int d = 0; d < a->draws; d++)
            best[d] = fmax(best[d], utility(a, strategy, mean, outcomes[d]));
    }
    a->strategy = (a->strategy + a->is_exact) % STRATEGIES;
}

/* The mean absolute difference between neighbouring rows, under the first draw. */
static double spread_of(const acquisition *a, evaluated_rows rows) {
    double sum = 0;
    for (int64_t row = 1; row < rows.count; row++) {
        const double *outcomes = rows.outcomes + row * width_of(a);
        const double difference = fabs(*outcomes - *(outcomes - width_of(a)));
        sum += isfinite(difference) ? difference : 0;
    }
    return sum / (double)rows.count;
}

/* ---- Variance reduction ---- */

/* Potter's square-root form of the Kalman update. */
static void condition_on(const acquisition *a, const double *direction, double *deviations) {
    add_scaled(deviations, -dot(deviations, direction, a->draws), direction, a->draws);
}

/* The deviations of one outcome, as they would be once the chosen rows are observed. */
static void find_deviations(const acquisition *a, const double *row_outcomes, int outcome,
                            double *out) {
    const double *outcomes = row_outcomes + (size_t)outcome * a->draws;
    const double scale = 1 / sqrt(a->draws), mean = mean_of(outcomes, a->draws);
    for (int d = 0; d < a->draws; d++)
        out[d] = isfinite(mean) ? (outcomes[d] - mean) * scale : 0;

    for (int i = 0; i < a->chosen; i++)
        condition_on(a, a->directions + i * width_of(a) + (size_t)outcome * a->draws, out);
}

/* The share of the references' variance that would go, summed over the outcomes. */
static double variance_reduction(const acquisition *a, const double *outcomes,
                                 const double *noise) {
    double sum = 0;
    for (int o = 0; o < a->outcome_count; o++) {
        find_deviations(a, outcomes, o, a->scratch);
        double removed = 0;
        for (int r = 0; r < a->reference_count; r++) {
            const double *reference = a->references + r * width_of(a) + (size_t)o * a->draws;
            removed += pow(dot(reference, a->scratch, a->draws), 2);
        }
        sum += removed / (dot(a->scratch, a->scratch, a->draws) + noise[o] + DBL_MIN);
    }
    return sum;
}

static void observe(acquisition *a, const double *outcomes, const double *noise) {
    for (int o = 0; o < a->outcome_count; o++) {
        double *direction = a->directions + a->chosen * width_of(a) + (size_t)o * a->draws;
        find_deviations(a, outcomes, o, direction);
        const double variance = dot(direction, direction, a->draws) + DBL_MIN;
        const double shrinkage = 1 - sqrt(1 - variance / (variance + fmax(noise[o], 0)));
        for (int d = 0; d < a->draws; d++)
            direction[d] *= sqrt(shrinkage / variance);

        for (int r = 0; r < a->reference_count; r++)
            condition_on(a, direction, a->references + r * width_of(a) + (size_t)o * a->draws);
    }
    a->chosen++;
}

/* Each outcome's references are scaled to a total variance of 1, so that its units do not count. */
static void choose_references(const acquisition *a, evaluated_rows typical) {
    for (int o = 0; o < a->outcome_count; o++) {
        double *first = a->references + (size_t)o * a->draws, variance = DBL_MIN;
        for (int r = 0; r < a->reference_count; r++) {
            double *reference = first + r * width_of(a);
            const int64_t row = r * typical.count / a->reference_count;
            find_deviations(a, typical.outcomes + row * width_of(a), o, reference);
            variance += dot(reference, reference, a->draws);
        }
        for (int r = 0; r < a->reference_count; r++)
            for (int d = 0; d < a->draws; d++)
                first[r * width_of(a) + d] /= sqrt(variance);
    }
}

/* ---- Either ---- */

bnnd_status acquisition_open(acquisition *a, evaluated_rows typical, int count, bnnd_error *err) {
    if (a->goal != BNND_LEARN) {
        a->smoothing = SMOOTHING * spread_of(a, typical);
        a->best = malloc(sizeof *a->best * STRATEGIES * a->draws);
        for (int d = 0; a->best && d < STRATEGIES * a->draws; d++)
            a->best[d] = -INFINITY;
        return a->best ? BNND_OK : FAIL_MEMORY(err);
    }

    a->reference_count = (int)MIN(typical.count, MOST_REFERENCES);
    a->references = malloc(sizeof(double) * width_of(a) * a->reference_count);
    a->directions = malloc(sizeof(double) * width_of(a) * count);
    a->scratch = malloc(sizeof(double) * a->draws);
    if (!a->references || !a->directions || !a->scratch)
        return FAIL_MEMORY(err);
    choose_references(a, typical);
    return BNND_OK;
}

void acquisition_close(acquisition *a) {
    free(a->best);
    free(a->references);
    free(a->directions);
    free(a->scratch);
}

double acquisition_score(const acquisition *a, evaluated_rows rows, int64_t row) {
    const double *outcomes = rows.outcomes + row * width_of(a);
    const double score = a->goal == BNND_LEARN
                             ? variance_reduction(a, outcomes, rows.noise + row * a->outcome_count)
                             : expected_improvement(a, outcomes);
    return isfinite(score) ? fmax(score, 0) : 0;
}

void acquisition_add(acquisition *a, evaluated_rows rows, int64_t row) {
    const double *outcomes = rows.outcomes + row * width_of(a);
    if (a->goal == BNND_LEARN)
        observe(a, outcomes, rows.noise + row * a->outcome_count);
    else
        add_incumbent(a, outcomes);
}
