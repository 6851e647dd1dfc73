/* The verdict is the worst that any rule gives. A new rule is one function and one row here. */
#include "infer/verdict/rules.h"

#include "bnnd/tolerance.h"
#include "bnnd/util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *const bnnd_verdict_names[BNND_VERDICTS] = {"ok", "warning", "unreliable"};

/* Reasons are given in this order, in which causes come before their effects. */
static const struct {
    const char *code;
    verdict_rule *check;
    bool each_target;
} rules[] = {
    {"partial", rule_partial, false},
    {"rows_forgotten", rule_data_warning, false},
    {"wild_values_kept", rule_data_warning, false},
    {"few_events", rule_data_warning, false},
    {"constant_target", rule_constant_target, true},
    {"target_leak", rule_target_leak, true},
    {BNND_TOLERANCE_NOT_MET, rule_tolerance_not_met, false},
    {"not_finite", rule_not_finite, true},
    {"noise_at_bound", rule_noise_at_bound, true},
    {"collapsed", rule_collapsed, true},
    {"divergences", rule_divergences, false},
    {"not_converged", rule_not_converged, false},
    {"chains_disagree", rule_stray_chain, false},
    {"chains_disagree", rule_scattered_chains, false},
    {"chains_disagree", rule_unmixed_chains, false},
    {"few_effective_draws", rule_few_draws, false},
    {"biased", rule_biased, true},
    {"absurd_intervals", rule_absurd_intervals, true},
    {"no_better_than_baseline", rule_no_better_than_baseline, true},
    {"persistent_errors", rule_persistent_errors, true},
    {"poor_coverage", rule_too_narrow, true},
    {"poor_coverage", rule_too_wide, true},
    {"poor_calibration", rule_poor_calibration, true},
    {"impossible_bounds", rule_impossible_bounds, true},
    {"poor_forecast", rule_latest_rows, true},
};

static bnnd_verdict apply_rules(const bnnd_findings *findings, bnnd_notes *reasons) {
    rule_context ctx = {.findings = findings,
                        .evidence = findings->evidence,
                        .schedule = findings->evidence->schedule,
                        .rows = findings->validated ? "held-out" : "training",
                        .code = "prior_only",
                        .reasons = reasons};

    if (ctx.schedule->request.method == BNND_METHOD_PRIOR)
        return REPORT_PROBLEM(
            &ctx, false,
            "These are draws from the prior, which has not seen the targets, so they are "
            "not judged. To learn from the data, use another method.");

    bnnd_verdict verdict = BNND_VERDICT_OK;
    for (int rule = 0; rule < COUNT_OF(rules); rule++)
        for (ctx.target = 0;
             ctx.target < (rules[rule].each_target ? ctx.schedule->network.targets : 1);
             ctx.target++) {
            ctx.name = ctx.evidence->encoding->targets[ctx.target].name;
            ctx.scores = &findings->comparisons[ctx.target];
            ctx.code = rules[rule].code;
            const bnnd_verdict found = rules[rule].check(&ctx);
            verdict = MAX(verdict, found);
        }
    return verdict;
}

static void leave_unassessed(const bnnd_evidence *evidence, bnnd_assessment *out) {
    bnnd_validation_free(&out->validation);
    *out = (bnnd_assessment){.max_rhat = NAN, .min_ess = NAN, .was_stopped = true};

    rule_context ctx = {.evidence = evidence,
                        .schedule = evidence->schedule,
                        .code = "partial",
                        .reasons = &out->reasons};
    rule_partial(&ctx);
    ctx.code = "not_assessed";
    out->verdict =
        REPORT_PROBLEM(&ctx, !evidence->partial,
                       "There was no time to check this fit, so nothing is known of its "
                       "quality. %s",
                       evidence->partial ? "Resume the job." : "Allow more max_seconds.");
}

bnnd_status bnnd_assess(bnnd_stream *stream, const bnnd_evidence *evidence, bnnd_assessment **out,
                        bnnd_error *err) {
    bnnd_assessment *assessment = calloc(1, sizeof *assessment);
    if (!assessment)
        return FAIL_MEMORY(err);

    bnnd_findings findings;
    const bnnd_status status =
        bnnd_measure_findings(stream, evidence, &findings, &assessment->validation, err);
    if (status != BNND_OK && strcmp(err->code, BNND_STOPPED) == 0) {
        leave_unassessed(evidence, assessment);
        *out = assessment;
        return BNND_OK;
    }
    if (status != BNND_OK) {
        bnnd_assessment_free(assessment);
        return status;
    }

    assessment->verdict = apply_rules(&findings, &assessment->reasons);
    assessment->max_rhat = findings.mixing.max_rhat;
    assessment->min_ess = findings.mixing.min_ess;
    assessment->divergences = findings.divergences;
    if (!findings.validated)
        bnnd_validation_free(&assessment->validation);
    *out = assessment;
    return BNND_OK;
}

void bnnd_assessment_free(bnnd_assessment *assessment) {
    if (!assessment)
        return;
    bnnd_validation_free(&assessment->validation);
    free(assessment);
}
