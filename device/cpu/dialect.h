/* The kernel dialect for gcc and clang. A block is one thread. See device/dialect.h. */
#ifndef BNND_DEVICE_CPU_DIALECT_H
#define BNND_DEVICE_CPU_DIALECT_H

#include "bnnd/kernel.h"

/* Philox needs no intrinsics, whose header takes longer to compile than most kernels do. */
#define R123_USE_SSE 0
#include <Random123/philox.h>
#include <math.h>
#include <string.h>

/* Each kernel is compiled once for each SIMD path, whose name ends its symbol. */
#ifndef BNND_SIMD_NAME
#define BNND_SIMD_NAME baseline
#endif

#define DEVICE static inline __attribute__((always_inline, unused))
#define GLOBAL
#define LOCAL
#define THREAD 0
#define THREADS 1
#define BARRIER() ((void)0)
#define SLOT (block.slot)
#define PART (block.part)
#define ARGUMENT (block.argument)
#define SHARED ((float *)block.shared)
#define TEAM ((double *)NULL)

#define PRAGMA(...) _Pragma(#__VA_ARGS__)
#define UNROLL PRAGMA(GCC unroll 16)
// NOLINTBEGIN(bugprone-macro-parentheses): `i` is a name being declared
#define FOR_EACH(i, n) PRAGMA(omp simd) for (int i = 0; i < (n); i++)
#define FOR_EACH_SUM(i, n, ...) \
    PRAGMA(omp simd reduction(+ : __VA_ARGS__)) for (int i = 0; i < (n); i++)
// NOLINTEND(bugprone-macro-parentheses)

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define ARITY_(a, b, c, d, e, f, g, h, i, j, n, ...) n
#define ARITY(...) ARITY_(__VA_ARGS__, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define BUFFERS_1 buffers[0]
#define BUFFERS_2 BUFFERS_1, buffers[1]
#define BUFFERS_3 BUFFERS_2, buffers[2]
#define BUFFERS_4 BUFFERS_3, buffers[3]
#define BUFFERS_5 BUFFERS_4, buffers[4]
#define BUFFERS_6 BUFFERS_5, buffers[5]
#define BUFFERS_7 BUFFERS_6, buffers[6]
#define BUFFERS_8 BUFFERS_7, buffers[7]
#define BUFFERS_9 BUFFERS_8, buffers[8]
#define BUFFERS_10 BUFFERS_9, buffers[9]

#define KERNEL(name, ...) \
    static void name##_body(bnnd_block block, __VA_ARGS__); \
    static void name##_entry(bnnd_block block, void *const *buffers) { \
        name##_body(block, JOIN(BUFFERS_, ARITY(__VA_ARGS__))); \
    } \
    const bnnd_cpu_kernel JOIN(bnnd_cpu_##name##_, BNND_SIMD_NAME) = {name##_entry, \
                                                                      ARITY(__VA_ARGS__)}; \
    static void name##_body(bnnd_block block __attribute__((unused)), __VA_ARGS__)

typedef struct __attribute__((aligned(16), may_alias)) {
    float x, y, z, w;
} float_quad;

DEVICE double block_sum(const double *team, double value) {
    (void)team;
    return value;
}

DEVICE float float_from_bits(int bits) {
    const union {
        int bits;
        float value;
    } both = {.bits = bits};
    return both.value;
}

DEVICE int bits_from_float(float value) {
    const union {
        float value;
        int bits;
    } both = {.value = value};
    return both.bits;
}

#endif
