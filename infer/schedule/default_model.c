/* The model that bnnd chooses for a user. It follows from the table's shape alone. */
#include "bnnd/schedule.h"

#include "bnnd/util.h"
#include "infer/schedule/defaults.h"

#include <math.h>

enum {
    WIDER_ROWS = 3000,       /* from here on, hidden layers are wider */
    DEEP_SVI_ROWS = 1000,    /* from here on, SVI gets a deep network */
    VARYING_NOISE_ROWS = 50, /* from here on, the noise may depend on the inputs */
    SMOOTH_WIDTH = 24,
};

/* The smooth model's prior sd of each layer's weights, times the root of its inputs. The last is
 * wide, so that the function can rise well above the few values that were seen. A target that looks
 * simple has no need of that, and gets one gain for the layers after the first. */
static const double SMOOTH_GAINS[] = {1.5, 2, 6}, SIMPLE_GAIN = 3;
/* The scale of its noise's half-Cauchy prior, in sds of the target. That leans towards exact
 * values, and its tail still lets a few noisy rows show their noise. */
static const double SMOOTH_NOISE = 0.03;

/* The outputs of a network that brings its own last layer, or 0. */
static int own_outputs(const bnnd_model *model) {
    return model->graph ? model->graph->own_outputs : 0;
}

static int likelihood_for(const bnnd_model *model, const bnnd_data_shape *shape) {
    switch (shape->target_kind) {
    case BNND_TARGET_CLASS:
        return shape->classes == 2 && own_outputs(model) != 2 * shape->targets ? BNND_BERNOULLI
                                                                               : BNND_CATEGORICAL;
    case BNND_TARGET_DISCRETE:
        return BNND_CATEGORICAL;
    case BNND_TARGET_COUNT:
        return BNND_NEGATIVE_BINOMIAL;
    case BNND_TARGET_POSITIVE:
        /* Lower bounds alone are usually times to an event; upper ones, limits of detection. */
        return shape->censored && !shape->left_censored ? BNND_WEIBULL : BNND_LOGNORMAL;
    default:
        return shape->keeps_support ? BNND_MIXTURE : BNND_NORMAL;
    }
}

/* Whether it is an ordinary network with hidden layers, whose user left either the layers or the
 * method to bnnd. */
static bool is_flexible(const bnnd_model *model, bnnd_method method) {
    const bool chosen_freely =
        method == BNND_METHOD_AUTO ||
        (model->depth == BNND_AUTO && !bnnd_has_layers(model) && method != BNND_METHOD_SVI);
    return chosen_freely && model->depth != 0 && !bnnd_is_ode(model) && !own_outputs(model);
}

bool bnnd_adapts_likelihood(const bnnd_model *model, bnnd_method method) {
    const bnnd_noise_kind noise = model->noise.kind;
    return is_flexible(model, method) &&
           (noise == BNND_NOISE_AUTO || noise == BNND_NOISE_INPUT_DEPENDENT);
}

/* Each time step evaluates the network several times in sequence, so the default one is small. */
static void resolve_ode(bnnd_model *model, const bnnd_data_shape *shape) {
    if (model->depth == BNND_AUTO) {
        model->depth = 1;
        model->hidden[0] = CLAMP(8 * (shape->targets + model->dynamics.latent_states), 16, 48);
    }

    if (model->activation == BNND_AUTO)
        model->activation = BNND_TANH;
    if (model->likelihood == BNND_AUTO)
        model->likelihood = BNND_NORMAL;
    if (model->noise.kind == BNND_NOISE_AUTO)
        model->noise = BNND_DEFAULT_NOISE;
}

/* Where rows are all censored or all 0, nothing would hold an input-dependent sigma down. And under
 * a negative binomial or a gamma, a large sigma leaves the mean almost free to grow. */
static bool noise_may_vary(const bnnd_model *model, const bnnd_data_shape *shape) {
    return !shape->censored && !model->zeros && model->likelihood != BNND_NEGATIVE_BINOMIAL &&
           model->likelihood != BNND_GAMMA;
}

static void resolve_hidden(bnnd_model *model, int64_t rows, bnnd_method method) {
    /* On few rows the ELBO prefers to switch a deep network off. */
    if (model->depth == BNND_AUTO && method == BNND_METHOD_SVI && rows < DEEP_SVI_ROWS) {
        model->depth = 1;
        model->hidden[0] = 16;
    }

    if (model->depth == BNND_AUTO) {
        model->depth = 3;
        for (int l = 0; l < model->depth; l++)
            model->hidden[l] = rows < WIDER_ROWS ? 24 : 32;
    }

    if (model->activation == BNND_AUTO)
        model->activation = BNND_RELU;
}

