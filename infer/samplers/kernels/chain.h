/* What every sampler's kernel shares: access to one chain's position, gradient, work vectors and
 * records, and the counting of its iterations and draws.
 *
 * A sampler is a state machine that consumes one gradient and writes the next position. A simple
 * one lets every thread hold its own copy of the scalars and take the same decisions, so that all
 * of them reach each barrier; thread 0 stores the scalars at the end. One with much scalar
 * arithmetic divides its step as in phases.h. */
#ifndef BNND_INFER_SAMPLERS_KERNELS_CHAIN_H
#define BNND_INFER_SAMPLERS_KERNELS_CHAIN_H

#include "bnnd/record.h"
#include "infer/samplers/kernels/layout.h"
#include "models/gradient/kernels/reduce.h"
#include "models/math/random.h"

/* The arguments of every sampler's kernel, which start with those of reduce. `heads` is [slot],
 * `work` is [slot][work_floats], `records` is [capacity][slot][record_floats], and `exchanges` is
 * [slot][exchange_doubles]. */
#define SAMPLER_BUFFERS \
    REDUCE_BUFFERS, GLOBAL const sampler_settings *settings, GLOBAL chain_head *heads, \
        GLOBAL float *work, GLOBAL float *records, GLOBAL double *exchanges

/* Where a block is one thread, a launch costs next to nothing. The host never asks for
 * PHASE_WITH_REDUCE there, and the test of THREADS keeps reduce out of the compiled sampler. */
#define REDUCE_IF_FUSED \
    (THREADS > 1 && ARGUMENT == PHASE_WITH_REDUCE ? REDUCE_THIS_SLOT(REDUCE_ALL) : (void)0)

#define OPEN_CHAIN \
    open_chain(ARGUMENT, SLOT, PART, SUM_SCRATCH, settings, points + SLOT, heads + SLOT, \
               positions, gradients, work, records, exchanges)

/* A simple sampler starts with this, which every thread must evaluate. */
#define THIS_CHAIN (REDUCE_IF_FUSED, OPEN_CHAIN)

/* Each fails to compile if a sampler uses more work than layout.h gives it. OpenCL C 1.2 has no
 * _Static_assert. */
#define CHECK_SCALARS(type) \
    typedef char type##_must_fit[sizeof(type) <= sizeof(float) * SCALAR_FLOATS ? 1 : -1]
#define CHECK_VECTORS(used, given) typedef char vectors_must_fit[(used) <= (given) ? 1 : -1]

enum { MAX_FAILED_STARTS = 40 };

/* One thread's view of its chain. `settings`, `point` and `head` are copies, and the pointers lead
 * to this slot's part of each buffer. */
typedef struct {
    sampler_settings settings;
    bnnd_point point;
    chain_head head;
    int phase;
    /* The block sees `n` elements of each vector, from `first` on. That is all of them, unless the
     * step is spread. */
    int slice, first, n;
    LOCAL double *sum_scratch;
    GLOBAL float *position;
    GLOBAL const float *gradient;
    GLOBAL float *work, *records;
    GLOBAL double *exchange;
    GLOBAL const kronecker_tile *tiles;
    GLOBAL bnnd_point *stored_point;
    GLOBAL chain_head *stored_head;
} chain;

/* A sampler that treats each element alone is spread by running it twice. Under PHASE_VECTORS each
 * block has a slice and stores no scalars, and under PHASE_SCALARS one block has no elements and
 * stores them. try_start needs a sum, so until the chain has started that block has them all. */
DEVICE int elements_seen(int phase, int first, int dimension, int started) {
    if (phase == PHASE_WHOLE)
        return dimension;
    if (phase == PHASE_SCALARS)
        return started ? 0 : dimension;
    if (phase == PHASE_VECTORS && !started)
        return 0;
    return dimension - first < SLICE_FLOATS ? dimension - first : SLICE_FLOATS;
}

DEVICE chain open_chain(int phase, int slot, int slice, LOCAL double *sum_scratch,
                        GLOBAL const sampler_settings *settings, GLOBAL bnnd_point *point,
                        GLOBAL chain_head *head, GLOBAL float *positions,
                        GLOBAL const float *gradients, GLOBAL float *work, GLOBAL float *records,
                        GLOBAL double *exchanges) {
    const int first = slice * SLICE_FLOATS;
    if (phase == PHASE_WITH_REDUCE)
        phase = PHASE_WHOLE;

    chain c = {
        .settings = *settings,
        .point = *point,
        .head = *head,
        .phase = phase,
        .slice = slice,
        .first = first,
        .n = elements_seen(phase, first, settings->dimension, head->started),
        .sum_scratch = sum_scratch,
        .position = positions + (long)slot * settings->stride + first,
        .gradient = gradients + (long)slot * settings->stride + first,
        .work = work + slot * settings->work_floats,
        .records = records + (long)slot * settings->record_floats,
        .exchange = exchanges + slot * settings->exchange_doubles,
        .tiles = (GLOBAL const kronecker_tile *)(settings + 1),
        .stored_point = point,
        .stored_head = head,
    };
    c.settings.iterations = OWN_ITERATIONS(c.settings.iterations, c.head.brevity);
    return c;
}

DEVICE int is_adapting(const chain *c) {
    return c->settings.draws == 0;
}

DEVICE int stores_scalars(const chain *c) {
    return THREAD == 0 && c->phase != PHASE_VECTORS;
}

