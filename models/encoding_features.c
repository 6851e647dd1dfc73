/* Learns the inputs that each feature becomes, and their centres, scales and fills. */
#include "models/encoding_parts.h"

#include "bnnd/limits.h"
#include "bnnd/util.h"

#include <stdlib.h>
#include <string.h>

enum { DAY = 86400, WEEK = 7 * DAY, YEAR = 31556952 /* the calendar's mean */ };

static const struct {
    const char *name;
    int period;
} cycles[] = {{"day", DAY}, {"week", WEEK}, {"year", YEAR}};

enum { FEWEST_ROWS_OF_CYCLES = 20, PHASE_BINS = 12, FEWEST_PHASES = 3 };

static double phase(double seconds, int period) {
    const double turns = fmod(seconds, period) / period;
    return turns < 0 ? turns + 1 : turns;
}

double input_value(const bnnd_input *input, double value) {
    if (input->kind == BNND_INPUT_MISSING) return isnan(value) != 0;
    if (isnan(value)) return input->fill;
    switch (input->kind) {
    case BNND_INPUT_LEVEL: return value == UNSEEN_LEVEL ? input->fill : value == input->argument;
    case BNND_INPUT_SINE: return sin(2 * M_PI * phase(value, input->argument));
    case BNND_INPUT_COSINE: return cos(2 * M_PI * phase(value, input->argument));
    default: return value;
    }
}

/* A feature while its inputs are added to an encoding. */
typedef struct {
    const encoding_sample *sample;
    bnnd_encoding *encoding;
    bnnd_feature *feature;
    const double *values; /* as `column_as` gives them */
} feature_draft;

/* Only values are divided by their sd: that would blow a rare level up. With these scales, two
 * rows that differ in a feature lie about as far apart as in a standardised number. */
static double input_scale(const bnnd_feature *feature, const bnnd_input *input, double sd) {
    switch (input->kind) {
    case BNND_INPUT_VALUE: return sd > 0 ? sd : input->scale;
    case BNND_INPUT_LEVEL: return feature->levels.count == 2 ? 0.5 : 1;
    default: return 1;
    }
}

static void scale_input(const feature_draft *draft, bnnd_input *input) {
    const encoding_sample *sample = draft->sample;
    for (int64_t row = 0; row < sample->table->rows; row++)
        sample->scratch[row] = input_value(input, draft->values[row]);
    const encoding_moments moments = sample_moments(sample, sample->scratch);
    input->fill = moments.mean;
    /* A date has no units of the user's to keep, and raw seconds are too large for any prior. */
    const bool is_date = draft->feature->type == BNND_COLUMN_DATETIME;
    if (!sample->standardize && !(is_date && input->kind == BNND_INPUT_VALUE)) return;
    input->center = moments.mean;
    input->scale = input_scale(draft->feature, input, moments.sd);
    if (is_date && input->kind == BNND_INPUT_VALUE && moments.sd == 0) input->scale = YEAR;
}

static bnnd_status add_input(const feature_draft *draft, bnnd_input_kind kind, int argument,
                             const char *joint, const char *suffix, bnnd_error *err) {
    bnnd_encoding *encoding = draft->encoding;
    if (encoding->shape.inputs == BNND_MAX_WIDTH)
        return FAIL_FIELD(err, "features",
                          "The features make more than %d inputs, a category having one for each "
                          "level. List fewer in \"features\", or group rare levels.",
                          BNND_MAX_WIDTH);
    bnnd_input *inputs = realloc(encoding->inputs, (encoding->shape.inputs + 1) * sizeof *inputs);
    if (!inputs) return FAIL_MEMORY(err);
    encoding->inputs = inputs;
    bnnd_input input = {.scale = 1, .kind = kind, .argument = argument, .fill = NAN};
    if (asprintf(&input.name, "%s%s%s", draft->feature->name, joint, suffix) < 0)
        return FAIL_MEMORY(err);
    scale_input(draft, &input);
    inputs[encoding->shape.inputs++] = input;
    draft->feature->input_count++;
    return BNND_OK;
}

static bnnd_status add_levels(const feature_draft *draft, bnnd_error *err) {
    const bnnd_levels *levels = &draft->feature->levels;
    for (int level = levels->count == 2 ? 1 : 0; level < levels->count; level++)
        TRY(add_input(draft, BNND_INPUT_LEVEL, level, "=", levels->names[level], err));
    return BNND_OK;
}

/* A cycle can be told from the trend once it has come round again, seen at several phases. Monthly
 * dates fall on every weekday, but are too coarse to say anything of the week. */
