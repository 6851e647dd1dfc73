/* A job of kind "predict": scores a stored table piece by piece, into the job's file of results.
 * Its memory does not grow with the table, unless the fit is a neural ODE, whose rows depend on
 * those before them. The pieces follow from the fit and the options alone, so a job that is stopped
 * and continued gives the same bits.
 *
 * On several devices, or on a cluster, each task scores a run of pieces into a file of its own, and
 * the conclusion joins those. */
#include "server/fits/groups.h"
#include "server/formats/json.h"
#include "server/jobs/crew.h"
#include "server/jobs/fitting.h"
#include "server/jobs/result.h"
#include "server/jobs/work.h"

enum {
    PIECE_PRODUCTS = 1 << 30, /* about a slice of a CPU's time */
    MIXTURE_PRODUCTS = 300,   /* what a draw costs a row beside the network */
    PIECE_VALUES = 1 << 20,
    LEAST_PIECE_ROWS = 128,
    MOST_PIECE_ROWS = 8192,
    LEAST_NODE_PIECES = 32,
    MOST_NODE_TASKS = 64, /* each checks the whole table */
};

/* What one task needs. */
typedef struct {
    table_window *table; /* NULL where the answer holds every row */
    table_answer answer;
    fit_predictor predictor;
    result_file *result;
    int64_t first, end; /* of its rows */
    bool saved;
} task_scorer;

typedef struct {
    open_fit *fit;
    int64_t rows, piece_rows;
    bnnd_notes warnings;
    /* The first is loaded even where this process runs no task, and alone gives warnings. */
    task_scorer scorers[BNND_MAX_JOB_DEVICES];
    int scorer_count; /* that are open */
    double step_end;
    bool is_joined;
} predict_state;

/* ---- Loading ---- */

/* Each member that a piece meets costs some launches, so a fit of groups gets large pieces. */
static int64_t affordable_rows(const open_fit *whole) {
    const open_fit *fit = whole->groups ? whole->groups->members[0] : whole;
    const int64_t draws =
        MIN((int64_t)fit->draws.chains * fit->draws.draws, BNND_MAX_PREDICTION_DRAWS);
    const int64_t in_time = PIECE_PRODUCTS / (draws * (fit->network.dimension + MIXTURE_PRODUCTS));
    const int64_t least = MAX(LEAST_PIECE_ROWS, whole->groups ? 32 * whole->groups->count : 0);
    const int64_t in_memory = 1 + PIECE_VALUES / (1 + fit->network.inputs);
    return MIN(CLAMP(in_time, least, MOST_PIECE_ROWS), in_memory);
}

static bnnd_status open_window(job_work *work, task_scorer *scorer, bnnd_error *err) {
    predict_state *state = work->state;
    const bnnd_encoding *encoding = &state->fit->encoding;
    TRY(work_open_table(work, state->piece_rows, &scorer->table, err));
    state->rows = table_window_rows(scorer->table);
    for (int f = 0; f < encoding->feature_count; f++)
        TRY(table_window_show(scorer->table, encoding->features[f].name, err));
    for (int t = 0; t < encoding->shape.targets; t++)
        TRY(table_window_show(scorer->table, encoding->targets[t].name, err));
    TRY(table_window_show(scorer->table, encoding->weights, err));
    return table_window_show(scorer->table, encoding->offset, err);
}

static bnnd_status open_answer(const job_work *work, task_scorer *scorer, const bnnd_table *table,
                               bnnd_error *err) {
    predict_state *state = work->state;
    const bnnd_status status =
        answer_open(state->fit, table, &work->spec.options.predicting, TO_PREDICT,
                    scorer == state->scorers ? &state->warnings : NULL, &scorer->answer, err);
    if (status != BNND_OK && field_find(&predict_option_fields, err->field))
        field_blame_within(err, "options");
    TRY(status);
    const int64_t in_memory = 1 + scorer->answer.most_rows * PIECE_VALUES / BNND_MAX_REPLY_VALUES;
    state->piece_rows = MIN(state->piece_rows, in_memory);
    return BNND_OK;
}

