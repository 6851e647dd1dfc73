/* The table of likelihoods. Each one's mathematics is a file in models/kernels/likelihoods/.
 *
 * Kernels include this file. Checkpoints depend on the order, so a new row goes last. A switch that
 * must know every likelihood is over bnnd_likelihood and has no default, so that the compiler names
 * each one that lacks the new case. */
#ifndef BNND_LIKELIHOODS_H
#define BNND_LIKELIHOODS_H

// clang-format off
/* The enumerator, and then the members of a bnnd_likelihood_info. */
#define BNND_LIKELIHOOD_ROWS(X) \
    X(BNND_NORMAL, "normal", BNND_TARGET_REAL, true) \
    X(BNND_STUDENT_T, "student_t", BNND_TARGET_REAL, true) \
    X(BNND_LOGNORMAL, "lognormal", BNND_TARGET_POSITIVE, true) \
    X(BNND_BERNOULLI, "bernoulli", BNND_TARGET_CLASS, false) \
    X(BNND_CATEGORICAL, "categorical", BNND_TARGET_CLASS, false) \
    X(BNND_POISSON, "poisson", BNND_TARGET_COUNT, false) \
    X(BNND_NEGATIVE_BINOMIAL, "negative_binomial", BNND_TARGET_COUNT, true)
// clang-format on

#define BNND_ENUMERATOR_(id, ...) id,
#define BNND_PLUS_ONE_(...) +1 // NOLINT(bugprone-macro-parentheses): a term of a sum

typedef enum { BNND_LIKELIHOOD_ROWS(BNND_ENUMERATOR_) } bnnd_likelihood;
enum { BNND_LIKELIHOODS = BNND_LIKELIHOOD_ROWS(BNND_PLUS_ONE_) };

#endif
