/* Random points within the features' domains. A point is a value for each feature. */
#ifndef BNND_INFER_DECIDE_DOMAIN_H
#define BNND_INFER_DECIDE_DOMAIN_H

#include "bnnd/decide.h"

typedef struct {
    const bnnd_domain *domains; /* [feature], or NULL where any value is allowed */
    int features;
    uint64_t random; /* the generator's state */
} search_space;

bool space_contains(const search_space *space, const double *point);

/* Whether two points differ at most by `resolution` times the range of any continuous feature. */
bool space_is_same(const search_space *space, const double *a, const double *b, double resolution);

void space_draw_anywhere(search_space *space, double *out);

/* Moves some features of a point by about `radius` times their ranges. The point itself may lie
 * outside the space. */
void space_draw_near(search_space *space, const double *point, double radius, double *out);

#endif
