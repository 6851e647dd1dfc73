/* Builds and sends replies. A reply is not sent until the handler has returned, so a later failure
 * in the handler can still replace it with an error. */
#include "server/http/exchange.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int http_status(bnnd_status status) {
    static const int codes[] = {
        [BNND_MALFORMED] = 400,          [BNND_NOT_FOUND] = 404,   [BNND_CONFLICT] = 409,
        [BNND_DEVICE_UNAVAILABLE] = 409, [BNND_DEVICE_FULL] = 409, [BNND_DEVICE_LOST] = 409,
        [BNND_TOO_LARGE] = 413,          [BNND_INVALID] = 422,     [BNND_NO_MEMORY] = 503,
        [BNND_DEVICE_FAILED] = 503,      [BNND_NO_DISK] = 507,
    };
    return (int)status < COUNT_OF(codes) && codes[status] ? codes[status] : 500;
}

void reply_header(http_request *request, const char *name, const char *value) {
    memory_arena *arena = &request->arena;
    added_header *header = arena_alloc(arena, sizeof *header);
    if (!header)
        return;

    *header = (added_header){request->reply.headers, arena_string(arena, name),
                             arena_string(arena, value)};
    if (header->name && header->value)
        request->reply.headers = header;
}

/* Makes `response` the request's reply, in place of any earlier one. NULL means lack of memory. */
static bnnd_status prepare(http_request *request, int status, const char *media_type,
                           struct MHD_Response *response, bnnd_error *err) {
    outgoing_reply *reply = &request->reply;
    if (reply->response)
        MHD_destroy_response(reply->response);
    reply->response = response;
    reply->status = status;

    if (!response)
        return FAIL_MEMORY(err);
    if (media_type && !MHD_add_response_header(response, "Content-Type", media_type))
        return FAIL_MEMORY(err);
    return BNND_OK;
}

/* ---- Large replies ---- */

enum { MEMORY_REPLY_BYTES = 1 << 20, BLOCK_BYTES = 1 << 16 };

static bnnd_status add_to_spool(http_request *request, const char *bytes, size_t size,
                                bnnd_error *err) {
    outgoing_reply *reply = &request->reply;
    if (!reply->has_spool)
        TRY(file_open_temporary(request->scratch, "a reply", &reply->spool, err));
    reply->has_spool = true;
    TRY(file_write(reply->spool, bytes, size, "a reply", err));
    reply->spooled += size;
    return BNND_OK;
}

/* If the disk is full, the rest of the reply stays in memory. */
static void drain_to_spool(text_buffer *text) {
    if (text->size < MEMORY_REPLY_BYTES)
        return;

    const size_t size = text->size - 1;
    if (add_to_spool(text->sink, text->bytes, size, &(bnnd_error){0}) != BNND_OK) {
        text->drain = NULL;
        return;
    }
    memmove(text->bytes, text->bytes + size, 2); /* the last byte and the NUL */
    text->size = 1;
}

text_buffer reply_buffer(http_request *request) {
    return (text_buffer){.drain = drain_to_spool, .sink = request};
}

size_t reply_buffer_length(const text_buffer *text) {
    return ((const http_request *)text->sink)->reply.spooled + text->size;
}

static ssize_t read_spooled(void *context, uint64_t position, char *out, size_t room) {
    const outgoing_reply *reply = context;
    if (position < reply->spooled) {
        const ssize_t size =
            pread(reply->spool, out, MIN(room, reply->spooled - position), (off_t)position);
        return size > 0 ? size : MHD_CONTENT_READER_END_WITH_ERROR;
    }

    const size_t at = position - reply->spooled, size = MIN(room, reply->piece.size - at);
    memcpy(out, reply->piece.bytes + at, size);
    return (ssize_t)size;
}

static struct MHD_Response *spooled_response(outgoing_reply *reply, text_buffer *end) {
    reply->piece = *end;
    *end = (text_buffer){0};
    return MHD_create_response_from_callback(reply->spooled + reply->piece.size, BLOCK_BYTES,
                                             read_spooled, reply, NULL);
}

/* ---- Replies that are whole when the handler returns ---- */

bnnd_status reply_text(http_request *request, int status, const char *media_type, text_buffer *text,
                       bnnd_error *err) {
    if (text->sink && request->reply.spooled > 0 && !text->failed)
        return prepare(request, status, media_type, spooled_response(&request->reply, text), err);

    struct MHD_Response *response =
        text->failed
            ? NULL
            : MHD_create_response_from_buffer_with_free_callback(text->size, text->bytes, free);
    if (response)
        text->bytes = NULL;
    text_free(text);
    return prepare(request, status, media_type, response, err);
}

