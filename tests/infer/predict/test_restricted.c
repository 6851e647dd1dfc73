/* A predictor that is restricted to some inputs answers as the whole one does when those change. */
#include "bnnd/util.h"
#include "infer/predict/restricted.h"
#include "tests/support/cpu.h"

#include <math.h>
#include <stdlib.h>

enum { FEATURES = 4, LEVELS = 3, INPUTS = FEATURES * LEVELS, ROWS = 5, DRAWS = 7 };

TestSuite(restricted, .init = open_stream, .fini = close_stream, .timeout = 60);

static void fill(float *values, int count, float phase) {
    for (int i = 0; i < count; i++)
        values[i] = sinf(phase + 1.7f * (float)(i * i));
}

/* Every feature is a category. The noise is constant, and differs between the draws. */
static bnnd_predictor *open_whole(void) {
    float rows_of_level[LEVELS] = {1, 1, 1};
    bnnd_feature *features = (bnnd_feature[FEATURES]){0};
    bnnd_input inputs[INPUTS];
    for (int f = 0; f < FEATURES; f++)
        features[f] = (bnnd_feature){.type = BNND_COLUMN_CATEGORY,
                                     .first_input = f * LEVELS,
                                     .input_count = LEVELS,
                                     .stats = {.count = LEVELS, .rows = rows_of_level}};
    for (int i = 0; i < INPUTS; i++)
        inputs[i] = (bnnd_input){.kind = BNND_INPUT_LEVEL, .argument = i % LEVELS, .scale = 1};
    const bnnd_encoding encoding = {.shape = {.inputs = INPUTS, .targets = 1},
                                    .feature_count = FEATURES,
                                    .features = features,
                                    .inputs = inputs};

    bnnd_model model = bnnd_model_default();
    model.depth = 1;
    model.hidden[0] = 6;
    model.activation = BNND_TANH;
    model.likelihood = BNND_NORMAL;
    model.noise.kind = BNND_NOISE_FLAT;
    bnnd_network network;
    OK(bnnd_model_network(&model, &encoding.shape, &network, &err));

    void *records = calloc(DRAWS, bnnd_record_bytes(network.dimension));
    const bnnd_draws draws = {1, DRAWS, network.dimension, records, NULL};
    for (int d = 0; d < DRAWS; d++) {
        float *values = (float *)bnnd_record_values(bnnd_draws_at(&draws, 0, d));
        fill(values, network.weights, (float)d);
        values[network.weights] = 0.5f + 0.1f * (float)d;
    }

    const bnnd_target target = {.scale = 1};
    const bnnd_predictor_spec spec = {&network, &target, &draws, .encoding = &encoding};
    bnnd_predictor *predictor;
    OK(bnnd_predictor_open(stream, &spec, &predictor, &err));
    free(records);
    return predictor;
}

Test(restricted, matches_the_whole_network) {
    float x[ROWS][INPUTS], y[ROWS];
    float unseen[ROWS][FEATURES] = {{1, 0, 0, 0}, {0, 1, 0, 0}, {0}, {0, 0, 1, 1}};
    fill((float *)x, ROWS * INPUTS, 0.3f);
    fill(y, ROWS, 0.6f);
    const bnnd_rows rows = {ROWS,
                            INPUTS,
                            1,
                            .x = (float *)x,
                            .y = y,
                            .unseen = (float *)unseen,
                            .categories = FEATURES};

    bnnd_predictor *whole = open_whole(), *restricted;
    bnnd_restriction restriction;
    bnnd_rows narrow;
    const bnnd_free_inputs middle = {LEVELS, 2 * LEVELS, .first_category = 1, .categories = 2};
    cr_assert(bnnd_can_restrict(whole));
    OK(bnnd_restriction_open(whole, &rows, &restriction, &err));
    OK(bnnd_restrict(&restriction, middle, &restricted, &narrow, &err));

    for (int row = 0; row < ROWS; row++)
        x[row][LEVELS + row] = narrow.x[row * narrow.inputs + row] = 2;
    unseen[1][1] = narrow.unseen[1 * middle.categories] = 0;
    unseen[2][2] = narrow.unseen[2 * middle.categories + 1] = 1;

    bnnd_prediction expected, found;
    OK(bnnd_predict(whole, &rows, &(bnnd_predict_query){0}, &expected, &err));
    OK(bnnd_predict(restricted, &narrow, &(bnnd_predict_query){0}, &found, &err));
    for (int row = 0; row < ROWS; row++) {
        cr_assert_float_eq(found.targets->mean[row], expected.targets->mean[row], 1e-5);
        cr_assert_float_eq(found.targets->log_density[row], expected.targets->log_density[row],
                           1e-4);
    }

    bnnd_prediction_free(&expected);
    bnnd_prediction_free(&found);
    bnnd_rows_free(&narrow);
    bnnd_restriction_close(&restriction);
    bnnd_predictor_close(restricted);
    bnnd_predictor_close(whole);
}
