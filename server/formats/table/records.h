/* Cuts delimited text into records of trimmed cells. */
#ifndef BNND_TABLE_RECORDS_H
#define BNND_TABLE_RECORDS_H

#include "bnnd/error.h"
#include "server/formats/table/numbers.h"
#include "server/formats/text.h"

/* Set `rest`, `next_line` and `delimiter`, and zero all else. */
typedef struct {
    span rest;
    int64_t next_line;
    int delimiter;

    /* The record last read. Its cells last until the next one is. */
    const char *start;
    int64_t line;
    span *cells;
    plain_number *numbers; /* for each cell; of size 0 unless cutting found it to be one */
    int count;             /* 0 at the end of the text */
    int used;              /* `count`, less the empty cells at the end */
    bool after_blank;      /* an empty row came before it */
    int64_t hollow;        /* rows of separators alone that came before it */

    int capacity;
    text_buffer unquoted;
} record_reader;

/* Passes over empty rows and ruled lines. After a malformed record, reading can go on. */
bnnd_status records_next(record_reader *reader, bnnd_error *err);
void records_free(record_reader *reader);

#endif
