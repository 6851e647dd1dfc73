/* Encodings as JSON: as users see them, and in full for a fit's file. */
#include "server/json/encoding_json.h"

#include "bnnd/limits.h"
#include "bnnd/util.h"
#include "bnnd/words.h"
#include "server/json/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *const input_kind_names[BNND_INPUT_KINDS] = {
    "value", "level", "missing", "sine", "cosine", "log", "ramp", "effect", "frequency", "index"};
const char *const target_kind_names[BNND_TARGET_KINDS] = {[BNND_TARGET_REAL] = "real",
                                                          [BNND_TARGET_POSITIVE] = "positive",
                                                          [BNND_TARGET_COUNT] = "count",
                                                          [BNND_TARGET_CLASS] = "class",
                                                          [BNND_TARGET_DISCRETE] = "discrete"};

json_t *level_json(const bnnd_levels *levels, int index) {
    const char *name = levels->names[index];
    if (levels->type == BNND_LEVEL_STRING)
        return json_of_string(name);
    if (levels->type == BNND_LEVEL_BOOLEAN)
        return json_boolean(strcmp(name, "true") == 0);
    const double value = strtod(name, NULL);
    return value == floor(value) && fabs(value) <= 0x1p53 ? json_integer((json_int_t)value)
                                                          : json_real(value);
}

static json_t *levels_json(const bnnd_levels *levels, int max_count) {
    json_t *list = json_array();
    for (int i = 0; i < MIN(levels->count, max_count); i++)
        list = json_with(list, level_json(levels, i));
    return list;
}

/* Adds the first few levels to `object`, and `level_count` if some are left out. Takes over the
 * reference to `object`. */
static json_t *with_levels(json_t *object, const bnnd_levels *levels) {
    object = json_with_member(object, "levels", levels_json(levels, BNND_MAX_LISTED_LEVELS));
    if (levels->count <= BNND_MAX_LISTED_LEVELS)
        return object;
    return json_with_member(object, "level_count", json_integer(levels->count));
}

json_t *table_columns_json(const bnnd_table *table) {
    json_t *list = json_array();
    for (const bnnd_column *column = table->columns; column < table->columns + table->column_count;
         column++) {
        json_t *item = json_pack("{s:o, s:s, s:I, s:n}", "name", json_of_string(column->name),
                                 "type", bnnd_column_type_names[column->type], "missing",
                                 (json_int_t)column->missing, "levels");
        bool is_identifier;
        const bnnd_status status =
            bnnd_is_identifier(table, column, &is_identifier, &(bnnd_error){0});
        if (status != BNND_OK || is_identifier)
            item = json_with_member(item, "identifier", status == BNND_OK ? json_true() : NULL);
        list = json_with(
            list, column->type == BNND_COLUMN_CATEGORY ? with_levels(item, &column->levels) : item);
    }
    return list;
}

json_t *names_json(bnnd_names names) {
    json_t *list = json_array();
    for (int i = 0; i < names.count; i++)
        list = json_with(list, json_of_string(names.items[i]));
    return list;
}

json_t *feature_names_json(const bnnd_encoding *encoding) {
    json_t *names = json_array();
    for (int i = 0; i < encoding->feature_count; i++)
        names = json_with(names, json_of_string(encoding->features[i].name));
    return names;
}

/* "wild" is the stored name for a column's extreme outliers, such as codes for "missing". */
static json_t *wild_json(const bnnd_wild *wild) {
    return json_pack("{s:b, s:o}", "set_aside", wild->set_aside, "values",
                     json_of_doubles(wild->values, 1, &wild->count));
}

static json_t *outcomes_json(const bnnd_levels *levels) {
    return levels->count > 0 ? levels_json(levels, levels->count) : json_null();
}

static json_t *target_json(const bnnd_target *target) {
    const bnnd_bounds *bounds = &target->bounds;
    return json_pack("{s:o, s:f, s:f, s:o, s:o, s:o, s:o, s:b}", "name",
                     json_of_string(target->name), "center", target->center, "scale", target->scale,
                     "classes", outcomes_json(&target->classes), "values",
                     outcomes_json(&target->values), "floor",
                     json_of_number(bounds->has_floor ? bounds->floor : NAN), "cap",
                     json_of_number(bounds->has_cap ? bounds->cap : NAN), "whole", bounds->whole);
}

static json_t *targets_json(const bnnd_encoding *encoding, bool in_full) {
    json_t *list = json_array();
    for (int t = 0; t < encoding->shape.targets; t++) {
        json_t *item = target_json(&encoding->targets[t]);
        if (in_full)
            item = json_with_member(item, "wild", wild_json(&encoding->targets[t].wild));
        list = json_with(list, item);
    }
    return list;
}

/* Adds `origin` and `width`, which only log and ramp inputs have. Takes over `object`. */
static json_t *with_origin(json_t *object, const bnnd_input *input) {
    if (input->kind != BNND_INPUT_LOG && input->kind != BNND_INPUT_RAMP)
        return object;
    object = json_with_member(object, "origin", json_real(input->origin));
    return json_with_member(object, "width", json_real(input->width));
}

/* Adds `time`, which only a neural ODE has. Takes over `object`. */
static json_t *with_time(json_t *object, const bnnd_encoding *encoding) {
    const bnnd_time *time = &encoding->time;
    if (!time->name)
        return object;
    return json_with_member(
        object, "time",
        json_pack("{s:o, s:s, s:f, s:o, s:o, s:i}", "name", json_of_string(time->name), "type",
                  bnnd_column_type_names[time->type], "scale", time->scale, "step",
                  time->step > 0 ? json_real(time->step) : json_null(), "series",
                  json_of_string(time->series), "series_count", encoding->shape.series));
}

