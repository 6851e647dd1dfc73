/* Each thread claims the next piece under one lock. Where a thread cannot be had, the others do its
 * share. */
#include "server/jobs/crew.h"

#include "bnnd/util.h"

#include <pthread.h>
#include <stdbool.h>

enum { MOST_HELPERS = 255 };

typedef struct {
    crew_order *order;
    pthread_mutex_t lock;
    bnnd_error failure; /* the first */
} crew;

static bool is_late(const crew_order *order) {
    return order->until > 0 && bnnd_seconds() >= order->until;
}

static void *work_through(void *context) {
    crew *team = context;
    crew_order *order = team->order;
    pthread_mutex_lock(&team->lock);
    while (order->next < order->end && team->failure.status == BNND_OK) {
        const int index = order->next++;
        pthread_mutex_unlock(&team->lock);
        bnnd_error err;
        const bnnd_status status = order->work(order->context, index, &err);
        pthread_mutex_lock(&team->lock);
        if (status != BNND_OK && team->failure.status == BNND_OK) team->failure = err;
        if (is_late(order)) break;
    }
    pthread_mutex_unlock(&team->lock);
    return NULL;
}

bnnd_status crew_run(crew_order *order, bnnd_error *err) {
    crew team = {.order = order, .lock = PTHREAD_MUTEX_INITIALIZER};
    const int pieces = order->end - order->next;
    const int threads = order->threads ? MIN(order->threads, pieces) : pieces;
    pthread_t helpers[MOST_HELPERS];
    int started = 0;
    while (started < MIN(threads - 1, MOST_HELPERS) &&
           pthread_create(&helpers[started], NULL, work_through, &team) == 0)
        started++;
    work_through(&team);
    while (started > 0) pthread_join(helpers[--started], NULL);
    if (team.failure.status != BNND_OK) *err = team.failure;
    return team.failure.status;
}
