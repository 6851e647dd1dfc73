/* List, get and delete, for any kind of resource. A page's cursor is the `order` of its last item,
 * so paging neither skips nor repeats one while others are added and deleted. */
#include "server/api/collection.h"

#include "server/api/abridge.h"

#include <math.h>

typedef struct {
    int limit;
    int64_t after;
    bool members;
} page_choice;

static const field_spec page_rows[] = {
    {"limit", FIELD_INT, offsetof(page_choice, limit), .help = "The most items to give (100).",
     .min = 1, .max = BNND_MAX_PAGE_ITEMS},
    {"after", FIELD_INT64, offsetof(page_choice, after), .help = "The `next` of the page before.",
     .min = 1, .max = INFINITY},
};
const field_table page_options = {page_rows, COUNT_OF(page_rows)};

static const field_spec member_rows[] = {
    {"members", FIELD_BOOL, offsetof(page_choice, members),
     .help = "Whether to list the members of sweeps (true)."},
};
const field_table member_options = {member_rows, COUNT_OF(member_rows)};

static const field_spec naming_rows[] = {
    {"name", FIELD_NAME, .help = "A name that works wherever the id does."},
};
const field_table naming_fields = {naming_rows, COUNT_OF(naming_rows)};

typedef struct {
    api_server *server;
    const api_collection *collection;
    json_t *items;
    int room;     /* how many more items fit on the page */
    int64_t last; /* the `order` of the last item added */
    bool has_more;
} page;

static bnnd_status present(api_server *server, const api_collection *collection,
                           const stored_resource *resource, bnnd_error *err) {
    return collection->present ? collection->present(server, resource, err) : BNND_OK;
}

static bnnd_status add_item(void *context, const stored_resource *resource, bnnd_error *err) {
    page *made = context;
    made->has_more = made->room-- == 0;
    if (made->has_more)
        return BNND_OK;

    made->last = resource->order;
    TRY(present(made->server, made->collection, resource, err));

    /* A model's values may be megabytes, so a list always leaves them out. */
    json_object_del(resource->document, "values");
    json_object_del(json_object_get(resource->document, "model"), "values");
    TRY(abridge(resource->document, err));
    return json_push(made->items, json_incref(resource->document), err);
}

bnnd_status collection_list(api_server *server, http_request *request, bnnd_error *err) {
    page_choice choice = {.limit = 100, .members = true};
    TRY(request_options(request, &page_options, &choice, err));
    TRY(request_options(request, &member_options, &choice, err));

    /* One item more than the page holds is fetched, to learn whether there is a next page. */
    page made = {.server = server,
                 .collection = request_route(request)->data,
                 .items = arena_keep(request_arena(request), json_array()),
                 .room = choice.limit};
    const store_range range = {
        .before = choice.after, .limit = choice.limit + 1, .without_members = !choice.members};
    TRY(store_each(server->store, made.collection->kind, &range, add_item, &made, err));

    json_t *next = made.has_more ? json_sprintf("%lld", (long long)made.last) : json_null();
    return reply_json(request, 200, json_pack("{sO so}", "items", made.items, "next", next), err);
}

bnnd_status collection_show(api_server *server, const api_collection *collection, const char *ref,
                            json_t **out, bnnd_error *err) {
    stored_resource resource;
    TRY(store_get(server->store, collection->kind, ref, &resource, err));
    const bnnd_status status = present(server, collection, &resource, err);
    *out = status == BNND_OK ? json_incref(resource.document) : NULL;
    resource_free(&resource);
    return status;
}

bnnd_status collection_reply(api_server *server, http_request *request,
                             const api_collection *collection, const char *ref, int status,
                             bnnd_error *err) {
    json_t *document;
    TRY(collection_show(server, collection, ref, &document, err));

    if (status == 201 || status == 202) {
        char location[64];
        snprintf(location, sizeof location, "/v1/%s/%s", resource_kinds[collection->kind].plural,
                 json_string_value(json_object_get(document, "id")));
        reply_header(request, "Location", location);
    }
    return reply_json(request, status, document, err);
}

bnnd_status collection_get(api_server *server, http_request *request, bnnd_error *err) {
    return collection_reply(server, request, request_route(request)->data, request_ref(request),
                            200, err);
}

bnnd_status collection_delete(api_server *server, http_request *request, bnnd_error *err) {
    const api_collection *collection = request_route(request)->data;
    resource_id id;

    TRY(store_resolve(server->store, collection->kind, request_ref(request), &id, err));
    TRY(store_delete(server->store, collection->kind, id.text, err));
    server_forget(server, collection->kind, id.text);
    return reply_text(request, 204, NULL, &(text_buffer){0}, err);
}

bnnd_status collection_create(api_server *server, http_request *request,
                              const api_collection *collection, resource_maker make,
                              bnnd_error *err) {
    store_entry entry = {.kind = collection->kind,
                         .id = store_new_id(collection->kind),
                         .key = request_idempotency(request)};
    store_outcome outcome = {0};
    TRY(store_find_key(server->store, entry.kind, entry.key, &outcome.id, err));

    if (!outcome.id.text[0])
        TRY(make(server, request, entry, &outcome, err));
    return collection_reply(server, request, collection, outcome.id.text, 201, err);
}
