/* Arithmetic on the host's vectors of doubles. */
#ifndef BNND_INFER_STATISTICS_VECTORS_H
#define BNND_INFER_STATISTICS_VECTORS_H

#include <stddef.h>

static inline double dot(const double *a, const double *b, size_t count) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static inline void add_scaled(double *to, double scale, const double *from, size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        to[i] += scale * from[i];
}

static inline double mean_of(const double *values, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += values[i];
    return sum / count;
}

#endif
