/* Collects a table's columns, rows and cells. */
#include "server/tables/raw_table.h"

#include "bnnd/limits.h"
#include "bnnd/util.h"
#include "bnnd/words.h"
#include "server/tables/dates.h"

#include <inttypes.h>
#include <stdlib.h>

enum { ROWS_CLEARED_AT_ONCE = 512 };

/* ---- Columns ---- */

/* If the fit uses a column of this name, gives `column` the type that the fit needs and returns
 * true. A table to predict need not hold its targets or weights, so nothing in those is an
 * error. */
static bool match_fit_column(const table_settings *settings, raw_column *column) {
    const bnnd_encoding *fit = settings->fit;
    const int place = name_index_find(&settings->fit_index, column->name, false);
    if (place < 0)
        return false;

    const char *name = settings->fit_names[place];
    if (place < fit->feature_count) {
        column->feature = &fit->features[place];
        column->type = column->feature->type;
        column->known = &column->feature->levels;
        column->accepts_booleans = column->feature->low >= 0 && column->feature->high <= 1;
    } else if (place < fit->feature_count + fit->shape.targets) {
        column->known = &fit->targets[place - fit->feature_count].classes;
        column->type = column->known->count ? BNND_COLUMN_CATEGORY : BNND_COLUMN_NUMBER;
        column->lenient = true;
    } else if (name == fit->time.name) {
        column->type = fit->time.type;
    } else if (name == fit->offset || name == fit->weights) {
        column->type = BNND_COLUMN_NUMBER;
        column->lenient = name == fit->weights;
    }
    return true;
}

/* Sets a new column's type from the fit and the options, or to BNND_AUTO if neither gives one. */
static bnnd_status assign_type(const table_settings *settings, raw_column *column,
                               bnnd_error *err) {
    column->type = BNND_AUTO;
    if (settings->as_typed.names) {
        column->as_typed = column->verbatim =
            name_index_find(&settings->as_typed, column->name, false) >= 0;
        column->ignored = !column->as_typed;
        column->type = BNND_COLUMN_TEXT;
        return BNND_OK;
    }

    column->ignored = settings->fit && !match_fit_column(settings, column);
    const char *claimed = NULL;
    for (int type = 0; type < BNND_COLUMN_TEXT; type++) {
        if (!table_settings_declares(settings, type, column->name))
            continue;
        const char *option = option_for_type(type);
        if (claimed)
            return FAIL_FIELD(err, option,
                              "Column \"%.200s\" is listed in both \"%s\" and \"%s\". Choose one.",
                              column->name, claimed, option);
        claimed = option;
        column->type = type;
        column->lenient = true;
        column->accepts_booleans = true;
    }
    column->verbatim = (column->type != BNND_AUTO && column->type != BNND_COLUMN_NUMBER) ||
                       (column->feature && column->feature->percent);
    return BNND_OK;
}

void raw_column_declare(raw_column *column, bnnd_column_type type) {
    if (column->type != BNND_AUTO || column->ignored)
        return;
    column->type = type;
    column->verbatim = type != BNND_COLUMN_NUMBER;
}

/* Copies a name, replacing the line breaks and other control characters in it by single spaces. */
static char *tidy_name(span name) {
    char *tidy = malloc(span_size(name) + 1), *to = tidy;
    if (!tidy)
        return NULL;

    for (const char *at = name.at; at < name.end; at++) {
        if ((unsigned char)*at >= ' ')
            *to++ = *at;
        else if (to > tidy && to[-1] != ' ')
            *to++ = ' ';
    }
    *to = '\0';
    return tidy;
}

static bnnd_status register_name(raw_table *raw, int64_t line, bnnd_error *err) {
    const int index = raw->column_count - 1;
    const raw_column *column = &raw->columns[index];
    const int found = dictionary_add(&raw->names, span_of(column->name), WORD_TEXT, index);
    if (found < 0)
        return FAIL_MEMORY(err);

    const int first = (int)raw->names.words[found].first_row;
    if (first == index || column->ignored)
        return BNND_OK;

    return FAIL_CELL(err, BNND_INVALID, "repeated_column", column->name, line,
                     "Columns %d and %d are both named \"%.200s\"%s. Rename one, or name them all "
                     "with columns=a,b.",
                     first + 1, index + 1, column->name, line ? " in the header" : "");
}

bnnd_status check_table_size(spool_limits limits, int64_t rows, int columns, bnnd_error *err) {
    if (columns > BNND_MAX_COLUMNS)
        return FAIL(err, BNND_TOO_LARGE, "too_many_columns",
                    "The table has more than %d columns. Send only those that the fit needs.",
                    BNND_MAX_COLUMNS);

    const int64_t most_cells = MIN(spool_max_bytes(limits), BNND_MAX_CELLS);
    if (rows > BNND_MAX_ROWS || rows * columns > most_cells)
        return FAIL(err, BNND_TOO_LARGE, "too_many_rows",
                    "The table has more than %d rows or %" PRId64
                    " cells, counting the empty ones. Send a sample of it, or send it "
                    "in parts.",
                    BNND_MAX_ROWS, most_cells);
    return BNND_OK;
}

