/* A list of open fits, the most recently used first. A file is opened and checked outside the lock,
 * so a large one delays no other thread. A file that has changed on disk is opened again, because
 * its old mapping would show unchecked bytes, or fault if the file has been truncated. */
#include "server/fits/cache.h"

#include "bnnd/util.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The draws are memory-mapped, so the system can page them out. What takes memory is the
 * descriptions and encodings, which the cache keeps within a share of the budget. */
enum { MAX_IDLE_FITS = 64, BUDGET_SHARE = 8, MAX_IDLE_BYTES = 256 << 20 };

typedef struct cached_fit {
    struct cached_fit *next;
    open_fit *fit;
    file_path path;
    struct stat file_stat; /* taken just before the file was opened */
    int64_t bytes;
    int holders;
    bool stale;
} cached_fit;

struct fit_cache {
    pthread_mutex_t lock;
    cached_fit *first;
    memory_claim memory;
};

bnnd_status fit_cache_open(memory_budget *budget, fit_cache **out, bnnd_error *err) {
    *out = calloc(1, sizeof **out);
    if (!*out)
        return FAIL_MEMORY(err);
    pthread_mutex_init(&(*out)->lock, NULL);
    (*out)->memory = (memory_claim){.budget = budget, .use = MEMORY_CACHES};
    return BNND_OK;
}

static void close_entry(fit_cache *cache, cached_fit *entry) {
    memory_claim *own = memory_enter(NULL);
    fit_close(entry->fit);
    memory_enter(own);
    memory_add(&cache->memory, -entry->bytes);
    free(entry);
}

/* Closes the fits that nobody holds, except the `max_idle` most recent ones that are not stale and
 * fit in the cache's share. The most recent stays however large it is, or a large fit would be read
 * for every request. */
static void evict(fit_cache *cache, int max_idle) {
    int64_t room = MIN(cache->memory.budget->shared / BUDGET_SHARE, MAX_IDLE_BYTES);
    for (cached_fit **link = &cache->first; *link;) {
        cached_fit *entry = *link;
        const bool fits = entry->bytes <= room || entry == cache->first;
        if (entry->holders > 0 || (!entry->stale && fits && max_idle-- > 0)) {
            room -= entry == cache->first ? 0 : entry->bytes;
            link = &entry->next;
            continue;
        }
        *link = entry->next;
        close_entry(cache, entry);
    }
}

void fit_cache_empty(fit_cache *cache) {
    pthread_mutex_lock(&cache->lock);
    evict(cache, 0);
    pthread_mutex_unlock(&cache->lock);
}

void fit_cache_close(fit_cache *cache) {
    if (!cache)
        return;
    evict(cache, 0);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

static bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

/* Holds the fit at `path` and moves it to the front. Returns NULL if it is not open, or if its file
 * no longer matches `now`. */
static const open_fit *hold(fit_cache *cache, const char *path, const struct stat *now) {
    for (cached_fit **link = &cache->first; *link; link = &(*link)->next) {
        cached_fit *entry = *link;
        if (entry->stale || strcmp(entry->path.text, path) != 0)
            continue;
        entry->stale = !is_same_file(&entry->file_stat, now);
        if (entry->stale)
            continue;
        *link = entry->next;
        entry->next = cache->first;
        cache->first = entry;
        entry->holders++;
        return entry->fit;
    }

    return NULL;
}

bnnd_status fit_cache_acquire(fit_cache *cache, const char *path, const open_fit **out,
                              bnnd_error *err) {
    struct stat now;
    *out = NULL;
    if (stat(path, &now) != 0)
        return file_failure("read", path, err);

    pthread_mutex_lock(&cache->lock);
    *out = hold(cache, path, &now);
    pthread_mutex_unlock(&cache->lock);
    if (*out)
        return BNND_OK;

    cached_fit *entry = calloc(1, sizeof *entry);
    const int64_t before = memory_allocated();
    const bnnd_status status = entry ? fit_open(path, &entry->fit, err) : FAIL_MEMORY(err);
    if (status != BNND_OK) {
        free(entry);
        return status;
    }
    snprintf(entry->path.text, sizeof entry->path.text, "%s", path);
    entry->file_stat = now;
    entry->bytes = memory_allocated() - before;
    memory_hand_over(&cache->memory, entry->bytes);

    /* Meanwhile, another thread may have opened it too, or deleted it. */
    pthread_mutex_lock(&cache->lock);
    const open_fit *existing = hold(cache, path, &now);
    entry->holders = existing ? 0 : 1;
    entry->stale = existing || access(path, F_OK) != 0;
    entry->next = cache->first;
    cache->first = entry;
    *out = existing ? existing : entry->fit;
    evict(cache, MAX_IDLE_FITS);
    pthread_mutex_unlock(&cache->lock);
    return BNND_OK;
}

bool fit_cache_release(fit_cache *cache, const open_fit *held) {
    if (!held)
        return false;

    pthread_mutex_lock(&cache->lock);
    cached_fit *entry = cache->first;
    while (entry->fit != held)
        entry = entry->next;

    entry->holders--;
    const bool stale = entry->stale;
    evict(cache, MAX_IDLE_FITS);
    pthread_mutex_unlock(&cache->lock);
    return stale;
}

void fit_cache_forget(fit_cache *cache, const char *path) {
    pthread_mutex_lock(&cache->lock);
    for (cached_fit *entry = cache->first; entry; entry = entry->next)
        if (strcmp(entry->path.text, path) == 0)
            entry->stale = true;
    evict(cache, MAX_IDLE_FITS);
    pthread_mutex_unlock(&cache->lock);
}
