/* Parses a request's table, and predicts its rows with a cached predictor of the fit. */
#include "server/api/fit_query.h"

#include "server/api/fits.h"
#include "server/predict/kept.h"

bnnd_status fit_query_open(api_server *server, const http_request *request, fit_query *out,
                           bnnd_error *err) {
    *out = (fit_query){.server = server,
                       .request = request,
                       .started = bnnd_seconds(),
                       .options = DEFAULT_PREDICT_OPTIONS};
    return api_fit_acquire(server, request_ref(request), &out->id, &out->fit, err);
}

/* If the fit was deleted during the request, its predictor is dropped here. Otherwise one that was
 * made after the deletion would stay on the device. */
void fit_query_close(fit_query *query) {
    answer_close(&query->answer);
    bnnd_table_free(&query->kept);
    arena_free(&query->arena);
    if (fit_cache_release(query->server->fits, query->fit))
        predictor_cache_forget(query->server->predictors, query->id.text);
}

json_t *fit_query_verdict(const fit_query *query) {
    json_t *diagnostics = json_object_get(query->fit->description, "diagnostics");
    json_t *verdict = json_object_get(diagnostics, "verdict");
    return verdict ? verdict : json_null();
}

void fit_query_write_facts(const fit_query *query, text_buffer *text) {
    json_t *warnings = json_of_notes(&query->warnings);
    text_printf(text, ",\"fit\":\"%s\",\"device\":\"%s\",\"verdict\":", query->id.text,
                bnnd_device_describe(query->device).id);
    text_json(text, fit_query_verdict(query));
    text_add(text, ",\"warnings\":");
    text_json(text, warnings);
    json_decref(warnings);
}

static bnnd_status require_targets(const fit_query *query, const bnnd_table *table,
                                   bnnd_error *err) {
    for (int t = 0; t < query->fit->network.targets; t++) {
        const char *name = query->fit->encoding.targets[t].name;
        if (!bnnd_table_find(table, name))
            return FAIL_CELL(err, BNND_INVALID, "missing_column", name, 0,
                             "The table lacks the target \"%.200s\", so there is nothing to score "
                             "against. Add that column, or ask for predictions.",
                             name);
    }

    const char *censoring = bnnd_censoring_column(&query->fit->encoding);
    if (censoring && !bnnd_table_find(table, censoring))
        return FAIL_CELL(err, BNND_INVALID, "missing_column", censoring, 0,
                         "The table lacks \"%.200s\", which says where the target is only a bound, "
                         "so it cannot be scored. Add that column, or ask for predictions.",
                         censoring);
    return BNND_OK;
}

static bnnd_status read_table(fit_query *query, http_body body, const table_options *reading,
                              answer_purpose purpose, bnnd_error *err) {
    bnnd_table table;
    TRY(table_read(body.bytes, body.size, reading, &table, &query->warnings, err));

    bnnd_status status = purpose == TO_EVALUATE ? require_targets(query, &table, err) : BNND_OK;
    if (status == BNND_OK)
        status = keep_identifiers(reading->fit, &table, &query->arena, &query->options, err);
    if (status == BNND_OK)
        status = answer_open(query->fit, &table, &query->options, purpose, &query->warnings,
                             &query->answer, err);
    bnnd_table_free(&table);
    return status;
}

/* The first second of work is always done, so a short request is answered even if the client has
 * closed its sending side, which looks the same as a disconnection. */
static bool is_abandoned(void *context) {
    const fit_query *query = context;
    return bnnd_seconds() - query->started > 1 && request_abandoned(query->request);
}

bnnd_watch fit_query_watch(fit_query *query) {
    return (bnnd_watch){is_abandoned, query};
}

bnnd_status fit_query_table(fit_query *query, http_body table, table_options reading,
                            answer_purpose purpose, bnnd_error *err) {
    reading.fit = &query->fit->encoding;
    reading.is_pooled = purpose == TO_EVALUATE;
    reading.limits = request_limits(query->request);
    TRY(server_device(query->server, query->options.device, &query->device, err));
    TRY(read_table(query, table, &reading, purpose, err));

    query->answer.request.watch = fit_query_watch(query);
    if (query->options.keep.count > 0) {
        TRY(kept_read(table.bytes, table.size, reading, query->options.keep, &query->kept, err));
        query->answer.kept = &query->kept;
    }

    fit_predictor *predictor;
    TRY(predictor_acquire(query->server->predictors, query->id.text, query->fit, query->device,
                          &predictor, err));
    const bnnd_status status =
        answer_rows(&query->answer, predictor, 0, query->answer.rows.count, err);
    predictor_release(query->server->predictors, predictor, status);
    return status;
}
