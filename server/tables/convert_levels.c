/* Converts a column's words to sorted levels, merging the spellings of one level. It also tells a
 * category from free text and identifiers. */
#include "server/tables/convert.h"

#include "bnnd/limits.h"
#include "bnnd/util.h"
#include "bnnd/words.h"

#include <math.h>
#include <stdlib.h>

enum { FEW_LEVELS = 20, FEWEST_SENTENCES = 5, WORDS_PER_SENTENCE = 4 };

typedef struct {
    const char *name; /* the word, or the commonest spelling of it */
    table_word *word;
} level_entry;

/* Whether digits would be changed by reading them as a number: "007", or a code too long for a
 * double. */
static bool is_code(span text) {
    const size_t digits = strspn(text.at, "0123456789");
    return digits == span_size(text) && (digits > 15 || (digits > 1 && *text.at == '0'));
}

bool has_versions(const raw_column *column) {
    size_t fewest = SIZE_MAX, most = 0; /* digits after the dot */
    bool has_trailing_zero = false;
    for (int i = 0; i < column->words.count; i++) {
        const span text = dictionary_text(&column->words, i);
        const char *dot = strchr(text.at, '.');
        if (!dot || !is_digit(*text.at) || column->words.words[i].type != WORD_TEXT)
            continue;
        const size_t decimals = (size_t)(text.end - dot - 1);
        fewest = MIN(fewest, decimals);
        most = MAX(most, decimals);
        has_trailing_zero |= decimals > 1 && text.end[-1] == '0';
    }
    return has_trailing_zero && fewest < most;
}

/* Sets each word's value to its number. Returns whether all words but placeholders are numbers. */
static bool read_as_numbers(const raw_table *raw, raw_column *column, char decimal) {
    const bool known_as_numbers = column->known && column->known->type == BNND_LEVEL_NUMBER;
    if (!known_as_numbers && has_versions(column))
        return false;

    bool any = known_as_numbers;
    for (int i = 0; i < column->words.count; i++) {
        table_word *word = &column->words.words[i];
        const span text = dictionary_text(&column->words, i);
        word->value = word_number(column, i, decimal);
        if (cell_is_placeholder(text))
            continue;
        const bool meant_as_string = word->type == WORD_TEXT && !known_as_numbers &&
                                     (raw->typed || column->known || is_code(text));
        if (!isfinite(word->value) || meant_as_string)
            return false;
        any = true;
    }
    return any;
}

/* Sets each word's value to 0 or 1, and returns whether the column is boolean. "true" and "false"
 * are, and so is a mixture of spellings, unless it is of single letters that could be three
 * classes. Any other single pair, such as yes and no, stays as it was written. */
static bool read_as_booleans(const raw_table *raw, raw_column *column, bool *mixed) {
    const char *first_of[2] = {NULL, NULL};
    bool literal = true, all_letters = true;
    *mixed = false;
    for (int i = 0; i < column->words.count; i++) {
        table_word *word = &column->words.words[i];
        const span text = dictionary_text(&column->words, i);
        const int truth = bnnd_parse_boolean(text.at);
        if (truth < 0)
            return false;
        word->value = truth;
        if (!first_of[truth])
            first_of[truth] = text.at;
        *mixed |= strcasecmp(first_of[truth], text.at) != 0;
        all_letters &= word->size == 1;
        literal &= word->size >= strlen("true") && (!raw->typed || word->type == WORD_BOOLEAN);
    }
    return !column->known && (literal || (*mixed && !all_letters));
}

static int by_value(const void *a, const void *b) {
    return bnnd_compare_doubles(&((const level_entry *)a)->word->value,
                                &((const level_entry *)b)->word->value);
}

static int by_bytes(const void *a, const void *b) {
    return strcmp(((const level_entry *)a)->name, ((const level_entry *)b)->name);
}

static int by_spelling_then_count(const void *a, const void *b) {
    const level_entry *x = a, *y = b;
    const int order = bnnd_words_compare(x->name, y->name);
    if (order != 0)
        return order;
    if (x->word->count != y->word->count)
        return x->word->count > y->word->count ? -1 : 1;
    return x->word->first_row < y->word->first_row ? -1 : 1;
}

/* A fit made with letter_case=keep may know both as levels. */
static bool are_one_level(const raw_column *column, const char *a, const char *b) {
    return bnnd_words_compare(a, b) == 0 &&
           (!column->known ||
            bnnd_levels_find(column->known, a) == bnnd_levels_find(column->known, b));
}

/* Gives the words that differ only in letter case or spacing the commonest of their spellings. */
static void merge_spellings(const raw_table *raw, const raw_column *column, level_entry *entries,
                            int count) {
    qsort(entries, count, sizeof *entries, by_spelling_then_count);
    bool warned = false;
    for (int i = 1; i < count; i++) {
        if (!are_one_level(column, entries[i].name, entries[i - 1].name))
            continue;
        if (!warned)
            bnnd_notes_add(raw->warnings, "levels_merged",
                           "In column \"%.200s\", levels that differ only in letter case or "
                           "spacing were merged, such as \"%.80s\" into \"%.80s\". To keep them "
                           "apart, use letter_case=keep.",
                           column->name, entries[i].name, entries[i - 1].name);
        warned = true;
        entries[i].name = entries[i - 1].name;
    }
}

