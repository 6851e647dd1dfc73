/* Shutting down a socket wakes its thread, which then ends the connection in the ordinary way. */
#include "server/http/deadlines.h"

#include "bnnd/util.h"

#include <sys/socket.h>

connection_entry *deadlines_add(connection_table *table, int socket, int idle_seconds) {
    connection_entry *entry = NULL;
    pthread_mutex_lock(&table->lock);
    for (int i = 0; !entry && i < CONNECTION_TABLE_SIZE; i++)
        if (!table->entries[i].open)
            entry = &table->entries[i];

    if (entry) {
        entry->open = true;
        entry->over_limit = ++table->open > BNND_MAX_CONNECTIONS;
        entry->is_user_allowed = false;
        entry->socket = socket;
        entry->deadline = bnnd_seconds() + (entry->over_limit ? OVER_LIMIT_SECONDS : idle_seconds);
    }
    pthread_mutex_unlock(&table->lock);
    return entry;
}

void deadlines_remove(connection_table *table, connection_entry *entry) {
    if (!entry)
        return;

    pthread_mutex_lock(&table->lock);
    entry->open = false;
    table->open--;
    pthread_mutex_unlock(&table->lock);
}

void deadlines_enforce(connection_table *table) {
    const double now = bnnd_seconds();
    pthread_mutex_lock(&table->lock);
    for (int i = 0; i < CONNECTION_TABLE_SIZE; i++)
        if (table->entries[i].open && table->entries[i].deadline < now)
            shutdown(table->entries[i].socket, SHUT_RDWR);
    pthread_mutex_unlock(&table->lock);
}
