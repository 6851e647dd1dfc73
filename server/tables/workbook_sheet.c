/* See server/tables/workbook_sheet.h. */
#include "server/tables/workbook_sheet.h"

#include "bnnd/limits.h"
#include "bnnd/util.h"
#include "server/tables/dates.h"
#include "server/tables/numbers.h"
#include "server/tables/raw_table.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { MOST_SHEET_ROWS = 1 << 24, DAY = 86400, REFERENCE_CHARS = 24 };

typedef struct {
    const workbook_tables *tables;
    spool_file *spool;
    text_buffer cell; /* the text of one cell, with the separators before it */

    /* The cell being read. Rows and columns count from 0. */
    int64_t row;
    int column, style;
    char type[16], reference[REFERENCE_CHARS];
    bool is_formula;

    /* What has been written. */
    int64_t last_row, filled_rows;
    int64_t wide_rows, last_wide_row; /* those of several cells; the last counts from 1 */
    int64_t numbers;
    int last_column; /* of the last cell in `last_row`, or -1 */
    int first_column, end_column;

    /* Where there is cause for a warning, the first such place. */
    char uncalculated[REFERENCE_CHARS], zero_formula[REFERENCE_CHARS], merged[REFERENCE_CHARS];
    bool has_calculated_formula;
} sheet_writer;

/* The column of a reference such as "AB12". */
static int column_of(const char *reference) {
    int column = 0;
    for (; isupper((unsigned char)*reference) && column <= BNND_MAX_COLUMNS; reference++)
        column = 26 * column + *reference - 'A' + 1;
    return column - 1;
}

static int64_t row_of(const char *reference) {
    const long row = strtol(reference + strcspn(reference, "0123456789"), NULL, 10);
    return MIN(row, MOST_SHEET_ROWS + 1) - 1;
}

static void note_first(char place[REFERENCE_CHARS], const char *reference) {
    if (!*place)
        snprintf(place, REFERENCE_CHARS, "%s", *reference ? reference : "one");
}

static bnnd_status on_open(void *context, const char *name, const char **attributes,
                           bnnd_error *err) {
    sheet_writer *sheet = context;
    const char *reference = xml_attribute(attributes, "r");
    if (strcmp(name, "c") == 0) {
        const text_buffer *styles = &sheet->tables->styles;
        const unsigned long style = strtoul(xml_attribute(attributes, "s"), NULL, 10);
        sheet->style =
            style < styles->size ? ((const signed char *)styles->bytes)[style] : STYLE_PLAIN;
        sheet->column =
            *reference ? column_of(reference) : MIN(sheet->column, BNND_MAX_COLUMNS) + 1;
        sheet->is_formula = false;
        *stpncpy(sheet->type, xml_attribute(attributes, "t"), sizeof sheet->type - 1) = '\0';
        *stpncpy(sheet->reference, reference, sizeof sheet->reference - 1) = '\0';
    } else if (strcmp(name, "f") == 0) {
        sheet->is_formula = true;
    } else if (strcmp(name, "row") == 0) {
        sheet->row = *reference ? row_of(reference) : sheet->row + 1;
        sheet->column = -1;
    } else if (strcmp(name, "mergeCell") == 0) {
        const char *range = xml_attribute(attributes, "ref"), *colon = strchr(range, ':');
        if (colon && row_of(range) > 0 && row_of(colon) > row_of(range))
            note_first(sheet->merged, range);
    }
    return sheet->row < MOST_SHEET_ROWS ? BNND_OK : workbook_damaged("it has too many rows", err);
}

/* A line break becomes a space, so that a line stays a row. Excel spells CR as _x000D_. */
static void write_quoted(text_buffer *out, span text) {
    text_add(out, "\"");
    for (; text.at < text.end; text.at++) {
        while (span_take(&text, "_x000D_"))
            continue;
        if (text.at == text.end)
            break;
        text_bytes(out, *text.at == '\n' || *text.at == '\r' ? " " : text.at, 1);
        if (*text.at == '"')
            text_add(out, "\"");
    }
    text_add(out, "\"");
}

/* Seconds since 1970 for a count of days, to the millisecond. A count below 1 is a time of day.
 * Excel's calendar has a 29 February 1900, which was not. */
static double seconds_of(double days, bool counts_from_1904) {
    const int epoch = days >= 0 && days < 1 ? 0
                      : counts_from_1904    ? 24107
                      : days < 60           ? 25568
                                            : 25569;
    return round((days - epoch) * DAY * 1000) / 1000;
}

/* Writes a number as the sheet shows it, where that changes what it is. */
static void write_number(sheet_writer *sheet, span text, double value) {
    char shown[DATE_CHARS] = "";
    sheet->numbers++;
    if (sheet->style == STYLE_DATE)
        date_format(seconds_of(value, sheet->tables->counts_from_1904), shown);
    else if (sheet->style == STYLE_DURATION)
        snprintf(shown, sizeof shown, "%.3f0", value * DAY); /* 1.250 could be thousands */
    else if (sheet->style == STYLE_PERCENT &&
             (value == 0 || (fabs(value) > 1e-5 && fabs(value) < 1e9)))
        snprintf(shown, sizeof shown, "%.15g%%", 100 * value);
    else if (sheet->style > 1 && value >= 0 && value < 1e15 && value == floor(value))
        snprintf(shown, sizeof shown, "%0*.0f", MIN(sheet->style, 32), value);

    if (*shown)
        write_quoted(&sheet->cell, span_of(shown));
    else
        text_bytes(&sheet->cell, text.at, span_size(text));
}

