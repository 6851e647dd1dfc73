/* From the network's outputs for a row to its log likelihood and the derivatives of that.
 *
 * A kernel first defines ROW_SPACE as GLOBAL or LOCAL, for where it keeps outputs and sigmas. */
#ifndef BNND_MODELS_KERNELS_LIKELIHOOD_H
#define BNND_MODELS_KERNELS_LIKELIHOOD_H

#include "models/kernels/likelihoods/bernoulli.h"
#include "models/kernels/likelihoods/categorical.h"
#include "models/kernels/likelihoods/lognormal.h"
#include "models/kernels/likelihoods/negative_binomial.h"
#include "models/kernels/likelihoods/normal.h"
#include "models/kernels/likelihoods/poisson.h"
#include "models/kernels/likelihoods/student_t.h"
#include "models/kernels/sigma.h"

/* For every likelihood with one location for a target, which is all but the categorical. */
DEVICE term likelihood_term(GLOBAL const bnnd_network *network, real y, real location, spread s) {
    switch ((bnnd_likelihood)network->likelihood) {
    case BNND_STUDENT_T: return student_t_term(network->df, network->log_constant, y, location, s);
    case BNND_LOGNORMAL: return lognormal_term(y, location, s);
    case BNND_BERNOULLI: return bernoulli_term(y, location);
    case BNND_POISSON: return poisson_term(y, location);
    case BNND_NEGATIVE_BINOMIAL: return negative_binomial_term(y, location, s);
    case BNND_CATEGORICAL:
    case BNND_NORMAL: break;
    }
    return normal_term(y, location, s);
}

/* Works out each constant sigma once, for all of a block's rows. A barrier must follow. */
DEVICE void prepare_sigmas(GLOBAL const problem_info *problem, GLOBAL const slot_info *slot,
                           GLOBAL const float *position, ROW_SPACE float *sigmas) {
    GLOBAL const bnnd_network *network = &problem->network;
    const int known =
        network->sigma_source == BNND_SIGMA_CONSTANT && problem->objective != BNND_ROUGH_FIT;
    for (int t = THREAD; t < network->targets; t += THREADS) {
        const spread s = spread_of(
            known ? map_sigma(problem->objective, slot, splat(position[network->weights + t])).sigma
                  : splat(1.0f));
        sigmas[SIGMA_FLOATS * t] = first_lane(s.sigma);
        sigmas[SIGMA_FLOATS * t + 1] = first_lane(s.inverse);
        sigmas[SIGMA_FLOATS * t + 2] = first_lane(s.log);
    }
}

/* Returns the weighted log likelihood of a row (of a vector of rows, where `real` is one).
 *
 * `row` points at it in the first column of its tile. `outputs` holds the network's outputs,
 * `apart` reals from one to the next; they are replaced by the derivatives, and followed by the
 * problem's noise rows. */
DEVICE real row_likelihood(GLOBAL const problem_info *problem, GLOBAL const real *row,
                           ROW_SPACE const float *sigmas, ROW_SPACE real *outputs, int apart) {
    GLOBAL const bnnd_network *network = &problem->network;
    const int column = BNND_TILE_ROWS / LANES, targets = network->targets;
    const int rough = problem->objective == BNND_ROUGH_FIT;
    const int varies = network->sigma_source == BNND_SIGMA_OUTPUT;
    GLOBAL const real *y = row + network->inputs * column;
    const real weight = y[targets * column];
    if (network->likelihood == BNND_CATEGORICAL) /* which has one target */
        return categorical_row(*y, weight, outputs, apart, network->outputs);

    real sum = splat(0.0f);
    for (int t = 0; t < targets; t++) {
        real location = outputs[t * apart];
        if (network->has_offset) location += y[(targets + 1 + t) * column];
        spread s = {splat(sigmas[SIGMA_FLOATS * t]), splat(sigmas[SIGMA_FLOATS * t + 1]),
                    splat(sigmas[SIGMA_FLOATS * t + 2])};
        real above_floor = splat(0.0f);
        if (varies && !rough) {
            above_floor = real_exp(outputs[(targets + t) * apart]);
            s = spread_of(BNND_SIGMA_FLOOR + above_floor);
        }
        const int squared_error = rough && problem->noise_rows > 0;
        const term found = squared_error ? normal_term(y[t * column], location, s)
                                         : likelihood_term(network, y[t * column], location, s);
        sum += found.value;
        outputs[t * apart] = weighted(weight, found.d_location);
        if (varies)
            outputs[(targets + t) * apart] =
                weighted(weight, found.d_log_sigma * above_floor * s.inverse);
        if (problem->noise_rows > 0)
            outputs[(network->outputs + t) * apart] = weighted(
                weight, squared_error ? found.d_location * found.d_location : found.d_log_sigma);
    }
    return weighted(weight, sum);
}

#endif
