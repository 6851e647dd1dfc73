/* Splits a table among a fit's members, and joins their predictions. "The whole" below is the fit
 * of groups itself. */
#include "server/predict/routing.h"

#include "server/tables/table_groups.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

struct answer_routes {
    row_groups groups;
    table_answer **members; /* NULL for one with no rows */
    /* [target][row]: the observed class among the whole's, or -1. NULL for numbers. */
    int *observed;
};

/* ---- Splitting ---- */

/* Rows of no known group. */
typedef struct {
    int64_t count, first_line;
} unknown_rows;

static void warn_of_unknown_groups(const table_answer *answer, unknown_rows unknown,
                                   const bnnd_table *table, bnnd_notes *warnings) {
    if (unknown.count == 0)
        return;
    bnnd_notes_add(warnings, "unknown_group",
                   "Column \"%.200s\" is missing, or names a group that the fit has no member for, "
                   "in %" PRId64 " row%s (first in %s %" PRId64
                   "). Such a row's predictions are null.",
                   answer->fit->groups->by, unknown.count, unknown.count == 1 ? "" : "s",
                   bnnd_line_word(table), unknown.first_line);
}

/* Hundreds of members may give the same warning, so only the first with each code is kept. */
static void forward_warnings(const bnnd_notes *own, const char *key, bnnd_notes *warnings) {
    for (int i = 0; warnings && i < own->count; i++) {
        bool is_new = true;
        for (int w = 0; w < warnings->count; w++)
            is_new &= strcmp(warnings->items[w].code, own->items[i].code) != 0;
        if (is_new)
            bnnd_notes_add(warnings, own->items[i].code,
                           "In the group \"%.80s\", and maybe others: %s", key,
                           own->items[i].message);
    }
}

static bnnd_status open_member(table_answer *answer, const bnnd_table *rows, int member,
                               bnnd_notes *warnings, bnnd_error *err) {
    const fit_groups *groups = answer->fit->groups;
    table_answer *own = calloc(1, sizeof *own);
    answer->routes->members[member] = own;
    if (!own)
        return FAIL_MEMORY(err);

    bnnd_notes notes; /* large, so only its counts are cleared */
    notes.count = 0;
    notes.omitted = 0;
    if (groups->members[member]->verdict == BNND_VERDICT_UNRELIABLE)
        bnnd_notes_add(&notes, "member_unreliable",
                       "Its fit has the verdict \"unreliable\", and gives the reasons.");

    predict_options options = answer->options;
    options.gradient = false; /* its slopes are along the whole's features */
    bnnd_status status =
        answer_prepare(groups->members[member], rows, &options, answer->purpose, &notes, own, err);
    own->request.gradient = answer->request.gradient;
    if (status == BNND_OK)
        status = single_fit_encode(own, rows, &notes, err);
    if (status == BNND_OK)
        status = answer_condition_series(own, err);
    own->warnings = NULL;

    const char *key = groups->keys->names[member];
    forward_warnings(&notes, key, warnings);

    if (status != BNND_OK)
        bnnd_error_set(err, status, err->code, err->field, err->column, err->row,
                       "In the group \"%.80s\": %s", key, err->message);
    return status;
}

/* Encodes each group's rows for its member. The whole has row weights only if every member found
 * them. */
static bnnd_status open_members(table_answer *answer, const bnnd_table *table,
                                const bnnd_column *by, bnnd_notes *warnings, bnnd_error *err) {
    const row_groups *groups = &answer->routes->groups;

    for (int member = 0; member < groups->count; member++) {
        if (group_size(groups, member) == 0)
            continue;

        bnnd_table rows;
        bnnd_status status = group_table_make(table, groups, member, by, &rows, err);
        if (status == BNND_OK)
            status = open_member(answer, &rows, member, warnings, err);
        group_table_free(&rows);
        TRY(status);

        const table_answer *own = answer->routes->members[member];
        if (!own->rows.weight) {
            free(answer->rows.weight);
            answer->rows.weight = NULL;
        }
        for (int64_t i = 0; i < own->rows.count; i++) {
            const int64_t row = group_rows(groups, member)[i];
            answer->out_of_range[row] = own->out_of_range[i];
            if (answer->rows.weight)
                answer->rows.weight[row] = own->rows.weight[i];
        }
    }

    return BNND_OK;
}

