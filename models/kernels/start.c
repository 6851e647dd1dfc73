/* A random starting point: near the prior's centre, and never wider than 1 / sqrt(fan-in), so that
 * a deep network's outputs start at a sane size whatever the prior. Sigma starts at position 0. */
#include "models/kernels/priors.h"
#include "models/kernels/problem.h"

DEVICE void start_parameter(GLOBAL const prior_table *prior, prior_entry entry,
                            random_source source, float widest, GLOBAL float *position, int offset,
                            int count) {
    GLOBAL const float *floats = prior_floats(prior);
    for (int i = THREAD; i < count; i += THREADS) {
        const float scale = at_most(floats[entry.scale + i * entry.scale_step], widest);
        position[offset + i] = floats[entry.loc + i * entry.loc_step] +
                               scale * normal_from(random_at(source, offset + i).a);
    }
}

KERNEL(start, GLOBAL const problem_info *problem, GLOBAL const prior_table *prior,
       GLOBAL const bnnd_point *points, GLOBAL float *positions) {
    if (points[SLOT].idle) return;
    GLOBAL const bnnd_network *network = &problem->network;
    GLOBAL float *position = positions + (long)SLOT * problem->stride;
    const random_source source = random_source_at(points + SLOT, FOR_START);
    for (int l = 0; l < network->layer_count; l++) {
        const bnnd_layer layer = network->layers[l];
        const float widest = 1.0f / sqrtf((float)layer.inputs);
        /* Noise outputs stay at 0, so that the noise starts the same for every row. */
        const int noisy =
            l + 1 == network->layer_count && network->sigma_source == BNND_SIGMA_OUTPUT;
        const int units = noisy ? network->targets : layer.outputs;
        start_parameter(prior, prior->weights[l], source, widest, position, layer.weight,
                        units * layer.inputs);
        if (layer.bias >= 0)
            start_parameter(prior, prior->biases[l], source, widest, position, layer.bias, units);
    }
}
