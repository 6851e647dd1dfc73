/* Encodings as JSON. The stored form arrives inside imported fits, so reading it checks all that
 * the encoder later indexes or divides by. */
#include "server/formats/encoding_json.h"

#include "bnnd/limits.h"
#include "bnnd/util.h"
#include "bnnd/words.h"
#include "server/formats/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *const input_kind_names[BNND_INPUT_KINDS] = {"value", "level",  "missing",
                                                               "sine",  "cosine", "log"};
static const char *const target_kind_names[] = {[BNND_TARGET_REAL] = "real",
                                                [BNND_TARGET_POSITIVE] = "positive",
                                                [BNND_TARGET_COUNT] = "count",
                                                [BNND_TARGET_CLASS] = "class"};

json_t *level_json(const bnnd_levels *levels, int index) {
    const char *name = levels->names[index];
    if (levels->type == BNND_LEVEL_STRING) return json_of_string(name);
    if (levels->type == BNND_LEVEL_BOOLEAN) return json_boolean(strcmp(name, "true") == 0);
    const double value = strtod(name, NULL);
    return value == floor(value) && fabs(value) <= 0x1p53 ? json_integer((json_int_t)value)
                                                          : json_real(value);
}

static json_t *levels_json(const bnnd_levels *levels) {
    json_t *list = json_array();
    for (int i = 0; i < levels->count; i++) list = json_with(list, level_json(levels, i));
    return list;
}

json_t *table_columns_json(const bnnd_table *table) {
    json_t *list = json_array();
    for (const bnnd_column *column = table->columns; column < table->columns + table->column_count;
         column++) {
        json_t *levels =
            column->type == BNND_COLUMN_CATEGORY ? levels_json(&column->levels) : json_null();
        list =
            json_with(list, json_pack("{s:o, s:s, s:I, s:o}", "name", json_of_string(column->name),
                                      "type", bnnd_column_type_names[column->type], "missing",
                                      (json_int_t)column->missing, "levels", levels));
    }
    return list;
}

static json_t *targets_json(const bnnd_encoding *encoding) {
    json_t *list = json_array();
    for (int t = 0; t < encoding->shape.targets; t++) {
        const bnnd_target *target = &encoding->targets[t];
        json_t *classes = target->classes.count > 0 ? levels_json(&target->classes) : json_null();
        list = json_with(list, json_pack("{s:o, s:f, s:f, s:o}", "name",
                                         json_of_string(target->name), "center", target->center,
                                         "scale", target->scale, "classes", classes));
    }
    return list;
}

/* Adds what only a logarithm has. Takes over `object`. */
static json_t *with_logarithm(json_t *object, const bnnd_input *input) {
    if (input->kind != BNND_INPUT_LOG ||
        (json_object_set_new(object, "origin", json_real(input->origin)) == 0 &&
         json_object_set_new(object, "width", json_real(input->width)) == 0))
        return object;
    json_decref(object);
    return NULL;
}

/* Adds what only a neural ODE has. Takes over `object`. */
static json_t *with_time(json_t *object, const bnnd_encoding *encoding) {
    const bnnd_time *time = &encoding->time;
    if (!time->name) return object;
    return json_with_member(
        object, "time",
        json_pack("{s:o, s:s, s:f, s:o, s:o, s:i}", "name", json_of_string(time->name), "type",
                  bnnd_column_type_names[time->type], "scale", time->scale, "step",
                  time->step > 0 ? json_real(time->step) : json_null(), "series",
                  json_of_string(time->series), "series_count", encoding->shape.series));
}

/* A number's or a date's first input is its value, and what fills a gap there is typical of it. */
static json_t *public_feature_json(const bnnd_encoding *encoding, const bnnd_feature *feature) {
    const char *type = bnnd_column_type_names[feature->type];
    if (feature->type == BNND_COLUMN_CATEGORY)
        return json_pack("{s:o, s:s, s:o}", "name", json_of_string(feature->name), "type", type,
                         "levels", levels_json(&feature->levels));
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
            inputs = json_with(inputs, with_logarithm(object, input));
        }
    }
    return with_time(json_pack("{s:o, s:o, s:o}", "inputs", inputs, "targets",
                               targets_json(encoding), "features", features),
                     encoding);
}

static json_t *feature_json(const bnnd_encoding *encoding, const bnnd_feature *feature) {
    json_t *inputs = json_array();
    for (int i = 0; i < feature->input_count; i++) {
        const bnnd_input *input = &encoding->inputs[feature->first_input + i];
        json_t *object = json_pack("{s:o, s:f, s:f, s:s, s:i, s:f}", "name",
                                   json_of_string(input->name), "center", input->center, "scale",
                                   input->scale, "kind", input_kind_names[input->kind], "argument",
                                   input->argument, "fill", input->fill);
        inputs = json_with(inputs, with_logarithm(object, input));
    }
    return json_pack("{s:o, s:s, s:o, s:f, s:f, s:o}", "name", json_of_string(feature->name),
                     "type", bnnd_column_type_names[feature->type], "levels",
                     levels_json(&feature->levels), "low", feature->low, "high", feature->high,
                     "inputs", inputs);
}

