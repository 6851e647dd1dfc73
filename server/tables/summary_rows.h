/* Recognises the rows of a spreadsheet that sum up other rows: totals, subtotals and averages. */
#ifndef BNND_SERVER_TABLES_SUMMARY_ROWS_H
#define BNND_SERVER_TABLES_SUMMARY_ROWS_H

#include "server/tables/csv.h"
#include "server/tables/raw_table.h"

/* Zero it before the first row. */
typedef struct {
    int64_t group_start;  /* the first row since the last subtotal */
    uint64_t labels_kept; /* a mask of the labels that proved to be levels */
    bool in_footer;       /* only summaries and notes are left */
    int column;           /* that holds the label of the first summary */
    int64_t found;
    int64_t kept_line; /* of the first row that is labelled as a total but was kept, or 0 */
    int kept_column;
} summary_finder;

/* Whether the reader's row sums up rows that `raw` already holds. */
bool is_summary_row(summary_finder *finder, const row_reader *reader, const raw_table *raw);

#endif
