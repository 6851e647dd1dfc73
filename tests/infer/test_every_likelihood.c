/* Each numeric likelihood's slopes, tails, moments and samples must follow from its own density.
 * The tests walk the table, so a new row needs nothing here. */
#define ROW_SPACE
#include "models/kernels/predictive.h"

#include "infer/predict/predictor.h"
#include "models/kernels/random.h"
#include "models/priors.h"

#include <criterion/criterion.h>

TestSuite(every_likelihood, .timeout = 20);

static const float DF = 7, LOCATION = 1.3f, SIGMA = 0.4f, NUDGE = 0.01f;

typedef struct {
    const char *name;
    bnnd_target_kind kind;
    bnnd_network network;
    student_tail tail;
} law;

static term term_at(const law *l, float y, float location, float sigma) {
    return likelihood_term(&l->network, y, location, spread_of(sigma));
}

static double below(const law *l, float y) {
    return likelihood_tails(&l->network, &l->tail, y, LOCATION, spread_of(SIGMA)).below;
}

/* Of the encoded target. */
static double density(const law *l, float y) {
    const double jacobian = l->kind == BNND_TARGET_POSITIVE ? y : 0;
    return exp(term_at(l, y, LOCATION, SIGMA).value + jacobian);
}

static void for_each_law(void (*check)(const law *l)) {
    for (int i = 0; i < BNND_LIKELIHOODS; i++) {
        const law l = {
            bnnd_likelihoods[i].name,
            bnnd_likelihoods[i].target,
            {.likelihood = i, .df = DF, .log_constant = (float)student_t_log_constant(DF)},
            student_tail_fit(DF)};
        if (l.kind != BNND_TARGET_CLASS) check(&l);
    }
}

#define EXPECT_NEAR(l, found, expected, tolerance) \
    cr_expect(fabs((found) - (expected)) <= (tolerance), "%s: %s is %g, not %g", (l)->name, \
              #found, (double)(found), (double)(expected))

static void check_slopes(const law *l) {
    for (int i = 0; i < 4; i++) {
        const float y = (float)i, wider = expf(NUDGE);
        const term found = term_at(l, y, LOCATION, SIGMA);
        const double moved = term_at(l, y, LOCATION + NUDGE, SIGMA).value -
                             term_at(l, y, LOCATION - NUDGE, SIGMA).value;
        const double widened = term_at(l, y, LOCATION, SIGMA * wider).value -
                               term_at(l, y, LOCATION, SIGMA / wider).value;
        EXPECT_NEAR(l, found.d_location, moved / (2 * NUDGE), 3e-3);
        EXPECT_NEAR(l, found.d_log_sigma, widened / (2 * NUDGE), 3e-3);
    }
}

Test(every_likelihood, has_the_slopes_of_its_density) {
    for_each_law(check_slopes);
}

/* A sum over counts, and otherwise the midpoint rule. */
static void check_integrals(const law *l) {
    const bool counts = l->kind == BNND_TARGET_COUNT;
    const float step = counts ? 1 : 1.0f / 256, first = counts ? 0 : -80 + step / 2;
    double total = 0, mean = 0, squares = 0;
    for (int i = 0; first + (float)i * step < 80; i++) {
        const float y = first + (float)i * step, end = counts ? y : y + step / 2;
        const double mass = step * density(l, y);
        const double value = l->kind == BNND_TARGET_POSITIVE ? exp((double)y) : y;
        total += mass, mean += mass * value, squares += mass * value * value;
        if (end != floorf(end) || fabsf(end) > 5) continue;
        const tails at = likelihood_tails(&l->network, &l->tail, end, LOCATION, spread_of(SIGMA));
        EXPECT_NEAR(l, at.below, total, 1e-4);
        EXPECT_NEAR(l, at.above, 1 - total, 1e-4);
        EXPECT_NEAR(l, at.density, density(l, end), 1e-4);
    }
    const moments found = likelihood_moments(&l->network, 1, LOCATION, spread_of(SIGMA));
    EXPECT_NEAR(l, total, 1, 1e-4);
    EXPECT_NEAR(l, found.mean, mean, 1e-3);
    EXPECT_NEAR(l, found.sd, sqrt(squares - mean * mean), 1e-3);
}

Test(every_likelihood, has_the_tails_and_moments_of_its_density) {
    for_each_law(check_integrals);
}

/* How far the share of samples beyond two sigmas lies from the tail there, in standard errors. */
static double tail_error(const law *l, const bnnd_network *sampled) {
    enum { SAMPLES = 100000 };
    double beyond = 0;
    for (int i = 0; i < SAMPLES; i++) {
        const random_bits bits = random_at(random_source_of(0, 0, 0, FOR_PREDICTION), i);
        beyond += likelihood_noise(sampled, normal_from(bits.a), normal_from(bits.b)) < -2;
    }
    const double p = below(l, LOCATION - 2 * SIGMA);
    return (beyond / SAMPLES - p) / sqrt(p * (1 - p) / SAMPLES);
}

static void check_samples(const law *l) {
    if (l->kind == BNND_TARGET_COUNT) return; /* sampled through its tails */
    EXPECT_NEAR(l, tail_error(l, &l->network), 0, 4);
    if (l->network.likelihood == BNND_STUDENT_T) /* a planted fault: the normal's noise */
        cr_expect_gt(fabs(tail_error(l, &(bnnd_network){.likelihood = BNND_NORMAL})), 4);
}

Test(every_likelihood, is_sampled_with_its_own_tails) {
    for_each_law(check_samples);
}
