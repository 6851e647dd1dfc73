/* What the parts of the encoding share. */
#ifndef BNND_MODELS_ENCODING_PARTS_H
#define BNND_MODELS_ENCODING_PARTS_H

#include "bnnd/encoding.h"

#include <math.h>

/* The rows that an encoding is learned from. */
typedef struct {
    const bnnd_table *table;
    double *weights; /* [table->rows]; NaN for a row that is dropped */
    int64_t count;   /* rows not dropped */
    double *scratch; /* [table->rows] */
    bool standardize;
    bool adaptive; /* may add a logarithm for a long tail, and pool rare levels */
    bnnd_notes *warnings;
} encoding_sample;

static inline bool sample_has(const encoding_sample *sample, const double *values, int64_t row) {
    return !isnan(sample->weights[row]) && !isnan(values[row]);
}

/* Of the values that are present. Mean and sd are weighted, so a weight of 2 is a row twice. */
typedef struct {
    int64_t present;
    double low, high, mean, sd;
    bool whole;
} encoding_moments;

encoding_moments sample_moments(const encoding_sample *sample, const double *values);

/* Sorts the distinct values into `sample->scratch`, and returns how many there are. */
int64_t sample_distinct(const encoding_sample *sample, const double *values);

/* Sorts a few thousand of the values, evenly spread over the rows and none equal to `except`, into
 * `sample->scratch`, and returns how many. */
int64_t sample_sorted(const encoding_sample *sample, const double *values, double except);

/* The distinct values of a column as levels. More than BNND_MAX_LEVELS is an error. */
bnnd_status sample_levels(const encoding_sample *sample, const bnnd_column *column,
                          const char *field, bnnd_levels *out, bnnd_error *err);

/* A column as a fit's feature or target of `type`, whatever type the table's own reading gave it:
 * numbers, seconds, or indices into `levels`. `out` has a place for each row. */
enum { UNSEEN_LEVEL = -1 };
bnnd_status column_as(const bnnd_table *table, const bnnd_column *column, bnnd_column_type type,
                      const bnnd_levels *levels, double *out, bnnd_error *err);

/* A column of weights or offsets, checked in each row for which `kept` is not NaN. */
bnnd_status column_of_weights(const bnnd_table *table, const char *name, const double *kept,
                              const bnnd_column **out, bnnd_error *err);
bnnd_status column_of_offsets(const bnnd_table *table, const char *name, const double *kept,
                              const bnnd_column **out, bnnd_error *err);

/* An input's value before scaling, from its feature's value as `column_as` gives it. */
double input_value(const bnnd_input *input, double value);

bool target_allows(bnnd_target_kind kind, double value);
/* The error for a value that it does not allow. */
bnnd_status target_refusal(bnnd_target_kind kind, const bnnd_table *table,
                           const bnnd_column *column, int64_t row, double value, bnnd_error *err);

/* `name` may be NULL. False if memory ran out. */
bool encoding_copy_name(const char *name, char **out);

/* The steps of learning. `columns` are the table's columns in the roles of targets or features. */
bnnd_status learn_targets(const encoding_sample *sample, const bnnd_column *const *columns,
                          const bnnd_column *offset, int likelihood, bnnd_encoding *encoding,
                          bnnd_error *err);
/* Leaves out of `columns`, with a warning, those that cannot help, and returns how many stay. */
int keep_useful_features(const encoding_sample *sample, const bnnd_column **columns, int count);
bnnd_status learn_features(const encoding_sample *sample, const bnnd_column *const *columns,
                           int count, bnnd_encoding *encoding, bnnd_error *err);

bnnd_status learn_time(const encoding_sample *sample, const bnnd_column *time,
                       const bnnd_column *series, const bnnd_column *const *targets,
                       bnnd_encoding *encoding, bnnd_error *err);

/* Gives a neural ODE's rows, which are all of the table's, their timeline. */
bnnd_status encode_time(const bnnd_encoding *encoding, const bnnd_table *table,
                        const bnnd_column *time, bnnd_rows *rows, bnnd_error *err);

/* The steps of bnnd_encoding_rescale. */
bnnd_status rescale_targets(const encoding_sample *sample, bnnd_encoding *encoding,
                            bnnd_error *err);
bnnd_status rescale_features(const encoding_sample *sample, bnnd_encoding *encoding,
                             bnnd_error *err);

#endif
