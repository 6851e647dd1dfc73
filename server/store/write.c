/* Adds, updates, renames and deletes the resources' rows, and enforces the rules about who holds a
 * name and what may be deleted. */
#include "server/store/data_folder.h"

#include "bnnd/util.h"
#include "server/base/memory.h"
#include "server/base/text.h"
#include "server/base/timestamp.h"

/* ---- Transactions ---- */

bnnd_status store_begin(resource_store *store, bnnd_error *err) {
    return sql_begin(&store->writer, err);
}

bnnd_status store_end(resource_store *store, bnnd_status status, bnnd_error *err) {
    TRY(sql_end(&store->writer, status, err));
    memory_commit();
    return BNND_OK;
}

/* The arguments of an update, a rename or a deletion. */
typedef struct {
    resource_kind kind;
    const char *id, *name;
    const store_change *change;
} row_edit;

typedef bnnd_status (*row_editor)(resource_store *store, const row_edit *edit, bnnd_error *err);

static bnnd_status transact(resource_store *store, row_editor apply, const row_edit *edit,
                            bnnd_error *err) {
    TRY(store_begin(store, err));
    return store_end(store, apply(store, edit, err), err);
}

/* Runs the edit in a transaction. If the disk is full, it frees the reserve, truncates SQLite's
 * write-ahead log, and tries once more. */
static bnnd_status transact_even_if_full(resource_store *store, row_editor apply,
                                         const row_edit *edit, bnnd_error *err) {
    pthread_mutex_lock(&store->writer.lock);
    bnnd_status status = transact(store, apply, edit, err);
    if (status == BNND_NO_DISK && store->writer.depth == 0) {
        reserve_release(store);
        sql_empty_log(&store->writer);
        status = transact(store, apply, edit, err);
        reserve_restore(store);
    }
    pthread_mutex_unlock(&store->writer.lock);
    return status;
}

/* ---- Updating and renaming ---- */

static int64_t milliseconds_ago(double seconds) {
    return (int64_t)(1000 * (unix_time_now() - seconds));
}

static bnnd_status find_id(resource_store *store, const char *id, found_row *out, bnnd_error *err) {
    return find_row(&store->writer, "SELECT id, unfinished FROM resources WHERE id = ?1",
                    SQL_WITH(SQL_TEXT(id)), out, err);
}

static bnnd_status write_change(resource_store *store, const row_edit *edit, bnnd_error *err) {
    const store_change *change = edit->change;
    int64_t room = 0;
    if (change->stalled)
        TRY(space_left(store, &room, err));

    text_buffer document = {0}, details = {0};
    if (change->document)
        text_json(&document, change->document);
    if (change->details)
        text_json(&details, change->details);

    const bnnd_status status =
        document.failed || details.failed
            ? FAIL_MEMORY(err)
            : sql_run(&store->writer,
                      "UPDATE resources SET document = coalesce(?2, document),"
                      " details = coalesce(?3, details), unfinished = ?4, changed = ?5,"
                      " room = iif(?6, ?7, NULL) WHERE id = ?1",
                      SQL_WITH(SQL_TEXT(edit->id), SQL_TEXT(document.bytes),
                               SQL_TEXT(details.bytes), SQL_INT(change->unfinished),
                               SQL_INT(milliseconds_ago(0)), SQL_INT(change->stalled),
                               SQL_INT(MAX(room, 0))),
                      err);

    text_free(&document);
    text_free(&details);
    if (status != BNND_OK || sqlite3_changes(store->writer.db) > 0)
        return status;
    return FAIL(err, BNND_NOT_FOUND, "not_found", "%s has been deleted.", edit->id);
}

bnnd_status store_update(resource_store *store, const char *id, const store_change *change,
                         bnnd_error *err) {
    return transact_even_if_full(store, write_change, &(row_edit){.id = id, .change = change}, err);
}

static bnnd_status set_flag(resource_store *store, const row_edit *edit, bnnd_error *err) {
    return sql_run(&store->writer,
                   "UPDATE resources SET details = json_set(details, '$.' || ?2, json('true'))"
                   " WHERE id = ?1 AND unfinished",
                   SQL_WITH(SQL_TEXT(edit->id), SQL_TEXT(edit->name)), err);
}

bnnd_status store_flag_unfinished(resource_store *store, const char *id, const char *flag,
                                  bnnd_error *err) {
    return transact_even_if_full(store, set_flag, &(row_edit){.id = id, .name = flag}, err);
}

/* A resource that loses its name is marked as changed just now. It then has the whole retention
 * time before it expires, during which the name can be given back. */
