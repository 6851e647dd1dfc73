/* Declares every field of a job once, and reads them. */
#include "server/jobs/spec.h"

#include "server/formats/seed.h"

#include <math.h>
#include <string.h>

/* JSON readers that hold numbers as doubles keep integers exact up to here. */
#define LARGEST_SEED ((UINT64_C(1) << 53) - 1)
static const uint64_t NO_SEED = UINT64_MAX;

#define COUNT_OPTION(member, most, text) \
    { #member, FIELD_INT, offsetof(bnnd_options, member), .help = (text), .min = 1, .max = (most) }

static bnnd_status refuse_unbuilt(const field_place *place, const char *reason, bnnd_error *err) {
    const field_spec unbuilt = {.name = place->path, .type = FIELD_UNBUILT, .help = reason};
    return field_read(&unbuilt, json_true(), place, NULL, err);
}

static bool is_word(const json_t *value, const char *word) {
    return json_is_string(value) && strcmp(json_string_value(value), word) == 0;
}

static bnnd_status read_choice(const char *const *choices, int count, json_t *value,
                               const field_place *place, void *member, bnnd_error *err) {
    const field_spec choice = {
        .name = place->path, .type = FIELD_CHOICE, .choices = choices, .choice_count = count};
    return field_read(&choice, value, place, member, err);
}

const char *const job_kind_names[JOB_KINDS] = {[JOB_FIT] = "fit", [JOB_PREDICT] = "predict"};
static const char *const executor_choices[] = {"local"};

static bnnd_status parse_kind(json_t *value, const field_place *place, void *member,
                              bnnd_error *err) {
    if (is_word(value, "sweep"))
        return refuse_unbuilt(place, "Kind \"sweep\" is not built: submit each fit as a job.", err);
    return read_choice(job_kind_names, JOB_KINDS, value, place, member, err);
}

static bnnd_status parse_executor(json_t *value, const field_place *place, void *member,
                                  bnnd_error *err) {
    if (is_word(value, "slurm"))
        return refuse_unbuilt(place, "Executor \"slurm\" is not built: use \"local\".", err);
    return read_choice(executor_choices, COUNT_OF(executor_choices), value, place, member, err);
}

static bnnd_status read_string(json_t *value, const field_place *place, void *member,
                               bnnd_error *err) {
    return field_read(&(field_spec){.name = place->path, .type = FIELD_STRING}, value, place,
                      member, err);
}

static bnnd_status parse_device(json_t *value, const field_place *place, void *member,
                                bnnd_error *err) {
    if (json_array_size(value) > 1)
        return refuse_unbuilt(
            place, "A job on several devices is not built: name one, or submit a job for each.",
            err);
    return read_string(json_array_size(value) == 1 ? json_array_get(value, 0) : value, place,
                       member, err);
}

static bnnd_status parse_model(json_t *value, const field_place *place, void *member,
                               bnnd_error *err) {
    model_choice *model = member;
    model->given = true;
    if (json_is_string(value)) return read_string(value, place, &model->ref, err);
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

static bnnd_status parse_validate(json_t *value, const field_place *place, void *member,
                                  bnnd_error *err) {
    validate_choice *validate = member;
    validate->wish = json_is_false(value) ? VALIDATE_OFF : VALIDATE_ON;
    if (json_is_boolean(value)) return BNND_OK;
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
     .help = "nuts, hmc, mclmc: the mass matrix that warm-up learns.", .choices = bnnd_metric_names,
     .choice_count = BNND_METRICS},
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
    {"kind", FIELD_CUSTOM, offsetof(job_spec, kind), .help = "What the job makes.",
     .choices = job_kind_names, .choice_count = JOB_KINDS, .parse = parse_kind},
    {NULL, FIELD_INLINE, offsetof(job_spec, data), .members = &data_fields},
    {"model", FIELD_CUSTOM, offsetof(job_spec, model),
     .help = "A model's id, name or definition; by default {}.", .members = &model_fields,
     .shape = "string", .parse = parse_model},
    {"name", FIELD_NAME, offsetof(job_spec, name),
     .help = "The name for the job, and for the fit that it makes."},
    {"device", FIELD_CUSTOM, offsetof(job_spec, device),
     .help = "Where it runs; by default on the model's device.", .shape = "string | string[]",
     .parse = parse_device},
    {"executor", FIELD_CUSTOM, offsetof(job_spec, executor), .help = "What runs its tasks.",
     .choices = executor_choices, .choice_count = COUNT_OF(executor_choices),
     .parse = parse_executor},
    {"method", FIELD_CHOICE, offsetof(job_spec, request.method), .help = "How to sample.",
     .choices = bnnd_method_names, .choice_count = BNND_METHODS},
    {"chains", FIELD_INT, offsetof(job_spec, request.chains), .help = "How many chains to run.",
     .min = 1, .max = BNND_MAX_CHAINS},
    {"warmup", FIELD_INT, offsetof(job_spec, request.warmup),
     .help = "Iterations of each chain that tune the sampler and are not kept.", .min = 0,
     .max = BNND_MAX_STEPS},
    {"draws", FIELD_INT, offsetof(job_spec, request.draws), .help = "Draws to keep of each chain.",
     .min = 1, .max = BNND_MAX_DRAWS},
    {"options", FIELD_OBJECT, offsetof(job_spec, options),
     .help = "The method's settings; for a predict job, the options of predict.",
     .members = &option_fields},
    {"seed", FIELD_INT64, offsetof(job_spec, request.seed),
     .help = "The same request and seed give the same draws. Chosen and reported if absent.",
     .min = 0, .max = LARGEST_SEED},
    {"max_seconds", FIELD_NUMBER, offsetof(job_spec, request.max_seconds),
     .help = "A budget of compute time, inside which the job ends with a whole fit.", .min = 0,
     .max = INFINITY, .above_min = true},
    {"validate", FIELD_CUSTOM, offsetof(job_spec, validate),
     .help = "Extra fits that score rows they never saw, or false. On by default for method auto.",
     .members = &validate_fields, .shape = "boolean", .parse = parse_validate},
    {"from_fit", FIELD_STRING, offsetof(job_spec, from_fit),
     .help = "A fit whose chains, model, features and encoding this one starts from."},
    {"fit", FIELD_STRING, offsetof(job_spec, fit),
     .help = "For a predict job: the fit that scores the dataset."},
    {"by", FIELD_UNBUILT, .help = "Sweeps are not built: submit a job for each group."},
    {"vary", FIELD_UNBUILT, .help = "Sweeps are not built: submit a job for each variant."},
};
const field_table job_fields = {job_rows, COUNT_OF(job_rows)};

static bool suits(int kind, const char *field) {
    static const char *const of_both[] = {"kind",     "dataset", "name", "device",
                                          "executor", "options", "seed"};
    for (int i = 0; i < COUNT_OF(of_both); i++)
        if (strcmp(field, of_both[i]) == 0) return true;
    return (kind == JOB_PREDICT) == (strcmp(field, "fit") == 0);
}

static bnnd_status refuse_for_kind(int kind, const char *within, const char *field,
                                   bnnd_error *err) {
    const field_path path = field_path_of(&(field_place){.path = within}, field);
    return FAIL_FIELD(err, path.text,
                      "`%s` does not belong in a job of kind \"%s\". Leave it out, or set `kind` "
                      "to \"%s\".",
                      path.text, job_kind_names[kind],
                      job_kind_names[kind == JOB_FIT ? JOB_PREDICT : JOB_FIT]);
}

static bnnd_status check_suits_kind(json_t *object, int kind, bnnd_error *err) {
    const field_table *options = kind == JOB_FIT ? &sampling_fields : &predict_option_fields;
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value)
        if (!json_is_null(value) && !suits(kind, key)) return refuse_for_kind(kind, NULL, key, err);
    json_object_foreach (json_object_get(object, "options"), key, value)
        if (!json_is_null(value) && !field_find(options, key))
            return refuse_for_kind(kind, "options", key, err);
    return BNND_OK;
}

