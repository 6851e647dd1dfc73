/* /v1/datasets: a table is read once, when it is sent, and is kept as typed columns. */
#include "server/store/datasets.h"
#include "server/api/collection.h"
#include "server/api/routes.h"
#include "server/tables/table_read.h"

static const api_collection datasets = {.kind = KIND_DATASET};

static bnnd_status store_table(resource_store *store, const bnnd_table *table,
                               const bnnd_notes *warnings, store_entry entry,
                               store_outcome *outcome, bnnd_error *err) {
    TRY(dataset_save(store, entry.id.text, table, err));
    entry.document = dataset_describe(table, warnings);
    const bnnd_status status = store_add(store, &entry, outcome, err);
    json_decref(entry.document);
    return status;
}

static bnnd_status make_dataset(api_server *server, http_request *request, store_entry entry,
                                store_outcome *outcome, bnnd_error *err) {
    table_options options = {.limits = request_limits(request)};
    TRY(request_options(request, &naming_fields, &entry.name, err));
    TRY(request_options(request, &table_option_fields, &options, err));

    const http_body body = request_body(request);
    bnnd_table table;
    bnnd_notes warnings = {0};
    TRY(table_read(body.bytes, body.size, &options, &table, &warnings, err));

    const bnnd_status status = store_table(server->store, &table, &warnings, entry, outcome, err);
    bnnd_table_free(&table);
    return status;
}

static bnnd_status create(api_server *server, http_request *request, bnnd_error *err) {
    return collection_create(server, request, &datasets, make_dataset, err);
}

static const http_route rows[] = {
    {"POST", "/v1/datasets", create,
     "Stores a table: delimited text, JSON, a workbook, Parquet and more.",
     .options = {&naming_fields, &table_option_fields}, .bulk = true, .reply = "Dataset",
     .statuses = {201}},
    {"GET", "/v1/datasets", collection_list, "Lists the datasets.", .options = {&page_options},
     .data = &datasets, .reply = "DatasetPage"},
    {"GET", "/v1/datasets/{id}", collection_get, "Describes a dataset.", .data = &datasets,
     .reply = "Dataset"},
    {"DELETE", "/v1/datasets/{id}", collection_delete, "Deletes a dataset.", .data = &datasets},
};
const route_table dataset_routes = {rows, COUNT_OF(rows)};
