/* Runs a stage slice by slice, appends what it yields, and checkpoints as it goes.
 *
 * Only the clock calls for a checkpoint, never the end of a stage, so a fit of a few milliseconds
 * syncs nothing here. */
#include "server/jobs/task.h"

#include "bnnd/timeline.h"
#include "bnnd/util.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const double CHECKPOINT_SECONDS = 2;

enum { YIELD_KINDS = BNND_YIELDS_DRAWS + 1 };

struct job_task {
    task_spec spec;
    bnnd_stream *stream;
    int lock;
    record_file records;
    int (*yielded)[YIELD_KINDS]; /* [slot] */

    checkpoint now;
    void *states; /* out of date while a run is open */
    bnnd_run *run;

    checkpoint_writer writer;
    double opened_at, checkpoint_due;
    bool unsaved, has_saved;
};

static size_t state_bytes(const job_task *task) {
    return bnnd_state_bytes(task->spec.plan) * (size_t)task->spec.slot_count;
}

static bnnd_run_spec run_spec(const task_spec *spec, int stage, double seconds) {
    return (bnnd_run_spec){.plan = spec->plan,
                           .stage = stage,
                           .prior = spec->prior,
                           .slots = spec->slots,
                           .slot_count = spec->slot_count,
                           .spent_seconds = seconds};
}

size_t task_device_bytes(bnnd_device *device, const task_spec *spec) {
    size_t most = 0;
    for (int stage = 0; stage < spec->plan->stage_count; stage++) {
        const bnnd_run_spec run = run_spec(spec, stage, 0);
        const size_t bytes = bnnd_run_bytes(device, &run);
        most = MAX(most, bytes);
    }
    return most;
}

/* ---- Opening ---- */

#define CHECKSUM_OF(sum, value) checksum_add(sum, &(value), sizeof(value))

static uint32_t add_rows(uint32_t sum, const bnnd_rows *rows) {
    const size_t column = sizeof(float) * (size_t)rows->count;
    sum = checksum_add(sum, rows->x, column * (size_t)rows->inputs);
    sum = checksum_add(sum, rows->y, column * (size_t)rows->targets);
    sum = checksum_add(sum, rows->weight, rows->weight ? column : 0);
    if (rows->timeline) sum = checksum_add(sum, &rows->timeline->checksum, sizeof(uint64_t));
    return checksum_add(sum, rows->offset, rows->offset ? column * (size_t)rows->targets : 0);
}

/* Field by field, since a struct's padding holds anything. */
static uint32_t add_plan(uint32_t sum, const bnnd_plan *plan) {
    const bnnd_request *request = &plan->request;
    const bnnd_options *options = &request->options;
    const double choices[] = {
        plan->network.dimension, request->method,         request->chains,
        request->draws,          request->max_seconds,    options->batch_size,
        options->particles,      options->rank,           options->guide,
        options->metric,         options->max_tree_depth, options->leapfrog_steps,
        options->thin,           options->learning_rate,  options->target_accept,
        options->energy_variance};
    sum = CHECKSUM_OF(sum, choices);
    for (int i = 0; i < plan->stage_count; i++) {
        const int stage[] = {plan->stages[i].sampler, plan->stages[i].iterations};
        sum = CHECKSUM_OF(sum, stage);
    }
    return sum;
}

/* Tells this work from any other, so that no checkpoint is continued under a different plan. */
static uint32_t identity_of(const task_spec *spec) {
    uint32_t sum = add_plan(spec->context, spec->plan);
    for (int i = 0; i < spec->slot_count; i++) {
        const bnnd_slot *slot = &spec->slots[i];
        sum = CHECKSUM_OF(CHECKSUM_OF(sum, slot->seed), slot->stream);
        if (i == 0 || slot->rows != slot[-1].rows) sum = add_rows(sum, slot->rows);
    }
    return sum;
}

