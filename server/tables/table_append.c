#include "server/tables/table_append.h"

#include "bnnd/util.h"
#include "server/tables/table_groups.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* One column of both tables. `values` has room for all the rows, and begins with the old ones. */
typedef struct {
    const bnnd_table *table, *more;
    bnnd_column *old;
    const bnnd_column *added;
} column_pair;

static bool has_levels(const bnnd_column *column) {
    return column->type == BNND_COLUMN_CATEGORY || column->type == BNND_COLUMN_TEXT;
}

/* ---- Levels ---- */

/* Spells a column's values as levels, and sets `indices` [row] to match. */
static bnnd_status as_levels(const bnnd_table *table, const bnnd_column *column, bnnd_levels *out,
                             double *indices, bnnd_error *err) {
    if (has_levels(column)) {
        memmove(indices, column->values, sizeof *indices * table->rows);
        return bnnd_levels_copy(&column->levels, out, err);
    }

    TRY(column_keys(table, column, INT_MAX, out, err));
    int *keys = malloc(sizeof *keys * table->rows);
    const bnnd_status status =
        keys ? column_find_keys(table, column, out, keys, err) : FAIL_MEMORY(err);
    for (int64_t row = 0; status == BNND_OK && row < table->rows; row++)
        indices[row] = keys[row] < 0 ? NAN : (double)keys[row];
    free(keys);
    return status;
}

static int by_level(const void *a, const void *b, void *levels) {
    const bnnd_levels *all = levels;
    return level_order(all->type, all->names[*(const int *)a], all->names[*(const int *)b]);
}

/* Moves the names of `added` that `levels` lacks into it, and sets `places` [added level]. */
static bnnd_status unite_levels(bnnd_levels *levels, bnnd_levels *added, int *places,
                                bnnd_error *err) {
    TRY(bnnd_levels_find_all(levels, added, places, err));
    char **names = realloc(levels->names, sizeof *names * (levels->count + added->count + 1));
    if (!names)
        return FAIL_MEMORY(err);

    levels->names = names;
    for (int i = 0; i < added->count; i++) {
        if (places[i] >= 0)
            continue;
        if (levels->type != added->type)
            levels->type = levels->count ? BNND_LEVEL_STRING : added->type;
        places[i] = levels->count;
        names[levels->count++] = added->names[i];
        added->names[i] = NULL;
    }
    return BNND_OK;
}

/* Sorts the column's levels, and renumbers its first `rows` values to match. */
static bnnd_status sort_levels(bnnd_column *column, int64_t rows, bnnd_error *err) {
    const int count = column->levels.count;
    int *order = malloc(sizeof *order * (2 * (size_t)count + 1));
    char **sorted = malloc(sizeof *sorted * (count + 1));
    if (!order || !sorted) {
        free(order);
        free(sorted);
        return FAIL_MEMORY(err);
    }

    int *ranks = order + count;
    for (int i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, count, sizeof *order, by_level, &column->levels);
    for (int i = 0; i < count; i++) {
        sorted[i] = column->levels.names[order[i]];
        ranks[order[i]] = i;
    }
    for (int64_t row = 0; row < rows; row++)
        if (!isnan(column->values[row]))
            column->values[row] = ranks[(int)column->values[row]];

    free(order);
    free(column->levels.names);
    column->levels.names = sorted;
    return BNND_OK;
}

/* `added` gets the new rows' levels, which the caller frees. */
static bnnd_status join_levels(column_pair pair, bnnd_levels *added, bnnd_error *err) {
    bnnd_column *old = pair.old;
    double *tail = old->values + pair.table->rows;
    if (!has_levels(old)) {
        bnnd_levels spelled = {0};
        const bnnd_status status = as_levels(pair.table, old, &spelled, old->values, err);
        old->levels = spelled;
        old->type = BNND_COLUMN_TEXT;
        TRY(status);
    }
    TRY(as_levels(pair.more, pair.added, added, tail, err));

    int *places = malloc(sizeof *places * (added->count + 1));
    const bnnd_status status =
        places ? unite_levels(&old->levels, added, places, err) : FAIL_MEMORY(err);
    for (int64_t row = 0; status == BNND_OK && row < pair.more->rows; row++)
        if (!isnan(tail[row]))
            tail[row] = places[(int)tail[row]];
    free(places);
    TRY(status);

    if (old->levels.count > BNND_MAX_LEVELS)
        old->type = BNND_COLUMN_TEXT;
    return sort_levels(old, pair.table->rows + pair.more->rows, err);
}

