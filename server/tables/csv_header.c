/* See server/tables/csv_header.h. */
#include "server/tables/csv_header.h"

#include "bnnd/limits.h"
#include "bnnd/util.h"

#include <inttypes.h>
#include <stdlib.h>

/* Adds a row of the header to `names` [count]. A cell with empty ones after it spans their columns,
 * unless this is the last row. */
static bnnd_status join_names(const row_reader *reader, bool is_last, text_buffer *names, int count,
                              bnnd_error *err) {
    span cell = span_of("");
    for (int c = 0; c < MIN(reader->count, count); c++) {
        if (is_last || span_size(reader->cells[c]) > 0)
            cell = reader->cells[c];
        if (is_last && span_size(cell) == 0 && c > 0 && names[c].size > 0 &&
            span_starts(span_of(names[c - 1].bytes ? names[c - 1].bytes : ""), names[c].bytes))
            names[c].size = 0; /* the span has run past its last column */

        text_add(&names[c], names[c].size && span_size(cell) ? " " : "");
        text_bytes(&names[c], cell.at, MIN(span_size(cell), BNND_MAX_COLUMN_NAME_BYTES + 1));
        TRY(text_check(&names[c], err));
    }
    return BNND_OK;
}

/* Adds the columns that the header names, and leaves the reader at its last row of names. */
static bnnd_status add_named_columns(const csv_layout *layout, row_reader *reader,
                                     text_buffer *names, raw_table *raw, bnnd_error *err) {
    const int count = reader->count;
    for (int row = 1; row < layout->name_rows; row++) {
        TRY(join_names(reader, false, names, count, err));
        TRY(row_reader_next(reader, err));
    }
    TRY(join_names(reader, true, names, count, err));

    if (layout->has_row_names)
        TRY(raw_table_add_column(raw, span_of(""), layout->line, err));
    for (int c = 0; c < count; c++)
        TRY(raw_table_add_column(raw, span_of(names[c].size ? names[c].bytes : ""), layout->line,
                                 err));
    return BNND_OK;
}

static bnnd_status add_columns(const csv_layout *layout, row_reader *reader, raw_table *raw,
                               bnnd_error *err) {
    const comma_list *given = &raw->settings->columns;
    if (given->whole || layout->name_rows == 0) {
        const bool ends_in_separator =
            given->whole && given->count >= reader->used && given->count < layout->width;
        TRY(raw_table_add_nameless(raw, ends_in_separator ? given->count : layout->width, err));
        if (!given->whole && reader->used < layout->width)
            raw->columns[layout->width - 1].unnamed = true;
        return BNND_OK;
    }

    const int count = reader->count;
    text_buffer *names = calloc(count, sizeof *names);
    const bnnd_status status =
        names ? add_named_columns(layout, reader, names, raw, err) : FAIL_MEMORY(err);
    for (int c = 0; names && c < count; c++)
        text_free(&names[c]);
    free(names);
    return status;
}

static void warn_of_layout(const csv_layout *layout, const raw_table *raw) {
    if (layout->has_titles)
        bnnd_notes_add(raw->warnings, "lines_skipped",
                       "The table starts in line %" PRId64
                       "; the text above it was skipped. To start elsewhere, use header=LINE.",
                       layout->line);

    if (layout->name_rows > 1 && !raw->settings->columns.whole)
        bnnd_notes_add(raw->warnings, "header_joined",
                       "The header has %d rows, from line %" PRId64
                       ", which were joined into names "
                       "such as \"%.200s\". To choose others, use columns=a,b.",
                       layout->name_rows, layout->line, raw->columns[raw->column_count - 1].name);

    if (layout->name_rows == 0 && !raw->settings->columns.whole &&
        raw->settings->header == HEADER_DETECT)
        bnnd_notes_add(raw->warnings, "no_header",
                       "Line %" PRId64
                       " looks like data, so the columns are named column_1, column_2 and so on. "
                       "Name them with columns=a,b, or use header=true.",
                       layout->line);
}

bnnd_status scan_csv_header(const csv_layout *layout, row_reader *reader, raw_table *raw,
                            bnnd_error *err) {
    TRY(row_reader_next(reader, err));
    TRY(add_columns(layout, reader, raw, err));
    warn_of_layout(layout, raw);

    const int unread = raw->settings->columns.whole ? layout->name_rows : layout->name_rows > 0;
    for (int row = 0; row < unread; row++)
        TRY(row_reader_next(reader, err));
    for (int row = 0; row < layout->unit_rows; row++) {
        bnnd_notes_add(raw->warnings, "lines_skipped",
                       "Skipped line %" PRId64 ", which holds units or the like under the header. "
                       "If it is the header, use header=%" PRId64 ".",
                       reader->line, reader->line);
        TRY(row_reader_next(reader, err));
    }
    return BNND_OK;
}