static bnnd_status move_name(resource_store *store, const row_edit *edit, bnnd_error *err) {
    const int64_t now = milliseconds_ago(0);
    TRY(sql_run(&store->writer,
                "UPDATE resources SET name = NULL, changed = ?3 WHERE kind = ?1 AND name = ?2",
                SQL_WITH(SQL_INT(edit->kind), SQL_TEXT(edit->name), SQL_INT(now)), err));

    TRY(sql_run(
        &store->writer, "UPDATE resources SET name = ?2, changed = ?3 WHERE kind = ?1 AND id = ?4",
        SQL_WITH(SQL_INT(edit->kind), SQL_TEXT(edit->name), SQL_INT(now), SQL_TEXT(edit->id)),
        err));
    return sqlite3_changes(store->writer.db) > 0 ? BNND_OK
                                                 : fail_not_found(edit->kind, edit->id, err);
}

bnnd_status store_rename(resource_store *store, resource_kind kind, const char *id,
                         const char *name, bnnd_error *err) {
    return transact_even_if_full(store, move_name, &(row_edit){kind, id, .name = name}, err);
}

/* ---- Adding ---- */

/* Gives a new resource its name, unless another holds it and has the better claim. */
static bnnd_status claim_name(resource_store *store, const store_entry *entry,
                              store_outcome *outcome, bnnd_error *err) {
    found_row holder;
    TRY(find_row(
        &store->writer,
        "SELECT id, coalesce(submitted, position) FROM resources WHERE kind = ?1 AND name = ?2",
        SQL_WITH(SQL_INT(entry->kind), SQL_TEXT(entry->name)), &holder, err));

    const int64_t submitted = entry->submitted ? entry->submitted : outcome->order;
    if (!holder.id.text[0] || (!entry->weak && submitted >= holder.number))
        return move_name(store, &(row_edit){entry->kind, entry->id.text, .name = entry->name}, err);

    outcome->name_holder = holder.id;
    return BNND_OK;
}

static bnnd_status add_use(resource_store *store, const char *job, const char *used,
                           bnnd_error *err) {
    return sql_run(&store->writer, "INSERT OR IGNORE INTO uses (used, job) VALUES (?1, ?2)",
                   SQL_WITH(SQL_TEXT(used), SQL_TEXT(job)), err);
}

static bnnd_status add_uses(resource_store *store, const store_entry *entry, bnnd_error *err) {
    for (int i = 0; i < COUNT_OF(entry->uses); i++) {
        const char *used = entry->uses[i];
        if (!used || !used[0])
            continue;
        found_row found;
        TRY(find_id(store, used, &found, err));
        if (!found.id.text[0])
            return FAIL(err, BNND_CONFLICT, "deleted",
                        "%s was deleted while the job was being checked. Make it again.", used);
        TRY(add_use(store, entry->id.text, used, err));
    }

    return entry->sweep ? add_use(store, entry->sweep, entry->id.text, err) : BNND_OK;
}

static bnnd_status insert(resource_store *store, const store_entry *entry, store_outcome *outcome,
                          bnnd_error *err) {
    TRY(find_request_key(&store->writer, entry->kind, entry->key, &outcome->id, err));
    outcome->repeated = outcome->id.text[0];
    if (outcome->repeated)
        return BNND_OK;
    if (!entry->document)
        return FAIL_MEMORY(err);

    const file_path folder = store_folder(store, entry->kind, entry->id.text);
    int64_t bytes = entry->kind == KIND_DATASET ? path_bytes(folder.text) : 0;

    char created[TIME_TEXT_SIZE];
    time_format(unix_time_now(), created);
    TRY(sql_run(&store->writer,
                "INSERT INTO resources (id, kind, submitted, created, request_key, fingerprint,"
                " bytes, changed, unfinished, document)"
                " VALUES (?1, ?2, nullif(?3, 0), ?4, ?5, ?6, ?7, 0, 0, '')",
                SQL_WITH(SQL_TEXT(entry->id.text), SQL_INT(entry->kind), SQL_INT(entry->submitted),
                         SQL_TEXT(created), SQL_TEXT(entry->key.text),
                         SQL_INT(entry->key.fingerprint), SQL_INT(bytes)),
                err));
    outcome->id = entry->id;
    outcome->order = sqlite3_last_insert_rowid(store->writer.db);

    if (entry->kind == KIND_FIT)
        TRY(space_list_files(store, entry->id.text, &bytes, err));
    if (!entry->has_room)
        TRY(store_check_quota(store, bytes, err));

    const store_change content = {entry->document, entry->details, .unfinished = entry->unfinished};
    TRY(write_change(store, &(row_edit){.id = entry->id.text, .change = &content}, err));
    TRY(add_uses(store, entry, err));
    return entry->name ? claim_name(store, entry, outcome, err) : BNND_OK;
}

