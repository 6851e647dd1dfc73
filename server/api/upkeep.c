/* This has a thread of its own, because resuming a job reads its table, which can be slow. Whatever
 * fails in one round is tried again in the next. */
#include "server/api/upkeep.h"

#include "server/api/server.h"
#include "server/base/condition.h"
#include "server/json/log.h"

#include <stdlib.h>

static const double ROUND_SECONDS = 1;

struct upkeep_thread {
    api_server *server;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    _Atomic bool stopping;
};

/* This function and the next each handle one resource, and return whether there may be more. */
static bool expire_one(api_server *server) {
    const double days = server->settings.retention_days;
    resource_kind kind;
    resource_id id;
    bnnd_error err;
    if (days == 0 || store_expire(server->store, 86400 * days, &kind, &id, &err) != BNND_OK ||
        !id.text[0])
        return false;

    server_forget(server, kind, id.text);
    log_event("info", "expired", json_pack("{ss}", "id", id.text));
    return true;
}

static bool resume_one(api_server *server) {
    resource_id id;
    bnnd_error err;
    if (store_find_retryable_job(server->store, &id, &err) != BNND_OK || !id.text[0])
        return false;

    memory_claim loading = {.budget = &server->memory, .use = MEMORY_JOBS};
    memory_enter(&loading);
    const bnnd_status status = scheduler_resume(server->jobs, id.text, &err);
    memory_enter(NULL);
    memory_close(&loading);

    if (status == BNND_OK)
        log_event("info", "job_resumed", json_pack("{ss}", "id", id.text));
    else
        log_event("warning", "job_not_resumed",
                  json_pack("{ss so}", "id", id.text, "error", json_of_error(&err)));
    return true;
}

/* Sleeps for one round. Returns false if the thread should stop. */
static bool sleep_one_round(upkeep_thread *upkeep) {
    pthread_mutex_lock(&upkeep->lock);
    if (!upkeep->stopping)
        condition_wait(&upkeep->changed, &upkeep->lock, ROUND_SECONDS);
    pthread_mutex_unlock(&upkeep->lock);
    return !upkeep->stopping;
}

static void *work(void *context) {
    upkeep_thread *upkeep = context;
    while (sleep_one_round(upkeep)) {
        store_tidy(upkeep->server->store);
        memory_relieve(&upkeep->server->memory);
        scheduler_admit(upkeep->server->jobs);
        while (!upkeep->stopping && expire_one(upkeep->server)) {
        }
        while (!upkeep->stopping && resume_one(upkeep->server)) {
        }
    }
    return NULL;
}

bnnd_status upkeep_start(api_server *server, upkeep_thread **out, bnnd_error *err) {
    upkeep_thread *upkeep = malloc(sizeof *upkeep);
    if (!upkeep)
        return FAIL_MEMORY(err);

    *upkeep = (upkeep_thread){
        .server = server, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    if (pthread_create(&upkeep->thread, NULL, work, upkeep) != 0) {
        free(upkeep);
        return FAIL_MEMORY(err);
    }

    *out = upkeep;
    return BNND_OK;
}

void upkeep_stop(upkeep_thread *upkeep) {
    if (!upkeep)
        return;

    pthread_mutex_lock(&upkeep->lock);
    upkeep->stopping = true;
    pthread_cond_signal(&upkeep->changed);
    pthread_mutex_unlock(&upkeep->lock);

    pthread_join(upkeep->thread, NULL);
    free(upkeep);
}
