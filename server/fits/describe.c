/* Each function returns a new reference, or NULL if memory ran out. One NULL anywhere makes the
 * whole description NULL. */
#include "server/fits/describe.h"

#include "bnnd/version.h"
#include "server/json/encoding_json.h"
#include "server/json/json.h"
#include "server/json/model_json.h"
#include "server/json/tuning_json.h"

static json_t *target_names(const bnnd_encoding *encoding) {
    json_t *names = json_array();
    for (int i = 0; i < encoding->shape.targets; i++)
        names = json_with(names, json_of_string(encoding->targets[i].name));
    return names;
}

static json_t *with_count(json_t *options, const char *name, int count) {
    return count ? json_with_member(options, name, json_integer(count)) : options;
}

static json_t *with_number(json_t *options, const char *name, double number) {
    return number != 0 ? json_with_member(options, name, json_of_number(number)) : options;
}

static json_t *with_choice(json_t *options, const char *name, const char *choice) {
    return choice ? json_with_member(options, name, json_string(choice)) : options;
}

/* The options that the fit's method uses, including those that were chosen automatically. The other
 * options are zero, and are left out. */
static json_t *options_json(const bnnd_options *options) {
    json_t *out = with_count(json_object(), "steps", options->steps);
    out = with_number(out, "learning_rate", options->learning_rate);
    out = with_count(out, "batch_size", options->batch_size);
    out = with_count(out, "particles", options->particles);
    out = with_choice(out, "guide", bnnd_guide_names[options->guide]);
    out = with_count(out, "rank", options->rank);
    out = with_number(out, "target_accept", options->target_accept);
    out = with_count(out, "max_tree_depth", options->max_tree_depth);
    out = with_choice(out, "metric", bnnd_metric_names[options->metric]);
    out = with_count(out, "leapfrog_steps", options->leapfrog_steps);
    out = with_count(out, "thin", options->thin);
    return with_number(out, "energy_variance", options->energy_variance);
}

/* The held-out scores of the fit and of its two baselines, for each target. */
static json_t *comparisons_json(const bnnd_encoding *encoding, const bnnd_comparison *comparisons,
                                int64_t rows) {
    json_t *scores = json_object(), *constant = json_object(), *linear = json_object();
    for (int i = 0; i < encoding->shape.targets; i++) {
        const char *name = encoding->targets[i].name;
        scores = json_with_member(scores, name, scores_to_json(&comparisons[i].fit));
        constant = json_with_member(constant, name, scores_to_json(&comparisons[i].constant));
        linear = json_with_member(linear, name, scores_to_json(&comparisons[i].linear));
    }
    return json_pack("{s:I, s:o, s:{s:o, s:o}}", "rows", (json_int_t)rows, "scores", scores,
                     "baselines", "constant", constant, "linear", linear);
}

static json_t *by_feature(const bnnd_encoding *encoding, const double *values) {
    json_t *out = json_object();
    for (int i = 0; i < encoding->feature_count; i++)
        out = json_with_member(out, encoding->features[i].name, json_of_number(values[i]));
    return out;
}

static json_t *latest_json(const bnnd_evidence *evidence, const bnnd_comparison *latest) {
    if (!latest)
        return json_null();
    return json_with_member(comparisons_json(evidence->encoding, latest, latest->fit.rows), "by",
                            json_of_string(evidence->folds->latest_by));
}

static json_t *validation_json(const bnnd_evidence *evidence, const bnnd_validation *validation) {
    if (validation->rows == 0)
        return json_null();

    const bnnd_encoding *encoding = evidence->encoding;
    const bnnd_folds *folds = evidence->folds;
    json_t *out = comparisons_json(encoding, validation->comparisons, validation->rows);
    out = json_with_member(out, "folds", json_integer(bnnd_main_folds(folds)));
    out = json_with_member(out, "ordered", json_boolean(folds->ordered));
    out = json_with_member(out, "grouped", json_boolean(folds->grouped));
    out = json_with_member(out, "importance", by_feature(encoding, validation->importance));
    out = json_with_member(out, "relevance", by_feature(encoding, validation->relevance));
    return json_with_member(out, "latest", latest_json(evidence, validation->latest));
}