/* A row may be of a class that only other members know, and must then count as a miss. */
static bnnd_status find_observed(table_answer *answer, const bnnd_table *table, bnnd_error *err) {
    const bnnd_encoding *encoding = answer->encoding;
    const size_t cells = (size_t)encoding->shape.targets * (size_t)table->rows;
    int *observed = malloc(sizeof *observed * MAX(cells, 1));
    answer->routes->observed = observed;
    if (!observed)
        return FAIL_MEMORY(err);

    for (int t = 0; t < encoding->shape.targets; t++, observed += table->rows) {
        const bnnd_column *column = bnnd_table_find(table, encoding->targets[t].name);
        memset(observed, -1, sizeof *observed * table->rows);
        if (column && column->values)
            TRY(column_find_keys(table, column, &encoding->targets[t].classes, observed, err));
    }
    return BNND_OK;
}

static bnnd_status split_table(table_answer *answer, const bnnd_table *table, unknown_rows *unknown,
                               bnnd_notes *warnings, bnnd_error *err) {
    const fit_groups *groups = answer->fit->groups;
    const bnnd_column *by, *feature;
    TRY(bnnd_feature_column(table, groups->by, &by, err));
    for (int f = 0; f < answer->fit->encoding.feature_count; f++)
        TRY(bnnd_feature_column(table, answer->fit->encoding.features[f].name, &feature, err));

    answer->rows =
        (bnnd_rows){.count = table->rows, .weight = calloc(table->rows + 1, sizeof(float))};
    answer->out_of_range = malloc(table->rows + 1);
    answer_routes *routes = calloc(1, sizeof *routes);
    answer->routes = routes;
    if (!answer->rows.weight || !answer->out_of_range || !routes)
        return FAIL_MEMORY(err);

    routes->members = calloc((size_t)groups->count, sizeof(table_answer *));
    if (!routes->members)
        return FAIL_MEMORY(err);

    memset(answer->out_of_range, true, table->rows);
    TRY(row_groups_make(table, by, groups->keys, &routes->groups, err));
    if (answer->encoding->shape.target_kind == BNND_TARGET_CLASS)
        TRY(find_observed(answer, table, err));

    const int64_t count = group_size(&routes->groups, groups->count);
    if (count > 0 && unknown->count == 0)
        unknown->first_line = table->lines[*group_rows(&routes->groups, groups->count)];
    unknown->count += count;
    return open_members(answer, table, by, warnings, err);
}

bnnd_status routes_open(table_answer *answer, const bnnd_table *table, bnnd_notes *warnings,
                        bnnd_error *err) {
    unknown_rows unknown = {0};
    TRY(split_table(answer, table, &unknown, warnings, err));
    warn_of_unknown_groups(answer, unknown, table, warnings);
    return BNND_OK;
}

bnnd_status routes_survey(table_answer *answer, const bnnd_table_pieces *pieces, bnnd_error *err) {
    unknown_rows unknown = {0};
    const bnnd_table *piece = NULL;
    for (int64_t index = 0; index < pieces->count; index++) {
        routes_close(answer);
        single_fit_close(answer);
        TRY(pieces->read(pieces->context, index, &piece, err));
        TRY(split_table(answer, piece, &unknown, answer->warnings, err));
    }

    warn_of_unknown_groups(answer, unknown, piece, answer->warnings);
    return BNND_OK;
}

