/* Serves a table of routes on a socket, with a thread for each connection. */
#ifndef BNND_SERVER_HTTP_LISTENER_H
#define BNND_SERVER_HTTP_LISTENER_H

#include "server/base/memory.h"
#include "server/http/access.h"
#include "server/http/tls.h"

typedef struct http_listener http_listener;

typedef struct {
    int socket; /* already listening; the caller closes it after listener_stop */
    access_rules access;
    tls_identity tls; /* borrowed from the caller */
    int idle_seconds;
    int64_t max_body_bytes;
    file_path scratch;                /* the folder to which large bodies are spooled */
    const route_table *const *routes; /* ends with NULL */
    api_server *server;
    memory_budget *memory;
} listener_settings;

bnnd_status listener_start(const listener_settings *settings, http_listener **out, bnnd_error *err);

/* Drops the clients that are too slow. Call it about once a second. */
void listener_tick(http_listener *listener);

/* Stops accepting connections, and waits briefly for the requests in progress to be answered. */
void listener_quiesce(http_listener *listener);
/* Cuts the connections, and returns when no handler is running. */
void listener_stop(http_listener *listener);

#endif
