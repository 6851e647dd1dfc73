#include "infer/decide/background.h"

#include "bnnd/util.h"
#include "infer/predict/predictor.h"

#include <stdlib.h>
#include <string.h>

enum { LIKELIHOOD_PRODUCTS = 400 }; /* what a draw costs a row beside the network */
enum { MOST_BATCH_ROWS = 8192, PICKS_FOR_A_ROW = 4 };

double row_cost(const bnnd_surface *surface) {
    const query_info *query = &surface->predictor->posterior->base_query;
    return (double)query->draws * (query->network.products + LIKELIHOOD_PRODUCTS);
}

/* Every draw reads all the inputs, so on the CPU they should stay in the cache. */
int batch_rows(const bnnd_surface *surface) {
    const size_t room = surface->predictor->chunk_bytes;
    const size_t inputs = 16 * sizeof(float) * surface->encoding->shape.inputs;
    const size_t outcomes =
        sizeof(double) * surface->outcome_count * bnnd_predictor_draws(surface->predictor);
    const size_t rows = CLAMP(room / MAX(inputs, outcomes), 1, MOST_BATCH_ROWS);
    return (int)(rows < BNND_TILE_ROWS ? rows : rows - rows % BNND_TILE_ROWS);
}

bool is_additive(const bnnd_surface *surface) {
    const bnnd_network *network = &surface->predictor->posterior->base_query.network;
    return network->layer_count == 1 && !network->graph &&
           (network->likelihood == BNND_NORMAL || network->likelihood == BNND_STUDENT_T);
}

static double weight_of(const bnnd_rows *rows, int64_t row) {
    return rows->weight ? rows->weight[row] : 1;
}

static double total_weight(const bnnd_rows *rows) {
    double total = 0;
    for (int64_t row = 0; row < rows->count; row++)
        total += weight_of(rows, row);
    return total;
}

/* Sets the first row of `array` [row][columns], if there is one, to the mean of all. */
static void average_into_first(const bnnd_rows *rows, float *array, int columns) {
    for (int column = 0; array && column < columns; column++) {
        double mean = 0;
        for (int64_t row = 0; row < rows->count; row++)
            mean += (double)rows->weight[row] * array[row * columns + column];
        array[column] = (float)mean;
    }
}

bnnd_status background_whole(const bnnd_surface *surface, const bnnd_rows *background,
                             bnnd_rows *out, bnnd_error *err) {
    TRY(bnnd_rows_for_values(surface->encoding, background->count, out, err));
    TRY(bnnd_rows_alloc_optional(out, &out->weight, 1, err));
    const double total = total_weight(background);
    for (int64_t row = 0; row < out->count; row++) {
        bnnd_rows_copy_inputs(out, row, background, row);
        out->weight[row] = (float)(weight_of(background, row) / total);
    }
    if (!is_additive(surface))
        return BNND_OK;

    average_into_first(out, out->x, out->inputs);
    average_into_first(out, out->offset, out->targets);
    average_into_first(out, out->unseen, out->categories);
    out->count = 1;
    out->weight[0] = 1;
    return BNND_OK;
}

/* Systematic sampling: each row is picked in proportion to its weight, give or take one pick. */
static void pick_by_weight(const bnnd_rows *rows, int64_t count, int64_t *picks) {
    const double spacing = total_weight(rows) / (double)count;
    double reached = weight_of(rows, 0);
    for (int64_t i = 0, row = 0; i < count; i++) {
        while (row + 1 < rows->count && reached < ((double)i + 0.5) * spacing)
            reached += weight_of(rows, ++row);
        picks[i] = row;
    }
}

/* Keeps one of each pair of picks: the one that brings the sum of the kept rows' inputs nearer to
 * that of the others. This is a greedy form of kernel halving (Dwivedi and Mackey 2024). */
static void halve(const bnnd_rows *rows, int64_t pairs, int64_t *picks, double *imbalance) {
    memset(imbalance, 0, sizeof *imbalance * rows->inputs);
    for (int64_t pair = 0; pair < pairs; pair++) {
        const float *a = rows->x + picks[2 * pair] * rows->inputs;
        const float *b = rows->x + picks[2 * pair + 1] * rows->inputs;
        double excess = 0;
        for (int i = 0; a != b && i < rows->inputs; i++)
            excess += imbalance[i] * (a[i] - b[i]);

        const bool keeps_second = excess > 0;
        for (int i = 0; a != b && i < rows->inputs; i++)
            imbalance[i] += keeps_second ? b[i] - a[i] : a[i] - b[i];
        picks[pair] = picks[2 * pair + keeps_second];
    }
}

bnnd_status background_sample(const bnnd_rows *background, int count, bnnd_rows *out,
                              bnnd_error *err) {
    *out = (bnnd_rows){0};
    int64_t picked = count;
    while (picked < PICKS_FOR_A_ROW * background->count)
        picked *= 2;

    int64_t *picks = calloc(picked, sizeof *picks);
    double *imbalance = malloc(sizeof *imbalance * background->inputs);
    bnnd_status status = picks && imbalance ? BNND_OK : FAIL_MEMORY(err);
    if (status == BNND_OK) {
        pick_by_weight(background, picked, picks);
        for (; picked > count; picked /= 2)
            halve(background, picked / 2, picks, imbalance);
        status = bnnd_rows_select(background, picks, count, out, err);
    }
    free(picks);
    free(imbalance);
    TRY(status);

    TRY(bnnd_rows_alloc_optional(out, &out->weight, 1, err));
    for (int row = 0; row < count; row++)
        out->weight[row] = 1 / (float)count;
    return BNND_OK;
}
