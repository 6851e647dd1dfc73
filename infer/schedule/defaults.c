/* The method and its options that bnnd chooses for a user. Each follows from the table's shape
 * alone. */
#include "infer/schedule/defaults.h"

#include "bnnd/util.h"

#include <math.h>

enum {
    USUAL_ENERGY_ROWS = 500,           /* from about here on, MCLMC has its usual energy variance */
    FULL_BATCH_ROWS = 4096,            /* above this, minibatches are considered */
    KRONECKER_FULL_BATCH_ROWS = 25000, /* the same under that metric, which needs far fewer steps */
    MOST_KRONECKER_DIMENSION =
        200000, /* its matrices take about twelve floats for each parameter */
    BATCH_ROWS = 512,
    ROUGH_BATCH_ROWS = 128,
    HEAVY_PRODUCTS = 20000, /* multiply-adds of one row */
    HEAVY_BATCH_ROWS = 64,
    DENSE_DIMENSION = 64, /* the most parameters of a small model */
    DEFAULT_RANK = 8,
};

/* Costs in multiply-adds of one forward pass over the table. From COSTLY on, MCLMC takes fewer
 * steps. From TOO_COSTLY on, a full gradient costs more than it is worth, and SGHMC takes over. */
static const double COSTLY = 7e6, TOO_COSTLY = 5e7;

/* Each round of sampling is this much longer than the last. */
static const double ROUND_GROWTH = 2.5;

/* Folds take about this share of the fit's own work, unless that would make them too short. */
static const double VALIDATION_WORK = 0.3, LEAST_FOLD_LENGTH = 0.3;

/* An update's warm-up and sampling, beside a fresh fit's. Its chains need only tune themselves
 * again, and follow the posterior a short way. */
static const double UPDATE_WARMUP = 0.25, UPDATE_STEPS = 0.3;

static const float ODE_PULLS[WARM_PULLS] = {2, 0.5f, 0.1f};

static double cost_of(const bnnd_schedule *schedule) {
    const double likelihood = 100; /* a row's likelihood costs about this many weights */
    return (double)schedule->rows * (schedule->network.products + likelihood);
}

static bool is_ode(const bnnd_schedule *schedule) {
    return schedule->network.dynamics.states > 0;
}

/* Whether it is a network of the user's own layers, whose rows cost so much that the usual lengths
 * would take hours. Its lengths are counted in passes over the rows. */
static bool is_heavy(const bnnd_schedule *schedule) {
    const bnnd_network *network = &schedule->network;
    return network->graph && network->graph->has_layers && !network->is_linear &&
           schedule->rows >= HEAVY_BATCH_ROWS * 4 &&
           (network->products >= HEAVY_PRODUCTS || network->frozen_outputs > 0);
}

/* Whether the method is left to bnnd, for an ordinary network. */
static bool is_default_fit(const bnnd_schedule *schedule) {
    const int dimension = schedule->network.dimension;
    return schedule->automatic && !schedule->network.is_linear && !is_ode(schedule) &&
           !is_heavy(schedule) && dimension > DENSE_DIMENSION &&
           dimension <= MOST_KRONECKER_DIMENSION;
}

/* A small table of two classes says little about the weights. Under the Kronecker metric its chains
 * soon shrink them, and its held-out log loss was 1% to 5% worse. On the smooth model's few rows,
 * the metric would cost more than the gradient. */
static bool suits_kronecker(const bnnd_schedule *schedule) {
    const bnnd_options *options = &schedule->request.options;
    if (options->metric || options->rank)
        return options->metric == BNND_METRIC_KRONECKER;
    const bool says_little = schedule->network.likelihood == BNND_BERNOULLI &&
                             schedule->rows < FULL_BATCH_ROWS && !options->batch_size;
    return is_default_fit(schedule) && !says_little && !schedule->is_smooth;
}

bnnd_method default_method(const bnnd_schedule *schedule) {
    if (is_ode(schedule))
        return schedule->network.is_linear ? BNND_METHOD_NUTS : BNND_METHOD_MCLMC;
    if (schedule->request.options.batch_size || is_heavy(schedule))
        return BNND_METHOD_SGHMC;
    if (schedule->network.is_linear)
        return BNND_METHOD_NUTS;
    const int most_rows = suits_kronecker(schedule) ? KRONECKER_FULL_BATCH_ROWS : FULL_BATCH_ROWS;
    const bool large = schedule->rows > most_rows && cost_of(schedule) >= TOO_COSTLY;
    return large ? BNND_METHOD_SGHMC : BNND_METHOD_MCLMC;
}

