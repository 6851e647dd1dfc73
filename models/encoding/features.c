/* Learns the inputs that each feature becomes, and their centres, scales and fills. */
#include "models/encoding/internal.h"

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
enum { FEWEST_ROWS_OF_TAILS = 20, FEWEST_STEPS_OF_TIME = 5 };

/* Ramps multiply the number of inputs, and with too few rows for each they fit noise. A feature
 * gets up to USUAL_RAMPS, or up to MOST_RAMPS if all features together have at most
 * FEW_RAMP_INPUTS. */
enum { MOST_FEATURES_OF_RAMPS = 30, ROWS_PER_RAMP_INPUT = 25, FEWEST_ROWS_OF_RAMP = 40 };
enum { USUAL_RAMPS = 8, MOST_RAMPS = 16, FEW_RAMP_INPUTS = 72 };
/* A fit keeps several copies of its encoded rows, so rows times ramps is bounded. A table that
 * reaches the bound has enough rows for the network to learn each curve without them. */
enum { MOST_RAMP_CELLS = 1 << 24 };

/* A feature's `reach`, as a multiple of its training range. A trend in time is extrapolated far,
 * and any other only a little. Few rows understate the true range, so ROWS_OF_REACH / rows is
 * added. */
static const double TIME_REACH = 2, USUAL_REACH = 0.1, ROWS_OF_REACH = 4;

/* Only numbers and their logarithms are divided by their sd, which would inflate a rare level's
 * indicator. With these scales, two rows that differ in a feature lie about as far apart as they
 * would in a standardised number. */
static double input_scale(const bnnd_feature *feature, const bnnd_input *input, double sd) {
    switch (input->kind) {
    case BNND_INPUT_VALUE:
    case BNND_INPUT_LOG:
        return sd > 0 ? sd : input->scale;
    case BNND_INPUT_LEVEL:
        return feature->levels.count == 2 ? 0.5 : 1;
    default:
        return 1;
    }
}

/* Learns an input's fill, centre and scale. */
static void scale_input(const feature_builder *builder, bnnd_input *input) {
    const training_data *data = builder->data;
    input->fill = 0;
    if (input->kind == BNND_INPUT_EFFECT || input->kind == BNND_INPUT_INDEX)
        return; /* these are centred and scaled by construction */

    input->fill = NAN; /* so that missing values stay out of the moments */
    for (int64_t row = 0; row < data->table->rows; row++)
        data->scratch[row] = input_value(builder->feature, input, builder->values[row]);

    const encoding_moments moments = column_moments(data, data->scratch);
    input->fill = moments.mean;

    /* A date is standardised even if nothing else is, because raw seconds are too large for any
     * prior. */
    const bool is_date = builder->feature->type == BNND_COLUMN_DATETIME;
    if (!data->standardize && !(is_date && input->kind == BNND_INPUT_VALUE))
        return;

    input->center = moments.mean;
    input->scale = input_scale(builder->feature, input, moments.sd);
    if (is_date && input->kind == BNND_INPUT_VALUE && moments.sd == 0)
        input->scale = YEAR;
}

bnnd_status add_input(const feature_builder *builder, bnnd_input input, const char *separator,
                      const char *suffix, bnnd_error *err) {
    bnnd_encoding *encoding = builder->encoding;
    if (encoding->shape.inputs == BNND_MAX_WIDTH)
        return FAIL_FIELD(err, "features",
                          "The features make more than %d inputs, a category having one for each "
                          "level. List fewer in \"features\", or group rare levels.",
                          BNND_MAX_WIDTH);

    bnnd_input *inputs = realloc(encoding->inputs, (encoding->shape.inputs + 1) * sizeof *inputs);
    if (!inputs)
        return FAIL_MEMORY(err);

    encoding->inputs = inputs;
    if (input.scale == 0)
        input.scale = 1;
    if (asprintf(&input.name, "%s%s%s", builder->feature->name, separator, suffix) < 0)
        return FAIL_MEMORY(err);

    scale_input(builder, &input);
    inputs[encoding->shape.inputs++] = input;
    builder->feature->input_count++;
    return BNND_OK;
}

/* Adds a ramp input for each bin between quantiles, which lets one layer fit any curve along a
 * number. This is the piecewise-linear encoding of Gorishniy, Rubachev and Babenko (2022). */
