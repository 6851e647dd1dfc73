/* A job of kind "predict": scores a stored table piece by piece, into the job's file of results.
 * Its memory does not grow with the table, unless the fit is a neural ODE, whose rows depend on
 * those before them. The pieces follow from the fit and the options alone, so a job that is stopped
 * and continued gives the same bits.
 *
 * On several devices, or on a cluster, each task scores a run of pieces into a file of its own, and
 * the merge joins those. */
#include "server/fits/groups.h"
#include "server/jobs/runner.h"
#include "server/json/json.h"
#include "server/predict/kept.h"
#include "server/predict/result_file.h"
#include "server/sampling/fit_sampler.h"

enum {
    PIECE_PRODUCTS = 1 << 30, /* about a slice of a CPU's time */
    MIXTURE_PRODUCTS = 300,   /* what a draw costs a row beside the network */
    PIECE_VALUES = 1 << 20,
    LEAST_PIECE_ROWS = 128,
    MOST_PIECE_ROWS = 8192,
    LEAST_REMOTE_PIECES = 32,
    MOST_REMOTE_TASKS = 64, /* each checks the whole table */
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
    /* The first is loaded even if this process runs no task, and only it collects warnings. */
    task_scorer scorers[BNND_MAX_JOB_DEVICES];
} predict_state;

/* ---- Loading ---- */

/* How many rows a piece has. Each group that occurs in a piece costs some launches, so a fit of
 * groups gets large pieces. */
static int64_t affordable_rows(const open_fit *whole, bool has_gradient) {
    const open_fit *fit = whole->groups ? whole->groups->members[0] : whole;
    const int64_t draws =
        MIN((int64_t)fit->draws.chains * fit->draws.draws, BNND_MAX_PREDICTION_DRAWS);
    const int64_t passes = 1 + (has_gradient ? 2 * whole->numeric_features.count : 0);
    const int64_t in_time =
        PIECE_PRODUCTS / (passes * draws * (fit->network.dimension + MIXTURE_PRODUCTS));
    const int64_t least = MAX(LEAST_PIECE_ROWS, whole->groups ? 32 * whole->groups->count : 0);
    const int64_t in_memory = 1 + PIECE_VALUES / (1 + fit->network.inputs);
    return MIN(CLAMP(in_time, least, MOST_PIECE_ROWS), in_memory);
}

static bnnd_status open_window(loaded_job *job, task_scorer *scorer, bnnd_error *err) {
    predict_state *state = job->state;
    TRY(job_open_table(job, state->piece_rows, &scorer->table, err));
    state->rows = table_window_rows(scorer->table);
    return window_add_columns_of_fit(scorer->table, &state->fit->encoding, err);
}

static bnnd_status open_answer(loaded_job *job, task_scorer *scorer, const bnnd_table *table,
                               bnnd_error *err) {
    predict_state *state = job->state;
    if (scorer == state->scorers)
        TRY(keep_identifiers(&state->fit->encoding, table, &job->arena,
                             &job->spec.options.predicting, err));
    const bnnd_status status =
        answer_open(state->fit, table, &job->spec.options.predicting, TO_PREDICT,
                    scorer == state->scorers ? &state->warnings : NULL, &scorer->answer, err);
    if (status != BNND_OK && field_find(&predict_option_fields, err->field))
        field_blame_within(err, "options");
    TRY(status);
    if (scorer == state->scorers)
        warn_of_other_spelling(table, &state->fit->encoding, &state->warnings);

    const int64_t in_memory =
        1 + scorer->answer.max_piece_rows * PIECE_VALUES / BNND_MAX_REPLY_VALUES;
    state->piece_rows = MIN(state->piece_rows, in_memory);
    return BNND_OK;
}

/* The answer is opened on no rows, which checks the options and that the columns are there. */
static bnnd_status read_in_pieces(loaded_job *job, task_scorer *scorer, bnnd_error *err) {
    const bnnd_table *empty;
    TRY(open_window(job, scorer, err));
    TRY(table_window_read(scorer->table, 0, 0, &empty, err));
    return open_answer(job, scorer, empty, err);
}

static bnnd_status read_whole(loaded_job *job, task_scorer *scorer, bnnd_error *err) {
    bnnd_table table;
    TRY(job_load_table(job, NULL, &table, err));
    ((predict_state *)job->state)->rows = table.rows;
    const bnnd_status status = open_answer(job, scorer, &table, err);
    bnnd_table_free(&table);
    return status;
}

