/* What a likelihood is given for one target of one row, and what it gives back. */
#ifndef BNND_MODELS_KERNELS_LIKELIHOODS_TERM_H
#define BNND_MODELS_KERNELS_LIKELIHOODS_TERM_H

#include "bnnd/network.h"
#include "models/kernels/real.h"

typedef struct {
    real sigma, inverse, log;
} spread;

typedef struct {
    real value; /* the log density, with all its constants */
    real d_location, d_log_sigma;
} term;

typedef struct {
    real mean, sd;
} moments;

/* P(Y <= y) and P(Y > y), each accurate where it is small, and the density or mass at y. */
typedef struct {
    real below, above, density;
} tails;

DEVICE spread spread_of(real sigma) {
    const spread s = {sigma, 1.0f / sigma, real_log(sigma)};
    return s;
}

/* `tail` is the lower one where `is_below`, and else the upper one. */
DEVICE tails tails_from(real_int is_below, real tail, real density) {
    const tails t = {pick(is_below, tail, 1.0f - tail), pick(is_below, 1.0f - tail, tail), density};
    return t;
}

/* For moments, where real_exp's ceiling would pass for an answer. */
DEVICE real exp_or_infinity(real x) {
    return pick(x > 88.0f, splat(INFINITY), real_exp(x));
}

/* A row of weight 0 counts for nothing, even where its density is not finite. */
DEVICE real weighted(real weight, real x) {
    return pick(weight > 0.0f, weight * x, splat(0.0f));
}

#endif
