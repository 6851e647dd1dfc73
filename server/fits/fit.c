/* Opens either kind of fit file, which it tells apart by the magic number. */
#include "server/fits/fit.h"

#include "server/fits/groups.h"

#include <stdlib.h>
#include <string.h>

static bnnd_status list_numeric_features(open_fit *fit, bnnd_error *err) {
    const bnnd_encoding *encoding = &fit->encoding;
    const char **names = calloc((size_t)encoding->feature_count + 1, sizeof *names);
    fit->numeric_features.items = names;
    for (int f = 0; names && f < encoding->feature_count; f++)
        if (encoding->features[f].type == BNND_COLUMN_NUMBER)
            names[fit->numeric_features.count++] = encoding->features[f].name;
    return names ? BNND_OK : FAIL_MEMORY(err);
}

bnnd_status fit_open(const char *path, open_fit **out, bnnd_error *err) {
    open_fit *fit = calloc(1, sizeof *fit);
    if (!fit)
        return FAIL_MEMORY(err);

    bnnd_status status = file_map(path, &fit->file, err);
    if (status == BNND_OK)
        status = is_groups_file(&fit->file) ? groups_read(fit, path, err) : fit_read(fit, err);
    if (status == BNND_OK)
        status = list_numeric_features(fit, err);
    if (status != BNND_OK)
        fit_close(fit);
    *out = status == BNND_OK ? fit : NULL;
    return status;
}

void fit_close(open_fit *fit) {
    if (!fit)
        return;
    free((void *)fit->numeric_features.items);
    groups_free(fit);
    fit_free_contents(fit);
    file_unmap(&fit->file);
    free(fit);
}

bnnd_status fit_require_draws(const open_fit *fit, bnnd_error *err) {
    if (!fit->groups)
        return BNND_OK;
    return FAIL(
        err, BNND_CONFLICT, "fit_of_groups",
        "This fit has a member for each \"%.200s\", and no draws of its own. Use a member's "
        "fit: its `members` give their ids.",
        fit->groups->by);
}

file_path fit_stored_path(const resource_store *store, const char *id) {
    return path_join(store_folder(store, KIND_FIT, id).text, "fit.bnnd");
}

bool fit_may_take_name(const json_t *description) {
    const json_t *diagnostics = json_object_get(description, "diagnostics");
    const char *verdict = json_string_value(json_object_get(diagnostics, "verdict"));
    return json_is_false(json_object_get(description, "partial")) && verdict &&
           strcmp(verdict, bnnd_verdict_names[BNND_VERDICT_UNRELIABLE]) != 0;
}
