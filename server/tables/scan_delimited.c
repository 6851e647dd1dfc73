/* Scans delimited text: the header, and then each row, which must have the header's width. No line
 * that holds anything is left out without a warning. */
#include "server/tables/scan.h"

#include "bnnd/util.h"
#include "server/tables/csv_dialect.h"
#include "server/tables/csv_header.h"
#include "server/tables/summary_rows.h"

#include <inttypes.h>
#include <stdlib.h>

/* Explains two mistakes with curl. `curl -d @file` joins all of a file's lines into one, and a body
 * may be the file's name instead of its contents. */
static bnnd_status refuse_joined_lines(span text, const table_settings *settings, bnnd_error *err) {
    if (span_has(text, '\n') || span_has(text, '\r'))
        return BNND_OK;
    if (settings->header == HEADER_ABSENT || settings->columns.whole)
        return BNND_OK;
    if (span_take(&text, "@") ||
        (!span_has(text, ',') && memmem(text.at, span_size(text), ".csv", 4)))
        return FAIL(
            err, BNND_MALFORMED, "no_line_breaks",
            "The body is a file's name, not its contents. Send it with curl --data-binary @%.*s",
            SPAN_SHOWN(text));

    return FAIL(err, BNND_MALFORMED, "no_line_breaks",
                "The table is a single line with no line break. curl -d @FILE strips line breaks: "
                "send the file with curl --data-binary @FILE instead.");
}

/* ---- Rows that are not data ---- */

/* Whether a row is a comment, or a note set apart from the data, such as "(344 rows)". */
static bool is_remark(const row_reader *reader, int width, bool after_remark) {
    const span first = reader->cells[0];
    if (span_starts(first, "#") && (reader->count != width || span_starts(first, "# ")))
        return true;
    if (reader->used != 1 || width == 1 || cell_is_value(first))
        return false;
    if (reader->count == 1 && span_starts(first, "("))
        return true;
    return (reader->after_blank || after_remark) && (reader->count == 1 || span_has(first, ' '));
}

/* Whether a row repeats the header, as happens when files are concatenated. */
static bool is_header_again(const row_reader *reader, const raw_table *raw) {
    if (reader->used < 2 || reader->used > raw->column_count)
        return false;
    for (int c = reader->used - 1; c >= 0; c--) {
        const raw_column *column = &raw->columns[c];
        if (!span_is(reader->cells[c], column->unnamed ? "" : column->name) ||
            number_plain(reader->cells[c], &(double){0}, &(unsigned){0}))
            return false;
    }
    return !cell_is_value(reader->cells[reader->used - 1]);
}

static bnnd_status refuse_ragged(const row_reader *reader, const raw_table *raw, int width,
                                 bnnd_error *err) {
    const bool is_short = reader->count < width;
    const char *column = raw->columns[is_short ? reader->count : width - 1].name;
    const char *remedy = is_short ? "Give it a cell for each, empty if need be."
                                  : "Put quotes round any cell that holds the delimiter.";
    if (reader->used > 1 && raw->rows > 0 && span_is(reader->cells[0], raw->columns[0].name))
        remedy = "It looks like a new header: give every row the same columns.";

    return FAIL_CELL(
        err, BNND_INVALID, "ragged_row", column, reader->line,
        "Line %" PRId64
        " has %d cell%s, but the table has %d columns: it %s column \"%.200s\". %s If the "
        "layout was misjudged, set delimiter= or header=.",
        reader->line, is_short ? reader->count : reader->used, reader->count == 1 ? "" : "s", width,
        is_short ? "ends before" : "goes on after", column, remedy);
}

/* ---- Rows ---- */

typedef struct {
    int64_t count, line; /* `line` is that of the first */
} line_tally;

typedef struct {
    const csv_layout *layout;
    raw_table *raw;
    int width; /* the columns, less those of the header's trailing delimiters */
    summary_finder summaries_found;
    bool after_remark;
    line_tally remarks, separators, summaries, headers, blanks, joined;
} row_scan;

static void tally_line(line_tally *tally, const row_reader *reader) {
    if (tally->count++ == 0)
        tally->line = reader->line;
}

/* Whether each line of a row would be a row itself, if quotes were plain text. */
static bool holds_rows(const row_scan *scan, const row_reader *reader) {
    row_reader lines = {.rest = {reader->start, reader->rest.at},
                        .dialect.delimiter = reader->dialect.delimiter};
    bnnd_error ignored;
    bool are_rows = scan->width > 1;
    while (are_rows && row_reader_next(&lines, &ignored) == BNND_OK && lines.count > 0) {
        are_rows = lines.count >= scan->width && lines.used <= scan->raw->column_count;
        for (int c = 0; are_rows && c < MIN(lines.used, SAMPLE_CELLS); c++) {
            const span cell = lines.cells[c];
            are_rows = !(scan->layout->value_columns >> c & 1) || span_is(cell, "\"") ||
                       cell_is_value(cell) || cell_is_missing(scan->raw->settings, cell);
        }
    }
    row_reader_free(&lines);
    return are_rows;
}

