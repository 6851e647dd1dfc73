/* Scans Weka's ARFF: a line for each attribute, and then rows that list every value, or only those
 * that are not zero. Its quotes and escapes are not those of CSV. */
#include "server/tables/scan.h"

#include <inttypes.h>

typedef struct {
    span text, line; /* what is left of each */
    int64_t line_number;
    raw_table *raw;
    text_buffer token;
    bool quoted;       /* the token was */
    text_buffer zeros; /* what a sparse row omits, for each column: a word and a NUL */
} arff_scanner;

/* Moves to the next line that is not empty or a comment. */
static bool next_line(arff_scanner *arff) {
    while (arff->text.at < arff->text.end) {
        arff->line = span_trim(take_line(&arff->text));
        arff->line_number++;
        if (span_size(arff->line) > 0 && *arff->line.at != '%')
            return true;
    }
    return false;
}

static bool take_keyword(span *line, const char *keyword) {
    const size_t size = strlen(keyword);
    if (span_size(*line) < size || strncasecmp(line->at, keyword, size) != 0)
        return false;
    *line = span_trim((span){line->at + size, line->end});
    return true;
}

bool is_arff(span text) {
    arff_scanner arff = {.text = text};
    return next_line(&arff) && take_keyword(&arff.line, "@relation");
}

static bnnd_status malformed(const arff_scanner *arff, const char *fault, bnnd_error *err) {
    return FAIL_CELL(err, BNND_MALFORMED, "malformed_arff", NULL, arff->line_number,
                     "Line %" PRId64 " of the ARFF file %s. Correct it, or save the table as CSV.",
                     arff->line_number, fault);
}

/* Reads a quoted word, or a bare one up to any of `stops`, and the spaces after it. */
static bnnd_status read_token(arff_scanner *arff, const char *stops, span *out, bnnd_error *err) {
    span *line = &arff->line;
    *line = span_trim(*line);
    arff->quoted = span_starts(*line, "'") || span_starts(*line, "\"");
    const char quote[] = {arff->quoted ? *line->at++ : '\0', '\0'};

    arff->token.size = 0;
    text_add(&arff->token, "");
    for (; line->at < line->end && !strchr(arff->quoted ? quote : stops, *line->at); line->at++) {
        const bool is_escape = arff->quoted && span_size(*line) > 1 && span_take(line, "\\");
        text_bytes(&arff->token, is_escape && strchr("nrt", *line->at) ? " " : line->at, 1);
    }
    TRY(text_check(&arff->token, err));
    if (!span_take(line, quote))
        return malformed(arff, "has a quote that is not closed", err);

    *line = span_trim(*line);
    *out = span_trim((span){arff->token.bytes, arff->token.bytes + arff->token.size});
    return BNND_OK;
}

static bnnd_status scan_attribute(arff_scanner *arff, bnnd_error *err) {
    raw_table *raw = arff->raw;
    span word;
    TRY(read_token(arff, " \t{", &word, err));
    if (!raw->rescanning)
        TRY(raw_table_add_column(raw, word, arff->line_number, err));
    if (take_keyword(&arff->line, "relational"))
        return malformed(arff, "declares a table within the table, which bnnd does not read", err);

    const bool is_nominal = span_take(&arff->line, "{");
    word = span_of("0");
    if (is_nominal)
        TRY(read_token(arff, ",}", &word, err));
    text_bytes(&arff->zeros, word.at, span_size(word));
    text_bytes(&arff->zeros, "", 1);

    if (is_nominal && !raw->rescanning)
        raw_column_declare(&raw->columns[raw->column_count - 1], BNND_COLUMN_CATEGORY);
    return text_check(&arff->zeros, err);
}

/* A declared level is one whatever it is called, so it counts as quoted. */
static bnnd_status put_value(const arff_scanner *arff, int c, int64_t row, span value,
                             bnnd_error *err) {
    raw_column *column = &arff->raw->columns[c];
    if (!arff->quoted && span_is(value, "?"))
        return BNND_OK;
    return raw_table_put_text(arff->raw, column, row, value,
                              arff->quoted || column->type == BNND_COLUMN_CATEGORY, err);
}

static bool is_at_end(const arff_scanner *arff) {
    return span_size(arff->line) == 0 || *arff->line.at == '%';
}

static bnnd_status scan_dense_row(arff_scanner *arff, int64_t row, bnnd_error *err) {
    for (int c = 0; c < arff->raw->column_count; c++) {
        span value;
        if (is_at_end(arff))
            return malformed(arff, "has fewer values than there are attributes", err);
        TRY(read_token(arff, ",\t%", &value, err));
        TRY(put_value(arff, c, row, value, err));
        span_take(&arff->line, ",");
    }
    return is_at_end(arff) ? BNND_OK
                           : malformed(arff, "has more values than there are attributes", err);
}

/* Reads the index of a sparse row's next value. At the row's end, it is the count of columns. */
static bnnd_status read_index(arff_scanner *arff, int least, int *index, bnnd_error *err) {
    *index = arff->raw->column_count;
    span_take(&arff->line, ",");
    arff->line = span_trim(arff->line);
    if (span_take(&arff->line, "}"))
        return BNND_OK;

    span word;
    double number;
    TRY(read_token(arff, " \t", &word, err));
    if (!number_plain(word, &number, &(unsigned){0}) || !(number >= least && number < *index))
        return malformed(arff, "needs the attributes' numbers in rising order, and then }", err);
    *index = (int)number;
    return BNND_OK;
}

static bnnd_status scan_sparse_row(arff_scanner *arff, int64_t row, bnnd_error *err) {
    int next;
    TRY(read_index(arff, 0, &next, err));
    const char *zero = arff->zeros.bytes;
    for (int c = 0; c < arff->raw->column_count; c++, zero += strlen(zero) + 1) {
        span value = span_of(zero);
        if (c == next)
            TRY(read_token(arff, ",}", &value, err));
        TRY(put_value(arff, c, row, value, err));
        if (c == next)
            TRY(read_index(arff, c + 1, &next, err));
    }
    arff->line = span_trim(arff->line);
    return is_at_end(arff) ? BNND_OK : malformed(arff, "goes on after its }", err);
}

static bnnd_status scan_lines(arff_scanner *arff, bnnd_error *err) {
    raw_table *raw = arff->raw;
    next_line(arff); /* @relation */
    while (next_line(arff) && take_keyword(&arff->line, "@attribute"))
        TRY(scan_attribute(arff, err));
    if (!take_keyword(&arff->line, "@data"))
        return malformed(arff, "needs @attribute or @data", err);

    /* Sparse rows can make far more cells than the text has bytes, so they are counted first. */
    int64_t rows = 0;
    for (arff_scanner ahead = *arff; next_line(&ahead);)
        rows++;
    TRY(check_table_size(raw->settings->limits, rows, raw->column_count, err));

    for (int64_t row = 0; next_line(arff); row++) {
        TRY(raw_table_ensure_row(raw, row, arff->line_number, err));
        TRY(span_take(&arff->line, "{") ? scan_sparse_row(arff, row, err)
                                        : scan_dense_row(arff, row, err));
    }
    return BNND_OK;
}

bnnd_status scan_arff(const scan_source *source, raw_table *raw, bnnd_error *err) {
    TRY(raw_table_refuse_renaming(raw, err));
    raw->delimiter = ',';
    arff_scanner arff = {.text = source->file, .raw = raw};
    const bnnd_status status = scan_lines(&arff, err);
    text_free(&arff.token);
    text_free(&arff.zeros);
    return status;
}
