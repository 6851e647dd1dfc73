/* Reads a single fit's file. It may come from a stranger, and a correct checksum proves only that
 * it was not damaged by accident, so every count and index is checked before anything relies on
 * it. */
#include "server/fits/reader.h"

#include "server/json/encoding_json.h"
#include "server/json/json.h"
#include "server/json/model_json.h"

#include <math.h>
#include <string.h>

static bool is_count_within(uint64_t count, uint64_t most) {
    return count >= 1 && count <= most;
}

static bnnd_status read_header(const mapped_file *file, fit_header *header, bnnd_error *err) {
    if (file->size < sizeof header->magic ||
        memcmp(file->bytes, FIT_MAGIC, sizeof header->magic) != 0)
        return FAIL(err, BNND_DAMAGED, "not_a_fit",
                    "This is not a fit's file. One comes from GET /v1/fits/{id}/export or from "
                    "bnnd fit, and curl must send it with --data-binary.");
    if (file->size < sizeof *header)
        return FIT_DAMAGED(err, "it is cut short");

    memcpy(header, file->bytes, sizeof *header);
    TRY(fit_check_format(header->format, FIT_FORMAT, err));
    if (header->format < 1 || !is_count_within(header->chains, BNND_MAX_CHAINS) ||
        !is_count_within(header->draws, BNND_MAX_DRAWS) ||
        !is_count_within(header->dimension, BNND_MAX_PARAMETERS + BNND_MAX_TARGETS))
        return FIT_DAMAGED(err, "its header is impossible");
    if (header->json_bytes > file->size || fit_offsets_of(header).end != file->size)
        return FIT_DAMAGED(err, "it is cut short, or its length has changed");
    return BNND_OK;
}

static bnnd_status find_parts(open_fit *fit, const fit_header *header, bnnd_error *err) {
    const fit_offsets at = fit_offsets_of(header);
    const char *bytes = fit->file.bytes;
    TRY(fit_checksum(&fit->file, at.checksum, &fit->checksum, err));
    if (memcmp(&fit->checksum, bytes + at.checksum, sizeof fit->checksum) != 0)
        return FIT_DAMAGED(err, "its checksum is wrong");

    fit->draws = fit_mapped_draws(header, &fit->file);
    fit->trace = (const fit_trace_point *)(bytes + at.trace);
    fit->trace_count = header->trace_count;
    fit->heldout = (const bnnd_heldout *)(bytes + at.heldout);
    fit->nonconformity = (const double *)(bytes + at.nonconformity);
    return BNND_OK;
}

/* ---- The JSON ---- */

/* Format 1 has neither member, so its model counts as the user's own. */
static void read_origin(open_fit *fit) {
    const json_t *automatic = json_object_get(fit->description, "automatic");
    for (size_t i = 0; i < json_array_size(automatic); i++) {
        const int choice =
            json_name_index(json_array_get(automatic, i), bnnd_choice_names, BNND_CHOICES);
        fit->origin.automatic |= choice < 0 ? 0 : 1 << choice;
    }

    const json_int_t fresh = json_integer_value(json_object_get(fit->description, "fresh_rows"));
    fit->origin.fresh_rows = is_count_within(fresh, BNND_MAX_ROWS) ? fresh : fit->rows;
    const json_int_t updates = json_integer_value(json_object_get(fit->description, "updates"));
    fit->origin.updates = (int)CLAMP(updates, 0, BNND_MAX_STEPS);
}

/* Readers of the description rely on these fields, and on their agreeing with the rest. */
static bnnd_status read_description(open_fit *fit, bnnd_error *err) {
    const json_t *description = fit->description;
    const json_t *diagnostics = json_object_get(description, "diagnostics");
    const json_t *method = json_object_get(description, "method");
    const json_t *verdict = json_object_get(diagnostics, "verdict");
    const json_int_t chains = json_integer_value(json_object_get(description, "chains"));
    const json_int_t draws = json_integer_value(json_object_get(description, "draws"));
    const json_int_t rows = json_integer_value(json_object_get(description, "rows"));
    if (!json_is_string(method) || !json_is_string(verdict) ||
        !json_is_boolean(json_object_get(description, "partial")) ||
        !json_is_array(json_object_get(diagnostics, "reasons")) ||
        !json_is_array(json_object_get(description, "warnings")))
        return FIT_DAMAGED(err, "its description lacks a field");

    const int method_index = json_name_index(method, bnnd_method_names, BNND_METHODS);
    const int verdict_index = json_name_index(verdict, bnnd_verdict_names, BNND_VERDICTS);
    if (method_index <= BNND_METHOD_AUTO || verdict_index < 0 || chains != fit->draws.chains ||
        draws != fit->draws.draws || !is_count_within(rows, BNND_MAX_ROWS))
        return FIT_DAMAGED(err, "its description does not fit its draws");

    fit->method = (bnnd_method)method_index;
    fit->verdict = (bnnd_verdict)verdict_index;
    fit->rows = rows;
    read_origin(fit);
    fit->dataset = json_string_value(json_object_get(fit->description, "dataset"));
    return BNND_OK;
}

