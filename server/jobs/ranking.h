/* Ranks a sweep's variants by the log density that they gave to the rows held out. */
#ifndef BNND_SERVER_JOBS_RANKING_H
#define BNND_SERVER_JOBS_RANKING_H

#include "server/jobs/standings.h"

/* Sets `rank`, `difference` and `difference_se` of each that was scored on the same targets
 * as the first, and on most of its rows, and warns of any other. */
bnnd_status rank_variants(sweep_standings *standings, const member_file *files, int count,
                          bnnd_notes *warnings, bnnd_error *err);

#endif
