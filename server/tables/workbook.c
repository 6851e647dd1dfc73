/* Reads the parts of a workbook that its sheets depend on, and chooses the sheet. The format is
 * SpreadsheetML (ECMA-376, part 1, chapter 18). */
#include "server/tables/workbook.h"

#include "bnnd/util.h"
#include "bnnd/words.h"
#include "server/tables/workbook_sheet.h"

#include <ctype.h>
#include <stdlib.h>

enum { MOST_SHEETS = 1024, MOST_SHEETS_TRIED = 8, FORMAT_IDS = 1024 };

typedef struct {
    char name[128], relation[64], part[128];
    bool hidden;
} workbook_sheet;

typedef struct {
    workbook_tables tables;
    workbook_sheet sheets[MOST_SHEETS];
    int sheet_count;
    char styles_part[128], strings_part[128];
    signed char format_styles[FORMAT_IDS]; /* the style of each number format */
    bool in_cell_styles;
} workbook;

static bool is_set(const char **attributes, const char *name) {
    return bnnd_parse_boolean(xml_attribute(attributes, name)) == 1;
}

/* ---- The list of sheets ---- */

static bnnd_status on_workbook(void *context, const char *name, const char **attributes,
                               bnnd_error *err) {
    workbook *book = context;
    if (strcmp(name, "workbookPr") == 0)
        book->tables.counts_from_1904 |= is_set(attributes, "date1904");
    if (strcmp(name, "calcPr") == 0)
        book->tables.awaits_calculation = is_set(attributes, "fullCalcOnLoad");
    if (strcmp(name, "sheet") != 0)
        return BNND_OK;
    if (book->sheet_count == MOST_SHEETS)
        return FAIL(err, BNND_TOO_LARGE, "too_large",
                    "The workbook has more than %d sheets. Save the table's sheet alone.",
                    MOST_SHEETS);

    workbook_sheet *sheet = &book->sheets[book->sheet_count++];
    snprintf(sheet->name, sizeof sheet->name, "%s", xml_attribute(attributes, "name"));
    snprintf(sheet->relation, sizeof sheet->relation, "%s", xml_attribute(attributes, "id"));
    sheet->hidden = strcasestr(xml_attribute(attributes, "state"), "hidden");
    return BNND_OK;
}

/* A relationship gives the place of a part in the archive. */
static bnnd_status on_relationship(void *context, const char *name, const char **attributes,
                                   bnnd_error *err) {
    (void)name, (void)err;
    workbook *book = context;
    const char *id = xml_attribute(attributes, "Id"), *target = xml_attribute(attributes, "Target");
    span type = span_of(xml_attribute(attributes, "Type"));

    char *part = NULL;
    for (int i = 0; *id && i < book->sheet_count; i++)
        if (strcmp(book->sheets[i].relation, id) == 0)
            part = book->sheets[i].part;
    if (span_take_last(&type, "/styles"))
        part = book->styles_part;
    else if (span_take_last(&type, "/sharedStrings"))
        part = book->strings_part;
    if (part)
        snprintf(part, sizeof book->styles_part, *target == '/' ? "%s" : "xl/%s",
                 target + (*target == '/'));
    return BNND_OK;
}

/* ---- Styles: a date is a number that is shown as one ---- */

static void set_built_in_formats(signed char *styles) {
    static const struct {
        int first, last, style;
    } ranges[] = {{9, 10, STYLE_PERCENT}, {14, 22, STYLE_DATE},     {27, 36, STYLE_DATE},
                  {45, 47, STYLE_DATE},   {46, 46, STYLE_DURATION}, {50, 58, STYLE_DATE}};
    for (int i = 0; i < COUNT_OF(ranges); i++)
        for (int id = ranges[i].first; id <= ranges[i].last; id++)
            styles[id] = (signed char)ranges[i].style;
}

/* The style of a format such as "dd/mm/yy", "[h]:mm", "0.0%" or "00000". Quotes, brackets and
 * escapes enclose what is not part of the pattern. */
static int style_of_format(const char *code) {
    const size_t zeros = strspn(code, "0");
    if (zeros > 1 && zeros < BNND_NUMBER_CHARS && !code[zeros])
        return (int)zeros;

    for (const char *at = code; *at && *at != ';'; at++) {
        const int letter = tolower((unsigned char)*at);
        if (letter == '[' && at[1] && at[1 + strspn(at + 1, "hmsHMS")] == ']')
            return STYLE_DURATION;
        if (strchr("dmyhs", letter))
            return STYLE_DATE;
        if (letter == '%')
            return STYLE_PERCENT;

        if (letter == '"' || letter == '[')
            at = strchr(at + 1, letter == '[' ? ']' : '"');
        else if (strchr("\\_*", letter) && at[1])
            at++;
        if (!at)
            break;
    }
    return STYLE_PLAIN;
}

