/* Checks a request against its method, and lays the fit out as stages. */
#include "bnnd/schedule.h"

#include "bnnd/util.h"
#include "infer/samplers/samplers.h"
#include "infer/schedule/defaults.h"

#include <string.h>

enum { MOST_SVI_STEPS = 200000 }; /* the limit when SVI stops on convergence */

static bnnd_status refuse_option(const bnnd_schedule *schedule, const char *field, int option,
                                 bnnd_error *err) {
    char methods[256] = "";
    for (int m = 0; m < BNND_METHODS; m++) {
        const size_t length = strlen(methods);
        if (samplers[m].takes & option)
            snprintf(methods + length, sizeof methods - length, "%s%s", length ? " or " : "",
                     bnnd_method_names[m]);
    }

    return FAIL_FIELD(err, field,
                      "Method %s%s does not use %s. Remove it, or set \"method\" to %s.",
                      bnnd_method_names[schedule->request.method],
                      schedule->automatic ? ", which auto chose," : "", field, methods);
}

static bnnd_status check_options_belong(const bnnd_schedule *schedule, bnnd_error *err) {
    const bnnd_options *o = &schedule->request.options;
    const struct {
        const char *field;
        bool given;
        int option;
    } options[] = {
        {"warmup", schedule->request.warmup > 0, TAKES_WARMUP},
        {"chains", schedule->request.chains > 1, TAKES_CHAINS},
        {"options.steps", o->steps != 0, TAKES_STEPS},
        {"options.learning_rate", o->learning_rate != 0, TAKES_LEARNING_RATE},
        {"options.batch_size", o->batch_size != 0, TAKES_BATCH_SIZE},
        {"options.particles", o->particles != 0, TAKES_PARTICLES},
        {"options.guide", o->guide != 0, TAKES_GUIDE},
        {"options.rank", o->rank != 0, TAKES_RANK},
        {"options.target_accept", o->target_accept != 0, TAKES_TARGET_ACCEPT},
        {"options.max_tree_depth", o->max_tree_depth != 0, TAKES_MAX_TREE_DEPTH},
        {"options.leapfrog_steps", o->leapfrog_steps != 0, TAKES_LEAPFROG_STEPS},
        {"options.metric", o->metric != 0, TAKES_METRIC},
        {"options.thin", o->thin != 0, TAKES_THIN},
        {"options.energy_variance", o->energy_variance != 0, TAKES_ENERGY_VARIANCE},
    };

    for (int i = 0; i < COUNT_OF(options); i++)
        if (options[i].given && !(samplers[schedule->request.method].takes & options[i].option))
            return refuse_option(schedule, options[i].field, options[i].option, err);
    return BNND_OK;
}

static bool has_flat_prior(const bnnd_model *model) {
    for (int l = 1; l < BNND_MAX_LAYERS; l++)
        if (model->weight_priors[l].kind == BNND_PRIOR_FLAT)
            return true;

    const bnnd_prior_kind weight = model->weight_priors[0].kind, bias = model->bias_priors[0].kind;
    const bool uses_common =
        weight == BNND_PRIOR_UNSET || (model->bias && bias == BNND_PRIOR_UNSET);
    return weight == BNND_PRIOR_FLAT || bias == BNND_PRIOR_FLAT ||
           (uses_common && model->prior.kind == BNND_PRIOR_FLAT);
}

