/* See server/tables/json_tokens.h. Nothing here recurses. */
#include "server/tables/json_tokens.h"

#include "server/json/json_load.h"

#include <inttypes.h>

bnnd_status json_malformed(json_stream *json, const char *expected, bnnd_error *err) {
    const bool ended = json_peek(json) == '\0';
    int64_t line = 1;
    for (const char *at = json->start; at < json->rest.at; at++)
        line += *at == '\n';
    if (span_starts(json->rest, "//") || span_starts(json->rest, "/*") ||
        span_starts(json->rest, "#"))
        return FAIL_CELL(err, BNND_MALFORMED, "malformed_json", NULL, line,
                         "The table is not valid JSON: line %" PRId64 " has a comment. Remove it.",
                         line);
    return FAIL_CELL(err, BNND_MALFORMED, "malformed_json", NULL, line,
                     "The table is not valid JSON: line %" PRId64 " needs %s %s%.*s", line,
                     expected, ended ? "where it ends." : "before: ", SPAN_SHOWN(json->rest));
}

/* Has Jansson decode a string that contains escapes, which is rare. `quoted` includes the
 * quotes. */
static bnnd_status unescape(json_stream *json, span quoted, span *out, bnnd_error *err) {
    json_error_t error;
    json_t *string;
    TRY(json_load_text(quoted.at, span_size(quoted), 0, &string, &error, err));
    if (!string)
        return json_malformed(json, "a string with valid escapes, and no \\u0000,", err);

    json->unescaped->size = 0;
    text_bytes(json->unescaped, json_string_value(string), json_string_length(string));
    json_decref(string);
    TRY(text_check(json->unescaped, err));
    *out = (span){json->unescaped->bytes, json->unescaped->bytes + json->unescaped->size};
    return BNND_OK;
}

bnnd_status json_read_string(json_stream *json, span *out, bnnd_error *err) {
    if (json_peek(json) != '"')
        return json_malformed(json, "a name in double quotes", err);
    const char *at = json->rest.at + 1;
    bool escapes = false;

    for (; at < json->rest.end && *at != '"'; at++) {
        if (*at == '\\' && at + 1 < json->rest.end) {
            escapes = true;
            at++;
        }
    }
    if (at == json->rest.end)
        return json_malformed(json, "a string that is closed", err);

    *out = (span){json->rest.at + 1, at};
    if (escapes)
        TRY(unescape(json, (span){json->rest.at, at + 1}, out, err));
    json->rest.at = at + 1;
    return BNND_OK;
}

bnnd_status json_read_key(json_stream *json, span *out, bnnd_error *err) {
    TRY(json_read_string(json, out, err));
    return json_accept(json, ':') ? BNND_OK : json_malformed(json, "a colon", err);
}

bnnd_status json_next_item(json_stream *json, int64_t index, char closer, bool *more,
                           bnnd_error *err) {
    *more = !json_accept(json, closer);
    if (!*more || index == 0 || json_accept(json, ','))
        return BNND_OK;
    return json_malformed(json, closer == ']' ? "a comma or ]" : "a comma or }", err);
}

bnnd_status json_skip_value(json_stream *json, bnnd_error *err) {
    span *rest = &json->rest;
    int64_t depth = 0;
    do {
        const char c = json_peek(json);
        if (c == '\0' || (depth == 0 && strchr(",]}", c)))
            return json_malformed(json, depth ? "a closing bracket" : "a value", err);
        if (c == '"') {
            TRY(json_read_string(json, &(span){0}, err));
            continue;
        }

        depth += (c == '[' || c == '{') - (c == ']' || c == '}');
        rest->at++;
        while (!strchr("[]{}", c) && rest->at < rest->end && !strchr("[]{},\"", *rest->at))
            rest->at++;
    } while (depth > 0);
    return BNND_OK;
}
