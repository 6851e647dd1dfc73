/* A cell's predictive mixture, as the kernels of prediction see it. On the CPU, `real` is a vector
 * of draws. */
#ifndef BNND_INFER_KERNELS_MIXTURE_H
#define BNND_INFER_KERNELS_MIXTURE_H

#include "device/dialect.h"

#if defined(BNND_SIMD_NAME) && !defined(ONE_DRAW_AT_A_TIME)
#define REAL_IS_VECTOR
#endif
#define ROW_SPACE GLOBAL

#include "infer/kernels/query.h"
#include "models/kernels/predictive.h"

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
    const mixture m = {query, mixtures + index * query->columns * query->stride,
                       answers + index * query->width, cells[index]};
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
    for (int lane = 0; lane < LANES; lane++) sum += x[lane];
    return sum;
#else
    return x;
#endif
}

/* Copies one of the network's outputs for a row into a column, and adds `shift`. */
DEVICE void gather_output(mixture m, GLOBAL const float *outputs, int row, int output, float shift,
                          int column) {
    const int draws = m.query->draws;
    const long apart = (long)m.query->network.outputs * BNND_TILE_ROWS;
    GLOBAL const float *first = outputs + row / BNND_TILE_ROWS * apart * draws +
                                output * BNND_TILE_ROWS + row % BNND_TILE_ROWS;
    GLOBAL float *to = floats_of(m, column);
    for (int d = THREAD; d < m.query->stride; d += THREADS)
        to[d] = first[(d < draws ? d : draws - 1) * apart] + shift;
}

DEVICE void mark_shares(mixture m) {
    GLOBAL float *share = floats_of(m, COLUMN_SHARE);
    const int draws = m.query->draws, stride = m.query->stride;
    FOR_EACH (d, stride) share[d] = d < draws ? 1.0f : 0.0f;
}

/* ---- Over all the draws. The whole block calls each of these. ---- */

DEVICE double column_mean(LOCAL double *team, mixture m, int column) {
    GLOBAL const float *values = floats_of(m, column);
    const int draws = m.query->draws;
    double sum = 0.0;
    FOR_EACH_SUM (d, draws, sum) sum += values[d];
    return block_sum(team, sum) / draws;
}

DEVICE double column_mean_square(LOCAL double *team, mixture m, int column, double center) {
    GLOBAL const float *values = floats_of(m, column);
    const int draws = m.query->draws;
    double sum = 0.0;
    FOR_EACH_SUM (d, draws, sum) sum += (values[d] - center) * (values[d] - center);
    return block_sum(team, sum) / draws;
}

/* `shared` has a real for each thread. */
DEVICE float column_max(LOCAL float *shared, mixture m, int column) {
    real mine = splat(-INFINITY);
    FOR_DRAWS(i, m) mine = at_least(mine, reals_of(m, column)[i]);
    BARRIER();
    ((LOCAL real *)shared)[THREAD] = mine;
    BARRIER();
    float most = shared[0];
    for (int i = 1; i < THREADS * LANES; i++) most = shared[i] > most ? shared[i] : most;
    return most;
}

DEVICE double mixture_log_density(LOCAL double *team, LOCAL float *shared, mixture m) {
    const float top = column_max(shared, m, COLUMN_LOG_LIKELIHOOD);
    real sum = splat(0.0f);
    FOR_DRAWS(i, m) {
        const real log_ratio = reals_of(m, COLUMN_LOG_LIKELIHOOD)[i] - top;
        sum += reals_of(m, COLUMN_SHARE)[i] * real_exp(log_ratio);
    }
    return top + log(block_sum(team, sum_of_lanes(sum)) / m.query->draws);
}

typedef struct {
    double below, above, density;
} mixture_tails;

DEVICE spread spread_at(mixture m, int i) {
    const spread s = {reals_of(m, COLUMN_SIGMA)[i], reals_of(m, COLUMN_INVERSE_SIGMA)[i],
                      splat(0.0f)};
    return s;
}

/* P(Y <= x), P(Y > x) and the density at x. All three are 0 unless `wanted`, which spares the work
 * and still lets every thread reach the barriers. */
DEVICE mixture_tails tails_at(LOCAL double *team, mixture m, float x, int wanted) {
    const int vectors = wanted ? m.query->stride / LANES : 0;
    real below = splat(0.0f), above = below, density = below;
    for (int i = THREAD; i < vectors; i += THREADS) {
        const real share = reals_of(m, COLUMN_SHARE)[i];
        const tails one = likelihood_tails(&m.query->network, &m.query->tail, splat(x),
                                           reals_of(m, COLUMN_LOCATION)[i], spread_at(m, i));
        below += share * one.below;
        above += share * one.above;
        density += share * one.density;
    }
    mixture_tails whole;
    whole.below = block_sum(team, sum_of_lanes(below)) / m.query->draws;
    whole.above = block_sum(team, sum_of_lanes(above)) / m.query->draws;
    whole.density = block_sum(team, sum_of_lanes(density)) / m.query->draws;
    return whole;
}

#endif
