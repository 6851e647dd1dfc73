/* The layout of the samplers' buffers, which the host and the kernels both include.
 *
 * A slot's work is SCALAR_FLOATS floats of room for the sampler's own struct, followed by its
 * vectors of `stride` floats each. It starts as zeros. */
#ifndef BNND_INFER_SAMPLERS_KERNELS_LAYOUT_H
#define BNND_INFER_SAMPLERS_KERNELS_LAYOUT_H

#include "bnnd/kinds.h"
#include "bnnd/limits.h"

#define SCALAR_FLOATS 64

/* Where a step is spread over many blocks, each takes a slice of every vector, this long. */
#define SLICE_FLOATS 2048

/* What a launch of a sampler's kernel does. It is the launch's argument. */
enum {
    PHASE_WHOLE,       /* one block takes the whole step */
    PHASE_WITH_REDUCE, /* the same, after it has finished the gradient (see reduce.h) */
    /* The three launches of a spread step in phases.h. */
    PHASE_MEASURE,
    PHASE_DECIDE,
    PHASE_MOVE,
    /* The two launches of a spread step that needs no sums: see open_chain in chain.h. */
    PHASE_VECTORS,
    PHASE_SCALARS,
};

/* A slot's exchange is what the phases of one step pass on: a plan of PLAN_DOUBLES, the totals
 * [sums], and their shares [sums][shares]. It is no part of the slot's state. */
#define PLAN_DOUBLES 10
#define HAMILTONIAN_SUMS 2
#define NUTS_SUMS(max_tree_depth) (HAMILTONIAN_SUMS + 6 * (max_tree_depth))
#define MCLMC_SUMS 7

typedef struct {
    long work_floats, exchange_doubles; /* for each slot */
    int sums, shares;                   /* there is a share for each warp that measures */
    int dimension, stride;
    int slots;
    int record_floats, capacity; /* the records are [capacity][slot][record_floats] */
    int iterations;              /* the host may change it between slices, to keep to a budget */
    int draws;                   /* to keep, evenly spaced; 0 while adapting */
    int metric;                  /* a bnnd_metric */
    int max_tree_depth, leapfrog_steps;
    int particles, rank, stops_itself;
    int is_update; /* see bnnd_request */
    float target_accept, energy_variance, learning_rate;
    float batch_share; /* the minibatch's share of the rows */
    float heat;        /* the nats by which minibatches may lower the log density: see sghmc.c */
    int tiles, tiled_floats; /* of a Kronecker metric, and the parameters in them */
    int replays;             /* earlier draws at the end of the work: see kronecker_replay.h */
} sampler_settings;

/* Some of a layer's units, by some of its inputs. On the device, the tiles follow the settings. */
typedef struct {
    long matrices;              /* where its own start among the metric's */
    int weight, row_step, bias; /* offsets into a position; `bias` is -1 if the tile has none */
    int units, inputs;
    int first_thread;
} kronecker_tile;

#define KRONECKER_PADDED(size) (((size) + 15) / 16 * 16)
#define KRONECKER_VECTORS 3 /* before the tiles' matrices */

/* What every sampler keeps for a chain, and the host reads after each slice. */
typedef struct {
    unsigned long evaluations;
    double mean_log_likelihood; /* of a row, over the second half of the stage */
    int log_likelihood_count;   /* the iterations in that mean */
    int stage;                  /* from 1; 0 before the first */
    int has_position;           /* it has been given a starting point */
    int shortened;              /* `max_seconds` cut some stage short */
    int started, failed_starts; /* see try_start in chain.h */
    int iteration, done;
    int kept, last_kept_at; /* the draws kept so far, and the iteration of the last */
    int buffered;           /* records that the host has not yet taken */
    float step_size;
    float fraction;    /* the progress of a stage that stops on convergence; else 0 */
    float brevity;     /* see bnnd_slot */
    int settled_stage; /* the `stage` after which its fit ended early, or 0 */
} chain_head;

/* A chain's own number of iterations in a stage. */
#define OWN_ITERATIONS(iterations, brevity) ((iterations) - (int)((float)(iterations) * (brevity)))

/* The work vectors of a metric (see metric.h). Every metric has its scales, a scratch vector, and
 * six of running moments. A dense one adds its Cholesky factor, the transpose of that, and
 * a covariance in double. A low-rank one adds its factors, their directions, and LOW_RANK_DRAWS
 * draws with their gradients. */
#define LOW_RANK_DRAWS 128
#define METRIC_VECTORS(metric, dimension, rank) \
    (8 + ((metric) == BNND_METRIC_DENSE      ? 4 * (dimension) \
          : (metric) == BNND_METRIC_LOW_RANK ? 1 + (rank) + 2 * LOW_RANK_DRAWS \
                                             : 0))

/* Each sampler's own work vectors. Those of its metric come after them. */
#define NUTS_VECTORS(max_tree_depth) (12 + 3 * (max_tree_depth))
#define HMC_VECTORS 5
#define MCLMC_VECTORS 5

#define ADAM_VECTORS 2
#define SGHMC_VECTORS 3
/* The guide with its gradient and two moments, the noise, and room for the low-rank algebra. */
#define SVI_VECTORS(rank, stride) \
    (4 * (2 + (rank)) + 1 + ((rank) ? (BNND_MAX_RANK + 2 * (rank) * (rank)) / (stride) + 1 : 0))

#endif
