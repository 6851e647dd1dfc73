/* The Student-t likelihood, with fixed degrees of freedom. */
#ifndef BNND_MODELS_KERNELS_LIKELIHOODS_STUDENT_T_H
#define BNND_MODELS_KERNELS_LIKELIHOODS_STUDENT_T_H

#include "models/kernels/likelihoods/student_tail.h"
#include "models/kernels/likelihoods/term.h"

DEVICE term student_t_term(float df, float log_constant, real y, real location, spread s) {
    const real z = (y - location) * s.inverse;
    const real pull = (df + 1.0f) * z / (df + z * z);
    const real value = log_constant - s.log - 0.5f * (df + 1.0f) * real_log1p(z * z * (1.0f / df));
    const term t = {value, pull * s.inverse, pull * z - 1.0f};
    return t;
}

/* With df <= 1 there is no mean, and the centre of symmetry stands in for it. */
DEVICE moments student_t_moments(float df, real location, spread s) {
    const moments m = {location, s.sigma * (df > 2.0f ? sqrtf(df / (df - 2.0f)) : INFINITY)};
    return m;
}

DEVICE tails student_t_tails(GLOBAL const bnnd_network *network, GLOBAL const student_tail *tail,
                             real y, real location, spread s) {
    const float df = network->df;
    const real z = (y - location) * s.inverse, t = at_most(real_abs(z), splat(1e17f));
    const real rise = t * t * (1.0f / df), u = tail->reach / (tail->reach + t), v = 2.0f * u - 1.0f;
    const real height = real_exp(network->log_constant - 0.5f * (df - 1.0f) * real_log1p(rise));
    real even = splat(0.0f), odd = even;
    UNROLL
    for (int i = STUDENT_TAIL_TERMS - 2; i >= 0; i -= 2) {
        even = even * (v * v) + tail->coefficients[i];
        odd = odd * (v * v) + tail->coefficients[i + 1];
    }
    return tails_from(z < 0.0f, height * u * (even + v * odd), height * s.inverse / (1.0f + rise));
}

/* Bailey's polar method (1994), with the angle and the radius of a pair of normals. */
DEVICE real student_t_noise(float df, real first, real second) {
    const real squared = first * first + second * second;
    return first * real_sqrt(df * real_expm1(squared / df)) / real_sqrt(squared);
}

#endif
