/* One SQLite connection, with a cache of prepared statements. A lock lets one thread use it at a
 * time. */
#ifndef BNND_SERVER_STORE_SQL_H
#define BNND_SERVER_STORE_SQL_H

#include "bnnd/error.h"

#include <pthread.h>
#include <sqlite3.h>
#include <stdbool.h>

enum { SQL_CACHED_STATEMENTS = 32 };

typedef struct {
    sqlite3 *db;
    pthread_mutex_t lock; /* recursive, so that a transaction can hold it across statements */
    int depth;            /* of nested transactions */
    struct {
        const char *sql;
        sqlite3_stmt *prepared;
    } cached[SQL_CACHED_STATEMENTS];
} sql_connection;

typedef struct {
    enum { SQL_END, SQL_INTEGER, SQL_STRING } type;
    int64_t integer;
    const char *string; /* NULL binds SQL's NULL */
} sql_value;

#define SQL_INT(value) \
    { SQL_INTEGER, (int64_t)(value), NULL }
#define SQL_TEXT(value) \
    { SQL_STRING, 0, (value) }
/* The values of ?1, ?2 and so on. */
#define SQL_WITH(...) ((const sql_value[]){__VA_ARGS__, {SQL_END, 0, NULL}})

typedef bnnd_status (*sql_row_reader)(sqlite3_stmt *row, void *out, bnnd_error *err);

/* The caller must close the connection even if opening it failed. */
bnnd_status sql_open(const char *path, sql_connection *out, bnnd_error *err);
void sql_close(sql_connection *connection);
/* Closes without moving the write-ahead log's changes into the database, as SQLite normally would.
 * This leaves the files exactly as they were found. */
void sql_close_without_checkpoint(sql_connection *connection);

/* `sql` is one statement, and must be a string literal because the cache is keyed by its address.
 * `values` may be NULL. sql_query calls `read` on each row of the result. */
bnnd_status sql_query(sql_connection *connection, const char *sql, const sql_value *values,
                      sql_row_reader read, void *out, bnnd_error *err);
bnnd_status sql_run(sql_connection *connection, const char *sql, const sql_value *values,
                    bnnd_error *err);
/* Any number of statements, in any string. */
bnnd_status sql_script(sql_connection *connection, const char *sql, bnnd_error *err);

/* Moves the write-ahead log into the database and truncates it. It waits only briefly for readers,
 * and returns whether it succeeded. */
bool sql_empty_log(sql_connection *connection);

/* Transactions nest. See store_begin. */
bnnd_status sql_begin(sql_connection *connection, bnnd_error *err);
bnnd_status sql_end(sql_connection *connection, bnnd_status status, bnnd_error *err);

/* Runs steps[format] to steps[count - 1] in one transaction, and records `count` as the database's
 * format. */
bnnd_status sql_migrate(sql_connection *connection, const char *const *steps, int format, int count,
                        bnnd_error *err);

#define DAMAGE_REMEDY \
    "Restore the data folder from a backup. Failing that, start on a new one, and import each " \
    "fits/ID/fit.bnnd of the old."
bnnd_status sql_damaged(sqlite3 *db, const char *fault, bnnd_error *err);

/* Reads the first column into an int64_t. */
bnnd_status sql_read_integer(sqlite3_stmt *row, void *out, bnnd_error *err);

#endif
