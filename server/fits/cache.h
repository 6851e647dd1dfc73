/* Keeps the fits that were used last open, so that a prediction reads and checks no file.
 * Thread-safe. A fit stays open while anyone holds it, even if it is evicted or deleted. */
#ifndef BNND_SERVER_FITS_CACHE_H
#define BNND_SERVER_FITS_CACHE_H

#include "server/base/memory.h"
#include "server/fits/fit.h"

typedef struct fit_cache fit_cache;

bnnd_status fit_cache_open(memory_budget *budget, fit_cache **out, bnnd_error *err);
void fit_cache_close(fit_cache *cache); /* once every fit is released */

/* Finds the fit at `path`, or opens it. Each success needs one release. */
bnnd_status fit_cache_acquire(fit_cache *cache, const char *path, const open_fit **out,
                              bnnd_error *err);
/* Returns whether the fit was deleted while it was held. NULL is fine. */
bool fit_cache_release(fit_cache *cache, const open_fit *held);

/* For a fit that is deleted: its disk space is freed when its last holder releases it. */
void fit_cache_forget(fit_cache *cache, const char *path);
/* Closes every fit that nobody holds. */
void fit_cache_empty(fit_cache *cache);

#endif
