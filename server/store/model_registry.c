/* A model's row in the store names its device, and the registry holds the copy that is on that
 * device. One lock covers a change to both, so they always agree. */
#include "server/store/model_registry.h"

#include "server/json/json.h"
#include "server/json/model_json.h"

#include <pthread.h>
#include <string.h>

typedef struct registry_entry {
    struct registry_entry *next;
    placed_model *placed;
} registry_entry;

struct model_registry {
    resource_store *store;
    bnnd_devices *devices;
    pthread_mutex_t lock;
    registry_entry *first;
    memory_claim memory;
};

/* ---- One model ---- */

static bnnd_status place_prior(placed_model *placed, bnnd_error *err) {
    bnnd_stream *stream;
    TRY(bnnd_stream_open(placed->device, BNND_STREAM_URGENT, &stream, err));
    const bnnd_status status = bnnd_prior_upload(stream, &placed->model, &placed->prior, err);
    bnnd_stream_close(stream);
    return status;
}

bnnd_status placed_make(const bnnd_model *model, bnnd_device *device, placed_model **out,
                        bnnd_error *err) {
    const int64_t before = memory_allocated();
    placed_model *placed = calloc(1, sizeof *placed);
    if (!placed)
        return FAIL_MEMORY(err);

    placed->device = device;
    placed->references = 1;

    bnnd_status status = bnnd_model_copy(model, &placed->model, err);
    if (status == BNND_OK)
        status = place_prior(placed, err);
    placed->host_bytes = memory_allocated() - before;
    if (status != BNND_OK)
        placed_release(placed);
    *out = status == BNND_OK ? placed : NULL;
    return status;
}

void placed_release(placed_model *placed) {
    if (!placed || --placed->references > 0)
        return;
    bnnd_prior_free(&placed->prior);
    bnnd_model_free(&placed->model);
    free(placed);
}

static json_t *model_document(const placed_model *placed) {
    json_t *document = json_pack("{ss sI}", "device", bnnd_device_describe(placed->device).id,
                                 "device_bytes", (json_int_t)placed->prior.bytes);
    if (placed->is_device_auto)
        document = json_with_member(document, "auto_device", json_true());
    if (json_object_update_new(document, model_to_json(&placed->model)) == 0)
        return document;
    json_decref(document);
    return NULL;
}

/* Places a model from its document, on `device` or else on the one named there. */
static bnnd_status place_document(model_registry *registry, const stored_resource *stored,
                                  bnnd_device *device, placed_model **out, bnnd_error *err) {
    static const char *const not_of_the_definition[] = {"id", "name", "created", "device_bytes",
                                                        "auto_device"};
    const char *stored_device = json_string_value(json_object_get(stored->document, "device"));
    if (!device && bnnd_devices_get(registry->devices, stored_device ? stored_device : "", &device,
                                    err) != BNND_OK)
        return FAIL(err, BNND_DEVICE_UNAVAILABLE, "device_unavailable",
                    "The model %s belongs on %s; PATCH its device to move it. %s", stored->id.text,
                    stored_device ? stored_device : "no device", err->message);

    const bool is_device_auto = json_is_true(json_object_get(stored->document, "auto_device"));
    for (int i = 0; i < COUNT_OF(not_of_the_definition); i++)
        json_object_del(stored->document, not_of_the_definition[i]);

    bnnd_model model;
    TRY(model_from_json(stored->document, &model, err));

    const bnnd_status status = placed_make(&model, device, out, err);
    if (status == BNND_OK) {
        (*out)->id = stored->id;
        (*out)->is_device_auto = is_device_auto;
    }
    bnnd_model_free(&model);
    return status;
}

static bnnd_status place_stored(model_registry *registry, const char *id, bnnd_device *device,
                                placed_model **out, bnnd_error *err) {
    stored_resource stored;
    TRY(store_get(registry->store, KIND_MODEL, id, &stored, err));
    const bnnd_status status = place_document(registry, &stored, device, out, err);
    resource_free(&stored);
    return status;
}

/* ---- The list. The lock is held throughout. ---- */

static registry_entry **find_link(model_registry *registry, const char *id) {
    registry_entry **link = &registry->first;
    while (*link && strcmp((*link)->placed->id.text, id) != 0)
        link = &(*link)->next;
    return link;
}

static void remove_entry(model_registry *registry, registry_entry **link) {
    registry_entry *entry = *link;
    if (!entry)
        return;
    *link = entry->next;
    const int64_t bytes = entry->placed->host_bytes;
    placed_release(entry->placed);
    memory_add(&registry->memory, -bytes);
    free(entry);
}

/* Takes over one reference, and replaces any entry of the same id. If memory runs out, the model is
 * placed again when it is next used. */
