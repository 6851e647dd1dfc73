/* Moves slots' states between the host and a device, in pieces of bounded size. */
#include "infer/run/state.h"

#include "bnnd/util.h"
#include "infer/samplers/kronecker_tiles.h"
#include "infer/samplers/samplers.h"

#include <stdlib.h>
#include <string.h>

enum { REPLAYS = 32 };

sampler_settings stage_settings(const bnnd_schedule *schedule, int stage) {
    const bnnd_stage *this_stage = &schedule->stages[stage];
    const bnnd_options *options = &schedule->request.options;
    sampler_settings s = {
        .dimension = schedule->network.dimension,
        .stride = bnnd_density_stride(&schedule->network),
        .record_floats = (int)(bnnd_record_bytes(schedule->network.dimension) / sizeof(float)),
        .iterations = this_stage->iterations,
        .draws = this_stage->yields == BNND_YIELDS_DRAWS ? schedule->request.draws : 0,
        .metric = options->metric,
        .max_tree_depth = options->max_tree_depth ? options->max_tree_depth : DEFAULT_TREE_DEPTH,
        .leapfrog_steps = options->leapfrog_steps,
        .particles = options->particles,
        .rank = options->rank,
        .is_update = schedule->request.is_update,
        .stops_itself = this_stage->stops_itself,
        .target_accept =
            (float)(options->target_accept ? options->target_accept : DEFAULT_TARGET_ACCEPT),
        .energy_variance = (float)options->energy_variance,
        .learning_rate = this_stage->learning_rate,
        .batch_share =
            this_stage->batch_rows ? (float)this_stage->batch_rows / (float)schedule->rows : 1,
        .heat = (float)MIN(MINIBATCH_HEAT_PER_ROW * (double)schedule->rows,
                           MINIBATCH_HEAT_PER_PARAMETER * schedule->network.dimension),
    };

    const sampler *row = &samplers[this_stage->sampler];
    const long vectors = row->vectors + (row->more_vectors ? row->more_vectors(&s) : 0);
    s.work_floats = SCALAR_FLOATS + vectors * s.stride;
    if (row->takes_kronecker && s.metric == BNND_METRIC_KRONECKER) {
        const kronecker_layout layout = list_kronecker_tiles(&schedule->network, NULL);
        s.tiles = layout.count;
        s.tiled_floats = layout.parameters;
        if (stage == 0 && schedule->request.has_start && this_stage->sampler == BNND_METHOD_MCLMC)
            s.replays = REPLAYS;
        s.work_floats += (long)(KRONECKER_VECTORS + s.replays) * s.stride + layout.floats;
    } else if (row->has_metric) {
        s.work_floats += (long)METRIC_VECTORS(s.metric, s.dimension, s.rank) * s.stride;
    }
    return s;
}

enum { PIECE_BYTES = 16 << 20 };

size_t bnnd_state_bytes(const bnnd_schedule *schedule) {
    long work = 0;
    for (int stage = 0; stage < schedule->stage_count; stage++)
        work = MAX(work, stage_settings(schedule, stage).work_floats);
    return sizeof(slot_state) +
           sizeof(float) * (size_t)(bnnd_density_stride(&schedule->network) + work);
}

int bnnd_state_draws(const void *state) {
    return ((const slot_state *)state)->head.kept;
}

void bnnd_state_start_at(const bnnd_schedule *schedule, void *state, const bnnd_network *from,
                         const float *parameters) {
    slot_state *fresh = state;
    const bnnd_network *to = &schedule->network;

    memcpy(fresh->vectors, parameters, sizeof(float) * (size_t)MIN(to->weights, from->weights));
    /* An ODE's `weights` end with its series' initial states. New series copy the last one. */
    for (int i = from->weights; i < to->weights; i++)
        fresh->vectors[i] = fresh->vectors[i - to->dynamics.states];
    memcpy(fresh->vectors + to->weights, parameters + from->weights,
           sizeof(float) * (size_t)(to->dimension - to->weights));

    bnnd_unconstrain(&schedule->network, &schedule->noise, fresh->vectors);
    fresh->head.has_position = 1;
}

int bnnd_state_replays(const bnnd_schedule *schedule) {
    return stage_settings(schedule, 0).replays;
}

void bnnd_state_keep_replay(const bnnd_schedule *schedule, void *state, int index) {
    const sampler_settings s = stage_settings(schedule, 0);
    float *position = ((slot_state *)state)->vectors, *end = position + s.stride + s.work_floats;
    memcpy(end - (index + 1L) * s.stride, position, sizeof(float) * (size_t)s.dimension);
}

/* One part of each slot's state on the host, and the array of those parts on the device. */
typedef struct {
    bnnd_buffer *buffer;
    size_t offset, bytes;
} field;

enum { POINT, HEAD, POSITION, WORK, FIELDS };

static field field_of(const device_states *device, int which) {
    const size_t position = sizeof(float) * (size_t)device->settings->stride;
    const field fields[FIELDS] = {
        {device->density->points, offsetof(slot_state, point), sizeof(bnnd_point)},
        {device->heads, offsetof(slot_state, head), sizeof(chain_head)},
        {device->density->position, sizeof(slot_state), position},
        {device->work, sizeof(slot_state) + position,
         sizeof(float) * (size_t)device->settings->work_floats},
    };
    return fields[which];
}

