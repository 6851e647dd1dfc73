/* Each feature's contribution to each row's prediction. */
#include "server/decide/outcome_table.h"

#include <inttypes.h>

static const field_spec option_rows[] = {
    {NULL, FIELD_INLINE, 0, .members = &background_fields},
};
const field_table explain_fields = {option_rows, COUNT_OF(option_rows)};

static const char *player_name(const bnnd_encoding *encoding, int player) {
    return player < encoding->feature_count ? encoding->features[player].name : encoding->offset;
}

static bnnd_status write_explanation(decision *d, const bnnd_surface *surface,
                                     const bnnd_explanation *e, int64_t rows, bnnd_error *err) {
    const size_t players = bnnd_player_count(surface->encoding), outcomes = surface->outcome_count;
    outcome_column *columns = arena_alloc(d->arena, sizeof *columns * (2 + 2 * players));
    double *means = arena_alloc(d->arena, sizeof *means * outcomes * (rows + 1));
    if (!columns || !means)
        return FAIL_MEMORY(err);

    for (size_t at = 0; at < rows * outcomes; at++) {
        means[at] = e->baseline[at % outcomes];
        for (size_t p = 0; p < players; p++)
            means[at] += e->contributions[(at / outcomes * players + p) * outcomes + at % outcomes];
    }

    columns[0] = (outcome_column){"mean", NULL, means, outcomes, 1};
    columns[1] = (outcome_column){"baseline", NULL, e->baseline, 0, 1};
    for (size_t p = 0; p < players; p++) {
        const char *name = player_name(surface->encoding, (int)p);
        columns[2 + p] = (outcome_column){"contributions", name, e->contributions + p * outcomes,
                                          players * outcomes, 1};
        columns[2 + players + p] = (outcome_column){
            "contributions_sd", name, e->contributions_sd + p * outcomes, players * outcomes, 1};
    }

    outcome_table_write(
        &(outcome_table){surface, rows, columns, .column_count = 2 + 2 * (int)players}, d);
    if (!d->as_csv)
        text_printf(&d->text, ",\"rows\":%" PRId64 ",\"exact\":%s", rows,
                    e->is_exact ? "true" : "false");
    return BNND_OK;
}

static bnnd_status explain(decision *d, bnnd_rows *background, bnnd_rows *rows, bnnd_error *err) {
    bnnd_surface surface;
    TRY(decision_check_fit(d, "explanation", err));
    TRY(decision_surface(d, &surface, err));

    const int64_t per_row = (int64_t)bnnd_player_count(surface.encoding) * surface.outcome_count;
    const int64_t most = BNND_MAX_REPLY_VALUES / (2 * per_row + surface.encoding->shape.inputs);
    if (d->rows.whole.rows > most)
        return FAIL(err, BNND_TOO_LARGE, "reply_too_large",
                    "Explaining %" PRId64 " rows would take over %d numbers. Send at most %" PRId64
                    " rows at a time.",
                    d->rows.whole.rows, BNND_MAX_REPLY_VALUES, most);
    TRY(decision_rows(d, &d->rows, most, d->warnings, rows, err));
    TRY(decision_background(d, background, err));

    const size_t bytes = sizeof(double) * per_row * (rows->count + 1);
    bnnd_explanation e = {.baseline = arena_alloc(d->arena, sizeof(double) * surface.outcome_count),
                          .contributions = arena_alloc(d->arena, bytes),
                          .contributions_sd = arena_alloc(d->arena, bytes)};
    if (!e.baseline || !e.contributions || !e.contributions_sd)
        return FAIL_MEMORY(err);
    TRY(bnnd_explain(&surface, background, rows, &e, err));
    return write_explanation(d, &surface, &e, rows->count, err);
}

static bnnd_status answer(decision *d, bnnd_error *err) {
    bnnd_rows background = {0}, rows = {0};
    const bnnd_status status = explain(d, &background, &rows, err);
    bnnd_rows_free(&background);
    bnnd_rows_free(&rows);
    return status;
}

const decision_kind explain_decision = {&explain_fields, REQUIRED_BACKGROUND, answer,
                                        .answers_each_row = true};
