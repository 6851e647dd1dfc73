/* Keeps a stage inside its part of a job's `max_seconds`, by shortening it as it runs. */
#include "infer/budget.h"

#include "bnnd/util.h"
#include "infer/samplers.h"

/* The rest of a budget is for gathering and assessing the fit. */
static const double STAGES_SHARE = 0.85;
/* When time is short, a good start is worth more than its usual small share. */
static const double LEAST_WARM_START_SHARE = 0.25;
enum { LEAST_DRAWS = 4 };

budget budget_for(const bnnd_run_spec *spec, int slowest) {
    const bnnd_plan *plan = spec->plan;
    const bnnd_stage *stage = &plan->stages[spec->stage];
    const bool keeps = stage->yields == BNND_YIELDS_DRAWS;
    budget b = {
        .planned = stage->iterations,
        .least = MIN(stage->iterations, keeps ? LEAST_DRAWS : 1),
        .paced = !keeps || stage->iterations > plan->request.draws,
        .first = slowest,
    };
    if (plan->request.max_seconds <= 0) return b;

    double to_come = 0;
    for (int s = spec->stage; s < plan->stage_count; s++) to_come += plan->stages[s].share;
    const double share =
        MAX(stage->share / to_come, stage->sampler == SAMPLER_ADAM ? LEAST_WARM_START_SHARE : 0);
    b.seconds = MAX(share * (STAGES_SHARE * plan->request.max_seconds - spec->spent_seconds), 1e-9);
    return b;
}

int budget_iterations(const budget *b, int slowest, double seconds) {
    if (b->seconds == 0) return b->planned;
    if (seconds >= b->seconds) return CLAMP(slowest, b->least, b->planned);
    /* The first slices are slow with loading, and would cut too much. */
    if (!b->paced || slowest == b->first || seconds < 0.1 * b->seconds) return b->planned;
    const double affordable = b->first + (slowest - b->first) * b->seconds / seconds;
    return (int)CLAMP(affordable, (double)b->least, (double)b->planned);
}
