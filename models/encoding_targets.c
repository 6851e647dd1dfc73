/* Learns how targets are encoded: their kind under the likelihood, and their classes or scale. */
#include "models/encoding_parts.h"

#include "bnnd/util.h"
#include "bnnd/words.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define FAIL_TARGET(err, column, ...) \
    (bnnd_error_set(err, BNND_INVALID, "invalid_target", "target", (column)->name, 0, \
                    __VA_ARGS__), \
     BNND_INVALID)

/* Beyond this a double cannot tell a whole number from any other. */
static const double LARGEST_COUNT = 0x1p53;

bool target_allows(bnnd_target_kind kind, double value) {
    switch (kind) {
    case BNND_TARGET_POSITIVE: return value > 0;
    case BNND_TARGET_COUNT: return value >= 0 && value <= LARGEST_COUNT && value == floor(value);
    case BNND_TARGET_CLASS: return value >= 0;
    default: return !isnan(value);
    }
}

bnnd_status target_refusal(bnnd_target_kind kind, const bnnd_table *table,
                           const bnnd_column *column, int64_t row, double value, bnnd_error *err) {
    static const char *const rules[] = {
        [BNND_TARGET_REAL] = "must hold numbers",
        [BNND_TARGET_POSITIVE] = "must be above 0 under a lognormal likelihood",
        [BNND_TARGET_COUNT] = "must hold counts (0, 1, 2, ...) under this likelihood",
        [BNND_TARGET_CLASS] = "must hold only the classes that the fit knows"};
    char text[BNND_NUMBER_CHARS];
    const char *shown =
        column->levels.count
            ? column->levels.names[(int)column->values[row]]
            : bnnd_number_word(kind == BNND_TARGET_CLASS ? column->values[row] : value, text);
    bnnd_error_set(err, BNND_INVALID, "invalid_target", "target", column->name, table->lines[row],
                   "The target \"%.200s\" %s, but %s %" PRId64 " has %.80s. Correct it, or %s.",
                   column->name, rules[kind], bnnd_line_word(table), table->lines[row], shown,
                   kind == BNND_TARGET_CLASS ? "make a new fit"
                                             : "choose another likelihood, such as \"normal\"");
    return BNND_INVALID;
}

static bool is_zero_or_one(const encoding_sample *sample, const bnnd_column *column) {
    if (column->type != BNND_COLUMN_NUMBER) return false;
    const encoding_moments moments = sample_moments(sample, column->values);
    return moments.whole && moments.low >= 0 && moments.high <= 1;
}

static bnnd_status check_type(const bnnd_column *column, int likelihood, bnnd_error *err) {
    if (column->type == BNND_COLUMN_DATETIME)
        return FAIL_TARGET(err, column,
                           "The target \"%.200s\" holds dates. Turn it into a number, such as "
                           "days since a start.",
                           column->name);
    if (column->type == BNND_COLUMN_TEXT)
        return FAIL_TARGET(err, column,
                           "The target \"%.200s\" holds free text or identifiers (%d different "
                           "values). If they are classes, send the table with categorical=%.200s.",
                           column->name, column->levels.count, column->name);
    if (likelihood != BNND_AUTO && bnnd_likelihoods[likelihood].target != BNND_TARGET_CLASS &&
        column->type == BNND_COLUMN_CATEGORY && column->levels.type == BNND_LEVEL_STRING)
        return FAIL_TARGET(err, column,
                           "The target \"%.200s\" is a category, but the likelihood \"%s\" needs "
                           "numbers. Use the likelihood \"auto\" or \"categorical\".",
                           column->name, bnnd_likelihoods[likelihood].name);
    return BNND_OK;
}

static bnnd_status choose_kind(const encoding_sample *sample, const bnnd_column *const *columns,
                               int likelihood, bnnd_data_shape *shape, bnnd_error *err) {
    for (int t = 0; t < shape->targets; t++) TRY(check_type(columns[t], likelihood, err));
    if (likelihood != BNND_AUTO) {
        shape->target_kind = bnnd_likelihoods[likelihood].target;
        return BNND_OK;
    }
    for (int t = 0; t < shape->targets; t++) {
        const bool classes =
            columns[t]->type == BNND_COLUMN_CATEGORY || is_zero_or_one(sample, columns[t]);
        const bnnd_target_kind kind = classes ? BNND_TARGET_CLASS : BNND_TARGET_REAL;
        if (t > 0 && kind != shape->target_kind)
            return FAIL_TARGET(err, columns[t],
                               "A fit's targets must be of one kind, but \"%.200s\" holds classes "
                               "and \"%.200s\" numbers. Fit them apart, or name a likelihood.",
                               columns[classes ? t : 0]->name, columns[classes ? 0 : t]->name);
        shape->target_kind = kind;
    }
    return BNND_OK;
}