json_t *encoding_to_json(const bnnd_encoding *encoding) {
    json_t *features = json_array();
    for (int f = 0; f < encoding->feature_count; f++)
        features = json_with(features, feature_json(encoding, &encoding->features[f]));
    const bnnd_spelling *spelling = &encoding->spelling;
    json_t *object = json_pack(
        "{s:o, s:o, s:s, s:o, s:o, s:s, s:s?, s:o}", "features", features, "targets",
        targets_json(encoding), "target_kind", target_kind_names[encoding->shape.target_kind],
        "weights", json_of_string(encoding->weights), "offset", json_of_string(encoding->offset),
        "decimal", (char[]){spelling->decimal, '\0'}, "date_order",
        bnnd_date_order_names[spelling->date_order], "missing", json_of_string(spelling->missing));
    return with_time(object, encoding);
}

#define REQUIRE(condition, part) \
    do { \
        if (!(condition)) \
            return FAIL( \
                err, BNND_DAMAGED, "damaged_fit", \
                "The fit's encoding is damaged, in its %s. Export the fit again, or refit.", \
                part); \
    } while (0)

/* -1 if it is none of them. */
static int find_name(const json_t *name, const char *const *names, int count) {
    for (int i = 0; i < count && json_is_string(name); i++)
        if (names[i] && strcmp(names[i], json_string_value(name)) == 0) return i;
    return -1;
}

static bnnd_status read_string(const json_t *object, const char *key, bool optional, char **out,
                               bnnd_error *err) {
    const json_t *value = json_object_get(object, key);
    if (optional && json_is_null(value)) return BNND_OK;
    REQUIRE(json_is_string(value), key);
    *out = strdup(json_string_value(value));
    return *out ? BNND_OK : FAIL_MEMORY(err);
}

static double number_at(const json_t *object, const char *key) {
    return json_to_number(json_object_get(object, key));
}

static bnnd_level_type level_type_of(const json_t *level) {
    return json_is_number(level)    ? BNND_LEVEL_NUMBER
           : json_is_boolean(level) ? BNND_LEVEL_BOOLEAN
                                    : BNND_LEVEL_STRING;
}

static bnnd_status read_levels(const json_t *list, bnnd_levels *out, bnnd_error *err) {
    const size_t count = json_array_size(list);
    if (count == 0) return BNND_OK;
    REQUIRE(count <= BNND_MAX_LEVELS, "levels");
    *out = (bnnd_levels){.type = level_type_of(json_array_get(list, 0)),
                         .names = calloc(count, sizeof *out->names)};
    if (!out->names) return FAIL_MEMORY(err);
    for (; out->count < (int)count; out->count++) {
        const json_t *level = json_array_get(list, out->count);
        char text[BNND_NUMBER_CHARS];
        const char *name = json_is_number(level) ? bnnd_number_word(json_number_value(level), text)
                           : json_is_boolean(level) ? (json_is_true(level) ? "true" : "false")
                                                    : json_string_value(level);
        REQUIRE(name && level_type_of(level) == out->type, "levels");
        out->names[out->count] = strdup(name);
        if (!out->names[out->count]) return FAIL_MEMORY(err);
    }
    return BNND_OK;
}

static bnnd_status read_input(const json_t *json, bnnd_input *out, bnnd_error *err) {
    const int kind = find_name(json_object_get(json, "kind"), input_kind_names, BNND_INPUT_KINDS);
    const double argument = number_at(json, "argument");
    const bool is_cycle = kind == BNND_INPUT_SINE || kind == BNND_INPUT_COSINE;
    REQUIRE(kind >= 0 && argument >= is_cycle && argument <= INT32_MAX, "inputs");
    *out = (bnnd_input){.center = number_at(json, "center"),
                        .scale = number_at(json, "scale"),
                        .kind = kind,
                        .argument = (int)argument,
                        .fill = number_at(json, "fill"),
                        .origin = number_at(json, "origin"),
                        .width = number_at(json, "width")};
    REQUIRE(!isnan(out->center) && out->scale > 0 && !isnan(out->fill), "inputs");
    REQUIRE(kind != BNND_INPUT_LOG || (!isnan(out->origin) && out->width > 0), "inputs");
    return read_string(json, "name", false, &out->name, err);
}

static bnnd_status read_feature(const json_t *json, bnnd_feature *out, bnnd_input *inputs,
                                bnnd_error *err) {
    const int type =
        find_name(json_object_get(json, "type"), bnnd_column_type_names, BNND_COLUMN_TEXT);
    out->low = number_at(json, "low");
    out->high = number_at(json, "high");
    REQUIRE(type >= 0 && out->low <= out->high, "features");
    out->type = type;
    TRY(read_string(json, "name", false, &out->name, err));
    TRY(read_levels(json_object_get(json, "levels"), &out->levels, err));
    for (int i = 0; i < out->input_count; i++)
        TRY(read_input(json_array_get(json_object_get(json, "inputs"), i),
                       &inputs[out->first_input + i], err));
    return BNND_OK;
}

