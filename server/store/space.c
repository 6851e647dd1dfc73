/* The store's disk space: the emergency reserve, the quota, and the removal of deleted resources'
 * folders. */
#include "server/store/data_folder.h"

#include "bnnd/util.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* ---- The reserve ---- */

enum { RESERVE_BYTES = 4 << 20, RESERVE_STEP = 256 << 10 };

static file_path reserve_path(const resource_store *store) {
    return path_join(store->folder.text, "bnnd.reserve");
}

static int64_t reserve_shortfall(const resource_store *store) {
    return MAX(RESERVE_BYTES - path_bytes(reserve_path(store).text), 0);
}

void reserve_release(const resource_store *store) {
    unlink(reserve_path(store).text);
}

/* Allocates in steps, so that on a nearly full disk it regains as much as there is. */
void reserve_restore(const resource_store *store) {
    int64_t size = RESERVE_BYTES - reserve_shortfall(store);
    if (size == RESERVE_BYTES)
        return;
    const int fd = open(reserve_path(store).text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return;
    while (size < RESERVE_BYTES && posix_fallocate(fd, size, RESERVE_STEP) == 0)
        size += RESERVE_STEP;
    close(fd);
}

/* ---- The quota ---- */

void store_set_quota(resource_store *store, int64_t bytes) {
    store->quota = bytes;
}

/* A job's file that has another link is a member's fit, which is counted as that. */
static void add_if_unshared(void *bytes, const struct stat *file) {
    if (file->st_nlink == 1)
        *(int64_t *)bytes += file->st_size;
}

/* Only the folders of jobs change, so only they are measured anew. */
bnnd_status store_usage(resource_store *store, int64_t *out, bnnd_error *err) {
    TRY(sql_query(
        &store->reader,
        "SELECT (SELECT coalesce(sum(bytes), 0) FROM resources) + page_count * page_size +"
        " (SELECT coalesce(sum(bytes), 0) FROM (SELECT DISTINCT inode, bytes FROM files))"
        " FROM pragma_page_count, pragma_page_size",
        NULL, sql_read_integer, out, err));
    path_each_file(path_join(store->folder.text, resource_kinds[KIND_JOB].plural).text,
                   add_if_unshared, out);
    return BNND_OK;
}

typedef struct {
    sql_connection *writer;
    const char *fit;
    int64_t new_bytes;
    bnnd_error failure;
} file_list;

static bnnd_status list_file(file_list *list, const struct stat *file, bnnd_error *err) {
    int64_t holders = 0;
    TRY(sql_query(list->writer, "SELECT count(*) FROM files WHERE inode = ?1 AND bytes = ?2",
                  SQL_WITH(SQL_INT(file->st_ino), SQL_INT(file->st_size)), sql_read_integer,
                  &holders, err));
    list->new_bytes += holders ? 0 : file->st_size;
    return sql_run(
        list->writer, "INSERT OR IGNORE INTO files (inode, bytes, fit) VALUES (?1, ?2, ?3)",
        SQL_WITH(SQL_INT(file->st_ino), SQL_INT(file->st_size), SQL_TEXT(list->fit)), err);
}

static void visit_file(void *context, const struct stat *file) {
    file_list *list = context;
    if (list->failure.status == BNND_OK)
        list_file(list, file, &list->failure);
}

bnnd_status space_list_files(resource_store *store, const char *fit, int64_t *new_bytes,
                             bnnd_error *err) {
    file_list list = {.writer = &store->writer, .fit = fit};
    path_each_file(store_folder(store, KIND_FIT, fit).text, visit_file, &list);
    *new_bytes = list.new_bytes;
    if (list.failure.status != BNND_OK)
        *err = list.failure;
    return list.failure.status;
}

bnnd_status store_check_quota(resource_store *store, int64_t more, bnnd_error *err) {
    int64_t used = 0;
    if (store->quota == 0)
        return BNND_OK;

    TRY(store_usage(store, &used, err));
    if (used + more <= store->quota)
        return BNND_OK;

    return FAIL(err, BNND_NO_DISK, OVER_QUOTA,
                "That would make the data folder hold %lld bytes, and its quota is %lld. Delete "
                "datasets, fits or jobs, or raise --quota.",
                (long long)(used + more), (long long)store->quota);
}

bnnd_status space_left(resource_store *store, int64_t *out, bnnd_error *err) {
    struct statvfs disk;
    if (statvfs(store->folder.text, &disk) != 0)
        return file_failure("measure", store->folder.text, err);

    *out = (int64_t)(disk.f_bavail * disk.f_frsize) - reserve_shortfall(store);
    if (store->quota == 0)
        return BNND_OK;

    int64_t used = 0;
    TRY(store_usage(store, &used, err));
    *out = MIN(*out, store->quota - used);
    return BNND_OK;
}

/* ---- Removal ----
 *
 * A backup takes its lock before it reads the rows. So if none holds the lock once a row is gone,
 * no backup will ever look for that row's folder. */

struct pending_removal {
    pending_removal *next;
    resource_kind kind;
    resource_id id;
};

static bool backup_is_running(const resource_store *store) {
    if (flock(store->backup_lock, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK;
    flock(store->backup_lock, LOCK_UN);
    return false;
}

void space_free(resource_store *store, resource_kind kind, const char *id) {
    if (!backup_is_running(store)) {
        folder_remove(store_folder(store, kind, id).text);
        return;
    }

    pending_removal *removal = malloc(sizeof *removal);
    if (!removal)
        return; /* the next startup removes it as an orphan */

    pthread_mutex_lock(&store->writer.lock);
    *removal = (pending_removal){.next = store->pending_removals, .kind = kind};
    snprintf(removal->id.text, sizeof removal->id.text, "%s", id);
    store->pending_removals = removal;
    pthread_mutex_unlock(&store->writer.lock);
}

void erase_deleted_rows(resource_store *store) {
    pthread_mutex_lock(&store->writer.lock);
    store->log_has_deleted_rows = !sql_empty_log(&store->writer);
    reserve_restore(store); /* on a full disk the log had taken its room */
    pthread_mutex_unlock(&store->writer.lock);
}

void store_tidy(resource_store *store) {
    pthread_mutex_lock(&store->writer.lock);
    if (store->log_has_deleted_rows)
        erase_deleted_rows(store);
    reserve_restore(store);
    pending_removal *list = store->pending_removals;
    store->pending_removals = NULL;
    pthread_mutex_unlock(&store->writer.lock);

    while (list) {
        pending_removal *first = list;
        list = first->next;
        /* The id may have a row by now. A resumed sweep adds a member under the same id as the
         * folder that a crash left without its row. */
        if (store_resolve(store, first->kind, first->id.text, &(resource_id){0},
                          &(bnnd_error){0}) == BNND_NOT_FOUND)
            space_free(store, first->kind, first->id.text);
        free(first);
    }
}

void space_close(resource_store *store) {
    while (store->pending_removals) {
        pending_removal *first = store->pending_removals;
        store->pending_removals = first->next;
        free(first);
    }
}
