/* Saves and loads a dataset's table, which lives in the dataset's folder of the store. */
#ifndef BNND_SERVER_STORE_DATASETS_H
#define BNND_SERVER_STORE_DATASETS_H

#include "bnnd/notes.h"
#include "server/store/store.h"
#include "server/tables/table_file.h"

file_path dataset_path(const resource_store *store, const char *id);

/* A dataset's document, or NULL if memory ran out. `warnings` may be NULL. */
json_t *dataset_describe(const bnnd_table *table, const bnnd_notes *warnings);

bnnd_status dataset_save(resource_store *store, const char *id, const bnnd_table *table,
                         bnnd_error *err);

/* Finds a dataset's file. `ref` is an id or a name, and `id` may be NULL. If there is no such
 * dataset, the error names `field`, and `path` is empty. */
bnnd_status dataset_find(resource_store *store, const char *ref, const char *field, resource_id *id,
                         file_path *path, bnnd_error *err);

/* Reads the table that the field "dataset" names. The caller frees it with bnnd_table_free. */
bnnd_status dataset_load(resource_store *store, const char *ref, resource_id *id, bnnd_table *out,
                         bnnd_error *err);
/* The same, for a table that is read a few rows at a time: see table_window_open. */
bnnd_status dataset_open(resource_store *store, const char *ref, resource_id *id, int64_t capacity,
                         table_window **out, bnnd_error *err);

#endif
