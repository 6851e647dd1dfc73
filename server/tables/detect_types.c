/* Detects each column's type from its words. A few stray words do not turn a column of numbers or
 * dates into a category: it keeps its type, and converting it reports them. */
#include "server/tables/convert.h"

#include "bnnd/util.h"
#include "bnnd/words.h"
#include "server/tables/dates.h"
#include "server/tables/numbers.h"

#include <inttypes.h>
#include <math.h>

enum { FEW_DISTINCT = 20, FEW_STRAY_WORDS = 3, CELLS_PER_STRAY = 20 };

typedef struct {
    int64_t cells;
    int distinct;
} word_count;

/* How many of a column's words are of each kind. */
typedef struct {
    word_count all, numbers, dates; /* placeholders are left out of all three */
    bool all_booleans;              /* every word is a spelling of true or false */
    bool all_digits, all_strings;
    word_count codes;         /* such as 007 */
    size_t shortest, longest; /* of the numbers */
    unsigned marks;
    int first_code;
    int64_t measures; /* cells such as "39.1 mm", which only begin with a decimal number */
    int first_stray;  /* the first word that is no number or date, or -1 */
} word_kinds;

static void count_word(word_count *count, const table_word *word) {
    count->cells += word->count;
    count->distinct++;
}

static bool is_date(span text) {
    written_date date;
    if (!date_parse(text, &date))
        return false;
    for (int order = BNND_DATES_DMY; order <= BNND_DATES_MDY; order++)
        if (!isnan(date_seconds(&date, order)))
            return true;
    return date.short_year && !isnan(date_seconds(&date, BNND_DATES_YMD));
}

static void count_number(word_kinds *kinds, const raw_column *column, int index) {
    const table_word *word = &column->words.words[index];
    count_word(&kinds->numbers, word);
    kinds->shortest = MIN(kinds->shortest, word->size);
    kinds->longest = MAX(kinds->longest, word->size);

    const plain_number number = number_prefix(dictionary_text(&column->words, index));
    if (!number.padded || (size_t)number.size != word->size)
        return;
    kinds->first_code = kinds->codes.cells ? kinds->first_code : index;
    count_word(&kinds->codes, word);
}

static void count_stray(word_kinds *kinds, const raw_column *column, int index) {
    if (kinds->first_stray < 0)
        kinds->first_stray = index;
    if (number_prefix(dictionary_text(&column->words, index)).marks)
        kinds->measures += column->words.words[index].count;
}

static word_kinds classify_words(const raw_column *column) {
    word_kinds kinds = {.all_booleans = true,
                        .all_digits = true,
                        .all_strings = true,
                        .first_stray = -1,
                        .shortest = SIZE_MAX};
    for (int i = 0; i < column->words.count; i++) {
        const table_word *word = &column->words.words[i];
        const span text = dictionary_text(&column->words, i);
        unsigned marks = 0;
        if (number_inspect(text, &marks))
            count_number(&kinds, column, i);
        else if (is_date(text))
            count_word(&kinds.dates, word);
        else if (cell_is_placeholder(text))
            continue;
        else
            count_stray(&kinds, column, i);

        count_word(&kinds.all, word);
        if (word->type == WORD_TEXT)
            kinds.marks |= marks;
        kinds.all_booleans = kinds.all_booleans && bnnd_parse_boolean(text.at) >= 0;
        kinds.all_digits = kinds.all_digits && strspn(text.at, "0123456789") == span_size(text);
        kinds.all_strings &= word->type == WORD_TEXT;
    }
    return kinds;
}

/* Whether one kind of word is common enough to decide the column's type. "2", "3", "4" and a
 * frequent "5+" are a category, but measurements with a frequent "<0.1" are numbers. */
static bool prevails(word_count kind, word_count all, bool are_measured) {
    const word_count strays = {all.cells - kind.cells, all.distinct - kind.distinct};
    if (kind.cells == 0)
        return false;
    if (strays.cells <= 1 || CELLS_PER_STRAY * strays.cells <= all.cells)
        return true;
    return strays.distinct <= FEW_STRAY_WORDS &&
           (kind.distinct > FEW_DISTINCT || (are_measured && kind.cells > strays.cells));
}

