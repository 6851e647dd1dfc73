/* The layout of the buffers of prediction, which the host and the kernels both include.
 *
 * A launch's SLOT is a row, and a cell is one target of one row. A block's threads, or its SIMD
 * lanes, divide the draws among them, so no row's answer depends on another row. Everything is in
 * encoded units. */
#ifndef BNND_INFER_PREDICT_KERNELS_QUERY_H
#define BNND_INFER_PREDICT_KERNELS_QUERY_H

#include "bnnd/network.h"
#include "bnnd/support.h"
#include "models/likelihoods/student_tail.h"

/* A cell's mixture is these columns, each with one float for every draw. The kernel predict_numbers
 * or predict_classes writes them, and the other kernels read them. */
enum {
    COLUMN_MASK, /* 1, or 0 in the copies of the last draw that pad a column */
    COLUMN_LOG_LIKELIHOOD,
    COLUMN_MEAN,
    COLUMN_SD,

    /* For a numeric target: the COMPONENT_ columns for each component, and then the network's extra
     * outputs. */
    COLUMN_COMPONENTS,

    /* For a likelihood of classes. */
    COLUMN_ENTROPY = COLUMN_COMPONENTS,
    COLUMN_CLASSES /* the first class's probability; the other classes follow */
};

enum {
    COMPONENT_WEIGHT, /* 0 in the padding; they add up to 1 minus any share of zeros */
    COMPONENT_LOCATION,
    COMPONENT_SIGMA,
    COMPONENT_INVERSE_SIGMA,
    COMPONENT_COLUMNS
};

#define COMPONENT_COLUMN(k, which) (COLUMN_COMPONENTS + (k)*COMPONENT_COLUMNS + (which))

/* A cell's answer is these doubles, then its class probabilities, then its quantiles (of each
 * class's probability, if it has classes), then its samples, and then copies of what those samples'
 * draws hold, such as their means. */
enum {
    ANSWER_LOG_DENSITY,
    ANSWER_MEAN,
    ANSWER_EPISTEMIC_VARIANCE,
    ANSWER_ALEATORIC_VARIANCE,
    ANSWER_PIT,
    ANSWER_CRPS_BELOW,
    ANSWER_CRPS_ABOVE,
    /* These three guide the searches for quantiles and the CRPS: the mixture's mean, its sd, and
     * its smallest sigma. */
    ANSWER_CENTER,
    ANSWER_WIDTH,
    ANSWER_NARROWEST,
    ANSWER_ZERO_SHARE, /* the learned share of exact zeros, or 0 */
    ANSWER_LIST,       /* where the quantiles or class probabilities start */

    ANSWER_MEAN_ENTROPY = ANSWER_PIT
};

typedef struct {
    unsigned long seed;
    int draws, stride; /* `stride` floats from a column to the next */
    int columns;       /* of a cell's mixture */
    int width;         /* doubles in a cell's answer */
    int quantiles, samples;
    int samples_at, copies_at; /* within an answer, or 0 where they are not wanted */
    int copied_column, copies; /* the columns to copy for each sample's draw */
    int first_draw, draw_step; /* sample s comes from draw (first_draw + s draw_step) % draws */
    /* Draw d is number draw_origin + d draw_spacing of the fit's, and takes that one's noise. */
    int draw_origin, draw_spacing;
    int wants_pit;
    int counts, logarithmic; /* what kind of target the likelihood has */
    /* The values of a discrete numeric target, which the likelihood treats as classes. For any
     * other target `value_count` is 0. */
    int value_count;
    float values[BNND_MAX_VALUES];
    student_tail tail;
    bnnd_network network;
} query_info;

typedef struct {
    unsigned long noise_key; /* makes its samples' noise differ from that of other rows */
    float y;                 /* 0 where it is not `known` */
    float below, above;      /* `y` stands for the interval from y - below to y + above */
    float offset;
    /* For a row far from the training rows: the sd of the noise that each draw adds to the
     * location, or to each logit. */
    float extrapolation_sd;
    float scale; /* of the encoding */
    bnnd_support support;
    int known;
    int censoring; /* BNND_UNCENSORED, or the side of `y` on which the target lies */
    int classes;
} cell_info;

#endif
