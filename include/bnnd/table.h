/* A user's table in memory: typed columns, each one array of doubles. */
#ifndef BNND_TABLE_H
#define BNND_TABLE_H

#include "bnnd/error.h"

#include <stdbool.h>

typedef enum {
    BNND_COLUMN_NUMBER,
    BNND_COLUMN_CATEGORY,
    BNND_COLUMN_DATETIME,
    BNND_COLUMN_TEXT
} bnnd_column_type;

/* What a level was in the user's data, so that a class goes back as what it came as. */
typedef enum { BNND_LEVEL_STRING, BNND_LEVEL_NUMBER, BNND_LEVEL_BOOLEAN } bnnd_level_type;

/* Distinct values, sorted: numbers by value, false before true, strings by their bytes. */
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
    int64_t missing;
} bnnd_column;

typedef struct {
    int64_t rows;
    int column_count;
    bnnd_column *columns;
    int64_t *lines; /* each row's line in the user's file */
} bnnd_table;

/* Finds a column by name. If there is none, the error suggests the nearest and blames `field`. */
bnnd_status bnnd_table_column(const bnnd_table *table, const char *name, const char *field,
                              const bnnd_column **out, bnnd_error *err);
void bnnd_table_free(bnnd_table *table);

#endif
