/* What the kinds of decision share: their outcomes, and their encoded rows. */
#include "server/decide/decision.h"

#include "bnnd/words.h"

#include <stdlib.h>
#include <string.h>

enum { PIECE_CELLS = 1 << 20 };
enum { MOST_BACKGROUND_ROWS = 8192, MOST_BACKGROUND_CELLS = 1 << 22 };

static const field_spec outcome_rows[] = {
    {NULL, FIELD_INLINE, offsetof(decision_options, predicting),
     .members = &interval_option_fields},
    {"target", FIELD_STRING, offsetof(decision_options, target),
     .help = "One of the fit's targets (all of them)."},
    {"class", FIELD_STRING, offsetof(decision_options, class),
     .help = "One of the target's classes (the second of two, or each of more)."},
};
const field_table outcome_fields = {outcome_rows, COUNT_OF(outcome_rows)};

static const field_spec background_rows[] = {
    {NULL, FIELD_INLINE, 0, .members = &outcome_fields},
    {"background", FIELD_STRING, offsetof(decision_options, background),
     .help = "The table that stands for the fitted rows: a dataset (the fit's own), or for a "
             "command a file."},
};
const field_table background_fields = {background_rows, COUNT_OF(background_rows)};

void decision_close(decision *d) {
    source_close(&d->rows);
    source_close(&d->background);
    text_free(&d->text);
}

bnnd_status decision_check_fit(const decision *d, const char *thing, bnnd_error *err) {
    TRY(fit_require_draws(d->fit, err));
    return require_independent_rows(d->fit, thing, NULL, err);
}

bnnd_status decision_feature(const decision *d, const char *name, const char *field, int *out,
                             bnnd_error *err) {
    const bnnd_encoding *encoding = &d->fit->encoding;
    *out = bnnd_feature_index(encoding, name);
    if (*out >= 0)
        return BNND_OK;

    bnnd_nearest nearest = {.wanted = name};
    for (int f = 0; f < encoding->feature_count; f++)
        bnnd_nearest_offer(&nearest, encoding->features[f].name);
    return FAIL_FIELD(err, field, "The fit has no feature \"%.200s\". Did you mean \"%.200s\"?",
                      name, nearest.best);
}

/* ---- Outcomes ---- */

/* Appends the target's outcomes to `out`, and counts them. */
static bnnd_status add_outcomes(const bnnd_target *target, int t, const char *class,
                                bnnd_outcome *out, int *count, bnnd_error *err) {
    const int classes = target->classes.count;
    if (!class) {
        for (int c = classes > 2 ? 0 : classes - 1; c < classes; c++)
            out[(*count)++] = (bnnd_outcome){t, c};
        return BNND_OK;
    }

    if (classes == 0)
        return FAIL_FIELD(err, "class", "The target \"%.200s\" is a number. Leave out `class`.",
                          target->name);
    out[*count] = (bnnd_outcome){t, bnnd_levels_find(&target->classes, class)};
    if (out[(*count)++].class >= 0)
        return BNND_OK;
    return FAIL_FIELD(err, "class",
                      "The target \"%.200s\" has no class \"%.80s\". Name one, such as \"%.80s\".",
                      target->name, class, target->classes.names[0]);
}

bnnd_status decision_surface(decision *d, bnnd_surface *out, bnnd_error *err) {
    const bnnd_encoding *encoding =
        d->fit->groups ? &d->fit->groups->result_encoding : &d->fit->encoding;
    bnnd_outcome *outcomes = arena_alloc(d->arena, sizeof *outcomes * encoding->shape.targets *
                                                       MAX(encoding->shape.classes, 1));
    if (!outcomes)
        return FAIL_MEMORY(err);

    *out = (bnnd_surface){d->predictor->predictor, encoding, outcomes, .watch = d->watch};
    for (int t = 0; t < encoding->shape.targets; t++)
        if (!d->options.target || strcmp(d->options.target, encoding->targets[t].name) == 0)
            TRY(add_outcomes(&encoding->targets[t], t, d->options.class, outcomes,
                             &out->outcome_count, err));
    if (out->outcome_count > 0)
        return BNND_OK;
    return FAIL_FIELD(err, "target",
                      "The fit has no target \"%.200s\". Name one, such as \"%.200s\".",
                      d->options.target, encoding->targets[0].name);
}

