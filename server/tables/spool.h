/* Holds what a file unpacks to, up to a limit: in memory while it is small, and then in a temporary
 * file. */
#ifndef BNND_SERVER_TABLES_SPOOL_H
#define BNND_SERVER_TABLES_SPOOL_H

#include "server/base/files.h"
#include "server/base/text.h"
#include "server/tables/span.h"

typedef struct {
    int64_t max_bytes;  /* 0 for BNND_MAX_BODY_BYTES */
    const char *folder; /* for the temporary file; NULL for the system's */
} spool_limits;

/* To start, set `limits` and zero all else. */
typedef struct {
    spool_limits limits;
    int64_t size;
    text_buffer pending; /* the bytes that are not in the file yet */
    bool has_file;
    int file;
    mapped_file mapped;
} spool_file;

int64_t spool_max_bytes(spool_limits limits);

/* The error for a file that unpacks to more. */
bnnd_status spool_refuse(spool_limits limits, bnnd_error *err);

/* Refuses bytes past the limit. */
bnnd_status spool_write(spool_file *spool, const void *bytes, size_t size, bnnd_error *err);

/* Ends the writing. `out` is valid until the spool is cleared. */
bnnd_status spool_finish(spool_file *spool, span *out, bnnd_error *err);

/* Frees what it holds, and leaves it ready to be written again. */
void spool_clear(spool_file *spool);

/* Opens an empty file that has no name, in the folder of `limits`. */
bnnd_status spool_open_file(spool_limits limits, int *fd, bnnd_error *err);

#endif
