/* Reads a table in three steps: it opens the format (formats.h), scans the cells into a raw table
 * (scan.h), and converts each raw column to its type (convert.h). */
#include "server/tables/table_read.h"

#include "bnnd/words.h"
#include "server/tables/convert.h"
#include "server/tables/formats.h"

#include <math.h>
#include <stdlib.h>

static bnnd_status refuse_listed_name(const raw_table *raw, const char *name, const char *option,
                                      bnnd_error *err) {
    bnnd_nearest nearest = {.wanted = name};
    for (int c = 0; c < raw->column_count; c++)
        bnnd_nearest_offer(&nearest, raw->columns[c].name);
    bnnd_error_set(
        err, BNND_INVALID, "unknown_column", option, name, 0,
        "\"%s\" lists \"%.200s\", but the table has no such column. Did you mean \"%.200s\"?",
        option, name, nearest.best);
    return BNND_INVALID;
}

/* Refuses a name in an option such as numeric= if the table has no such column. `names` has room
 * for the columns' names. */
static bnnd_status check_listed_names(const raw_table *raw, const char **names, name_index *index,
                                      bnnd_error *err) {
    for (int c = 0; c < raw->column_count; c++)
        names[c] = raw->columns[c].name;

    const bool exactly = raw->settings->keep_case;
    for (int type = 0; type < BNND_COLUMN_TEXT; type++) {
        const comma_list *list = &raw->settings->typed[type];
        if (list->count > 0 && !index->names)
            TRY(name_index_make(names, raw->column_count, index, err));
        if (list->count == 0 || name_index_find(index, list->whole, exactly) >= 0)
            continue;
        for (int i = 0; i < list->count; i++)
            if (name_index_find(index, list->items[i], exactly) < 0)
                return refuse_listed_name(raw, list->items[i], option_for_type(type), err);
    }
    return BNND_OK;
}

static bnnd_status check_raw_table(const raw_table *raw, bnnd_error *err) {
    if (raw->rows == 0 || raw->column_count == 0)
        return FAIL(err, BNND_INVALID, "empty_table",
                    "The table has no %s. Send at least one row of values%s.",
                    raw->rows == 0 ? "rows" : "columns",
                    raw->lines_are_row_numbers
                        ? ""
                        : " below its header, or use header=false if it has none");

    name_index index = {0};
    const char **names = calloc(raw->column_count, sizeof *names);
    const bnnd_status status =
        names ? check_listed_names(raw, names, &index, err) : FAIL_MEMORY(err);
    name_index_free(&index);
    free(names);
    return status;
}

/* Applies the `missing` option by numeric value, so that missing=-999 also covers -999.0. */
static void blank_missing_numbers(const raw_table *raw, raw_column *column) {
    const comma_list *words = &raw->settings->missing;
    for (int i = 0; i < words->count; i++) {
        double missing;
        if (!number_styled(span_of(words->items[i]), '.', &missing))
            continue;
        for (int64_t row = 0; row < raw->rows; row++)
            if (column->values[row] == missing)
                column->values[row] = NAN;
    }
}

/* Converts each distinct word once, and then replaces each cell's word index by that word's
 * value. */
static bnnd_status convert_column(const raw_table *raw, raw_column *column, bnnd_spelling *spelling,
                                  bnnd_error *err) {
    if (column->ignored)
        return BNND_OK;
    if (column->type == BNND_COLUMN_NUMBER)
        TRY(convert_numbers(raw, column, spelling, err));
    else if (column->type == BNND_COLUMN_DATETIME)
        TRY(convert_dates(raw, column, spelling, err));
    else
        TRY(convert_levels(raw, column, spelling, err));

    for (int64_t row = 0; column->verbatim && row < raw->rows; row++)
        if (!isnan(column->values[row]))
            column->values[row] = column->words.words[(int)column->values[row]].value;
    if (column->type == BNND_COLUMN_NUMBER)
        blank_missing_numbers(raw, column);
    return BNND_OK;
}

