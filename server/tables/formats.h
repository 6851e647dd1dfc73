/* Tells a file's format by its first bytes, and unpacks or decodes it until a scanner can read it.
 */
#ifndef BNND_SERVER_TABLES_FORMATS_H
#define BNND_SERVER_TABLES_FORMATS_H

#include "server/tables/scan.h"

enum { MOST_UNPACKINGS = 4 }; /* enough for a workbook in a compressed archive */

/* A file that is ready to scan, and the memory that its source points into. */
typedef struct {
    table_scan *scan;
    scan_source source;
    spool_file unpacked[MOST_UNPACKINGS];
    int unpacked_count;
    spool_file catalog; /* the value labels that came with a SAS file, if any */
    span catalog_bytes;
    char *decoded;
} table_format;

/* Close it even if this fails. */
bnnd_status table_format_open(span bytes, const table_settings *settings, table_format *out,
                              bnnd_notes *warnings, bnnd_error *err);

void table_format_close(table_format *format);

#endif
