/* The scanners, one for each format of table. A scanner puts a file's cells into a raw table, and
 * may be run again on the same file to rescan some columns. */
#ifndef BNND_SERVER_TABLES_SCAN_H
#define BNND_SERVER_TABLES_SCAN_H

#include "server/tables/csv.h"
#include "server/tables/raw_table.h"

typedef struct {
    span file;
    sheet_extent sheet; /* if `file` is a workbook's sheet, written as delimited text */
} scan_source;

typedef bnnd_status table_scan(const scan_source *source, raw_table *raw, bnnd_error *err);

/* These three take UTF-8. */
table_scan scan_delimited;
table_scan scan_json;
bool is_json(span text);
table_scan scan_arff;
bool is_arff(span text);

table_scan scan_npy;
bool is_npy(span bytes);

/* This takes the records of statistical.h. */
table_scan scan_statistical;

#endif
