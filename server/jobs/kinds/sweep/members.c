/* Finds a sweep's groups or checks its variants, and builds each member's spec and problem. */
#include "server/jobs/kinds/sweep/members.h"

#include "bnnd/words.h"
#include "server/fits/groups.h"
#include "server/json/encoding_json.h"
#include "server/json/json.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

json_t *members_key(const sweep_members *members, int index) {
    return members->by ? level_json(&members->keys, index) : json_integer(index);
}

json_t *members_overrides(const sweep_members *members, int index) {
    return json_array_get(members->spec->vary, (size_t)index);
}

/* A group's seed is derived from its key, so it does not change when other groups come and go.
 * Variants keep the job's seed unless they set one, so that they differ only in their overrides. */
uint64_t members_seed(const sweep_members *members, int index) {
    const uint64_t seed = members->spec->fit_request.request.seed;
    if (members->by) {
        const char *key = members->keys.names[index];
        return XXH3_64bits_withSeed(key, strlen(key), seed) & LARGEST_SEED;
    }
    const json_t *own = json_object_get(members_overrides(members, index), "seed");
    return json_is_number(own) ? (uint64_t)json_number_value(own) : seed;
}

/* ---- A member's request ---- */

/* Applies a JSON merge patch (RFC 7386): objects merge, and null removes a field. The exception is
 * an object that names its `dist`, which replaces the old one, because the parameters of one
 * distribution mean nothing to another. */
static bnnd_status apply_overrides(json_t *fields, json_t *overrides, bnnd_error *err) {
    const char *key;
    json_t *value;
    json_object_foreach (overrides, key, value) {
        json_t *old = json_object_get(fields, key);
        if (json_is_null(value))
            json_object_del(fields, key);
        else if (json_is_object(old) && json_is_object(value) && !json_object_get(value, "dist"))
            TRY(apply_overrides(old, value, err));
        else
            TRY(json_put(fields, key, json_deep_copy(value), err));
    }
    return BNND_OK;
}

