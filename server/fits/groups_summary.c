/* Unites the members' encodings, and pools their verdicts and their scores. The file may come from
 * a stranger, so members whose predictions could not be put in one table are refused. */
#include "server/fits/groups_summary.h"

#include "bnnd/util.h"
#include "server/json/encoding_json.h"
#include "server/json/json.h"
#include "server/tables/table_groups.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- The encoding ---- */

static bool same_levels(const bnnd_levels *first, const bnnd_levels *second) {
    for (int i = 0; first->count == second->count && i < first->count; i++)
        if (strcmp(first->names[i], second->names[i]) != 0)
            return false;
    return first->count == second->count;
}

/* Adds to `all` the levels of `more` that it lacks. Both lists are sorted, and so is the result.
 * Only an ordinal target's may not be, and those are the same in every member. */
static bnnd_status unite_levels(bnnd_levels *all, const bnnd_levels *more, memory_arena *arena,
                                bnnd_error *err) {
    if (same_levels(all, more))
        return BNND_OK;

    int new_count = 0;
    for (int i = 0; i < more->count; i++)
        new_count += level_index(all, more->names[i]) < 0;
    if (new_count == 0)
        return BNND_OK;

    char **names = arena_alloc(arena, sizeof *names * (size_t)(all->count + new_count));
    if (!names)
        return FAIL_MEMORY(err);

    int count = 0, taken = 0;
    for (int i = 0; i < more->count; i++) {
        if (level_index(all, more->names[i]) >= 0)
            continue;
        while (taken < all->count && level_order(all->type, all->names[taken], more->names[i]) < 0)
            names[count++] = all->names[taken++];
        names[count++] = more->names[i];
    }

    while (taken < all->count)
        names[count++] = all->names[taken++];
    *all = (bnnd_levels){all->type, count, names};
    return BNND_OK;
}

static bnnd_status unite_feature(open_fit *fit, const bnnd_feature *more, bnnd_error *err) {
    bnnd_encoding *all = &fit->encoding;
    bnnd_feature *own = all->features;
    while (own < all->features + all->feature_count && strcmp(own->name, more->name) != 0)
        own++;

    if (own == all->features + all->feature_count) {
        if (all->feature_count++ == BNND_MAX_COLUMNS)
            return FIT_DAMAGED(err, "its members read too many columns");
        *own = *more;
        own->first_input = 0;
        own->input_count = 0;
    }

    own->low = fmin(own->low, more->low);
    own->high = fmax(own->high, more->high);
    return unite_levels(&own->levels, &more->levels, &fit->groups->arena, err);
}

/* The united target takes the centre and the scale of the member whose predictions need the most
 * digits, because those two decide how many digits a reply is written with. */
static bnnd_status unite_target(open_fit *fit, int t, const bnnd_target *more, bnnd_error *err) {
    bnnd_target *own = &fit->encoding.targets[t];
    if (strcmp(own->name, more->name) != 0 || own->classes.type != more->classes.type)
        return FIT_DAMAGED(err, "its members have different targets");

    if (fabs(more->center) / more->scale > fabs(own->center) / own->scale) {
        own->center = more->center;
        own->scale = more->scale;
    }

    TRY(unite_levels(&own->classes, &more->classes, &fit->groups->arena, err));
    if (own->values.count)
        TRY(unite_levels(&own->values, &more->values, &fit->groups->arena, err));
    if (more->values.count == 0 || own->values.count > BNND_MAX_VALUES)
        own->values = (bnnd_levels){0};
    own->bounds = (bnnd_bounds){.whole = own->bounds.whole && more->bounds.whole};
    fit->encoding.shape.classes = MAX(fit->encoding.shape.classes, own->classes.count);
    return BNND_OK;
}

/* A number may be discrete in some groups and not in others. */
static bnnd_target_kind broad_kind(const bnnd_encoding *encoding) {
    const bnnd_target_kind kind = encoding->shape.target_kind;
    return kind == BNND_TARGET_DISCRETE || encoding->shape.censored ? BNND_TARGET_REAL : kind;
}