/* Whether this is the row index that pandas or R writes as an unnamed first column, which pandas
 * reads back as "Unnamed: 0", and has a name of its own for in Parquet. An index of dates or
 * measurements is data, and is kept. */
static bool is_index(const raw_table *raw, const raw_column *column) {
    const bool is_unnamed = column->unnamed || strcmp(column->name, "Unnamed: 0") == 0;
    if (raw->column_count == 1 || !column->detected ||
        !((column == raw->columns && is_unnamed) || strcmp(column->name, "__index_level_0__") == 0))
        return false;
    if (column->type != BNND_COLUMN_NUMBER)
        return column->levels.count == raw->rows;
    for (int64_t row = 0; row < raw->rows; row++)
        if (column->values[row] != floor(column->values[row]))
            return false;
    return true;
}

/* Moves a converted column into the table. It drops a row index, and an empty unnamed column such
 * as a trailing delimiter makes. */
static void move_column(const raw_table *raw, raw_column *column, bnnd_table *table) {
    int64_t missing = 0;
    for (int64_t row = 0; row < raw->rows; row++)
        missing += isnan(column->values[row]) != 0;

    const bool would_leave_no_column =
        table->column_count == 0 && column == &raw->columns[raw->column_count - 1];
    if (!would_leave_no_column && column->unnamed && missing == raw->rows)
        return;
    if (!column->ignored && is_index(raw, column)) {
        bnnd_notes_add(raw->warnings, "column_dropped",
                       "A column has no name and labels the rows, so it was dropped. To "
                       "keep it, give it a name.");
        return;
    }

    double *trimmed = realloc(column->values, raw->rows * sizeof *trimmed);
    table->columns[table->column_count++] =
        (bnnd_column){.name = column->name,
                      .type = column->type,
                      .values = trimmed ? trimmed : column->values,
                      .levels = column->levels,
                      .missing = missing,
                      .percent = column->percent};
    column->name = NULL;
    column->values = NULL;
    column->levels = (bnnd_levels){0};
}

/* Sets `claims` [feature] to the column that stands for it, plus one: the one of exactly its name,
 * or else the only one alike. It is negative if several are alike. */
static void claim_features(const table_settings *settings, const bnnd_table *table, int *claims) {
    for (int exactly = 0; exactly <= 1; exactly++) {
        for (int c = 0; c < table->column_count; c++) {
            const int f = name_index_find(&settings->fit_index, table->columns[c].name, exactly);
            if (f >= 0 && f < settings->fit->feature_count)
                claims[f] = claims[f] && !exactly ? -1 : c + 1;
        }
    }
}

/* Puts the fit's features first, in its order and with its spelling of their names. Each is then
 * found at once, however wide the table is. */
static bnnd_status order_as_fit(const table_settings *settings, bnnd_table *table,
                                bnnd_error *err) {
    const bnnd_encoding *fit = settings->fit;
    int *claims = calloc(fit->feature_count + 1, sizeof *claims), count = 0;
    bnnd_column *ordered = calloc(table->column_count, sizeof *ordered);
    if (!claims || !ordered) {
        free(claims);
        free(ordered);
        return FAIL_MEMORY(err);
    }

    claim_features(settings, table, claims);
    for (int f = 0; f < fit->feature_count; f++) {
        char *name = claims[f] > 0 ? strdup(fit->features[f].name) : NULL;
        if (!name)
            continue;
        bnnd_column *column = &table->columns[claims[f] - 1];
        free(column->name);
        column->name = NULL;
        ordered[count] = *column;
        ordered[count++].name = name;
    }
    for (int c = 0; c < table->column_count; c++)
        if (table->columns[c].name)
            ordered[count++] = table->columns[c];

    free(claims);
    free(table->columns);
    table->columns = ordered;
    return BNND_OK;
}

