/* Finds the table in delimited text: where it starts, and which rows make its header. */
#ifndef BNND_SERVER_TABLES_CSV_LAYOUT_H
#define BNND_SERVER_TABLES_CSV_LAYOUT_H

#include "server/tables/csv_sample.h"

typedef struct {
    const char *start;  /* of the header, or of the first row if there is none */
    int64_t line;       /* at `start` */
    bool has_titles;    /* other text comes before it */
    int name_rows;      /* rows that are joined into the columns' names; 0 if it has no header */
    int unit_rows;      /* rows between those and the data */
    bool has_row_names; /* each row opens with its number, for which the header has no cell */
    int width;          /* cells in a row */
    uint64_t value_columns; /* a mask of the columns that hold numbers or dates */
} csv_layout;

/* `header` is that of table_settings. The sample has at least one row. */
csv_layout find_csv_layout(const row_sample *sample, int64_t header);

#endif
