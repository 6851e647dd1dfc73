/* Scans a JSON table as a stream, in any of the forms that json_form.h lists. */
#include "server/tables/scan.h"

#include "bnnd/words.h"
#include "server/tables/json_form.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    json_stream json;
    json_form form;
    raw_table *raw;
    table_dictionary row_labels; /* the keys inside columns that are objects */
    int64_t unchecked_cells;     /* how many the table may have before it is counted to its end */
} json_scanner;

/* Reads one item of a list, or one member of an object. */
typedef bnnd_status item_reader(json_scanner *scanner, int64_t index, void *context,
                                bnnd_error *err);

static bnnd_status scan_table(json_scanner *scanner, bnnd_error *err);

static bnnd_status misshapen(const char *field, const char *fault, bnnd_error *err) {
    return FAIL_FIELD(err, field,
                      "%s Send a table as {\"rows\": [{\"x\": 1}, {\"x\": 2}]} or {\"columns\": "
                      "{\"x\": [1, 2]}}.",
                      fault);
}

/* Reads the items of the list or object whose opening bracket has just been consumed. */
static bnnd_status read_items(json_scanner *scanner, char closer, item_reader *read, void *context,
                              bnnd_error *err) {
    for (int64_t index = 0;; index++) {
        bool more;
        TRY(json_next_item(&scanner->json, index, closer, &more, err));
        if (!more)
            return BNND_OK;
        TRY(read(scanner, index, context, err));
    }
}

/* Rows that leave out most keys make far more cells than the text has bytes. Once that shows, the
 * whole text is counted against the limits, before any more memory is spent on it. */
static bnnd_status check_sparse(json_scanner *scanner, bnnd_error *err) {
    if (scanner->raw->rows * scanner->raw->column_count <= scanner->unchecked_cells)
        return BNND_OK;
    scanner->unchecked_cells = INT64_MAX;

    raw_table counted = {.settings = scanner->raw->settings, .counting = true};
    text_buffer unescaped = {0};
    json_scanner counter = {.json = scanner->json,
                            .form = scanner->form,
                            .raw = &counted,
                            .unchecked_cells = INT64_MAX};
    counter.json.unescaped = &unescaped;
    const bnnd_status status = scan_table(&counter, err);
    text_free(&unescaped);
    raw_table_free(&counted);
    return status;
}

/* ---- Cells ---- */

static bool in_number(char c) {
    return is_digit(c) || c == '.' || c == '-' || c == '+' || c == 'e' || c == 'E';
}

/* Reads one value into its cell. NaN and Infinity are not JSON, but are accepted because Python
 * writes them. */
static bnnd_status read_cell(json_stream *json, const raw_table *raw, raw_column *column,
                             int64_t row, bnnd_error *err) {
    span *rest = &json->rest;
    const char first = json_peek(json);
    span text = {rest->at, rest->at};
    if (first == '"') {
        TRY(json_read_string(json, &text, err));
        return raw_table_put_text(raw, column, row, span_trim(text), true, err);
    }

    while (text.end < rest->end && in_number(*text.end))
        text.end++;
    double value;
    unsigned marks = 0;
    if (number_plain(text, &value, &marks)) {
        rest->at = text.end;
        return column->as_typed ? raw_table_put_text(raw, column, row, text, false, err)
                                : raw_table_put_number(raw, column, row, value, err);
    }
    if (span_take(rest, "null") || span_take(rest, "NaN"))
        return BNND_OK;
    if (span_take(rest, "true") || span_take(rest, "false"))
        return raw_table_put_boolean(raw, column, row, first == 't', err);
    if (span_take(rest, "Infinity") || span_take(rest, "-Infinity"))
        return raw_table_put_number(raw, column, row, first == '-' ? -INFINITY : INFINITY, err);
    if (first != '[' && first != '{')
        return json_malformed(json, "a value", err);

    return FAIL_CELL(err, BNND_INVALID, "nested_value", column->name, row + 1,
                     "Column \"%.200s\" has a list or an object in row %" PRId64
                     ". A cell must be a "
                     "number, a string, true, false or null: give each part a column of its own.",
                     column->name, row + 1);
}