static char *level_name(const level_entry *entry, bnnd_level_type type) {
    char text[BNND_NUMBER_CHARS];
    if (type == BNND_LEVEL_NUMBER)
        return strdup(bnnd_format_number(entry->word->value, text));
    if (type == BNND_LEVEL_BOOLEAN)
        return strdup(entry->word->value != 0 ? "true" : "false");
    return strdup(entry->name);
}

/* Sorts the entries into `levels`, and sets each word's value to the index of its level. */
static bnnd_status number_levels(bnnd_levels *levels, level_entry *entries, int count,
                                 bnnd_error *err) {
    int (*const compare)(const void *, const void *) =
        levels->type == BNND_LEVEL_STRING ? by_bytes : by_value;
    qsort(entries, count, sizeof *entries, compare);
    levels->names = calloc(MAX(count, 1), sizeof *levels->names);
    if (!levels->names)
        return FAIL_MEMORY(err);

    for (int i = 0, end; i < count; i = end) {
        for (end = i + 1; end < count && compare(&entries[i], &entries[end]) == 0;)
            end++;
        levels->names[levels->count] = level_name(&entries[i], levels->type);
        if (!levels->names[levels->count])
            return FAIL_MEMORY(err);
        for (int j = i; j < end; j++)
            entries[j].word->value = levels->count;
        levels->count++;
    }
    return BNND_OK;
}

/* Whether a column is text and not a category. Identifiers seldom repeat. Free text may, but its
 * levels are sentences and many are rare. */
static bool is_text(const raw_column *column) {
    const int levels = column->levels.count;
    if (levels > BNND_MAX_LEVELS)
        return true;

    int64_t cells = 0, words = 0;
    int rare = 0;
    for (int i = 0; i < column->words.count; i++) {
        cells += column->words.words[i].count;
        rare += column->words.words[i].count <= 2;
        words++;
        for (const char *at = dictionary_text(&column->words, i).at; *at; at++)
            words += *at == ' ';
    }
    if (levels > FEW_LEVELS && 2 * (int64_t)levels > cells)
        return true;

    return levels >= FEWEST_SENTENCES &&
           words >= (int64_t)WORDS_PER_SENTENCE * column->words.count &&
           2 * rare >= column->words.count;
}

static bnnd_level_type choose_level_type(const raw_table *raw, raw_column *column,
                                         const bnnd_spelling *spelling) {
    if (column->as_typed)
        return BNND_LEVEL_STRING;
    if (read_as_numbers(raw, column, column_decimal(raw, column, spelling)))
        return BNND_LEVEL_NUMBER;
    bool mixed;
    if (!read_as_booleans(raw, column, &mixed))
        return BNND_LEVEL_STRING;

    if (mixed)
        bnnd_notes_add(
            raw->warnings, "levels_merged",
            "Column \"%.200s\" spells true and false in several ways, which were merged.",
            column->name);
    return BNND_LEVEL_BOOLEAN;
}

bnnd_status convert_levels(const raw_table *raw, raw_column *column, const bnnd_spelling *spelling,
                           bnnd_error *err) {
    bnnd_levels *levels = &column->levels;
    levels->type = choose_level_type(raw, column, spelling);
    level_entry *entries = malloc(MAX(column->words.count, 1) * sizeof *entries);
    if (!entries)
        return FAIL_MEMORY(err);

    int count = 0;
    for (int i = 0; i < column->words.count; i++)
        if (levels->type == BNND_LEVEL_STRING || !isnan(column->words.words[i].value))
            entries[count++] =
                (level_entry){dictionary_text(&column->words, i).at, &column->words.words[i]};

    /* Where each row gets an answer, the fit matches each spelling to its own levels, so that no
     * row's result depends on another row. */
    const bool is_left_to_fit = column->known && raw->settings->answers_each_row;
    if (levels->type == BNND_LEVEL_STRING && !raw->settings->keep_case && !is_left_to_fit &&
        !column->as_typed && count <= 2 * BNND_MAX_LEVELS)
        merge_spellings(raw, column, entries, count);

    const bnnd_status status = number_levels(levels, entries, count, err);
    free(entries);
    TRY(status);

    if (column->detected && is_text(column))
        column->type = BNND_COLUMN_TEXT;
    if (column->detected || column->known || column->as_typed || levels->count <= BNND_MAX_LEVELS)
        return BNND_OK;

    column->type = BNND_COLUMN_TEXT;
    bnnd_notes_add(raw->warnings, "too_many_levels",
                   "Column \"%.200s\" has %d different values, and a category may have %d. So it "
                   "is text, which can tell groups or series apart. For a feature, group its "
                   "values.",
                   column->name, levels->count, BNND_MAX_LEVELS);
    return BNND_OK;
}