/* Two stray quotes, or ditto marks, would make one cell of the rows between them. */
static bnnd_status check_joined_lines(row_scan *scan, const row_reader *reader, bnnd_error *err) {
    if (reader->next_line == reader->line + 1 || !holds_rows(scan, reader))
        return BNND_OK;
    tally_line(&scan->joined, reader);
    if (!scan->layout->value_columns || scan->raw->settings->delimiter != DELIMITER_DETECT)
        return BNND_OK;

    return FAIL_CELL(err, BNND_MALFORMED, "bad_quotes", NULL, reader->line,
                     "A quote in line %" PRId64 " pairs with one in line %" PRId64 ", which would "
                     "make one cell of several rows. Write out a ditto mark, and remove a stray "
                     "quote. If the cell is meant to be so, set delimiter=.",
                     reader->line, reader->next_line - 1);
}

/* Whether a row after an empty line has words in all of several columns of values. */
static bool opens_another_table(const row_scan *scan, const row_reader *reader) {
    if (!reader->after_blank || scan->raw->rows == 0)
        return false;
    int words = 0;
    for (int c = 0; c < MIN(reader->used, SAMPLE_CELLS); c++) {
        const span cell = reader->cells[c];
        if (cell_is_value(cell))
            return false;
        words += (scan->layout->value_columns >> c & 1) &&
                 !cell_is_missing(scan->raw->settings, cell) && !cell_is_placeholder(cell) &&
                 scan->raw->columns[MIN(c, scan->raw->column_count - 1)].type == BNND_AUTO;
    }
    return words > 1;
}

/* A sheet quotes all but its numbers, so its quotes say nothing more. */
static bnnd_status put_cells(const row_reader *reader, raw_table *raw, int64_t row,
                             bnnd_error *err) {
    const bool is_sheet = reader->dialect.sheet.width > 0;
    for (int c = 0; c < MIN(reader->count, raw->column_count); c++) {
        double number;
        if (is_sheet && !reader->quoted[c] &&
            number_plain(reader->cells[c], &number, &(unsigned){0}))
            TRY(raw_table_put_number(raw, &raw->columns[c], row, number, err));
        else
            TRY(raw_table_put_text(raw, &raw->columns[c], row, reader->cells[c],
                                   reader->quoted[c] && !is_sheet, err));
    }
    return BNND_OK;
}

/* A table to predict keeps every row, so that the answers line up with it. */
static bool skips_summary(row_scan *scan, const row_reader *reader) {
    if (!is_summary_row(&scan->summaries_found, reader, scan->raw))
        return false;
    tally_line(&scan->summaries, reader);
    return !scan->raw->settings->answers_each_row;
}

static bnnd_status scan_row(row_scan *scan, const row_reader *reader, bnnd_error *err) {
    raw_table *raw = scan->raw;
    if (scan->separators.count == 0)
        scan->separators.line = reader->line;
    scan->separators.count += reader->separator_lines;
    if (scan->width == 1 && raw->rows > 0 && reader->after_blank)
        tally_line(&scan->blanks, reader);

    scan->after_remark = is_remark(reader, scan->width, scan->after_remark);
    if (scan->after_remark) {
        tally_line(&scan->remarks, reader);
    } else if (skips_summary(scan, reader)) {
        return BNND_OK;
    } else if (is_header_again(reader, raw)) {
        tally_line(&scan->headers, reader);
    } else if (opens_another_table(scan, reader)) {
        return FAIL_CELL(err, BNND_INVALID, "several_tables", NULL, reader->line,
                         "Line %" PRId64 " looks like the header of a second table. Send one table "
                         "at a time, or read the second with header=%" PRId64 ".",
                         reader->line, reader->line);
    } else if (reader->count < scan->width || reader->used > raw->column_count) {
        return refuse_ragged(reader, raw, scan->width, err);
    } else {
        TRY(check_joined_lines(scan, reader, err));
        TRY(raw_table_ensure_row(raw, raw->rows, reader->line, err));
        return put_cells(reader, raw, raw->rows - 1, err);
    }
    return BNND_OK;
}

static void warn_of_skipped(const raw_table *raw, line_tally skipped, const char *what,
                            const char *where, const char *remedy) {
    if (skipped.count > 0)
        bnnd_notes_add(raw->warnings, "lines_skipped",
                       "Skipped %" PRId64 " line%s of %s, the first %s line %" PRId64 ".%s",
                       skipped.count, skipped.count == 1 ? "" : "s", what, where, skipped.line,
                       remedy);
}

