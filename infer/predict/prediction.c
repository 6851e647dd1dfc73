/* Makes, packs and frees the arrays of a prediction. A target's arrays are one allocation, which
 * starts with `observed`. */
#include "bnnd/predict.h"

#include "bnnd/util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    double **array;
    size_t per_row;
} array_entry;

typedef struct {
    array_entry items[24];
} array_list;

/* Every array of a target, with its numbers for each row: 0 for one that is not wanted. */
static array_list arrays_of(const bnnd_predict_query *request, bnnd_target_prediction *p) {
    const int classes = p->classes;
    const size_t numeric = classes == 0, samples = request->samples;
    return (array_list){{
        {&p->observed, 1},
        {&p->censoring, p->censored},
        {&p->bound, p->censored},
        {&p->log_density, 1},
        {&p->nonconformity, request->calibration},
        {&p->samples, samples},
        {&p->mean_samples, samples * MAX(classes, 1)},
        {&p->mean, numeric},
        {&p->sd, numeric},
        {&p->sd_epistemic, numeric},
        {&p->sd_aleatoric, numeric},
        {&p->lower, numeric * request->level_count},
        {&p->upper, numeric * request->level_count},
        {&p->quantiles, numeric * request->quantile_count},
        {&p->pit, numeric && request->calibration},
        {&p->crps, request->crps},
        {&p->probability, classes + p->values},
        {&p->label, classes + p->values > 0},
        {&p->entropy, !numeric},
        {&p->mutual_information, !numeric},
        {&p->plausible, request->margins ? classes : 0},
        {&p->probability_lower, request->probability_intervals ? classes + p->values : 0},
        {&p->probability_upper, request->probability_intervals ? classes + p->values : 0},
        {&p->gradient, (size_t)request->gradient.count * bnnd_slope_count(p)},
    }};
}

static size_t width_of(const array_list *arrays) {
    size_t width = 0;
    for (int i = 0; i < COUNT_OF(arrays->items); i++)
        width += arrays->items[i].per_row;
    return width;
}

static bnnd_status make_arrays(const bnnd_predict_query *request, const bnnd_target *target,
                               int64_t rows, bnnd_target_prediction *p, bnnd_error *err) {
    p->classes = target->classes.count;
    p->values = target->values.count;
    p->censored = target->censored;
    const array_list arrays = arrays_of(request, p);

    const size_t total = 1 + width_of(&arrays) * rows;
    double *next = malloc(total * sizeof *next);
    if (!next)
        return FAIL_MEMORY(err);
    for (size_t i = 0; i < total; i++)
        next[i] = NAN;

    for (int i = 0; i < COUNT_OF(arrays.items); i++) {
        *arrays.items[i].array = arrays.items[i].per_row ? next : NULL;
        next += arrays.items[i].per_row * rows;
    }
    return BNND_OK;
}

bnnd_status bnnd_prediction_make(const bnnd_target *targets, int target_count,
                                 const bnnd_predict_query *request, int64_t rows,
                                 bnnd_prediction *out, bnnd_error *err) {
    *out = (bnnd_prediction){.rows = rows, .request = *request, .target_count = target_count};
    out->targets = calloc(target_count, sizeof *out->targets);
    bnnd_status status = out->targets ? BNND_OK : FAIL_MEMORY(err);
    for (int t = 0; t < target_count && status == BNND_OK; t++)
        status = make_arrays(request, &targets[t], rows, &out->targets[t], err);

    if (status != BNND_OK)
        bnnd_prediction_free(out);
    return status;
}

void bnnd_prediction_free(bnnd_prediction *prediction) {
    for (int t = 0; prediction->targets && t < prediction->target_count; t++)
        free(prediction->targets[t].observed);
    free(prediction->targets);
    *prediction = (bnnd_prediction){0};
}

size_t bnnd_prediction_width(const bnnd_prediction *prediction) {
    size_t width = 0;
    for (int t = 0; t < prediction->target_count; t++) {
        const array_list arrays = arrays_of(&prediction->request, &prediction->targets[t]);
        width += width_of(&arrays);
    }
    return width;
}

/* Copies a row out to `packed`, or, if that is NULL, in from `unpacked`. */
static void copy_row(const bnnd_prediction *prediction, int64_t row, double *packed,
                     const double *unpacked) {
    size_t at = 0;
    for (int t = 0; t < prediction->target_count; t++) {
        const array_list arrays = arrays_of(&prediction->request, &prediction->targets[t]);
        for (int i = 0; i < COUNT_OF(arrays.items); i++) {
            const size_t count = arrays.items[i].per_row;
            if (count == 0)
                continue;
            double *own = *arrays.items[i].array + row * count;
            memcpy(packed ? packed + at : own, packed ? own : unpacked + at, count * sizeof *own);
            at += count;
        }
    }
}

void bnnd_prediction_pack(const bnnd_prediction *prediction, int64_t row, double *out) {
    copy_row(prediction, row, out, NULL);
}

void bnnd_prediction_unpack(bnnd_prediction *prediction, int64_t row, const double *packed) {
    copy_row(prediction, row, NULL, packed);
}
