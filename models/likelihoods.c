/* The table of likelihoods. Each one's mathematics is a file in kernels/likelihoods/. */
#include "bnnd/model.h"

const bnnd_likelihood_info bnnd_likelihoods[BNND_LIKELIHOODS] = {
    [BNND_NORMAL] = {"normal", BNND_TARGET_REAL, true},
    [BNND_STUDENT_T] = {"student_t", BNND_TARGET_REAL, true},
    [BNND_LOGNORMAL] = {"lognormal", BNND_TARGET_POSITIVE, true},
    [BNND_BERNOULLI] = {"bernoulli", BNND_TARGET_CLASS, false},
    [BNND_CATEGORICAL] = {"categorical", BNND_TARGET_CLASS, false},
    [BNND_POISSON] = {"poisson", BNND_TARGET_COUNT, false},
    [BNND_NEGATIVE_BINOMIAL] = {"negative_binomial", BNND_TARGET_COUNT, true},
};
