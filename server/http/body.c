/* The body of a request: keeps it as it arrives, and gives it to the handler as bytes or JSON. */
#include "server/http/exchange.h"

#include "server/tables/unpack.h"

#include <unistd.h>

enum { MEMORY_BODY_BYTES = 1 << 20, DISKLESS_BODY_BYTES = 64 << 20 };

static const char SPOOL[] = "the request's body";

/* Appends to the temporary file. The first call creates it, and moves there what was in memory. */
static bnnd_status spool(incoming_body *body, const char *bytes, size_t size, const char *scratch,
                         bnnd_error *err) {
    if (body->spool < 0) {
        TRY(file_open_temporary(scratch, SPOOL, &body->spool, err));
        TRY(file_write(body->spool, body->memory.bytes, body->memory.size, SPOOL, err));
        text_free(&body->memory);
    }
    return file_write(body->spool, bytes, size, SPOOL, err);
}

/* Stops spooling, and reads the first `size` bytes back into memory unless they are still there. */
static bnnd_status unspool(incoming_body *body, size_t size, bnnd_error *err) {
    if (body->memory.size < size) {
        TRY(file_map_open(body->spool, SPOOL, &body->mapped, err));
        text_bytes(&body->memory, body->mapped.bytes, size);
        file_unmap(&body->mapped);
    }

    if (body->spool >= 0)
        close(body->spool);
    body->spool = -1;
    return BNND_OK;
}

/* A table that is sent to an existing fit (the path has an {id}) will not be stored, so a full disk
 * need not stop it: up to DISKLESS_BODY_BYTES, it falls back to memory. */
bnnd_status request_add_body(http_request *request, const char *bytes, size_t size,
                             bnnd_error *err) {
    incoming_body *body = &request->body;
    TRY(request_check_size(request, body->size, err));

    const int64_t room = memory_room(&request->memory, (int64_t)body->size);
    const bool may_use_memory =
        request->ref && body->size <= DISKLESS_BODY_BYTES && 2 * (int64_t)body->size <= room;
    const bool fell_back_to_memory = body->memory.size > MEMORY_BODY_BYTES;
    if (body->size > MEMORY_BODY_BYTES && !(may_use_memory && fell_back_to_memory)) {
        const bnnd_status status = spool(body, bytes, size, request->scratch, err);
        if (status != BNND_NO_DISK || !may_use_memory)
            return status;
        TRY(unspool(body, body->size - size, err));
    }

    text_bytes(&body->memory, bytes, size);
    return text_check(&body->memory, err);
}

bnnd_status request_end_body(http_request *request, bnnd_error *err) {
    incoming_body *body = &request->body;
    if (body->spool >= 0)
        TRY(file_map_open(body->spool, SPOOL, &body->mapped, err));
    const http_body sent = request_body(request);
    if (sent.size == 0 || !request_is_encoded(request))
        return BNND_OK;

    body->unpacking.limits = request_limits(request);
    return unpack_compressed((span){sent.bytes, sent.bytes + sent.size}, &body->unpacking,
                             &body->unpacked, err);
}

void request_free_body(http_request *request) {
    spool_clear(&request->body.unpacking);
    text_free(&request->body.memory);
    file_unmap(&request->body.mapped);
    if (request->body.spool >= 0)
        close(request->body.spool);
}

http_body request_body(const http_request *request) {
    const incoming_body *body = &request->body;
    if (body->unpacked.at)
        return (http_body){body->unpacked.at, span_size(body->unpacked)};
    if (body->spool >= 0)
        return (http_body){body->mapped.bytes, body->mapped.size};
    return (http_body){body->memory.bytes ? body->memory.bytes : "", body->memory.size};
}

static bnnd_status parse_body(http_request *request, bnnd_error *err) {
    const http_body body = request_body(request);
    json_t *value = NULL;
    if (body.size > 0)
        TRY(json_parse(body.bytes, body.size, &value, err));

    value = arena_keep(&request->arena, value ? value : json_object());
    if (!value)
        return FAIL_MEMORY(err);

    if (!json_is_object(value))
        return field_refuse(value, &(field_context){0}, "an object", err);
    request->json = value;
    return BNND_OK;
}

bnnd_status request_json(http_request *request, json_t **out, bnnd_error *err) {
    if (!request->json)
        TRY(parse_body(request, err));
    *out = request->json;
    return BNND_OK;
}

bnnd_status request_fields(http_request *request, void *out, bnnd_error *err) {
    json_t *object;
    TRY(request_json(request, &object, err));
    return fields_parse(request->route->body, object, &(field_context){.arena = &request->arena},
                        out, err);
}
