/* A model as its user defines it, and the network that it becomes once the table is known. */
#ifndef BNND_MODEL_H
#define BNND_MODEL_H

#include "bnnd/error.h"
#include "bnnd/graph.h"
#include "bnnd/kinds.h"
#include "bnnd/network.h"
#include "bnnd/table.h"

#include <stdbool.h>
#include <stddef.h>

enum { BNND_AUTO = -1 };

/* The kind of target that a likelihood needs. */
typedef enum {
    BNND_TARGET_REAL,
    BNND_TARGET_POSITIVE, /* encoded by its logarithm */
    BNND_TARGET_COUNT,    /* never scaled */
    BNND_TARGET_CLASS,    /* encoded by its index */
    /* A number with a few recurring values. A categorical or ordinal likelihood has them as
       classes. */
    BNND_TARGET_DISCRETE,
} bnnd_target_kind;
enum { BNND_TARGET_KINDS = BNND_TARGET_DISCRETE + 1 };

typedef struct {
    const char *name;
    bnnd_target_kind target;
    bool has_sigma;
    bool takes_zeros; /* a share of exact zeros may be learned beside it */
    bool skewed; /* its location is not the encoded target's mean, so least squares misses it */
    bool never_scaled; /* scaling the encoded target would change the family, so it is only centred
                        */
    /* For a mixture, the network outputs that each component after the first adds; otherwise 0.
     * A mixture's `parameter` is its number of components. */
    int component_outputs;
    /* Per target; interval labels let it respect a floor, a cap or a grid. */
    int label_columns;
    bool ordered; /* its classes have an order, which the model's `levels` may give */
    /* The parameters that it learns, if any: `per_class` times the classes, and `plus` more. */
    struct {
        const char *name;
        int per_class, plus;
    } own;
} bnnd_likelihood_info;

/* A likelihood's own setting. `name` is NULL if it has none. */
typedef struct {
    const char *name, *help;
    double default_value, min, max;
    bool whole; /* it must be an integer */
} bnnd_likelihood_parameter;

/* The names that users write, by enum value; NULL where there is none. */
extern const bnnd_likelihood_info bnnd_likelihoods[BNND_LIKELIHOODS];
extern const bnnd_likelihood_parameter bnnd_likelihood_parameters[BNND_LIKELIHOODS];
extern const char *const bnnd_activation_names[BNND_ACTIVATIONS];
extern const char *const bnnd_prior_names[BNND_PRIOR_KINDS];
extern const char *const bnnd_noise_names[BNND_NOISE_KINDS];
extern const char *const bnnd_solver_names[BNND_SOLVERS];
extern const char *const bnnd_interpolation_names[BNND_INTERPOLATIONS];

static inline bool bnnd_is_continuous(int likelihood) {
    const bnnd_target_kind kind = bnnd_likelihoods[likelihood].target;
    return kind == BNND_TARGET_REAL || kind == BNND_TARGET_POSITIVE;
}

typedef struct {
    bnnd_prior_kind kind;
    double df;
    bnnd_values loc, scale;
} bnnd_prior;

typedef struct {
    bnnd_noise_kind kind;
    double low, high; /* of a uniform */
    double scale;     /* of a half-normal or half-Cauchy */
} bnnd_noise;

/* The settings that make a model a neural ODE. They are all 0 in any other model. */
typedef struct {
    int substeps; /* solver steps from one row to the next; at least 1 */
    int solver, interpolation;
    /* See bnnd_dynamics. They are all 0 if the steps are fixed. */
    double abstol, reltol;
    int max_steps;
    int latent_states;
    int known_states; /* entries of `initial_state`; 0 if it is inferred */
    /* The targets' entries are in the user's units. */
    double initial_state[BNND_MAX_STATES];
} bnnd_dynamics_settings;