static bnnd_status scan_cell(json_scanner *scanner, raw_column *column, int64_t row,
                             bnnd_error *err) {
    json_stream *json = &scanner->json;
    column->rows_given = row + 1;
    if (column->ignored && (json_peek(json) == '[' || json_peek(json) == '{'))
        return json_skip_value(json, err);
    return read_cell(json, scanner->raw, column, row, err);
}

static bnnd_status add_row(json_scanner *scanner, int64_t row, bnnd_error *err) {
    TRY(raw_table_ensure_row(scanner->raw, row, row + 1, err));
    return check_sparse(scanner, err);
}

static bnnd_status refuse_repeated(const char *name, int64_t row, bnnd_error *err) {
    return FAIL_CELL(err, BNND_INVALID, "repeated_column", name, row + 1,
                     "The name \"%.200s\" comes twice in one object. Rename or remove one.", name);
}

/* Reads a key and finds or adds its column, which must have no cell yet in `row` or after it. */
static bnnd_status read_column_key(json_scanner *scanner, int64_t row, raw_column **out,
                                   bnnd_error *err) {
    span key;
    TRY(json_read_key(&scanner->json, &key, err));
    TRY(raw_table_column(scanner->raw, key, out, err));
    (*out)->unnamed |= scanner->form.has_schema && span_is(key, "index");
    TRY(check_sparse(scanner, err));
    return (*out)->rows_given <= row ? BNND_OK : refuse_repeated((*out)->name, row, err);
}

/* ---- Rows ---- */

static bnnd_status scan_named_cell(json_scanner *scanner, int64_t index, void *row,
                                   bnnd_error *err) {
    (void)index;
    raw_column *column;
    TRY(read_column_key(scanner, *(int64_t *)row, &column, err));
    return scan_cell(scanner, column, *(int64_t *)row, err);
}

static bnnd_status scan_row(json_scanner *scanner, int64_t row, void *context, bnnd_error *err) {
    (void)context;
    json_stream *json = &scanner->json;
    if (scanner->form.kind == FORM_LABELLED_ROWS)
        TRY(json_read_key(json, &(span){0}, err));
    if (strchr("]/#", json_peek(json)))
        return json_malformed(json, "a row", err);
    if (!json_accept(json, '{'))
        return misshapen("rows", "Each row must be an object.", err);

    TRY(add_row(scanner, row, err));
    return read_items(scanner, '}', scan_named_cell, &row, err);
}

static bnnd_status scan_lines(json_scanner *scanner, bnnd_error *err) {
    for (int64_t row = 0; json_peek(&scanner->json) == '{'; row++)
        TRY(scan_row(scanner, row, NULL, err));
    return BNND_OK;
}

/* ---- Rows that are lists ---- */

static bnnd_status refuse_ragged(const raw_table *raw, int64_t row, bnnd_error *err) {
    return FAIL_CELL(err, BNND_INVALID, "ragged_row", NULL, row + 1,
                     "Row %" PRId64 " is not a list of %d values, one for each column. Give a "
                     "missing value as null.",
                     row + 1, raw->column_count);
}

static bnnd_status scan_listed_cell(json_scanner *scanner, int64_t index, void *row,
                                    bnnd_error *err) {
    if (index == scanner->raw->column_count)
        return refuse_ragged(scanner->raw, *(int64_t *)row, err);
    return scan_cell(scanner, &scanner->raw->columns[index], *(int64_t *)row, err);
}

static bnnd_status scan_listed_row(json_scanner *scanner, int64_t row, void *context,
                                   bnnd_error *err) {
    (void)context;
    const raw_table *raw = scanner->raw;
    if (raw->column_count == 0 || !json_accept(&scanner->json, '['))
        return refuse_ragged(raw, row, err);
    TRY(add_row(scanner, row, err));
    TRY(read_items(scanner, ']', scan_listed_cell, &row, err));
    return raw->columns[raw->column_count - 1].rows_given > row ? BNND_OK
                                                                : refuse_ragged(raw, row, err);
}

