/* The verdict: each rule reads the findings, and either says nothing or gives a reason with its
 * remedy. A new rule is one function and one row of the table at the end.
 *
 * Every comparison is written so that a NaN, which is a measure that could not be taken, passes. */
#include "infer/assess/findings.h"

#include "bnnd/util.h"
#include "infer/samplers.h"

#include <math.h>

const char *const bnnd_verdict_names[BNND_VERDICTS] = {"ok", "warning", "unreliable"};

/* One rule's look at the fit, or at one of its targets. */
typedef struct {
    const bnnd_findings *findings;
    const bnnd_evidence *evidence;
    const bnnd_plan *plan;
    int target;
    const char *name; /* the target's */
    const bnnd_comparison *scores;
    const char *rows; /* what they were scored on */
    const char *code;
    bnnd_notes *reasons;
} hearing;

/* Gives the reason, and is the verdict: unreliable if `grave`, and else a warning. */
#define OBJECT(h, grave, ...) \
    (bnnd_notes_add((h)->reasons, (h)->code, __VA_ARGS__), \
     (grave) ? BNND_UNRELIABLE : BNND_DOUBTFUL)

/* ---- The sampler ---- */

#define RHAT_DOUBTFUL 1.05
#define RHAT_UNRELIABLE 1.5
#define MEDIAN_RHAT_DOUBTFUL 1.2
#define DIVERGENT_DOUBTFUL 0.005
#define UNDONE_DOUBTFUL 0.01 /* an undone step of MCLMC loses no trajectory, only the velocity */
#define DIVERGENT_UNRELIABLE 0.1
#define BETWEEN_DOUBTFUL 0.5
#define BETWEEN_UNRELIABLE 0.8
#define SHORTFALL_DOUBTFUL 1.0 /* nats a row: intervals about three times too wide */
#define CLIMB_DOUBTFUL 0.25
enum { SMALL_MODEL = 100, ENOUGH_DRAWS = 100, ENOUGH_MEDIAN_DRAWS = 20, HARDLY_ANY_DRAWS = 10 };

static bool is_exact(const hearing *h) {
    return samplers[h->plan->request.method].is_exact;
}

/* Whether every chain can be expected to explore the whole posterior. */
static bool should_mix(const hearing *h) {
    const bnnd_network *network = &h->plan->network;
    return bnnd_is_identified(network) || (is_exact(h) && network->dimension <= SMALL_MODEL);
}

static double draws_in_all(const hearing *h) {
    return (double)h->evidence->draws.chains * h->evidence->draws.draws;
}

static bnnd_verdict partial(const hearing *h) {
    if (!h->evidence->partial) return BNND_SOUND;
    return OBJECT(
        h, false,
        "The job stopped after %d of its %d draws in each chain. Resume the job for a whole fit.",
        h->evidence->draws.draws, h->plan->request.draws);
}

static bnnd_verdict divergences(const hearing *h) {
    const double share = h->findings->divergent_share;
    if (!(share > (is_exact(h) ? DIVERGENT_DOUBTFUL : UNDONE_DOUBTFUL))) return BNND_SOUND;
    return OBJECT(h, share > DIVERGENT_UNRELIABLE,
                  "%lld of %.0f draws diverged, so part of the posterior was missed. %s, lengthen "
                  "warmup, or use tighter priors and standardize: true.",
                  (long long)h->findings->divergences, draws_in_all(h),
                  is_exact(h) ? "Raise options.target_accept (to 0.95, say)"
                              : "Lower options.energy_variance");
}

static bnnd_verdict unmixed_chains(const hearing *h) {
    const bool strict = should_mix(h);
    if (!strict && !is_exact(h)) return BNND_SOUND;
    const double rhat = strict ? h->findings->mixing.max_rhat : h->findings->mixing.median_rhat;
    if (!(rhat > (strict ? RHAT_DOUBTFUL : MEDIAN_RHAT_DOUBTFUL))) return BNND_SOUND;
    /* A network's chains may each be right about a mode of their own. */
    return OBJECT(
        h, bnnd_is_identified(&h->plan->network) && rhat > RHAT_UNRELIABLE,
        "The chains have not mixed: %s is %.2f, and should be near 1. Lengthen warmup and "
        "draws, or use a smaller network or tighter priors.",
        strict ? "the largest R-hat" : "the median R-hat of the predictions", rhat);
}

