/* Opens and closes predictors: puts a fit's draws on a device, and manages the work buffers. */
#include "infer/predict/predictor.h"

#include "bnnd/util.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    DRAWS_PER_VECTOR = 16,
    UPLOAD_BYTES = 4 << 20,
    /* On the CPU a chunk's outputs should still be cached when they are read. A GPU wants rows
     * enough to fill it. */
    CPU_CHUNK_BYTES = 8 << 20,
    GPU_CHUNK_BYTES = 128 << 20,
    MOST_CHUNK_ROWS = 8192,
};

/* The limits of a row's `extrapolation_sd` (see cell_info), in encoded units. On a logarithmic
 * scale, more than 1 would blow up the mean. */
static const float MAX_EXTRAPOLATION_SD = 10, MAX_LOG_EXTRAPOLATION_SD = 1;

/* Draw `index` of `count`, spread evenly over the chains and within each. */
static const float *chosen_draw(const bnnd_draws *draws, int count, int index, size_t *released) {
    const int chains = MIN(draws->chains, count), each = count / chains;
    const int chain = (int)((int64_t)(index / each) * draws->chains / chains);
    const int draw = (int)(((int64_t)(index % each) + 1) * draws->draws / each) - 1;
    return bnnd_record_values(bnnd_draws_at_sequential(draws, chain, draw, released));
}

static int64_t count_draws(const bnnd_predictor_spec *spec) {
    const int chains = spec->draws->chains, wanted = spec->thin_to;
    const int64_t all = (int64_t)chains * spec->draws->draws;
    if (wanted <= 0 || wanted >= all)
        return all;
    return wanted < chains ? wanted : wanted / chains * chains;
}

static bnnd_status upload_parameters(bnnd_stream *stream, const bnnd_predictor_spec *spec,
                                     device_draws *posterior, bnnd_error *err) {
    const int count = posterior->base_query.draws;
    const size_t dimension = posterior->base_query.network.dimension,
                 draw_bytes = sizeof(float) * dimension;
    const int batch = (int)CLAMP(UPLOAD_BYTES / draw_bytes, 1, (size_t)count);
    float *staged = malloc(batch * draw_bytes + sizeof(float) * spec->network->inputs);
    if (!staged)
        return FAIL_MEMORY(err);

    bnnd_status status = BNND_OK;
    size_t released = 0;
    for (int first = 0; first < count && status == BNND_OK; first += batch) {
        const int taken = MIN(batch, count - first);
        for (int i = 0; i < taken; i++)
            parameters_with_unseen(spec->network, spec->encoding, first + i,
                                   chosen_draw(spec->draws, count, first + i, &released),
                                   staged + batch * dimension, staged + i * dimension);
        status = bnnd_upload(stream, posterior->buffers[DRAW_PARAMETERS], first * draw_bytes,
                             staged, taken * draw_bytes, err);
    }

    free(staged);
    return status;
}

static int count_sigmas(const bnnd_network *network) {
    return network->own_parameters ? network->own_parameters : network->targets;
}

/* Uploads sigma as [target][stride], or in its place the likelihood's own parameters. It is 1 where
 * the noise is not a constant. */
static bnnd_status upload_sigmas(bnnd_stream *stream, const bnnd_predictor_spec *spec,
                                 device_draws *posterior, bnnd_error *err) {
    const bnnd_network *network = spec->network;
    const int count = posterior->base_query.draws, stride = posterior->base_query.stride;
    const size_t bytes = sizeof(float) * count_sigmas(network) * stride;
    float *sigmas = malloc(bytes);
    if (!sigmas)
        return FAIL_MEMORY(err);

    const bool constant = network->sigma_source == BNND_SIGMA_CONSTANT || network->own_parameters;
    size_t released = 0;
    for (int d = 0; d < stride; d++) {
        const float *values = chosen_draw(spec->draws, count, MIN(d, count - 1), &released);
        for (int t = 0; t < count_sigmas(network); t++)
            sigmas[(size_t)t * stride + d] = constant ? values[network->weights + t] : 1;
    }

    const bnnd_status status =
        bnnd_upload(stream, posterior->buffers[DRAW_SIGMAS], 0, sigmas, bytes, err);
    free(sigmas);
    return status;
}

