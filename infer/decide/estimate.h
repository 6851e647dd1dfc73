/* Summarises the values that a quantity takes over the draws. */
#ifndef BNND_INFER_DECIDE_ESTIMATE_H
#define BNND_INFER_DECIDE_ESTIMATE_H

#include "bnnd/decide.h"

/* It sorts `values`. The ends of the interval are among them, so those of a count are whole. If any
 * value is NaN, so is all of the estimate. */
bnnd_estimate estimate_of(double *values, int count, double level);

#endif
