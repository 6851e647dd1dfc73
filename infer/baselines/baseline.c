/* The baselines: least squares for numbers, Poisson regression for counts and logistic regression
 * for classes, which is ordinal if they are ordered. Each has a light ridge, and the rows' weights
 * and offsets.
 *
 * The noise is then fitted to the residuals in the family that the network uses, so that a network
 * gains nothing over a baseline from the shape of its noise alone. Where that would leave the
 * locations biased, maximum_likelihood.c fits everything again. */
#include "infer/baselines/baseline.h"

#include "bnnd/util.h"
#include "infer/baselines/maximum_likelihood.h"
#include "infer/baselines/noise_shape.h"
#include "infer/baselines/own_parameters.h"
#include "infer/statistics/minimize.h"
#include "infer/statistics/order.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_STEPS = 100, SCALE_STEPS = 30, FEWEST_ROWS = 500, MOST_ROWS = 20000 };
enum { MULTIPLY_BUDGET = 2000000, FEWEST_DEGREES_OF_FREEDOM = 3 };
#define INTERCEPT_RIDGE 0.01 /* keeps a class that no row has from an infinite logit */
#define LEAST_DISPERSION 0.01

/* One target's regression. The coefficients are [output][1 + inputs], with each output's intercept
 * first, and then the position of any parameters of the likelihood's own. */
typedef struct {
    const bnnd_network *network;
    bnnd_target_kind kind;
    bnnd_rows rows;         /* with standardised inputs */
    double total;           /* the sum of the rows' weights */
    double *center, *scale; /* [input] */
    int target, outputs;
    int inputs; /* how many are used: none for the constant baseline */
    double *coefficients, *predictors;
} regression;

/* A row of a series may lack some of its targets, and then has no weight for those. Nor has
 * a zero that has no logarithm. */
static bool is_observed(const regression *r, int64_t row) {
    const float y = r->rows.y[row * r->rows.targets + r->target];
    return !isnan(y) && !(r->network->zeros && y == BNND_LOG_OF_ZERO);
}

static double weight_of(const regression *r, int64_t row) {
    return !is_observed(r, row) ? 0 : r->rows.weight ? r->rows.weight[row] : 1;
}

static double observed(const regression *r, int64_t row) {
    return is_observed(r, row) ? r->rows.y[row * r->rows.targets + r->target] : 0;
}

static double offset_of(const regression *r, int64_t row) {
    return r->rows.offset ? r->rows.offset[row * r->rows.targets + r->target] : 0;
}

/* Zeroes the ramp inputs (see BNND_INPUT_RAMP), with which the model would not be linear in its
 * features. */
static void zero_ramps(const bnnd_encoding *encoding, bnnd_rows *rows) {
    for (int i = 0; i < rows->inputs; i++)
        for (int64_t row = 0; encoding->inputs[i].kind == BNND_INPUT_RAMP && row < rows->count;
             row++)
            rows->x[row * rows->inputs + i] = 0;
}

static void standardize(regression *r) {
    const int inputs = r->rows.inputs;
    const double count = (double)r->rows.count;

    for (int64_t row = 0; row < r->rows.count; row++)
        for (int i = 0; i < inputs; i++)
            r->center[i] += r->rows.x[row * inputs + i];
    for (int i = 0; i < inputs; i++)
        r->center[i] /= count;

    for (int64_t row = 0; row < r->rows.count; row++)
        for (int i = 0; i < inputs; i++)
            r->scale[i] += pow(r->rows.x[row * inputs + i] - r->center[i], 2);
    for (int i = 0; i < inputs; i++)
        r->scale[i] = r->scale[i] > 0 ? sqrt(r->scale[i] / count) : 1;

    for (int64_t row = 0; row < r->rows.count; row++)
        for (int i = 0; i < inputs; i++) {
            float *x = &r->rows.x[row * inputs + i];
            *x = (float)((*x - r->center[i]) / r->scale[i]);
        }
}

/* ---- The locations ---- */

static void predict_row(const regression *r, const double *coefficients, int64_t row) {
    const float *x = r->rows.x + row * r->rows.inputs;
    for (int k = 0; k < r->outputs; k++, coefficients += 1 + r->inputs) {
        double sum = coefficients[0] + offset_of(r, row);
#pragma omp simd reduction(+ : sum)
        for (int i = 0; i < r->inputs; i++)
            sum += coefficients[1 + i] * x[i];
        r->predictors[k] = sum;
    }
}

