/* The Poisson likelihood. The location is the logarithm of the mean. */
#ifndef BNND_MODELS_KERNELS_LIKELIHOODS_POISSON_H
#define BNND_MODELS_KERNELS_LIKELIHOODS_POISSON_H

#include "models/kernels/likelihoods/counts.h"

DEVICE term poisson_term(real y, real location) {
    const real mean = real_exp(location), n = at_least(y, splat(1.0f)), log_n = real_log(n);
    const real positive = -deviance(n, (mean - n) / n, at_most(location, splat(88.0f)) - log_n) -
                          stirling_error(n) - 0.5f * log_n - LOG_SQRT_TWO_PI;
    const term t = {pick(y > 0.0f, positive, -mean), y - mean, splat(0.0f)};
    return t;
}

DEVICE moments poisson_moments(real location) {
    const moments m = {exp_or_infinity(location), exp_or_infinity(0.5f * location)};
    return m;
}

/* Those of a negative binomial that a float cannot tell from this Poisson. */
DEVICE tails poisson_tails(real y, real location) {
    const real mean = count_mean(location), shape = 1e8f * at_most(1.0f + mean, splat(1e29f));
    return count_tails(y, mean, shape, real_exp(poisson_term(y, location).value));
}

#endif
