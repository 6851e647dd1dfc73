/* Cuts delimited text into records. Nearly every line of a large table is cut where it lies, and a
 * number is read as its end is found. A line with a quote or a line break inside a cell goes to
 * libcsv. */
#include "server/formats/table/records.h"

#include "bnnd/limits.h"
#include "bnnd/util.h"
#include "server/formats/table/settings.h"

#include <csv.h>
#include <inttypes.h>
#include <stdlib.h>

/* Past the limit on columns, so that the error can come from the one place that checks it. */
enum { MOST_CELLS = 2 * BNND_MAX_COLUMNS, SEARCH_WINDOW = 512, LIBCSV_GROWTH = 1 << 16 };

/* Lines end in LF, CRLF or CR. The search is in windows, or a file with no LF is quadratic. */
static span take_line(record_reader *reader) {
    span *rest = &reader->rest;
    span line = {rest->at, rest->at};
    while (line.end < rest->end) {
        const size_t window = MIN((size_t)(rest->end - line.end), SEARCH_WINDOW);
        const char *lf = memchr(line.end, '\n', window);
        const char *cr = memchr(line.end, '\r', lf ? (size_t)(lf - line.end) : window);
        line.end = cr ? cr : lf ? lf : line.end + window;
        if (cr || lf) break;
    }
    rest->at = line.end;
    if (!span_take(rest, "\r\r\n") && !span_take(rest, "\r\n") && rest->at < rest->end) rest->at++;
    reader->next_line++;
    return line;
}

static bool grow_cells(record_reader *reader) {
    const int capacity = MAX(2 * reader->capacity, 32);
    span *cells = realloc(reader->cells, capacity * sizeof *cells);
    if (!cells) return false;
    reader->cells = cells;
    plain_number *numbers = realloc(reader->numbers, capacity * sizeof *numbers);
    if (!numbers) return false;
    reader->numbers = numbers;
    reader->capacity = capacity;
    return true;
}

static inline bool add_cell(record_reader *reader, span cell, plain_number number) {
    if (reader->count == reader->capacity) {
        if (reader->count >= MOST_CELLS) return true;
        if (!grow_cells(reader)) return false;
    }
    reader->cells[reader->count] = cell;
    reader->numbers[reader->count++] = number;
    return true;
}

static bool splits_at_spaces(int delimiter) {
    return delimiter == ' ' || delimiter == DELIMITER_WIDE_GAP;
}

static const char *find_stop(span line, int delimiter) {
    if (!splits_at_spaces(delimiter)) {
        const char *stop = memchr(line.at, delimiter, span_size(line));
        return stop ? stop : line.end;
    }
    const char *at = line.at; /* the line is trimmed, so no space is its last byte */
    while (at < line.end && *at != '\t' && (*at != ' ' || (delimiter != ' ' && at[1] != ' '))) at++;
    return at;
}

/* Cuts off the cell that opens the line, and returns where it stops; NULL if it needs libcsv. */
static const char *cut_cell(span line, int delimiter, span *cell) {
    const char *stop = find_stop(line, delimiter);
    *cell = span_trim((span){line.at, stop});
    if (!span_take(cell, "\"")) return stop;
    const char *closing = memchr(cell->at, '"', line.end - cell->at);
    if (!closing || (closing + 1 < line.end && closing[1] != delimiter)) return NULL;
    *cell = span_trim((span){cell->at, closing});
    return closing + 1;
}

typedef enum { CUT, CUT_NEEDS_LIBCSV, CUT_NO_MEMORY } cut_result;

static cut_result cut_in_place(record_reader *reader, span line) {
    const int delimiter = reader->delimiter;
    const bool spaced = splits_at_spaces(delimiter), ends_numbers = !strchr(".+-", delimiter);
    for (;;) {
        if (spaced) line = span_trim(line);
        plain_number number = number_opening(line, delimiter != ',');
        const char *stop = line.at + number.size;
        span cell = {line.at, stop};
        if (stop < line.end && (*stop != delimiter || !ends_numbers)) {
            number.size = 0;
            stop = cut_cell(line, delimiter, &cell);
            if (!stop) return CUT_NEEDS_LIBCSV;
        }
        if (!add_cell(reader, cell, number)) return CUT_NO_MEMORY;
        if (stop == line.end) return CUT;
        line.at = stop + 1;
    }
}

