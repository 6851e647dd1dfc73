/* What must hold of any table that the reader accepts, and of its encoding. */
#include "tests/fuzz/fuzzing.h"

#include "server/json/encoding_json.h"

#include <math.h>
#include <string.h>

bool accepted(bnnd_status status, const bnnd_error *err) {
    if (status == BNND_OK)
        return true;
    REQUIRE(status == err->status && status != BNND_INTERNAL && status != BNND_NO_MEMORY);
    REQUIRE(err->code && err->message[0]);
    return false;
}

static void check_column(const bnnd_column *column, int64_t rows) {
    const bool has_levels =
        column->type == BNND_COLUMN_CATEGORY || column->type == BNND_COLUMN_TEXT;
    int64_t missing = 0;
    for (int64_t row = 0; row < rows; row++) {
        const double value = column->values[row];
        missing += isnan(value) != 0;
        REQUIRE(!isinf(value));
        if (has_levels && !isnan(value))
            REQUIRE(value >= 0 && value < column->levels.count && value == floor(value));
    }
    REQUIRE(missing == column->missing && column->name[0]);
    for (int level = 0; level < column->levels.count; level++)
        REQUIRE(text_is_utf8(column->levels.names[level], strchr(column->levels.names[level], 0)));
}

static void check_table(const bnnd_table *table) {
    REQUIRE(table->rows > 0 && table->column_count > 0);
    for (int64_t row = 1; row < table->rows; row++)
        REQUIRE(table->lines[row] > table->lines[row - 1]);
    for (int c = 0; c < table->column_count; c++)
        check_column(&table->columns[c], table->rows);
    json_t *described = table_columns_json(table);
    REQUIRE(described);
    json_decref(described);
}

static void check_and_free(bnnd_rows *rows) {
    for (int64_t i = 0; i < rows->count * rows->inputs; i++)
        REQUIRE(isfinite(rows->x[i]));
    bnnd_rows_free(rows);
}

/* An encoding that was learned can be stored and read back, and then reads its own file. */
static void exercise_encoding(const bnnd_encoding *learned, const void *bytes, size_t size,
                              table_options options) {
    bnnd_error err;
    bnnd_encoding stored;
    json_t *json = encoding_to_json(learned);
    REQUIRE(json && encoding_from_json(json, &stored, &err) == BNND_OK);
    json_decref(json);

    bnnd_table table;
    bnnd_rows rows;
    options.fit = &stored;
    if (accepted(table_read(bytes, size, &options, &table, NULL, &err), &err)) {
        check_table(&table);
        if (accepted(bnnd_encode_new(&stored, &table, &rows, NULL, NULL, &err), &err))
            check_and_free(&rows);
        bnnd_table_free(&table);
    }
    bnnd_encoding_free(&stored);
}

void exercise_table(const void *bytes, size_t size, table_options options) {
    bnnd_error err;
    bnnd_notes warnings;
    warnings.count = warnings.omitted = 0;
    bnnd_table table;
    options.limits.max_bytes = 1 << 20;
    if (!accepted(table_read(bytes, size, &options, &table, &warnings, &err), &err))
        return;
    check_table(&table);

    const char *target = table.columns[table.column_count - 1].name;
    const bnnd_roles roles = {.targets = {&target, 1}};
    const bnnd_model model = bnnd_model_default();
    bnnd_encoding encoding;
    bnnd_rows rows;
    if (accepted(bnnd_encoding_learn(&table, &roles, &model, &encoding, &warnings, &err), &err)) {
        if (accepted(bnnd_encode_training(&encoding, &table, &rows, &warnings, &err), &err)) {
            check_and_free(&rows);
            exercise_encoding(&encoding, bytes, size, options);
        }
        bnnd_encoding_free(&encoding);
    }
    bnnd_table_free(&table);
}
