/* Computes a feature's inputs from its value in one row. */
#include "models/encoding/internal.h"

#include "bnnd/util.h"

#include <float.h>
#include <stdlib.h>

/* A feature that matters is assumed to move the target by this many sds over its training range. */
static const double SDS_PER_RANGE = 3;

/* Beyond the training range, all of a network's draws bend a trend by about this share of its
 * slope, so the spread of the draws does not show that error. */
static const double TREND_ERROR = 0.25;

double cycle_phase(double seconds, int period) {
    const double cycles = fmod(seconds, period) / period;
    return cycles < 0 ? cycles + 1 : cycles;
}

/* The value itself up to `reach` beyond the training range; past that, it saturates smoothly. */
static double saturate(const bnnd_feature *feature, double value) {
    if (feature->reach == 0)
        return value;
    const double edge = CLAMP(value, feature->low - feature->reach, feature->high + feature->reach);
    return edge == value ? value : edge + feature->reach * tanh((value - edge) / feature->reach);
}

double feature_value(const bnnd_feature *feature, double value) {
    if (isnan(value) || (feature->wild.set_aside && is_wild(&feature->wild, value)))
        return NAN;
    if (feature->type != BNND_COLUMN_CATEGORY)
        return saturate(feature, value);
    const bool unfitted =
        value >= 0 && value < feature->stats.count && feature->stats.rows[(int)value] == 0;
    return unfitted ? UNSEEN_LEVEL : value;
}

/* Adds two errors in quadrature: that of the distance lost to saturation, and that of extrapolating
 * a trend. */
double bnnd_extrapolation_sd(const bnnd_feature *feature, double value) {
    if (feature->reach == 0 || (value >= feature->low && value <= feature->high))
        return 0;
    const double saturated = feature_value(feature, value), range = feature->high - feature->low;
    if (isnan(saturated))
        return 0;
    const double ignored = fabs(value - saturated);
    const double ahead = fabs(saturated - CLAMP(saturated, feature->low, feature->high));
    return hypot(SDS_PER_RANGE * asinh(ignored / range),
                 TREND_ERROR * feature->trend * ahead / range);
}

int stats_index(const bnnd_feature *feature, double value) {
    const bnnd_level_stats *stats = &feature->stats;
    if (isnan(value) || stats->count == 0)
        return -1;
    if (!stats->values)
        return (int)value;
    const double *found =
        bsearch(&value, stats->values, stats->count, sizeof value, bnnd_compare_doubles);
    return found ? (int)(found - stats->values) : -1;
}

static double from_stats(const bnnd_feature *feature, const bnnd_input *input, double value) {
    const bnnd_level_stats *stats = &feature->stats;
    const int index = stats_index(feature, value);
    if (index < 0)
        return input->fill;
    if (input->kind == BNND_INPUT_FREQUENCY)
        return log1p((double)stats->rows[index]);
    return stats->effects[input->argument * stats->count + index];
}

double input_value(const bnnd_feature *feature, const bnnd_input *input, double value) {
    if (input->kind == BNND_INPUT_MISSING)
        return isnan(value) != 0;
    if (input->kind == BNND_INPUT_INDEX)
        return isnan(value)            ? BNND_MISSING_INDEX
               : value == UNSEEN_LEVEL ? BNND_UNSEEN_INDEX
                                       : value;
    if (isnan(value))
        return input->fill;

    switch (input->kind) {
    case BNND_INPUT_LEVEL:
        return value == UNSEEN_LEVEL ? input->fill : value == input->argument;
    case BNND_INPUT_SINE:
        return sin(2 * M_PI * cycle_phase(value, input->argument));
    case BNND_INPUT_COSINE:
        return cos(2 * M_PI * cycle_phase(value, input->argument));
    case BNND_INPUT_LOG:
        return asinh(CLAMP((value - input->origin) / input->width, -DBL_MAX, DBL_MAX));
    case BNND_INPUT_RAMP:
        return CLAMP((value - input->origin) / input->width, 0, 1);
    case BNND_INPUT_EFFECT:
    case BNND_INPUT_FREQUENCY:
        return from_stats(feature, input, value);
    default:
        return value;
    }
}

void bnnd_level_shift(const bnnd_encoding *encoding, const bnnd_feature *feature, int level,
                      float *shift) {
    for (int i = 0; i < feature->input_count; i++) {
        const bnnd_input *input = &encoding->inputs[feature->first_input + i];
        const double gap =
            input_value(feature, input, level) - input_value(feature, input, UNSEEN_LEVEL);
        shift[i] = (float)(gap / input->scale);
    }
}
