/* A line with no quotes is split where it lies. Any other goes to libcsv, one line at a time, so
 * that the line on which each row starts is known. */
#include "server/tables/csv.h"

#include "bnnd/limits.h"
#include "bnnd/util.h"
#include "server/tables/options.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    MOST_CELLS = 2 * BNND_MAX_COLUMNS, /* past the limit, which raw_table_check_size reports */
    SEARCH_WINDOW = 512,
    LIBCSV_GROWTH = 1 << 16,
};

/* The search goes window by window, because it would otherwise take quadratic time in a file with
 * no LF. */
span take_line(span *text) {
    span line = {text->at, text->at};
    while (line.end < text->end) {
        const size_t window = MIN((size_t)(text->end - line.end), SEARCH_WINDOW);
        const char *lf = memchr(line.end, '\n', window);
        const char *cr = memchr(line.end, '\r', lf ? (size_t)(lf - line.end) : window);
        line.end = cr ? cr : lf ? lf : line.end + window;
        if (cr || lf)
            break;
    }

    text->at = line.end;
    if (!span_take(text, "\r\r\n") && !span_take(text, "\r\n") && text->at < text->end)
        text->at++;
    return line;
}

static span next_line(row_reader *reader) {
    reader->next_line++;
    return take_line(&reader->rest);
}

static bool splits_at_spaces(int delimiter) {
    return delimiter == ' ' || delimiter == DELIMITER_WIDE_GAP;
}

static char separator_of(const row_reader *reader) {
    return splits_at_spaces(reader->dialect.delimiter) ? '\t' : (char)reader->dialect.delimiter;
}

/* libcsv's delimiter is one character, so each gap between aligned columns becomes one tab.
 * `quoted` says whether the line opens inside a quoted cell. */
static span with_tabs_for_gaps(row_reader *reader, span line, bool quoted) {
    text_buffer *tabbed = &reader->tabbed;
    tabbed->size = 0;
    const char quote = reader->dialect.quote;
    char last = '\t';

    for (line = span_trim(line); line.at < line.end; line.at++) {
        char next = *line.at; /* the line is trimmed, so a space is never its last byte */
        if (next == quote && (quoted || last == '\t' || last == quote))
            quoted = !quoted;
        if (next == ' ' && !quoted &&
            (reader->dialect.delimiter == ' ' || last == '\t' || (unsigned char)line.at[1] <= ' '))
            next = '\t';
        if (next != '\t' || last != '\t')
            text_bytes(tabbed, &next, 1);
        last = next;
    }
    return tabbed->size ? (span){tabbed->bytes, tabbed->bytes + tabbed->size} : line;
}

static void grow_cells(row_reader *reader) {
    const int capacity = MAX(2 * reader->capacity, 16);
    span *cells = reallocarray(reader->cells, capacity, sizeof *cells);
    reader->cells = cells ? cells : reader->cells;
    bool *quoted = reallocarray(reader->quoted, capacity, sizeof *quoted);
    reader->quoted = quoted ? quoted : reader->quoted;
    if (cells && quoted)
        reader->capacity = capacity;
    else
        reader->out_of_memory = true;
}

static inline bool add_cell(row_reader *reader, span cell, bool quoted) {
    if (reader->count == reader->capacity && reader->count < MOST_CELLS)
        grow_cells(reader);
    if (reader->count == reader->capacity)
        return false;
    reader->cells[reader->count] = cell;
    reader->quoted[reader->count++] = quoted;
    return true;
}

static void split_line(row_reader *reader, span line) {
    if (splits_at_spaces(reader->dialect.delimiter))
        line = with_tabs_for_gaps(reader, line, false);
    const char separator = separator_of(reader);
    reader->count = 0;

    for (const char *end; (end = memchr(line.at, separator, span_size(line))); line.at = end + 1)
        add_cell(reader, (span){line.at, end}, false);
    add_cell(reader, line, false);
}

/* The cell's span is set once the row is complete, as `cell_text` moves when it grows. */
static void on_cell(void *bytes, size_t size, void *context) {
    row_reader *reader = context;
    if (add_cell(reader, (span){0}, reader->parser.quoted))
        text_bytes(&reader->cell_text, bytes, size + 1);
}

static void on_row_end(int terminator, void *context) {
    (void)terminator;
    ((row_reader *)context)->row_ended = true;
}

/* libcsv records whether it is in a quoted cell only as it returns. So it is given the line in
 * pieces, each of which stops before a delimiter. */
static void parse_line(row_reader *reader, span line) {
    const char separator = separator_of(reader);
    while (line.at < line.end && !csv_error(&reader->parser)) {
        const char *next = memchr(line.at + 1, separator, span_size(line) - 1);
        const size_t size = next ? (size_t)(next - line.at) : span_size(line);
        csv_parse(&reader->parser, line.at, size, on_cell, on_row_end, reader);
        line.at += size;
    }
    if (!csv_error(&reader->parser))
        csv_parse(&reader->parser, "\n", 1, on_cell, on_row_end, reader);
}

