/* The compute threads. Which thread runs a block never changes its result, so all of this is free
 * to follow the clock. */
#ifndef BNND_DEVICE_CPU_POOL_H
#define BNND_DEVICE_CPU_POOL_H

#include "bnnd/device.h"

#include <stdatomic.h>

enum { BNND_CPU_SHARED_BYTES = 8 << 20 };

/* A launch, ready to be called. */
typedef struct {
    void (*run)(bnnd_block block, void *const *buffers);
    void *buffers[BNND_KERNEL_BUFFERS];
    int parts, argument;
    int gang; /* the slots that a block serves */
    size_t shared_bytes;
    const atomic_int *stop;
    _Atomic float part_seconds; /* as last measured; 0 before that */
} bnnd_call;

/* A list of calls, to be run `times` over for each slot. Each `gang` of slots keeps in step. */
typedef struct {
    bnnd_call *calls;
    int count, slots, gang, times;
} bnnd_work;

typedef struct bnnd_pool bnnd_pool;

/* Sharing out a launch pays only if it takes longer than `worth_seconds`. */
bnnd_status bnnd_pool_open(int threads, double worth_seconds, bnnd_pool **out, bnnd_error *err);
void bnnd_pool_close(bnnd_pool *pool);

/* Queues the work behind that of other callers, and returns when it is done. */
bnnd_status bnnd_pool_run(bnnd_pool *pool, const bnnd_work *work, bnnd_error *err);

/* Starts the work on the calling thread, and queues the rest only if there is enough of it.
 * `scratch` is BNND_CPU_SHARED_BYTES long. */
bnnd_status bnnd_pool_run_here(bnnd_pool *pool, const bnnd_work *work, char *scratch,
                               bnnd_error *err);

#endif
