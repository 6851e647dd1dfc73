/* The total of a table's predictions, by group. The rows are predicted a few at a time, so memory
 * follows the number of groups and not of rows. */
#include "server/decide/outcome_table.h"

#include <inttypes.h>
#include <stdlib.h>

enum { PIECE_CELLS = 1 << 20, PIECE_SAMPLES = 1 << 20 };

/* A small table can afford more samples of its total than a large one. */
enum { USUAL_SAMPLES = 1000, MOST_SAMPLES = 8000, SAMPLED_CELLS = 1 << 22 };
/* Very many groups get fewer. */
enum { FEWEST_SAMPLES = 160, MOST_SUMS = 1 << 24 };

static const field_spec option_rows[] = {
    {NULL, FIELD_INLINE, 0, .members = &background_fields},
    {"by", FIELD_STRING, offsetof(decision_options, by),
     .help = "A column, with a total for each of its values."},
    {"seed", FIELD_INT64, offsetof(decision_options, predicting.seed), .min = 0, .max = INFINITY,
     .help = "Of the samples behind the interval (0)."},
    {"condition", FIELD_INT, offsetof(decision_options, predicting.condition), .min = 0,
     .max = BNND_MAX_ROWS,
     .help = "For a neural ODE: the first rows of each series whose targets set its start (1)."},
};
const field_table total_fields = {option_rows, COUNT_OF(option_rows)};

typedef struct {
    decision *d;
    bnnd_surface surface;
    /* The column `by`, with one row for each group, in order. Rows that lack it form the last. */
    bnnd_column keys;
    int known_keys;
    int *groups; /* [row of a piece] */
    table_answer answer;
    bnnd_totals totals;
} total_state;

/* ---- Groups ---- */

/* Merges a piece's values into the sorted keys, which have room for them. */
static void add_keys(total_state *t, const bnnd_column *by, int64_t rows) {
    double *keys = t->keys.values;
    int64_t count = t->known_keys;
    for (int64_t row = 0; row < rows; row++)
        if (!isnan(by->values[row]) &&
            !bsearch(&by->values[row], keys, t->known_keys, sizeof *keys, bnnd_compare_doubles))
            keys[count++] = by->values[row];
    if (count == t->known_keys)
        return;

    qsort(keys, count, sizeof *keys, bnnd_compare_doubles);
    t->known_keys = 1;
    for (int64_t i = 1; i < count; i++)
        if (keys[i] != keys[t->known_keys - 1])
            keys[t->known_keys++] = keys[i];
}

static bnnd_status find_groups(total_state *t, bnnd_error *err) {
    table_source *source = &t->d->rows;
    const int most = MOST_SUMS / FEWEST_SAMPLES / t->surface.outcome_count;
    double *keys = arena_alloc(t->d->arena, sizeof *keys * (most + source->piece_rows + 1));
    t->groups = arena_alloc(t->d->arena, sizeof *t->groups * source->piece_rows);
    if (!keys || !t->groups)
        return FAIL_MEMORY(err);

    const char *name = t->d->options.by;
    bool has_missing = !name;
    for (int64_t first = 0; name && first < MAX(source->rows, 1); first += source->piece_rows) {
        const bnnd_table *piece;
        const bnnd_column *by;
        TRY(source_read(source, first, source->piece_rows, &piece, err));
        TRY(bnnd_table_column(piece, name, "by", &by, err));
        TRY(bnnd_check_identifiers(piece, by, err));
        t->keys = (bnnd_column){by->name, by->type, .values = keys, .levels = by->levels};
        add_keys(t, by, piece->rows);
        has_missing |= by->missing > 0;
        if (t->known_keys > most)
            return FAIL_CELL(err, BNND_TOO_LARGE, "too_many_groups", by->name, 0,
                             "Column \"%.200s\" has over %d different values, which is the most "
                             "that get a total each. Name a coarser column, or split the table.",
                             by->name, most);
    }

    t->keys.values = keys;
    keys[t->known_keys] = NAN;
    t->totals.groups = t->known_keys + has_missing;
    return BNND_OK;
}

static int group_of(const total_state *t, double value) {
    if (isnan(value))
        return t->known_keys;
    const double *found =
        bsearch(&value, t->keys.values, t->known_keys, sizeof value, bnnd_compare_doubles);
    return (int)(found - t->keys.values);
}

/* ---- Sums ---- */

static int samples_for(const total_state *t) {
    const int64_t affordable = SAMPLED_CELLS / MAX(t->d->rows.rows, 1);
    const int64_t sums = MAX((int64_t)t->totals.groups * t->surface.outcome_count, 1);
    return (int)MIN(CLAMP(affordable, USUAL_SAMPLES, MOST_SAMPLES), MOST_SUMS / sums);
}

static bool is_read_whole(const total_state *t) {
    return t->d->fit->encoding.time.name; /* a neural ODE's rows depend on those before them */
}

