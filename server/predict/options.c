/* The options of predicting and of evaluating. */
#include "server/predict/options.h"

#include <math.h>

#define MEMBER(name) offsetof(predict_options, name)

static const field_spec interval_rows[] = {
    {"level", FIELD_NUMBER, MEMBER(level), .min = 0, .max = 1, .above_min = true, .below_max = true,
     .help = "The probability that lies between `lower` and `upper` (0.9)."},
    {"device", FIELD_STRING, MEMBER(device),
     .help = "Where to compute: cpu, cuda[:N], opencl[:N], gpu or auto."},
};
const field_table interval_option_fields = {interval_rows, COUNT_OF(interval_rows)};

static const field_spec evaluate_rows[] = {
    {NULL, FIELD_INLINE, 0, .members = &interval_option_fields},
    {"conformal", FIELD_BOOL, MEMBER(conformal),
     .help = "Calibrates the intervals, or sets of classes, on the fit's held-out rows."},
    {"threshold", FIELD_NUMBER, MEMBER(threshold), .min = 0, .max = 1, .above_min = true,
     .below_max = true,
     .help = "Of two classes, `label` is the second where its probability is at least this."},
    {"condition", FIELD_INT, MEMBER(condition), .min = 0, .max = BNND_MAX_ROWS,
     .help = "For a neural ODE: the first rows of each series whose targets set its start (1)."},
};
const field_table evaluate_option_fields = {evaluate_rows, COUNT_OF(evaluate_rows)};

static const field_spec predict_rows[] = {
    {NULL, FIELD_INLINE, 0, .members = &evaluate_option_fields},
    {"quantiles", FIELD_NUMBERS, MEMBER(quantiles), .min = 0, .max = 1, .above_min = true,
     .below_max = true,
     .help = "Further quantiles of the predictive distribution, such as 0.1,0.5."},
    {"samples", FIELD_INT, MEMBER(samples), .min = 0, .max = BNND_MAX_SAMPLES,
     .help = "How many samples to give, each from one posterior draw, with and without noise."},
    {"seed", FIELD_INT64, MEMBER(seed), .min = 0, .max = INFINITY,
     .help = "Makes the samples repeatable. Chosen and reported if absent."},
    {"keep", FIELD_STRINGS, MEMBER(keep),
     .help = "Columns of the table to give back beside the predictions, such as id,name."},
    {"identifiers", FIELD_BOOL, MEMBER(identifiers),
     .help = "Also keeps the columns that the fit left out as identifiers (true for the command)."},
    {"gradient", FIELD_BOOL, MEMBER(gradient),
     .help = "Adds the slope of the mean, or of a probability, along each numeric feature."},
};
const field_table predict_option_fields = {predict_rows, COUNT_OF(predict_rows)};
