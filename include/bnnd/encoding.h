/* The encoding that turns a table's columns into a network's inputs and targets. It is learned once
 * from the training table, stored in the fit, and applied to later tables by column name.
 *
 * A feature is a column that the network reads; it becomes one or more inputs. A level is one
 * distinct value of a category. */
#ifndef BNND_ENCODING_H
#define BNND_ENCODING_H

#include "bnnd/model.h"
#include "bnnd/notes.h"
#include "bnnd/rows.h"
#include "bnnd/support.h"
#include "bnnd/table.h"

typedef struct {
    const char *const *items;
    int count;
} bnnd_names;

/* What to do with duplicate rows ("copies"): those equal in every column that the fit reads. */
typedef enum {
    BNND_COPIES_UNSET, /* the default model merges duplicates that chance cannot explain */
    BNND_COPIES_MERGE,
    BNND_COPIES_KEEP,
    BNND_COPIES_CHOICES
} bnnd_copies;

/* How to interpret a column of row weights. */
typedef enum {
    BNND_WEIGHTS_UNSET,
    BNND_WEIGHTS_COUNTS,   /* a weight of 2 is two rows */
    BNND_WEIGHTS_RELATIVE, /* they are scaled to a mean of 1 */
    BNND_WEIGHTS_CHOICES
} bnnd_weights_are;

/* The names that users write, by enum value; NULL where there is none. */
extern const char *const bnnd_copies_names[BNND_COPIES_CHOICES];
extern const char *const bnnd_weights_are_names[BNND_WEIGHTS_CHOICES];

/* The role that the user gives each column, by name, and the options for encoding them. */
typedef struct {
    bnnd_names targets;
    bnnd_names features; /* `items` is NULL to use every column that can help */
    const char *weights, *offset;
    const char *censored, *event; /* at most one: which targets are only bounds, or which are not */
    const char *time, *series;
    int copies, weights_are; /* a bnnd_copies, a bnnd_weights_are */
    /* Whether the likelihood "auto" adapts to a numeric target's bounds, discreteness and wild
     * values. */
    bool shapes_target;
    bool never_classes; /* treat a target of 0s and 1s as a number, not as two classes */
} bnnd_roles;

enum { BNND_MAX_WILD_VALUES = 4, BNND_MAX_RESPONSES = 8, BNND_SKETCH_ROWS = 64 };

/* A column's wild values: gross outliers, such as typing errors and codes like -9999. */
typedef struct {
    bool set_aside; /* treat them as missing; otherwise they are only reported */
    int count;
    double values[BNND_MAX_WILD_VALUES];
} bnnd_wild;

/* Training statistics for each level of a category, or for each recurring value of a number. The
 * effects are a target encoding: see models/encoding/effects.c. */
typedef struct {
    int count;      /* 0 where nothing is kept */
    double *values; /* [count]: a number's values, sorted; NULL for a category */
    float *rows;    /* [count]: how many training rows have the level */
    int responses;  /* one for each target, or for each class; or 0 */
    float *effects; /* [response][count]: what the level adds to the standardised response */
} bnnd_level_stats;

/* Allocates the arrays of `stats` as zeros. The caller has set `count` and `responses`. */
bnnd_status bnnd_level_stats_alloc(bnnd_level_stats *stats, bool of_number, bnnd_error *err);

/* A column that the network reads. It becomes `input_count` inputs, from `first_input` on. */
typedef struct {
    char *name;
    bnnd_column_type type;
    bnnd_levels levels;
    int first_input, input_count;
    double low, high; /* the range of a number or date in the training rows */
    /* Limits extrapolation. A value up to this far beyond the range is used as it is; past that it
     * saturates smoothly, to at most twice as far. 0 means no limit. */
    double reach;
    /* For a feature that is a time: how far the target moves over the range, in the target's
     * sds. */
    double trend;
    bool percent; /* its training column was written in % */
    bnnd_wild wild;
    bnnd_level_stats stats;
} bnnd_feature;

typedef enum {
    BNND_INPUT_VALUE,   /* a number, or a date in seconds */
    BNND_INPUT_LEVEL,   /* 1 at level `argument`, else 0 */
    BNND_INPUT_MISSING, /* 1 where the feature is missing, else 0 */
    BNND_INPUT_SINE,    /* of a date's phase in a cycle of `argument` seconds */
    BNND_INPUT_COSINE,
    BNND_INPUT_LOG,    /* asinh((value - origin) / width): linear near `origin`, then logarithmic */
    BNND_INPUT_RAMP,   /* rises from 0 at `origin` to 1 at `origin + width`, and is flat outside */
    BNND_INPUT_EFFECT, /* the level's effect on response `argument` */
    BNND_INPUT_FREQUENCY, /* log(1 + the number of training rows with the level) */
    BNND_INPUT_INDEX,     /* the level's index, for the model's embedding number `argument` */
    BNND_INPUT_KINDS
} bnnd_input_kind;

