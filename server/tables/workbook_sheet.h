/* Writes a workbook's sheet as delimited text. */
#ifndef BNND_SERVER_TABLES_WORKBOOK_SHEET_H
#define BNND_SERVER_TABLES_WORKBOOK_SHEET_H

#include "server/tables/workbook_xml.h"

/* `has_table` is false if it has only lone cells of words, as a cover sheet does. */
bnnd_status sheet_to_text(span archive, const char *part, const workbook_tables *tables,
                          spool_file *spool, sheet_extent *extent, bool *has_table,
                          bnnd_notes *warnings, bnnd_error *err);

#endif
