/* Opens and closes the data folder, and makes the ids and paths of its resources. It holds:
 *
 *     bnnd.sqlite                                  the rows
 *     datasets/ID  models/ID  jobs/ID  fits/ID     each resource's files
 *     bnnd.scratch/  bnnd.reserve  bnnd.backup-lock  lock
 *
 * It may hold other things too. bnnd never removes anything that does not have one of these
 * names. */
#include "server/store/data_folder.h"

#include "bnnd/util.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

const kind_names resource_kinds[KIND_COUNT] = {
    [KIND_DATASET] = {"dataset", "datasets"},
    [KIND_MODEL] = {"model", "models"},
    [KIND_JOB] = {"job", "jobs"},
    [KIND_FIT] = {"fit", "fits"},
};

/* ---- Ids and paths ---- */

/* Crockford's base 32, which leaves out the letters that look like digits. */
static const char id_digits[] = "0123456789abcdefghjkmnpqrstvwxyz";
enum { ID_DIGITS = 12 };

resource_id store_new_id(resource_kind kind) {
    uint64_t bits = (uint64_t)(1e9 * bnnd_seconds()); /* a fallback if getrandom fails */
    if (getrandom(&bits, sizeof bits, 0) < 0)
        bits *= 0x9E3779B97F4A7C15U;
    resource_id id = {{resource_kinds[kind].singular[0], '_'}};
    for (int i = 0; i < ID_DIGITS; i++, bits /= 32)
        id.text[2 + i] = id_digits[bits % 32];
    return id;
}

bool store_is_id(resource_kind kind, const char *text) {
    return text[0] == resource_kinds[kind].singular[0] && text[1] == '_' &&
           strspn(text + 2, id_digits) == ID_DIGITS && !text[2 + ID_DIGITS];
}

file_path store_default_folder(void) {
    const char *data = getenv("XDG_DATA_HOME"), *home = getenv("HOME");
    if (data && data[0] == '/')
        return path_join(data, "bnnd");
    return home && home[0] ? path_join(home, ".local/share/bnnd") : (file_path){"bnnd-data"};
}

file_path resource_folder(const char *data_folder, resource_kind kind, const char *id) {
    if (!id[0])
        return (file_path){""};
    return path_join(path_join(data_folder, resource_kinds[kind].plural).text, id);
}

file_path store_folder(const resource_store *store, resource_kind kind, const char *id) {
    return resource_folder(store->folder.text, kind, id);
}

file_path store_scratch(const resource_store *store) {
    return path_join(store->folder.text, "bnnd.scratch");
}

/* ---- Opening ---- */

typedef bnnd_status (*folder_visitor)(resource_store *store, resource_kind kind, const char *id,
                                      bnnd_error *err);

static bnnd_status visit_folders(resource_store *store, folder_visitor visit, bnnd_error *err) {
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        const file_path path = path_join(store->folder.text, resource_kinds[kind].plural);
        DIR *folder = opendir(path.text);
        if (!folder && errno == ENOENT)
            continue;
        if (!folder)
            return file_failure("read", path.text, err);
        bnnd_status status = BNND_OK;
        for (const struct dirent *entry; status == BNND_OK && (entry = readdir(folder));)
            if (store_is_id(kind, entry->d_name))
                status = visit(store, kind, entry->d_name, err);
        closedir(folder);
        TRY(status);
    }

    return BNND_OK;
}

/* With an empty database, every resource's folder would look like an orphan and be removed. */
static bnnd_status refuse_lost_database(resource_store *store, resource_kind kind, const char *id,
                                        bnnd_error *err) {
    return FAIL(err, BNND_DAMAGED, "damaged",
                "The data folder %s holds files such as %s/%s, but its " DATABASE_FILE
                " is missing or empty. " DAMAGE_REMEDY,
                store->folder.text, resource_kinds[kind].plural, id);
}

/* A crash may have left a folder without a row, or a file half written. */
static bnnd_status remove_leftovers(resource_store *store, resource_kind kind, const char *id,
                                    bnnd_error *err) {
    resource_id found;
    const bnnd_status status = store_resolve(store, kind, id, &found, err);
    if (status == BNND_OK)
        drafts_remove(store_folder(store, kind, id).text);
    if (status != BNND_NOT_FOUND)
        return status;
    space_free(store, kind, id);
    return BNND_OK;
}

