/* Weighs the draws so that the level of the predictions is as sure as the fitted rows make it.
 *
 * A sampler without an accept step is least exact along the posterior's stiffest direction, which
 * is that level: the mean of the outcome over the fitted rows. Its draws can spread twice as widely
 * there as they should. One row's interval hardly shows it, but a large total's is little else.
 * Under the true posterior, the level's variance is at most that of the mean of the rows' noise. So
 * the draws get the normal weights, about their mean level, that bring its variance down to that.
 */
#include "bnnd/decide.h"

#include "bnnd/util.h"
#include "infer/predict/predictor.h"
#include "infer/statistics/vectors.h"

#include <stdlib.h>

enum { PIECE_CELLS = 1 << 20, BISECTIONS = 40 };
#define LEAST_MEAN_SHARE 0.2 /* so that enough samples stay for an interval */

typedef struct {
    int draws;
    double *levels; /* [outcome][draw] */
    double *noise;  /* [outcome]: a row's mean variance about a draw's outcome */
    double *spread; /* [outcome]: the mean variance of a row's outcome over the draws */
} level_moments;

static bnnd_status measure_levels(const bnnd_surface *surface, const bnnd_rows *rows,
                                  level_moments *m, bnnd_error *err) {
    const int outcomes = surface->outcome_count, draws = m->draws;
    const int64_t at_once = CEIL_DIV(PIECE_CELLS, (int64_t)outcomes * draws);
    double *noise = malloc(sizeof *noise * at_once * outcomes * (1 + draws));
    if (!noise)
        return FAIL_MEMORY(err);
    double *by_draw = noise + at_once * outcomes;

    bnnd_status status = BNND_OK;
    for (int64_t first = 0; first < rows->count && status == BNND_OK; first += at_once) {
        const bnnd_rows some = bnnd_rows_view(rows, first, MIN(at_once, rows->count - first));
        status = bnnd_predict_outcomes(surface, &some, by_draw, noise, err);
        for (int64_t at = 0; status == BNND_OK && at < some.count * outcomes; at++) {
            const int o = (int)(at % outcomes);
            const double *own = by_draw + at * draws, mean = mean_of(own, draws);
            m->noise[o] += noise[at] / (double)rows->count;
            for (int d = 0; d < draws; d++) {
                m->levels[(size_t)o * draws + d] += own[d] / (double)rows->count;
                m->spread[o] += (own[d] - mean) * (own[d] - mean) / draws / (double)rows->count;
            }
        }
    }
    free(noise);
    return status;
}

/* `squares` are the levels' squared distances from their mean, over the variance that is due. */
static bool is_too_wide(const double *squares, int draws, double precision) {
    double shares = 0, weighted = 0;
    for (int d = 0; d < draws; d++) {
        const double share = exp(-0.5 * precision * squares[d]);
        shares += share;
        weighted += share * squares[d];
    }
    return weighted > shares && shares > LEAST_MEAN_SHARE * draws;
}

/* Turns the levels into shares. They are all 1 if the variance is small enough, or unknown. */
static void shares_for(double *levels, int draws, double due_variance) {
    const double mean = mean_of(levels, draws);
    for (int d = 0; d < draws; d++)
        levels[d] = (levels[d] - mean) * (levels[d] - mean) / due_variance;

    double low = 0, high = 1;
    for (int i = 0; i < BISECTIONS; i++) {
        const double middle = (low + high) / 2;
        *(is_too_wide(levels, draws, middle) ? &low : &high) = middle;
    }
    for (int d = 0; d < draws; d++)
        levels[d] = low > 0 ? exp(-0.5 * low * levels[d]) : 1;
}

bnnd_status bnnd_totals_weigh(bnnd_totals *totals, const bnnd_surface *surface,
                              const bnnd_rows *background, int64_t fitted_rows, uint64_t seed,
                              bnnd_error *err) {
    const int outcomes = surface->outcome_count, draws = bnnd_predictor_draws(surface->predictor);
    double *block = calloc((size_t)outcomes * (draws + 2), sizeof *block);
    totals->shares = malloc(sizeof *totals->shares * outcomes * totals->samples);
    if (!block || !totals->shares) {
        free(block);
        return FAIL_MEMORY(err);
    }

    level_moments m = {draws, block + 2 * (size_t)outcomes, block, block + outcomes};
    const bnnd_status status = measure_levels(surface, background, &m, err);
    query_info order = {.draws = draws};
    order_draws(seed, &order);

    /* A level that is measured on only some of the rows varies more. */
    const double unmeasured = fmax(1 / (double)background->count - 1 / (double)fitted_rows, 0);
    for (int o = 0; status == BNND_OK && o < outcomes; o++) {
        double *own = m.levels + (size_t)o * draws;
        shares_for(own, draws, m.noise[o] / (double)fitted_rows + m.spread[o] * unmeasured);
        for (int64_t s = 0; s < totals->samples; s++)
            totals->shares[(size_t)o * totals->samples + s] =
                own[(order.first_draw + s * order.draw_step) % draws];
    }
    free(block);
    return status;
}
