/* Runs statements, and turns SQLite's failures into errors with a remedy. */
#include "server/store/sql.h"

#include "server/base/files.h"

#include <errno.h>

enum { BUSY_MILLISECONDS = 5000, CHECKPOINT_BUSY_MILLISECONDS = 100 };

bnnd_status sql_damaged(sqlite3 *db, const char *fault, bnnd_error *err) {
    return FAIL(err, BNND_DAMAGED, "damaged", "The database %s is damaged: %.200s. " DAMAGE_REMEDY,
                sqlite3_db_filename(db, "main"), fault);
}

/* Callers clear `errno` first. sqlite3_system_errno will not do: it misses a failed commit. */
static bnnd_status failure(const sql_connection *connection, bnnd_error *err) {
    sqlite3 *db = connection->db;
    const int cause = errno, code = sqlite3_errcode(db);
    if (code == SQLITE_NOMEM)
        return FAIL_MEMORY(err);

    if (code == SQLITE_FULL ||
        ((code == SQLITE_IOERR || code == SQLITE_CANTOPEN) && errno_is_disk_full(cause)))
        return FAIL(err, BNND_NO_DISK, "no_disk",
                    "The data folder's disk is full. Make room on it, for instance by deleting "
                    "datasets or fits, and try again.");
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        return sql_damaged(db, sqlite3_errmsg(db), err);

    return FAIL(err, BNND_INTERNAL, "store_failed",
                "The database failed: %s. Check the data folder's permissions and its disk.",
                sqlite3_errmsg(db));
}

bnnd_status sql_open(const char *path, sql_connection *out, bnnd_error *err) {
    *out = (sql_connection){.lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};
    const int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
    errno = 0;
    if (sqlite3_open_v2(path, &out->db, flags, NULL) != SQLITE_OK)
        return failure(out, err);
    sqlite3_busy_timeout(out->db, BUSY_MILLISECONDS);
    return BNND_OK;
}

void sql_close(sql_connection *connection) {
    for (int i = 0; i < SQL_CACHED_STATEMENTS; i++)
        sqlite3_finalize(connection->cached[i].prepared);
    sqlite3_close(connection->db);
    *connection = (sql_connection){0};
}

void sql_close_without_checkpoint(sql_connection *connection) {
    const char *name = connection->db ? sqlite3_db_filename(connection->db, "main") : NULL;
    if (name && name[0] && path_bytes(sqlite3_filename_wal(name)) > 0)
        sqlite3_db_config(connection->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    sql_close(connection);
}

/* Once the cache is full, its last entry is reused for every other statement. */
static sqlite3_stmt *prepare(sql_connection *connection, const char *sql) {
    int i = 0;
    while (i < SQL_CACHED_STATEMENTS - 1 && connection->cached[i].sql &&
           connection->cached[i].sql != sql)
        i++;

    sqlite3_stmt **prepared = &connection->cached[i].prepared;
    if (connection->cached[i].sql != sql) {
        sqlite3_finalize(*prepared);
        sqlite3_prepare_v3(connection->db, sql, -1, SQLITE_PREPARE_PERSISTENT, prepared, NULL);
        connection->cached[i].sql = *prepared ? sql : NULL;
    }
    return *prepared;
}

static bnnd_status execute(sql_connection *connection, sqlite3_stmt *statement,
                           const sql_value *values, sql_row_reader read, void *out,
                           bnnd_error *err) {
    for (int i = 0; values && values[i].type != SQL_END; i++)
        if (values[i].type == SQL_INTEGER
                ? sqlite3_bind_int64(statement, i + 1, values[i].integer)
                : sqlite3_bind_text(statement, i + 1, values[i].string, -1, SQLITE_STATIC))
            return failure(connection, err);

    int step;
    while ((step = sqlite3_step(statement)) == SQLITE_ROW)
        if (read)
            TRY(read(statement, out, err));
    return step == SQLITE_DONE ? BNND_OK : failure(connection, err);
}

bnnd_status sql_query(sql_connection *connection, const char *sql, const sql_value *values,
                      sql_row_reader read, void *out, bnnd_error *err) {
    pthread_mutex_lock(&connection->lock);
    errno = 0;
    sqlite3_stmt *statement = prepare(connection, sql);
    const bnnd_status status = statement ? execute(connection, statement, values, read, out, err)
                                         : failure(connection, err);
    sqlite3_reset(statement);
    pthread_mutex_unlock(&connection->lock);
    return status;
}

bnnd_status sql_run(sql_connection *connection, const char *sql, const sql_value *values,
                    bnnd_error *err) {
    return sql_query(connection, sql, values, NULL, NULL, err);
}

bnnd_status sql_script(sql_connection *connection, const char *sql, bnnd_error *err) {
    pthread_mutex_lock(&connection->lock);
    errno = 0;
    const bnnd_status status =
        sqlite3_exec(connection->db, sql, NULL, NULL, NULL) ? failure(connection, err) : BNND_OK;
    pthread_mutex_unlock(&connection->lock);
    return status;
}

bool sql_empty_log(sql_connection *connection) {
    pthread_mutex_lock(&connection->lock);
    sqlite3_busy_timeout(connection->db, CHECKPOINT_BUSY_MILLISECONDS);
    const int result =
        sqlite3_wal_checkpoint_v2(connection->db, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    sqlite3_busy_timeout(connection->db, BUSY_MILLISECONDS);
    pthread_mutex_unlock(&connection->lock);
    return result == SQLITE_OK;
}

/* After some failures SQLite has rolled back by itself. */
static void roll_back(sql_connection *connection) {
    if (!sqlite3_get_autocommit(connection->db))
        sql_run(connection, "ROLLBACK", NULL, &(bnnd_error){0});
}

/* Even a rollback can fail for lack of memory, and the changes that it left must never be
 * committed. So each outermost transaction starts by rolling back again. */
bnnd_status sql_begin(sql_connection *connection, bnnd_error *err) {
    pthread_mutex_lock(&connection->lock);
    if (connection->depth++ > 0)
        return BNND_OK;
    roll_back(connection);
    const bnnd_status status = sql_run(connection, "BEGIN IMMEDIATE", NULL, err);
    return status == BNND_OK ? BNND_OK : sql_end(connection, status, err);
}

bnnd_status sql_end(sql_connection *connection, bnnd_status status, bnnd_error *err) {
    if (--connection->depth == 0) {
        if (status == BNND_OK)
            status = sql_run(connection, "COMMIT", NULL, err);
        roll_back(connection);
    }
    pthread_mutex_unlock(&connection->lock);
    return status;
}

static bnnd_status run_steps(sql_connection *connection, const char *const *steps, int format,
                             int count, bnnd_error *err) {
    for (int i = format; i < count; i++)
        TRY(sql_script(connection, steps[i], err));
    char stamp[48];
    snprintf(stamp, sizeof stamp, "PRAGMA user_version = %d", count);
    return sql_script(connection, stamp, err);
}

bnnd_status sql_migrate(sql_connection *connection, const char *const *steps, int format, int count,
                        bnnd_error *err) {
    if (format == count)
        return BNND_OK;
    TRY(sql_begin(connection, err));
    return sql_end(connection, run_steps(connection, steps, format, count, err), err);
}

bnnd_status sql_read_integer(sqlite3_stmt *row, void *out, bnnd_error *err) {
    (void)err;
    *(int64_t *)out = sqlite3_column_int64(row, 0);
    return BNND_OK;
}
