#include "server/decide/outcome_table.h"

#include "server/predict/cells.h"

#include <string.h>

void estimate_columns(const bnnd_estimate *estimates, int outcomes,
                      outcome_column out[ESTIMATE_COLUMNS]) {
    const size_t each = sizeof *estimates / sizeof(double), row = each * outcomes;
    out[0] = (outcome_column){"mean", NULL, &estimates->mean, row, each};
    out[1] = (outcome_column){"sd", NULL, &estimates->sd, row, each};
    out[2] = (outcome_column){"lower", NULL, &estimates->lower, row, each};
    out[3] = (outcome_column){"upper", NULL, &estimates->upper, row, each};
}

static double value_at(const outcome_column *column, int64_t row, int outcome) {
    return column->values[row * column->row_stride + outcome * column->outcome_stride];
}

static const bnnd_target *target_of(const outcome_table *table, int outcome) {
    return &table->surface->encoding->targets[table->surface->outcomes[outcome].target];
}

/* ---- JSON ---- */

/* The outcomes of one target. If there are several, each value is a list of them. */
typedef struct {
    int first, end;
} outcome_range;

static void json_value(const outcome_column *column, int64_t row, outcome_range own,
                       text_buffer *text) {
    const bool is_list = own.end - own.first > 1;
    for (int o = own.first; o < own.end; o++) {
        text_add(text, o > own.first ? "," : is_list ? "[" : "");
        text_double(text, value_at(column, row, o));
    }
    text_add(text, is_list ? "]" : "");
}

static void json_column(const outcome_table *table, const outcome_column *column, outcome_range own,
                        text_buffer *text) {
    if (column->row_stride == 0) {
        json_value(column, 0, own, text);
        return;
    }
    text_add(text, "[");
    for (int64_t row = 0; row < table->rows; row++) {
        text_add(text, row ? "," : "");
        json_value(column, row, own, text);
    }
    text_add(text, "]");
}

static void json_classes(const outcome_table *table, outcome_range own, text_buffer *text) {
    const bnnd_levels *classes = &target_of(table, own.first)->classes;
    const bool is_list = own.end - own.first > 1;
    if (classes->count == 0)
        return;

    write_json_key(is_list ? "classes" : "class", text);
    for (int o = own.first; o < own.end; o++) {
        text_add(text, o > own.first ? "," : is_list ? "[" : "");
        write_json_level(classes, table->surface->outcomes[o].class, text);
    }
    text_add(text, is_list ? "]" : "");
}

static bool share_name(const outcome_table *table, int a, int b) {
    return a >= 0 && b < table->column_count &&
           strcmp(table->columns[a].name, table->columns[b].name) == 0;
}

static void json_target(const outcome_table *table, outcome_range own, text_buffer *text) {
    write_json_key(target_of(table, own.first)->name, text);
    text_add(text, "{");
    json_classes(table, own, text);

    for (int s = 0; s < table->column_count; s++) {
        const outcome_column *column = &table->columns[s];
        if (!share_name(table, s - 1, s)) {
            write_json_key(column->name, text);
            text_add(text, column->feature ? "{" : "");
        }
        if (column->feature)
            write_json_key(column->feature, text);
        json_column(table, column, own, text);
        text_add(text, column->feature && !share_name(table, s, s + 1) ? "}" : "");
    }
    text_add(text, "}");
}

static void write_json(const outcome_table *table, text_buffer *text) {
    text_add(text, "{");
    if (table->labels) {
        write_json_key(table->labels_key, text);
        write_json_cells(table->labels, 0, table->rows, text);
    }

    write_json_key("targets", text);
    text_add(text, "{");
    for (outcome_range own = {0}; own.first < table->surface->outcome_count; own.first = own.end) {
        while (own.end < table->surface->outcome_count &&
               target_of(table, own.end) == target_of(table, own.first))
            own.end++;
        json_target(table, own, text);
    }
    text_add(text, "}");
}

/* ---- CSV ---- */

static void csv_heading(const outcome_table *table, const outcome_column *column, int outcome,
                        text_buffer *text) {
    const bnnd_target *target = target_of(table, outcome);
    text_buffer name = {0};
    text_printf(&name, "%s_%s", target->name, column->name);
    if (column->feature)
        text_printf(&name, "_%s", column->feature);
    if ((outcome > 0 && target_of(table, outcome - 1) == target) ||
        (outcome + 1 < table->surface->outcome_count && target_of(table, outcome + 1) == target))
        text_printf(&name, "_%s", target->classes.names[table->surface->outcomes[outcome].class]);
    write_csv_heading(&name, text);
}

/* Row -1 is the header. */
static void csv_line(const outcome_table *table, int64_t row, text_buffer *text) {
    if (table->labels && table->labels->name)
        write_csv_cells(&(bnnd_table){.columns = table->labels, .column_count = 1}, row, text);

    for (int o = 0; o < table->surface->outcome_count; o++)
        for (int s = 0; s < table->column_count; s++) {
            text_add(text, o + s > 0 ? "," : "");
            if (row < 0)
                csv_heading(table, &table->columns[s], o, text);
            else if (isfinite(value_at(&table->columns[s], row, o)))
                text_double(text, value_at(&table->columns[s], row, o));
        }
    text_add(text, "\n");
}

void outcome_table_write(const outcome_table *table, decision *d) {
    if (!d->as_csv)
        write_json(table, &d->text);
    for (int64_t row = -1; d->as_csv && row < table->rows; row++)
        csv_line(table, row, &d->text);
}
