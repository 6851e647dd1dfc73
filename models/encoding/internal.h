/* The declarations that the files of models/encoding share. encoding.c drives the learning of an
 * encoding, and apply.c its application to a table. */
#ifndef BNND_MODELS_ENCODING_INTERNAL_H
#define BNND_MODELS_ENCODING_INTERNAL_H

#include "bnnd/encoding.h"

#include <math.h>

/* ---- Reading a column (columns.c) ---- */

/* The training table and the weights of its rows, from which an encoding is learned. */
typedef struct {
    const bnnd_table *table;
    double *weights; /* [table->rows]; NaN for a row that is dropped */
    int64_t count;   /* how many rows are not dropped */
    double *scratch; /* [table->rows] */
    bool standardize;
    bool adaptive; /* the network learns its priors' scales, so inputs that may help can be added */
    const bnnd_graph *graph; /* the model's, while an encoding is first learned; or NULL */
    bnnd_notes *warnings;
} training_data;

/* Whether the row is not dropped, and has a value in `values` [table->rows]. */
static inline bool row_has_value(const training_data *data, const double *values, int64_t row) {
    return !isnan(data->weights[row]) && !isnan(values[row]);
}

/* Statistics of the values that are present. The mean and sd use the rows' weights. */
typedef struct {
    int64_t present;
    double low, high, mean, sd;
    bool whole; /* all are integers */
} encoding_moments;

encoding_moments column_moments(const training_data *data, const double *values);

/* bnnd_feature_column for one of the encoding's features. It is quick in a table of many columns.
 */
bnnd_status column_of_feature(const bnnd_table *table, const bnnd_encoding *encoding,
                              const bnnd_feature *feature, const bnnd_column **out,
                              bnnd_error *err);

/* Sorts the distinct values into `data->scratch`, and returns how many there are. */
int64_t sort_distinct_values(const training_data *data, const double *values);

/* Sorts up to a few thousand of the values into `data->scratch`, and returns how many. They are
 * taken evenly from the rows, leaving out any equal to `except`. */
int64_t sort_subsample(const training_data *data, const double *values, double except);

/* The distinct values of a column as levels. More than `most` is an error. */
bnnd_status distinct_levels(const training_data *data, const bnnd_column *column, int most,
                            const char *field, bnnd_levels *out, bnnd_error *err);

enum { UNSEEN_LEVEL = -1 };

/* Converts a column to the `type` that a fit needs, whatever type it was read as. Fills `out`
 * [table->rows] with numbers, seconds, or indices into `levels` (UNSEEN_LEVEL if not among
 * them). */
bnnd_status column_as(const bnnd_table *table, const bnnd_column *column, bnnd_column_type type,
                      const bnnd_levels *levels, double *out, bnnd_error *err);

/* These find a column of weights or offsets, and check its value in each row where `kept` is not
 * NaN. */
bnnd_status column_of_weights(const bnnd_table *table, const char *name, const double *kept,
                              const bnnd_column **out, bnnd_error *err);
bnnd_status column_of_offsets(const bnnd_table *table, const char *name, const double *kept,
                              const bnnd_column **out, bnnd_error *err);

/* ---- What a model's graph asks of its features (tensor.c) ---- */

/* Whether the features make one tensor, so that each is exactly one input. */
static inline bool makes_tensor(const training_data *data) {
    return data->graph && data->graph->input_shape.rank > 0;
}

/* The number of the column's embedding, or -1. */
int embedding_of(const training_data *data, const char *column);

/* Gives the features of each channel one range and, if `rescales`, one centre and one scale. */
void pool_channels(bnnd_encoding *encoding, bool rescales);

/* ---- From a value to inputs (inputs.c) ---- */

/* Prepares a value from `column_as` for the network. A wild value that is set aside becomes NaN, a
 * value far beyond the training range saturates, and a level with no training row becomes
 * UNSEEN_LEVEL. */
double feature_value(const bnnd_feature *feature, double value);

/* The index of a value in the feature's `stats`, or -1. */
int stats_index(const bnnd_feature *feature, double value);

