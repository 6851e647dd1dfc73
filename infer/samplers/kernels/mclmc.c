/* Microcanonical Langevin Monte Carlo (Robnik and others, arXiv 2212.08549), with leapfrog steps.
 *
 * The velocity has unit length. The gradient turns it and noise slowly decorrelates it; there is no
 * accept step. The step size is tuned until the energy error has a given variance per dimension,
 * which bounds the bias. A step whose error is far beyond that is undone, and counted as a
 * divergence. The buffers are described in chain.h. */
#define RESIDENT_BLOCKS 1 /* the Kronecker metric needs the registers */
#include "infer/samplers/kernels/kronecker_replay.h"
#include "infer/samplers/kernels/metric.h"
#include "infer/samplers/kernels/phases.h"

enum { VELOCITY, FORCE, NOISE, LAST_POSITION, LAST_GRADIENT, OWN_VECTORS };

/* The sums: the dot products of velocity_terms, and the squared radius of a window's draws. */
enum { SUM_UU, SUM_UG, SUM_GG, SUM_UZ, SUM_GZ, SUM_ZZ, SUM_RADIUS };

#define MEMORY_STEPS 75.0           /* how long the step-size estimate remembers */
#define MAX_DECOHERENCE_STEPS 200.0 /* the most steps over which the velocity decorrelates */
/* While sampling, how far the log step size may lie above the ideal one. It allows 20 times the
 * energy variance. */
#define LOG_STEP_TOLERANCE 0.5
/* After this share of the warm-up, the step sizes are averaged into the final one. */
#define AVERAGING_START 0.9
/* For this many steps a Kronecker metric changes so fast that older energy errors mislead. */
#define UNSTEADY_STEPS 120
#define FIRST_WINDOW 100 /* steps of metric adaptation */

typedef struct {
    double last_lp, last_row_log_likelihood; /* at the last position that was not undone */
    double kinetic;               /* the kinetic energy gained in the first half of this step */
    double error_sum, weight_sum; /* decaying sums: see ideal_log_step */
    double tuned_log_step;        /* the logarithm of the step size that the warm-up ended with */
    int averaged_steps;           /* in `tuned_log_step` */
    int steps, diverged;          /* since the last draw that was kept */
    int restarts; /* the chain is back at its last position, and needs a fresh velocity */
    metric_window window;
    int ended_window; /* the length of a window that the last step ended, or 0 */
    float radius;     /* of the last window's draws, in whitened units */
    kronecker_clock clock;
    replay_state replay;
    int has_new_metric; /* it changed during the step, so the energy error means nothing */
} mclmc_state;

typedef struct {
    step_plan step;
    metric_plan metric;
    kronecker_plan kronecker;
    int saves_position, goes_back;
    int next_draw;                     /* the replayed_draw to go to, or 0 */
    float step_size, of_u, of_g, of_z; /* see velocity_terms */
} mclmc_plan;

CHECK_SCALARS(mclmc_state);
CHECK_PLAN(mclmc_plan);
CHECK_VECTORS(OWN_VECTORS, MCLMC_VECTORS);

/* The new velocity, held as u * VELOCITY + g * FORCE + z * NOISE, with the dot products of those
 * three vectors. Every update has that form, so a step needs only one pass over the vectors for the
 * products, and one to apply the coefficients. */
typedef struct {
    double uu, ug, gg, uz, gz, zz;
    double u, g, z;
} velocity_terms;

/* ---- Measuring ---- */

DEVICE void put_dot_products(const chain *c) {
    GLOBAL const float *u = vector_of(c, VELOCITY), *g = vector_of(c, FORCE),
                       *z = vector_of(c, NOISE);
    const int n = c->n;

    float uu = 0.0f, ug = 0.0f, gg = 0.0f, uz = 0.0f, gz = 0.0f, zz = 0.0f;
    FOR_EACH_SUM (i, n, uu, ug, gg, uz, gz, zz) {
        uu += u[i] * u[i];
        ug += u[i] * g[i];
        gg += g[i] * g[i];
        uz += u[i] * z[i];
        gz += g[i] * z[i];
        zz += z[i] * z[i];
    }

    put_sum(c, SUM_UU, uu);
    put_sum(c, SUM_UG, ug);
    put_sum(c, SUM_GG, gg);
    put_sum(c, SUM_UZ, uz);
    put_sum(c, SUM_GZ, gz);
    put_sum(c, SUM_ZZ, zz);
}