static bnnd_status count_record(void *context, record_label label, const bnnd_record *record,
                                bnnd_error *err) {
    (void)record;
    job_task *task = context;
    if (label.slot < 0 || label.slot >= task->spec.slot_count || label.yield < 0 ||
        label.yield >= YIELD_KINDS)
        return records_damaged(err);
    task->yielded[label.slot][label.yield]++;
    return BNND_OK;
}

static bnnd_status open_records(job_task *task, bnnd_error *err) {
    return records_open(task->spec.folder.text, task->spec.plan->network.dimension,
                        task->now.records, &task->records, err);
}

static bnnd_status restore(job_task *task, bnnd_error *err) {
    TRY(checkpoint_read(task->spec.folder.text, task->now.identity, &task->now, task->states,
                        state_bytes(task), err));
    bnnd_status status = open_records(task, err);
    if (status == BNND_OK) status = records_replay(&task->records, count_record, task, err);
    if (status != BNND_DAMAGED) return status;
    return FAIL(err, BNND_DAMAGED, "damaged", "The draws behind the checkpoint are damaged.");
}

/* Nothing but time is lost: the same seed leads to the same draws again. */
static void start_over(job_task *task, const char *reason) {
    checkpoint_discard(task->spec.folder.text);
    records_close(&task->records);
    memset(task->states, 0, state_bytes(task));
    memset(task->yielded, 0, sizeof *task->yielded * (size_t)task->spec.slot_count);
    task->now = (checkpoint){.identity = task->now.identity};
    bnnd_notes_add(&task->now.notes, "started_over", "%s The fit started over.", reason);
}

static bnnd_status set_up(job_task *task, bnnd_error *err) {
    task->states = calloc(1, state_bytes(task));
    task->yielded = calloc((size_t)task->spec.slot_count, sizeof *task->yielded);
    if (!task->states || !task->yielded) return FAIL_MEMORY(err);
    TRY(folder_make(task->spec.folder.text, err));
    TRY(folder_lock(task->spec.folder.text, &task->lock, err));

    task->now.identity = identity_of(&task->spec);
    const bnnd_status status = restore(task, err);
    if (status == BNND_DAMAGED) start_over(task, err->message);
    return status == BNND_DAMAGED || status == BNND_NOT_FOUND ? open_records(task, err) : status;
}

bnnd_status task_open(bnnd_stream *stream, const task_spec *spec, job_task **out, bnnd_error *err) {
    job_task *task = calloc(1, sizeof *task);
    if (!task) return FAIL_MEMORY(err);
    task->spec = *spec;
    task->stream = stream;
    task->lock = -1;
    const bnnd_status status = set_up(task, err);
    if (status != BNND_OK) {
        task_close(task);
        return status;
    }
    task->opened_at = bnnd_seconds();
    task->checkpoint_due = task->opened_at + (spec->checkpoint_early ? 0 : CHECKPOINT_SECONDS);
    *out = task;
    return BNND_OK;
}

void task_close(job_task *task) {
    if (!task) return;
    checkpoint_await(&task->writer, &(bnnd_error){0});
    if (task->run) bnnd_run_close(task->run);
    records_close(&task->records);
    if (task->lock >= 0) close(task->lock);
    free(task->yielded);
    free(task->states);
    free(task);
}

/* ---- Checkpoints ---- */

static bnnd_status begin_checkpoint(job_task *task, bnnd_error *err) {
    if (task->run) TRY(bnnd_run_save(task->run, task->states, err));
    TRY(records_flush(&task->records, err));
    TRY(checkpoint_begin(&task->writer, task->spec.folder.text, &task->records, &task->now,
                         task->states, state_bytes(task), err));
    const double now = bnnd_seconds();
    task->checkpoint_due = now + MIN(now - task->opened_at, CHECKPOINT_SECONDS);
    task->unsaved = false;
    return BNND_OK;
}

static bnnd_status end_checkpoint(job_task *task, bnnd_error *err) {
    if (!task->writer.busy) return BNND_OK;
    TRY(checkpoint_await(&task->writer, err));
    task->has_saved = true;
    return BNND_OK;
}