static bnnd_status check_method_suits(const bnnd_model *model, const bnnd_schedule *schedule,
                                      bnnd_error *err) {
    const bnnd_request *request = &schedule->request;
    const int dimension = schedule->network.dimension;

    if (request->method == BNND_METHOD_PRIOR &&
        (has_flat_prior(model) || model->noise.kind == BNND_NOISE_FLAT))
        return FAIL_FIELD(
            err, "method",
            "A flat prior has no draws. Give the model proper priors, or choose another method.");

    if (request->options.batch_size && bnnd_is_ode(model))
        return FAIL_FIELD(err, "options.batch_size",
                          "A neural ODE simulates whole series, so it has no minibatches. Remove "
                          "options.batch_size.");

    if (request->method == BNND_METHOD_MCLMC && dimension < 2)
        return FAIL_FIELD(
            err, "method",
            "MCLMC needs two parameters at least, and this model has one. Use \"nuts\".");

    if (request->options.metric == BNND_METRIC_DENSE && dimension > BNND_MAX_DENSE_DIMENSION)
        return FAIL_FIELD(err, "options.metric",
                          "A dense metric takes at most %d parameters, and this model has %d. Use "
                          "\"low_rank\" or \"diagonal\".",
                          BNND_MAX_DENSE_DIMENSION, dimension);

    if (request->options.metric == BNND_METRIC_KRONECKER &&
        !samplers[request->method].takes_kronecker)
        return FAIL_FIELD(err, "options.metric",
                          "A kronecker metric never stops adapting, so method %s would not be "
                          "exact with it. Use \"mclmc\" or \"sghmc\", or another metric.",
                          bnnd_method_names[request->method]);
    if (request->method == BNND_METHOD_SGHMC && request->options.metric &&
        request->options.metric != BNND_METRIC_KRONECKER &&
        request->options.metric != BNND_METRIC_DIAGONAL)
        return FAIL_FIELD(err, "options.metric",
                          "Method sghmc has no %s metric. Use \"diagonal\" or \"kronecker\".",
                          bnnd_metric_names[request->options.metric]);

    if (request->options.rank && request->options.guide == BNND_GUIDE_DIAGONAL)
        return FAIL_FIELD(
            err, "options.rank",
            "A diagonal guide has no rank. Remove it, or set \"guide\" to \"low_rank\".");
    if (request->options.rank && request->options.metric &&
        request->options.metric != BNND_METRIC_LOW_RANK)
        return FAIL_FIELD(err, "options.rank",
                          "A %s metric has no rank. Remove it, or set \"metric\" to \"low_rank\".",
                          bnnd_metric_names[request->options.metric]);

    if ((int64_t)request->draws * request->options.thin > BNND_MAX_STEPS)
        return FAIL_FIELD(
            err, "options.thin",
            "%d draws thinned by %d take over %d steps. Ask for fewer draws, or thin less.",
            request->draws, request->options.thin, BNND_MAX_STEPS);
    return BNND_OK;
}

/* Skips a stage with no iterations. `share` holds the stage's cost in gradients until add_stages
 * normalises it. */
static void add_stage(bnnd_schedule *schedule, bnnd_stage stage, double cost_of_iteration) {
    if (stage.iterations == 0)
        return;

    if (stage.batch_rows == 0)
        stage.batch_rows = schedule->request.options.batch_size;
    if (stage.batch_rows >= schedule->rows)
        stage.batch_rows = 0;
    const int64_t usual_rows = schedule->request.options.batch_size
                                   ? schedule->request.options.batch_size
                                   : schedule->rows;
    const double rows = stage.batch_rows ? (double)stage.batch_rows / (double)usual_rows : 1;

    stage.share = stage.iterations * cost_of_iteration * rows;
    stage.continues = schedule->stage_count > 0 && stage.sampler != SAMPLER_ADAM &&
                      schedule->stages[schedule->stage_count - 1].sampler == stage.sampler;
    schedule->stages[schedule->stage_count++] = stage;
}

