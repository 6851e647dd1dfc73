/* A lock that is given in the order it was asked for, so that jobs take turns on a device. */
#ifndef BNND_SERVER_JOBS_TURNS_H
#define BNND_SERVER_JOBS_TURNS_H

#include <pthread.h>
#include <stdbool.h>

/* A place in the line. It must stay put from turns_take until that fails or turns_yield. */
typedef struct turn {
    struct turn *next;
} turn;

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t moved;
    turn *line; /* the first has the turn */
} turn_line;

#define TURNS_INITIALIZER \
    { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL }

/* Waits for the turn. Returns false, without it, soon after `*stop` is set. */
bool turns_take(turn_line *turns, turn *mine, const _Atomic int *stop);
void turns_yield(turn_line *turns, turn *mine);

/* Waits on a condition for at most `seconds`, by a clock that never goes back. */
void condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, double seconds);

#endif
