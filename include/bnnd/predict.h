/* From posterior draws to predictions, on a device and in the user's units.
 *
 * A row's predictive distribution is the equal mixture of the likelihood over the draws. Its answer
 * depends, bit for bit, on no other row. A number that does not exist, such as the sd of a
 * Student-t with df <= 2 or the density of an unknown target, is NaN or infinite. */
#ifndef BNND_PREDICT_H
#define BNND_PREDICT_H

#include "bnnd/device.h"
#include "bnnd/draws.h"
#include "bnnd/encoding.h"

#include <math.h>

/* ---- Draws on a device ---- */

typedef struct {
    const bnnd_network *network;
    const bnnd_target *targets; /* [network->targets] */
    const bnnd_draws *draws;
    /* Use about this many draws in all, equally many from each chain. 0 uses every draw. */
    int thin_to;
    /* With an encoding, a prediction is widened for a category's level that the fit never saw and
     * for inputs far from the training rows. NULL turns that off. */
    const bnnd_encoding *encoding;
} bnnd_predictor_spec;

/* A fit's draws on a device, ready to predict. Like its stream, it belongs to one thread at a time.
 * It keeps no pointer into its spec. */
typedef struct bnnd_predictor bnnd_predictor;

bnnd_status bnnd_predictor_open(bnnd_stream *stream, const bnnd_predictor_spec *spec,
                                bnnd_predictor **out, bnnd_error *err);

/* Another predictor over the same device memory, for another stream of that device. `original` may
 * be in use meanwhile, and the two may be closed in any order. */
bnnd_status bnnd_predictor_share(const bnnd_predictor *original, bnnd_stream *stream,
                                 bnnd_predictor **out, bnnd_error *err);

/* An estimate of the most device memory that a predictor with this spec would take. */
size_t bnnd_predictor_estimate_bytes(bnnd_device *device, const bnnd_predictor_spec *spec);
/* The device memory that it holds, which grows with the first large query. */
size_t bnnd_predictor_bytes(const bnnd_predictor *predictor);
/* The number of draws that it holds, over all chains. */
int bnnd_predictor_draws(const bnnd_predictor *predictor);
void bnnd_predictor_close(bnnd_predictor *predictor);

/* ---- Predictions ---- */

/* Called between chunks of rows, unless `is_abandoned` is NULL. If it returns true, the work stops
 * with BNND_CONFLICT. */
typedef struct {
    bool (*is_abandoned)(void *context);
    void *context;
} bnnd_watch;

/* What to compute, in addition to the log density and the moments or class probabilities, which are
 * always given. Intervals, quantiles and `pit` are for numeric targets. `crps` is for those and
 * for ordered classes, and is NaN for other classes. */
typedef struct {
    const double *levels; /* of central intervals */
    int level_count;
    const double *quantiles;
    int quantile_count;
    int samples; /* from the posterior predictive, for each row */
    /* A sample's noise is a function of the seed and the row's own values; equal rows still get
     * independent noise. When a table is predicted in pieces, give each a different `piece`. */
    uint64_t seed, piece;
    bool calibration; /* also compute `pit` and `nonconformity` */
    bool crps;
    /* From bnnd_conformal_margin, or NULL. For numbers it is [target], and makes the first interval
     * conformal. For classes it is [target][class], and adds `plausible`. */
    const double *margins;
    /* For two classes: if above 0, `label` is the second where its probability is at least this. */
    double threshold;
    bool probability_intervals; /* for classes, at the first of `levels` */
    /* The numeric features along which to find slopes, and the encoding of the rows, which must
     * have their `values`. The slope along a feature that the encoding lacks is 0. */
    bnnd_names gradient;
    const bnnd_encoding *encoding;
    bnnd_watch watch;
} bnnd_predict_query;