/* The cross-entropy. Replaces the logits with its derivatives with respect to them. */
static double softmax_loss(double *logits, int count, int label) {
    double highest = logits[0], sum = 0;
    for (int k = 1; k < count; k++)
        highest = fmax(highest, logits[k]);

    const double own = logits[label] - highest;
    for (int k = 0; k < count; k++) {
        logits[k] = exp(logits[k] - highest);
        sum += logits[k];
    }

    for (int k = 0; k < count; k++)
        logits[k] = logits[k] / sum - (k == label);
    return log(sum) - own;
}

/* Half a row's deviance. Replaces the linear predictors with its derivatives with respect to
 * them. */
static double row_loss(const regression *r, double y) {
    double *eta = r->predictors;
    if (r->outputs > 1)
        return softmax_loss(eta, r->outputs, (int)y);

    if (r->kind == BNND_TARGET_CLASS) {
        double logits[2] = {0, *eta};
        const double loss = softmax_loss(logits, 2, (int)y);
        *eta = logits[1];
        return loss;
    }

    if (r->kind == BNND_TARGET_COUNT) {
        const double log_mean = *eta;
        *eta = exp(log_mean) - y;
        return *eta + (y > 0 ? y * (log(y) - log_mean) : 0);
    }

    *eta -= y;
    return *eta * *eta / 2;
}

static bool is_continuous(const regression *r) {
    return r->kind == BNND_TARGET_REAL || r->kind == BNND_TARGET_POSITIVE;
}

static double total_loss(void *context, const double *coefficients, double *gradient) {
    const regression *r = context;
    const int stride = 1 + r->inputs;
    /* With many more rows than inputs, this ridge hardly changes least squares. */
    const double ridge = is_continuous(r) ? r->inputs * r->total / pow(r->rows.count, 2) : 1;
    const double intercept_ridge = is_continuous(r) ? 0 : INTERCEPT_RIDGE;

    const int own_start = r->outputs * stride;
    own_loss own = own_loss_start(r->network, coefficients + own_start);

    double loss = 0;
    for (int i = 0; i < r->outputs * stride; i++) {
        gradient[i] = (i % stride ? ridge : intercept_ridge) * coefficients[i];
        loss += gradient[i] * coefficients[i] / 2;
    }

    for (int64_t row = 0; row < r->rows.count; row++) {
        const float *x = r->rows.x + row * r->rows.inputs;
        predict_row(r, coefficients, row);
        const double weight = weight_of(r, row), y = observed(r, row);
        loss += weight * (r->network->own_parameters ? own_loss_row(&own, y, weight, r->predictors)
                                                     : row_loss(r, y));
        for (int k = 0; k < r->outputs; k++) {
            const double slope = weight * r->predictors[k];
            double *of_output = gradient + k * stride;
            of_output[0] += slope;
#pragma omp simd
            for (int i = 0; i < r->inputs; i++)
                of_output[1 + i] += slope * x[i];
        }
    }
    return loss + own_loss_finish(&own, gradient + own_start);
}

/* The starting intercept. For numbers and counts it is the constant baseline's answer, which may
 * lie far from 0. */
static double first_intercept(const regression *r) {
    if (r->kind == BNND_TARGET_CLASS)
        return 0;
    double sum = 0, exposure = 0;
    for (int64_t row = 0; row < r->rows.count; row++) {
        const double offset = offset_of(r, row);
        sum += weight_of(r, row) * (observed(r, row) - (is_continuous(r) ? offset : 0));
        exposure += weight_of(r, row) * (is_continuous(r) ? 1 : exp(offset));
    }
    return is_continuous(r) ? sum / exposure : log((sum + 0.5) / exposure);
}

static bnnd_status fit_locations(regression *r, int inputs, bnnd_error *err) {
    r->inputs = inputs;
    const bnnd_loss loss = {r->outputs * (1 + inputs) + r->network->own_parameters, total_loss, r};
    memset(r->coefficients, 0, sizeof *r->coefficients * loss.dimension);
    r->coefficients[0] = first_intercept(r);
    return bnnd_minimize(&loss, MOST_STEPS, r->coefficients, err);
}

