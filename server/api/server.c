/* Opens and closes what a running daemon holds. */
#include "server/api/server.h"

#include "bnnd/selftest.h"
#include "server/jobs/runner.h"
#include "server/json/log.h"
#include "server/slurm/executor.h"
#include "server/slurm/spool.h"

#include <string.h>

static bnnd_status open_default_device(api_server *server, const char *name, bnnd_error *err) {
    TRY(bnnd_devices_get(server->devices, name, &server->device, err));
    snprintf(server->device_id, sizeof server->device_id, "%s",
             bnnd_device_describe(server->device).id);
    if (err->message[0])
        log_event("warning", "device_chosen",
                  json_pack("{ss so}", "device", server->device_id, "reason",
                            json_of_string(err->message)));
    return BNND_OK;
}

static void empty_caches(void *context) {
    api_server *server = context;
    predictor_cache_forget(server->predictors, NULL);
    fit_cache_empty(server->fits);
    registry_empty(server->models);
}

/* The CPU's memory is the machine's, or its container's limit if that is lower. */
static bnnd_status open_budget(api_server *server, bnnd_error *err) {
    int64_t limit = server->settings.max_memory;
    if (limit > 0 && limit < MIN_MEMORY_LIMIT)
        return FAIL_FIELD(err, "max_memory", "The daemon needs a --max-memory of at least %dMB.",
                          MIN_MEMORY_LIMIT / 1000000);

    bnnd_device_info cpu;
    bnnd_devices_list_loaded(server->devices, &cpu, 1);
    if (limit == 0)
        limit = MAX(MIN((int64_t)cpu.memory_bytes, memory_ulimit()) / 5 * 4, MIN_MEMORY_LIMIT);

    memory_budget_init(&server->memory, limit);
    server->memory.empty_caches = empty_caches;
    server->memory.context = server;
    return BNND_OK;
}

/* The device comes first, so that a daemon that cannot have it leaves no folder behind. */
static bnnd_status open_parts(api_server *server, bnnd_error *err) {
    const server_settings *settings = &server->settings;
    TRY(bnnd_devices_open_checked(settings->compute, &server->devices, err));
    TRY(open_budget(server, err));
    TRY(open_default_device(server, settings->device, err));

    TRY(store_open(settings->data_dir, &server->store, err));
    store_set_quota(server->store, settings->quota);
    spool_remove_orphans(settings->cluster.spool, server->store);
    TRY(registry_open(server->store, server->devices, &server->memory, &server->models, err));
    TRY(tuner_open(server->devices, settings->data_dir, &server->tuner, err));
    TRY(fit_cache_open(&server->memory, &server->fits, err));
    TRY(predictor_cache_open(&server->memory, &server->predictors, err));

    const job_services services = {
        .store = server->store,
        .memory = &server->memory,
        .models = server->models,
        .devices = server->devices,
        .default_device = server->device_id,
        .is_default_auto = strcmp(settings->device, "auto") == 0,
        .tuner = server->tuner,
        .executors = {[EXECUTOR_LOCAL] = local_executor,
                      [EXECUTOR_SLURM] = slurm_executor(&settings->cluster)},
    };
    return scheduler_open(&services, &server->jobs, err);
}

bnnd_status server_open(const server_settings *settings, api_server *out, bnnd_error *err) {
    *out = (api_server){.settings = *settings, .started = unix_time_now()};
    const bnnd_status status = open_parts(out, err);
    if (status != BNND_OK)
        server_close(out);
    return status;
}

/* Also cleans up after a server_open that failed, so any part may still be NULL. */
void server_close(api_server *server) {
    scheduler_close(server->jobs);
    predictor_cache_close(server->predictors);
    fit_cache_close(server->fits);
    tuner_close(server->tuner);
    registry_close(server->models);
    store_close(server->store);
    bnnd_devices_close(server->devices);
}

void server_forget(api_server *server, resource_kind kind, const char *id) {
    if (kind == KIND_MODEL)
        registry_forget(server->models, id);
    if (kind == KIND_JOB)
        folder_remove(spool_of_job(&server->settings.cluster, id).text);
    if (kind != KIND_FIT)
        return;
    fit_cache_forget(server->fits, fit_stored_path(server->store, id).text);
    predictor_cache_forget(server->predictors, id);
}

bnnd_status server_device(api_server *server, const char *name, bnnd_device **out,
                          bnnd_error *err) {
    const bnnd_status status =
        bnnd_devices_get(server->devices, name ? name : server->device_id, out, err);
    if (status != BNND_OK)
        snprintf(err->field, sizeof err->field, "device");
    return status;
}