static bnnd_status add_ramps(const feature_builder *builder, bnnd_error *err) {
    const double *sorted = builder->data->scratch;
    const int64_t count = sort_subsample(builder->data, builder->values, NAN);
    const int features = builder->encoding->feature_count;
    const int64_t rows = builder->data->count;
    const int64_t supported = MIN(rows / ROWS_PER_RAMP_INPUT, MOST_RAMP_CELLS / rows) / features;
    const int bins = (int)MIN(MIN(supported, count / FEWEST_ROWS_OF_RAMP),
                              CLAMP(FEW_RAMP_INPUTS / features, USUAL_RAMPS, MOST_RAMPS));
    double knots[MOST_RAMPS + 1] = {builder->feature->low};
    int ramps = 0;

    for (int bin = 1; bin <= bins; bin++) {
        const double knot = bin < bins ? sorted[bin * count / bins] : builder->feature->high;
        if (knot > knots[ramps] && isfinite(knot - knots[ramps]))
            knots[++ramps] = knot;
    }

    for (int i = 0; ramps > 1 && i < ramps; i++) {
        const bnnd_input input = {
            .kind = BNND_INPUT_RAMP, .origin = knots[i], .width = knots[i + 1] - knots[i]};
        char suffix[24];
        snprintf(suffix, sizeof suffix, "ramp_%d", i);
        TRY(add_input(builder, input, ":", suffix, err));
    }
    return BNND_OK;
}

/* Adds a logarithmic input for a heavy-tailed column, whose standardised values would be squeezed
 * together in most rows. The learned prior scales weigh it against the number itself. */
static bnnd_status add_logarithm(const feature_builder *builder, encoding_moments moments,
                                 bnnd_error *err) {
    const double *sorted = builder->data->scratch;
    int64_t count = sort_subsample(builder->data, builder->values, NAN);
    if (count < FEWEST_ROWS_OF_TAILS)
        return BNND_OK;

    const double median = sorted[count / 2];
    /* If the column is mostly one value, the other values give the scale. */
    if (sorted[count / 4] == sorted[3 * count / 4])
        count = sort_subsample(builder->data, builder->values, median);
    if (count == 0)
        return BNND_OK;

    /* A tail is heavy if the interquartile range is small beside the sd. It is 1.35 sd for a normal
     * distribution, and 1.1 sd for an exponential. */
    const double spread = sorted[3 * count / 4] - sorted[count / 4];
    if (spread == 0 || spread >= 0.9 * moments.sd)
        return BNND_OK;

    bnnd_input input = {.kind = BNND_INPUT_LOG, .origin = median, .width = spread};
    if (moments.low >= 0) {
        count = sort_subsample(builder->data, builder->values, 0);
        const bool spans_decades = sorted[9 * count / 10] >= 10 * sorted[count / 10];
        if (spans_decades)
            input = (bnnd_input){.kind = BNND_INPUT_LOG, .width = sorted[count / 50]};
    }
    return add_input(builder, input, ":", "log", err);
}

/* Whether the sorted `times` can tell a cycle from a trend: they must span 1.5 periods, fall at
 * several phases, and be finely spaced. Monthly dates fall on every weekday, but are too coarse to
 * show a weekly cycle. */
static bool supports_cycle(const double *times, int64_t count, int period) {
    if (count < FEWEST_ROWS_OF_CYCLES || times[count - 1] - times[0] < 1.5 * period)
        return false;
    unsigned phases = 0;
    double least_gap = INFINITY;
    for (int64_t i = 0; i < count; i++) {
        phases |= 1U << (int)(cycle_phase(times[i], period) * PHASE_BINS + 0.5) % PHASE_BINS;
        if (i > 0)
            least_gap = MIN(least_gap, times[i] - times[i - 1]);
    }
    return __builtin_popcount(phases) >= FEWEST_PHASES && least_gap < 0.5 * period;
}

static bnnd_status add_cycles(const feature_builder *builder, bnnd_error *err) {
    const int64_t count = sort_distinct_values(builder->data, builder->values);
    bool supported[COUNT_OF(cycles)];
    for (int i = 0; i < COUNT_OF(cycles); i++)
        supported[i] = supports_cycle(builder->data->scratch, count, cycles[i].period);

    for (int i = 0; i < COUNT_OF(cycles); i++) {
        if (!supported[i])
            continue;
        bnnd_input input = {.kind = BNND_INPUT_SINE, .argument = cycles[i].period};
        TRY(add_input(builder, input, ":sin_", cycles[i].name, err));
        input.kind = BNND_INPUT_COSINE;
        TRY(add_input(builder, input, ":cos_", cycles[i].name, err));
    }
    return BNND_OK;
}

