/* What a handler sees of HTTP: its route, its request, and the ways to reply.
 *
 * A handler runs on its connection's own thread, once the whole body has arrived, and may block. It
 * either prepares one reply and returns BNND_OK, or returns a failure, which is sent as a JSON
 * error. One that failed for lack of memory is run again once there is room, unless it has changed
 * the store. */
#ifndef BNND_SERVER_HTTP_HTTP_H
#define BNND_SERVER_HTTP_HTTP_H

#include "server/base/text.h"
#include "server/json/fields.h"
#include "server/json/json.h"
#include "server/store/store.h"
#include "server/tables/spool.h"

typedef struct api_server api_server; /* server/api/server.h */
typedef struct http_request http_request;

enum { MAX_MEMORY_WAIT_SECONDS = 30 }; /* of a request, for room in the memory budget */

/* ---- Routes ---- */

enum { ROUTE_OPTION_TABLES = 3 };

typedef enum {
    ACCESS_USUAL, /* ACCESS_READ for a GET, and ACCESS_WRITE for any other method */
    ACCESS_OPEN,  /* needs no token, and is answered even over the limit of connections */
    ACCESS_READ,  /* either token is accepted */
    ACCESS_WRITE,
} route_access;

/* One route. Routing, the validation of requests and the OpenAPI document all derive from it. */
typedef struct http_route {
    const char *method; /* a GET route answers HEAD too */
    const char *path;   /* "/v1/fits/{id}/predict"; a literal segment wins over {id} */
    bnnd_status (*handle)(api_server *server, http_request *request, bnnd_error *err);
    const char *summary;
    const field_table *options[ROUTE_OPTION_TABLES]; /* any other query option is refused */
    const field_table *body;                         /* the fields of a JSON body */
    bool bulk; /* the body is a table or a file, so the limit on JSON bodies does not apply */
    route_access access;
    const char *reply; /* the shape of its JSON reply (server/openapi/shapes.h), if it has one */
    const char *media; /* the media type of its reply that is not JSON, if it has one */
    int statuses[2];   /* the HTTP statuses of success; by default 200, or for DELETE 204 */
    const struct http_route *for_browsers; /* serves instead where Accept prefers HTML */
    const void *data;                      /* for a handler that several routes share */
} http_route;

typedef struct {
    const http_route *rows;
    int count;
} route_table;

/* The route at `index`, counting through all the tables, or NULL past the last. The list `routes`
 * ends with NULL. */
const http_route *route_at(const route_table *const *routes, int index);
/* The access that a route needs, with ACCESS_USUAL resolved to reading or writing. */
route_access route_needs(const http_route *route);

/* The routes under /v2 follow the Open Inference Protocol, also in the form of their errors. */
bool path_is_of_v2(const char *path);

/* ---- The request. What these return stays valid until the reply has been sent. ---- */

typedef struct {
    const char *bytes; /* not followed by a NUL */
    size_t size;
} http_body;

const http_route *request_route(const http_request *request);
const char *request_ref(const http_request *request);     /* the path's {id}: an id or a name */
const char *request_version(const http_request *request); /* the path's {version}, or NULL */
const char *request_header(const http_request *request, const char *name); /* or NULL */
http_body request_body(const http_request *request);
/* The most that the body may unpack to, and where to do that. */
spool_limits request_limits(const http_request *request);
memory_arena *request_arena(http_request *request);
/* The Idempotency-Key header, with a hash of the body and options that came with it. */
request_key request_idempotency(const http_request *request);

/* Whether `Accept` prefers `media_type`, such as "text/csv", to JSON. */
bool request_prefers(const http_request *request, const char *media_type);

/* Reads the query string's options into the struct `out`, by one of the route's option tables. */
bnnd_status request_options(http_request *request, const field_table *table, void *out,
                            bnnd_error *err);
/* The body as a JSON object, which the request owns. An empty body is {}. */
bnnd_status request_json(http_request *request, json_t **out, bnnd_error *err);
/* Reads the JSON body into the struct `out`, by the route's `body` table. */
bnnd_status request_fields(http_request *request, void *out, bnnd_error *err);

/* True once the client has disconnected or the daemon is stopping. A handler that waits should poll
 * this ten times a second, and reply with what it has when it turns true. */
bool request_abandoned(const http_request *request);

/* Adds the metrics of the listener that took the request. */
void request_write_metrics(const http_request *request, text_buffer *text);

/* ---- The reply. Each function takes ownership of the content, even when it fails. ---- */

/* Adds a header to whichever reply follows, an error included. */
void reply_header(http_request *request, const char *name, const char *value);

/* An empty buffer for a reply that may be large, to give to reply_text. All but its last megabyte
 * goes to a temporary file, from which it is streamed. A request may have one. */
text_buffer reply_buffer(http_request *request);
size_t reply_buffer_length(const text_buffer *text); /* of the whole, unlike its `size` */

/* A NULL `value` is reported as lack of memory. */
bnnd_status reply_json(http_request *request, int status, json_t *value, bnnd_error *err);
bnnd_status reply_text(http_request *request, int status, const char *media_type, text_buffer *text,
                       bnnd_error *err);
/* Replies 200 with the text if `status` is BNND_OK. Otherwise frees it, and returns `status`. */
bnnd_status reply_text_if_ok(http_request *request, bnnd_status status, const char *media_type,
                             text_buffer *text, bnnd_error *err);
bnnd_status reply_file(http_request *request, const char *media_type, const char *path,
                       bnnd_error *err);
/* Replies with the JSON error under an HTTP status that no bnnd_status maps to, such as 429. */
bnnd_status reply_error(http_request *request, int status, const bnnd_error *error,
                        bnnd_error *err);

/* A reply made piece by piece, on the connection's thread, after the handler has returned. */
typedef struct {
    /* Adds the next piece to the empty `out`, or sets `done`, or both. It may block for a tenth of
     * a second and add nothing. A failure is logged, and cuts the connection. */
    bnnd_status (*next)(void *context, text_buffer *out, bool *done, bnnd_error *err);
    void (*close)(void *context); /* called once, however the reply ends */
    void *context;
} reply_source;

bnnd_status reply_stream(http_request *request, const char *media_type, reply_source source,
                         bnnd_error *err);

#define MEDIA_JSON "application/json"
#define MEDIA_CSV "text/csv; charset=utf-8"
#define MEDIA_TEXT "text/plain; charset=utf-8"
#define MEDIA_HTML "text/html; charset=utf-8"
#define MEDIA_EVENTS "text/event-stream"
#define MEDIA_BYTES "application/octet-stream"

#endif