DEVICE void put_radius(const chain *c, const metric *m) {
    float sum = 0.0f;
    for (int i = THREAD; i < c->n; i += THREADS)
        sum += m->positions.squares[i] / (m->scale[i] * m->scale[i]);
    put_sum(c, SUM_RADIUS, sum);
}

DEVICE void measure(const chain *c) {
    GLOBAL const mclmc_state *s = (GLOBAL const mclmc_state *)c->work;
    const metric m = metric_at(c, MCLMC_VECTORS);
    const kronecker k = kronecker_at(c, MCLMC_VECTORS);
    if (!c->head.started && is_kronecker(c))
        start_kronecker(c, &k);
    else if (!c->head.started)
        start_metric(c, &m);

    if (is_kronecker(c))
        kronecker_scale(c, &k, c->gradient);
    fill_noise(c, vector_of(c, NOISE));
    if (!c->head.started || s->restarts)
        copy(c, vector_of(c, VELOCITY), vector_of(c, NOISE));
    if (is_kronecker(c))
        kronecker_whiten(c, &k, vector_of(c, FORCE));
    else
        whiten(c, &m, c->gradient, vector_of(c, FORCE));

    put_dot_products(c);
    if (s->ended_window)
        put_radius(c, &m);
}

DEVICE int count_sums(const chain *c) {
    (void)c;
    return MCLMC_SUMS;
}

/* ---- Deciding ---- */

DEVICE velocity_terms measured_velocity(const chain *c) {
    GLOBAL const double *totals = totals_of(c);
    const velocity_terms b = {.uu = totals[SUM_UU],
                              .ug = totals[SUM_UG],
                              .gg = totals[SUM_GG],
                              .uz = totals[SUM_UZ],
                              .gz = totals[SUM_GZ],
                              .zz = totals[SUM_ZZ],
                              .u = 1.0,
                              .g = 0.0,
                              .z = 0.0};
    return b;
}

DEVICE void normalize(velocity_terms *b) {
    const double squared = b->u * (b->u * b->uu + 2.0 * (b->g * b->ug + b->z * b->uz)) +
                           b->g * (b->g * b->gg + 2.0 * b->z * b->gz) + b->z * b->z * b->zz;
    const double inverse = squared > 1e-300 ? 1.0 / sqrt(squared) : 0.0;
    b->u *= inverse;
    b->g *= inverse;
    b->z *= inverse;
}

/* Turns the velocity towards the force for half a step, and returns the kinetic energy gained. */
DEVICE double update_velocity(velocity_terms *b, int n, double step) {
    const double force_norm = sqrt(b->gg);
    if (force_norm < 1e-30)
        return 0.0;

    const double along = (b->u * b->ug + b->g * b->gg + b->z * b->gz) / force_norm;
    const double delta = 0.5 * step * force_norm / (n - 1), zeta = exp(-delta);

    b->u *= 2.0 * zeta;
    b->z *= 2.0 * zeta;
    b->g = 2.0 * zeta * b->g + (1.0 - zeta) * (1.0 + zeta + along * (1.0 - zeta)) / force_norm;
    normalize(b);

    return (n - 1) * (delta + log(0.5 * (1.0 + along + (1.0 - along) * zeta * zeta)));
}

/* The logarithm of the step size that would give the energy variance asked for. `variance_ratio` is
 * this step's squared energy error over that target. The error grows as the cube of the step size,
 * so this keeps a weighted mean of variance_ratio / step^6. Errors far from the target say little
 * about the right size, and get less weight. */
DEVICE double ideal_log_step(const chain *c, mclmc_state *s, double variance_ratio) {
    const double step = c->head.step_size, cube = step * step * step;
    const double log_distance = log(variance_ratio + 1e-8) / 9.0,
                 weight = exp(-0.5 * log_distance * log_distance);
    s->error_sum += weight * (variance_ratio + 1e-8) / (cube * cube) - s->error_sum / MEMORY_STEPS;
    s->weight_sum += weight - s->weight_sum / MEMORY_STEPS;
    return log(s->weight_sum / s->error_sum) / 6.0;
}

