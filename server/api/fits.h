/* What the routes under /v1/fits share. */
#ifndef BNND_SERVER_API_FITS_H
#define BNND_SERVER_API_FITS_H

#include "server/api/server.h"
#include "server/predict/answer.h"

/* Finds a fit by id or name, and keeps it open until fit_cache_release(server->fits, *out). */
bnnd_status api_fit_acquire(api_server *server, const char *ref, resource_id *id,
                            const open_fit **out, bnnd_error *err);

/* Adds the header that makes a browser, or curl -OJ, save the reply as ID.EXTENSION. */
void api_fit_offer_file(http_request *request, const resource_id *id, const char *extension);

/* Adds the fit's id, the seed unless it is negative, and the warnings as headers, since CSV has no
 * place for them. */
void api_csv_headers(http_request *request, const char *fit, int64_t seed,
                     const bnnd_notes *warnings);

#endif
