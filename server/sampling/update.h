/* The parts of a problem that are particular to `add`: a fit of an earlier fit's rows and new ones.
 *
 * Its encoding and its automatic choices are made anew from all the rows, as a fresh fit's would
 * be. Its chains then start from the earlier fit's if they can. */
#ifndef BNND_SERVER_SAMPLING_UPDATE_H
#define BNND_SERVER_SAMPLING_UPDATE_H

#include "server/fits/fit.h"

/* The model as its user asked for it, with "auto" wherever bnnd chose. */
bnnd_status update_model(const open_fit *earlier, bnnd_model *out, bnnd_error *err);

/* Sets the roles that name columns to the earlier fit's, and any others that are unset. They borrow
 * from that fit and from the arena. */
bnnd_status update_roles(const open_fit *earlier, memory_arena *arena, bnnd_roles *roles,
                         bnnd_error *err);

/* The earlier chains go on if both of these hold, and otherwise the first that does not warns why.
 * The first gives `encoding` their scales; `rows` counts those of the table. */
bool update_keeps_scales(const open_fit *earlier, int64_t rows, bnnd_encoding *encoding,
                         bnnd_notes *warnings);
bool update_keeps_network(const open_fit *earlier, const bnnd_network *network,
                          bnnd_notes *warnings);

#endif
