/* The rows over which explanations and effects average, and what averaging over them costs. */
#ifndef BNND_INFER_DECIDE_BACKGROUND_H
#define BNND_INFER_DECIDE_BACKGROUND_H

#include "bnnd/decide.h"

/* Roughly the multiply-adds that one row takes under all the draws. */
double row_cost(const bnnd_surface *surface);

/* How many rows to build and evaluate at a time. */
int batch_rows(const bnnd_surface *surface);

/* Whether each outcome is linear in the inputs, so that the mean row can stand for all. */
bool is_additive(const bnnd_surface *surface);

/* Each makes rows whose weights add up to 1, which the caller frees even on failure.
 * The whole background, or for an additive surface just its mean row: */
bnnd_status background_whole(const bnnd_surface *surface, const bnnd_rows *background,
                             bnnd_rows *out, bnnd_error *err);
/* `count` rows of equal weight, whose inputs have nearly the mean of the whole's. */
bnnd_status background_sample(const bnnd_rows *background, int count, bnnd_rows *out,
                              bnnd_error *err);

#endif
