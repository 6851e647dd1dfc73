/* The routes that send a table to a fit: for its predictions, or for their scores. */
#include "server/api/fits.h"
#include "server/api/routes.h"
#include "server/formats/scores_json.h"
#include "server/formats/table_read.h"
#include "server/predict/reply.h"

#include <inttypes.h>

/* All that one request holds. */
typedef struct {
    const http_request *request;
    double started;
    resource_id id;
    const open_fit *fit;
    bnnd_device *device;
    predict_options options;
    bnnd_notes warnings;
    table_answer answer;
} consultation;

typedef struct {
    answer_purpose purpose;
    const field_table *options;
    bnnd_status (*reply)(http_request *request, consultation *c, bnnd_error *err);
} table_route;

/* ---- From the request to the answer ---- */

static bnnd_status require_targets(const consultation *c, const bnnd_table *table,
                                   bnnd_error *err) {
    for (int t = 0; t < c->fit->network.targets; t++) {
        const char *name = c->fit->encoding.targets[t].name;
        if (!bnnd_table_find(table, name))
            return FAIL_CELL(err, BNND_INVALID, "missing_column", name, 0,
                             "The table lacks the target \"%.200s\", so there is nothing to score "
                             "against. Add that column, or ask for predictions.",
                             name);
    }
    return BNND_OK;
}

static bnnd_status read_table(http_request *request, answer_purpose purpose, consultation *c,
                              bnnd_error *err) {
    table_options reading = {.fit = &c->fit->encoding};
    TRY(request_options(request, &table_option_fields, &reading, err));
    const http_body body = request_body(request);
    bnnd_table table;
    TRY(table_read(body.bytes, body.size, &reading, &table, &c->warnings, err));
    bnnd_status status = purpose == TO_EVALUATE ? require_targets(c, &table, err) : BNND_OK;
    if (status == BNND_OK)
        status = answer_open(c->fit, &table, &c->options, purpose, &c->warnings, &c->answer, err);
    bnnd_table_free(&table);
    return status;
}

/* Short work is always finished, also for a client that has closed only its sending side. */
static bool is_abandoned(void *context) {
    const consultation *c = context;
    return bnnd_seconds() - c->started > 1 && request_abandoned(c->request);
}

static bnnd_status consult(api_server *server, http_request *request, consultation *c,
                           bnnd_error *err) {
    const table_route *route = request_route(request)->data;
    TRY(api_fit_acquire(server, request_ref(request), &c->id, &c->fit, err));
    TRY(request_options(request, route->options, &c->options, err));
    TRY(server_device(server, c->options.device, &c->device, err));
    TRY(read_table(request, route->purpose, c, err));
    c->answer.request.abandoned = is_abandoned;
    c->answer.request.context = c;

    predictor_loan *loan;
    TRY(predictor_borrow(server->predictors, c->id.text, c->fit, c->device, &loan, err));
    const bnnd_status status =
        answer_rows(&c->answer, loan->predictor, 0, c->answer.rows.count, err);
    predictor_give_back(server->predictors, loan, status);
    return status == BNND_OK ? route->reply(request, c, err) : status;
}

static bnnd_status handle(api_server *server, http_request *request, bnnd_error *err) {
    consultation c = {
        .request = request, .started = bnnd_seconds(), .options = DEFAULT_PREDICT_OPTIONS};
    const bnnd_status status = consult(server, request, &c, err);
    answer_close(&c.answer);
    fit_cache_release(server->fits, c.fit);
    return status;
}

/* ---- Replies ---- */

/* Opens the reply's object with the members that both routes have, and leaves it open. */
static void write_opening(const consultation *c, text_buffer *text) {
    const json_t *diagnostics = json_object_get(c->fit->description, "diagnostics");
    const json_t *verdict = json_object_get(diagnostics, "verdict");
    json_t *warnings = json_of_notes(&c->warnings);
    text_printf(text, "{\"fit\":\"%s\",\"rows\":%" PRId64 ",\"device\":\"%s\",\"conformal\":%s",
                c->id.text, c->answer.rows.count, bnnd_device_describe(c->device).id,
                c->options.conformal ? "true" : "false");
    text_add(text, ",\"verdict\":");
    text_json(text, verdict ? verdict : json_null());
    text_add(text, ",\"warnings\":");
    text_json(text, warnings);
    json_decref(warnings);
}

void api_answer_headers(http_request *request, const char *fit, const table_answer *answer,
                        const bnnd_notes *warnings) {
    char value[BNND_NOTES_CAPACITY * (sizeof warnings->items[0].code + 2)];
    reply_header(request, "Bnnd-Fit", fit);
    snprintf(value, sizeof value, "%" PRIu64, answer->request.seed);
    if (answer->request.samples > 0) reply_header(request, "Bnnd-Seed", value);
    size_t length = 0;
    for (int i = 0; i < warnings->count; i++)
        length += snprintf(value + length, sizeof value - length, "%s%s", i ? ", " : "",
                           warnings->items[i].code);
    if (length > 0) reply_header(request, "Bnnd-Warnings", value);
}

static bnnd_status reply_csv(http_request *request, const consultation *c, bnnd_error *err) {
    api_answer_headers(request, c->id.text, &c->answer, &c->warnings);
    text_buffer text = {0};
    answer_write_csv(&c->answer, &text);
    return reply_text(request, 200, MEDIA_CSV, &text, err);
}

static bnnd_status reply_predictions(http_request *request, consultation *c, bnnd_error *err) {
    if (request_prefers(request, "text/csv")) return reply_csv(request, c, err);
    text_buffer text = {0};
    write_opening(c, &text);
    text_add(&text, ",\"level\":");
    text_double(&text, c->answer.level);
    if (c->options.samples > 0) text_printf(&text, ",\"seed\":%" PRIu64, c->answer.request.seed);
    text_add(&text, ",");
    answer_write_json(&c->answer, &text);
    text_add(&text, "}\n");
    return reply_text(request, 200, MEDIA_JSON, &text, err);
}

static bnnd_status reply_scores(http_request *request, consultation *c, bnnd_error *err) {
    if (c->fit->encoding.weights && !c->answer.rows.weight)
        bnnd_notes_add(&c->warnings, "not_weighted",
                       "The fit weighs rows by \"%.200s\", and the table has no such column with a "
                       "weight of 0 or more in every row, so each row counts once.",
                       c->fit->encoding.weights);
    json_t *targets = pool_keep(request_pool(request), json_object());
    for (int t = 0; t < c->fit->network.targets; t++) {
        const char *name = c->fit->encoding.targets[t].name;
        const bnnd_scores scores = bnnd_score(&c->answer.prediction, t, c->answer.rows.weight);
        if (scores.rows == 0)
            return FAIL_CELL(
                err, BNND_INVALID, "nothing_to_score", name, 0,
                "No row has a value of \"%.200s\" that can be scored: each is missing, "
                "of weight 0, or one that the fit cannot give.",
                name);
        if (scores.rows < c->answer.rows.count)
            bnnd_notes_add(&c->warnings, "rows_not_scored",
                           "%" PRId64 " of %" PRId64 " rows have no usable value of \"%.200s\", or "
                           "no weight, and are left out of its scores.",
                           c->answer.rows.count - scores.rows, c->answer.rows.count, name);
        TRY(json_put(targets, name, scores_to_json(&scores), err));
    }
    text_buffer text = {0};
    write_opening(c, &text);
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