static bool has_name_at(const json_t *list, int index, const char *name) {
    const char *listed = json_string_value(json_array_get(list, (size_t)index));
    return listed && strcmp(listed, name) == 0;
}

/* Clients choose which columns to send from the description, so it must match the encoding. */
static bool describes_columns(const json_t *description, const bnnd_encoding *encoding) {
    const json_t *features = json_object_get(description, "features");
    const json_t *targets = json_object_get(description, "targets");
    bool agrees = json_array_size(features) == (size_t)encoding->feature_count &&
                  json_array_size(targets) == (size_t)encoding->shape.targets;
    for (int i = 0; agrees && i < encoding->feature_count; i++)
        agrees = has_name_at(features, i, encoding->features[i].name);
    for (int i = 0; agrees && i < encoding->shape.targets; i++)
        agrees = has_name_at(targets, i, encoding->targets[i].name);
    return agrees;
}

static bnnd_status read_network(open_fit *fit, const json_t *encoding, bnnd_error *err) {
    json_t *model = json_object_get(fit->description, "model");
    if (!json_is_object(model) || !json_is_object(encoding))
        return FIT_DAMAGED(err, "it lacks its model or its encoding");

    TRY(model_from_json(model, &fit->model, err));
    TRY(encoding_from_json(encoding, &fit->encoding, err));
    if (!describes_columns(fit->description, &fit->encoding))
        return FIT_DAMAGED(err, "its description and its encoding name different columns");
    if (bnnd_is_ode(&fit->model) != (fit->encoding.time.name != NULL))
        return FIT_DAMAGED(err, "only one of its model and its encoding is of a neural ODE");

    fit->encoding.time.dynamics = fit->model.dynamics;
    TRY(bnnd_model_network(&fit->model, &fit->encoding.shape, &fit->network, err));

    const bnnd_data_shape *shape = &fit->encoding.shape;
    const bnnd_likelihood_info *likelihood = &bnnd_likelihoods[fit->model.likelihood];
    const bool likelihood_matches =
        shape->target_kind == BNND_TARGET_DISCRETE
            ? fit->model.likelihood == BNND_CATEGORICAL || likelihood->ordered
            : likelihood->target == shape->target_kind;
    if (fit->network.dimension != fit->draws.dimension || !likelihood_matches ||
        shape->zeros != fit->model.zeros || shape->keeps_support != (likelihood->label_columns > 0))
        return FIT_DAMAGED(err, "its model does not fit its draws and its encoding");
    return BNND_OK;
}

static bnnd_status read_json(open_fit *fit, const fit_header *header, bnnd_error *err) {
    json_t *root = NULL;
    bnnd_status status = json_parse_fit(fit->file.bytes + fit_offsets_of(header).json,
                                        header->json_bytes, &root, err);
    if (status == BNND_OK) {
        fit->description = json_incref(json_object_get(root, "description"));
        status = read_description(fit, err);
    }
    if (status == BNND_OK)
        status = read_network(fit, json_object_get(root, "encoding"), err);

    json_decref(root);
    if (status == BNND_OK || status == BNND_DAMAGED || status == BNND_NO_MEMORY)
        return status;

    return FAIL(err, BNND_DAMAGED, "damaged_fit",
                "The fit's file is damaged. Use another copy of it, or fit again. In its JSON: %s",
                err->message);
}

/* ---- The held-out rows ---- */

static bool is_class(double index, const bnnd_target *target) {
    return index >= 0 && index < target->classes.count;
}

static bnnd_status check_heldout(open_fit *fit, const fit_header *header, bnnd_error *err) {
    const int targets = fit->network.targets;
    if (header->heldout_cells % targets != 0)
        return FIT_DAMAGED(err, "its held-out rows do not fit its targets");

    fit->heldout_count = header->heldout_cells / targets;
    if (fit->encoding.shape.target_kind != BNND_TARGET_CLASS)
        return BNND_OK;

    for (int64_t cell = 0; cell < header->heldout_cells; cell++) {
        const bnnd_target *target = &fit->encoding.targets[cell / fit->heldout_count];
        const bnnd_heldout *row = &fit->heldout[cell];
        if (!is_class(row->observed, target) ||
            !(isnan(row->label) || is_class(row->label, target)))
            return FIT_DAMAGED(err, "a held-out row has an unknown class");
    }
    return BNND_OK;
}

bnnd_status fit_read(open_fit *fit, bnnd_error *err) {
    fit_header header;
    TRY(read_header(&fit->file, &header, err));
    TRY(find_parts(fit, &header, err));
    TRY(read_json(fit, &header, err));
    return check_heldout(fit, &header, err);
}

void fit_free_contents(open_fit *fit) {
    json_decref(fit->description);
    bnnd_model_free(&fit->model);
    bnnd_encoding_free(&fit->encoding);
}
