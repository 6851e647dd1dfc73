/* Runs the diagnostics that apply to a fit's method. */
#include "infer/diagnostics/findings.h"

#include "bnnd/util.h"

#include <math.h>

enum { MOST_DEVICE_FLOATS = 64 << 20, FEWEST_DRAWS = 32 };

int bnnd_affordable_draws(const bnnd_draws *draws, int most) {
    return MIN(most, MAX(MOST_DEVICE_FLOATS / draws->dimension, FEWEST_DRAWS));
}

bnnd_status bnnd_open_thinned_predictor(bnnd_stream *stream, const bnnd_evidence *evidence,
                                        const bnnd_draws *draws, int most, bnnd_predictor **out,
                                        bnnd_error *err) {
    TRY(bnnd_check_stop(evidence, err));
    const bnnd_predictor_spec spec = {.network = &evidence->schedule->network,
                                      .targets = evidence->encoding->targets,
                                      .draws = draws,
                                      .encoding = evidence->encoding,
                                      .thin_to = bnnd_affordable_draws(draws, most)};
    return bnnd_predictor_open(stream, &spec, out, err);
}

static bool is_validated(const bnnd_evidence *evidence) {
    if (!evidence->folds)
        return false;
    for (int fold = 0; fold < evidence->folds->count; fold++)
        if (evidence->fold_draws[fold].chains == 0 || evidence->fold_draws[fold].draws == 0)
            return false;
    return evidence->folds->count > 0;
}

/* MCLMC marks a draw as diverging if it undid any step since the last draw, so the share of steps
 * is worked out from the share of draws. */
static void count_divergences(bnnd_findings *findings) {
    const bnnd_request *request = &findings->evidence->schedule->request;
    const bnnd_draws *draws = &findings->evidence->draws;
    const int steps = request->method == BNND_METHOD_MCLMC ? MAX(request->options.thin, 1) : 1;

    size_t released = 0;
    for (int chain = 0; chain < draws->chains; chain++) {
        int marked = 0;
        for (int draw = 0; draw < draws->draws; draw++)
            marked += bnnd_draws_at_sequential(draws, chain, draw, &released)->diverging != 0;
        const double clean = 1 - (double)marked / draws->draws;
        findings->divergences += marked;
        findings->divergent_share += (1 - pow(clean, 1.0 / steps)) / draws->chains;
    }
}

bnnd_status bnnd_measure_findings(bnnd_stream *stream, const bnnd_evidence *evidence,
                                  bnnd_findings *findings, bnnd_validation *scores,
                                  bnnd_error *err) {
    *findings = (bnnd_findings){
        .evidence = evidence,
        .mixing = {.max_rhat = NAN, .min_ess = NAN, .median_rhat = NAN, .median_ess = NAN},
        .validated = is_validated(evidence),
    };

    const bnnd_method method = evidence->schedule->request.method;
    if (method != BNND_METHOD_PRIOR && method != BNND_METHOD_SVI) {
        TRY(bnnd_check_stop(evidence, err));
        count_divergences(findings);
        TRY(bnnd_measure_mixing(stream, evidence, &findings->mixing, err));
        TRY(bnnd_measure_agreement(stream, evidence, &findings->agreement, err));
    }

    if (method == BNND_METHOD_PRIOR && !findings->validated)
        return BNND_OK;
    TRY(bnnd_measure_solver(stream, evidence, &findings->solver, err));
    TRY(bnnd_measure_scores(stream, evidence, findings->validated, scores, err));
    findings->comparisons = scores->comparisons;
    findings->latest = scores->latest;
    return bnnd_measure_totals(stream, evidence, findings->totals, err);
}