bnnd_status raw_table_add_column(raw_table *raw, span name, int64_t line, bnnd_error *err) {
    const int index = raw->column_count;
    TRY(check_table_size(raw->settings->limits, raw->rows, index + 1, err));
    if (span_size(name) > BNND_MAX_COLUMN_NAME_BYTES)
        return FAIL_CELL(err, BNND_INVALID, "name_too_long", NULL, line,
                         "The name of column %d has more than %d bytes. Shorten it, or name the "
                         "columns with columns=a,b. It begins: %.*s",
                         index + 1, BNND_MAX_COLUMN_NAME_BYTES, SPAN_SHOWN(name));

    /* The array doubles whenever its count reaches a power of two. */
    if ((index & (index - 1)) == 0) {
        raw_column *columns = realloc(raw->columns, MAX(2 * index, 1) * sizeof *columns);
        if (!columns)
            return FAIL_MEMORY(err);
        raw->columns = columns;
    }

    char made_up[24];
    snprintf(made_up, sizeof made_up, "column_%d", index + 1);
    name = span_trim(name);

    raw_column *column = &raw->columns[raw->column_count++];
    *column = (raw_column){.name = tidy_name(span_size(name) ? name : span_of(made_up)),
                           .unnamed = span_size(name) == 0,
                           .values = malloc(MAX(raw->capacity, 1) * sizeof(double))};
    if (!column->name || !column->values)
        return FAIL_MEMORY(err);

    for (int64_t row = 0; row < raw->cleared; row++)
        column->values[row] = NAN;
    TRY(assign_type(raw->settings, column, err));
    column->ignored |= raw->counting;
    return register_name(raw, line, err);
}

bnnd_status raw_table_add_nameless(raw_table *raw, int count, bnnd_error *err) {
    const comma_list *names = &raw->settings->columns;
    if (names->whole && names->count != count)
        return FAIL_FIELD(
            err, "columns",
            "\"columns\" gives %d names, but the table has %d columns. Name each one.",
            names->count, count);

    for (int c = 0; c < count; c++) {
        TRY(raw_table_add_column(raw, span_of(names->whole ? names->items[c] : ""), 0, err));
        raw->columns[c].unnamed = false;
    }
    return BNND_OK;
}

bnnd_status raw_table_refuse_renaming(const raw_table *raw, bnnd_error *err) {
    if (!raw->settings->columns.whole)
        return BNND_OK;
    return FAIL_FIELD(err, "columns",
                      "A table in this format names its own columns. Leave out columns=.");
}

bnnd_status raw_table_column(raw_table *raw, span name, raw_column **out, bnnd_error *err) {
    const int found = dictionary_add(&raw->keys, span_trim(name), WORD_TEXT, 0);
    if (found < 0)
        return FAIL_MEMORY(err);
    if (found == raw->column_count)
        TRY(raw_table_add_column(raw, name, 0, err));
    *out = &raw->columns[found];
    return BNND_OK;
}

/* ---- Rows ---- */

static bnnd_status grow_rows(raw_table *raw, bnnd_error *err) {
    const int64_t capacity = MAX(2 * raw->capacity, 1);
    int64_t *lines = realloc(raw->lines, capacity * sizeof *lines);
    if (!lines)
        return FAIL_MEMORY(err);

    raw->lines = lines;
    for (int c = 0; c < raw->column_count && capacity > 1; c++) {
        double *values = realloc(raw->columns[c].values, capacity * sizeof *values);
        if (!values)
            return FAIL_MEMORY(err);
        raw->columns[c].values = values;
    }
    raw->capacity = capacity;
    return BNND_OK;
}

/* Initialises the next few rows to NaN. Memory is touched only a little ahead of the rows, so that
 * unused capacity takes no physical memory. */
static bnnd_status clear_rows(raw_table *raw, bnnd_error *err) {
    if (raw->cleared == raw->capacity)
        TRY(grow_rows(raw, err));
    const int64_t end = MIN(raw->cleared + ROWS_CLEARED_AT_ONCE, raw->capacity);
    for (int c = 0; c < raw->column_count; c++)
        for (int64_t row = raw->cleared; row < end; row++)
            raw->columns[c].values[row] = NAN;
    raw->cleared = end;
    return BNND_OK;
}

bnnd_status raw_table_ensure_row(raw_table *raw, int64_t row, int64_t line, bnnd_error *err) {
    if (row < raw->rows)
        return BNND_OK;
    TRY(check_table_size(raw->settings->limits, row + 1, raw->column_count, err));
    if (raw->counting) {
        raw->rows++;
        return BNND_OK;
    }
    if (row == raw->cleared)
        TRY(clear_rows(raw, err));
    raw->lines[raw->rows++] = line;
    return BNND_OK;
}

