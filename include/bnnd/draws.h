/* A view of posterior draws. It owns nothing, so the records may be a mapped file. */
#ifndef BNND_DRAWS_H
#define BNND_DRAWS_H

#include "bnnd/record.h"

#include <stddef.h>

typedef struct {
    int chains, draws; /* `draws` in each chain */
    int dimension;
    const void *records; /* [chain][draw] */
} bnnd_draws;

static inline size_t bnnd_record_bytes(int dimension) {
    return sizeof(bnnd_record) + sizeof(float) * (size_t)(dimension + dimension % 2);
}

static inline const bnnd_record *bnnd_draws_at(const bnnd_draws *draws, int chain, int draw) {
    const size_t index = (size_t)chain * (size_t)draws->draws + (size_t)draw;
    return (const bnnd_record *)((const char *)draws->records +
                                 index * bnnd_record_bytes(draws->dimension));
}

/* The parameters as users see them: `sigma` is itself. */
static inline const float *bnnd_record_values(const bnnd_record *record) {
    return (const float *)(record + 1);
}

#endif
