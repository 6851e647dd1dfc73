/* What the kernels of prediction share: access to a cell's predictive mixture over the draws, and
 * sums over it. On the CPU, a `real` is a SIMD vector of draws.
 *
 * Every kernel takes `query`, `cells` [row][target], `mixtures` [row][target][column][stride] and
 * `answers` [row][target][width]. See query.h. */
#ifndef BNND_INFER_PREDICT_KERNELS_MIXTURE_H
#define BNND_INFER_PREDICT_KERNELS_MIXTURE_H

#include "device/dialect.h"

#if defined(BNND_SIMD_NAME) && !defined(ONE_DRAW_AT_A_TIME)
#define REAL_IS_VECTOR
#endif
#define ROW_SPACE GLOBAL

#include "infer/predict/kernels/query.h"
#include "models/likelihoods/observed.h"
#include "models/math/random.h"

typedef struct {
    GLOBAL const query_info *query;
    GLOBAL float *columns;
    GLOBAL double *answer;
    cell_info cell;
} mixture;

// NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is a name being declared
#define FOR_DRAWS(i, m) for (int i = THREAD; i < (m).query->stride / LANES; i += THREADS)

DEVICE mixture mixture_at(GLOBAL const query_info *query, GLOBAL const cell_info *cells,
                          GLOBAL float *mixtures, GLOBAL double *answers, int row, int target) {
    const long index = (long)row * query->network.targets + target;
    const mixture m = {.query = query,
                       .columns = mixtures + index * query->columns * query->stride,
                       .answer = answers + index * query->width,
                       .cell = cells[index]};
    return m;
}

DEVICE GLOBAL float *floats_of(mixture m, int column) {
    return m.columns + (long)column * m.query->stride;
}

DEVICE GLOBAL real *reals_of(mixture m, int column) {
    return (GLOBAL real *)floats_of(m, column);
}

DEVICE double sum_of_lanes(real x) {
#ifdef REAL_IS_VECTOR
    double sum = 0.0;
    for (int lane = 0; lane < LANES; lane++)
        sum += x[lane];
    return sum;
#else
    return x;
#endif
}

/* Copies one of the network's outputs for a row into a column, and adds `shift`. `outputs` is
 * [tile][draw][output][row in tile]. */
DEVICE void gather_output(mixture m, GLOBAL const float *outputs, int row, int output, float shift,
                          int column) {
    const int draws = m.query->draws;
    const long draw_stride = (long)m.query->network.outputs * BNND_TILE_ROWS;
    GLOBAL const float *first = outputs + row / BNND_TILE_ROWS * draw_stride * draws +
                                output * BNND_TILE_ROWS + row % BNND_TILE_ROWS;
    GLOBAL float *to = floats_of(m, column);
    for (int d = THREAD; d < m.query->stride; d += THREADS)
        to[d] = first[(d < draws ? d : draws - 1) * draw_stride] + shift;
}

/* Widens the prediction of a row that lies far from the training rows, by adding normal noise to a
 * column. Pairs of draws get opposite signs, so that the mean does not move. */
DEVICE void add_extrapolation_noise(mixture m, int output, int column) {
    const random_source source = random_source_of(0, (unsigned int)output, 0, FOR_EXTRAPOLATION);
    const int last = m.query->draws - 1,
              count = m.cell.extrapolation_sd > 0.0f ? m.query->stride : 0;
    for (int d = THREAD; d < count; d += THREADS) {
        const int draw = m.query->draw_origin + m.query->draw_spacing * (d < last ? d : last);
        const float z = normal_from(random_at(source, draw / 2).a);
        floats_of(m, column)[d] += (draw % 2 ? -z : z) * m.cell.extrapolation_sd;
    }
}

DEVICE void fill_mask(mixture m) {
    GLOBAL float *mask = floats_of(m, COLUMN_MASK);
    const int draws = m.query->draws, stride = m.query->stride;
    FOR_EACH (d, stride)
        mask[d] = d < draws ? 1.0f : 0.0f;
}

/* ---- Reductions over the draws. Every thread of the block must call them. ---- */

DEVICE double column_mean(LOCAL double *sum_scratch, mixture m, int column) {
    GLOBAL const float *values = floats_of(m, column);
    const int draws = m.query->draws;
    double sum = 0.0;
    FOR_EACH_SUM (d, draws, sum)
        sum += values[d];
    return block_sum(sum_scratch, sum) / draws;
}