static void warn_of_rows(const row_scan *scan) {
    const raw_table *raw = scan->raw;
    const summary_finder *found = &scan->summaries_found;
    char remedy[300];
    snprintf(remedy, sizeof remedy, " If those are rows like the others, use categorical=%.200s.",
             raw->columns[found->column].name);
    warn_of_skipped(raw, scan->remarks, "comments or notes", "being", "");
    warn_of_skipped(raw, scan->headers, "the header repeated", "being", "");
    warn_of_skipped(raw, scan->separators, "separators with no values", "above", "");
    if (raw->settings->answers_each_row && scan->summaries.count > 0)
        bnnd_notes_add(raw->warnings, "totals_kept",
                       "Line %" PRId64
                       " sums up other rows, but was taken as a row itself, so that "
                       "the answers line up with the table. Remove it, or ignore its answer.",
                       scan->summaries.line);
    else
        warn_of_skipped(raw, scan->summaries, "totals or other summaries", "being", remedy);

    if (scan->blanks.count > 0)
        bnnd_notes_add(raw->warnings, "lines_skipped",
                       "Skipped empty lines, the first above line %" PRId64 ". In a table of one "
                       "column, write a missing value as NA.",
                       scan->blanks.line);
    if (found->kept_line && !raw->settings->answers_each_row)
        bnnd_notes_add(raw->warnings, "totals_kept",
                       "Line %" PRId64 " is labelled as a total, but is not the sum of the rows "
                       "above it, so it was kept. Remove such rows, or confirm them with "
                       "categorical=%.200s.",
                       found->kept_line, raw->columns[found->kept_column].name);
    if (scan->joined.count > 0)
        bnnd_notes_add(raw->warnings, "lines_joined",
                       "Quotes join line %" PRId64 " to the next, though each could be a row. If "
                       "they are ditto marks or strays, remove them.",
                       scan->joined.line);
}

/* Refuses too many rows before they fill the memory. Lines are counted only in a text large enough
 * to exceed the limit, and only up to its first quote, after which a line need not be a row. */
static bnnd_status refuse_too_long(span text, const raw_table *raw, bnnd_error *err) {
    if (span_size(text) < MIN(2 * BNND_MAX_ROWS, BNND_MAX_CELLS))
        return BNND_OK;
    const char *quote = memchr(text.at, '"', span_size(text)), *end = quote ? quote : text.end;
    int64_t rows = 2; /* the row already read, and the one that `text` opens with */
    for (const char *at = text.at; at + 1 < end; at++)
        rows += (at[0] == '\n') & (at[1] > '\r');
    return check_table_size(raw->settings->limits, rows, raw->column_count, err);
}

static bnnd_status scan_table(const csv_layout *layout, row_reader *reader, raw_table *raw,
                              bnnd_error *err) {
    TRY(scan_csv_header(layout, reader, raw, err));
    TRY(refuse_too_long(reader->rest, raw, err));

    row_scan scan = {.layout = layout, .raw = raw, .width = raw->column_count};
    while (scan.width > 1 && raw->columns[scan.width - 1].unnamed)
        scan.width--;
    while (reader->count > 0) {
        TRY(scan_row(&scan, reader, err));
        TRY(row_reader_next(reader, err));
    }
    warn_of_rows(&scan);
    return BNND_OK;
}

/* The first scan has already judged which lines are rows. */
static bnnd_status rescan_table(row_reader *reader, raw_table *raw, bnnd_error *err) {
    for (int64_t row = 0; row < raw->rows;) {
        TRY(row_reader_next(reader, err));
        if (reader->count == 0)
            break;
        if (reader->line == raw->lines[row])
            TRY(put_cells(reader, raw, row++, err));
    }
    return BNND_OK;
}

static bnnd_status scan_sampled(const scan_source *source, row_sample *sample, raw_table *raw,
                                bnnd_error *err) {
    TRY(detect_csv_dialect(source->file, source->sheet, raw->settings, sample, err));
    TRY(refuse_joined_lines(source->file, raw->settings, err));
    const csv_layout layout = find_csv_layout(sample, raw->settings->header);
    raw->delimiter = sample->dialect.delimiter;

    row_reader reader = {.rest = {layout.start, source->file.end},
                         .next_line = layout.line,
                         .dialect = sample->dialect};
    const bnnd_status status =
        raw->rescanning ? rescan_table(&reader, raw, err) : scan_table(&layout, &reader, raw, err);
    row_reader_free(&reader);
    return status;
}

bnnd_status scan_delimited(const scan_source *source, raw_table *raw, bnnd_error *err) {
    row_sample *sample = malloc(sizeof *sample);
    const bnnd_status status = sample ? scan_sampled(source, sample, raw, err) : FAIL_MEMORY(err);
    free(sample);
    return status;
}
