/* Tells which of the ways to write a table in JSON a text uses. */
#ifndef BNND_SERVER_TABLES_JSON_FORM_H
#define BNND_SERVER_TABLES_JSON_FORM_H

#include "server/tables/json_tokens.h"
#include "server/tables/options.h"

typedef enum {
    FORM_WRAPPED,       /* {"rows": [{"x": 1}]} or {"columns": {"x": [1]}} */
    FORM_ROWS,          /* [{"x": 1}], or [[1]] with or without a list of names */
    FORM_LINES,         /* {"x": 1} {"x": 2} */
    FORM_COLUMNS,       /* {"x": [1]} or {"x": {"0": 1}} */
    FORM_LABELLED_ROWS, /* {"0": {"x": 1}} */
} json_form_kind;

typedef struct {
    json_form_kind kind;
    const char *table; /* where the rows or columns start */
    const char *names; /* where the list of the columns' names starts, or NULL */
    bool is_nested;    /* the table lies in a larger object, which has been checked to its end */
    bool has_schema;   /* as pandas writes with orient="table" */
    bool is_guessed;   /* the columns could as well be labelled rows */
} json_form;

bnnd_status find_json_form(json_stream json, const table_settings *settings, json_form *out,
                           bnnd_error *err);

#endif