static target_units units_of(const bnnd_network *network, const bnnd_target *target) {
    bnnd_target kept = *target;
    if (bnnd_likelihoods[network->likelihood].label_columns == 0)
        kept.bounds = (bnnd_bounds){0};
    return (target_units){.center = target->center,
                          .scale = target->scale,
                          .classes = target->classes.count + target->values.count,
                          .bounds = kept.bounds,
                          .support = bnnd_target_support(&kept)};
}

/* Reads a discrete target's values. The kernels get them rescaled to run from 0 to 1. */
static void describe_values(const bnnd_levels *values, device_draws *posterior) {
    posterior->base_query.value_count = values->count;
    for (int i = 0; i < values->count; i++)
        posterior->values[i] = strtod(values->names[i], NULL);
    for (int i = 1; i < values->count; i++)
        posterior->base_query.values[i] =
            (float)((posterior->values[i] - posterior->values[0]) /
                    (posterior->values[values->count - 1] - posterior->values[0]));
}

static void describe_draws(const bnnd_predictor_spec *spec, int count, device_draws *posterior) {
    const bnnd_network *network = spec->network;
    const bnnd_target_kind kind = bnnd_likelihoods[network->likelihood].target;
    for (int t = 0; t < network->targets; t++) {
        posterior->targets[t] = units_of(network, &spec->targets[t]);
        posterior->classes = MAX(posterior->classes, posterior->targets[t].classes);
    }

    const int numeric_columns = COMPONENT_COLUMN(network->components, 0) + network->extra_outputs;
    posterior->base_query = (query_info){
        .draws = count,
        .stride = ROUND_UP(count, DRAWS_PER_VECTOR),
        .draw_spacing = 1,
        .columns = posterior->classes ? COLUMN_CLASSES + posterior->classes : numeric_columns,
        .counts = kind == BNND_TARGET_COUNT,
        .logarithmic = kind == BNND_TARGET_POSITIVE,
        .network = network_with_unseen(network, spec->encoding),
    };

    if (network->likelihood == BNND_STUDENT_T)
        posterior->base_query.tail = student_tail_fit(network->parameter);
    describe_values(&spec->targets[0].values, posterior);

    const bool log_link = posterior->base_query.counts || posterior->base_query.logarithmic;
    if (spec->encoding)
        posterior->max_extrapolation_sd =
            log_link ? MAX_LOG_EXTRAPOLATION_SD / (float)spec->targets[0].scale
                     : MAX_EXTRAPOLATION_SD;
}

/* Also gives the buffers' sizes, in `bytes`. */
static bnnd_status alloc_draws(bnnd_stream *stream, device_draws *posterior,
                               size_t bytes[DRAW_BUFFERS], bnnd_error *err) {
    const query_info *query = &posterior->base_query;
    bytes[DRAW_PARAMETERS] = sizeof(float) * query->draws * query->network.dimension;
    bytes[DRAW_SIGMAS] = sizeof(float) * count_sigmas(&query->network) * query->stride;
    posterior->bytes = bytes[DRAW_PARAMETERS] + bytes[DRAW_SIGMAS];
    return bnnd_buffers_alloc(stream, bytes, DRAW_BUFFERS, posterior->buffers, err);
}

static bnnd_status upload_draws(bnnd_stream *stream, const bnnd_predictor_spec *spec,
                                device_draws *posterior, bnnd_error *err) {
    size_t bytes[DRAW_BUFFERS];
    TRY(alloc_draws(stream, posterior, bytes, err));
    TRY(upload_parameters(stream, spec, posterior, err));
    return upload_sigmas(stream, spec, posterior, err);
}

static size_t chunk_bytes_on(bnnd_device *device) {
    return bnnd_device_describe(device).is_gpu ? GPU_CHUNK_BYTES : CPU_CHUNK_BYTES;
}

size_t bnnd_predictor_estimate_bytes(bnnd_device *device, const bnnd_predictor_spec *spec) {
    const size_t floats = (size_t)spec->draws->dimension + (size_t)count_sigmas(spec->network);
    return sizeof(float) * floats * (size_t)count_draws(spec) + chunk_bytes_on(device);
}

/* Makes a predictor with a new reference to the draws. */
static bnnd_status new_predictor(device_draws *posterior, bnnd_stream *stream, bnnd_predictor **out,
                                 bnnd_error *err) {
    *out = calloc(1, sizeof **out);
    if (!*out)
        return FAIL_MEMORY(err);
    posterior->references++;
    **out = (bnnd_predictor){.stream = stream,
                             .posterior = posterior,
                             .chunk_bytes = chunk_bytes_on(bnnd_stream_device(stream))};
    return BNND_OK;
}

