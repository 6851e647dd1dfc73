/* Makes a posterior's draws pass through fitted rows that show no noise. */
#ifndef BNND_INFER_DECIDE_INTERPOLATION_H
#define BNND_INFER_DECIDE_INTERPOLATION_H

#include "bnnd/decide.h"

/* Each observed row is a rank-one update of any row's outcomes over the draws: it adds their dot
 * product with its direction, times its correction. Zeroed, it changes nothing. */
typedef struct {
    int rows, draws;
    double *directions, *corrections; /* [row][draw] */
} interpolation;

/* It concerns the surface's one outcome. It stays empty unless the `fitted` rows are few, and their
 * targets look exact. Close it even on failure. */
bnnd_status interpolation_open(const bnnd_surface *surface, const bnnd_rows *fitted,
                               interpolation *out, bnnd_error *err);
void interpolation_close(interpolation *p);

/* Updates one row's `outcomes` [draw]. */
void interpolate(const interpolation *p, double *outcomes);

#endif
