/* Splits training rows for validation.
 *
 * Rows are lined up, and the line is divided into parts. Plain rows are shuffled, sorted by class,
 * and dealt out, so that every part has its share of each class. Rows with an order or a group are
 * cut into runs, and no cut falls inside a group or between rows of the same time. */
#include "bnnd/folds.h"

#include "bnnd/util.h"
#include "infer/assess/order.h"
#include "infer/assess/series.h"

#include <math.h>
#include <stdlib.h>

#define DEFAULT_HOLDOUT 0.2
enum { FEWEST_TRAINING_ROWS = 2, FEWEST_ROWS_BY_DEFAULT = 10 };
/* A fifth of fewer rows is too few to judge by, or to make a 90% interval conformal. */
enum { FEWEST_ROWS_FOR_HOLDOUT = 50, SMALL_TABLE_FOLDS = 5 };

typedef struct {
    const bnnd_fold_source *source;
    const bnnd_rows *rows;
    const bnnd_column *order, *group; /* or NULL */
    bnnd_column made;                 /* one of those, where it follows from series */
    double holdout;                   /* 0 with folds */
    int folds, parts;                 /* the last `folds` parts are held out, each in its turn */
    bnnd_keyed *line, *scratch;
    int64_t length; /* of the line: rows with no place in it only ever train */
    int *part;      /* [row]; -1 for those */
} splitter;

static bnnd_status check_request(const bnnd_validate *validate, bnnd_error *err) {
    if (validate->holdout != 0 && validate->folds != 0)
        return FAIL_FIELD(err, "validate", "Give validate either holdout or folds, not both.");
    if (!(validate->holdout >= 0 && validate->holdout < 1))
        return FAIL_FIELD(err, "validate.holdout",
                          "holdout is the share of rows to hold out: above 0 and below 1.");
    if (validate->folds != 0 && (validate->folds < 2 || validate->folds > BNND_MAX_FOLDS))
        return FAIL_FIELD(err, "validate.folds", "folds must be from 2 to %d.", BNND_MAX_FOLDS);
    return BNND_OK;
}

static bnnd_status find_columns(splitter *s, const bnnd_validate *validate, const bnnd_table *table,
                                bnnd_notes *warnings, bnnd_error *err) {
    if (validate->order_by)
        TRY(bnnd_table_column(table, validate->order_by, "validate.order_by", &s->order, err));
    if (validate->group_by)
        TRY(bnnd_table_column(table, validate->group_by, "validate.group_by", &s->group, err));
    TRY(bnnd_check_labels(table, s->group, err));
    if (s->order && s->order->levels.count && s->order->levels.type == BNND_LEVEL_STRING)
        bnnd_notes_add(warnings, "ordered_as_text",
                       "Column '%s' holds neither numbers nor dates, so validation held out the "
                       "rows that come last alphabetically. If it holds dates, upload the table "
                       "with ?datetime=.",
                       s->order->name);
    return BNND_OK;
}

/* ---- Lining up ---- */

static double cell(const splitter *s, const bnnd_column *column, int64_t row) {
    return column->values[s->rows->source[row]];
}

/* Whether the row at `place` has another group, or with no groups another time, than the last. */
static bool starts_run(const splitter *s, int64_t place) {
    const bnnd_column *column = s->group ? s->group : s->order;
    return place == 0 ||
           cell(s, column, s->line[place].index) != cell(s, column, s->line[place - 1].index);
}

static void shuffle(splitter *s, uint64_t seed) {
    for (int64_t row = 0; row < s->rows->count; row++) {
        s->part[row] = -1;
        if (s->order && isnan(cell(s, s->order, row))) continue;
        const double label = s->group ? cell(s, s->group, row) : (double)row;
        if (!isnan(label)) s->line[s->length++] = (bnnd_keyed){bnnd_shuffle_key(seed, label), row};
    }
    bnnd_sort_keyed(s->line, s->scratch, s->length);
}

