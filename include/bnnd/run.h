/* Runs one stage of a schedule for some slots (chains on a device). It advances in slices: batches
 * of steps, each about 30 ms long, between which the caller can report progress or save.
 *
 * Between stages, and in a checkpoint, a slot's state is `bnnd_state_bytes` of plain data, 8-byte
 * aligned. A fit goes like this:
 *
 *     zero the states, and perhaps bnnd_state_start_at
 *     for each stage:
 *         bnnd_run_open;  bnnd_run_slice until done, with bnnd_run_save when a checkpoint is due
 *         bnnd_run_save;  bnnd_run_close;  bnnd_review_stage for each fit's chains
 *     bnnd_review_draws
 *
 * A run opened on saved states continues bit for bit. How slots are grouped into runs, and where
 * slices end, never changes a result. */
#ifndef BNND_RUN_H
#define BNND_RUN_H

#include "bnnd/draws.h"
#include "bnnd/schedule.h"

/* Raise it whenever the layout of a schedule or a state changes. */
enum { BNND_STATE_VERSION = 5 };

size_t bnnd_state_bytes(const bnnd_schedule *schedule);

/* The draws that the chain has kept in its latest stage. */
int bnnd_state_draws(const void *state);

/* Makes a fresh state start at a draw of an earlier fit, whose network is `from`. The two
 * networks must be the same, except that a neural ODE may have initial states for a different
 * number of series. */
void bnnd_state_start_at(const bnnd_schedule *schedule, void *state, const bnnd_network *from,
                         const float *parameters);

/* How many more of that fit's draws the sampler wants, to learn its metric from. Give each to
 * bnnd_state_start_at, and keep it under its index, before giving the real start. */
int bnnd_state_replays(const bnnd_schedule *schedule);
void bnnd_state_keep_replay(const bnnd_schedule *schedule, void *state, int index);

typedef struct {
    /* The schedule and the prior must outlive the run; the slots' rows need not. */
    const bnnd_schedule *schedule;
    int stage;
    const bnnd_device_prior *prior;
    const bnnd_slot *slots;
    int slot_count;
    double spent_seconds; /* the job's compute time so far, which counts against `max_seconds` */
    /* May be NULL. Once it is not 0, a slice on the CPU abandons its unfinished gradients and
     * returns. */
    const _Atomic int *stop;
    bool always_spread; /* for tests: see bnnd_is_spread */
} bnnd_run_spec;

/* Receives each slot's records in order. A record is bnnd_record_bytes long, and is valid only
 * during the call. */
typedef struct {
    bnnd_status (*take)(void *context, int slot, const bnnd_record *record, bnnd_error *err);
    void *context;
} bnnd_sink;

typedef struct {
    bool done;
    double fraction;            /* of this stage */
    uint64_t evaluations;       /* gradients, summed over the slots and over all stages so far */
    double seconds;             /* spent in this run's slices */
    const char *implementation; /* how the gradient is computed */
    bool lacks_blas;            /* see bnnd_density_view */
} bnnd_run_report;

typedef struct bnnd_run bnnd_run;

/* The device memory that bnnd_run_open would allocate. */
size_t bnnd_run_bytes(bnnd_device *device, const bnnd_run_spec *spec);
bnnd_status bnnd_run_open(bnnd_stream *stream, const bnnd_run_spec *spec, const void *states,
                          bnnd_run **out, bnnd_error *err);

/* Runs about 30 ms of steps: at least one, unless `stop` is set. */
bnnd_status bnnd_run_slice(bnnd_run *run, const bnnd_sink *sink, bnnd_error *err);
/* A slice of exactly `steps` steps, however long they take. */
bnnd_status bnnd_run_steps(bnnd_run *run, int steps, const bnnd_sink *sink, bnnd_error *err);
bnnd_run_report bnnd_run_progress(const bnnd_run *run);

/* Saves the slots' states, which correspond exactly to the records that the sink has had so far. */
bnnd_status bnnd_run_save(bnnd_run *run, void *states, bnnd_error *err);
void bnnd_run_close(bnnd_run *run);

/* Compares one fit's chains after a stage. A chain that is stuck, or that fits far worse than the
 * rest, is restarted from a copy of a good one. The result depends on the arguments alone. */
void bnnd_review_stage(const bnnd_schedule *schedule, int stage, void *states, int chains,
                       bnnd_notes *warnings);

/* After the last stage, makes the same comparison and sets `keep[chain]` to false for each chain to
 * leave out, and to true for the rest. Under `max_seconds` chains may differ in length; a fit is
 * cut to its shortest. */
void bnnd_review_draws(const bnnd_schedule *schedule, const void *states, int chains, bool *keep,
                       bnnd_notes *warnings);

#endif