/* What the mean log-likelihood of so many rows moves by in a chain that has converged. */
static double chance_in_fit(const hearing *h) {
    return 3 / sqrt((double)h->findings->agreement.rows);
}

static bnnd_verdict stray_chain(const hearing *h) {
    const bnnd_agreement *agreement = &h->findings->agreement;
    /* Where there is little to gain, as with classes, a chain can lose no more than that. */
    const double gain = h->findings->comparisons[0].over_constant.mean;
    const double allowed = fmin(SHORTFALL_DOUBTFUL, fmax(gain, 0) / 2) + chance_in_fit(h);
    if (!(agreement->shortfall > allowed)) return BNND_SOUND;
    return OBJECT(
        h, agreement->shortfall > allowed + SHORTFALL_DOUBTFUL,
        "Chain %d fits the data far worse than the others, by %.2g in log-likelihood a "
        "row, and it blurs every prediction. Lengthen warmup, or fit again with another seed.",
        agreement->worst_chain, agreement->shortfall);
}

static bnnd_verdict scattered_chains(const hearing *h) {
    const double between = h->findings->agreement.between;
    if (!(between > BETWEEN_DOUBTFUL)) return BNND_SOUND;
    return OBJECT(h, between > BETWEEN_UNRELIABLE,
                  "On the training rows, %.0f%% of a prediction's variance comes from differences "
                  "between the chains, so the intervals rest on too few of them. Lengthen warmup, "
                  "or run more chains.",
                  100 * between);
}

static bnnd_verdict still_climbing(const hearing *h) {
    const double climb = h->findings->agreement.climb;
    if (!(climb > CLIMB_DOUBTFUL + chance_in_fit(h))) return BNND_SOUND;
    return OBJECT(h, false,
                  "The chains were still finding the data: their later draws fit better than their "
                  "earlier ones, by %.2g in log-likelihood a row. Lengthen warmup, or continue "
                  "with from_fit.",
                  climb);
}

static bnnd_verdict few_draws(const hearing *h) {
    const bnnd_mixing *mixing = &h->findings->mixing;
    double effective = draws_in_all(h), enough = ENOUGH_DRAWS;
    /* Chains that were thinned to be judged show no more than the draws that were read. */
    const bool measured = (double)mixing->draws >= fmin(effective, 4 * ENOUGH_DRAWS);
    if (measured && should_mix(h)) {
        effective = fmin(effective, mixing->min_ess);
    } else if (measured && is_exact(h) && mixing->median_ess < ENOUGH_MEDIAN_DRAWS) {
        effective = mixing->median_ess;
    }
    if (!(effective < enough)) return BNND_SOUND;
    return OBJECT(h, draws_in_all(h) < HARDLY_ANY_DRAWS,
                  "The draws are worth about %.0f independent ones, and intervals need %d or more. "
                  "Ask for more draws; from_fit starts them where these ended.",
                  effective, ENOUGH_DRAWS);
}

/* ---- The predictions ---- */

#define LEAST_MOVEMENT 0.01
#define CLEAR_GAIN 0.1 /* nats a row */
#define CLEARLY_LESS_ERROR 0.9
#define COVERAGE_SLACK 0.04
#define COVERAGE_UNRELIABLE 0.2
#define OVERCOVERAGE_SLACK 0.25
#define NARROW_ANYWAY 0.1 /* of the width of the constant's intervals */
#define PERSISTENCE_DOUBTFUL 0.8
#define CALIBRATION_SLACK 0.1
enum { FEWEST_ROWS_TO_TIE = 10 };

/* A mean may overflow in a row or two whose density and intervals are still of use. */
static bnnd_verdict not_finite(const hearing *h) {
    const bnnd_scores *fit = &h->scores->fit, *constant = &h->scores->constant;
    const bool grave = !isfinite(fit->mean_log_density) && isfinite(constant->mean_log_density);
    if (!grave && (isfinite(fit->rmse) || !isfinite(constant->rmse))) return BNND_SOUND;
    return OBJECT(h, grave,
                  "Some predictions of '%s' are not finite numbers. Use standardize: true, tighter "
                  "priors, or a smaller options.learning_rate.",
                  h->name);
}

