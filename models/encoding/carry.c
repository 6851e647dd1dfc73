#include "bnnd/carry.h"

#include "bnnd/util.h"
#include "models/encoding/internal.h"

#include <stdlib.h>
#include <string.h>

/* How far a scale may move, as a factor, and a centre, in sds, before the priors would mean
 * something else than in a fresh fit. */
static const double TARGET_FACTOR = 1.5, TARGET_SHIFT = 0.5, INPUT_FACTOR = 2, INPUT_SHIFT = 1;

/* A new weight's size, beside that at which a fresh chain starts. It is not 0, where a learned
 * scale would hold it. */
static const double NEW_WEIGHT = 0.1;

/* ---- Scales ---- */

static bool is_within(double factor, double a, double b) {
    return a <= factor * b && b <= factor * a;
}

static bool same_levels(const bnnd_levels *a, const bnnd_levels *b) {
    bool same = a->count == b->count;
    for (int i = 0; same && i < a->count; i++)
        same = strcmp(a->names[i], b->names[i]) == 0;
    return same;
}

/* The earlier encoding's input of the same feature and name, or -1. Ramps move, so have none. */
static int earlier_input(const bnnd_encoding *earlier, int f, const bnnd_input *input) {
    const bnnd_feature *feature = &earlier->features[f];
    for (int i = feature->first_input; i < feature->first_input + feature->input_count; i++)
        if (input->kind != BNND_INPUT_RAMP && earlier->inputs[i].kind == input->kind &&
            strcmp(earlier->inputs[i].name, input->name) == 0)
            return i;
    return -1;
}

static const char *why_not_carried(const bnnd_encoding *earlier, const bnnd_encoding *later) {
    if (earlier->shape.target_kind != later->shape.target_kind)
        return "the target now takes another kind of values";
    for (int t = 0; t < later->shape.targets; t++) {
        const bnnd_target *a = &earlier->targets[t], *b = &later->targets[t];
        if (!same_levels(&a->classes, &b->classes) || !same_levels(&a->values, &b->values))
            return "the target has new classes";
        if (!is_within(TARGET_FACTOR, a->scale, b->scale) ||
            fabs(a->center - b->center) > TARGET_SHIFT * a->scale)
            return "the new rows change the target's mean or spread greatly";
    }

    for (int f = 0; f < later->feature_count; f++) {
        const bnnd_input *a = &earlier->inputs[earlier->features[f].first_input];
        const bnnd_input *b = &later->inputs[later->features[f].first_input];
        const bool has_moved = !is_within(INPUT_FACTOR, a->scale, b->scale) ||
                               fabs(a->center - b->center) > INPUT_SHIFT * a->scale;
        if (earlier->features[f].type != later->features[f].type ||
            (b->kind == BNND_INPUT_VALUE && has_moved))
            return "the new rows change a feature's mean or spread greatly";
    }
    if (later->time.name && !is_within(INPUT_FACTOR, earlier->time.scale, later->time.scale))
        return "the new rows change the unit of time greatly";
    return NULL;
}

const char *bnnd_carry_scales(const bnnd_encoding *earlier, bnnd_encoding *later) {
    const char *reason = why_not_carried(earlier, later);
    if (reason)
        return reason;

    later->time.scale = earlier->time.scale;
    later->shape.noise_ceiling = earlier->shape.noise_ceiling;
    later->shape.farthest_shift = fmax(later->shape.farthest_shift, earlier->shape.farthest_shift);
    for (int t = 0; t < later->shape.targets; t++) {
        later->targets[t].center = earlier->targets[t].center;
        later->targets[t].scale = earlier->targets[t].scale;
    }

    for (int f = 0; f < later->feature_count; f++)
        for (int i = 0; i < later->features[f].input_count; i++) {
            bnnd_input *input = &later->inputs[later->features[f].first_input + i];
            const int found = earlier_input(earlier, f, input);
            if (found < 0)
                continue;
            const bnnd_input *kept = &earlier->inputs[found];
            input->center = kept->center;
            input->scale = kept->scale;
            if (input->kind != BNND_INPUT_LOG)
                continue;
            input->origin = kept->origin;
            input->width = kept->width;
            input->fill = kept->fill;
        }
    return NULL;
}

/* ---- Parameters ---- */

bool bnnd_can_carry(const bnnd_network *earlier, const bnnd_network *later) {
    bool can = earlier->layer_count == later->layer_count && earlier->outputs == later->outputs &&
               earlier->activation == later->activation &&
               earlier->likelihood == later->likelihood &&
               earlier->dimension - earlier->weights == later->dimension - later->weights &&
               (later->input_layer == 0 || earlier->inputs == later->inputs);
    for (int l = 0; can && l < later->layer_count; l++) {
        const bnnd_layer a = earlier->layers[l], b = later->layers[l];
        can = a.outputs <= b.outputs && (a.inputs <= b.inputs || l == later->input_layer);
    }
    return can;
}

typedef struct {
    bnnd_encoded_network earlier, later;
    const float *from;
    float *to;
} carrier;

static void start_small(bnnd_layer layer, uint64_t seed, float *to) {
    const double size = NEW_WEIGHT * sqrt(3.0 / layer.inputs);
    for (int i = 0; layer.weight >= 0 && i < layer.outputs * layer.inputs; i++) {
        const double uniform = (double)(bnnd_mix64(seed + layer.weight + i) >> 11) * 0x1p-53;
        to[layer.weight + i] = (float)(size * (2 * uniform - 1));
    }
}