typedef struct {
    record_reader *reader;
    bool ended;
} quoted_record;

/* Each cell is copied with a NUL after it, and pointed to once the copy has stopped moving. */
static void on_cell(void *bytes, size_t size, void *context) {
    record_reader *reader = ((quoted_record *)context)->reader;
    if (!bytes && splits_at_spaces(reader->delimiter)) return;
    if (bytes) text_bytes(&reader->unquoted, bytes, size);
    text_bytes(&reader->unquoted, "", 1);
}

static void on_record_end(int terminator, void *context) {
    (void)terminator;
    ((quoted_record *)context)->ended = true;
}

/* Returns libcsv's status. */
static int unquote(record_reader *reader, span line) {
    struct csv_parser parser;
    csv_init(&parser, CSV_STRICT | CSV_EMPTY_IS_NULL);
    csv_set_delim(&parser, splits_at_spaces(reader->delimiter) ? ' ' : reader->delimiter);
    csv_set_blk_size(&parser, LIBCSV_GROWTH);
    quoted_record record = {reader, false};
    reader->unquoted.size = 0;
    for (;; line = take_line(reader)) {
        csv_parse(&parser, line.at, span_size(line), on_cell, on_record_end, &record);
        if (csv_error(&parser)) break;
        csv_parse(&parser, "\n", 1, on_cell, on_record_end, &record);
        if (csv_error(&parser) || record.ended || reader->rest.at == reader->rest.end) break;
    }
    const int status = csv_error(&parser);
    csv_free(&parser);
    return status == CSV_SUCCESS && !record.ended ? CSV_EPARSE : status;
}

static bnnd_status cut_quoted(record_reader *reader, span line, bnnd_error *err) {
    const int status = unquote(reader, line);
    if (status == CSV_EPARSE)
        return FAIL_CELL(err, BNND_MALFORMED, "bad_quotes", NULL, reader->line,
                         "The quotes in line %" PRId64 " do not pair up. Close each quoted cell, "
                         "and write a quote inside one as two (\"\").",
                         reader->line);
    if (status != CSV_SUCCESS || reader->unquoted.failed) return FAIL_MEMORY(err);
    reader->count = 0;
    for (size_t at = 0; at < reader->unquoted.size;) {
        const span cell = span_of(reader->unquoted.bytes + at);
        if (!add_cell(reader, span_trim(cell), (plain_number){0})) return FAIL_MEMORY(err);
        at += span_size(cell) + 1;
    }
    return BNND_OK;
}

/* Such as the |---|---| of Markdown. */
static bool is_rule(span line) {
    for (const char *at = line.at; at < line.end; at++)
        if (!strchr("-=+:| ", *at)) return false;
    return memmem(line.at, span_size(line), "---", 3) || memmem(line.at, span_size(line), "===", 3);
}

bnnd_status records_next(record_reader *reader, bnnd_error *err) {
    reader->after_blank = false;
    reader->hollow = 0;
    while (reader->rest.at < reader->rest.end) {
        reader->start = reader->rest.at;
        reader->line = reader->next_line;
        reader->count = 0;
        const span line = take_line(reader);
        if (is_rule(line)) continue;
        const cut_result result = cut_in_place(reader, line);
        if (result == CUT_NO_MEMORY) return FAIL_MEMORY(err);
        if (result == CUT_NEEDS_LIBCSV) TRY(cut_quoted(reader, line, err));
        reader->used = reader->count;
        while (reader->used > 0 && span_size(reader->cells[reader->used - 1]) == 0) reader->used--;
        /* In a table of one column, "" is how pandas tells a missing value from an empty line. */
        if (reader->used > 0 || (reader->delimiter == DELIMITER_NONE && span_has(line, '"')))
            return BNND_OK;
        reader->after_blank = true;
        reader->hollow += reader->count > 1;
    }
    reader->count = 0;
    return BNND_OK;
}

void records_free(record_reader *reader) {
    free(reader->cells);
    free(reader->numbers);
    text_free(&reader->unquoted);
}