static bnnd_status load_scorer(loaded_job *job, task_scorer *scorer, bnnd_error *err) {
    const predict_state *state = job->state;
    return (state->fit->encoding.time.name ? read_whole : read_in_pieces)(job, scorer, err);
}

static bnnd_status read_piece(void *context, int64_t index, const bnnd_table **out,
                              bnnd_error *err) {
    predict_state *state = context;
    return table_window_read(state->scorers->table, index * state->piece_rows, state->piece_rows,
                             out, err);
}

static bnnd_status require(const char *given, const char *field, const char *meaning,
                           bnnd_error *err) {
    if (given)
        return BNND_OK;
    return FAIL_FIELD(err, field, "A predict job needs `%s`: the id or name of %s.", field,
                      meaning);
}

/* Checks that the table has the columns to keep and, given a `folder`, saves them there. */
static bnnd_status with_kept_columns(loaded_job *job, const char *folder, bnnd_error *err) {
    const bnnd_names names = job->spec.options.predicting.keep;
    if (names.count == 0)
        return BNND_OK;

    const int64_t rows = folder ? ((predict_state *)job->state)->rows : 0;
    table_window *window = NULL;
    bnnd_status status = job_open_table(job, MAX(rows, 1), &window, err);
    if (status == BNND_OK)
        status = kept_save(window, names, rows, folder, err);
    table_window_close(window);
    return status;
}

static bnnd_status load(loaded_job *job, bnnd_error *err) {
    predict_state *state = job->state;
    TRY(require(job->spec.fit, "fit", "the fit to predict with", err));
    TRY(require(job->spec.fit_request.data.dataset, "dataset", "the table to score", err));
    TRY(job_find_devices(job, NULL, err));
    TRY(job_open_fit(job, "fit", job->spec.fit, &state->fit, err));
    state->piece_rows = affordable_rows(state->fit, job->spec.options.predicting.gradient);
    TRY(load_scorer(job, state->scorers, err));
    return with_kept_columns(job, NULL, err);
}

/* It first reads through the table, so that a row which cannot be scored is refused at once. */
static bnnd_status split(loaded_job *job, bnnd_error *err) {
    predict_state *state = job->state;
    const bnnd_table_pieces pieces = {CEIL_DIV(state->rows, state->piece_rows), read_piece, state};
    if (state->scorers->table)
        TRY(answer_check_table(&state->scorers->answer, &pieces, err));

    const int64_t count = job->is_distributed
                              ? CLAMP(pieces.count / LEAST_REMOTE_PIECES, 1, MOST_REMOTE_TASKS)
                              : CLAMP(pieces.count, 1, job->devices.count);
    return job_make_tasks(job, (int)count, err);
}

static bnnd_status measure(loaded_job *job, int task, bnnd_error *err) {
    (void)err;
    const predict_state *state = job->state;
    job->tasks[task].device_bytes = fit_predictor_need(job->devices.items[0], state->fit);
    return BNND_OK;
}

/* ---- A task ---- */

static task_scorer *scorer_of(const loaded_job *job, int task) {
    return &((predict_state *)job->state)->scorers[task - job->first_task];
}

static int64_t first_row_of(const loaded_job *job, int task) {
    const predict_state *state = job->state;
    const int64_t pieces = CEIL_DIV(state->rows, state->piece_rows);
    return MIN(pieces * task / job->task_count * state->piece_rows, state->rows);
}

/* A lone local task writes the job's own result. */
static bool needs_joining(const loaded_job *job) {
    return job->task_count > 1 || job->is_distributed;
}

/* Every piece is kept as soon as it is made, so there is no need to save early after a crash. */
static bnnd_status open_task(loaded_job *job, int task, bnnd_error *err) {
    const predict_state *state = job->state;
    task_scorer *scorer = scorer_of(job, task);
    if (scorer != state->scorers)
        TRY(load_scorer(job, scorer, err));
    scorer->first = first_row_of(job, task);
    scorer->end = first_row_of(job, task + 1);
    const file_path folder =
        needs_joining(job) ? task_folder(job->tasks_folder.text, task) : job->home;
    TRY(folder_make(folder.text, err));
    TRY(result_open_for_append(folder.text, &scorer->answer, scorer->end - scorer->first,
                               state->piece_rows, &scorer->result, err));
    if (result_progress_of(scorer->result).has_nulls)
        answer_warn_of_nulls(&scorer->answer);
    answer_warn_of_tolerance(&scorer->answer, result_progress_of(scorer->result).missed_tolerance);
    TRY(bnnd_stream_open(job_task_device(job, task), BNND_STREAM_BATCH, &scorer->predictor.stream,
                         err));
    return fit_predictor_fill(state->fit, &scorer->predictor, err);
}

