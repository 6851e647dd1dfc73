/* The open connections, each with the time by which its client must have sent more. An idle timeout
 * alone would let a client hold a thread for ever by sending a byte now and then. */
#ifndef BNND_SERVER_HTTP_DEADLINES_H
#define BNND_SERVER_HTTP_DEADLINES_H

#include "bnnd/limits.h"

#include <pthread.h>
#include <stdbool.h>

/* Connections over the limit are accepted for a few seconds, which is long enough to tell the
 * client that the daemon is full, or to answer a health check. */
enum { CONNECTION_TABLE_SIZE = BNND_MAX_CONNECTIONS + 256, OVER_LIMIT_SECONDS = 5 };

typedef struct {
    bool open, over_limit;
    bool is_user_allowed; /* see access_refusal */
    int socket;
    _Atomic double deadline; /* on the clock of bnnd_seconds */
    void *request;           /* the http_request in progress on this connection, or NULL */
} connection_entry;

typedef struct {
    pthread_mutex_t lock;
    _Atomic int open;
    connection_entry entries[CONNECTION_TABLE_SIZE];
} connection_table;

/* Returns NULL if the table is full. The socket must stay open until its entry is removed. */
connection_entry *deadlines_add(connection_table *table, int socket, int idle_seconds);
void deadlines_remove(connection_table *table, connection_entry *entry);

/* Shuts down the socket of every connection whose deadline has passed. */
void deadlines_enforce(connection_table *table);

#endif