static bnnd_status unite_encodings(open_fit *fit, bnnd_error *err) {
    fit_groups *groups = fit->groups;
    const bnnd_encoding *first = &groups->members[0]->encoding;
    size_t max_features = 1;
    for (int m = 0; m < groups->count; m++)
        max_features += groups->members[m]->encoding.feature_count;

    bnnd_encoding *all = &fit->encoding;
    *all = *first;
    all->features =
        arena_alloc(&groups->arena, MIN(max_features, BNND_MAX_COLUMNS) * sizeof *all->features);
    all->targets = arena_alloc(&groups->arena, first->shape.targets * sizeof *all->targets);
    if (!all->features || !all->targets)
        return FAIL_MEMORY(err);

    memcpy(all->targets, first->targets, first->shape.targets * sizeof *all->targets);
    all->features[0] = (bnnd_feature){
        .name = (char *)groups->by, .type = BNND_COLUMN_CATEGORY, .levels = *groups->keys};
    all->feature_count = 1;

    for (int m = 0; m < groups->count; m++) {
        const bnnd_encoding *own = &groups->members[m]->encoding;
        if (own->shape.targets != all->shape.targets ||
            own->shape.censored != all->shape.censored || broad_kind(own) != broad_kind(all))
            return FIT_DAMAGED(err, "its members have different targets");
        for (int f = 0; f < own->feature_count; f++)
            TRY(unite_feature(fit, &own->features[f], err));
        for (int t = 0; t < own->shape.targets; t++)
            TRY(unite_target(fit, t, &own->targets[t], err));
        all->shape.keeps_support &= own->shape.keeps_support;
    }

    if (all->shape.target_kind != BNND_TARGET_CLASS) {
        all->shape.classes = all->targets[0].values.count;
        all->shape.target_kind = all->shape.classes ? BNND_TARGET_DISCRETE : broad_kind(all);
    }

    all->identifiers = first->identifiers;
    groups->result_encoding = *first;
    groups->result_encoding.targets = all->targets;
    groups->result_encoding.shape = all->shape;
    return BNND_OK;
}

/* ---- The verdict ---- */

/* An unreliable fit cannot take over a name, and one bad group among many should not have that
 * effect. So the whole is unreliable only if unreliable members hold more than half of the rows. */
static json_t *diagnostics_of(const open_fit *fit, const bnnd_notes *warnings) {
    const fit_groups *groups = fit->groups;
    int64_t rows[BNND_VERDICTS] = {0}, divergences = 0;
    int counts[BNND_VERDICTS] = {0}, example[BNND_VERDICTS] = {0};
    double max_rhat = NAN, min_ess = NAN;

    for (int m = groups->count - 1; m >= 0; m--) {
        const open_fit *member = groups->members[m];
        const json_t *own = json_object_get(member->description, "diagnostics");
        rows[member->verdict] += member->rows;
        counts[member->verdict]++;
        example[member->verdict] = m;
        max_rhat = fmax(max_rhat, json_to_number(json_object_get(own, "max_rhat")));
        min_ess = fmin(min_ess, json_to_number(json_object_get(own, "min_ess")));
        divergences += (uint32_t)json_integer_value(json_object_get(own, "divergences"));
    }

    bnnd_notes reasons = {0};
    for (int verdict = BNND_VERDICT_UNRELIABLE; verdict > BNND_VERDICT_OK; verdict--)
        if (counts[verdict] > 0)
            bnnd_notes_add(&reasons,
                           verdict == BNND_VERDICT_UNRELIABLE ? "members_unreliable"
                                                              : "members_doubtful",
                           "%d of %d members have the verdict \"%s\", such as that of \"%.80s\". "
                           "Each one's own fit gives its reasons and their remedies.",
                           counts[verdict], groups->count, bnnd_verdict_names[verdict],
                           groups->keys->names[example[verdict]]);

    for (const bnnd_note *note = warnings->items; note < warnings->items + warnings->count; note++)
        if (strcmp(note->code, "members_failed") == 0)
            bnnd_notes_add(&reasons, "members_missing",
                           "Some groups could not be fitted, so their rows get no predictions. The "
                           "fit's warnings say why.");

    const bnnd_verdict verdict = 2 * rows[BNND_VERDICT_UNRELIABLE] > fit->rows
                                     ? BNND_VERDICT_UNRELIABLE
                                 : reasons.count > 0 ? BNND_VERDICT_WARNING
                                                     : BNND_VERDICT_OK;
    return json_pack("{ss so so so sI}", "verdict", bnnd_verdict_names[verdict], "reasons",
                     json_of_notes(&reasons), "max_rhat", json_of_number(max_rhat), "min_ess",
                     json_of_number(min_ess), "divergences", (json_int_t)divergences);
}

/* ---- The scores ---- */

/* The value at one path in each member's `validation` object, or NULL where a member lacks it.
 * `name` is the last key of that path. */
typedef struct {
    const fit_groups *groups;
    json_t **values; /* [member] */
    const char *name;
} validation_part;

static json_t *pooled(validation_part part);

/* The mean over the members, weighted by their held-out rows. An RMSE is pooled through its square,
 * and counts of rows are summed. */
