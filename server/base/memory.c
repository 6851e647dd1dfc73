/* A claim draws on the budget in steps, and keeps what it has drawn until it is settled. So most
 * allocations cost one atomic addition, and take no lock. */
#include "server/base/memory.h"

#include "bnnd/util.h"
#include "server/base/condition.h"

#include <malloc.h>
#include <stdatomic.h>
#include <sys/resource.h>

enum {
    PROGRAM_BYTES = 24 << 20,      /* the code, the libraries, and SQLite's caches */
    UNCOUNTED_BYTES = 128 << 10,   /* of a request; they are part of its connection's cost */
    STEP_BYTES = 256 << 10,        /* a claim holds a multiple of this */
    SMALL_REQUEST_BYTES = 4 << 20, /* up to here, a request does not queue behind others */
    TRIM_BYTES = 8 << 20,
};
static const double POLL_SECONDS = 0.1;

/* malloc has no argument to pass it in. */
static _Thread_local memory_claim *current;

int64_t memory_ulimit(void) {
    struct rlimit data, space;
    getrlimit(RLIMIT_DATA, &data);
    getrlimit(RLIMIT_AS, &space);
    return (int64_t)MIN(MIN(data.rlim_cur, space.rlim_cur), (rlim_t)INT64_MAX);
}

/* A sixteenth is left for the gaps in the heap, and an eighth of the rest for connections and small
 * requests, so that no job can shut those out. */
void memory_budget_init(memory_budget *budget, int64_t limit) {
    const int64_t shared = limit - limit / 16 - PROGRAM_BYTES;
    *budget = (memory_budget){.limit = limit,
                              .shared = shared,
                              .capacity = shared - shared / 8,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .released = PTHREAD_COND_INITIALIZER};
}

int64_t memory_unclaimed(const memory_budget *budget) {
    int64_t bytes = budget->shared;
    for (int use = 0; use < MEMORY_USES; use++)
        bytes -= budget->held[use];
    return bytes;
}

/* Large requests leave this much, for the small ones and the connections that come meanwhile. */
static int64_t margin_for(const memory_budget *budget, int64_t bytes) {
    return bytes > SMALL_REQUEST_BYTES ? (budget->shared - budget->capacity) / 2 : 0;
}

int64_t memory_room(const memory_claim *claim, int64_t bytes) {
    const int64_t room =
        claim->held + memory_unclaimed(claim->budget) - margin_for(claim->budget, bytes);
    return room - room % STEP_BYTES;
}

static void empty_caches(memory_budget *budget) {
    memory_claim *own = memory_enter(NULL);
    if (budget->empty_caches)
        budget->empty_caches(budget->context);
    memory_enter(own);
}

void memory_relieve(memory_budget *budget) {
    if (budget && memory_unclaimed(budget) < 0)
        empty_caches(budget);
}

bnnd_status memory_check(const memory_budget *budget, const char *subject, int64_t bytes,
                         bnnd_error *err) {
    if (!budget || bytes <= budget->capacity)
        return BNND_OK;
    return FAIL(err, BNND_TOO_LARGE, "over_memory",
                "This %s needs at least %lld bytes of memory, and the daemon can give it %lld, out "
                "of a --max-memory of %lld. Ask for less at a time, or raise --max-memory.",
                subject, (long long)bytes, (long long)budget->capacity, (long long)budget->limit);
}

/* ---- With the budget's lock held ---- */

/* What a claim must hold when it has allocated so much. */
static int64_t holding_for(const memory_claim *claim, int64_t allocated) {
    const int64_t counted = allocated - (claim->use == MEMORY_REQUESTS ? UNCOUNTED_BYTES : 0);
    return MAX(ROUND_UP(MAX(counted, 0), STEP_BYTES), claim->reserved);
}

static void hold(memory_claim *claim, int64_t bytes) {
    if (bytes < claim->held)
        pthread_cond_broadcast(&claim->budget->released);
    claim->budget->held[claim->use] += bytes - claim->held;
    claim->held = bytes;
}

/* The request whose turn it is, or NULL. One that must wait for a job to end holds nobody up. */
static const memory_claim *first_in_line(const memory_budget *budget) {
    const int64_t room =
        budget->shared - budget->held[MEMORY_JOBS] - budget->held[MEMORY_CONNECTIONS];
    const memory_claim *claim = budget->waiting;
    while (claim &&
           ROUND_UP(claim->refused, STEP_BYTES) > room - margin_for(budget, claim->refused))
        claim = claim->next;
    return claim;
}

static bool may_grow(const memory_claim *claim, int64_t allocated) {
    const memory_budget *budget = claim->budget;
    if (claim->may_overdraw)
        return true;
    if (allocated > budget->capacity)
        return false;
    if (claim->use != MEMORY_REQUESTS)
        return true;

    if (allocated > SMALL_REQUEST_BYTES && !claim->has_waited && first_in_line(budget))
        return false;
    return holding_for(claim, allocated) <= memory_room(claim, allocated);
}