static bnnd_verdict collapsed(const hearing *h) {
    if (h->plan->request.method != BNND_METHOD_SVI || h->plan->network.inputs == 0)
        return BNND_SOUND;
    if (h->scores->effective_rows < FEWEST_ROWS_TO_TIE || !(h->scores->movement < LEAST_MOVEMENT))
        return BNND_SOUND;
    /* Predictions that vary little may still hold all that the features have to say. */
    if (h->scores->over_constant.mean > 2 * h->scores->over_constant.standard_error)
        return BNND_SOUND;
    return OBJECT(
        h, true,
        "SVI predicts almost the same '%s' for every row: it has put all of the variation "
        "down to noise. Use method auto, or a smaller network on standardised data.",
        h->name);
}

static double typical_error(const bnnd_scores *scores) {
    return scores->of_classes ? sqrt(scores->brier) : scores->rmse;
}

static bool clearly_loses(const hearing *h, bnnd_gain gain, double allowance) {
    /* Student's t, roughly: a few rows say little of their own spread. */
    const double errors = 2 + 8 / fmax(h->scores->effective_rows - 1.5, 0.1);
    return gain.mean + errors * gain.standard_error < -CLEAR_GAIN - allowance;
}

/* Few rows may fail to show a real gain, so they must also speak against a clear one: a fit that
 * gains CLEAR_GAIN is taken for a tie less than one time in ten. */
static bool ties_with_constant(const hearing *h) {
    const bnnd_comparison *scores = h->scores;
    if (scores->effective_rows < FEWEST_ROWS_TO_TIE || h->plan->network.inputs == 0) return false;
    if (typical_error(&scores->fit) < CLEARLY_LESS_ERROR * typical_error(&scores->constant))
        return false;
    const bnnd_gain gain = scores->over_constant;
    return gain.mean < fmin(2 * gain.standard_error, CLEAR_GAIN - 1.4 * gain.standard_error);
}

static bnnd_verdict no_better_than_baseline(const hearing *h) {
    const bnnd_comparison *scores = h->scores;
    const bool loses = clearly_loses(h, scores->over_constant, 0);
    if (loses || ties_with_constant(h))
        return OBJECT(h, loses,
                      "On %s rows, the fit predicts '%s' %s a constant does (log density %.3g "
                      "against %.3g). %s",
                      h->rows, h->name, loses ? "worse than" : "no better than",
                      scores->fit.mean_log_density, scores->constant.mean_log_density,
                      h->plan->automatic ? "Add rows, or features that bear on it."
                                         : "Try method auto with the default model; if that does "
                                           "no better, add rows or features.");
    /* On its own rows a linear model gains about this much by fitting their noise. */
    const bnnd_network *network = &h->plan->network;
    const double flattery =
        (double)network->inputs * network->outputs / (double)h->evidence->rows->count;
    if (!clearly_loses(h, scores->over_linear, h->findings->validated ? 0 : flattery))
        return BNND_SOUND;
    return OBJECT(h, false,
                  "On %s rows, a linear model predicts '%s' better than this fit (log density %.3g "
                  "against %.3g). Try hidden: [], or %s.",
                  h->rows, h->name, scores->linear.mean_log_density, scores->fit.mean_log_density,
                  h->plan->automatic ? "fewer features" : "method auto with the default model");
}

static bnnd_interval_score interval_at(const bnnd_scores *scores, double level) {
    for (int i = 0; i < scores->interval_count; i++)
        if (scores->intervals[i].level == level) return scores->intervals[i];
    return (bnnd_interval_score){level, NAN, NAN};
}

/* How far a true interval's coverage of so few rows may fall from its level. */
static double chance_in_coverage(const hearing *h, double level) {
    const double rows = h->scores->effective_rows;
    return 2.5 * sqrt(level * (1 - level) / rows) + 0.5 / rows;
}

static bnnd_verdict too_narrow(const hearing *h) {
    const bnnd_interval_score interval = interval_at(&h->scores->fit, 0.9);
    const double missing =
        interval.level - interval.coverage - chance_in_coverage(h, interval.level);
    if (!(missing > COVERAGE_SLACK)) return BNND_SOUND;
    const bool shifted =
        h->findings->validated && (h->evidence->folds->ordered || h->evidence->folds->grouped);
    return OBJECT(h, missing > COVERAGE_UNRELIABLE,
                  "The 90%% intervals of '%s' hold only %.0f%% of %lld %s rows. %s%s.", h->name,
                  100 * interval.coverage, (long long)h->scores->fit.rows, h->rows,
                  shifted ? "Those rows may differ from the rest: add features that explain how"
                          : "Try noise: \"input_dependent\", or a likelihood with heavier tails "
                            "(student_t, negative_binomial)",
                  h->findings->validated ? ", or predict with ?conformal=true" : "");
}

