/* The prediction along one feature, averaged over the background. */
#include "server/decide/outcome_table.h"

#include "server/predict/cells.h"

enum { MOST_POINTS = 41, MOST_LEVELS = 50 };

static const field_spec option_rows[] = {
    {"feature", FIELD_STRING, offsetof(decision_options, feature), .required = true,
     .help = "The feature to follow."},
    {NULL, FIELD_INLINE, 0, .members = &background_fields},
};
const field_table effect_fields = {option_rows, COUNT_OF(option_rows)};

static bnnd_status follow(decision *d, bnnd_rows *background, bnnd_error *err) {
    const bnnd_encoding *encoding = &d->fit->encoding;
    double values[MOST_LEVELS];
    bnnd_effect_query query = {.values = values, .level = decision_level(d)};
    bnnd_surface surface;
    TRY(decision_check_fit(d, "effect to average", err));
    TRY(decision_feature(d, d->options.feature, "feature", &query.feature, err));
    TRY(decision_surface(d, &surface, err));
    TRY(decision_background(d, background, err));

    const bnnd_feature *feature = &encoding->features[query.feature];
    query.count = bnnd_effect_values(encoding, query.feature, background,
                                     feature->levels.count ? MOST_LEVELS : MOST_POINTS, values);
    bnnd_estimate *estimates =
        arena_alloc(d->arena, sizeof *estimates * MOST_LEVELS * surface.outcome_count);
    if (query.count < 0 || !estimates)
        return FAIL_MEMORY(err);
    if (feature->levels.count > query.count)
        bnnd_notes_add(d->warnings, "levels_left_out",
                       "\"%.200s\" has %d levels, and only the %d commonest are shown. For "
                       "another, predict rows that have it.",
                       feature->name, feature->levels.count, query.count);
    TRY(bnnd_effect(&surface, background, &query, estimates, err));

    outcome_column columns[ESTIMATE_COLUMNS];
    estimate_columns(estimates, surface.outcome_count, columns);
    bnnd_column labels = column_of_values(feature, values);
    outcome_table_write(
        &(outcome_table){&surface, query.count, columns, ESTIMATE_COLUMNS, &labels, "values"}, d);
    if (!d->as_csv) {
        write_json_key("feature", &d->text);
        text_quoted(&d->text, feature->name);
    }
    return BNND_OK;
}

static bnnd_status answer(decision *d, bnnd_error *err) {
    bnnd_rows background = {0};
    const bnnd_status status = follow(d, &background, err);
    bnnd_rows_free(&background);
    return status;
}

const decision_kind effect_decision = {&effect_fields, REQUIRED_BACKGROUND, .answer = answer};
