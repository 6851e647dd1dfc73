/* The first rows of delimited text, reduced to the kinds of their cells. The dialect and the place
 * of the table are judged from these. */
#ifndef BNND_SERVER_TABLES_CSV_SAMPLE_H
#define BNND_SERVER_TABLES_CSV_SAMPLE_H

#include "server/tables/csv.h"
#include "server/tables/options.h"

enum { SAMPLE_ROWS = 128, SAMPLE_CELLS = 64 };

/* The masks have a bit for each of a row's first SAMPLE_CELLS cells. */
typedef struct {
    const char *start;
    int64_t line;
    int count, used;        /* its cells: all, and up to the last nonempty one */
    uint64_t filled;        /* the cells that are not empty */
    uint64_t values, dates; /* numbers or dates; and of those, the dates */
    uint64_t words;         /* other cells that are not missing */
    uint64_t symbols;       /* words that could be units: short, or with a sign such as / */
    uint64_t bracketed;     /* words that open with a bracket */
    uint64_t single_quoted; /* cells that open with an apostrophe */
    uint32_t hashes[SAMPLE_CELLS];
    int letters;    /* the size of its words together */
    double quality; /* 1 if all cells are values, less for words, negative for missplit cells */
    double first;   /* its first cell as a number, or NaN */
    bool counts_columns; /* its cells are a sequence of numbers, such as may name columns */
    bool is_spaced;      /* a space follows its first comma, as in prose */
    bool comment, after_blank, has_missplit_cell, names_a_feature;
} sampled_row;

typedef struct {
    csv_dialect dialect;
    int count;
    sampled_row rows[SAMPLE_ROWS]; /* without the middle of a run of comments */
    int width;                     /* the commonest count of cells */
    int used, filled;              /* the most that any row of that width has */
} row_sample;

/* A row that cannot be parsed is kept as one of no cells. */
bnnd_status take_sample(span text, int64_t line, const table_settings *settings,
                        csv_dialect dialect, row_sample *out, bnnd_error *err);

/* Whether a cell is a number, a bound such as <0.5, or a date, and so not a column's name. */
bool cell_is_value(span cell);

static inline int count_cells(uint64_t mask) {
    return __builtin_popcountll(mask);
}

/* Whether a row has the usual width, allowing for empty cells at its end. */
static inline bool has_usual_width(const row_sample *sample, const sampled_row *row) {
    return row->count > 0 && row->count >= sample->used && row->used <= sample->width;
}

#endif
