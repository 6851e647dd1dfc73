/* The routes that put a fit to work: totals, explanations, effects and suggestions. */
#include "server/api/fit_query.h"
#include "server/api/fits.h"
#include "server/api/routes.h"
#include "server/decide/decision.h"
#include "server/predict/cells.h"
#include "server/store/datasets.h"

#include <inttypes.h>

static const field_spec stored_rows[] = {
    {"dataset", FIELD_STRING, offsetof(decision_options, dataset),
     .help = "A dataset to take in place of the body. It is read a few rows at a time."},
};
static const field_table stored_fields = {stored_rows, COUNT_OF(stored_rows)};

static bnnd_status read_options(http_request *request, decision_options *out, bnnd_error *err) {
    const http_route *route = request_route(request);
    if (route->body)
        return request_fields(request, out, err);
    for (int i = 0; i < ROUTE_OPTION_TABLES; i++)
        if (route->options[i] && route->options[i] != &table_option_fields)
            TRY(request_options(request, route->options[i], out, err));
    return BNND_OK;
}

static bnnd_status find_background(fit_query *query, background_need need, decision *d,
                                   bnnd_error *err) {
    resource_store *store = query->server->store;
    if (query->fit->groups)
        return BNND_OK;
    if (d->options.background)
        return dataset_find(store, d->options.background, "background", NULL, &d->background.path,
                            err);

    d->is_background_fitted = true;
    const bnnd_status status =
        query->fit->dataset
            ? dataset_find(store, query->fit->dataset, "background", NULL, &d->background.path, err)
            : BNND_NOT_FOUND;
    if (status != BNND_NOT_FOUND)
        return status;
    if (need == OPTIONAL_BACKGROUND)
        return BNND_OK;
    bnnd_error_set(err, BNND_CONFLICT, "dataset_gone", "background", NULL, 0,
                   "This averages over the fitted rows, and the dataset of the fit %s is not on "
                   "this server. Upload those rows, or others like them, and name that dataset in "
                   "`background`.",
                   query->id.text);
    return BNND_CONFLICT;
}

static bnnd_status find_rows(fit_query *query, http_request *request, const decision_kind *kind,
                             decision *d, bnnd_error *err) {
    resource_store *store = query->server->store;
    const http_body body = request_body(request);
    if (d->options.candidates)
        return dataset_find(store, d->options.candidates, "candidates", NULL, &d->rows.path, err);
    if (d->options.dataset && body.size > 0)
        return FAIL_FIELD(err, "dataset", "Send either a table or `dataset`, not both.");
    if (d->options.dataset)
        return dataset_find(store, d->options.dataset, "dataset", NULL, &d->rows.path, err);
    if (!request_route(request)->bulk)
        return BNND_OK;

    table_options reading = {.fit = &query->fit->encoding,
                             .also_read = d->options.by,
                             .is_pooled = !kind->answers_each_row,
                             .limits = request_limits(request)};
    TRY(request_options(request, &table_option_fields, &reading, err));
    return table_read(body.bytes, body.size, &reading, &d->rows.whole, d->warnings, err);
}

static bnnd_status reply(const fit_query *query, http_request *request, decision *d,
                         bnnd_error *err) {
    const int64_t seed = d->options.predicting.seed;
    text_buffer text = d->text;
    d->text = (text_buffer){0};
    if (d->as_csv) {
        api_csv_headers(request, query->id.text, seed, d->warnings);
        return reply_text(request, 200, MEDIA_CSV, &text, err);
    }

    if (seed >= 0)
        text_printf(&text, ",\"seed\":%" PRId64, seed);
    write_json_key("level", &text);
    text_double(&text, decision_level(d));
    fit_query_write_facts(query, &text);
    text_add(&text, "}\n");
    return reply_text(request, 200, MEDIA_JSON, &text, err);
}

static bnnd_status decide(fit_query *query, http_request *request, decision *d, bnnd_error *err) {
    const decision_kind *kind = request_route(request)->data;
    api_server *server = query->server;
    d->fit = query->fit;
    d->text = reply_buffer(request);
    TRY(read_options(request, &d->options, err));
    TRY(server_device(server, d->options.predicting.device, &query->device, err));
    TRY(find_background(query, kind->background, d, err));
    TRY(find_rows(query, request, kind, d, err));

    TRY(predictor_acquire(server->predictors, query->id.text, d->fit, query->device, &d->predictor,
                          err));
    const bnnd_status status = kind->answer(d, err);
    predictor_release(server->predictors, d->predictor, status);
    TRY(status);
    return reply(query, request, d, err);
}

static bnnd_status handle(api_server *server, http_request *request, bnnd_error *err) {
    fit_query query;
    bnnd_status status = fit_query_open(server, request, &query, err);
    decision d = {.watch = fit_query_watch(&query),
                  .options = DEFAULT_DECISION_OPTIONS,
                  .as_csv = request_prefers(request, "text/csv"),
                  .arena = request_arena(request),
                  .warnings = &query.warnings};
    if (status == BNND_OK)
        status = decide(&query, request, &d, err);
    decision_close(&d);
    fit_query_close(&query);
    return status;
}

static const http_route rows[] = {
    {"POST", "/v1/fits/{id}/total", handle,
     .summary = "Sums the target over a table's rows, with the uncertainty that they share.",
     .options = {&total_fields, &stored_fields, &table_option_fields}, .bulk = true,
     .data = &total_decision, .access = ACCESS_READ, .reply = "Total", .media = MEDIA_CSV},
    {"POST", "/v1/fits/{id}/explain", handle,
     .summary = "Gives each feature's contribution to each row's prediction.",
     .options = {&explain_fields, &table_option_fields}, .bulk = true, .data = &explain_decision,
     .access = ACCESS_READ, .reply = "Explanation", .media = MEDIA_CSV},
    {"GET", "/v1/fits/{id}/effect", handle,
     .summary = "The prediction along one feature, averaged over the fitted rows.",
     .options = {&effect_fields}, .data = &effect_decision, .reply = "Effect", .media = MEDIA_CSV},
    {"POST", "/v1/fits/{id}/suggest", handle, .summary = "Suggests the rows to try next.",
     .body = &suggest_fields, .data = &suggest_decision, .access = ACCESS_READ,
     .reply = "Suggestion", .media = MEDIA_CSV},
};
const route_table decide_routes = {rows, COUNT_OF(rows)};
