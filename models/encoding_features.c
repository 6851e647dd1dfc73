/* Learns the inputs that each feature becomes, and their centres, scales and fills. */
#include "models/encoding_parts.h"

#include "bnnd/limits.h"
#include "bnnd/util.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

enum { DAY = 86400, WEEK = 7 * DAY, YEAR = 31556952 /* the calendar's mean */ };

static const struct {
    const char *name;
    int period;
} cycles[] = {{"day", DAY}, {"week", WEEK}, {"year", YEAR}};

enum { FEWEST_ROWS_OF_CYCLES = 20, PHASE_BINS = 12, FEWEST_PHASES = 3 };
enum { FEW_LEVELS = 32, MOST_LEVEL_INPUTS = 256, FEWEST_ROWS_OF_LEVEL = 4 };
enum { FEWEST_ROWS_OF_TAILS = 100 };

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
    case BNND_INPUT_LOG:
        return asinh(CLAMP((value - input->origin) / input->width, -DBL_MAX, DBL_MAX));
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
    case BNND_INPUT_VALUE:
    case BNND_INPUT_LOG: return sd > 0 ? sd : input->scale;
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

static bnnd_status add_input(const feature_draft *draft, bnnd_input input, const char *joint,
                             const char *suffix, bnnd_error *err) {
    bnnd_encoding *encoding = draft->encoding;
    if (encoding->shape.inputs == BNND_MAX_WIDTH)
        return FAIL_FIELD(err, "features",
                          "The features make more than %d inputs, a category having one for each "
                          "level. List fewer in \"features\", or group rare levels.",
                          BNND_MAX_WIDTH);
    bnnd_input *inputs = realloc(encoding->inputs, (encoding->shape.inputs + 1) * sizeof *inputs);
    if (!inputs) return FAIL_MEMORY(err);
    encoding->inputs = inputs;
    input.scale = 1;
    input.fill = NAN;
    if (asprintf(&input.name, "%s%s%s", draft->feature->name, joint, suffix) < 0)
        return FAIL_MEMORY(err);
    scale_input(draft, &input);
    inputs[encoding->shape.inputs++] = input;
    draft->feature->input_count++;
    return BNND_OK;
}

/* The fewest rows that give a level an input of its own. */
static int64_t rows_for_an_input(const int64_t *rows, int levels) {
    for (int64_t least = FEWEST_ROWS_OF_LEVEL;; least++) {
        int common = 0;
        for (int level = 0; level < levels; level++) common += rows[level] >= least;
        if (common == 0) return 0; /* all are alike, so none is rare */
        if (common <= MOST_LEVEL_INPUTS) return least;
    }
}

/* Each input slows every gradient, and a few rows cannot teach a level's weights. So among many
 * levels the rare ones get none: they share the row of zeros. */
static bnnd_status add_levels(const feature_draft *draft, bnnd_error *err) {
    const encoding_sample *sample = draft->sample;
    const bnnd_levels *levels = &draft->feature->levels;
    int64_t rows[BNND_MAX_LEVELS] = {0};
    for (int64_t row = 0; row < sample->table->rows; row++)
        if (sample_has(sample, draft->values, row)) rows[(int)draft->values[row]]++;
    const bool pools = sample->adaptive && levels->count > FEW_LEVELS;
    const int64_t least = pools ? rows_for_an_input(rows, levels->count) : 0;
    for (int level = levels->count == 2 ? 1 : 0; level < levels->count; level++) {
        const bnnd_input input = {.kind = BNND_INPUT_LEVEL, .argument = level};
        if (rows[level] >= least) TRY(add_input(draft, input, "=", levels->names[level], err));
    }
    const int pooled = levels->count - draft->feature->input_count;
    if (pools && pooled > 1)
        bnnd_notes_add(sample->warnings, "levels_pooled",
                       "In column \"%.200s\", the %d levels with fewer than %d rows each are "
                       "treated as one.",
                       draft->feature->name, pooled, (int)least);
    return BNND_OK;
}

/* Standardising a column with a long tail squeezes most of its rows together. A logarithm spreads
 * them again, and the learned priors weigh it against the number itself. */
static bnnd_status add_logarithm(const feature_draft *draft, encoding_moments moments,
                                 bnnd_error *err) {
    const double *sorted = draft->sample->scratch;
    int64_t count = sample_sorted(draft->sample, draft->values, NAN);
    if (count < FEWEST_ROWS_OF_TAILS) return BNND_OK;
    const double median = sorted[count / 2];
    /* Of a column that is mostly one value, the others give the scale. */
    if (sorted[count / 4] == sorted[3 * count / 4])
        count = sample_sorted(draft->sample, draft->values, median);
    if (count == 0) return BNND_OK;
    /* A normal's quartiles are 1.35 sd apart, and an exponential's 1.1. */
    const double spread = sorted[3 * count / 4] - sorted[count / 4];
    if (spread == 0 || spread >= 0.9 * moments.sd) return BNND_OK;

    bnnd_input input = {.kind = BNND_INPUT_LOG, .origin = median, .width = spread};
    if (moments.low >= 0) {
        count = sample_sorted(draft->sample, draft->values, 0);
        const bool spans_decades = sorted[9 * count / 10] >= 10 * sorted[count / 10];
        if (spans_decades)
            input = (bnnd_input){.kind = BNND_INPUT_LOG, .width = sorted[count / 50]};
    }
    return add_input(draft, input, ":", "log", err);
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
        bnnd_input input = {.kind = BNND_INPUT_SINE, .argument = cycles[i].period};
        TRY(add_input(draft, input, ":sin_", cycles[i].name, err));
        input.kind = BNND_INPUT_COSINE;
        TRY(add_input(draft, input, ":cos_", cycles[i].name, err));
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
        TRY(add_input(&draft, (bnnd_input){.kind = BNND_INPUT_VALUE}, "", "", err));
    if (feature->type == BNND_COLUMN_NUMBER && sample->adaptive)
        TRY(add_logarithm(&draft, moments, err));
    if (feature->type == BNND_COLUMN_DATETIME) TRY(add_cycles(&draft, err));
    if (moments.present < sample->count)
        TRY(add_input(&draft, (bnnd_input){.kind = BNND_INPUT_MISSING}, ":", "missing", err));
    return BNND_OK;
}

bnnd_status learn_features(const encoding_sample *sample, const bnnd_column *const *columns,
                           int count, bnnd_encoding *encoding, bnnd_error *err) {
    encoding->features = calloc(MAX(count, 1), sizeof *encoding->features);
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
