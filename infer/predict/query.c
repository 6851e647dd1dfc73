/* Runs a query on the kernels of prediction, a chunk of rows at a time, so that memory is bounded
 * whatever the size of the table. It also decodes answers into the user's units. */
#include "infer/predict/predictor.h"

#include "bnnd/timeline.h"
#include "bnnd/util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

extern const bnnd_kernel bnnd_kernel_predict_numbers, bnnd_kernel_predict_classes,
    bnnd_kernel_predict_quantiles, bnnd_kernel_predict_class_quantiles, bnnd_kernel_predict_crps,
    bnnd_kernel_predict_samples;

enum { THREADS_PER_CELL = 64, MOST_LAUNCHES = 4 };

/* How many rows with this hash of their values have been seen so far. */
typedef struct {
    uint64_t hash, count;
} row_count;

/* A query in progress. */
typedef struct {
    bnnd_predictor *predictor;
    const bnnd_rows *rows;
    const int64_t *order; /* [row]: its index in the caller's rows, if that differs; or NULL */
    predict_query *query;
    int chunk_rows;
    cell_info *cells;
    double *answers;
    /* A hash table, never more than half full. NULL if no noise is wanted. */
    row_count *row_counts;
    size_t table_size;
} query_runner;

static uint64_t hash_floats(uint64_t hash, const float *values, int count) {
    for (int i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        hash = bnnd_mix64(hash + bits + 1);
    }
    return hash;
}

/* The key of a row's random numbers. It depends on the row's own values, so that no different row
 * changes its samples. Equal rows are numbered, or their noise would be equal too. */
static uint64_t noise_key(const query_runner *r, int64_t row) {
    const bnnd_rows *rows = r->rows;
    uint64_t hash = hash_floats(bnnd_mix64(r->query->request->piece), rows->x + row * rows->inputs,
                                rows->inputs);
    if (rows->offset)
        hash = hash_floats(hash, rows->offset + row * rows->targets, rows->targets);

    size_t bucket = hash % r->table_size;
    while (r->row_counts[bucket].count && r->row_counts[bucket].hash != hash)
        bucket = (bucket + 1) % r->table_size;
    r->row_counts[bucket].hash = hash;
    return bnnd_mix64(hash + ++r->row_counts[bucket].count);
}

static void describe_cells(const query_runner *r, int64_t first, int count) {
    const bnnd_rows *rows = r->rows;
    cell_info *cell = r->cells;
    for (int64_t row = first; row < first + count; row++) {
        const uint64_t key = r->table_size ? noise_key(r, row) : 0;
        const float extrapolation_sd =
            rows->extrapolation_sd
                ? fminf(rows->extrapolation_sd[row], r->predictor->posterior->max_extrapolation_sd)
                : 0;
        for (int t = 0; t < rows->targets; t++) {
            const target_units *units = &r->predictor->posterior->targets[t];
            const float y = rows->y ? rows->y[row * rows->targets + t] : NAN;
            const float *labels =
                rows->labels ? rows->labels + (row * rows->targets + t) * BNND_INTERVAL_LABELS
                             : NULL;
            *cell++ = (cell_info){
                .noise_key = key + t,
                .y = isnan(y) ? 0 : y,
                .below = labels ? labels[BNND_LABEL_BELOW] : 0,
                .above = labels ? labels[BNND_LABEL_ABOVE] : 0,
                .extrapolation_sd = extrapolation_sd,
                .support = units->support,
                .offset = rows->offset ? rows->offset[row * rows->targets + t] : 0,
                .scale = (float)units->scale,
                .known = !isnan(y),
                .censoring = rows->censoring ? (int)rows->censoring[row] : BNND_UNCENSORED,
                .classes = units->classes};
        }
    }
}

/* Every kernel takes the same four buffers, and then up to two of its own. */
static bnnd_launch launch_of(const bnnd_predictor *predictor, const bnnd_kernel *kernel,
                             int parts_per_target, bnnd_buffer *fifth, bnnd_buffer *sixth) {
    bnnd_buffer *const *work = predictor->work;
    return (bnnd_launch){.kernel = kernel,
                         .parts =
                             predictor->posterior->base_query.network.targets * parts_per_target,
                         .threads = THREADS_PER_CELL,
                         .shared_bytes = THREADS_PER_CELL * sizeof(float),
                         .buffers = {work[WORK_QUERY], work[WORK_CELLS], work[WORK_MIXTURES],
                                     work[WORK_ANSWERS], fifth, sixth}};
}

