/* The Open Inference Protocol (KServe v2, REST), with its binary tensor extension. Its "model" is
 * a fit, by id or name, and that model's one version is the fit's id. */
#include "bnnd/version.h"
#include "bnnd/words.h"
#include "server/api/kserve_outputs.h"
#include "server/api/routes.h"

#include <string.h>

static const char JSON_LENGTH_HEADER[] = "Inference-Header-Content-Length";

/* ---- The server ---- */

static bnnd_status describe_server(api_server *server, http_request *request, bnnd_error *err) {
    (void)server;
    return reply_json(request, 200,
                      json_pack("{ss ss s[s]}", "name", "bnnd", "version", BNND_VERSION,
                                "extensions", "binary_tensor_data"),
                      err);
}

/* Only a restart brings a lost device back, so such a daemon is neither live nor ready. */
static bnnd_status health(api_server *server, http_request *request, bnnd_error *err) {
    bnnd_error device_error;
    if (bnnd_devices_alive(server->devices, &device_error) != BNND_OK)
        return reply_error(request, 503, &device_error, err);
    return reply_json(request, 200, json_pack("{sb}", request_route(request)->data, true), err);
}

/* ---- Metadata ---- */

static tensor_type type_of_feature(const bnnd_feature *feature) {
    if (feature->type == BNND_COLUMN_CATEGORY)
        return type_of_levels(&feature->levels);
    return feature->type == BNND_COLUMN_NUMBER ? TENSOR_FP64 : TENSOR_BYTES;
}

static json_t *tensor_metadata(const output_tensor *tensor) {
    json_t *shape = json_array();
    for (int i = 0; i < tensor->rank; i++)
        shape = json_with(shape, json_integer(tensor->shape[i]));
    return json_pack("{so ss so}", "name", json_of_string(tensor->name), "datatype",
                     tensor_type_names[tensor->type], "shape", shape);
}

static json_t *with_input(json_t *inputs, bnnd_feature column) {
    const output_tensor input = {
        .name = column.name, .type = type_of_feature(&column), .rank = 1, .shape = {-1}};
    return json_with(inputs, tensor_metadata(&input));
}

static bnnd_status describe_fit(http_request *request, fit_query *query, bnnd_error *err) {
    output_list list;
    TRY(list_outputs(query, request_arena(request), &list, err));

    json_t *inputs = json_array(), *outputs = json_array();
    const bnnd_encoding *encoding = &query->fit->encoding;
    bool has_offset = encoding->offset;
    for (int i = 0; i < encoding->feature_count; i++) {
        inputs = with_input(inputs, encoding->features[i]);
        has_offset = has_offset && strcmp(encoding->features[i].name, encoding->offset) != 0;
    }
    if (has_offset)
        inputs = with_input(inputs, (bnnd_feature){encoding->offset, .type = BNND_COLUMN_NUMBER});

    if (encoding->time.name)
        inputs =
            with_input(inputs, (bnnd_feature){encoding->time.name, .type = encoding->time.type});
    if (encoding->time.series)
        inputs =
            with_input(inputs, (bnnd_feature){encoding->time.series, .type = BNND_COLUMN_TEXT});

    for (int i = 0; i < list.count; i++)
        outputs = json_with(outputs, tensor_metadata(&list.items[i]));
    return reply_json(request, 200,
                      json_pack("{so s[s] ss so so}", "name", json_of_string(request_ref(request)),
                                "versions", query->id.text, "platform", "bnnd", "inputs", inputs,
                                "outputs", outputs),
                      err);
}

static bnnd_status say_ready(http_request *request, fit_query *query, bnnd_error *err) {
    (void)query;
    return reply_json(
        request, 200,
        json_pack("{so sb}", "name", json_of_string(request_ref(request)), "ready", true), err);
}

/* ---- Inference ---- */

typedef struct {
    const char *id;
    json_t *inputs, *outputs, *parameters;
} inference;

static const field_spec inference_rows[] = {
    {"id", FIELD_TEXT, offsetof(inference, id), .help = "Given back in the reply."},
    {"inputs", FIELD_JSON, offsetof(inference, inputs), .required = true, .shape = "Tensor[]",
     .help = "Send a tensor for each feature, or a lone one of shape [rows, features]."},
    {"outputs", FIELD_JSON, offsetof(inference, outputs), .shape = "RequestedOutput[]",
     .help = "Those to give; by default all."},
    {"parameters", FIELD_JSON, offsetof(inference, parameters), .shape = "object",
     .help = "level, conformal, condition and device as for predict; binary_data_output; "
             "content_type."},
};
static const field_table inference_fields = {inference_rows, COUNT_OF(inference_rows)};

