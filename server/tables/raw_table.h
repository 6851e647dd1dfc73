/* A raw table holds the cells of a file while it is being read. Each format's scanner fills it, and
 * the columns' types are decided afterwards, from all of their cells.
 *
 * A column stores numbers directly for as long as every cell is a plain number or a placeholder for
 * a missing value, which is the fast and usual case. At the first other word, or code such as 007,
 * it becomes `verbatim`, and stores indices into its dictionary of words instead. If it already had
 * cells then, it is marked `needs_rescan`, and the file is scanned again to get those cells as they
 * were written. */
#ifndef BNND_SERVER_TABLES_RAW_TABLE_H
#define BNND_SERVER_TABLES_RAW_TABLE_H

#include "server/tables/dictionary.h"
#include "server/tables/missing_words.h"
#include "server/tables/numbers.h"
#include "server/tables/options.h"

#include <math.h>

typedef struct {
    char *name;
    bool unnamed;                /* its header cell is empty, so `name` is made up */
    int type;                    /* set by an option or a fit, else BNND_AUTO until detected */
    bool detected;               /* its type was detected, not given */
    const bnnd_feature *feature; /* the fit's feature of that name, if any */
    const bnnd_levels *known;    /* the fit's levels, if it has any for this column */
    bool lenient;                /* a word among its numbers is missing, not an error */
    bool accepts_booleans;       /* true and false among its numbers are read as 1 and 0 */
    bool ignored;                /* the fit has no use for it */
    bool as_typed;               /* every cell is kept as text: see table_options */
    bool verbatim, needs_rescan;
    bool has_plain_cells;                 /* it took cells before it became verbatim */
    bool has_empty_cells, has_bare_cells; /* a bare cell is not empty, and is not in quotes */
    bool has_bare_words;                  /* the same, leaving out numbers and missing values */
    bool percent;                         /* its numbers were written as percentages */
    unsigned marks;                       /* evidence of its decimal mark: see numbers.h */
    int64_t rows_given; /* in JSON, one more than the last row that gave it a cell */
    double *values;     /* NaN where missing */
    table_dictionary words;
    bnnd_levels levels;
} raw_column;

typedef struct {
    const table_settings *settings;
    bnnd_notes *warnings;
    bool lines_are_row_numbers;
    bool typed; /* the format tells strings from numbers, as JSON does */
    int delimiter;
    bool shows_decimal; /* an option or the table's own numbers settle its decimal mark */
    bool counting;      /* it only counts rows and columns, to check them against the limits */
    bool rescanning;    /* only the columns that need a rescan take cells */
    int column_count;
    raw_column *columns;
    table_dictionary names;          /* column names; `first_row` is the first column so named */
    table_dictionary keys;           /* JSON keys, one for each column */
    int64_t rows, cleared, capacity; /* rows below `cleared` have been initialised to NaN */
    int64_t *lines;
} raw_table;

/* Adds a column, and makes up a name if `name` is empty. A repeated name is an error at `line`. */
bnnd_status raw_table_add_column(raw_table *raw, span name, int64_t line, bnnd_error *err);

/* Adds columns that the file does not name. Their names come from the option `columns`, or are
 * column_1, column_2 and so on. */
bnnd_status raw_table_add_nameless(raw_table *raw, int count, bnnd_error *err);

/* Refuses the option `columns`, for a format that names its own. */
bnnd_status raw_table_refuse_renaming(const raw_table *raw, bnnd_error *err);

/* Gives a new column the type that its file declares, unless an option or the fit gave it one. */
void raw_column_declare(raw_column *column, bnnd_column_type type);

/* Finds the column of that name, or adds it. */
bnnd_status raw_table_column(raw_table *raw, span name, raw_column **out, bnnd_error *err);

/* Refuses a table that is too large. A scanner can call it early, before memory is spent on the
 * rows. */
bnnd_status check_table_size(spool_limits limits, int64_t rows, int columns, bnnd_error *err);

/* Adds the row, with every cell missing, unless it exists. `row` is at most one past the last. */
bnnd_status raw_table_ensure_row(raw_table *raw, int64_t row, int64_t line, bnnd_error *err);

/* These store one cell. `cell` must be trimmed. A date is in seconds since 1970. */
bnnd_status raw_table_put_text(const raw_table *raw, raw_column *column, int64_t row, span cell,
                               bool quoted, bnnd_error *err);
bnnd_status raw_table_put_number(const raw_table *raw, raw_column *column, int64_t row,
                                 double value, bnnd_error *err);
bnnd_status raw_table_put_date(const raw_table *raw, raw_column *column, int64_t row,
                               double seconds, bnnd_error *err);
bnnd_status raw_table_put_boolean(const raw_table *raw, raw_column *column, int64_t row, bool value,
                                  bnnd_error *err);

/* Empties the columns that need a rescan, ready for another scan. Returns false if there are
 * none. */
bool raw_table_begin_rescan(raw_table *raw);

void raw_table_free(raw_table *raw);

/* The line or row in which a column's word first comes. */
static inline int64_t word_line(const raw_table *raw, const raw_column *column, int index) {
    return raw->lines[column->words.words[index].first_row];
}

static inline const char *raw_table_line_word(const raw_table *raw) {
    return bnnd_line_word(&(bnnd_table){.lines_are_row_numbers = raw->lines_are_row_numbers});
}

#endif
