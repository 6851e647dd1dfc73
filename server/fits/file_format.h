/* The format of a fit's file, which is little-endian:
 *
 *     header | draws | trace | held-out rows | nonconformity | JSON | checksum
 *
 * The size of every part before the JSON is a multiple of 8 bytes, so all are aligned when the file
 * is mapped. docs/fits.md gives the details. */
#ifndef BNND_SERVER_FITS_FILE_FORMAT_H
#define BNND_SERVER_FITS_FILE_FORMAT_H

#include "bnnd/assess.h"
#include "server/base/files.h"

#define FIT_MAGIC "\211BNNDFIT"
/* Format 2 has the same parts as 1, and more in its encoding. */
enum { FIT_FORMAT = 2 };

typedef struct {
    char magic[8];
    uint32_t format;
    uint32_t dimension, chains, draws;
    uint32_t trace_count;
    uint32_t heldout_cells; /* targets times rows */
    uint64_t json_bytes;
} fit_header;

/* A step of an optimiser, and its objective there. */
typedef struct {
    double step, value;
} fit_trace_point;

_Static_assert(sizeof(fit_header) == 40 && sizeof(bnnd_record) == 40 &&
                   sizeof(bnnd_heldout) == 64 && sizeof(fit_trace_point) == 16,
               "Files store these structs as they are, so a change needs a new FIT_FORMAT.");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "Fits are stored little-endian.");

/* Where each part starts. The header's counts must be within the limits. */
typedef struct {
    uint64_t trace, heldout, nonconformity, json, checksum, end;
} fit_offsets;

fit_offsets fit_offsets_of(const fit_header *header);

/* A view of the draws in a mapped file. */
bnnd_draws fit_mapped_draws(const fit_header *header, const mapped_file *file);

/* Lets the system drop these pages of a mapped file from the process's resident memory. */
void fit_release_pages(const void *bytes, size_t size);

/* The XXH3 hash of the first `size` bytes. It releases their pages as it goes, so that checking a
 * large file does not raise the process's resident memory. */
bnnd_status fit_checksum(const mapped_file *file, size_t size, uint64_t *out, bnnd_error *err);

/* Refuses a file that a newer bnnd wrote. */
bnnd_status fit_check_format(uint32_t format, int latest, bnnd_error *err);

#define FIT_DAMAGED(err, what) \
    FAIL(err, BNND_DAMAGED, "damaged_fit", \
         "The fit's file is damaged: %s. Use another copy of it, or fit again.", what)

/* What an update needs to know of how a fit came about. Its description holds it. */
typedef struct {
    int automatic;      /* the choices that were left to bnnd: see bnnd_automatic_choices */
    int64_t fresh_rows; /* of the table, when its chains last started at random */
    int updates;        /* that the chains have gone through since */
} fit_origin;

#endif