static void set_default(int *field, int value) {
    if (*field == 0)
        *field = value;
}

static void set_default_number(double *field, double value) {
    if (*field == 0)
        *field = value;
}

static void set_default_lengths(bnnd_request *request, int chains, int warmup, int draws,
                                int thin) {
    set_default(&request->chains, chains);
    if (request->warmup == BNND_AUTO)
        request->warmup = warmup;
    set_default(&request->draws, draws);
    set_default(&request->options.thin, thin);
}

/* A linear model gets a dense or a low-rank metric. The low-rank one learns from fewer draws, but
 * corrects only a few directions. */
static void metric_defaults(bnnd_schedule *schedule, bool linear) {
    bnnd_options *options = &schedule->request.options;
    const int dimension = schedule->network.dimension;
    if (options->rank)
        set_default(&options->metric, BNND_METRIC_LOW_RANK);
    if (!linear)
        set_default(&options->metric, BNND_METRIC_DIAGONAL);

    const bool dense = dimension > DEFAULT_RANK && dimension <= DENSE_DIMENSION;
    set_default(&options->metric, dense ? BNND_METRIC_DENSE : BNND_METRIC_LOW_RANK);
    if (options->metric != BNND_METRIC_LOW_RANK)
        return;

    set_default(&options->rank, DEFAULT_RANK);
    options->rank = MIN(options->rank, dimension);
}

static void hamiltonian_defaults(bnnd_schedule *schedule, bool linear) {
    bnnd_options *options = &schedule->request.options;
    const bool small = schedule->network.dimension <= DENSE_DIMENSION;
    set_default_lengths(&schedule->request, 4, linear || small ? 1000 : 500,
                        linear || small ? 1000 : 500, 1);

    metric_defaults(schedule, linear);
    set_default_number(&options->target_accept, DEFAULT_TARGET_ACCEPT);
    if (schedule->request.method == BNND_METHOD_NUTS)
        set_default(&options->max_tree_depth, DEFAULT_TREE_DEPTH);
    else
        set_default(&options->leapfrog_steps, linear && small ? 8 : 64);
}

/* To a power of two times USUAL_ENERGY_ROWS, so that a sweep's members tend to get the same
 * settings and can share their launches. */
static double rounded_rows(const bnnd_schedule *schedule) {
    return USUAL_ENERGY_ROWS * exp2(round(log2((double)schedule->rows / USUAL_ENERGY_ROWS)));
}

/* MCLMC's target for the energy variance of a large network. Most of its energy error comes from
 * the kinks of its activations, and does little harm. The rest acts like a higher temperature,
 * which inflates the fitted noise, the more so the fewer the rows. A mixture needs a higher
 * temperature, so that rows can move between its components. */
static double energy_variance_for(const bnnd_schedule *schedule) {
    const double usual = 5e-3, share = rounded_rows(schedule) / USUAL_ENERGY_ROWS;
    if (is_ode(schedule))
        return usual;
    if (share >= 4 && schedule->request.options.metric == BNND_METRIC_KRONECKER)
        return 4 * usual;
    return CLAMP(usual * share * share, 1e-4, schedule->network.components > 1 ? 3 * usual : usual);
}

static void mclmc_defaults(bnnd_schedule *schedule, bool linear) {
    bnnd_options *options = &schedule->request.options;
    const bool small = schedule->network.dimension <= DENSE_DIMENSION;
    if (small)
        set_default_lengths(&schedule->request, 4, 10000, 1000, linear ? 10 : 50);
    else if (cost_of(schedule) < COSTLY)
        set_default_lengths(&schedule->request, 4, 8000, 200, 60);
    else
        set_default_lengths(&schedule->request, 4, 5000, 200, 40);

    metric_defaults(schedule, linear);
    set_default_number(&options->energy_variance,
                       linear || small ? 5e-4 : energy_variance_for(schedule));
}