static void release_draws(device_draws *posterior) {
    if (--posterior->references > 0)
        return;
    bnnd_buffers_free(posterior->buffers, DRAW_BUFFERS);
    bnnd_graph_release(posterior->base_query.network.graph);
    free(posterior);
}

bnnd_status bnnd_predictor_open(bnnd_stream *stream, const bnnd_predictor_spec *spec,
                                bnnd_predictor **out, bnnd_error *err) {
    *out = NULL;
    const int64_t count = count_draws(spec);
    if (count < 1 || count > INT_MAX / 2)
        return FAIL(err, BNND_INTERNAL, "internal", "A predictor cannot hold %lld draws.",
                    (long long)count);

    device_draws *posterior =
        calloc(1, sizeof *posterior + spec->network->targets * sizeof posterior->targets[0]);
    if (!posterior)
        return FAIL_MEMORY(err);
    posterior->references = 1;

    describe_draws(spec, (int)count, posterior);
    bnnd_graph_retain(spec->network->graph); /* the draws may outlive the fit that they came from */
    bnnd_status status = upload_draws(stream, spec, posterior, err);
    bnnd_draws_release(spec->draws);
    if (status == BNND_OK)
        status = new_predictor(posterior, stream, out, err);

    release_draws(posterior);
    return status;
}

bnnd_status bnnd_predictor_share(const bnnd_predictor *original, bnnd_stream *stream,
                                 bnnd_predictor **out, bnnd_error *err) {
    return new_predictor(original->posterior, stream, out, err);
}

/* A predictor like `original`, with room for `draws` draws of `network`. Unless it is NULL,
 * `values` fills each buffer. */
static bnnd_status predictor_like(const bnnd_predictor *original, const bnnd_network *network,
                                  int draws, const float *const *values, bnnd_predictor **out,
                                  bnnd_error *err) {
    *out = NULL;
    const size_t size = sizeof(device_draws) + network->targets * sizeof(target_units);
    device_draws *posterior = malloc(size);
    if (!posterior)
        return FAIL_MEMORY(err);

    memcpy(posterior, original->posterior, size);
    memset(posterior->buffers, 0, sizeof posterior->buffers);
    posterior->references = 1;
    posterior->base_query.network = *network;
    posterior->base_query.draws = draws;
    posterior->base_query.stride = ROUND_UP(draws, DRAWS_PER_VECTOR);
    bnnd_graph_retain(network->graph);

    size_t bytes[DRAW_BUFFERS];
    bnnd_status status = alloc_draws(original->stream, posterior, bytes, err);
    for (int i = 0; values && i < DRAW_BUFFERS && status == BNND_OK; i++)
        status = bnnd_upload(original->stream, posterior->buffers[i], 0, values[i], bytes[i], err);
    if (status == BNND_OK)
        status = new_predictor(posterior, original->stream, out, err);
    release_draws(posterior);
    return status;
}

bnnd_status predictor_with_network(const bnnd_predictor *original, const bnnd_network *network,
                                   const float *parameters, const float *sigmas,
                                   bnnd_predictor **out, bnnd_error *err) {
    const float *const values[] = {[DRAW_PARAMETERS] = parameters, [DRAW_SIGMAS] = sigmas};
    return predictor_like(original, network, bnnd_predictor_draws(original), values, out, err);
}

bnnd_status predictor_open_subset(const bnnd_predictor *original, int draws, bnnd_predictor **out,
                                  bnnd_error *err) {
    return predictor_like(original, &original->posterior->base_query.network, draws, NULL, out,
                          err);
}

/* `staged` has room for one draw, and for a row of the original's sigmas. */
static bnnd_status copy_subset(bnnd_stream *stream, const device_draws *from,
                               const device_draws *to, float *staged, bnnd_error *err) {
    const query_info *query = &to->base_query;
    const size_t draw_bytes = sizeof(float) * query->network.dimension;
    for (int d = 0; d < query->draws; d++) {
        const size_t draw = query->draw_origin + (size_t)d * query->draw_spacing;
        TRY(bnnd_download(stream, staged, from->buffers[DRAW_PARAMETERS], draw * draw_bytes,
                          draw_bytes, err));
        TRY(bnnd_upload(stream, to->buffers[DRAW_PARAMETERS], d * draw_bytes, staged, draw_bytes,
                        err));
    }

    const size_t from_bytes = sizeof(float) * from->base_query.stride;
    const size_t to_bytes = sizeof(float) * query->stride;
    for (int t = 0; t < count_sigmas(&query->network); t++) {
        TRY(bnnd_download(stream, staged, from->buffers[DRAW_SIGMAS], t * from_bytes, from_bytes,
                          err));
        for (int d = 0; d < query->stride; d++)
            staged[d] = staged[d < query->draws ? query->draw_origin + d * query->draw_spacing
                                                : query->draws - 1];
        TRY(bnnd_upload(stream, to->buffers[DRAW_SIGMAS], t * to_bytes, staged, to_bytes, err));
    }
    return BNND_OK;
}

