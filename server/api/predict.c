/* The routes that send a table to a fit: for its predictions, or for their scores. */
#include "server/api/fit_query.h"
#include "server/api/fits.h"
#include "server/api/routes.h"
#include "server/json/json.h"
#include "server/predict/reply.h"

#include <inttypes.h>

typedef struct {
    answer_purpose purpose;
    const field_table *options;
    bnnd_status (*reply)(http_request *request, fit_query *query, bnnd_error *err);
} table_route;

static bnnd_status answer_and_reply(http_request *request, fit_query *query, bnnd_error *err) {
    const table_route *route = request_route(request)->data;
    table_options reading = {0};
    TRY(request_options(request, route->options, &query->options, err));
    TRY(request_options(request, &table_option_fields, &reading, err));
    TRY(fit_query_table(query, request_body(request), reading, route->purpose, err));
    return route->reply(request, query, err);
}

static bnnd_status handle(api_server *server, http_request *request, bnnd_error *err) {
    fit_query query;
    bnnd_status status = fit_query_open(server, request, &query, err);
    if (status == BNND_OK)
        status = answer_and_reply(request, &query, err);
    fit_query_close(&query);
    return status;
}

/* ---- Replies ---- */

/* Opens the reply's object with the members that both routes have, and leaves it open. */
static void write_opening(const fit_query *query, text_buffer *text) {
    text_printf(text, "{\"rows\":%" PRId64 ",\"conformal\":%s", query->answer.rows.count,
                query->options.conformal ? "true" : "false");
    fit_query_write_facts(query, text);
}

void api_csv_headers(http_request *request, const char *fit, int64_t seed,
                     const bnnd_notes *warnings) {
    char value[BNND_NOTES_CAPACITY * (sizeof warnings->items[0].code + 2)];
    reply_header(request, "Bnnd-Fit", fit);
    snprintf(value, sizeof value, "%" PRId64, seed);
    if (seed >= 0)
        reply_header(request, "Bnnd-Seed", value);

    size_t length = 0;
    for (int i = 0; i < warnings->count; i++)
        length += snprintf(value + length, sizeof value - length, "%s%s", i ? ", " : "",
                           warnings->items[i].code);
    if (length > 0)
        reply_header(request, "Bnnd-Warnings", value);
}

static bnnd_status reply_csv(http_request *request, const fit_query *query, bnnd_error *err) {
    api_csv_headers(request, query->id.text, answer_seed(&query->answer), &query->warnings);
    text_buffer text = reply_buffer(request);
    answer_write_csv(&query->answer, &text);
    return reply_text(request, 200, MEDIA_CSV, &text, err);
}

static bnnd_status reply_predictions(http_request *request, fit_query *query, bnnd_error *err) {
    if (request_prefers(request, "text/csv"))
        return reply_csv(request, query, err);

    text_buffer text = reply_buffer(request);
    write_opening(query, &text);
    text_add(&text, ",\"level\":");
    text_double(&text, query->answer.level);
    if (query->options.samples > 0)
        text_printf(&text, ",\"seed\":%" PRIu64, query->answer.request.seed);
    text_add(&text, ",");
    answer_write_json(&query->answer, &text);
    text_add(&text, "}\n");
    return reply_text(request, 200, MEDIA_JSON, &text, err);
}

static bnnd_status reply_scores(http_request *request, fit_query *query, bnnd_error *err) {
    if (query->fit->encoding.weights && !query->answer.rows.weight)
        bnnd_notes_add(&query->warnings, "not_weighted",
                       "The fit weighs rows by \"%.200s\", and the table has no such column with a "
                       "weight of 0 or more in every row, so each row counts once.",
                       query->fit->encoding.weights);

    json_t *targets = arena_keep(request_arena(request), json_object());
    for (int t = 0; t < query->fit->network.targets; t++) {
        const char *name = query->fit->encoding.targets[t].name;
        bnnd_scores scores;
        TRY(bnnd_score(&query->answer.prediction, t, query->answer.rows.weight, &scores, err));
        if (scores.rows == 0)
            return FAIL_CELL(
                err, BNND_INVALID, "nothing_to_score", name, 0,
                "No row has a value of \"%.200s\" that can be scored: each is missing, "
                "of weight 0, %sor one that the fit cannot give.",
                name, query->fit->groups ? "in a group with no member, " : "");

        if (scores.rows < query->answer.rows.count)
            bnnd_notes_add(&query->warnings, "rows_not_scored",
                           "%" PRId64 " of %" PRId64 " rows have no usable value of \"%.200s\", or "
                           "no weight, and are left out of its scores.",
                           query->answer.rows.count - scores.rows, query->answer.rows.count, name);
        TRY(json_put(targets, name, scores_to_json(&scores), err));
    }

    text_buffer text = {0};
    write_opening(query, &text);
    text_add(&text, ",\"targets\":");
    text_json(&text, targets);
    text_add(&text, "}\n");
    return reply_text(request, 200, MEDIA_JSON, &text, err);
}

static const table_route predicting = {TO_PREDICT, &predict_option_fields, reply_predictions};
static const table_route evaluating = {TO_EVALUATE, &evaluate_option_fields, reply_scores};

static const http_route rows[] = {
    {"POST", "/v1/fits/{id}/predict", handle, .summary = "Predicts each row of a table.",
     .options = {&predict_option_fields, &table_option_fields}, .bulk = true, .data = &predicting,
     .access = ACCESS_READ, .reply = "Predictions", .media = MEDIA_CSV},
    {"POST", "/v1/fits/{id}/evaluate", handle,
     .summary = "Scores the predictions for a table that holds its targets.",
     .options = {&evaluate_option_fields, &table_option_fields}, .bulk = true, .data = &evaluating,
     .access = ACCESS_READ, .reply = "Evaluation"},
};
const route_table predict_routes = {rows, COUNT_OF(rows)};
