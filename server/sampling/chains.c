/* Resumes a task's chains from their checkpoint, runs them slice by slice, logs their draws, and
 * writes new checkpoints as it goes.
 *
 * Checkpoints are triggered by the clock and never by the end of a stage, so a fit that takes a few
 * milliseconds syncs nothing here. */
#include "server/sampling/chains.h"

#include "bnnd/timeline.h"
#include "bnnd/util.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

static const double CHECKPOINT_SECONDS = 2;
/* States up to this size are saved even on a cancel, as that takes no noticeable time. */
enum { MAX_BYTES_SAVED_ON_CANCEL = 16 << 20 };

struct chain_group {
    chain_group_spec spec;
    bnnd_stream *stream;
    int lock;
    draw_log log;

    checkpoint current; /* what the next checkpoint will hold */
    void *states;       /* [slot], on the host; out of date while a run is open */
    bnnd_run *run;

    checkpoint_writer writer;
    double opened_at, checkpoint_due;
    bool has_unsaved_work, has_saved;
};

static size_t state_bytes(const chain_group *group) {
    return bnnd_state_bytes(group->spec.schedule) * (size_t)group->spec.slot_count;
}

static bnnd_run_spec run_spec(const chain_group_spec *spec, int stage, double seconds) {
    return (bnnd_run_spec){.schedule = spec->schedule,
                           .stage = stage,
                           .prior = spec->prior,
                           .slots = spec->slots,
                           .slot_count = spec->slot_count,
                           .spent_seconds = seconds,
                           .stop = spec->stop};
}

size_t chains_device_bytes(bnnd_device *device, const chain_group_spec *spec) {
    size_t most = 0;
    for (int stage = 0; stage < spec->schedule->stage_count; stage++) {
        const bnnd_run_spec run = run_spec(spec, stage, 0);
        const size_t bytes = bnnd_run_bytes(device, &run);
        most = MAX(most, bytes);
    }
    return most;
}

/* ---- Recognising the work that a checkpoint belongs to ---- */

#define CHECKSUM_OF(sum, value) checksum_add(sum, &(value), sizeof(value))

static uint32_t checksum_rows(uint32_t sum, const bnnd_rows *rows) {
    const size_t column = sizeof(float) * (size_t)rows->count;
    sum = checksum_add(sum, rows->x, column * (size_t)rows->inputs);
    sum = checksum_add(sum, rows->y, column * (size_t)rows->targets);
    sum = checksum_add(sum, rows->weight, rows->weight ? column : 0);
    if (rows->censoring)
        sum = checksum_add(sum, rows->censoring, column);
    if (rows->timeline)
        sum = checksum_add(sum, &rows->timeline->checksum, sizeof(uint64_t));
    return checksum_add(sum, rows->offset, rows->offset ? column * (size_t)rows->targets : 0);
}

_Static_assert(sizeof(bnnd_options) == 64, "A new option belongs in the hash below.");

/* It hashes field by field, because a struct's padding is undefined. bnnd_network has no
 * padding. */
