/* Explains the words in a column of numbers or dates that are neither. */
#include "server/tables/convert.h"

#include "server/tables/dates.h"

#include <inttypes.h>

static bnnd_status refuse_bound(const raw_table *raw, const raw_column *column, int word,
                                bnnd_error *err) {
    return FAIL_CELL(err, BNND_INVALID, "not_a_number", column->name, word_line(raw, column, word),
                     "Column \"%.150s\" holds numbers, but %s %" PRId64 " has \"%.*s\", which is "
                     "only a bound. " BOUND_REMEDY,
                     column->name, raw_table_line_word(raw), word_line(raw, column, word),
                     SPAN_SHOWN(dictionary_text(&column->words, word)));
}

static bnnd_status refuse_stray(const raw_table *raw, const raw_column *column, int word,
                                bnnd_error *err) {
    const bool numbers = column->type == BNND_COLUMN_NUMBER;
    const span text = dictionary_text(&column->words, word);
    const int64_t line = word_line(raw, column, word);
    if (numbers && number_is_bound(text))
        return refuse_bound(raw, column, word, err);

    const char *cause = "";
    if (numbers && number_inspect(text, &(unsigned){0}))
        cause = ", which has the other decimal mark (see decimal=)";
    else if (!numbers && date_parse(text, &(written_date){0}))
        cause = ", which is no day in the order of the others (see date_order=)";
    else if (!raw->lines_are_row_numbers && line == raw->lines[0] && !raw->settings->fit &&
             !strpbrk(text.at, "#0123456789"))
        cause = " (if that line is the header, see header=)";

    return FAIL_CELL(
        err, BNND_INVALID, numbers ? "not_a_number" : "not_a_date", column->name, line,
        "Column \"%.150s\" holds %s, but %s %" PRId64
        " has \"%.*s\"%s. Correct it, or have it read as missing with missing=NA,%.*s%s%.150s.",
        column->name, numbers ? "numbers" : "dates", raw_table_line_word(raw), line,
        SPAN_SHOWN(text), cause, SPAN_SHOWN(text),
        column->detected ? ". If the column is a category, use categorical=" : "",
        column->detected ? column->name : "");
}

bnnd_status report_strays(const raw_table *raw, const raw_column *column, bnnd_error *err) {
    int64_t cells = 0;
    int first = 0;
    for (int i = 0; i < column->words.count; i++) {
        if (!isnan(column->words.words[i].value))
            continue;
        if (!column->lenient && !cell_is_placeholder(dictionary_text(&column->words, i)))
            return refuse_stray(raw, column, i, err);
        if (cells == 0)
            first = i;
        cells += column->words.words[i].count;
    }

    if (cells > 0)
        bnnd_notes_add(raw->warnings, "read_as_missing",
                       "In column \"%.200s\", %" PRId64
                       " cell%s read as missing, such as \"%.*s\" in %s %" PRId64 ".",
                       column->name, cells, cells == 1 ? " was" : "s were",
                       SPAN_SHOWN(dictionary_text(&column->words, first)), raw_table_line_word(raw),
                       word_line(raw, column, first));
    return BNND_OK;
}
