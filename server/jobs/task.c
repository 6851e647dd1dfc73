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
#include <xxhash.h>

static const double CHECKPOINT_SECONDS = 2;
enum { PROMPTLY_SAVED_BYTES = 16 << 20 };

struct job_task {
    task_spec spec;
    bnnd_stream *stream;
    int lock;
    record_file records;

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
                           .spent_seconds = seconds,
                           .stop = spec->stop};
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

_Static_assert(sizeof(bnnd_options) == 64, "A new option belongs in the hash below.");

/* Field by field, since a struct's padding holds anything. The network has none. */
uint64_t task_plan_hash(const bnnd_plan *plan) {
    const bnnd_request *request = &plan->request;
    const bnnd_options *options = &request->options;
    const double batched_rows =
        request->method == BNND_METHOD_SGHMC && options->batch_size ? (double)plan->rows : 0;
    const double choices[] = {batched_rows,
                              request->method,
                              request->chains,
                              request->draws,
                              request->max_seconds,
                              options->batch_size,
                              options->particles,
                              options->rank,
                              options->guide,
                              options->metric,
                              options->max_tree_depth,
                              options->leapfrog_steps,
                              options->thin,
                              options->learning_rate,
                              options->target_accept,
                              options->energy_variance};
    uint64_t hash = XXH3_64bits(&plan->network, sizeof plan->network);
    hash = XXH3_64bits_withSeed(choices, sizeof choices, hash);
    for (const bnnd_stage *own = plan->stages; own < plan->stages + plan->stage_count; own++) {
        const double stage[] = {own->sampler,   own->iterations,    own->stops_itself,
                                own->objective, own->learning_rate, own->reviewed,
                                own->pull};
        hash = XXH3_64bits_withSeed(stage, sizeof stage, hash);
    }
    return hash;
}

static uint32_t plan_identity(const task_spec *spec) {
    return spec->context ^ (uint32_t)task_plan_hash(spec->plan);
}

/* Tells this work from any other, so that no checkpoint is continued under a different plan. */
static uint32_t identity_of(const task_spec *spec) {
    uint32_t sum = plan_identity(spec);
    for (int i = 0; i < spec->slot_count; i++) {
        const bnnd_slot *slot = &spec->slots[i];
        sum = CHECKSUM_OF(CHECKSUM_OF(sum, slot->seed), slot->stream);
        if (i == 0 || slot->rows != slot[-1].rows) sum = add_rows(sum, slot->rows);
    }
    return sum;
}

static file_path checkpoint_path(const job_task *task) {
    return path_join(task->spec.folder.text, "checkpoint");
}

static bnnd_status open_records(job_task *task, bnnd_error *err) {
    return records_open(task->spec.folder.text, task->spec.plan->network.dimension,
                        task->spec.slot_count, task->now.records, &task->records, err);
}

static bnnd_status restore(job_task *task, bnnd_error *err) {
    TRY(checkpoint_read(checkpoint_path(task).text, task->now.identity, &task->now, task->states,
                        state_bytes(task), err));
    const bnnd_status status = open_records(task, err);
    if (status != BNND_DAMAGED) return status;
    return FAIL(err, BNND_DAMAGED, "damaged", "The draws behind the checkpoint are damaged.");
}

/* Nothing but time is lost: the same seed leads to the same draws again. */
static void start_over(job_task *task, const char *reason) {
    unlink(checkpoint_path(task).text);
    memset(task->states, 0, state_bytes(task));
    task->now = (checkpoint){.identity = task->now.identity};
    bnnd_notes_add(&task->now.notes, "started_over", "%s The fit started over.", reason);
}

static bnnd_status set_up(job_task *task, bnnd_error *err) {
    task->states = calloc(1, state_bytes(task));
    if (!task->states) return FAIL_MEMORY(err);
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
    bnnd_run_close(task->run);
    records_close(&task->records);
    if (task->lock >= 0) close(task->lock);
    free(task->states);
    free(task);
}

/* ---- Checkpoints ---- */

