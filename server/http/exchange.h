/* The state of one request and its reply. It is private to server/http/: handlers use http.h. */
#ifndef BNND_SERVER_HTTP_EXCHANGE_H
#define BNND_SERVER_HTTP_EXCHANGE_H

#include "server/base/memory.h"
#include "server/http/http.h"

#include <microhttpd.h>

/* The body as it arrives. It is kept in memory while it is small, and is then spooled to a
 * temporary file. */
typedef struct {
    size_t size;    /* the bytes received so far, whether they were kept or not */
    size_t drained; /* the bytes thrown away since the request was refused */
    text_buffer memory;
    int spool; /* the temporary file's descriptor, or -1 if there is none */
    mapped_file mapped;
    spool_file unpacking; /* of a body with a Content-Encoding */
    span unpacked;
} incoming_body;

typedef struct added_header {
    struct added_header *next;
    const char *name, *value;
} added_header;

typedef struct {
    int status; /* 0 until there is a reply */
    const char *error_code;
    const char *fault; /* the message to log if the daemon itself failed, or NULL */
    struct MHD_Response *response;
    added_header *headers;
    reply_source source;
    text_buffer piece; /* the current piece of a streamed reply, of which `sent` bytes have gone */
    size_t sent;
    bool has_spool;
    int spool;      /* a file with the start of a reply_buffer, whose end is in `piece` */
    size_t spooled; /* the bytes in it */
    bool done;
} outgoing_reply;

struct http_request {
    struct MHD_Connection *connection;
    memory_arena arena;
    memory_claim memory; /* it may overdraw, except while its handler runs */
    double started;

    /* Set from the listener that accepted the request. */
    struct http_listener *listener;
    const _Atomic bool *stopping; /* true once the daemon is shutting down */
    const char *scratch;          /* the folder for spooled bodies */
    int64_t max_body_bytes;
    bool has_tls;

    bool has_nul;       /* the URL holds %00, which would cut a name short when decoded */
    bool has_slash;     /* the path holds %2F, which would split a name in two when decoded */
    const char *method; /* NULL until the headers have arrived */
    const char *path;   /* percent-encoded until the headers have arrived, and decoded after */
    const http_route *route;
    const char *ref, *version;
    json_t *query, *json;
    incoming_body body;
    outgoing_reply reply;
};

/* router.c: sets `route`, `ref` and `version`, or fails with BNND_NOT_FOUND. If only the method is
 * wrong, `allowed` gets the methods that the path accepts, for the Allow header. */
bnnd_status router_match(const route_table *const *routes, http_request *request,
                         text_buffer *allowed, bnnd_error *err);

/* request.c: checks the query, and what the headers say of the body to come. */
bnnd_status request_check_head(http_request *request, bnnd_error *err);
bnnd_status request_check_framing(const http_request *request, bnnd_error *err);
bnnd_status request_refuse_long_head(bnnd_error *err);
bnnd_status request_check_size(const http_request *request, uint64_t size, bnnd_error *err);
bool request_is_encoded(const http_request *request);
uint64_t request_declared_size(const http_request *request);
int request_socket(const http_request *request);
void request_free(http_request *request);

/* body.c */
bnnd_status request_add_body(http_request *request, const char *bytes, size_t size,
                             bnnd_error *err);
bnnd_status request_end_body(http_request *request, bnnd_error *err);
void request_free_body(http_request *request);

/* handler.c */
bnnd_status request_handle(api_server *server, http_request *request, bnnd_error *err);

/* reply.c: the first two replace any reply with the JSON error. If memory runs out, the request is
 * left with no reply. reply_failure takes the HTTP status from `error->status`. */
void reply_refusal(http_request *request, int status, const bnnd_error *error);
void reply_failure(http_request *request, const bnnd_error *error);
enum MHD_Result reply_send(http_request *request);
void reply_free(outgoing_reply *reply);
/* The error as JSON. Routes under /v2 have a form of their own. */
json_t *reply_error_body(const http_request *request, const bnnd_error *error);

/* unparsed.c: the first records which request the calling thread is serving, or NULL for none. The
 * second is the logging callback that is given to libmicrohttpd. */
void unparsed_set_request(http_request *request);
void unparsed_logger(void *context, const char *format, va_list values);

#endif
