/* Computes a fit's predictions for a user's table. An answer holds the encoded rows, and the
 * predictions for one piece (a run of consecutive rows) at a time:
 *
 *     answer_open;  for each piece: answer_rows, then a writer of reply.h;  answer_close
 *
 * The struct table_answer is in single_fit.h. */
#ifndef BNND_SERVER_PREDICT_ANSWER_H
#define BNND_SERVER_PREDICT_ANSWER_H

#include "server/predict/predictor.h"
#include "server/predict/single_fit.h"
#include "server/tables/table_file.h"

/* Checks the options against the fit, and encodes the table, which is then no longer needed. The
 * other arguments must outlast `out`, which needs answer_close even if this fails. */
bnnd_status answer_open(const open_fit *fit, const bnnd_table *table,
                        const predict_options *options, answer_purpose purpose,
                        bnnd_notes *warnings, table_answer *out, bnnd_error *err);

/* Makes a window of a stored table read the columns that a fit does, unless it is a neural ODE. */
bnnd_status window_add_columns_of_fit(table_window *window, const bnnd_encoding *encoding,
                                      bnnd_error *err);

/* For a table that is read in pieces: reads through all of them, so that the error or the warnings
 * of the whole table are given before anything is predicted. */
bnnd_status answer_check_table(table_answer *answer, const bnnd_table_pieces *pieces,
                               bnnd_error *err);

/* Replaces the encoded rows by those of `table`, which is the part of a larger table that starts at
 * row `origin`. It gives no warnings, since answer_check_table has. */
bnnd_status answer_set_rows(table_answer *answer, const bnnd_table *table, int64_t origin,
                            bnnd_error *err);

/* Predicts `count` rows from `first` on, which become the current piece. */
bnnd_status answer_rows(table_answer *answer, fit_predictor *predictor, int64_t first,
                        int64_t count, bnnd_error *err);

/* The seed of its samples, or -1 if it has none. */
static inline int64_t answer_seed(const table_answer *answer) {
    return answer->request.samples > 0 ? (int64_t)answer->request.seed : -1;
}

void answer_close(table_answer *answer); /* a zeroed one is fine */

#endif
