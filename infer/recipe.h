/* Every choice that bnnd makes for a user. docs/methods.md gives the reasons. */
#ifndef BNND_INFER_RECIPE_H
#define BNND_INFER_RECIPE_H

#include "bnnd/plan.h"

/* For NUTS, whether it is the method or a warm start. */
#define USUAL_TREE_DEPTH 10
#define USUAL_TARGET_ACCEPT 0.8

/* What method "auto" stands for, once the plan has its network. */
bnnd_method recipe_method(const bnnd_plan *plan);

/* Fills in whatever the plan's request leaves open for its method. */
void recipe_complete(bnnd_plan *plan);

enum { WARM_PULLS = 3 };

/* What runs before the sampler: Adam on a rough fit, Adam on the posterior itself, and NUTS. */
typedef struct {
    int rough_steps, posterior_steps, nuts_iterations;
    float rough_rate, posterior_rate;
    /* A neural ODE first has a rough fit under each of these pulls, for `pulled_steps`. */
    float pulls[WARM_PULLS];
    int pulled_steps;
} warm_start;

warm_start recipe_warm_start(const bnnd_plan *plan);

#endif
