/* The self-test's check of predictions: every statistic that a query can ask for, computed from
 * synthetic draws. */
#include "infer/selftest/fixture.h"

#include "bnnd/predict.h"
#include "bnnd/util.h"

enum { DRAWS = 70, LEVELS = 2, QUANTILES = 3, SAMPLES = 3 };

/* These allow for more than rounding: a quantile comes from an iterative search, and the CRPS from
 * a sum over a grid. */
static const double TOLERANCE = 1e-4, CRPS_TOLERANCE = 1e-3;

/* One chain of draws, scattered around the fixture's parameters. */
static bnnd_status make_draws(fixture *f, bnnd_draws *out, bnnd_error *err) {
    const int dimension = f->network.dimension;
    *out = (bnnd_draws){.chains = 1,
                        .draws = DRAWS,
                        .dimension = dimension,
                        .records = fixture_alloc(f, DRAWS, bnnd_record_bytes(dimension))};
    if (f->out_of_memory)
        return FAIL_MEMORY(err);

    for (int draw = 0; draw < DRAWS; draw++) {
        float *values = (float *)bnnd_record_values(bnnd_draws_at(out, 0, draw));
        for (int i = 0; i < dimension; i++)
            values[i] = f->parameters[i] + 0.1f * fixture_normal(f);
    }
    return BNND_OK;
}

static bnnd_status predict(const fixture *f, const fixture_side *side, const bnnd_draws *draws,
                           bnnd_prediction *out, bnnd_error *err) {
    static const double levels[LEVELS] = {0.9, 0.5}, quantiles[QUANTILES] = {0.01, 0.4, 0.97};
    const bnnd_predict_query request = {.levels = levels,
                                        .level_count = LEVELS,
                                        .quantiles = quantiles,
                                        .quantile_count = QUANTILES,
                                        .samples = SAMPLES,
                                        .seed = 9,
                                        .calibration = true,
                                        .probability_intervals = true,
                                        .crps = !f->spec->censored}; /* a bound has none */

    const bnnd_target target = fixture_target(f);
    const bnnd_predictor_spec spec = {.network = &f->network,
                                      .targets = &target,
                                      .draws = draws,
                                      .encoding = &(bnnd_encoding){.feature_count = 0}};

    bnnd_predictor *predictor;
    TRY(bnnd_predictor_open(side->stream, &spec, &predictor, err));
    const bnnd_status status = bnnd_predict(predictor, &f->rows[0], &request, out, err);
    bnnd_predictor_close(predictor);
    return status;
}

static bnnd_status compare_predictions(fixture *f, const bnnd_target_prediction *found,
                                       const bnnd_target_prediction *expected, bnnd_error *err) {
    const bool has_crps = !expected->classes || bnnd_likelihoods[f->network.likelihood].ordered;
#define STATISTIC(name, width, tolerance) \
    { "the prediction's " #name, found->name, expected->name, width, tolerance }
    const struct {
        const char *what;
        const double *found, *expected;
        int width;
        double tolerance;
    } statistics[] = {
        STATISTIC(log_density, 1, TOLERANCE),
        STATISTIC(nonconformity, 1, TOLERANCE),
        STATISTIC(samples, SAMPLES, TOLERANCE),
        STATISTIC(mean_samples, SAMPLES * MAX(expected->classes, 1), TOLERANCE),
        STATISTIC(mean, 1, TOLERANCE),
        STATISTIC(sd, 1, TOLERANCE),
        STATISTIC(sd_epistemic, 1, TOLERANCE),
        STATISTIC(lower, LEVELS, TOLERANCE),
        STATISTIC(upper, LEVELS, TOLERANCE),
        STATISTIC(quantiles, QUANTILES, TOLERANCE),
        STATISTIC(pit, 1, TOLERANCE),
        STATISTIC(crps, has_crps, CRPS_TOLERANCE),
        STATISTIC(probability, expected->classes, TOLERANCE),
        STATISTIC(probability_lower, expected->classes, TOLERANCE),
        STATISTIC(probability_upper, expected->classes, TOLERANCE),
        STATISTIC(entropy, 1, TOLERANCE),
        STATISTIC(mutual_information, 1, TOLERANCE),
    };

    for (int k = 0; k < COUNT_OF(statistics); k++)
        for (int i = 0; statistics[k].expected && i < f->rows[0].count * statistics[k].width; i++)
            TRY(fixture_compare(f, statistics[k].what, statistics[k].found[i],
                                statistics[k].expected[i], 1, statistics[k].tolerance, err));
    return BNND_OK;
}

bnnd_status check_prediction(fixture *f, bnnd_error *err) {
    bnnd_draws draws;
    bnnd_prediction found = {0}, expected = {0};
    TRY(make_draws(f, &draws, err));

    bnnd_status status = predict(f, &f->reference, &draws, &expected, err);
    if (status == BNND_OK)
        status = predict(f, &f->tested, &draws, &found, err);
    if (status == BNND_OK)
        status = compare_predictions(f, found.targets, expected.targets, err);

    bnnd_prediction_free(&found);
    bnnd_prediction_free(&expected);
    return status;
}
