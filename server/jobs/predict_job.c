/* A job of kind "predict": scores a stored table piece by piece, into the job's file of results.
 * Its memory does not grow with the table, unless the fit is a neural ODE, whose rows depend on
 * those before them. The pieces follow from the fit and the options alone,
 * so a job that is stopped and continued gives the same bits. */
#include "server/formats/json.h"
#include "server/jobs/result.h"
#include "server/jobs/work.h"
#include "server/store/datasets.h"

enum {
    PIECE_PRODUCTS = 1 << 30, /* about a slice of a CPU's time */
    MIXTURE_PRODUCTS = 300,   /* what a draw costs a row beside the network */
    PIECE_VALUES = 1 << 20,
    LEAST_PIECE_ROWS = 128,
    MOST_PIECE_ROWS = 8192,
};

typedef struct {
    open_fit *fit;
    table_window *table; /* NULL where the answer holds every row */
    int64_t rows, piece_rows;
    bnnd_notes warnings;
    table_answer answer;

    bnnd_stream *stream;
    bnnd_predictor *predictor;
    result_file *result;
    bool saved;
} predict_state;

static bnnd_predictor_spec predictor_spec_of(const open_fit *fit) {
    return (bnnd_predictor_spec){&fit->network, fit->encoding.targets, &fit->draws,
                                 BNND_MAX_PREDICTION_DRAWS};
}

/* ---- Loading ---- */

static int64_t affordable_rows(const open_fit *fit) {
    const int64_t draws =
        MIN((int64_t)fit->draws.chains * fit->draws.draws, BNND_MAX_PREDICTION_DRAWS);
    const int64_t in_time = PIECE_PRODUCTS / (draws * (fit->network.dimension + MIXTURE_PRODUCTS));
    const int64_t in_memory = 1 + PIECE_VALUES / (1 + fit->network.inputs);
    return MIN(CLAMP(in_time, LEAST_PIECE_ROWS, MOST_PIECE_ROWS), in_memory);
}

static bnnd_status open_table(job_work *work, predict_state *state, bnnd_error *err) {
    const bnnd_encoding *encoding = &state->fit->encoding;
    TRY(dataset_open(work->services->store, work->spec.data.dataset, &work->dataset,
                     state->piece_rows, &state->table, err));
    state->rows = table_window_rows(state->table);
    for (int f = 0; f < encoding->feature_count; f++)
        TRY(table_window_show(state->table, encoding->features[f].name, err));
    for (int t = 0; t < encoding->shape.targets; t++)
        TRY(table_window_show(state->table, encoding->targets[t].name, err));
    TRY(table_window_show(state->table, encoding->weights, err));
    return table_window_show(state->table, encoding->offset, err);
}

static bnnd_status open_answer(const job_work *work, predict_state *state, const bnnd_table *table,
                               bnnd_error *err) {
    const bnnd_status status = answer_open(state->fit, table, &work->spec.options.predicting,
                                           TO_PREDICT, &state->warnings, &state->answer, err);
    if (status != BNND_OK && field_find(&predict_option_fields, err->field))
        field_blame_within(err, "options");
    TRY(status);
    const int64_t in_memory = 1 + state->answer.most_rows * PIECE_VALUES / BNND_MAX_REPLY_VALUES;
    state->piece_rows = MIN(state->piece_rows, in_memory);
    return BNND_OK;
}

static bnnd_status read_piece(void *context, int64_t index, const bnnd_table **out,
                              bnnd_error *err) {
    predict_state *state = context;
    return table_window_move(state->table, index * state->piece_rows, state->piece_rows, out, err);
}

/* The answer is opened on no rows, which checks the options and that the columns are there. */
static bnnd_status read_in_pieces(job_work *work, predict_state *state, bnnd_error *err) {
    const bnnd_table *empty;
    TRY(open_table(work, state, err));
    TRY(table_window_move(state->table, 0, 0, &empty, err));
    TRY(open_answer(work, state, empty, err));
    const bnnd_table_pieces pieces = {CEIL_DIV(state->rows, state->piece_rows), read_piece, state};
    return bnnd_encode_survey(&state->fit->encoding, &pieces, &state->warnings, err);
}

