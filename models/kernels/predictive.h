/* What prediction asks of a numeric likelihood beside its density, under one draw. Those of
 * classes never come here.
 *
 * A kernel first defines ROW_SPACE, as for likelihood.h. */
#ifndef BNND_MODELS_KERNELS_PREDICTIVE_H
#define BNND_MODELS_KERNELS_PREDICTIVE_H

#include "models/kernels/likelihood.h"

/* An encoded value beyond this counts as infinite. */
#define FARTHEST 1e30f

/* `scale` is the encoding's. */
DEVICE moments likelihood_moments(GLOBAL const bnnd_network *network, float scale, real location,
                                  spread s) {
    switch ((bnnd_likelihood)network->likelihood) {
    case BNND_STUDENT_T: return student_t_moments(network->df, location, s);
    case BNND_LOGNORMAL: return lognormal_moments(scale, location, s);
    case BNND_POISSON: return poisson_moments(location);
    case BNND_NEGATIVE_BINOMIAL: return negative_binomial_moments(location, s);
    case BNND_BERNOULLI:
    case BNND_CATEGORICAL:
    case BNND_NORMAL: break;
    }
    return normal_moments(location, s);
}

DEVICE tails likelihood_tails(GLOBAL const bnnd_network *network, GLOBAL const student_tail *tail,
                              real y, real location, spread s) {
    switch ((bnnd_likelihood)network->likelihood) {
    case BNND_STUDENT_T: return student_t_tails(network, tail, y, location, s);
    case BNND_POISSON: return poisson_tails(y, location);
    case BNND_NEGATIVE_BINOMIAL: return negative_binomial_tails(y, location, s);
    case BNND_BERNOULLI:
    case BNND_CATEGORICAL:
    case BNND_LOGNORMAL:
    case BNND_NORMAL: break;
    }
    return normal_tails(y, location, s);
}

/* From two standard normals, the noise of a continuous likelihood in units of sigma. Counts are
 * sampled through their tails. */
DEVICE real likelihood_noise(GLOBAL const bnnd_network *network, real first, real second) {
    switch ((bnnd_likelihood)network->likelihood) {
    case BNND_STUDENT_T: return student_t_noise(network->df, first, second);
    case BNND_BERNOULLI:
    case BNND_CATEGORICAL:
    case BNND_POISSON:
    case BNND_NEGATIVE_BINOMIAL:
    case BNND_LOGNORMAL:
    case BNND_NORMAL: break;
    }
    return first;
}

#endif
