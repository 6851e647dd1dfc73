#include "server/decide/bounds.h"

#include "server/json/encoding_json.h"
#include "server/json/json.h"
#include "server/tables/dates.h"

#include <float.h>

enum { DAY = 86400 };

/* ---- By default ---- */

static bool are_multiples(const bnnd_rows *tried, int feature, double step) {
    for (int64_t row = 0; row < tried->count; row++)
        if (fabs(fmod(tried->values[row * tried->features + feature], step)) > 0)
            return false;
    return tried->count > 0;
}

static bnnd_status fitted_domain(decision *d, int f, const bnnd_rows *tried, bnnd_domain *out,
                                 bnnd_error *err) {
    const bnnd_feature *feature = &d->fit->encoding.features[f];
    if (feature->type != BNND_COLUMN_CATEGORY) {
        const double step = feature->type == BNND_COLUMN_DATETIME ? DAY : 1;
        *out = (bnnd_domain){.low = feature->low,
                             .high = feature->high,
                             .step = are_multiples(tried, f, step) ? step : 0};
        return BNND_OK;
    }

    double *levels = arena_alloc(d->arena, sizeof *levels * (feature->levels.count + 1));
    if (!levels)
        return FAIL_MEMORY(err);
    levels[0] = NAN; /* for a category that was always missing */
    for (int level = 0; level < feature->levels.count; level++)
        levels[level] = level;
    *out = (bnnd_domain){.choices = levels, .choice_count = MAX(feature->levels.count, 1)};
    return BNND_OK;
}

/* ---- As given ---- */

static bnnd_status read_level(const bnnd_feature *feature, const json_t *json,
                              const field_context *place, double *out, bnnd_error *err) {
    const char *name = level_name_of(json, (char[BNND_NUMBER_CHARS]){0});
    if (!name)
        return field_refuse(json, place, "a level, or a list of levels", err);
    *out = bnnd_levels_find(&feature->levels, name);
    if (*out >= 0)
        return BNND_OK;

    bnnd_nearest nearest = {.wanted = name};
    for (int level = 0; level < feature->levels.count; level++)
        bnnd_nearest_offer(&nearest, feature->levels.names[level]);
    return FAIL_FIELD(err, place->path,
                      "The fit never saw the level \"%.80s\" of \"%.200s\" (the nearest is "
                      "\"%.80s\"). Add a row that has it, or offer it among `candidates`.",
                      name, feature->name, nearest.best ? nearest.best : "");
}

static bnnd_status read_value(const bnnd_feature *feature, const json_t *json,
                              const field_context *place, double *out, bnnd_error *err) {
    if (feature->type == BNND_COLUMN_CATEGORY)
        return read_level(feature, json, place, out, err);

    written_date date;
    *out =
        feature->type == BNND_COLUMN_NUMBER ? json_to_number(json)
        : json_is_string(json) && date_parse(span_of(json_string_value(json)), &date) && date.order
            ? date_seconds(&date, date.order)
            : NAN;
    if (fabs(*out) <= FLT_MAX)
        return BNND_OK;
    return field_refuse(json, place,
                        feature->type == BNND_COLUMN_NUMBER
                            ? "a range of numbers, such as [0, 1]"
                            : "a range of dates, such as [\"2024-01-01\", \"2024-12-31\"]",
                        err);
}

/* `json` is a list, or one value. */
static bnnd_status read_choices(const bnnd_feature *feature, const json_t *json,
                                const field_context *place, bnnd_domain *out, bnnd_error *err) {
    const size_t count = MAX(json_array_size(json), 1);
    double *choices = arena_alloc(place->arena, sizeof *choices * count);
    if (!choices)
        return FAIL_MEMORY(err);
    for (size_t i = 0; i < count; i++)
        TRY(read_value(feature, json_array_size(json) ? json_array_get(json, i) : json, place,
                       &choices[i], err));
    *out = (bnnd_domain){.choices = choices, .choice_count = (int)count};
    return BNND_OK;
}

static bnnd_status read_range(const bnnd_feature *feature, const json_t *low, const json_t *high,
                              const field_context *place, bnnd_domain *out, bnnd_error *err) {
    TRY(read_value(feature, low, place, &out->low, err));
    TRY(read_value(feature, high, place, &out->high, err));
    if (out->low <= out->high)
        return BNND_OK;
    return FAIL_FIELD(err, place->path,
                      "The range of \"%.200s\" runs backwards. Give its low first.", feature->name);
}

typedef struct {
    json_t *low, *high, *values;
    double step;
} written_domain;

static const field_spec domain_rows[] = {
    {"low", FIELD_JSON, offsetof(written_domain, low), .help = ""},
    {"high", FIELD_JSON, offsetof(written_domain, high), .help = ""},
    {"step", FIELD_NUMBER, offsetof(written_domain, step), .help = "", .min = 0, .max = INFINITY,
     .above_min = true},
    {"values", FIELD_JSON, offsetof(written_domain, values), .help = ""},
};
static const field_table domain_fields = {domain_rows, COUNT_OF(domain_rows)};

static bnnd_status read_domain(const bnnd_feature *feature, json_t *json,
                               const field_context *place, bnnd_domain *out, bnnd_error *err) {
    const bool is_category = feature->type == BNND_COLUMN_CATEGORY;
    const double unit = feature->type == BNND_COLUMN_DATETIME ? DAY : 1;
    if (unit == 1)
        out->step = 0; /* a range is continuous unless it says otherwise, but days stay whole */
    if (!is_category && json_array_size(json) == 2)
        return read_range(feature, json_array_get(json, 0), json_array_get(json, 1), place, out,
                          err);
    if (!json_is_object(json))
        return read_choices(feature, json, place, out, err);

    written_domain given = {0};
    TRY(fields_parse(&domain_fields, json, place, &given, err));
    if (given.values && !given.low && !given.high && given.step == 0)
        return read_choices(feature, given.values, place, out, err);
    if (is_category || given.values || !given.low || !given.high)
        return field_refuse(json, place,
                            "{\"low\", \"high\", \"step\"} for a number, or {\"values\"}", err);
    out->step = given.step * unit;
    return read_range(feature, given.low, given.high, place, out, err);
}

bnnd_status bounds_read(decision *d, const bnnd_rows *tried, bnnd_domain *out, bnnd_error *err) {
    for (int f = 0; f < d->fit->encoding.feature_count; f++)
        TRY(fitted_domain(d, f, tried, &out[f], err));

    const char *name;
    json_t *json;
    json_object_foreach (d->options.bounds, name, json) {
        const field_path path = field_path_of(&(field_context){.path = "bounds"}, name);
        int f;
        TRY(decision_feature(d, name, path.text, &f, err));
        TRY(read_domain(&d->fit->encoding.features[f], json,
                        &(field_context){.path = path.text, .arena = d->arena}, &out[f], err));
    }
    return BNND_OK;
}
