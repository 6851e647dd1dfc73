/* Keeps the stored models' priors in device memory. A model whose priors are on a device is called
 * placed. A placed model never changes and is reference-counted, so a job that holds one is not
 * disturbed when the stored model is moved or deleted. */
#ifndef BNND_SERVER_STORE_MODEL_REGISTRY_H
#define BNND_SERVER_STORE_MODEL_REGISTRY_H

#include "bnnd/prior.h"
#include "server/base/memory.h"
#include "server/store/store.h"

typedef struct {
    resource_id id;   /* empty for a model that is not stored */
    bnnd_model model; /* copy it before resolving it */
    bnnd_device *device;
    bool is_device_auto; /* "auto" chose its device, so its jobs may take another */
    bnnd_device_prior prior;
    int64_t host_bytes; /* what it takes of the memory budget */
    _Atomic int references;
} placed_model;

/* Copies `model` and uploads its priors to the device. The caller gets the only reference. */
bnnd_status placed_make(const bnnd_model *model, bnnd_device *device, placed_model **out,
                        bnnd_error *err);
void placed_release(placed_model *placed); /* NULL is fine */

/* Keeps every stored model placed on its device, while the memory budget has room. */
typedef struct model_registry model_registry;

/* Places the stored models. One whose device is missing is kept, and fails when it is used. */
bnnd_status registry_open(resource_store *store, bnnd_devices *devices, memory_budget *budget,
                          model_registry **out, bnnd_error *err);
void registry_close(model_registry *registry);
/* Drops every model from memory. Each is placed again when it is next used. */
void registry_empty(model_registry *registry);

/* Gives a reference to a stored model, found by id or name, on `device`. A NULL device means the
 * one that the model is stored with. Pair it with placed_release. */
bnnd_status registry_acquire(model_registry *registry, const char *ref, bnnd_device *device,
                             placed_model **out, bnnd_error *err);

typedef struct {
    bnnd_device *device;
    bool is_auto; /* nobody named it */
} model_place;

/* Places and stores a new model. `entry` gives all but its document. */
bnnd_status registry_add(model_registry *registry, const bnnd_model *model, model_place place,
                         store_entry entry, store_outcome *outcome, bnnd_error *err);
/* Moves all of a model to `place`, or leaves it as it was. */
bnnd_status registry_move(model_registry *registry, const char *ref, model_place place,
                          bnnd_error *err);
/* Drops the registry's reference to a model that has been deleted from the store. */
void registry_forget(model_registry *registry, const char *id);

#endif