/* ---- The noise ---- */

/* The negative binomial's dispersion, by the method of moments. */
static double fit_dispersion(const regression *r) {
    double excess = 0, squares = 0;
    for (int64_t row = 0; row < r->rows.count; row++) {
        predict_row(r, r->coefficients, row);
        const double mean = exp(r->predictors[0]);
        excess += weight_of(r, row) * (pow(observed(r, row) - mean, 2) - mean);
        squares += weight_of(r, row) * mean * mean;
    }
    return fmax(sqrt(excess / squares), LEAST_DISPERSION);
}

/* How much the error of the coefficients adds to the variance of a new row's residual. */
static double variance_inflation(const regression *r) {
    const double count = (double)r->rows.count;
    return (count + r->inputs + 1) / fmax(count - r->inputs - 1, 1);
}

/* Sigma by maximum likelihood, and then widened for the error of the coefficients. The first step
 * gives a normal's sigma, and any further ones are steps of EM for a Student-t's. */
static double residual_sigma(const regression *r, int steps) {
    const double df = r->network->parameter;
    double variance = 0;

    for (int step = 0; step < steps; step++) {
        double sum = 0;
        for (int64_t row = 0; row < r->rows.count; row++) {
            predict_row(r, r->coefficients, row);
            const double square = pow(observed(r, row) - r->predictors[0], 2);
            sum += weight_of(r, row) * square *
                   (variance > 0 ? (df + 1) / (df + square / variance) : 1);
        }
        variance = sum / r->total;
    }

    return sqrt(variance * variance_inflation(r));
}

static double sigma_or_dispersion(const regression *r) {
    if (r->kind == BNND_TARGET_COUNT)
        return fit_dispersion(r);
    return residual_sigma(r, r->network->likelihood == BNND_STUDENT_T ? SCALE_STEPS : 1);
}

/* `constant` is the constant baseline's sigma, or 0 when that is the one being fitted. */
static double floored_sigma(const regression *r, double constant) {
    if (!is_continuous(r))
        return sigma_or_dispersion(r);
    if (constant == 0)
        return fmax(sigma_or_dispersion(r), BNND_SIGMA_FLOOR);
    if (r->rows.count - r->inputs - 1 < FEWEST_DEGREES_OF_FREEDOM)
        return constant;
    return fmax(sigma_or_dispersion(r), BNND_SIGMA_FLOOR * constant);
}

/* ---- Storing the baselines as networks ---- */

/* Stores `count` outputs' coefficients, as those of the network's outputs from `first` on. */
static void store_outputs(const regression *r, const double *coefficients, int first, int count,
                          float *parameters) {
    const bnnd_layer *layer = &r->network->layers[0];
    for (int output = first; output < first + count; output++, coefficients += 1 + r->inputs) {
        double bias = coefficients[0];
        for (int i = 0; i < r->inputs; i++) {
            const float weight = (float)(coefficients[1 + i] / r->scale[i]);
            parameters[layer->weight + output * layer->inputs + i] = weight;
            bias -= weight * r->center[i];
        }
        parameters[layer->bias + output] = (float)bias;
    }

    const own_loss own = own_loss_start(r->network, r->coefficients + r->outputs * (1 + r->inputs));
    memcpy(parameters + r->network->weights, own.values,
           sizeof *own.values * r->network->own_parameters);
}

static bool needs_maximum_likelihood(const bnnd_network *network) {
    return network->censored || network->zeros || bnnd_likelihoods[network->likelihood].skewed;
}

/* Fits the current target again by maximum likelihood, and stores it. `sigma` is the constant
 * baseline's, or 0 when that is the one being fitted, and becomes this one's. */
