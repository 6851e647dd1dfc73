/* Every choice that bnnd makes for a user. docs/methods.md gives the reasons. */
#ifndef BNND_INFER_RECIPE_H
#define BNND_INFER_RECIPE_H

#include "bnnd/plan.h"

/* What method "auto" stands for, once the model is resolved. */
bnnd_method recipe_method(const bnnd_model *model, int64_t rows, const bnnd_options *options);

/* Fills in whatever the plan's request leaves open for its method. */
void recipe_complete(bnnd_plan *plan);

/* Adam's steps before the sampler starts: on a rough fit, and then on the posterior itself. */
typedef struct {
    int rough_steps, posterior_steps;
    float rough_rate, posterior_rate;
} warm_start;

warm_start recipe_warm_start(const bnnd_plan *plan);

#endif