static int piece_slots(const device_states *device, field f) {
    return (int)CLAMP(PIECE_BYTES / f.bytes, 1, (size_t)device->settings->slots);
}

static bnnd_status save_field(bnnd_stream *stream, const device_states *device, field f,
                              void *states, bnnd_error *err) {
    const int slots = device->settings->slots, most = piece_slots(device, f);
    char *piece = malloc(f.bytes * (size_t)most);
    bnnd_status status = piece ? BNND_OK : FAIL_MEMORY(err);

    for (int first = 0; status == BNND_OK && first < slots; first += most) {
        const int count = MIN(most, slots - first);
        status = bnnd_download(stream, piece, f.buffer, f.bytes * first, f.bytes * count, err);
        for (int s = 0; status == BNND_OK && s < count; s++)
            memcpy((char *)state_at(states, device->state_bytes, first + s) + f.offset,
                   piece + f.bytes * s, f.bytes);
    }

    free(piece);
    return status;
}

bnnd_status states_save(bnnd_stream *stream, const device_states *device, void *states,
                        bnnd_error *err) {
    for (int which = 0; which < FIELDS; which++)
        TRY(save_field(stream, device, field_of(device, which), states, err));
    return BNND_OK;
}

/* Uploads the positions or the work. A chain that has not started gets zeros for its work, whatever
 * an earlier sampler left there, unless that holds draws to replay. */
static bnnd_status restore_vectors(bnnd_stream *stream, const device_states *device, int which,
                                   const void *states, const chain_head *heads, bnnd_error *err) {
    const field f = field_of(device, which);
    const int slots = device->settings->slots, most = piece_slots(device, f);
    char *piece = malloc(f.bytes * (size_t)most);
    bnnd_status status = piece ? BNND_OK : FAIL_MEMORY(err);

    for (int first = 0; status == BNND_OK && first < slots; first += most) {
        const int count = MIN(most, slots - first);
        for (int s = 0; s < count; s++) {
            if (which == WORK && !heads[first + s].started && !device->settings->replays)
                memset(piece + f.bytes * s, 0, f.bytes);
            else
                memcpy(piece + f.bytes * s,
                       (const char *)state_at(states, device->state_bytes, first + s) + f.offset,
                       f.bytes);
        }
        status = bnnd_upload(stream, f.buffer, f.bytes * first, piece, f.bytes * count, err);
    }

    free(piece);
    return status;
}

/* The head with which a chain runs this stage: its own if it is resuming or has settled, and else a
 * fresh one. */
static chain_head enter_stage(const bnnd_run_spec *spec, int slot, chain_head head) {
    if (head.stage == spec->stage + 1 || head.settled_stage)
        return head;

    const bool continues = spec->schedule->stages[spec->stage].continues;
    return (chain_head){
        .evaluations = head.evaluations,
        .stage = spec->stage + 1,
        .has_position = head.has_position,
        .shortened = head.shortened,
        .started = continues ? head.started : 0,
        .step_size = continues ? head.step_size : 0,
        .brevity = spec->slots[slot].brevity,
    };
}

/* Gives a random starting point to each slot that has none. The other slots are marked idle, so
 * that the start kernel skips them. */
static bnnd_status set_starting_points(bnnd_stream *stream, const device_states *device,
                                       bnnd_point *points, chain_head *heads, bnnd_error *err) {
    const int slots = device->settings->slots;
    bool any = false;
    for (int s = 0; s < slots; s++) {
        points[s].idle = heads[s].has_position;
        any |= !heads[s].has_position;
        heads[s].has_position = 1;
    }
    if (!any)
        return BNND_OK;

    TRY(bnnd_upload(stream, device->density->points, 0, points, sizeof *points * (size_t)slots,
                    err));
    return bnnd_launch_once(stream, &device->density->start, 1, slots, err);
}

static bnnd_status restore(bnnd_stream *stream, const device_states *device,
                           const bnnd_run_spec *spec, const void *states, chain_head *heads,
                           bnnd_point *points, bnnd_error *err) {
    for (int s = 0; s < spec->slot_count; s++) {
        const slot_state *state = state_at(states, device->state_bytes, s);
        heads[s] = enter_stage(spec, s, state->head);
        points[s] = state->point;
        points[s].seed = spec->slots[s].seed;
        points[s].stream = spec->slots[s].stream;
    }

    TRY(restore_vectors(stream, device, POSITION, states, heads, err));
    TRY(restore_vectors(stream, device, WORK, states, heads, err));
    TRY(set_starting_points(stream, device, points, heads, err));

    for (int s = 0; s < spec->slot_count; s++)
        points[s].idle = heads[s].done;
    TRY(bnnd_upload(stream, device->density->points, 0, points,
                    sizeof *points * (size_t)spec->slot_count, err));
    return bnnd_upload(stream, device->heads, 0, heads, sizeof *heads * (size_t)spec->slot_count,
                       err);
}

bnnd_status states_restore(bnnd_stream *stream, const device_states *device,
                           const bnnd_run_spec *spec, const void *states, chain_head *heads,
                           bnnd_error *err) {
    bnnd_point *points = calloc((size_t)spec->slot_count, sizeof *points);
    const bnnd_status status =
        points ? restore(stream, device, spec, states, heads, points, err) : FAIL_MEMORY(err);
    free(points);
    return status;
}
