/* NA may be a missing value or North America. In a column of words it is a level where the file
 * shows that: by its types, by quoting it, or by leaving the real gaps empty. */
#include "server/tables/convert.h"

#include "bnnd/words.h"

#include <inttypes.h>

/* A word that a warning will name, and in how many columns the like was found. */
typedef struct {
    int columns;
    const char *column;
    char word[8];
    int64_t line;
} word_example;

typedef struct {
    const raw_table *raw;
    bool quotes_tell;    /* some cells are not quoted, so that quotes mean something */
    bool gaps_are_empty; /* some cells are empty, and no column of numbers or dates has NA */
    word_example kept, dropped;
} missing_evidence;

static bool is_missing_word(const table_word *word) {
    return word->type == WORD_MISSING || word->type == WORD_QUOTED_MISSING;
}

static bool has_word_of(const raw_column *column, word_type type) {
    for (int i = 0; i < column->words.count; i++)
        if (column->words.words[i].type == type)
            return true;
    return false;
}

static missing_evidence gather_evidence(const raw_table *raw) {
    missing_evidence evidence = {.raw = raw};
    bool marks_gaps = false;
    for (const raw_column *column = raw->columns; column < raw->columns + raw->column_count;
         column++) {
        evidence.quotes_tell |= column->has_bare_cells;
        evidence.gaps_are_empty |= column->has_empty_cells && !column->unnamed;
        if (column->type == BNND_COLUMN_NUMBER || column->type == BNND_COLUMN_DATETIME)
            marks_gaps |=
                has_word_of(column, WORD_MISSING) || has_word_of(column, WORD_QUOTED_MISSING);
    }
    evidence.gaps_are_empty &= !marks_gaps;
    return evidence;
}

/* Whether the column is a category with some level that is no number or boolean. */
static bool is_of_words(const raw_column *column) {
    for (int i = 0; column->type == BNND_COLUMN_CATEGORY && i < column->words.count; i++) {
        const span text = dictionary_text(&column->words, i);
        if (column->words.words[i].type == WORD_TEXT && !number_inspect(text, &(unsigned){0}) &&
            (bnnd_parse_boolean(text.at) < 0 || span_size(text) <= 2) && !cell_is_placeholder(text))
            return true;
    }
    return false;
}

static bool is_known_level(const bnnd_levels *known, const char *name) {
    for (int level = 0; level < known->count; level++)
        if (strcmp(known->names[level], name) == 0)
            return true;
    return false;
}

static void add_example(word_example *example, const raw_table *raw, const raw_column *column,
                        int index) {
    if (example->columns++ > 0)
        return;
    example->column = column->name;
    example->line = word_line(raw, column, index);
    snprintf(example->word, sizeof example->word, "%s", dictionary_text(&column->words, index).at);
}

static bool is_level(missing_evidence *evidence, const raw_column *column, int index) {
    const raw_table *raw = evidence->raw;
    const span text = dictionary_text(&column->words, index);
    const bool is_quoted = column->words.words[index].type == WORD_QUOTED_MISSING;
    const bool quotes_its_words =
        !column->has_bare_words &&
        (has_word_of(column, WORD_TEXT) || has_word_of(column, WORD_QUOTED_MISSING));
    if (column->type != BNND_COLUMN_CATEGORY || (!is_quoted && quotes_its_words))
        return false;
    if (column->known)
        return is_known_level(column->known, text.at);
    if (raw->typed)
        return has_word_of(column, WORD_TEXT) || !column->detected;
    if (!is_of_words(column))
        return false;

    const bool is_name = span_is_like(text, "na") || span_is_like(text, "n/a");
    const bool is_kept = (is_quoted && evidence->quotes_tell) ||
                         (is_name && evidence->gaps_are_empty &&
                          (is_quoted || !has_word_of(column, WORD_QUOTED_MISSING)));
    if (is_kept || is_name)
        add_example(is_kept ? &evidence->kept : &evidence->dropped, raw, column, index);
    return is_kept;
}

/* Takes the words that stay missing out of the dictionary. Meanwhile, a word's `value` is its new
 * index. */
static void settle_column(missing_evidence *evidence, raw_column *column) {
    table_dictionary *words = &column->words;
    int count = 0, doubtful = 0;
    for (int i = 0; i < words->count; i++) {
        const bool is_doubtful = is_missing_word(&words->words[i]);
        doubtful += is_doubtful;
        words->words[i].value =
            !is_doubtful || is_level(evidence, column, i) ? (double)count++ : NAN;
    }
    if (doubtful == 0)
        return;

    for (int64_t row = 0; column->verbatim && row < evidence->raw->rows; row++)
        if (!isnan(column->values[row]))
            column->values[row] = words->words[(int)column->values[row]].value;
    for (int i = 0; i < words->count; i++) {
        table_word word = words->words[i];
        word.type = is_missing_word(&word) ? WORD_TEXT : word.type;
        if (!isnan(word.value))
            words->words[(int)word.value] = word;
    }
    words->count = count;
}

static void warn_of(const raw_table *raw, const word_example *example, const char *code,
                    const char *meaning, const char *remedy) {
    if (example->columns > 0)
        bnnd_notes_add(raw->warnings, code,
                       "In column \"%.200s\"%s, \"%s\" was read as %s, first in line %" PRId64
                       ". %s",
                       example->column, example->columns > 1 ? " and elsewhere" : "", example->word,
                       meaning, example->line, remedy);
}

void settle_missing_words(raw_table *raw) {
    missing_evidence evidence = gather_evidence(raw);
    for (int c = 0; c < raw->column_count; c++)
        settle_column(&evidence, &raw->columns[c]);

    warn_of(raw, &evidence.kept, "read_as_level", "a level",
            "If it marks a missing value, list it in missing=.");
    warn_of(raw, &evidence.dropped, "read_as_missing", "missing",
            "If it is a level, list the words that do mean missing, or none, in missing=.");
}
