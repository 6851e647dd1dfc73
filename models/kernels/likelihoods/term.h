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

DEVICE spread spread_of(real sigma) {
    const spread s = {sigma, 1.0f / sigma, real_log(sigma)};
    return s;
}

#endif