static bnnd_status read_features(const json_t *list, bnnd_encoding *out, bnnd_error *err) {
    const size_t count = json_array_size(list);
    if (count == 0 && out->time.name) return BNND_OK;
    REQUIRE(count >= 1 && count <= BNND_MAX_COLUMNS, "features");
    out->features = calloc(count, sizeof *out->features);
    if (!out->features) return FAIL_MEMORY(err);
    out->feature_count = (int)count;
    for (int f = 0; f < out->feature_count; f++) {
        const size_t inputs = json_array_size(json_object_get(json_array_get(list, f), "inputs"));
        REQUIRE(inputs >= 1 && out->shape.inputs + inputs <= BNND_MAX_WIDTH, "inputs");
        out->features[f] =
            (bnnd_feature){.first_input = out->shape.inputs, .input_count = (int)inputs};
        out->shape.inputs += (int)inputs;
    }
    out->inputs = calloc(out->shape.inputs, sizeof *out->inputs);
    if (!out->inputs) return FAIL_MEMORY(err);
    for (int f = 0; f < out->feature_count; f++)
        TRY(read_feature(json_array_get(list, f), &out->features[f], out->inputs, err));
    return BNND_OK;
}

static bnnd_status read_targets(const json_t *list, bnnd_encoding *out, bnnd_error *err) {
    const size_t count = json_array_size(list);
    REQUIRE(count >= 1 && count <= BNND_MAX_TARGETS, "targets");
    out->targets = calloc(count, sizeof *out->targets);
    if (!out->targets) return FAIL_MEMORY(err);
    out->shape.targets = (int)count;
    for (int t = 0; t < out->shape.targets; t++) {
        const json_t *json = json_array_get(list, t);
        bnnd_target *target = &out->targets[t];
        *target =
            (bnnd_target){.center = number_at(json, "center"), .scale = number_at(json, "scale")};
        REQUIRE(!isnan(target->center) && target->scale > 0, "targets");
        /* A class is predicted as its index, which any scaling would carry out of range. */
        const bnnd_target_kind kind = out->shape.target_kind;
        const bool may_scale = kind == BNND_TARGET_REAL || kind == BNND_TARGET_POSITIVE;
        REQUIRE(may_scale || (target->center == 0 && target->scale == 1), "targets");
        TRY(read_string(json, "name", false, &target->name, err));
        TRY(read_levels(json_object_get(json, "classes"), &target->classes, err));
        REQUIRE((target->classes.count > 0) == (out->shape.target_kind == BNND_TARGET_CLASS),
                "classes");
        out->shape.classes = MAX(out->shape.classes, target->classes.count);
    }
    return BNND_OK;
}

/* All but the dynamics, which the model has. */
static bnnd_status read_time(const json_t *json, bnnd_encoding *out, bnnd_error *err) {
    if (!json) return BNND_OK;
    bnnd_time *time = &out->time;
    const int type =
        find_name(json_object_get(json, "type"), bnnd_column_type_names, BNND_COLUMN_TYPES);
    const double series = number_at(json, "series_count");
    time->scale = number_at(json, "scale");
    time->step = fmax(number_at(json, "step"), 0);
    REQUIRE(type == BNND_COLUMN_NUMBER || type == BNND_COLUMN_DATETIME, "time");
    REQUIRE(time->scale > 0 && series >= 1 && series <= BNND_MAX_TIME_STEPS && !out->offset,
            "time");
    time->type = type;
    out->shape.series = (int)series;
    TRY(read_string(json, "name", false, &time->name, err));
    return read_string(json, "series", true, &time->series, err);
}

static bnnd_status read_encoding(const json_t *json, bnnd_encoding *out, bnnd_error *err) {
    const int kind = find_name(json_object_get(json, "target_kind"), target_kind_names,
                               COUNT_OF(target_kind_names));
    const int order =
        find_name(json_object_get(json, "date_order"), bnnd_date_order_names, BNND_DATE_ORDERS);
    const char *decimal = json_string_value(json_object_get(json, "decimal"));
    REQUIRE(kind >= 0, "targets");
    REQUIRE(decimal && strchr(".,", *decimal), "decimal");
    out->shape.target_kind = kind;
    out->spelling = (bnnd_spelling){*decimal, MAX(order, BNND_DATES_UNKNOWN), NULL};
    TRY(read_string(json, "missing", true, &out->spelling.missing, err));
    TRY(read_string(json, "weights", true, &out->weights, err));
    TRY(read_string(json, "offset", true, &out->offset, err));
    out->shape.has_offset = out->offset;
    TRY(read_time(json_object_get(json, "time"), out, err));
    TRY(read_features(json_object_get(json, "features"), out, err));
    return read_targets(json_object_get(json, "targets"), out, err);
}

bnnd_status encoding_from_json(const json_t *json, bnnd_encoding *out, bnnd_error *err) {
    *out = (bnnd_encoding){0};
    const bnnd_status status = read_encoding(json, out, err);
    if (status != BNND_OK) bnnd_encoding_free(out);
    return status;
}
