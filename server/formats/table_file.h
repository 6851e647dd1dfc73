/* The binary form of a stored table: versioned, checksummed, and read back exactly. */
#ifndef BNND_FORMATS_TABLE_FILE_H
#define BNND_FORMATS_TABLE_FILE_H

#include "bnnd/table.h"

/* Writes and flushes; syncing and renaming are the caller's. A full disk is BNND_NO_DISK. */
bnnd_status table_file_write(const bnnd_table *table, FILE *file, bnnd_error *err);

/* An absent file is BNND_NOT_FOUND, a corrupt one BNND_DAMAGED, a newer format BNND_CONFLICT. */
bnnd_status table_file_read(const char *path, bnnd_table *out, bnnd_error *err);

#endif
