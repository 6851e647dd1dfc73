/* Reads the stored form of an encoding. It can come from an imported fit, so everything that the
 * encoder later indexes or divides by is checked. Members that format 1 lacks default to off. */
#include "server/json/encoding_json.h"

#include "bnnd/limits.h"
#include "bnnd/util.h"
#include "bnnd/words.h"
#include "server/json/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition, part) \
    do { \
        if (!(condition)) \
            return FAIL( \
                err, BNND_DAMAGED, "damaged_fit", \
                "The fit's encoding is damaged, in its %s. Export the fit again, or refit.", \
                part); \
    } while (0)

static bnnd_status read_string(const json_t *object, const char *key, bool optional, char **out,
                               bnnd_error *err) {
    const json_t *value = json_object_get(object, key);
    if (optional && json_is_null(value))
        return BNND_OK;
    REQUIRE(json_is_string(value), key);
    *out = strdup(json_string_value(value));
    return *out ? BNND_OK : FAIL_MEMORY(err);
}

static double number_at(const json_t *object, const char *key) {
    return json_to_number(json_object_get(object, key));
}

bnnd_level_type level_type_of(const json_t *level) {
    return json_is_number(level)    ? BNND_LEVEL_NUMBER
           : json_is_boolean(level) ? BNND_LEVEL_BOOLEAN
                                    : BNND_LEVEL_STRING;
}

const char *level_name_of(const json_t *level, char buffer[BNND_NUMBER_CHARS]) {
    return json_is_number(level)    ? bnnd_format_number(json_number_value(level), buffer)
           : json_is_boolean(level) ? (json_is_true(level) ? "true" : "false")
                                    : json_string_value(level);
}

static bnnd_status read_levels(const json_t *list, size_t max_count, bnnd_levels *out,
                               bnnd_error *err) {
    const size_t count = json_array_size(list);
    if (count == 0)
        return BNND_OK;

    REQUIRE(count <= max_count, "levels");
    *out = (bnnd_levels){.type = level_type_of(json_array_get(list, 0)),
                         .names = calloc(count, sizeof *out->names)};
    if (!out->names)
        return FAIL_MEMORY(err);

    for (; out->count < (int)count; out->count++) {
        const json_t *level = json_array_get(list, out->count);
        char text[BNND_NUMBER_CHARS];
        const char *name = level_name_of(level, text);
        REQUIRE(name && level_type_of(level) == out->type, "levels");
        out->names[out->count] = strdup(name);
        if (!out->names[out->count])
            return FAIL_MEMORY(err);
    }

    return BNND_OK;
}

static bnnd_status read_input(const json_t *json, bnnd_input *out, bnnd_error *err) {
    const int kind =
        json_name_index(json_object_get(json, "kind"), input_kind_names, BNND_INPUT_KINDS);
    const double argument = number_at(json, "argument");
    const bool is_cycle = kind == BNND_INPUT_SINE || kind == BNND_INPUT_COSINE;
    REQUIRE(kind >= 0 && argument >= is_cycle && argument <= INT32_MAX, "inputs");
    REQUIRE(kind != BNND_INPUT_INDEX || argument < BNND_MAX_EMBEDDINGS, "inputs");

    *out = (bnnd_input){.center = number_at(json, "center"),
                        .scale = number_at(json, "scale"),
                        .kind = kind,
                        .argument = (int)argument,
                        .fill = number_at(json, "fill"),
                        .origin = number_at(json, "origin"),
                        .width = number_at(json, "width")};

    REQUIRE(!isnan(out->center) && out->scale > 0 && !isnan(out->fill), "inputs");
    REQUIRE((kind != BNND_INPUT_LOG && kind != BNND_INPUT_RAMP) ||
                (!isnan(out->origin) && out->width > 0),
            "inputs");
    return read_string(json, "name", false, &out->name, err);
}

static bnnd_status read_wild(const json_t *json, bnnd_wild *out, bnnd_error *err) {
    if (!json)
        return BNND_OK;
    const json_t *values = json_object_get(json, "values");
    out->set_aside = json_is_true(json_object_get(json, "set_aside"));
    out->count = (int)MIN(json_array_size(values), BNND_MAX_WILD_VALUES);
    REQUIRE(json_has_shape(values, 1, &out->count), "wild values");
    json_flatten(values, out->values);
    return BNND_OK;
}

/* `list` has the shape [count]. */
static void read_floats(const json_t *list, float *out) {
    for (size_t i = 0; i < json_array_size(list); i++)
        out[i] = (float)json_number_value(json_array_get(list, i));
}