static void add_stages(bnnd_schedule *schedule) {
    const bnnd_request *request = &schedule->request;
    const bnnd_options *options = &request->options;
    const bnnd_method method = request->method;
    /* Gradients in an iteration, roughly. */
    const double iteration_cost = method == BNND_METHOD_HMC ? options->leapfrog_steps
                                  : method == BNND_METHOD_NUTS
                                      ? (schedule->network.is_linear ? 10 : 300)
                                      : 1;

    const warm_start start = default_warm_start(schedule);
    for (int i = 0; i < WARM_PULLS; i++)
        add_stage(schedule,
                  (bnnd_stage){.phase = "warm_start",
                               .sampler = SAMPLER_ADAM,
                               .iterations = start.pulled_steps,
                               .learning_rate = start.rough_rate,
                               .objective = BNND_ROUGH_FIT,
                               .pull = start.pulls[i]},
                  1);
    add_stage(schedule,
              (bnnd_stage){.phase = "warm_start",
                           .sampler = SAMPLER_ADAM,
                           .iterations = start.rough_steps,
                           .batch_rows = start.rough_batch_rows,
                           .learning_rate = start.rough_rate,
                           .objective = BNND_ROUGH_FIT},
              1);
    add_stage(schedule,
              (bnnd_stage){.phase = "warm_start",
                           .sampler = SAMPLER_ADAM,
                           .iterations = start.posterior_steps,
                           .learning_rate = start.posterior_rate,
                           .reviewed = schedule->automatic || schedule->network.dynamics.states},
              1);
    add_stage(schedule,
              (bnnd_stage){.phase = "warm_start",
                           .sampler = BNND_METHOD_NUTS,
                           .iterations = start.nuts_iterations},
              10);

    if (method == BNND_METHOD_SVI) {
        const bool stops_itself = options->steps == 0;
        add_stage(schedule,
                  (bnnd_stage){.phase = "optimizing",
                               .yields = BNND_YIELDS_TRACE,
                               .sampler = method,
                               .iterations = stops_itself ? MOST_SVI_STEPS : options->steps,
                               .stops_itself = stops_itself,
                               .learning_rate = (float)options->learning_rate},
                  options->particles * (stops_itself ? 0.2 : 1));
    }

    add_stage(schedule,
              (bnnd_stage){.phase = "warmup",
                           .sampler = method,
                           .iterations = request->warmup,
                           .reviewed = schedule->automatic},
              iteration_cost);
    /* A round counts by a guess at the chance that it is needed. */
    const int rounds = schedule->settles ? SETTLING_ROUNDS : 1;
    for (int round = 0; round < rounds; round++)
        add_stage(schedule,
                  (bnnd_stage){.phase = "sampling",
                               .yields = BNND_YIELDS_DRAWS,
                               .sampler = method,
                               .iterations = request->draws * round_thinning(schedule, round),
                               .reviewed = round + 1 < rounds,
                               .may_be_last = round + 1 < rounds},
                  iteration_cost / (1 << 2 * round));

    for (int s = 0; s < schedule->stage_count; s++)
        schedule->gradients += schedule->stages[s].share;
    for (int s = 0; s < schedule->stage_count; s++)
        schedule->stages[s].share /= schedule->gradients;
}

bnnd_status bnnd_schedule_fit(bnnd_model *model, const bnnd_data_shape *shape, int64_t rows,
                              const bnnd_request *request, bnnd_schedule *out, bnnd_notes *warnings,
                              bnnd_error *err) {
    if (rows < 1)
        return FAIL(err, BNND_INVALID, "no_rows",
                    "There are no rows to fit. Send a table with at least one.");

    const bool is_smooth = gets_smooth_model(model, shape, rows, request->method);
    bnnd_resolve_model(model, shape, rows, request->method);
    *out = (bnnd_schedule){.noise = model->noise,
                           .rows = rows,
                           .automatic = request->method == BNND_METHOD_AUTO,
                           .is_smooth = is_smooth,
                           .request = *request};
    TRY(bnnd_model_network(model, shape, &out->network, err));

    if (out->automatic)
        out->request.method = default_method(out);
    TRY(check_options_belong(out, err));
    fill_in_defaults(out);
    TRY(check_method_suits(model, out, err));
    add_stages(out);

    if (samplers[out->request.method].has_metric && out->request.warmup < 50)
        bnnd_notes_add(warnings, "short_warmup",
                       "A warm-up of %d iterations cannot tune the step size well. Raise "
                       "\"warmup\", or leave it out.",
                       out->request.warmup);
    return BNND_OK;
}
