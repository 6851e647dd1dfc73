/* What the host tells the kernels of prediction, and where they answer. Both sides read this file.
 *
 * A slot is a row, and a cell is one target of one row. A block's threads, or its SIMD lanes, share
 * out the draws, so nothing of a row's answer depends on another row. All is in encoded units. */
#ifndef BNND_INFER_KERNELS_QUERY_H
#define BNND_INFER_KERNELS_QUERY_H

#include "bnnd/network.h"
#include "models/kernels/likelihoods/student_tail.h"

/* A cell's mixture is these columns, each one float for every draw. The summary kernels write them
 * for the others. */
enum {
    COLUMN_SHARE, /* 1, or 0 in the copies of the last draw that pad a column */
    COLUMN_LOG_LIKELIHOOD,
    COLUMN_LOCATION,
    COLUMN_SIGMA,
    COLUMN_INVERSE_SIGMA,
    COLUMN_MEAN,
    COLUMN_SD,
    NUMERIC_COLUMNS,

    COLUMN_ENTROPY = COLUMN_LOCATION,
    COLUMN_CLASSES /* and one more for each further class: its probability */
};

/* A cell's answer is these doubles, then its quantiles or class probabilities, then its samples,
 * and then copies of what those samples' draws hold, such as their means. */
enum {
    ANSWER_LOG_DENSITY,
    ANSWER_MEAN,
    ANSWER_EPISTEMIC_VARIANCE,
    ANSWER_ALEATORIC_VARIANCE,
    ANSWER_PIT,
    ANSWER_CRPS_BELOW,
    ANSWER_CRPS_ABOVE,
    ANSWER_CENTER, /* with the next two, guides the searches along the distribution function */
    ANSWER_WIDTH,
    ANSWER_NARROWEST,
    ANSWER_LIST,

    ANSWER_MEAN_ENTROPY = ANSWER_MEAN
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
    int wants_pit;
    int counts, logarithmic; /* what kind of target the likelihood has */
    student_tail tail;
    bnnd_network network;
} query_info;

typedef struct {
    unsigned long noise_key; /* tells its samples' noise from that of other rows */
    float y;                 /* 0 where it is not `known` */
    float offset;
    float scale; /* of the encoding */
    int known;
    int classes;
    int padding;
} cell_info;

#endif
