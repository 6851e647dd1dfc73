/* The Student-t likelihood, with fixed degrees of freedom. */
#ifndef BNND_MODELS_KERNELS_LIKELIHOODS_STUDENT_T_H
#define BNND_MODELS_KERNELS_LIKELIHOODS_STUDENT_T_H

#include "models/kernels/likelihoods/term.h"

DEVICE term student_t_term(float df, float log_constant, real y, real location, spread s) {
    const real z = (y - location) * s.inverse;
    const real pull = (df + 1.0f) * z / (df + z * z);
    const real value = log_constant - s.log - 0.5f * (df + 1.0f) * real_log1p(z * z * (1.0f / df));
    const term t = {value, pull * s.inverse, pull * z - 1.0f};
    return t;
}

#endif