static bnnd_status refit_and_store(const regression *r, double *sigma, float *parameters,
                                   bnnd_error *err) {
    const bnnd_network *network = r->network;
    const bool has_sigma = network->sigma_source != BNND_SIGMA_NONE;
    bnnd_linear_model model = {.network = network,
                               .rows = &r->rows,
                               .target = r->target,
                               .inputs = r->inputs,
                               .coefficients = r->coefficients,
                               .sigma = has_sigma ? floored_sigma(r, *sigma) : 1};
    TRY(bnnd_maximize_likelihood(&model, err));
    store_outputs(r, r->coefficients, r->target, 1, parameters);
    store_outputs(r, r->coefficients + 1 + r->inputs,
                  network->targets + r->target * network->extra_outputs, network->extra_outputs,
                  parameters);
    if (!has_sigma)
        return BNND_OK;

    if (*sigma == 0 || r->rows.count - r->inputs - 1 >= FEWEST_DEGREES_OF_FREEDOM)
        *sigma = fmax(model.sigma * sqrt(variance_inflation(r)),
                      BNND_SIGMA_FLOOR * (*sigma ? *sigma : 1));
    parameters[network->weights + r->target] = (float)*sigma;
    return BNND_OK;
}

static bnnd_status fit_targets(regression *r, const bnnd_evidence *evidence, bnnd_baselines *out,
                               bnnd_error *err) {
    standardize(r);
    for (r->target = 0; r->target < r->rows.targets; r->target++) {
        TRY(bnnd_check_stop(evidence, err));
        r->total = 0;
        for (int64_t row = 0; row < r->rows.count; row++)
            r->total += weight_of(r, row);

        double sigma = 0;
        for (int which = 0; which < BNND_BASELINES; which++) {
            float *parameters =
                (float *)bnnd_record_values(bnnd_baseline_draws(out, which).records);
            TRY(fit_locations(r, which == BNND_BASELINE_LINEAR ? r->rows.inputs : 0, err));
            if (needs_maximum_likelihood(r->network)) {
                TRY(refit_and_store(r, &sigma, parameters, err));
                continue;
            }

            store_outputs(r, r->coefficients, r->target * r->outputs, r->outputs, parameters);
            if (r->network->sigma_source == BNND_SIGMA_NONE)
                continue;
            sigma = floored_sigma(r, sigma);
            parameters[r->network->weights + r->target] = (float)sigma;
            if (r->network->extra_outputs || r->network->label_columns)
                TRY(bnnd_fit_noise_shape(r->network, evidence->rows, r->target, parameters, err));
        }
    }
    return BNND_OK;
}

static bnnd_status baseline_network(const bnnd_evidence *evidence, bnnd_network *out,
                                    bnnd_error *err) {
    bnnd_model model = bnnd_model_default();
    model.depth = 0;
    model.activation = evidence->schedule->network.activation;
    model.likelihood = evidence->schedule->network.likelihood;
    model.parameter = evidence->schedule->network.parameter;
    model.zeros = evidence->schedule->network.zeros;
    if (bnnd_likelihoods[model.likelihood].has_sigma)
        model.noise.kind = BNND_NOISE_FLAT;
    return bnnd_model_network(&model, &evidence->encoding->shape, out, err);
}

bnnd_status bnnd_baselines_fit(const bnnd_evidence *evidence, bnnd_baselines *out,
                               bnnd_error *err) {
    const bnnd_rows *rows = evidence->rows;
    out->records = NULL;
    TRY(baseline_network(evidence, &out->network, err));

    regression r = {.network = &out->network,
                    .kind = bnnd_likelihoods[out->network.likelihood].target,
                    .outputs =
                        out->network.outputs / out->network.targets - out->network.extra_outputs};

    const int affordable = MULTIPLY_BUDGET / out->network.weights;
    TRY(bnnd_rows_sample(rows, CLAMP(affordable, FEWEST_ROWS, MOST_ROWS), &r.rows, err));
    zero_ramps(evidence->encoding, &r.rows);

    const size_t inputs = rows->inputs;
    double *block = calloc(2 * inputs + (r.outputs + out->network.extra_outputs) * (inputs + 2) +
                               out->network.own_parameters,
                           sizeof *block);
    out->records = calloc(BNND_BASELINES, bnnd_record_bytes(out->network.dimension));
    if (block) {
        r.center = block;
        r.scale = r.center + inputs;
        r.predictors = r.scale + inputs;
        r.coefficients = r.predictors + r.outputs;
    }

    const bnnd_status status =
        block && out->records ? fit_targets(&r, evidence, out, err) : FAIL_MEMORY(err);
    free(block);
    bnnd_rows_free(&r.rows);
    return status;
}
