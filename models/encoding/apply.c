/* Applies an encoding to a table, finding its columns by name. Scaling is done in double precision,
 * so that large values with small differences survive the conversion to float. In a prediction, a
 * row's encoded inputs do not depend on the other rows. */
#include "models/encoding/internal.h"

#include "bnnd/limits.h"
#include "bnnd/util.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Stores `value` as a float, or fails with an error that names the cell if it is too large. */
static bnnd_status store_as_float(const encoder *e, const bnnd_column *column, int64_t row,
                                  double value, float *out, bnnd_error *err) {
    if (fabs(value) <= FLT_MAX) {
        *out = (float)value;
        return BNND_OK;
    }
    return FAIL_CELL(err, BNND_INVALID, "value_too_large", column->name, e->table->lines[row],
                     "Column \"%.200s\" has %g in %s %" PRId64 ", which is too large for the "
                     "network's 32-bit numbers. Correct it, or rescale the column.",
                     column->name, column->values[row], bnnd_line_word(e->table),
                     e->table->lines[row]);
}

/* Stores for the predictor whether row `i` extrapolates in this feature, or has an unseen level. */
static bnnd_status mark_extrapolation(const encoder *e, const bnnd_feature *feature, int category,
                                      int64_t i, bnnd_error *err) {
    bnnd_rows *rows = e->rows;
    const double value = e->values[rows->source[i]],
                 extrapolation_sd = bnnd_extrapolation_sd(feature, value);
    if (extrapolation_sd > 0) {
        TRY(bnnd_rows_alloc_optional(rows, &rows->extrapolation_sd, 1, err));
        rows->extrapolation_sd[i] = fmaxf(rows->extrapolation_sd[i], (float)extrapolation_sd);
    }

    if (bnnd_spreads_unseen(feature) && feature_value(feature, value) == UNSEEN_LEVEL) {
        TRY(bnnd_rows_alloc_optional(rows, &rows->unseen, rows->categories, err));
        rows->unseen[i * rows->categories + category] = 1;
    }
    return BNND_OK;
}

/* Fills the feature's inputs in every row. `category` is its column in `rows->unseen`. */
static bnnd_status encode_feature(const encoder *e, const bnnd_feature *feature, int category,
                                  bnnd_error *err) {
    const bnnd_column *column;
    TRY(column_of_feature(e->table, e->encoding, feature, &column, err));
    TRY(column_as(e->table, column, feature->type, &feature->levels, e->values, err));
    inspect_feature(e, feature, column);

    const bnnd_input *inputs = e->encoding->inputs + feature->first_input;
    for (int64_t i = 0; i < e->rows->count; i++) {
        const int64_t row = e->rows->source[i];
        const double prepared = feature_value(feature, e->values[row]);
        float *x = e->rows->x + i * e->rows->inputs + feature->first_input;
        for (int k = 0; k < feature->input_count; k++) {
            const double value = input_value(feature, &inputs[k], prepared);
            TRY(store_as_float(e, column, row, (value - inputs[k].center) / inputs[k].scale, &x[k],
                               err));
        }
        TRY(mark_extrapolation(e, feature, category, i, err));
    }
    return BNND_OK;
}

static bnnd_status read_target(const encoder *e, const bnnd_target *target,
                               const bnnd_column *column, bnnd_error *err) {
    const bnnd_levels *levels = target->values.count ? &target->values : &target->classes;
    return column_as(e->table, column, levels->count ? BNND_COLUMN_CATEGORY : BNND_COLUMN_NUMBER,
                     levels, e->values, err);
}

/* Sets the interval that each value of target `t` stands for, given its bounds and grid. */
static bnnd_status set_target_intervals(const encoder *e, int t, bnnd_error *err) {
    bnnd_rows *rows = e->rows;
    const bnnd_support support = bnnd_target_support(&e->encoding->targets[t]);
    TRY(bnnd_rows_alloc_optional(rows, &rows->labels, rows->targets * BNND_INTERVAL_LABELS, err));
    for (int64_t cell = t; cell < rows->count * rows->targets; cell += rows->targets)
        bnnd_label_interval(support, rows->y[cell], rows->labels + cell * BNND_INTERVAL_LABELS);
    return BNND_OK;
}

