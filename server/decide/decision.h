/* One request for a total, an explanation, an effect or a suggestion, from a route or a command.
 *
 * The caller parses the options, sets the fit and the tables, and calls the kind's `answer`. Each
 * kind is one file of this folder. */
#ifndef BNND_SERVER_DECIDE_DECISION_H
#define BNND_SERVER_DECIDE_DECISION_H

#include "bnnd/decide.h"
#include "server/decide/source.h"
#include "server/predict/answer.h"

/* Strings are NULL where they are not given. Those that name a table are a dataset's id or name for
 * a route, and a path for a command. */
typedef struct {
    predict_options predicting;
    const char *target, *class, *by, *feature;
    const char *dataset, *background, *candidates;
    int goal, count;
    json_t *bounds;
} decision_options;

#define DEFAULT_DECISION_OPTIONS \
    ((decision_options){.predicting = DEFAULT_PREDICT_OPTIONS, .count = 1})

typedef struct {
    const open_fit *fit;
    fit_predictor *predictor;
    bnnd_watch watch;
    decision_options options; /* `answer` sets the seed, if it chooses one */
    table_source rows;        /* to add up, to explain, or to choose among */
    table_source background;
    bool is_background_fitted; /* it is the fit's own dataset */
    bool as_csv;

    memory_arena *arena;
    bnnd_notes *warnings;
    text_buffer text; /* the CSV, or a JSON object that is left open */
} decision;

typedef enum { OPTIONAL_BACKGROUND, REQUIRED_BACKGROUND } background_need;

typedef struct {
    const field_table *options; /* over decision_options */
    background_need background;
    bnnd_status (*answer)(decision *d, bnnd_error *err);
    bool answers_each_row; /* otherwise its rows are pooled: see table_options */
} decision_kind;

extern const decision_kind total_decision, explain_decision, effect_decision, suggest_decision;
extern const field_table total_fields, explain_fields, effect_fields, suggest_fields;

void decision_close(decision *d);

/* ---- For the kinds ---- */

/* `level`, `device`, `target` and `class`; and `background`. */
extern const field_table outcome_fields, background_fields;

static inline double decision_level(const decision *d) {
    return d->options.predicting.level > 0 ? d->options.predicting.level : DEFAULT_LEVEL;
}

/* A column that holds values of a feature, and borrows its name and levels. */
static inline bnnd_column column_of_values(const bnnd_feature *feature, double *values) {
    return (bnnd_column){feature->name, feature->type, .values = values, .levels = feature->levels};
}

/* Refuses a fit of groups, and a neural ODE, which has no such `thing`. */
bnnd_status decision_check_fit(const decision *d, const char *thing, bnnd_error *err);

/* The index of the feature that `field` names. */
bnnd_status decision_feature(const decision *d, const char *name, const char *field, int *out,
                             bnnd_error *err);

/* The outcomes that `target` and `class` leave: each number's mean, the second of two classes'
 * probability, and each of more classes'. */
bnnd_status decision_surface(decision *d, bnnd_surface *out, bnnd_error *err);

/* Encodes a source's rows, with their values. If there are more than `most`, it takes one from each
 * of that many equal blocks. The caller frees them even on failure. */
bnnd_status decision_rows(const decision *d, table_source *source, int64_t most,
                          bnnd_notes *warnings, bnnd_rows *out, bnnd_error *err);

/* The same for the background, which has no rows if none is given. */
bnnd_status decision_background(decision *d, bnnd_rows *out, bnnd_error *err);

#endif
