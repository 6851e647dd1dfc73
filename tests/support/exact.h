/* The numeric likelihoods by their textbook formulas, in long double and however slowly. */
#ifndef BNND_TESTS_EXACT_H
#define BNND_TESTS_EXACT_H

typedef struct {
    int likelihood; /* a lognormal is the normal of its logarithm */
    long double df, location, sigma;
} exact_law;

long double exact_log_density(exact_law law, long double y);
/* P(Y <= y). For counts it adds up the masses, so keep y below some millions. */
long double exact_below(exact_law law, long double y);

#endif
