/* A line of waiters under one mutex. Whoever leaves it wakes the rest. */
#include "server/jobs/turns.h"

#include "bnnd/util.h"

#include <math.h>

static const double STOP_POLL_SECONDS = 0.05;

void condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, double seconds) {
    const double end = bnnd_seconds() + seconds;
    const struct timespec until = {(time_t)end, (long)(1e9 * (end - floor(end)))};
    pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &until);
}

/* The link that points to `place`; for NULL, the end of the line. */
static turn **link_to(turn_line *turns, const turn *place) {
    turn **link = &turns->line;
    while (*link != place) link = &(*link)->next;
    return link;
}

bool turns_take(turn_line *turns, turn *mine, const _Atomic int *stop) {
    pthread_mutex_lock(&turns->mutex);
    mine->next = NULL;
    *link_to(turns, NULL) = mine;
    while (turns->line != mine && !*stop)
        condition_wait(&turns->moved, &turns->mutex, STOP_POLL_SECONDS);
    pthread_mutex_unlock(&turns->mutex);
    if (!*stop) return true;
    turns_yield(turns, mine);
    return false;
}

void turns_yield(turn_line *turns, turn *mine) {
    pthread_mutex_lock(&turns->mutex);
    *link_to(turns, mine) = mine->next;
    pthread_cond_broadcast(&turns->moved);
    pthread_mutex_unlock(&turns->mutex);
}
