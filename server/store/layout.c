/* The data folder:
 *
 *     bnnd.sqlite                                  the rows
 *     datasets/ID  models/ID  jobs/ID  fits/ID     each resource's files
 *     bnnd.scratch/  bnnd.reserve  lock
 *
 * It may hold other things too: nothing is ever removed but what bears one of these names. */
#include "server/store/layout.h"

#include "bnnd/util.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

const kind_names resource_kinds[KIND_COUNT] = {
    [KIND_DATASET] = {"dataset", "datasets"},
    [KIND_MODEL] = {"model", "models"},
    [KIND_JOB] = {"job", "jobs"},
    [KIND_FIT] = {"fit", "fits"},
};

/* Entry k takes a store from format k to format k + 1. Add entries; never change one. */
static const char *const migrations[] = {
    "CREATE TABLE resources ("
    "  position INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, kind INTEGER NOT NULL,"
    "  name TEXT, submitted INTEGER, created TEXT NOT NULL, unfinished INTEGER NOT NULL,"
    "  request_key TEXT, fingerprint INTEGER, document TEXT NOT NULL, details TEXT,"
    "  UNIQUE (kind, name), UNIQUE (kind, request_key));"
    "CREATE INDEX resources_in_order ON resources (kind, position);"
    "CREATE TABLE uses ("
    "  used TEXT NOT NULL, job TEXT NOT NULL REFERENCES resources (id) ON DELETE CASCADE,"
    "  PRIMARY KEY (used, job)) WITHOUT ROWID;"
    "CREATE INDEX uses_by_job ON uses (job);",
};

/* ---- Ids and paths ---- */

/* Crockford's base 32, which leaves out the letters that look like digits. */
static const char id_digits[] = "0123456789abcdefghjkmnpqrstvwxyz";
enum { ID_DIGITS = 12 };

resource_id store_new_id(resource_kind kind) {
    uint64_t bits = (uint64_t)(1e9 * bnnd_seconds()); /* serves where the kernel gives none */
    if (getrandom(&bits, sizeof bits, 0) < 0) bits *= 0x9E3779B97F4A7C15U;
    resource_id id = {{resource_kinds[kind].singular[0], '_'}};
    for (int i = 0; i < ID_DIGITS; i++, bits /= 32) id.text[2 + i] = id_digits[bits % 32];
    return id;
}

static bool is_id(resource_kind kind, const char *text) {
    return text[0] == resource_kinds[kind].singular[0] && text[1] == '_' &&
           strspn(text + 2, id_digits) == ID_DIGITS && !text[2 + ID_DIGITS];
}

static file_path kind_folder(const resource_store *store, resource_kind kind) {
    return path_join(store->folder.text, resource_kinds[kind].plural);
}

file_path store_folder(const resource_store *store, resource_kind kind, const char *id) {
    return id[0] ? path_join(kind_folder(store, kind).text, id) : (file_path){""};
}

file_path store_scratch(const resource_store *store) {
    return path_join(store->folder.text, "bnnd.scratch");
}

/* ---- The reserve ---- */

static file_path reserve_path(const resource_store *store) {
    return path_join(store->folder.text, "bnnd.reserve");
}

void store_release_reserve(const resource_store *store) {
    unlink(reserve_path(store).text);
}

void store_restore_reserve(const resource_store *store) {
    enum { RESERVE_BYTES = 1 << 20 };
    const int fd = open(reserve_path(store).text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0) return;
    if (posix_fallocate(fd, 0, RESERVE_BYTES) != 0) store_release_reserve(store);
    close(fd);
}

/* ---- Opening ---- */

static bnnd_status migrate(sql_connection *writer, int from, bnnd_error *err) {
    for (int i = from; i < COUNT_OF(migrations); i++) TRY(sql_script(writer, migrations[i], err));
    char stamp[48];
    snprintf(stamp, sizeof stamp, "PRAGMA user_version = %d", COUNT_OF(migrations));
    return sql_script(writer, stamp, err);
}

static bnnd_status open_database(resource_store *store, bnnd_error *err) {
    const file_path path = path_join(store->folder.text, "bnnd.sqlite");
    sql_connection *writer = &store->writer;
    int64_t format = 0;
    TRY(sql_open(path.text, writer, err));
    TRY(sql_query(writer, "PRAGMA user_version", NULL, sql_read_integer, &format, err));
    if (format < 0 || format > COUNT_OF(migrations))
        return FAIL(err, BNND_CONFLICT, "newer_format",
                    "The data folder %s has format %lld, and this bnnd knows formats up to %d. Run "
                    "the newer bnnd that wrote it, or choose another folder.",
                    store->folder.text, (long long)format, COUNT_OF(migrations));
    if (format == 0) TRY(sql_script(writer, "PRAGMA auto_vacuum = INCREMENTAL", err));
    TRY(sql_script(writer,
                   "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                   "PRAGMA journal_size_limit = 1048576; PRAGMA secure_delete = OFF;"
                   "PRAGMA foreign_keys = ON;",
                   err));
    if (format < COUNT_OF(migrations)) {
        TRY(sql_begin(writer, err));
        TRY(sql_end(writer, migrate(writer, (int)format, err), err));
    }
    TRY(sql_open(path.text, &store->reader, err));
    return sql_script(&store->reader, "PRAGMA query_only = ON", err);
}

/* Removes the folders that a crash left without a row. */
static bnnd_status sweep(resource_store *store, resource_kind kind, bnnd_error *err) {
    const file_path path = kind_folder(store, kind);
    TRY(folder_make(path.text, err));
    DIR *folder = opendir(path.text);
    if (!folder) return file_failure("read", path.text, err);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        resource_id id;
        bnnd_error absence;
        if (is_id(kind, entry->d_name) &&
            store_resolve(store, kind, entry->d_name, &id, &absence) == BNND_NOT_FOUND)
            folder_remove(store_folder(store, kind, entry->d_name).text);
    }
    closedir(folder);
    return BNND_OK;
}

static bnnd_status prepare(resource_store *store, const char *folder, bnnd_error *err) {
    const int room = (int)sizeof store->folder.text / 2;
    if (snprintf(store->folder.text, (size_t)room, "%s", folder) >= room)
        return FAIL_FIELD(err, "data_dir", "The data folder's path must be under %d bytes.", room);
    TRY(folder_make(folder, err));
    TRY(folder_lock(folder, &store->lock, err));
    TRY(open_database(store, err));
    folder_remove(store_scratch(store).text);
    TRY(folder_make(store_scratch(store).text, err));
    for (int kind = 0; kind < KIND_COUNT; kind++) TRY(sweep(store, kind, err));
    store_restore_reserve(store);
    return BNND_OK;
}

bnnd_status store_open(const char *folder, resource_store **out, bnnd_error *err) {
    if (!(*out = calloc(1, sizeof **out))) return FAIL_MEMORY(err);
    (*out)->lock = -1;
    const bnnd_status status = prepare(*out, folder, err);
    if (status != BNND_OK) {
        store_close(*out);
        *out = NULL;
    }
    return status;
}

void store_close(resource_store *store) {
    if (!store) return;
    sql_close(&store->reader);
    sql_close(&store->writer);
    if (store->lock >= 0) close(store->lock);
    free(store);
}