/* Whether a column's strings of digits are labels. A format with types can write numbers as
 * numbers, so a few distinct strings were probably not meant as such. */
static bool are_labels(const raw_table *raw, const raw_column *column, const word_kinds *kinds) {
    const word_count all = kinds->all;
    const bool repeat = 4 * (int64_t)all.distinct <= all.cells;
    return raw->typed && kinds->all_strings &&
           (kinds->all_digits ? all.distinct <= FEW_DISTINCT || repeat
                              : all.distinct <= FEW_DISTINCT && repeat && has_versions(column));
}

/* Leading zeros mark whole numbers as codes, unless one cell alone has them and the others are of
 * several lengths. */
static bool are_codes(const word_kinds *kinds) {
    return kinds->codes.cells > 0 && !kinds->marks &&
           (kinds->codes.cells > 1 || kinds->shortest == kinds->longest);
}

static bnnd_column_type choose_type(const raw_table *raw, const raw_column *column,
                                    const word_kinds *kinds) {
    if (kinds->all.cells == 0)
        return BNND_COLUMN_NUMBER;
    if ((kinds->all_booleans && kinds->numbers.cells < kinds->all.cells) || are_codes(kinds))
        return BNND_COLUMN_CATEGORY;
    if (prevails(kinds->numbers, kinds->all, kinds->marks) && !are_labels(raw, column, kinds))
        return BNND_COLUMN_NUMBER;
    return prevails(kinds->dates, kinds->all, true) ? BNND_COLUMN_DATETIME : BNND_COLUMN_CATEGORY;
}

static void warn_if_mostly_values(const raw_table *raw, const raw_column *column,
                                  const word_kinds *kinds) {
    const int64_t values = kinds->numbers.cells + kinds->dates.cells + kinds->measures;
    if (kinds->all_booleans || kinds->first_stray < 0 || 2 * values <= kinds->all.cells)
        return;

    const span stray = dictionary_text(&column->words, kinds->first_stray);
    if (kinds->marks && number_is_bound(stray)) {
        bnnd_notes_add(raw->warnings, "read_as_words",
                       "Column \"%.100s\" has many bounds such as \"%.*s\", so it was read as "
                       "words. " BOUND_REMEDY,
                       column->name, SPAN_SHOWN(stray));
        return;
    }

    const bool dates = kinds->dates.cells > kinds->numbers.cells;
    bnnd_notes_add(raw->warnings, "read_as_words",
                   "Column \"%.100s\" looks like %s, but has too many cells such as \"%.*s\" in %s "
                   "%" PRId64 ", so it was read as words. Correct them, or say which is meant with "
                   "categorical= or %s=.",
                   column->name, dates ? "dates" : "numbers", SPAN_SHOWN(stray),
                   raw_table_line_word(raw), word_line(raw, column, kinds->first_stray),
                   dates ? "datetime" : "numeric");
}

static void warn_of_codes(const raw_table *raw, const raw_column *column, const word_kinds *kinds) {
    if (!raw->typed && kinds->first_stray < 0)
        bnnd_notes_add(raw->warnings, "read_as_words",
                       "Column \"%.100s\" has leading zeros, as in \"%.*s\", so it was read as "
                       "codes. Say which is meant with categorical= or numeric=.",
                       column->name,
                       SPAN_SHOWN(dictionary_text(&column->words, kinds->first_code)));
}

void detect_types(raw_table *raw) {
    for (int c = 0; c < raw->column_count; c++) {
        raw_column *column = &raw->columns[c];
        const word_kinds kinds = classify_words(column);
        if (column->verbatim)
            column->marks = kinds.marks;
        column->detected = column->type == BNND_AUTO;
        if (!column->detected)
            continue;
        column->type = column->ignored ? BNND_COLUMN_TEXT : choose_type(raw, column, &kinds);
        if (column->type == BNND_COLUMN_CATEGORY && are_codes(&kinds))
            warn_of_codes(raw, column, &kinds);
        else if (column->type == BNND_COLUMN_CATEGORY)
            warn_if_mostly_values(raw, column, &kinds);
    }
}