static bnnd_status refuse_unfinished_backup(const resource_store *store, bnnd_error *err) {
    if (access(path_join(store->folder.text, DATABASE_DRAFT).text, F_OK) != 0)
        return BNND_OK;
    return FAIL(err, BNND_DAMAGED, "unfinished_backup",
                "The folder %s is a backup that was cut short, or is still being made: it "
                "has " DATABASE_DRAFT " and no " DATABASE_FILE ". Use a whole backup.",
                store->folder.text);
}

/* An earlier release left these files' permissions to the umask. */
static void make_database_private(const resource_store *store) {
    static const char *const names[] = {DATABASE_FILE, DATABASE_FILE "-wal", DATABASE_FILE "-shm"};
    for (int i = 0; i < COUNT_OF(names); i++)
        chmod(path_join(store->folder.text, names[i]).text, S_IRUSR | S_IWUSR);
}

static bnnd_status open_database(resource_store *store, bnnd_error *err) {
    const file_path path = path_join(store->folder.text, DATABASE_FILE);
    int format = 0;
    if (path_bytes(path.text) == 0) {
        TRY(refuse_unfinished_backup(store, err));
        TRY(visit_folders(store, refuse_lost_database, err));
    }

    TRY(sql_open(path.text, &store->writer, err));
    TRY(schema_check(&store->writer, store->folder.text, &format, err));
    if (format == 0)
        TRY(visit_folders(store, refuse_lost_database, err));

    make_database_private(store);
    TRY(schema_apply(&store->writer, format, err));
    TRY(sql_open(path.text, &store->reader, err));
    return sql_script(&store->reader, "PRAGMA query_only = ON", err);
}

static bnnd_status open_contents(resource_store *store, bnnd_error *err) {
    TRY(open_database(store, err));
    folder_remove(store_scratch(store).text);
    TRY(folder_make(store_scratch(store).text, err));
    for (int kind = 0; kind < KIND_COUNT; kind++)
        TRY(folder_make(path_join(store->folder.text, resource_kinds[kind].plural).text, err));
    const file_path lock = path_join(store->folder.text, BACKUP_LOCK_FILE);
    store->backup_lock = open(lock.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return store->backup_lock < 0 ? file_failure("open", lock.text, err) : BNND_OK;
}

static void close_without_checkpoint(resource_store *store) {
    sql_close_without_checkpoint(&store->reader);
    sql_close_without_checkpoint(&store->writer);
}

static bnnd_status prepare(resource_store *store, const char *folder, bnnd_error *err) {
    const int max_bytes = (int)sizeof store->folder.text / 2;
    if (snprintf(store->folder.text, (size_t)max_bytes, "%s", folder) >= max_bytes)
        return FAIL_FIELD(err, "data_dir", "The data folder's path must be under %d bytes.",
                          max_bytes);

    TRY(folder_make(folder, err));
    TRY(folder_lock(folder, &store->lock, err));

    bnnd_status status = open_contents(store, err);
    if (status == BNND_NO_DISK) { /* even reading the database needs a little free space */
        close_without_checkpoint(store);
        reserve_release(store);
        status = open_contents(store, err);
    }
    TRY(status);

    TRY(visit_folders(store, remove_leftovers, err));
    erase_deleted_rows(store);
    return BNND_OK;
}

bnnd_status store_open(const char *folder, resource_store **out, bnnd_error *err) {
    *out = malloc(sizeof **out);
    if (!*out)
        return FAIL_MEMORY(err);

    **out = (resource_store){.lock = -1, .backup_lock = -1};
    const bnnd_status status = prepare(*out, folder, err);
    if (status != BNND_OK) {
        close_without_checkpoint(*out);
        store_close(*out);
        *out = NULL;
    }
    return status;
}

void store_close(resource_store *store) {
    if (!store)
        return;

    space_close(store);
    sql_close(&store->reader);
    sql_close(&store->writer);
    if (store->backup_lock >= 0)
        close(store->backup_lock);
    if (store->lock >= 0)
        close(store->lock);
    free(store);
}
