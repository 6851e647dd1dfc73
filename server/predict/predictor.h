/* A predictor holds a fit's draws on a device, with a stream of its own. For a fit of groups, each
 * member's draws are uploaded when rows first need them, and evicted to stay within a budget. */
#ifndef BNND_SERVER_PREDICT_PREDICTOR_H
#define BNND_SERVER_PREDICT_PREDICTOR_H

#include "bnnd/predict.h"
#include "server/base/memory.h"
#include "server/fits/fit.h"

typedef struct {
    bnnd_stream *stream;
    bnnd_predictor *predictor; /* NULL for a fit of groups */
    bnnd_predictor **members;  /* [member]; NULL where it is not on the device */
    int member_count;
    int latest;          /* the member last returned; only its memory can have grown */
    size_t others_bytes; /* the device memory of all the other members */
} fit_predictor;

/* The caller first zeroes `out` and sets its stream. It must be closed even if this fails. */
bnnd_status fit_predictor_fill(const open_fit *fit, fit_predictor *out, bnnd_error *err);
void fit_predictor_close(fit_predictor *predictor); /* with its stream; a zeroed one is fine */

/* Gives one member's predictor, which is valid until the next call. */
bnnd_status fit_predictor_member(fit_predictor *predictor, const open_fit *fit, int member,
                                 bnnd_predictor **out, bnnd_error *err);

/* An estimate of the most device memory that a predictor of this fit would take. */
size_t fit_predictor_need(bnnd_device *device, const open_fit *fit);

/* ---- The cache ----
 *
 * It keeps the most recently used predictors on their devices, within a memory budget, and is
 * thread-safe. Each predictor has a high-priority stream of its own, so a prediction waits neither
 * for a fit nor for another prediction. Predictors of one fit on one device share its draws. */

typedef struct predictor_cache predictor_cache;

bnnd_status predictor_cache_open(memory_budget *budget, predictor_cache **out, bnnd_error *err);
void predictor_cache_close(predictor_cache *cache); /* once none is borrowed; NULL is fine */

/* `id` is the fit's. The predictor is the caller's alone, and outlasts the fit's deletion. */
bnnd_status predictor_acquire(predictor_cache *cache, const char *id, const open_fit *fit,
                              bnnd_device *device, fit_predictor **out, bnnd_error *err);
/* Returns a borrowed predictor, or does nothing for NULL. `last` is the status of its last use: a
 * predictor whose device failed is closed and not cached. */
void predictor_release(predictor_cache *cache, fit_predictor *predictor, bnnd_status last);

/* Evicts the predictors of one fit, or of every fit if `id` is NULL. A borrowed one is closed when
 * it is given back. */
void predictor_cache_forget(predictor_cache *cache, const char *id);

#endif
