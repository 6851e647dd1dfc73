/* Reads the `bounds` of a suggestion. */
#ifndef BNND_SERVER_DECIDE_BOUNDS_H
#define BNND_SERVER_DECIDE_BOUNDS_H

#include "server/decide/decision.h"

/* Sets `out` [feature]. A feature that the bounds leave out keeps to the values of the fitted rows,
 * of which `tried` has those that are known. */
bnnd_status bounds_read(decision *d, const bnnd_rows *tried, bnnd_domain *out, bnnd_error *err);

#endif