void routes_close(table_answer *answer) {
    answer_routes *routes = answer->routes;
    if (!routes)
        return;

    for (int member = 0; member < routes->groups.count; member++) {
        if (routes->members[member])
            single_fit_close(routes->members[member]);
        free(routes->members[member]);
    }

    row_groups_free(&routes->groups);
    free(routes->members);
    free(routes->observed);
    free(routes);
    answer->routes = NULL;
}

/* ---- Joining ---- */

/* One row of one target, from a member's prediction to the whole's. */
typedef struct {
    const bnnd_target_prediction *from;
    bnnd_target_prediction *to;
    int64_t from_row, to_row;
    const int *classes; /* for each class of the member, its index among the whole's */
} row_copy;

static void copy_values(row_copy copy, const double *from, double *to, int count) {
    if (from && to)
        memcpy(to + copy.to_row * count, from + copy.from_row * count, sizeof *to * count);
}

static void copy_class_indices(row_copy copy, const double *from, double *to, int count) {
    for (int i = 0; from && to && i < count; i++) {
        const double index = from[copy.from_row * count + i];
        to[copy.to_row * count + i] = index >= 0 ? copy.classes[(int)index] : NAN;
    }
}

/* Copies arrays that have one value for each class. A class that the member never saw gets 0. */
static void copy_per_class(row_copy copy, const double *from, double *to, int count) {
    const int own = copy.from->classes + copy.from->values,
              whole = copy.to->classes + copy.to->values;
    for (int i = 0; from && to && i < count; i++) {
        double *all = to + (copy.to_row * count + i) * whole;
        memset(all, 0, sizeof *all * whole);
        for (int c = 0; c < own; c++)
            all[copy.classes[c]] = from[(copy.from_row * count + i) * own + c];
    }
}

/* For either kind of target. */
static void copy_probabilities(row_copy copy) {
    copy_per_class(copy, copy.from->probability, copy.to->probability, 1);
    copy_per_class(copy, copy.from->probability_lower, copy.to->probability_lower, 1);
    copy_per_class(copy, copy.from->probability_upper, copy.to->probability_upper, 1);
}

/* A member may know fewer classes than the whole. Where it has slopes only for the second of two,
 * the first's are their negatives. */
static void copy_slopes(row_copy copy, int features) {
    const int own = bnnd_slope_count(copy.from), whole = bnnd_slope_count(copy.to);
    const int classes = copy.from->classes;
    for (int f = 0; f < features; f++) {
        const double *from = copy.from->gradient + (copy.from_row * features + f) * own;
        double *to = copy.to->gradient + (copy.to_row * features + f) * whole;
        memset(to, 0, sizeof *to * whole);
        if (whole == 1)
            *to = *from;
        for (int c = 0; whole > 1 && c < classes; c++)
            to[copy.classes[c]] = own > 1 ? from[c] : c + 1 == classes ? *from : -*from;
    }
}

static void copy_class_row(row_copy copy, int observed, int samples) {
    const bnnd_target_prediction *from = copy.from;
    bnnd_target_prediction *to = copy.to;
    copy_values(copy, from->log_density, to->log_density, 1);
    copy_values(copy, from->nonconformity, to->nonconformity, 1);
    copy_values(copy, from->crps, to->crps, 1);
    copy_values(copy, from->entropy, to->entropy, 1);
    copy_values(copy, from->mutual_information, to->mutual_information, 1);

    to->observed[copy.to_row] = observed < 0 ? NAN : (double)observed;
    if (observed >= 0 && isnan(from->observed[copy.from_row]))
        to->log_density[copy.to_row] = -INFINITY;

    copy_class_indices(copy, from->label, to->label, 1);
    copy_class_indices(copy, from->samples, to->samples, samples);
    copy_per_class(copy, from->plausible, to->plausible, 1);
    copy_per_class(copy, from->mean_samples, to->mean_samples, samples);
}