static int list_launches(const query_runner *r, bnnd_launch launches[MOST_LAUNCHES]) {
    const bnnd_predictor *p = r->predictor;
    const query_info *info = &r->query->info;
    bnnd_buffer *outputs = bnnd_forward_outputs(p->forward);
    int count = 0;

    launches[count++] = p->posterior->classes
                            ? launch_of(p, &bnnd_kernel_predict_classes, 1, outputs,
                                        p->posterior->buffers[DRAW_SIGMAS])
                            : launch_of(p, &bnnd_kernel_predict_numbers, 1, outputs,
                                        p->posterior->buffers[DRAW_SIGMAS]);
    if (info->quantiles)
        launches[count++] = launch_of(p,
                                      p->posterior->classes ? &bnnd_kernel_predict_class_quantiles
                                                            : &bnnd_kernel_predict_quantiles,
                                      info->quantiles, p->work[WORK_PROBABILITIES], NULL);
    if (r->query->wants_crps)
        launches[count++] = launch_of(p, &bnnd_kernel_predict_crps, 2, NULL, NULL);
    if (info->samples)
        launches[count++] = launch_of(p, &bnnd_kernel_predict_samples, 1, NULL, NULL);
    return count;
}

static bnnd_status answer_chunk(const query_runner *r, int64_t first, int count, bnnd_error *err) {
    bnnd_predictor *predictor = r->predictor;
    const int targets = r->rows->targets, width = r->query->info.width;
    const size_t cells = (size_t)count * targets;

    describe_cells(r, first, count);
    TRY(bnnd_upload(predictor->stream, predictor->work[WORK_CELLS], 0, r->cells,
                    cells * sizeof *r->cells, err));

    const bnnd_rows chunk = bnnd_rows_view(r->rows, first, count);
    TRY(bnnd_forward_run(predictor->forward, &chunk, err));
    bnnd_launch launches[MOST_LAUNCHES];
    const int launch_count = list_launches(r, launches);
    TRY(bnnd_launch_once(predictor->stream, launches, launch_count, count, err));

    TRY(bnnd_download(predictor->stream, r->answers, predictor->work[WORK_ANSWERS], 0,
                      cells * width * sizeof *r->answers, err));

    bnnd_solver_misses misses;
    TRY(bnnd_forward_misses(predictor->forward, &misses, err));
    r->query->missed_tolerance |= misses.missed > 0;

    for (size_t i = 0; i < cells; i++) {
        const int64_t row = first + (int64_t)(i / targets);
        const answered_cell answered = {.row = r->order ? r->order[row] : row,
                                        .target = (int)(i % targets),
                                        .cell = &r->cells[i],
                                        .answer = r->answers + i * width};
        r->query->store(r->query->context, &answered);
    }
    return BNND_OK;
}

static bnnd_status prepare_device(query_runner *r, bnnd_error *err) {
    bnnd_predictor *predictor = r->predictor;
    const query_info *info = &r->query->info;
    const size_t mixture_bytes = sizeof(float) * info->columns * info->stride;
    const size_t answer_bytes = sizeof(double) * info->width;
    TRY(predictor_prepare_chunks(predictor, r->rows->count,
                                 r->rows->targets * (mixture_bytes + answer_bytes), &r->chunk_rows,
                                 err));

    const size_t cells = (size_t)r->chunk_rows * r->rows->targets;
    const size_t bytes[WORK_BUFFERS] = {
        [WORK_QUERY] = sizeof *info,
        [WORK_PROBABILITIES] = sizeof(double) * info->quantiles,
        [WORK_CELLS] = cells * sizeof(cell_info),
        [WORK_MIXTURES] = cells * mixture_bytes,
        [WORK_ANSWERS] = cells * answer_bytes,
    };
    TRY(predictor_reserve(predictor, bytes, err));

    TRY(bnnd_upload(predictor->stream, predictor->work[WORK_QUERY], 0, info, sizeof *info, err));
    if (!info->quantiles)
        return BNND_OK;
    return bnnd_upload(predictor->stream, predictor->work[WORK_PROBABILITIES], 0,
                       r->query->probabilities, bytes[WORK_PROBABILITIES], err);
}

static bnnd_status answer_all(query_runner *r, bnnd_error *err) {
    TRY(prepare_device(r, err));

    const size_t cells = (size_t)r->chunk_rows * r->rows->targets;
    r->cells = malloc(cells * sizeof *r->cells);
    r->answers = malloc(cells * r->query->info.width * sizeof *r->answers);
    r->table_size = r->query->wants_noise ? 2 * (size_t)r->rows->count : 0;
    if (r->table_size)
        r->row_counts = calloc(r->table_size, sizeof *r->row_counts);
    if (!r->cells || !r->answers || (r->table_size && !r->row_counts))
        return FAIL_MEMORY(err);

    const bnnd_watch watch = r->query->request->watch;
    for (int64_t first = 0; first < r->rows->count; first += r->chunk_rows) {
        if (watch.is_abandoned && watch.is_abandoned(watch.context))
            return FAIL(err, BNND_CONFLICT, "abandoned",
                        "The prediction was stopped before its end. Send the table again.");
        TRY(answer_chunk(r, first, (int)MIN(r->chunk_rows, r->rows->count - first), err));
    }
    return BNND_OK;
}

