/* Allocating and selecting encoded rows. */
#include "bnnd/rows.h"

#include "bnnd/likelihoods.h"
#include "bnnd/timeline.h"
#include "bnnd/util.h"

#include <stdlib.h>
#include <string.h>

static void *alloc_array(int64_t rows, int columns, size_t size) {
    return calloc(MAX((size_t)rows * columns, 1), size);
}

bnnd_status bnnd_rows_alloc(bnnd_rows *rows, bool weighted, bool has_offset, bnnd_error *err) {
    rows->x = alloc_array(rows->count, rows->inputs, sizeof(float));
    rows->y = alloc_array(rows->count, rows->targets, sizeof(float));
    rows->weight = weighted ? alloc_array(rows->count, 1, sizeof(float)) : NULL;
    rows->offset = has_offset ? alloc_array(rows->count, rows->targets, sizeof(float)) : NULL;
    rows->source = alloc_array(rows->count, 1, sizeof(int64_t));
    if (rows->x && rows->y && rows->source && (rows->weight || !weighted) &&
        (rows->offset || !has_offset))
        return BNND_OK;
    bnnd_rows_free(rows);
    return FAIL_MEMORY(err);
}

bnnd_status bnnd_rows_alloc_optional(const bnnd_rows *rows, float **array, int columns,
                                     bnnd_error *err) {
    if (!*array)
        *array = alloc_array(rows->count, columns, sizeof(float));
    return *array ? BNND_OK : FAIL_MEMORY(err);
}

/* Copies the rows of `from` at `indices` into `to`. It does nothing for an array that is absent. */
static void gather(float *to, const float *from, int columns, const int64_t *indices,
                   int64_t count) {
    if (!to || !from)
        return;
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * columns, from + indices[i] * columns, columns * sizeof *to);
}

/* Copies one row of an array that `to` may lack. It is zeros if `from` lacks it. */
static void copy_row(float *to, int64_t to_row, const float *from, int64_t from_row, int columns) {
    if (to && from)
        memcpy(to + to_row * columns, from + from_row * columns, columns * sizeof *to);
    else if (to)
        memset(to + to_row * columns, 0, columns * sizeof *to);
}

void bnnd_rows_copy_inputs(bnnd_rows *to, int64_t to_row, const bnnd_rows *from, int64_t from_row) {
    copy_row(to->x, to_row, from->x, from_row, to->inputs);
    copy_row(to->offset, to_row, from->offset, from_row, to->targets);
    copy_row(to->extrapolation_sd, to_row, from->extrapolation_sd, from_row, 1);
    copy_row(to->unseen, to_row, from->unseen, from_row, to->categories);
    memcpy(to->values + to_row * to->features, from->values + from_row * from->features,
           to->features * sizeof *to->values);
    to->source[to_row] = from->source[from_row];
}

static bnnd_status gather_values(const bnnd_rows *rows, const int64_t *indices, bnnd_rows *out,
                                 bnnd_error *err) {
    if (!rows->values)
        return BNND_OK;
    out->features = rows->features;
    out->values = alloc_array(out->count, out->features, sizeof *out->values);
    if (!out->values)
        return FAIL_MEMORY(err);

    for (int64_t i = 0; i < out->count; i++)
        memcpy(out->values + i * out->features, rows->values + indices[i] * rows->features,
               out->features * sizeof *out->values);
    return BNND_OK;
}

static bnnd_status gather_optional(const bnnd_rows *rows, const int64_t *indices, bnnd_rows *out,
                                   bnnd_error *err) {
    const int labels = rows->targets * BNND_INTERVAL_LABELS;
    if (rows->labels)
        TRY(bnnd_rows_alloc_optional(out, &out->labels, labels, err));
    if (rows->censoring)
        TRY(bnnd_rows_alloc_optional(out, &out->censoring, 1, err));
    if (rows->extrapolation_sd)
        TRY(bnnd_rows_alloc_optional(out, &out->extrapolation_sd, 1, err));
    if (rows->unseen)
        TRY(bnnd_rows_alloc_optional(out, &out->unseen, rows->categories, err));
    gather(out->labels, rows->labels, labels, indices, out->count);
    gather(out->censoring, rows->censoring, 1, indices, out->count);
    gather(out->extrapolation_sd, rows->extrapolation_sd, 1, indices, out->count);
    gather(out->unseen, rows->unseen, rows->categories, indices, out->count);
    TRY(gather_values(rows, indices, out, err));
    if (!rows->timeline)
        return BNND_OK;

    out->place = alloc_array(out->count, 1, sizeof *out->place);
    if (!out->place)
        return FAIL_MEMORY(err);

    for (int64_t i = 0; i < out->count; i++)
        out->place[i] = rows->place[indices[i]];
    out->timeline = rows->timeline;
    out->timeline->references++;
    return BNND_OK;
}

bnnd_status bnnd_rows_select(const bnnd_rows *rows, const int64_t *indices, int64_t count,
                             bnnd_rows *out, bnnd_error *err) {
    *out = (bnnd_rows){.count = count,
                       .inputs = rows->inputs,
                       .targets = rows->targets,
                       .categories = rows->categories};
    TRY(bnnd_rows_alloc(out, rows->weight, rows->offset, err));
    gather(out->x, rows->x, rows->inputs, indices, count);
    gather(out->y, rows->y, rows->targets, indices, count);
    gather(out->weight, rows->weight, 1, indices, count);
    gather(out->offset, rows->offset, rows->targets, indices, count);
    for (int64_t i = 0; i < count; i++)
        out->source[i] = rows->source ? rows->source[indices[i]] : indices[i];

    const bnnd_status status = gather_optional(rows, indices, out, err);
    if (status != BNND_OK)
        bnnd_rows_free(out);
    return status;
}

bnnd_rows bnnd_rows_view(const bnnd_rows *rows, int64_t first, int64_t count) {
    bnnd_rows view = *rows;
    view.count = count;
    view.x += first * rows->inputs;
    if (view.y)
        view.y += first * rows->targets;
    if (view.weight)
        view.weight += first;
    if (view.offset)
        view.offset += first * rows->targets;
    if (view.labels)
        view.labels += first * rows->targets * BNND_INTERVAL_LABELS;
    if (view.censoring)
        view.censoring += first;
    if (view.extrapolation_sd)
        view.extrapolation_sd += first;
    if (view.unseen)
        view.unseen += first * rows->categories;
    if (view.source)
        view.source += first;
    if (view.values)
        view.values += first * rows->features;
    if (view.place)
        view.place += first;
    return view;
}

void bnnd_rows_free(bnnd_rows *rows) {
    free(rows->x);
    free(rows->y);
    free(rows->weight);
    free(rows->offset);
    free(rows->labels);
    free(rows->censoring);
    free(rows->extrapolation_sd);
    free(rows->unseen);
    free(rows->source);
    free(rows->values);
    free(rows->place);
    bnnd_timeline_release(rows->timeline);
    *rows = (bnnd_rows){0};
}