/* MCLMC's step-size adaptation. A divergence halves the step size, and otherwise it grows by at
 * most half towards the ideal one. Sampling keeps the tuned size, except in a region where that is
 * far too long, or under a metric that goes on changing. */
DEVICE void tune_step_size(chain *c, mclmc_state *s, double variance_ratio, int diverged) {
    const int is_fixed = !is_adapting(c) && !is_kronecker(c);
    double log_step = log((diverged ? 0.5 : 1.5) * c->head.step_size);
    if (diverged)
        s->error_sum *= 4.0;
    else
        log_step = fmin(log_step, ideal_log_step(c, s, variance_ratio) +
                                      (is_fixed ? LOG_STEP_TOLERANCE : 0.0));

    if (is_fixed) {
        log_step = fmin(log_step, s->tuned_log_step);
    } else if (!is_kronecker(c) && c->head.iteration > AVERAGING_START * c->settings.iterations) {
        s->tuned_log_step += (log_step - s->tuned_log_step) / ++s->averaged_steps;
        if (c->head.done)
            log_step = s->tuned_log_step;
    }

    c->head.step_size = (float)exp(fmin(fmax(log_step, -40.0), 20.0));
}

/* Saves the current position as the one to return to if a later step is undone. */
DEVICE void save_position(const chain *c, mclmc_state *s, mclmc_plan *plan) {
    plan->saves_position = 1;
    s->last_lp = c->point.log_density;
    s->last_row_log_likelihood = c->point.row_log_likelihood;
}

DEVICE void plan_kronecker_step(mclmc_state *s, mclmc_plan *plan) {
    plan->kronecker = plan_kronecker(&s->clock);
    if (plan->kronecker.refreshes && s->clock.steps < UNSTEADY_STEPS)
        s->error_sum = s->weight_sum = 0.0;
}

/* Ends the step that brought the chain here. Returns whether to start again from the last position
 * with a fresh velocity, as after a divergence or under a new metric. */
DEVICE int end_step(chain *c, mclmc_state *s, mclmc_plan *plan, velocity_terms *b) {
    const int n = c->settings.dimension;
    const double error =
        s->kinetic + update_velocity(b, n, c->head.step_size) - (c->point.log_density - s->last_lp);
    const double variance_ratio = error * error / (n * c->settings.energy_variance);
    const int diverged = !(variance_ratio < 1e4 || error * error < 2500.0);
    if (!diverged)
        save_position(c, s, plan);

    count_iteration(c, s->last_row_log_likelihood);
    if (!is_adapting(c)) {
        s->diverged |= diverged;
        s->steps++;
        const bnnd_record record = {.lp = s->last_lp,
                                    .energy = diverged ? 0.0 : error,
                                    .step_size = c->head.step_size,
                                    .acceptance_rate = 1.0f,
                                    .n_steps = s->steps,
                                    .tree_depth = 0,
                                    .diverging = s->diverged};
        if (keep_draw_if_due(c, record, vector_of(c, LAST_POSITION)))
            s->steps = s->diverged = 0;
    }

    if (diverged || !s->has_new_metric)
        tune_step_size(c, s, variance_ratio, diverged);
    if (is_kronecker(c) && !diverged)
        plan_kronecker_step(s, plan);
    s->has_new_metric = plan->kronecker.refreshes;
    if (!is_adapting(c) || is_kronecker(c))
        return diverged;

    plan->metric = plan_metric(c, &s->window);
    s->ended_window = plan->metric.ends_window ? plan->metric.window.count : 0;
    const int new_metric = s->ended_window && c->settings.metric != BNND_METRIC_UNIT;
    if (new_metric)
        s->error_sum = s->weight_sum = 0.0;
    return diverged || new_metric;
}

DEVICE void start_chain(chain *c, mclmc_state *s) {
    s->restarts = 1;
    s->window.length = FIRST_WINDOW;
    s->radius = is_kronecker(c) ? INFINITY : sqrtf((float)c->settings.dimension);
    c->head.step_size = is_kronecker(c) ? 0.1f : 1e-3f;
    s->tuned_log_step = log(1e-3);
}

