/* Permutation importance (Breiman 2001): what held-out rows lose when a feature is shuffled among
 * them. Its importance is the rise in their error, and its relevance is the fall in their log
 * density. All the inputs that encode one feature move together, so that every row stays valid. */
#include "infer/diagnostics/findings.h"

#include "bnnd/timeline.h"
#include "bnnd/util.h"
#include "infer/predict/restricted.h"
#include "infer/statistics/order.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { DRAWS = 32, FEWEST_ROWS = 32, MOST_ROWS = 2000 };
/* The budget in multiply-adds, for all features and folds together. A draw's log density costs
 * about as much as OVERHEAD of them. */
#define MOST_PRODUCTS 8e9
enum { OVERHEAD = 1000 };
/* A pass through the whole network for each feature would cost the square of their number. So the
 * features of a wide table are taken in blocks of about this many inputs: see restricted.h. */
enum { BLOCK_INPUTS = 32 };

typedef struct {
    const bnnd_evidence *evidence;
    double deadline;
    bnnd_predictor *predictor;
    bnnd_rows rows, shuffled;
    bnnd_keyed *order; /* [2][row] */
    int category;      /* the current feature's column in the rows' `unseen` */
    int first_input;   /* the encoding's input that is the rows' first */
} shuffler;

/* `sums` is [target]. */
static bnnd_status add_losses(const shuffler *s, const bnnd_rows *rows, bnnd_loss_sums *sums,
                              bnnd_error *err) {
    bnnd_prediction prediction;
    TRY(bnnd_predict(s->predictor, rows, &(bnnd_predict_query){0}, &prediction, err));
    for (int t = 0; t < prediction.target_count; t++) {
        const bnnd_target_prediction *own = &prediction.targets[t];
        for (int64_t row = 0; row < prediction.rows; row++) {
            const double weight = s->rows.weight ? s->rows.weight[row] : 1;
            if (weight == 0 || !bnnd_is_scored(own, row))
                continue;
            sums[t].weight += weight;
            sums[t].log_density += weight * own->log_density[row];
            if (own->mean)
                sums[t].squared_error += weight * pow(own->mean[row] - own->observed[row], 2);
        }
    }

    bnnd_prediction_free(&prediction);
    return BNND_OK;
}

/* Gives each row the feature of the row that comes `ahead` places after it in the order. */
static void move_feature(shuffler *s, const bnnd_feature *feature, int ahead) {
    const int64_t count = s->rows.count, inputs = s->rows.inputs, categories = s->rows.categories;
    const int first = feature->first_input - s->first_input;
    for (int64_t i = 0; i < count; i++) {
        const int64_t to = s->order[i].index, from = s->order[(i + ahead) % count].index;
        memcpy(s->shuffled.x + to * inputs + first, s->rows.x + from * inputs + first,
               sizeof(float) * feature->input_count);
        if (s->rows.unseen && bnnd_spreads_unseen(feature))
            s->shuffled.unseen[to * categories + s->category] =
                s->rows.unseen[from * categories + s->category];
    }
}

/* Adds the losses with one feature shuffled. A neural ODE's input is shifted in time instead, so
 * that it remains a plausible signal. */
static bnnd_status add_losses_without(shuffler *s, const bnnd_feature *feature,
                                      bnnd_loss_sums *sums, bnnd_error *err) {
    if (!s->rows.timeline) {
        move_feature(s, feature, 1);
        TRY(add_losses(s, &s->shuffled, sums, err));
        move_feature(s, feature, 0);
        return BNND_OK;
    }

    bnnd_rows_free(&s->shuffled);
    TRY(bnnd_rows_sample(&s->rows, s->rows.count, &s->shuffled, err));
    TRY(bnnd_rows_shift_inputs(&s->shuffled, feature->first_input, feature->input_count, err));
    return add_losses(s, &s->shuffled, sums, err);
}

/* Adds the losses without each of `count` features. `sums` is [feature][target]. */
static bnnd_status shuffle_features(shuffler *s, const bnnd_feature *features, int count,
                                    bnnd_loss_sums *sums, bnnd_error *err) {
    for (int f = 0; f < count; f++) {
        TRY(bnnd_check_stop(s->evidence, err));
        if (s->deadline > 0 && bnnd_seconds() > s->deadline)
            return FAIL(err, BNND_CONFLICT, BNND_OUT_OF_TIME, "The time ran out.");

        TRY(add_losses_without(s, &features[f], sums + f * s->rows.targets, err));
        s->category += bnnd_spreads_unseen(&features[f]);
    }
    return BNND_OK;
}

static bnnd_status shuffle_block(const shuffler *whole, const bnnd_restriction *restriction,
                                 bnnd_free_inputs block, const bnnd_feature *features, int count,
                                 bnnd_loss_sums *sums, bnnd_error *err) {
    shuffler s = {.evidence = whole->evidence,
                  .deadline = whole->deadline,
                  .order = whole->order,
                  .first_input = block.first_input};
    bnnd_status status = bnnd_restrict(restriction, block, &s.predictor, &s.rows, err);
    if (status == BNND_OK)
        status = bnnd_rows_sample(&s.rows, s.rows.count, &s.shuffled, err);
    if (status == BNND_OK)
        status = shuffle_features(&s, features, count, sums, err);

    bnnd_predictor_close(s.predictor);
    bnnd_rows_free(&s.shuffled);
    bnnd_rows_free(&s.rows);
    return status;
}

