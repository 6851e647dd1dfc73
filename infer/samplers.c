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

const sampler samplers[SAMPLERS] = {
    [SAMPLER_ADAM] = {&bnnd_kernel_adam, ADAM_VECTORS},
    [SAMPLER_SVI] = {&bnnd_kernel_svi, .more_vectors = svi_vectors},
    [SAMPLER_NUTS] = {&bnnd_kernel_nuts, .more_vectors = nuts_vectors, .has_metric = true},
    [SAMPLER_HMC] = {&bnnd_kernel_hmc, HMC_VECTORS, .has_metric = true},
    [SAMPLER_MCLMC] = {&bnnd_kernel_mclmc, MCLMC_VECTORS, .has_metric = true},
    [SAMPLER_SGHMC] = {&bnnd_kernel_sghmc, SGHMC_VECTORS},
    [SAMPLER_PRIOR] = {&bnnd_kernel_keep, .draws_prior = true},
};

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