/* Fills target `t` in every row. In a prediction the target is optional, so a bad value gives a
 * warning and NaN instead of an error. */
static bnnd_status encode_target(const encoder *e, int t, bnnd_error *err) {
    const bnnd_target *target = &e->encoding->targets[t];
    const bnnd_target_kind kind = e->encoding->shape.target_kind;
    float *y = e->rows->y + t;
    for (int64_t i = 0; i < e->rows->count; i++)
        y[i * e->rows->targets] = NAN;

    const bnnd_column *column = bnnd_table_find(e->table, target->name);
    if (!column)
        return BNND_OK;

    const bnnd_status status = read_target(e, target, column, err);
    if (status == BNND_INVALID && !e->training) {
        bnnd_notes_add(e->warnings, "target_ignored", "The target is ignored. %.500s",
                       err->message);
        return BNND_OK;
    }
    TRY(status);

    row_tally fresh = {0};
    row_tally *impossible =
        e->earlier ? &e->earlier[e->encoding->feature_count + t].unknown : &fresh;
    for (int64_t i = 0; i < e->rows->count; i++) {
        const int64_t row = e->rows->source[i];
        const double value = e->values[row];
        if (isnan(value))
            continue;

        const double linked = kind == BNND_TARGET_POSITIVE ? log(value) : value;
        const double encoded = isinf(linked) && value == 0
                                   ? BNND_LOG_OF_ZERO
                                   : (linked - target->center) / target->scale;
        const bool in_bounds =
            !e->encoding->shape.keeps_support || bounds_allow(&target->bounds, value);
        const bool set_aside =
            target->wild.set_aside && is_wild(&target->wild, column->values[row]);
        const bnnd_status refused =
            target_allows(&e->encoding->shape, value) && in_bounds && !set_aside
                ? store_as_float(e, column, row, encoded, &y[i * e->rows->targets], err)
                : refuse_target_value(kind, e->table, column, row, value, err);
        if (refused != BNND_OK && e->training)
            return refused;
        if (refused != BNND_OK)
            tally_row(e, impossible, row);
    }

    warn_of_rows(e, *impossible, "target_ignored", column->name,
                 kind == BNND_TARGET_CLASS ? "has a class that the fit never saw"
                                           : "has a value that the likelihood cannot give",
                 "Such a row is predicted, but not scored.");
    return e->encoding->shape.keeps_support ? set_target_intervals(e, t, err) : BNND_OK;
}

/* Sets `kept` to NaN for each row that lacks a target, and takes it off the count of rows. */
static bnnd_status drop_incomplete_rows(const encoder *e, bnnd_error *err) {
    for (int t = 0; t < e->encoding->shape.targets; t++) {
        const bnnd_column *column;
        TRY(bnnd_table_column(e->table, e->encoding->targets[t].name, "target", &column, err));
        row_tally missing = {0};
        for (int64_t row = 0; row < e->table->rows; row++) {
            if (!isnan(column->values[row]))
                continue;
            tally_row(e, &missing, row);
            e->rows->count -= !isnan(e->kept[row]);
            e->kept[row] = NAN;
        }
        warn_of_rows(e, missing, "rows_dropped", column->name, "is missing",
                     "A row without its target is left out of the fit.");
    }

    if (e->rows->count > 0)
        return BNND_OK;
    return FAIL_FIELD(err, "target", "No row has its target, so there is nothing to learn from.");
}

/* Sets `kept` to NaN for each merged duplicate, and each row whose target is set aside as wild. */
static bnnd_status drop_copies_and_wild_rows(const encoder *e, bnnd_error *err) {
    int64_t merged;
    TRY(merge_copies(e->encoding, e->table, e->kept, &merged, e->warnings, err));
    e->rows->count -= merged;

    for (int t = 0; t < e->encoding->shape.targets; t++) {
        const bnnd_wild *wild = &e->encoding->targets[t].wild;
        const bnnd_column *column = bnnd_table_find(e->table, e->encoding->targets[t].name);
        column_faults faults = {0};
        for (int64_t row = 0; wild->count > 0 && row < e->table->rows; row++) {
            if (isnan(e->kept[row]) || !is_wild(wild, column->values[row]))
                continue;
            tally_unknown(e, &faults, column, row);
            if (!wild->set_aside)
                continue;
            e->kept[row] = NAN;
            e->rows->count--;
        }
        warn_of_wild(e, column->name, wild, &faults,
                     "Such a row is left out of the fit, unless you name a likelihood.");
    }
    return BNND_OK;
}

