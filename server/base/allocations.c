/* Counts each allocation against the thread's claim on the memory budget (memory.h).
 *
 * The linker's option --wrap=malloc sends bnnd's own calls of malloc to __wrap_malloc, and calls
 * the C library's __real_malloc. The Makefile lists the functions. Other libraries are not
 * affected. */
#include "server/base/memory.h"

#include "bnnd/util.h"

#include <errno.h>
#include <malloc.h>
#include <string.h>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
void *__real_aligned_alloc(size_t alignment, size_t size);
int __real_posix_memalign(void **out, size_t alignment, size_t size);
void __real_free(void *block);

/* What a block takes of the heap, with the word in which glibc keeps its size. */
static int64_t weight_of(void *block) {
    return block ? (int64_t)(malloc_usable_size(block) + sizeof(size_t)) : 0;
}

/* A size that no machine has becomes one that can still be added to others. */
static int64_t bytes_of(size_t count, size_t size) {
    size_t product;
    const size_t most = (size_t)1 << 56;
    return (int64_t)(__builtin_mul_overflow(count, size, &product) ? most : MIN(product, most));
}

static bool take(int64_t bytes) {
    if (memory_take(bytes))
        return true;
    errno = ENOMEM;
    return false;
}

/* Corrects the count from what was `taken` to what the block weighs. */
static void *counted(void *block, int64_t taken) {
    memory_give_back(taken - weight_of(block));
    return block;
}

void *__wrap_malloc(size_t size) {
    const int64_t bytes = bytes_of(1, size);
    return take(bytes) ? counted(__real_malloc(size), bytes) : NULL;
}

void *__wrap_calloc(size_t count, size_t size) {
    const int64_t bytes = bytes_of(count, size);
    return take(bytes) ? counted(__real_calloc(count, size), bytes) : NULL;
}

void *__wrap_aligned_alloc(size_t alignment, size_t size) {
    const int64_t bytes = bytes_of(1, size);
    return take(bytes) ? counted(__real_aligned_alloc(alignment, size), bytes) : NULL;
}

int __wrap_posix_memalign(void **out, size_t alignment, size_t size) {
    const int64_t bytes = bytes_of(1, size);
    if (!take(bytes))
        return ENOMEM;
    const int cause = __real_posix_memalign(out, alignment, size);
    counted(cause ? NULL : *out, bytes);
    return cause;
}

void *__wrap_realloc(void *block, size_t size) {
    const int64_t before = weight_of(block), more = MAX(bytes_of(1, size) - before, 0);
    if (more > 0 && !take(more))
        return NULL;
    void *moved = __real_realloc(block, size);
    return counted(moved, moved || size == 0 ? before + more : more);
}

void *__wrap_reallocarray(void *block, size_t count, size_t size) {
    return __wrap_realloc(block, (size_t)bytes_of(count, size));
}

char *__wrap_strndup(const char *string, size_t most) {
    const size_t length = strnlen(string, most);
    char *copy = __wrap_malloc(length + 1);
    if (copy)
        *(char *)mempcpy(copy, string, length) = '\0';
    return copy;
}

char *__wrap_strdup(const char *string) {
    return __wrap_strndup(string, strlen(string));
}

void __wrap_free(void *block) {
    memory_give_back(weight_of(block));
    __real_free(block);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
