/* The table is the longest run of rows of one width and one set of types. Its header is made of the
 * rows just above that break those types, and all above the header is titles. Rows that could be
 * data are never taken for titles unless something sets them apart from the table. */
#include "server/tables/csv_layout.h"

#include "bnnd/util.h"

#include <stdlib.h>

enum { MOST_NAME_ROWS = 3, MOST_UNIT_ROWS = 3, FEWEST_TABLE_ROWS = 3, FEWEST_STACKED_ROWS = 5 };

typedef enum {
    ROW_TITLE,   /* a comment, or one cell of prose */
    ROW_HEADING, /* words where the table has values */
    ROW_DATA,    /* it has the table's width and types */
    ROW_VALUES,  /* it has values, but of another width or in other columns */
    ROW_OTHER,   /* words in columns of words, or words of another width */
} row_kind;

typedef struct {
    const row_sample *sample;
    const sampled_row *rows;
    uint64_t values, numbers; /* masks of the columns of numbers or dates, and of numbers */
    row_kind kinds[SAMPLE_ROWS];
} layout_search;

/* ---- One row ---- */

static bool is_usual(const layout_search *search, int i) {
    return has_usual_width(search->sample, &search->rows[i]) && !search->rows[i].comment;
}

/* Whether at least half of a row's cells are empty, unless it omits only the name of an index. */
static bool is_sparse(const layout_search *search, int i) {
    const int filled = count_cells(search->rows[i].filled), most = search->sample->filled;
    const bool names_all_but_an_index = !(search->rows[i].filled & 1) && filled == most - 1;
    return 2 * filled <= most && !names_all_but_an_index;
}

static bool holds_values(const layout_search *search, int i) {
    const sampled_row *row = &search->rows[i];
    return row->values && !row->comment && !(row->words && is_sparse(search, i));
}

/* The cells that are not of their column's type. */
static uint64_t misfits(const layout_search *search, int i) {
    return (search->rows[i].words & search->values) | (search->rows[i].dates & search->numbers);
}

static bool has_repeated_cell(const sampled_row *row) {
    for (int c = 1; c < MIN(row->used, SAMPLE_CELLS); c++)
        for (int before = 0; before < c && (row->filled >> c & 1); before++)
            if (row->hashes[c] == row->hashes[before])
                return true;
    return false;
}

/* The cells that recur further down their columns, as levels do and names do not. Rows that repeat
 * all of it may be a header repeated, so those are only counted, in `copies`. */
static uint64_t recurring_cells(const layout_search *search, int i, int *copies) {
    const sampled_row *row = &search->rows[i];
    uint64_t recurring = 0;
    *copies = 0;
    for (int below = i + 1; below < search->sample->count; below++) {
        uint64_t same = 0;
        for (int c = 0; c < MIN(row->used, SAMPLE_CELLS); c++)
            same |= (uint64_t)(row->hashes[c] == search->rows[below].hashes[c]) << c;
        same &= row->filled;
        *copies += same == row->filled;
        recurring |= same == row->filled ? 0 : same;
    }
    return recurring;
}

/* Whether some cell of a row breaks its column's type, and is not a word that recurs there. */
static bool breaks_types(const layout_search *search, int i) {
    return misfits(search, i) && (misfits(search, i) & ~recurring_cells(search, i, &(int){0}));
}

/* Whether a row of words over columns of words is their names. */
static bool names_word_columns(const layout_search *search, int i) {
    const sampled_row *row = &search->rows[i];
    int copies;
    const uint64_t recurring = recurring_cells(search, i, &copies);
    const bool is_common = copies > 1 && 8 * copies >= search->sample->count - i;
    return row->names_a_feature ||
           (row->words && !is_common && 2 * count_cells(recurring) <= count_cells(row->filled));
}

/* ---- The kinds of all rows ---- */

/* A column's type is that of most of its cells, from the first row with a value on. */
static void find_column_types(layout_search *search) {
    int first = 0;
    while (first < search->sample->count &&
           !(is_usual(search, first) && holds_values(search, first)))
        first++;

    for (int c = 0; c < MIN(search->sample->width, SAMPLE_CELLS); c++) {
        int values = 0, dates = 0, words = 0;
        for (int i = first; i < search->sample->count; i++) {
            if (!is_usual(search, i))
                continue;
            values += (int)(search->rows[i].values >> c & 1);
            dates += (int)(search->rows[i].dates >> c & 1);
            words += (int)(search->rows[i].words >> c & 1);
        }
        const bool is_of_values = values > 0 && values >= words;
        search->values |= (uint64_t)is_of_values << c;
        search->numbers |= (uint64_t)(is_of_values && 2 * dates <= values) << c;
    }
}