uint64_t schedule_hash(const bnnd_schedule *schedule) {
    const bnnd_request *request = &schedule->request;
    const bnnd_options *options = &request->options;
    const double batched_rows = request->method == BNND_METHOD_SGHMC ? (double)schedule->rows : 0;
    const double choices[] = {batched_rows,
                              request->method,
                              request->chains,
                              request->draws,
                              request->max_seconds,
                              request->is_update,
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

    const bnnd_network *network = &schedule->network;
    uint64_t hash = XXH3_64bits_withSeed(network, offsetof(bnnd_network, table_inputs),
                                         network->graph ? network->graph->checksum : 0);
    hash = XXH3_64bits_withSeed(choices, sizeof choices, hash);
    if (request->tuning.tile_rows) /* only on a GPU; its `chains` has had its effect above */
        hash = XXH3_64bits_withSeed(&request->tuning, offsetof(bnnd_tuning, chains), hash);
    for (int i = 0; i < schedule->stage_count; i++) {
        const bnnd_stage *stage = &schedule->stages[i];
        const double fields[] = {stage->sampler,   stage->iterations,    stage->stops_itself,
                                 stage->objective, stage->learning_rate, stage->reviewed,
                                 stage->pull,      stage->batch_rows};
        hash = XXH3_64bits_withSeed(fields, sizeof fields, hash);
    }
    return hash;
}

static uint32_t schedule_identity(const chain_group_spec *spec) {
    return spec->context ^ (uint32_t)schedule_hash(spec->schedule);
}

/* A checksum of everything that determines the draws, so that a checkpoint is never resumed with a
 * different schedule, seed or table. */
static uint32_t identity_of(const chain_group_spec *spec) {
    uint32_t sum = schedule_identity(spec);
    for (int i = 0; i < spec->slot_count; i++) {
        const bnnd_slot *slot = &spec->slots[i];
        sum = CHECKSUM_OF(CHECKSUM_OF(CHECKSUM_OF(sum, slot->seed), slot->stream), slot->brevity);
        if (i == 0 || slot->rows != slot[-1].rows)
            sum = checksum_rows(sum, slot->rows);
    }
    return sum;
}

/* ---- Opening and resuming ---- */

static file_path checkpoint_path(const chain_group *group) {
    return path_join(group->spec.folder.text, "checkpoint");
}

static bnnd_status open_log(chain_group *group, bnnd_error *err) {
    return draw_log_open(group->spec.folder.text, group->spec.schedule->network.dimension,
                         group->spec.slot_count, group->current.log_end, &group->log, err);
}

/* Loads the slots' states and progress, and truncates the draw log to match them. Returns
 * BNND_NOT_FOUND for a task that has no checkpoint yet. */
static bnnd_status resume_from_checkpoint(chain_group *group, bnnd_error *err) {
    TRY(checkpoint_read(checkpoint_path(group).text, group->current.identity, &group->current,
                        group->states, state_bytes(group), err));

    const bnnd_status status = open_log(group, err);
    if (status != BNND_DAMAGED)
        return status;
    return FAIL(err, BNND_DAMAGED, "damaged", "The draws behind the checkpoint are damaged.");
}

/* Discards a checkpoint that cannot be used. Only time is lost, since the same seed gives the same
 * draws again. */
static void start_over(chain_group *group, const char *reason) {
    unlink(checkpoint_path(group).text);
    memset(group->states, 0, state_bytes(group));
    group->current = (checkpoint){.identity = group->current.identity};
    bnnd_notes_add(&group->current.notes, "started_over", "%s The fit started over.", reason);
}

static bnnd_status resume_or_start(chain_group *group, bnnd_error *err) {
    group->states = calloc(1, state_bytes(group));
    if (!group->states)
        return FAIL_MEMORY(err);
    TRY(folder_make(group->spec.folder.text, err));
    TRY(folder_lock(group->spec.folder.text, &group->lock, err));

    group->current.identity = identity_of(&group->spec);
    const bnnd_status status = resume_from_checkpoint(group, err);
    if (status == BNND_DAMAGED)
        start_over(group, err->message);
    return status == BNND_DAMAGED || status == BNND_NOT_FOUND ? open_log(group, err) : status;
}

bnnd_status chains_open(bnnd_stream *stream, const chain_group_spec *spec, chain_group **out,
                        bnnd_error *err) {
    chain_group *group = malloc(sizeof *group);
    if (!group)
        return FAIL_MEMORY(err);
    *group = (chain_group){.spec = *spec, .stream = stream, .lock = -1};

    const bnnd_status status = resume_or_start(group, err);
    if (status != BNND_OK) {
        chains_close(group);
        return status;
    }

    group->opened_at = bnnd_seconds();
    group->checkpoint_due = group->opened_at + (spec->checkpoint_early ? 0 : CHECKPOINT_SECONDS);
    *out = group;
    return BNND_OK;
}

void chains_close(chain_group *group) {
    if (!group)
        return;

    checkpoint_await(&group->writer, &(bnnd_error){0});
    bnnd_run_close(group->run);
    draw_log_close(&group->log);
    if (group->lock >= 0)
        close(group->lock);
    free(group->states);
    free(group);
}

/* ---- Writing checkpoints ---- */

static bnnd_status begin_checkpoint(chain_group *group, bnnd_error *err) {
    if (group->run)
        TRY(bnnd_run_save(group->run, group->states, err));
    TRY(draw_log_flush(&group->log, err));
    TRY(checkpoint_begin(&group->writer, checkpoint_path(group), &group->log, &group->current,
                         group->states, state_bytes(group), err));

    const double now = bnnd_seconds();
    group->checkpoint_due = now + MIN(now - group->opened_at, CHECKPOINT_SECONDS);
    group->has_unsaved_work = false;
    return BNND_OK;
}

static bnnd_status await_checkpoint(chain_group *group, bnnd_error *err) {
    if (!group->writer.busy)
        return BNND_OK;
    TRY(checkpoint_await(&group->writer, err));
    group->has_saved = true;
    return BNND_OK;
}

static stop_reason stop_of(const chain_group *group) {
    return group->spec.stop ? *group->spec.stop : STOP_NONE;
}

/* It skips a checkpoint while the last is still being written, so a slow disk never delays
 * sampling. */
static bnnd_status checkpoint_if_due(chain_group *group, bnnd_error *err) {
    if (group->writer.busy && !group->writer.ended)
        return BNND_OK;
    TRY(await_checkpoint(group, err));

    const bool is_due = bnnd_seconds() >= group->checkpoint_due && stop_of(group) == STOP_NONE;
    return is_due ? begin_checkpoint(group, err) : BNND_OK;
}

static void close_run(chain_group *group) {
    bnnd_run_close(group->run);
    group->run = NULL;
}

/* Copies the states to the host, and frees the device memory. */
static bnnd_status pause_run(chain_group *group, bnnd_error *err) {
    if (group->run)
        TRY(bnnd_run_save(group->run, group->states, err));
    close_run(group);
    return BNND_OK;
}

bnnd_status chains_save(chain_group *group, bnnd_error *err) {
    if (stop_of(group) == STOP_CANCEL && state_bytes(group) > MAX_BYTES_SAVED_ON_CANCEL) {
        checkpoint_abandon(&group->writer);
        close_run(group);
        return BNND_OK;
    }

    TRY(pause_run(group, err));
    TRY(await_checkpoint(group, err));
    if (group->has_unsaved_work)
        TRY(begin_checkpoint(group, err));
    return await_checkpoint(group, err);
}

void chains_discard(chain_group *group) {
    checkpoint_abandon(&group->writer);
    unlink(checkpoint_path(group).text);
    unlink(group->log.path.text);
}

/* ---- Sharing states between the tasks of one fit ---- */

/* Published states have the format of a checkpoint, in a file named for the stage. Their identity
 * covers the schedule but not the slots, so that the fit's other tasks can read them. */
static file_path published_states_path(const chain_group *group, const char *folder) {
    char name[24];
    snprintf(name, sizeof name, "stage%d", group->current.progress.stage);
    return path_join(folder, name);
}

bnnd_status chains_publish_states(chain_group *group, bnnd_error *err) {
    TRY(await_checkpoint(group, err));
    const checkpoint head = {.identity = schedule_identity(&group->spec)};
    TRY(checkpoint_begin(&group->writer, published_states_path(group, group->spec.folder.text),
                         &group->log, &head, group->states, state_bytes(group), err));
    return checkpoint_await(&group->writer, err);
}

/* A damaged file counts as absent: it is replaced if its task reaches the end of that stage
 * again. */
bnnd_status chains_read_states(const chain_group *group, const char *folder, int slot_count,
                               void *states, bnnd_error *err) {
    checkpoint head;
    const bnnd_status status = checkpoint_read(
        published_states_path(group, folder).text, schedule_identity(&group->spec), &head, states,
        bnnd_state_bytes(group->spec.schedule) * (size_t)slot_count, err);
    return status == BNND_DAMAGED ? BNND_NOT_FOUND : status;
}

/* ---- Slices ---- */

static bnnd_status log_record(void *context, int slot, const bnnd_record *record, bnnd_error *err) {
    chain_group *group = context;
    const bool is_draw =
        group->spec.schedule->stages[group->current.progress.stage].yields == BNND_YIELDS_DRAWS;
    const record_series series = {slot, is_draw ? RECORD_DRAW : RECORD_TRACE};
    return draw_log_append(&group->log, series, record, err);
}

static void warn_of_missing_blas(chain_group *group) {
    bnnd_notes *notes = &group->current.notes;
    for (int i = 0; i < notes->count; i++)
        if (strcmp(notes->items[i].code, "no_blas") == 0)
            return;

    bnnd_notes_add(notes, "no_blas",
                   "This network is wide enough for matrix products, but no BLAS is installed for "
                   "%s, so a slower kernel serves. Install OpenBLAS for the CPU, cuBLAS for CUDA, "
                   "or CLBlast for OpenCL.",
                   group->current.device.id);
}

static bnnd_status run_slice(chain_group *group, bnnd_error *err) {
    chain_progress *progress = &group->current.progress;
    if (!group->run) {
        const bnnd_run_spec spec = run_spec(&group->spec, progress->stage, progress->cost.seconds);
        TRY(bnnd_run_open(group->stream, &spec, group->states, &group->run, err));
        group->current.device = bnnd_device_describe(bnnd_stream_device(group->stream));
    }

    TRY(bnnd_run_slice(group->run, &(bnnd_sink){.take = log_record, .context = group}, err));
    TRY(draw_log_flush(&group->log, err));

    const bnnd_run_report latest = bnnd_run_progress(group->run);
    progress->stage_done = latest.done;
    progress->fraction = latest.done ? 1 : MAX(progress->fraction, latest.fraction);
    progress->evaluations = latest.evaluations;
    if (latest.lacks_blas)
        warn_of_missing_blas(group);
    return latest.done ? pause_run(group, err) : BNND_OK;
}

bnnd_status chains_run_slice(chain_group *group, bnnd_error *err) {
    const compute_cost before = cost_reading(group->stream);
    TRY(run_slice(group, err));
    group->current.progress.cost = cost_add(group->current.progress.cost, group->stream, before);
    group->has_unsaved_work = true;
    return checkpoint_if_due(group, err);
}

void chains_next_stage(chain_group *group) {
    group->current.progress.stage++;
    group->current.progress.stage_done = false;
    group->current.progress.fraction = 0;
}

/* ---- Accessors ---- */

chain_progress chains_progress(const chain_group *group) {
    return group->current.progress;
}

bool chains_is_fresh(const chain_group *group) {
    return group->current.progress.cost.seconds == 0;
}

bool chains_has_saved(const chain_group *group) {
    return group->has_saved;
}

void *chains_states(chain_group *group, int slot) {
    return (char *)group->states + bnnd_state_bytes(group->spec.schedule) * (size_t)slot;
}

const bnnd_device_info *chains_device(const chain_group *group) {
    return &group->current.device;
}

const draw_log *chains_draw_log(const chain_group *group) {
    return &group->log;
}

/* ---- Warnings ---- */

/* They are logged in reverse, because the log is read backwards. */
bnnd_status chains_warn(chain_group *group, int slot, const bnnd_notes *warnings, bnnd_error *err) {
    for (int i = warnings->count - 1; i >= 0; i--)
        TRY(draw_log_append(&group->log, (record_series){slot, RECORD_NOTE}, &warnings->items[i],
                            err));
    return draw_log_flush(&group->log, err);
}

static bnnd_status add_note(void *context, int index, const void *record, bnnd_error *err) {
    (void)index;
    (void)err;
    const bnnd_note *note = record;
    bnnd_notes_add(context, note->code, "%s", note->message);
    return BNND_OK;
}

/* A read error is ignored here, since it is reported when the draws are gathered. */
void chains_warnings(const chain_group *group, int slot, bnnd_notes *out) {
    for (int i = 0; i < group->current.notes.count; i++)
        add_note(out, i, &group->current.notes.items[i], NULL);
    draw_log_visit(&group->log, (record_series){slot, RECORD_NOTE}, add_note, out,
                   &(bnnd_error){0});
}