/* For a neural ODE, sets `kept` to NaN for each row that has none of its targets. */
static bnnd_status mark_unobserved_rows(const encoder *e, bnnd_error *err) {
    for (int64_t row = 0; row < e->table->rows; row++)
        e->kept[row] = NAN;
    for (int t = 0; t < e->encoding->shape.targets; t++) {
        const bnnd_column *column;
        TRY(bnnd_table_column(e->table, e->encoding->targets[t].name, "target", &column, err));
        for (int64_t row = 0; row < e->table->rows; row++)
            if (!isnan(column->values[row]))
                e->kept[row] = 0;
    }
    return BNND_OK;
}

/* Removes the rows that mark_unobserved_rows marked. They stay in the timeline. */
static bnnd_status drop_unobserved_rows(const encoder *e, bnnd_error *err) {
    bnnd_rows all = *e->rows;
    int64_t count = 0, *indices = malloc(MAX(all.count, 1) * sizeof *indices);
    if (!indices)
        return FAIL_MEMORY(err);

    for (int64_t row = 0; row < all.count; row++)
        if (!isnan(e->kept[row]))
            indices[count++] = row;

    const bnnd_status status = bnnd_rows_select(&all, indices, count, e->rows, err);
    free(indices);
    bnnd_rows_free(&all);
    return status;
}

/* Finds the columns of weights and offsets. A prediction needs its offsets, but uses weights only
 * if every row has a valid one. */
static bnnd_status find_weights_and_offset(const encoder *e, const bnnd_column **weights,
                                           const bnnd_column **offset, bnnd_error *err) {
    const bnnd_encoding *encoding = e->encoding;
    *weights = NULL;
    *offset = NULL;
    if (encoding->weights &&
        column_of_weights(e->table, encoding->weights, e->kept, weights, err) != BNND_OK) {
        if (e->training)
            return err->status;
        *weights = NULL;
    }

    if (!encoding->offset)
        return BNND_OK;
    TRY(bnnd_feature_column(e->table, encoding->offset, offset, err));
    return column_of_offsets(e->table, encoding->offset, e->kept, offset, err);
}

/* The divisor of the weights: the mean of the nonzero ones if they are relative, or else 1. */
static double weight_unit(const encoder *e, const bnnd_column *weights) {
    if (!weights || !e->training || e->encoding->weights_are != BNND_WEIGHTS_RELATIVE)
        return 1;

    double sum = 0, count = 0;
    for (int64_t row = 0; row < e->table->rows; row++) {
        if (!isnan(e->kept[row]) && weights->values[row] != 0) {
            sum += weights->values[row];
            count++;
        }
    }
    return count > 0 ? sum / count : 1;
}

/* Decides which rows to keep, allocates them, and fills in their weights, offsets and sources. */
static bnnd_status prepare_rows(const encoder *e, bnnd_error *err) {
    bnnd_rows *rows = e->rows;
    const bnnd_column *weights, *offset;
    const bool is_ode = e->encoding->time.name;
    if (e->training)
        TRY(is_ode ? mark_unobserved_rows(e, err) : drop_incomplete_rows(e, err));
    if (e->training && !is_ode)
        TRY(drop_copies_and_wild_rows(e, err));

    TRY(find_weights_and_offset(e, &weights, &offset, err));
    if (rows->count * rows->inputs > BNND_MAX_CELLS)
        return FAIL(err, BNND_TOO_LARGE, "too_many_cells",
                    "%" PRId64 " rows of %d inputs are more than the limit of %d numbers. Use "
                    "fewer rows, or fewer categories with many levels.",
                    rows->count, rows->inputs, BNND_MAX_CELLS);

    TRY(bnnd_rows_alloc(rows, weights, offset, err));
    const double unit = weight_unit(e, weights);
    for (int64_t row = 0, i = 0; row < e->table->rows; row++) {
        if (isnan(e->kept[row]) && !is_ode)
            continue;
        if (weights)
            rows->weight[i] = (float)(weights->values[row] / unit);
        for (int t = 0; offset && t < rows->targets; t++)
            TRY(store_as_float(e, offset, row, offset->values[row] / e->encoding->targets[t].scale,
                               &rows->offset[i * rows->targets + t], err));
        rows->source[i++] = row;
    }
    return BNND_OK;
}

