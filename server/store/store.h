/* The daemon's persistent state. Each resource (a dataset, a model, a job or a fit) is a row in
 * SQLite and a folder of files.
 *
 * Make the folder and its files first and add the row last: a folder with no row is removed at the
 * next startup. A change is on disk when its call returns. Any thread may call any function. `ref`
 * is an id or a name.
 *
 * These functions are defined in data_folder.c (opening, ids and paths), read.c, write.c and
 * space.c. */
#ifndef BNND_SERVER_STORE_STORE_H
#define BNND_SERVER_STORE_STORE_H

#include "server/base/files.h"

#include <jansson.h>

typedef struct resource_store resource_store;

/* Rows hold these numbers, so a new kind goes last. */
typedef enum { KIND_DATASET, KIND_MODEL, KIND_JOB, KIND_FIT, KIND_COUNT } resource_kind;

typedef struct {
    const char *singular, *plural; /* an id starts with the first letter and "_" */
} kind_names;

extern const kind_names resource_kinds[KIND_COUNT];

typedef struct {
    char text[16];
} resource_id;

file_path store_default_folder(void);

/* Makes the folder if need be, and locks it. A folder that is refused is left as it was. */
bnnd_status store_open(const char *folder, resource_store **out, bnnd_error *err);
void store_close(resource_store *store);

resource_id store_new_id(resource_kind kind);
bool store_is_id(resource_kind kind, const char *text);
file_path store_folder(const resource_store *store, resource_kind kind, const char *id);
/* For files that need not outlive this process. It is emptied at each start. */
file_path store_scratch(const resource_store *store);

/* ---- Reading: what is committed, without waiting for a writer ---- */

typedef struct {
    resource_id id;
    int64_t order; /* grows with each resource added, of any kind */
    bool unfinished;
    json_t *document; /* what users see; the store puts `id`, `name` and `created` first */
    json_t *details;  /* what only the daemon sees; may be NULL */
} stored_resource;

/* Look up a resource by id or name. They fail with BNND_NOT_FOUND if there is none. */
bnnd_status store_resolve(resource_store *store, resource_kind kind, const char *ref,
                          resource_id *out, bnnd_error *err);
bnnd_status store_get(resource_store *store, resource_kind kind, const char *ref,
                      stored_resource *out, bnnd_error *err);
void resource_free(stored_resource *resource);
/* Makes the error for a resource whose file is missing: BNND_NOT_FOUND if the resource has just
 * been deleted, and otherwise BNND_DAMAGED with the given `code`. */
bnnd_status store_fail_missing_file(resource_store *store, resource_kind kind, const char *id,
                                    const char *code, bnnd_error *err);

typedef struct {
    int64_t before; /* only those of a lower `order`; 0 for all */
    int limit;      /* 0 for no limit */
    bool only_unfinished, oldest_first;
    bool without_members; /* the fits that belong to a sweep */
} store_range;

/* Newest first, unless the range says otherwise. The visitor may use the store. */
typedef bnnd_status (*store_visitor)(void *context, const stored_resource *resource,
                                     bnnd_error *err);
bnnd_status store_each(resource_store *store, resource_kind kind, const store_range *range,
                       store_visitor visit, void *context, bnnd_error *err);

/* Counts the resources whose document has this `state`, or all of the kind if it is NULL. */
bnnd_status store_count(resource_store *store, resource_kind kind, const char *state, int64_t *out,
                        bnnd_error *err);

/* Whether the fit was ever added with the job as its `sweep`. It may have been deleted since. */
bnnd_status store_had_member(resource_store *store, const char *job, const char *fit, bool *out,
                             bnnd_error *err);

/* A request's Idempotency-Key header, with a hash of the request. */
typedef struct {
    const char *text; /* NULL for none */
    uint64_t fingerprint;
} request_key;

/* Finds the resource that was made with this key, and leaves `out` empty if the key is new. It
 * refuses a key that was first used with a different request. */
bnnd_status store_find_key(resource_store *store, resource_kind kind, request_key key,
                           resource_id *out, bnnd_error *err);

