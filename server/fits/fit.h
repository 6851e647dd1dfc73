/* An open fit. Its file is self-contained and never changes, and is also its export; the id and
 * the name belong to the store. Any number of threads may read one open fit. */
#ifndef SERVER_FITS_FIT_H
#define SERVER_FITS_FIT_H

#include "bnnd/assess.h"

#include <jansson.h>

/* A step of an optimiser, and its objective there. */
typedef struct {
    double step, value;
} fit_trace_point;

typedef struct {
    json_t *description; /* what GET /v1/fits/{id} shows, less what the store knows */
    uint64_t checksum;   /* of the whole file: equal fits have equal checksums */

    bnnd_model model; /* resolved */
    bnnd_network network;
    bnnd_encoding encoding;
    bnnd_method method;
    bnnd_draws draws;

    /* What it was fitted to. The dataset may be gone, and after an import its id means nothing. */
    const char *dataset; /* or NULL */
    int64_t rows;

    const fit_trace_point *trace; /* of SVI */
    int64_t trace_count;

    int64_t heldout_count;       /* 0 if it was not validated */
    const bnnd_heldout *heldout; /* [target][heldout_count] */
    const double *nonconformity; /* [target][heldout_count] */

    const void *file; /* all of it, mapped */
    size_t file_bytes;
} fit;

/* Checks the whole file, and trusts nothing in it: a fault is BNND_DAMAGED. */
bnnd_status fit_open(const char *path, fit **out, bnnd_error *err);
void fit_close(fit *opened);

#endif
