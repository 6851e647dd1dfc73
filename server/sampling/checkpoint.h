/* The checkpoint from which a fit or a sweep resumes after a crash, a restart or a cancel.
 *
 * Each task keeps one, as the file `checkpoint` in its folder. It holds the sampler's state of
 * every slot, and the length of the draw log (draw_log.h) at that moment. To resume,
 * resume_from_checkpoint in chains.c loads the states and truncates the log to that length. */
#ifndef BNND_SERVER_SAMPLING_CHECKPOINT_H
#define BNND_SERVER_SAMPLING_CHECKPOINT_H

#include "server/base/memory.h"
#include "server/base/progress.h"
#include "server/sampling/draw_log.h"

#include <pthread.h>

/* How far a task's chains have come, and what they have cost, summed over all restarts. */
typedef struct {
    int stage;
    bool stage_done;
    double fraction; /* of the stage */
    compute_cost cost;
    uint64_t evaluations;
} chain_progress;

/* The part of a checkpoint that precedes the states. It is written to disk as it is. */
typedef struct {
    uint32_t identity; /* a checksum of the schedule, the slots and their rows */
    chain_progress progress;
    log_position log_end;
    bnnd_device_info device; /* the one that last ran the task */
    bnnd_notes notes;
} checkpoint;

/* Fills both `out` and `states`, or neither. Returns BNND_NOT_FOUND if there is no file. Returns
 * BNND_DAMAGED, with the reason as its message, if the file is corrupt, comes from another version,
 * or has a different `identity`. */
bnnd_status checkpoint_read(const char *path, uint32_t identity, checkpoint *out, void *states,
                            size_t state_bytes, bnnd_error *err);

/* Writes one checkpoint at a time on a background thread, so that sampling never waits for the
 * disk. A zeroed writer is idle. */
typedef struct {
    bool busy; /* its thread has started and has not been joined */
    _Atomic bool ended, abandoned;
    pthread_t thread;
    const draw_log *log;
    file_path path;
    void *bytes;
    size_t size;
    memory_claim *memory; /* under which `bytes` were allocated */
    bnnd_error outcome;
} checkpoint_writer;

/* Copies `head` and `states`, and starts a thread that syncs the draw log and then replaces the
 * checkpoint. The writer must be idle. `log` must have been flushed, and must stay open until the
 * writer is idle again. */
bnnd_status checkpoint_begin(checkpoint_writer *writer, file_path path, const draw_log *log,
                             const checkpoint *head, const void *states, size_t state_bytes,
                             bnnd_error *err);

/* Waits until the writer is idle, and returns the status of its write. */
bnnd_status checkpoint_await(checkpoint_writer *writer, bnnd_error *err);

/* Stops the writer as soon as possible, which may leave the previous checkpoint in place. */
void checkpoint_abandon(checkpoint_writer *writer);

#endif
