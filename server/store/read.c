/* Reads the resources' rows from the database: by id, by name, by idempotency key or in order. */
#include "server/store/data_folder.h"

#include "server/json/json_load.h"

#include <string.h>

#define RESOURCE_COLUMNS "id, position, unfinished, name, created, document, details"

/* ---- Rows ---- */

static const char *column_text(sqlite3_stmt *row, int column) {
    return (const char *)sqlite3_column_text(row, column);
}

static bnnd_status read_found(sqlite3_stmt *row, void *out, bnnd_error *err) {
    found_row *found = out;
    const char *id = column_text(row, 0);
    if (!id)
        return FAIL_MEMORY(err);
    snprintf(found->id.text, sizeof found->id.text, "%s", id);
    found->number = sqlite3_column_int64(row, 1);
    return BNND_OK;
}

bnnd_status find_row(sql_connection *connection, const char *sql, const sql_value *values,
                     found_row *out, bnnd_error *err) {
    *out = (found_row){0};
    return sql_query(connection, sql, values, read_found, out, err);
}

static bnnd_status read_json(sqlite3_stmt *row, int column, json_t **out, bnnd_error *err) {
    if (sqlite3_column_type(row, column) == SQLITE_NULL)
        return BNND_OK;

    const char *text = column_text(row, column);
    json_error_t fault;
    if (!text)
        return FAIL_MEMORY(err);

    TRY(json_load_text(text, strlen(text), 0, out, &fault, err));
    if (*out)
        return BNND_OK;

    return FAIL(err, BNND_DAMAGED, "damaged", "The record of %s is damaged. Delete it.",
                column_text(row, 0));
}

/* Reads RESOURCE_COLUMNS. The caller frees the resource even if this fails. */
static bnnd_status read_resource(sqlite3_stmt *row, void *out, bnnd_error *err) {
    stored_resource *resource = out;
    found_row found;
    TRY(read_found(row, &found, err));
    *resource = (stored_resource){
        .id = found.id, .order = found.number, .unfinished = sqlite3_column_int(row, 2)};
    TRY(read_json(row, 6, &resource->details, err));

    json_t *stored = NULL;
    TRY(read_json(row, 5, &stored, err));
    resource->document = json_pack("{ss ss? ss}", "id", resource->id.text, "name",
                                   column_text(row, 3), "created", column_text(row, 4));

    bool ok = resource->document;
    const char *key;
    json_t *value;
    json_object_foreach (stored, key, value)
        if (ok && !json_object_get(resource->document, key))
            ok = json_object_set(resource->document, key, value) == 0;

    json_decref(stored);
    return ok ? BNND_OK : FAIL_MEMORY(err);
}

static bnnd_status fetch(resource_store *store, const char *sql, const sql_value *values,
                         stored_resource *out, bnnd_error *err) {
    *out = (stored_resource){0};
    const bnnd_status status = sql_query(&store->reader, sql, values, read_resource, out, err);
    if (status != BNND_OK)
        resource_free(out);
    return status;
}

void resource_free(stored_resource *resource) {
    json_decref(resource->document);
    json_decref(resource->details);
    resource->document = NULL;
    resource->details = NULL;
}

/* ---- Reading ---- */

bnnd_status fail_not_found(resource_kind kind, const char *ref, bnnd_error *err) {
    return FAIL(err, BNND_NOT_FOUND, "not_found",
                "No %s has the id or name \"%.200s\". GET /v1/%s lists those that there are.",
                resource_kinds[kind].singular, ref, resource_kinds[kind].plural);
}

/* An id wins over a name that is spelled the same. */
#define BY_REF \
    " FROM resources WHERE position = coalesce(" \
    "(SELECT position FROM resources WHERE id = ?2 AND kind = ?1)," \
    "(SELECT position FROM resources WHERE kind = ?1 AND name = ?2))"

bnnd_status store_resolve(resource_store *store, resource_kind kind, const char *ref,
                          resource_id *out, bnnd_error *err) {
    found_row found;
    TRY(find_row(&store->reader, "SELECT id, position" BY_REF,
                 SQL_WITH(SQL_INT(kind), SQL_TEXT(ref)), &found, err));
    if (!found.id.text[0])
        return fail_not_found(kind, ref, err);
    *out = found.id;
    return BNND_OK;
}

