/* The replies of total, explain, effect and suggest. */
#include "server/openapi/shapes.h"

/* clang-format off */
const named_shape decision_shapes[] = {
    {"Series", "A value for each row, or for more than two classes a list of them.",
        .same_as = "number?[] | number?[][]"},
    {"Decision", "What each of these replies has.", MEMBERS(
        HAS("fit", "string", "Its id."),
        HAS("device", "string", NULL),
        HAS("verdict", "Verdict?", NULL),
        HAS("warnings", "Note[]", NULL),
        HAS("level", "number", "Of `lower` and `upper`."),
        MAY_HAVE("seed", "integer", NULL))},
    {"Outcome", "Whose probability or count the numbers are, for a target of classes.", MEMBERS(
        MAY_HAVE("class", "Level", "If it is one class."),
        MAY_HAVE("classes", "Level[]", "If each value is a list."))},
    {"Estimates", "Posterior means, with their sds and intervals.", MEMBERS(
        ALL_OF("Outcome"),
        HAS("mean", "Series", NULL),
        HAS("sd", "Series", NULL),
        HAS("lower", "Series", NULL),
        HAS("upper", "Series", NULL))},
    {"Total", "The sum of the target over a table's rows, noise included.", MEMBERS(
        ALL_OF("Decision"),
        HAS("rows", "integer", NULL),
        HAS("groups", "Level?[]", "The values of `by`. Rows without one are the group null."),
        HAS("targets", "Estimates{}", "By name, with an entry for each group."))},
    {"Contributions", "Interventional Shapley values.", MEMBERS(
        ALL_OF("Outcome"),
        HAS("mean", "Series", "The baseline plus the row's contributions."),
        HAS("baseline", "number? | number?[]", "The mean prediction over the background."),
        HAS("contributions", "Series{}", "By feature."),
        HAS("contributions_sd", "Series{}", "By feature: their posterior sd."))},
    {"Explanation", "Why each row got its prediction.", MEMBERS(
        ALL_OF("Decision"),
        HAS("rows", "integer", NULL),
        HAS("exact", "boolean", "Whether they are free of sampling error."),
        HAS("targets", "Contributions{}", "By name."))},
    {"Effect", "The mean prediction along one feature, without noise.", MEMBERS(
        ALL_OF("Decision"),
        HAS("feature", "string", NULL),
        HAS("values", "Level[]", "Of the feature."),
        HAS("targets", "Estimates{}", "By name, with an entry for each value."))},
    {"Suggestion", "The rows to try next, the most promising first.", MEMBERS(
        ALL_OF("Decision"),
        HAS("rows", "integer", NULL),
        HAS("columns", "Level?[]{}", "By feature."),
        MAY_HAVE("index", "integer[]", "Each row's place among the candidates, from 0."),
        HAS("out_of_range", "boolean[]", NULL),
        HAS("targets", "TargetPrediction{}", "By name."))},
    {0},
};
/* clang-format on */
