/* Builds the OpenAPI document from the routes. Each JSON helper returns NULL if it is given NULL or
 * memory runs out, so only the finished document needs checking. */
#include "server/openapi/document.h"

#include "bnnd/version.h"
#include "server/openapi/shapes.h"

#include <ctype.h>
#include <string.h>

static bool has_method(const http_route *route, const char *method) {
    return strcmp(route->method, method) == 0;
}

/* ---- Requests ---- */

static json_t *parameter(const char *name, const char *place, const char *help, bool required,
                         json_t *schema) {
    return json_pack("{ss ss ss* sb so}", "name", name, "in", place, "description", help,
                     "required", required, "schema", schema);
}

static json_t *text_parameter(const char *name, const char *place, const char *help) {
    return parameter(name, place, help, strcmp(place, "path") == 0,
                     schema_of_field(&(field_spec){.type = FIELD_NAME}, true));
}

static json_t *parameters_of(const http_route *route) {
    json_t *list = json_array();
    if (strstr(route->path, "{id}"))
        list = json_with(list, text_parameter("id", "path", "An id or a name."));
    if (strstr(route->path, "{version}"))
        list = json_with(list, text_parameter("version", "path", "The fit's id."));

    for (int t = 0; t < ROUTE_OPTION_TABLES; t++) {
        const field_spec *field;
        for (int i = 0; (field = field_at(route->options[t], i)); i++)
            list = json_with(list, parameter(field->name, "query", field->help, field->required,
                                             schema_of_field(field, true)));
    }

    const bool creates = route->statuses[0] > 200 && !strchr(route->path, '{');
    if (!creates)
        return list;
    return json_with(list, text_parameter("Idempotency-Key", "header",
                                          "Given again, it finds what the first request made."));
}

static json_t *with_content(json_t *content, const char *media_type, json_t *schema) {
    char bare[64];
    snprintf(bare, sizeof bare, "%.*s", (int)strcspn(media_type, ";"), media_type);
    return json_with_member(content, bare, json_pack("{so}", "schema", schema));
}

static json_t *with_file(json_t *content, const char *media_type) {
    json_t *schema = schema_of_shape(strcmp(media_type, MEDIA_EVENTS) == 0 ? "Event" : "string");
    if (strcmp(media_type, MEDIA_BYTES) == 0)
        schema = json_with_member(schema, "format", json_string("binary"));
    return with_content(content, media_type, schema);
}

/* A route takes a table as its body if it has the options of table_read, such as `delimiter`. */
static bool takes_a_table(const http_route *route) {
    for (int t = 0; t < ROUTE_OPTION_TABLES; t++)
        if (field_find(route->options[t], "delimiter"))
            return true;
    return false;
}

static json_t *body_of(const http_route *route) {
    json_t *content = json_object();
    bool required = route->bulk;
    if (route->body) {
        json_t *schema = schema_of_fields(route->body);
        if (path_is_of_v2(route->path)) /* the protocol lets a client add fields */
            json_object_del(schema, "additionalProperties");
        required = json_array_size(json_object_get(schema, "required")) > 0;
        content = with_content(content, MEDIA_JSON, schema);
    }

    if (takes_a_table(route))
        content = with_content(with_file(content, MEDIA_CSV), MEDIA_JSON, schema_of_shape("Table"));
    if (route->bulk)
        content = with_file(content, MEDIA_BYTES);

    return json_pack("{sb so}", "required", required, "content", content);
}

/* ---- Replies ---- */

static const char *meaning_of(int status) {
    switch (status) {
    case 201:
        return "Made.";
    case 202:
        return "Accepted, and not yet ended.";
    case 204:
        return "Deleted.";
    case 503:
        return "The daemon cannot work.";
    default:
        return "Done.";
    }
}

static json_t *response(const char *meaning, const char *shape, const char *media_type) {
    json_t *content = json_object();
    if (shape)
        content = with_content(content, MEDIA_JSON, schema_of_shape(shape));
    if (media_type)
        content = with_file(content, media_type);
    return json_pack("{ss so}", "description", meaning, "content", content);
}

