/* Tries each likely delimiter on the first rows. The one that gives rows of equal width with clean
 * cells wins. */
#include "server/tables/csv_dialect.h"

#include "bnnd/util.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { SAMPLE_BYTES = 1 << 20 };

/* The text to sample, and a sample to work in. */
typedef struct {
    span text;
    int64_t line;
    const table_settings *settings;
    row_sample *trial;
} dialect_search;

static bnnd_status try_dialect(const dialect_search *search, int delimiter, char quote,
                               row_sample *out, bnnd_error *err) {
    const csv_dialect dialect = {.delimiter = delimiter, .quote = quote};
    return take_sample(search->text, search->line, search->settings, dialect, out, err);
}

/* How well the sample's delimiter splits the text; higher is better. Leading titles do not
 * count. */
static double score(const row_sample *sample) {
    if (sample->width == 0)
        return -INFINITY;

    double sum = 0;
    bool begun = false, names_a_feature = false;
    for (int i = 0; i < sample->count; i++) {
        const sampled_row *row = &sample->rows[i];
        if (sample->dialect.delimiter == DELIMITER_NONE && row->has_missplit_cell && !row->comment)
            return -SAMPLE_ROWS;
        begun |= has_usual_width(sample, row);
        names_a_feature |= row->names_a_feature && has_usual_width(sample, row);
        if (begun)
            sum += has_usual_width(sample, row) ? row->quality : -0.25;
    }
    return sum + names_a_feature;
}

static bnnd_status choose_delimiter(const dialect_search *search, row_sample *best,
                                    bnnd_error *err) {
    const table_settings *settings = search->settings;
    if (settings->delimiter != DELIMITER_DETECT) {
        TRY(try_dialect(search, settings->delimiter, '"', best, err));
        return best->width ? BNND_OK : try_dialect(search, DELIMITER_NONE, '"', best, err);
    }

    static const char candidates[] = {'\t', ';', '|', ',', ' ', DELIMITER_WIDE_GAP, DELIMITER_NONE};
    double best_score = -INFINITY;
    for (int i = 0; i < COUNT_OF(candidates); i++) {
        const char shown_by = candidates[i] == DELIMITER_WIDE_GAP ? ' ' : candidates[i];
        if (shown_by && !span_has(search->text, shown_by))
            continue;
        if (shown_by == ',' && settings->decimal == ',' && !span_has(search->text, '"') &&
            !span_has(search->text, '\''))
            continue;

        TRY(try_dialect(search, candidates[i], '"', search->trial, err));
        const double sum = score(search->trial);

        /* Spaces also lie inside numbers and dates, so they must be clearly the better. */
        const double margin = shown_by == ' ' && best_score > 0 && best->dialect.delimiter != ' '
                                  ? 0.1 * best_score
                                  : 0;
        if (sum <= best_score + margin && (shown_by || isfinite(best_score)))
            continue;
        best_score = sum;
        *best = *search->trial;
    }
    return BNND_OK;
}

/* Whether apostrophes were part of the text that a fit learned from, so that they must stay so. */
static bool fit_keeps_apostrophes(const bnnd_encoding *fit) {
    for (int f = 0; fit && f < fit->feature_count; f++) {
        const bnnd_feature *feature = &fit->features[f];
        if (feature->name[0] == '\'' ||
            (feature->levels.count && feature->levels.names[0][0] == '\''))
            return true;
    }
    return false;
}

/* Takes apostrophes for the quotes if cells open with them, the text has no others, and every row
 * then reads cleanly on one line. */
static bnnd_status choose_quote(const dialect_search *search, row_sample *best, bnnd_error *err) {
    uint64_t opened = 0;
    for (int i = 0; i < best->count; i++)
        opened |= best->rows[i].comment ? 0 : best->rows[i].single_quoted;
    if (!opened || span_has(search->text, '"') || fit_keeps_apostrophes(search->settings->fit))
        return BNND_OK;

    row_sample *trial = search->trial;
    TRY(try_dialect(search, best->dialect.delimiter, '\'', trial, err));
    bool is_clean = trial->count == best->count;
    for (int i = 0; is_clean && i < trial->count; i++)
        is_clean = trial->rows[i].line == best->rows[i].line &&
                   (trial->rows[i].count > 0 || trial->rows[i].comment);
    if (is_clean)
        *best = *trial;
    return BNND_OK;
}

static span sampled_part(span text) {
    const char *end = text.at + MIN(span_size(text), SAMPLE_BYTES);
    while (end < text.end && *end != '\n' && *end != '\r')
        end++;
    return (span){text.at, end};
}

static span from_line(span text, int64_t line) {
    for (; line > 1 && text.at < text.end; text.at++)
        line -= *text.at == '\n' || (*text.at == '\r' && !span_starts(text, "\r\n"));
    return text;
}

static bnnd_status search_dialects(dialect_search search, row_sample *best, bnnd_error *err) {
    search.trial = malloc(sizeof *search.trial);
    bnnd_status status = search.trial ? choose_delimiter(&search, best, err) : FAIL_MEMORY(err);
    if (status == BNND_OK)
        status = choose_quote(&search, best, err);
    free(search.trial);
    return status;
}

bnnd_status detect_csv_dialect(span text, sheet_extent sheet, const table_settings *settings,
                               row_sample *out, bnnd_error *err) {
    const int64_t line = MAX(settings->header, 1);
    text = sampled_part(from_line(text, line));
    out->count = 0;
    if (sheet.width)
        TRY(take_sample(text, line, settings, (csv_dialect){',', '"', sheet}, out, err));
    else
        TRY(search_dialects((dialect_search){text, line, settings, NULL}, out, err));

    if (out->count == 0 && line > 1)
        return FAIL_FIELD(err, "header",
                          "The table ends before line %" PRId64 ", where its header should be.",
                          line);
    if (out->count == 0)
        return FAIL(err, BNND_INVALID, "empty_table",
                    "The table is empty. Send a header line and at least one row.");
    return BNND_OK;
}
