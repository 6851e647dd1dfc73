/* A row sums up others if it is labelled so and either its numbers are the sums of the rows just
 * above, or only such rows follow it. A label that an ordinary row has had is a level. */
#include "server/tables/summary_rows.h"

#include "bnnd/util.h"

enum {
    MOST_FOOTER_ROWS = 24,
    FEWEST_SUMMED_ROWS = 2,
    LONGEST_LABEL = 60,
    MOST_SEARCHED_LEVELS = 1000
};

typedef enum {
    LABEL_TOTAL,
    LABEL_STATISTIC,
    LABEL_WORD, /* it has other meanings too, as a rating of Average has, or a person named Max */
} label_kind;

static const struct {
    const char *text;
    label_kind kind;
} labels[] = {
    {"total", LABEL_TOTAL},
    {"totals", LABEL_TOTAL},
    {"grand total", LABEL_TOTAL},
    {"subtotal", LABEL_TOTAL},
    {"sub-total", LABEL_TOTAL},
    {"sub total", LABEL_TOTAL},
    {"sum", LABEL_TOTAL},
    {"summe", LABEL_TOTAL},
    {"gesamt", LABEL_TOTAL},
    {"totale", LABEL_TOTAL},
    {"totaal", LABEL_TOTAL},
    {"median", LABEL_STATISTIC},
    {"std dev", LABEL_STATISTIC},
    {"std. dev", LABEL_STATISTIC},
    {"st dev", LABEL_STATISTIC},
    {"stdev", LABEL_STATISTIC},
    {"stddev", LABEL_STATISTIC},
    {"standard deviation", LABEL_STATISTIC},
    {"standard error", LABEL_STATISTIC},
    {"variance", LABEL_STATISTIC},
    {"average", LABEL_WORD},
    {"avg", LABEL_WORD},
    {"mean", LABEL_WORD},
    {"min", LABEL_WORD},
    {"minimum", LABEL_WORD},
    {"max", LABEL_WORD},
    {"maximum", LABEL_WORD},
    {"count", LABEL_WORD},
    {"std", LABEL_WORD},
    {"sd", LABEL_WORD},
};

/* The label after those of the list: "North Total" or "Total North". */
enum { GROUP_TOTAL = COUNT_OF(labels), NO_LABEL = -1 };

/* Any cell can label a total. Only the first of a row can label anything else. */
static int find_label(span cell, bool is_first) {
    if (span_size(cell) < 2 || span_size(cell) > LONGEST_LABEL ||
        (unsigned char)cell.end[-1] <= '-')
        return NO_LABEL;
    if (!span_take_last(&cell, ":"))
        span_take_last(&cell, ".");

    const char initial = (char)(*cell.at | ' ');
    for (int i = 0;
         initial >= 'a' && i < COUNT_OF(labels) && (is_first || labels[i].kind == LABEL_TOTAL); i++)
        if (*labels[i].text == initial && span_is_like(cell, labels[i].text))
            return i;

    const size_t size = strlen("total ");
    const bool names_group =
        span_size(cell) > size &&
        ((cell.at[size - 1] == ' ' && strncasecmp(cell.at, "total ", size) == 0) ||
         (*(cell.end - size) == ' ' && strncasecmp(cell.end - size, " total", size) == 0));
    return names_group ? GROUP_TOTAL : NO_LABEL;
}

/* The label of a row, whose cell goes to `column`. */
static int find_row_label(const row_reader *reader, int *column) {
    bool is_first = true;
    for (*column = 0; *column < reader->used; ++*column) {
        const int label = find_label(reader->cells[*column], is_first);
        if (label != NO_LABEL)
            return label;
        is_first &= span_size(reader->cells[*column]) == 0;
    }
    return NO_LABEL;
}

/* A guess at a cell's number, made before the table's decimal mark is known; or NaN. */
static double rough_number(const raw_table *raw, span text) {
    double value;
    return number_plain(text, &value, &(unsigned){0}) ||
                   number_styled(text, raw->delimiter == ';' ? ',' : '.', &value)
               ? value
               : NAN;
}

typedef struct {
    double count, sum, low, high;
} column_summary;

static column_summary summarise(const raw_table *raw, const raw_column *column, int64_t first) {
    column_summary summary = {.low = INFINITY, .high = -INFINITY};
    for (int64_t row = first; row < raw->rows && !column->needs_rescan; row++) {
        double value = column->values[row];
        if (column->verbatim && !isnan(value))
            value = rough_number(raw, dictionary_text(&column->words, (int)value));
        if (isnan(value))
            continue;
        summary = (column_summary){summary.count + 1, summary.sum + value, fmin(summary.low, value),
                                   fmax(summary.high, value)};
    }
    return summary;
}

