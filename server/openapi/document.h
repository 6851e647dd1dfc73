/* The OpenAPI 3.1 document, which follows from the tables of routes, fields and shapes. */
#ifndef BNND_SERVER_OPENAPI_DOCUMENT_H
#define BNND_SERVER_OPENAPI_DOCUMENT_H

#include "server/http/http.h"

/* `routes` ends with NULL. Gives NULL if memory ran out. */
json_t *openapi_document(const route_table *const *routes, bool needs_token);

#endif
