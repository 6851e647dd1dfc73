/* The table of samplers. A sampler is one kernel in kernels/ and one row in samplers.c. */
#ifndef BNND_INFER_SAMPLERS_H
#define BNND_INFER_SAMPLERS_H

#include "bnnd/plan.h"
#include "infer/kernels/layout.h"

enum {
    SAMPLER_ADAM,
    SAMPLER_SVI,
    SAMPLER_NUTS,
    SAMPLER_HMC,
    SAMPLER_MCLMC,
    SAMPLER_SGHMC,
    SAMPLER_PRIOR,
    SAMPLERS
};

typedef struct {
    const bnnd_kernel *kernel;
    int vectors;
    bool has_metric;
    bool draws_prior; /* each step starts with a draw from the prior */
    long (*more_vectors)(const sampler_settings *settings); /* may be NULL */
} sampler;

extern const sampler samplers[SAMPLERS];

/* What a stage's kernel is told, apart from the size of the run. */
sampler_settings stage_settings(const bnnd_plan *plan, int stage);

#endif
