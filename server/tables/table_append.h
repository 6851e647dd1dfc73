/* Joins a fit's table with new rows that were read on their own. */
#ifndef BNND_SERVER_TABLES_TABLE_APPEND_H
#define BNND_SERVER_TABLES_TABLE_APPEND_H

#include "bnnd/encoding.h"

/* Appends `more` to `table`, by the columns' names. It must have the columns that the fit reads,
 * with values of the same kind. Its other columns are missing where it lacks them, and dropped
 * where `table` does. On failure the table can only be freed. */
bnnd_status table_append(bnnd_table *table, const bnnd_table *more, const bnnd_encoding *fit,
                         bnnd_error *err);

#endif