/* ---- Writing. The JSON is borrowed. ---- */

typedef struct {
    resource_kind kind;
    resource_id id;
    json_t *document, *details;
    const char *name; /* or NULL */
    /* Of two resources that want one name, the one submitted later gets it. A fit gives the `order`
     * of its job here. Other resources give 0, which stands for their own order. */
    int64_t submitted;
    bool weak;       /* a partial or unreliable fit, which gets only a free name */
    bool unfinished; /* a job that has yet to end */
    bool has_room;   /* skip the quota, which the caller has checked for a batch */
    /* Ids that cannot be deleted while it is unfinished; NULL or "" for none. */
    const char *uses[4];
    const char *sweep; /* the sweep's job, if this fit is a member of one; or NULL */
    request_key key;
} store_entry;

typedef struct {
    resource_id id; /* the entry's, or if `repeated` that of the existing resource */
    int64_t order;
    bool repeated;           /* the key was used before, so nothing was added */
    resource_id name_holder; /* set if another resource kept the name */
} store_outcome;

/* BNND_CONFLICT if something in `uses` has just been deleted, and BNND_NO_DISK if it would pass the
 * quota. Unless the entry is added, its folder is removed. `outcome` may be NULL. */
bnnd_status store_add(resource_store *store, const store_entry *entry, store_outcome *outcome,
                      bnnd_error *err);

typedef struct {
    json_t *document, *details; /* NULL to keep */
    bool unfinished;
    bool stalled; /* the job ran out of disk space: see store_find_retryable_job */
} store_change;

bnnd_status store_update(resource_store *store, const char *id, const store_change *change,
                         bnnd_error *err);

/* Sets one member of an unfinished job's `details` to true. A job that has ended is left alone. */
bnnd_status store_flag_unfinished(resource_store *store, const char *id, const char *flag,
                                  bnnd_error *err);

/* Gives the resource this name, even if another has it. NULL removes the resource's name. */
bnnd_status store_rename(resource_store *store, resource_kind kind, const char *id,
                         const char *name, bnnd_error *err);

/* Removes the row and the folder. Fails with BNND_CONFLICT for an unfinished job, and for a
 * resource that an unfinished job uses. */
bnnd_status store_delete(resource_store *store, resource_kind kind, const char *id,
                         bnnd_error *err);

/* A transaction: one thread's adds and updates all happen, or none do. After a successful
 * store_begin, store_end commits if `status` is BNND_OK, rolls back if not, and returns the final
 * status. Once one change has failed, the caller must make no other. */
bnnd_status store_begin(resource_store *store, bnnd_error *err);
bnnd_status store_end(resource_store *store, bnnd_status status, bnnd_error *err);

/* ---- Space. Updates, renames and deletions work on a full disk, outside store_begin. ---- */

#define OVER_QUOTA "over_quota" /* the error's code; that of a full disk is "no_disk" */

/* Call it before other threads use the store. 0 means no quota. */
void store_set_quota(resource_store *store, int64_t bytes);
/* The bytes that count towards the quota: the database, and the resources' files. */
bnnd_status store_usage(resource_store *store, int64_t *out, bnnd_error *err);
/* BNND_NO_DISK if `more` bytes would leave it over its quota. It measures every job's files. */
bnnd_status store_check_quota(resource_store *store, int64_t more, bnnd_error *err);

/* Deletes one resource that has no name, is not in use, and has not changed for `seconds`. A
 * sweep's member stays as long as its job. Leaves `id` empty if there is none. */
bnnd_status store_expire(resource_store *store, double seconds, resource_kind *kind,
                         resource_id *id, bnnd_error *err);
/* Finds a job that ran out of disk space and is worth retrying, because there is clearly more free
 * space than when it failed or was last returned here. Leaves `id` empty if there is none. */
bnnd_status store_find_retryable_job(resource_store *store, resource_id *id, bnnd_error *err);
/* Removes the folders whose removal was postponed during a backup, erases the deleted rows
 * that it was reading, and restores the reserve of disk space. Call it periodically. */
void store_tidy(resource_store *store);

#endif