/* The whole has probabilities of discrete values only if every member has. */
static void copy_number_row(row_copy copy, const bnnd_predict_query *request) {
#define COPY(array, count) copy_values(copy, copy.from->array, copy.to->array, count)
    COPY(observed, 1);
    COPY(censoring, 1);
    COPY(bound, 1);
    COPY(log_density, 1);
    COPY(nonconformity, 1);
    COPY(samples, request->samples);
    COPY(mean_samples, request->samples);
    COPY(mean, 1);
    COPY(sd, 1);
    COPY(sd_epistemic, 1);
    COPY(sd_aleatoric, 1);
    COPY(lower, request->level_count);
    COPY(upper, request->level_count);
    COPY(quantiles, request->quantile_count);
    COPY(pit, 1);
    COPY(crps, 1);
    COPY(label, 1);
#undef COPY
}

/* `rows` gives the position in the whole table of each row of the member's current piece. */
static void join_target(table_answer *answer, const table_answer *own, int t, const int64_t *rows) {
    const bnnd_target *known = &own->encoding->targets[t], *all = &answer->encoding->targets[t];
    int classes[BNND_MAX_CLASSES] = {0};
    for (int c = 0; c < known->classes.count; c++)
        classes[c] = keys_find(&all->classes, known->classes.names[c]);
    for (int c = 0; all->values.count && c < known->values.count; c++)
        classes[c] = keys_find(&all->values, known->values.names[c]);

    for (int64_t i = 0; i < own->prediction.rows; i++) {
        const row_copy copy = {.from = &own->prediction.targets[t],
                               .to = &answer->prediction.targets[t],
                               .from_row = i,
                               .to_row = rows[i] - answer->first,
                               .classes = classes};
        if (all->classes.count)
            copy_class_row(copy, answer->routes->observed[t * answer->rows.count + rows[i]],
                           answer->request.samples);
        else
            copy_number_row(copy, &answer->request);
        copy_probabilities(copy);
        copy_slopes(copy, answer->request.gradient.count);
    }
}

/* How many of a group's rows come before `row`, by binary search. */
static int64_t rows_before(const row_groups *groups, int group, int64_t row) {
    int64_t low = 0, high = group_size(groups, group);
    while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        if (group_rows(groups, group)[middle] < row)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bnnd_status predict_member(table_answer *answer, fit_predictor *predictor, int member,
                                  bnnd_error *err) {
    const row_groups *groups = &answer->routes->groups;
    const int64_t first = rows_before(groups, member, answer->first);
    const int64_t end = rows_before(groups, member, answer->first + answer->prediction.rows);
    if (first == end)
        return BNND_OK;

    table_answer *own = answer->routes->members[member];
    own->origin = answer->origin;
    own->request.watch = answer->request.watch;
    own->request.level_count = MIN(own->request.level_count, answer->request.level_count);

    bnnd_predictor *member_predictor;
    TRY(fit_predictor_member(predictor, answer->fit, member, &member_predictor, err));
    TRY(answer_begin_piece(own, first, end - first, err));
    TRY(single_fit_predict(own, member_predictor, end - first, err));
    if (own->warned_of_nulls && !answer->warned_of_nulls)
        answer_warn_of_nulls(answer);
    answer_warn_of_tolerance(answer, own->warned_of_tolerance);

    const int64_t *rows = group_rows(groups, member) + first;
    for (int t = 0; t < answer->prediction.target_count; t++)
        join_target(answer, own, t, rows);
    bnnd_prediction_free(&own->prediction);
    return BNND_OK;
}

bnnd_status routes_predict(table_answer *answer, fit_predictor *predictor, int64_t count,
                           bnnd_error *err) {
    const bnnd_encoding *encoding = answer->encoding;
    TRY(bnnd_prediction_make(encoding->targets, encoding->shape.targets, &answer->request, count,
                             &answer->prediction, err));
    for (int member = 0; member < answer->routes->groups.count; member++)
        TRY(predict_member(answer, predictor, member, err));
    return BNND_OK;
}