/* ---- Rows ---- */

/* The table's row for row `index` of `out`. A random one of its block, so that a periodic pattern
 * in the table cannot bias the sample. */
static int64_t row_for(int64_t index, int64_t taken, int64_t rows) {
    const int64_t first = index * rows / taken, end = (index + 1) * rows / taken;
    return first + (int64_t)(bnnd_mix64((uint64_t)index + 1) % (uint64_t)(end - first));
}

static void copy_row(bnnd_rows *to, int64_t to_row, const bnnd_rows *from, int64_t from_row) {
    bnnd_rows_copy_inputs(to, to_row, from, from_row);
    memcpy(to->y + to_row * to->targets, from->y + from_row * to->targets,
           sizeof *to->y * to->targets);
}

/* Takes the chosen rows from the piece that starts at `first`. `next` counts those taken. */
static bnnd_status take_rows(const decision *d, table_source *source, int64_t first, int64_t *next,
                             bnnd_rows *out, bnnd_error *err) {
    const bnnd_table *piece;
    bnnd_rows rows;
    TRY(source_read(source, first, source->piece_rows, &piece, err));
    TRY(bnnd_encode_new(&d->fit->encoding, piece, &rows, NULL, NULL, err));

    const bnnd_status status = bnnd_encode_values(&d->fit->encoding, piece, &rows, err);
    for (; status == BNND_OK && *next < out->count; ++*next) {
        const int64_t row = row_for(*next, out->count, source->rows);
        if (row >= first + rows.count)
            break;
        copy_row(out, *next, &rows, row - first);
        out->weight[*next] = rows.weight ? rows.weight[row - first] : 1;
        out->source[*next] = row;
    }
    bnnd_rows_free(&rows);
    return status;
}

bnnd_status decision_rows(const decision *d, table_source *source, int64_t most,
                          bnnd_notes *warnings, bnnd_rows *out, bnnd_error *err) {
    const bnnd_encoding *encoding = &d->fit->encoding;
    *out = (bnnd_rows){0};
    TRY(source_open(source, encoding, NULL, CEIL_DIV(PIECE_CELLS, encoding->shape.inputs), err));
    const bnnd_table_pieces pieces = source_pieces(source);
    if (warnings)
        TRY(bnnd_encode_check_pieces(encoding, &pieces, warnings, err));

    TRY(bnnd_rows_for_values(encoding, MIN(source->rows, most), out, err));
    TRY(bnnd_rows_alloc_optional(out, &out->weight, 1, err));
    for (int64_t first = 0, next = 0; next < out->count; first += source->piece_rows)
        TRY(take_rows(d, source, first, &next, out, err));
    return BNND_OK;
}

static bool counts_in_background(const decision *d, const bnnd_rows *rows, int64_t row) {
    for (int t = 0; d->is_background_fitted && t < rows->targets; t++)
        if (isnan(rows->y[row * rows->targets + t]))
            return false;
    return rows->weight[row] > 0;
}

bnnd_status decision_background(decision *d, bnnd_rows *out, bnnd_error *err) {
    *out = (bnnd_rows){0};
    if (!source_is_given(&d->background))
        return BNND_OK;

    const int64_t most =
        MIN(MOST_BACKGROUND_ROWS, MOST_BACKGROUND_CELLS / d->fit->encoding.shape.inputs);
    const bnnd_status status = decision_rows(d, &d->background, most, NULL, out, err);
    if (status == BNND_INVALID)
        bnnd_error_set(err, status, err->code, "background", err->column, err->row,
                       "In the background: %s", err->message);
    TRY(status);

    int64_t count = 0;
    for (int64_t row = 0; row < out->count; row++)
        if (counts_in_background(d, out, row) && count++ < row) {
            copy_row(out, count - 1, out, row);
            out->weight[count - 1] = out->weight[row];
        }
    out->count = count;
    if (count > 0)
        return BNND_OK;
    return FAIL_FIELD(err, "background",
                      "The background has no row with a weight above 0. Name one that has.");
}