static bnnd_status open_answer(total_state *t, bnnd_error *err) {
    decision *d = t->d;
    predict_options options = d->options.predicting;
    options.level = 0;
    options.samples = t->totals.samples;
    options.seed = MAX(options.seed, 0);

    const bnnd_table *table;
    TRY(source_read(&d->rows, 0, is_read_whole(t) ? d->rows.rows : 0, &table, err));
    TRY(answer_open(d->fit, table, &options, TO_PREDICT, d->warnings, &t->answer, err));
    t->answer.request.level_count = 0;
    t->answer.request.watch = d->watch;

    const bnnd_table_pieces pieces = source_pieces(&d->rows);
    return is_read_whole(t) ? BNND_OK : answer_check_table(&t->answer, &pieces, err);
}

static bnnd_status add_piece(total_state *t, int64_t first, bnnd_error *err) {
    const bnnd_table *piece;
    const bnnd_column *by = NULL;
    TRY(source_read(&t->d->rows, first, t->d->rows.piece_rows, &piece, err));
    if (t->d->options.by)
        TRY(bnnd_table_column(piece, t->d->options.by, "by", &by, err));
    for (int64_t row = 0; by && row < piece->rows; row++)
        t->groups[row] = group_of(t, by->values[row]);
    if (!is_read_whole(t))
        TRY(answer_set_rows(&t->answer, piece, first, err));

    const int64_t at_once = 1 + t->answer.max_piece_rows * PIECE_SAMPLES / BNND_MAX_REPLY_VALUES;
    for (int64_t row = 0; row < piece->rows; row += at_once) {
        TRY(answer_rows(&t->answer, t->d->predictor, row, MIN(at_once, piece->rows - row), err));
        bnnd_totals_add(&t->totals, &t->answer.prediction, t->groups + row);
    }
    return BNND_OK;
}

/* Weights and censoring change what the rows say of the level, so those fits stay as sampled. */
static bnnd_status weigh_draws(total_state *t, bnnd_error *err) {
    const open_fit *fit = t->d->fit;
    if ((fit->method != BNND_METHOD_MCLMC && fit->method != BNND_METHOD_SGHMC) || fit->groups ||
        is_read_whole(t) || fit->encoding.weights || bnnd_censoring_column(&fit->encoding))
        return BNND_OK;

    bnnd_rows background;
    bnnd_status status = decision_background(t->d, &background, err);
    if (status == BNND_OK && background.count > 0)
        status = bnnd_totals_weigh(&t->totals, &t->surface, &background, fit->rows,
                                   t->answer.request.seed, err);
    bnnd_rows_free(&background);
    return status;
}

static bnnd_status write_totals(total_state *t, bnnd_error *err) {
    decision *d = t->d;
    const int outcomes = t->surface.outcome_count;
    bnnd_estimate *estimates =
        arena_alloc(d->arena, sizeof *estimates * outcomes * (t->totals.groups + 1));
    if (!estimates)
        return FAIL_MEMORY(err);
    bnnd_totals_estimate(&t->totals, decision_level(d), estimates);

    outcome_column columns[ESTIMATE_COLUMNS];
    estimate_columns(estimates, outcomes, columns);
    outcome_table_write(&(outcome_table){&t->surface, t->totals.groups, columns, ESTIMATE_COLUMNS,
                                         &t->keys, "groups"},
                        d);
    if (!d->as_csv)
        text_printf(&d->text, ",\"rows\":%" PRId64, d->rows.rows);
    return BNND_OK;
}

static bnnd_status open_rows(total_state *t, bnnd_error *err) {
    table_source *source = &t->d->rows;
    const bnnd_encoding *encoding = &t->d->fit->encoding;
    const int64_t piece_rows = CEIL_DIV(PIECE_CELLS, 1 + t->d->fit->network.inputs);
    if (is_read_whole(t) && !source->whole.columns)
        TRY(table_file_read(source->path.text, &source->whole, err));
    return source_open(source, encoding, t->d->options.by,
                       is_read_whole(t) ? MAX(source->whole.rows, 1) : piece_rows, err);
}

static bnnd_status add_up(total_state *t, bnnd_error *err) {
    TRY(decision_surface(t->d, &t->surface, err));
    TRY(open_rows(t, err));
    TRY(find_groups(t, err));

    t->totals.outcomes = t->surface.outcomes;
    t->totals.outcome_count = t->surface.outcome_count;
    t->totals.samples = samples_for(t);
    TRY(bnnd_totals_alloc(&t->totals, err));
    TRY(open_answer(t, err));
    for (int64_t first = 0; first < t->d->rows.rows; first += t->d->rows.piece_rows)
        TRY(add_piece(t, first, err));
    TRY(weigh_draws(t, err));
    return write_totals(t, err);
}

static bnnd_status answer(decision *d, bnnd_error *err) {
    total_state t = {.d = d};
    const bnnd_status status = add_up(&t, err);
    answer_close(&t.answer);
    bnnd_totals_free(&t.totals);
    return status;
}

const decision_kind total_decision = {&total_fields, OPTIONAL_BACKGROUND, .answer = answer};
