/* Does independent pieces of a job's work side by side, on threads that last for the call. */
#ifndef BNND_SERVER_JOBS_CREW_H
#define BNND_SERVER_JOBS_CREW_H

#include "bnnd/error.h"

typedef struct {
    bnnd_status (*work)(void *context, int index, bnnd_error *err);
    void *context;
    int next, end; /* the pieces still to do */
    int threads;   /* at most, the caller's among them; 0 for one to each piece */
    double until;  /* by bnnd_seconds: no thread starts a further piece after it. 0 for never. */
} crew_order;

/* Takes the pieces in order and moves `next` past them. A failure keeps the rest from starting. */
bnnd_status crew_run(crew_order *order, bnnd_error *err);

#endif
