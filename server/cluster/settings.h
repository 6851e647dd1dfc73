/* How the daemon uses a Slurm cluster. All of it comes from whoever starts the daemon. */
#ifndef BNND_SERVER_CLUSTER_SETTINGS_H
#define BNND_SERVER_CLUSTER_SETTINGS_H

#include "server/formats/fields.h"
#include "server/store/files.h"

/* Strings are NULL where they are not given. */
typedef struct {
    const char *spool; /* without it there is no cluster */
    const char *program, *partition, *gpus, *time, *memory;
    int cpus, array_size, retries;
} cluster_settings;

#define DEFAULT_CLUSTER_SETTINGS ((cluster_settings){.cpus = 1, .array_size = 1000, .retries = 10})

extern const field_table cluster_flags; /* over cluster_settings */

/* Makes the spool, and puts whole paths, from `pool`, in place of it and the program. */
bnnd_status cluster_settings_complete(cluster_settings *settings, memory_pool *pool,
                                      bnnd_error *err);

/* A job's folder in the spool. It is empty where there is no cluster. */
file_path spool_of_job(const cluster_settings *settings, const char *id);

#endif
