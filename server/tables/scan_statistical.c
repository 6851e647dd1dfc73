/* Scans the records of a file of SPSS, Stata or SAS (see statistical.h). A column whose values all
 * have labels is read as those labels. That takes three passes: for the variables and the labels,
 * which may come last; to see which values have labels; and for the cells. */
#include "server/tables/scan.h"

#include "bnnd/limits.h"
#include "bnnd/words.h"
#include "server/tables/statistical.h"

#include <stdlib.h>

typedef struct {
    const char *label_set;
    bool has_unlabelled;
    int first_label; /* the first that a value had, as an index of `labels`, or -1 */
} statistical_variable;

typedef struct {
    char kind;
    const char *name; /* of a variable, or a label's text */
    const char *label_set;
    char value_kind; /* of a cell, which is `kind`, or of a label's value */
    const char *string;
    double number;
} statistical_record;

typedef struct {
    raw_table *raw;
    statistical_variable *variables; /* [BNND_MAX_COLUMNS] */
    int variable_count;
    int64_t cells;         /* passed in this pass */
    table_dictionary keys; /* "SET VALUE" for each label; its `value` is an index of `labels` */
    table_dictionary labels;
    text_buffer key;
} statistical_scanner;

typedef bnnd_status record_handler(statistical_scanner *scanner, const statistical_record *record,
                                   bnnd_error *err);

/* ---- Records ---- */

static bnnd_status damaged(bnnd_error *err) {
    return FAIL(err, BNND_MALFORMED, "malformed_file",
                "The file is damaged. Save it again, or as CSV.");
}

static bnnd_status take_string(span *stream, const char **out, bnnd_error *err) {
    const char *end = memchr(stream->at, '\0', span_size(*stream));
    if (!end)
        return damaged(err);
    if (!text_is_utf8(stream->at, end))
        return FAIL(err, BNND_MALFORMED, "unreadable_text",
                    "The file's text is not in the character set that it claims. Name the right "
                    "one with encoding=.");
    *out = stream->at;
    stream->at = end + 1;
    return BNND_OK;
}

static bnnd_status take_record(span *stream, statistical_record *out, bnnd_error *err) {
    *out = (statistical_record){.kind = *stream->at++};
    out->value_kind = out->kind;
    if (out->kind == RECORD_VARIABLE) {
        TRY(take_string(stream, &out->name, err));
        return take_string(stream, &out->label_set, err);
    }
    if (out->kind == RECORD_LABEL) {
        TRY(take_string(stream, &out->label_set, err));
        TRY(take_string(stream, &out->name, err));
        out->value_kind = stream->at < stream->end ? *stream->at++ : '\0';
    }

    if (out->value_kind == RECORD_MISSING)
        return BNND_OK;
    if (out->value_kind == RECORD_STRING)
        return take_string(stream, &out->string, err);
    if ((out->value_kind != RECORD_NUMBER && out->value_kind != RECORD_DATE) ||
        span_size(*stream) < sizeof out->number)
        return damaged(err);
    memcpy(&out->number, stream->at, sizeof out->number);
    stream->at += sizeof out->number;
    return BNND_OK;
}

/* Either handler may be NULL. */
static bnnd_status run_pass(statistical_scanner *scanner, span stream, record_handler *on_cell,
                            record_handler *on_other, bnnd_error *err) {
    for (scanner->cells = 0; stream.at < stream.end;) {
        statistical_record record;
        TRY(take_record(&stream, &record, err));
        const bool is_cell = !record.name;
        record_handler *handle = is_cell ? on_cell : on_other;
        if (handle)
            TRY(handle(scanner, &record, err));
        scanner->cells += is_cell;
    }
    return BNND_OK;
}

/* ---- Variables and labels ---- */

static span label_key(statistical_scanner *scanner, const char *set,
                      const statistical_record *value) {
    char number[BNND_NUMBER_CHARS];
    scanner->key.size = 0;
    text_printf(&scanner->key, "%.64s %s", set,
                value->string ? value->string : bnnd_format_number(value->number, number));
    return scanner->key.failed ? span_of("") : span_trim(span_of(scanner->key.bytes));
}

static bnnd_status add_label(statistical_scanner *scanner, const statistical_record *record,
                             bnnd_error *err) {
    const span text = span_trim(span_of(record->name));
    if (span_size(text) == 0)
        return BNND_OK;

    const int key =
        dictionary_add(&scanner->keys, label_key(scanner, record->label_set, record), WORD_TEXT, 0);
    const int index = dictionary_add(&scanner->labels, text, WORD_TEXT, 0);
    if (key < 0 || index < 0)
        return FAIL_MEMORY(err);
    scanner->keys.words[key].value = index;
    return BNND_OK;
}

/* The index of a value's label, or -1. */
static int find_label(statistical_scanner *scanner, const statistical_variable *variable,
                      const statistical_record *cell) {
    const int key =
        dictionary_find(&scanner->keys, label_key(scanner, variable->label_set, cell), WORD_TEXT);
    return key < 0 ? -1 : (int)scanner->keys.words[key].value;
}

