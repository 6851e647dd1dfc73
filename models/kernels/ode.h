/* A neural ODE's network and one step of its solver, forwards and in reverse.
 *
 * Time is serial, so the parallel work lies elsewhere. On the CPU `real` is a vector whose lanes
 * are chains, series or draws, each with its own parameters and rows; no lane ever reads another.
 * On a GPU a block is one lane, and its threads share out the units. Everything that a step
 * touches is in shared memory. Unless it says otherwise, the whole block calls each function. */
#ifndef BNND_MODELS_KERNELS_ODE_H
#define BNND_MODELS_KERNELS_ODE_H

#include "device/dialect.h"

#ifdef BNND_SIMD_NAME
#define REAL_IS_VECTOR
#endif
#define ROW_SPACE LOCAL

#include "models/kernels/activation.h"
#include "models/kernels/likelihood.h"

// NOLINTBEGIN(bugprone-macro-parentheses): `i` and `lane` are names being declared
#define SHARE_OUT(i, n) for (int i = THREAD; i < (n); i += THREADS)
#define EACH_LANE(lane) for (int lane = 0; lane < LANES; lane++)
// NOLINTEND(bugprone-macro-parentheses)
#define IN_LANE(reals, index, lane) ((LOCAL float *)(reals))[(index)*LANES + (lane)]

typedef struct {
    GLOBAL const problem_info *problem;
    GLOBAL const bnnd_network *network;
    GLOBAL const ode_tableau *tableau;
    int states, inputs, targets;
    int record_size, outputs_at; /* within a record */
    LOCAL real *parameters, *records, *row, *state, *rest;
} ode;

DEVICE ode ode_in(GLOBAL const problem_info *problem, LOCAL float *shared) {
    GLOBAL const bnnd_network *network = &problem->network;
    const ode_room room = problem->ode.room;
    LOCAL real *reals = (LOCAL real *)shared;
    const ode o = {problem,
                   network,
                   &problem->ode.tableau,
                   network->dynamics.states,
                   network->inputs,
                   network->targets,
                   room.record_size,
                   room.record_size - network->layers[network->layer_count - 1].outputs,
                   reals,
                   reals + room.records,
                   reals + room.row,
                   reals + room.state,
                   reals + room.rest};
    return o;
}

/* The slots that a block serves, from `first` on. */
DEVICE int gang_size(const ode *o, int first) {
    const int left = o->problem->ode.slots - first;
    return left < LANES ? left : LANES;
}

/* ---- Filling a lane. A barrier must follow. ---- */

/* `from` is NULL for a lane with nothing to do. */
DEVICE void fill_lane(LOCAL real *to, int lane, GLOBAL const float *from, int count) {
    SHARE_OUT (i, count) IN_LANE(to, i, lane) = from ? from[i] : 0.0f;
}

DEVICE GLOBAL const float *known_start(const ode *o, GLOBAL const float *row) {
    return row + TIMELINE_TARGETS + o->targets + o->inputs;
}

/* The start of the fitted series that `row` belongs to. */
DEVICE GLOBAL const float *fitted_start(const ode *o, GLOBAL const float *parameters,
                                        GLOBAL const float *row) {
    const int first = o->network->dynamics.starts;
    return first < 0 ? known_start(o, row)
                     : parameters + first + (int)row[TIMELINE_SERIES] * o->states;
}

/* ---- The network ---- */

/* Long sums run as two, which halves the wait for each product. */
DEVICE real sum_of_products(real sum, LOCAL const real *w, int apart, LOCAL const real *v, int n) {
    real other = splat(0.0f);
    int i = 0;
    for (; i + 1 < n; i += 2) {
        sum += w[i * apart] * v[i];
        other += w[(i + 1) * apart] * v[i + 1];
    }
    if (i < n) sum += w[i * apart] * v[i];
    return sum + other;
}

DEVICE real unit_input(const ode *o, bnnd_layer layer, LOCAL const real *below, int unit) {
    return sum_of_products(layer.bias < 0 ? splat(0.0f) : o->parameters[layer.bias + unit],
                           o->parameters + layer.weight + unit * layer.inputs, 1, below,
                           layer.inputs);
}

/* Completes a record whose inputs have just been written. */
DEVICE void run_network(const ode *o, LOCAL real *record) {
    const int last = o->network->layer_count - 1, activation = o->network->activation;
    LOCAL real *below = record;
    for (int l = 0; l < last; l++) {
        const bnnd_layer layer = o->network->layers[l];
        LOCAL real *sums = below + layer.inputs, *values = sums + layer.outputs;
        BARRIER();
        SHARE_OUT (unit, layer.outputs) {
            const real sum = unit_input(o, layer, below, unit);
            sums[unit] = sum;
            values[unit] = activate(activation, sum);
        }
        below = values;
    }
    const bnnd_layer layer = o->network->layers[last];
    BARRIER();
    SHARE_OUT (unit, layer.outputs) below[layer.inputs + unit] = unit_input(o, layer, below, unit);
    BARRIER();
}

