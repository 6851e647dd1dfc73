/* A task runs some slots a stage at a time, in one locked folder, and never opens the database.
 *
 * It is safe to run again: whenever it was stopped, it continues from its last checkpoint and
 * yields the same records, bit for bit. It knows nothing of fits, so its slots may be of one or of
 * many. Whoever owns them looks across the states when a stage is done, and then moves it on to
 * the next. A task belongs to one thread at a time. */
#ifndef BNND_SERVER_JOBS_TASK_H
#define BNND_SERVER_JOBS_TASK_H

#include "bnnd/run.h"
#include "server/jobs/checkpoint.h"

/* All that it points to must outlive the task. */
typedef struct {
    file_path folder;
    const bnnd_plan *plan;
    const bnnd_device_prior *prior;
    const bnnd_slot *slots;
    int slot_count;
    uint32_t context;        /* a checksum of whatever else shapes the draws, such as the prior */
    bool checkpoint_early;   /* after the first slice, and then ever less often */
    const _Atomic int *stop; /* a stop_reason, or NULL; see bnnd_run_spec */
} task_spec;

typedef struct job_task job_task;

/* The most device memory that any of its stages takes. */
size_t task_device_bytes(bnnd_device *device, const task_spec *spec);

/* Plans that agree in this make the same launches, so their slots can be in one task. */
uint64_t task_plan_hash(const bnnd_plan *plan);

/* Takes no device memory yet. A checkpoint that cannot be used is dropped, with a note. */
bnnd_status task_open(bnnd_stream *stream, const task_spec *spec, job_task **out, bnnd_error *err);
void task_close(job_task *task); /* makes no checkpoint; NULL is fine */

/* Runs one slice of a stage that is not done, and starts a checkpoint if one is due. */
bnnd_status task_slice(job_task *task, bnnd_error *err);
/* Moves on from a stage that is done. */
void task_next_stage(job_task *task);
/* Returns when all that has been computed is on the disk, and gives back the device's memory. The
 * next slice takes it again. But whoever cancels is waiting, so then large states keep their last
 * checkpoint, and no slice may follow. */
bnnd_status task_save(job_task *task, bnnd_error *err);
/* Removes its checkpoint and its records, once they have served. No slice may follow. */
void task_discard(job_task *task);

task_progress task_see(const job_task *task);
/* Whether no slice has ever run. */
bool task_is_fresh(const job_task *task);
/* Whether a checkpoint has reached the disk since it was opened. */
bool task_has_saved(const job_task *task);

/* The device that last ran it. */
const bnnd_device_info *task_device(const job_task *task);

/* The states from `slot` on. They may be changed while the task is fresh or its stage is done. */
void *task_states(job_task *task, int slot);
/* What its slots have yielded. */
const record_file *task_records(const job_task *task);

/* Keeps warnings with a slot. Like its records they are cut back to the checkpoint, so each is
 * given once however often the task starts. */
bnnd_status task_warn(job_task *task, int slot, const bnnd_notes *warnings, bnnd_error *err);
/* Adds to `out` the task's own warnings, and those kept with `slot`. */
void task_warnings(const job_task *task, int slot, bnnd_notes *out);

/* Tasks that share a fit's chains must see each other's states to review a stage. This leaves them,
 * as they are when the stage is done, in a file that stays. */
bnnd_status task_hand_over(job_task *task, bnnd_error *err);
/* Reads those of this task's stage from another's folder. BNND_NOT_FOUND until it has left them. */
bnnd_status task_take_over(const job_task *task, const char *folder, int slot_count, void *states,
                           bnnd_error *err);

#endif
