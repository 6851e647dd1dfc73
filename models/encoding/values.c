/* Encodes rows from their features' values, with no table. */
#include "models/encoding/internal.h"

#include "bnnd/util.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

int bnnd_feature_index(const bnnd_encoding *encoding, const char *name) {
    for (int f = 0; name && f < encoding->feature_count; f++)
        if (strcmp(encoding->features[f].name, name) == 0)
            return f;
    return -1;
}

static bnnd_status alloc_values(const bnnd_encoding *encoding, bnnd_rows *rows, bnnd_error *err) {
    rows->features = encoding->feature_count;
    rows->values = calloc(MAX((size_t)rows->count * rows->features, 1), sizeof *rows->values);
    return rows->values ? BNND_OK : FAIL_MEMORY(err);
}

static bnnd_status read_values(const bnnd_encoding *encoding, const bnnd_table *table,
                               double *column_values, bnnd_rows *rows, bnnd_error *err) {
    TRY(alloc_values(encoding, rows, err));
    for (int f = 0; f < encoding->feature_count; f++) {
        const bnnd_feature *feature = &encoding->features[f];
        const bnnd_column *column;
        TRY(column_of_feature(table, encoding, feature, &column, err));
        TRY(column_as(table, column, feature->type, &feature->levels, column_values, err));
        for (int64_t row = 0; row < rows->count; row++) {
            const double value = column_values[rows->source[row]];
            const bool is_set_aside = feature->wild.set_aside && is_wild(&feature->wild, value);
            rows->values[row * rows->features + f] = is_set_aside ? NAN : value;
        }
    }
    return BNND_OK;
}

bnnd_status bnnd_encode_values(const bnnd_encoding *encoding, const bnnd_table *table,
                               bnnd_rows *rows, bnnd_error *err) {
    double *column_values = malloc(MAX(table->rows, 1) * sizeof *column_values);
    const bnnd_status status =
        column_values ? read_values(encoding, table, column_values, rows, err) : FAIL_MEMORY(err);
    free(column_values);
    return status;
}

/* A feature's column in a row's `unseen`: the number of earlier features that have one. */
static int categories_before(const bnnd_encoding *encoding, int feature) {
    int count = 0;
    for (int f = 0; f < feature; f++)
        count += bnnd_spreads_unseen(&encoding->features[f]);
    return count;
}

bnnd_status bnnd_rows_for_values(const bnnd_encoding *encoding, int64_t count, bnnd_rows *out,
                                 bnnd_error *err) {
    *out = (bnnd_rows){.count = count,
                       .inputs = encoding->shape.inputs,
                       .targets = encoding->shape.targets,
                       .categories = categories_before(encoding, encoding->feature_count)};
    TRY(bnnd_rows_alloc(out, false, encoding->offset, err));
    for (int64_t cell = 0; cell < count * out->targets; cell++)
        out->y[cell] = NAN;

    TRY(bnnd_rows_alloc_optional(out, &out->extrapolation_sd, 1, err));
    if (out->categories)
        TRY(bnnd_rows_alloc_optional(out, &out->unseen, out->categories, err));
    return alloc_values(encoding, out, err);
}

static void encode_value(const bnnd_encoding *encoding, int f, double value, bnnd_rows *rows,
                         int64_t row) {
    const bnnd_feature *feature = &encoding->features[f];
    const double prepared = feature_value(feature, value);
    rows->values[row * rows->features + f] = value;
    for (int i = feature->first_input; i < feature->first_input + feature->input_count; i++) {
        const bnnd_input *input = &encoding->inputs[i];
        const double x = (input_value(feature, input, prepared) - input->center) / input->scale;
        rows->x[row * rows->inputs + i] = (float)CLAMP(x, -FLT_MAX, FLT_MAX);
    }

    if (bnnd_spreads_unseen(feature))
        rows->unseen[row * rows->categories + categories_before(encoding, f)] =
            (float)(prepared == UNSEEN_LEVEL);
    if (encoding->offset && strcmp(encoding->offset, feature->name) == 0)
        for (int t = 0; t < rows->targets; t++)
            rows->offset[row * rows->targets + t] = (float)(value / encoding->targets[t].scale);
}

static void encode_extrapolation(const bnnd_encoding *encoding, bnnd_rows *rows, int64_t row) {
    const double *values = rows->values + row * rows->features;
    double sd = 0;
    for (int f = 0; f < encoding->feature_count; f++)
        sd = fmax(sd, bnnd_extrapolation_sd(&encoding->features[f], values[f]));
    rows->extrapolation_sd[row] = (float)sd;
}

void bnnd_set_features(const bnnd_encoding *encoding, const double *values, bnnd_rows *rows,
                       int64_t row) {
    for (int f = 0; f < encoding->feature_count; f++)
        encode_value(encoding, f, values[f], rows, row);
    encode_extrapolation(encoding, rows, row);
}

void bnnd_set_feature(const bnnd_encoding *encoding, int feature, double value, bnnd_rows *rows,
                      int64_t row) {
    encode_value(encoding, feature, value, rows, row);
    encode_extrapolation(encoding, rows, row);
}
