/* A fit in memory, and the reader of a single fit's file. To open a file, see fit.h. */
#ifndef BNND_SERVER_FITS_READER_H
#define BNND_SERVER_FITS_READER_H

#include "server/base/arena.h"
#include "server/fits/file_format.h"

typedef struct fit_groups fit_groups;

typedef struct {
    json_t *description; /* what GET /v1/fits/{id} shows, less what the store knows */
    uint64_t checksum;   /* of the whole file: equal fits have equal checksums */

    bnnd_model model; /* with every "auto" resolved */
    bnnd_network network;
    bnnd_encoding encoding;
    bnnd_names numeric_features; /* set by fit_open; their names belong to the encoding */
    bnnd_method method;
    bnnd_verdict verdict;
    bnnd_draws draws;
    fit_groups *groups; /* NULL unless it is a fit of groups: see groups.h */

    /* What it was fitted to. The dataset may be gone, or on another server. */
    const char *dataset; /* or NULL */
    int64_t rows;
    fit_origin origin;

    const fit_trace_point *trace; /* of SVI */
    int64_t trace_count;

    int64_t heldout_count;       /* 0 if it was not validated */
    const bnnd_heldout *heldout; /* [target][heldout_count] */
    /* The scores that calibrate conformal prediction. */
    const double *nonconformity; /* [target][heldout_count] */

    mapped_file file;
} open_fit;

/* The members of a fit of groups: one fit for each value of the column `by`. */
struct fit_groups {
    const char *by;
    const bnnd_levels *keys;
    open_fit **members; /* [key] */
    int count;
    bool has_index; /* the fit's file is only that, and each member has a mapping of its own */
    /* The encoding that is stored with this fit's predictions: the first member's, which is
     * complete, with the united targets of all members. */
    bnnd_encoding result_encoding;
    memory_arena arena; /* holds what the fit's encoding does not borrow from its members */
};

/* Fills a zeroed fit from its `file`, which the caller has mapped and which holds a single fit. */
bnnd_status fit_read(open_fit *fit, bnnd_error *err);
/* Frees what reading has allocated, even if it failed. It leaves the mapping alone. */
void fit_free_contents(open_fit *fit);

#endif
