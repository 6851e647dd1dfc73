/* Detects the dialect of delimited text: its delimiter and its quotes. */
#ifndef BNND_SERVER_TABLES_CSV_DIALECT_H
#define BNND_SERVER_TABLES_CSV_DIALECT_H

#include "server/tables/csv_sample.h"

/* Sets `out` to the first rows, from any line that the option `header` gives, in the dialect that
 * splits them best. */
bnnd_status detect_csv_dialect(span text, sheet_extent sheet, const table_settings *settings,
                               row_sample *out, bnnd_error *err);

#endif