/* A slow disk makes checkpoints rarer, not slices. */
static bnnd_status checkpoint_if_due(job_task *task, bnnd_error *err) {
    if (task->writer.busy && !task->writer.ended) return BNND_OK;
    TRY(end_checkpoint(task, err));
    return bnnd_seconds() >= task->checkpoint_due ? begin_checkpoint(task, err) : BNND_OK;
}

bnnd_status task_checkpoint(job_task *task, bnnd_error *err) {
    TRY(end_checkpoint(task, err));
    if (task->unsaved) TRY(begin_checkpoint(task, err));
    return end_checkpoint(task, err);
}

/* ---- Slices ---- */

static bnnd_status take_record(void *context, int slot, const bnnd_record *record,
                               bnnd_error *err) {
    job_task *task = context;
    const record_label label = {slot, task->spec.plan->stages[task->now.progress.stage].yields};
    TRY(count_record(task, label, record, err));
    return records_append(&task->records, label, record, err);
}

static void warn_of_missing_blas(job_task *task) {
    bnnd_notes *notes = &task->now.notes;
    for (int i = 0; i < notes->count; i++)
        if (strcmp(notes->items[i].code, "no_blas") == 0) return;
    bnnd_notes_add(notes, "no_blas",
                   "This network is wide enough for matrix products, but no BLAS is installed for "
                   "%s, so a slower kernel serves. Install OpenBLAS for the CPU, cuBLAS for CUDA, "
                   "or CLBlast for OpenCL.",
                   bnnd_device_describe(bnnd_stream_device(task->stream)).id);
}

bnnd_status task_pause(job_task *task, bnnd_error *err) {
    if (!task->run) return BNND_OK;
    TRY(bnnd_run_save(task->run, task->states, err));
    bnnd_run_close(task->run);
    task->run = NULL;
    return BNND_OK;
}

static bnnd_status run_slice(job_task *task, bnnd_error *err) {
    task_progress *progress = &task->now.progress;
    if (!task->run) {
        const bnnd_run_spec spec = run_spec(&task->spec, progress->stage, progress->cost.seconds);
        TRY(bnnd_run_open(task->stream, &spec, task->states, &task->run, err));
    }
    TRY(bnnd_run_slice(task->run, &(bnnd_sink){take_record, task}, err));
    const bnnd_progress made = bnnd_run_progress(task->run);
    progress->stage_done = made.done;
    progress->fraction = made.done ? 1 : MAX(progress->fraction, made.fraction);
    progress->evaluations = made.evaluations;
    if (made.lacks_blas) warn_of_missing_blas(task);
    return made.done ? task_pause(task, err) : BNND_OK;
}

bnnd_status task_slice(job_task *task, bnnd_error *err) {
    const compute_cost before = cost_reading(task->stream);
    TRY(run_slice(task, err));
    task->now.progress.cost = cost_add(task->now.progress.cost, task->stream, before);
    task->unsaved = true;
    return checkpoint_if_due(task, err);
}

void task_next_stage(job_task *task) {
    task->now.progress.stage++;
    task->now.progress.stage_done = false;
    task->now.progress.fraction = 0;
}

/* ---- Looking ---- */

task_progress task_see(const job_task *task) {
    return task->now.progress;
}

bool task_is_fresh(const job_task *task) {
    return task->now.progress.cost.seconds == 0;
}

bool task_has_saved(const job_task *task) {
    return task->has_saved;
}

void *task_states(job_task *task, int slot) {
    return (char *)task->states + bnnd_state_bytes(task->spec.plan) * (size_t)slot;
}

bnnd_notes *task_notes(job_task *task) {
    return &task->now.notes;
}

int task_yielded(const job_task *task, int slot, bnnd_yield yield) {
    return task->yielded[slot][yield];
}

bnnd_status task_replay(job_task *task, record_visitor visit, void *context, bnnd_error *err) {
    return records_replay(&task->records, visit, context, err);
}
