/* The outputs are named as the columns of predict's CSV are. */
#include "server/api/kserve_outputs.h"

/* Which targets have an output, and what its shape and type are. */
typedef enum {
    NUMERIC_PER_ROW,   /* [rows] numbers, for a numeric target; the rest are for classes */
    CLASS_PER_ROW,     /* [rows] numbers */
    PER_ROW_AND_CLASS, /* [rows, classes] numbers */
    CONFORMAL_SET,     /* [rows, classes] booleans */
    LABEL,             /* [rows] labels */
    ALL_LABELS,        /* [classes] labels */
} output_kind;

#define OUTPUT(member) #member, offsetof(bnnd_target_prediction, member)

static const struct {
    const char *name;
    size_t array; /* the offset of its array's pointer in bnnd_target_prediction */
    output_kind kind;
} quantities[] = {
    {OUTPUT(mean), NUMERIC_PER_ROW},
    {OUTPUT(sd), NUMERIC_PER_ROW},
    {OUTPUT(sd_epistemic), NUMERIC_PER_ROW},
    {OUTPUT(sd_aleatoric), NUMERIC_PER_ROW},
    {OUTPUT(lower), NUMERIC_PER_ROW},
    {OUTPUT(upper), NUMERIC_PER_ROW},
    {OUTPUT(label), LABEL},
    {"classes", 0, ALL_LABELS},
    {OUTPUT(probability), PER_ROW_AND_CLASS},
    {OUTPUT(plausible), CONFORMAL_SET},
    {OUTPUT(entropy), CLASS_PER_ROW},
    {OUTPUT(mutual_information), CLASS_PER_ROW},
};

tensor_type type_of_levels(const bnnd_levels *levels) {
    if (levels->type == BNND_LEVEL_STRING)
        return TENSOR_BYTES;
    return levels->type == BNND_LEVEL_BOOLEAN ? TENSOR_BOOL : TENSOR_FP64;
}

/* An output of this kind, with everything set but its name and its values. */
static output_tensor form_of(output_kind kind, const bnnd_levels *classes, int64_t rows) {
    output_tensor tensor = {.type = TENSOR_FP64, .rank = 1, .shape = {rows, classes->count}};
    if (kind == PER_ROW_AND_CLASS || kind == CONFORMAL_SET) {
        tensor.rank = 2;
        tensor.columns = classes;
    }
    if (kind == CONFORMAL_SET)
        tensor.type = TENSOR_BOOL;
    tensor.lists_classes = kind == ALL_LABELS;
    if (tensor.lists_classes)
        tensor.shape[0] = classes->count;
    if (kind == LABEL || kind == ALL_LABELS) {
        tensor.type = type_of_levels(classes);
        tensor.classes = classes;
    }
    return tensor;
}

/* Adds one target's outputs to the list. For metadata alone, `prediction` is NULL and `rows` is -1,
 * which is how the protocol writes a dimension of any size. */
static bnnd_status add_outputs(const bnnd_target *target, const bnnd_target_prediction *prediction,
                               int64_t rows, memory_arena *arena, output_list *list,
                               bnnd_error *err) {
    const int classes = target->classes.count;
    double *indices = arena_alloc(arena, classes * sizeof *indices);
    if (!indices)
        return FAIL_MEMORY(err);
    for (int i = 0; i < classes; i++)
        indices[i] = i;

    for (int q = 0; q < COUNT_OF(quantities); q++) {
        const output_kind kind = quantities[q].kind;
        if ((kind == NUMERIC_PER_ROW) != (classes == 0))
            continue;
        if (kind == CONFORMAL_SET && !(prediction && prediction->plausible))
            continue;

        json_t *name = arena_keep(arena, json_sprintf("%s_%s", target->name, quantities[q].name));
        if (!name)
            return FAIL_MEMORY(err);
        output_tensor tensor = form_of(kind, &target->classes, rows);
        tensor.name = json_string_value(name);
        if (kind == ALL_LABELS)
            tensor.values = indices;
        else if (prediction)
            tensor.values = *(double *const *)((const char *)prediction + quantities[q].array);
        list->items[list->count++] = tensor;
    }
    return BNND_OK;
}

bnnd_status list_outputs(const fit_query *query, memory_arena *arena, output_list *out,
                         bnnd_error *err) {
    const bnnd_target_prediction *predictions = query->answer.prediction.targets;
    const int64_t rows = predictions ? query->answer.prediction.rows : -1;
    const int targets = query->fit->network.targets;
    *out = (output_list){
        .items = arena_alloc(arena, (targets * COUNT_OF(quantities) + 1) * sizeof *out->items)};
    double *outside = arena_alloc(arena, MAX(rows, 0) * sizeof *outside);
    if (!out->items || !outside)
        return FAIL_MEMORY(err);

    for (int t = 0; t < targets; t++)
        TRY(add_outputs(&query->fit->encoding.targets[t], predictions ? predictions + t : NULL,
                        rows, arena, out, err));

    for (int64_t row = 0; row < rows; row++)
        outside[row] = query->answer.out_of_range[row];
    out->items[out->count++] = (output_tensor){
        .name = "out_of_range", .type = TENSOR_BOOL, .rank = 1, .shape = {rows}, .values = outside};
    return BNND_OK;
}

/* ---- As a data frame ---- */

static bnnd_status add_column(const output_tensor *matrix, int column, memory_arena *arena,
                              output_list *list, bnnd_error *err) {
    const int64_t rows = matrix->shape[0];
    json_t *name =
        arena_keep(arena, json_sprintf("%s_%s", matrix->name, matrix->columns->names[column]));
    double *values = arena_alloc(arena, (size_t)rows * sizeof *values);
    if (!name || !values)
        return FAIL_MEMORY(err);

    for (int64_t row = 0; row < rows; row++)
        values[row] = matrix->values[row * matrix->shape[1] + column];
    list->items[list->count++] = (output_tensor){.name = json_string_value(name),
                                                 .type = matrix->type,
                                                 .rank = 1,
                                                 .shape = {rows},
                                                 .values = values};
    return BNND_OK;
}

bnnd_status split_into_columns(output_list *list, memory_arena *arena, bnnd_error *err) {
    const output_list whole = *list;
    size_t most = 0;
    for (int i = 0; i < whole.count; i++)
        most += whole.items[i].columns ? (size_t)whole.items[i].columns->count : 1;
    *list = (output_list){.items = arena_alloc(arena, most * sizeof *list->items)};
    if (!list->items)
        return FAIL_MEMORY(err);

    for (const output_tensor *tensor = whole.items; tensor < whole.items + whole.count; tensor++) {
        if (!tensor->columns && !tensor->lists_classes)
            list->items[list->count++] = *tensor;
        for (int column = 0; tensor->columns && column < tensor->columns->count; column++)
            TRY(add_column(tensor, column, arena, list, err));
    }
    return BNND_OK;
}