/* Judged at 50%, where there is room above. Intervals of counts are wide by being whole numbers. A
 * sampler may follow its training rows closely and so cover too many of them; SVI does not. */
static bnnd_verdict too_wide(const hearing *h) {
    if (h->evidence->encoding->shape.target_kind == BNND_TARGET_COUNT) return BNND_SOUND;
    if (!h->findings->validated && h->plan->request.method != BNND_METHOD_SVI) return BNND_SOUND;
    const bnnd_interval_score interval = interval_at(&h->scores->fit, 0.5);
    const double excess =
        interval.coverage - interval.level - chance_in_coverage(h, interval.level);
    if (!(excess > OVERCOVERAGE_SLACK) ||
        interval.width < NARROW_ANYWAY * interval_at(&h->scores->constant, 0.5).width)
        return BNND_SOUND;
    return OBJECT(
        h, false,
        "The intervals of '%s' are too wide: the 50%% ones hold %.0f%% of %lld %s rows. Try "
        "%s, or predict with ?conformal=true.",
        h->name, 100 * interval.coverage, (long long)h->scores->fit.rows, h->rows,
        h->plan->automatic ? "another likelihood" : "method auto with the default model");
}

static bnnd_verdict persistent_errors(const hearing *h) {
    const bnnd_comparison *scores = h->scores;
    if (!(scores->persistence > PERSISTENCE_DOUBTFUL &&
          scores->fit.rmse > NARROW_ANYWAY * scores->constant.rmse))
        return BNND_SOUND;
    return OBJECT(h, false,
                  "On %s rows, the simulation of '%s' stays on one side of the data for long, so "
                  "it misses some of the dynamics and its bands may be too narrow. Try another of "
                  "dynamics.latent_states, a missing input, or more series.",
                  h->rows, h->name);
}

static bnnd_verdict poor_calibration(const hearing *h) {
    const double chance = 1.5 / sqrt(h->scores->effective_rows);
    if (!h->findings->validated || !(h->scores->fit.ece > CALIBRATION_SLACK + chance))
        return BNND_SOUND;
    return OBJECT(
        h, false,
        "On held-out rows, the probabilities of '%s' are off by %.0f points on average. Add "
        "rows that are like those you will predict, or predict with ?conformal=true.",
        h->name, 100 * h->scores->fit.ece);
}

/* ---- The model and the table ---- */

#define PRESSED_SDS 1.5   /* a posterior that is cut off by a bound lies one sd from it */
#define PRESSED_HARD 0.01 /* of the bound */
#define HALF_NORMAL_REACH 4

static void sigma_moments(const hearing *h, double *mean, double *sd) {
    const bnnd_draws *draws = &h->evidence->draws;
    double count = 0, squares = 0;
    size_t passed = 0;
    *mean = 0;
    for (int chain = 0; chain < draws->chains; chain++)
        for (int draw = 0; draw < draws->draws; draw += CEIL_DIV(draws->draws, 1000)) {
            const float *values = bnnd_record_values(bnnd_draws_walk(draws, chain, draw, &passed));
            const double sigma = values[h->plan->network.weights + h->target], step = sigma - *mean;
            *mean += step / ++count;
            squares += step * (sigma - *mean);
        }
    *sd = sqrt(squares / count);
}

static bnnd_verdict noise_at_bound(const hearing *h) {
    const bnnd_noise *noise = &h->plan->noise;
    if (h->plan->network.sigma_source != BNND_SIGMA_CONSTANT) return BNND_SOUND;
    double sigma = 0, sd = 0;
    sigma_moments(h, &sigma, &sd);
    if (noise->kind == BNND_NOISE_HALF_NORMAL && sigma > HALF_NORMAL_REACH * noise->scale)
        return OBJECT(
            h, false,
            "The noise of '%s' (sigma %.3g) lies far beyond its prior's scale of %g, which "
            "holds it down. Raise noise.scale, or use standardize: true and noise: \"auto\".",
            h->name, sigma, noise->scale);
    if (noise->kind != BNND_NOISE_UNIFORM) return BNND_SOUND;
    const bool upper = noise->low == 0 || noise->high - sigma < sigma - noise->low;
    const double bound = upper ? noise->high : noise->low, distance = fabs(bound - sigma);
    if (!(distance < fmax(PRESSED_SDS * sd, PRESSED_HARD * bound))) return BNND_SOUND;
    return OBJECT(
        h, upper && distance < PRESSED_HARD * bound,
        "The noise of '%s' (sigma %.4g) is pressed against its prior's %s bound of %g, so the "
        "intervals are too %s. Move noise.%s, or use standardize: true and noise: \"auto\".",
        h->name, sigma, upper ? "upper" : "lower", bound, upper ? "narrow" : "wide",
        upper ? "high" : "low");
}