static bnnd_status read_whole(job_work *work, predict_state *state, bnnd_error *err) {
    bnnd_table table;
    TRY(dataset_load(work->services->store, work->spec.data.dataset, &work->dataset, &table, err));
    state->rows = table.rows;
    const bnnd_status status = open_answer(work, state, &table, err);
    bnnd_table_free(&table);
    return status;
}

static bnnd_status require(const char *given, const char *field, const char *meaning,
                           bnnd_error *err) {
    if (given) return BNND_OK;
    return FAIL_FIELD(err, field, "A predict job needs `%s`: the id or name of %s.", field,
                      meaning);
}

static bnnd_status load(job_work *work, bnnd_error *err) {
    predict_state *state = work->state;
    TRY(require(work->spec.fit, "fit", "the fit to predict with", err));
    TRY(require(work->spec.data.dataset, "dataset", "the table to score", err));
    TRY(work_find_device(work, work->spec.device, err));
    TRY(work_open_fit(work, "fit", work->spec.fit, &state->fit, err));
    state->piece_rows = affordable_rows(state->fit);
    TRY(state->fit->encoding.time.name ? read_whole(work, state, err)
                                       : read_in_pieces(work, state, err));

    const bnnd_predictor_spec predictor = predictor_spec_of(state->fit);
    const json_t *diagnostics = json_object_get(state->fit->description, "diagnostics");
    work->device_bytes = bnnd_predictor_need(work->device, &predictor);
    work->facts = json_pack("{ss ss? sI so}", "fit", work->fit.text, "verdict",
                            json_string_value(json_object_get(diagnostics, "verdict")), "rows",
                            (json_int_t)state->rows, "warnings", json_of_notes(&state->warnings));
    return BNND_OK;
}

/* ---- Running ---- */

static bnnd_status open_result(job_work *work, file_path folder, bool after_crash,
                               bnnd_error *err) {
    (void)after_crash; /* every piece is kept as soon as it is made */
    predict_state *state = work->state;
    const bnnd_predictor_spec predictor = predictor_spec_of(state->fit);
    TRY(folder_make(folder.text, err));
    TRY(result_continue(folder.text, &state->answer, state->rows, state->piece_rows, &state->result,
                        err));
    if (result_see(state->result).has_nulls) answer_warn_of_nulls(&state->answer);
    TRY(bnnd_stream_open(work->device, BNND_STREAM_BATCH, &state->stream, err));
    return bnnd_predictor_open(state->stream, &predictor, &state->predictor, err);
}

static bnnd_status step(job_work *work, bnnd_error *err) {
    predict_state *state = work->state;
    const compute_cost before = cost_reading(state->stream);
    const result_progress so_far = result_see(state->result);
    if (state->table) {
        const bnnd_table *piece;
        TRY(table_window_move(state->table, so_far.rows, state->piece_rows, &piece, err));
        TRY(answer_move_on(&state->answer, piece, so_far.rows, err));
    }
    TRY(answer_rows(&state->answer, state->predictor, so_far.rows - state->answer.origin,
                    MIN(state->piece_rows, state->rows - so_far.rows), err));
    TRY(result_append(state->result, &state->answer, cost_add(so_far.cost, state->stream, before),
                      err));
    state->saved = true;
    return BNND_OK;
}

static job_progress see(const job_work *work, bnnd_notes *warnings) {
    const predict_state *state = work->state;
    const result_progress so_far = result_see(state->result);
    if (warnings) *warnings = state->warnings;
    return (job_progress){.phase = "predicting",
                          .fraction = (double)so_far.rows / (double)MAX(state->rows, 1),
                          .cost = so_far.cost,
                          .computed = so_far.rows == state->rows,
                          .saved = state->saved};
}

static bnnd_status save(job_work *work, bnnd_error *err) {
    return result_sync(((predict_state *)work->state)->result, err);
}

static bnnd_status conclude(job_work *work, made_fit *out, bnnd_error *err) {
    (void)out;
    return save(work, err);
}

static void release(job_work *work) {
    predict_state *state = work->state;
    result_close(state->result);
    bnnd_predictor_close(state->predictor);
    bnnd_stream_close(state->stream);
    answer_close(&state->answer);
    table_window_close(state->table);
    fit_close(state->fit);
}

const job_kind predict_job = {.state_bytes = sizeof(predict_state),
                              .keeps_folder = true,
                              .load = load,
                              .open = open_result,
                              .step = step,
                              .see = see,
                              .save = save,
                              .conclude = conclude,
                              .release = release};