static bool supports_cycle(const double *times, int64_t count, int period) {
    if (count < FEWEST_ROWS_OF_CYCLES || times[count - 1] - times[0] < 1.5 * period) return false;
    unsigned phases = 0;
    double least_gap = INFINITY;
    for (int64_t i = 0; i < count; i++) {
        phases |= 1U << (int)(phase(times[i], period) * PHASE_BINS + 0.5) % PHASE_BINS;
        if (i > 0) least_gap = MIN(least_gap, times[i] - times[i - 1]);
    }
    return __builtin_popcount(phases) >= FEWEST_PHASES && least_gap < 0.5 * period;
}

static bnnd_status add_cycles(const feature_draft *draft, bnnd_error *err) {
    const int64_t count = sample_distinct(draft->sample, draft->values);
    bool supported[COUNT_OF(cycles)];
    for (int i = 0; i < COUNT_OF(cycles); i++)
        supported[i] = supports_cycle(draft->sample->scratch, count, cycles[i].period);
    for (int i = 0; i < COUNT_OF(cycles); i++) {
        if (!supported[i]) continue;
        TRY(add_input(draft, BNND_INPUT_SINE, cycles[i].period, ":sin_", cycles[i].name, err));
        TRY(add_input(draft, BNND_INPUT_COSINE, cycles[i].period, ":cos_", cycles[i].name, err));
    }
    return BNND_OK;
}

/* `values` is room for a column. */
static bnnd_status learn_feature(const encoding_sample *sample, const bnnd_column *column,
                                 double *values, bnnd_encoding *encoding, bnnd_error *err) {
    bnnd_feature *feature = &encoding->features[encoding->feature_count++];
    *feature = (bnnd_feature){.name = strdup(column->name),
                              .type = column->type == BNND_COLUMN_TEXT ? BNND_COLUMN_CATEGORY
                                                                       : column->type,
                              .first_input = encoding->shape.inputs};
    if (!feature->name) return FAIL_MEMORY(err);
    if (feature->type == BNND_COLUMN_CATEGORY)
        TRY(sample_levels(sample, column, "features", &feature->levels, err));
    TRY(column_as(sample->table, column, feature->type, &feature->levels, values, err));
    const encoding_moments moments = sample_moments(sample, values);
    feature->low = moments.low;
    feature->high = moments.high;

    const feature_draft draft = {sample, encoding, feature, values};
    if (feature->type == BNND_COLUMN_CATEGORY)
        TRY(add_levels(&draft, err));
    else
        TRY(add_input(&draft, BNND_INPUT_VALUE, 0, "", "", err));
    if (feature->type == BNND_COLUMN_DATETIME) TRY(add_cycles(&draft, err));
    if (moments.present < sample->count)
        TRY(add_input(&draft, BNND_INPUT_MISSING, 0, ":", "missing", err));
    return BNND_OK;
}

bnnd_status learn_features(const encoding_sample *sample, const bnnd_column *const *columns,
                           int count, bnnd_encoding *encoding, bnnd_error *err) {
    encoding->features = calloc(count, sizeof *encoding->features);
    double *values = malloc(sample->table->rows * sizeof *values);
    bnnd_status status = encoding->features && values ? BNND_OK : FAIL_MEMORY(err);
    for (int i = 0; i < count && status == BNND_OK; i++)
        status = learn_feature(sample, columns[i], values, encoding, err);
    free(values);
    return status;
}

static bnnd_status rescale_feature(const encoding_sample *sample, bnnd_feature *feature,
                                   double *values, bnnd_encoding *encoding, bnnd_error *err) {
    TRY(column_as(sample->table, bnnd_table_find(sample->table, feature->name), feature->type,
                  &feature->levels, values, err));
    const feature_draft draft = {sample, encoding, feature, values};
    for (int i = 0; i < feature->input_count; i++) {
        bnnd_input *input = &encoding->inputs[feature->first_input + i];
        input->fill = NAN; /* so that gaps do not count */
        scale_input(&draft, input);
    }
    return BNND_OK;
}

bnnd_status rescale_features(const encoding_sample *sample, bnnd_encoding *encoding,
                             bnnd_error *err) {
    double *values = malloc(sample->table->rows * sizeof *values);
    bnnd_status status = values ? BNND_OK : FAIL_MEMORY(err);
    for (int i = 0; i < encoding->feature_count && status == BNND_OK; i++)
        status = rescale_feature(sample, &encoding->features[i], values, encoding, err);
    free(values);
    return status;
}
