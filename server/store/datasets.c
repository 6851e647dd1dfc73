/* Each dataset's folder holds one file: its table, already parsed. */
#include "server/store/datasets.h"

#include "server/formats/table_file.h"

static file_path table_path(const resource_store *store, const char *id) {
    return path_join(store_folder(store, KIND_DATASET, id).text, "table");
}

static bnnd_status write_table(const char *path, const bnnd_table *table, bnnd_error *err) {
    file_draft draft;
    TRY(draft_open(path, &draft, err));
    const bnnd_status status = table_file_write(table, draft.file, err);
    if (status == BNND_OK) return draft_commit(&draft, err);
    draft_abandon(&draft);
    return status;
}

bnnd_status dataset_save(resource_store *store, const char *id, const bnnd_table *table,
                         bnnd_error *err) {
    const file_path folder = store_folder(store, KIND_DATASET, id);
    bnnd_status status = folder_make(folder.text, err);
    if (status == BNND_OK) status = write_table(table_path(store, id).text, table, err);
    if (status != BNND_OK) folder_remove(folder.text);
    return status;
}

bnnd_status dataset_load(resource_store *store, const char *ref, resource_id *id, bnnd_table *out,
                         bnnd_error *err) {
    *out = (bnnd_table){0};
    resource_id found;
    const bnnd_status status = store_resolve(store, KIND_DATASET, ref, &found, err);
    if (status == BNND_NOT_FOUND) snprintf(err->field, sizeof err->field, "dataset");
    TRY(status);
    if (id) *id = found;
    return table_file_read(table_path(store, found.text).text, out, err);
}
