/* The defaults of the methods. docs/methods.md gives the reasons. */
#ifndef BNND_INFER_SCHEDULE_DEFAULTS_H
#define BNND_INFER_SCHEDULE_DEFAULTS_H

#include "bnnd/schedule.h"
#include "infer/samplers/samplers.h"

/* Whether the default model is the small, smooth one, which takes up to so many rows and inputs. */
enum { SMOOTH_ROWS = 60, SMOOTH_INPUTS = 16 };
bool gets_smooth_model(const bnnd_model *model, const bnnd_data_shape *shape, int64_t rows,
                       bnnd_method method);

/* What method "auto" stands for, once the schedule has its network. */
bnnd_method default_method(const bnnd_schedule *schedule);

/* Fills in whatever the schedule's request leaves open for its method. */
void fill_in_defaults(bnnd_schedule *schedule);

/* The thinning of each round of a schedule that settles. */
enum { SETTLING_ROUNDS = 3 };
int round_thinning(const bnnd_schedule *schedule, int round);

enum { WARM_PULLS = 3 };

/* What runs before the sampler, in this order: Adam on a rough fit (BNND_ROUGH_FIT), Adam on the
 * posterior itself, and NUTS. A count of 0 skips that stage. */
typedef struct {
    int rough_steps, posterior_steps, nuts_iterations;
    float rough_rate, posterior_rate;
    int rough_batch_rows; /* 0 for those of the sampler */
    /* A neural ODE first gets a rough fit of `pulled_steps` under each of these pulls towards the
     * data (see bnnd_density_spec). */
    float pulls[WARM_PULLS];
    int pulled_steps;
} warm_start;

warm_start default_warm_start(const bnnd_schedule *schedule);

#endif