/* Parses the body's JSON into `out`, and points `binary` at the bytes after it. Clients and
 * gateways add fields and parameters of their own, so unknown ones are ignored. */
static bnnd_status read_inference(http_request *request, fit_query *query, inference *out,
                                  tensor_bytes *binary, bnnd_error *err) {
    const http_body body = request_body(request);
    const char *declared = request_header(request, JSON_LENGTH_HEADER);
    const size_t length = declared ? MIN(strtoull(declared, NULL, 10), body.size) : body.size;
    *binary = (tensor_bytes){body.bytes + length, body.size - length};

    memory_arena *arena = request_arena(request);
    json_t *object;
    TRY(tensors_parse_json((tensor_bytes){body.bytes, length}, &object, err));
    if (!arena_keep(arena, object))
        return FAIL_MEMORY(err);
    if (!json_is_object(object))
        return field_refuse(object, &(field_context){0}, "an object", err);
    TRY(fields_read(&inference_fields, object, &(field_context){.arena = arena}, out, err));

    if (out->outputs && !json_is_array(out->outputs))
        return field_refuse(out->outputs, &(field_context){.path = "outputs"}, "a list", err);
    const field_context place = {.path = "parameters", .arena = arena};
    if (out->parameters && !json_is_object(out->parameters))
        return field_refuse(out->parameters, &place, "an object", err);
    return fields_read(&evaluate_option_fields, out->parameters, &place, &query->options, err);
}

static bnnd_status find_output(const output_list *list, const json_t *wanted, output_tensor **out,
                               bnnd_error *err) {
    const char *name = json_string_value(json_object_get(wanted, "name"));
    bnnd_nearest nearest = {.wanted = name ? name : ""};
    for (*out = list->items; *out < list->items + list->count; ++*out) {
        if (strcmp((*out)->name, nearest.wanted) == 0)
            return BNND_OK;
        bnnd_nearest_offer(&nearest, (*out)->name);
    }
    return FAIL_FIELD(err, "outputs", "There is no output \"%.200s\". Did you mean \"%.200s\"?",
                      nearest.wanted, nearest.best);
}

/* Each output is given once at most, which keeps the reply within the limit on its size. */
static bnnd_status write_outputs(const inference *asked, const output_list *list, text_buffer *json,
                                 text_buffer *binary, bnnd_error *err) {
    const int named = (int)json_array_size(asked->outputs);
    for (int i = 0; i < (named ? named : list->count); i++) {
        const json_t *wanted = json_array_get(asked->outputs, i);
        output_tensor *tensor = list->items;
        if (wanted)
            TRY(find_output(list, wanted, &tensor, err));
        else
            tensor += i;

        if (tensor->is_written)
            continue;
        tensor->is_written = true;

        const json_t *as_bytes =
            json_object_get(json_object_get(wanted, "parameters"), "binary_data");
        if (!as_bytes)
            as_bytes = json_object_get(asked->parameters, "binary_data_output");
        text_add(json, i ? "," : "");
        tensor_write(tensor, json, json_is_true(as_bytes) ? binary : NULL);
    }
    return text_check(binary, err);
}

/* Writes the reply up to the start of its list of outputs. The protocol does not allow a parameter
 * to be a list, so the warnings are joined as the lines of one string. */
static void write_opening(const fit_query *query, const char *id, text_buffer *json) {
    text_buffer warnings = {0};
    text_add(&warnings, "");
    for (int i = 0; i < query->warnings.count; i++)
        text_printf(&warnings, "%s%s: %s", i ? "\n" : "", query->warnings.items[i].code,
                    query->warnings.items[i].message);

    const char *verdict = json_string_value(fit_query_verdict(query));
    json_t *opening = json_pack(
        "{so ss ss* s{sf ss* so}}", "model_name", json_of_string(request_ref(query->request)),
        "model_version", query->id.text, "id", id, "parameters", "level", query->answer.level,
        "verdict", verdict, "warnings", warnings.failed ? NULL : json_of_string(warnings.bytes));

    text_json(json, opening);
    if (!json->failed)
        json->size--; /* drops the closing brace, to add one more member */
    text_add(json, ",\"outputs\":[");
    json_decref(opening);
    text_free(&warnings);
}

