/* An acquisition function: how much a row promises, given the rows that were chosen before it. */
#ifndef BNND_INFER_DECIDE_ACQUISITION_H
#define BNND_INFER_DECIDE_ACQUISITION_H

#include "bnnd/decide.h"

/* Rows as bnnd_predict_outcomes gives them. */
typedef struct {
    double *outcomes; /* [row][outcome][draw] */
    double *noise;    /* [row][outcome] */
    int64_t count;
} evaluated_rows;

typedef struct {
    bnnd_goal goal;
    int outcome_count, draws;
    bool is_exact; /* the draws pass through the fitted rows */

    /* To minimise or maximise. */
    double *best;     /* [strategy][draw]: the best outcome so far, signed so that more is better */
    int strategy;     /* of the next row */
    double smoothing; /* of the improvement, in the outcome's units */

    /* To learn. Each vector holds an outcome's deviations from its mean over the draws, scaled so
     * that the dot product of two is their covariance. */
    double *references; /* [reference][outcome][draw]: rows whose variance is to shrink */
    double *directions; /* [chosen row][outcome][draw]: what observing that row would reveal */
    double *scratch;    /* [draw] */
    int reference_count, chosen;
} acquisition;

/* The caller has set the first four members. `typical` are rows from all over the space to be
 * searched, and at most `count` rows will be chosen. Close it even on failure. */
bnnd_status acquisition_open(acquisition *a, evaluated_rows typical, int count, bnnd_error *err);
void acquisition_close(acquisition *a);

/* It is never negative, and is 0 if the row's outcomes are not finite. */
double acquisition_score(const acquisition *a, evaluated_rows rows, int64_t row);

/* Takes it that the row will be observed. To minimise or maximise, add the fitted rows too. */
void acquisition_add(acquisition *a, evaluated_rows rows, int64_t row);

#endif