DEVICE double column_mean_square(LOCAL double *sum_scratch, mixture m, int column, double center) {
    GLOBAL const float *values = floats_of(m, column);
    const int draws = m.query->draws;
    double sum = 0.0;
    FOR_EACH_SUM (d, draws, sum)
        sum += (values[d] - center) * (values[d] - center);
    return block_sum(sum_scratch, sum) / draws;
}

/* The maximum over the block's threads and lanes. `shared` has room for a real for each thread. */
DEVICE float block_max(LOCAL float *shared, real mine) {
    BARRIER();
    ((LOCAL real *)shared)[THREAD] = mine;
    BARRIER();
    float most = shared[0];
    for (int i = 1; i < THREADS * LANES; i++)
        most = shared[i] > most ? shared[i] : most;
    return most;
}

/* The log of the mean likelihood over the draws, by log-sum-exp. */
DEVICE double mixture_log_density(LOCAL double *sum_scratch, LOCAL float *shared, mixture m) {
    real highest = splat(-INFINITY);
    FOR_DRAWS(i, m) highest = at_least(highest, reals_of(m, COLUMN_LOG_LIKELIHOOD)[i]);
    const float top = block_max(shared, highest);

    real sum = splat(0.0f);
    FOR_DRAWS(i, m) {
        const real log_ratio = reals_of(m, COLUMN_LOG_LIKELIHOOD)[i] - top;
        sum += reals_of(m, COLUMN_MASK)[i] * real_exp(log_ratio);
    }
    return top + log(block_sum(sum_scratch, sum_of_lanes(sum)) / m.query->draws);
}

/* Writes the mean, and the epistemic and aleatoric variances, from each draw's mean and sd. */
DEVICE void write_moments(LOCAL double *sum_scratch, mixture m) {
    const double mean = column_mean(sum_scratch, m, COLUMN_MEAN);
    const double epistemic = column_mean_square(sum_scratch, m, COLUMN_MEAN, mean);
    const double aleatoric = column_mean_square(sum_scratch, m, COLUMN_SD, 0.0);

    if (THREAD == 0) {
        m.answer[ANSWER_MEAN] = mean;
        m.answer[ANSWER_EPISTEMIC_VARIANCE] = epistemic;
        m.answer[ANSWER_ALEATORIC_VARIANCE] = aleatoric;
    }
}

typedef struct {
    double below, above, density;
} cell_tails;

/* Whether the cell's target is an exact zero beside a likelihood of positive numbers. */
DEVICE int is_hurdle_zero(mixture m) {
    return any_lane(is_log_of_zero(&m.query->network, splat(m.cell.y)));
}

DEVICE GLOBAL real *component_at(mixture m, int k, int which, int i) {
    return reals_of(m, COMPONENT_COLUMN(k, which)) + i;
}

DEVICE distribution component_distribution(mixture m, int k, int i) {
    const spread s = {*component_at(m, k, COMPONENT_SIGMA, i),
                      *component_at(m, k, COMPONENT_INVERSE_SIGMA, i), splat(0.0f)};
    distribution d =
        distribution_of(&m.query->network, *component_at(m, k, COMPONENT_LOCATION, i), s);
    d.tail = &m.query->tail;
    return d;
}

/* P(Y <= x), P(Y > x) and the density at x, before Y is rounded or clamped to a bound. Unless
 * `wanted`, all three are 0: that skips the work, and every thread still reaches the barriers. */
DEVICE cell_tails tails_at(LOCAL double *sum_scratch, mixture m, float x, int wanted) {
    const int vectors = wanted ? m.query->stride / LANES : 0;
    real below = splat(0.0f), above = below, density = below;

    for (int k = 0; k < m.query->network.components; k++)
        for (int i = THREAD; i < vectors; i += THREADS) {
            const real weight = *component_at(m, k, COMPONENT_WEIGHT, i);
            const tails one = likelihood_tails(component_distribution(m, k, i), splat(x));
            below += weight * one.below;
            above += weight * one.above;
            density += weight * one.density;
        }

    /* The share of zeros lies at or below every value that the target can take. */
    const int zero_vectors = m.query->network.zeros ? vectors : 0;
    for (int i = THREAD; i < zero_vectors; i += THREADS) {
        const real share = reals_of(m, COLUMN_MASK)[i] - *component_at(m, 0, COMPONENT_WEIGHT, i);
        below += share;
        if (m.query->counts && x == 0.0f)
            density += share;
    }

    cell_tails whole;
    whole.below = block_sum(sum_scratch, sum_of_lanes(below)) / m.query->draws;
    whole.above = block_sum(sum_scratch, sum_of_lanes(above)) / m.query->draws;
    whole.density = block_sum(sum_scratch, sum_of_lanes(density)) / m.query->draws;
    return whole;
}

#endif
