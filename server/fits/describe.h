/* A fit's description: the JSON that its file holds and GET /v1/fits/{id} shows. */
#ifndef BNND_SERVER_FITS_DESCRIBE_H
#define BNND_SERVER_FITS_DESCRIBE_H

#include "server/fits/file_format.h"

#include <jansson.h>

/* Everything that is known of a fit once it has been assessed. */
typedef struct {
    const bnnd_evidence *evidence;
    const bnnd_assessment *assessment;
    const bnnd_model *model;        /* resolved */
    const bnnd_device_info *device; /* that made the draws */
    const char *dataset;            /* its id, or NULL where there is no store */
    fit_origin origin;
    const bnnd_notes *warnings;
    const fit_trace_point *trace; /* SVI's objective by step; empty for other methods */
    int64_t trace_count;
} fit_facts;

/* A new reference, or NULL if memory ran out. */
json_t *fit_describe(const fit_facts *facts);

#endif