/* One input of the network: (value - center) / scale, where `kind` defines the value. */
typedef struct {
    char *name;
    double center, scale;
    bnnd_input_kind kind;
    int argument;
    double fill; /* the value where the feature is missing or an unseen level */
    double origin, width;
} bnnd_input;

/* The values that a numeric target can take, judging by the training rows. A zeroed struct allows
 * any number. */
typedef struct {
    bool has_floor, has_cap;
    double floor, cap;
    bool whole; /* it takes only integers */
} bnnd_bounds;

/* A column that the network predicts. A number is encoded as (value - center) / scale, and a class
 * or a discrete value as its index. */
typedef struct {
    char *name;
    double center, scale; /* of the logarithm, for BNND_TARGET_POSITIVE */
    bnnd_levels classes;
    bnnd_levels values; /* of a BNND_TARGET_DISCRETE */
    bnnd_bounds bounds;
    bnnd_wild wild;
    bool censored; /* in some rows it may be only a bound */
} bnnd_target;

/* The target's bounds and grid step in encoded units. A grid too fine to matter gets a step of
 * 0. */
bnnd_support bnnd_target_support(const bnnd_target *target);

/* Sets `labels` [BNND_INTERVAL_LABELS] to how far below and above `y` the interval that it stands
 * for extends: half a grid step, or without limit at a floor or cap. */
void bnnd_label_interval(bnnd_support support, float y, float *labels);

/* Extends that interval without limit on the side where a censored target lies. */
void bnnd_label_censoring(float censoring, float *labels);

/* A neural ODE's time column and unit of time. `name` is NULL for any other model. */
typedef struct {
    char *name, *series; /* columns; `series` may be NULL */
    bnnd_column_type type;
    double scale; /* the network's unit of time, in the column's units or in seconds */
    double step;  /* the solver's usual step in those units; 0 for one step between rows */
    bnnd_dynamics_settings dynamics; /* copied from the model */
} bnnd_time;

typedef struct {
    bnnd_data_shape shape;
    int feature_count;
    bnnd_feature *features;
    bnnd_input *inputs;     /* [shape.inputs] */
    bnnd_target *targets;   /* [shape.targets] */
    char *weights, *offset; /* column names, or NULL */
    char *censored, *event; /* likewise; at most one is set */
    /* The names of the columns that were no features, and that only identify their rows. */
    bnnd_levels identifiers;
    bnnd_copies copies; /* unset to merge the duplicates that chance cannot explain */
    bnnd_weights_are weights_are;
    int channel_size; /* if above 1, each run of this many features is scaled as one */
    int sketch_count;
    uint32_t sketch[BNND_SKETCH_ROWS]; /* a MinHash sketch of the training rows */
    bnnd_time time;
    bnnd_spelling spelling;
} bnnd_encoding;

/* The name of the column that says which targets are censored, or NULL. */
static inline const char *bnnd_censoring_column(const bnnd_encoding *encoding) {
    return encoding->event ? encoding->event : encoding->censored;
}

/* Learns an encoding from a training table. The model may still have "auto" settings. A network
 * that learns its priors' scales can ignore useless inputs, so it gets extra ones (logarithms,
 * ramps, level effects). Any other model gets one input for each number and each level. */
bnnd_status bnnd_encoding_learn(const bnnd_table *table, const bnnd_roles *roles,
                                const bnnd_model *model, bnnd_encoding *out, bnnd_notes *warnings,
                                bnnd_error *err);

/* Whether a column only identifies its rows, so that it is no feature unless it is listed. */
bnnd_status bnnd_is_identifier(const bnnd_table *table, const bnnd_column *column, bool *out,
                               bnnd_error *err);

/* Fills in `shape.embedded` from the inputs. */
void bnnd_encoding_find_embeddings(bnnd_encoding *encoding);

/* Learns the centres, scales, fills and ranges again from `rows` alone, such as a fold's training
 * rows. They are a subset of the rows encoded from `table`. The inputs and classes do not change,
 * and an input that is constant in `rows` keeps its scale. */
bnnd_status bnnd_encoding_rescale(bnnd_encoding *encoding, const bnnd_table *table,
                                  const bnnd_rows *rows, bool standardize, bnnd_error *err);

/* Learns the ranges, bounds and wild values again from a new table, for a fit that starts from an
 * earlier one. It changes nothing that would alter the meaning of the network's parameters. */
bnnd_status bnnd_encoding_update_ranges(bnnd_encoding *encoding, const bnnd_table *table,
                                        bnnd_notes *warnings, bnnd_error *err);