/* Arrays are [row] unless marked, and NULL where they do not apply or were not asked for. */
typedef struct {
    int classes; /* 0 for a numeric target */
    /* The number of values of a discrete numeric target, which also gets `probability` and `label`.
     * It is 0 for any other target. */
    int values;
    bool censored;    /* the target may be */
    double *observed; /* NaN where it is not known, or is censored; a class is its index */
    /* For a target that may be censored. `censoring` is BNND_UNCENSORED or a side, and `bound` is
     * NaN unless the row is censored. */
    double *censoring, *bound;
    double *log_density;
    double *nonconformity; /* what conformal intervals are calibrated on */
    double *samples;       /* [row][sample] */
    /* The mean under each sample's draw, [row][sample]; for classes, the probabilities under it,
     * [row][sample][class]. */
    double *mean_samples;

    double *mean, *sd, *sd_epistemic, *sd_aleatoric;
    double *lower, *upper; /* [row][level] */
    double *quantiles;     /* [row][quantile] */
    double *pit;           /* P(Y < y) + P(Y = y) / 2; if censored, the middle of its range */
    double *crps;

    double *probability; /* [row][class], or [row][value] */
    double *label;       /* the index of the likeliest class, or the likeliest value */
    double *entropy, *mutual_information;
    double *plausible; /* [row][class]: 1 for the classes in the conformal set, else 0 */
    /* Quantiles of the draws' probabilities, with the shape of `probability`. */
    double *probability_lower, *probability_upper;

    /* [row][feature][bnnd_slope_count]: the slope of `mean`, of the second of two classes'
     * probability, or of each of more classes'. */
    double *gradient;
} bnnd_target_prediction;

static inline int bnnd_slope_count(const bnnd_target_prediction *p) {
    return p->classes > 2 ? p->classes : 1;
}

static inline bool bnnd_is_censored(const bnnd_target_prediction *p, int64_t row) {
    return p->bound && !isnan(p->bound[row]);
}

static inline double bnnd_value_or_bound(const bnnd_target_prediction *p, int64_t row) {
    return bnnd_is_censored(p, row) ? p->bound[row] : p->observed[row];
}

/* Whether enough is known of the row's target for it to have a log density. */
static inline bool bnnd_is_scored(const bnnd_target_prediction *p, int64_t row) {
    return !isnan(bnnd_value_or_bound(p, row));
}

typedef struct {
    int64_t rows;
    bnnd_predict_query request; /* a copy; its arrays still belong to the caller */
    int target_count;
    bnnd_target_prediction *targets;
    bool missed_tolerance; /* a neural ODE's solver did, under some draw */
} bnnd_prediction;

bnnd_status bnnd_predict(bnnd_predictor *predictor, const bnnd_rows *rows,
                         const bnnd_predict_query *request, bnnd_prediction *out, bnnd_error *err);
void bnnd_prediction_free(bnnd_prediction *prediction);

/* bnnd_predict in two steps, so that several predictors (those of folds, say) can fill one
 * prediction. The answers for `rows` go to row `first` and those after it. */
bnnd_status bnnd_prediction_make(const bnnd_target *targets, int target_count,
                                 const bnnd_predict_query *request, int64_t rows,
                                 bnnd_prediction *out, bnnd_error *err);
bnnd_status bnnd_predict_into(bnnd_predictor *predictor, const bnnd_rows *rows,
                              bnnd_prediction *prediction, int64_t first, bnnd_error *err);

/* Copy one row of a prediction to or from a flat array of `width` numbers, for storing it. */
size_t bnnd_prediction_width(const bnnd_prediction *prediction);
void bnnd_prediction_pack(const bnnd_prediction *prediction, int64_t row, double *out);
void bnnd_prediction_unpack(bnnd_prediction *prediction, int64_t row, const double *packed);

/* ---- Draw by draw ---- */

/* The network's own outputs, without offsets: `out` is [row][output][draw]. */
bnnd_status bnnd_predict_outputs(bnnd_predictor *predictor, const bnnd_rows *rows, float *out,
                                 bnnd_error *err);

/* What a fit expects of a row: a numeric target's mean, or the probability of one class. */
typedef struct {
    int target;
    int class; /* -1 for a numeric target */
} bnnd_outcome;

/* A response surface: some outcomes of a fit, as functions of its features under each draw. */
typedef struct {
    bnnd_predictor *predictor;
    const bnnd_encoding *encoding;
    const bnnd_outcome *outcomes;
    int outcome_count;
    bnnd_watch watch;
} bnnd_surface;

/* Sets `out` [row][outcome][draw] in the user's units. `noise` [row][outcome], unless NULL, gets
 * the mean variance of an observation about a draw's outcome. */
bnnd_status bnnd_predict_outcomes(const bnnd_surface *surface, const bnnd_rows *rows, double *out,
                                  double *noise, bnnd_error *err);

/* The pointwise log-likelihood and a posterior predictive sample under each draw. Each array is
 * [target][draw][row] in the user's units, or NULL. A class is its index, and the log-likelihood
 * ignores the row's weight. */
bnnd_status bnnd_predict_each_draw(bnnd_predictor *predictor, const bnnd_rows *rows, uint64_t seed,
                                   double *log_likelihood, double *posterior_predictive,
                                   bnnd_error *err);

#endif