bool gets_smooth_model(const bnnd_model *model, const bnnd_data_shape *shape, int64_t rows,
                       bnnd_method method) {
    return method == BNND_METHOD_AUTO && bnnd_model_is_default(model) && rows <= SMOOTH_ROWS &&
           shape->inputs <= SMOOTH_INPUTS && shape->target_kind == BNND_TARGET_REAL &&
           !shape->censored;
}

/* Priors that learn their scales switch the network off on so few rows, and take all for noise.
 * This one is fixed, and acts much as a Gaussian process with a smooth kernel. Only where the
 * target looks simple does the first layer learn its scales, to drop what it does not need. */
static void make_smooth(bnnd_model *model, const bnnd_data_shape *shape) {
    model->depth = COUNT_OF(SMOOTH_GAINS) - 1;
    model->activation = BNND_TANH;
    model->likelihood = BNND_MIXTURE;
    model->parameter = 1;
    model->noise = (bnnd_noise){.kind = BNND_NOISE_HALF_CAUCHY, .scale = SMOOTH_NOISE};
    model->prior = (bnnd_prior){.kind = BNND_PRIOR_NORMAL, .scale.scalar = 1};

    for (int l = 0; l <= model->depth; l++) {
        if (l < model->depth)
            model->hidden[l] = SMOOTH_WIDTH;
        const double gain = shape->looks_simple ? SIMPLE_GAIN : SMOOTH_GAINS[l];
        const double sd = gain / sqrt(l ? SMOOTH_WIDTH : shape->inputs);
        model->weight_priors[l] =
            (bnnd_prior){.kind = BNND_PRIOR_NORMAL, .scale.scalar = round(100 * sd) / 100};
    }
    if (shape->looks_simple)
        model->weight_priors[0] = (bnnd_prior){.kind = BNND_PRIOR_AUTO, .scale.scalar = 1};
}

void bnnd_resolve_model(bnnd_model *model, const bnnd_data_shape *shape, int64_t rows,
                        bnnd_method method) {
    if (bnnd_is_ode(model))
        resolve_ode(model, shape);
    if (gets_smooth_model(model, shape, rows, method))
        make_smooth(model, shape);

    const bool flexible = is_flexible(model, method);
    if (!bnnd_has_layers(model))
        resolve_hidden(model, rows, method);

    if (model->likelihood == BNND_AUTO) {
        model->likelihood = likelihood_for(model, shape);
        if (model->likelihood == BNND_MIXTURE)
            model->parameter = rows < VARYING_NOISE_ROWS
                                   ? 1
                                   : bnnd_likelihood_parameters[BNND_MIXTURE].default_value;
    }

    if (model->noise.kind == BNND_NOISE_AUTO && bnnd_likelihoods[model->likelihood].has_sigma) {
        const bool varies = own_outputs(model)
                                ? own_outputs(model) == (2 + model->zeros) * shape->targets
                                : flexible && model->bias && rows >= VARYING_NOISE_ROWS &&
                                      noise_may_vary(model, shape);
        model->noise =
            varies ? (bnnd_noise){.kind = BNND_NOISE_INPUT_DEPENDENT} : BNND_DEFAULT_NOISE;
    }
}

/* ---- Which fields were left to bnnd ---- */

const char *const bnnd_choice_names[BNND_CHOICES] = {"method",     "hidden", "activation",
                                                     "likelihood", "noise",  "prior"};

int bnnd_automatic_choices(const bnnd_model *model, bnnd_method method) {
    return (method == BNND_METHOD_AUTO) << BNND_CHOICE_METHOD |
           (model->depth == BNND_AUTO) << BNND_CHOICE_HIDDEN |
           (model->activation == BNND_AUTO) << BNND_CHOICE_ACTIVATION |
           (model->likelihood == BNND_AUTO) << BNND_CHOICE_LIKELIHOOD |
           (model->noise.kind == BNND_NOISE_AUTO) << BNND_CHOICE_NOISE |
           bnnd_model_is_default(model) << BNND_CHOICE_PRIOR;
}

/* Only the default model has its prior chosen. */
void bnnd_unresolve_model(bnnd_model *model, int choices) {
    const bnnd_model automatic = bnnd_model_default();
    if (choices >> BNND_CHOICE_PRIOR & 1) {
        bnnd_model_free(model);
        *model = automatic;
    }
    if (choices >> BNND_CHOICE_HIDDEN & 1)
        model->depth = BNND_AUTO;
    if (choices >> BNND_CHOICE_ACTIVATION & 1)
        model->activation = BNND_AUTO;
    if (choices >> BNND_CHOICE_NOISE & 1)
        model->noise = automatic.noise;
    if (choices >> BNND_CHOICE_LIKELIHOOD & 1) {
        model->likelihood = BNND_AUTO;
        model->parameter = automatic.parameter;
    }
}
