/* Keeps the items in memory, and in a file beside the one of the members' ids. */
#include "server/jobs/standings.h"

#include "server/formats/json.h"
#include "server/jobs/crew.h"
#include "server/store/copies.h"
#include "server/store/json_file.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The result is rewritten at most so often, and takes at most such a share of the time. */
static const double WRITE_SECONDS = 1, WRITE_SHARE = 0.02;

static json_t *first_item(const sweep_roster *roster, int member) {
    json_t *item = json_pack("{so sn sn sI sn sn sn}", "key", roster_key(roster, member), "state",
                             "fit", "seed", (json_int_t)roster_seed(roster, member), "error",
                             "verdict", "validation");
    if (roster->by)
        return json_with_member(item, "rows", json_integer(group_size(&roster->groups, member)));
    item = json_with_member(item, "overrides", json_deep_copy(roster_overrides(roster, member)));
    item = json_with_member(item, "rank", json_null());
    item = json_with_member(item, "difference", json_null());
    return json_with_member(item, "difference_se", json_null());
}

bnnd_status standings_make(const sweep_roster *roster, sweep_standings *out, bnnd_error *err) {
    *out = (sweep_standings){.roster = roster, .items = json_array()};
    for (int member = 0; member < roster->count; member++)
        TRY(json_push(out->items, first_item(roster, member), err));
    return BNND_OK;
}

void standings_free(sweep_standings *standings) {
    json_decref(standings->items);
    free(standings->ids);
}

static bnnd_status amend(sweep_standings *standings, int member, json_t *changes, bnnd_error *err) {
    json_t *item = json_array_get(standings->items, (size_t)member);
    standings->is_stale = true;
    return json_object_update_new(item, changes) == 0 ? BNND_OK : FAIL_MEMORY(err);
}

bnnd_status standings_fail(sweep_standings *standings, int member, json_t *error, bnnd_error *err) {
    standings->failed++;
    return amend(standings, member, json_pack("{ss sO}", "state", "failed", "error", error), err);
}

/* ---- Files ---- */

static bnnd_status choose_ids(sweep_standings *standings, bnnd_error *err) {
    const file_path path = path_join(standings->home.text, "ids");
    const size_t size = sizeof *standings->ids * (size_t)standings->roster->count;
    if (!(standings->ids = malloc(size))) return FAIL_MEMORY(err);
    mapped_file file;
    const bnnd_status status = file_map(path.text, &file, err);
    if (status != BNND_NOT_FOUND) TRY(status);
    const bool are_kept = file.size == size;
    if (are_kept) memcpy(standings->ids, file.bytes, size);
    file_unmap(&file);
    for (int member = 0; member < standings->roster->count; member++) {
        resource_id *id = &standings->ids[member];
        if (!are_kept) *id = store_new_id(KIND_FIT);
        id->text[sizeof id->text - 1] = '\0';
    }
    return are_kept ? BNND_OK : file_replace(path.text, standings->ids, size, err);
}

bnnd_status standings_open(sweep_standings *standings, resource_store *store, resource_id job,
                           file_path home, bnnd_error *err) {
    standings->store = store;
    standings->job = job;
    standings->home = home;
    TRY(folder_make(home.text, err));
    return choose_ids(standings, err);
}

bnnd_status standings_write(sweep_standings *standings, bnnd_error *err) {
    const double start = bnnd_seconds();
    TRY(json_file_write(path_join(standings->home.text, "members").text,
                        json_incref(standings->items), err));
    standings->write_due = start + fmax(WRITE_SECONDS, (bnnd_seconds() - start) / WRITE_SHARE);
    standings->is_stale = false;
    return BNND_OK;
}

bnnd_status standings_refresh(sweep_standings *standings, bool at_once, bnnd_error *err) {
    if (!standings->is_stale || standings->write_due == 0) return BNND_OK;
    return at_once || bnnd_seconds() >= standings->write_due ? standings_write(standings, err)
                                                             : BNND_OK;
}

bnnd_status standings_read(const char *home, json_t **out, bnnd_error *err) {
    return json_file_read(path_join(home, "members").text, out, err);
}

/* ---- Adding fits ---- */

