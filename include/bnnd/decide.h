/* What a posterior says about a decision: totals, explanations, and what to try next.
 *
 * The network and the likelihood run on the predictor's device, and the host combines their results
 * draw by draw. All rows must have their `values` (see bnnd_encode_values), and cannot be those of
 * a neural ODE, except for totals. Background rows count by their weights. */
#ifndef BNND_DECIDE_H
#define BNND_DECIDE_H

#include "bnnd/predict.h"

/* A posterior mean, with its sd and a central interval. */
typedef struct {
    double mean, sd, lower, upper;
} bnnd_estimate;

/* ---- Totals ---- */

/* Sums of the targets, or counts of classes, over groups of rows. All rows of a sample come from
 * one draw, so a sum has the uncertainty that its rows share. */
typedef struct {
    const bnnd_outcome *outcomes;
    int outcome_count, groups, samples;
    double *means; /* [group][outcome] */
    double *sums;  /* [group][outcome][sample] */
    /* The share of each sample that counts, [outcome][sample], or NULL if all count fully. */
    double *shares;
} bnnd_totals;

/* Allocates the sums as zeros. The caller has set the rest, and frees it even on failure. */
bnnd_status bnnd_totals_alloc(bnnd_totals *totals, bnnd_error *err);
void bnnd_totals_free(bnnd_totals *totals);

/* Adds the rows of a prediction with `samples` samples. `groups` is [row], or NULL for group 0. */
void bnnd_totals_add(bnnd_totals *totals, const bnnd_prediction *prediction, const int *groups);

/* Sets the `shares`, for draws from a sampler without an accept step. `background` stands for the
 * `fitted_rows` unweighted rows of the fit, and `seed` is that of the samples. */
bnnd_status bnnd_totals_weigh(bnnd_totals *totals, const bnnd_surface *surface,
                              const bnnd_rows *background, int64_t fitted_rows, uint64_t seed,
                              bnnd_error *err);

/* Sets `out` [group][outcome], and overwrites the sums. */
void bnnd_totals_estimate(bnnd_totals *totals, double level, bnnd_estimate *out);

/* ---- Explanations ---- */

/* The players of the Shapley game are the features and then, unless it is one, the offset. */
int bnnd_player_count(const bnnd_encoding *encoding);

/* The caller allocates the arrays. */
typedef struct {
    double *baseline;                         /* [outcome] */
    double *contributions, *contributions_sd; /* [row][player][outcome] */
    bool is_exact;                            /* they have no Monte Carlo error */
} bnnd_explanation;

/* Interventional Shapley values. The baseline and a row's contributions add up to its outcome, and
 * depend on no other row. */
bnnd_status bnnd_explain(const bnnd_surface *surface, const bnnd_rows *background,
                         const bnnd_rows *rows, bnnd_explanation *out, bnnd_error *err);

/* A partial dependence (Friedman 2001): the outcomes, averaged over the background, when one
 * feature is set to each of `values`. */
typedef struct {
    int feature;
    const double *values;
    int count;
    double level;
} bnnd_effect_query;

/* `out` is [value][outcome]. */
bnnd_status bnnd_effect(const bnnd_surface *surface, const bnnd_rows *background,
                        const bnnd_effect_query *query, bnnd_estimate *out, bnnd_error *err);

/* Chooses up to `most` values that show a feature well, in order, and returns how many: its
 * commonest levels, its own values if it has few, or else points across its range. Returns -1 if
 * memory ran out. */
int bnnd_effect_values(const bnnd_encoding *encoding, int feature, const bnnd_rows *background,
                       int most, double *out);

/* ---- What to try next ---- */

typedef enum { BNND_MINIMIZE, BNND_MAXIMIZE, BNND_LEARN, BNND_GOALS } bnnd_goal;

extern const char *const bnnd_goal_names[BNND_GOALS];

/* The values that a suggestion may give a feature. */
typedef struct {
    double low, high;
    double step;           /* if above 0, only `low` plus multiples of this */
    const double *choices; /* or NULL; if given, only these */
    int choice_count;
} bnnd_domain;

typedef struct {
    bnnd_goal goal; /* it concerns the surface's first outcome, or for BNND_LEARN all */
    int count;
    uint64_t seed;
    /* Where to look: one of these is NULL. */
    const bnnd_domain *domains; /* [feature] */
    const bnnd_rows *candidates;
    const bnnd_rows *tried; /* the fitted rows, or as many of them as are known */
} bnnd_suggest_query;

/* Sets `out` to distinct rows, the most promising first. A candidate keeps its `source`. The caller
 * frees them even on failure. */
bnnd_status bnnd_suggest(const bnnd_surface *surface, const bnnd_suggest_query *query,
                         bnnd_rows *out, bnnd_error *err);

#endif
