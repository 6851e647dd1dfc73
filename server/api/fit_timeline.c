/* The timeline routes give a table as a neural ODE reads it: each row's time, series and observed
 * targets. A client combines that with the predictions of the same rows to plot trajectories. */
#include "server/api/fits.h"
#include "server/api/routes.h"
#include "server/fits/groups.h"
#include "server/store/datasets.h"
#include "server/tables/table_read.h"

#include <math.h>

typedef struct {
    bnnd_status (*load)(api_server *server, http_request *request, const open_fit *fit,
                        bnnd_table *out, bnnd_error *err);
} table_source;

static bnnd_status load_fitted(api_server *server, http_request *request, const open_fit *fit,
                               bnnd_table *out, bnnd_error *err) {
    (void)request;
    const bnnd_status status =
        fit->dataset ? dataset_load(server->store, fit->dataset, NULL, out, err) : BNND_NOT_FOUND;
    if (status != BNND_NOT_FOUND)
        return status;
    return FAIL(err, BNND_CONFLICT, "dataset_gone",
                "This server does not hold the dataset that was fitted. POST the table instead.");
}

static bnnd_status load_sent(api_server *server, http_request *request, const open_fit *fit,
                             bnnd_table *out, bnnd_error *err) {
    (void)server;
    table_options reading = {.fit = &fit->encoding, .limits = request_limits(request)};
    TRY(request_options(request, &table_option_fields, &reading, err));
    const http_body body = request_body(request);
    bnnd_notes ignored = {0}; /* predict reports the same warnings */
    return table_read(body.bytes, body.size, &reading, out, &ignored, err);
}

/* Writes a column as a JSON array, or null if the table has no column of that name. */
static void write_column(const bnnd_table *table, const char *name, text_buffer *out) {
    const bnnd_column *column = name ? bnnd_table_find(table, name) : NULL;
    text_add(out, column ? "[" : "null");
    for (int64_t row = 0; column && row < table->rows; row++) {
        const double value = column->values[row];
        text_add(out, row ? "," : "");
        if (column->levels.count && !isnan(value))
            text_quoted(out, column->levels.names[(int)value]);
        else
            text_double(out, value);
    }
    if (column)
        text_add(out, "]");
}

static void write_timeline(const open_fit *fit, const bnnd_table *table, text_buffer *out) {
    const bnnd_encoding *encoding = &fit->encoding;
    text_add(out, ",\"group\":");
    write_column(table, fit->groups ? fit->groups->by : NULL, out);
    text_add(out, ",\"time\":");
    write_column(table, encoding->time.name, out);
    text_add(out, ",\"series\":");
    write_column(table, encoding->time.series, out);

    text_add(out, ",\"observed\":{");
    for (int t = 0; t < encoding->shape.targets; t++) {
        text_add(out, t ? "," : "");
        text_quoted(out, encoding->targets[t].name);
        text_add(out, ":");
        write_column(table, encoding->targets[t].name, out);
    }
    text_add(out, "}}\n");
}

static bnnd_status check_size(const open_fit *fit, const bnnd_table *table, bnnd_error *err) {
    if (table->rows * (3 + fit->network.targets) <= BNND_MAX_REPLY_VALUES)
        return BNND_OK;
    return FAIL(err, BNND_TOO_LARGE, "reply_too_large",
                "The table's timeline would hold over %d numbers. POST a part of the table.",
                BNND_MAX_REPLY_VALUES);
}

static bnnd_status get_timeline(api_server *server, http_request *request, bnnd_error *err) {
    const table_source *source = request_route(request)->data;
    resource_id id;
    const open_fit *fit = NULL;
    TRY(api_fit_acquire(server, request_ref(request), &id, &fit, err));

    bnnd_table table = {0};
    bnnd_status status =
        fit->encoding.time.name
            ? source->load(server, request, fit, &table, err)
            : FAIL(err, BNND_CONFLICT, "no_timeline",
                   "Only a neural ODE has a timeline. Fit a model with \"dynamics\".");
    if (status == BNND_OK)
        status = check_size(fit, &table, err);

    if (status == BNND_OK) {
        text_buffer out = reply_buffer(request);
        text_printf(&out, "{\"fit\":\"%s\"", id.text);
        write_timeline(fit, &table, &out);
        status = reply_text(request, 200, MEDIA_JSON, &out, err);
    }

    bnnd_table_free(&table);
    fit_cache_release(server->fits, fit);
    return status;
}

static const http_route rows[] = {
    {"GET", "/v1/fits/{id}/timeline", get_timeline,
     .summary = "The times, series and targets of the rows that a neural ODE was fitted to.",
     .data = &(const table_source){load_fitted}, .reply = "Timeline"},
    {"POST", "/v1/fits/{id}/timeline", get_timeline,
     .summary = "The times, series and targets of a table, as a neural ODE reads them.",
     .options = {&table_option_fields}, .bulk = true, .data = &(const table_source){load_sent},
     .access = ACCESS_READ, .reply = "Timeline"},
};
const route_table fit_timeline_routes = {rows, COUNT_OF(rows)};
