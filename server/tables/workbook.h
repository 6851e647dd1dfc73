/* Reads an Excel workbook (.xlsx). */
#ifndef BNND_SERVER_TABLES_WORKBOOK_H
#define BNND_SERVER_TABLES_WORKBOOK_H

#include "bnnd/notes.h"
#include "server/tables/csv.h"
#include "server/tables/spool.h"

/* Writes a sheet into `spool` as comma-separated text, so that its table is found as in any other.
 * A line is a row of the sheet, and every cell but a number is quoted. `sheet` is a name, a number
 * from 1, or NULL for the first that is visible and has a table. */
bnnd_status workbook_to_text(span archive, const char *sheet, spool_file *spool, span *text,
                             sheet_extent *extent, bnnd_notes *warnings, bnnd_error *err);

#endif