bnnd_status predictor_fill_subset(bnnd_predictor *subset, const bnnd_predictor *original, int first,
                                  int spacing, bnnd_error *err) {
    const query_info *all = &original->posterior->base_query;
    subset->posterior->base_query.draw_origin = first;
    subset->posterior->base_query.draw_spacing = spacing;

    float *staged = malloc(sizeof *staged * MAX(all->network.dimension, all->stride));
    const bnnd_status status =
        staged ? copy_subset(subset->stream, original->posterior, subset->posterior, staged, err)
               : FAIL_MEMORY(err);
    free(staged);
    return status;
}

int bnnd_predictor_draws(const bnnd_predictor *predictor) {
    return predictor->posterior->base_query.draws;
}

static size_t output_bytes(const bnnd_predictor *predictor, int rows) {
    const query_info *base_query = &predictor->posterior->base_query;
    return sizeof(float) * rows * base_query->draws * base_query->network.outputs;
}

size_t bnnd_predictor_bytes(const bnnd_predictor *predictor) {
    size_t bytes = predictor->posterior->bytes;
    bytes += output_bytes(predictor, predictor->tiles * BNND_TILE_ROWS);
    for (int i = 0; i < WORK_BUFFERS; i++)
        bytes += predictor->work_bytes[i];
    return bytes;
}

void bnnd_predictor_close(bnnd_predictor *predictor) {
    if (!predictor)
        return;

    bnnd_error ignored;
    bnnd_stream_wait(predictor->stream, &ignored); /* a failed request may have left work running */

    bnnd_forward_close(predictor->forward);
    bnnd_buffers_free(predictor->work, WORK_BUFFERS);
    release_draws(predictor->posterior);
    free(predictor);
}

bnnd_status predictor_prepare_chunks(bnnd_predictor *predictor, int64_t rows, size_t row_bytes,
                                     int *chunk_rows, bnnd_error *err) {
    const size_t room = predictor->chunk_bytes / (row_bytes + output_bytes(predictor, 1));
    const size_t whole_tiles = room < BNND_TILE_ROWS ? room : room - room % BNND_TILE_ROWS;
    /* A chunk has at least 16 rows, because the forward pass computes whole tiles, and smaller
     * chunks would only repeat its work. */
    *chunk_rows = (int)MIN((int64_t)CLAMP(whole_tiles, DRAWS_PER_VECTOR, MOST_CHUNK_ROWS), rows);
    const int tiles = CEIL_DIV(*chunk_rows, BNND_TILE_ROWS);
    if (tiles <= predictor->tiles)
        return BNND_OK;

    bnnd_forward_close(predictor->forward);
    predictor->tiles = 0;
    const device_draws *posterior = predictor->posterior;
    const bnnd_forward_spec spec = {.network = &posterior->base_query.network,
                                    .parameters = posterior->buffers[DRAW_PARAMETERS],
                                    .draws = posterior->base_query.draws,
                                    .tiles = tiles};

    TRY(bnnd_forward_open(predictor->stream, &spec, &predictor->forward, err));
    predictor->tiles = tiles;
    return BNND_OK;
}

bnnd_status predictor_reserve(bnnd_predictor *predictor, const size_t bytes[WORK_BUFFERS],
                              bnnd_error *err) {
    for (int i = 0; i < WORK_BUFFERS; i++) {
        if (bytes[i] <= predictor->work_bytes[i])
            continue;
        bnnd_buffers_free(&predictor->work[i], 1);
        predictor->work_bytes[i] = 0;
        TRY(bnnd_buffers_alloc(predictor->stream, &bytes[i], 1, &predictor->work[i], err));
        predictor->work_bytes[i] = bytes[i];
    }
    return BNND_OK;
}
