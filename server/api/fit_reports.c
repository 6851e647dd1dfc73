/* The routes that report on a fit: a summary of its parameters, its trace, and its held-out
 * predictions. The arrays may be long, so they are written as text without building a JSON tree. */
#include "bnnd/convergence.h"
#include "server/api/fits.h"
#include "server/api/routes.h"
#include "server/json/encoding_json.h"
#include "server/predict/cells.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A field of type double in a struct, and its name in JSON. */
typedef struct {
    const char *name;
    size_t offset;
} double_field;

#define DOUBLE_FIELD(type, name) \
    { #name, offsetof(type, name) }

static double double_at(const void *first, size_t stride, int64_t index) {
    double value;
    memcpy(&value, (const char *)first + index * stride, sizeof value);
    return value;
}

/* Writes a JSON array of `count` doubles that lie `stride` bytes apart. */
static void write_doubles(text_buffer *out, const void *first, size_t stride, int64_t count) {
    text_add(out, "[");
    for (int64_t i = 0; i < count; i++) {
        text_add(out, i ? "," : "");
        text_double(out, double_at(first, stride, i));
    }
    text_add(out, "]");
}

/* Writes an array of `lines` such arrays, whose starts lie `line_stride` bytes apart. */
static void write_matrix(text_buffer *out, const void *first, size_t line_stride, int64_t lines,
                         size_t stride, int64_t count) {
    text_add(out, "[");
    for (int64_t line = 0; line < lines; line++) {
        text_add(out, line ? "," : "");
        write_doubles(out, (const char *)first + line * line_stride, stride, count);
    }
    text_add(out, "]");
}

/* ---- The summary ---- */

static const double_field summary_fields[] = {
    DOUBLE_FIELD(bnnd_summary, mean),    DOUBLE_FIELD(bnnd_summary, sd),
    DOUBLE_FIELD(bnnd_summary, q05),     DOUBLE_FIELD(bnnd_summary, q95),
    DOUBLE_FIELD(bnnd_summary, rhat),    DOUBLE_FIELD(bnnd_summary, ess_bulk),
    DOUBLE_FIELD(bnnd_summary, ess_tail)};

static bnnd_status summarize_all(http_request *request, const bnnd_draws *draws, bnnd_summary *out,
                                 bnnd_error *err) {
    bnnd_summarizer *summarizer = NULL;
    TRY(bnnd_summarizer_open(draws->chains, draws->draws, &summarizer, err));

    int done = 0;
    for (; done < draws->dimension && !request_abandoned(request); done++) {
        double *values = bnnd_summarizer_values(summarizer);
        for (int chain = 0; chain < draws->chains; chain++)
            for (int draw = 0; draw < draws->draws; draw++)
                *values++ = bnnd_record_values(bnnd_draws_at(draws, chain, draw))[done];
        out[done] = bnnd_summarize(summarizer);
    }
    bnnd_summarizer_close(summarizer);

    if (done == draws->dimension)
        return BNND_OK;
    return FAIL(err, BNND_CONFLICT, "stopping",
                "The server is stopping. Ask again once it is back.");
}

/* Writes one member of `count` summaries as nested arrays of the shape. */
static void write_summaries(text_buffer *out, const char *first, int count, int rank,
                            const int *shape) {
    if (rank == 1) {
        write_doubles(out, first, sizeof(bnnd_summary), count);
        return;
    }

    const int each = count / shape[0];
    for (int i = 0; i < shape[0]; i++) {
        text_add(out, i ? "," : "[");
        write_summaries(out, first + sizeof(bnnd_summary) * each * i, each, rank - 1, shape + 1);
    }
    text_add(out, "]");
}

static void write_parameter(text_buffer *out, const bnnd_parameter *view,
                            const bnnd_summary *summaries) {
    write_json_key(view->name, out);
    text_add(out, "{");

    for (int i = 0; i < COUNT_OF(summary_fields); i++) {
        const char *first = (const char *)(summaries + view->offset) + summary_fields[i].offset;
        write_json_key(summary_fields[i].name, out);
        write_summaries(out, first, view->count, view->rank, view->shape);
    }
    text_add(out, "}");
}

/* Names the columns of the first layer's weight, if that reads the inputs. An embedded feature has
 * several, and an ODE's states come first. */
static void write_columns(text_buffer *out, const open_fit *fit, const char *weight) {
    const bnnd_network *network = &fit->network;
    write_json_key("columns", out);
    text_add(out, "{");
    if (network->input_layer < 0) {
        text_add(out, "}");
        return;
    }

    json_t *names = json_array();
    for (int s = 0; s < network->dynamics.states; s++)
        names =
            json_with(names, s < network->targets ? json_of_string(fit->encoding.targets[s].name)
                                                  : json_sprintf("latent%d", s - network->targets));
    for (int i = 0; i < network->inputs; i++) {
        const bnnd_input *input = &fit->encoding.inputs[i];
        if (input->kind != BNND_INPUT_INDEX)
            names = json_with(names, json_of_string(input->name));
        for (int k = 0; input->kind == BNND_INPUT_INDEX &&
                        k < bnnd_input_column(network, i + 1) - bnnd_input_column(network, i);
             k++)
            names = json_with(names, json_sprintf("%s:embedding_%d", input->name, k));
    }

    write_json_key(weight, out);
    text_json(out, names);
    json_decref(names);
    text_add(out, "}");
}

static bnnd_status write_summary(http_request *request, const open_fit *fit, text_buffer *out,
                                 bnnd_error *err) {
    if (fit->draws.dimension > BNND_MAX_SUMMARY_PARAMETERS)
        return FAIL(err, BNND_TOO_LARGE, "too_large",
                    "The fit has %d parameters, and a summary holds at most %d. Get its draws, and "
                    "summarise those that you need.",
                    fit->draws.dimension, BNND_MAX_SUMMARY_PARAMETERS);

    bnnd_summary *summaries =
        arena_alloc(request_arena(request), sizeof *summaries * fit->draws.dimension);
    if (!summaries)
        return FAIL_MEMORY(err);
    TRY(summarize_all(request, &fit->draws, summaries, err));

    bnnd_parameter views[BNND_PARAMETER_VIEWS];
    const int count = bnnd_network_parameters(&fit->network, views);
    text_printf(out, ",\"chains\":%d,\"draws\":%d,\"parameters\":{", fit->draws.chains,
                fit->draws.draws);
    for (int i = 0; i < count; i++)
        write_parameter(out, &views[i], summaries);
    text_add(out, "}");
    write_columns(out, fit, views[0].name);
    return BNND_OK;
}

/* ---- The trace ---- */

static void write_elbo(const open_fit *fit, text_buffer *out) {
    text_add(out, ",\"step\":[");
    for (int64_t i = 0; i < fit->trace_count; i++)
        text_printf(out, "%s%lld", i ? "," : "", llround(fit->trace[i].step));
    text_add(out, "],\"elbo\":");
    write_doubles(out, &fit->trace->value, sizeof *fit->trace, fit->trace_count);
}

static bnnd_status write_trace(http_request *request, const open_fit *fit, text_buffer *out,
                               bnnd_error *err) {
    (void)request;
    const bnnd_draws *draws = &fit->draws;
    if (fit->method == BNND_METHOD_PRIOR)
        return FAIL(err, BNND_CONFLICT, "no_trace",
                    "Draws from the prior are independent, so they have no trace. Get the fit's "
                    "draws instead.");
    if (fit->method == BNND_METHOD_SVI) {
        write_elbo(fit, out);
        return BNND_OK;
    }

    const int every = CEIL_DIV(draws->draws, BNND_MAX_TRACE_POINTS / draws->chains);
    text_add(out, ",\"step\":[");
    for (int draw = 0; draw < draws->draws; draw += every)
        text_printf(out, "%s%d", draw ? "," : "", bnnd_draws_at(draws, 0, draw)->step);
    text_add(out, "],\"lp\":");

    const size_t record = bnnd_record_bytes(draws->dimension);
    write_matrix(out, &bnnd_draws_at(draws, 0, 0)->lp, record * draws->draws, draws->chains,
                 record * every, CEIL_DIV(draws->draws, every));
    return BNND_OK;
}

/* ---- The held-out rows ---- */

static const double_field number_fields[] = {
    DOUBLE_FIELD(bnnd_heldout, observed),   DOUBLE_FIELD(bnnd_heldout, mean),
    DOUBLE_FIELD(bnnd_heldout, sd),         DOUBLE_FIELD(bnnd_heldout, lower),
    DOUBLE_FIELD(bnnd_heldout, upper),      DOUBLE_FIELD(bnnd_heldout, pit),
    DOUBLE_FIELD(bnnd_heldout, log_density)};

/* The first two hold indices of classes, and are written as the classes' labels. */
static const double_field class_fields[] = {
    DOUBLE_FIELD(bnnd_heldout, observed), DOUBLE_FIELD(bnnd_heldout, label),
    DOUBLE_FIELD(bnnd_heldout, confidence), DOUBLE_FIELD(bnnd_heldout, log_density)};

static void write_classes(text_buffer *out, const bnnd_levels *classes, const void *first,
                          int64_t count) {
    text_add(out, "[");
    for (int64_t i = 0; i < count; i++) {
        const double index = double_at(first, sizeof(bnnd_heldout), i);
        json_t *class = isnan(index) ? json_null() : level_json(classes, (int)index);
        text_add(out, i ? "," : "");
        text_json(out, class);
        json_decref(class);
    }
    text_add(out, "]");
}

static void write_heldout(text_buffer *out, const open_fit *fit, int target) {
    const bool classes = fit->encoding.shape.target_kind == BNND_TARGET_CLASS;
    const double_field *fields = classes ? class_fields : number_fields;

    write_json_key(fit->encoding.targets[target].name, out);
    text_add(out, "{");
    for (int i = 0; i < (classes ? COUNT_OF(class_fields) : COUNT_OF(number_fields)); i++) {
        const char *first =
            (const char *)(fit->heldout + target * fit->heldout_count) + fields[i].offset;
        write_json_key(fields[i].name, out);
        if (classes && i < 2)
            write_classes(out, &fit->encoding.targets[target].classes, first, fit->heldout_count);
        else
            write_doubles(out, first, sizeof *fit->heldout, fit->heldout_count);
    }
    text_add(out, "}");
}

static bnnd_status write_validation(http_request *request, const open_fit *fit, text_buffer *out,
                                    bnnd_error *err) {
    (void)request;
    if (fit->heldout_count == 0)
        return FAIL(err, BNND_CONFLICT, "not_validated",
                    "No rows were held out from this fit. Fit again with \"validate\": "
                    "{\"holdout\": 0.2}.");

    text_printf(out, ",\"rows\":%lld,\"level\":%g,\"index\":[", (long long)fit->heldout_count,
                BNND_HELDOUT_LEVEL);
    for (int64_t i = 0; i < fit->heldout_count; i++)
        text_printf(out, "%s%lld", i ? "," : "", (long long)fit->heldout[i].row);

    text_add(out, "],\"targets\":{");
    for (int target = 0; target < fit->network.targets; target++)
        write_heldout(out, fit, target);
    text_add(out, "}");
    return BNND_OK;
}

/* ---- The routes ---- */

typedef struct {
    /* Adds members to the reply's object, each after a comma. */
    bnnd_status (*write)(http_request *request, const open_fit *fit, text_buffer *out,
                         bnnd_error *err);
} report;

static bnnd_status get_report(api_server *server, http_request *request, bnnd_error *err) {
    const report *wanted = request_route(request)->data;
    resource_id id;
    const open_fit *fit = NULL;
    TRY(api_fit_acquire(server, request_ref(request), &id, &fit, err));

    text_buffer out = reply_buffer(request);
    text_printf(&out, "{\"fit\":\"%s\"", id.text);
    bnnd_status status = fit_require_draws(fit, err);
    if (status == BNND_OK)
        status = wanted->write(request, fit, &out, err);
    text_add(&out, "}\n");
    fit_cache_release(server->fits, fit);
    return reply_text_if_ok(request, status, MEDIA_JSON, &out, err);
}

static const http_route rows[] = {
    {"GET", "/v1/fits/{id}/summary", get_report,
     .summary = "Each parameter's moments, quantiles, R-hat and effective sample sizes.",
     .data = &(const report){write_summary}, .reply = "Summary"},
    {"GET", "/v1/fits/{id}/trace", get_report,
     .summary = "Each chain's log density, or SVI's ELBO, by step.",
     .data = &(const report){write_trace}, .reply = "Trace"},
    {"GET", "/v1/fits/{id}/validation", get_report,
     .summary = "The predictions of the held-out rows.", .data = &(const report){write_validation},
     .reply = "Heldout"},
};
const route_table fit_report_routes = {rows, COUNT_OF(rows)};
