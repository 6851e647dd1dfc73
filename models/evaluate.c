/* One gradient for each slot, from and to the host, by the launches that the samplers use. */
#include "bnnd/density.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const bnnd_density_view *view;
    size_t slots;
    float *vectors; /* [slot][stride] */
    bnnd_point *points;
} staging;

static bnnd_status evaluate(bnnd_stream *stream, const staging *s, const float *positions,
                            double *log_densities, float *gradients, bnnd_error *err) {
    const bnnd_density_view *view = s->view;
    const size_t bytes = sizeof(float) * view->dimension,
                 all = sizeof(float) * view->stride * s->slots;
    for (size_t i = 0; i < s->slots; i++)
        memcpy(s->vectors + i * view->stride, positions + i * view->dimension, bytes);
    TRY(bnnd_upload(stream, view->position, 0, s->vectors, all, err));
    TRY(bnnd_launch_once(stream, view->launches, view->launch_count, (int)s->slots, err));
    TRY(bnnd_download(stream, s->vectors, view->gradient, 0, all, err));
    TRY(bnnd_download(stream, s->points, view->points, 0, sizeof(bnnd_point) * s->slots, err));
    for (size_t i = 0; i < s->slots; i++) {
        memcpy(gradients + i * view->dimension, s->vectors + i * view->stride, bytes);
        log_densities[i] = s->points[i].log_density;
    }
    return BNND_OK;
}

bnnd_status bnnd_density_evaluate(bnnd_stream *stream, const bnnd_density_spec *spec,
                                  const float *positions, double *log_densities, float *gradients,
                                  bnnd_error *err) {
    bnnd_density *density;
    TRY(bnnd_density_open(stream, spec, &density, err));
    staging s = {.view = bnnd_density_see(density), .slots = (size_t)spec->slot_count};
    s.vectors = calloc(s.slots * s.view->stride, sizeof(float));
    s.points = calloc(s.slots, sizeof(bnnd_point));
    const bnnd_status status = s.vectors && s.points
                                   ? evaluate(stream, &s, positions, log_densities, gradients, err)
                                   : FAIL_MEMORY(err);
    free(s.vectors);
    free(s.points);
    bnnd_density_close(density);
    return status;
}
