/* Opens the predictor of a fit or those of its members, and caches predictors between requests. */
#include "server/predict/predictor.h"

#include "bnnd/util.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* Cached draws take at most an eighth of a device's memory, or on the CPU of the budget. */
enum { DEVICE_SHARE = 8 };

static bnnd_predictor_spec spec_of(const open_fit *fit) {
    return (bnnd_predictor_spec){.network = &fit->network,
                                 .targets = fit->encoding.targets,
                                 .draws = &fit->draws,
                                 .thin_to = BNND_MAX_PREDICTION_DRAWS,
                                 .encoding = &fit->encoding};
}

static size_t draw_cache_budget(bnnd_device *device) {
    const bnnd_device_info info = bnnd_device_describe(device);
    const memory_claim *claim = info.is_gpu ? NULL : memory_current();
    const size_t room =
        claim ? MIN(info.memory_bytes, (size_t)claim->budget->capacity) : info.memory_bytes;
    return MIN(room / DEVICE_SHARE, BNND_MAX_CACHED_DRAW_BYTES);
}

bnnd_status fit_predictor_fill(const open_fit *fit, fit_predictor *out, bnnd_error *err) {
    const bnnd_predictor_spec spec = spec_of(fit);
    if (!fit->groups)
        return bnnd_predictor_open(out->stream, &spec, &out->predictor, err);
    out->members = calloc((size_t)fit->groups->count, sizeof(bnnd_predictor *));
    if (!out->members)
        return FAIL_MEMORY(err);
    out->member_count = fit->groups->count;
    return BNND_OK;
}

void fit_predictor_close(fit_predictor *predictor) {
    for (int m = 0; m < predictor->member_count; m++)
        bnnd_predictor_close(predictor->members[m]);
    free(predictor->members);
    bnnd_predictor_close(predictor->predictor);
    bnnd_stream_close(predictor->stream);
}

static size_t bytes_of(const bnnd_predictor *predictor) {
    return predictor ? bnnd_predictor_bytes(predictor) : 0;
}

static size_t fit_predictor_bytes(const fit_predictor *predictor) {
    if (!predictor->members)
        return bytes_of(predictor->predictor);
    return predictor->others_bytes + bytes_of(predictor->members[predictor->latest]);
}

size_t fit_predictor_need(bnnd_device *device, const open_fit *fit) {
    const bnnd_predictor_spec spec = spec_of(fit);
    if (!fit->groups)
        return bnnd_predictor_estimate_bytes(device, &spec);

    size_t all = 0, largest = 0;
    for (int m = 0; m < fit->groups->count; m++) {
        const size_t bytes = fit_predictor_need(device, fit->groups->members[m]);
        all += bytes;
        largest = MAX(largest, bytes);
    }
    return MIN(all, draw_cache_budget(device) + largest);
}

/* Members are used in cyclic order, so the one just before `member` will be needed last, and is
 * evicted first. */
static void evict_members(fit_predictor *predictor, int member) {
    const size_t budget = draw_cache_budget(bnnd_stream_device(predictor->stream));
    for (int back = 1; predictor->others_bytes > budget; back++) {
        const int count = predictor->member_count;
        bnnd_predictor **kept = &predictor->members[(member - back + count) % count];
        predictor->others_bytes -= bytes_of(*kept);
        bnnd_predictor_close(*kept);
        *kept = NULL;
    }
}

bnnd_status fit_predictor_member(fit_predictor *predictor, const open_fit *fit, int member,
                                 bnnd_predictor **out, bnnd_error *err) {
    predictor->others_bytes = fit_predictor_bytes(predictor) - bytes_of(predictor->members[member]);
    predictor->latest = member;
    if (!predictor->members[member]) {
        evict_members(predictor, member);
        const bnnd_predictor_spec spec = spec_of(fit->groups->members[member]);
        TRY(bnnd_predictor_open(predictor->stream, &spec, &predictor->members[member], err));
    }
    *out = predictor->members[member];
    return BNND_OK;
}

/* ---- The cache: one list, most recently used first. No device is called under its lock. ---- */

enum { MAX_CACHED_PER_DEVICE = 64 };

typedef struct cache_entry {
    fit_predictor predictor; /* first, so that a pointer to it is also one to its entry */
    struct cache_entry *next;
    resource_id fit;
    bnnd_device *device;
    size_t bytes, device_budget;
    int64_t host_bytes; /* what it holds of the cache's claim */
    bool borrowed, evicted;
} cache_entry;

struct predictor_cache {
    pthread_mutex_t lock;
    cache_entry *latest;
    memory_claim memory;
};

bnnd_status predictor_cache_open(memory_budget *budget, predictor_cache **out, bnnd_error *err) {
    *out = calloc(1, sizeof **out);
    if (!*out)
        return FAIL_MEMORY(err);
    pthread_mutex_init(&(*out)->lock, NULL);
    (*out)->memory = (memory_claim){.budget = budget, .use = MEMORY_CACHES};
    return BNND_OK;
}

static void close_entries(predictor_cache *cache, cache_entry *list) {
    while (list) {
        cache_entry *closed = list;
        list = list->next;
        memory_claim *own = memory_enter(NULL); /* what is freed is the cache's, not the thread's */
        fit_predictor_close(&closed->predictor);
        memory_enter(own);
        memory_add(&cache->memory, -closed->host_bytes);
        free(closed);
    }
}

