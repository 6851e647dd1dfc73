/* Converts a raw table's columns: detects their types, and turns their words into numbers, dates or
 * levels. */
#ifndef BNND_SERVER_TABLES_CONVERT_H
#define BNND_SERVER_TABLES_CONVERT_H

#include "server/tables/raw_table.h"

/* What to do about a cell such as <0.5, which says too much to be made missing. */
#define BOUND_REMEDY \
    "Write each bound as a number, and add a column that says which rows have one (left for <, " \
    "right for >). If this is the target, give that column to the fit as \"censored\". To keep " \
    "the cells as words, use categorical=."

/* Detects the type of each column that was not given one. */
void detect_types(raw_table *raw);

/* The table's decimal mark and date order: from the options, or else the columns, or else the
 * fit. */
char detect_decimal(raw_table *raw);
bnnd_date_order detect_date_order(const raw_table *raw);

/* Decides of each word such as NA whether it is a level, and otherwise takes it out of its column.
 * No column can be rescanned afterwards. */
void settle_missing_words(raw_table *raw);

/* Marks for a rescan the columns whose numbers were read with a decimal mark that proves wrong,
 * or that is in doubt. */
void check_decimal_marks(raw_table *raw, const bnnd_spelling *spelling);

/* Each of these sets the `value` of every word in a column's dictionary. If convert_numbers has to
 * guess the decimal mark, it stores the guess in `spelling`. */
bnnd_status convert_numbers(const raw_table *raw, raw_column *column, bnnd_spelling *spelling,
                            bnnd_error *err);
bnnd_status convert_dates(const raw_table *raw, raw_column *column, const bnnd_spelling *spelling,
                          bnnd_error *err);
bnnd_status convert_levels(const raw_table *raw, raw_column *column, const bnnd_spelling *spelling,
                           bnnd_error *err);

/* Reports the words that could not be converted. Placeholders, and any word in a lenient column,
 * become missing with a warning. Any other word is an error. */
bnnd_status report_strays(const raw_table *raw, const raw_column *column, bnnd_error *err);

/* Whether a column's words are labels that reading them as numbers would change, as 1.10 is beside
 * 1.2. */
bool has_versions(const raw_column *column);

/* The decimal mark to read a column's numbers with. */
char column_decimal(const raw_table *raw, const raw_column *column, const bnnd_spelling *spelling);

/* The column's word at `index` as a number, or NaN. */
double word_number(const raw_column *column, int index, char decimal);

#endif
