#include "server/sampling/update.h"

#include "bnnd/carry.h"
#include "bnnd/schedule.h"

/* Chains that go on keep their modes, and a mixture's emptied components stay empty. So they start
 * afresh whenever the rows have grown by this factor, which costs little over many updates. */
enum { MOST_GROWTH = 2 };

/* Over a long life a network's weights drift outwards, and its predictions grow too sure. This many
 * updates take about as many steps as the fresh fit did. */
enum { MOST_UPDATES = 4 };

bnnd_status update_model(const open_fit *earlier, bnnd_model *out, bnnd_error *err) {
    TRY(bnnd_model_copy(&earlier->model, out, err));
    bnnd_unresolve_model(out, earlier->origin.automatic);
    return BNND_OK;
}

bnnd_status update_roles(const open_fit *earlier, memory_arena *arena, bnnd_roles *roles,
                         bnnd_error *err) {
    const bnnd_encoding *kept = &earlier->encoding;
    const int features = kept->feature_count, targets = kept->shape.targets;
    const char **names = arena_alloc(arena, sizeof *names * (features + targets));
    if (!names)
        return FAIL_MEMORY(err);
    for (int i = 0; i < features + targets; i++)
        names[i] = i < features ? kept->features[i].name : kept->targets[i - features].name;

    *roles = (bnnd_roles){
        .targets = {names + features, targets},
        .features = {names, features},
        .weights = kept->weights,
        .offset = kept->offset,
        .censored = kept->censored,
        .event = kept->event,
        .time = kept->time.name,
        .series = kept->time.series,
        .copies = roles->copies ? roles->copies : (int)kept->copies,
        .weights_are = roles->weights_are ? roles->weights_are : (int)kept->weights_are,
        .never_classes = kept->shape.target_kind != BNND_TARGET_CLASS,
    };
    return BNND_OK;
}

static void warn_of_fresh_start(const char *reason, bnnd_notes *warnings) {
    bnnd_notes_add(
        warnings, "started_afresh",
        "The chains of `from_fit` no longer suit, since %s. So the old and new rows were "
        "fitted afresh, which takes longer.",
        reason);
}

bool update_keeps_scales(const open_fit *earlier, int64_t rows, bnnd_encoding *encoding,
                         bnnd_notes *warnings) {
    const char *reason =
        rows > MOST_GROWTH * earlier->origin.fresh_rows ? "the rows have doubled since they began"
        : earlier->origin.updates >= MOST_UPDATES ? "they drift if they go through too many updates"
                                                  : bnnd_carry_scales(&earlier->encoding, encoding);
    if (reason)
        warn_of_fresh_start(reason, warnings);
    return !reason;
}

bool update_keeps_network(const open_fit *earlier, const bnnd_network *network,
                          bnnd_notes *warnings) {
    const bool can = bnnd_can_carry(&earlier->network, network);
    if (!can)
        warn_of_fresh_start("this many rows get another model", warnings);
    return can;
}