/* Parses the row that opens with `line`. Only under CSV_STRICT may it continue on later lines. */
static void parse_row(row_reader *reader, span line, unsigned char strictness) {
    struct csv_parser *parser = &reader->parser;
    if (!reader->row_ended) { /* the parser is new, or was left inside a malformed row */
        csv_free(parser);
        csv_init(parser, 0);
        csv_set_delim(parser, separator_of(reader));
        csv_set_quote(parser, reader->dialect.quote);
        csv_set_blk_size(parser, LIBCSV_GROWTH);
    }

    csv_set_opts(parser, CSV_APPEND_NULL | CSV_REPALL_NL | strictness);
    reader->row_ended = false;
    reader->cell_text.size = 0;
    reader->count = 0;

    for (bool continued = false;; continued = true) {
        if (splits_at_spaces(reader->dialect.delimiter))
            line = with_tabs_for_gaps(reader, line, continued);
        parse_line(reader, line);
        if (csv_error(parser) || reader->row_ended || !strictness || !span_size(reader->rest))
            return;
        line = next_line(reader);
    }
}

/* Parses leniently first, so that a stray quote, as in `5" nail`, is text. A row of several lines
 * must quote strictly, or one stray quote could swallow the rows below it. */
static bnnd_status parse_quoted_row(row_reader *reader, span line, bnnd_error *err) {
    parse_row(reader, line, 0);
    if (!reader->row_ended && !csv_error(&reader->parser))
        parse_row(reader, line, CSV_STRICT);

    if (csv_error(&reader->parser) > CSV_EPARSE || reader->cell_text.failed)
        return FAIL_MEMORY(err);
    if (!reader->row_ended)
        return FAIL_CELL(err, BNND_MALFORMED, "bad_quotes", NULL, reader->line,
                         "The quotes in line %" PRId64 " do not pair up. Close each quoted cell, "
                         "and write a quote inside one as two (\"\").",
                         reader->line);

    const char *at = reader->cell_text.bytes;
    for (int c = 0; c < reader->count; c++) {
        reader->cells[c] = span_of(at);
        at = reader->cells[c].end + 1;
    }
    return BNND_OK;
}

static void fit_to_sheet(row_reader *reader) {
    const sheet_extent sheet = reader->dialect.sheet;
    while (reader->count < sheet.first + sheet.width && add_cell(reader, span_of(""), false))
        continue;
    if (reader->out_of_memory)
        return;

    reader->count = sheet.width;
    memmove(reader->cells, reader->cells + sheet.first, sheet.width * sizeof *reader->cells);
    memmove(reader->quoted, reader->quoted + sheet.first, sheet.width * sizeof *reader->quoted);
}

static bnnd_status read_row(row_reader *reader, span line, bnnd_error *err) {
    if (span_has(line, reader->dialect.quote))
        TRY(parse_quoted_row(reader, line, err));
    else
        split_line(reader, line);
    if (reader->dialect.sheet.width && span_size(line) > 0)
        fit_to_sheet(reader);
    if (reader->out_of_memory || reader->tabbed.failed)
        return FAIL_MEMORY(err);

    reader->used = 0;
    for (int c = 0; c < reader->count; c++) {
        reader->cells[c] = span_trim(reader->cells[c]);
        if (span_size(reader->cells[c]) > 0)
            reader->used = c + 1;
    }
    return BNND_OK;
}

/* Whether a line is a horizontal rule, such as the |---|---| of Markdown. */
static bool is_rule(span line) {
    for (const char *at = line.at; at < line.end; at++)
        if (!strchr("-=+:| ", *at))
            return false;
    return memmem(line.at, span_size(line), "---", 3) || memmem(line.at, span_size(line), "===", 3);
}

bnnd_status row_reader_next(row_reader *reader, bnnd_error *err) {
    reader->after_blank = false;
    reader->separator_lines = 0;

    while (reader->rest.at < reader->rest.end) {
        reader->start = reader->rest.at;
        reader->line = reader->next_line;
        span line = next_line(reader);
        span_take(&line, "\uFEFF"); /* concatenated files leave byte-order marks inside */
        if (is_rule(line))
            continue;
        TRY(read_row(reader, line, err));

        /* In a table of one column, "" is how pandas tells a missing value from an empty line. */
        if (reader->used > 0 ||
            (reader->dialect.delimiter == DELIMITER_NONE && span_has(line, '"')))
            return BNND_OK;
        reader->after_blank = true;
        reader->separator_lines += reader->count > 1;
    }
    reader->count = 0;
    return BNND_OK;
}

void row_reader_free(row_reader *reader) {
    csv_free(&reader->parser);
    text_free(&reader->cell_text);
    text_free(&reader->tabbed);
    free(reader->cells);
    free(reader->quoted);
}
