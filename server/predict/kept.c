#include "server/predict/kept.h"

#include "server/base/files.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static file_path kept_path(const char *folder) {
    return path_join(folder, "kept");
}

/* Reorders the table's columns so that the named ones come first, each once, and counts them. */
static bnnd_status move_to_front(bnnd_table *table, bnnd_names names, const char *field, int *count,
                                 bnnd_error *err) {
    *count = 0;
    for (int i = 0; i < names.count; i++) {
        const bnnd_column *found;
        TRY(bnnd_table_column(table, names.items[i], field, &found, err));
        const int index = (int)(found - table->columns);
        if (index < *count)
            continue;
        const bnnd_column moved = *found;
        table->columns[index] = table->columns[*count];
        table->columns[(*count)++] = moved;
    }
    return BNND_OK;
}

bnnd_status keep_identifiers(const bnnd_encoding *fit, const bnnd_table *table, memory_arena *arena,
                             predict_options *options, bnnd_error *err) {
    bnnd_names *keep = &options->keep;
    if (!options->identifiers)
        return BNND_OK;

    const char **names =
        arena_alloc(arena, sizeof *names * (keep->count + fit->identifiers.count + 1));
    if (!names)
        return FAIL_MEMORY(err);
    for (int i = 0; i < keep->count; i++)
        names[i] = keep->items[i];
    keep->items = names;

    for (int i = 0; i < fit->identifiers.count; i++)
        if (bnnd_table_find(table, fit->identifiers.names[i]))
            names[keep->count++] = fit->identifiers.names[i];
    return BNND_OK;
}

bnnd_status kept_read(const void *bytes, size_t size, table_options reading, bnnd_names names,
                      bnnd_table *out, bnnd_error *err) {
    reading.as_typed = names;
    TRY(table_read(bytes, size, &reading, out, NULL, err));

    int count;
    TRY(move_to_front(out, names, "keep", &count, err));
    for (; out->column_count > count; out->column_count--) {
        bnnd_column *unwanted = &out->columns[out->column_count - 1];
        free(unwanted->name);
        free(unwanted->values);
        bnnd_levels_free(&unwanted->levels);
    }
    return BNND_OK;
}

static bnnd_status save_columns(bnnd_table *table, bnnd_names names, const char *folder,
                                bnnd_error *err) {
    int count;
    TRY(move_to_front(table, names, "options.keep", &count, err));
    table->column_count = count;
    if (!folder)
        return BNND_OK;

    file_draft draft;
    TRY(draft_open(kept_path(folder).text, &draft, err));
    return draft_end(&draft, table_file_write(table, draft.file, err), err);
}

bnnd_status kept_save(table_window *window, bnnd_names names, int64_t rows, const char *folder,
                      bnnd_error *err) {
    const bnnd_table *all;
    for (int i = 0; i < names.count; i++)
        TRY(table_window_add_column(window, names.items[i], err));
    TRY(table_window_read(window, 0, rows, &all, err));

    bnnd_table borrowed = *all;
    borrowed.columns = malloc(sizeof *all->columns * all->column_count);
    if (!borrowed.columns)
        return FAIL_MEMORY(err);
    memcpy(borrowed.columns, all->columns, sizeof *all->columns * all->column_count);

    const bnnd_status status = save_columns(&borrowed, names, folder, err);
    free(borrowed.columns);
    return status;
}

bnnd_status kept_open(const char *folder, int64_t capacity, table_window **out, bnnd_error *err) {
    if (access(kept_path(folder).text, F_OK) != 0)
        return BNND_OK;

    const bnnd_table *table;
    TRY(table_window_open(kept_path(folder).text, capacity, out, err));
    TRY(table_window_read(*out, 0, 0, &table, err));
    for (int c = 0; c < table->column_count; c++)
        TRY(table_window_add_column(*out, table->columns[c].name, err));
    return BNND_OK;
}
