/* Climbs the density with Adam, to start a sampler near the posterior. */
#include "infer/kernels/adam.h"

KERNEL(adam, SAMPLER_BUFFERS) {
    if (points[SLOT].idle) return;
    chain c = THIS_CHAIN;
    if (c.head.started || try_start(&c)) {
        adam_step(&c, scheduled_rate(&c), c.position, c.gradient, vector_of(&c, 0),
                  c.settings.stride, c.n);
        count_iteration(&c, c.point.row_log_likelihood);
    }
    close_chain(&c);
}