static bnnd_status begin_checkpoint(job_task *task, bnnd_error *err) {
    if (task->run) TRY(bnnd_run_save(task->run, task->states, err));
    TRY(records_flush(&task->records, err));
    TRY(checkpoint_begin(&task->writer, checkpoint_path(task), &task->records, &task->now,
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

static stop_reason stop_of(const job_task *task) {
    return task->spec.stop ? *task->spec.stop : STOP_NONE;
}

/* A slow disk makes checkpoints rarer, not slices. */
static bnnd_status checkpoint_if_due(job_task *task, bnnd_error *err) {
    if (task->writer.busy && !task->writer.ended) return BNND_OK;
    TRY(end_checkpoint(task, err));
    const bool is_due = bnnd_seconds() >= task->checkpoint_due && stop_of(task) == STOP_NONE;
    return is_due ? begin_checkpoint(task, err) : BNND_OK;
}

static void close_run(job_task *task) {
    bnnd_run_close(task->run);
    task->run = NULL;
}

static bnnd_status pause_run(job_task *task, bnnd_error *err) {
    if (task->run) TRY(bnnd_run_save(task->run, task->states, err));
    close_run(task);
    return BNND_OK;
}

bnnd_status task_save(job_task *task, bnnd_error *err) {
    if (stop_of(task) == STOP_CANCEL && state_bytes(task) > PROMPTLY_SAVED_BYTES) {
        checkpoint_abandon(&task->writer);
        close_run(task);
        return BNND_OK;
    }
    TRY(pause_run(task, err));
    TRY(end_checkpoint(task, err));
    if (task->unsaved) TRY(begin_checkpoint(task, err));
    return end_checkpoint(task, err);
}

void task_discard(job_task *task) {
    checkpoint_abandon(&task->writer);
    unlink(checkpoint_path(task).text);
    unlink(task->records.path.text);
}

/* A handover is a checkpoint named for its stage, which any task of the plan can read. */
static file_path handover_path(const job_task *task, const char *folder) {
    char name[24];
    snprintf(name, sizeof name, "stage%d", task->now.progress.stage);
    return path_join(folder, name);
}

bnnd_status task_hand_over(job_task *task, bnnd_error *err) {
    TRY(end_checkpoint(task, err));
    const checkpoint head = {.identity = plan_identity(&task->spec)};
    TRY(checkpoint_begin(&task->writer, handover_path(task, task->spec.folder.text), &task->records,
                         &head, task->states, state_bytes(task), err));
    return checkpoint_await(&task->writer, err);
}

/* One that is of no use is replaced when its task comes that way again. */
bnnd_status task_take_over(const job_task *task, const char *folder, int slot_count, void *states,
                           bnnd_error *err) {
    checkpoint head;
    const bnnd_status status =
        checkpoint_read(handover_path(task, folder).text, plan_identity(&task->spec), &head, states,
                        bnnd_state_bytes(task->spec.plan) * (size_t)slot_count, err);
    return status == BNND_DAMAGED ? BNND_NOT_FOUND : status;
}

/* ---- Slices ---- */

static bnnd_status take_record(void *context, int slot, const bnnd_record *record,
                               bnnd_error *err) {
    job_task *task = context;
    const bool is_draw =
        task->spec.plan->stages[task->now.progress.stage].yields == BNND_YIELDS_DRAWS;
    const record_series series = {slot, is_draw ? RECORD_DRAW : RECORD_TRACE};
    return records_append(&task->records, series, record, err);
}

static void warn_of_missing_blas(job_task *task) {
    bnnd_notes *notes = &task->now.notes;
    for (int i = 0; i < notes->count; i++)
        if (strcmp(notes->items[i].code, "no_blas") == 0) return;
    bnnd_notes_add(notes, "no_blas",
                   "This network is wide enough for matrix products, but no BLAS is installed for "
                   "%s, so a slower kernel serves. Install OpenBLAS for the CPU, cuBLAS for CUDA, "
                   "or CLBlast for OpenCL.",
                   task->now.device.id);
}

static bnnd_status run_slice(job_task *task, bnnd_error *err) {
    task_progress *progress = &task->now.progress;
    if (!task->run) {
        const bnnd_run_spec spec = run_spec(&task->spec, progress->stage, progress->cost.seconds);
        TRY(bnnd_run_open(task->stream, &spec, task->states, &task->run, err));
        task->now.device = bnnd_device_describe(bnnd_stream_device(task->stream));
    }
    TRY(bnnd_run_slice(task->run, &(bnnd_sink){take_record, task}, err));
    TRY(records_flush(&task->records, err));
    const bnnd_progress made = bnnd_run_progress(task->run);
    progress->stage_done = made.done;
    progress->fraction = made.done ? 1 : MAX(progress->fraction, made.fraction);
    progress->evaluations = made.evaluations;
    if (made.lacks_blas) warn_of_missing_blas(task);
    return made.done ? pause_run(task, err) : BNND_OK;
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

const bnnd_device_info *task_device(const job_task *task) {
    return &task->now.device;
}

const record_file *task_records(const job_task *task) {
    return &task->records;
}

/* ---- Warnings ---- */

/* The last goes first, since they are recalled backwards. */
bnnd_status task_warn(job_task *task, int slot, const bnnd_notes *warnings, bnnd_error *err) {
    for (int i = warnings->count - 1; i >= 0; i--)
        TRY(records_append(&task->records, (record_series){slot, RECORD_NOTE}, &warnings->items[i],
                           err));
    return records_flush(&task->records, err);
}

static bnnd_status add_note(void *context, int index, const void *record, bnnd_error *err) {
    (void)index, (void)err;
    const bnnd_note *note = record;
    bnnd_notes_add(context, note->code, "%s", note->message);
    return BNND_OK;
}

/* Records that cannot be read fail the gathering of the draws, which says so. */
void task_warnings(const job_task *task, int slot, bnnd_notes *out) {
    for (int i = 0; i < task->now.notes.count; i++)
        add_note(out, i, &task->now.notes.items[i], NULL);
    records_recall(&task->records, (record_series){slot, RECORD_NOTE}, add_note, out,
                   &(bnnd_error){0});
}