static bnnd_status read_stats(const json_t *json, bnnd_feature *feature, bnnd_error *err) {
    if (!json_is_object(json))
        return BNND_OK;

    const json_t *values = json_object_get(json, "values"), *rows = json_object_get(json, "rows");
    const json_t *effects = json_object_get(json, "effects");
    const int shape[] = {(int)MIN(json_array_size(effects), BNND_MAX_RESPONSES),
                         (int)CLAMP(json_array_size(rows), 1, BNND_MAX_LEVELS)};
    const bool of_number = feature->type != BNND_COLUMN_CATEGORY;
    REQUIRE(json_has_shape(rows, 1, &shape[1]) && json_has_shape(effects, 2, shape), "stats");
    REQUIRE(of_number ? json_has_shape(values, 1, &shape[1]) : shape[1] == feature->levels.count,
            "stats");

    bnnd_level_stats *stats = &feature->stats;
    *stats = (bnnd_level_stats){.count = shape[1], .responses = shape[0]};
    TRY(bnnd_level_stats_alloc(stats, of_number, err));
    if (of_number)
        json_flatten(values, stats->values);
    read_floats(rows, stats->rows);
    for (int r = 0; r < stats->responses; r++)
        read_floats(json_array_get(effects, r), stats->effects + r * stats->count);
    return BNND_OK;
}

static bnnd_status read_feature(const json_t *json, bnnd_feature *out, bnnd_input *inputs,
                                bnnd_error *err) {
    const int type =
        json_name_index(json_object_get(json, "type"), bnnd_column_type_names, BNND_COLUMN_TEXT);
    out->low = number_at(json, "low");
    out->high = number_at(json, "high");
    REQUIRE(type >= 0 && out->low <= out->high, "features");
    out->type = type;
    TRY(read_string(json, "name", false, &out->name, err));
    TRY(read_levels(json_object_get(json, "levels"), BNND_MAX_LEVELS, &out->levels, err));

    out->reach = fmax(number_at(json, "reach"), 0);
    out->percent = json_is_true(json_object_get(json, "percent"));
    out->trend = fmax(number_at(json, "trend"), 0);
    REQUIRE(out->reach == 0 || (out->low < out->high && type != BNND_COLUMN_CATEGORY), "reach");

    TRY(read_wild(json_object_get(json, "wild"), &out->wild, err));
    TRY(read_stats(json_object_get(json, "stats"), out, err));

    for (int i = 0; i < out->input_count; i++) {
        bnnd_input *input = &inputs[out->first_input + i];
        TRY(read_input(json_array_get(json_object_get(json, "inputs"), i), input, err));
        REQUIRE(input->kind != BNND_INPUT_EFFECT || input->argument < out->stats.responses,
                "inputs");
    }
    return BNND_OK;
}

static bnnd_status read_features(const json_t *list, bnnd_encoding *out, bnnd_error *err) {
    const size_t count = json_array_size(list);
    if (count == 0 && out->time.name)
        return BNND_OK;

    REQUIRE(count >= 1 && count <= BNND_MAX_COLUMNS, "features");
    out->features = calloc(count, sizeof *out->features);
    if (!out->features)
        return FAIL_MEMORY(err);

    out->feature_count = (int)count;
    for (int f = 0; f < out->feature_count; f++) {
        const size_t inputs = json_array_size(json_object_get(json_array_get(list, f), "inputs"));
        REQUIRE(inputs >= 1 && out->shape.inputs + inputs <= BNND_MAX_WIDTH, "inputs");
        out->features[f] =
            (bnnd_feature){.first_input = out->shape.inputs, .input_count = (int)inputs};
        out->shape.inputs += (int)inputs;
    }

    out->inputs = calloc(out->shape.inputs, sizeof *out->inputs);
    if (!out->inputs)
        return FAIL_MEMORY(err);

    for (int f = 0; f < out->feature_count; f++)
        TRY(read_feature(json_array_get(list, f), &out->features[f], out->inputs, err));
    return BNND_OK;
}

static bnnd_status read_support(const json_t *json, bnnd_target_kind kind, bnnd_target *out,
                                bnnd_error *err) {
    const double floor = number_at(json, "floor"), cap = number_at(json, "cap");
    REQUIRE(!(floor >= cap), "targets");
    out->bounds = (bnnd_bounds){.has_floor = !isnan(floor),
                                .has_cap = !isnan(cap),
                                .floor = floor,
                                .cap = cap,
                                .whole = json_is_true(json_object_get(json, "whole"))};

    TRY(read_levels(json_object_get(json, "values"), BNND_MAX_VALUES, &out->values, err));
    REQUIRE(kind == BNND_TARGET_DISCRETE
                ? out->values.count > 1 && out->values.type == BNND_LEVEL_NUMBER
                : out->values.count == 0,
            "values");
    return read_wild(json_object_get(json, "wild"), &out->wild, err);
}

static bnnd_status read_targets(const json_t *list, bnnd_encoding *out, bnnd_error *err) {
    const size_t count = json_array_size(list);
    REQUIRE(count >= 1 && count <= BNND_MAX_TARGETS, "targets");
    out->targets = calloc(count, sizeof *out->targets);
    if (!out->targets)
        return FAIL_MEMORY(err);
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
        TRY(read_levels(json_object_get(json, "classes"), BNND_MAX_CLASSES, &target->classes, err));
        REQUIRE((target->classes.count > 0) == (out->shape.target_kind == BNND_TARGET_CLASS),
                "classes");
        TRY(read_support(json, kind, target, err));
        out->shape.classes = MAX(out->shape.classes, target->classes.count + target->values.count);
    }

    return BNND_OK;
}