static row_kind classify_row(const layout_search *search, int i, bool after_data) {
    const sampled_row *row = &search->rows[i];
    const bool is_prose = row->words && count_cells(row->filled) == 1 && is_sparse(search, i);
    if (row->comment || (is_prose && !(row->names_a_feature && is_usual(search, i))))
        return ROW_TITLE;
    if (!is_usual(search, i))
        return holds_values(search, i) ? ROW_VALUES : ROW_OTHER;

    const bool numbers_columns =
        row->counts_columns && i + 1 < search->sample->count && !row[1].counts_columns;
    if (numbers_columns || (row->names_a_feature && !after_data && !is_sparse(search, i)))
        return ROW_HEADING;

    const int fitting = count_cells(row->values & search->values & ~misfits(search, i));
    if (holds_values(search, i) && fitting > 0 && fitting >= count_cells(misfits(search, i)))
        return ROW_DATA;
    if (breaks_types(search, i))
        return ROW_HEADING;
    return holds_values(search, i) ? ROW_VALUES : ROW_OTHER;
}

/* Returns the first row of the longest run of data, or -1. */
static int classify_rows(layout_search *search) {
    int longest = 0, start = -1;
    for (int i = 0, length = 0; i < search->sample->count; i++) {
        search->kinds[i] = classify_row(search, i, start >= 0);
        length = search->kinds[i] == ROW_DATA ? length + 1 : 0;
        if (length > longest) {
            longest = length;
            start = i + 1 - length;
        }
    }
    return start;
}

/* ---- Where the table starts ---- */

static bool has_values(const layout_search *search, int i) {
    return search->kinds[i] == ROW_DATA || search->kinds[i] == ROW_VALUES;
}

static bool has_blank_between(const layout_search *search, int above, int below) {
    for (int i = above + 1; i <= below; i++)
        if (search->rows[i].after_blank)
            return true;
    return false;
}

/* Whether at least half of the cells of `row` are somewhere in `other`. */
static bool shares_names(const sampled_row *row, const sampled_row *other) {
    uint64_t shared = 0;
    for (int c = 0; c < MIN(row->used, SAMPLE_CELLS); c++)
        for (int o = 0; o < MIN(other->used, SAMPLE_CELLS); o++)
            shared |= (uint64_t)(row->hashes[c] == other->hashes[o]) << c;
    return row->words && 2 * count_cells(shared & row->filled) >= count_cells(row->filled);
}

/* Whether the rows of values that end at `last` are data, though a heading comes below them.
 * Otherwise they are facts about the file, such as "Latitude,52.1". */
static bool is_earlier_data(const layout_search *search, int last, int heading) {
    const int width = search->rows[last].count;
    int first = last;
    while (first > 0 && has_values(search, first - 1) && search->rows[first - 1].count == width)
        first--;

    const int count = last - first + 1;
    const sampled_row *above = first > 0 ? &search->rows[first - 1] : NULL;
    const bool is_headed = above && above->count == width && search->kinds[first - 1] != ROW_TITLE;
    if (is_headed && shares_names(above, &search->rows[heading]))
        return true;
    if (is_headed && count >= FEWEST_STACKED_ROWS && search->rows[last].used > 2)
        return true;

    return search->kinds[last] == ROW_DATA && !has_blank_between(search, last, heading) &&
           (count >= FEWEST_TABLE_ROWS || (is_headed && !is_sparse(search, first - 1)));
}

/* Moves `first` up to the table's first row of values. Returns the heading nearest above it, or
 * -1. */
static int find_heading(const layout_search *search, int *first) {
    int heading = -1;
    for (int i = *first - 1; i >= 0; i--) {
        if (search->kinds[i] == ROW_HEADING && heading < 0)
            heading = i;
        if (!has_values(search, i))
            continue;
        if (heading >= 0 && !is_earlier_data(search, i, heading))
            break;
        if (heading >= 0 || is_usual(search, i) || !has_blank_between(search, i, *first))
            *first = i;
        heading = -1;
    }
    return heading;
}

/* ---- The rows of the header ---- */

/* Whether a row under the names is more of the header, and not a row of data with a stray word. */
static bool extends_header(const layout_search *search, int i) {
    if (i >= search->sample->count || search->rows[i].values || !is_usual(search, i) ||
        !breaks_types(search, i))
        return false;

    const sampled_row *row = &search->rows[i];
    const int strays = count_cells(misfits(search, i));
    const bool is_labelled = row->words & ~search->values & ~row->bracketed;
    if (strays == 1)
        return !is_labelled && search->sample->filled > 1;

    /* One word in every column, after a label, is a row that could not be measured. */
    const uint32_t one = row->hashes[__builtin_ctzll(misfits(search, i))];
    for (int c = 0; c < SAMPLE_CELLS; c++)
        if ((misfits(search, i) >> c & 1) && row->hashes[c] != one)
            return true;
    return !is_labelled;
}

/* Whether a row cannot name the columns of the row below by itself, as it has gaps or repeats. */
static bool names_groups(const sampled_row *row) {
    return (row[1].filled & ~row->filled & ~UINT64_C(1)) || has_repeated_cell(row);
}