static bnnd_status encode_columns(const encoder *e, bnnd_error *err) {
    TRY(prepare_rows(e, err));

    const bnnd_feature *features = e->encoding->features;
    for (int f = 0; f < e->encoding->feature_count; f++)
        e->rows->categories += bnnd_spreads_unseen(&features[f]);
    for (int f = 0, category = 0; f < e->encoding->feature_count; f++) {
        TRY(encode_feature(e, &features[f], category, err));
        category += bnnd_spreads_unseen(&features[f]);
    }

    for (int t = 0; t < e->rows->targets; t++)
        TRY(encode_target(e, t, err));
    if (e->encoding->shape.censored)
        TRY(encode_censoring(e, err));
    if (!e->encoding->time.name)
        return BNND_OK;

    const bnnd_column *time;
    TRY(bnnd_feature_column(e->table, e->encoding->time.name, &time, err));
    const char *series = e->encoding->time.series;
    if (series && !bnnd_table_find(e->table, series))
        bnnd_notes_add(
            e->warnings, "one_series",
            "The table has no column \"%.200s\", so all its rows are one series. If they "
            "are several, add it.",
            series);
    TRY(encode_time(e->encoding, e->table, time, e->rows, err));
    return e->training ? drop_unobserved_rows(e, err) : BNND_OK;
}

static bnnd_status encode(encoder e, bnnd_error *err) {
    *e.rows = (bnnd_rows){.count = e.table->rows,
                          .inputs = e.encoding->shape.inputs,
                          .targets = e.encoding->shape.targets};
    e.values = malloc(MAX(e.table->rows, 1) * sizeof *e.values);
    e.kept = calloc(MAX(e.table->rows, 1), sizeof *e.kept);

    const bnnd_status status = e.values && e.kept ? encode_columns(&e, err) : FAIL_MEMORY(err);
    free(e.values);
    free(e.kept);
    if (status != BNND_OK)
        bnnd_rows_free(e.rows);
    return status;
}

bnnd_status bnnd_encode_training(const bnnd_encoding *encoding, const bnnd_table *table,
                                 bnnd_rows *out, bnnd_notes *warnings, bnnd_error *err) {
    return encode((encoder){.encoding = encoding,
                            .table = table,
                            .training = true,
                            .rows = out,
                            .warnings = warnings},
                  err);
}

bnnd_status bnnd_encode_new(const bnnd_encoding *encoding, const bnnd_table *table, bnnd_rows *out,
                            bool *out_of_range, bnnd_notes *warnings, bnnd_error *err) {
    if (out_of_range)
        memset(out_of_range, 0, table->rows * sizeof *out_of_range);
    return encode((encoder){.encoding = encoding,
                            .table = table,
                            .rows = out,
                            .out_of_range = out_of_range,
                            .warnings = warnings},
                  err);
}

/* Encodes each piece in turn and discards the rows. The counts of faults accumulate, so each
 * piece's warnings replace those of the piece before. */
static bnnd_status check_pieces(encoder e, const bnnd_table_pieces *pieces, bnnd_error *err) {
    const int count = e.warnings->count, omitted = e.warnings->omitted;
    bnnd_rows rows;
    e.rows = &rows;
    for (int64_t index = 0; index < pieces->count; index++) {
        e.warnings->count = count;
        e.warnings->omitted = omitted;
        TRY(pieces->read(pieces->context, index, &e.table, err));
        TRY(encode(e, err));
        bnnd_rows_free(&rows);
    }
    return BNND_OK;
}

bnnd_status bnnd_encode_check_pieces(const bnnd_encoding *encoding, const bnnd_table_pieces *pieces,
                                     bnnd_notes *warnings, bnnd_error *err) {
    column_faults *faults =
        calloc((size_t)encoding->feature_count + (size_t)encoding->shape.targets, sizeof *faults);
    if (!faults)
        return FAIL_MEMORY(err);
    const bnnd_status status = check_pieces(
        (encoder){.encoding = encoding, .earlier = faults, .warnings = warnings}, pieces, err);
    free(faults);
    return status;
}
