/* The rows to try next, with their predictions. */
#include "server/base/seed.h"
#include "server/decide/bounds.h"
#include "server/json/json.h"
#include "server/predict/cells.h"
#include "server/predict/reply.h"

#include <inttypes.h>

enum { MOST_CANDIDATE_CELLS = 1 << 25 };
enum { MOST_LEARNED_OUTCOMES = 64 };

/* A command's flag holds the JSON as text. */
static bnnd_status parse_bounds(json_t *value, const field_context *place, void *member,
                                bnnd_error *err) {
    json_t *bounds = value;
    if (place->from_text) {
        TRY(json_parse(json_string_value(value), json_string_length(value), &bounds, err));
        if (!arena_keep(place->arena, bounds))
            return FAIL_MEMORY(err);
    }
    *(json_t **)member = bounds;
    if (json_is_object(bounds))
        return BNND_OK;
    return field_refuse(value, place, "an object such as {\"x\": [0, 1], \"soil\": [\"clay\"]}",
                        err);
}

static const field_spec option_rows[] = {
    {"goal", FIELD_CHOICE, offsetof(decision_options, goal), .required = true,
     .choices = bnnd_goal_names, .choice_count = BNND_GOALS,
     .help = "To make the target least or greatest, or to learn the most about it."},
    {"count", FIELD_INT, offsetof(decision_options, count), .min = 1, .max = BNND_MAX_SUGGESTIONS,
     .help = "How many different rows to suggest (1)."},
    {"bounds", FIELD_CUSTOM, offsetof(decision_options, bounds), .parse = parse_bounds,
     .shape = "object",
     .help =
         "By feature: [low, high], {\"low\", \"high\", \"step\"}, a list of levels, or one value "
         "(those of the fitted rows)."},
    {"candidates", FIELD_STRING, offsetof(decision_options, candidates),
     .help = "In place of `bounds`, the rows to choose among: a dataset, or for a command a file."},
    {"seed", FIELD_INT64, offsetof(decision_options, predicting.seed), .min = 0, .max = INFINITY,
     .help = "Makes the search repeatable. Chosen and reported if absent."},
    {NULL, FIELD_INLINE, 0, .members = &background_fields},
};
const field_table suggest_fields = {option_rows, COUNT_OF(option_rows)};

typedef struct {
    decision *d;
    bnnd_rows tried, candidates, chosen;
    bnnd_table table; /* of the chosen rows; its memory is the arena's, and its names borrowed */
    table_answer answer;
} suggestion;

/* ---- The search ---- */

static bnnd_status check_outcomes(const decision *d, bnnd_surface *surface, bnnd_error *err) {
    if (d->options.goal == BNND_LEARN)
        surface->outcome_count = MIN(surface->outcome_count, MOST_LEARNED_OUTCOMES);
    if (d->options.goal == BNND_LEARN || surface->outcome_count == 1)
        return BNND_OK;

    const bool is_one_target =
        surface->outcomes[surface->outcome_count - 1].target == surface->outcomes[0].target;
    const char *field = is_one_target ? "class" : "target";
    return FAIL_FIELD(err, field, "The fit has several. Name in `%s` the %s to %s.", field,
                      is_one_target ? "class whose probability" : "target",
                      bnnd_goal_names[d->options.goal]);
}

static bnnd_status read_candidates(suggestion *s, bnnd_error *err) {
    decision *d = s->d;
    const int64_t most = MOST_CANDIDATE_CELLS / d->fit->encoding.shape.inputs;
    if (d->options.bounds)
        return FAIL_FIELD(err, "bounds", "Give either `bounds` or `candidates`, not both.");
    TRY(decision_rows(d, &d->rows, most, NULL, &s->candidates, err));

    if (d->rows.rows > most)
        bnnd_notes_add(d->warnings, "candidates_sampled",
                       "Of the %" PRId64 " candidates, %" PRId64 " were searched, spread evenly.",
                       d->rows.rows, most);
    if (d->rows.rows >= d->options.count)
        return BNND_OK;
    return FAIL_FIELD(err, "count",
                      "There are %" PRId64 " candidates, and `count` is %d. Ask for fewer.",
                      d->rows.rows, d->options.count);
}

