/* Describes a fit. Each function gives a new reference, or NULL if memory ran out, which fails the
 * whole. */
#include "server/fits/describe.h"

#include "bnnd/version.h"
#include "server/formats/encoding_json.h"
#include "server/formats/json.h"
#include "server/formats/model_json.h"
#include "server/formats/scores_json.h"

/* Sets a member and returns the object; if that fails, frees both and returns NULL. */
static json_t *with(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0) return object;
    json_decref(object);
    return NULL;
}

static json_t *feature_names(const bnnd_encoding *encoding) {
    json_t *names = json_array();
    for (int i = 0; i < encoding->feature_count; i++)
        names = json_with(names, json_of_string(encoding->features[i].name));
    return names;
}

static json_t *target_names(const bnnd_encoding *encoding) {
    json_t *names = json_array();
    for (int i = 0; i < encoding->shape.targets; i++)
        names = json_with(names, json_of_string(encoding->targets[i].name));
    return names;
}

static json_t *with_count(json_t *options, const char *name, int count) {
    return count ? with(options, name, json_integer(count)) : options;
}

static json_t *with_number(json_t *options, const char *name, double number) {
    return number != 0 ? with(options, name, json_of_number(number)) : options;
}

static json_t *with_choice(json_t *options, const char *name, const char *choice) {
    return choice ? with(options, name, json_string(choice)) : options;
}

/* Those of the fit's method, with what was chosen where none was given. */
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

static json_t *validation_json(const bnnd_evidence *evidence, const bnnd_validation *validation) {
    if (validation->rows == 0) return json_null();
    const bnnd_encoding *encoding = evidence->encoding;
    json_t *scores = json_object(), *constant = json_object(), *linear = json_object();
    for (int i = 0; i < encoding->shape.targets; i++) {
        const char *name = encoding->targets[i].name;
        scores = with(scores, name, scores_to_json(&validation->comparisons[i].fit));
        constant = with(constant, name, scores_to_json(&validation->comparisons[i].constant));
        linear = with(linear, name, scores_to_json(&validation->comparisons[i].linear));
    }
    json_t *relevance = json_object();
    for (int i = 0; i < encoding->feature_count; i++)
        relevance =
            with(relevance, encoding->features[i].name, json_of_number(validation->relevance[i]));
    const bnnd_folds *folds = evidence->folds;
    return json_pack("{s:I, s:i, s:b, s:b, s:o, s:{s:o, s:o}, s:o}", "rows",
                     (json_int_t)validation->rows, "folds", folds->count, "ordered", folds->ordered,
                     "grouped", folds->grouped, "scores", scores, "baselines", "constant", constant,
                     "linear", linear, "relevance", relevance);
}

static json_t *diagnostics_json(const bnnd_assessment *assessment) {
    json_t *out =
        with(json_object(), "verdict", json_string(bnnd_verdict_names[assessment->verdict]));
    out = with(out, "reasons", json_of_notes(&assessment->reasons));
    out = with(out, "max_rhat", json_of_number(assessment->max_rhat));
    out = with(out, "min_ess", json_of_number(assessment->min_ess));
    return with(out, "divergences", json_integer(assessment->divergences));
}

/* All that the draws depend on, bit for bit, beside the request. */
static json_t *with_provenance(json_t *out, bnnd_device *device) {
    const bnnd_device_info info = bnnd_device_describe(device);
    out = with(out, "device", json_of_string(info.id));
    out = with(out, "device_name", json_of_string(info.name));
    out = with(out, "simd", json_of_string(info.simd[0] ? info.simd : NULL));
    out = with(out, "blas", json_of_string(info.blas[0] ? info.blas : NULL));
    return with(out, "build", json_string("bnnd " BNND_VERSION ", compiler " __VERSION__));
}

json_t *fit_describe(const fit_facts *facts) {
    const bnnd_evidence *evidence = facts->evidence;
    const bnnd_encoding *encoding = evidence->encoding;
    const bnnd_request *request = &evidence->plan->request;
    json_t *out = with(json_object(), "diagnostics", diagnostics_json(facts->assessment));
    out = with(out, "partial", json_boolean(evidence->partial));
    out = with(out, "warnings", facts->warnings ? json_of_notes(facts->warnings) : json_array());
    out = with(out, "dataset", json_of_string(facts->dataset));
    out = with(out, "rows", json_integer(evidence->rows->count));
    out = with(out, "targets", target_names(encoding));
    out = with(out, "features", feature_names(encoding));
    out = with(out, "weights", json_of_string(encoding->weights));
    out = with(out, "offset", json_of_string(encoding->offset));
    out = with(out, "model", model_to_json(facts->model));
    out = with(out, "parameter_count", json_integer(evidence->draws.dimension));
    out = with(out, "method", json_string(bnnd_method_names[request->method]));
    out = with(out, "chains", json_integer(evidence->draws.chains));
    out = with(out, "warmup", json_integer(request->warmup));
    out = with(out, "draws", json_integer(evidence->draws.draws));
    out = with(out, "options", options_json(&request->options));
    out = with(out, "seed", json_integer((json_int_t)request->seed));
    out = with_provenance(out, facts->device);
    out = with(out, "validation", validation_json(evidence, &facts->assessment->validation));
    return with(out, "encoding", encoding_public_json(encoding));
}
