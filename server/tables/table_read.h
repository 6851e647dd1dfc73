/* Reads a user's table from a file of any format that bnnd knows. Every table
 * that enters the program comes through here. */
#ifndef BNND_SERVER_TABLES_TABLE_READ_H
#define BNND_SERVER_TABLES_TABLE_READ_H

#include "server/tables/options.h"

#include <stddef.h>

/* Reads a table from memory, detecting its format from the first bytes. `bytes` needs no terminator
 * and is not kept. `options` and `warnings` may be NULL. On failure `out` is empty. */
bnnd_status table_read(const void *bytes, size_t size, const table_options *options,
                       bnnd_table *out, bnnd_notes *warnings, bnnd_error *err);

/* The same for a file, which may be a pipe. */
bnnd_status table_read_path(const char *path, const table_options *options, bnnd_table *out,
                            bnnd_notes *warnings, bnnd_error *err);

/* For a table that was read without the fit that it is now given to: warns where it wrote its dates
 * or percentages in another way than the fit's table did. */
void warn_of_other_spelling(const bnnd_table *table, const bnnd_encoding *fit,
                            bnnd_notes *warnings);

#endif