static int64_t next_row(const task_scorer *scorer) {
    return scorer->first + result_progress_of(scorer->result).rows;
}

static bnnd_status score_piece(loaded_job *job, int task, bnnd_error *err) {
    const predict_state *state = job->state;
    task_scorer *scorer = scorer_of(job, task);
    const compute_cost before = cost_reading(scorer->predictor.stream);
    const int64_t first = next_row(scorer), count = MIN(state->piece_rows, scorer->end - first);
    if (scorer->table) {
        const bnnd_table *piece;
        TRY(table_window_read(scorer->table, first, count, &piece, err));
        TRY(answer_set_rows(&scorer->answer, piece, first, err));
    }
    TRY(answer_rows(&scorer->answer, &scorer->predictor, first - scorer->answer.origin, count,
                    err));
    const compute_cost cost =
        cost_add(result_progress_of(scorer->result).cost, scorer->predictor.stream, before);
    TRY(result_append(scorer->result, &scorer->answer, cost, err));
    scorer->saved = true;
    return BNND_OK;
}

static job_progress task_progress(const loaded_job *job, int task) {
    const task_scorer *scorer = scorer_of(job, task);
    const result_progress so_far = result_progress_of(scorer->result);
    return (job_progress){
        .phase = "predicting",
        .fraction = (double)so_far.rows / (double)MAX(scorer->end - scorer->first, 1),
        .cost = so_far.cost,
        .computed = next_row(scorer) == scorer->end,
        .saved = scorer->saved,
    };
}

static bnnd_status save_task(loaded_job *job, int task, bnnd_error *err) {
    return result_sync(scorer_of(job, task)->result, err);
}

/* Its table and its answer stay until the job is released, as the merge needs the first task's. */
static void close_task(loaded_job *job, int task) {
    result_close(scorer_of(job, task)->result);
    fit_predictor_close(&scorer_of(job, task)->predictor);
}

/* ---- The whole job ---- */

static bnnd_status join_results(loaded_job *job, result_file **whole, bnnd_error *err) {
    predict_state *state = job->state;
    table_answer *answer = &state->scorers->answer;
    TRY(result_open_for_append(job->home.text, answer, state->rows, state->piece_rows, whole, err));
    for (int task = 0; task < job->task_count; task++)
        TRY(result_append_file(*whole, task_folder(job->tasks_folder.text, task).text,
                               first_row_of(job, task), err));
    if (result_progress_of(*whole).has_nulls && !answer->warned_of_nulls)
        answer_warn_of_nulls(answer);
    answer_warn_of_tolerance(answer, result_progress_of(*whole).missed_tolerance);
    return result_sync(*whole, err);
}

static bnnd_status merge(loaded_job *job, bool all_computed, job_output *out, bnnd_error *err) {
    TRY(runner_save(job, err));
    out->is_whole = all_computed;
    if (all_computed)
        TRY(with_kept_columns(job, job->home.text, err));
    if (!needs_joining(job) || !all_computed)
        return BNND_OK;

    result_file *whole = NULL;
    const bnnd_status status = join_results(job, &whole, err);
    result_close(whole);
    return status;
}

static json_t *describe(const loaded_job *job, bnnd_notes *warnings) {
    const predict_state *state = job->state;
    const json_t *diagnostics = json_object_get(state->fit->description, "diagnostics");
    *warnings = state->warnings;
    /* clang-format off */
    return json_pack("{ss ss? sI}",
        "fit", job->fit.text,
        "verdict", json_string_value(json_object_get(diagnostics, "verdict")),
        "rows", (json_int_t)state->rows);
    /* clang-format on */
}

static void release(loaded_job *job) {
    predict_state *state = job->state;
    for (int i = 0; i < BNND_MAX_JOB_DEVICES; i++) {
        answer_close(&state->scorers[i].answer);
        table_window_close(state->scorers[i].table);
    }
    fit_close(state->fit);
}

const job_kind predict_job = {
    .state_bytes = sizeof(predict_state),
    .has_result = true,
    .last_phase = "predicting",
    .load = load,
    .split = split,
    .measure = measure,
    .open = open_task,
    .step = score_piece,
    .progress = task_progress,
    .save = save_task,
    .close = close_task,
    .merge = merge,
    .describe = describe,
    .release = release,
};
