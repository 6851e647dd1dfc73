/* The inside of a store, shared by the files of this folder. Other code includes store.h. */
#ifndef BNND_SERVER_STORE_DATA_FOLDER_H
#define BNND_SERVER_STORE_DATA_FOLDER_H

#include "server/store/sql.h"
#include "server/store/store.h"

#define DATABASE_FILE "bnnd.sqlite"
#define DATABASE_DRAFT DATABASE_FILE DRAFT_EXTENSION /* of a backup, until that is whole */
#define BACKUP_LOCK_FILE "bnnd.backup-lock" /* a running backup holds a shared lock on it */

typedef struct pending_removal pending_removal;

struct resource_store {
    file_path folder;
    /* File descriptors: of the lock that keeps other daemons out, and of BACKUP_LOCK_FILE. */
    int lock, backup_lock;
    int64_t quota;                     /* in bytes, or 0 */
    sql_connection writer;             /* the only one that writes */
    sql_connection reader;             /* so that no read waits for a commit to reach the disk */
    pending_removal *pending_removals; /* guarded by the writer's lock */
    bool log_has_deleted_rows;         /* likewise */
};

/* ---- data_folder.c ---- */

file_path resource_folder(const char *data_folder, resource_kind kind, const char *id);

/* ---- read.c ---- */

/* The result of a query that selects an id and one number. The id is empty if no row matched. */
typedef struct {
    resource_id id;
    int64_t number;
} found_row;

bnnd_status find_row(sql_connection *connection, const char *sql, const sql_value *values,
                     found_row *out, bnnd_error *err);
/* store_find_key, on a connection of the caller's choice. */
bnnd_status find_request_key(sql_connection *connection, resource_kind kind, request_key key,
                             resource_id *out, bnnd_error *err);
bnnd_status fail_not_found(resource_kind kind, const char *ref, bnnd_error *err);

/* ---- schema.c ---- */

/* Refuses, without writing to it, a database that is damaged, another program's, or of a newer
 * format. An empty one has format 0. */
bnnd_status schema_check(sql_connection *connection, const char *folder, int *format,
                         bnnd_error *err);
/* Configures a connection for writing, and migrates its database from `format` to the latest. */
bnnd_status schema_apply(sql_connection *writer, int format, bnnd_error *err);

/* ---- space.c ---- */

/* On a full disk even deleting a row fails, because SQLite must write its log. The reserve is a
 * placeholder file that can be removed to free enough space for that, and then allocated again. */
void reserve_release(const resource_store *store);
void reserve_restore(const resource_store *store);

/* The bytes that may still be written, by the disk and by the quota. It can be negative. */
bnnd_status space_left(resource_store *store, int64_t *out, bnnd_error *err);
/* Records the files of a fit whose row has just been inserted. `new_bytes` gets the size of those
 * that no other fit has. */
bnnd_status space_list_files(resource_store *store, const char *fit, int64_t *new_bytes,
                             bnnd_error *err);
/* Removes a folder that has no row: at once, or in store_tidy if a backup may still want it. */
void space_free(resource_store *store, resource_kind kind, const char *id);
/* Empties SQLite's log, whose old pages still hold what has been deleted. While another process
 * reads the database that is impossible, and store_tidy tries again. It restores the reserve too.
 */
void erase_deleted_rows(resource_store *store);
void space_close(resource_store *store);

#endif