void query_copy_outcomes(const device_draws *posterior, query_info *info) {
    const bool of_classes = posterior->classes && !info->value_count;
    info->copied_column = of_classes ? COLUMN_CLASSES : COLUMN_MEAN;
    info->copies = of_classes ? posterior->classes : 1;
}

static void lay_out_answer(const device_draws *posterior, predict_query *query) {
    query_info *info = &query->info;
    info->width = ANSWER_LIST + posterior->classes + MAX(posterior->classes, 1) * info->quantiles;
    info->samples_at = query->wants_noise ? info->width : 0;
    info->width += query->wants_noise ? info->samples : 0;
    info->copies_at = info->width;
    info->width += info->samples * info->copies;
}

static int compare_places(const void *left, const void *right, void *places) {
    return ((const int *)places)[*(const int64_t *)left] -
           ((const int *)places)[*(const int64_t *)right];
}

/* A neural ODE's series may be interleaved in the table, but are simulated one after another. So
 * the rows are sorted by their place in the timeline first. */
static bnnd_status answer_by_series(query_runner *r, bnnd_error *err) {
    const bnnd_rows *given = r->rows;
    int64_t *order = malloc(given->count * sizeof *order);
    if (!order)
        return FAIL_MEMORY(err);

    for (int64_t row = 0; row < given->count; row++)
        order[row] = row;
    qsort_r(order, given->count, sizeof *order, compare_places, given->place);

    bnnd_rows sorted;
    bnnd_status status = bnnd_rows_select(given, order, given->count, &sorted, err);
    r->rows = &sorted;
    r->order = order;
    if (status == BNND_OK)
        status = answer_all(r, err);
    r->rows = given;
    r->order = NULL;

    bnnd_rows_free(&sorted);
    free(order);
    return status;
}

bnnd_status query_run(bnnd_predictor *predictor, const bnnd_rows *rows, predict_query *query,
                      bnnd_error *err) {
    if (rows->count == 0)
        return BNND_OK;

    lay_out_answer(predictor->posterior, query);
    query_runner r = {.predictor = predictor, .rows = rows, .query = query};
    const bnnd_status status = rows->timeline ? answer_by_series(&r, err) : answer_all(&r, err);

    free(r.cells);
    free(r.answers);
    free(r.row_counts);
    return status;
}

static double within_bounds(const bnnd_bounds *bounds, double value) {
    if (bounds->has_floor && value < bounds->floor)
        return bounds->floor;
    return bounds->has_cap && value > bounds->cap ? bounds->cap : value;
}

double value_in_units(const device_draws *posterior, int target, double encoded) {
    const target_units *units = &posterior->targets[target];
    if (posterior->base_query.value_count && !isnan(encoded))
        return posterior
            ->values[(int)CLAMP(ceil(encoded - 0.5), 0, posterior->base_query.value_count - 1)];
    if (units->bounds.has_floor && encoded <= units->support.floor)
        return units->bounds.floor;
    if (units->bounds.has_cap && encoded >= units->support.cap)
        return units->bounds.cap;

    const double value = units->center + units->scale * encoded;
    if (posterior->base_query.logarithmic)
        return exp(value);
    return within_bounds(&units->bounds, units->bounds.whole ? ceil(value - 0.5) + 0.0 : value);
}

/* The kernels' moments of a logarithmic target are already those of exp(scale y), and those of a
 * discrete one are of its values rescaled to run from 0 to 1. */
double unit_of_moments(const device_draws *posterior, int target) {
    const int values = posterior->base_query.value_count;
    if (posterior->base_query.logarithmic)
        return exp(posterior->targets[target].center);
    return values ? posterior->values[values - 1] - posterior->values[0]
                  : posterior->targets[target].scale;
}

double mean_in_units(const device_draws *posterior, int target, double encoded) {
    const target_units *units = &posterior->targets[target];
    const double origin = posterior->base_query.logarithmic   ? 0
                          : posterior->base_query.value_count ? posterior->values[0]
                                                              : units->center;
    return within_bounds(&units->bounds, origin + unit_of_moments(posterior, target) * encoded);
}

double log_density_in_units(const device_draws *posterior, const answered_cell *answered,
                            double encoded) {
    if (!answered->cell->known)
        return NAN;
    if (answered->cell->below + answered->cell->above > 0)
        return encoded; /* an interval's probability has no units */
    if (posterior->base_query.network.zeros && answered->cell->y == BNND_LOG_OF_ZERO)
        return encoded; /* nor has a zero's */

    const target_units *units = &posterior->targets[answered->target];
    const double y = answered->cell->y;
    const double jacobian =
        posterior->base_query.logarithmic ? y - (units->center + units->scale * y) : 0;
    return encoded - log(units->scale) + jacobian;
}
