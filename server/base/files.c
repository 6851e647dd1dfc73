/* A file survives a crash because it is written under a temporary name, synced, and renamed into
 * place, after which its folder is synced too. */
#include "server/base/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

__attribute__((format(printf, 1, 2))) static file_path path_printf(const char *format, ...) {
    file_path path;
    va_list args;
    va_start(args, format);
    if (vsnprintf(path.text, sizeof path.text, format, args) >= (int)sizeof path.text)
        path.text[0] = '\0';
    va_end(args);
    return path;
}

file_path path_join(const char *folder, const char *name) {
    return folder[0] ? path_printf("%s/%s", folder, name) : (file_path){""};
}

file_path path_numbered(const char *folder, int number) {
    return folder[0] ? path_printf("%s/%d", folder, number) : (file_path){""};
}

bool errno_is_disk_full(int cause) {
    return cause == ENOSPC || cause == EDQUOT || cause == EFBIG;
}

bnnd_status file_failure(const char *action, const char *path, bnnd_error *err) {
    const int cause = errno;
    char buffer[128];
    const char *reason = strerror_r(cause, buffer, sizeof buffer);

    if (errno_is_disk_full(cause))
        return FAIL(err, BNND_NO_DISK, "no_disk",
                    "Cannot %s %s: %s. Make room on that disk, for instance by deleting datasets "
                    "or fits, and try again.",
                    action, path, reason);
    if (cause == ENOMEM)
        return FAIL_MEMORY(err);
    if (cause == ENOENT)
        return FAIL(err, BNND_NOT_FOUND, "not_found", "Cannot %s %s: %s.", action, path, reason);
    return FAIL(err, BNND_INTERNAL, "file_failed",
                "Cannot %s %s: %s. Check the path, its permissions and its disk.", action, path,
                reason);
}

