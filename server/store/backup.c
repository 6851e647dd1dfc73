/* The rows are copied first, in one transaction, and then the folders that they name. While that
 * runs, the daemon postpones removing any folder. The copied database has a draft's name from the
 * first moment to the last, so that no daemon can start on half a backup. */
#include "server/store/backup.h"

#include "server/json/json.h"
#include "server/store/data_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    const char *from, *to;
    file_path draft; /* of the database */
    json_t *shared;  /* by inode, the first copy of each file that has several links */
    backup_summary *summary;
} backup;

/* ---- Files ---- */

/* Copies about the `size` that the file had when it was opened, since a job may still be appending
 * to it. */
static bnnd_status copy_open_file(int fd, off_t size, const char *from, const char *to,
                                  bnnd_error *err) {
    char chunk[1 << 16];
    file_draft draft;
    TRY(draft_open(to, &draft, err));

    for (ssize_t got = 1; size > 0 && got > 0 && !draft.failure; size -= got) {
        got = read(fd, chunk, sizeof chunk);
        if (got < 0)
            return draft_end(&draft, file_failure("read", from, err), err);
        draft_write(&draft, chunk, (size_t)got);
    }
    return draft_commit(&draft, err);
}

static int should_copy(const struct dirent *entry) {
    const char *name = entry->d_name, *extension = strrchr(name, '.');
    return name[0] != '.' && strcmp(name, "lock") != 0 &&
           !(extension && strcmp(extension, DRAFT_EXTENSION) == 0);
}

/* Sorts the checkpoint first. It refers to files of draws that only ever grow, so it must be copied
 * before them, or it could refer to draws that the backup lacks. */
static int checkpoint_first(const struct dirent **a, const struct dirent **b) {
    return (strcmp((*b)->d_name, "checkpoint") == 0) - (strcmp((*a)->d_name, "checkpoint") == 0);
}

/* A fit of groups shares its members' files, and so does its copy. */
static bnnd_status copy_or_link(const backup *job, int fd, const struct stat *info,
                                const char *from, const char *to, bnnd_error *err) {
    if (info->st_nlink == 1)
        return copy_open_file(fd, info->st_size, from, to, err);

    char inode[64]; /* with its time, as a running job's files go and their inodes are reused */
    snprintf(inode, sizeof inode, "%llu %lld.%ld", (unsigned long long)info->st_ino,
             (long long)info->st_mtim.tv_sec, info->st_mtim.tv_nsec);
    const char *first = json_string_value(json_object_get(job->shared, inode));
    if (first)
        return file_link_or_copy(first, to, err);

    TRY(copy_open_file(fd, info->st_size, from, to, err));
    return json_put(job->shared, inode, json_string_nocheck(to), err);
}

static bnnd_status copy_path(const backup *job, const char *from, const char *to, bnnd_error *err);

static bnnd_status copy_folder(const backup *job, const char *from, const char *to,
                               bnnd_error *err) {
    struct dirent **entries;
    const int count = scandir(from, &entries, should_copy, checkpoint_first);
    if (count < 0)
        return errno == ENOENT ? BNND_OK : file_failure("read", from, err);

    bnnd_status status = folder_make(to, err);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (status == BNND_OK)
            status = copy_path(job, path_join(from, name).text, path_join(to, name).text, err);
        free(entries[i]);
    }

    free(entries);
    return status;
}