/* The first input of a number or a date is its value. The number that replaces a missing value of
 * that input is shown as the feature's typical value. */
static json_t *public_feature_json(const bnnd_encoding *encoding, const bnnd_feature *feature) {
    const char *type = bnnd_column_type_names[feature->type];
    if (feature->type == BNND_COLUMN_CATEGORY)
        return with_levels(
            json_pack("{s:o, s:s}", "name", json_of_string(feature->name), "type", type),
            &feature->levels);
    const double typical =
        feature->input_count ? encoding->inputs[feature->first_input].fill : feature->low;
    return json_pack("{s:o, s:s, s:f, s:f, s:f}", "name", json_of_string(feature->name), "type",
                     type, "low", feature->low, "high", feature->high, "typical", typical);
}

json_t *encoding_public_json(const bnnd_encoding *encoding) {
    json_t *features = json_array(), *inputs = json_array();
    for (int f = 0; f < encoding->feature_count; f++) {
        const bnnd_feature *feature = &encoding->features[f];
        features = json_with(features, public_feature_json(encoding, feature));
        for (int i = 0; i < feature->input_count; i++) {
            const bnnd_input *input = &encoding->inputs[feature->first_input + i];
            json_t *object = json_pack("{s:o, s:f, s:f, s:o}", "name", json_of_string(input->name),
                                       "center", input->center, "scale", input->scale, "feature",
                                       json_of_string(feature->name));
            inputs = json_with(inputs, with_origin(object, input));
        }
    }

    return with_time(json_pack("{s:o, s:o, s:o, s:o}", "inputs", inputs, "targets",
                               targets_json(encoding, false), "features", features, "identifiers",
                               levels_json(&encoding->identifiers, BNND_MAX_COLUMNS)),
                     encoding);
}

static json_t *stats_json(const bnnd_level_stats *stats) {
    if (stats->count == 0)
        return json_null();
    const int shape[] = {stats->responses, stats->count};
    return json_pack("{s:o, s:o, s:o}", "values",
                     stats->values ? json_of_doubles(stats->values, 1, &stats->count) : json_null(),
                     "rows", json_of_floats(stats->rows, 1, &stats->count), "effects",
                     json_of_floats(stats->effects, 2, shape));
}

static json_t *sketch_json(const bnnd_encoding *encoding) {
    json_t *list = json_array();
    for (int i = 0; i < encoding->sketch_count; i++)
        list = json_with(list, json_integer(encoding->sketch[i]));
    return list;
}

static json_t *feature_json(const bnnd_encoding *encoding, const bnnd_feature *feature) {
    json_t *inputs = json_array();
    for (int i = 0; i < feature->input_count; i++) {
        const bnnd_input *input = &encoding->inputs[feature->first_input + i];
        json_t *object = json_pack("{s:o, s:f, s:f, s:s, s:i, s:f}", "name",
                                   json_of_string(input->name), "center", input->center, "scale",
                                   input->scale, "kind", input_kind_names[input->kind], "argument",
                                   input->argument, "fill", input->fill);
        inputs = json_with(inputs, with_origin(object, input));
    }

    return json_pack("{s:o, s:s, s:o, s:f, s:f, s:f, s:f, s:b, s:o, s:o, s:o}", "name",
                     json_of_string(feature->name), "type", bnnd_column_type_names[feature->type],
                     "levels", levels_json(&feature->levels, BNND_MAX_LEVELS), "low", feature->low,
                     "high", feature->high, "trend", feature->trend, "reach", feature->reach,
                     "percent", feature->percent, "wild", wild_json(&feature->wild), "stats",
                     stats_json(&feature->stats), "inputs", inputs);
}

json_t *encoding_to_json(const bnnd_encoding *encoding) {
    json_t *features = json_array();
    for (int f = 0; f < encoding->feature_count; f++)
        features = json_with(features, feature_json(encoding, &encoding->features[f]));

    const bnnd_spelling *spelling = &encoding->spelling;
    json_t *object = json_pack(
        "{s:o, s:o, s:s, s:o, s:o, s:s, s:s?, s:o}", "features", features, "targets",
        targets_json(encoding, true), "target_kind", target_kind_names[encoding->shape.target_kind],
        "weights", json_of_string(encoding->weights), "offset", json_of_string(encoding->offset),
        "decimal", (char[]){spelling->decimal, '\0'}, "date_order",
        bnnd_date_order_names[spelling->date_order], "missing", json_of_string(spelling->missing));

    object = json_with_member(object, "keeps_support", json_boolean(encoding->shape.keeps_support));
    if (encoding->channel_size > 1)
        object = json_with_member(object, "channel_size", json_integer(encoding->channel_size));
    object = json_with_member(object, "zeros", json_boolean(encoding->shape.zeros));
    object = json_with_member(object, "censored", json_of_string(encoding->censored));
    object = json_with_member(object, "event", json_of_string(encoding->event));
    object = json_with_member(object, "noise_ceiling", json_real(encoding->shape.noise_ceiling));
    object = json_with_member(object, "farthest_shift", json_real(encoding->shape.farthest_shift));
    object =
        json_with_member(object, "copies", json_of_string(bnnd_copies_names[encoding->copies]));
    object = json_with_member(object, "weights_are",
                              json_of_string(bnnd_weights_are_names[encoding->weights_are]));
    object = json_with_member(object, "identifiers",
                              levels_json(&encoding->identifiers, BNND_MAX_COLUMNS));
    object = json_with_member(object, "sketch", sketch_json(encoding));
    return with_time(object, encoding);
}