bnnd_status reply_text_if_ok(http_request *request, bnnd_status status, const char *media_type,
                             text_buffer *text, bnnd_error *err) {
    if (status == BNND_OK)
        return reply_text(request, 200, media_type, text, err);
    text_free(text);
    return status;
}

bnnd_status reply_json(http_request *request, int status, json_t *value, bnnd_error *err) {
    text_buffer text = {0};
    text_json(&text, value);
    text_add(&text, "\n");
    json_decref(value);
    return reply_text(request, status, MEDIA_JSON, &text, err);
}

json_t *reply_error_body(const http_request *request, const bnnd_error *error) {
    if (!path_is_of_v2(request->path))
        return json_pack("{so}", "error", json_of_error(error));
    return json_pack("{so ss}", "error", json_of_string(error->message), "code",
                     error->code ? error->code : "internal");
}

bnnd_status reply_error(http_request *request, int status, const bnnd_error *error,
                        bnnd_error *err) {
    request->reply.error_code = error->code;
    return reply_json(request, status, reply_error_body(request, error), err);
}

void reply_refusal(http_request *request, int status, const bnnd_error *error) {
    reply_error(request, status, error, &(bnnd_error){0});
}

void reply_failure(http_request *request, const bnnd_error *error) {
    const int status = http_status(error->status);
    if (status >= 500)
        request->reply.fault = arena_string(&request->arena, error->message);
    reply_refusal(request, status, error);
}

bnnd_status reply_file(http_request *request, const char *media_type, const char *path,
                       bnnd_error *err) {
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return file_failure("read", path, err);

    struct stat info;
    struct MHD_Response *response =
        fstat(fd, &info) == 0 ? MHD_create_response_from_fd64((uint64_t)info.st_size, fd) : NULL;
    if (!response)
        close(fd);
    return prepare(request, 200, media_type, response, err);
}

/* ---- Streams ---- */

/* Asks the source for its next piece. Returns false if the connection should be cut. */
static bool fetch_piece(http_request *request) {
    outgoing_reply *reply = &request->reply;
    reply->piece.size = reply->sent = 0;

    bnnd_error err;
    memory_enter(&request->memory);
    const bnnd_status status =
        reply->source.next(reply->source.context, &reply->piece, &reply->done, &err);
    memory_enter(NULL);

    if (status != BNND_OK || text_check(&reply->piece, &err) != BNND_OK) {
        reply->error_code = err.code;
        reply->fault = arena_string(&request->arena, err.message);
        return false;
    }
    return reply->piece.size > 0 || reply->done || !request_abandoned(request);
}

static ssize_t read_stream(void *context, uint64_t position, char *out, size_t room) {
    (void)position;
    http_request *request = context;
    outgoing_reply *reply = &request->reply;
    while (reply->sent == reply->piece.size) {
        if (reply->done)
            return MHD_CONTENT_READER_END_OF_STREAM;
        if (!fetch_piece(request))
            return MHD_CONTENT_READER_END_WITH_ERROR;
    }

    const size_t size = MIN(room, reply->piece.size - reply->sent);
    memcpy(out, reply->piece.bytes + reply->sent, size);
    reply->sent += size;
    return (ssize_t)size;
}

bnnd_status reply_stream(http_request *request, const char *media_type, reply_source source,
                         bnnd_error *err) {
    request->reply.source = source;
    if (strcmp(media_type, MEDIA_EVENTS) == 0)
        reply_header(request, "X-Accel-Buffering", "no"); /* or nginx holds the events back */
    return prepare(request, 200, media_type,
                   MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, read_stream,
                                                     request, NULL),
                   err);
}

/* ---- Sending ---- */

enum MHD_Result reply_send(http_request *request) {
    const outgoing_reply *reply = &request->reply;
    if (!reply->response)
        return MHD_NO;

    /* Replies hold users' text, which a browser must never interpret as HTML. */
    MHD_add_response_header(reply->response, "X-Content-Type-Options", "nosniff");
    for (const added_header *header = reply->headers; header; header = header->next)
        MHD_add_response_header(reply->response, header->name, header->value);
    return MHD_queue_response(request->connection, (unsigned)reply->status, reply->response);
}

void reply_free(outgoing_reply *reply) {
    if (reply->response)
        MHD_destroy_response(reply->response);
    if (reply->source.close)
        reply->source.close(reply->source.context);
    if (reply->has_spool)
        close(reply->spool);
    text_free(&reply->piece);
}
