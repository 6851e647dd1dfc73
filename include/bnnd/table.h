/* A user's table in memory: typed columns, each one array of doubles. */
#ifndef BNND_TABLE_H
#define BNND_TABLE_H

#include "bnnd/error.h"

#include <stdbool.h>

typedef enum {
    BNND_COLUMN_NUMBER,
    BNND_COLUMN_CATEGORY,
    BNND_COLUMN_DATETIME,
    BNND_COLUMN_TEXT,
    BNND_COLUMN_TYPES
} bnnd_column_type;

extern const char *const bnnd_column_type_names[BNND_COLUMN_TYPES];

/* The type that a level had in the user's data, so that a predicted class is returned as that
 * type. */
typedef enum { BNND_LEVEL_STRING, BNND_LEVEL_NUMBER, BNND_LEVEL_BOOLEAN } bnnd_level_type;

/* The distinct values of a category, sorted: numbers by value, false before true, strings by their
 * bytes. Only the levels of an ordinal target keep the user's order. */
typedef struct {
    bnnd_level_type type;
    int count;
    char **names;
} bnnd_levels;

typedef struct {
    char *name;
    bnnd_column_type type;
    /* A number, seconds since 1970 in UTC, or an index into `levels`; NaN where missing. */
    double *values;
    bnnd_levels levels; /* of a category or text */
    int64_t missing;    /* how many values are NaN */
    bool percent;       /* its numbers were written with a % sign, and are stored as fractions */
} bnnd_column;

typedef enum {
    BNND_DATES_UNKNOWN,
    BNND_DATES_DMY,
    BNND_DATES_MDY,
    BNND_DATES_YMD,
    BNND_DATE_ORDERS
} bnnd_date_order;

extern const char *const bnnd_date_order_names[BNND_DATE_ORDERS];

/* The conventions by which a file wrote its values. A fit stores them, to read later tables that
 * are too short to reveal their own. */
typedef struct {
    char decimal; /* the decimal mark: '.', ',', or 0 if unknown */
    bnnd_date_order date_order;
    char *missing; /* the user's words for a missing value, separated by commas; or NULL */
} bnnd_spelling;

typedef struct {
    int64_t rows;
    int column_count;
    bnnd_column *columns;
    int64_t *lines;             /* [row]: its line number in the user's file, for messages */
    bool lines_are_row_numbers; /* the file was JSON or .npy, so `lines` holds row numbers from 1 */
    bnnd_spelling spelling;
} bnnd_table;

/* The column of that name, or else the only one that differs from it just in letter case and
 * spacing, or else NULL. */
const bnnd_column *bnnd_table_find(const bnnd_table *table, const char *name);

/* As bnnd_table_find, but it looks from column `guess` on first. A feature's index is a good guess,
 * with which finding them all does not take the square of their number. */
const bnnd_column *bnnd_table_find_from(const bnnd_table *table, const char *name, int guess);

/* As bnnd_table_find, but an absent column is an error of `field` that suggests the nearest
 * name. */
bnnd_status bnnd_table_column(const bnnd_table *table, const char *name, const char *field,
                              const bnnd_column **out, bnnd_error *err);

void bnnd_table_free(bnnd_table *table);

/* Checks a column that identifies groups or series. It refuses numbers of 2^53 or more, because
 * different identifiers may then have been read as the same double. `column` may be NULL. */
bnnd_status bnnd_check_identifiers(const bnnd_table *table, const bnnd_column *column,
                                   bnnd_error *err);

/* The word by which a message refers to an entry of `lines`. */
static inline const char *bnnd_line_word(const bnnd_table *table) {
    return table->lines_are_row_numbers ? "row" : "line";
}

/* The index of the level that matches `name`, or -1. The match ignores letter case and spacing, and
 * accepts 1.0 for 1 and yes for true. */
int bnnd_levels_find(const bnnd_levels *levels, const char *name);

/* Sets `found` [names->count] to bnnd_levels_find of each name, in time linear in the two
 * counts. */
bnnd_status bnnd_levels_find_all(const bnnd_levels *levels, const bnnd_levels *names, int *found,
                                 bnnd_error *err);

/* A hash that is equal for names that bnnd_levels_find would match, except for the different
 * spellings of a boolean. For a name that is a number it equals bnnd_number_hash. */
uint64_t bnnd_level_hash(const char *name);

bnnd_status bnnd_levels_copy(const bnnd_levels *levels, bnnd_levels *out, bnnd_error *err);
void bnnd_levels_free(bnnd_levels *levels);

#endif
