/* Reads JSON as a stream of tokens. Jansson's tree would take many times the size of the text. */
#ifndef BNND_SERVER_TABLES_JSON_TOKENS_H
#define BNND_SERVER_TABLES_JSON_TOKENS_H

#include "server/base/text.h"
#include "server/tables/span.h"

typedef struct {
    const char *start;
    span rest;
    text_buffer *unescaped; /* holds the last string that had escapes */
} json_stream;

/* Skips white space and returns the next character without consuming it, or NUL at the end. */
static inline char json_peek(json_stream *json) {
    span *rest = &json->rest;
    while (rest->at < rest->end && (unsigned char)*rest->at <= ' ')
        rest->at++;
    return rest->at < rest->end ? *rest->at : '\0';
}

static inline bool json_accept(json_stream *json, char c) {
    if (json_peek(json) != c)
        return false;
    json->rest.at++;
    return true;
}

/* The error for text that is not what was `expected`. */
bnnd_status json_malformed(json_stream *json, const char *expected, bnnd_error *err);

/* A string is valid until the next is read. A key is a string and its colon. */
bnnd_status json_read_string(json_stream *json, span *out, bnnd_error *err);
bnnd_status json_read_key(json_stream *json, span *out, bnnd_error *err);

/* Steps to item `index` of a list or object; `more` is false once `closer` has ended it. */
bnnd_status json_next_item(json_stream *json, int64_t index, char closer, bool *more,
                           bnnd_error *err);

/* Skips a value. A list or an object is skipped by counting brackets, and is not checked. */
bnnd_status json_skip_value(json_stream *json, bnnd_error *err);

#endif
