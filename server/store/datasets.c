/* Each dataset's folder holds one file: its table, already parsed. */
#include "server/store/datasets.h"

#include "server/json/encoding_json.h"
#include "server/json/json.h"

#include <unistd.h>

file_path dataset_path(const resource_store *store, const char *id) {
    return path_join(store_folder(store, KIND_DATASET, id).text, "table");
}

json_t *dataset_describe(const bnnd_table *table, const bnnd_notes *warnings) {
    return json_pack("{sI so so}", "rows", (json_int_t)table->rows, "columns",
                     table_columns_json(table), "warnings",
                     warnings ? json_of_notes(warnings) : json_array());
}

static bnnd_status write_table(const char *path, const bnnd_table *table, bnnd_error *err) {
    file_draft draft;
    TRY(draft_open(path, &draft, err));
    return draft_end(&draft, table_file_write(table, draft.file, err), err);
}

bnnd_status dataset_save(resource_store *store, const char *id, const bnnd_table *table,
                         bnnd_error *err) {
    const file_path folder = store_folder(store, KIND_DATASET, id);
    bnnd_status status = folder_make(folder.text, err);
    if (status == BNND_OK)
        status = write_table(dataset_path(store, id).text, table, err);
    if (status != BNND_OK)
        folder_remove(folder.text);
    return status;
}

static bnnd_status find_table(resource_store *store, const char *ref, resource_id *id,
                              file_path *path, bnnd_error *err) {
    resource_id found;
    TRY(store_resolve(store, KIND_DATASET, ref, &found, err));
    if (id)
        *id = found;
    *path = dataset_path(store, found.text);
    if (access(path->text, F_OK) == 0)
        return BNND_OK;
    return store_fail_missing_file(store, KIND_DATASET, found.text, "damaged_dataset", err);
}

bnnd_status dataset_find(resource_store *store, const char *ref, const char *field, resource_id *id,
                         file_path *path, bnnd_error *err) {
    const bnnd_status status = find_table(store, ref, id, path, err);
    if (status == BNND_NOT_FOUND) {
        snprintf(err->field, sizeof err->field, "%s", field);
        path->text[0] = '\0';
    }
    return status;
}

bnnd_status dataset_load(resource_store *store, const char *ref, resource_id *id, bnnd_table *out,
                         bnnd_error *err) {
    *out = (bnnd_table){0};
    file_path path;
    TRY(dataset_find(store, ref, "dataset", id, &path, err));
    return table_file_read(path.text, out, err);
}

bnnd_status dataset_open(resource_store *store, const char *ref, resource_id *id, int64_t capacity,
                         table_window **out, bnnd_error *err) {
    file_path path;
    TRY(dataset_find(store, ref, "dataset", id, &path, err));
    return table_window_open(path.text, capacity, out, err);
}