static bnnd_status shuffle_in_blocks(const shuffler *s, const bnnd_encoding *encoding,
                                     bnnd_loss_sums *sums, bnnd_error *err) {
    bnnd_restriction restriction;
    bnnd_status status = bnnd_restriction_open(s->predictor, &s->rows, &restriction, err);

    bnnd_free_inputs block = {0};
    for (int first = 0, end = 0; status == BNND_OK && end < encoding->feature_count; first = end) {
        block = (bnnd_free_inputs){.first_input = block.first_input + block.inputs,
                                   .first_category = block.first_category + block.categories};
        for (; end < encoding->feature_count && block.inputs < BLOCK_INPUTS; end++) {
            block.inputs += encoding->features[end].input_count;
            block.categories += bnnd_spreads_unseen(&encoding->features[end]);
        }
        status = shuffle_block(s, &restriction, block, encoding->features + first, end - first,
                               sums + first * s->rows.targets, err);
    }

    bnnd_restriction_close(&restriction);
    return status;
}

static bnnd_status shuffle_each(shuffler *s, const bnnd_evidence *evidence, bnnd_loss_sums *sums,
                                bnnd_error *err) {
    const int64_t count = s->rows.count;
    s->order = calloc(2 * count, sizeof *s->order);
    if (!s->order)
        return FAIL_MEMORY(err);

    for (int64_t row = 0; row < count; row++)
        s->order[row] =
            (bnnd_keyed){bnnd_shuffle_key(~evidence->schedule->request.seed, (double)row), row};
    bnnd_sort_keyed(s->order, s->order + count, count);

    TRY(add_losses(s, &s->rows, sums, err));
    sums += s->rows.targets;

    const bnnd_encoding *encoding = evidence->encoding;
    const bool is_wide = s->rows.inputs > 3 * (count + BLOCK_INPUTS);
    if (is_wide && bnnd_can_restrict(s->predictor))
        return shuffle_in_blocks(s, encoding, sums, err);
    return shuffle_features(s, encoding->features, encoding->feature_count, sums, err);
}

static int64_t affordable_rows(const bnnd_evidence *evidence) {
    const bnnd_network *network = &evidence->schedule->network;
    const double passes = (evidence->encoding->feature_count + 1.0) * DRAWS;
    const double rows = MOST_PRODUCTS / passes / (network->products + OVERHEAD * network->targets);
    return (int64_t)MAX(MIN(rows, MOST_ROWS) / bnnd_main_folds(evidence->folds), FEWEST_ROWS);
}

bnnd_status bnnd_shuffle_features(bnnd_stream *stream, const bnnd_evidence *evidence,
                                  const bnnd_rows *rows, double deadline, bnnd_loss_sums *sums,
                                  bnnd_error *err) {
    shuffler s = {.evidence = evidence, .deadline = deadline};
    bnnd_status status = bnnd_rows_sample(rows, affordable_rows(evidence), &s.rows, err);
    if (status == BNND_OK)
        status = bnnd_rows_sample(&s.rows, s.rows.count, &s.shuffled, err);
    if (status == BNND_OK)
        status = bnnd_open_thinned_predictor(stream, evidence, &evidence->draws, DRAWS,
                                             &s.predictor, err);
    if (status == BNND_OK)
        status = shuffle_each(&s, evidence, sums, err);

    free(s.order);
    bnnd_predictor_close(s.predictor);
    bnnd_rows_free(&s.shuffled);
    bnnd_rows_free(&s.rows);
    return status;
}

static double error_of(const bnnd_encoding *encoding, bnnd_loss_sums sums) {
    if (encoding->shape.target_kind == BNND_TARGET_CLASS || encoding->shape.censored)
        return -sums.log_density / sums.weight;
    return sqrt(sums.squared_error / sums.weight);
}

bnnd_status bnnd_rank_features(const bnnd_encoding *encoding, const bnnd_loss_sums *sums,
                               bnnd_validation *out, bnnd_error *err) {
    const int features = encoding->feature_count, targets = encoding->shape.targets;
    out->relevance = calloc(MAX(features, 1), sizeof *out->relevance);
    out->importance = calloc(MAX(features, 1), sizeof *out->importance);
    if (!out->relevance || !out->importance)
        return FAIL_MEMORY(err);

    for (int f = 0; f < features; f++)
        for (int t = 0; t < targets; t++) {
            const bnnd_loss_sums whole = sums[t], shuffled = sums[(1 + f) * targets + t];
            if (whole.weight == 0)
                continue;
            out->relevance[f] += (whole.log_density - shuffled.log_density) / whole.weight;
            out->importance[f] += error_of(encoding, shuffled) - error_of(encoding, whole);
        }
    return BNND_OK;
}