/* A target that is 0 or 1, or false or true, has both classes even if the rows show only one. */
static bnnd_status find_classes(const encoding_sample *sample, const bnnd_column *column,
                                bnnd_levels *classes, bnnd_error *err) {
    char *digits[] = {"0", "1"}, *truths[] = {"false", "true"};
    if (is_zero_or_one(sample, column))
        return bnnd_levels_copy(&(bnnd_levels){BNND_LEVEL_NUMBER, 2, digits}, classes, err);
    if (column->type == BNND_COLUMN_CATEGORY && column->levels.type == BNND_LEVEL_BOOLEAN)
        return bnnd_levels_copy(&(bnnd_levels){BNND_LEVEL_BOOLEAN, 2, truths}, classes, err);
    return sample_levels(sample, column, "target", classes, err);
}

static bnnd_status learn_classes(const encoding_sample *sample, const bnnd_column *column,
                                 int likelihood, bnnd_target *target, bnnd_error *err) {
    TRY(find_classes(sample, column, &target->classes, err));
    const int count = target->classes.count;
    if (likelihood == BNND_BERNOULLI && count != 2)
        return FAIL_TARGET(err, column,
                           "The likelihood \"bernoulli\" needs two classes, but the target "
                           "\"%.200s\" has %d. Use the likelihood \"categorical\".",
                           column->name, count);
    return BNND_OK;
}

/* The network models what the offset leaves of the target, so that is what is standardised. */
static bnnd_status learn_scale(const encoding_sample *sample, const bnnd_column *column,
                               const bnnd_column *offset, bnnd_target_kind kind,
                               bnnd_target *target, bnnd_error *err) {
    double *values = sample->scratch;
    TRY(column_as(sample->table, column, BNND_COLUMN_NUMBER, NULL, values, err));
    for (int64_t row = 0; row < sample->table->rows; row++) {
        if (!sample_has(sample, values, row)) continue;
        if (!target_allows(kind, values[row]))
            return target_refusal(kind, sample->table, column, row, values[row], err);
        if (kind == BNND_TARGET_POSITIVE) values[row] = log(values[row]);
        if (offset) values[row] -= offset->values[row];
    }
    if (!sample->standardize || kind == BNND_TARGET_COUNT) return BNND_OK;
    const encoding_moments moments = sample_moments(sample, values);
    target->center = moments.mean;
    if (moments.sd > 0) target->scale = moments.sd;
    return BNND_OK;
}

static void warn_if_constant(const encoding_sample *sample, const bnnd_column *column) {
    const encoding_moments moments = sample_moments(sample, column->values);
    if (sample->count > 1 && moments.low == moments.high)
        bnnd_notes_add(sample->warnings, "constant_target",
                       "The target \"%.200s\" is the same in every row, so the fit can only "
                       "repeat that value.",
                       column->name);
}

bnnd_status learn_targets(const encoding_sample *sample, const bnnd_column *const *columns,
                          const bnnd_column *offset, int likelihood, bnnd_encoding *encoding,
                          bnnd_error *err) {
    bnnd_data_shape *shape = &encoding->shape;
    TRY(choose_kind(sample, columns, likelihood, shape, err));
    for (int t = 0; t < shape->targets; t++) {
        bnnd_target *target = &encoding->targets[t];
        *target = (bnnd_target){.name = strdup(columns[t]->name), .scale = 1};
        if (!target->name) return FAIL_MEMORY(err);
        if (shape->target_kind == BNND_TARGET_CLASS)
            TRY(learn_classes(sample, columns[t], likelihood, target, err));
        else
            TRY(learn_scale(sample, columns[t], offset, shape->target_kind, target, err));
        shape->classes = MAX(shape->classes, target->classes.count);
        warn_if_constant(sample, columns[t]);
    }
    const bool categorical =
        likelihood == BNND_CATEGORICAL || (shape->classes > 0 && shape->classes != 2);
    if (offset && categorical)
        return FAIL_FIELD(err, "offset",
                          "An offset has no meaning under a categorical likelihood, where adding "
                          "it to every class changes nothing. Make \"%.200s\" a feature instead.",
                          offset->name);
    return BNND_OK;
}

bnnd_status rescale_targets(const encoding_sample *sample, bnnd_encoding *encoding,
                            bnnd_error *err) {
    const bnnd_target_kind kind = encoding->shape.target_kind;
    const bnnd_column *offset =
        encoding->offset ? bnnd_table_find(sample->table, encoding->offset) : NULL;
    for (int t = 0; kind != BNND_TARGET_CLASS && t < encoding->shape.targets; t++) {
        bnnd_target *target = &encoding->targets[t];
        TRY(learn_scale(sample, bnnd_table_find(sample->table, target->name), offset, kind, target,
                        err));
    }
    return BNND_OK;
}