static json_t *responses_of(const http_route *route) {
    const int usual = has_method(route, "DELETE") ? 204 : 200;
    const int statuses[] = {route->statuses[0] ? route->statuses[0] : usual, route->statuses[1]};
    json_t *all = json_object();
    for (int i = 0; i < COUNT_OF(statuses) && statuses[i]; i++) {
        json_t *one = response(meaning_of(statuses[i]), route->reply, route->media);
        if (route->for_browsers)
            one = json_with_member(
                one, "content",
                with_file(json_incref(json_object_get(one, "content")), MEDIA_HTML));

        char key[16];
        snprintf(key, sizeof key, "%d", statuses[i]);
        all = json_with_member(all, key, one);
    }

    const char *error = path_is_of_v2(route->path) ? "InferenceError" : "ErrorReply";
    all = json_with_member(all, "4XX", response("The request was refused.", error, NULL));
    return json_with_member(all, "5XX", response("The daemon failed.", error, NULL));
}

/* ---- The document ---- */

/* The operationId of a route, such as "post_v1_fits_id_predict". */
static field_path name_of(const char *method, const char *path) {
    field_path name = {""};
    size_t length = 0;
    for (const char *c = method; *c; c++)
        name.text[length++] = (char)tolower((unsigned char)*c);

    for (const char *c = path; *c && length + 2 < sizeof name.text; c++) {
        if (!isalnum((unsigned char)*c))
            continue;
        if (!isalnum((unsigned char)c[-1]))
            name.text[length++] = '_';
        name.text[length++] = *c;
    }
    return name;
}

static const char *tag_of(const char *path) {
    for (int kind = 0; kind < KIND_COUNT; kind++)
        if (strstr(path, resource_kinds[kind].plural) == path + strlen("/v1/") && path[2] == '1')
            return resource_kinds[kind].plural;
    return path_is_of_v2(path) ? "inference protocol" : "status";
}

static json_t *operation_of(const http_route *route) {
    static const char *const access_words[] = {
        [ACCESS_OPEN] = "open", [ACCESS_READ] = "read", [ACCESS_WRITE] = "write"};
    json_t *operation = json_pack(
        "{ss ss s[s] ss so so}", "operationId", name_of(route->method, route->path).text, "summary",
        route->summary, "tags", tag_of(route->path), "x-access", access_words[route_needs(route)],
        "parameters", parameters_of(route), "responses", responses_of(route));

    if (route->body || route->bulk)
        operation = json_with_member(operation, "requestBody", body_of(route));
    if (route_needs(route) != ACCESS_OPEN)
        return operation;
    return json_with_member(operation, "security", json_array());
}

static json_t *paths_of(const route_table *const *routes) {
    json_t *paths = json_object();
    const http_route *route;
    for (int i = 0; (route = route_at(routes, i)); i++) {
        json_t *item = json_incref(json_object_get(paths, route->path));
        item = json_with_member(item ? item : json_object(), name_of(route->method, "").text,
                                operation_of(route));
        paths = json_with_member(paths, route->path, item);
    }
    return paths;
}

json_t *openapi_document(const route_table *const *routes, bool needs_token) {
    json_t *schemas = json_object();
    for (int t = 0; shape_tables[t]; t++)
        for (const named_shape *named = shape_tables[t]; named->name; named++)
            schemas = json_with_member(schemas, named->name, schema_of_named(named));

    /* clang-format off */
    return json_pack("{ss s{ss ss ss} so so s{so s{s{ss ss ss}}}}",
        "openapi", "3.1.0",
        "info",
            "title", "bnnd",
            "version", BNND_VERSION,
            "description", "Fits Bayesian neural networks to tables, and predicts with intervals.",
        "security", needs_token ? json_pack("[{s[]}]", "token") : json_array(),
        "paths", paths_of(routes),
        "components",
            "schemas", schemas,
            "securitySchemes", "token",
                "type", "http",
                "scheme", "bearer",
                "description", "The read-only token serves wherever x-access is not write.");
    /* clang-format on */
}
