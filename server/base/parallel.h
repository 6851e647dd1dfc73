/* A parallel for-loop over independent pieces of work. Its threads last only for the call. */
#ifndef BNND_SERVER_BASE_PARALLEL_H
#define BNND_SERVER_BASE_PARALLEL_H

#include "bnnd/error.h"

#include <pthread.h>

typedef struct {
    bnnd_status (*work)(void *context, int index, bnnd_error *err);
    void *context;
    int next, end; /* the indices still to do are [next, end) */
    int threads;   /* at most, counting the caller's; 0 for one per index */
    /* A deadline on the clock of bnnd_seconds, or 0 for none. Once it has passed, each thread stops
     * after its current index. */
    double until;
} parallel_loop;

/* Calls `work` on the indices in order, and advances `next` past those that were started. After a
 * failure no further index is started, and the first error is returned. */
bnnd_status parallel_for(parallel_loop *loop, bnnd_error *err);

/* The value of `until` for a loop on this many threads. One thread stops after a single index.
 * Several keep going for a tenth of a second, because they would often be idle if they waited for
 * one another after every index. */
double parallel_deadline(int threads);

#endif
