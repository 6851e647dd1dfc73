/* L-BFGS with a backtracking line search (Nocedal and Wright 2006, algorithms 7.4 and 3.1). */
#include "infer/statistics/minimize.h"

#include "bnnd/util.h"
#include "infer/statistics/vectors.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { MEMORY = 10, MOST_HALVINGS = 40 };
#define SUFFICIENT_DECREASE 1e-4
#define RELATIVE_TOLERANCE 1e-9 /* it stops when a step gains less than this share of the loss */

typedef struct {
    const bnnd_loss *loss;
    int size, steps;
    double value;
    double *point, *gradient, *direction, *trial, *trial_gradient;
    /* [MEMORY][size]: the last steps' changes in the point (s) and in the gradient (y). */
    double *s_history, *y_history;
} lbfgs;

static size_t history_offset(const lbfgs *s, int step) {
    return (size_t)(step % MEMORY) * s->size;
}

/* The two-loop recursion. */
static void choose_direction(lbfgs *s) {
    const int oldest = MAX(s->steps - MEMORY, 0), size = s->size;
    double alpha[MEMORY], curvature[MEMORY];
    double scale = 1 / sqrt(dot(s->gradient, s->gradient, size));
    for (int i = 0; i < size; i++)
        s->direction[i] = -s->gradient[i];

    for (int step = s->steps - 1; step >= oldest; step--) {
        const double *s_k = s->s_history + history_offset(s, step),
                     *y_k = s->y_history + history_offset(s, step);
        curvature[step - oldest] = dot(s_k, y_k, size);
        alpha[step - oldest] = dot(s_k, s->direction, size) / curvature[step - oldest];
        add_scaled(s->direction, -alpha[step - oldest], y_k, size);
        if (step == s->steps - 1)
            scale = curvature[step - oldest] / dot(y_k, y_k, size);
    }

    for (int i = 0; i < size; i++)
        s->direction[i] *= scale;
    for (int step = oldest; step < s->steps; step++) {
        const double *s_k = s->s_history + history_offset(s, step),
                     *y_k = s->y_history + history_offset(s, step);
        const double beta = dot(y_k, s->direction, size) / curvature[step - oldest];
        add_scaled(s->direction, alpha[step - oldest] - beta, s_k, size);
    }
}

static void accept_trial(lbfgs *s, double value) {
    double *s_k = s->s_history + history_offset(s, s->steps),
           *y_k = s->y_history + history_offset(s, s->steps);
    for (int i = 0; i < s->size; i++) {
        s_k[i] = s->trial[i] - s->point[i];
        y_k[i] = s->trial_gradient[i] - s->gradient[i];
        s->point[i] = s->trial[i];
        s->gradient[i] = s->trial_gradient[i];
    }
    s->value = value;
    s->steps++;
}

/* The line search. Returns whether the step gained enough to go on. A NaN anywhere ends the search
 * at the last good point. */
static bool take_step(lbfgs *s) {
    const double slope = dot(s->gradient, s->direction, s->size);
    for (int halving = 0; slope < 0 && halving < MOST_HALVINGS; halving++) {
        const double length = ldexp(1, -halving);
        memcpy(s->trial, s->point, sizeof *s->trial * s->size);
        add_scaled(s->trial, length, s->direction, s->size);
        const double value = s->loss->evaluate(s->loss->context, s->trial, s->trial_gradient);
        const double gain = s->value - value;
        if (gain >= -SUFFICIENT_DECREASE * length * slope) {
            accept_trial(s, value);
            return gain > RELATIVE_TOLERANCE * fabs(value);
        }
    }
    return false;
}

bnnd_status bnnd_minimize(const bnnd_loss *loss, int most_steps, double *point, bnnd_error *err) {
    const size_t size = loss->dimension;
    double *block = calloc((4 + 2 * MEMORY) * size, sizeof *block);
    if (!block)
        return FAIL_MEMORY(err);

    lbfgs s = {.loss = loss,
               .size = loss->dimension,
               .point = point,
               .gradient = block,
               .direction = block + size,
               .trial = block + 2 * size,
               .trial_gradient = block + 3 * size,
               .s_history = block + 4 * size,
               .y_history = block + (4 + MEMORY) * size};

    s.value = loss->evaluate(loss->context, point, s.gradient);
    do
        choose_direction(&s);
    while (take_step(&s) && s.steps < most_steps);

    free(block);
    return BNND_OK;
}