/* A dense or a low-rank metric makes the posterior round, so its radius stays as it started. */
DEVICE void update_radius(const chain *c, mclmc_state *s) {
    const double squared = totals_of(c)[SUM_RADIUS] / s->ended_window;
    if (!is_dense(c) && !is_low_rank(c) && squared > 0.0 && is_finite(squared))
        s->radius = (float)sqrt(squared);
    s->ended_window = 0;
}

/* Adds noise to the velocity, and turns it for half a step. The noise is such that the velocity
 * decorrelates over the distance across the posterior. */
DEVICE void start_step(const chain *c, mclmc_state *s, mclmc_plan *plan, velocity_terms b) {
    const int n = c->settings.dimension;
    const double decoherence_steps =
        fmin(fmax((double)s->radius / c->head.step_size, 1.5), MAX_DECOHERENCE_STEPS);
    b.z += sqrt((exp(2.0 / decoherence_steps) - 1.0) / n);
    normalize(&b);
    s->kinetic = update_velocity(&b, n, c->head.step_size);

    plan->step_size = c->head.step_size;
    plan->of_u = (float)b.u;
    plan->of_g = (float)b.g;
    plan->of_z = (float)b.z;
}

/* The chain visits each earlier draw, and then goes back to where it started. */
DEVICE void plan_replay(const chain *c, mclmc_state *s, mclmc_plan *plan, velocity_terms b) {
    plan->saves_position = s->replay.gradients == 0;
    plan->kronecker = plan_replayed_gradient(c, &s->replay, (float)b.gg, &s->clock);
    plan->next_draw = is_replaying(c, &s->replay) ? s->replay.gradients : 0;
    plan->goes_back = !plan->next_draw;
}

/* Replaying and going back take gradients of their own, which are not counted as iterations. */
DEVICE void decide(chain *c) {
    mclmc_state s = *(GLOBAL mclmc_state *)c->work;
    mclmc_plan plan = {.saves_position = 0};
    velocity_terms b = measured_velocity(c);
    if (!c->head.started) {
        if (!start_if_finite(c, b.gg))
            return;
        start_chain(c, &s);
    }
    if (s.ended_window)
        update_radius(c, &s);

    if (is_replaying(c, &s.replay)) {
        plan_replay(c, &s, &plan, b);
    } else if (s.restarts) {
        save_position(c, &s, &plan);
        normalize(&b);
    } else {
        plan.goes_back = end_step(c, &s, &plan, &b);
    }

    s.restarts = plan.goes_back || plan.next_draw;
    if (!s.restarts)
        start_step(c, &s, &plan, b);

    *(GLOBAL mclmc_state *)c->work = s;
    *(GLOBAL mclmc_plan *)c->exchange = plan;
}

/* ---- Moving ---- */

DEVICE void move(const chain *c) {
    const mclmc_plan plan = *(GLOBAL const mclmc_plan *)c->exchange;
    const metric m = metric_at(c, MCLMC_VECTORS);
    GLOBAL float *last = vector_of(c, LAST_POSITION), *last_gradient = vector_of(c, LAST_GRADIENT);
    if (plan.saves_position)
        copy(c, last, c->position);
    if (plan.saves_position && is_adapting(c) && !is_kronecker(c)) /* only the metric reads it */
        copy(c, last_gradient, c->gradient);
    fill_record(c, plan.step, last);
    adapt_metric(c, &m, plan.metric, last, last_gradient);
    const kronecker k = kronecker_at(c, MCLMC_VECTORS);
    if (is_kronecker(c))
        adapt_kronecker(c, &k, plan.kronecker, c->gradient);

    if (plan.goes_back || plan.next_draw) {
        copy(c, c->position, plan.goes_back ? last : replayed_draw(c, plan.next_draw));
        return;
    }

    GLOBAL float *u = vector_of(c, VELOCITY);
    GLOBAL const float *g = vector_of(c, FORCE), *z = vector_of(c, NOISE);
    const float of_u = plan.of_u, of_g = plan.of_g, of_z = plan.of_z;
    const int n = c->n;
    SET_EACH(i, n, u[i], of_u * u[i] + of_g * g[i] + of_z * z[i]);
    if (is_kronecker(c))
        kronecker_drift(c, &k, plan.step_size, u);
    else
        drift(c, &m, plan.step_size, u);
}

KERNEL(mclmc, SAMPLER_BUFFERS) {
    RUN_PHASES();
}
