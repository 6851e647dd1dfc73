/* Declares every field of a job once, and reads them. */
#include "server/jobs/spec.h"

#include "server/base/seed.h"

#include <math.h>
#include <string.h>

static const uint64_t NO_SEED = UINT64_MAX;

#define COUNT_OPTION(member, most, text) \
    { #member, FIELD_INT, offsetof(bnnd_options, member), .help = (text), .min = 1, .max = (most) }

const char *const job_kind_names[JOB_KINDS] = {
    [JOB_FIT] = "fit", [JOB_PREDICT] = "predict", [JOB_SWEEP] = "sweep"};
const char *const executor_names[EXECUTORS] = {
    [EXECUTOR_LOCAL] = "local", [EXECUTOR_SLURM] = "slurm"};

static bnnd_status read_string(json_t *value, const field_context *place, void *member,
                               bnnd_error *err) {
    return field_read(&(field_spec){.name = place->path, .type = FIELD_STRING}, value, place,
                      member, err);
}

static bnnd_status parse_devices(json_t *value, const field_context *place, void *member,
                                 bnnd_error *err) {
    const bnnd_names *names = member;
    TRY(field_read(&(field_spec){.name = place->path, .type = FIELD_STRINGS}, value, place, member,
                   err));
    if (names->count >= 1 && names->count <= BNND_MAX_JOB_DEVICES)
        return BNND_OK;
    return FAIL_FIELD(err, place->path, "`device` must name from 1 to %d devices, not %d.",
                      BNND_MAX_JOB_DEVICES, names->count);
}

static bnnd_status parse_variants(json_t *value, const field_context *place, void *member,
                                  bnnd_error *err) {
    const size_t count = json_array_size(value);
    bool are_objects = count > 0;
    for (size_t i = 0; i < count; i++)
        are_objects &= json_is_object(json_array_get(value, i));
    if (!are_objects)
        return field_refuse(
            value, place, "a list of overrides, such as [{\"model\": {\"hidden\": [8]}}, {}]", err);
    if (count > BNND_MAX_SWEEP_MEMBERS)
        return FAIL_FIELD(err, place->path,
                          "`vary` has %zu entries, and a sweep may have %d members. Split it.",
                          count, BNND_MAX_SWEEP_MEMBERS);
    *(json_t **)member = value;
    return BNND_OK;
}

bnnd_status variant_blame(int index, bnnd_status status, bnnd_error *err) {
    if (status == BNND_OK || status == BNND_NO_MEMORY)
        return status;
    char entry[24];
    snprintf(entry, sizeof entry, "vary.%d", index);
    field_blame_within(err, entry);
    bnnd_error_set(err, status, err->code, err->field, err->column, err->row,
                   "In entry %d of `vary`, counted from 0: %s", index, err->message);
    return status;
}

static bnnd_status parse_model(json_t *value, const field_context *place, void *member,
                               bnnd_error *err) {
    model_choice *model = member;
    model->given = true;
    if (json_is_string(value))
        return read_string(value, place, &model->ref, err);
    if (!json_is_object(value))
        return field_refuse(value, place,
                            "an id, a name, or a definition such as {\"hidden\": [20]}", err);
    model_definition definition;
    TRY(model_definition_parse(value, place, &definition, err));
    model->definition = definition;
    return BNND_OK;
}

static const field_spec validate_rows[] = {
    {"holdout", FIELD_NUMBER, offsetof(bnnd_validate, holdout),
     .help = "The share of the rows that one extra fit never sees.", .min = 0, .max = 1,
     .above_min = true, .below_max = true},
    {"folds", FIELD_INT, offsetof(bnnd_validate, folds),
     .help = "How many extra fits to make, each without its own part of the rows.", .min = 2,
     .max = BNND_MAX_FOLDS},
    {"order_by", FIELD_STRING, offsetof(bnnd_validate, order_by),
     .help = "A column whose latest rows are held out."},
    {"group_by", FIELD_STRING, offsetof(bnnd_validate, group_by),
     .help = "A column whose groups are held out whole."},
};
static const field_table validate_fields = {validate_rows, COUNT_OF(validate_rows)};

static bnnd_status parse_validate(json_t *value, const field_context *place, void *member,
                                  bnnd_error *err) {
    validate_choice *validate = member;
    validate->mode = json_is_false(value) ? VALIDATE_OFF : VALIDATE_ON;
    if (json_is_boolean(value))
        return BNND_OK;
    if (json_is_object(value))
        return fields_parse(&validate_fields, value, place, &validate->how, err);
    return field_refuse(value, place, "{\"holdout\": 0.2}, {\"folds\": 5}, true or false", err);
}

static const field_spec sampling_rows[] = {
    COUNT_OPTION(steps, BNND_MAX_STEPS, "svi: how many steps the optimiser may take."),
    {"learning_rate", FIELD_NUMBER, offsetof(bnnd_options, learning_rate),
     .help = "svi: Adam's first rate, which then decays.", .min = 0, .max = INFINITY,
     .above_min = true},
    COUNT_OPTION(batch_size, BNND_MAX_ROWS, "svi, sghmc: the rows in a minibatch."),
    COUNT_OPTION(particles, BNND_MAX_CHAINS, "svi: draws from the guide for each step."),
    {"guide", FIELD_CHOICE, offsetof(bnnd_options, guide),
     .help = "svi: the covariance of the normal guide.", .choices = bnnd_guide_names,
     .choice_count = BNND_GUIDES},
    COUNT_OPTION(rank, BNND_MAX_RANK, "The rank of a low_rank guide or metric."),
    {"target_accept", FIELD_NUMBER, offsetof(bnnd_options, target_accept),
     .help = "nuts, hmc: the acceptance rate that the step size is tuned to.", .min = 0, .max = 1,
     .above_min = true, .below_max = true},
    COUNT_OPTION(max_tree_depth, BNND_MAX_TREE_DEPTH, "nuts: how often a trajectory may double."),
    {"metric", FIELD_CHOICE, offsetof(bnnd_options, metric),
     .help = "nuts, hmc, mclmc, sghmc: the mass matrix that is learned.",
     .choices = bnnd_metric_names, .choice_count = BNND_METRICS},
    COUNT_OPTION(leapfrog_steps, BNND_MAX_STEPS, "hmc: the mean length of a trajectory."),
    COUNT_OPTION(thin, BNND_MAX_STEPS, "Iterations for each draw that is kept."),
    {"energy_variance", FIELD_NUMBER, offsetof(bnnd_options, energy_variance),
     .help = "mclmc: the energy error per dimension that the step size is tuned to.", .min = 0,
     .max = INFINITY, .above_min = true},
};
static const field_table sampling_fields = {sampling_rows, COUNT_OF(sampling_rows)};

static const field_spec option_rows[] = {
    {NULL, FIELD_INLINE, offsetof(job_options, sampling), .members = &sampling_fields},
    {NULL, FIELD_INLINE, offsetof(job_options, predicting), .members = &predict_option_fields},
};
static const field_table option_fields = {option_rows, COUNT_OF(option_rows)};

static const field_spec job_rows[] = {
    {"kind", FIELD_CHOICE, offsetof(job_spec, kind), .help = "What the job makes.",
     .choices = job_kind_names, .choice_count = JOB_KINDS},
    {NULL, FIELD_INLINE, offsetof(job_spec, fit_request.data), .members = &data_fields},
    {"model", FIELD_CUSTOM, offsetof(job_spec, fit_request.model),
     .help = "A model's id, name or definition; by default {}.", .members = &model_fields,
     .shape = "string", .parse = parse_model},
    {"name", FIELD_NAME, offsetof(job_spec, name),
     .help = "The name for the job, and for the fit that it makes."},
    {"device", FIELD_CUSTOM, offsetof(job_spec, devices),
     .help = "Where it runs, or a list to spread it over; by default on the model's device.",
     .shape = "string | string[]", .parse = parse_devices},
    {"tuning", FIELD_CUSTOM, offsetof(job_spec, fit_request.tuning),
     .help = "A fit's `tuning`, to repeat that fit bit for bit; by default the device's own.",
     .members = &tuning_fields, .parse = tuning_parse},
    {"executor", FIELD_CHOICE, offsetof(job_spec, executor), .help = "What runs its tasks.",
     .choices = executor_names, .choice_count = EXECUTORS},
    {"method", FIELD_CHOICE, offsetof(job_spec, fit_request.request.method),
     .help = "How to sample.", .choices = bnnd_method_names, .choice_count = BNND_METHODS},
    {"chains", FIELD_INT, offsetof(job_spec, fit_request.request.chains),
     .help = "How many chains to run.", .min = 1, .max = BNND_MAX_CHAINS},
    {"warmup", FIELD_INT, offsetof(job_spec, fit_request.request.warmup),
     .help = "Iterations of each chain that tune the sampler and are not kept.", .min = 0,
     .max = BNND_MAX_STEPS},
    {"draws", FIELD_INT, offsetof(job_spec, fit_request.request.draws),
     .help = "Draws to keep of each chain.", .min = 1, .max = BNND_MAX_DRAWS},
    {"options", FIELD_OBJECT, offsetof(job_spec, options),
     .help = "The method's settings; for a predict job, the options of predict.",
     .members = &option_fields},
    {"seed", FIELD_INT64, offsetof(job_spec, fit_request.request.seed),
     .help = "The same request and seed give the same draws. Chosen and reported if absent.",
     .min = 0, .max = LARGEST_SEED},
    {"max_seconds", FIELD_NUMBER, offsetof(job_spec, fit_request.request.max_seconds),
     .help = "A budget of compute time, inside which the job ends with a whole fit.", .min = 0,
     .max = INFINITY, .above_min = true},
    {"validate", FIELD_CUSTOM, offsetof(job_spec, fit_request.validate),
     .help = "Extra fits that score rows they never saw, or false. On by default for method auto, "
             "and for `vary`.",
     .members = &validate_fields, .shape = "boolean", .parse = parse_validate},
    {"from_fit", FIELD_STRING, offsetof(job_spec, from_fit),
     .help = "A fit whose chains, model, features and encoding this one starts from."},
    {"add", FIELD_STRING, offsetof(job_spec, fit_request.add),
     .help = "With `from_fit`: a dataset of new rows. The new fit is of the old rows and these."},
    {"fit", FIELD_STRING, offsetof(job_spec, fit),
     .help = "For a predict job: the fit that scores the dataset."},
    {"by", FIELD_STRING, offsetof(job_spec, by),
     .help = "For a sweep: a column, with a fit for each of its values."},
    {"vary", FIELD_CUSTOM, offsetof(job_spec, vary), .shape = "object[]", .parse = parse_variants,
     .help = "For a sweep: overrides of this job's fields, with a fit for each."},
};
const field_table job_fields = {job_rows, COUNT_OF(job_rows)};

/* The kind of job that the field belongs to, or JOB_KINDS if it belongs to all. A sweep also takes
 * the fields of a fit. */
static int kind_with(const char *field) {
    static const char *const of_all[] = {"kind",     "dataset", "name", "device",
                                         "executor", "options", "seed"};
    for (int i = 0; i < COUNT_OF(of_all); i++)
        if (strcmp(field, of_all[i]) == 0)
            return JOB_KINDS;
    if (strcmp(field, "by") == 0 || strcmp(field, "vary") == 0)
        return JOB_SWEEP;
    return strcmp(field, "fit") == 0 ? JOB_PREDICT : JOB_FIT;
}

static bnnd_status check_belongs(int kind, int owner, const char *within, const char *field,
                                 bnnd_error *err) {
    if (owner == JOB_KINDS || owner == kind || (owner == JOB_FIT && kind == JOB_SWEEP))
        return BNND_OK;
    const field_path path = field_path_of(&(field_context){.path = within}, field);
    return FAIL_FIELD(err, path.text,
                      "`%s` does not belong in a job of kind \"%s\". Leave it out, or set `kind` "
                      "to \"%s\".",
                      path.text, job_kind_names[kind], job_kind_names[owner]);
}

static bnnd_status check_suits_kind(json_t *object, int kind, bnnd_error *err) {
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value)
        if (!json_is_null(value))
            TRY(check_belongs(kind, kind_with(key), NULL, key, err));
    json_object_foreach (json_object_get(object, "options"), key, value) {
        const int owner = field_find(&sampling_fields, key) ? JOB_FIT : JOB_PREDICT;
        if (!json_is_null(value))
            TRY(check_belongs(kind, owner, "options", key, err));
    }
    return BNND_OK;
}

