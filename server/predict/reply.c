/* Writes predictions directly, as Jansson would take fifty bytes for each number. One table of
 * quantities serves JSON and CSV, so the two cannot drift apart. */
#include "server/predict/reply.h"

#include "server/predict/cells.h"

#include <math.h>

typedef enum {
    VALUE_PLAIN,           /* a number that needs no more digits than a float's */
    VALUE_IN_TARGET_UNITS, /* a location on the target's scale, such as a mean */
    VALUE_OUTCOME,         /* a value that the target can take: a number, a count or a class */
    VALUE_BOOLEAN,
} value_kind;

/* Whether a row has one value of a quantity, or a list of them. For a numeric target, EACH_CLASS
 * gives a single value. The outcomes are a target's classes, or the values of a discrete numeric
 * target. EACH_SLOPE gives a list only for more than two classes. */
typedef enum { NO_LIST, EACH_QUANTILE, EACH_CLASS, EACH_OUTCOME, EACH_SLOPE } list_kind;

typedef struct {
    const char *name;
    size_t array; /* the offset of its array in bnnd_target_prediction */
    value_kind kind;
    list_kind list;
    bool sampled;       /* a row has the value or the list once for each sample */
    bool by_feature;    /* likewise for each numeric feature, which then stands for a sample */
    const char *column; /* its name in a CSV header, if that is not `name` */
} quantity;

#define QUANTITY(member) #member, offsetof(bnnd_target_prediction, member)

static const quantity quantities[] = {
    {QUANTITY(mean), .kind = VALUE_IN_TARGET_UNITS},
    {QUANTITY(sd), .kind = VALUE_PLAIN},
    {QUANTITY(sd_epistemic), .kind = VALUE_PLAIN},
    {QUANTITY(sd_aleatoric), .kind = VALUE_PLAIN},
    {QUANTITY(lower), .kind = VALUE_OUTCOME},
    {QUANTITY(upper), .kind = VALUE_OUTCOME},
    {QUANTITY(label), .kind = VALUE_OUTCOME},
    {QUANTITY(probability), .kind = VALUE_PLAIN, .list = EACH_OUTCOME},
    {QUANTITY(probability_lower), .kind = VALUE_PLAIN, .list = EACH_OUTCOME},
    {QUANTITY(probability_upper), .kind = VALUE_PLAIN, .list = EACH_OUTCOME},
    {QUANTITY(entropy), .kind = VALUE_PLAIN},
    {QUANTITY(mutual_information), .kind = VALUE_PLAIN},
    {QUANTITY(plausible), .kind = VALUE_BOOLEAN, .list = EACH_CLASS},
    {QUANTITY(log_density), .kind = VALUE_PLAIN},
    {QUANTITY(quantiles), .kind = VALUE_OUTCOME, .list = EACH_QUANTILE, .column = "quantile"},
    {QUANTITY(samples), .kind = VALUE_OUTCOME, .sampled = true, .column = "sample"},
    {QUANTITY(mean_samples), .kind = VALUE_IN_TARGET_UNITS, .list = EACH_CLASS, .sampled = true,
     .column = "mean_sample"},
    {QUANTITY(gradient), .kind = VALUE_PLAIN, .list = EACH_SLOPE, .by_feature = true},
};

/* One quantity of one target. */
typedef struct {
    const quantity *what;
    const bnnd_target *target;
    const double *values; /* [row][sample][item]; NULL where the answer lacks this quantity */
    int samples, items;   /* each at least 1 */
    bool is_list, is_whole;
} quantity_values;

static quantity_values values_of(const table_answer *answer, int t, const quantity *what) {
    const bnnd_target_prediction *p = &answer->prediction.targets[t];
    const bnnd_target *target = &answer->encoding->targets[t];
    const bnnd_data_shape *shape = &answer->encoding->shape;
    const double *values = *(double *const *)((const char *)p + what->array);
    const int listed = what->list == EACH_QUANTILE                  ? answer->request.quantile_count
                       : what->list == EACH_CLASS                   ? p->classes
                       : what->list == EACH_OUTCOME                 ? p->classes + p->values
                       : what->list == EACH_SLOPE && p->classes > 2 ? p->classes
                                                                    : 0;

    return (quantity_values){
        .what = what,
        .target = target,
        .values = values == p->log_density && !answer->holds_target[t] ? NULL : values,
        .samples = what->sampled      ? answer->request.samples
                   : what->by_feature ? answer->request.gradient.count
                                      : 1,
        .items = MAX(listed, 1),
        .is_list = listed > 0,
        .is_whole = shape->target_kind == BNND_TARGET_COUNT ||
                    (shape->keeps_support && target->bounds.whole)};
}

static double value_at(const quantity_values *v, int64_t row, int sample, int item) {
    return v->values[(row * v->samples + sample) * v->items + item];
}

static const bnnd_levels *outcomes_of(const bnnd_target *target) {
    return target->values.count ? &target->values : &target->classes;
}

static bool is_class(const quantity_values *v) {
    return v->what->kind == VALUE_OUTCOME && v->target->classes.count > 0;
}

/* Writes a float's digits where they are enough. A double's are needed for a target that varies
 * little around a large centre, for a value that must match a bound or a discrete value exactly,
 * and outside a float's range. */