/* Syncs the folder that holds `path`, so that the file's name survives a crash. */
static bool sync_parent(const char *path) {
    file_path copy = path_printf("%s", path);
    const int fd = open(dirname(copy.text), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return errno == EACCES; /* a folder that may be written but not read */
    const bool synced = fsync(fd) == 0 || errno == EINVAL; /* some file systems cannot */
    close(fd);
    return synced;
}

bnnd_status folder_make(const char *path, bnnd_error *err) {
    int made = mkdir(path, 0700);
    if (made != 0 && errno == ENOENT && strchr(path, '/')) {
        file_path parent = path_printf("%s", path);
        TRY(folder_make(dirname(parent.text), err));
        made = mkdir(path, 0700);
    }
    if (made == 0 ? sync_parent(path) : errno == EEXIST)
        return BNND_OK;
    return file_failure("make the folder", path, err);
}

/* Visits the files under `name`, or removes them and it if `visit` is NULL. It follows no link, and
 * unlike nftw it allocates nothing, so it can clear up after memory has run out. */
static void walk_tree(int parent, const char *name, file_visitor visit, void *context) {
    struct stat info;
    if (fstatat(parent, name, &info, AT_SYMLINK_NOFOLLOW) != 0)
        return;

    const bool is_folder = S_ISDIR(info.st_mode);
    if (!is_folder && visit)
        visit(context, &info);

    const int fd = is_folder ? openat(parent, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC) : -1;
    _Alignas(struct dirent64) char entries[2048];
    for (ssize_t size; fd >= 0 && (size = getdents64(fd, entries, sizeof entries)) > 0;)
        for (ssize_t at = 0; at < size;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
            at += entry->d_reclen;
            if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
                walk_tree(fd, entry->d_name, visit, context);
        }

    if (fd >= 0)
        close(fd);
    if (!visit)
        unlinkat(parent, name, is_folder ? AT_REMOVEDIR : 0);
}

void path_each_file(const char *path, file_visitor visit, void *context) {
    walk_tree(AT_FDCWD, path, visit, context);
}

static void add_size(void *bytes, const struct stat *file) {
    *(int64_t *)bytes += file->st_size;
}

int64_t path_bytes(const char *path) {
    int64_t bytes = 0;
    path_each_file(path, add_size, &bytes);
    return bytes;
}

void folder_remove(const char *path) {
    walk_tree(AT_FDCWD, path, NULL, NULL);
}

bnnd_status folder_lock(const char *path, int *fd, bnnd_error *err) {
    const file_path lock = path_join(path, "lock");
    *fd = open(lock.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (*fd < 0)
        return file_failure("open", lock.text, err);
    if (flock(*fd, LOCK_EX | LOCK_NB) == 0)
        return BNND_OK;

    const bnnd_status status =
        errno != EWOULDBLOCK
            ? file_failure("lock", lock.text, err)
            : FAIL(err, BNND_CONFLICT, "folder_locked",
                   "Another bnnd is using the folder %s. Stop it, or choose another folder.", path);
    close(*fd);
    *fd = -1;
    return status;
}

bnnd_status file_write(int fd, const void *bytes, size_t size, const char *path, bnnd_error *err) {
    for (size_t done = 0; done < size;) {
        const ssize_t written = write(fd, (const char *)bytes + done, size - done);
        if (written < 0 && errno != EINTR)
            return file_failure("write", path, err);
        if (written > 0)
            done += (size_t)written;
    }
    return BNND_OK;
}

bnnd_status draft_open(const char *path, file_draft *out, bnnd_error *err) {
    unsigned suffix = 0;
    if (getrandom(&suffix, sizeof suffix, 0) < 0)
        return file_failure("create", path, err);
    *out = (file_draft){.path = path_printf("%s", path),
                        .temporary = path_printf("%s.%08x" DRAFT_EXTENSION, path, suffix)};
    out->file = fopen(out->temporary.text, "wbxe");
    return out->file ? BNND_OK : file_failure("create", path, err);
}

void draft_write(file_draft *draft, const void *bytes, size_t size) {
    if (!draft->failure && size > 0 && fwrite(bytes, 1, size, draft->file) != size)
        draft->failure = errno;
}

void draft_sync(file_draft *draft) {
    if (!draft->failure && (fflush(draft->file) != 0 || fsync(fileno(draft->file)) != 0))
        draft->failure = errno;
}

bnnd_status draft_commit(file_draft *draft, bnnd_error *err) {
    draft_sync(draft);
    if (fclose(draft->file) != 0 && !draft->failure)
        draft->failure = errno;
    draft->file = NULL;

    if (!draft->failure &&
        (rename(draft->temporary.text, draft->path.text) != 0 || !sync_parent(draft->path.text)))
        draft->failure = errno;
    if (!draft->failure)
        return BNND_OK;

    unlink(draft->temporary.text);
    errno = draft->failure;
    return file_failure("write", draft->path.text, err);
}

void draft_abandon(file_draft *draft) {
    if (!draft->file)
        return;
    fclose(draft->file);
    draft->file = NULL;
    unlink(draft->temporary.text);
}

bnnd_status draft_end(file_draft *draft, bnnd_status status, bnnd_error *err) {
    if (status == BNND_OK)
        return draft_commit(draft, err);
    draft_abandon(draft);
    return status;
}

void drafts_remove(const char *folder) {
    DIR *entries = opendir(folder);
    if (!entries)
        return;

    for (const struct dirent *entry; (entry = readdir(entries));) {
        if (fnmatch("*" DRAFT_EXTENSION, entry->d_name, 0) == 0)
            unlinkat(dirfd(entries), entry->d_name, 0);
        else if (entry->d_name[0] != '.' &&
                 (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN))
            drafts_remove(path_join(folder, entry->d_name).text);
    }
    closedir(entries);
}

bnnd_status file_open_temporary(const char *folder, const char *what, int *fd, bnnd_error *err) {
    file_path path = path_join(folder, "temporary-XXXXXX");
    *fd = mkostemp(path.text, O_CLOEXEC);
    if (*fd < 0)
        return file_failure("write", what, err);
    unlink(path.text);
    return BNND_OK;
}

bnnd_status file_replace(const char *path, const void *bytes, size_t size, bnnd_error *err) {
    file_draft draft;
    TRY(draft_open(path, &draft, err));
    draft_write(&draft, bytes, size);
    return draft_commit(&draft, err);
}

bnnd_status file_publish(const char *temporary, const char *path, bnnd_error *err) {
    const int fd = open(temporary, O_RDWR | O_CLOEXEC);
    const bool done =
        fd >= 0 && fsync(fd) == 0 && rename(temporary, path) == 0 && sync_parent(path);
    const bnnd_status status = done ? BNND_OK : file_failure("write", path, err);
    if (fd >= 0)
        close(fd);
    return status;
}

enum { COPY_CHUNK_BYTES = 1 << 30 };

/* copy_file_range copies inside the kernel, and on some file systems only shares the blocks. If it
 * stops early for any reason, plain reads and writes finish the copy or report the error. */
bnnd_status draft_append_file(file_draft *draft, const char *path, bnnd_error *err) {
    if (fflush(draft->file) != 0)
        return file_failure("write", draft->path.text, err);

    const int from = open(path, O_RDONLY | O_CLOEXEC), to = fileno(draft->file);
    if (from < 0)
        return file_failure("read", path, err);

    while (copy_file_range(from, NULL, to, NULL, COPY_CHUNK_BYTES, 0) > 0) {
    }

    char rest[1 << 16];
    bnnd_status status = BNND_OK;
    for (ssize_t size; status == BNND_OK && (size = read(from, rest, sizeof rest)) != 0;)
        status = size < 0 ? file_failure("read", path, err)
                          : file_write(to, rest, (size_t)size, draft->path.text, err);

    close(from);
    return status;
}

static bnnd_status copy_file(const char *from, const char *to, bnnd_error *err) {
    file_draft draft;
    TRY(draft_open(to, &draft, err));
    return draft_end(&draft, draft_append_file(&draft, from, err), err);
}

bnnd_status file_link_or_copy(const char *from, const char *to, bnnd_error *err) {
    unlink(to);
    return link(from, to) == 0 ? file_publish(to, to, err) : copy_file(from, to, err);
}

bnnd_status files_link_or_copy(const char *const *from, int count, const char *folder,
                               bnnd_error *err) {
    TRY(folder_make(folder, err));
    for (int i = 0; i < count; i++) {
        const file_path to = path_numbered(folder, i);
        if (link(from[i], to.text) != 0)
            TRY(copy_file(from[i], to.text, err));
    }
    return sync_parent(path_numbered(folder, 0).text) ? BNND_OK
                                                      : file_failure("write", folder, err);
}

static bnnd_status read_open_file(FILE *file, const char *path, char **bytes, size_t *size,
                                  bnnd_error *err) {
    struct stat info;
    if (fstat(fileno(file), &info) != 0)
        return file_failure("read", path, err);
    *bytes = malloc((size_t)info.st_size + 1);
    if (!*bytes)
        return FAIL_MEMORY(err);

    *size = fread(*bytes, 1, (size_t)info.st_size, file);
    (*bytes)[*size] = '\0';
    return ferror(file) ? file_failure("read", path, err) : BNND_OK;
}

bnnd_status file_read(const char *path, char **bytes, size_t *size, bnnd_error *err) {
    *bytes = NULL;
    *size = 0;
    FILE *file = fopen(path, "rbe");
    if (!file)
        return file_failure("read", path, err);

    const bnnd_status status = read_open_file(file, path, bytes, size, err);
    fclose(file);
    if (status != BNND_OK) {
        free(*bytes);
        *bytes = NULL;
        *size = 0;
    }
    return status;
}

bnnd_status file_map_open(int fd, const char *path, mapped_file *out, bnnd_error *err) {
    *out = (mapped_file){.bytes = ""};
    struct stat info;
    if (fstat(fd, &info) != 0)
        return file_failure("read", path, err);
    if (!S_ISREG(info.st_mode))
        return FAIL(err, BNND_INVALID, "not_a_file",
                    "%s is not an ordinary file. Name one that is.", path);
    if (info.st_size == 0)
        return BNND_OK;

    const void *bytes = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED)
        return file_failure("read", path, err);

    *out = (mapped_file){bytes, (size_t)info.st_size};
    return BNND_OK;
}

bnnd_status file_map(const char *path, mapped_file *out, bnnd_error *err) {
    *out = (mapped_file){.bytes = ""};
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return file_failure("read", path, err);
    const bnnd_status status = file_map_open(fd, path, out, err);
    close(fd);
    return status;
}

void file_unmap(mapped_file *file) {
    if (file->size > 0)
        munmap((void *)file->bytes, file->size);
    *file = (mapped_file){0};
}

uint32_t checksum_add(uint32_t checksum, const void *bytes, size_t size) {
    return size ? (uint32_t)crc32_z(checksum, bytes, size) : checksum;
}