/* An input's value before centring and scaling. `value` comes from `feature_value`. */
double input_value(const bnnd_feature *feature, const bnnd_input *input, double value);

/* How far through a cycle of `period` seconds a date is, from 0 to 1. */
double cycle_phase(double seconds, int period);

/* ---- Inspecting values (wild.c, repeats.c, bounds.c, select.c) ---- */

/* Finds the wild values of a column, and makes them NaN if they are to be set aside. It uses
 * `data->scratch`. */
void find_wild_values(const training_data *data, double *values, bool is_target, bnnd_wild *wild);

bool is_wild(const bnnd_wild *wild, double value);

/* Sets `kept` [table->rows] to NaN for each duplicate row that is to be dropped, and counts those
 * in `merged`. */
bnnd_status merge_copies(const bnnd_encoding *encoding, const bnnd_table *table, double *kept,
                         int64_t *merged, bnnd_notes *warnings, bnnd_error *err);

/* Infers a numeric target's floor and cap, and whether it takes only integers. */
bnnd_bounds find_bounds(const training_data *data, const double *values);

/* Whether a numeric target takes so few values, each so often, that it is best modelled as
 * discrete. It uses `data->scratch`. */
bool has_few_values(const training_data *data, const double *values);

bool bounds_allow(const bnnd_bounds *bounds, double value);

/* Whether a column's name is a word such as "time", "date" or "year". */
bool is_named_as_time(const char *name);

/* ---- Learning an encoding (features.c, levels.c, targets.c, time.c) ---- */

/* The state for adding one feature's inputs to an encoding. */
typedef struct {
    const training_data *data;
    bnnd_encoding *encoding;
    bnnd_feature *feature;
    const double *values; /* [table->rows], as `feature_value` gives them */
} feature_builder;

/* Appends an input and learns its centre, scale and fill. Its name is the feature's name followed
 * by `separator` and `suffix`. */
bnnd_status add_input(const feature_builder *builder, bnnd_input input, const char *separator,
                      const char *suffix, bnnd_error *err);

bnnd_status add_level_inputs(const feature_builder *builder, bnnd_error *err);
bnnd_status add_recurring_values(const feature_builder *builder, bnnd_error *err);

/* Counts the training rows of each level, into the feature's `stats`. */
void count_levels(const feature_builder *builder);

bool target_allows(const bnnd_data_shape *shape, double value);

/* Sets and returns the error for a value that `target_allows` rejects. */
bnnd_status refuse_target_value(bnnd_target_kind kind, const bnnd_table *table,
                                const bnnd_column *column, int64_t row, double value,
                                bnnd_error *err);

/* As strdup, but `name` may be NULL. Returns false if memory ran out. */
bool encoding_copy_name(const char *name, char **out);

/* Refuses a column whose type cannot be a target under the likelihood. */
bnnd_status check_target_type(const bnnd_column *column, int likelihood, bnnd_error *err);

/* Learns the targets' kind, classes and scales. It also drops from `data` the rows whose target is
 * set aside as wild. */
bnnd_status learn_targets(training_data *data, const bnnd_roles *roles, const bnnd_model *model,
                          bnnd_encoding *encoding, bnnd_error *err);

/* Learns the levels of an ordinal target: those `listed`, or else its own values. Numbers in
 * increasing order become the target's `values`, and any others its `classes`. Sets `kind` to
 * match. */
bnnd_status learn_ordered_target(const training_data *data, const bnnd_column *column,
                                 const bnnd_levels *listed, bnnd_target *target,
                                 bnnd_target_kind *kind, bnnd_error *err);

/* Removes from `columns`, with a warning, those that cannot help, and returns how many remain. */
int keep_useful_features(const training_data *data, const bnnd_column **columns, int count);

/* Whether a column only identifies its rows, as an id, a counter or free text does. */
bool is_identifier(const training_data *data, const bnnd_column *column);

bnnd_status learn_features(const training_data *data, const bnnd_column *const *columns,
                           bnnd_encoding *encoding, bnnd_error *err);