/* Whether the feature is a time: a date, a number with a name such as "year", or a number that
 * rises by equal steps down the table. */
static bool is_time_feature(const feature_builder *builder) {
    if (builder->feature->type == BNND_COLUMN_DATETIME || is_named_as_time(builder->feature->name))
        return true;
    const double *values = builder->values;
    double step = 0;
    int64_t steps = 0;

    for (int64_t row = 1; row < builder->data->table->rows; row++) {
        const double rise = values[row] - values[row - 1];
        if (rise == 0 || isnan(rise))
            continue;
        if (step == 0)
            step = rise;
        if (rise < 0 || fabs(rise - step) > 0.01 * step)
            return false;
        steps++;
    }
    return steps >= FEWEST_STEPS_OF_TIME;
}

/* How far the least-squares line of the first target moves over the feature's range, in sds of the
 * target. It is 0 unless that target is a number. */
static double trend_of(const feature_builder *builder, encoding_moments times) {
    const training_data *data = builder->data;
    const bnnd_column *target = bnnd_table_find(data->table, builder->encoding->targets[0].name);
    if (builder->encoding->shape.classes || !target || target->type != BNND_COLUMN_NUMBER)
        return 0;

    const encoding_moments values = column_moments(data, target->values);
    double products = 0, total = 0;
    for (int64_t row = 0; row < data->table->rows; row++) {
        if (!row_has_value(data, builder->values, row) || isnan(target->values[row]))
            continue;
        products += data->weights[row] * (builder->values[row] - times.mean) / times.sd *
                    (target->values[row] - values.mean) / values.sd;
        total += data->weights[row];
    }
    const double trend = fabs(products / total) * (times.high - times.low) / times.sd;
    return isfinite(trend) ? trend : 0;
}

/* Learns the feature's range and returns its moments. If `limited`, it also learns `reach` and
 * `trend`, which limit extrapolation. */
static encoding_moments learn_range(const feature_builder *builder, bool limited) {
    bnnd_feature *feature = builder->feature;
    const encoding_moments moments = column_moments(builder->data, builder->values);
    if (moments.present == 0)
        return moments;

    feature->low = moments.low;
    feature->high = moments.high;
    if (!limited)
        return moments;

    const bool is_time = is_time_feature(builder);
    feature->trend = is_time ? trend_of(builder, moments) : 0;
    const double ranges =
        is_time ? TIME_REACH : USUAL_REACH + ROWS_OF_REACH / (double)moments.present;
    const double reach = ranges * (moments.high - moments.low);
    feature->reach = isfinite(reach) ? reach : 0;
    return moments;
}

static bnnd_status add_extra_inputs(const feature_builder *builder, encoding_moments moments,
                                    bnnd_error *err) {
    TRY(add_logarithm(builder, moments, err));
    if (builder->encoding->feature_count > MOST_FEATURES_OF_RAMPS)
        return BNND_OK;
    /* A time gets no ramps: they are flat beyond the training range, so would stop its trend
     * there. */
    if (!is_time_feature(builder))
        TRY(add_ramps(builder, err));
    return add_recurring_values(builder, err);
}

/* Adds a feature's one input to a tensor. */
static bnnd_status add_tensor_input(const feature_builder *builder, bnnd_error *err) {
    const bnnd_feature *feature = builder->feature;
    if (feature->levels.count <= 2)
        return add_input(builder, (bnnd_input){.kind = BNND_INPUT_VALUE}, "", "", err);
    return FAIL_FIELD(
        err, "features",
        "Column \"%.200s\" is a category of %d levels, and this network takes one "
        "number for each feature. Send it as numbers, or leave it out of \"features\".",
        feature->name, feature->levels.count);
}

