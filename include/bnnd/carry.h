/* Carries a fit's chains over to a fit of more rows, whose encoding was learned anew and may have
 * new levels, new ramps or a wider network. */
#ifndef BNND_CARRY_H
#define BNND_CARRY_H

#include "bnnd/encoding.h"

/* Gives `later` the centres and scales of `earlier`, so that a weight keeps its meaning. If they no
 * longer suit the rows, or the targets have changed their kind or classes, it changes nothing and
 * returns why; otherwise NULL. Both must have the same features, in the same order. */
const char *bnnd_carry_scales(const bnnd_encoding *earlier, bnnd_encoding *later);

typedef struct {
    const bnnd_encoding *encoding;
    const bnnd_network *network;
} bnnd_encoded_network;

/* Whether the later network can compute what the earlier one does. */
bool bnnd_can_carry(const bnnd_network *earlier, const bnnd_network *later);

/* Sets the later network's parameters `to`, so that it predicts nearly as the earlier one does with
 * `from`. New inputs, units and levels get small weights that depend on `seed`. */
bnnd_status bnnd_carry_parameters(bnnd_encoded_network earlier, const float *from,
                                  bnnd_encoded_network later, uint64_t seed, float *to,
                                  bnnd_error *err);

#endif
