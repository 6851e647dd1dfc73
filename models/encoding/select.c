/* Chooses the default features: every column except those that cannot help. A column of numbers is
 * dropped as an identifier only if both its name and its values say so, because 1, 2, 3, ... alone
 * could be a year or a dose. */
#include "models/encoding/internal.h"

#include "bnnd/util.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { FEWEST_ROWS_OF_IDENTIFIERS = 10, MOST_NAME_WORDS = 16 };

typedef struct {
    const char *start;
    size_t size;
} name_word;

/* Splits a name such as "PassengerId", "row_no" or "Sample Number" into words, and returns how
 * many. */
static int split_name(const char *name, name_word words[MOST_NAME_WORDS]) {
    int count = 0;
    bool in_word = false;
    for (const unsigned char *at = (const unsigned char *)name; *at; at++) {
        const bool letter = isalpha(*at) || *at >= 0x80 || *at == '#';
        const bool starts = letter && (!in_word || (isupper(*at) && islower(at[-1])));
        if (starts && count == MOST_NAME_WORDS)
            break;
        if (starts)
            words[count++] = (name_word){(const char *)at, 0};
        if (letter)
            words[count - 1].size++;
        in_word = letter;
    }
    return count;
}

static bool is_one_of(name_word word, const char *const *list, int count) {
    for (int i = 0; i < count; i++)
        if (strlen(list[i]) == word.size && strncasecmp(list[i], word.start, word.size) == 0)
            return true;
    return false;
}

static bool is_named_as_identifier(const char *name) {
    static const char *const marks[] = {"id", "uid", "uuid", "guid", "rowid", "identifier"};
    name_word words[MOST_NAME_WORDS];
    const int count = split_name(name, words);
    return count > 0 && (is_one_of(words[0], marks, COUNT_OF(marks)) ||
                         is_one_of(words[count - 1], marks, COUNT_OF(marks)));
}

/* Whether a name is that of a row counter. Every word must be in the list, so that "sample number"
 * is one but "atomic number" is not. */
static bool is_named_as_counter(const char *name) {
    static const char *const marks[] = {
        "#",      "case",   "counter",  "entry",  "idx",         "index",  "instant",
        "key",    "line",   "no",       "nr",     "num",         "number", "obs",
        "record", "row",    "rownames", "rownum", "observation", "s",      "sample",
        "seq",    "serial", "sl",       "sno",    "sr",          "unnamed"};
    name_word words[MOST_NAME_WORDS];
    const int count = split_name(name, words);
    for (int i = 0; i < count; i++)
        if (!is_one_of(words[i], marks, COUNT_OF(marks)))
            return false;
    return count > 0 && !(count == 1 && words[0].size == 1 && *words[0].start != '#');
}

bool is_named_as_time(const char *name) {
    static const char *const marks[] = {"t",     "time", "timestamp", "date",    "day",   "week",
                                        "month", "year", "yr",        "quarter", "period"};
    name_word words[MOST_NAME_WORDS];
    const int count = split_name(name, words);
    return count == 1 && is_one_of(words[0], marks, COUNT_OF(marks));
}

/* Whether nine rows in ten are one more than the row before, which allows for gaps and restarts. */
static bool counts_up(const bnnd_table *table, const double *values) {
    int64_t steps = 0;
    for (int64_t row = 1; row < table->rows; row++)
        steps += values[row] == values[row - 1] + 1;
    return steps > 0 && 10 * steps >= 9 * (table->rows - 1);
}

/* If the column only identifies rows, the reason to give in the warning; otherwise NULL. */
static const char *why_labels_rows(const training_data *data, const bnnd_column *column,
                                   const encoding_moments *moments) {
    if (column->type == BNND_COLUMN_TEXT)
        return "holds free text or identifiers";
    const bool identifier = is_named_as_identifier(column->name);
    if (column->type == BNND_COLUMN_NUMBER) {
        if (!moments->whole || !(identifier || is_named_as_counter(column->name)))
            return NULL;
        if (counts_up(data->table, column->values))
            return "counts the rows";
    } else if (column->type == BNND_COLUMN_DATETIME) {
        return NULL;
    }

    if (moments->present < FEWEST_ROWS_OF_IDENTIFIERS && !identifier)
        return NULL;
    const int64_t distinct = sort_distinct_values(data, column->values);
    const bool labels =
        distinct == moments->present ||
        (identifier && distinct >= FEWEST_ROWS_OF_IDENTIFIERS && 2 * distinct > moments->present);
    return labels && distinct > 1 ? "is an identifier" : NULL;
}

bool is_identifier(const training_data *data, const bnnd_column *column) {
    const encoding_moments moments = column_moments(data, column->values);
    return moments.present > 0 && why_labels_rows(data, column, &moments);
}

bnnd_status bnnd_is_identifier(const bnnd_table *table, const bnnd_column *column, bool *out,
                               bnnd_error *err) {
    *out = column->type == BNND_COLUMN_TEXT;
    const bool is_in_doubt =
        column->type == BNND_COLUMN_NUMBER
            ? is_named_as_identifier(column->name) || is_named_as_counter(column->name)
            : !*out && 2 * (int64_t)column->levels.count > table->rows - column->missing;
    if (!is_in_doubt)
        return BNND_OK;

    double *weights = calloc(2 * (size_t)table->rows + 1, sizeof *weights);
    if (!weights)
        return FAIL_MEMORY(err);
    *out = is_identifier(
        &(training_data){.table = table, .weights = weights, .scratch = weights + table->rows},
        column);
    free(weights);
    return BNND_OK;
}

/* The reason why a column cannot help, or NULL if it can. A constant column with missing values
 * can, because being missing may be informative. */
static const char *why_useless(const training_data *data, const bnnd_column *column) {
    const encoding_moments moments = column_moments(data, column->values);
    if (moments.present == 0)
        return "is empty";
    if (data->count > 1 && moments.present == data->count && moments.low == moments.high)
        return "is constant";
    return why_labels_rows(data, column, &moments);
}

int keep_useful_features(const training_data *data, const bnnd_column **columns, int count) {
    int kept = 0;
    for (int i = 0; i < count; i++) {
        const bool is_wanted = makes_tensor(data) || embedding_of(data, columns[i]->name) >= 0;
        const char *reason = is_wanted ? NULL : why_useless(data, columns[i]);
        if (!reason)
            columns[kept++] = columns[i];
        else
            bnnd_notes_add(data->warnings, "column_dropped",
                           "Column \"%.200s\" %s, so it is not a feature. To use it, list it in "
                           "\"features\".",
                           columns[i]->name, reason);
    }
    return kept;
}
