/* The open connections, each with the time by which its client must have sent more. An idle timeout
 * alone would let a client hold a thread for ever by sending a byte now and then. */
#ifndef BNND_SERVER_HTTP_DEADLINES_H
#define BNND_SERVER_HTTP_DEADLINES_H

#include "bnnd/limits.h"
#include "server/base/memory.h"

#include <pthread.h>
#include <stdbool.h>

/* Connections over the limit are accepted for a few seconds, which is long enough to tell the
 * client that the daemon is full, or to answer a health check. */
enum { CONNECTION_TABLE_SIZE = BNND_MAX_CONNECTIONS + 256, OVER_LIMIT_SECONDS = 5 };

enum {
    /* More than the limit on headers, so that we refuse long ones before libmicrohttpd does. */
    CONNECTION_BUFFER_BYTES = 4 * BNND_MAX_HEADER_BYTES,
    CONNECTION_STACK_BYTES = 2 << 20,
};

typedef struct {
    bool open, over_limit;
    int others;           /* the connections that were open when it came */
    bool is_user_allowed; /* see access_refusal */
    int socket;
    _Atomic double deadline; /* on the clock of bnnd_seconds */
    void *request;           /* the http_request in progress on this connection, or NULL */
} connection_entry;

typedef struct {
    pthread_mutex_t lock;
    _Atomic int open;
    memory_claim memory;
    int64_t bytes_each;
    connection_entry entries[CONNECTION_TABLE_SIZE];
} connection_table;

void deadlines_init(connection_table *table, memory_budget *budget);

/* Returns NULL if the table is full. The socket must stay open until its entry is removed. */
connection_entry *deadlines_add(connection_table *table, int socket, int idle_seconds);
void deadlines_remove(connection_table *table, connection_entry *entry);

/* The error for a connection that is over the limit. `entry` is NULL if the table was full. */
bnnd_status deadlines_refuse(const connection_table *table, const connection_entry *entry,
                             bnnd_error *err);

/* Shuts down the socket of every connection whose deadline has passed. */
void deadlines_enforce(connection_table *table);

#endif