/* Reads a neural ODE's time column. The solver's settings are not here, but in the model. */
static bnnd_status read_time(const json_t *json, bnnd_encoding *out, bnnd_error *err) {
    if (!json)
        return BNND_OK;

    bnnd_time *time = &out->time;
    const int type =
        json_name_index(json_object_get(json, "type"), bnnd_column_type_names, BNND_COLUMN_TYPES);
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

/* Reads how duplicate rows and row weights were treated, and the sketch of the training rows. */
static void read_row_choices(const json_t *json, bnnd_encoding *out) {
    const json_t *copies = json_object_get(json, "copies"),
                 *sketch = json_object_get(json, "sketch");
    const int named = json_name_index(copies, bnnd_copies_names, BNND_COPIES_CHOICES);
    out->copies = copies ? MAX(named, BNND_COPIES_UNSET) : BNND_COPIES_KEEP;

    const int weights_are = json_name_index(json_object_get(json, "weights_are"),
                                            bnnd_weights_are_names, BNND_WEIGHTS_CHOICES);
    out->weights_are = MAX(weights_are, BNND_WEIGHTS_UNSET);

    out->sketch_count = (int)MIN(json_array_size(sketch), BNND_SKETCH_ROWS);
    for (int i = 0; i < out->sketch_count; i++)
        out->sketch[i] = (uint32_t)json_integer_value(json_array_get(sketch, i));
}

/* Reads the column of censoring, once the targets are known. Older files lack both members. */
static bnnd_status read_censoring(const json_t *json, bnnd_encoding *out, bnnd_error *err) {
    if (json_object_get(json, "censored"))
        TRY(read_string(json, "censored", true, &out->censored, err));
    if (json_object_get(json, "event"))
        TRY(read_string(json, "event", true, &out->event, err));
    if (!bnnd_censoring_column(out))
        return BNND_OK;

    const bnnd_target_kind kind = out->shape.target_kind;
    REQUIRE(out->shape.targets == 1 && !out->time.name && !(out->censored && out->event) &&
                (kind == BNND_TARGET_REAL || kind == BNND_TARGET_POSITIVE),
            "censored");
    out->shape.censored = out->targets[0].censored = true;
    return BNND_OK;
}

static bnnd_status read_encoding(const json_t *json, bnnd_encoding *out, bnnd_error *err) {
    const int kind = json_name_index(json_object_get(json, "target_kind"), target_kind_names,
                                     COUNT_OF(target_kind_names));
    const int order = json_name_index(json_object_get(json, "date_order"), bnnd_date_order_names,
                                      BNND_DATE_ORDERS);
    const char *decimal = json_string_value(json_object_get(json, "decimal"));
    REQUIRE(kind >= 0, "targets");
    REQUIRE(decimal && strchr(".,", *decimal), "decimal");

    out->shape.target_kind = kind;
    out->spelling =
        (bnnd_spelling){.decimal = *decimal, .date_order = MAX(order, BNND_DATES_UNKNOWN)};
    TRY(read_string(json, "missing", true, &out->spelling.missing, err));
    TRY(read_string(json, "weights", true, &out->weights, err));
    TRY(read_string(json, "offset", true, &out->offset, err));
    out->shape.has_offset = out->offset;
    out->shape.keeps_support = json_is_true(json_object_get(json, "keeps_support"));
    out->shape.zeros = json_is_true(json_object_get(json, "zeros"));
    out->shape.noise_ceiling = fmax(number_at(json, "noise_ceiling"), 0);
    out->shape.farthest_shift = fmax(number_at(json, "farthest_shift"), 0);

    out->channel_size =
        (int)CLAMP(json_integer_value(json_object_get(json, "channel_size")), 0, BNND_MAX_WIDTH);
    read_row_choices(json, out);
    TRY(read_levels(json_object_get(json, "identifiers"), BNND_MAX_COLUMNS, &out->identifiers,
                    err));

    TRY(read_time(json_object_get(json, "time"), out, err));
    TRY(read_features(json_object_get(json, "features"), out, err));
    for (int f = 0; out->time.name && f < out->feature_count; f++)
        REQUIRE(out->features[f].stats.responses == 0, "stats");
    REQUIRE(out->channel_size <= 1 || out->feature_count == out->shape.inputs, "inputs");
    bnnd_encoding_find_embeddings(out);

    TRY(read_targets(json_object_get(json, "targets"), out, err));
    return read_censoring(json, out, err);
}

bnnd_status encoding_from_json(const json_t *json, bnnd_encoding *out, bnnd_error *err) {
    *out = (bnnd_encoding){0};
    const bnnd_status status = read_encoding(json, out, err);
    if (status != BNND_OK)
        bnnd_encoding_free(out);
    return status;
}