/* ---- Columns ---- */

static bnnd_status append_column(column_pair pair, bnnd_error *err) {
    bnnd_column *old = pair.old;
    double *values = realloc(old->values, sizeof *values * (pair.table->rows + pair.more->rows));
    if (!values)
        return FAIL_MEMORY(err);
    old->values = values;

    const bool is_empty = !pair.added || pair.added->missing == pair.more->rows;
    bnnd_status status = BNND_OK;
    if (is_empty || (old->type == pair.added->type && !has_levels(old))) {
        for (int64_t row = 0; row < pair.more->rows; row++)
            values[pair.table->rows + row] = is_empty ? NAN : pair.added->values[row];
    } else {
        bnnd_levels added = {0};
        status = join_levels(pair, &added, err);
        bnnd_levels_free(&added);
    }
    old->missing += is_empty ? pair.more->rows : pair.added->missing;
    return status;
}

/* A column of the fit's must be in both tables, and keep its meaning. `name` may be NULL. */
static bnnd_status check_column(const bnnd_table *table, const bnnd_table *more, const char *name,
                                bnnd_error *err) {
    const bnnd_column *added, *old = name ? bnnd_table_find(table, name) : NULL;
    if (!old)
        return BNND_OK;
    TRY(bnnd_feature_column(more, name, &added, err));
    if (has_levels(old) || added->missing == more->rows)
        return BNND_OK;

    if (added->type != old->type)
        return FAIL_CELL(
            err, BNND_INVALID, "wrong_column_type", name, 0,
            "Column \"%.200s\" has type %s in the fitted rows, and %s in the new ones. "
            "Correct them, or send them with %s=%.200s.",
            name, bnnd_column_type_names[old->type], bnnd_column_type_names[added->type],
            old->type == BNND_COLUMN_NUMBER ? "numeric" : "datetime", name);

    for (int64_t row = 0; old->percent && !added->percent && row < more->rows; row++)
        if (fabs(added->values[row]) > 1)
            return FAIL_CELL(err, BNND_INVALID, "percent_expected", name, more->lines[row],
                             "Column \"%.200s\" was in %% in the fitted rows, and %s %" PRId64
                             " of the new ones has %g with no %% sign. Write the sign there too.",
                             name, bnnd_line_word(more), more->lines[row], added->values[row]);
    return BNND_OK;
}

static bnnd_status check_columns(const bnnd_table *table, const bnnd_table *more,
                                 const bnnd_encoding *fit, bnnd_error *err) {
    const char *const others[] = {fit->weights, fit->offset, bnnd_censoring_column(fit),
                                  fit->time.name, fit->time.series};
    for (int f = 0; f < fit->feature_count; f++)
        TRY(check_column(table, more, fit->features[f].name, err));
    for (int t = 0; t < fit->shape.targets; t++)
        TRY(check_column(table, more, fit->targets[t].name, err));
    for (int i = 0; i < COUNT_OF(others); i++)
        TRY(check_column(table, more, others[i], err));
    return BNND_OK;
}

bnnd_status table_append(bnnd_table *table, const bnnd_table *more, const bnnd_encoding *fit,
                         bnnd_error *err) {
    const int64_t rows = table->rows + more->rows;
    TRY(check_columns(table, more, fit, err));
    if (rows > BNND_MAX_ROWS || rows * table->column_count > BNND_MAX_CELLS)
        return FAIL(err, BNND_TOO_LARGE, "too_many_rows",
                    "The old and new rows together are more than %d rows or %d cells. Fit a sample "
                    "of them afresh.",
                    BNND_MAX_ROWS, BNND_MAX_CELLS);

    int64_t *lines = realloc(table->lines, sizeof *lines * rows);
    if (!lines)
        return FAIL_MEMORY(err);
    table->lines = lines;
    memcpy(lines + table->rows, more->lines, sizeof *lines * more->rows);

    for (int c = 0; c < table->column_count; c++) {
        bnnd_column *old = &table->columns[c];
        TRY(append_column((column_pair){table, more, old, bnnd_table_find_from(more, old->name, c)},
                          err));
    }
    table->rows = rows;
    return BNND_OK;
}
