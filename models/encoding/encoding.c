/* Learns an encoding: assigns the table's columns their roles, decides which rows count, and then
 * learns the targets (targets.c) and the features (features.c) from those rows. */
#include "models/encoding/internal.h"

#include "bnnd/limits.h"
#include "bnnd/util.h"

#include <stdlib.h>
#include <string.h>

const char *const bnnd_copies_names[BNND_COPIES_CHOICES] = {
    [BNND_COPIES_MERGE] = "merge", [BNND_COPIES_KEEP] = "keep"};
const char *const bnnd_weights_are_names[BNND_WEIGHTS_CHOICES] = {
    [BNND_WEIGHTS_COUNTS] = "counts", [BNND_WEIGHTS_RELATIVE] = "relative"};

/* Integer weights are taken as counts of rows only if the smallest is below this. Survey weights
 * are often integers too, but large ones. */
static const double SMALL_COUNT = 10;

/* The table's columns, by role. */
typedef struct {
    const bnnd_column **targets, **features;
    const bnnd_column *weights, *offset, *time, *series, *censored, *event;
    int feature_count;
    const char **fields; /* [column]: the request's field that names it, or NULL */
} role_columns;

/* Finds a column and assigns it the role `field`. A column may be a feature as well as a weight or
 * an offset, but a target can have no other role. */
static bnnd_status assign_role(const bnnd_table *table, const char *name, const char *field,
                               role_columns *by_role, const bnnd_column **out, bnnd_error *err) {
    TRY(bnnd_table_column(table, name, field, out, err));
    const char **owner = &by_role->fields[*out - table->columns];
    if (*owner && strcmp(*owner, field) == 0)
        return FAIL_FIELD(err, field, "\"%s\" names \"%.200s\" twice. Name it once.", field, name);
    if (*owner && strcmp(*owner, "target") == 0)
        return FAIL_FIELD(err, field,
                          "\"%.200s\" is a target, so the fit must not be given it. Take it out "
                          "of \"%s\".",
                          name, field);
    if (*owner && (*out == by_role->censored || *out == by_role->event))
        return FAIL_FIELD(err, field,
                          "\"%.200s\" says whether the target was observed, which is not known of "
                          "a row to predict. Take it out of \"%s\".",
                          name, field);
    *owner = field;
    return BNND_OK;
}

static bnnd_status assign_roles(const bnnd_table *table, const bnnd_roles *roles,
                                role_columns *by_role, bnnd_error *err) {
    for (int t = 0; t < roles->targets.count; t++)
        TRY(assign_role(table, roles->targets.items[t], "target", by_role, &by_role->targets[t],
                        err));
    if (roles->censored)
        TRY(assign_role(table, roles->censored, "censored", by_role, &by_role->censored, err));
    if (roles->event)
        TRY(assign_role(table, roles->event, "event", by_role, &by_role->event, err));
    if (roles->weights)
        TRY(assign_role(table, roles->weights, "weights", by_role, &by_role->weights, err));
    if (roles->offset)
        TRY(assign_role(table, roles->offset, "offset", by_role, &by_role->offset, err));
    if (roles->time)
        TRY(assign_role(table, roles->time, "time", by_role, &by_role->time, err));
    if (roles->series)
        TRY(assign_role(table, roles->series, "series", by_role, &by_role->series, err));
    if (roles->features.items) {
        for (int i = 0; i < roles->features.count; i++) {
            const bnnd_column *column;
            TRY(assign_role(table, roles->features.items[i], "features", by_role, &column, err));
            by_role->features[by_role->feature_count++] = column;
        }
        return BNND_OK;
    }

    for (int c = 0; c < table->column_count; c++)
        if (!by_role->fields[c])
            by_role->features[by_role->feature_count++] = &table->columns[c];
    return BNND_OK;
}

