/* Waits on a condition variable, for a limited time. */
#ifndef BNND_SERVER_BASE_CONDITION_H
#define BNND_SERVER_BASE_CONDITION_H

#include "bnnd/util.h"

#include <math.h>
#include <pthread.h>

/* Waits on a condition variable for at most `seconds`, by the monotonic clock. */
static inline void condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                  double seconds) {
    const double end = bnnd_seconds() + seconds;
    const struct timespec until = {(time_t)end, (long)(1e9 * (end - floor(end)))};
    pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &until);
}

#endif
