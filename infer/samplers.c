/* The table of samplers, and the settings that a plan gives each. */
#include "infer/samplers.h"

#include "bnnd/draws.h"
#include "infer/recipe.h"

extern const bnnd_kernel bnnd_kernel_adam, bnnd_kernel_svi, bnnd_kernel_nuts, bnnd_kernel_hmc,
    bnnd_kernel_mclmc, bnnd_kernel_sghmc, bnnd_kernel_keep;

static long svi_vectors(const sampler_settings *s) {
    return SVI_VECTORS(s->rank, s->stride);
}
static long nuts_vectors(const sampler_settings *s) {
    return NUTS_VECTORS(s->max_tree_depth);
}

const char *const bnnd_method_names[BNND_METHODS] = {
    [BNND_METHOD_AUTO] = "auto",  [BNND_METHOD_SVI] = "svi",     [BNND_METHOD_NUTS] = "nuts",
    [BNND_METHOD_HMC] = "hmc",    [BNND_METHOD_MCLMC] = "mclmc", [BNND_METHOD_SGHMC] = "sghmc",
    [BNND_METHOD_PRIOR] = "prior"};

enum {
    MARKOV = TAKES_WARMUP | TAKES_CHAINS | TAKES_THIN,
    METRIC = TAKES_METRIC | TAKES_RANK,
    OPTIMIZER = TAKES_STEPS | TAKES_LEARNING_RATE | TAKES_BATCH_SIZE,
};

// clang-format off
const sampler samplers[BNND_METHODS] = {
    [SAMPLER_ADAM] = {&bnnd_kernel_adam, .vectors = ADAM_VECTORS},
    [BNND_METHOD_SVI] = {&bnnd_kernel_svi, OPTIMIZER | TAKES_PARTICLES | TAKES_GUIDE | TAKES_RANK,
        .more_vectors = svi_vectors},
    [BNND_METHOD_NUTS] = {&bnnd_kernel_nuts,
        MARKOV | METRIC | TAKES_TARGET_ACCEPT | TAKES_MAX_TREE_DEPTH,
        .more_vectors = nuts_vectors, .has_metric = true, .is_exact = true},
    [BNND_METHOD_HMC] = {&bnnd_kernel_hmc,
        MARKOV | METRIC | TAKES_TARGET_ACCEPT | TAKES_LEAPFROG_STEPS,
        HMC_VECTORS, .has_metric = true, .is_exact = true},
    [BNND_METHOD_MCLMC] = {&bnnd_kernel_mclmc, MARKOV | METRIC | TAKES_ENERGY_VARIANCE,
        MCLMC_VECTORS, .has_metric = true},
    [BNND_METHOD_SGHMC] = {&bnnd_kernel_sghmc, MARKOV | TAKES_BATCH_SIZE, SGHMC_VECTORS},
    [BNND_METHOD_PRIOR] = {&bnnd_kernel_keep, TAKES_CHAINS, .draws_prior = true},
};
// clang-format on

sampler_settings stage_settings(const bnnd_plan *plan, int stage) {
    const bnnd_stage *own = &plan->stages[stage];
    const bnnd_options *options = &plan->request.options;
    sampler_settings s = {
        .dimension = plan->network.dimension,
        .stride = bnnd_density_stride(&plan->network),
        .record_floats = (int)(bnnd_record_bytes(plan->network.dimension) / sizeof(float)),
        .iterations = own->iterations,
        .draws = own->yields == BNND_YIELDS_DRAWS ? plan->request.draws : 0,
        .metric = options->metric,
        .max_tree_depth = options->max_tree_depth ? options->max_tree_depth : USUAL_TREE_DEPTH,
        .leapfrog_steps = options->leapfrog_steps,
        .particles = options->particles,
        .rank = options->rank,
        .stops_itself = own->stops_itself,
        .target_accept =
            (float)(options->target_accept ? options->target_accept : USUAL_TARGET_ACCEPT),
        .energy_variance = (float)options->energy_variance,
        .learning_rate = own->learning_rate,
        .batch_share = options->batch_size ? (float)options->batch_size / (float)plan->rows : 1,
    };
    const sampler *row = &samplers[own->sampler];
    const long vectors = row->vectors + (row->more_vectors ? row->more_vectors(&s) : 0) +
                         (row->has_metric ? METRIC_VECTORS(s.metric, s.dimension, s.rank) : 0);
    s.work_floats = SCALAR_FLOATS + vectors * s.stride;
    return s;
}
