#include "server/decide/source.h"

#include "bnnd/util.h"
#include "server/predict/answer.h"

#include <stdlib.h>

bnnd_status source_open(table_source *source, const bnnd_encoding *encoding, const char *extra,
                        int64_t piece_rows, bnnd_error *err) {
    source->piece_rows = piece_rows;
    if (source->whole.columns) {
        source->rows = source->whole.rows;
        source->view = source->whole;
        source->view.columns = calloc(source->whole.column_count, sizeof(bnnd_column));
        return source->view.columns ? BNND_OK : FAIL_MEMORY(err);
    }

    TRY(table_window_open(source->path.text, piece_rows, &source->window, err));
    source->rows = table_window_rows(source->window);
    TRY(window_add_columns_of_fit(source->window, encoding, err));
    return table_window_add_column(source->window, extra, err);
}

void source_close(table_source *source) {
    table_window_close(source->window);
    bnnd_table_free(&source->whole);
    free(source->view.columns);
}

bnnd_status source_read(table_source *source, int64_t first, int64_t count, const bnnd_table **out,
                        bnnd_error *err) {
    if (source->window)
        return table_window_read(source->window, first, count, out, err);

    bnnd_table *view = &source->view;
    view->rows = MIN(count, source->rows - first);
    view->lines = source->whole.lines + first;
    for (int c = 0; c < view->column_count; c++) {
        bnnd_column *column = &view->columns[c];
        *column = source->whole.columns[c];
        column->values += column->values ? first : 0;
        column->missing = 0;
        for (int64_t row = 0; column->values && row < view->rows; row++)
            column->missing += isnan(column->values[row]) != 0;
    }
    *out = view;
    return BNND_OK;
}

static bnnd_status read_piece(void *context, int64_t index, const bnnd_table **out,
                              bnnd_error *err) {
    table_source *source = context;
    return source_read(source, index * source->piece_rows, source->piece_rows, out, err);
}

bnnd_table_pieces source_pieces(table_source *source) {
    return (bnnd_table_pieces){CEIL_DIV(source->rows, source->piece_rows), read_piece, source};
}