/* The answer is opened on no rows, which checks the options and that the columns are there. */
static bnnd_status read_in_pieces(job_work *work, task_scorer *scorer, bnnd_error *err) {
    const bnnd_table *empty;
    TRY(open_window(work, scorer, err));
    TRY(table_window_move(scorer->table, 0, 0, &empty, err));
    return open_answer(work, scorer, empty, err);
}

static bnnd_status read_whole(job_work *work, task_scorer *scorer, bnnd_error *err) {
    bnnd_table table;
    TRY(work_load_table(work, NULL, &table, err));
    ((predict_state *)work->state)->rows = table.rows;
    const bnnd_status status = open_answer(work, scorer, &table, err);
    bnnd_table_free(&table);
    return status;
}

static bnnd_status load_scorer(job_work *work, task_scorer *scorer, bnnd_error *err) {
    const predict_state *state = work->state;
    return (state->fit->encoding.time.name ? read_whole : read_in_pieces)(work, scorer, err);
}

static bnnd_status read_piece(void *context, int64_t index, const bnnd_table **out,
                              bnnd_error *err) {
    predict_state *state = context;
    return table_window_move(state->scorers->table, index * state->piece_rows, state->piece_rows,
                             out, err);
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
    TRY(work_find_devices(work, NULL, err));
    TRY(work_open_fit(work, "fit", work->spec.fit, &state->fit, err));
    state->piece_rows = affordable_rows(state->fit);
    TRY(load_scorer(work, state->scorers, err));
    const bnnd_table_pieces pieces = {CEIL_DIV(state->rows, state->piece_rows), read_piece, state};
    if (state->scorers->table && !work->services->task)
        TRY(answer_survey(&state->scorers->answer, &pieces, err));

    work->task_count =
        (int)(work->node_device ? CLAMP(pieces.count / LEAST_NODE_PIECES, 1, MOST_NODE_TASKS)
                                : CLAMP(pieces.count, 1, work->devices.count));
    work->device_bytes = fit_predictor_need(work->devices.items[0], state->fit);
    const json_t *diagnostics = json_object_get(state->fit->description, "diagnostics");
    work->facts = json_pack("{ss ss? sI so}", "fit", work->fit.text, "verdict",
                            json_string_value(json_object_get(diagnostics, "verdict")), "rows",
                            (json_int_t)state->rows, "warnings", json_of_notes(&state->warnings));
    return BNND_OK;
}

/* ---- Running ---- */

static int64_t first_row_of(const job_work *work, int task) {
    const predict_state *state = work->state;
    const int64_t pieces = CEIL_DIV(state->rows, state->piece_rows);
    return MIN(pieces * task / work->task_count * state->piece_rows, state->rows);
}

/* A lone local task writes the job's own result. */
static bool needs_joining(const job_work *work) {
    return work->task_count > 1 || work->node_device;
}

/* Every piece is kept as soon as it is made, so there is no need to save early after a crash. */
static bnnd_status open_scorer(job_work *work, int task, task_scorer *scorer, bnnd_error *err) {
    const predict_state *state = work->state;
    if (scorer != state->scorers) TRY(load_scorer(work, scorer, err));
    scorer->first = first_row_of(work, task);
    scorer->end = first_row_of(work, task + 1);
    const file_path folder =
        needs_joining(work) ? task_folder(work->tasks.text, task) : work->place.home;
    TRY(folder_make(folder.text, err));
    TRY(result_continue(folder.text, &scorer->answer, scorer->end - scorer->first,
                        state->piece_rows, &scorer->result, err));
    if (result_see(scorer->result).has_nulls) answer_warn_of_nulls(&scorer->answer);
    TRY(bnnd_stream_open(work->devices.items[task % work->devices.count], BNND_STREAM_BATCH,
                         &scorer->predictor.stream, err));
    return fit_predictor_fill(state->fit, &scorer->predictor, err);
}

static bnnd_status open_scorers(job_work *work, bnnd_error *err) {
    predict_state *state = work->state;
    const task_range own = work_own_tasks(work);
    for (int task = own.first; task < own.end; task++, state->scorer_count++)
        TRY(open_scorer(work, task, &state->scorers[state->scorer_count], err));
    return BNND_OK;
}

