/* DuckDB's program is run, and not its library, whose C++ runtime would have to agree with ICU's.
 * It is barred from every file but its standard streams, from extensions and from the network. */
#include "server/tables/parquet.h"

#include "server/tables/child.h"

#include <inttypes.h>

enum { SHORTEST_ROW_BYTES = sizeof "{\"x\":0}" };

#define TOO_MANY_ROWS "too many rows"

/* It takes the memory for DuckDB's buffers, which is half of the converter's since it needs more
 * beside them, and the most rows that the file may have. */
#define QUERY \
    "SET threads = 1; SET memory_limit = '%" PRId64 "B'; SET temp_directory = '';" \
    "SET autoinstall_known_extensions = false; SET autoload_known_extensions = false;" \
    "SET allowed_paths = ['/dev/stdin', '/dev/stdout']; SET enable_external_access = false;" \
    "SET lock_configuration = true;" \
    "CREATE TABLE checked AS SELECT error('" TOO_MANY_ROWS "' || num_rows)" \
    "  FROM parquet_file_metadata('/dev/stdin') WHERE num_rows > %" PRId64 ";" \
    "COPY (FROM read_parquet('/dev/stdin')) TO '/dev/stdout' (FORMAT json)"

bnnd_status parquet_to_json(span bytes, spool_file *spool, span *out, bnnd_error *err) {
    char query[sizeof QUERY + 40];
    snprintf(query, sizeof query, QUERY, converter_bytes() / 2,
             spool_max_bytes(spool->limits) / SHORTEST_ROW_BYTES);
    const char *const arguments[] = {"duckdb", "-init", "/dev/null", "-batch",
                                     "-bail",  "-c",    query,       NULL};
    const bnnd_status status = run_converter(arguments[0], arguments, bytes, spool, err);
    if (status == BNND_NOT_FOUND)
        return FAIL(
            err, BNND_INVALID, "unsupported_format",
            "The table is a Parquet file, which bnnd reads with DuckDB 1.4 or later, and "
            "there is no `duckdb` on its PATH. Install it (pip install duckdb-cli), or "
            "convert the file: pandas.read_parquet(FILE).to_csv(\"table.csv\", index=False)");
    if (status == BNND_MALFORMED && strstr(err->message, TOO_MANY_ROWS))
        return spool_refuse(spool->limits, err);
    if (status == BNND_MALFORMED)
        return FAIL(
            err, status, "malformed_file",
            "The Parquet file cannot be read (%.300s). Write it again, and send it with curl "
            "--data-binary.",
            err->message);
    TRY(status);
    return spool_finish(spool, out, err);
}