/* An absent path is skipped: a model has no folder, and a job removes its own when it ends. */
static bnnd_status copy_path(const backup *job, const char *from, const char *to, bnnd_error *err) {
    const int fd = open(from, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? BNND_OK : file_failure("read", from, err);

    struct stat info;
    const bnnd_status status = fstat(fd, &info) != 0 ? file_failure("read", from, err)
                               : S_ISDIR(info.st_mode)
                                   ? copy_folder(job, from, to, err)
                                   : copy_or_link(job, fd, &info, from, to, err);
    close(fd);
    return status;
}

/* ---- Rows ---- */

static bnnd_status copy_rows(const backup *job, bnnd_error *err) {
    sql_connection source;
    int format = 0;
    bnnd_status status = sql_open(path_join(job->from, DATABASE_FILE).text, &source, err);
    if (status == BNND_OK)
        status = schema_check(&source, job->from, &format, err);
    if (status == BNND_OK)
        status = sql_run(&source, "VACUUM INTO ?1", SQL_WITH(SQL_TEXT(job->draft.text)), err);

    sql_close_without_checkpoint(&source);
    if (status == BNND_NO_DISK)
        return FAIL(err, BNND_NO_DISK, "no_disk", "The disk of %s is full. Choose another.",
                    job->to);
    return status;
}

static bnnd_status copy_resource(sqlite3_stmt *row, void *context, bnnd_error *err) {
    const backup *job = context;
    const unsigned kind = (unsigned)sqlite3_column_int(row, 0);
    const char *id = (const char *)sqlite3_column_text(row, 1);
    if (!id)
        return FAIL_MEMORY(err);
    if (kind >= KIND_COUNT)
        return sql_damaged(sqlite3_db_handle(row), "a record is of no known kind", err);

    job->summary->counts[kind]++;
    return copy_path(job, resource_folder(job->from, kind, id).text,
                     resource_folder(job->to, kind, id).text, err);
}

static bnnd_status copy_store(backup *job, bnnd_error *err) {
    TRY(copy_rows(job, err));

    sql_connection rows;
    job->shared = json_object();
    bnnd_status status = sql_open(job->draft.text, &rows, err);
    if (status == BNND_OK) /* running jobs first, before they end and remove their files */
        status = sql_query(&rows, "SELECT kind, id FROM resources ORDER BY unfinished DESC", NULL,
                           copy_resource, job, err);

    sql_close(&rows);
    json_decref(job->shared);
    TRY(status);

    TRY(file_publish(job->draft.text, path_join(job->to, DATABASE_FILE).text, err));
    job->summary->bytes = path_bytes(job->to);
    return BNND_OK;
}

/* ---- The whole ---- */

static bnnd_status require_empty_folder(const char *to, bnnd_error *err) {
    TRY(folder_make(to, err));
    DIR *folder = opendir(to);
    if (!folder)
        return file_failure("read", to, err);

    const struct dirent *entry;
    while ((entry = readdir(folder)) && strspn(entry->d_name, ".") == strlen(entry->d_name)) {
    }

    closedir(folder);
    if (!entry)
        return BNND_OK;

    return FAIL(err, BNND_CONFLICT, "not_empty",
                "The folder %s is not empty, and a backup overwrites nothing. Name a new one.", to);
}

static bnnd_status create_empty_file(const char *path, bnnd_error *err) {
    const int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return file_failure("create", path, err);
    close(fd);
    return BNND_OK;
}

bnnd_status store_backup(const char *from, const char *to, backup_summary *out, bnnd_error *err) {
    *out = (backup_summary){0};
    const file_path database = path_join(from, DATABASE_FILE);
    if (access(database.text, R_OK) != 0 && errno == ENOENT)
        return FAIL(err, BNND_NOT_FOUND, "not_a_store",
                    "%s is not a data folder: it has no " DATABASE_FILE
                    ". Give the daemon's --data-dir.",
                    from);

    backup job = {.from = from, .to = to, .draft = path_join(to, DATABASE_DRAFT), .summary = out};
    TRY(require_empty_folder(to, err));
    TRY(create_empty_file(job.draft.text, err));

    /* A folder that no daemon has ever used, such as another backup, has no lock to take. */
    const file_path lock_path = path_join(from, BACKUP_LOCK_FILE);
    const int lock = open(lock_path.text, O_RDONLY | O_CLOEXEC);

    const bnnd_status status = (lock < 0 ? errno == ENOENT : flock(lock, LOCK_SH) == 0)
                                   ? copy_store(&job, err)
                                   : file_failure("lock", lock_path.text, err);
    if (lock >= 0)
        close(lock);
    if (status == BNND_OK)
        return BNND_OK;

    unlink(path_join(to, DATABASE_FILE).text);
    for (int kind = 0; kind < KIND_COUNT; kind++)
        folder_remove(path_join(to, resource_kinds[kind].plural).text);
    unlink(job.draft.text);
    return status;
}