/* A name that is not a string, such as a number, is taken as it is written. */
static bnnd_status scan_name(json_scanner *scanner, int64_t index, void *context, bnnd_error *err) {
    (void)index, (void)context;
    json_stream *json = &scanner->json;
    const bool is_string = json_peek(json) == '"';
    span name = json->rest;
    TRY(is_string ? json_read_string(json, &name, err) : json_skip_value(json, err));
    name.end = is_string ? name.end : json->rest.at;
    return raw_table_add_column(scanner->raw, name, 0, err);
}

static bnnd_status count_cell(json_scanner *scanner, int64_t index, void *count, bnnd_error *err) {
    *(int *)count = (int)index + 1;
    TRY(check_table_size(scanner->raw->settings->limits, 1, *(int *)count, err));
    return json_skip_value(&scanner->json, err);
}

/* Adds the columns of rows that are lists: the named ones, or as many as the first row has. */
static bnnd_status add_listed_columns(json_scanner ahead, bnnd_error *err) {
    const bool is_named = ahead.form.names && !ahead.raw->settings->columns.whole;
    if (is_named)
        ahead.json.rest.at = ahead.form.names;
    json_accept(&ahead.json, '[');

    int count = 0;
    TRY(read_items(&ahead, ']', is_named ? scan_name : count_cell, &count, err));
    return is_named ? BNND_OK : raw_table_add_nameless(ahead.raw, count, err);
}

static bnnd_status scan_rows(json_scanner *scanner, bnnd_error *err) {
    if (!json_accept(&scanner->json, '['))
        return misshapen("rows", "\"rows\" must be a list.", err);
    if (scanner->form.kind == FORM_WRAPPED || json_peek(&scanner->json) != '[')
        return read_items(scanner, ']', scan_row, NULL, err);

    if (!scanner->raw->rescanning)
        TRY(add_listed_columns(*scanner, err));
    return read_items(scanner, ']', scan_listed_row, NULL, err);
}

/* ---- Columns ---- */

static bnnd_status scan_column_cell(json_scanner *scanner, int64_t row, void *column,
                                    bnnd_error *err) {
    TRY(add_row(scanner, row, err));
    return scan_cell(scanner, column, row, err);
}

/* The cell of a column that is an object lies in the row that its key labels. */
static bnnd_status scan_labelled_cell(json_scanner *scanner, int64_t index, void *context,
                                      bnnd_error *err) {
    raw_column *column = context;
    span label;
    TRY(json_read_key(&scanner->json, &label, err));

    /* Columns nearly always list their labels in the same order. */
    table_dictionary *labels = &scanner->row_labels;
    const bool is_in_order =
        index < labels->count && span_is(label, dictionary_text(labels, (int)index).at);
    const int row = is_in_order ? (int)index : dictionary_add(labels, label, WORD_TEXT, 0);
    if (row < 0)
        return FAIL_MEMORY(err);

    double *last_column = &labels->words[row].value;
    const double number = (double)(column - scanner->raw->columns + 1);
    if (*last_column == number)
        return refuse_repeated(dictionary_text(labels, row).at, row, err);
    *last_column = number;
    return scan_column_cell(scanner, row, column, err);
}

static bnnd_status scan_column(json_scanner *scanner, int64_t index, void *context,
                               bnnd_error *err) {
    (void)index, (void)context;
    raw_column *column;
    TRY(read_column_key(scanner, 0, &column, err));
    if (scanner->form.kind == FORM_COLUMNS && json_accept(&scanner->json, '{'))
        return read_items(scanner, '}', scan_labelled_cell, column, err);
    if (!json_accept(&scanner->json, '['))
        return misshapen("columns", "Each column must be a list.", err);
    TRY(read_items(scanner, ']', scan_column_cell, column, err));

    const raw_column *first = scanner->raw->columns;
    if (column->rows_given == first->rows_given)
        return BNND_OK;

    return FAIL_CELL(err, BNND_INVALID, "ragged_columns", column->name, 0,
                     "Column \"%.200s\" has %" PRId64 " values, but \"%.200s\" has %" PRId64
                     ". Give them all the same length, with null for a missing value.",
                     column->name, column->rows_given, first->name, first->rows_given);
}

