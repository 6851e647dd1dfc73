/* How a sweep's members stand: the items of its result. It adds each member's fit to the store as
 * soon as there is one, under an id chosen at the start, so that no restart adds one twice, or
 * brings back one that was deleted. */
#ifndef BNND_SERVER_JOBS_STANDINGS_H
#define BNND_SERVER_JOBS_STANDINGS_H

#include "server/jobs/roster.h"

typedef struct {
    const sweep_roster *roster;
    json_t *items; /* [member]; its `state` is null while it follows the job's */
    int succeeded, failed;

    resource_store *store;
    file_path home;
    resource_id job, *ids; /* [member] */
    bool is_stale;         /* the items have changed since they were written */
    double write_due;      /* 0 until they have been */
} sweep_standings;

/* `out` is freed whether or not this succeeds. */
bnnd_status standings_make(const sweep_roster *roster, sweep_standings *out, bnnd_error *err);
void standings_free(sweep_standings *standings);

/* `error` is borrowed. */
bnnd_status standings_fail(sweep_standings *standings, int member, json_t *error, bnnd_error *err);

/* Readies it for what follows. `home` is the job's folder. */
bnnd_status standings_open(sweep_standings *standings, resource_store *store, resource_id job,
                           file_path home, bnnd_error *err);

/* A member's fit, as its batch left it. */
typedef struct {
    int member;
    file_path path;
    bool partial;
} member_file;

/* Adds the fits to the store. The files stay. */
bnnd_status standings_add(sweep_standings *standings, const member_file *files, int count,
                          int threads, bnnd_error *err);

bnnd_status standings_write(sweep_standings *standings, bnnd_error *err);
/* Writes what has changed since: at once, or only if that was not done lately. Before the first
 * write it does nothing, as the file of an earlier run may list more. */
bnnd_status standings_refresh(sweep_standings *standings, bool at_once, bnnd_error *err);
/* The items, as last written in a job's folder. */
bnnd_status standings_read(const char *home, json_t **out, bnnd_error *err);

#endif
