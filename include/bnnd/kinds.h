/* The kinds of prior, noise, objective and metric. Kernels include this file, so it holds only
 * enums. */
#ifndef BNND_KINDS_H
#define BNND_KINDS_H

typedef enum {
    BNND_PRIOR_UNSET, /* an override that is not given */
    BNND_PRIOR_AUTO,
    BNND_PRIOR_NORMAL,
    BNND_PRIOR_LAPLACE,
    BNND_PRIOR_STUDENT_T,
    BNND_PRIOR_FLAT,
    BNND_PRIOR_KINDS
} bnnd_prior_kind;

typedef enum {
    BNND_NOISE_AUTO, /* stays so in a resolved model whose likelihood has no sigma */
    BNND_NOISE_INPUT_DEPENDENT,
    BNND_NOISE_UNIFORM,
    BNND_NOISE_HALF_NORMAL,
    BNND_NOISE_HALF_CAUCHY,
    BNND_NOISE_FLAT,
    BNND_NOISE_KINDS
} bnnd_noise_kind;

typedef enum {
    BNND_POSTERIOR, /* over unconstrained parameters, with the Jacobian */
    BNND_LOG_JOINT, /* over the parameters as users see them */
    BNND_ROUGH_FIT, /* for a warm start: fits the locations; the residuals set the noise */
} bnnd_objective;

typedef enum {
    BNND_METRIC_UNSET,
    BNND_METRIC_DIAGONAL,
    BNND_METRIC_DENSE,
    BNND_METRIC_UNIT,
    BNND_METRIC_LOW_RANK,
    BNND_METRICS
} bnnd_metric;

#endif
