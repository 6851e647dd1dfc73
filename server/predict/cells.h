/* Writes names, levels and a table's cells into JSON and CSV replies. */
#ifndef BNND_SERVER_PREDICT_CELLS_H
#define BNND_SERVER_PREDICT_CELLS_H

#include "bnnd/table.h"
#include "server/base/text.h"

/* Writes `"key":`, after a comma unless it opens its object. */
void write_json_key(const char *key, text_buffer *text);
void write_json_level(const bnnd_levels *levels, int index, text_buffer *text);

/* An array of `count` cells from row `first` on. A date is a string, and a missing value null. */
void write_json_cells(const bnnd_column *column, int64_t first, int64_t count, text_buffer *text);
/* An object with such an array for each column. */
void write_json_columns(const bnnd_table *table, int64_t first, int64_t count, text_buffer *text);

/* All text in CSV is escaped so that a spreadsheet cannot take it for a formula. */
void write_csv_text(const char *string, text_buffer *text);
void write_csv_level(const bnnd_levels *levels, int index, text_buffer *text);
/* Writes a heading that was put together in `name`, and frees that. */
void write_csv_heading(text_buffer *name, text_buffer *text);
/* A row's cells, each followed by a comma. Row -1 is the header. */
void write_csv_cells(const bnnd_table *table, int64_t row, text_buffer *text);

#endif