static void insert_entry(model_registry *registry, placed_model *placed) {
    remove_entry(registry, find_link(registry, placed->id.text));
    registry_entry *entry = malloc(sizeof *entry);
    if (!entry) {
        placed_release(placed);
        return;
    }
    *entry = (registry_entry){registry->first, placed};
    registry->first = entry;
    memory_hand_over(&registry->memory, placed->host_bytes);
}

static bnnd_status acquire(model_registry *registry, const char *id, bnnd_device *device,
                           placed_model **out, bnnd_error *err) {
    const registry_entry *entry = *find_link(registry, id);
    if (entry && (!device || device == entry->placed->device)) {
        *out = entry->placed;
        (*out)->references++;
        return BNND_OK;
    }
    return place_stored(registry, id, device, out, err);
}

/* The model is placed afresh even on its own device, because a placed model never changes. */
static bnnd_status move_model(model_registry *registry, const char *id, model_place place,
                              bnnd_error *err) {
    placed_model *placed;
    TRY(place_stored(registry, id, place.device, &placed, err));
    placed->is_device_auto = place.is_auto;

    const store_change change = {.document = model_document(placed)};
    const bnnd_status status =
        change.document ? store_update(registry->store, id, &change, err) : FAIL_MEMORY(err);
    json_decref(change.document);

    if (status == BNND_OK)
        insert_entry(registry, placed);
    else
        placed_release(placed);
    return status;
}

/* ---- The registry ---- */

/* A model that cannot be placed now, or finds no room, is placed when it is used. */
static bnnd_status place_at_startup(void *context, const stored_resource *stored, bnnd_error *err) {
    model_registry *registry = context;
    placed_model *placed;
    if (registry->memory.held < registry->memory.budget->capacity / 2 &&
        place_document(registry, stored, NULL, &placed, err) == BNND_OK)
        insert_entry(registry, placed);
    return BNND_OK;
}

bnnd_status registry_open(resource_store *store, bnnd_devices *devices, memory_budget *budget,
                          model_registry **out, bnnd_error *err) {
    *out = malloc(sizeof **out);
    if (!*out)
        return FAIL_MEMORY(err);
    **out = (model_registry){.store = store,
                             .devices = devices,
                             .lock = PTHREAD_MUTEX_INITIALIZER,
                             .memory = {.budget = budget, .use = MEMORY_CACHES}};

    memory_claim loading = {.budget = budget, .use = MEMORY_CACHES, .may_overdraw = true};
    memory_enter(&loading);
    const bnnd_status status =
        store_each(store, KIND_MODEL, &(store_range){0}, place_at_startup, *out, err);
    memory_enter(NULL);
    memory_close(&loading);

    if (status != BNND_OK) {
        registry_close(*out);
        *out = NULL;
    }
    return status;
}

void registry_empty(model_registry *registry) {
    pthread_mutex_lock(&registry->lock);
    while (registry->first)
        remove_entry(registry, &registry->first);
    pthread_mutex_unlock(&registry->lock);
}

void registry_close(model_registry *registry) {
    if (!registry)
        return;
    registry_empty(registry);
    free(registry);
}

bnnd_status registry_acquire(model_registry *registry, const char *ref, bnnd_device *device,
                             placed_model **out, bnnd_error *err) {
    resource_id id;
    TRY(store_resolve(registry->store, KIND_MODEL, ref, &id, err));

    pthread_mutex_lock(&registry->lock);
    const bnnd_status status = acquire(registry, id.text, device, out, err);
    /* It was dropped for lack of memory, or its device was not available at startup. */
    if (status == BNND_OK && !device && !*find_link(registry, id.text)) {
        (*out)->references++;
        insert_entry(registry, *out);
    }
    pthread_mutex_unlock(&registry->lock);
    return status;
}

bnnd_status registry_add(model_registry *registry, const bnnd_model *model, model_place place,
                         store_entry entry, store_outcome *outcome, bnnd_error *err) {
    placed_model *placed;
    TRY(placed_make(model, place.device, &placed, err));
    placed->is_device_auto = place.is_auto;
    placed->id = entry.id;
    entry.document = model_document(placed);

    pthread_mutex_lock(&registry->lock);
    const bnnd_status status = store_add(registry->store, &entry, outcome, err);
    if (status == BNND_OK && !outcome->repeated)
        insert_entry(registry, placed);
    else
        placed_release(placed);
    pthread_mutex_unlock(&registry->lock);

    json_decref(entry.document);
    return status;
}

bnnd_status registry_move(model_registry *registry, const char *ref, model_place place,
                          bnnd_error *err) {
    resource_id id;
    TRY(store_resolve(registry->store, KIND_MODEL, ref, &id, err));
    pthread_mutex_lock(&registry->lock);
    const bnnd_status status = move_model(registry, id.text, place, err);
    pthread_mutex_unlock(&registry->lock);
    return status;
}

void registry_forget(model_registry *registry, const char *id) {
    pthread_mutex_lock(&registry->lock);
    remove_entry(registry, find_link(registry, id));
    pthread_mutex_unlock(&registry->lock);
}
