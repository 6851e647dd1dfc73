/* What the daemon says of itself: its health, its devices, its limits, and its routes. */
#include "bnnd/version.h"
#include "server/api/routes.h"
#include "server/api/server.h"
#include "server/openapi/document.h"

/* ---- Health ---- */

static bnnd_status health(api_server *server, http_request *request, bnnd_error *err) {
    bnnd_error device_error;
    const bool healthy = bnnd_devices_alive(server->devices, &device_error) == BNND_OK;
    json_t *body = json_pack("{ss ss ss}", "status", healthy ? "ok" : "unhealthy", "version",
                             BNND_VERSION, "device", bnnd_device_describe(server->device).id);
    if (!healthy)
        body = json_with_member(body, "error", json_of_error(&device_error));
    return reply_json(request, healthy ? 200 : 503, body, err);
}

/* ---- Devices ---- */

static json_t *string_or_null(const char *string) {
    return json_of_string(string[0] ? string : NULL);
}

static json_t *device_json(const bnnd_device_info *info) {
    return json_pack("{ss so sb so sI sI sb sb si so so}", "id", info->id, "name",
                     json_of_string(info->name), "available", info->available, "reason",
                     string_or_null(info->reason), "memory_bytes", (json_int_t)info->memory_bytes,
                     "allocated_bytes", (json_int_t)info->allocated_bytes, "lost", info->lost,
                     "gpu", info->is_gpu, "units", info->units, "simd", string_or_null(info->simd),
                     "blas", string_or_null(info->blas));
}

static bnnd_status devices(api_server *server, http_request *request, bnnd_error *err) {
    bnnd_device_info infos[LISTED_DEVICES];
    const int count = bnnd_devices_list(server->devices, infos, LISTED_DEVICES);
    json_t *items = json_array();
    for (int i = 0; i < count; i++)
        items = json_with(items, device_json(&infos[i]));
    return reply_json(request, 200, json_pack("{so}", "items", items), err);
}

/* ---- Limits ---- */

static const struct {
    const char *name;
    json_int_t value;
} limit_rows[] = {
    {"max_json_bytes", BNND_MAX_JSON_BYTES},
    {"max_json_values", BNND_MAX_JSON_VALUES},
    {"max_json_depth", BNND_MAX_JSON_DEPTH},
    {"max_header_bytes", BNND_MAX_HEADER_BYTES},
    {"max_name_bytes", BNND_MAX_NAME_BYTES},
    {"max_page_items", BNND_MAX_PAGE_ITEMS},
    {"max_connections", BNND_MAX_CONNECTIONS},
    {"max_memory_wait_seconds", MAX_MEMORY_WAIT_SECONDS},
    {"min_upload_bytes_per_second", BNND_MIN_UPLOAD_BYTES_PER_SECOND},
    {"max_rows", BNND_MAX_ROWS},
    {"max_columns", BNND_MAX_COLUMNS},
    {"max_column_name_bytes", BNND_MAX_COLUMN_NAME_BYTES},
    {"max_cells", BNND_MAX_CELLS},
    {"max_levels", BNND_MAX_LEVELS},
    {"max_listed_levels", BNND_MAX_LISTED_LEVELS},
    {"max_classes", BNND_MAX_CLASSES},
    {"max_values", BNND_MAX_VALUES},
    {"fit_json_times", BNND_FIT_JSON_TIMES},
    {"max_components", BNND_MAX_COMPONENTS},
    {"max_layers", BNND_MAX_LAYERS},
    {"max_listed_layers", BNND_MAX_LISTED_LAYERS},
    {"max_layer_inputs", BNND_MAX_LAYER_INPUTS},
    {"max_embeddings", BNND_MAX_EMBEDDINGS},
    {"max_activations", BNND_MAX_ACTIVATIONS},
    {"max_width", BNND_MAX_WIDTH},
    {"max_targets", BNND_MAX_TARGETS},
    {"max_parameters", BNND_MAX_PARAMETERS},
    {"max_states", BNND_MAX_STATES},
    {"max_substeps", BNND_MAX_SUBSTEPS},
    {"max_adaptive_steps", BNND_MAX_ADAPTIVE_STEPS},
    {"max_time_steps", BNND_MAX_TIME_STEPS},
    {"max_gap_steps", BNND_MAX_GAP_STEPS},
    {"max_chains", BNND_MAX_CHAINS},
    {"max_draws", BNND_MAX_DRAWS},
    {"max_steps", BNND_MAX_STEPS},
    {"max_tree_depth", BNND_MAX_TREE_DEPTH},
    {"max_dense_dimension", BNND_MAX_DENSE_DIMENSION},
    {"max_rank", BNND_MAX_RANK},
    {"max_prediction_draws", BNND_MAX_PREDICTION_DRAWS},
    {"max_quantiles", BNND_MAX_QUANTILES},
    {"max_suggestions", BNND_MAX_SUGGESTIONS},
    {"max_samples", BNND_MAX_SAMPLES},
    {"max_reply_values", BNND_MAX_REPLY_VALUES},
    {"max_cached_draw_bytes", BNND_MAX_CACHED_DRAW_BYTES},
    {"max_unfinished_jobs", BNND_MAX_UNFINISHED_JOBS},
    {"max_sweep_members", BNND_MAX_SWEEP_MEMBERS},
    {"max_job_devices", BNND_MAX_JOB_DEVICES},
    {"max_running_jobs", BNND_MAX_RUNNING_JOBS},
    {"max_job_strikes", BNND_MAX_JOB_STRIKES},
    {"max_folds", BNND_MAX_FOLDS},
    {"max_summary_parameters", BNND_MAX_SUMMARY_PARAMETERS},
    {"max_stages", BNND_MAX_STAGES},
    {"max_trace_points", BNND_MAX_TRACE_POINTS},
};

static bnnd_status limits(api_server *server, http_request *request, bnnd_error *err) {
    json_t *body = arena_keep(request_arena(request), json_object());
    TRY(json_put(body, "max_body_bytes", json_integer(server->settings.max_body_bytes), err));
    TRY(json_put(body, "max_memory_bytes", json_integer(server->memory.limit), err));
    for (int i = 0; i < COUNT_OF(limit_rows); i++)
        TRY(json_put(body, limit_rows[i].name, json_integer(limit_rows[i].value), err));

    const int64_t quota = server->settings.quota;
    const double days = server->settings.retention_days;
    TRY(json_put(body, "max_stored_bytes", quota ? json_integer(quota) : json_null(), err));
    TRY(json_put(body, "retention_days", days > 0 ? json_real(days) : json_null(), err));
    TRY(json_put(body, "max_idle_seconds", json_integer(server->settings.idle_seconds), err));
    return reply_json(request, 200, json_incref(body), err);
}

/* ---- Routes ---- */

static bnnd_status openapi(api_server *server, http_request *request, bnnd_error *err) {
    return reply_json(request, 200, openapi_document(api_routes, server->settings.needs_token),
                      err);
}

static const http_route rows[] = {
    {"GET", "/v1/health", health, "Tells whether the daemon can work.", .access = ACCESS_OPEN,
     .reply = "Health", .statuses = {200, 503}},
    {"GET", "/v1/devices", devices, "Lists the devices, and why any is unusable.",
     .reply = "Devices"},
    {"GET", "/v1/limits", limits, "Gives the limits in force.", .reply = "number?{}"},
    {"GET", "/v1/openapi.json", openapi, "Describes every route.", .access = ACCESS_OPEN,
     .reply = "object"},
};
const route_table status_routes = {rows, COUNT_OF(rows)};
