/* A feature's partial dependence. Every draw averages over the same background rows, so the band is
 * the posterior's alone. */
#include "infer/decide/background.h"
#include "infer/decide/estimate.h"

#include "bnnd/util.h"
#include "infer/statistics/order.h"

#include <stdlib.h>
#include <string.h>

/* In multiply-adds: about half a second of one core. A costlier background is sampled. */
static const double BUDGET = 2e10;
enum { FEWEST_BACKGROUND_ROWS = 32 };

/* ---- The values along the feature ---- */

/* `sorted` holds twice as many items as the feature has levels. */
static int commonest_levels(const bnnd_feature *feature, const bnnd_rows *rows,
                            const double *values, int most, bnnd_keyed *sorted, double *out) {
    const int levels = feature->levels.count, count = MIN(levels, most);
    for (int level = 0; level < levels; level++)
        sorted[level] = (bnnd_keyed){.index = level};
    for (int64_t row = 0; row < rows->count; row++)
        if (values[row * rows->features] >= 0)
            sorted[(int)values[row * rows->features]].key--;

    bnnd_sort_keyed(sorted, sorted + levels, levels);
    for (int i = 0; i < count; i++)
        out[i] = (double)sorted[i].index;
    qsort(out, count, sizeof *out, bnnd_compare_doubles);
    return count;
}

/* Half of the weight is on even spacing and half on the quantiles, so a skewed feature gets points
 * both where its rows are and along its tail. `sorted` holds twice as many items as rows. */
static int points_across(const bnnd_feature *feature, const bnnd_rows *rows, const double *values,
                         int most, bnnd_keyed *sorted, double *out) {
    int64_t count = 0, distinct = 0;
    for (int64_t row = 0; row < rows->count; row++) {
        const double value = values[row * rows->features];
        if (value >= feature->low && value <= feature->high)
            sorted[count++] = (bnnd_keyed){.key = value};
    }
    bnnd_sort_keyed(sorted, sorted + count, count);

    bool whole = count > 0;
    for (int64_t i = 0; i < count; i++) {
        whole &= sorted[i].key == floor(sorted[i].key);
        if ((i == 0 || sorted[i].key > sorted[i - 1].key) && distinct++ < most)
            out[distinct - 1] = sorted[i].key;
    }
    if (distinct > 1 && distinct <= most && 2 * distinct <= count)
        return (int)distinct;

    int points = 0;
    for (int i = 0; i < most; i++) {
        const double share = i / (most - 1.0);
        const double even = feature->low * (1 - share) + feature->high * share;
        const bool is_inner = count > 0 && i > 0 && i + 1 < most;
        const double quantile =
            is_inner ? sorted[(int64_t)(share * (double)(count - 1))].key : even;
        const double value = i % 2 ? quantile : even;
        out[i] = whole ? round(value) : value;
    }
    qsort(out, most, sizeof *out, bnnd_compare_doubles);
    for (int i = 0; i < most; i++)
        if (points == 0 || out[i] > out[points - 1])
            out[points++] = out[i];
    return points;
}

int bnnd_effect_values(const bnnd_encoding *encoding, int feature, const bnnd_rows *background,
                       int most, double *out) {
    const bnnd_feature *own = &encoding->features[feature];
    bnnd_keyed *sorted = malloc(2 * sizeof *sorted * MAX(background->count, own->levels.count));
    if (!sorted)
        return -1;
    const int count = (own->type == BNND_COLUMN_CATEGORY ? commonest_levels : points_across)(
        own, background, background->values + feature, most, sorted, out);
    free(sorted);
    return count;
}

/* ---- The averages ---- */

typedef struct {
    const bnnd_surface *surface;
    bnnd_rows background;
    int batch, draws;
    double *outcomes; /* [batch][outcome][draw] */
    double *averages; /* [outcome][draw] */
} averager;

static bnnd_status average_background(const averager *a, bnnd_error *err) {
    const size_t width = (size_t)a->surface->outcome_count * a->draws;
    memset(a->averages, 0, sizeof *a->averages * width);
    for (int64_t first = 0; first < a->background.count; first += a->batch) {
        const bnnd_rows some =
            bnnd_rows_view(&a->background, first, MIN(a->batch, a->background.count - first));
        TRY(bnnd_predict_outcomes(a->surface, &some, a->outcomes, NULL, err));
        for (int64_t row = 0; row < some.count; row++)
            for (size_t i = 0; i < width; i++)
                a->averages[i] += some.weight[row] * a->outcomes[row * width + i];
    }
    return BNND_OK;
}

static bnnd_status choose_background(averager *a, const bnnd_rows *background, int values,
                                     bnnd_error *err) {
    const double affordable = fmax(BUDGET / values / row_cost(a->surface), FEWEST_BACKGROUND_ROWS);
    if (is_additive(a->surface) || (double)background->count <= affordable)
        return background_whole(a->surface, background, &a->background, err);

    bnnd_rows sample;
    bnnd_status status = background_sample(background, (int)affordable, &sample, err);
    if (status == BNND_OK)
        status = background_whole(a->surface, &sample, &a->background, err);
    bnnd_rows_free(&sample);
    return status;
}

static bnnd_status follow_feature(averager *a, const bnnd_effect_query *query, bnnd_estimate *out,
                                  bnnd_error *err) {
    for (int v = 0; v < query->count; v++) {
        for (int64_t row = 0; row < a->background.count; row++)
            bnnd_set_feature(a->surface->encoding, query->feature, query->values[v], &a->background,
                             row);
        TRY(average_background(a, err));
        for (int o = 0; o < a->surface->outcome_count; o++)
            *out++ = estimate_of(a->averages + (size_t)o * a->draws, a->draws, query->level);
    }
    return BNND_OK;
}

bnnd_status bnnd_effect(const bnnd_surface *surface, const bnnd_rows *background,
                        const bnnd_effect_query *query, bnnd_estimate *out, bnnd_error *err) {
    averager a = {.surface = surface,
                  .batch = batch_rows(surface),
                  .draws = bnnd_predictor_draws(surface->predictor)};
    const size_t width = (size_t)surface->outcome_count * a.draws;
    a.outcomes = malloc(sizeof *a.outcomes * width * a.batch);
    a.averages = malloc(sizeof *a.averages * width);

    bnnd_status status = a.outcomes && a.averages
                             ? choose_background(&a, background, query->count, err)
                             : FAIL_MEMORY(err);
    if (status == BNND_OK)
        status = follow_feature(&a, query, out, err);

    bnnd_rows_free(&a.background);
    free(a.outcomes);
    free(a.averages);
    return status;
}
