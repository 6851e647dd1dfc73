/* The columns that the option `keep` gives back beside predictions. */
#ifndef BNND_SERVER_PREDICT_KEPT_H
#define BNND_SERVER_PREDICT_KEPT_H

#include "server/predict/options.h"
#include "server/tables/table_file.h"
#include "server/tables/table_read.h"

/* Under the option `identifiers`, adds to `keep` those of the fit's that the table has. */
bnnd_status keep_identifiers(const bnnd_encoding *fit, const bnnd_table *table, memory_arena *arena,
                             predict_options *options, bnnd_error *err);

/* Reads just those columns of a user's table, in that order, as text as it was typed. The caller
 * frees `out` even on failure. */
bnnd_status kept_read(const void *bytes, size_t size, table_options reading, bnnd_names names,
                      bnnd_table *out, bnnd_error *err);

/* For a predict job: saves those columns of the window's first `rows` rows in the job's folder.
 * With a NULL `folder` it only checks that they are there. */
bnnd_status kept_save(table_window *window, bnnd_names names, int64_t rows, const char *folder,
                      bnnd_error *err);
/* Opens what was saved, or leaves `out` NULL if nothing was. Close it even on failure. */
bnnd_status kept_open(const char *folder, int64_t capacity, table_window **out, bnnd_error *err);

#endif
