/* The options for reading a table, both as the user wrote them (table_options) and parsed
 * (table_settings). */
#ifndef BNND_SERVER_TABLES_OPTIONS_H
#define BNND_SERVER_TABLES_OPTIONS_H

#include "bnnd/encoding.h"
#include "server/json/fields.h"
#include "server/tables/name_index.h"
#include "server/tables/spool.h"

typedef enum {
    TABLE_DELIMITER,
    TABLE_DECIMAL,
    TABLE_HEADER,
    TABLE_DATE_ORDER,
    TABLE_MISSING,
    TABLE_CATEGORICAL,
    TABLE_NUMERIC,
    TABLE_DATETIME,
    TABLE_COLUMNS,
    TABLE_LETTER_CASE,
    TABLE_ENCODING,
    TABLE_SHEET,
    TABLE_CENTURY,
    TABLE_OPTIONS
} table_option;

typedef struct {
    /* Each option's text, or NULL to detect it from the table. table_read checks them. */
    const char *values[TABLE_OPTIONS];
    /* The encoding of the fit that the table is sent to, or NULL. The columns that the fit uses are
     * read as the types that it stored. All others keep their names, hold only missing values, and
     * cause no error. */
    const bnnd_encoding *fit;
    const char *also_read; /* a column to read though the fit does not use it, or NULL */
    /* With `fit`: the rows are summed, scored or fitted together, and get no answer each. So, as
     * without a fit, rows of totals are skipped and a level's spellings are merged. */
    bool is_pooled;
    /* If it lists any, only these columns are read, and as text just as they were typed. The rows
     * are the same as without it. */
    bnnd_names as_typed;
    /* The most that the file may unpack to. A table may have no more cells than this has bytes. */
    spool_limits limits;
} table_options;

/* Describes table_options as query parameters or flags, for each route or command that takes a
 * table. */
extern const field_table table_option_fields;

/* Special delimiters. DELIMITER_NONE is for a table of one column. The delimiter ' ' stands for any
 * run of spaces and tabs. */
enum { DELIMITER_DETECT = -1, DELIMITER_NONE = 0, DELIMITER_WIDE_GAP = 1 /* two or more spaces */ };

enum { HEADER_DETECT = -2, HEADER_PRESENT = -1, HEADER_ABSENT = 0 };

/* An option that is a list of items separated by commas. */
typedef struct {
    const char *whole; /* as given, or NULL */
    char *letters;     /* a copy of the text, which `items` point into */
    const char **items;
    int count;
    name_index index; /* of `items` */
} comma_list;

typedef struct {
    int delimiter;
    char decimal;   /* the decimal mark, or 0 to detect it */
    int64_t header; /* the header's line number, or one of HEADER_* */
    bnnd_date_order date_order;
    bool keep_case;
    comma_list missing, columns;
    comma_list typed[BNND_COLUMN_TEXT]; /* the columns that must have each type */
    const char *charset, *sheet;        /* NULL to detect them */
    int century; /* the first of the hundred years that two digits stand for, or 0 to detect it */
    spool_limits limits;
    name_index as_typed; /* empty unless the options list some */

    const bnnd_encoding *fit;
    const char *also_read;
    bool answers_each_row;  /* there is a fit, and its rows are not pooled */
    const char **fit_names; /* of the columns that the fit reads: its features, then the others */
    name_index fit_index;   /* of `fit_names` */
} table_settings;

/* Whether an option gives the column of that name this type. */
bool table_settings_declares(const table_settings *settings, bnnd_column_type type,
                             const char *name);

/* Whether there is a fit, and it reads a column of this name. */
bool fit_reads_column(const table_settings *settings, span name);

/* The name of the option that lists the columns of a type, such as "numeric". */
const char *option_for_type(bnnd_column_type type);

bnnd_status table_settings_parse(const table_options *options, table_settings *out,
                                 bnnd_error *err);
void table_settings_free(table_settings *settings);

#endif
