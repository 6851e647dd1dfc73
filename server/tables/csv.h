/* Reads delimited text one row at a time, and keeps count of its lines. */
#ifndef BNND_SERVER_TABLES_CSV_H
#define BNND_SERVER_TABLES_CSV_H

#include "bnnd/error.h"
#include "server/base/text.h"
#include "server/tables/span.h"

#include <csv.h>
#include <stdint.h>

/* The columns that a sheet's cells lie in. `width` is 0 for text that is not a sheet. */
typedef struct {
    int first, width;
} sheet_extent;

typedef struct {
    int delimiter;
    char quote;         /* 0 if no cell is quoted */
    sheet_extent sheet; /* every row is cut or padded to these columns */
} csv_dialect;

/* To start reading, set `rest`, `next_line` and `dialect`, and zero all else. */
typedef struct {
    span rest; /* the text not yet read */
    int64_t next_line;
    csv_dialect dialect;

    /* The row last read. Its cells are trimmed, and are valid until the next row is read. */
    const char *start;
    int64_t line;
    span *cells;
    bool *quoted;            /* [cell] */
    int count;               /* 0 at the end of the text */
    int used;                /* `count`, less the empty cells at the end */
    bool after_blank;        /* an empty row came before it */
    int64_t separator_lines; /* how many lines of nothing but delimiters came before it */

    struct csv_parser parser;
    bool row_ended, out_of_memory;
    text_buffer cell_text; /* each cell of a row with quotes, with a NUL after it */
    text_buffer tabbed;    /* a line of aligned columns, with a tab for each gap */
    int capacity;          /* of `cells` */
} row_reader;

/* Reads the next row, skipping empty rows and ruled lines. Reading can go on after a malformed
 * row. */
bnnd_status row_reader_next(row_reader *reader, bnnd_error *err);

void row_reader_free(row_reader *reader);

/* Consumes one line, which ends in LF, CRLF or CR, and returns it without its end. */
span take_line(span *text);

#endif
