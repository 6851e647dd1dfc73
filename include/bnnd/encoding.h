/* How a table becomes numbers. It is learned once, stored in the fit, and reused by column name. */
#ifndef BNND_ENCODING_H
#define BNND_ENCODING_H

#include "bnnd/model.h"
#include "bnnd/notes.h"
#include "bnnd/rows.h"
#include "bnnd/table.h"

typedef struct {
    const char *const *items;
    int count;
} bnnd_names;

/* What a job says of its table's columns. */
typedef struct {
    bnnd_names targets;
    bnnd_names features; /* `items` is NULL for every column that can help */
    bnnd_names reserved; /* named in other fields, so no features by default */
    const char *weights, *offset;
    const char *time, *series;
} bnnd_roles;

/* A column that the network reads, as inputs `first_input` and the `input_count - 1` after it. */
typedef struct {
    char *name;
    bnnd_column_type type;
    bnnd_levels levels;
    int first_input, input_count;
    double low, high; /* the range of a number or date in the rows fitted */
} bnnd_feature;

typedef enum {
    BNND_INPUT_VALUE,   /* a number, or a date in seconds */
    BNND_INPUT_LEVEL,   /* 1 at level `argument`, else 0 */
    BNND_INPUT_MISSING, /* 1 where the feature is missing, else 0 */
    BNND_INPUT_SINE,    /* of a date's phase in a cycle of `argument` seconds */
    BNND_INPUT_COSINE,
    BNND_INPUT_LOG, /* asinh((value - origin) / width): linear near `origin`, then logarithmic */
    BNND_INPUT_KINDS
} bnnd_input_kind;

/* encoded = (value - center) / scale */
typedef struct {
    char *name;
    double center, scale;
    bnnd_input_kind kind;
    int argument;
    double fill; /* the value where the feature is missing or an unseen level */
    double origin, width;
} bnnd_input;

typedef struct {
    char *name;
    double center, scale; /* of the logarithm, for BNND_TARGET_POSITIVE */
    bnnd_levels classes;
} bnnd_target;

/* How a neural ODE's rows follow one another. `name` is NULL for any other model. */
typedef struct {
    char *name, *series; /* columns; `series` may be NULL */
    bnnd_column_type type;
    double scale; /* the network's unit of time, in the column's units or in seconds */
    double step;  /* an interval is crossed in equal pieces of about this length; 0 for one piece */
    bnnd_dynamics_choice dynamics; /* the model's */
} bnnd_time;

typedef struct {
    bnnd_data_shape shape;
    int feature_count;
    bnnd_feature *features;
    bnnd_input *inputs;     /* [shape.inputs] */
    bnnd_target *targets;   /* [shape.targets] */
    char *weights, *offset; /* column names, or NULL */
    bnnd_time time;
    bnnd_spelling spelling;
} bnnd_encoding;

/* The model may be unresolved. Only a network that learns its priors' scales gets the inputs that
 * are there to help it; any other model gets one for each number and each level. */
bnnd_status bnnd_encoding_learn(const bnnd_table *table, const bnnd_roles *roles,
                                const bnnd_model *model, bnnd_encoding *out, bnnd_notes *warnings,
                                bnnd_error *err);
/* Learns the centres, scales and fills again from `rows` alone, which are some of those that were
 * encoded from `table`. The inputs and classes stay, as does the scale of what is constant
 * there. */
bnnd_status bnnd_encoding_rescale(bnnd_encoding *encoding, const bnnd_table *table,
                                  const bnnd_rows *rows, bool standardize, bnnd_error *err);
bnnd_status bnnd_encoding_copy(const bnnd_encoding *encoding, bnnd_encoding *out, bnnd_error *err);
void bnnd_encoding_free(bnnd_encoding *encoding);

/* Rows to fit: those with a missing target are dropped, with a warning. A neural ODE's rows need
 * only one of their targets, and its timeline keeps the others. */
bnnd_status bnnd_encode_training(const bnnd_encoding *encoding, const bnnd_table *table,
                                 bnnd_rows *out, bnnd_notes *warnings, bnnd_error *err);

/* A column that a fit reads. If there is none, the error says so in a fit's terms. */
bnnd_status bnnd_feature_column(const bnnd_table *table, const char *name, const bnnd_column **out,
                                bnnd_error *err);

/* Rows to predict: one for each row of the table. `out_of_range` [table->rows] may be NULL.
 * `y` is NaN where a target is absent, missing, or a value that the likelihood cannot give. */
bnnd_status bnnd_encode_new(const bnnd_encoding *encoding, const bnnd_table *table, bnnd_rows *out,
                            bool *out_of_range, bnnd_notes *warnings, bnnd_error *err);

/* A table that is too large to hold. A piece lasts until the next is read. */
typedef struct {
    int64_t count;
    bnnd_status (*read)(void *context, int64_t index, const bnnd_table **out, bnnd_error *err);
    void *context;
} bnnd_table_pieces;

/* The error or the warnings that bnnd_encode_new would give for the whole table. */
bnnd_status bnnd_encode_survey(const bnnd_encoding *encoding, const bnnd_table_pieces *pieces,
                               bnnd_notes *warnings, bnnd_error *err);

#endif
