/* What a finished fit is judged on: its rows and draws, and its scores on held-out rows. */
#ifndef BNND_EVIDENCE_H
#define BNND_EVIDENCE_H

#include "bnnd/draws.h"
#include "bnnd/folds.h"
#include "bnnd/schedule.h"
#include "bnnd/scores.h"

/* Limits on an assessment's time. A zeroed one sets none. */
typedef struct {
    /* On the clock of bnnd_seconds. To end by then, fewer held-out rows are scored, and the
     * features' importance is left out. */
    double deadline;
    /* Asked between the steps. Once it is true the assessment is given up. May be NULL. */
    bool (*must_stop)(const void *context);
    const void *context;
} bnnd_time_limits;

typedef struct {
    const bnnd_schedule *schedule;
    const bnnd_encoding *encoding;
    const bnnd_rows *rows; /* all the rows that the main fit was trained on */
    const bnnd_table *table;
    bnnd_draws draws;
    /* The job stopped before it had all of its draws. */
    bool partial;
    /* From preparing the rows, or NULL. Some of them affect the verdict. */
    const bnnd_notes *warnings;
    const bnnd_folds *folds;      /* NULL or empty for a fit that is not validated */
    const bnnd_draws *fold_draws; /* [folds->count]; if one has no draws, nothing is validated */
    bnnd_time_limits limits;
} bnnd_evidence;

#define BNND_STOPPED "stopped" /* the code of the error below */

static inline bnnd_status bnnd_check_stop(const bnnd_evidence *evidence, bnnd_error *err) {
    const bnnd_time_limits *limits = &evidence->limits;
    if (!limits->must_stop || !limits->must_stop(limits->context))
        return BNND_OK;
    return FAIL(err, BNND_CONFLICT, BNND_STOPPED, "The assessment was stopped.");
}

/* One held-out row's prediction of one target, in the user's units. Files store it as it is. */
typedef struct {
    int64_t row;     /* its index in the table */
    double observed; /* a class is its index; NaN where it is censored */
    double log_density;
    union {
        struct {
            double mean, sd, pit;
            double lower, upper; /* at BNND_HELDOUT_LEVEL */
        };
        struct {
            double label, confidence; /* the likeliest class, and its probability */
        };
    };
} bnnd_heldout;

#define BNND_HELDOUT_LEVEL 0.9

/* A mean difference over rows, such as the fit's log density minus a baseline's. */
typedef struct {
    double mean, standard_error;
} bnnd_gain;

/* One target's scores beside those of the baselines, on the same rows. */
typedef struct {
    bnnd_scores fit, constant, linear;
    bnnd_gain over_constant, over_linear;           /* in log density */
    bnnd_gain crps_over_constant, crps_over_linear; /* as shares of the baseline's CRPS */
    /* The widest 90% interval of a numeric target, from the fit and from either baseline. A
     * prediction's sd counts too, as the interval that a normal with that sd would have. */
    double widest, widest_of_baselines;
    double observed_range; /* the largest observed value minus the smallest */
    /* The share of the 90% intervals that reach well beyond the target's floor or cap. */
    double impossible_share;
    /* Fewer than the rows, if their weights differ or their errors are autocorrelated. */
    double effective_rows;
    double persistence; /* the lag-1 autocorrelation of the errors in time, or 0 */
    double movement;    /* the variance of the predictions, as a share of that of the target */
} bnnd_comparison;

typedef struct {
    int64_t rows;                 /* that were scored; 0 for a fit that is not validated */
    bnnd_comparison *comparisons; /* [target] */
    bnnd_comparison *latest;      /* [target]: on the latest rows; NULL if they were not held out */
    /* [feature]: when that feature is shuffled, `relevance` is the fall in a row's log density, and
     * `importance` is the rise in the RMSE or log loss. Both are NaN if time ran out. */
    double *relevance, *importance;
    bool has_fewer_rows, lacks_importance; /* for lack of time */
    bnnd_heldout *heldout;                 /* [target][row] */
    double *nonconformity; /* [target][row], each target's sorted in ascending order */
} bnnd_validation;

#endif
