/* Records how a job ended. Its fit, the fit's name and its own last state appear all at once. */
#ifndef BNND_SERVER_JOBS_ENDING_H
#define BNND_SERVER_JOBS_ENDING_H

#include "server/jobs/job.h"

typedef enum { JOB_SUCCEEDED, JOB_CANCELLED, JOB_FAILED } final_state;

typedef struct {
    final_state state;
    bnnd_error failure; /* turns a success into JOB_FAILED; a cancelled job only loses its fit */
    made_fit fit;
} job_ending;

/* Takes over the description, and leaves in `ending` what was recorded. While the store cannot be
 * written it keeps trying, until the daemon stops. */
void job_end(live_job *job, job_ending *ending);

#endif