/* Checks a neural ODE's time and series columns, and learns its unit of time and usual step. */
bnnd_status learn_time(const training_data *data, const bnnd_column *time,
                       const bnnd_column *series, const bnnd_column *const *targets,
                       bnnd_encoding *encoding, bnnd_error *err);

/* Learns the targets' centres and scales again, for bnnd_encoding_rescale. */
bnnd_status rescale_targets(const training_data *data, bnnd_encoding *encoding, bnnd_error *err);

/* Learns the targets' wild values and bounds again, for bnnd_encoding_update_ranges. */
bnnd_status update_targets(training_data *data, bnnd_encoding *encoding, bnnd_error *err);

/* Learns each feature's range and level counts again. With `rescales` it also learns the inputs'
 * centres, scales and fills, and keeps the wild values, because the rows are a subset of the
 * original ones. Without it the rows are new, so it finds the wild values again. */
bnnd_status relearn_features(const training_data *data, bnnd_encoding *encoding, bool rescales,
                             bnnd_error *err);

/* ---- Applying an encoding (apply.c, warnings.c, time.c) ---- */

/* Rows that share a fault, for one warning about them all. */
typedef struct {
    int64_t count, first_line;
} row_tally;

/* The faults found in one feature or target. */
typedef struct {
    row_tally missing, unknown; /* `unknown` counts unseen levels, wild or impossible values */
    char example[81];           /* of a level that the fit never saw, or of a wild value */
} column_faults;

/* The state for encoding one table, or one piece of a table. */
typedef struct {
    const bnnd_encoding *encoding;
    const bnnd_table *table;
    bool training;
    bnnd_rows *rows;
    bool *out_of_range;     /* or NULL */
    double *values;         /* [table->rows]: the column being encoded */
    double *kept;           /* [table->rows]: NaN for a row that is dropped */
    column_faults *earlier; /* [features + targets]: totals over earlier pieces; or NULL */
    bnnd_notes *warnings;
} encoder;

/* Counts `row` in the tally. */
void tally_row(const encoder *e, row_tally *tally, int64_t row);

/* Counts an unseen level or a wild value in `faults`, and keeps the first as an example. */
void tally_unknown(const encoder *e, column_faults *faults, const bnnd_column *column, int64_t row);

/* Warns "Column <column> <fault> in N rows. <outcome>", unless the tally is empty. */
void warn_of_rows(const encoder *e, row_tally tally, const char *code, const char *column,
                  const char *fault, const char *outcome);

/* Warns of the wild values in `faults`. `outcome` says what happens to those that are set aside. */
void warn_of_wild(const encoder *e, const char *column, const bnnd_wild *wild,
                  const column_faults *faults, const char *outcome);

/* Warns of a feature's missing, unseen and wild values, which are in `e->values`, and flags in
 * `e->out_of_range` the rows that are unlike the training rows. */
void inspect_feature(const encoder *e, const bnnd_feature *feature, const bnnd_column *column);

/* Builds a neural ODE's timeline. `rows` must hold every row of the table. */
bnnd_status encode_time(const bnnd_encoding *encoding, const bnnd_table *table,
                        const bnnd_column *time, bnnd_rows *rows, bnnd_error *err);

/* ---- Censoring (censoring.c) ---- */

/* What a row of the `censored` or `event` column says: BNND_UNCENSORED or a side, or NaN if it says
 * neither. */
double censoring_at(const bnnd_encoding *encoding, const bnnd_column *column, int64_t row);

/* Refuses censoring with a model or with targets that cannot have it. */
bnnd_status check_censoring_roles(const bnnd_roles *roles, const bnnd_model *model,
                                  bnnd_error *err);

/* Checks the column in every training row, and notes the censoring in the encoding's shape. */
bnnd_status learn_censoring(const training_data *data, bnnd_encoding *encoding, bnnd_error *err);

/* Sets the rows' `censoring` and labels, once their target is encoded. */
bnnd_status encode_censoring(const encoder *e, bnnd_error *err);

#endif