static bnnd_status scan_columns(json_scanner *scanner, bnnd_error *err) {
    if (!json_accept(&scanner->json, '{'))
        return misshapen("columns", "\"columns\" must be an object.", err);
    return read_items(scanner, '}', scan_column, NULL, err);
}

/* ---- The whole text ---- */

static bnnd_status refuse_field(span key, bnnd_error *err) {
    char name[81], fault[240];
    snprintf(name, sizeof name, "%.*s", SPAN_SHOWN(key));
    snprintf(fault, sizeof fault,
             "Unknown field \"%s\": did you mean \"%s\"? Options go in the URL.", name,
             bnnd_nearest_name(name, (const char *const[]){"rows", "columns"}, 2));
    const bnnd_status status = misshapen(name, fault, err);
    err->code = "unknown_field";
    return status;
}

static bnnd_status scan_wrapped(json_scanner *scanner, int64_t index, void *context,
                                bnnd_error *err) {
    (void)context;
    span key;
    TRY(json_read_key(&scanner->json, &key, err));
    const bool by_rows = span_is(key, "rows");
    if (!by_rows && !span_is(key, "columns"))
        return refuse_field(key, err);
    if (index > 0)
        return misshapen(by_rows ? "rows" : "columns", "The table is given twice.", err);
    return by_rows ? scan_rows(scanner, err) : scan_columns(scanner, err);
}

static bnnd_status scan_form(json_scanner *scanner, bnnd_error *err) {
    const json_form_kind kind = scanner->form.kind;
    if (kind == FORM_ROWS)
        return scan_rows(scanner, err);
    if (kind == FORM_LINES)
        return scan_lines(scanner, err);
    if (kind == FORM_COLUMNS)
        return scan_columns(scanner, err);

    json_accept(&scanner->json, '{');
    if (json_peek(&scanner->json) == '}')
        return misshapen("rows", "The object is empty.", err);
    return read_items(scanner, '}', kind == FORM_WRAPPED ? scan_wrapped : scan_row, NULL, err);
}

static bnnd_status scan_table(json_scanner *scanner, bnnd_error *err) {
    scanner->json.rest.at = scanner->form.table;
    const bnnd_status status = scan_form(scanner, err);
    dictionary_free(&scanner->row_labels);
    if (status != BNND_OK || scanner->form.is_nested || json_peek(&scanner->json) == '\0')
        return status;
    return json_malformed(&scanner->json, "the end of the text", err);
}

/* A CSV header such as "[mm],[kg]" also opens with a bracket, so the next character matters too.
 * Comments are passed over, so that the error is about JSON. */
bool is_json(span text) {
    json_stream json = {.rest = text};
    while (json_peek(&json) == '#' || span_starts(json.rest, "//"))
        take_line(&json.rest);
    const char *end =
        span_starts(json.rest, "/*") ? memmem(json.rest.at, span_size(json.rest), "*/", 2) : NULL;
    json.rest.at = end ? end + 2 : json.rest.at;
    return json_accept(&json, '{') ||
           (json_accept(&json, '[') && strchr("{[]\"/", json_peek(&json)));
}

bnnd_status scan_json(const scan_source *source, raw_table *raw, bnnd_error *err) {
    raw->lines_are_row_numbers = true;
    raw->typed = true;
    text_buffer unescaped = {0};
    json_scanner scanner = {.json = {source->file.at, source->file, &unescaped},
                            .raw = raw,
                            .unchecked_cells =
                                raw->rescanning ? INT64_MAX : (int64_t)span_size(source->file)};
    bnnd_status status = find_json_form(scanner.json, raw->settings, &scanner.form, err);
    if (status == BNND_OK)
        status = scan_table(&scanner, err);
    text_free(&unescaped);
    TRY(status);

    if (scanner.form.is_guessed && !raw->rescanning)
        bnnd_notes_add(raw->warnings, "columns_guessed",
                       "Each member of the object, such as \"%.200s\", was read as a column. If "
                       "they are rows, send them as a list.",
                       raw->columns[0].name);
    return raw->keys.count ? raw_table_refuse_renaming(raw, err) : BNND_OK;
}
