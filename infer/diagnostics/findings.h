/* The diagnostics of a fit. The files of this folder measure them, and the rules in infer/verdict/
 * read them. */
#ifndef BNND_INFER_DIAGNOSTICS_FINDINGS_H
#define BNND_INFER_DIAGNOSTICS_FINDINGS_H

#include "bnnd/evidence.h"
#include "bnnd/forward.h"

/* R-hat and ESS of the quantities that are identified, which hidden weights are not. */
typedef struct {
    double max_rhat, min_ess;
    double median_rhat, median_ess; /* of the predictions */
    int64_t draws; /* how many these describe: fewer than all, if chains were thinned */
} bnnd_mixing;

/* How the chains compare on training rows. Log-likelihoods are means over draws, rows and
 * targets. */
typedef struct {
    int64_t rows;
    int worst_chain;
    double shortfall; /* how far its log-likelihood lies below the median chain's */
    double trend;     /* the rise in log-likelihood from the chains' first halves to their second */
    double between;   /* the share of a prediction's variance that lies between the chains */
} bnnd_agreement;

/* One target's mean prediction and mean observation on the training rows. For classes, they are
 * those of the class that is furthest off. */
typedef struct {
    double predicted, observed; /* means over the rows */
    double standard_error;      /* of their difference */
    double sd;                  /* of what was observed */
    int class_index;
} bnnd_totals;

typedef struct {
    const bnnd_evidence *evidence;
    int64_t divergences;    /* draws that are marked as diverging */
    double divergent_share; /* of the sampler's iterations */
    bnnd_mixing mixing;
    bnnd_agreement agreement;
    bnnd_solver_misses solver;
    bool validated;
    const bnnd_comparison *comparisons; /* [target]: on held-out rows, or else on training rows */
    const bnnd_comparison *latest;      /* [target]: on the latest rows, or NULL */
    bnnd_totals totals[BNND_MAX_TARGETS];
} bnnd_findings;

/* Takes all the measures below. `findings` points into `scores`, which the caller frees, also after
 * a failure. */
bnnd_status bnnd_measure_findings(bnnd_stream *stream, const bnnd_evidence *evidence,
                                  bnnd_findings *findings, bnnd_validation *scores,
                                  bnnd_error *err);

bnnd_status bnnd_measure_mixing(bnnd_stream *stream, const bnnd_evidence *evidence,
                                bnnd_mixing *out, bnnd_error *err);
bnnd_status bnnd_measure_agreement(bnnd_stream *stream, const bnnd_evidence *evidence,
                                   bnnd_agreement *out, bnnd_error *err);

/* Leaves `out` alone unless the fit is a neural ODE with a tolerance. */
bnnd_status bnnd_measure_solver(bnnd_stream *stream, const bnnd_evidence *evidence,
                                bnnd_solver_misses *out, bnnd_error *err);

/* `out` is [target]. */
bnnd_status bnnd_measure_totals(bnnd_stream *stream, const bnnd_evidence *evidence,
                                bnnd_totals *out, bnnd_error *err);

/* Scores the folds' fits on their held-out rows. Unless `validated`, it scores the fit itself on
 * training rows instead, and fills in the comparisons alone. Free `out` also after a failure. */
bnnd_status bnnd_measure_scores(bnnd_stream *stream, const bnnd_evidence *evidence, bool validated,
                                bnnd_validation *out, bnnd_error *err);
void bnnd_validation_free(bnnd_validation *validation);

/* Weighted sums over rows. */
typedef struct {
    double weight, log_density, squared_error;
} bnnd_loss_sums;

/* Scores a sample of `rows`, first as they are and then with each feature shuffled in turn, and
 * adds the results to `sums`, which is [1 + feature][target]. It fails with BNND_OUT_OF_TIME once
 * `deadline` has passed, unless that is 0. */
bnnd_status bnnd_shuffle_features(bnnd_stream *stream, const bnnd_evidence *evidence,
                                  const bnnd_rows *rows, double deadline, bnnd_loss_sums *sums,
                                  bnnd_error *err);
#define BNND_OUT_OF_TIME "out_of_time"

/* Sets the relevance and the importance from such sums. */
bnnd_status bnnd_rank_features(const bnnd_encoding *encoding, const bnnd_loss_sums *sums,
                               bnnd_validation *out, bnnd_error *err);

/* Whether a feature is a copy of the target: rescaled, or with other names for its classes. */
bool bnnd_leaks_target(const bnnd_column *feature, const bnnd_column *target, bool of_classes,
                       const bnnd_rows *rows);

/* Whether the data can determine each parameter. Hidden units and latent states have symmetries
 * that prevent it. */
static inline bool bnnd_is_identified(const bnnd_network *network) {
    return network->is_linear && network->dynamics.states <= network->targets;
}

/* How many draws to put on the device: `most`, or fewer if the network is very large. */
int bnnd_affordable_draws(const bnnd_draws *draws, int most);
/* Opens a predictor of the fit's network, with `draws` thinned to about that many. Every measure
 * begins with this, so it is also where a stop is heeded. */
bnnd_status bnnd_open_thinned_predictor(bnnd_stream *stream, const bnnd_evidence *evidence,
                                        const bnnd_draws *draws, int most, bnnd_predictor **out,
                                        bnnd_error *err);

/* A prediction's mean is a vector: the probabilities of the classes, or one number. */
static inline int bnnd_mean_size(const bnnd_target_prediction *prediction) {
    return prediction->classes ? prediction->classes : 1;
}

static inline const double *bnnd_mean_at(const bnnd_target_prediction *prediction, int64_t row) {
    return (prediction->classes ? prediction->probability : prediction->mean) +
           row * bnnd_mean_size(prediction);
}

#endif
