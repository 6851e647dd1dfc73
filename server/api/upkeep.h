/* What the daemon does by itself, each second: it deletes what has outlived the retention time,
 * and resumes the jobs that ran out of space once there is more. */
#ifndef BNND_SERVER_UPKEEP_H
#define BNND_SERVER_UPKEEP_H

#include "server/http/http.h"

typedef struct upkeep_thread upkeep_thread;

bnnd_status upkeep_start(api_server *server, upkeep_thread **out, bnnd_error *err);
/* False if it is in the middle of something long, and so still uses the server. NULL is fine. */
bool upkeep_stop(upkeep_thread *upkeep);

#endif
