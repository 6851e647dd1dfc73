/* Each thread claims the next index under one lock. If a thread cannot be created, the others do
 * its share. */
#include "server/base/parallel.h"

#include "bnnd/util.h"
#include "server/base/memory.h"

#include <stdbool.h>

enum { MAX_EXTRA_THREADS = 255 };
static const double PARALLEL_SECONDS = 0.1;

typedef struct {
    parallel_loop *loop;
    memory_claim *memory; /* the caller's */
    pthread_mutex_t lock;
    bnnd_error failure; /* the first one, if any */
} loop_state;

static bool is_past_deadline(const parallel_loop *loop) {
    return loop->until > 0 && bnnd_seconds() >= loop->until;
}

static void *run_indices(void *context) {
    loop_state *state = context;
    parallel_loop *loop = state->loop;
    memory_enter(state->memory);

    pthread_mutex_lock(&state->lock);
    while (loop->next < loop->end && state->failure.status == BNND_OK) {
        const int index = loop->next++;
        pthread_mutex_unlock(&state->lock);

        bnnd_error err;
        const bnnd_status status = loop->work(loop->context, index, &err);

        pthread_mutex_lock(&state->lock);
        if (status != BNND_OK && state->failure.status == BNND_OK)
            state->failure = err;
        if (is_past_deadline(loop))
            break;
    }
    pthread_mutex_unlock(&state->lock);
    return NULL;
}

bnnd_status parallel_for(parallel_loop *loop, bnnd_error *err) {
    loop_state state = {
        .loop = loop, .memory = memory_current(), .lock = PTHREAD_MUTEX_INITIALIZER};
    const int pieces = loop->end - loop->next;
    const int threads = loop->threads ? MIN(loop->threads, pieces) : pieces;
    pthread_t extra_threads[MAX_EXTRA_THREADS];
    int started = 0;
    while (started < MIN(threads - 1, MAX_EXTRA_THREADS) &&
           pthread_create(&extra_threads[started], NULL, run_indices, &state) == 0)
        started++;

    run_indices(&state);
    while (started > 0)
        pthread_join(extra_threads[--started], NULL);

    if (state.failure.status != BNND_OK)
        *err = state.failure;
    return state.failure.status;
}

double parallel_deadline(int threads) {
    return bnnd_seconds() + (threads > 1 ? PARALLEL_SECONDS : 0);
}
