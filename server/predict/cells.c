#include "server/predict/cells.h"

#include "server/base/timestamp.h"
#include "server/json/encoding_json.h"

#include <math.h>
#include <string.h>

enum { DAY = 86400 };

/* A number or a date. A date has its time only if that is not midnight. */
static void write_value(const bnnd_column *column, double value, const char *quote,
                        text_buffer *text) {
    char word[BNND_NUMBER_CHARS], date[TIME_TEXT_SIZE];
    if (column->type == BNND_COLUMN_NUMBER) {
        text_add(text, bnnd_format_number(value, word));
        return;
    }

    time_format(value, date);
    const size_t length = fmod(value, DAY) == 0 ? strcspn(date, "T") : strlen(date);
    text_printf(text, "%s%.*s%s", quote, (int)length, date, quote);
}

/* ---- JSON ---- */

void write_json_key(const char *key, text_buffer *text) {
    if (text->size && text->bytes[text->size - 1] != '{')
        text_add(text, ",");
    text_quoted(text, key);
    text_add(text, ":");
}

void write_json_level(const bnnd_levels *levels, int index, text_buffer *text) {
    json_t *level = level_json(levels, index);
    text_json(text, level);
    json_decref(level);
}

void write_json_cells(const bnnd_column *column, int64_t first, int64_t count, text_buffer *text) {
    text_add(text, "[");
    for (int64_t row = first; row < first + count; row++) {
        const double value = column->values[row];
        text_add(text, row > first ? "," : "");
        if (isnan(value))
            text_add(text, "null");
        else if (column->levels.count)
            write_json_level(&column->levels, (int)value, text);
        else
            write_value(column, value, "\"", text);
    }
    text_add(text, "]");
}

void write_json_columns(const bnnd_table *table, int64_t first, int64_t count, text_buffer *text) {
    text_add(text, "{");
    for (int c = 0; c < table->column_count; c++) {
        write_json_key(table->columns[c].name, text);
        write_json_cells(&table->columns[c], first, count, text);
    }
    text_add(text, "}");
}

/* ---- CSV ---- */

/* A spreadsheet evaluates a cell that starts with =, +, - or @, unless an apostrophe comes first.
 * Text with any common delimiter is quoted, so that no reader splits it into a cell that starts
 * that way. */
void write_csv_text(const char *string, text_buffer *text) {
    const char start = string[strspn(string, " ")];
    const bool quoted = strpbrk(string, ",;\t\"\r\n") != NULL;
    if (quoted)
        text_add(text, "\"");
    if (start && strchr("=+-@\t\r\n", start))
        text_add(text, "'");

    for (const char *c = string; *c; c++)
        text_bytes(text, *c == '"' ? "\"\"" : c, 1 + (*c == '"'));
    if (quoted)
        text_add(text, "\"");
}

void write_csv_level(const bnnd_levels *levels, int index, text_buffer *text) {
    if (levels->type == BNND_LEVEL_NUMBER)
        text_add(text, levels->names[index]);
    else
        write_csv_text(levels->names[index], text);
}

void write_csv_heading(text_buffer *name, text_buffer *text) {
    text->failed |= name->failed;
    if (!name->failed)
        write_csv_text(name->bytes, text);
    text_free(name);
}

/* A kept negative number is text, but is no formula, and should stay a number. */
static bool is_negative_number(const char *word) {
    return word[0] == '-' && word[1] && !word[1 + strspn(word + 1, "0123456789.")];
}

static void write_csv_cell(const bnnd_column *column, double value, text_buffer *text) {
    if (isnan(value))
        return;
    if (column->levels.count == 0)
        write_value(column, value, "", text);
    else if (is_negative_number(column->levels.names[(int)value]))
        text_add(text, column->levels.names[(int)value]);
    else
        write_csv_level(&column->levels, (int)value, text);
}

void write_csv_cells(const bnnd_table *table, int64_t row, text_buffer *text) {
    for (int c = 0; c < table->column_count; c++) {
        if (row < 0)
            write_csv_text(table->columns[c].name, text);
        else
            write_csv_cell(&table->columns[c], table->columns[c].values[row], text);
        text_add(text, ",");
    }
}
