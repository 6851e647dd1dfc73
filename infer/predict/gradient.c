/* The slopes of a prediction along its numeric features, by central differences on the device. They
 * therefore pass through all that the prediction does: the encoding, any network, and the
 * likelihood's mean within its bounds. */
#include "infer/predict/predictor.h"

#include "bnnd/util.h"

#include <math.h>
#include <stdlib.h>

/* The step, as a share of the distance over which a feature's inputs bend. It balances the error of
 * the curvature against that of float rounding, each about 1e-4 of a typical slope. */
static const double STEP_SHARE = 2e-3;
/* The step is at least this share of an input, or rounding the input would swallow it. */
static const double LEAST_STEP_SHARE = 1e-4;

enum { BATCH_FLOATS = 1 << 20, MOST_BATCH_ROWS = 4096 };

static double step_at(const bnnd_encoding *encoding, const bnnd_feature *feature, double value) {
    const bnnd_input *inputs = encoding->inputs + feature->first_input;
    double scale = feature->high > feature->low ? (feature->high - feature->low) / 4 : 1;
    for (const bnnd_input *input = inputs; input < inputs + feature->input_count; input++) {
        const double past = value - input->origin;
        if (input->kind == BNND_INPUT_LOG)
            scale = fmin(scale, hypot(input->width, past));
        if (input->kind == BNND_INPUT_RAMP && past >= 0 && past <= input->width)
            scale = fmin(scale, input->width);
    }
    const double beyond = fmax(feature->low - value, value - feature->high);
    return fmax(STEP_SHARE * scale, LEAST_STEP_SHARE * beyond);
}

/* One feature of a run of rows. Row i is moved down in row 2i of `moved`, and up in the next. */
typedef struct {
    bnnd_predictor *predictor;
    bnnd_prediction *prediction;
    bnnd_rows moved;
    int64_t first; /* the prediction's row for the first of the run */
    int listed;    /* the feature's place in the request */
    int feature;   /* its index in the encoding, or -1 */
} differences;

static double step_taken(const differences *d, int64_t row) {
    if (d->feature < 0)
        return 1;
    const double *down = d->moved.values + row * 2 * d->moved.features + d->feature;
    return down[d->moved.features] - *down;
}

/* Rows are answered in order, so the row that was moved down comes first. */
static void store_difference(void *context, const answered_cell *answered) {
    const differences *d = context;
    const bnnd_target_prediction *p = &d->prediction->targets[answered->target];
    const int count = bnnd_slope_count(p), features = d->prediction->request.gradient.count;
    const int64_t row = answered->row / 2;
    double *slopes = p->gradient + ((d->first + row) * features + d->listed) * count;

    for (int i = 0; i < count; i++) {
        const double value = p->classes
                                 ? answered->answer[ANSWER_LIST + p->classes - count + i]
                                 : answered->answer[ANSWER_MEAN] *
                                       unit_of_moments(d->predictor->posterior, answered->target);
        slopes[i] = answered->row % 2 ? (value - slopes[i]) / step_taken(d, row) : value;
    }
}

static bnnd_status differentiate(differences *d, const bnnd_rows *rows, bnnd_error *err) {
    const bnnd_predict_query *request = &d->prediction->request;
    const bnnd_encoding *encoding = request->encoding;
    for (int64_t i = 0; i < 2 * rows->count; i++) {
        bnnd_rows_copy_inputs(&d->moved, i, rows, i / 2);
        if (d->feature < 0)
            continue;
        const double value = rows->values[i / 2 * rows->features + d->feature];
        const double step = step_at(encoding, &encoding->features[d->feature], value);
        bnnd_set_feature(encoding, d->feature, i % 2 ? value + step : value - step, &d->moved, i);
    }

    const bnnd_rows moved = bnnd_rows_view(&d->moved, 0, 2 * rows->count);
    predict_query query = {.info = d->predictor->posterior->base_query,
                           .request = request,
                           .store = store_difference,
                           .context = d};
    return query_run(d->predictor, &moved, &query, err);
}

bnnd_status predict_gradient(bnnd_predictor *predictor, const bnnd_rows *rows,
                             bnnd_prediction *prediction, int64_t first, bnnd_error *err) {
    const bnnd_predict_query *request = &prediction->request;
    if (request->gradient.count == 0 || rows->count == 0)
        return BNND_OK;

    const int64_t batch = MIN(rows->count, CLAMP(BATCH_FLOATS / rows->inputs, 1, MOST_BATCH_ROWS));
    differences d = {.predictor = predictor, .prediction = prediction};
    bnnd_status status = bnnd_rows_for_values(request->encoding, 2 * batch, &d.moved, err);
    for (d.listed = 0; d.listed < request->gradient.count; d.listed++) {
        d.feature = bnnd_feature_index(request->encoding, request->gradient.items[d.listed]);
        for (int64_t row = 0; row < rows->count && status == BNND_OK; row += batch) {
            const bnnd_rows some = bnnd_rows_view(rows, row, MIN(batch, rows->count - row));
            d.first = first + row;
            status = differentiate(&d, &some, err);
        }
    }

    bnnd_rows_free(&d.moved);
    return status;
}
