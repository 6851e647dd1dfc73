/* Parses users' JSON within limits, and converts between JSON and bnnd's values. */
#include "server/json/json.h"

#include "bnnd/limits.h"
#include "server/base/text.h"
#include "server/json/json_load.h"

#include <math.h>
#include <string.h>

/* ---- Parsing ---- */

/* Jansson recurses for each level of nesting and spends up to 200 bytes on each value, so both are
 * counted before it sees the text. */
bnnd_status json_check_extent(const char *bytes, size_t size, int times, bnnd_error *err) {
    if (size > (size_t)times * BNND_MAX_JSON_BYTES)
        return FAIL(err, BNND_TOO_LARGE, "too_large",
                    "The JSON has %zu bytes, and the limit is %d. Send tables to /v1/datasets.",
                    size, times * BNND_MAX_JSON_BYTES);

    int depth = 0;
    size_t values = 0;
    bool in_string = false;
    for (size_t i = 0; i < size; i++) {
        const char c = bytes[i];
        if (in_string && c == '\\')
            i++;
        if (c == '"')
            in_string = !in_string;
        if (in_string)
            continue;

        const bool opens = c == '[' || c == '{';
        depth += opens - (c == ']' || c == '}');
        values += opens || c == ',';
        if (depth > BNND_MAX_JSON_DEPTH)
            return FAIL(err, BNND_TOO_LARGE, "too_deep",
                        "The JSON is nested more than %d deep. No field needs that: look for "
                        "brackets that are never closed.",
                        BNND_MAX_JSON_DEPTH);
    }

    if (values > (size_t)times * BNND_MAX_JSON_VALUES)
        return FAIL(err, BNND_TOO_LARGE, "too_large",
                    "The JSON holds more than %d values. Send tables to /v1/datasets.",
                    times * BNND_MAX_JSON_VALUES);
    return BNND_OK;
}

static const char *remedy_for(const json_error_t *fault) {
    switch (json_error_code(fault)) {
    case json_error_invalid_utf8:
        return "Save it as UTF-8.";
    case json_error_duplicate_key:
        return "Give each field once.";
    case json_error_numeric_overflow:
        return "Give a smaller number.";
    default:
        return "Check its quotes, commas and brackets; in a shell, put all of it in single quotes.";
    }
}

static bnnd_status parse_within(const char *bytes, size_t size, int times, json_t **out,
                                bnnd_error *err) {
    if (size >= 3 && memcmp(bytes, "\xEF\xBB\xBF", 3) == 0) {
        bytes += 3;
        size -= 3;
    }

    TRY(json_check_extent(bytes, size, times, err));
    json_error_t fault;
    TRY(json_load_text(bytes, size, JSON_REJECT_DUPLICATES, out, &fault, err));
    if (*out)
        return BNND_OK;

    return FAIL(err, BNND_MALFORMED, "malformed_json",
                "The JSON cannot be read at line %d, column %d: %s. %s", fault.line, fault.column,
                fault.text, remedy_for(&fault));
}

bnnd_status json_parse(const char *bytes, size_t size, json_t **out, bnnd_error *err) {
    return parse_within(bytes, size, 1, out, err);
}

bnnd_status json_parse_fit(const char *bytes, size_t size, json_t **out, bnnd_error *err) {
    return parse_within(bytes, size, BNND_FIT_JSON_TIMES, out, err);
}

/* ---- From values to JSON ---- */

