/* The daemon's memory budget (--max-memory), and the claims that draw on it.
 *
 * Each request, job and cache has a claim. A thread works under one claim at a time, and every
 * malloc and free in bnnd's own code and in Jansson is counted against it (see allocations.c). So
 * most code needs none of this: when the budget refuses, malloc returns NULL. Nothing ever waits
 * inside malloc. A request that was refused waits in memory_await, holding no lock, and runs again.
 *
 * Mapped files are not counted, since the kernel takes their pages back when it needs them. */
#ifndef BNND_SERVER_BASE_MEMORY_H
#define BNND_SERVER_BASE_MEMORY_H

#include "bnnd/error.h"

#include <pthread.h>
#include <stdbool.h>

typedef enum {
    MEMORY_CONNECTIONS,
    MEMORY_REQUESTS, /* refused when the budget is spent */
    MEMORY_JOBS,     /* reserved at the start, and refused only beyond the budget's `capacity` */
    MEMORY_CACHES,   /* given up when a request or a job needs the room */
    MEMORY_USES
} memory_use;

typedef struct memory_claim memory_claim;

typedef struct {
    int64_t limit;    /* on the whole process */
    int64_t shared;   /* the limit, less what the program itself takes */
    int64_t capacity; /* the most for one request, or for all jobs together */

    void (*empty_caches)(void *context); /* called with no lock held; may be NULL */
    void *context;

    pthread_mutex_t lock;
    pthread_cond_t released;
    _Atomic int64_t held[MEMORY_USES];
    memory_claim *waiting; /* the oldest first */
} memory_budget;

/* Set `budget` and `use`, and zero the rest. With no budget, a claim counts nothing. */
struct memory_claim {
    memory_budget *budget;
    memory_use use;
    _Atomic int64_t allocated, peak; /* the bytes in use, and the most that there were */
    _Atomic int64_t held;            /* drawn from the budget: at least those, and `reserved` */
    int64_t reserved;
    _Atomic int64_t refused; /* what `allocated` would have come to, or 0 if nothing was refused */
    _Atomic bool may_overdraw; /* nothing is refused */
    bool has_waited;
    memory_claim *next; /* among those that wait */
};

#define MIN_MEMORY_LIMIT 64000000

/* The lower of `ulimit -d` and `ulimit -v`, in bytes, or INT64_MAX. */
int64_t memory_ulimit(void);

void memory_budget_init(memory_budget *budget, int64_t limit);
/* What no claim holds. It is negative while claims have overdrawn. */
int64_t memory_unclaimed(const memory_budget *budget);
/* Empties the caches if the budget is overdrawn. The caller must hold no lock. */
void memory_relieve(memory_budget *budget);

/* ---- The calling thread ---- */

/* Makes the thread work under `claim`, or under none for NULL. Returns the claim that it had. */
memory_claim *memory_enter(memory_claim *claim);
memory_claim *memory_current(void);

/* Count bytes against the thread's claim, as malloc and free do. Call them for what another library
 * allocates. If memory_take refuses, fail with FAIL_MEMORY. */
bool memory_take(int64_t bytes);
void memory_give_back(int64_t bytes);

/* The bytes in use under the thread's claim. The difference of two readings weighs what was made
 * between them. */
int64_t memory_allocated(void);
/* Moves bytes from the thread's claim to another, for something that outlives the request. */
void memory_hand_over(memory_claim *to, int64_t bytes);
/* Says that a request has changed something, so that it must not be run again. It is
 * refused nothing from here on. */
void memory_commit(void);

/* ---- A claim ---- */

/* Adds bytes, or takes them away, whether the budget has them or not. */
void memory_add(memory_claim *claim, int64_t bytes);
/* Holds at least `bytes` from now on, whether the budget has them or not. */
void memory_reserve(memory_claim *claim, int64_t bytes);
/* The most that the claim of a request for `bytes` could hold now. It can be negative. */
int64_t memory_room(const memory_claim *claim, int64_t bytes);
/* Whether a job's claim could reserve `bytes` now, if the caches were emptied. */
bool memory_has_room(const memory_claim *claim, int64_t bytes);
/* Returns to the budget what has been freed, and memory_close everything. */
void memory_settle(memory_claim *claim);
void memory_close(memory_claim *claim);

/* Waits up to `seconds` in line for what the claim was refused, and then reserves that and as much
 * again, if there is so much. Returns false if the time passed, or `is_abandoned` turned true. */
bool memory_await(memory_claim *claim, double seconds, bool (*is_abandoned)(const void *context),
                  const void *context);

/* BNND_TOO_LARGE, with both figures, if the budget could never give so many bytes. `subject` is
 * "request" or "job". `budget` may be NULL. */
bnnd_status memory_check(const memory_budget *budget, const char *subject, int64_t bytes,
                         bnnd_error *err);

#endif