static void write_finite(const quantity_values *v, double value, text_buffer *text) {
    const value_kind kind = v->what->kind;
    const bnnd_bounds *bounds = &v->target->bounds;
    const bool off_centre = kind != VALUE_PLAIN && fabs(v->target->center) > 16 * v->target->scale;
    const bool is_exact = kind != VALUE_PLAIN && (v->target->values.count ||
                                                  (bounds->has_floor && value == bounds->floor) ||
                                                  (bounds->has_cap && value == bounds->cap));

    if (kind == VALUE_BOOLEAN)
        text_add(text, value != 0 ? "true" : "false");
    else if (kind == VALUE_OUTCOME && v->is_whole && fabs(value) < 0x1p53)
        text_printf(text, "%lld", (long long)value);
    else if (off_centre || is_exact || fabs(value) > 1e38 ||
             (kind != VALUE_PLAIN && v->target->scale < 1e-30))
        text_double(text, value);
    else
        text_float(text, (float)value);
}

/* ---- JSON ---- */

static void json_rows(const quantity_values *v, int64_t rows, int sample, text_buffer *text) {
    text_add(text, "[");
    for (int64_t row = 0; row < rows; row++) {
        if (row > 0)
            text_add(text, ",");
        if (v->is_list)
            text_add(text, "[");
        for (int item = 0; item < v->items; item++) {
            const double value = value_at(v, row, sample, item);
            if (item > 0)
                text_add(text, ",");
            if (!isfinite(value))
                text_add(text, "null");
            else if (is_class(v))
                write_json_level(&v->target->classes, (int)value, text);
            else
                write_finite(v, value, text);
        }
        if (v->is_list)
            text_add(text, "]");
    }
    text_add(text, "]");
}

static void json_target(const table_answer *answer, int t, text_buffer *text) {
    const bnnd_levels *classes = outcomes_of(&answer->encoding->targets[t]);
    const char *prefix = "{\"";
    for (int c = 0; c < classes->count; c++) {
        text_add(text, c == 0 ? "{\"classes\":[" : ",");
        write_json_level(classes, c, text);
        prefix = "],\"";
    }

    for (int i = 0; i < COUNT_OF(quantities); i++) {
        const quantity_values v = values_of(answer, t, &quantities[i]);
        if (!v.values)
            continue;
        text_printf(text, "%s%s\":", prefix, v.what->name);
        text_add(text, v.what->sampled ? "[" : v.what->by_feature ? "{" : "");
        for (int sample = 0; sample < v.samples; sample++) {
            if (v.what->by_feature)
                write_json_key(answer->request.gradient.items[sample], text);
            else if (sample > 0)
                text_add(text, ",");
            json_rows(&v, answer->prediction.rows, sample, text);
        }
        text_add(text, v.what->sampled ? "]" : v.what->by_feature ? "}" : "");
        prefix = ",\"";
    }

    text_add(text, "}");
}

void answer_write_json(const table_answer *answer, text_buffer *text) {
    for (int i = 0; i < answer->request.quantile_count; i++) {
        if (i == 0)
            text_add(text, "\"quantile_levels\":[");
        text_double(text, answer->request.quantiles[i]);
        text_add(text, i + 1 < answer->request.quantile_count ? "," : "],");
    }

    if (answer->kept) {
        text_add(text, "\"kept\":");
        write_json_columns(answer->kept, answer->first, answer->prediction.rows, text);
        text_add(text, ",");
    }

    text_add(text, "\"out_of_range\":[");
    for (int64_t row = 0; row < answer->prediction.rows; row++) {
        if (row > 0)
            text_add(text, ",");
        text_add(text, answer->out_of_range[answer->first + row] ? "true" : "false");
    }

    text_add(text, "],\"targets\":{");
    for (int t = 0; t < answer->prediction.target_count; t++) {
        write_json_key(answer->encoding->targets[t].name, text);
        json_target(answer, t, text);
    }
    text_add(text, "}");
}

/* ---- CSV ---- */

static void csv_heading(const table_answer *answer, const quantity_values *v, int sample, int item,
                        text_buffer *text) {
    text_buffer name = {0};
    text_printf(&name, "%s_%s", v->target->name, v->what->column ? v->what->column : v->what->name);
    if (v->what->sampled)
        text_printf(&name, "_%d", sample);
    if (v->what->by_feature)
        text_printf(&name, "_%s", answer->request.gradient.items[sample]);
    if (v->is_list)
        text_add(&name, "_");
    if (v->is_list && v->what->list != EACH_QUANTILE)
        text_add(&name, outcomes_of(v->target)->names[item]);
    if (v->what->list == EACH_QUANTILE)
        text_double(&name, answer->request.quantiles[item]);

    write_csv_heading(&name, text);
}

static void csv_value(const quantity_values *v, double value, text_buffer *text) {
    if (!isfinite(value))
        return;
    if (is_class(v))
        write_csv_level(&v->target->classes, (int)value, text);
    else
        write_finite(v, value, text);
}

/* Row -1 is the header. */
static void csv_line(const table_answer *answer, int64_t row, text_buffer *text) {
    if (answer->kept)
        write_csv_cells(answer->kept, row < 0 ? row : answer->first + row, text);
    for (int t = 0; t < answer->prediction.target_count; t++) {
        for (int i = 0; i < COUNT_OF(quantities); i++) {
            const quantity_values v = values_of(answer, t, &quantities[i]);
            for (int at = 0; v.values && at < v.samples * v.items; at++) {
                if (row < 0)
                    csv_heading(answer, &v, at / v.items, at % v.items, text);
                else
                    csv_value(&v, value_at(&v, row, at / v.items, at % v.items), text);
                text_add(text, ",");
            }
        }
    }

    text_add(text, row < 0                                     ? "out_of_range\n"
                   : answer->out_of_range[answer->first + row] ? "true\n"
                                                               : "false\n");
}

void answer_write_csv(const table_answer *answer, text_buffer *text) {
    for (int64_t row = answer->origin + answer->first == 0 ? -1 : 0; row < answer->prediction.rows;
         row++)
        csv_line(answer, row, text);
}
