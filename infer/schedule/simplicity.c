/* Tells whether a small table's target bends only gently, or follows only a few of the inputs. It
 * compares the marginal likelihoods of Gaussian processes with a Matern 5/2 kernel (Rasmussen and
 * Williams 2006, chapter 5), which on so few rows take milliseconds. */
#include "bnnd/schedule.h"

#include "bnnd/util.h"
#include "infer/schedule/defaults.h"

#include <math.h>

enum { MOST_DOMINANT = 3 };

/* The log Bayes factors that it takes to believe in a few inputs, and in a long length scale. */
static const double DECISIVE = 5, SUBSTANTIAL = 2;
/* An input that is not dominant counts for this share of one that is, in a squared distance. */
static const double MINOR_WEIGHT = 0.01;
/* Each process takes the best of these length scales, in sds, and of these variances of noise. */
static const double LENGTHS[] = {0.7, 1.4, 2.8, 5.6}, NOISES[] = {1e-3, 3e-2, 1};

typedef double matrix[SMOOTH_ROWS][SMOOTH_ROWS];

typedef struct {
    int rows, inputs;
    double x[SMOOTH_INPUTS][SMOOTH_ROWS], y[SMOOTH_ROWS]; /* standardised */
} small_table;

static void standardize(const float *from, int stride, int count, double *out) {
    double mean = 0, variance = 0;
    for (int i = 0; i < count; i++)
        mean += (double)from[i * stride] / count;
    for (int i = 0; i < count; i++)
        variance += pow(from[i * stride] - mean, 2) / count;
    for (int i = 0; i < count; i++)
        out[i] = variance > 0 ? (from[i * stride] - mean) / sqrt(variance) : 0;
}

/* Up to a constant, and at the best amplitude. It factors the kernel by Cholesky's method. */
static double log_likelihood(const small_table *t, matrix kernel, double noise) {
    matrix factor;
    double whitened[SMOOTH_ROWS], squares = 0, log_determinant = 0;
    for (int i = 0; i < t->rows; i++) {
        whitened[i] = t->y[i];
        for (int j = 0; j <= i; j++) {
            double rest = kernel[i][j] + (i == j ? noise : 0);
            for (int k = 0; k < j; k++)
                rest -= factor[i][k] * factor[j][k];
            factor[i][j] = i == j ? sqrt(rest) : rest / factor[j][j];
            whitened[i] =
                i == j ? whitened[i] / factor[i][i] : whitened[i] - factor[i][j] * whitened[j];
        }
        squares += whitened[i] * whitened[i];
        log_determinant += 2 * log(factor[i][i]);
    }
    return -0.5 * (t->rows * log(squares) + log_determinant);
}

/* Under these weights of the inputs, and the best of the noises. */
static double log_likelihood_at(const small_table *t, const double *weights, double length) {
    double total = 0, best = -INFINITY;
    for (int input = 0; input < t->inputs; input++)
        total += weights[input];

    matrix kernel;
    for (int i = 0; i < t->rows; i++)
        for (int j = 0; j <= i; j++) {
            double squared = 0;
            for (int input = 0; input < t->inputs; input++)
                squared += weights[input] * pow(t->x[input][i] - t->x[input][j], 2);
            const double r = sqrt(5 * squared / total) / length;
            kernel[i][j] = 1 + (1 + r + r * r / 3) * exp(-r); /* the first 1 is for the mean */
        }
    for (int n = 0; n < COUNT_OF(NOISES); n++)
        best = fmax(best, log_likelihood(t, kernel, NOISES[n]));
    return best;
}

static double best_log_likelihood(const small_table *t, const double *weights) {
    double best = -INFINITY;
    for (int l = 0; l < COUNT_OF(LENGTHS); l++)
        best = fmax(best, log_likelihood_at(t, weights, LENGTHS[l]));
    return best;
}

/* Makes the best of the minor inputs dominant, and returns the log likelihood with it. */
static double promote_input(const small_table *t, double *weights) {
    double best = -INFINITY;
    int chosen = 0;
    for (int input = 0; input < t->inputs; input++) {
        if (weights[input] == 1)
            continue;
        weights[input] = 1;
        const double own = best_log_likelihood(t, weights);
        weights[input] = MINOR_WEIGHT;
        chosen = own > best ? input : chosen;
        best = fmax(best, own);
    }
    weights[chosen] = 1;
    return best;
}

bool bnnd_looks_simple(const bnnd_rows *rows) {
    if (rows->count > SMOOTH_ROWS || rows->inputs > SMOOTH_INPUTS)
        return false;

    small_table t = {.rows = (int)rows->count, .inputs = rows->inputs};
    double weights[SMOOTH_INPUTS] = {0};
    standardize(rows->y, rows->targets, t.rows, t.y);
    for (int input = 0; input < t.inputs; input++) {
        standardize(rows->x + input, t.inputs, t.rows, t.x[input]);
        weights[input] = 1;
    }
    const double alike = best_log_likelihood(&t, weights);
    if (alike > log_likelihood_at(&t, weights, LENGTHS[0]) + SUBSTANTIAL)
        return true;

    for (int input = 0; input < t.inputs; input++)
        weights[input] = MINOR_WEIGHT;
    for (int chosen = 1; chosen <= MIN(t.inputs / 2, MOST_DOMINANT); chosen++)
        if (promote_input(&t, weights) - chosen * log(t.inputs) > alike + DECISIVE)
            return true;
    return false;
}