/* Predict's options have a device and a seed too. The job's own win, so that they can be pinned. */
static bnnd_status merge_options(job_spec *spec, bnnd_error *err) {
    predict_options *predicting = &spec->options.predicting;
    spec->request.options = spec->options.sampling;
    if (!spec->device) spec->device = predicting->device;
    if (spec->request.seed == NO_SEED && predicting->seed >= 0)
        spec->request.seed = (uint64_t)predicting->seed;
    if (spec->request.seed == NO_SEED) TRY(seed_choose(&spec->request.seed, err));
    predicting->seed = (int64_t)spec->request.seed;
    return BNND_OK;
}

bnnd_status job_spec_parse(json_t *object, memory_pool *pool, job_spec *out, bnnd_error *err) {
    *out = (job_spec){.model.definition.model = bnnd_model_default(),
                      .request = {.method = BNND_METHODS, .warmup = BNND_AUTO, .seed = NO_SEED},
                      .options.predicting = DEFAULT_PREDICT_OPTIONS};
    TRY(fields_parse(&job_fields, object, &(field_place){.pool = pool}, out, err));
    TRY(check_suits_kind(object, out->kind, err));
    return merge_options(out, err);
}

void job_spec_free(job_spec *spec) {
    bnnd_model_free(&spec->model.definition.model);
}

bnnd_status job_check_room(bnnd_device *device, size_t bytes, bnnd_error *err) {
    const bnnd_device_info info = bnnd_device_describe(device);
    if (bytes <= info.memory_bytes) return BNND_OK;
    return FAIL(err, BNND_TOO_LARGE, "device_too_small",
                "This job needs %zu bytes of memory on %s, which has %zu. Name another device, or "
                "fit with fewer chains or folds, or a smaller network.",
                bytes, info.id, info.memory_bytes);
}
