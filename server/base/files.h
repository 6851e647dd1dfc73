/* Paths, folders, and file writes that survive a crash. A full disk is reported as BNND_NO_DISK,
 * and an absent file as BNND_NOT_FOUND. */
#ifndef BNND_SERVER_BASE_FILES_H
#define BNND_SERVER_BASE_FILES_H

#include "bnnd/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

typedef struct {
    char text[1024];
} file_path;

/* Returns "folder/name". A path that is too long comes back empty, so that using it fails. */
file_path path_join(const char *folder, const char *name);
file_path path_numbered(const char *folder, int number); /* "folder/7" */

/* Whether an `errno` value says that the disk is full or that a quota has been reached. */
bool errno_is_disk_full(int cause);
/* Turns the current `errno` into an error whose message is "Cannot ACTION PATH: …". */
bnnd_status file_failure(const char *action, const char *path, bnnd_error *err);

/* The size of a file, or of all the files under a folder; 0 if it is absent. */
int64_t path_bytes(const char *path);
typedef void (*file_visitor)(void *context, const struct stat *file);
void path_each_file(const char *path, file_visitor visit, void *context);

bnnd_status folder_make(const char *path, bnnd_error *err); /* with its parents; it may exist */
void folder_remove(const char *path);                       /* with all that it holds */
/* Locks a folder against other processes until `*fd` is closed. Fails with BNND_CONFLICT if another
 * process has the lock. */
bnnd_status folder_lock(const char *path, int *fd, bnnd_error *err);

/* Writes all `size` bytes at the descriptor's position. `path` is only for the error message. */
bnnd_status file_write(int fd, const void *bytes, size_t size, const char *path, bnnd_error *err);

/* An atomic write: a draft is a temporary file that is renamed to `path` once it is complete. A
 * failed write is remembered and reported by draft_commit, which syncs the file and its folder.
 * Both draft_commit and draft_abandon close the draft, and abandoning a closed draft does
 * nothing. */
typedef struct {
    FILE *file;
    file_path path, temporary;
    int failure; /* the first errno */
} file_draft;

#define DRAFT_EXTENSION ".part"

bnnd_status draft_open(const char *path, file_draft *out, bnnd_error *err);
void draft_write(file_draft *draft, const void *bytes, size_t size);
void draft_sync(file_draft *draft); /* flushes to disk what has been written so far */
bnnd_status draft_commit(file_draft *draft, bnnd_error *err);
void draft_abandon(file_draft *draft);
/* Commits if `status` is BNND_OK and abandons if not. Returns the final status. */
bnnd_status draft_end(file_draft *draft, bnnd_status status, bnnd_error *err);

/* Removes the drafts that a crash has left in a folder and in those below it. */
void drafts_remove(const char *folder);

/* Opens an empty file that has no name, in `folder`. `what` names it in an error. */
bnnd_status file_open_temporary(const char *folder, const char *what, int *fd, bnnd_error *err);

/* Atomically replaces the file at `path` by these bytes. */
bnnd_status file_replace(const char *path, const void *bytes, size_t size, bnnd_error *err);

/* Syncs a file that another library wrote, and renames it to `path`. */
bnnd_status file_publish(const char *temporary, const char *path, bnnd_error *err);

/* Adds the whole file at `path` to the end of a draft. */
bnnd_status draft_append_file(file_draft *draft, const char *path, bnnd_error *err);

/* Makes `to` a hard link to `from`, or a copy if they are on different file systems. Use it only
 * for files that never change. Either name can then be deleted without affecting the other. */
bnnd_status file_link_or_copy(const char *from, const char *to, bnnd_error *err);
/* The same for many files that are on disk already, into path_numbered(folder, 0) and so on. */
bnnd_status files_link_or_copy(const char *const *from, int count, const char *folder,
                               bnnd_error *err);

/* Reads a whole file, and puts a NUL after it. The caller frees `*bytes`. Use this, and not a
 * mapping, for a file that another machine may replace: on NFS a mapping of it raises SIGBUS. */
bnnd_status file_read(const char *path, char **bytes, size_t *size, bnnd_error *err);

/* A file mapped read-only into memory. The bytes stay readable if the file is deleted. Unmapping a
 * zeroed mapped_file does nothing. */
typedef struct {
    const char *bytes;
    size_t size;
} mapped_file;

bnnd_status file_map(const char *path, mapped_file *out, bnnd_error *err);
bnnd_status file_map_open(int fd, const char *path, mapped_file *out, bnnd_error *err);
void file_unmap(mapped_file *file);

/* CRC-32, as zip has it. Start from 0; pass the result back to continue over more bytes. */
uint32_t checksum_add(uint32_t checksum, const void *bytes, size_t size);

#endif