/* MLServer's pandas codec marks its requests so, and can decode only outputs of one length. A
 * request that names its outputs gets just those. */
static bool wants_frame(const inference *asked) {
    return strcmp(json_string_member(asked->parameters, "content_type"), "pd") == 0 &&
           json_array_size(asked->outputs) == 0;
}

static bnnd_status reply_outputs(http_request *request, const fit_query *query,
                                 const inference *asked, bnnd_error *err) {
    enum { PIECE_BYTES = 1 << 16 };
    output_list list;
    TRY(list_outputs(query, request_arena(request), &list, err));
    if (wants_frame(asked))
        TRY(split_into_columns(&list, request_arena(request), err));

    text_buffer text = reply_buffer(request), binary = {0};
    write_opening(query, asked->id, &text);
    const bnnd_status status = write_outputs(asked, &list, &text, &binary, err);
    text_add(&text, "]}");

    const bool has_bytes = binary.size > 0;
    char length[24];
    snprintf(length, sizeof length, "%zu", reply_buffer_length(&text));
    for (size_t at = 0; at < binary.size; at += PIECE_BYTES)
        text_bytes(&text, binary.bytes + at, MIN(binary.size - at, PIECE_BYTES));
    text_free(&binary);

    if (status != BNND_OK) {
        text_free(&text);
        return status;
    }
    TRY(reply_text(request, 200, has_bytes ? MEDIA_BYTES : MEDIA_JSON, &text, err));
    if (has_bytes)
        reply_header(request, JSON_LENGTH_HEADER, length);
    return BNND_OK;
}

static bnnd_status infer(http_request *request, fit_query *query, bnnd_error *err) {
    inference asked = {0};
    tensor_bytes binary;
    TRY(read_inference(request, query, &asked, &binary, err));

    text_buffer table = {0};
    bnnd_status status = tensors_to_table(asked.inputs, binary, &query->fit->encoding,
                                          request_arena(request), &table, err);
    if (status == BNND_OK)
        status = fit_query_table(query, (http_body){table.bytes, table.size}, (table_options){0},
                                 TO_PREDICT, err);
    text_free(&table);
    return status == BNND_OK ? reply_outputs(request, query, &asked, err) : status;
}

/* ---- Routes ---- */

typedef struct {
    bnnd_status (*serve)(http_request *request, fit_query *query, bnnd_error *err);
} fit_route;

static bnnd_status with_fit(api_server *server, http_request *request, bnnd_error *err) {
    const fit_route *route = request_route(request)->data;
    const char *version = request_version(request);
    fit_query query;
    bnnd_status status = fit_query_open(server, request, &query, err);

    if (status == BNND_OK && version && strcmp(version, query.id.text) != 0)
        status = FAIL(err, BNND_NOT_FOUND, "not_found",
                      "The one version of \"%.200s\" is now %s. Ask for that, or for no version.",
                      request_ref(request), query.id.text);
    if (status == BNND_OK)
        status = route->serve(request, &query, err);
    fit_query_close(&query);
    return status;
}

static const fit_route describing = {describe_fit}, probing = {say_ready}, inferring = {infer};

/* clang-format off */
#define FIT_ROUTES(model) \
    {"GET", model, with_fit, "Lists a fit's input and output tensors.", \
     .reply = "ModelMetadata", .data = &describing}, \
    {"GET", model "/ready", with_fit, "Tells whether a fit can predict.", \
     .reply = "ModelReady", .data = &probing}, \
    {"POST", model "/infer", with_fit, "Predicts from tensors.", .body = &inference_fields, \
     .access = ACCESS_READ, .reply = "Inference", .media = MEDIA_BYTES, .data = &inferring}
/* clang-format on */

static const http_route rows[] = {
    {"GET", "/v2", describe_server, "Names the server and its extensions.",
     .reply = "ServerMetadata"},
    {"GET", "/v2/health/live", health, "Tells whether the daemon is alive.", .access = ACCESS_OPEN,
     .reply = "boolean{}", .data = "live"},
    {"GET", "/v2/health/ready", health, "Tells whether the daemon can predict.",
     .access = ACCESS_OPEN, .reply = "boolean{}", .data = "ready"},
    FIT_ROUTES("/v2/models/{id}"),
    FIT_ROUTES("/v2/models/{id}/versions/{version}"),
};
const route_table inference_routes = {rows, COUNT_OF(rows)};