void predictor_cache_close(predictor_cache *cache) {
    if (!cache)
        return;
    close_entries(cache, cache->latest);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

/* ---- With the lock held ---- */

static bool matches(const cache_entry *e, const char *id, const bnnd_device *device) {
    return e->device == device && !e->evicted && strcmp(e->fit.text, id) == 0;
}

static cache_entry *find(predictor_cache *cache, const char *id, const bnnd_device *device,
                         bool only_idle) {
    cache_entry *e = cache->latest;
    while (e && !(matches(e, id, device) && !(only_idle && e->borrowed)))
        e = e->next;
    return e;
}

static void move_to_front(predictor_cache *cache, cache_entry *moved) {
    cache_entry **link = &cache->latest;
    while (*link && *link != moved)
        link = &(*link)->next;
    if (*link)
        *link = moved->next;
    moved->next = cache->latest;
    cache->latest = moved;
}

/* Marks for eviction the idle entries on the latest entry's device that exceed the count or the
 * memory budget. The latest entry itself stays however large it is, or a large fit would be
 * uploaded for every request. */
static void mark_excess(predictor_cache *cache) {
    const cache_entry *latest = cache->latest;
    size_t bytes = latest->bytes;
    int count = 1;
    for (cache_entry *e = latest->next; e; e = e->next) {
        if (e->device != latest->device || e->borrowed)
            continue;
        bytes += e->bytes;
        e->evicted |= ++count > MAX_CACHED_PER_DEVICE || bytes > latest->device_budget;
    }
}

/* Unlinks the idle entries that are marked for eviction. It unlocks before closing them, since that
 * calls their devices. */
static void close_evicted_and_unlock(predictor_cache *cache) {
    cache_entry *dropped = NULL;
    for (cache_entry **link = &cache->latest; *link;) {
        cache_entry *e = *link;
        if (e->borrowed || !e->evicted) {
            link = &e->next;
            continue;
        }
        *link = e->next;
        e->next = dropped;
        dropped = e;
    }
    pthread_mutex_unlock(&cache->lock);
    close_entries(cache, dropped);
}

/* ---- Borrowing ---- */

void predictor_cache_forget(predictor_cache *cache, const char *id) {
    pthread_mutex_lock(&cache->lock);
    for (cache_entry *e = cache->latest; e; e = e->next)
        e->evicted |= !id || strcmp(e->fit.text, id) == 0;
    close_evicted_and_unlock(cache);
}

/* Shares the draws of another predictor of the same fit if there is one, and otherwise uploads
 * them. If the device is full, it empties the cache and tries once more. */
static bnnd_status fill_entry(predictor_cache *cache, const open_fit *fit, cache_entry *added,
                              bnnd_error *err) {
    fit_predictor *predictor = &added->predictor;
    memory_claim *own = memory_enter(NULL); /* a stream's scratch is megabytes, mostly untouched */
    const bnnd_status opened =
        bnnd_stream_open(added->device, BNND_STREAM_URGENT, &predictor->stream, err);
    memory_enter(own);
    TRY(opened);

    pthread_mutex_lock(&cache->lock);
    const cache_entry *sibling =
        fit->groups ? NULL : find(cache, added->fit.text, added->device, false);
    const bnnd_status shared =
        sibling ? bnnd_predictor_share(sibling->predictor.predictor, predictor->stream,
                                       &predictor->predictor, err)
                : BNND_OK;
    pthread_mutex_unlock(&cache->lock);
    if (sibling)
        return shared;

    const bnnd_status status = fit_predictor_fill(fit, predictor, err);
    if (status != BNND_DEVICE_FULL)
        return status;
    predictor_cache_forget(cache, NULL);
    return fit_predictor_fill(fit, predictor, err);
}

bnnd_status predictor_acquire(predictor_cache *cache, const char *id, const open_fit *fit,
                              bnnd_device *device, fit_predictor **out, bnnd_error *err) {
    pthread_mutex_lock(&cache->lock);
    cache_entry *found = find(cache, id, device, true);
    if (found)
        found->borrowed = true;
    pthread_mutex_unlock(&cache->lock);
    *out = (fit_predictor *)found;
    if (found)
        return BNND_OK;

    cache_entry *added = calloc(1, sizeof *added);
    if (!added)
        return FAIL_MEMORY(err);

    *added = (cache_entry){
        .device = device, .device_budget = draw_cache_budget(device), .borrowed = true};
    snprintf(added->fit.text, sizeof added->fit.text, "%s", id);

    const bnnd_status status = fill_entry(cache, fit, added, err);
    if (status != BNND_OK) {
        close_entries(cache, added);
        return status;
    }

    pthread_mutex_lock(&cache->lock);
    move_to_front(cache, added);
    pthread_mutex_unlock(&cache->lock);

    *out = &added->predictor;
    return BNND_OK;
}

void predictor_release(predictor_cache *cache, fit_predictor *predictor, bnnd_status last) {
    if (!predictor)
        return;

    /* Predictors that share draws each count them, so this errs on the safe side. */
    cache_entry *back = (cache_entry *)predictor;
    const bool is_on_host = !bnnd_device_describe(back->device).is_gpu;
    const int64_t host_bytes = is_on_host ? (int64_t)fit_predictor_bytes(predictor) : 0;
    memory_hand_over(&cache->memory, host_bytes - back->host_bytes);
    back->host_bytes = host_bytes;

    pthread_mutex_lock(&cache->lock);
    back->bytes = fit_predictor_bytes(predictor);
    back->borrowed = false;
    back->evicted |=
        last == BNND_DEVICE_FULL || last == BNND_DEVICE_FAILED || last == BNND_DEVICE_LOST;
    move_to_front(cache, back);

    if (!back->evicted)
        mark_excess(cache);
    close_evicted_and_unlock(cache);
}
