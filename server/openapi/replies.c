/* The shape of each JSON reply under /v1, with its members; shapes.h explains the notation. The
 * end-to-end tests check every reply that they get against these. */
#include "bnnd/assess.h"
#include "server/openapi/shapes.h"

/* clang-format off */
#define PAGE_OF(kind) \
    {kind "Item", "One of a list.", .same_as = kind " | Abridged"}, \
    {kind "Page", "Newest first.", MEMBERS( \
        HAS("items", kind "Item[]", NULL), \
        HAS("next", "string?", "The `after` that gives the next page."))}

#define WARNINGS HAS("warnings", "Note[]", "What was dropped, filled in or guessed.")
/* clang-format on */

static const char *likelihood_word(int index) {
    return index < BNND_LIKELIHOODS ? bnnd_likelihoods[index].name : NULL;
}

static const char *method_word(int index) {
    return index < BNND_METHODS ? bnnd_method_names[index] : NULL;
}

/* clang-format off */
const named_shape reply_shapes[] = {
    /* ---- Everywhere ---- */
    {"Note", "A warning, or a reason for a verdict.", MEMBERS(
        HAS("code", "string", "For programs."),
        HAS("message", "string", "The cause and the remedy."))},
    {"Error", "Why a request or a job failed.", MEMBERS(
        ALL_OF("Note"),
        MAY_HAVE("field", "string", "The field or option at fault."),
        MAY_HAVE("row", "integer", "The line in the user's file, from 1."),
        MAY_HAVE("column", "string", "The table's column."))},
    {"ErrorReply", "Any refusal or failure.", MEMBERS(
        HAS("error", "Error", NULL),
        MAY_HAVE("job", "Job", "With job_failed and job_cancelled."))},
    {"Resource", "What every dataset, model, job and fit has.", MEMBERS(
        HAS("id", "string", NULL),
        HAS("name", "string?", "Works wherever the id does."),
        HAS("created", "time", NULL))},
    {"Level", "A category or a class, of the type that it came as.",
        .same_as = "string | number | boolean"},
    {"Values", "Numbers in a parameter's shape.", .same_as = "number?[] | number?[][] | number?[][][] | number?[][][][]"},
    {"Layer", "A layer's type, or an object of that and its settings.", .same_as = "string | object"},

    /* ---- Status ---- */
    {"Health", "Whether the daemon can work.", MEMBERS(
        HAS("status", "'ok' | 'unhealthy'", NULL),
        HAS("version", "string", NULL),
        HAS("device", "string", "The default device."),
        MAY_HAVE("error", "Error", "Why it is unhealthy."))},
    {"Device", "A device, or a backend that has none.", MEMBERS(
        HAS("id", "string", NULL),
        HAS("name", "string", NULL),
        HAS("available", "boolean", NULL),
        HAS("reason", "string?", "Why it is not available, and the remedy."),
        HAS("memory_bytes", "integer", NULL),
        HAS("allocated_bytes", "integer", "By this daemon."),
        HAS("lost", "boolean", "Nothing will run on it until a restart."),
        HAS("gpu", "boolean", NULL),
        HAS("units", "integer", "Compute threads, or multiprocessors."),
        HAS("simd", "string?", "The CPU's path."),
        HAS("blas", "string?", "The library behind wide layers."))},
    {"Devices", "The CPU comes first.", MEMBERS(HAS("items", "Device[]", NULL))},

    /* ---- Datasets ---- */
    {"Table", "A table as JSON: {\"rows\": [{\"x\": 1}]}, {\"columns\": {\"x\": [1]}}, a bare "
              "list of rows, or what pandas' to_json writes.", .same_as = "object | any[]"},
    {"Column", "A column, as it was read.", MEMBERS(
        HAS("name", "string", NULL),
        HAS("type", "'number' | 'category' | 'datetime' | 'text'", NULL),
        HAS("missing", "integer", "How many cells are."),
        MAY_HAVE("identifier", "boolean", "It only identifies rows, so is no feature by default."),
        HAS("levels", "Level[]?", "Of a category: the first max_listed_levels."),
        MAY_HAVE("level_count", "integer", "Where there are more than are listed."))},
    {"Abridged", "An item that was too large for a list. It has all members but these.", MEMBERS(
        ALL_OF("Resource"),
        HAS("omitted", "string[]", "Their paths, such as validation.importance.")), .has_more = true},
    {"Dataset", "A stored table.", MEMBERS(
        ALL_OF("Resource"),
        HAS("rows", "integer", NULL),
        HAS("columns", "Column[]", NULL),
        WARNINGS)},
    PAGE_OF("Dataset"),

    /* ---- Models ---- */
    {"LikelihoodName", "A distribution of the target.", .word = likelihood_word},
    {"Distribution", "A distribution, with those parameters that it has.", MEMBERS(
        HAS("dist", "string", NULL),
        MAY_HAVE("df", "number", NULL),
        MAY_HAVE("components", "integer", NULL),
        MAY_HAVE("levels", "Level[]", NULL),
        MAY_HAVE("cutpoint_scale", "number", NULL),
        MAY_HAVE("zeros", "boolean", NULL),
        MAY_HAVE("loc", "number | Values", NULL),
        MAY_HAVE("scale", "number | Values", NULL),
        MAY_HAVE("low", "number", NULL),
        MAY_HAVE("high", "number", NULL))},
    {"Definition", "A network, its priors and its likelihood.", MEMBERS(
        HAS("hidden", "'auto' | integer[]", "The hidden layers' widths."),
        HAS("activation", "string", NULL),
        HAS("bias", "boolean", NULL),
        HAS("likelihood", "'auto' | LikelihoodName | Distribution", NULL),
        HAS("prior", "'auto' | Distribution", "Of every weight and bias."),
        MAY_HAVE("input_shape", "integer[]", NULL),
        MAY_HAVE("layers", "Layer[]", NULL),
        MAY_HAVE("output_layer", "boolean", NULL),
        MAY_HAVE("embeddings", "integer{}", NULL),
        MAY_HAVE("values", "object", "By parameter name. A list of models or fits leaves it out."),
        MAY_HAVE("frozen", "string | string[]", NULL),
        HAS("priors", "Prior{}", "Overrides, by parameter name."),
        HAS("noise", "'auto' | 'input_dependent' | Distribution", NULL),
        HAS("standardize", "boolean", NULL),
        MAY_HAVE("dynamics", "Dynamics", "Of a neural ODE."))},
    {"Dynamics", "How a neural ODE is solved.", MEMBERS(
        HAS("solver", "'rk4' | 'tsit5'", NULL),
        HAS("substeps", "integer", NULL),
        MAY_HAVE("abstol", "number", "If the solver chooses its steps."),
        MAY_HAVE("reltol", "number", "If the solver chooses its steps."),
        MAY_HAVE("max_steps", "integer", "The most that it tries from one row to the next."),
        HAS("latent_states", "integer", NULL),
        HAS("interpolation", "'hold' | 'linear'", NULL),
        HAS("initial_state", "'infer' | number[]", NULL))},
    {"Prior", "A prior's name, or that with its parameters.", .same_as = "string | Distribution"},
    {"Model", "A stored definition, whose priors are on a device.", MEMBERS(
        ALL_OF("Resource"),
        ALL_OF("Definition"),
        HAS("device", "string", NULL),
        MAY_HAVE("auto_device", "boolean", "No device was named, so each job takes the fastest."),
        HAS("device_bytes", "integer", "What the priors take there."),
        WARNINGS)},
    PAGE_OF("Model"),
    {"Scaling", "Inside the model, a value is (value - center) / scale.", MEMBERS(
        HAS("name", "string", NULL),
        HAS("center", "number", NULL),
        HAS("scale", "number", NULL),
        MAY_HAVE("feature", "string", "The column that an input comes from."),
        MAY_HAVE("origin", "number", "Of a logarithm or a ramp, which read (NAME - origin) / width."),
        MAY_HAVE("width", "number", NULL),
        MAY_HAVE("classes", "Level[]?", "Of a target."),
        MAY_HAVE("values", "number[]?", "Of a numeric target that takes only a few."),
        MAY_HAVE("floor", "number?", "The least that a numeric target can be."),
        MAY_HAVE("cap", "number?", "The most."),
        MAY_HAVE("whole", "boolean", "It holds whole numbers alone."))},
    {"Feature", "A column that the model reads. Dates are in seconds since 1970.", MEMBERS(
        HAS("name", "string", NULL),
        HAS("type", "'number' | 'category' | 'datetime'", NULL),
        MAY_HAVE("levels", "Level[]", "Of a category: the first max_listed_levels."),
        MAY_HAVE("level_count", "integer", "Where there are more than are listed."),
        MAY_HAVE("low", "number", "The least value that was fitted."),
        MAY_HAVE("high", "number", "The greatest."),
        MAY_HAVE("typical", "number", "What fills a gap."))},
    {"Time", "A neural ODE's times. Dates are in seconds.", MEMBERS(
        HAS("name", "string", NULL),
        HAS("type", "'number' | 'datetime'", NULL),
        HAS("scale", "number", "The network's unit of time."),
        HAS("step", "number?", "A long interval is crossed in equal pieces of about this length."),
        HAS("series", "string?", "The column that tells runs apart."),
        HAS("series_count", "integer", "How many were fitted."))},
    {"Encoding", "The scaled problem that the parameters belong to.", MEMBERS(
        HAS("inputs", "Scaling[]", NULL),
        HAS("targets", "Scaling[]", NULL),
        HAS("features", "Feature[]", NULL),
        MAY_HAVE("identifiers", "string[]", "Columns that only identify rows, so are no features."),
        MAY_HAVE("time", "Time", NULL))},
    {"LogProb", "The log joint at one point.", MEMBERS(
        HAS("log_prob", "number?", "With all constants and no Jacobian; null outside the support."),
        HAS("grad", "Values{}", "By parameter name."),
        HAS("device", "string", NULL),
        HAS("rows", "integer", NULL),
        HAS("model", "Definition", "With its auto fields resolved."),
        HAS("encoding", "Encoding", NULL),
        WARNINGS)},

    /* ---- Jobs ---- */
    {"Method", "A way to sample.", .word = method_word},
    {"Progress", "How far a job has come.", MEMBERS(
        HAS("phase", "string", NULL),
        HAS("fraction", "number", "From 0 to 1."),
        HAS("eta_seconds", "number?", NULL))},
    {"Stats", "What a job has cost.", MEMBERS(
        HAS("gradient_evaluations", "integer", "Over all chains and phases."),
        HAS("compute_seconds", "number", NULL),
        HAS("launches", "integer", NULL),
        HAS("transfers", "integer", "Between the host and the device."))},
    {"SlurmStatus", "A job's tasks on the cluster.", MEMBERS(
        HAS("array", "integer?", "Slurm's id of the latest array."),
        HAS("tasks", "integer", NULL),
        HAS("running", "integer", NULL),
        HAS("done", "integer", NULL),
        HAS("reason", "string?", "Why one is waiting, in Slurm's words."))},
    {"Tuning", "The choices that came from timing a card, and that the draws depend on.", MEMBERS(
        HAS("device", "string", NULL),
        MAY_HAVE("tile_rows", "integer", "The most rows that a GPU's block takes at once."),
        MAY_HAVE("min_threads", "integer", "The fewest threads in such a block."),
        MAY_HAVE("layered_weights", "integer", "From this many, layers are computed one by one."),
        MAY_HAVE("chains", "integer", "The most that a default fit spreads its draws over."))},
    {"State", "Of a job, or of a sweep's member.",
        .same_as = "'queued' | 'running' | 'succeeded' | 'failed' | 'cancelled'"},
    {"Job", "Work that outlasts its request.", MEMBERS(
        ALL_OF("Resource"),
        HAS("kind", "'fit' | 'predict' | 'sweep'", NULL),
        HAS("state", "State", NULL),
        HAS("dataset", "string", NULL),
        MAY_HAVE("model", "string?", "Null for an inline definition."),
        MAY_HAVE("from_fit", "string?", NULL),
        MAY_HAVE("executor", "'local' | 'slurm'", NULL),
        HAS("device", "string | string[]", "On a cluster, the one that each task opens."),
        MAY_HAVE("device_reason", "string?", "Why auto chose it; null for one that was named."),
        MAY_HAVE("tuning", "Tuning", "Of a fit or a sweep. It stays the same on a resume."),
        MAY_HAVE("slurm", "SlurmStatus", NULL),
        MAY_HAVE("by", "string?", "Of a sweep: the column, or null for one of variants."),
        MAY_HAVE("member_count", "integer", "Of a sweep."),
        MAY_HAVE("succeeded_count", "integer", "Of a sweep's members, so far."),
        MAY_HAVE("failed_count", "integer", "Of a sweep's members, so far."),
        MAY_HAVE("method", "Method", NULL),
        MAY_HAVE("chains", "integer", NULL),
        MAY_HAVE("warmup", "integer", NULL),
        MAY_HAVE("draws", "integer", "Kept per chain."),
        MAY_HAVE("rows", "integer", "Of a predict job's dataset."),
        MAY_HAVE("verdict", "Verdict?", "Of a predict job's fit."),
        HAS("seed", "integer", NULL),
        HAS("fit", "string?", "The id of the fit that it has made, or that it predicts with."),
        HAS("progress", "Progress", NULL),
        HAS("stats", "Stats", NULL),
        WARNINGS,
        HAS("error", "Error?", "Why it failed."),
        HAS("started", "time?", NULL),
        HAS("finished", "time?", NULL))},
    PAGE_OF("Job"),
    {"Member", "One fit of a sweep.", MEMBERS(
        HAS("key", "Level", "Its group, or its index in `vary`."),
        HAS("state", "State", "The job's, until it has succeeded or failed."),
        HAS("fit", "string?", NULL),
        HAS("seed", "integer", "With which the same fit, run alone, has the same draws."),
        HAS("error", "Error?", NULL),
        HAS("verdict", "Verdict?", NULL),
        HAS("validation", "Validation?", NULL),
        MAY_HAVE("rows", "integer", "Of a group."),
        MAY_HAVE("overrides", "object", "Of a variant."),
        MAY_HAVE("rank", "integer?", "Of a variant, from 1, by its held-out log density."),
        MAY_HAVE("difference", "number?", "In that, per row, from the best variant's."),
        MAY_HAVE("difference_se", "number?", "The difference's standard error."))},
    {"MemberPage", "A sweep's members, in the order of their keys.", MEMBERS(
        HAS("items", "Member[]", NULL),
        HAS("next", "integer?", "The `offset` that gives the next page."))},
    {"Result", "Of a predict job, or of a sweep.", .same_as = "ResultPage | MemberPage"},
    {"Event", "One server-sent event.", MEMBERS(HAS("data", "string", "A Job, as JSON."))},

    /* ---- Fits ---- */
    {"Verdict", "How far a fit can be trusted.", .same_as = "'ok' | 'warning' | 'unreliable'"},
    {"Diagnostics", "Convergence is judged on predictions and the log density.", MEMBERS(
        HAS("verdict", "Verdict", NULL),
        HAS("reasons", "Note[]", NULL),
        HAS("max_rhat", "number?", NULL),
        HAS("min_ess", "number?", NULL),
        HAS("divergences", "integer", NULL))},
    {"IntervalScore", "How the central intervals of one level did.", MEMBERS(
        HAS("level", "number", NULL),
        HAS("coverage", "number?", "The share of the rows inside."),
        HAS("width", "number?", "The mean."))},
    {"Scores", "Of one target, in its own units.", MEMBERS(
        HAS("rows", "integer", "Those scored."),
        HAS("mean_log_density", "number?", NULL),
        MAY_HAVE("rmse", "number?", "For numbers."),
        MAY_HAVE("bias", "number?", "For numbers: the mean of prediction less target."),
        MAY_HAVE("crps", "number?", "For numbers, and for ordered classes."),
        MAY_HAVE("intervals", "IntervalScore[]", "For numbers."),
        MAY_HAVE("censored_rows", "integer", "If any, `rmse`, `bias` and `crps` are null."),
        MAY_HAVE("concordance", "number?", "For a censored target: Harrell's index."),
        MAY_HAVE("accuracy", "number?", "For classes."),
        MAY_HAVE("brier", "number?", "For classes."),
        MAY_HAVE("ece", "number?", "For classes: the expected calibration error."),
        MAY_HAVE("auc", "number?", "For two classes: the area under the ROC curve."),
        MAY_HAVE("average_precision", "number?", "For two classes: of the second."))},
    {"Baselines", "Simpler models, scored on the same rows, by target.", MEMBERS(
        HAS("constant", "Scores{}", NULL),
        HAS("linear", "Scores{}", NULL))},
    {"Forecast", "Scores on the latest rows, of an extra fit that saw only earlier ones.", MEMBERS(
        HAS("by", "string", "The date among the features."),
        HAS("rows", "integer", NULL),
        HAS("scores", "Scores{}", "By target."),
        HAS("baselines", "Baselines", NULL))},
    {"Validation", "Scores on rows that extra fits never saw.", MEMBERS(
        HAS("rows", "integer", NULL),
        HAS("folds", "integer", NULL),
        HAS("ordered", "boolean", "The latest rows were held out."),
        HAS("grouped", "boolean", "Whole groups were."),
        HAS("scores", "Scores{}", "By target."),
        HAS("baselines", "Baselines", NULL),
        MAY_HAVE("importance", "number?{}", "By feature: what shuffling it adds to the error."),
        HAS("relevance", "number?{}", "By feature: the log density that shuffling it costs."),
        MAY_HAVE("latest", "Forecast?", "Where a date is among the features."))},
    {"GroupMember", "One group's part of a fit of groups.", MEMBERS(
        HAS("key", "Level", NULL),
        HAS("fit", "string?", "The id that it has alone, on the server that made it."),
        HAS("rows", "integer", NULL),
        HAS("verdict", "Verdict", NULL))},
    {"Fit", "Posterior draws, with all that predicting needs. Only its name ever changes.", MEMBERS(
        ALL_OF("Resource"),
        HAS("diagnostics", "Diagnostics", NULL),
        HAS("partial", "boolean", "Its job was cancelled."),
        WARNINGS,
        HAS("dataset", "string?", NULL),
        HAS("rows", "integer", "Those fitted."),
        HAS("targets", "string[]", NULL),
        HAS("features", "string[]", NULL),
        HAS("weights", "string?", "A column."),
        MAY_HAVE("weights_are", "string?", "How they were taken: counts, or relative."),
        MAY_HAVE("time", "string?", "The column, for a neural ODE."),
        MAY_HAVE("series", "string?", NULL),
        HAS("offset", "string?", "A column."),
        MAY_HAVE("censored", "string?", "A column."),
        MAY_HAVE("event", "string?", "A column."),
        HAS("model", "Definition", "With its auto fields resolved."),
        MAY_HAVE("automatic", "string[]", "What bnnd chose, and chooses again in an update."),
        MAY_HAVE("fresh_rows", "integer", "Of its table, when its chains last started afresh."),
        HAS("parameter_count", "integer", NULL),
        HAS("method", "Method", NULL),
        HAS("chains", "integer", NULL),
        HAS("warmup", "integer", NULL),
        HAS("draws", "integer", "Per chain."),
        HAS("options", "object", "The method's, with what was chosen."),
        HAS("seed", "integer", NULL),
        HAS("device", "string", NULL),
        HAS("device_name", "string", NULL),
        HAS("simd", "string?", NULL),
        HAS("blas", "string?", NULL),
        HAS("build", "string", NULL),
        MAY_HAVE("tuning", "Tuning", "Give it to a job with the same request, to repeat the fit."),
        HAS("validation", "Validation?", NULL),
        HAS("encoding", "Encoding", NULL),
        MAY_HAVE("job", "string", "The sweep that it is a member of."),
        MAY_HAVE("key", "Level", "Its key there."),
        MAY_HAVE("by", "string", "Of a fit of groups: the column that sends a row to its member."),
        MAY_HAVE("members", "GroupMember[]", "Its model and method are those of the largest."),
        MAY_HAVE("imported", "boolean", NULL))},
    PAGE_OF("Fit"),
    {"ParameterSummary", "Over all chains.", MEMBERS(
        HAS("mean", "Values", NULL),
        HAS("sd", "Values", NULL),
        HAS("q05", "Values", NULL),
        HAS("q95", "Values", NULL),
        HAS("rhat", "Values", NULL),
        HAS("ess_bulk", "Values", NULL),
        HAS("ess_tail", "Values", NULL))},
    {"Summary", "A fit's parameters.", MEMBERS(
        HAS("fit", "string", NULL),
        HAS("columns", "string[]{}", "The inputs that the first layer's weight has a column for."),
        HAS("chains", "integer", NULL),
        HAS("draws", "integer", NULL),
        HAS("parameters", "ParameterSummary{}", "By name."))},
    {"Trace", "For plots. A long one is thinned.", MEMBERS(
        HAS("fit", "string", NULL),
        HAS("step", "integer[]", NULL),
        MAY_HAVE("lp", "number?[][]", "Of a sampler: [chain][step]."),
        MAY_HAVE("elbo", "number?[]", "Of svi."))},
    {"HeldoutTarget", "Each has an entry for each held-out row.", MEMBERS(
        HAS("observed", "Level?[]", "Null where it is censored."),
        HAS("log_density", "number?[]", NULL),
        MAY_HAVE("mean", "number?[]", "For numbers."),
        MAY_HAVE("sd", "number?[]", "For numbers."),
        MAY_HAVE("lower", "number?[]", "For numbers."),
        MAY_HAVE("upper", "number?[]", "For numbers."),
        MAY_HAVE("pit", "number?[]", "For numbers: the predicted share below what was observed."),
        MAY_HAVE("label", "Level?[]", "For classes."),
        MAY_HAVE("confidence", "number?[]", "For classes: the label's probability."))},
    {"Heldout", "The predictions that validation scored.", MEMBERS(
        HAS("fit", "string", NULL),
        HAS("rows", "integer", NULL),
        HAS("level", "number", "Of `lower` and `upper`."),
        HAS("index", "integer[]", "Each row's place in the dataset, from 0."),
        HAS("targets", "HeldoutTarget{}", "By name."))},
    {"Timeline", "A table as a neural ODE reads it, with an entry for each row.", MEMBERS(
        HAS("fit", "string", NULL),
        HAS("time", "Level?[]?", "Dates are in seconds since 1970."),
        HAS("series", "Level?[]?", "Null where there is no such column."),
        HAS("group", "Level?[]?", "The column of `by`, for a fit of groups."),
        HAS("observed", "Level?[]?{}", "By target."))},

    /* ---- Predictions ---- */
    {"Answer", "What any reply to a table has.", MEMBERS(
        HAS("fit", "string", "Its id."),
        HAS("rows", "integer", NULL),
        HAS("device", "string", NULL),
        HAS("conformal", "boolean", NULL),
        HAS("verdict", "Verdict?", NULL),
        WARNINGS)},
    {"TargetPrediction", "Each has an entry for each row, in the target's units.", MEMBERS(
        MAY_HAVE("mean", "number?[]", "For numbers."),
        MAY_HAVE("sd", "number?[]", "For numbers."),
        MAY_HAVE("sd_epistemic", "number?[]", "The part of sd that more data would shrink."),
        MAY_HAVE("sd_aleatoric", "number?[]", "The part of sd that is noise."),
        MAY_HAVE("lower", "number?[]", "A quantile of the posterior predictive, noise included."),
        MAY_HAVE("upper", "number?[]", "A quantile of the posterior predictive, noise included."),
        MAY_HAVE("quantiles", "number?[][]", "[row][quantile]"),
        MAY_HAVE("classes", "Level[]", "Or a number's few values, in the order of `probability`."),
        MAY_HAVE("label", "Level?[]", "The likeliest class."),
        MAY_HAVE("probability", "number?[][]", "[row][class]"),
        MAY_HAVE("probability_lower", "number?[][]", "With `level`: a quantile over the draws."),
        MAY_HAVE("probability_upper", "number?[][]", "With `level`: a quantile over the draws."),
        MAY_HAVE("gradient", "Series{}", "By numeric feature: the slope of `mean`, or a probability."),
        MAY_HAVE("entropy", "number?[]", "For classes."),
        MAY_HAVE("mutual_information", "number?[]", "The part of it that more data would shrink."),
        MAY_HAVE("plausible", "boolean?[][]", "The conformal set: [row][class]."),
        MAY_HAVE("log_density", "number?[]", "Where the table holds the target."),
        MAY_HAVE("samples", "Level?[][]", "With noise: [sample][row]."),
        MAY_HAVE("mean_samples", "number?[][] | number?[][][]",
                 "Without: [sample][row], or [sample][row][class]."))},
    {"Predictions", "A row's answer depends on no other row.", MEMBERS(
        ALL_OF("Answer"),
        HAS("level", "number", "Of `lower` and `upper`."),
        MAY_HAVE("seed", "integer", "Of the samples."),
        MAY_HAVE("quantile_levels", "number[]", "Of each target's `quantiles`."),
        MAY_HAVE("kept", "Level?[]{}", "The columns that `keep` names."),
        HAS("out_of_range", "boolean[]", "The row lies outside what was fitted."),
        HAS("targets", "TargetPrediction{}", "By name."))},
    {"ResultPage", "Some rows of a predict job's result.", MEMBERS(
        ALL_OF("Predictions"),
        HAS("offset", "integer", "Of the first row here, from 0."),
        HAS("total_rows", "integer", NULL),
        HAS("next", "integer?", "The `offset` that gives the next page."))},
    {"Evaluation", "The scores of a table that holds its targets.", MEMBERS(
        ALL_OF("Answer"),
        HAS("targets", "Scores{}", "By name."))},
    {0},
};
/* clang-format on */
