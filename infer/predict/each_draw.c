/* Results for each draw separately: the network's outputs, the outcomes that it expects, the
 * pointwise log-likelihood, and posterior predictive samples. */
#include "infer/predict/predictor.h"

#include "bnnd/util.h"

#include <stdlib.h>

/* Runs the forward pass, and transposes its outputs from [tile][draw][output][row in tile] to
 * [row][output][draw]. */
static bnnd_status copy_outputs(bnnd_predictor *predictor, const bnnd_rows *chunk, float *tiles,
                                float *out, bnnd_error *err) {
    const int draws = predictor->posterior->base_query.draws, rows = (int)chunk->count;
    const int outputs = predictor->posterior->base_query.network.outputs;
    const size_t per_row = (size_t)draws * outputs;

    TRY(bnnd_forward_run(predictor->forward, chunk, err));
    TRY(bnnd_download(predictor->stream, tiles, bnnd_forward_outputs(predictor->forward), 0,
                      ROUND_UP(rows, BNND_TILE_ROWS) * per_row * sizeof *tiles, err));

    for (int row = 0; row < rows; row++) {
        const int in_tile = row % BNND_TILE_ROWS;
        const float *from = tiles + (row - in_tile) * per_row + in_tile;
        for (int o = 0; o < outputs; o++)
            for (int d = 0; d < draws; d++)
                *out++ = from[((size_t)d * outputs + o) * BNND_TILE_ROWS];
    }
    return BNND_OK;
}

bnnd_status bnnd_predict_outputs(bnnd_predictor *predictor, const bnnd_rows *rows, float *out,
                                 bnnd_error *err) {
    if (rows->count == 0)
        return BNND_OK;

    const query_info *base_query = &predictor->posterior->base_query;
    const size_t per_row = (size_t)base_query->draws * base_query->network.outputs;
    int chunk;
    TRY(predictor_prepare_chunks(predictor, rows->count, 0, &chunk, err));
    float *tiles = malloc(ROUND_UP(chunk, BNND_TILE_ROWS) * per_row * sizeof *tiles);
    if (!tiles)
        return FAIL_MEMORY(err);

    bnnd_status status = BNND_OK;
    for (int64_t first = 0; first < rows->count && status == BNND_OK; first += chunk) {
        const bnnd_rows some = bnnd_rows_view(rows, first, MIN(chunk, rows->count - first));
        status = copy_outputs(predictor, &some, tiles, out + first * per_row, err);
    }

    free(tiles);
    return status;
}

typedef struct {
    const bnnd_surface *surface;
    const query_info *info;
    double *outcomes, *noise;
} outcome_tables;

static void store_outcomes(void *context, const answered_cell *answered) {
    const outcome_tables *tables = context;
    const bnnd_surface *surface = tables->surface;
    const device_draws *posterior = surface->predictor->posterior;
    const int draws = tables->info->draws, t = answered->target;
    const double *copies = answered->answer + tables->info->copies_at;

    for (int o = 0; o < surface->outcome_count; o++) {
        if (surface->outcomes[o].target != t)
            continue;
        const int class = surface->outcomes[o].class;
        const int64_t at = answered->row * surface->outcome_count + o;
        double *out = tables->outcomes + at * draws, variance = 0;
        for (int d = 0; class < 0 && d < draws; d++)
            out[d] = mean_in_units(posterior, t, copies[d]);
        for (int d = 0; class >= 0 && d < draws; d++) {
            out[d] = copies[d * tables->info->copies + class];
            variance += out[d] * (1 - out[d]) / draws;
        }

        if (tables->noise)
            tables->noise[at] = class >= 0 ? variance
                                           : answered->answer[ANSWER_ALEATORIC_VARIANCE] *
                                                 pow(unit_of_moments(posterior, t), 2);
    }
}

bnnd_status bnnd_predict_outcomes(const bnnd_surface *surface, const bnnd_rows *rows, double *out,
                                  double *noise, bnnd_error *err) {
    const device_draws *posterior = surface->predictor->posterior;
    predict_query query = {.info = posterior->base_query,
                           .request = &(bnnd_predict_query){.watch = surface->watch},
                           .store = store_outcomes};
    query.context = &(outcome_tables){surface, &query.info, out, noise};

    query.info.samples = query.info.draws;
    query.info.draw_step = 1;
    query_copy_outcomes(posterior, &query.info);
    return query_run(surface->predictor, rows, &query, err);
}

typedef struct {
    const device_draws *posterior;
    const query_info *info;
    int64_t rows;
    double *log_likelihood, *posterior_predictive;
} draw_tables;

static void store_draws(void *context, const answered_cell *answered) {
    const draw_tables *tables = context;
    const query_info *info = tables->info;
    const double to_units = log_density_in_units(tables->posterior, answered, 0);
    for (int d = 0; d < info->draws; d++) {
        const int64_t at =
            ((int64_t)answered->target * info->draws + d) * tables->rows + answered->row;
        if (tables->log_likelihood)
            tables->log_likelihood[at] = answered->answer[info->copies_at + d] + to_units;
        if (tables->posterior_predictive)
            tables->posterior_predictive[at] = value_in_units(
                tables->posterior, answered->target, answered->answer[info->samples_at + d]);
    }
}

bnnd_status bnnd_predict_each_draw(bnnd_predictor *predictor, const bnnd_rows *rows, uint64_t seed,
                                   double *log_likelihood, double *posterior_predictive,
                                   bnnd_error *err) {
    predict_query query = {.info = predictor->posterior->base_query,
                           .wants_noise = posterior_predictive,
                           .request = &(bnnd_predict_query){0},
                           .store = store_draws};
    draw_tables tables = {.posterior = predictor->posterior,
                          .info = &query.info,
                          .rows = rows->count,
                          .log_likelihood = log_likelihood,
                          .posterior_predictive = posterior_predictive};
    query.context = &tables;

    query.info.seed = seed;
    query.info.samples = query.info.draws;
    query.info.draw_step = 1;
    query.info.copied_column = COLUMN_LOG_LIKELIHOOD;
    query.info.copies = log_likelihood ? 1 : 0;
    return query_run(predictor, rows, &query, err);
}
