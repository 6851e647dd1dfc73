/* The state of a running daemon. Its fields are set before the first request, and never change. */
#ifndef BNND_SERVER_API_SERVER_H
#define BNND_SERVER_API_SERVER_H

#include "server/fits/cache.h"
#include "server/http/http.h"
#include "server/predict/predictor.h"
#include "server/scheduler/scheduler.h"
#include "server/slurm/settings.h"
#include "server/store/model_registry.h"

enum { LISTED_DEVICES = 64 };

typedef struct {
    const char *data_dir, *device;
    bnnd_device_settings compute;
    int idle_seconds;
    int64_t max_body_bytes;
    bool needs_token;
    int64_t quota;         /* the most bytes to store, or 0 for no limit */
    int64_t max_memory;    /* in bytes, or 0 for the default */
    double retention_days; /* how long resources are kept, or 0 for ever */
    slurm_settings cluster;
} server_settings;

struct api_server {
    server_settings settings;
    double started; /* Unix time */
    memory_budget memory;
    bnnd_devices *devices;
    bnnd_device *device; /* the default, for requests that name no device */
    char device_id[sizeof(bnnd_device_info){0}.id];
    resource_store *store;
    model_registry *models;
    card_tuner *tuner;
    fit_cache *fits;
    predictor_cache *predictors;
    job_scheduler *jobs;
};

/* Opens the devices, the store, the caches and the scheduler. server_close closes them in reverse
 * order, and must come after the last request. */
bnnd_status server_open(const server_settings *settings, api_server *out, bnnd_error *err);
void server_close(api_server *server);

/* Drops what is held in memory for a resource that has been deleted. */
void server_forget(api_server *server, resource_kind kind, const char *id);

/* Finds the device with this name, or the default for NULL. Fails if the device has been lost. */
bnnd_status server_device(api_server *server, const char *name, bnnd_device **out, bnnd_error *err);

#endif
