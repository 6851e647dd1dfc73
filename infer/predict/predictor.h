/* The predictor's own types and functions, which the files of infer/predict/ share. */
#ifndef BNND_INFER_PREDICT_PREDICTOR_H
#define BNND_INFER_PREDICT_PREDICTOR_H

#include "bnnd/forward.h"
#include "bnnd/predict.h"
#include "infer/predict/kernels/query.h"

#include <stdatomic.h>

/* How to turn one target's encoded values into the user's units. */
typedef struct {
    double center, scale;
    int classes; /* of a class target, or the values of a discrete one */
    /* Neither has limits unless the likelihood respects them. */
    bnnd_bounds bounds;
    bnnd_support support;
} target_units;

enum { DRAW_PARAMETERS, DRAW_SIGMAS, DRAW_BUFFERS };

/* A fit's draws on a device, which predictors share. Only `references` ever changes. */
typedef struct {
    atomic_int references;
    bnnd_buffer *buffers[DRAW_BUFFERS];
    size_t bytes;
    query_info base_query;          /* the members that are the same in every query */
    int classes;                    /* the most that a target has */
    double values[BNND_MAX_VALUES]; /* [base_query.value_count], in the user's units */
    float max_extrapolation_sd;     /* the limit of a cell's `extrapolation_sd` */
    target_units targets[];
} device_draws;

enum { WORK_QUERY, WORK_PROBABILITIES, WORK_CELLS, WORK_MIXTURES, WORK_ANSWERS, WORK_BUFFERS };

struct bnnd_predictor {
    bnnd_stream *stream;
    device_draws *posterior;
    size_t chunk_bytes; /* the device memory that one chunk of rows may take */
    bnnd_forward *forward;
    int tiles; /* the most tiles of rows that `forward` can take */
    bnnd_buffer *work[WORK_BUFFERS];
    size_t work_bytes[WORK_BUFFERS];
};

/* Chooses how many of `rows` go in a chunk, if each needs `row_bytes` in addition to the network's
 * outputs, and makes `predictor->forward` large enough for one. */
bnnd_status predictor_prepare_chunks(bnnd_predictor *predictor, int64_t rows, size_t row_bytes,
                                     int *chunk_rows, bnnd_error *err);

/* Grows each work buffer to at least its size in `bytes`. */
bnnd_status predictor_reserve(bnnd_predictor *predictor, const size_t bytes[WORK_BUFFERS],
                              bnnd_error *err);

/* One row and one target, as the kernels were given it and as they answered. */
typedef struct {
    int64_t row;
    int target;
    const cell_info *cell;
    const double *answer;
} answered_cell;

/* What a prediction asks of the kernels, and what to do with their answers. */
typedef struct {
    /* The predictor's `base_query`, with what is asked filled in. query_run sets `width`,
     * `samples_at` and `copies_at`. */
    query_info info;
    const double *probabilities; /* [info.quantiles] */
    bool wants_noise, wants_crps;
    const bnnd_predict_query *request; /* for its `piece` and `watch` */
    void (*store)(void *context, const answered_cell *answered);
    void *context;
    bool missed_tolerance; /* set by query_run: see bnnd_prediction */
} predict_query;

/* Asks for the mean, or the class probabilities, under each sample's draw. */
void query_copy_outcomes(const device_draws *posterior, query_info *info);

/* Runs the kernels over the rows in chunks, and passes each cell's answer to `store`. */
bnnd_status query_run(bnnd_predictor *predictor, const bnnd_rows *rows, predict_query *query,
                      bnnd_error *err);

/* Converts a log density of the encoded target into one of the target in the user's units. */
double log_density_in_units(const device_draws *posterior, const answered_cell *answered,
                            double encoded);

/* Decodes a value, and returns the nearest one that the target can take. */
double value_in_units(const device_draws *posterior, int target, double encoded);
/* The same for a mean, and the factor for an sd, as the kernels give them. */
double mean_in_units(const device_draws *posterior, int target, double encoded);
double unit_of_moments(const device_draws *posterior, int target);

/* A predictor like `original`, but for another network with the same outputs. `parameters` is
 * [draw][dimension], and `sigmas` is what the original's buffer of them holds. Close it even on
 * failure. */
bnnd_status predictor_with_network(const bnnd_predictor *original, const bnnd_network *network,
                                   const float *parameters, const float *sigmas,
                                   bnnd_predictor **out, bnnd_error *err);

/* A predictor with room for some of the original's draws. Filling it gives it those from number
 * `first` on, `spacing` apart, and it may be filled again. */
bnnd_status predictor_open_subset(const bnnd_predictor *original, int draws, bnnd_predictor **out,
                                  bnnd_error *err);
bnnd_status predictor_fill_subset(bnnd_predictor *subset, const bnnd_predictor *original, int first,
                                  int spacing, bnnd_error *err);

/* Chooses the draws that samples come from: sets `first_draw` and `draw_step`. */
void order_draws(uint64_t seed, query_info *info);

/* Fills in the prediction's `gradient` for `rows`, from its row `first` on. */
bnnd_status predict_gradient(bnnd_predictor *predictor, const bnnd_rows *rows,
                             bnnd_prediction *prediction, int64_t first, bnnd_error *err);

/* The network with `inputs` more inputs to its first layer, or fewer if that is negative. */
bnnd_network network_with_more_inputs(const bnnd_network *network, int inputs);

/* A predictor's network has an extra input for each categorical feature, which is 1 in a row whose
 * level the fit never saw. In each draw, that input's weights make the level act like one of the
 * known ones. With a NULL `encoding`, the network is unchanged. */
bnnd_network network_with_unseen(const bnnd_network *network, const bnnd_encoding *encoding);

/* Makes the parameters of such a network from those of draw number `draw`. `shift` is scratch for
 * one feature's inputs. */
void parameters_with_unseen(const bnnd_network *network, const bnnd_encoding *encoding, int draw,
                            const float *parameters, float *shift, float *out);

student_tail student_tail_fit(double df);

#endif