static bool is_near(double written, double exact, double tolerance) {
    return fabs(written - exact) <= tolerance * fabs(exact);
}

/* Whether some number of the row is the sum of its column from row `first` on. Under one row, all
 * must be. */
static bool holds_sums(const row_reader *reader, const raw_table *raw, int64_t first) {
    int sums = 0, others = 0;
    for (int c = 0; c < reader->used; c++) {
        const double value = rough_number(raw, reader->cells[c]);
        if (!isnan(value) && value != 0)
            *(is_near(value, summarise(raw, &raw->columns[c], first).sum, 1e-3) ? &sums
                                                                                : &others) += 1;
    }
    return sums > 0 && (others == 0 || raw->rows - first >= FEWEST_SUMMED_ROWS);
}

/* Whether every number of the row is the statistic of its column that the label names. */
static bool holds_statistics(const row_reader *reader, const raw_table *raw, const char *label) {
    int count = 0;
    for (int c = 0; c < reader->used; c++) {
        const double value = rough_number(raw, reader->cells[c]);
        if (isnan(value))
            continue;
        const column_summary all = summarise(raw, &raw->columns[c], 0);
        const double exact = strstr(label, "min")     ? all.low
                             : strstr(label, "max")   ? all.high
                             : strstr(label, "count") ? all.count
                                                      : all.sum / all.count;
        const bool may_be_rounded = exact != floor(exact);
        if (fabs(value - exact) > (may_be_rounded ? fmin(0.5, 0.05 * (all.high - all.low)) : 0))
            return false;
        count++;
    }
    return count > 0;
}

/* How many labelled rows follow, or -1 unless only such rows and notes do. */
static int count_footer(const row_reader *reader) {
    row_reader ahead = {.rest = reader->rest, .dialect = reader->dialect};
    bnnd_error ignored;
    int labelled = 0, column;
    for (int row = 0; labelled >= 0; row++) {
        const bool was_read =
            row < MOST_FOOTER_ROWS && row_reader_next(&ahead, &ignored) == BNND_OK;
        if (was_read && ahead.count == 0)
            break;
        if (was_read && find_row_label(&ahead, &column) != NO_LABEL)
            labelled++;
        else if (!was_read || (ahead.used > 1 && !span_starts(ahead.cells[0], "#")))
            labelled = -1;
    }
    row_reader_free(&ahead);
    return labelled;
}

static bool opens_footer(const row_reader *reader, const raw_table *raw, int label, int column) {
    const int following = raw->rows >= FEWEST_SUMMED_ROWS ? count_footer(reader) : -1;
    if (following < 0)
        return false;
    if (!raw->columns[column].verbatim)
        return true;
    if (label == GROUP_TOTAL)
        return false;
    return labels[label].kind != LABEL_WORD || holds_statistics(reader, raw, labels[label].text) ||
           (following > 0 && raw->columns[column].words.count == raw->rows);
}

/* Whether the option `categorical`, or a fit that knows the label, says that it is a level. */
static bool is_declared_level(const raw_table *raw, const raw_column *column, span label) {
    if (!raw->settings->fit || !column->known || column->known->count > MOST_SEARCHED_LEVELS)
        return column->type == BNND_COLUMN_CATEGORY;
    for (int level = 0; level < column->known->count; level++)
        if (span_is_like(label, column->known->names[level]))
            return true;
    return false;
}

bool is_summary_row(summary_finder *finder, const row_reader *reader, const raw_table *raw) {
    if (reader->used < 2 || reader->used > raw->column_count)
        return false;
    int column;
    const int label = find_row_label(reader, &column);
    if (label == NO_LABEL || is_declared_level(raw, &raw->columns[column], reader->cells[column]))
        return false;

    const bool is_total = label == GROUP_TOTAL || labels[label].kind == LABEL_TOTAL;
    const bool is_level = finder->labels_kept >> label & 1;
    const bool is_subtotal = is_total && !is_level && holds_sums(reader, raw, finder->group_start);
    finder->group_start = is_total ? raw->rows : finder->group_start;
    if (!is_subtotal && !is_level && !finder->in_footer)
        finder->in_footer = opens_footer(reader, raw, label, column);
    if (is_subtotal || finder->in_footer) {
        finder->column = finder->found++ ? finder->column : column;
        return true;
    }

    finder->labels_kept |= UINT64_C(1) << label;
    if (is_total && !finder->kept_line && label != GROUP_TOTAL) {
        finder->kept_line = reader->line;
        finder->kept_column = column;
    }
    return false;
}
