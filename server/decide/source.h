/* A table that is read a piece at a time, whether it is in memory or stored. */
#ifndef BNND_SERVER_DECIDE_SOURCE_H
#define BNND_SERVER_DECIDE_SOURCE_H

#include "bnnd/encoding.h"
#include "server/base/files.h"
#include "server/tables/table_file.h"

/* The owner sets `whole`, or else `path`. A zeroed one holds no table. */
typedef struct {
    bnnd_table whole;
    file_path path; /* of a stored table */

    int64_t rows, piece_rows;
    table_window *window;
    bnnd_table view; /* of `whole` */
} table_source;

static inline bool source_is_given(const table_source *source) {
    return source->whole.columns || source->path.text[0];
}

/* Prepares to read the columns that the fit does, and `extra` unless that is NULL. A piece has up
 * to `piece_rows` rows. */
bnnd_status source_open(table_source *source, const bnnd_encoding *encoding, const char *extra,
                        int64_t piece_rows, bnnd_error *err);
void source_close(table_source *source);

/* Reads `count` rows from `first` on, or as many as there are. `out` is valid until the next. */
bnnd_status source_read(table_source *source, int64_t first, int64_t count, const bnnd_table **out,
                        bnnd_error *err);

bnnd_table_pieces source_pieces(table_source *source);

#endif
