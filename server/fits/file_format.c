/* What the writer and the reader of a fit's file must agree on. */
#include "server/fits/file_format.h"

#include "bnnd/util.h"

#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

enum { WINDOW_BYTES = 4 << 20, RESIDENT_DRAW_BYTES = 16 << 20 };

fit_offsets fit_offsets_of(const fit_header *header) {
    const uint64_t records = (uint64_t)header->chains * header->draws;
    fit_offsets at;
    at.trace = sizeof *header + records * bnnd_record_bytes((int)header->dimension);
    at.heldout = at.trace + header->trace_count * sizeof(fit_trace_point);
    at.nonconformity = at.heldout + header->heldout_cells * sizeof(bnnd_heldout);
    at.json = at.nonconformity + header->heldout_cells * sizeof(double);
    at.checksum = at.json + header->json_bytes;
    at.end = at.checksum + sizeof(uint64_t);
    return at;
}

/* Drops the pages from the process's resident memory. They stay in the system's page cache. */
void fit_release_pages(const void *bytes, size_t size) {
    const size_t lead = (uintptr_t)bytes % (uintptr_t)getpagesize();
    madvise((char *)bytes - lead, lead + size, MADV_DONTNEED);
}

bnnd_draws fit_mapped_draws(const fit_header *header, const mapped_file *file) {
    const bool large = fit_offsets_of(header).trace > RESIDENT_DRAW_BYTES;
    return (bnnd_draws){.chains = (int)header->chains,
                        .draws = (int)header->draws,
                        .dimension = (int)header->dimension,
                        .records = file->bytes + sizeof *header,
                        .release = large ? fit_release_pages : NULL};
}

bnnd_status fit_checksum(const mapped_file *file, size_t size, uint64_t *out, bnnd_error *err) {
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        return FAIL_MEMORY(err);

    XXH3_64bits_reset(state);
    for (size_t done = 0; done < size; done += WINDOW_BYTES) {
        const size_t window = MIN(size - done, (size_t)WINDOW_BYTES);
        XXH3_64bits_update(state, file->bytes + done, window);
        fit_release_pages(file->bytes + done, window);
    }

    *out = XXH3_64bits_digest(state);
    XXH3_freeState(state);
    return BNND_OK;
}

bnnd_status fit_check_format(uint32_t format, int latest, bnnd_error *err) {
    if (format <= (uint32_t)latest)
        return BNND_OK;
    return FAIL(err, BNND_CONFLICT, "newer_format",
                "The fit's file has format %u, and this bnnd reads up to %d. Upgrade bnnd.", format,
                latest);
}