/* Stores the chain's head, and marks the slot idle if it is done or its record buffer is full. */
DEVICE void store_chain(chain *c) {
    c->head.evaluations = c->point.evaluations;
    *c->stored_head = c->head;
    c->stored_point->idle = c->head.done || c->head.buffered == c->settings.capacity;
    c->stored_point->early =
        is_adapting(c) && !c->settings.is_update && c->head.iteration < c->settings.iterations / 2;
}

/* Ends a step. Returns whether this is the thread that must store the sampler's own scalars. */
DEVICE int close_chain(chain *c) {
    BARRIER();
    if (stores_scalars(c))
        store_chain(c);
    return stores_scalars(c);
}

/* The chain's work vector number `index`. */
DEVICE GLOBAL float *vector_of(const chain *c, int index) {
    return c->work + SCALAR_FLOATS + (long)index * c->settings.stride + c->first;
}

/* Each slice has a key of its own. The factor is 2^64 over the golden ratio. */
DEVICE random_source random_for_slice(const chain *c, int slice, int purpose) {
    const unsigned long key = c->point.seed ^ (unsigned long)slice * 0x9e3779b97f4a7c15UL;
    return random_source_of(key, c->point.stream, c->point.evaluations, purpose);
}

DEVICE random_source random_for(const chain *c, int purpose) {
    return random_for_slice(c, c->slice, purpose);
}

/* Fills a work vector with standard normals, which are the same whether or not the step is spread.
 * It ends with a barrier, and no thread may have used the vector since the one before. */
DEVICE void fill_noise(const chain *c, GLOBAL float *out) {
    for (int at = 0; at < c->n; at += SLICE_FLOATS)
        write_normals(random_for_slice(c, c->slice + at / SLICE_FLOATS, FOR_MOMENTUM), out + at,
                      c->n - at < SLICE_FLOATS ? c->n - at : SLICE_FLOATS);
    BARRIER();
}

DEVICE int is_finite(double x) {
    return x > -1e300 && x < 1e300;
}

DEVICE void copy(const chain *c, GLOBAL float *to, GLOBAL const float *from) {
    const int n = c->n;
    SET_EACH(i, n, to[i], from[i]);
}

DEVICE void add_scaled(const chain *c, GLOBAL float *to, float factor, GLOBAL const float *from) {
    const int n = c->n;
    SET_EACH(i, n, to[i], to[i] + factor * from[i]);
}

/* This thread's part of a dot product. */
DEVICE double partial_dot(const chain *c, GLOBAL const float *a, GLOBAL const float *b) {
    const int n = c->n;
    double sum = 0.0;
    FOR_EACH_SUM (i, n, sum)
        sum += (double)a[i] * b[i];
    return sum;
}

/* Only for a block that sees whole vectors. */
DEVICE double dot(const chain *c, GLOBAL const float *a, GLOBAL const float *b) {
    return block_sum(c->sum_scratch, partial_dot(c, a, b));
}

/* Starts the chain here, and returns 1, unless the density or its gradient overflows. After
 * MAX_FAILED_STARTS it starts anyway. */
DEVICE int start_if_finite(chain *c, double gradient_squares) {
    c->head.started = is_finite(c->point.log_density + gradient_squares) ||
                      ++c->head.failed_starts > MAX_FAILED_STARTS;
    return c->head.started;
}

DEVICE void halve_position(const chain *c) {
    add_scaled(c, c->position, -0.5f, c->position);
}

/* Returns whether the chain can start here. If not, it halves the position, to try again with the
 * next gradient. */
DEVICE int try_start(chain *c) {
    if (!start_if_finite(c, dot(c, c->gradient, c->gradient)))
        halve_position(c);
    return c->head.started;
}

DEVICE bnnd_record record_with_lp(double lp) {
    const bnnd_record record = {.lp = lp};
    return record;
}

DEVICE GLOBAL float *record_at(const chain *c, int index) {
    return c->records + (long)index * c->settings.slots * c->settings.record_floats;
}

DEVICE GLOBAL float *record_values(const chain *c, int index) {
    return record_at(c, index) + sizeof(bnnd_record) / sizeof(float) + c->first;
}

/* Appends a record, with the parameters `values`, to the buffer that the host reads. */
DEVICE void write_record(chain *c, bnnd_record record, GLOBAL const float *values) {
    record.step = c->head.iteration;
    if (stores_scalars(c))
        *(GLOBAL bnnd_record *)record_at(c, c->head.buffered) = record;
    copy(c, record_values(c, c->head.buffered), values);

    c->head.buffered++;
}

/* Counts an iteration, and ends the stage after its last. In the second half of the stage, it also
 * adds the rows' mean log-likelihood to the running mean by which chains are compared. */
DEVICE void count_iteration(chain *c, double row_log_likelihood) {
    chain_head *head = &c->head;
    head->iteration++;
    head->done = head->iteration >= c->settings.iterations;

    if (2 * (long)head->iteration > c->settings.iterations)
        head->mean_log_likelihood +=
            (row_log_likelihood - head->mean_log_likelihood) / ++head->log_likelihood_count;
}

/* Thinning: keeps the iteration just counted if a draw is due, and returns whether it did. The
 * draws still wanted are spread evenly over the iterations still planned. */
DEVICE int keep_draw_if_due(chain *c, bnnd_record record, GLOBAL const float *values) {
    chain_head *head = &c->head;
    const long wanted = c->settings.draws - head->kept;
    if (wanted <= 0 || (head->iteration - head->last_kept_at) * wanted <
                           c->settings.iterations - head->last_kept_at)
        return 0;

    write_record(c, record, values);
    head->last_kept_at = head->iteration;
    head->done |= ++head->kept == c->settings.draws;
    return 1;
}

#endif
