/* The database's tables, and the checks that come before anything is written to it. */
#include "server/store/data_folder.h"

#include "bnnd/util.h"

enum { APPLICATION_ID = 0x626E6E64 }; /* "bnnd" */

/* Entry k migrates a store from format k to format k + 1. Add entries; never change one.
 *
 * `position` is the order in which rows were added. When two resources want one name, the one with
 * the higher `submitted` gets it. `changed` is in milliseconds since 1970. `bytes` is the size of
 * the resource's folder, or 0 for a job, whose folder changes. `room` is set for a job that ran out
 * of disk space, to the bytes that were free then. A row of `uses` says that a job depends on a
 * resource. */
static const char *const migrations[] = {
    "PRAGMA application_id = 0x626E6E64;"
    "CREATE TABLE resources ("
    "  position INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, kind INTEGER NOT NULL,"
    "  name TEXT, submitted INTEGER, created TEXT NOT NULL, changed INTEGER NOT NULL,"
    "  unfinished INTEGER NOT NULL, bytes INTEGER NOT NULL, room INTEGER,"
    "  request_key TEXT, fingerprint INTEGER, document TEXT NOT NULL, details TEXT,"
    "  UNIQUE (kind, name), UNIQUE (kind, request_key));"
    "CREATE INDEX resources_in_order ON resources (kind, position, bytes);"
    "CREATE INDEX resources_unnamed ON resources (changed) WHERE name IS NULL;"
    "CREATE INDEX resources_stalled ON resources (room) WHERE room IS NOT NULL;"
    "CREATE TABLE uses ("
    "  used TEXT NOT NULL, job TEXT NOT NULL REFERENCES resources (id) ON DELETE CASCADE,"
    "  PRIMARY KEY (used, job)) WITHOUT ROWID;"
    "CREATE INDEX uses_by_job ON uses (job);",

    /* Fits may share a file through hard links, so their files are listed here and not summed in
     * `bytes`. The quota counts each once. */
    "CREATE TABLE files ("
    "  inode INTEGER NOT NULL, bytes INTEGER NOT NULL,"
    "  fit TEXT NOT NULL REFERENCES resources (id) ON DELETE CASCADE,"
    "  PRIMARY KEY (inode, bytes, fit)) WITHOUT ROWID;"
    "CREATE INDEX files_by_fit ON files (fit);",
};

/* A row reader for queries that select faults: it turns the first row into an error. */
static bnnd_status refuse_fault(sqlite3_stmt *row, void *out, bnnd_error *err) {
    (void)out;
    const char *fault = (const char *)sqlite3_column_text(row, 0);
    return fault ? sql_damaged(sqlite3_db_handle(row), fault, err) : FAIL_MEMORY(err);
}

/* A folder with no row is removed at startup, so a database that has lost rows must be noticed
 * first. */
static bnnd_status check_contents(sql_connection *connection, bnnd_error *err) {
    TRY(sql_query(connection,
                  "SELECT replace(integrity_check, char(10), ' ') FROM pragma_integrity_check(1)"
                  " WHERE integrity_check != 'ok'",
                  NULL, refuse_fault, NULL, err));
    return sql_query(connection,
                     "SELECT 'the record of ' || id || ' cannot be read' FROM resources"
                     " WHERE NOT (json_valid(document) AND json_valid(coalesce(details, '{}')))",
                     NULL, refuse_fault, NULL, err);
}

bnnd_status schema_check(sql_connection *connection, const char *folder, int *format,
                         bnnd_error *err) {
    int64_t version = 0, application = 0, tables = 0;
    TRY(sql_query(connection, "PRAGMA user_version", NULL, sql_read_integer, &version, err));
    TRY(sql_query(connection, "PRAGMA application_id", NULL, sql_read_integer, &application, err));
    if (version == 0)
        TRY(sql_query(connection, "SELECT count(*) FROM sqlite_schema", NULL, sql_read_integer,
                      &tables, err));

    if (version < 0 || tables > 0 || (version > 0 && application != APPLICATION_ID))
        return FAIL(err, BNND_CONFLICT, "not_a_store",
                    "%s/" DATABASE_FILE " is not a database of bnnd's. Choose another folder.",
                    folder);

    if (version > COUNT_OF(migrations))
        return FAIL(err, BNND_CONFLICT, "newer_format",
                    "The data folder %s has format %lld, and this bnnd knows formats up to %d. Run "
                    "the newer bnnd that wrote it, or choose another folder.",
                    folder, (long long)version, COUNT_OF(migrations));

    *format = (int)version;
    return version > 0 ? check_contents(connection, err) : BNND_OK;
}

/* The write-ahead log is kept short, so that the reserve (see space.c) always frees enough space to
 * checkpoint it into the database. */
bnnd_status schema_apply(sql_connection *writer, int format, bnnd_error *err) {
    if (format == 0)
        TRY(sql_script(writer, "PRAGMA auto_vacuum = INCREMENTAL", err));
    TRY(sql_script(writer,
                   "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                   "PRAGMA wal_autocheckpoint = 200; PRAGMA journal_size_limit = 1048576;"
                   "PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON;",
                   err));
    return sql_migrate(writer, migrations, format, COUNT_OF(migrations), err);
}