static bnnd_status on_style(void *context, const char *name, const char **attributes,
                            bnnd_error *err) {
    workbook *book = context;
    const unsigned long id = strtoul(xml_attribute(attributes, "numFmtId"), NULL, 10);
    if (strcmp(name, "numFmt") == 0 && id < FORMAT_IDS && book->tables.styles.size == 0)
        book->format_styles[id] =
            (signed char)style_of_format(xml_attribute(attributes, "formatCode"));
    if (strcmp(name, "cellXfs") == 0 || strcmp(name, "cellStyleXfs") == 0)
        book->in_cell_styles = strcmp(name, "cellXfs") == 0;
    if (strcmp(name, "xf") == 0 && book->in_cell_styles)
        text_bytes(&book->tables.styles, &book->format_styles[id < FORMAT_IDS ? id : 0], 1);
    return text_check(&book->tables.styles, err);
}

/* ---- Shared strings ---- */

static bnnd_status on_string_end(void *context, const char *name, text_buffer *text,
                                 bnnd_error *err) {
    workbook_tables *tables = &((workbook *)context)->tables;
    if (strcmp(name, "si") != 0)
        return BNND_OK;
    text_bytes(&tables->string_starts, &tables->strings.size, sizeof(size_t));
    text_bytes(&tables->strings, text->bytes, text->size + 1);
    text->size = 0;
    TRY(text_check(&tables->string_starts, err));
    return text_check(&tables->strings, err);
}

static bnnd_status read_workbook(span archive, spool_limits limits, workbook *book,
                                 bnnd_error *err) {
    set_built_in_formats(book->format_styles);
    const struct {
        const char *part;
        xml_handler handler;
    } parts[] = {{"xl/workbook.xml", {on_workbook, NULL, book}},
                 {"xl/_rels/workbook.xml.rels", {on_relationship, NULL, book}},
                 {book->styles_part, {on_style, NULL, book}},
                 {book->strings_part, {NULL, on_string_end, book}}};
    for (int i = 0; i < COUNT_OF(parts); i++)
        TRY(xml_parse_part(archive, parts[i].part, limits, parts[i].handler, err));
    return book->sheet_count ? BNND_OK : workbook_damaged("it lists no sheet", err);
}

/* ---- The choice of a sheet ---- */

enum { LIST_CHARS = 300 };

static const char *list_sheets(const workbook *book, char list[LIST_CHARS]) {
    for (int i = 0, size = 0; i < book->sheet_count && size < LIST_CHARS; i++)
        size += snprintf(list + size, LIST_CHARS - size, "%s\"%s\"", i ? ", " : "",
                         book->sheets[i].name);
    return list;
}

static bnnd_status find_sheet(const workbook *book, const char *wanted, int *out, bnnd_error *err) {
    for (*out = 0; *out < book->sheet_count; ++*out)
        if (bnnd_words_compare(book->sheets[*out].name, wanted) == 0)
            return BNND_OK;

    char *end, list[LIST_CHARS];
    const long number = strtol(wanted, &end, 10);
    if (*end || number < 1 || number > book->sheet_count)
        return FAIL_FIELD(
            err, "sheet",
            "The workbook has no sheet \"%.80s\". Give one of %s, or its number from 1.", wanted,
            list_sheets(book, list));
    *out = (int)number - 1;
    return BNND_OK;
}

static bnnd_status read_sheet(span archive, const workbook *book, const char *wanted,
                              spool_file *spool, sheet_extent *extent, bnnd_notes *warnings,
                              bnnd_error *err) {
    int candidates[MOST_SHEETS_TRIED + 1] = {0}, count = 0;
    if (wanted)
        TRY(find_sheet(book, wanted, &candidates[count++], err));
    for (int i = 0; !wanted && i < book->sheet_count && count < MOST_SHEETS_TRIED; i++)
        if (!book->sheets[i].hidden)
            candidates[count++] = i;

    /* If none of several has a table, the first is read again. */
    const workbook_sheet *sheet = NULL;
    bool has_table = false;
    candidates[count] = candidates[0];
    for (int i = 0; !has_table && i < (count > 1 ? count + 1 : 1); i++) {
        sheet = &book->sheets[candidates[i]];
        spool_clear(spool);
        TRY(sheet_to_text(archive, sheet->part, &book->tables, spool, extent, &has_table, warnings,
                          err));
    }

    char list[LIST_CHARS];
    if (count > 1)
        bnnd_notes_add(warnings, "sheet_guessed",
                       "The sheet \"%s\" was read. To read another, give one of %s in sheet=.",
                       sheet->name, list_sheets(book, list));
    return BNND_OK;
}

bnnd_status workbook_to_text(span archive, const char *sheet, spool_file *spool, span *text,
                             sheet_extent *extent, bnnd_notes *warnings, bnnd_error *err) {
    workbook *book = calloc(1, sizeof *book);
    if (!book)
        return FAIL_MEMORY(err);

    bnnd_status status = read_workbook(archive, spool->limits, book, err);
    if (status == BNND_OK)
        status = read_sheet(archive, book, sheet, spool, extent, warnings, err);

    text_free(&book->tables.styles);
    text_free(&book->tables.strings);
    text_free(&book->tables.string_starts);
    free(book);
    return status == BNND_OK ? spool_finish(spool, text, err) : status;
}
