/* Turns the header of delimited text into a raw table's columns. */
#ifndef BNND_SERVER_TABLES_CSV_HEADER_H
#define BNND_SERVER_TABLES_CSV_HEADER_H

#include "server/tables/csv_layout.h"
#include "server/tables/raw_table.h"

/* The reader starts where the layout does, and is left at the first row of data. */
bnnd_status scan_csv_header(const csv_layout *layout, row_reader *reader, raw_table *raw,
                            bnnd_error *err);

#endif
