/* The normal likelihood. */
#ifndef BNND_MODELS_KERNELS_LIKELIHOODS_NORMAL_H
#define BNND_MODELS_KERNELS_LIKELIHOODS_NORMAL_H

#include "models/kernels/likelihoods/term.h"

DEVICE term normal_term(real y, real location, spread s) {
    const real z = (y - location) * s.inverse;
    const term t = {-0.5f * z * z - s.log - LOG_SQRT_TWO_PI, z * s.inverse, z * z - 1.0f};
    return t;
}

DEVICE moments normal_moments(real location, spread s) {
    const moments m = {location, s.sigma};
    return m;
}

DEVICE tails normal_tails(real y, real location, spread s) {
    const real z = (y - location) * s.inverse, lower = -real_abs(z);
    return tails_from(z < 0.0f, normal_cdf(lower), normal_pdf(lower) * s.inverse);
}

#endif
