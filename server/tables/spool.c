/* See server/tables/spool.h. */
#include "server/tables/spool.h"

#include "bnnd/limits.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

enum { MEMORY_BYTES = 1 << 20 };

static const char WHAT[] = "the unpacked table";

int64_t spool_max_bytes(spool_limits limits) {
    return limits.max_bytes ? limits.max_bytes : BNND_MAX_BODY_BYTES;
}

bnnd_status spool_refuse(spool_limits limits, bnnd_error *err) {
    return FAIL(err, BNND_TOO_LARGE, "too_large",
                "The file unpacks to more than the limit of %" PRId64
                " bytes. Send fewer rows or columns.",
                spool_max_bytes(limits));
}

bnnd_status spool_open_file(spool_limits limits, int *fd, bnnd_error *err) {
    const char *folder = limits.folder ? limits.folder : getenv("TMPDIR");
    return file_open_temporary(folder ? folder : P_tmpdir, WHAT, fd, err);
}

static bnnd_status flush(spool_file *spool, bnnd_error *err) {
    if (!spool->has_file)
        TRY(spool_open_file(spool->limits, &spool->file, err));
    spool->has_file = true;

    const size_t size = spool->pending.size;
    spool->pending.size = 0;
    return file_write(spool->file, spool->pending.bytes, size, WHAT, err);
}

bnnd_status spool_write(spool_file *spool, const void *bytes, size_t size, bnnd_error *err) {
    spool->size += (int64_t)size;
    if (spool->size > spool_max_bytes(spool->limits))
        return spool_refuse(spool->limits, err);

    text_bytes(&spool->pending, bytes, size);
    TRY(text_check(&spool->pending, err));
    return spool->pending.size > MEMORY_BYTES ? flush(spool, err) : BNND_OK;
}

bnnd_status spool_finish(spool_file *spool, span *out, bnnd_error *err) {
    const char *bytes = spool->pending.bytes ? spool->pending.bytes : "";
    if (spool->has_file) {
        TRY(flush(spool, err));
        text_free(&spool->pending);
        TRY(file_map_open(spool->file, WHAT, &spool->mapped, err));
        bytes = spool->mapped.bytes;
    }
    *out = (span){bytes, bytes + spool->size};
    return BNND_OK;
}

void spool_clear(spool_file *spool) {
    text_free(&spool->pending);
    file_unmap(&spool->mapped);
    if (spool->has_file)
        close(spool->file);
    *spool = (spool_file){.limits = spool->limits};
}