/* ---- A claim ---- */

static bool grow(memory_claim *claim, int64_t bytes, bool may_refuse) {
    const int64_t allocated = atomic_fetch_add(&claim->allocated, bytes) + bytes;
    bool is_granted = true;
    if (holding_for(claim, allocated) > claim->held) {
        pthread_mutex_lock(&claim->budget->lock);
        is_granted = !may_refuse || may_grow(claim, allocated);
        if (is_granted)
            hold(claim, MAX(holding_for(claim, allocated), claim->held));
        pthread_mutex_unlock(&claim->budget->lock);
    }

    if (!is_granted) {
        claim->allocated -= bytes;
        claim->refused = MAX(claim->refused, allocated);
    } else if (allocated > claim->peak) {
        claim->peak = allocated;
    }
    return is_granted;
}

/* glibc keeps freed blocks for the same thread, so they go back to the system before anyone else is
 * given their room. */
void memory_settle(memory_claim *claim) {
    if (!claim->budget)
        return;
    const int64_t spare = claim->held - holding_for(claim, claim->allocated);
    if (spare == 0)
        return;
    if (spare >= TRIM_BYTES)
        malloc_trim(0);

    pthread_mutex_lock(&claim->budget->lock);
    hold(claim, holding_for(claim, claim->allocated));
    pthread_mutex_unlock(&claim->budget->lock);
}

void memory_add(memory_claim *claim, int64_t bytes) {
    if (claim->budget)
        grow(claim, bytes, false);
    if (bytes < 0)
        memory_settle(claim);
}

void memory_reserve(memory_claim *claim, int64_t bytes) {
    claim->reserved = bytes;
    memory_settle(claim);
}

bool memory_has_room(const memory_claim *claim, int64_t bytes) {
    const memory_budget *budget = claim->budget;
    if (!budget)
        return true;
    const int64_t more = bytes - claim->held;
    return budget->held[MEMORY_JOBS] + more <= budget->capacity &&
           more <= memory_unclaimed(budget) + budget->held[MEMORY_CACHES];
}

void memory_close(memory_claim *claim) {
    claim->allocated = 0;
    memory_reserve(claim, 0);
}

/* ---- Waiting ---- */

/* The link that points to `claim`; for NULL, the end of the line. */
static memory_claim **link_to(memory_budget *budget, const memory_claim *claim) {
    memory_claim **link = &budget->waiting;
    while (*link != claim)
        link = &(*link)->next;
    return link;
}

/* The refusal says only how far the request had come, so it gets twice that. It then runs again
 * few times, however much it needs in the end. The caller holds the lock. */
static bool take_turn(memory_claim *claim) {
    memory_budget *budget = claim->budget;
    const bool is_small = claim->refused <= SMALL_REQUEST_BYTES;
    if (!is_small && first_in_line(budget) != claim)
        return false;

    const int64_t least = ROUND_UP(claim->refused, STEP_BYTES);
    const int64_t wanted = MAX(MIN(2 * least, budget->capacity), least);
    if (memory_room(claim, claim->refused) < wanted && budget->held[MEMORY_CACHES] > 0) {
        pthread_mutex_unlock(&budget->lock);
        empty_caches(budget);
        pthread_mutex_lock(&budget->lock);
    }

    const int64_t room = memory_room(claim, claim->refused);
    if (room < least)
        return false;
    claim->reserved = MIN(wanted, room);
    hold(claim, holding_for(claim, claim->allocated));
    return true;
}

bool memory_await(memory_claim *claim, double seconds, bool (*is_abandoned)(const void *context),
                  const void *context) {
    memory_budget *budget = claim->budget;
    const double end = bnnd_seconds() + seconds;
    memory_reserve(claim, 0);

    pthread_mutex_lock(&budget->lock);
    claim->next = NULL;
    *link_to(budget, NULL) = claim;
    while (!(claim->has_waited = take_turn(claim)) && bnnd_seconds() < end &&
           !is_abandoned(context))
        condition_wait(&budget->released, &budget->lock, POLL_SECONDS);

    *link_to(budget, claim) = claim->next;
    pthread_cond_broadcast(&budget->released);
    pthread_mutex_unlock(&budget->lock);
    return claim->has_waited;
}

/* ---- The calling thread ---- */

memory_claim *memory_enter(memory_claim *claim) {
    memory_claim *before = current;
    current = claim && claim->budget ? claim : NULL;
    return before;
}

memory_claim *memory_current(void) {
    return current;
}

bool memory_take(int64_t bytes) {
    return !current || grow(current, bytes, true);
}

void memory_give_back(int64_t bytes) {
    if (current)
        current->allocated -= bytes;
}

int64_t memory_allocated(void) {
    return current ? current->allocated : 0;
}

void memory_hand_over(memory_claim *to, int64_t bytes) {
    memory_add(to, bytes);
    if (current)
        memory_add(current, -bytes);
}

void memory_commit(void) {
    if (current && current->use == MEMORY_REQUESTS)
        current->may_overdraw = true;
}