static bnnd_status check_roles(const bnnd_roles *roles, const bnnd_model *model, bnnd_error *err) {
    if (roles->targets.count < 1 || roles->targets.count > BNND_MAX_TARGETS)
        return FAIL_FIELD(err, "target", "\"target\" must name between 1 and %d columns.",
                          BNND_MAX_TARGETS);

    const char *field = roles->time ? "time" : "series";
    if (!bnnd_is_ode(model) && (roles->time || roles->series))
        return FAIL_FIELD(err, field,
                          "\"%s\" is for a neural ODE. Give the model \"dynamics\": {}, or leave "
                          "it out.",
                          field);

    if (bnnd_is_ode(model) && !roles->time)
        return FAIL_FIELD(err, "time",
                          "A model with \"dynamics\" needs \"time\": the column that holds each "
                          "row's time, as a number or a date.");

    if (bnnd_is_ode(model) && roles->offset)
        return FAIL_FIELD(err, "offset",
                          "A neural ODE's targets are its states, which take no offset. Subtract "
                          "it from them, or make it a feature.");

    if (bnnd_is_ode(model) && roles->copies == BNND_COPIES_MERGE)
        return FAIL_FIELD(err, "copies",
                          "A neural ODE's rows are moments of a series, so none is a copy of "
                          "another. Leave out \"copies\".");

    if (roles->weights_are && !roles->weights)
        return FAIL_FIELD(err, "weights_are",
                          "\"weights_are\" describes a column of weights. Name that in "
                          "\"weights\", or leave it out.");
    return check_censoring_roles(roles, model, err);
}

/* A neural ODE keeps every row, because a row's inputs drive the simulation even if it has no
 * target. */
static bnnd_status keep_all_rows(training_data *data, const role_columns *by_role, int targets,
                                 bnnd_error *err) {
    data->count = data->table->rows;
    for (int64_t row = 0; row < data->count; row++)
        data->weights[row] = 1;
    for (int t = 0; t < targets; t++)
        if (by_role->targets[t]->missing == data->count)
            return FAIL_FIELD(err, "target",
                              "No row has a value for \"%.200s\". For a state that is never "
                              "observed, use dynamics.latent_states.",
                              by_role->targets[t]->name);
    return BNND_OK;
}

/* Sets each row's weight, which is NaN if the row lacks a target, and checks the offsets. */
static bnnd_status weigh_rows(training_data *data, role_columns *by_role, int targets,
                              bnnd_error *err) {
    const bnnd_table *table = data->table;
    for (int64_t row = 0; row < table->rows; row++) {
        bool complete = true;
        for (int t = 0; t < targets; t++)
            complete &= !isnan(by_role->targets[t]->values[row]);
        data->weights[row] = complete ? 1 : NAN;
        data->count += complete;
    }

    if (data->count == 0)
        return FAIL_FIELD(err, "target",
                          "No row has a value for %s\"%.200s\", so there is nothing to learn from.",
                          targets > 1 ? "every target, such as " : "", by_role->targets[0]->name);

    if (by_role->offset)
        TRY(column_of_offsets(table, by_role->offset->name, data->weights, &by_role->offset, err));
    if (!by_role->weights)
        return BNND_OK;

    TRY(column_of_weights(table, by_role->weights->name, data->weights, &by_role->weights, err));
    bool any = false;
    for (int64_t row = 0; row < table->rows; row++) {
        data->weights[row] *= by_role->weights->values[row];
        any |= data->weights[row] > 0;
    }
    if (any)
        return BNND_OK;

    return FAIL_FIELD(err, "weights",
                      "Every weight in \"%.200s\" is 0. Give some rows a weight above 0.",
                      by_role->weights->name);
}

static bnnd_status choose_features(const training_data *data, const bnnd_roles *roles,
                                   role_columns *by_role, bnnd_error *err) {
    if (by_role->time) { /* an autonomous ODE needs no features */
        if (!roles->features.items)
            by_role->feature_count =
                keep_useful_features(data, by_role->features, by_role->feature_count);
        return BNND_OK;
    }

    if (by_role->feature_count == 0)
        return FAIL_FIELD(err, "features", "A fit needs at least one feature to predict from. %s",
                          roles->features.items ? "List some in \"features\", or leave it out."
                                                : "Add a column beside the target.");
    if (roles->features.items)
        return BNND_OK;

    const char *example = by_role->features[0]->name;
    by_role->feature_count = keep_useful_features(data, by_role->features, by_role->feature_count);
    if (by_role->feature_count > 0)
        return BNND_OK;

    return FAIL_FIELD(err, "features",
                      "No feature is left: every other column, such as \"%.200s\", is constant, "
                      "empty, free text or an identifier. Add a column that varies, or list the "
                      "ones to use in \"features\".",
                      example);
}