json_t *json_of_number(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

/* Goes through the float's shortest decimal, so that 0.1f becomes 0.1 and not 0.10000000149. */
static json_t *json_of_float(float value) {
    if (!isfinite(value))
        return json_null();
    text_buffer text = {0};
    text_float(&text, value);
    json_t *number = text.failed ? NULL : json_real(strtod(text.bytes, NULL));
    text_free(&text);
    return number;
}

json_t *json_of_string(const char *string) {
    if (!string)
        return json_null();

    json_t *value = json_string(string);
    if (value)
        return value;

    text_buffer text = {0};
    text_quoted(&text, string);
    if (!text.failed)
        json_load_text(text.bytes, text.size, 0, &value, NULL, &(bnnd_error){0});
    text_free(&text);
    return value;
}

json_t *json_with(json_t *array, json_t *value) {
    if (json_array_append_new(array, value) == 0)
        return array;
    json_decref(array);
    return NULL;
}

json_t *json_with_member(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

bnnd_status json_put(json_t *object, const char *key, json_t *value, bnnd_error *err) {
    return json_object_set_new_nocheck(object, key, value) ? FAIL_MEMORY(err) : BNND_OK;
}

bnnd_status json_push(json_t *array, json_t *value, bnnd_error *err) {
    return json_array_append_new(array, value) ? FAIL_MEMORY(err) : BNND_OK;
}

/* Takes consecutive numbers from index `*next` of `doubles`, or of `floats` if that is NULL. */
static json_t *nested_arrays(const double *doubles, const float *floats, size_t *next, int rank,
                             const int *shape) {
    if (rank == 0)
        return doubles ? json_of_number(doubles[(*next)++]) : json_of_float(floats[(*next)++]);
    json_t *array = json_array();
    for (int i = 0; array && i < shape[0]; i++)
        array = json_with(array, nested_arrays(doubles, floats, next, rank - 1, shape + 1));
    return array;
}

json_t *json_of_doubles(const double *values, int rank, const int *shape) {
    return values ? nested_arrays(values, NULL, &(size_t){0}, rank, shape) : json_array();
}

json_t *json_of_floats(const float *values, int rank, const int *shape) {
    return values ? nested_arrays(NULL, values, &(size_t){0}, rank, shape) : json_array();
}

static json_t *json_of_note(const char *code, const char *message) {
    return json_pack("{ssso}", "code", code, "message", json_of_string(message));
}

json_t *json_of_notes(const bnnd_notes *notes) {
    json_t *list = json_array();
    for (int i = 0; list && i < notes->count; i++)
        list = json_with(list, json_of_note(notes->items[i].code, notes->items[i].message));
    if (notes->omitted == 0)
        return list;
    char message[64];
    snprintf(message, sizeof message, "%d more are not shown.", notes->omitted);
    return json_with(list, json_of_note("more_omitted", message));
}

json_t *json_of_error(const bnnd_error *error) {
    json_t *object = json_of_note(error->code ? error->code : "internal", error->message);
    if ((error->field[0] && json_object_set_new(object, "field", json_of_string(error->field))) ||
        (error->row && json_object_set_new(object, "row", json_integer(error->row))) ||
        (error->column[0] &&
         json_object_set_new(object, "column", json_of_string(error->column)))) {
        json_decref(object);
        return NULL;
    }
    return object;
}

json_t *json_of_time(double unix_seconds) {
    char text[TIME_TEXT_SIZE];
    time_format(unix_seconds, text);
    return json_string(text);
}

static json_t *intervals_to_json(const bnnd_scores *scores) {
    json_t *list = json_array();
    for (int i = 0; i < scores->interval_count; i++) {
        const bnnd_interval_score *interval = &scores->intervals[i];
        json_t *item =
            json_pack("{so so so}", "level", json_of_number(interval->level), "coverage",
                      json_of_number(interval->coverage), "width", json_of_number(interval->width));
        list = json_with(list, item);
    }
    return list;
}

/* Adds the scores of a target that may be censored. Takes over `out`. */
static json_t *with_censoring(json_t *out, const bnnd_scores *scores) {
    if (!scores->censored)
        return out;
    out = json_with_member(out, "censored_rows", json_integer(scores->censored_rows));
    return json_with_member(out, "concordance", json_of_number(scores->concordance));
}

json_t *scores_to_json(const bnnd_scores *scores) {
    const json_int_t rows = scores->rows;
    json_t *log_density = json_of_number(scores->mean_log_density);
    if (!scores->classes)
        return with_censoring(
            json_pack("{sI so so so so so}", "rows", rows, "mean_log_density", log_density, "rmse",
                      json_of_number(scores->rmse), "bias", json_of_number(scores->bias), "crps",
                      json_of_number(scores->crps), "intervals", intervals_to_json(scores)),
            scores);

    json_t *out = json_pack("{sI so so so so}", "rows", rows, "mean_log_density", log_density,
                            "accuracy", json_of_number(scores->accuracy), "brier",
                            json_of_number(scores->brier), "ece", json_of_number(scores->ece));
    if (!isnan(scores->crps))
        out = json_with_member(out, "crps", json_of_number(scores->crps));
    if (scores->classes != 2)
        return out;

    out = json_with_member(out, "auc", json_of_number(scores->auc));
    return json_with_member(out, "average_precision", json_of_number(scores->average_precision));
}

/* ---- From JSON to values ---- */

int json_name_index(const json_t *value, const char *const *names, int count) {
    for (int i = 0; i < count && json_is_string(value); i++)
        if (names[i] && strcmp(names[i], json_string_value(value)) == 0)
            return i;
    return -1;
}

const char *json_string_member(const json_t *object, const char *key) {
    const char *word = json_string_value(json_object_get(object, key));
    return word ? word : "";
}

double json_to_number(const json_t *value) {
    return json_is_number(value) ? json_number_value(value) : NAN;
}

bool json_has_shape(const json_t *value, int rank, const int *shape) {
    if (rank == 0)
        return json_is_number(value);
    if (!json_is_array(value) || json_array_size(value) != (size_t)shape[0])
        return false;
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!json_has_shape(json_array_get(value, i), rank - 1, shape + 1))
            return false;
    return true;
}

double *json_flatten(const json_t *value, double *out) {
    if (!json_is_array(value))
        *out++ = json_number_value(value);
    for (size_t i = 0; i < json_array_size(value); i++)
        out = json_flatten(json_array_get(value, i), out);
    return out;
}

void json_to_notes(const json_t *list, bnnd_notes *notes) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *note = json_array_get(list, i);
        const char *code = json_string_value(json_object_get(note, "code"));
        const char *message = json_string_value(json_object_get(note, "message"));
        if (code && message)
            bnnd_notes_add(notes, code, "%s", message);
    }
}

/* ---- Files ---- */

bnnd_status json_file_write(const char *path, json_t *value, bnnd_error *err) {
    text_buffer text = {0};
    text_json(&text, value);
    json_decref(value);
    bnnd_status status = text_check(&text, err);
    if (status == BNND_OK)
        status = file_replace(path, text.bytes, text.size, err);
    text_free(&text);
    return status;
}

bnnd_status json_file_read(const char *path, json_t **out, bnnd_error *err) {
    *out = NULL;
    char *text;
    size_t size;
    TRY(file_read(path, &text, &size, err));

    json_error_t fault;
    const bnnd_status status = json_load_text(text, size, 0, out, &fault, err);
    free(text);
    if (status != BNND_OK || *out)
        return status;

    return FAIL(err, BNND_DAMAGED, "damaged",
                "The file %s is damaged. Check the disk, and submit the job again.", path);
}