/* Learns one feature and adds its inputs. `values` [table->rows] is scratch space. */
static bnnd_status learn_feature(const training_data *data, const bnnd_column *column,
                                 bnnd_feature *feature, double *values, bnnd_encoding *encoding,
                                 bnnd_error *err) {
    const int embedding = embedding_of(data, column->name);
    feature->type =
        column->type == BNND_COLUMN_TEXT || embedding >= 0 ? BNND_COLUMN_CATEGORY : column->type;
    feature->percent = column->percent;
    feature->first_input = encoding->shape.inputs;
    const bool is_category = feature->type == BNND_COLUMN_CATEGORY;
    if (is_category)
        TRY(distinct_levels(data, column, BNND_MAX_LEVELS, "features", &feature->levels, err));
    TRY(column_as(data->table, column, feature->type, &feature->levels, values, err));
    feature->wild.set_aside = data->adaptive && !is_category;
    if (!is_category && !encoding->time.name && encoding->channel_size <= 1)
        find_wild_values(data, values, false, &feature->wild);

    const feature_builder builder = {
        .data = data, .encoding = encoding, .feature = feature, .values = values};
    const encoding_moments moments = learn_range(&builder, data->adaptive && !is_category);
    if (makes_tensor(data))
        return add_tensor_input(&builder, err);

    const bnnd_input index = {
        .kind = BNND_INPUT_INDEX, .argument = embedding, .scale = BNND_INDEX_SCALE};
    if (embedding >= 0)
        TRY(add_input(&builder, index, "", "", err));
    else if (is_category)
        TRY(add_level_inputs(&builder, err));
    else
        TRY(add_input(&builder, (bnnd_input){.kind = BNND_INPUT_VALUE}, "", "", err));

    if (feature->type == BNND_COLUMN_NUMBER && data->adaptive)
        TRY(add_extra_inputs(&builder, moments, err));
    if (feature->type == BNND_COLUMN_DATETIME)
        TRY(add_cycles(&builder, err));
    if (moments.present < data->count)
        TRY(add_input(&builder, (bnnd_input){.kind = BNND_INPUT_MISSING}, ":", "missing", err));
    return BNND_OK;
}

bnnd_status learn_features(const training_data *data, const bnnd_column *const *columns,
                           bnnd_encoding *encoding, bnnd_error *err) {
    if (makes_tensor(data)) {
        const bnnd_shape shape = data->graph->input_shape;
        encoding->channel_size = (int)(bnnd_shape_size(shape) / shape.dims[0]);
    }

    double *values = malloc(data->table->rows * sizeof *values);
    bnnd_status status = values ? BNND_OK : FAIL_MEMORY(err);
    for (int i = 0; i < encoding->feature_count && status == BNND_OK; i++)
        status = learn_feature(data, columns[i], &encoding->features[i], values, encoding, err);
    free(values);
    TRY(status);

    pool_channels(encoding, data->standardize);
    bnnd_encoding_find_embeddings(encoding);
    return BNND_OK;
}

/* ---- Learning again ---- */

static bnnd_status relearn_feature(const feature_builder *builder, double *values, bool rescales,
                                   bnnd_error *err) {
    const training_data *data = builder->data;
    bnnd_feature *feature = builder->feature;
    const bnnd_column *column;
    TRY(column_of_feature(data->table, builder->encoding, feature, &column, err));
    TRY(column_as(data->table, column, feature->type, &feature->levels, values, err));
    if (!rescales && feature->type != BNND_COLUMN_CATEGORY && !builder->encoding->time.name &&
        builder->encoding->channel_size <= 1)
        find_wild_values(data, values, false, &feature->wild);
    for (int64_t row = 0; feature->wild.set_aside && row < data->table->rows; row++)
        if (is_wild(&feature->wild, values[row]))
            values[row] = NAN;

    learn_range(builder, feature->wild.set_aside);
    count_levels(builder);
    for (int i = 0; rescales && i < feature->input_count; i++)
        scale_input(builder, &builder->encoding->inputs[feature->first_input + i]);
    return BNND_OK;
}

bnnd_status relearn_features(const training_data *data, bnnd_encoding *encoding, bool rescales,
                             bnnd_error *err) {
    double *values = malloc(MAX(data->table->rows, 1) * sizeof *values);
    bnnd_status status = values ? BNND_OK : FAIL_MEMORY(err);
    for (int i = 0; i < encoding->feature_count && status == BNND_OK; i++) {
        const feature_builder builder = {.data = data,
                                         .encoding = encoding,
                                         .feature = &encoding->features[i],
                                         .values = values};
        status = relearn_feature(&builder, values, rescales, err);
    }
    free(values);
    pool_channels(encoding, rescales && data->standardize);
    return status;
}
