/* A sampler cannot follow the noise down to zero, because the posterior grows ever stiffer. So the
 * draws miss exact rows by a few percent of the target's sd, and hide any smaller improvement.
 *
 * An ensemble square-root filter (Whitaker and Hamill 2002) observes those rows once more, with the
 * noise that has the highest marginal likelihood. Noisy rows would count twice, so it applies only
 * if that noise is far below the fit's. */
#include "infer/decide/interpolation.h"

#include "bnnd/util.h"
#include "infer/statistics/vectors.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_ROWS = 128, DRAWS_FOR_A_ROW = 6 };

/* The sds that are tried, as shares of the fit's own noise. Those from EXACT_SHARE up are noise. */
static const double NOISE_SHARES[] = {1, 0.5, 0.25, 0.1, 0.03, 0.01}, EXACT_SHARE = 0.5;

void interpolate(const interpolation *p, double *outcomes) {
    for (size_t at = 0; at < (size_t)p->rows * p->draws; at += p->draws)
        add_scaled(outcomes, dot(outcomes, p->directions + at, p->draws), p->corrections + at,
                   p->draws);
}

/* Returns the log density of `value`, given the rows before it, up to a constant. */
static double observe(interpolation *p, const double *outcomes, double value, double noise) {
    double *direction = p->directions + (size_t)p->rows * p->draws;
    double *correction = p->corrections + (size_t)p->rows * p->draws;
    memcpy(direction, outcomes, sizeof *direction * p->draws);
    interpolate(p, direction);
    p->rows++;

    const double mean = mean_of(direction, p->draws), innovation = value - mean;
    for (int d = 0; d < p->draws; d++)
        direction[d] -= mean;
    const double variance = dot(direction, direction, p->draws) / p->draws + noise;
    const double damping = 1 / (1 + sqrt(noise / variance));
    for (int d = 0; d < p->draws; d++)
        correction[d] = (innovation - damping * direction[d]) / (variance * p->draws);
    return -0.5 * (log(variance) + innovation * innovation / variance);
}

/* The fitted rows, in the user's units. */
typedef struct {
    int count;
    double *outcomes;       /* [row][draw] */
    double *noise, *values; /* [row]: the fit's variance, and the target */
} observations;

static double observe_all(interpolation *p, const observations *o, double noise_share) {
    double log_likelihood = 0;
    p->rows = 0;
    for (int row = 0; row < o->count; row++)
        log_likelihood += observe(p, o->outcomes + (size_t)row * p->draws, o->values[row],
                                  noise_share * noise_share * o->noise[row]);
    return log_likelihood;
}

/* A target that is unknown makes every likelihood NaN, so nothing is observed. */
static void observe_if_exact(interpolation *p, const observations *o) {
    double best = -INFINITY, chosen = 1;
    for (int i = 0; i < COUNT_OF(NOISE_SHARES); i++) {
        const double own = observe_all(p, o, NOISE_SHARES[i]);
        chosen = own > best ? NOISE_SHARES[i] : chosen;
        best = fmax(best, own);
    }

    p->rows = 0;
    if (chosen < EXACT_SHARE)
        observe_all(p, o, chosen);
}

static bnnd_status gather(const bnnd_surface *surface, const bnnd_rows *fitted,
                          const observations *out, bnnd_error *err) {
    const int t = surface->outcomes[0].target;
    const bnnd_target *target = &surface->encoding->targets[t];
    for (int row = 0; row < out->count; row++)
        out->values[row] = target->center + target->scale * fitted->y[row * fitted->targets + t];
    return bnnd_predict_outcomes(surface, fitted, out->outcomes, out->noise, err);
}

bnnd_status interpolation_open(const bnnd_surface *surface, const bnnd_rows *fitted,
                               interpolation *out, bnnd_error *err) {
    const bnnd_data_shape *shape = &surface->encoding->shape;
    *out = (interpolation){.draws = bnnd_predictor_draws(surface->predictor)};
    if (shape->target_kind != BNND_TARGET_REAL || shape->censored || fitted->count == 0 ||
        fitted->count > MIN(MOST_ROWS, out->draws / DRAWS_FOR_A_ROW))
        return BNND_OK;

    const size_t bytes = sizeof(double) * fitted->count * out->draws;
    double noise[MOST_ROWS], values[MOST_ROWS];
    const observations o = {(int)fitted->count, malloc(bytes), noise, values};
    out->directions = malloc(bytes);
    out->corrections = malloc(bytes);
    const bnnd_status status = o.outcomes && out->directions && out->corrections
                                   ? gather(surface, fitted, &o, err)
                                   : FAIL_MEMORY(err);
    if (status == BNND_OK)
        observe_if_exact(out, &o);
    free(o.outcomes);
    return status;
}

void interpolation_close(interpolation *p) {
    free(p->directions);
    free(p->corrections);
}
