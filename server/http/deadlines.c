/* Shutting down a socket wakes its thread, which then ends the connection in the ordinary way. */
#include "server/http/deadlines.h"

#include "bnnd/util.h"

#include <sys/socket.h>

/* A connection takes its buffer, and about as much again for the part of its stack that is used and
 * for a small request. A `ulimit` counts the whole stack. */
void deadlines_init(connection_table *table, memory_budget *budget) {
    pthread_mutex_init(&table->lock, NULL);
    table->memory = (memory_claim){.budget = budget, .use = MEMORY_CONNECTIONS};
    table->bytes_each =
        2 * CONNECTION_BUFFER_BYTES + (memory_ulimit() < INT64_MAX ? CONNECTION_STACK_BYTES : 0);
}

/* Connections may take up to half of the budget, but not what jobs hold. Requests come and go too
 * quickly to refuse a connection for; they wait instead. */
static bool is_short_of_memory(const connection_table *table) {
    const memory_budget *budget = table->memory.budget;
    const int64_t left_by_jobs = budget->shared - MIN(budget->held[MEMORY_JOBS], budget->capacity);
    return table->memory.held > MIN(budget->shared / 2, left_by_jobs);
}

bnnd_status deadlines_refuse(const connection_table *table, const connection_entry *entry,
                             bnnd_error *err) {
    if (entry && entry->others < BNND_MAX_CONNECTIONS)
        return FAIL(
            err, BNND_CONFLICT, "too_many_connections",
            "The daemon has %d connections, and its --max-memory of %lld bytes has room for "
            "no more. Close idle ones, and try again.",
            entry->others, (long long)table->memory.budget->limit);
    return FAIL(err, BNND_CONFLICT, "too_many_connections",
                "The daemon has its limit of %d connections. Close idle ones, and try again.",
                BNND_MAX_CONNECTIONS);
}

connection_entry *deadlines_add(connection_table *table, int socket, int idle_seconds) {
    connection_entry *entry = NULL;
    pthread_mutex_lock(&table->lock);
    for (int i = 0; !entry && i < CONNECTION_TABLE_SIZE; i++)
        if (!table->entries[i].open)
            entry = &table->entries[i];

    if (entry) {
        entry->open = true;
        entry->others = table->open++;
        memory_add(&table->memory, table->bytes_each);
        entry->over_limit = entry->others >= BNND_MAX_CONNECTIONS || is_short_of_memory(table);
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
    memory_add(&table->memory, -table->bytes_each);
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