bnnd_status store_get(resource_store *store, resource_kind kind, const char *ref,
                      stored_resource *out, bnnd_error *err) {
    TRY(fetch(store, "SELECT " RESOURCE_COLUMNS BY_REF, SQL_WITH(SQL_INT(kind), SQL_TEXT(ref)), out,
              err));
    return out->document ? BNND_OK : fail_not_found(kind, ref, err);
}

bnnd_status store_fail_missing_file(resource_store *store, resource_kind kind, const char *id,
                                    const char *code, bnnd_error *err) {
    TRY(store_resolve(store, kind, id, &(resource_id){0}, err));
    const char *noun = resource_kinds[kind].singular;
    return FAIL(err, BNND_DAMAGED, code,
                "The file of the %s %s is missing. Copy it back from a backup, or delete the %s "
                "and make it again.",
                noun, id, noun);
}

#define NEXT_IN_RANGE \
    "SELECT " RESOURCE_COLUMNS " FROM resources WHERE kind = ?1 AND position > ?2" \
    " AND position < ?3 AND unfinished >= ?4" \
    " AND NOT (?5 AND json_extract(document, '$.job') IS NOT NULL) ORDER BY position"

/* One query for each resource, so that no lock is held while it is visited. */
bnnd_status store_each(resource_store *store, resource_kind kind, const store_range *range,
                       store_visitor visit, void *context, bnnd_error *err) {
    const char *sql =
        range->oldest_first ? NEXT_IN_RANGE " LIMIT 1" : NEXT_IN_RANGE " DESC LIMIT 1";
    int64_t above = 0, below = range->before ? range->before : INT64_MAX;

    for (int seen = 0; range->limit == 0 || seen < range->limit; seen++) {
        stored_resource next;
        TRY(fetch(store, sql,
                  SQL_WITH(SQL_INT(kind), SQL_INT(above), SQL_INT(below),
                           SQL_INT(range->only_unfinished), SQL_INT(range->without_members)),
                  &next, err));
        if (!next.document)
            break;
        *(range->oldest_first ? &above : &below) = next.order;
        const bnnd_status status = visit(context, &next, err);
        resource_free(&next);
        TRY(status);
    }

    return BNND_OK;
}

bnnd_status store_count(resource_store *store, resource_kind kind, const char *state, int64_t *out,
                        bnnd_error *err) {
    return sql_query(&store->reader,
                     "SELECT count(*) FROM resources WHERE kind = ?1 AND "
                     "(?2 IS NULL OR json_extract(document, '$.state') = ?2)",
                     SQL_WITH(SQL_INT(kind), SQL_TEXT(state)), sql_read_integer, out, err);
}

bnnd_status store_had_member(resource_store *store, const char *job, const char *fit, bool *out,
                             bnnd_error *err) {
    int64_t count = 0;
    TRY(sql_query(&store->reader, "SELECT count(*) FROM uses WHERE used = ?1 AND job = ?2",
                  SQL_WITH(SQL_TEXT(fit), SQL_TEXT(job)), sql_read_integer, &count, err));
    *out = count > 0;
    return BNND_OK;
}

bnnd_status find_request_key(sql_connection *connection, resource_kind kind, request_key key,
                             resource_id *out, bnnd_error *err) {
    found_row found = {0};
    if (key.text)
        TRY(find_row(connection,
                     "SELECT id, fingerprint FROM resources WHERE kind = ?1 AND request_key = ?2",
                     SQL_WITH(SQL_INT(kind), SQL_TEXT(key.text)), &found, err));
    *out = found.id;
    if (!found.id.text[0] || found.number == (int64_t)key.fingerprint)
        return BNND_OK;

    return FAIL(err, BNND_INVALID, "key_reused",
                "This Idempotency-Key made the %s %s from a different request. Give each new "
                "request a new key.",
                resource_kinds[kind].singular, found.id.text);
}

bnnd_status store_find_key(resource_store *store, resource_kind kind, request_key key,
                           resource_id *out, bnnd_error *err) {
    return find_request_key(&store->reader, kind, key, out, err);
}