static int64_t next_row(const task_scorer *scorer) {
    return scorer->first + result_see(scorer->result).rows;
}

static bnnd_status score_piece(const predict_state *state, task_scorer *scorer, bnnd_error *err) {
    const compute_cost before = cost_reading(scorer->predictor.stream);
    const int64_t first = next_row(scorer), count = MIN(state->piece_rows, scorer->end - first);
    if (scorer->table) {
        const bnnd_table *piece;
        TRY(table_window_move(scorer->table, first, count, &piece, err));
        TRY(answer_move_on(&scorer->answer, piece, first, err));
    }
    TRY(answer_rows(&scorer->answer, &scorer->predictor, first - scorer->answer.origin, count,
                    err));
    const compute_cost cost =
        cost_add(result_see(scorer->result).cost, scorer->predictor.stream, before);
    TRY(result_append(scorer->result, &scorer->answer, cost, err));
    scorer->saved = true;
    return BNND_OK;
}

static bnnd_status step_scorer(void *context, int index, bnnd_error *err) {
    predict_state *state = context;
    task_scorer *scorer = &state->scorers[index];
    while (next_row(scorer) < scorer->end) {
        TRY(score_piece(state, scorer, err));
        if (bnnd_seconds() >= state->step_end) break;
    }
    return BNND_OK;
}

static bnnd_status step(job_work *work, bnnd_error *err) {
    predict_state *state = work->state;
    state->step_end = work_step_end(state->scorer_count);
    return crew_run(&(crew_order){step_scorer, state, .end = state->scorer_count}, err);
}

static job_progress see(const job_work *work, bnnd_notes *warnings) {
    const predict_state *state = work->state;
    if (warnings) *warnings = state->warnings;
    job_progress whole = NO_PARTS;
    for (const task_scorer *own = state->scorers; own < state->scorers + state->scorer_count;
         own++) {
        const result_progress so_far = result_see(own->result);
        const job_progress part = {.fraction =
                                       (double)so_far.rows / (double)MAX(own->end - own->first, 1),
                                   .cost = so_far.cost,
                                   .computed = next_row(own) == own->end,
                                   .saved = own->saved};
        progress_join(&whole, part, 1.0 / state->scorer_count);
    }
    whole.phase = "predicting";
    if (work_is_remote(work)) whole.computed = state->is_joined;
    return whole;
}

static bnnd_status save(job_work *work, bnnd_error *err) {
    predict_state *state = work->state;
    for (int i = 0; i < state->scorer_count; i++) TRY(result_sync(state->scorers[i].result, err));
    return BNND_OK;
}

/* ---- Concluding ---- */

static bnnd_status join_results(job_work *work, result_file **whole, bnnd_error *err) {
    predict_state *state = work->state;
    table_answer *answer = &state->scorers->answer;
    TRY(result_continue(work->place.home.text, answer, state->rows, state->piece_rows, whole, err));
    for (int task = 0; task < work->task_count; task++)
        TRY(result_absorb(*whole, task_folder(work->tasks.text, task).text,
                          first_row_of(work, task), err));
    if (result_see(*whole).has_nulls && !answer->warned_of_nulls) answer_warn_of_nulls(answer);
    state->is_joined = true;
    return result_sync(*whole, err);
}

static bnnd_status conclude(job_work *work, made_fit *out, bnnd_error *err) {
    (void)out;
    TRY(save(work, err));
    if (!needs_joining(work) || !work->course->see(work, NULL).computed) return BNND_OK;
    result_file *whole = NULL;
    const bnnd_status status = join_results(work, &whole, err);
    result_close(whole);
    return status;
}

static void release(job_work *work) {
    predict_state *state = work->state;
    for (task_scorer *own = state->scorers; own < state->scorers + BNND_MAX_JOB_DEVICES; own++) {
        result_close(own->result);
        fit_predictor_close(&own->predictor);
        answer_close(&own->answer);
        table_window_close(own->table);
    }
    fit_close(state->fit);
}

const job_kind predict_job = {.state_bytes = sizeof(predict_state),
                              .has_result = true,
                              .load = load,
                              .course = {open_scorers, step, see, save, conclude},
                              .release = release};