static int steps_for_epochs(const bnnd_schedule *schedule, int epochs, int least, int most) {
    const int64_t batch = schedule->request.options.batch_size
                              ? schedule->request.options.batch_size
                              : schedule->rows;
    return (int)CLAMP(epochs * schedule->rows / batch, least, most);
}

/* Fewer draws than usual are spread over the same steps, and more draws take more. */
static void set_default_steps(bnnd_request *request, int warmup, int steps) {
    const int usual_draws = 200, least_warmup = 150;
    if (request->is_update) {
        warmup = MAX((int)(UPDATE_WARMUP * warmup), least_warmup);
        steps = MAX((int)(UPDATE_STEPS * steps), usual_draws);
    }

    const int draws = request->draws ? MIN(request->draws, usual_draws) : usual_draws;
    set_default_lengths(request, 4, warmup, usual_draws, steps / draws);
}

/* More rows leave less uncertainty to average over, so they need fewer steps. */
static void kronecker_defaults(bnnd_schedule *schedule) {
    bnnd_request *request = &schedule->request;
    request->options.metric = BNND_METRIC_KRONECKER;

    const double length = 1 / sqrt(MAX(rounded_rows(schedule), 250) / 2000);
    int warmup = MAX((int)(600 * length), 400), steps = MAX((int)(2000 * length), 600);
    if (request->method == BNND_METHOD_SGHMC) {
        set_default(&request->options.batch_size,
                    is_heavy(schedule) ? HEAVY_BATCH_ROWS : BATCH_ROWS);
        warmup = steps_for_epochs(schedule, 10, 8000, 20000);
        steps = steps_for_epochs(schedule, 20, 16000, 40000);
    }

    set_default_steps(request, warmup, steps);
}

int round_thinning(const bnnd_schedule *schedule, int round) {
    return (int)lround(schedule->request.options.thin * pow(ROUND_GROWTH, round));
}

float bnnd_fold_brevity(const bnnd_schedule *schedule, int folds, int64_t fold_rows) {
    if (!schedule->settles && !schedule->is_smooth)
        return 0;
    const double work =
        schedule->request.options.batch_size ? folds : (double)fold_rows / (double)schedule->rows;
    return (float)(1 - CLAMP(VALIDATION_WORK / work, LEAST_FOLD_LENGTH, 1));
}

static void svi_defaults(bnnd_schedule *schedule) {
    bnnd_options *options = &schedule->request.options;
    set_default_lengths(&schedule->request, 1, 0, 1000, 1);

    set_default(&options->guide, options->rank ? BNND_GUIDE_LOW_RANK : BNND_GUIDE_DIAGONAL);
    if (options->guide == BNND_GUIDE_LOW_RANK)
        set_default(&options->rank, MIN(schedule->network.dimension, DEFAULT_RANK));

    set_default(&options->particles, 1);
    set_default_number(&options->learning_rate, 0.01);
    if (is_heavy(schedule))
        set_default(&options->batch_size, HEAVY_BATCH_ROWS);
    if (schedule->rows > FULL_BATCH_ROWS && !is_ode(schedule))
        set_default(&options->batch_size, BATCH_ROWS);
}

static void sghmc_defaults(bnnd_schedule *schedule) {
    if (is_heavy(schedule)) {
        set_default(&schedule->request.options.batch_size, HEAVY_BATCH_ROWS);
        set_default_lengths(&schedule->request, 4, steps_for_epochs(schedule, 10, 600, 20000), 25,
                            steps_for_epochs(schedule, 40, 2500, 50000) / 25);
    }
    if (!is_ode(schedule))
        set_default(&schedule->request.options.batch_size, BATCH_ROWS);
    set_default_lengths(&schedule->request, 4, steps_for_epochs(schedule, 10, 20000, 50000), 200,
                        steps_for_epochs(schedule, 20, 40000, 100000) / 200);
}

/* A neural ODE gets more chains, because the result depends much on the start. Eight chains and the
 * eight of a fold fill the widest SIMD vector. */
static void ode_defaults(bnnd_schedule *schedule) {
    bnnd_request *request = &schedule->request;
    if (request->method != BNND_METHOD_SVI)
        set_default(&request->chains, 8);
    if (request->method == BNND_METHOD_MCLMC)
        set_default_lengths(request, 8, 6000, 100, 60);
    if (request->method == BNND_METHOD_SGHMC)
        set_default_lengths(request, 8, 6000, 100, 120);
}

