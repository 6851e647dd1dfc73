/* A feature's relevance is the log density that held-out rows lose when it is shuffled among them
 * (Breiman 2001). All of a feature's inputs move together, so that every row stays a possible
 * one. */
#include "infer/assess/findings.h"

#include "bnnd/timeline.h"
#include "bnnd/util.h"
#include "infer/assess/order.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { DRAWS = 32, FEWEST_ROWS = 32, MOST_ROWS = 2000 };
/* For all features and folds together. A draw's log density costs about OVERHEAD products. */
#define MOST_PRODUCTS 8e9
enum { OVERHEAD = 1000 };

typedef struct {
    bnnd_predictor *predictor;
    bnnd_rows rows, shuffled;
    bnnd_keyed *order; /* [2][row] */
} shuffler;

static bnnd_status sum_log_density(const shuffler *s, const bnnd_rows *rows, double *out,
                                   bnnd_error *err) {
    bnnd_prediction prediction;
    TRY(bnnd_predict(s->predictor, rows, &(bnnd_predict_request){0}, &prediction, err));
    *out = 0;
    for (int target = 0; target < prediction.target_count; target++)
        for (int64_t row = 0; row < prediction.rows; row++) {
            const double weight = s->rows.weight ? s->rows.weight[row] : 1;
            if (weight > 0 && !isnan(prediction.targets[target].observed[row]))
                *out += weight * prediction.targets[target].log_density[row];
        }
    bnnd_prediction_free(&prediction);
    return BNND_OK;
}

/* Gives each row the feature of the row that comes `ahead` places after it in the order. */
static void move_feature(shuffler *s, const bnnd_feature *feature, int ahead) {
    const int64_t count = s->rows.count, inputs = s->rows.inputs;
    for (int64_t i = 0; i < count; i++) {
        const int64_t to = s->order[i].index, from = s->order[(i + ahead) % count].index;
        memcpy(s->shuffled.x + to * inputs + feature->first_input,
               s->rows.x + from * inputs + feature->first_input,
               sizeof(float) * feature->input_count);
    }
}

/* A driving input is moved in time instead, which keeps it a possible signal. */
static bnnd_status sum_without(shuffler *s, const bnnd_feature *feature, double *out,
                               bnnd_error *err) {
    if (!s->rows.timeline) {
        move_feature(s, feature, 1);
        TRY(sum_log_density(s, &s->shuffled, out, err));
        move_feature(s, feature, 0);
        return BNND_OK;
    }
    bnnd_rows_free(&s->shuffled);
    TRY(bnnd_rows_sample(&s->rows, s->rows.count, &s->shuffled, err));
    TRY(bnnd_rows_displace_inputs(&s->shuffled, feature->first_input, feature->input_count, err));
    return sum_log_density(s, &s->shuffled, out, err);
}

static bnnd_status shuffle_each(shuffler *s, const bnnd_evidence *evidence, double *sums,
                                bnnd_error *err) {
    const int64_t count = s->rows.count;
    s->order = calloc(2 * count, sizeof *s->order);
    if (!s->order) return FAIL_MEMORY(err);
    for (int64_t row = 0; row < count; row++)
        s->order[row] =
            (bnnd_keyed){bnnd_shuffle_key(~evidence->plan->request.seed, (double)row), row};
    bnnd_sort_keyed(s->order, s->order + count, count);

    double whole = 0, shuffled = 0;
    TRY(sum_log_density(s, &s->rows, &whole, err));
    for (int feature = 0; feature < evidence->encoding->feature_count; feature++) {
        TRY(sum_without(s, &evidence->encoding->features[feature], &shuffled, err));
        sums[feature] += whole - shuffled;
    }
    return BNND_OK;
}

static int64_t affordable_rows(const bnnd_evidence *evidence) {
    const bnnd_network *network = &evidence->plan->network;
    const double passes = (evidence->encoding->feature_count + 1.0) * DRAWS;
    const double rows = MOST_PRODUCTS / passes / (network->weights + OVERHEAD * network->targets);
    return (int64_t)MAX(MIN(rows, MOST_ROWS) / evidence->folds->count, FEWEST_ROWS);
}

bnnd_status bnnd_measure_relevance(bnnd_stream *stream, const bnnd_evidence *evidence,
                                   const bnnd_rows *rows, double *sums, double *weight,
                                   bnnd_error *err) {
    shuffler s = {0};
    bnnd_status status = bnnd_rows_sample(rows, affordable_rows(evidence), &s.rows, err);
    if (status == BNND_OK) status = bnnd_rows_sample(&s.rows, s.rows.count, &s.shuffled, err);
    if (status == BNND_OK)
        status = bnnd_open_thinned(stream, evidence, &evidence->draws, DRAWS, &s.predictor, err);
    if (status == BNND_OK) status = shuffle_each(&s, evidence, sums, err);
    for (int64_t row = 0; row < s.rows.count; row++)
        *weight += s.rows.weight ? s.rows.weight[row] : 1;
    free(s.order);
    bnnd_predictor_close(s.predictor);
    bnnd_rows_free(&s.shuffled);
    bnnd_rows_free(&s.rows);
    return status;
}