/* Learns the levels' effects from `rows`, which were encoded from `table`. It then rewrites each
 * row's effect inputs with out-of-fold values, so that no row's own target leaks into its
 * inputs. */
bnnd_status bnnd_encoding_cross_fit(bnnd_encoding *encoding, const bnnd_table *table,
                                    bnnd_rows *rows, bnnd_error *err);

/* Replaces the encoding's sketch by one of `rows`. `found` is the share of the old sketch's rows
 * that are among them, which estimates how much of the old training table is still present. */
bnnd_status bnnd_encoding_sketch(bnnd_encoding *encoding, const bnnd_table *table,
                                 const bnnd_rows *rows, double *found, bnnd_error *err);

bnnd_status bnnd_encoding_copy(const bnnd_encoding *encoding, bnnd_encoding *out, bnnd_error *err);
void bnnd_encoding_free(bnnd_encoding *encoding);

/* Groups the rows that would leak into one another across a validation split, such as duplicates.
 * Sets `clusters` [row] to the index of one representative row of each row's cluster. */
bnnd_status bnnd_find_clusters(const bnnd_encoding *encoding, const bnnd_table *table,
                               const bnnd_rows *rows, int64_t *clusters, bnnd_error *err);

/* Whether a prediction for an unseen level of this feature is spread over the known levels. These
 * features, in order, are the columns of `unseen` in bnnd_rows. */
static inline bool bnnd_spreads_unseen(const bnnd_feature *feature) {
    return feature->type == BNND_COLUMN_CATEGORY && feature->stats.count > 0;
}

/* Sets `shift` [feature->input_count] to the encoded inputs of `level` minus those of an unseen
 * level. */
void bnnd_level_shift(const bnnd_encoding *encoding, const bnnd_feature *feature, int level,
                      float *shift);

/* Encodes the rows to train on. Merged duplicates, and rows whose target is missing or set aside as
 * wild, are dropped with a warning. A neural ODE's row needs only one of its targets; a row with
 * none is dropped too, but stays in the timeline. */
bnnd_status bnnd_encode_training(const bnnd_encoding *encoding, const bnnd_table *table,
                                 bnnd_rows *out, bnnd_notes *warnings, bnnd_error *err);

/* Finds a column that a fit needs. If it is absent, the error says that the fit needs it. */
bnnd_status bnnd_feature_column(const bnnd_table *table, const char *name, const bnnd_column **out,
                                bnnd_error *err);

/* Encodes every row of a table for prediction. `out_of_range` [table->rows], unless NULL, flags the
 * rows that are unlike the training rows. `y` is NaN where a target is absent, missing, or
 * impossible under the likelihood. */
bnnd_status bnnd_encode_new(const bnnd_encoding *encoding, const bnnd_table *table, bnnd_rows *out,
                            bool *out_of_range, bnnd_notes *warnings, bnnd_error *err);

/* ---- Rows whose features change, to ask what a fit would predict if they did (values.c) ---- */

/* The index of the feature with that name, or -1. */
int bnnd_feature_index(const bnnd_encoding *encoding, const char *name);

/* Gives `rows`, which were encoded from `table`, their `values`: a number, a date in seconds, or a
 * level's index. A value that is missing or set aside is NaN, and an unseen level -1. */
bnnd_status bnnd_encode_values(const bnnd_encoding *encoding, const bnnd_table *table,
                               bnnd_rows *rows, bnnd_error *err);

/* Allocates rows with unknown targets, and with every array that a feature may set. The caller
 * frees them even on failure. */
bnnd_status bnnd_rows_for_values(const bnnd_encoding *encoding, int64_t count, bnnd_rows *out,
                                 bnnd_error *err);

/* Encodes one such row from `values` [feature], or changes one of its features. A feature that is
 * also the offset moves the offset. */
void bnnd_set_features(const bnnd_encoding *encoding, const double *values, bnnd_rows *rows,
                       int64_t row);
void bnnd_set_feature(const bnnd_encoding *encoding, int feature, double value, bnnd_rows *rows,
                      int64_t row);

/* The extra predictive uncertainty of a value beyond the training range, in sds of the target. A
 * row has the greatest of its features'. */
double bnnd_extrapolation_sd(const bnnd_feature *feature, double value);

/* ---- Large tables ---- */

/* A table too large for memory, read in `count` pieces. A piece is valid until the next is read. */
typedef struct {
    int64_t count;
    bnnd_status (*read)(void *context, int64_t index, const bnnd_table **out, bnnd_error *err);
    void *context;
} bnnd_table_pieces;

/* Gives the error or the warnings that bnnd_encode_new would give for the whole table, without
 * keeping any encoded rows. */
bnnd_status bnnd_encode_check_pieces(const bnnd_encoding *encoding, const bnnd_table_pieces *pieces,
                                     bnnd_notes *warnings, bnnd_error *err);

#endif