/* Copies `count` columns of a layer's weights, for the units that both networks have. */
static void carry_columns(const carrier *c, int l, int from_column, int to_column, int count) {
    const bnnd_layer a = c->earlier.network->layers[l], b = c->later.network->layers[l];
    for (int unit = 0; b.weight >= 0 && unit < a.outputs; unit++)
        memcpy(c->to + b.weight + unit * b.inputs + to_column,
               c->from + a.weight + unit * a.inputs + from_column, sizeof(float) * count);
}

/* A neural ODE's first layer reads its states before the inputs. */
static int column_of(const bnnd_network *network, int input) {
    return network->dynamics.states + bnnd_input_column(network, input);
}

/* What the feature's earlier ramps add to a unit, at some value. */
static double earlier_curve(const carrier *c, int f, int unit, double value) {
    const bnnd_feature *feature = &c->earlier.encoding->features[f];
    const bnnd_layer layer = c->earlier.network->layers[0];
    double sum = 0;
    for (int i = feature->first_input; i < feature->first_input + feature->input_count; i++) {
        const bnnd_input *input = &c->earlier.encoding->inputs[i];
        if (input->kind == BNND_INPUT_RAMP)
            sum += c->from[layer.weight + unit * layer.inputs + column_of(c->earlier.network, i)] *
                   (input_value(feature, input, value) - input->center) / input->scale;
    }
    return sum;
}

/* Makes the new ramps follow the earlier curve at their own knots. */
static void carry_ramps(const carrier *c, int f, int unit) {
    const bnnd_feature *feature = &c->later.encoding->features[f];
    const bnnd_layer layer = c->later.network->layers[0];
    double shift = NAN;
    for (int i = feature->first_input; i < feature->first_input + feature->input_count; i++) {
        const bnnd_input *input = &c->later.encoding->inputs[i];
        if (input->kind != BNND_INPUT_RAMP)
            continue;
        const double start = earlier_curve(c, f, unit, input->origin);
        const double rise = earlier_curve(c, f, unit, input->origin + input->width) - start;
        shift = (isnan(shift) ? start : shift) + rise * input->center;
        if (rise != 0)
            c->to[layer.weight + unit * layer.inputs + column_of(c->later.network, i)] =
                (float)(rise * input->scale);
    }
    if (layer.bias >= 0 && !isnan(shift))
        c->to[layer.bias + unit] += (float)shift;
}

static void carry_input_layer(const carrier *c) {
    const bnnd_network *earlier = c->earlier.network, *later = c->later.network;
    carry_columns(c, 0, 0, 0, later->dynamics.states);
    for (int f = 0; f < c->later.encoding->feature_count; f++) {
        const bnnd_feature *feature = &c->later.encoding->features[f];
        for (int i = feature->first_input; i < feature->first_input + feature->input_count; i++) {
            const int found = earlier_input(c->earlier.encoding, f, &c->later.encoding->inputs[i]);
            if (found >= 0)
                carry_columns(c, 0, column_of(earlier, found), column_of(later, i),
                              column_of(later, i + 1) - column_of(later, i));
        }
        for (int unit = 0; later->layers[0].weight >= 0 && unit < earlier->layers[0].outputs;
             unit++)
            carry_ramps(c, f, unit);
    }
}

/* Each level keeps its vector, wherever the new levels have put it. */
static bnnd_status carry_embedding(const carrier *c, int l, bnnd_error *err) {
    const bnnd_network *later = c->later.network;
    const int input = later->embedded[bnnd_embedding_index(later->details[l].prior)].input;
    int f = 0;
    while (c->later.encoding->features[f].first_input != input)
        f++;

    const bnnd_levels *known = &c->earlier.encoding->features[f].levels;
    int *places = malloc(sizeof *places * known->count);
    bnnd_status status =
        places ? bnnd_levels_find_all(&c->later.encoding->features[f].levels, known, places, err)
               : FAIL_MEMORY(err);

    const bnnd_layer a = c->earlier.network->layers[l], b = later->layers[l];
    for (int level = 0; status == BNND_OK && level < known->count; level++)
        if (places[level] >= 0)
            memcpy(c->to + b.weight + places[level] * b.inputs,
                   c->from + a.weight + level * a.inputs, sizeof(float) * a.inputs);
    free(places);
    return status;
}

/* Sigma or the likelihood's own parameters, and before them a neural ODE's initial states, where
 * new series take the last one's. */
static void carry_rest(const carrier *c) {
    const bnnd_network *a = c->earlier.network, *b = c->later.network;
    const int states = b->dynamics.states, known = a->dynamics.series;
    for (int series = 0; series < b->dynamics.series; series++)
        memcpy(c->to + b->dynamics.starts + series * states,
               c->from + a->dynamics.starts + MIN(series, known - 1) * states,
               sizeof(float) * states);
    memcpy(c->to + b->weights, c->from + a->weights, sizeof(float) * (b->dimension - b->weights));
}

bnnd_status bnnd_carry_parameters(bnnd_encoded_network earlier, const float *from,
                                  bnnd_encoded_network later, uint64_t seed, float *to,
                                  bnnd_error *err) {
    const carrier c = {earlier, later, from, to};
    memset(to, 0, sizeof *to * later.network->dimension);
    for (int l = 0; l < later.network->layer_count; l++) {
        const bnnd_layer a = earlier.network->layers[l], b = later.network->layers[l];
        start_small(b, bnnd_mix64(seed), to);
        if (b.bias >= 0)
            memcpy(to + b.bias, from + a.bias, sizeof *to * a.outputs);

        if (l >= later.network->first_embedding)
            TRY(carry_embedding(&c, l, err));
        else if (l == later.network->input_layer)
            carry_input_layer(&c);
        else
            carry_columns(&c, l, 0, 0, a.inputs);
    }
    carry_rest(&c);
    return BNND_OK;
}
