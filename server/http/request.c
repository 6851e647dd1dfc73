/* Reads and checks the head of a request: its route, its headers and its query string. */
#include "server/http/exchange.h"

#include <poll.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>

const http_route *request_route(const http_request *request) {
    return request->route;
}

const char *request_ref(const http_request *request) {
    return request->ref;
}

const char *request_version(const http_request *request) {
    return request->version;
}

memory_arena *request_arena(http_request *request) {
    return &request->arena;
}

int request_socket(const http_request *request) {
    return MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CONNECTION_FD)
        ->connect_fd;
}

bool request_abandoned(const http_request *request) {
    struct pollfd socket = {.fd = request_socket(request), .events = POLLRDHUP};
    return *request->stopping || poll(&socket, 1, 0) > 0;
}

void request_free(http_request *request) {
    reply_free(&request->reply);
    request_free_body(request);
    arena_free(&request->arena);
    memory_close(&request->memory);
    free(request);
}

/* ---- Headers ---- */

const char *request_header(const http_request *request, const char *name) {
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

/* The q-value that an Accept header gives to `media_type`. Wildcards are ignored. */
static double accepted(const char *accept, const char *media_type) {
    const size_t length = strcspn(media_type, ";");
    while (accept && *accept) {
        accept += strspn(accept, ", \t");
        const char *end = accept + strcspn(accept, ",");
        if (strcspn(accept, ",; \t") == length && strncasecmp(accept, media_type, length) == 0) {
            const char *weight = strstr(accept, "q=");
            return weight && weight < end ? strtod(weight + 2, NULL) : 1;
        }
        accept = end;
    }
    return 0;
}

bool request_prefers(const http_request *request, const char *media_type) {
    const char *accept = request_header(request, "Accept");
    return accepted(accept, media_type) > accepted(accept, MEDIA_JSON);
}

request_key request_idempotency(const http_request *request) {
    request_key key = {.text = request_header(request, "Idempotency-Key")};
    if (!key.text)
        return key;

    const http_body body = request_body(request);
    key.fingerprint = XXH64(body.bytes, body.size, 0);

    /* The options' hashes are summed, so that their order does not matter. `wait` is left out,
     * since it does not change what the request creates. */
    const char *name;
    json_t *value;
    json_object_foreach (request->query, name, value)
        if (strcmp(name, "wait") != 0)
            key.fingerprint += XXH64(json_string_value(value), json_string_length(value),
                                     XXH64(name, strlen(name), 0));
    return key;
}

/* ---- The query ---- */

static bool takes_a_list(const http_route *route, const char *name) {
    for (int i = 0; i < ROUTE_OPTION_TABLES; i++) {
        const field_spec *field = field_find(route->options[i], name);
        if (field)
            return field->type == FIELD_STRINGS || field->type == FIELD_NUMBERS ||
                   field->type == FIELD_TEXT;
    }
    return false;
}

/* A list may also be given by repeating its option, as HTTP libraries do. */
static bnnd_status add_option(http_request *request, const char *name, const char *value,
                              bnnd_error *err) {
    const char *earlier = json_string_value(json_object_get(request->query, name));
    if (earlier && !takes_a_list(request->route, name))
        return FAIL_FIELD(err, name, "The option %.100s is given twice. Give it once.", name);

    text_buffer all = {0};
    text_printf(&all, "%s%s%s", earlier ? earlier : "", earlier ? "," : "", value);
    json_t *string = all.failed ? NULL : json_string_nocheck(all.bytes);
    text_free(&all);
    return json_put(request->query, name, string, err);
}

typedef struct {
    http_request *request;
    bnnd_status status;
    bnnd_error *err;
} query_walk;

static enum MHD_Result visit_option(void *context, enum MHD_ValueKind kind, const char *name,
                                    const char *value) {
    (void)kind;
    query_walk *walk = context;
    if (name[0])
        walk->status = add_option(walk->request, name, value ? value : "", walk->err);
    return walk->status == BNND_OK ? MHD_YES : MHD_NO;
}

static field_context query_place(http_request *request) {
    return (field_context){.arena = &request->arena, .from_text = true};
}

static bnnd_status read_query(http_request *request, bnnd_error *err) {
    if (!(request->query = arena_keep(&request->arena, json_object())))
        return FAIL_MEMORY(err);

    query_walk walk = {request, BNND_OK, err};
    MHD_get_connection_values(request->connection, MHD_GET_ARGUMENT_KIND, visit_option, &walk);
    TRY(walk.status);

    const field_context place = query_place(request);
    return fields_refuse_unknown(request->route->options, ROUTE_OPTION_TABLES, request->query,
                                 &place, err);
}

bnnd_status request_options(http_request *request, const field_table *table, void *out,
                            bnnd_error *err) {
    const field_context place = query_place(request);
    return fields_read(table, request->query, &place, out, err);
}

/* ---- What the headers say of the body ---- */

static bool takes_bulk(const http_request *request) {
    return !request->route || request->route->bulk;
}

spool_limits request_limits(const http_request *request) {
    const int64_t most = request->max_body_bytes;
    return (spool_limits){takes_bulk(request) ? most : MIN(most, BNND_MAX_JSON_BYTES),
                          request->scratch};
}

bnnd_status request_check_size(const http_request *request, uint64_t size, bnnd_error *err) {
    const uint64_t limit = (uint64_t)request_limits(request).max_bytes;
    if (size <= limit)
        return BNND_OK;

    return FAIL(err, BNND_TOO_LARGE, "too_large", "The body is over the limit of %llu bytes. %s",
                (unsigned long long)limit,
                takes_bulk(request) ? "Send fewer rows or columns."
                                    : "Send tables to /v1/datasets.");
}

uint64_t request_declared_size(const http_request *request) {
    const char *length = request_header(request, "Content-Length");
    return length ? strtoull(length, NULL, 10) : 0;
}

static bool has_header_unlike(const http_request *request, const char *name, const char *usual) {
    const char *value = request_header(request, name);
    return value && strcasecmp(value, usual) != 0;
}

bool request_is_encoded(const http_request *request) {
    return has_header_unlike(request, "Content-Encoding", "identity");
}

static bool is_known_encoding(const char *name) {
    static const char *const known[] = {"gzip", "x-gzip", "deflate", "zstd", "xz"};
    for (int i = 0; i < COUNT_OF(known); i++)
        if (strcasecmp(name, known[i]) == 0)
            return true;
    return false;
}

static enum MHD_Result count_framing(void *count, enum MHD_ValueKind kind, const char *name,
                                     const char *value) {
    (void)kind;
    (void)value;
    *(int *)count +=
        strcasecmp(name, "Content-Length") == 0 || strcasecmp(name, "Transfer-Encoding") == 0;
    return MHD_YES;
}

/* Refuses headers that leave the body's length ambiguous. A proxy in front could read them
 * differently from libmicrohttpd, which would allow request smuggling. */
bnnd_status request_check_framing(const http_request *request, bnnd_error *err) {
    int count = 0;
    MHD_get_connection_values(request->connection, MHD_HEADER_KIND, count_framing, &count);
    if (count <= 1 && !has_header_unlike(request, "Transfer-Encoding", "chunked"))
        return BNND_OK;

    return FAIL(err, BNND_MALFORMED, "malformed_http",
                "The headers leave the body's length in doubt. Send one Content-Length, or else "
                "\"Transfer-Encoding: chunked\".");
}

bnnd_status request_refuse_long_head(bnnd_error *err) {
    return FAIL(err, BNND_TOO_LARGE, "headers_too_large",
                "The address and headers are over the limit of %d bytes, or are too many. Send "
                "data in the body.",
                BNND_MAX_HEADER_BYTES);
}

bnnd_status request_check_head(http_request *request, bnnd_error *err) {
    const char *key = request_header(request, "Idempotency-Key");
    const char *type = request_header(request, "Content-Type");

    if (request->has_nul)
        return FAIL(err, BNND_MALFORMED, "malformed_address",
                    "The address holds %%00, which no name or option can. Take it out.");
    if (request->has_slash)
        return FAIL(err, BNND_NOT_FOUND, "not_found",
                    "The path holds %%2F, and no id or name has a slash. Take it out.");
    if (key && (!key[0] || strlen(key) > BNND_MAX_NAME_BYTES))
        return FAIL(err, BNND_MALFORMED, "malformed_key",
                    "An Idempotency-Key has 1 to %d bytes. A UUID serves well.",
                    BNND_MAX_NAME_BYTES);
    if (type && strncasecmp(type, "multipart/", strlen("multipart/")) == 0)
        return FAIL(err, BNND_MALFORMED, "multipart_body",
                    "The body is a multipart form. Send the file itself: curl --data-binary @FILE "
                    "and not -F, or in Python data= and not files=.");
    if (request_is_encoded(request) &&
        !is_known_encoding(request_header(request, "Content-Encoding")))
        return FAIL(
            err, BNND_MALFORMED, "encoded_body",
            "bnnd cannot unpack that Content-Encoding. Use gzip, deflate, zstd, xz or none.");

    TRY(request_check_size(request, request_declared_size(request), err));
    return read_query(request, err);
}
