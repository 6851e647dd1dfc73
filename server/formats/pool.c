/* A pool is a list of allocations, each of which may also hold a reference to a JSON value. */
#include "server/formats/pool.h"

#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct pool_block {
    struct pool_block *older;
    json_t *kept;
    max_align_t bytes[];
};

void *pool_alloc(memory_pool *pool, size_t bytes) {
    if (bytes > SIZE_MAX - sizeof(struct pool_block)) return NULL;
    struct pool_block *block = calloc(1, sizeof *block + bytes);
    if (!block) return NULL;
    block->older = pool->newest;
    pool->newest = block;
    return block->bytes;
}

char *pool_string(memory_pool *pool, const char *string) {
    const size_t size = strlen(string) + 1;
    char *copy = pool_alloc(pool, size);
    return copy ? memcpy(copy, string, size) : NULL;
}

json_t *pool_keep(memory_pool *pool, json_t *value) {
    if (!value || !pool_alloc(pool, 0)) {
        json_decref(value);
        return NULL;
    }
    return pool->newest->kept = value;
}

void pool_free(memory_pool *pool) {
    while (pool->newest) {
        struct pool_block *block = pool->newest;
        pool->newest = block->older;
        json_decref(block->kept);
        free(block);
    }
}