void fill_in_defaults(bnnd_schedule *schedule) {
    if (is_ode(schedule))
        ode_defaults(schedule);

    bnnd_request *request = &schedule->request;
    schedule->settles = is_default_fit(schedule) && !schedule->is_smooth &&
                        request->warmup == BNND_AUTO && !request->options.thin;
    if (samplers[request->method].takes_kronecker && suits_kronecker(schedule))
        kronecker_defaults(schedule);
    else if (schedule->is_smooth && request->method == BNND_METHOD_MCLMC)
        set_default_steps(request, 1000, 3000);
    else if (is_default_fit(schedule) && request->method == BNND_METHOD_MCLMC)
        set_default_steps(request, 3000, 6000);

    const bool linear = schedule->network.is_linear;
    bnnd_options *options = &schedule->request.options;
    switch (schedule->request.method) {
    case BNND_METHOD_SVI:
        svi_defaults(schedule);
        break;
    case BNND_METHOD_MCLMC:
        mclmc_defaults(schedule, linear);
        break;
    case BNND_METHOD_SGHMC:
        sghmc_defaults(schedule);
        break;
    case BNND_METHOD_PRIOR:
        set_default_lengths(&schedule->request, 4, 0, 1000, 1);
        break;
    case BNND_METHOD_NUTS:
    case BNND_METHOD_HMC:
        hamiltonian_defaults(schedule, linear);
        break;
    case BNND_METHOD_AUTO:
    case BNND_METHODS:
        break; /* there is no default, so the compiler names a missing method */
    }

    if (options->batch_size >= schedule->rows)
        options->batch_size = 0;
}

/* A poor network's trajectory soon leaves the data, and the fit then settles for their mean. So the
 * trajectory is pulled towards the data at first, less in each stage. Chains from an earlier fit
 * skip that, but still need Adam on the posterior, to find the initial states of any new series. */
static warm_start ode_warm_start(const bnnd_schedule *schedule, warm_start start) {
    const bool fresh = !schedule->request.has_start;
    if (!fresh && schedule->request.warmup == 0 && schedule->request.method != BNND_METHOD_SVI)
        return start;

    for (int i = 0; i < WARM_PULLS; i++)
        start.pulls[i] = ODE_PULLS[i];
    start.pulled_steps = fresh ? 700 : 0;
    start.rough_steps = fresh ? 1000 : 0;
    start.posterior_steps = 1000;
    return start;
}

warm_start default_warm_start(const bnnd_schedule *schedule) {
    const bnnd_method method = schedule->request.method;
    warm_start start = {.rough_rate = 0.01f, .posterior_rate = 0.003f};
    if (method == BNND_METHOD_PRIOR)
        return start;
    if (is_ode(schedule))
        return ode_warm_start(schedule, start);
    if (schedule->request.has_start)
        return start;
    /* A rough fit's one step, which moves nothing, sets the noise from the residuals. */
    if (schedule->network.has_start && !schedule->network.frozen_outputs)
        return (warm_start){.rough_steps = 1, .rough_rate = 1e-12f};
    if (is_heavy(schedule))
        return (warm_start){.rough_steps = steps_for_epochs(schedule, 15, 1000, 20000),
                            .rough_rate = 0.002f};

    /* A longer rough fit learns the noise by heart, which a chain is slow to forget. */
    if (schedule->request.options.metric == BNND_METRIC_KRONECKER)
        return (warm_start){
            .rough_steps = (int)CLAMP(16 * rounded_rows(schedule) / ROUGH_BATCH_ROWS, 250, 20000),
            .rough_rate = start.rough_rate,
            .rough_batch_rows = ROUGH_BATCH_ROWS};

    if (!schedule->network.is_linear || method == BNND_METHOD_SGHMC)
        start.rough_steps = 500;
    /* MCLMC moves at a fixed speed, and would not reach a posterior whose scales are far from 1. */
    if (schedule->network.is_linear && method == BNND_METHOD_MCLMC)
        start.nuts_iterations = 200;

    if (method == BNND_METHOD_SGHMC) {
        start.rough_steps = steps_for_epochs(schedule, 5, 5000, 20000);
        start.posterior_steps = steps_for_epochs(schedule, 50, 30000, 200000);
    }
    return start;
}
