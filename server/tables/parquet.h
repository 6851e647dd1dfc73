/* Reads Parquet, by running DuckDB's program. */
#ifndef BNND_SERVER_TABLES_PARQUET_H
#define BNND_SERVER_TABLES_PARQUET_H

#include "server/tables/spool.h"

/* Writes the file's rows into `spool` as JSON Lines. */
bnnd_status parquet_to_json(span bytes, spool_file *spool, span *out, bnnd_error *err);

#endif