/* Guesses whether weights are counts or relative, and warns of the guess. */
static bnnd_weights_are guess_weights(const training_data *data, const bnnd_column *weights) {
    double least = INFINITY;
    bool whole = true;
    for (int64_t row = 0; row < data->table->rows; row++) {
        if (!row_has_value(data, weights->values, row) || weights->values[row] == 0)
            continue;
        least = fmin(least, weights->values[row]);
        whole = whole && weights->values[row] == floor(weights->values[row]);
    }

    const bool counts = whole && least < SMALL_COUNT;
    bnnd_notes_add(data->warnings, "weights_guessed",
                   "The weights in \"%.200s\" are taken as %s. If that is wrong, set "
                   "\"weights_are\" to \"%s\".",
                   weights->name,
                   counts ? "counts, so a weight of 2 is two rows"
                          : "relative, and are scaled to a mean of 1",
                   bnnd_weights_are_names[counts ? BNND_WEIGHTS_RELATIVE : BNND_WEIGHTS_COUNTS]);
    return counts ? BNND_WEIGHTS_COUNTS : BNND_WEIGHTS_RELATIVE;
}

/* Allocates the encoding's targets and features, and copies into it the name of every column
 * used. */
static bnnd_status copy_column_names(const bnnd_table *table, const role_columns *by_role,
                                     int targets, bnnd_encoding *out, bnnd_error *err) {
    out->targets = calloc(targets, sizeof *out->targets);
    out->features = calloc(MAX(by_role->feature_count, 1), sizeof *out->features);
    if (!out->targets || !out->features)
        return FAIL_MEMORY(err);

    out->shape = (bnnd_data_shape){.targets = targets, .has_offset = by_role->offset};
    out->feature_count = by_role->feature_count;
    out->spelling = table->spelling;

    bool copied =
        encoding_copy_name(table->spelling.missing, &out->spelling.missing) &&
        encoding_copy_name(by_role->weights ? by_role->weights->name : NULL, &out->weights) &&
        encoding_copy_name(by_role->offset ? by_role->offset->name : NULL, &out->offset) &&
        encoding_copy_name(by_role->censored ? by_role->censored->name : NULL, &out->censored) &&
        encoding_copy_name(by_role->event ? by_role->event->name : NULL, &out->event) &&
        encoding_copy_name(by_role->time ? by_role->time->name : NULL, &out->time.name) &&
        encoding_copy_name(by_role->series ? by_role->series->name : NULL, &out->time.series);
    for (int t = 0; copied && t < targets; t++)
        copied = encoding_copy_name(by_role->targets[t]->name, &out->targets[t].name);
    for (int f = 0; copied && f < by_role->feature_count; f++)
        copied = encoding_copy_name(by_role->features[f]->name, &out->features[f].name);
    return copied ? BNND_OK : FAIL_MEMORY(err);
}

static bnnd_status find_identifiers(const training_data *data, role_columns *by_role,
                                    bnnd_levels *out, bnnd_error *err) {
    const bnnd_table *table = data->table;
    out->names = calloc(table->column_count, sizeof *out->names);
    if (!out->names)
        return FAIL_MEMORY(err);

    for (int f = 0; f < by_role->feature_count; f++)
        by_role->fields[by_role->features[f] - table->columns] = "features";
    for (int c = 0; c < table->column_count; c++)
        if (!by_role->fields[c] && is_identifier(data, &table->columns[c]) &&
            !encoding_copy_name(table->columns[c].name, &out->names[out->count++]))
            return FAIL_MEMORY(err);
    return BNND_OK;
}

/* This gives no warning, because encoding the rows gives it later. */
static bnnd_status drop_copies(training_data *data, const bnnd_encoding *encoding,
                               bnnd_error *err) {
    int64_t merged;
    TRY(merge_copies(encoding, data->table, data->weights, &merged, NULL, err));
    data->count -= merged;
    return BNND_OK;
}

static bnnd_status learn(training_data *data, const bnnd_roles *roles, const bnnd_model *model,
                         role_columns *by_role, bnnd_encoding *out, bnnd_error *err) {
    const int targets = roles->targets.count;
    TRY(assign_roles(data->table, roles, by_role, err));
    TRY(by_role->time ? keep_all_rows(data, by_role, targets, err)
                      : weigh_rows(data, by_role, targets, err));
    for (int t = 0; t < targets; t++)
        TRY(check_target_type(by_role->targets[t], model->likelihood, err));
    TRY(choose_features(data, roles, by_role, err));
    TRY(copy_column_names(data->table, by_role, targets, out, err));
    TRY(find_identifiers(data, by_role, &out->identifiers, err));

    out->copies = roles->copies || bnnd_model_is_default(model) ? roles->copies : BNND_COPIES_KEEP;
    out->weights_are = roles->weights_are;
    if (by_role->weights && !roles->weights_are)
        out->weights_are = guess_weights(data, by_role->weights);
    TRY(drop_copies(data, out, err));

    if (bnnd_censoring_column(out))
        TRY(learn_censoring(data, out, err));
    TRY(learn_targets(data, roles, model, out, err));
    if (by_role->time)
        TRY(learn_time(data, by_role->time, by_role->series, by_role->targets, out, err));
    return learn_features(data, by_role->features, out, err);
}