/* Writes the line ends and commas that lead to the cell. */
static bnnd_status move_to_cell(sheet_writer *sheet, bnnd_error *err) {
    if (sheet->row < sheet->last_row || sheet->column < 0 ||
        (sheet->row == sheet->last_row && sheet->column <= sheet->last_column))
        return workbook_damaged("its cells are out of order", err);

    for (; sheet->last_row < sheet->row; sheet->last_row++) {
        text_add(&sheet->cell, "\n");
        sheet->last_column = -1;
    }
    sheet->filled_rows += sheet->last_column < 0;
    if (sheet->last_column >= 0 && sheet->last_wide_row != sheet->row + 1) {
        sheet->wide_rows++;
        sheet->last_wide_row = sheet->row + 1;
    }
    sheet->first_column = MIN(sheet->first_column, sheet->column);
    sheet->end_column = MAX(sheet->end_column, sheet->column + 1);
    TRY(check_table_size(sheet->spool->limits, sheet->filled_rows, sheet->end_column, err));

    for (int c = MAX(sheet->last_column, 0); c < sheet->column; c++)
        text_add(&sheet->cell, ",");
    sheet->last_column = sheet->column;
    return BNND_OK;
}

static bnnd_status find_shared_string(const workbook_tables *tables, span *text, bnnd_error *err) {
    const unsigned long index = strtoul(text->at, NULL, 10);
    if (index >= tables->string_starts.size / sizeof(size_t))
        return workbook_damaged("a cell refers to a string that it lacks", err);
    *text = span_of(tables->strings.bytes + ((const size_t *)tables->string_starts.bytes)[index]);
    return BNND_OK;
}

static bnnd_status write_cell(sheet_writer *sheet, span text, bnnd_error *err) {
    const bool is_number = !*sheet->type || strcmp(sheet->type, "n") == 0;
    if (sheet->is_formula && is_number && span_size(text) == 0)
        note_first(sheet->uncalculated, sheet->reference);
    else if (sheet->is_formula && span_is(text, "0"))
        note_first(sheet->zero_formula, sheet->reference);
    else
        sheet->has_calculated_formula |= sheet->is_formula;

    if (span_size(text) > 0 && strcmp(sheet->type, "s") == 0)
        TRY(find_shared_string(sheet->tables, &text, err));
    if (span_size(span_trim(text)) == 0)
        return BNND_OK;

    sheet->cell.size = 0;
    TRY(move_to_cell(sheet, err));
    double value;
    if (strcmp(sheet->type, "b") == 0)
        write_quoted(&sheet->cell, span_of(span_is(text, "0") ? "false" : "true"));
    else if (is_number && !span_has(text, ',') && number_plain(text, &value, &(unsigned){0}))
        write_number(sheet, text, value);
    else
        write_quoted(&sheet->cell, text);

    TRY(text_check(&sheet->cell, err));
    return spool_write(sheet->spool, sheet->cell.bytes, sheet->cell.size, err);
}

static bnnd_status on_close(void *context, const char *name, text_buffer *text, bnnd_error *err) {
    if (strcmp(name, "c") != 0)
        return BNND_OK;
    const span held = {text->bytes, text->bytes + text->size};
    text->size = 0;
    return write_cell(context, held, err);
}

static void warn_of_cells(const sheet_writer *sheet, bnnd_notes *warnings) {
    static const char remedy[] = "Open the workbook in a spreadsheet, and save it again.";
    if (*sheet->uncalculated)
        bnnd_notes_add(warnings, "read_as_missing",
                       "Formulas, such as that of cell %s, have no stored value, and were read as "
                       "missing. %s",
                       sheet->uncalculated, remedy);
    if (*sheet->zero_formula && !sheet->has_calculated_formula && sheet->tables->awaits_calculation)
        bnnd_notes_add(warnings, "formulas_uncalculated",
                       "Every formula, such as that of cell %s, has the stored value 0, so they "
                       "may never have been calculated. %s",
                       sheet->zero_formula, remedy);
    if (*sheet->merged)
        bnnd_notes_add(warnings, "cells_merged",
                       "Cells such as %s are merged across rows, and only the first row has their "
                       "value. If they hold data, unmerge them and fill each one.",
                       sheet->merged);
}

bnnd_status sheet_to_text(span archive, const char *part, const workbook_tables *tables,
                          spool_file *spool, sheet_extent *extent, bool *has_table,
                          bnnd_notes *warnings, bnnd_error *err) {
    sheet_writer sheet = {.tables = tables,
                          .spool = spool,
                          .row = -1,
                          .last_column = -1,
                          .first_column = BNND_MAX_COLUMNS};
    const bnnd_status status =
        xml_parse_part(archive, part, spool->limits, (xml_handler){on_open, on_close, &sheet}, err);
    text_free(&sheet.cell);
    TRY(status);

    warn_of_cells(&sheet, warnings);
    *has_table = sheet.wide_rows > 1 || 2 * sheet.numbers >= MAX(sheet.filled_rows, 1);
    *extent = (sheet_extent){sheet.first_column, MAX(sheet.end_column - sheet.first_column, 0)};
    return spool_write(spool, "\n", 1, err);
}