/* Whether the upper of two headings is a title, so that the lower holds the names. */
static bool is_title_above(const layout_search *search, int i) {
    const sampled_row *upper = &search->rows[i], *lower = upper + 1;
    if (upper->names_a_feature != lower->names_a_feature)
        return lower->names_a_feature && !has_repeated_cell(lower);
    if (lower->values || has_repeated_cell(lower) || (upper->filled & ~lower->filled))
        return false;
    if ((upper->values && !upper->counts_columns) || is_sparse(search, i) ||
        (upper->is_spaced && !lower->is_spaced))
        return true;
    if (!extends_header(search, i + 1))
        return false;

    const bool is_units = 2 * count_cells(lower->symbols) >= count_cells(lower->filled);
    return names_groups(upper) || (!is_units && lower->letters < upper->letters);
}

/* The row of names, among the headings that run down to `heading`. */
static int find_names(const layout_search *search, int heading) {
    int top = heading;
    for (int i = heading - 1; i >= 0 && !search->rows[i + 1].after_blank; i--) {
        if (search->kinds[i] == ROW_HEADING)
            top = i;
        else if (search->kinds[i] != ROW_OTHER || !is_usual(search, i) || !search->rows[i].filled)
            break;
    }
    while (top < heading && is_title_above(search, top))
        top++;

    /* Names that repeat may be told apart by the row above, whatever that holds. */
    const sampled_row *row = &search->rows[top];
    const bool has_groups_above = top > 0 && has_repeated_cell(row) && !row->after_blank &&
                                  is_usual(search, top - 1) && row[-1].filled > 1 &&
                                  names_groups(row - 1) && extends_header(search, top);
    return top - has_groups_above;
}

static void count_header_rows(const layout_search *search, int names, csv_layout *layout) {
    int next = names + 1;
    while (next - names < MOST_NAME_ROWS && extends_header(search, next) &&
           names_groups(&search->rows[next - 1]))
        next++;
    layout->name_rows = next - names;
    while (layout->unit_rows < MOST_UNIT_ROWS && extends_header(search, next++))
        layout->unit_rows++;
}

/* ---- Tables with no heading above their values ---- */

/* Whether the row above `start` is the header after all. It may be a comment. Or it may disagree
 * with the rows in its width, which then has to be an error. */
static bool has_odd_header(const layout_search *search, int start) {
    if (start == 0)
        return false;
    const sampled_row *above = &search->rows[start - 1];
    if (above->comment)
        return has_usual_width(search->sample, above) &&
               (misfits(search, start - 1) || above->names_a_feature);

    const bool is_near =
        search->values || (!above[1].after_blank && abs(above->count - above[1].count) == 1);
    return search->kinds[start - 1] == ROW_OTHER && count_cells(above->filled) > 1 && is_near &&
           !is_sparse(search, start - 1) && !above[1].names_a_feature;
}

/* Returns the table's first row, given its first row of values or -1, and says if it is a header.
 */
static int find_unheaded_start(const layout_search *search, int first, bool *is_header) {
    int start = MAX(first, 0);
    if (first < 0) {
        while (start < search->sample->count &&
               (!is_usual(search, start) || is_sparse(search, start)))
            start++;
        start = start < search->sample->count ? start : 0;
    }
    while (start > 0 && is_usual(search, start - 1) && !misfits(search, start - 1) &&
           (!is_sparse(search, start - 1) || (first >= 0 && !search->rows[start].after_blank)))
        start--;

    const sampled_row *row = &search->rows[start];
    const bool is_over_words = search->values <= 1 && (!row->values || first < 0);
    *is_header = search->kinds[start] == ROW_HEADING || breaks_types(search, start) ||
                 (is_over_words && names_word_columns(search, start));
    if ((*is_header && search->values) || !has_odd_header(search, start))
        return start;
    *is_header = true;
    return start - 1;
}

/* Whether each row opens with its row number, for which the header has no cell. R's write.table and
 * pandas' to_string write tables so. */
static bool has_row_names(const row_sample *sample, int header) {
    const sampled_row *rows = sample->rows + header;
    const int count = sample->count - header;
    if (count < 3 || (rows[1].first != 0 && rows[1].first != 1))
        return false;
    for (int i = 1; i < count; i++)
        if (rows[i].count != rows[0].count + 1 || rows[i].first != rows[1].first + i - 1)
            return false;
    return sample->used > rows[0].count;
}

csv_layout find_csv_layout(const row_sample *sample, int64_t header) {
    layout_search search = {.sample = sample, .rows = sample->rows};
    find_column_types(&search);
    int first = classify_rows(&search), start = 0;

    bool has_header = true;
    if (header <= 0) {
        const int heading = find_heading(&search, &first);
        start = heading >= 0 ? find_names(&search, heading)
                             : find_unheaded_start(&search, first, &has_header);
    }
    if (header != HEADER_DETECT)
        has_header = header != HEADER_ABSENT;

    const sampled_row *row = &sample->rows[start];
    csv_layout layout = {.start = row->start,
                         .line = row->line,
                         .has_titles = start > 0,
                         .has_row_names = has_header && has_row_names(sample, start),
                         .width = has_usual_width(sample, row) ? sample->width : row->count,
                         .value_columns = search.values};
    if (has_header)
        count_header_rows(&search, start, &layout);
    return layout;
}