/* The longer side of the layer is the one that is shared out, and on the CPU the inner loop. */
DEVICE void add_layer_gradient(bnnd_layer layer, LOCAL const real *delta, LOCAL const real *below,
                               LOCAL real *gradient) {
    LOCAL real *by_weight = gradient + layer.weight;
    if (layer.inputs >= layer.outputs) {
        for (int unit = 0; unit < layer.outputs; unit++) {
            const real factor = delta[unit];
            SHARE_OUT (i, layer.inputs) by_weight[unit * layer.inputs + i] += factor * below[i];
        }
    } else {
        for (int i = 0; i < layer.inputs; i++) {
            const real factor = below[i];
            SHARE_OUT (unit, layer.outputs)
                by_weight[unit * layer.inputs + i] += factor * delta[unit];
        }
    }
    if (layer.bias < 0) return;
    SHARE_OUT (unit, layer.outputs) gradient[layer.bias + unit] += delta[unit];
}

/* From the derivatives just written over a record's outputs, to those by its states. */
DEVICE void reverse_network(const ode *o, LOCAL real *record, LOCAL real *gradient) {
    const int activation = o->network->activation;
    LOCAL real *delta = record + o->outputs_at;
    for (int l = o->network->layer_count - 1; l > 0; l--) {
        const bnnd_layer layer = o->network->layers[l];
        LOCAL real *values = delta - layer.inputs, *sums = values - layer.inputs;
        BARRIER();
        add_layer_gradient(layer, delta, values, gradient);
        SHARE_OUT (i, layer.inputs) {
            const real above = sum_of_products(splat(0.0f), o->parameters + layer.weight + i,
                                               layer.inputs, delta, layer.outputs);
            sums[i] = through_activation(activation, above, sums[i], values[i]);
        }
        delta = sums;
    }
    const bnnd_layer layer = o->network->layers[0];
    BARRIER();
    add_layer_gradient(layer, delta, record, gradient);
    BARRIER();
    SHARE_OUT (i, o->states)
        record[i] = sum_of_products(splat(0.0f), o->parameters + layer.weight + i, layer.inputs,
                                    delta, layer.outputs);
    BARRIER();
}

/* Leaves in the first record the network's outputs at the row in hand, and returns those of the
 * noise. */
DEVICE LOCAL real *run_noise(const ode *o, LOCAL const real *state) {
    LOCAL const real *inputs = o->row + TIMELINE_TARGETS + o->targets;
    BARRIER();
    SHARE_OUT (i, o->states) o->records[i] = state[i];
    SHARE_OUT (i, o->inputs) o->records[o->states + i] = inputs[i];
    run_network(o, o->records);
    return o->records + o->outputs_at + o->states;
}

/* ---- The solver ---- */

DEVICE real substep_length(const ode *o) {
    return o->row[TIMELINE_STEP] / (float)o->network->dynamics.substeps;
}

/* The rates of state `i` at the stages before `stage`, weighted by that row of the tableau. */
DEVICE real blend_rates(const ode *o, int stage, int i) {
    real sum = splat(0.0f);
    for (int s = 0; s < stage; s++) {
        const float weight = o->tableau->a[stage][s];
        if (weight != 0.0f) sum += weight * o->records[s * o->record_size + o->outputs_at + i];
    }
    return sum;
}

/* Takes `state` through one substep of the interval that ends at the row in hand. */
DEVICE void take_substep(const ode *o, int substep, LOCAL real *state) {
    const bnnd_dynamics dynamics = o->network->dynamics;
    const real h = substep_length(o);
    LOCAL const real *after = o->row + TIMELINE_TARGETS + o->targets, *before = after + o->inputs;
    for (int s = 0; s < o->tableau->stages; s++) {
        LOCAL real *record = o->records + s * o->record_size;
        const float along = dynamics.interpolation == BNND_HOLD
                                ? 0.0f
                                : ((float)substep + o->tableau->c[s]) / (float)dynamics.substeps;
        SHARE_OUT (i, o->states) record[i] = state[i] + h * blend_rates(o, s, i);
        SHARE_OUT (i, o->inputs) record[o->states + i] = before[i] + along * (after[i] - before[i]);
        run_network(o, record);
    }
    SHARE_OUT (i, o->states) state[i] += h * blend_rates(o, o->tableau->stages, i);
}

/* The exact reverse of the substep whose records are in hand: takes `adjoint` from the derivative
 * by its end to that by its start, and adds to the parameters' gradient. */
DEVICE void reverse_substep(const ode *o, LOCAL real *adjoint, LOCAL real *gradient) {
    const int stages = o->tableau->stages, outputs = o->record_size - o->outputs_at;
    const real h = substep_length(o);
    for (int s = stages - 1; s >= 0; s--) {
        LOCAL real *record = o->records + s * o->record_size;
        SHARE_OUT (i, outputs) {
            real sum = splat(0.0f);
            if (i < o->states) sum = o->tableau->a[stages][s] * adjoint[i];
            for (int later = s + 1; later < stages && i < o->states; later++) {
                const float weight = o->tableau->a[later][s];
                if (weight != 0.0f) sum += weight * o->records[later * o->record_size + i];
            }
            record[o->outputs_at + i] = h * sum;
        }
        reverse_network(o, record, gradient);
    }
    SHARE_OUT (i, o->states)
        for (int s = 0; s < stages; s++) adjoint[i] += o->records[s * o->record_size + i];
}

#endif