static bnnd_status finish(raw_table *raw, bnnd_spelling spelling, bnnd_table *out,
                          bnnd_error *err) {
    const char *missing = raw->settings->missing.whole;
    out->columns = calloc(raw->column_count, sizeof *out->columns);
    out->spelling.missing = missing ? strdup(missing) : NULL;
    if (!out->columns || (missing && !out->spelling.missing))
        return FAIL_MEMORY(err);

    for (int c = 0; c < raw->column_count; c++) {
        TRY(convert_column(raw, &raw->columns[c], &spelling, err));
        move_column(raw, &raw->columns[c], out);
        dictionary_free(&raw->columns[c].words);
    }

    out->rows = raw->rows;
    out->lines = raw->lines;
    raw->lines = NULL;
    out->lines_are_row_numbers = raw->lines_are_row_numbers;
    out->spelling.decimal = spelling.decimal;
    out->spelling.date_order = spelling.date_order;
    return raw->settings->fit && !raw->settings->as_typed.names
               ? order_as_fit(raw->settings, out, err)
               : BNND_OK;
}

/* Scans the file up to three times: once for all columns, again for those that began with numbers
 * and then had words, and again for those whose decimal mark proves wrong. */
static bnnd_status read_cells(const table_format *format, raw_table *raw, bnnd_table *out,
                              bnnd_error *err) {
    TRY(format->scan(&format->source, raw, err));
    TRY(check_raw_table(raw, err));
    if (raw_table_begin_rescan(raw))
        TRY(format->scan(&format->source, raw, err));

    detect_types(raw);
    const bnnd_spelling spelling = {.decimal = detect_decimal(raw),
                                    .date_order = detect_date_order(raw)};
    check_decimal_marks(raw, &spelling);
    if (raw_table_begin_rescan(raw))
        TRY(format->scan(&format->source, raw, err));

    settle_missing_words(raw);
    return finish(raw, spelling, out, err);
}

static bnnd_status read_bytes(span bytes, raw_table *raw, bnnd_table *out, bnnd_error *err) {
    table_format format;
    bnnd_status status = table_format_open(bytes, raw->settings, &format, raw->warnings, err);
    if (status == BNND_OK)
        status = read_cells(&format, raw, out, err);
    table_format_close(&format);
    return status;
}

bnnd_status table_read(const void *bytes, size_t size, const table_options *options,
                       bnnd_table *out, bnnd_notes *warnings, bnnd_error *err) {
    *out = (bnnd_table){0};
    const span file = size ? (span){bytes, (const char *)bytes + size} : span_of("");
    table_settings settings;
    raw_table raw = {.settings = &settings, .warnings = warnings};
    bnnd_status status = table_settings_parse(options, &settings, err);
    if (status == BNND_OK)
        status = read_bytes(file, &raw, out, err);

    raw_table_free(&raw);
    table_settings_free(&settings);
    if (status != BNND_OK)
        bnnd_table_free(out);
    return status;
}

bnnd_status table_read_path(const char *path, const table_options *options, bnnd_table *out,
                            bnnd_notes *warnings, bnnd_error *err) {
    *out = (bnnd_table){0};
    text_buffer bytes = {0};
    bnnd_status status = text_read_file(&bytes, path, SIZE_MAX, err);
    if (status == BNND_OK)
        status = table_read(bytes.bytes, bytes.size, options, out, warnings, err);
    text_free(&bytes);
    return status;
}

void warn_of_other_spelling(const bnnd_table *table, const bnnd_encoding *fit,
                            bnnd_notes *warnings) {
    const bnnd_date_order order = table->spelling.date_order, fitted = fit->spelling.date_order;
    if (order && fitted && order != fitted)
        bnnd_notes_add(
            warnings, "date_order_changed",
            "The dataset's dates were read as %s, but the fit's were %s. If that is wrong, "
            "upload it again with date_order=.",
            bnnd_date_order_names[order], bnnd_date_order_names[fitted]);

    for (int f = 0; f < fit->feature_count; f++) {
        const bnnd_column *column =
            fit->features[f].percent ? bnnd_table_find_from(table, fit->features[f].name, f) : NULL;
        if (column && !column->percent)
            bnnd_notes_add(warnings, "percentages",
                           "Column \"%.200s\" was fitted in %%, but the dataset's numbers have no "
                           "such sign, so they count as fractions: 0.2 is 20%%, and 20 is 2000%%.",
                           column->name);
    }
}
