/* Looks over the outermost object, whose keys and kinds of value give the form away. */
#include "server/tables/json_form.h"

typedef struct {
    int64_t members, lists, objects;
    bool is_wrapper; /* it has "rows" or "columns", or some other list of objects */
    const char *data, *names;
    bool has_schema;
} object_outline;

static bool is_list_of_objects(json_stream json) {
    return json_accept(&json, '[') && json_peek(&json) == '{';
}

static bnnd_status outline_object(json_stream *json, object_outline *out, bnnd_error *err) {
    json_accept(json, '{');
    for (;; out->members++) {
        bool more;
        TRY(json_next_item(json, out->members, '}', &more, err));
        if (!more)
            return BNND_OK;

        span key;
        TRY(json_read_key(json, &key, err));
        const char opener = json_peek(json);
        const bool has_objects = is_list_of_objects(*json);
        out->lists += opener == '[';
        out->objects += opener == '{';
        out->is_wrapper |= has_objects || ((span_is(key, "rows") || span_is(key, "columns")) &&
                                           (opener == '[' || opener == '{' || out->members == 0));
        out->has_schema |= span_is(key, "schema") && opener == '{';
        if (span_is(key, "columns") && opener == '[')
            out->names = json->rest.at;
        if (span_is(key, "data") && opener == '[')
            out->data = json->rest.at;
        TRY(json_skip_value(json, err));
    }
}

static bool is_whole_number(span key) {
    while (key.at < key.end && is_digit(*key.at))
        key.at++;
    return key.at == key.end;
}

/* An object of objects holds columns, as pandas writes by default, unless its first member looks
 * like a row: it is numbered, or mixes strings and numbers, or has what a fit reads. */
static bnnd_status orient(json_stream json, const table_settings *settings, json_form *out,
                          bnnd_error *err) {
    span key;
    json_accept(&json, '{');
    TRY(json_read_key(&json, &key, err));
    const bool is_numbered = is_whole_number(key), is_read = fit_reads_column(settings, key);

    bool has_numbered = false, has_read = false, has_strings = false, has_numbers = false;
    json_accept(&json, '{');
    for (int index = 0; index < 64; index++) {
        bool more;
        TRY(json_next_item(&json, index, '}', &more, err));
        if (!more)
            break;
        TRY(json_read_key(&json, &key, err));
        has_numbered |= is_whole_number(key);
        has_read |= fit_reads_column(settings, key);
        has_strings |= json_peek(&json) == '"';
        has_numbers |= is_digit(json_peek(&json)) || json_peek(&json) == '-';
        TRY(json_skip_value(&json, err));
    }

    const bool is_row =
        !has_numbered && !is_read && (is_numbered || has_read || (has_strings && has_numbers));
    out->kind = is_row ? FORM_LABELLED_ROWS : FORM_COLUMNS;
    out->is_guessed = !is_row && !has_numbered && !is_read;
    return BNND_OK;
}

/* Whether the text opens as the usual forms do, so that it need not be read twice. */
static bool opens_as_wrapper(json_stream json) {
    json_accept(&json, '{');
    json_peek(&json);
    if (span_take(&json.rest, "\"rows\""))
        return json_accept(&json, ':') && json_peek(&json) == '[';
    return span_take(&json.rest, "\"columns\"") && json_accept(&json, ':') &&
           json_peek(&json) == '{';
}

bnnd_status find_json_form(json_stream json, const table_settings *settings, json_form *out,
                           bnnd_error *err) {
    const char opener = json_peek(&json);
    *out = (json_form){.kind = opener == '[' ? FORM_ROWS : FORM_WRAPPED, .table = json.rest.at};
    if (opener != '[' && opener != '{')
        return json_malformed(&json, "a list or an object", err);
    if (opener == '[' || opens_as_wrapper(json))
        return BNND_OK;

    json_stream after = json, data = json;
    object_outline outline = {0};
    TRY(outline_object(&after, &outline, err));
    if (json_peek(&after) == '{') {
        out->kind = FORM_LINES;
        return BNND_OK;
    }
    if (json_peek(&after) != '\0')
        return json_malformed(&after, "the end of the text", err);

    data.rest.at = outline.data;
    if (outline.data && (outline.names || outline.has_schema || is_list_of_objects(data)))
        *out = (json_form){FORM_ROWS, outline.data, outline.names, .is_nested = true,
                           .has_schema = outline.has_schema};
    else if (outline.is_wrapper || outline.members == 0)
        out->kind = FORM_WRAPPED;
    else if (outline.objects == outline.members)
        return orient(json, settings, out, err);
    else
        out->kind = outline.lists == outline.members ? FORM_COLUMNS : FORM_LINES;
    return BNND_OK;
}