/* A group is as late as its latest row. */
static void sort_by_time(splitter *s) {
    for (int64_t first = 0, end = 1; first < s->length; first = end++) {
        double latest = cell(s, s->order, s->line[first].index);
        for (; end < s->length && !starts_run(s, end); end++)
            latest = fmax(latest, cell(s, s->order, s->line[end].index));
        for (int64_t place = first; place < end; place++) s->line[place].key = latest;
    }
    bnnd_sort_keyed(s->line, s->scratch, s->length);
}

static void sort_by_class(splitter *s) {
    for (int64_t place = 0; place < s->length; place++)
        s->line[place].key = s->rows->y[s->line[place].index * s->rows->targets];
    bnnd_sort_keyed(s->line, s->scratch, s->length);
}

/* ---- Dividing ---- */

static void deal(splitter *s) {
    const int64_t held = MAX(1, llround(s->holdout * (double)s->length));
    for (int64_t place = 0; place < s->length; place++)
        s->part[s->line[place].index] = s->holdout > 0 ? 0 : (int)(place % s->parts);
    for (int64_t i = 0; s->holdout > 0 && i < held; i++)
        s->part[s->line[bnnd_spread(i, held, s->length)].index] = 1;
}

/* A run goes to the part in which its middle falls, as long as every part gets one. */
static bnnd_status cut(splitter *s, bnnd_error *err) {
    int64_t runs = 0;
    for (int64_t place = 0; place < s->length; place++) runs += starts_run(s, place);
    if (runs < s->parts)
        return FAIL_FIELD(err, s->group ? "validate.group_by" : "validate.order_by",
                          "This validation needs %d different values of '%s', and there are %lld. "
                          "Ask for fewer folds, or name another column.",
                          s->parts, (s->group ? s->group : s->order)->name, (long long)runs);
    int part = 0;
    for (int64_t first = 0, end = 1; first < s->length; first = end++, runs--) {
        while (end < s->length && !starts_run(s, end)) end++;
        const double part_end = s->holdout > 0 ? 1 - s->holdout : (part + 1.0) / s->parts;
        const bool past = (double)(first + end) / 2 > part_end * (double)s->length;
        if (first > 0 && part + 1 < s->parts && (past || part + runs < s->parts)) part++;
        for (int64_t place = first; place < end; place++) s->part[s->line[place].index] = part;
    }
    return BNND_OK;
}

/* Rescales the fold's encoding by its training rows, and encodes all the rows with that. */
static bnnd_status encode_for(const bnnd_fold_source *source, bnnd_fold *fold, bnnd_rows *out,
                              bnnd_error *err) {
    TRY(bnnd_encoding_rescale(&fold->encoding, source->table, &fold->train,
                              source->model->standardize, err));
    bnnd_rows_free(&fold->train);
    return bnnd_encode_training(&fold->encoding, source->table, out, NULL, err);
}

static bnnd_status fill_fold(const bnnd_fold_source *source, const int64_t *indices,
                             int64_t trained, int64_t tested, bnnd_fold *out, bnnd_error *err) {
    TRY(bnnd_encoding_copy(source->encoding, &out->encoding, err));
    TRY(bnnd_rows_select(source->rows, indices, trained, &out->train, err));
    if (!source->model)
        return bnnd_rows_select(source->rows, indices + trained, tested, &out->test, err);
    bnnd_rows own;
    TRY(encode_for(source, out, &own, err));
    bnnd_status status = bnnd_rows_select(&own, indices, trained, &out->train, err);
    if (status == BNND_OK)
        status = bnnd_rows_select(&own, indices + trained, tested, &out->test, err);
    bnnd_rows_free(&own);
    return status;
}