static bnnd_status declare(statistical_scanner *scanner, const statistical_record *record,
                           bnnd_error *err) {
    if (record->kind == RECORD_LABEL)
        return add_label(scanner, record, err);
    if (!scanner->raw->rescanning)
        TRY(raw_table_add_column(scanner->raw, span_of(record->name), 0, err));
    scanner->variables[scanner->variable_count++] =
        (statistical_variable){.label_set = record->label_set, .first_label = -1};
    return BNND_OK;
}

/* ---- Cells ---- */

static bool is_missing(const statistical_record *cell) {
    return cell->kind == RECORD_MISSING || (cell->string && !*cell->string);
}

static bnnd_status survey_cell(statistical_scanner *scanner, const statistical_record *cell,
                               bnnd_error *err) {
    (void)err;
    statistical_variable *variable = &scanner->variables[scanner->cells % scanner->variable_count];
    if (*variable->label_set && !is_missing(cell)) {
        const int label = find_label(scanner, variable, cell);
        variable->has_unlabelled |= label < 0;
        variable->first_label = variable->first_label < 0 ? label : variable->first_label;
    }
    return BNND_OK;
}

/* Whether a column is read as its labels. With a fit, it is if the fit's levels are words. */
static bool takes_labels(const statistical_variable *variable, const raw_column *column) {
    if (variable->first_label < 0 ||
        (column->type != BNND_AUTO && column->type != BNND_COLUMN_CATEGORY &&
         column->type != BNND_COLUMN_TEXT))
        return false;
    return column->known ? column->known->type == BNND_LEVEL_STRING : !variable->has_unlabelled;
}

static bnnd_status put_cell(statistical_scanner *scanner, const statistical_record *cell,
                            bnnd_error *err) {
    raw_table *raw = scanner->raw;
    const int64_t row = scanner->cells / scanner->variable_count,
                  c = scanner->cells % scanner->variable_count;
    raw_column *column = &raw->columns[c];
    TRY(raw_table_ensure_row(raw, row, row + 1, err));
    if (is_missing(cell))
        return BNND_OK;

    const statistical_variable *variable = &scanner->variables[c];
    const int label = takes_labels(variable, column) ? find_label(scanner, variable, cell) : -1;
    if (label >= 0)
        return raw_table_put_text(raw, column, row, dictionary_text(&scanner->labels, label), true,
                                  err);
    if (cell->string)
        return raw_table_put_text(raw, column, row, span_trim(span_of(cell->string)), true, err);
    return cell->kind == RECORD_DATE ? raw_table_put_date(raw, column, row, cell->number, err)
                                     : raw_table_put_number(raw, column, row, cell->number, err);
}

static void settle_labels(const statistical_scanner *scanner) {
    for (int c = 0; c < scanner->variable_count && !scanner->raw->rescanning; c++) {
        const statistical_variable *variable = &scanner->variables[c];
        raw_column *column = &scanner->raw->columns[c];
        if (takes_labels(variable, column))
            raw_column_declare(column, BNND_COLUMN_CATEGORY);
        else if (variable->first_label >= 0 && column->type == BNND_AUTO && !column->ignored)
            bnnd_notes_add(
                scanner->raw->warnings, "labels_ignored",
                "In column \"%.200s\" only some values have labels, such as \"%.*s\", so "
                "the values themselves were read. If those stand for no answer, list "
                "them in missing=.",
                column->name, SPAN_SHOWN(dictionary_text(&scanner->labels, variable->first_label)));
    }
}

static bnnd_status run_passes(statistical_scanner *scanner, span stream, bnnd_error *err) {
    TRY(run_pass(scanner, stream, NULL, declare, err));
    const int count = scanner->variable_count;
    if (count == 0)
        return BNND_OK;
    if (scanner->cells % count != 0)
        return damaged(err);
    TRY(check_table_size(scanner->raw->settings->limits, scanner->cells / count, count, err));

    if (scanner->keys.count > 0)
        TRY(run_pass(scanner, stream, survey_cell, NULL, err));
    settle_labels(scanner);
    TRY(run_pass(scanner, stream, put_cell, NULL, err));
    return text_check(&scanner->key, err);
}

bnnd_status scan_statistical(const scan_source *source, raw_table *raw, bnnd_error *err) {
    TRY(raw_table_refuse_renaming(raw, err));
    raw->lines_are_row_numbers = true;
    raw->typed = true;
    statistical_scanner scanner = {
        .raw = raw, .variables = calloc(BNND_MAX_COLUMNS, sizeof *scanner.variables)};
    const bnnd_status status =
        scanner.variables ? run_passes(&scanner, source->file, err) : FAIL_MEMORY(err);

    free(scanner.variables);
    dictionary_free(&scanner.keys);
    dictionary_free(&scanner.labels);
    text_free(&scanner.key);
    return status;
}
