/* Fits as a collection: listing, naming, deleting, exporting and importing them. */
#include "server/api/fits.h"

#include "server/api/collection.h"
#include "server/api/routes.h"
#include "server/fits/groups.h"

#include <string.h>

bnnd_status api_fit_acquire(api_server *server, const char *ref, resource_id *id,
                            const open_fit **out, bnnd_error *err) {
    TRY(store_resolve(server->store, KIND_FIT, ref, id, err));
    const file_path path = fit_stored_path(server->store, id->text);
    const bnnd_status status = fit_cache_acquire(server->fits, path.text, out, err);

    if (status == BNND_DAMAGED && strcmp(err->code, "not_a_fit") == 0)
        return FAIL(err, BNND_DAMAGED, "damaged_fit",
                    "The fit's file has been overwritten. Use another copy of it, or fit again.");
    if (status != BNND_NOT_FOUND)
        return status;
    return store_fail_missing_file(server->store, KIND_FIT, id->text, "damaged_fit", err);
}

void api_fit_offer_file(http_request *request, const resource_id *id, const char *extension) {
    char value[64];
    snprintf(value, sizeof value, "attachment; filename=\"%s.%s\"", id->text, extension);
    reply_header(request, "Content-Disposition", value);
}

static const api_collection fits = {.kind = KIND_FIT};

static bnnd_status rename_fit(api_server *server, http_request *request, bnnd_error *err) {
    resource_id id;
    json_t *body = NULL;
    const char *name = NULL;

    TRY(store_resolve(server->store, KIND_FIT, request_ref(request), &id, err));
    TRY(request_json(request, &body, err));
    TRY(request_fields(request, &name, err));
    if (!json_object_get(body, "name"))
        return FAIL_FIELD(err, "name",
                          "Only a fit's name can change. Send {\"name\": \"…\"}, or a null name to "
                          "take it away.");

    TRY(store_rename(server->store, KIND_FIT, id.text, name, err));
    return collection_reply(server, request, &fits, id.text, 200, err);
}

typedef struct {
    fit_cache *cache;
    groups_export export;
} export_stream;

static bnnd_status next_of_export(void *context, text_buffer *out, bool *done, bnnd_error *err) {
    *done = groups_export_next(&((export_stream *)context)->export, out);
    return text_check(out, err);
}

static void close_export(void *context) {
    const export_stream *stream = context;
    fit_cache_release(stream->cache, stream->export.fit);
}

/* The fit is opened first, so that a damaged file is reported and not handed out. */
static bnnd_status export_fit(api_server *server, http_request *request, bnnd_error *err) {
    resource_id id;
    const open_fit *fit = NULL;
    export_stream *stream = arena_alloc(request_arena(request), sizeof *stream);
    if (!stream)
        return FAIL_MEMORY(err);
    TRY(api_fit_acquire(server, request_ref(request), &id, &fit, err));
    api_fit_offer_file(request, &id, "bnnd");

    if (is_groups_index(fit)) {
        *stream = (export_stream){server->fits, {.fit = fit}};
        return reply_stream(request, MEDIA_BYTES,
                            (reply_source){next_of_export, close_export, stream}, err);
    }
    fit_cache_release(server->fits, fit);
    return reply_file(request, MEDIA_BYTES, fit_stored_path(server->store, id.text).text, err);
}

/* Stores the body as a fit's file, checks it by opening it, and sets `entry->document`. */
static bnnd_status receive_fit(api_server *server, http_request *request, store_entry *entry,
                               bnnd_error *err) {
    const file_path folder = store_folder(server->store, KIND_FIT, entry->id.text);
    const file_path path = fit_stored_path(server->store, entry->id.text);
    const http_body body = request_body(request);
    open_fit *fit = NULL;

    bnnd_status status = folder_make(folder.text, err);
    if (status == BNND_OK)
        status = file_replace(path.text, body.bytes, body.size, err);
    if (status == BNND_OK)
        status = fit_open(path.text, &fit, err);
    if (status == BNND_OK) {
        entry->document = arena_keep(request_arena(request), json_deep_copy(fit->description));
        status = json_put(entry->document, "imported", json_true(), err);
    }
    fit_close(fit);

    /* A bad file is the client's fault here, so it is reported as a malformed request. */
    if (status == BNND_DAMAGED || status == BNND_CONFLICT || status == BNND_NOT_FOUND)
        status = err->status = BNND_MALFORMED;
    return status;
}

/* Adds a warning to an imported fit that did not get its name, because `holder` keeps it. */
static bnnd_status warn_of_name(api_server *server, const store_entry *entry,
                                const resource_id *holder, bnnd_error *err) {
    json_t *message = json_sprintf("This fit is partial or unreliable, so the name '%s' stays with "
                                   "%s. To move it all the same, PATCH /v1/fits/%s.",
                                   entry->name, holder->text, entry->id.text);
    TRY(json_push(json_object_get(entry->document, "warnings"),
                  json_pack("{s:s, s:o}", "code", "name_kept", "message", message), err));
    return store_update(server->store, entry->id.text, &(store_change){.document = entry->document},
                        err);
}

static bnnd_status add_imported(api_server *server, const store_entry *entry,
                                store_outcome *outcome, bnnd_error *err) {
    TRY(store_add(server->store, entry, outcome, err));
    return outcome->name_holder.text[0] ? warn_of_name(server, entry, &outcome->name_holder, err)
                                        : BNND_OK;
}

static bnnd_status make_imported(api_server *server, http_request *request, store_entry entry,
                                 store_outcome *outcome, bnnd_error *err) {
    TRY(request_options(request, &naming_fields, &entry.name, err));
    bnnd_status status = receive_fit(server, request, &entry, err);
    entry.weak = !fit_may_take_name(entry.document);

    if (status == BNND_OK)
        status = store_begin(server->store, err);
    if (status == BNND_OK)
        status = store_end(server->store, add_imported(server, &entry, outcome, err), err);
    if (status != BNND_OK)
        folder_remove(store_folder(server->store, KIND_FIT, entry.id.text).text);
    return status;
}

static bnnd_status import_fit(api_server *server, http_request *request, bnnd_error *err) {
    return collection_create(server, request, &fits, make_imported, err);
}

static const http_route rows[] = {
    {"GET", "/v1/fits", collection_list, .summary = "Lists fits, newest first.",
     .options = {&page_options, &member_options}, .data = &fits, .reply = "FitPage"},
    {"GET", "/v1/fits/{id}", collection_get,
     .summary = "A fit, with its validation and its verdict.", .data = &fits, .reply = "Fit"},
    {"PATCH", "/v1/fits/{id}", rename_fit,
     .summary = "Gives a fit a name, whichever fit has it now.", .body = &naming_fields,
     .reply = "Fit"},
    {"DELETE", "/v1/fits/{id}", collection_delete, .summary = "Deletes a fit.", .data = &fits},
    {"GET", "/v1/fits/{id}/export", export_fit, .summary = "The fit as one self-contained file.",
     .media = MEDIA_BYTES},
    {"POST", "/v1/fits/import", import_fit, .summary = "Adds an exported fit.",
     .options = {&naming_fields}, .bulk = true, .reply = "Fit", .statuses = {201}},
};
const route_table fit_routes = {rows, COUNT_OF(rows)};