static json_t *diagnostics_json(const bnnd_assessment *assessment) {
    return json_pack("{ss so so so sI}", "verdict", bnnd_verdict_names[assessment->verdict],
                     "reasons", json_of_notes(&assessment->reasons), "max_rhat",
                     json_of_number(assessment->max_rhat), "min_ess",
                     json_of_number(assessment->min_ess), "divergences",
                     (json_int_t)assessment->divergences);
}

/* Adds everything apart from the request that the draws depend on, bit for bit. */
static json_t *with_provenance(json_t *out, const bnnd_device_info *device) {
    out = json_with_member(out, "device", json_of_string(device->id));
    out = json_with_member(out, "device_name", json_of_string(device->name));
    out = json_with_member(out, "simd", json_of_string(device->simd[0] ? device->simd : NULL));
    out = json_with_member(out, "blas", json_of_string(device->blas[0] ? device->blas : NULL));
    return json_with_member(out, "build",
                            json_string("bnnd " BNND_VERSION ", compiler " __VERSION__));
}

static json_t *with_origin(json_t *out, fit_origin origin) {
    json_t *names = json_array();
    for (int choice = 0; choice < BNND_CHOICES; choice++)
        if (origin.automatic >> choice & 1)
            names = json_with(names, json_string(bnnd_choice_names[choice]));
    out = json_with_member(out, "automatic", names);
    out = json_with_member(out, "fresh_rows", json_integer(origin.fresh_rows));
    return json_with_member(out, "updates", json_integer(origin.updates));
}

json_t *fit_describe(const fit_facts *facts) {
    const bnnd_evidence *evidence = facts->evidence;
    const bnnd_encoding *encoding = evidence->encoding;
    const bnnd_request *request = &evidence->schedule->request;
    json_t *out =
        json_with_member(json_object(), "diagnostics", diagnostics_json(facts->assessment));
    out = json_with_member(out, "partial", json_boolean(evidence->partial));
    out = json_with_member(out, "warnings",
                           facts->warnings ? json_of_notes(facts->warnings) : json_array());

    out = json_with_member(out, "dataset", json_of_string(facts->dataset));
    out = json_with_member(out, "rows", json_integer(evidence->rows->count));
    out = json_with_member(out, "targets", target_names(encoding));
    out = json_with_member(out, "features", feature_names_json(encoding));
    out = json_with_member(out, "weights", json_of_string(encoding->weights));
    out = json_with_member(out, "weights_are",
                           json_of_string(bnnd_weights_are_names[encoding->weights_are]));
    out = json_with_member(out, "offset", json_of_string(encoding->offset));
    out = json_with_member(out, "censored", json_of_string(encoding->censored));
    out = json_with_member(out, "event", json_of_string(encoding->event));
    out = json_with_member(out, "time", json_of_string(encoding->time.name));
    out = json_with_member(out, "series", json_of_string(encoding->time.series));

    out = json_with_member(out, "model", model_to_json(facts->model));
    out = json_with_member(out, "parameter_count", json_integer(evidence->draws.dimension));
    out = json_with_member(out, "method", json_string(bnnd_method_names[request->method]));
    out = json_with_member(out, "chains", json_integer(evidence->draws.chains));
    out = json_with_member(out, "warmup", json_integer(request->warmup));
    out = json_with_member(out, "draws", json_integer(evidence->draws.draws));
    out = json_with_member(out, "options", options_json(&request->options));
    out = json_with_member(out, "seed", json_integer((json_int_t)request->seed));
    out = with_origin(out, facts->origin);
    out = with_provenance(out, facts->device);
    out = json_with_member(out, "tuning", tuning_to_json(facts->device->id, &request->tuning));

    out = json_with_member(out, "validation",
                           validation_json(evidence, &facts->assessment->validation));
    return json_with_member(out, "encoding", encoding_public_json(encoding));
}
