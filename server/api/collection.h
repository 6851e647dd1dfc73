/* The handlers that datasets, models, jobs and fits share: list, get and delete. */
#ifndef BNND_SERVER_API_COLLECTION_H
#define BNND_SERVER_API_COLLECTION_H

#include "server/api/server.h"

/* One kind of resource. A route that uses the handlers below has this as its `data`. */
typedef struct {
    resource_kind kind;
    /* Brings a stored document up to date, in place, before it is shown; may be NULL. */
    bnnd_status (*present)(api_server *server, const stored_resource *resource, bnnd_error *err);
} api_collection;

extern const field_table page_options;   /* the options of a list */
extern const field_table member_options; /* and the further one of the list of fits */
extern const field_table naming_fields;  /* `name` alone, read into a string */

bnnd_status collection_list(api_server *server, http_request *request, bnnd_error *err);
bnnd_status collection_get(api_server *server, http_request *request, bnnd_error *err);
bnnd_status collection_delete(api_server *server, http_request *request, bnnd_error *err);

/* The document that a GET would give. */
bnnd_status collection_show(api_server *server, const api_collection *collection, const char *ref,
                            json_t **out, bnnd_error *err);
/* Replies with that document, and adds a Location header if the status is 201 or 202. */
bnnd_status collection_reply(api_server *server, http_request *request,
                             const api_collection *collection, const char *ref, int status,
                             bnnd_error *err);

/* Creates a resource from a request and adds it to the store. The kind, id and key of `entry` are
 * already set. */
typedef bnnd_status (*resource_maker)(api_server *server, http_request *request, store_entry entry,
                                      store_outcome *outcome, bnnd_error *err);

/* Replies 201 with a new resource, or with the one that the request's Idempotency-Key made. */
bnnd_status collection_create(api_server *server, http_request *request,
                              const api_collection *collection, resource_maker make,
                              bnnd_error *err);

#endif