/* Such numbers show nothing of their own scale. Counts, and two known classes, need none. */
static bnnd_verdict constant_target(const hearing *h) {
    const bnnd_rows *rows = h->evidence->rows;
    const int classes = h->evidence->encoding->targets[h->target].classes.count;
    if (h->evidence->encoding->shape.target_kind == BNND_TARGET_COUNT || classes > 1)
        return BNND_SOUND;
    float low = INFINITY, high = -INFINITY;
    for (int64_t row = 0; row < rows->count; row++) {
        const float y = rows->y[row * rows->targets + h->target];
        low = fminf(low, y), high = fmaxf(high, y);
    }
    if (low != high) return BNND_SOUND;
    return OBJECT(h, !classes,
                  "'%s' has one value in %s, so the fit cannot tell %s. Give it rows that differ.",
                  h->name, rows->count == 1 ? "the only row" : "all the rows",
                  classes ? "how likely another is" : "how wide its intervals should be");
}

static bnnd_verdict target_leak(const hearing *h) {
    const bnnd_encoding *encoding = h->evidence->encoding;
    const bnnd_column *target = bnnd_table_find(h->evidence->table, h->name);
    const bool of_classes = encoding->shape.target_kind == BNND_TARGET_CLASS;
    bnnd_verdict verdict = BNND_SOUND;
    for (int i = 0; target && i < encoding->feature_count; i++) {
        const bnnd_column *feature =
            bnnd_table_find(h->evidence->table, encoding->features[i].name);
        if (feature && bnnd_is_copy(feature, target, of_classes, h->evidence->rows))
            verdict = OBJECT(
                h, false,
                "Feature '%s' is a copy of the target '%s', so the scores say nothing of rows "
                "whose target is unknown. Leave it out of features.",
                feature->name, h->name);
    }
    return verdict;
}

/* ---- The rules, causes before their effects ---- */

static const struct {
    const char *code;
    bnnd_verdict (*hear)(const hearing *h);
    bool each_target;
} rules[] = {
    {"partial", partial, false},
    {"constant_target", constant_target, true},
    {"target_leak", target_leak, true},
    {"not_finite", not_finite, true},
    {"noise_at_bound", noise_at_bound, true},
    {"collapsed", collapsed, true},
    {"divergences", divergences, false},
    {"not_converged", still_climbing, false},
    {"chains_disagree", stray_chain, false},
    {"chains_disagree", scattered_chains, false},
    {"chains_disagree", unmixed_chains, false},
    {"few_effective_draws", few_draws, false},
    {"no_better_than_baseline", no_better_than_baseline, true},
    {"persistent_errors", persistent_errors, true},
    {"poor_coverage", too_narrow, true},
    {"poor_coverage", too_wide, true},
    {"poor_calibration", poor_calibration, true},
};

bnnd_verdict bnnd_judge(const bnnd_findings *findings, bnnd_notes *reasons) {
    hearing h = {.findings = findings,
                 .evidence = findings->evidence,
                 .plan = findings->evidence->plan,
                 .rows = findings->validated ? "held-out" : "training",
                 .code = "prior_only",
                 .reasons = reasons};
    if (h.plan->request.method == BNND_METHOD_PRIOR)
        return OBJECT(&h, false,
                      "These are draws from the prior, which has not seen the targets, so they are "
                      "not judged. To learn from the data, use another method.");
    bnnd_verdict verdict = BNND_SOUND;
    for (int rule = 0; rule < COUNT_OF(rules); rule++)
        for (h.target = 0; h.target < (rules[rule].each_target ? h.plan->network.targets : 1);
             h.target++) {
            h.name = h.evidence->encoding->targets[h.target].name;
            h.scores = &findings->comparisons[h.target];
            h.code = rules[rule].code;
            const bnnd_verdict found = rules[rule].hear(&h);
            verdict = MAX(verdict, found);
        }
    return verdict;
}