bnnd_status store_add(resource_store *store, const store_entry *entry, store_outcome *outcome,
                      bnnd_error *err) {
    store_outcome result = {0};
    bnnd_status status = store_begin(store, err);
    if (status == BNND_OK)
        status = store_end(store, insert(store, entry, &result, err), err);
    if (status != BNND_OK || result.repeated)
        folder_remove(store_folder(store, entry->kind, entry->id.text).text);
    if (outcome)
        *outcome = result;
    return status;
}

/* ---- Deleting ---- */

/* The vacuum cuts the freed pages off the file, so they need not be zeroed first. For a large row
 * that would take more of the log than a full disk has room for. */
static bnnd_status remove_row(sql_connection *writer, const char *id, bnnd_error *err) {
    TRY(sql_script(writer, "PRAGMA secure_delete = FAST", err));
    const bnnd_status status =
        sql_run(writer, "DELETE FROM resources WHERE id = ?1", SQL_WITH(SQL_TEXT(id)), err);
    TRY(sql_script(writer, "PRAGMA secure_delete = ON", err));
    TRY(status);
    return sql_run(writer, "PRAGMA incremental_vacuum", NULL, err);
}

static bnnd_status delete_row(resource_store *store, const row_edit *edit, bnnd_error *err) {
    const resource_kind kind = edit->kind;
    const char *id = edit->id;
    found_row found;
    TRY(find_id(store, id, &found, err));
    if (!found.id.text[0])
        return fail_not_found(kind, id, err);

    if (found.number)
        return FAIL(err, BNND_CONFLICT, "unfinished",
                    "The job %s has not ended. Wait for it, or POST /v1/jobs/%s/cancel first.", id,
                    id);

    TRY(find_row(&store->writer,
                 "SELECT id, position FROM uses JOIN resources ON id = job"
                 " WHERE used = ?1 AND unfinished LIMIT 1",
                 SQL_WITH(SQL_TEXT(id)), &found, err));
    if (found.id.text[0])
        return FAIL(err, BNND_CONFLICT, "in_use",
                    "The %s %s is in use by the job %s. Wait for it, or POST /v1/jobs/%s/cancel "
                    "first.",
                    resource_kinds[kind].singular, id, found.id.text, found.id.text);

    return remove_row(&store->writer, id, err);
}

bnnd_status store_delete(resource_store *store, resource_kind kind, const char *id,
                         bnnd_error *err) {
    TRY(transact_even_if_full(store, delete_row, &(row_edit){kind, .id = id}, err));
    space_free(store, kind, id);
    erase_deleted_rows(store);
    return BNND_OK;
}

/* ---- Upkeep ---- */

/* The writer's lock is held throughout, so that a resource which has just been given a name is
 * never deleted. Of the resources that a job uses, only a sweep's members were added after it,
 * which is how the query recognises them. The newest candidate goes first, so that old rows which
 * must stay are seldom scanned again for each deletion. */
bnnd_status store_expire(resource_store *store, double seconds, resource_kind *kind,
                         resource_id *id, bnnd_error *err) {
    found_row found;

    pthread_mutex_lock(&store->writer.lock);
    bnnd_status status = find_row(
        &store->writer,
        "SELECT id, kind FROM resources AS old WHERE name IS NULL AND changed < ?1"
        " AND NOT unfinished AND NOT EXISTS (SELECT 1 FROM uses JOIN resources AS user"
        " ON user.id = job WHERE used = old.id"
        " AND (user.unfinished OR user.position < old.position)) ORDER BY changed DESC LIMIT 1",
        SQL_WITH(SQL_INT(milliseconds_ago(seconds))), &found, err);
    *kind = (resource_kind)found.number;
    *id = found.id;
    if (status == BNND_OK && id->text[0])
        status = store_delete(store, *kind, id->text, err);
    pthread_mutex_unlock(&store->writer.lock);
    return status;
}

/* It takes a tenth more free space plus a megabyte, so that a job which needs still more is not
 * retried over and over. */
bnnd_status store_find_retryable_job(resource_store *store, resource_id *id, bnnd_error *err) {
    found_row found;
    *id = (resource_id){0};
    TRY(find_row(&store->reader,
                 "SELECT id, room FROM resources WHERE room IS NOT NULL ORDER BY room LIMIT 1",
                 NULL, &found, err));

    int64_t room = 0;
    if (found.id.text[0])
        TRY(space_left(store, &room, err));
    if (room < found.number + found.number / 10 + 1000000)
        return BNND_OK;

    TRY(store_begin(store, err));
    const bnnd_status status =
        sql_run(&store->writer, "UPDATE resources SET room = ?2 WHERE id = ?1 AND room IS NOT NULL",
                SQL_WITH(SQL_TEXT(found.id.text), SQL_INT(room)), err);
    if (sqlite3_changes(store->writer.db) > 0)
        *id = found.id;
    return store_end(store, status, err);
}