/* Predict's options have a device and a seed too. The job's own win, so that they can be pinned. */
static bnnd_status merge_options(job_spec *spec, bnnd_error *err) {
    predict_options *predicting = &spec->options.predicting;
    spec->fit_request.request.options = spec->options.sampling;
    if (spec->devices.count == 0 && predicting->device)
        spec->devices = (bnnd_names){&predicting->device, 1};
    if (spec->fit_request.request.seed == NO_SEED && predicting->seed >= 0)
        spec->fit_request.request.seed = (uint64_t)predicting->seed;
    if (spec->fit_request.request.seed == NO_SEED)
        TRY(seed_choose(&spec->fit_request.request.seed, err));
    predicting->seed = (int64_t)spec->fit_request.request.seed;
    return BNND_OK;
}

bnnd_status job_spec_parse(json_t *object, memory_arena *arena, job_spec *out, bnnd_error *err) {
    *out = (job_spec){
        .fit_request.model.definition.model = bnnd_model_default(),
        .fit_request.request = {.method = BNND_METHODS, .warmup = BNND_AUTO, .seed = NO_SEED},
        .options.predicting = DEFAULT_PREDICT_OPTIONS};
    TRY(fields_parse(&job_fields, object, &(field_context){.arena = arena}, out, err));
    TRY(check_suits_kind(object, out->kind, err));
    if (out->fit_request.add && !out->from_fit)
        return FAIL_FIELD(err, "from_fit",
                          "`add` gives new rows for an earlier fit. Name that in `from_fit`.");
    return merge_options(out, err);
}

static bool is_any_given(const bnnd_options *o) {
    return o->steps || o->batch_size || o->particles || o->rank || o->guide || o->metric ||
           o->max_tree_depth || o->leapfrog_steps || o->thin || o->learning_rate != 0 ||
           o->target_accept != 0 || o->energy_variance != 0;
}

bnnd_status job_spec_inherit(job_spec *spec, const json_t *description, memory_arena *arena,
                             bnnd_error *err) {
    bnnd_request *request = &spec->fit_request.request;
    if (request->draws == 0)
        request->draws = (int)json_integer_value(json_object_get(description, "draws"));
    if (request->warmup == BNND_AUTO)
        request->warmup = (int)CLAMP(json_integer_value(json_object_get(description, "warmup")), 0,
                                     BNND_MAX_STEPS);

    json_t *options = arena_keep(arena, json_deep_copy(json_object_get(description, "options")));
    if (!options || is_any_given(&request->options))
        return BNND_OK;
    return fields_read(&sampling_fields, options, &(field_context){"from_fit", arena, false},
                       &request->options, err);
}

void job_spec_free(job_spec *spec) {
    bnnd_model_free(&spec->fit_request.model.definition.model);
}