/* ---- Cells ---- */

static bool takes_cells(const raw_table *raw, const raw_column *column) {
    return !column->ignored && (column->needs_rescan || !raw->rescanning);
}

/* Stores a number directly. Returns false if the cell has to be kept as a word instead. */
static bool put_plain(const raw_table *raw, raw_column *column, int64_t row, plain_number number) {
    if (number.size == 0 || column->verbatim || isinf(number.value) ||
        (number.padded && column->type == BNND_AUTO))
        return false;
    if (raw->rescanning)
        return true;
    column->values[row] = number.value;
    column->marks |= number.marks;
    column->has_plain_cells = true;
    return true;
}

static bnnd_status put_word(raw_column *column, int64_t row, span text, word_type type,
                            bnnd_error *err) {
    column->verbatim = true;
    column->needs_rescan |= column->has_plain_cells;
    const int index = dictionary_add(&column->words, text, type, row);
    if (index < 0)
        return FAIL_MEMORY(err);
    column->values[row] = index;
    return BNND_OK;
}

bnnd_status raw_table_put_text(const raw_table *raw, raw_column *column, int64_t row, span cell,
                               bool quoted, bnnd_error *err) {
    if (!takes_cells(raw, column))
        return BNND_OK;
    if (cell.at == cell.end) {
        column->has_empty_cells = true;
        return BNND_OK;
    }

    if (column->as_typed)
        return put_word(column, row, cell, WORD_TEXT, err);

    column->has_bare_cells |= !quoted;
    const table_settings *settings = raw->settings;
    if (settings->missing.whole && cell_is_missing(settings, cell))
        return BNND_OK;
    if (!column->verbatim && !raw->typed) {
        const plain_number number = number_prefix(cell);
        if ((size_t)number.size == span_size(cell) && put_plain(raw, column, row, number))
            return BNND_OK;
    }

    word_type type = WORD_TEXT;
    if (cell_is_missing(settings, cell))
        type = quoted ? WORD_QUOTED_MISSING : WORD_MISSING;
    column->has_bare_words |= type == WORD_TEXT && !quoted;
    if (column->verbatim || !cell_is_placeholder(cell))
        return put_word(column, row, cell, type, err);

    /* A placeholder is counted for the warning, but its cell stays missing. */
    column->has_plain_cells = true;
    return dictionary_add(&column->words, cell, type, row) < 0 ? FAIL_MEMORY(err) : BNND_OK;
}

bnnd_status raw_table_put_date(const raw_table *raw, raw_column *column, int64_t row,
                               double seconds, bnnd_error *err) {
    char text[DATE_CHARS];
    return date_format(seconds, text)
               ? raw_table_put_text(raw, column, row, span_of(text), true, err)
               : raw_table_put_number(raw, column, row, seconds, err);
}

bnnd_status raw_table_put_number(const raw_table *raw, raw_column *column, int64_t row,
                                 double value, bnnd_error *err) {
    if (!takes_cells(raw, column) || isnan(value))
        return BNND_OK;
    if (put_plain(raw, column, row, (plain_number){.value = value, .size = 1}))
        return BNND_OK;
    char text[BNND_NUMBER_CHARS];
    const span word = span_of(bnnd_format_number(value, text));
    if (!column->as_typed && cell_is_missing(raw->settings, word))
        return BNND_OK;
    return put_word(column, row, word, WORD_NUMBER, err);
}

bnnd_status raw_table_put_boolean(const raw_table *raw, raw_column *column, int64_t row, bool value,
                                  bnnd_error *err) {
    if (!takes_cells(raw, column))
        return BNND_OK;
    return put_word(column, row, span_of(value ? "true" : "false"), WORD_BOOLEAN, err);
}

bool raw_table_begin_rescan(raw_table *raw) {
    raw->rescanning = false;
    for (int c = 0; c < raw->column_count; c++) {
        raw_column *column = &raw->columns[c];
        column->rows_given = 0;
        column->needs_rescan &= column->has_plain_cells;
        if (!column->needs_rescan)
            continue;
        raw->rescanning = true;
        column->verbatim = true;
        column->has_plain_cells = false;
        dictionary_free(&column->words);
        for (int64_t row = 0; row < raw->rows; row++)
            column->values[row] = NAN;
    }
    return raw->rescanning;
}

void raw_table_free(raw_table *raw) {
    for (int c = 0; c < raw->column_count; c++) {
        free(raw->columns[c].name);
        free(raw->columns[c].values);
        dictionary_free(&raw->columns[c].words);
        bnnd_levels_free(&raw->columns[c].levels);
    }

    free(raw->columns);
    free(raw->lines);
    dictionary_free(&raw->names);
    dictionary_free(&raw->keys);
    *raw = (raw_table){0};
}
