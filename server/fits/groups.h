/* A fit of groups is the result of a sweep with `by`, which fits one model to each group of rows.
 * It keeps the file of each group's fit (a member), so the members themselves may be deleted.
 *
 * It has no draws of its own. Its features are `by` followed by every column that any member reads,
 * and its classes are the union of the members'. Its network is the first member's. */
#ifndef BNND_SERVER_FITS_GROUPS_H
#define BNND_SERVER_FITS_GROUPS_H

#include "server/base/text.h"
#include "server/fits/reader.h"

typedef struct {
    const char *by;
    json_t *members;          /* each one's `key` and `fit`, in the order of the keys */
    const char *const *paths; /* of their files */
    uint64_t seed;
    bool partial;
    const bnnd_notes *warnings;
} groups_source;

/* Writes an index to `path`, with the members linked beside it. The caller owns `description`. */
bnnd_status groups_write(const groups_source *source, const char *path, json_t **description,
                         bnnd_error *err);

/* Whether a fit's file is such an index. If so, its export is made of the pieces below. */
bool is_groups_index(const open_fit *fit);

/* Set `fit`, and zero the rest. */
typedef struct {
    const open_fit *fit;
    int member;
    size_t offset, size; /* within that member, and within the whole */
} groups_export;

/* Appends the next piece, and returns whether it was the last. */
bool groups_export_next(groups_export *export, text_buffer *out);

/* For fit.c. groups_read is the counterpart of fit_read for a file of groups. */
bool is_groups_file(const mapped_file *file);
bnnd_status groups_read(open_fit *fit, const char *path, bnnd_error *err);
/* Frees the members, if the fit has any. Call it before fit_free_contents. */
void groups_free(open_fit *fit);

#endif