/* Whether the user counts on the number of inputs, so that none may be added. */
static bool fixes_inputs(const bnnd_model *model) {
    return model->graph && (model->graph->input_shape.rank || model->graph->value_count);
}

bnnd_status bnnd_encoding_learn(const bnnd_table *table, const bnnd_roles *roles,
                                const bnnd_model *model, bnnd_encoding *out, bnnd_notes *warnings,
                                bnnd_error *err) {
    *out = (bnnd_encoding){.time.dynamics = model->dynamics};
    TRY(check_roles(roles, model, err));
    training_data data = {.table = table,
                          .weights = malloc(MAX(table->rows, 1) * sizeof(double)),
                          .scratch = malloc(MAX(table->rows, 1) * sizeof(double)),
                          .standardize = model->standardize,
                          .adaptive = model->standardize && model->depth != 0 &&
                                      !bnnd_is_ode(model) && model->prior.kind == BNND_PRIOR_AUTO &&
                                      model->weight_priors[0].kind == BNND_PRIOR_UNSET &&
                                      !fixes_inputs(model),
                          .graph = model->graph,
                          .warnings = warnings};
    role_columns by_role = {.targets = calloc(roles->targets.count, sizeof(const bnnd_column *)),
                            .features = calloc(table->column_count, sizeof(const bnnd_column *)),
                            .fields = calloc(table->column_count, sizeof(const char *))};
    const bnnd_status status =
        data.weights && data.scratch && by_role.targets && by_role.features && by_role.fields
            ? learn(&data, roles, model, &by_role, out, err)
            : FAIL_MEMORY(err);

    free(data.weights);
    free(data.scratch);
    free(by_role.targets);
    free(by_role.features);
    free(by_role.fields);
    if (status != BNND_OK)
        bnnd_encoding_free(out);
    return status;
}

bnnd_status bnnd_encoding_rescale(bnnd_encoding *encoding, const bnnd_table *table,
                                  const bnnd_rows *rows, bool standardize, bnnd_error *err) {
    double *weights = malloc(2 * table->rows * sizeof *weights);
    if (!weights)
        return FAIL_MEMORY(err);

    for (int64_t row = 0; row < table->rows; row++)
        weights[row] = NAN;
    for (int64_t i = 0; i < rows->count; i++)
        weights[rows->source[i]] = rows->weight ? rows->weight[i] : 1;

    const training_data data = {.table = table,
                                .weights = weights,
                                .count = rows->count,
                                .scratch = weights + table->rows,
                                .standardize = standardize};
    bnnd_status status = rescale_targets(&data, encoding, err);
    if (status == BNND_OK)
        status = relearn_features(&data, encoding, true, err);
    free(weights);
    return status;
}

static bnnd_status update_ranges(training_data *data, bnnd_encoding *encoding, bnnd_error *err) {
    const bnnd_table *table = data->table;
    for (int64_t row = 0; row < table->rows; row++)
        data->weights[row] = 1;
    for (int t = 0; t < encoding->shape.targets; t++) {
        const bnnd_column *target;
        TRY(bnnd_table_column(table, encoding->targets[t].name, "target", &target, err));
        for (int64_t row = 0; row < table->rows && !encoding->time.name; row++)
            if (isnan(target->values[row]))
                data->weights[row] = NAN;
    }
    for (int64_t row = 0; row < table->rows; row++)
        data->count += !isnan(data->weights[row]);

    const bnnd_column *weights =
        encoding->weights ? bnnd_table_find(table, encoding->weights) : NULL;
    if (weights && !encoding->weights_are)
        encoding->weights_are = guess_weights(data, weights);
    TRY(drop_copies(data, encoding, err));
    if (bnnd_censoring_column(encoding))
        TRY(learn_censoring(data, encoding, err));
    TRY(update_targets(data, encoding, err));
    return relearn_features(data, encoding, false, err);
}

bnnd_status bnnd_encoding_update_ranges(bnnd_encoding *encoding, const bnnd_table *table,
                                        bnnd_notes *warnings, bnnd_error *err) {
    double *weights = malloc(2 * MAX(table->rows, 1) * sizeof *weights);
    if (!weights)
        return FAIL_MEMORY(err);
    training_data data = {
        .table = table, .weights = weights, .scratch = weights + table->rows, .warnings = warnings};
    const bnnd_status status = update_ranges(&data, encoding, err);
    free(weights);
    return status;
}