static bnnd_status search(suggestion *s, bnnd_error *err) {
    decision *d = s->d;
    bnnd_surface surface;
    TRY(decision_check_fit(d, "best row", err));
    TRY(decision_surface(d, &surface, err));
    TRY(check_outcomes(d, &surface, err));
    TRY(decision_background(d, &s->tried, err));
    if (s->tried.count == 0 && d->options.goal != BNND_LEARN)
        bnnd_notes_add(d->warnings, "tried_rows_unknown",
                       "The fitted rows are not here, so a suggestion may repeat one. Name them in "
                       "`background`.");

    bnnd_suggest_query query = {d->options.goal, d->options.count,
                                (uint64_t)d->options.predicting.seed, .tried = &s->tried};
    if (d->options.predicting.seed < 0)
        TRY(seed_choose(&query.seed, err));
    d->options.predicting.seed = (int64_t)query.seed;

    if (source_is_given(&d->rows)) {
        TRY(read_candidates(s, err));
        query.candidates = &s->candidates;
    } else {
        bnnd_domain *domains =
            arena_alloc(d->arena, sizeof *domains * surface.encoding->feature_count);
        TRY(domains ? bounds_read(d, &s->tried, domains, err) : FAIL_MEMORY(err));
        query.domains = domains;
    }
    return bnnd_suggest(&surface, &query, &s->chosen, err);
}

/* ---- The chosen rows as a table ---- */

/* A candidate's cell is copied from its table, since the fit may not know its level. An offset that
 * is no feature is otherwise 0. */
static bnnd_status fill_row(suggestion *s, int64_t row, bnnd_error *err) {
    const bnnd_table *candidate = NULL;
    if (source_is_given(&s->d->rows))
        TRY(source_read(&s->d->rows, s->chosen.source[row], 1, &candidate, err));

    s->table.lines[row] = row + 1;
    for (int c = 0; c < s->table.column_count; c++) {
        bnnd_column *column = &s->table.columns[c];
        if (candidate) {
            const bnnd_column *own = bnnd_table_find_from(candidate, column->name, c);
            column->type = own->type;
            column->levels = own->levels;
            column->values[row] = *own->values;
        } else if (c < s->chosen.features) {
            column->values[row] = s->chosen.values[row * s->chosen.features + c];
        }
        column->missing += isnan(column->values[row]) != 0;
    }
    return BNND_OK;
}

static bnnd_status make_table(suggestion *s, bnnd_error *err) {
    const bnnd_encoding *encoding = &s->d->fit->encoding;
    const int64_t rows = s->chosen.count;
    const int columns = bnnd_player_count(encoding);
    s->table = (bnnd_table){.rows = rows,
                            .column_count = columns,
                            .columns = arena_alloc(s->d->arena, sizeof(bnnd_column) * columns),
                            .lines = arena_alloc(s->d->arena, sizeof(int64_t) * rows),
                            .lines_are_row_numbers = true};
    double *values = arena_alloc(s->d->arena, sizeof *values * rows * columns);
    if (!s->table.columns || !s->table.lines || !values)
        return FAIL_MEMORY(err);

    for (int c = 0; c < columns; c++, values += rows) {
        s->table.columns[c] =
            c < encoding->feature_count
                ? column_of_values(&encoding->features[c], values)
                : (bnnd_column){encoding->offset, BNND_COLUMN_NUMBER, .values = values};
    }
    for (int64_t row = 0; row < rows; row++)
        TRY(fill_row(s, row, err));
    return BNND_OK;
}

static void write_json(const suggestion *s, text_buffer *text) {
    text_printf(text, "{\"rows\":%" PRId64 ",\"columns\":", s->table.rows);
    write_json_columns(&s->table, 0, s->table.rows, text);
    for (int64_t row = 0; source_is_given(&s->d->rows) && row < s->table.rows; row++)
        text_printf(text, "%s%" PRId64 "%s", row ? "," : ",\"index\":[", s->chosen.source[row],
                    row + 1 == s->table.rows ? "]" : "");
    text_add(text, ",");
    answer_write_json(&s->answer, text);
}

static bnnd_status suggest(suggestion *s, bnnd_error *err) {
    decision *d = s->d;
    TRY(search(s, err));
    TRY(make_table(s, err));
    TRY(answer_open(d->fit, &s->table, &d->options.predicting, TO_PREDICT, NULL, &s->answer, err));
    TRY(answer_rows(&s->answer, d->predictor, 0, s->table.rows, err));

    if (d->as_csv) {
        s->answer.kept = &s->table;
        answer_write_csv(&s->answer, &d->text);
    } else {
        write_json(s, &d->text);
    }
    return BNND_OK;
}

static bnnd_status answer(decision *d, bnnd_error *err) {
    suggestion s = {.d = d};
    const bnnd_status status = suggest(&s, err);
    answer_close(&s.answer);
    bnnd_rows_free(&s.tried);
    bnnd_rows_free(&s.candidates);
    bnnd_rows_free(&s.chosen);
    return status;
}

const decision_kind suggest_decision = {&suggest_fields, OPTIONAL_BACKGROUND, .answer = answer};