static json_t *pooled_number(validation_part part) {
    const double power = strcmp(part.name, "rmse") == 0 ? 2 : 1;
    double sum = 0, weighted = 0, weights = 0;

    for (int m = 0; m < part.groups->count; m++) {
        if (json_is_null(part.values[m]) && part.groups->members[m]->encoding.shape.censored &&
            strcmp(part.name, "concordance") != 0)
            return json_null(); /* the groups with no censored row are not a fair sample */
        if (!json_is_number(part.values[m]))
            continue;
        const double weight = (double)part.groups->members[m]->heldout_count;
        sum += json_number_value(part.values[m]);
        weighted += weight * pow(json_number_value(part.values[m]), power);
        weights += weight;
    }

    if (strcmp(part.name, "rows") == 0 || strcmp(part.name, "censored_rows") == 0)
        return json_integer((json_int_t)CLAMP(sum, 0, 0x1p53));
    return json_of_number(pow(weighted / weights, 1 / power));
}

/* Descends to `key` in each value, or to the item `index` if `key` is NULL, and pools those. */
static json_t *pooled_within(validation_part part, const char *key, size_t index) {
    json_t **values = calloc(part.groups->count, sizeof(json_t *));
    for (int m = 0; values && m < part.groups->count; m++)
        values[m] =
            key ? json_object_get(part.values[m], key) : json_array_get(part.values[m], index);
    json_t *out = values ? pooled((validation_part){part.groups, values, key ? key : ""}) : NULL;
    free(values);
    return out;
}

/* Pools numbers, recurses into objects and arrays, and copies anything else from the first member
 * that has it. */
static json_t *pooled(validation_part part) {
    json_t *first = NULL, *value;
    for (int m = 0; m < part.groups->count && (!first || json_is_null(first)); m++)
        first = part.values[m];

    const bool is_setting = strcmp(part.name, "level") == 0 || strcmp(part.name, "folds") == 0;
    if (json_is_number(first) && !is_setting)
        return pooled_number(part);
    if (!json_is_object(first) && !json_is_array(first))
        return first ? json_deep_copy(first) : json_null();

    json_t *out = json_is_array(first) ? json_array() : json_object();
    for (size_t i = 0; i < json_array_size(first); i++)
        out = json_with(out, pooled_within(part, NULL, i));

    const char *key;
    for (int m = 0; json_is_object(first) && m < part.groups->count; m++)
        json_object_foreach (part.values[m], key, value)
            if (out && !json_object_get(out, key))
                out = json_with_member(out, key, pooled_within(part, key, 0));
    return out;
}

static json_t *validation_of(const fit_groups *groups) {
    json_t **descriptions = calloc(groups->count, sizeof(json_t *));
    if (!descriptions)
        return NULL;
    for (int m = 0; m < groups->count; m++)
        descriptions[m] = groups->members[m]->description;
    json_t *out = pooled_within((validation_part){groups, descriptions, ""}, "validation", 0);
    free(descriptions);
    return out;
}

/* ---- The description ---- */

static json_t *members_of(const fit_groups *groups, const json_t *stored) {
    json_t *list = json_array();
    for (int m = 0; m < groups->count; m++) {
        const json_t *id = json_object_get(json_array_get(stored, (size_t)m), "fit");
        const open_fit *member = groups->members[m];
        list = json_with(list, json_pack("{so so sI ss}", "key", level_json(groups->keys, m), "fit",
                                         json_of_string(json_string_value(id)), "rows",
                                         (json_int_t)member->rows, "verdict",
                                         bnnd_verdict_names[member->verdict]));
    }
    return list;
}

/* Fields in which the members may differ, such as the model, are taken from the member with the
 * most rows. */
static bnnd_status describe(open_fit *fit, const json_t *stored, bnnd_error *err) {
    const fit_groups *groups = fit->groups;
    const open_fit *largest = groups->members[0];
    for (int m = 0; m < groups->count; m++) {
        if (groups->members[m]->rows > largest->rows)
            largest = groups->members[m];
        fit->rows += groups->members[m]->rows;
    }

    bnnd_notes warnings = {0};
    json_to_notes(json_object_get(stored, "warnings"), &warnings);
    fit->description = json_deep_copy(largest->description);

    /* clang-format off */
    json_t *own = json_pack("{so sb so sI so sI so so ss so}",
        "diagnostics", diagnostics_of(fit, &warnings),
        "partial", !json_is_false(json_object_get(stored, "partial")),
        "warnings", json_of_notes(&warnings),
        "rows", (json_int_t)fit->rows,
        "features", feature_names_json(&fit->encoding),
        "seed", json_integer_value(json_object_get(stored, "seed")),
        "validation", validation_of(groups),
        "encoding", encoding_public_json(&fit->encoding),
        "by", groups->by,
        "members", members_of(groups, json_object_get(stored, "members")));
    /* clang-format on */
    return json_object_update_new(fit->description, own) == 0 ? BNND_OK : FAIL_MEMORY(err);
}

bnnd_status groups_summarize(open_fit *fit, const json_t *stored, bnnd_error *err) {
    const open_fit *first = fit->groups->members[0];
    fit->network = first->network;
    fit->dataset = first->dataset;
    TRY(unite_encodings(fit, err));
    return describe(fit, stored, err);
}