typedef struct {
    int depth; /* hidden layers, or BNND_AUTO */
    int hidden[BNND_MAX_LAYERS - 1];
    int activation; /* or BNND_AUTO */
    bool bias;
    int likelihood;     /* or BNND_AUTO */
    double parameter;   /* the value of its bnnd_likelihood_parameter */
    bool zeros;         /* a share of exact zeros is learned beside the likelihood */
    bnnd_levels levels; /* an ordered likelihood's classes, lowest first; or none */
    bnnd_prior prior;
    /* These override `prior` for one layer, by its number in bnnd/graph.h. */
    bnnd_prior weight_priors[BNND_MAX_LAYERS], bias_priors[BNND_MAX_LAYERS];
    bnnd_noise noise;
    bool standardize;
    bnnd_dynamics_settings dynamics;
    bnnd_graph *graph; /* or NULL. If it has layers, `depth` and `activation` stay BNND_AUTO. */
} bnnd_model;

static inline bool bnnd_has_layers(const bnnd_model *model) {
    return model->graph && model->graph->has_layers;
}

/* Checks all that can be checked of a graph without a table. It must not change afterwards. */
bnnd_status bnnd_graph_check(bnnd_graph *graph, bnnd_error *err);

static inline bool bnnd_is_ode(const bnnd_model *model) {
    return model->dynamics.substeps > 0;
}

/* The prior of a constant sigma whose `noise` was "auto": wide enough for data of any scale. */
#define BNND_DEFAULT_NOISE ((bnnd_noise){.kind = BNND_NOISE_HALF_CAUCHY, .scale = 1})

/* The model that the empty JSON object `{}` defines. */
bnnd_model bnnd_model_default(void);
bnnd_status bnnd_model_copy(const bnnd_model *model, bnnd_model *out, bnnd_error *err);
void bnnd_model_free(bnnd_model *model); /* frees its arrays, not the struct */

/* Whether the model equals the default, even if its fields were given explicitly. */
bool bnnd_model_is_default(const bnnd_model *model);

/* Checks all that can be checked without a table. An error names its field, such as
 * "prior.scale". */
bnnd_status bnnd_model_check(const bnnd_model *model, bnnd_error *err);

/* What a network needs to know of an encoded table. */
typedef struct {
    int inputs, targets;
    bnnd_target_kind target_kind;
    int classes;        /* the most classes, or discrete values, that a target has; otherwise 0 */
    bool keeps_support; /* the targets have interval labels, for a likelihood that reads them */
    bool zeros;         /* the likelihood has a share of exact zeros beside it */
    bool never_scaled;  /* the targets are centred, but not scaled */
    bool censored;      /* a column says which targets are only bounds */
    bool left_censored; /* some of the training rows' are upper bounds */
    /* The upper bound of an input-dependent sigma, in encoded units; 0 for none. */
    double noise_ceiling;
    /* The bound on a mixture component's distance from the first, in encoded units; 0 for none. */
    double farthest_shift;
    bool has_offset;
    bool looks_simple; /* see bnnd_looks_simple; set only while a model is chosen */
    int series;        /* time series in a neural ODE's table; otherwise 0 */

    bnnd_embedded embedded[BNND_MAX_EMBEDDINGS]; /* in the order of the model's `embeddings` */
} bnnd_data_shape;

/* Lays out the parameters of a model that has no "auto" fields left, and checks the shapes of
 * its priors' arrays against the layers. */
bnnd_status bnnd_model_network(const bnnd_model *model, const bnnd_data_shape *shape,
                               bnnd_network *out, bnnd_error *err);

/* A named view into the flat parameters. */
typedef struct {
    char name[sizeof(bnnd_name)]; /* such as "layer0.weight", "initial_state" or "sigma" */
    int offset, count;
    int rank, shape[BNND_PARAMETER_RANK];
} bnnd_parameter;

enum { BNND_PARAMETER_VIEWS = 2 * BNND_MAX_LAYERS + 2 };

/* Fills `views` in the order of the flat block, and returns how many there are. */
int bnnd_network_parameters(const bnnd_network *network,
                            bnnd_parameter views[BNND_PARAMETER_VIEWS]);

#endif