static bool is_among(const char *name, const char *const *names, int count) {
    for (int i = 0; i < count; i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

/* The fit that a member starts from, or NULL. If the sweep starts from a fit of groups, each group
 * starts from the earlier group with the same key, and a new group starts afresh. */
static const open_fit *start_of(const sweep_members *members, int index) {
    const fit_groups *earlier = members->start ? members->start->groups : NULL;
    if (!earlier)
        return members->start;
    const int same_key = keys_find(earlier->keys, members->keys.names[index]);
    return same_key < 0 ? NULL : earlier->members[same_key];
}

static const char *given_or_described(const char *given, const json_t *description,
                                      const char *field) {
    return given ? given : json_string_value(json_object_get(description, field));
}

/* Gives a new group the columns, method and model of the earlier groups, so that they can all serve
 * the same predictions. */
static bnnd_status match_earlier_groups(const open_fit *earlier, sweep_member *out,
                                        bnnd_error *err) {
    static const field_spec names = {.name = "from_fit", .type = FIELD_STRINGS};
    const field_context place = {.path = names.name, .arena = &out->arena};
    const json_t *description = earlier->description;
    fit_spec *spec = &out->spec.fit_request;
    bnnd_roles *roles = &spec->data.roles;

    roles->weights = given_or_described(roles->weights, description, "weights");
    roles->offset = given_or_described(roles->offset, description, "offset");
    roles->censored = given_or_described(roles->censored, description, "censored");
    roles->event = given_or_described(roles->event, description, "event");
    roles->time = given_or_described(roles->time, description, "time");
    roles->series = given_or_described(roles->series, description, "series");
    if (spec->request.method == BNND_METHODS && given_or_described(NULL, description, "method"))
        spec->request.method = earlier->groups->members[0]->method;

    json_t *features =
        arena_keep(&out->arena, json_deep_copy(json_object_get(description, "features")));
    json_t *model = arena_keep(&out->arena, json_deep_copy(json_object_get(description, "model")));
    if (!features || !model)
        return FAIL_MEMORY(err);
    json_array_remove(features, 0); /* the column of `by` */
    TRY(field_read(&names, features, &place, &roles->features, err));
    TRY(field_read(&names, json_object_get(description, "targets"), &place, &roles->targets, err));
    return model_from_json(model, &spec->model.definition.model, err);
}

/* A group has the sweep's own spec. */
static bnnd_status group_spec(const sweep_members *members, int index, sweep_member *out,
                              bnnd_error *err) {
    const bnnd_model *model = &members->spec->fit_request.model.definition.model;
    out->spec = *members->spec;
    out->spec.fit_request.model.definition.model = bnnd_model_default();

    if (members->start && !start_of(members, index))
        return match_earlier_groups(members->start, out, err);
    return bnnd_model_copy(model, &out->spec.fit_request.model.definition.model, err);
}

/* An entry of `vary` is a patch to the sweep's request, so a variant's spec is built as JSON and
 * then parsed. */
static bnnd_status variant_spec(const sweep_members *members, int index, sweep_member *out,
                                bnnd_error *err) {
    static const char *const not_inherited[] = {"kind",   "by",     "vary",    "name",
                                                "device", "tuning", "executor"};
    json_t *request = arena_keep(&out->arena, json_object()), *value;
    const char *key;
    json_object_foreach (members->request, key, value)
        if (!is_among(key, not_inherited, COUNT_OF(not_inherited)))
            TRY(json_put(request, key, json_deep_copy(value), err));
    TRY(apply_overrides(request, members_overrides(members, index), err));

    TRY(job_spec_parse(request, &out->arena, &out->spec, err));
    out->spec.fit_request.tuning = members->spec->fit_request.tuning;
    out->spec.fit_request.validate.ranked = true;
    out->spec.fit_request.validate.seed = members->spec->fit_request.request.seed;
    return BNND_OK;
}

/* ---- Variants ---- */

static bnnd_status check_variant(const sweep_members *members, int index, bnnd_error *err) {
    static const char *const sweep_wide[] = {"kind",     "by",     "vary",       "dataset",
                                             "device",   "tuning", "executor",   "validate",
                                             "from_fit", "add",    "max_seconds"};
    for (int i = 0; i < COUNT_OF(sweep_wide); i++)
        if (json_object_get(members_overrides(members, index), sweep_wide[i]))
            return FAIL_FIELD(err, sweep_wide[i],
                              "`%s` is the same for all of a sweep's variants. Give it beside "
                              "`vary`, or submit a job for each value.",
                              sweep_wide[i]);

    sweep_member member = {0};
    bnnd_status status = variant_spec(members, index, &member, err);
    member.spec.fit_request.data.dataset = ""; /* only the other fields are checked here */
    if (status == BNND_OK && !members->start)
        status = data_choice_require(&member.spec.fit_request.data, err);
    member_free(&member);
    return status;
}

static bnnd_status check_variants(sweep_members *members, bnnd_notes *warnings, bnnd_error *err) {
    if (members->spec->name)
        bnnd_notes_add(warnings, "name_not_given",
                       "A sweep of variants has no fit of its own, so only the job has the name. "
                       "Give `name` in an entry of `vary`, or PATCH the fit that you choose.");

    members->count = (int)json_array_size(members->spec->vary);
    for (int i = 0; i < members->count; i++)
        TRY(variant_blame(i, check_variant(members, i, err), err));
    return BNND_OK;
}

/* ---- Groups ---- */

static bool names_column(const sweep_members *members, bnnd_names names) {
    for (int i = 0; i < names.count; i++)
        if (names.items[i] && bnnd_table_find(members->table, names.items[i]) == members->by)
            return true;
    return false;
}

/* The column of `by` must have no other role. */
static bnnd_status check_column(const sweep_members *members, bnnd_error *err) {
    const bnnd_roles *roles = &members->spec->fit_request.data.roles;
    const bnnd_validate *validate = &members->spec->fit_request.validate.how;
    const char *others[] = {roles->weights,  roles->offset, roles->time,        roles->series,
                            roles->censored, roles->event,  validate->order_by, validate->group_by};
    if (names_column(members, roles->targets) || names_column(members, roles->features) ||
        names_column(members, (bnnd_names){others, COUNT_OF(others)}))
        return FAIL_FIELD(err, "by",
                          "\"%.200s\" is the same in all of a group's rows, so it can be nothing "
                          "but `by`. Take it out of the other field.",
                          members->by->name);
    return BNND_OK;
}

static bool has_numeric_target(const bnnd_table *table, bnnd_names targets) {
    for (int t = 0; t < targets.count; t++) {
        const bnnd_column *column = bnnd_table_find(table, targets.items[t]);
        for (int64_t row = 0; column && column->type == BNND_COLUMN_NUMBER && row < table->rows;
             row++)
            if (column->values[row] != 0 && column->values[row] != 1 && !isnan(column->values[row]))
                return true;
    }
    return false;
}

static bnnd_status find_groups(sweep_members *members, bnnd_notes *warnings, bnnd_error *err) {
    const bnnd_table *table = members->table;
    TRY(bnnd_table_column(table, members->spec->by, "by", &members->by, err));
    TRY(check_column(members, err));

    if (column_keys(table, members->by, BNND_MAX_SWEEP_MEMBERS, &members->keys, err) != BNND_OK) {
        snprintf(err->field, sizeof err->field, "by");
        return err->status;
    }
    members->count = members->keys.count;
    if (members->count == 0)
        return FAIL_FIELD(err, "by", "\"%.200s\" is empty, so there are no groups. Name another.",
                          members->by->name);

    TRY(row_groups_make(table, members->by, &members->keys, &members->groups, err));
    members->has_numeric_target =
        has_numeric_target(table, members->spec->fit_request.data.roles.targets);

    const int64_t ungrouped = group_size(&members->groups, members->count);
    if (ungrouped > 0)
        bnnd_notes_add(warnings, "rows_dropped",
                       "Column \"%.200s\" is missing in %" PRId64 " row%s (first in %s %" PRId64
                       "). A row without its group is left out of the sweep.",
                       members->by->name, ungrouped, ungrouped == 1 ? "" : "s",
                       bnnd_line_word(table),
                       table->lines[*group_rows(&members->groups, members->count)]);
    return BNND_OK;
}

/* ---- Groups and variants alike ---- */

bnnd_status members_open(sweep_members *members, bnnd_notes *warnings, bnnd_error *err) {
    const job_spec *spec = members->spec;
    const fit_groups *earlier = members->start ? members->start->groups : NULL;
    if (earlier && !(spec->by && bnnd_words_compare(spec->by, earlier->by) == 0))
        return FAIL_FIELD(err, "from_fit",
                          "That fit has a member for each \"%.200s\", so only a sweep with that as "
                          "`by` can start from it. Or name one of its `members`.",
                          earlier->by);
    return spec->by ? find_groups(members, warnings, err) : check_variants(members, warnings, err);
}

void members_close(sweep_members *members) {
    bnnd_levels_free(&members->keys);
    row_groups_free(&members->groups);
}

/* A group whose target happens to hold only 0 and 1 would become a classifier while the other
 * groups are regressions. This rebuilds it as a regression. */
static bnnd_status force_regression(sweep_member *member, bnnd_error *err) {
    bnnd_model *model = &member->spec.fit_request.model.definition.model;
    if (model->likelihood != BNND_AUTO ||
        member->problem.encoding.shape.target_kind != BNND_TARGET_CLASS)
        return BNND_OK;

    problem_free(&member->problem);
    member->spec.fit_request.data.roles.never_classes = true;
    TRY(problem_make(&member->spec.fit_request, &member->rows, model, NULL, &member->problem, err));
    bnnd_notes_add(&member->problem.warnings, "likelihood_chosen",
                   "This group's target holds only 0 and 1, but other groups have other numbers, "
                   "so it is fitted as a number too.");
    return BNND_OK;
}

bnnd_status member_make(const sweep_members *members, int index, sweep_member *out,
                        bnnd_error *err) {
    memset(out, 0, sizeof *out);
    if (index < 0 || index >= members->count)
        return FAIL(err, BNND_DAMAGED, "damaged",
                    "The task's list of members is damaged. Submit the job again.");

    TRY((members->by ? group_spec : variant_spec)(members, index, out, err));
    out->spec.fit_request.request.seed = members_seed(members, index);

    if (members->by)
        TRY(group_table_make(members->table, &members->groups, index, members->by, &out->rows,
                             err));
    const open_fit *start = start_of(members, index);
    TRY(problem_make(&out->spec.fit_request, members->by ? &out->rows : members->table,
                     &out->spec.fit_request.model.definition.model, start, &out->problem, err));
    return members->has_numeric_target && !start ? force_regression(out, err) : BNND_OK;
}

void member_free(sweep_member *member) {
    problem_free(&member->problem);
    group_table_free(&member->rows);
    job_spec_free(&member->spec);
    arena_free(&member->arena);
}