/* In time order, a fold learns from the past alone. */
static bnnd_status copy_fold(const splitter *s, int held, int64_t *indices, bnnd_fold *out,
                             bnnd_error *err) {
    int64_t trained = 0, tested = 0;
    for (int64_t row = 0; row < s->rows->count; row++)
        if (s->order ? s->part[row] < held : s->part[row] != held) indices[trained++] = row;
    for (int64_t row = 0; row < s->rows->count; row++)
        if (s->part[row] == held) indices[trained + tested++] = row;
    if (trained < FEWEST_TRAINING_ROWS || tested == 0)
        return FAIL_FIELD(err, "validate",
                          "A fold would have %lld rows to fit and %lld to score. Hold out less, "
                          "ask for fewer folds, or set validate to false.",
                          (long long)trained, (long long)tested);
    TRY(fill_fold(s->source, indices, trained, tested, out, err));
    return s->rows->timeline && s->group ? bnnd_series_start_unseen(out, err) : BNND_OK;
}

static bnnd_status split(splitter *s, bool classes, uint64_t seed, int64_t *indices,
                         bnnd_folds *out, bnnd_error *err) {
    if (s->rows->timeline)
        TRY(bnnd_series_split(s->source, s->folds, &s->order, &s->group, &s->made, err));
    s->parts = s->folds + (s->holdout > 0 || s->order);
    shuffle(s, seed);
    if (s->order) sort_by_time(s);
    if (s->order || s->group) {
        TRY(cut(s, err));
    } else {
        if (classes) sort_by_class(s);
        deal(s);
    }
    *out = (bnnd_folds){.count = s->folds, .ordered = s->order, .grouped = s->group};
    for (int fold = 0; fold < s->folds; fold++)
        TRY(copy_fold(s, s->parts - s->folds + fold, indices, &out->items[fold], err));
    return BNND_OK;
}

bnnd_status bnnd_folds_make(const bnnd_validate *validate, const bnnd_fold_source *source,
                            uint64_t seed, bnnd_folds *out, bnnd_notes *warnings, bnnd_error *err) {
    *out = (bnnd_folds){0};
    const bnnd_rows *rows = source->rows;
    splitter s = {.source = source, .rows = rows, .folds = MAX(validate->folds, 1)};
    TRY(check_request(validate, err));
    TRY(find_columns(&s, validate, source->table, warnings, err));
    if (validate->optional && rows->count < FEWEST_ROWS_BY_DEFAULT) {
        bnnd_notes_add(warnings, "not_validated",
                       "With under %d rows none was held out, so the fit has no validation "
                       "scores. Add rows, or ask for validate: {\"folds\": 2}.",
                       FEWEST_ROWS_BY_DEFAULT);
        return BNND_OK;
    }
    if (validate->optional && rows->count < FEWEST_ROWS_FOR_HOLDOUT)
        s.folds = SMALL_TABLE_FOLDS;
    else if (!validate->folds)
        s.holdout = validate->holdout > 0 ? validate->holdout : DEFAULT_HOLDOUT;

    s.line = calloc(rows->count, sizeof *s.line);
    s.scratch = calloc(rows->count, sizeof *s.scratch);
    s.part = calloc(rows->count, sizeof *s.part);
    int64_t *indices = calloc(rows->count, sizeof *indices);
    const bool classes = source->encoding->shape.target_kind == BNND_TARGET_CLASS;
    const bnnd_status status = s.line && s.scratch && s.part && indices
                                   ? split(&s, classes, seed, indices, out, err)
                                   : FAIL_MEMORY(err);
    free(s.line);
    free(s.scratch);
    free(s.part);
    free(s.made.values);
    free(indices);
    if (status != BNND_OK) bnnd_folds_free(out);
    if (status == BNND_OK && s.length < rows->count)
        bnnd_notes_add(warnings, "never_held_out",
                       "%lld rows have no value in validation's order_by or group_by column, so "
                       "they were never held out. Fill those cells to have them scored.",
                       (long long)(rows->count - s.length));
    return status;
}

void bnnd_folds_free(bnnd_folds *folds) {
    for (int fold = 0; fold < folds->count; fold++) {
        bnnd_encoding_free(&folds->items[fold].encoding);
        bnnd_rows_free(&folds->items[fold].train);
        bnnd_rows_free(&folds->items[fold].test);
    }
    *folds = (bnnd_folds){0};
}
