/* The state of one table's predictions, and the steps that compute them from a single posterior.
 * answer.h puts the steps together, and routing.h runs them for each member of a fit of groups. */
#ifndef BNND_SERVER_PREDICT_SINGLE_FIT_H
#define BNND_SERVER_PREDICT_SINGLE_FIT_H

#include "bnnd/predict.h"
#include "server/fits/fit.h"
#include "server/predict/options.h"

typedef enum { TO_PREDICT, TO_EVALUATE } answer_purpose;

typedef struct answer_routes answer_routes;

/* It holds pointers to its own members, so it must not be moved or copied once it is open. */
typedef struct {
    const open_fit *fit;
    const bnnd_encoding *encoding; /* all that the writers need of the fit */
    bnnd_notes *warnings;
    predict_options options; /* with the seed that was chosen */
    answer_purpose purpose;
    /* The probability of the intervals, and the conformal margins: one for each numeric target, or
     * one for each class. That is also enough for two classes of each target. */
    double level, margins[BNND_MAX_CLASSES];
    bnnd_predict_query request;
    /* Columns to give back, or NULL; it is borrowed. Its rows are those of `rows`. */
    const bnnd_table *kept;
    bool holds_target[BNND_MAX_TARGETS]; /* the table has that column */
    bnnd_rows rows;                      /* all of the table */
    bool *out_of_range;                  /* [rows.count] */
    int64_t max_piece_rows;              /* the most that one piece may have */
    bool warned_of_nulls, warned_of_tolerance;
    /* Only for a fit of groups, whose `rows` then hold only a count and weights. */
    answer_routes *routes;

    int64_t origin; /* where `rows` start in the whole table, if it is read in pieces */
    int64_t first;  /* the first row of the current piece, counted within `rows` */
    bnnd_prediction prediction;
} table_answer;

/* ---- For any fit ---- */

/* Initialises `out`, and checks the options against the fit. It reads only the table's header. */
bnnd_status answer_prepare(const open_fit *fit, const bnnd_table *table,
                           const predict_options *options, answer_purpose purpose,
                           bnnd_notes *warnings, table_answer *out, bnnd_error *err);

/* Refuses a neural ODE, for a `purpose` that changes one row at a time. `field` may be NULL. */
bnnd_status require_independent_rows(const open_fit *fit, const char *purpose, const char *field,
                                     bnnd_error *err);

/* Applies the option `condition` to the encoded rows. Only a neural ODE accepts that option. */
bnnd_status answer_condition_series(table_answer *answer, bnnd_error *err);

/* Frees the current piece, and checks that one of `count` rows from `first` on is not too large. */
bnnd_status answer_begin_piece(table_answer *answer, int64_t first, int64_t count, bnnd_error *err);

/* Gives the warning that answer_rows gives for the first piece with a null in it. */
void answer_warn_of_nulls(table_answer *answer);

/* If a neural ODE's solver has `missed` its tolerance, warns of that, unless it has already. */
void answer_warn_of_tolerance(table_answer *answer, bool missed);

/* ---- For a fit with draws of its own ---- */

/* Sets `rows` and `out_of_range` from the table. */
bnnd_status single_fit_encode(table_answer *answer, const bnnd_table *table, bnnd_notes *warnings,
                              bnnd_error *err);
/* Sets `prediction`, for `count` rows from the answer's `first` on. */
bnnd_status single_fit_predict(table_answer *answer, bnnd_predictor *predictor, int64_t count,
                               bnnd_error *err);
/* Frees what those two have set. */
void single_fit_close(table_answer *answer);

#endif
