/* Memory that is freed all at once: what a request's fields point to. A zeroed pool is empty. */
#ifndef BNND_SERVER_POOL_H
#define BNND_SERVER_POOL_H

#include <jansson.h>

typedef struct {
    struct pool_block *newest;
} memory_pool;

/* Zeroed. Each of these returns NULL when memory runs out. */
void *pool_alloc(memory_pool *pool, size_t bytes);
char *pool_string(memory_pool *pool, const char *string);
/* Takes over the reference to `value`, which may be NULL, and returns it. */
json_t *pool_keep(memory_pool *pool, json_t *value);

void pool_free(memory_pool *pool);

#endif