typedef struct {
    resource_id id;
    json_t *description;
    bool is_new;
} arrival;

typedef struct {
    sweep_standings *standings;
    const member_file *files;
    arrival *arrivals;
} delivery;

/* Opening the file checks it, as it may have come from another machine. */
static bnnd_status receive(void *context, int index, bnnd_error *err) {
    const delivery *all = context;
    const member_file *file = &all->files[index];
    resource_store *store = all->standings->store;
    arrival *own = &all->arrivals[index];
    open_fit *fit;
    TRY(fit_open(file->path.text, &fit, err));
    own->description = json_deep_copy(fit->description);
    fit_close(fit);
    own->id = file->partial ? store_new_id(KIND_FIT) : all->standings->ids[file->member];
    bool was_added;
    TRY(store_had_member(store, all->standings->job.text, own->id.text, &was_added, err));
    if (was_added) return BNND_OK;
    const bnnd_status found = store_resolve(store, KIND_FIT, own->id.text, &(resource_id){0}, err);
    own->is_new = found == BNND_NOT_FOUND;
    if (!own->is_new) return found;
    TRY(folder_make(store_folder(store, KIND_FIT, own->id.text).text, err));
    return file_share(file->path.text, fit_stored_path(store, own->id.text).text, err);
}

static bnnd_status store_arrivals(const delivery *all, int count, bnnd_error *err) {
    const sweep_standings *standings = all->standings;
    for (int i = 0; i < count; i++) {
        const arrival *own = &all->arrivals[i];
        const int member = all->files[i].member;
        if (!own->is_new) continue;
        TRY(json_put(own->description, "job", json_string(standings->job.text), err));
        TRY(json_put(own->description, "key", roster_key(standings->roster, member), err));
        const json_t *name = json_object_get(roster_overrides(standings->roster, member), "name");
        const store_entry entry = {.kind = KIND_FIT,
                                   .id = own->id,
                                   .document = own->description,
                                   .name = json_string_value(name),
                                   .weak = !fit_may_displace(own->description),
                                   .has_room = true,
                                   .sweep = all->files[i].partial ? NULL : standings->job.text};
        TRY(store_add(standings->store, &entry, NULL, err));
    }
    return BNND_OK;
}

static bnnd_status list_arrival(sweep_standings *standings, const member_file *file,
                                const arrival *own, bnnd_error *err) {
    const json_t *diagnostics = json_object_get(own->description, "diagnostics");
    standings->succeeded += !file->partial;
    return amend(standings, file->member,
                 json_pack("{ss? ss sO sO?}", "state", file->partial ? NULL : "succeeded", "fit",
                           own->id.text, "verdict", json_object_get(diagnostics, "verdict"),
                           "validation", json_object_get(own->description, "validation")),
                 err);
}

static bnnd_status deliver(delivery *all, int count, int threads, bnnd_error *err) {
    resource_store *store = all->standings->store;
    TRY(crew_run(&(crew_order){receive, all, .end = count, .threads = threads}, err));
    int64_t bytes = 0;
    for (int i = 0; i < count; i++)
        if (all->arrivals[i].is_new) bytes += path_bytes(all->files[i].path.text);
    if (bytes > 0) TRY(store_check_quota(store, bytes, err));
    TRY(store_begin(store, err));
    return store_end(store, store_arrivals(all, count, err), err);
}

bnnd_status standings_add(sweep_standings *standings, const member_file *files, int count,
                          int threads, bnnd_error *err) {
    if (count == 0) return BNND_OK;
    delivery all = {standings, files, calloc((size_t)count, sizeof *all.arrivals)};
    if (!all.arrivals) return FAIL_MEMORY(err);
    const bnnd_status delivered = deliver(&all, count, threads, err);
    bnnd_status status = delivered;
    for (int i = 0; i < count; i++) {
        const arrival *own = &all.arrivals[i];
        if (status == BNND_OK) status = list_arrival(standings, &files[i], own, err);
        if (delivered != BNND_OK && own->is_new)
            folder_remove(store_folder(standings->store, KIND_FIT, own->id.text).text);
        json_decref(own->description);
    }
    free(all.arrivals);
    return status;
}
