/* How a chain that starts from an earlier fit gets the metric of kronecker.h.
 *
 * A young metric follows the chain's own last gradients, which lets the weights swell about
 * twofold. That does no harm from a random start, but would add up over a fit's updates. So the
 * chain first measures the gradient at its start and at some of that fit's draws, and then goes on
 * with the long memory of an old chain. */
#ifndef BNND_INFER_SAMPLERS_KERNELS_KRONECKER_REPLAY_H
#define BNND_INFER_SAMPLERS_KERNELS_KRONECKER_REPLAY_H

#include "infer/samplers/kernels/kronecker_adapt.h"

enum { REPLAYED_AGE = 4096 }; /* in steps: about that of a default fit's chain at its end */

/* Gradients whose squared lengths differ by more come from new rows that the draws do not explain.
 * They say nothing of the curvature, so the metric then starts young after all. */
#define MOST_REPLAYED_RATIO 1000.0f

typedef struct {
    int gradients;
    float least, most; /* of their squared lengths */
} replay_state;

DEVICE int is_replaying(const chain *c, const replay_state *r) {
    return c->settings.replays > 0 && r->gradients <= c->settings.replays;
}

/* Counts a gradient of this squared length. After the last, it sets the clock. */
DEVICE kronecker_plan plan_replayed_gradient(const chain *c, replay_state *r, float squares,
                                             kronecker_clock *clock) {
    r->least = r->gradients ? fminf(r->least, squares) : squares;
    r->most = fmaxf(r->most, squares);
    kronecker_plan plan = {1.0f / (float)++r->gradients, 0};
    if (!is_replaying(c, r) && r->most < MOST_REPLAYED_RATIO * r->least) {
        plan.refreshes = 2;
        clock->steps = REPLAYED_AGE;
        clock->samples = REPLAYED_AGE / 4;
        clock->next_refresh = REPLAYED_AGE + REPLAYED_AGE / REFRESH_DIVISOR;
    }
    return plan;
}

/* The draws lie at the end of the chain's work, and are counted backwards from 1. */
DEVICE GLOBAL const float *replayed_draw(const chain *c, int number) {
    return c->work + c->settings.work_floats - (long)number * c->settings.stride;
}

#endif
