/* Declares the options for reading a table, and parses them. */
#include "server/tables/options.h"

#include "bnnd/util.h"
#include "bnnd/words.h"
#include "server/tables/charset.h"

#include <ctype.h>
#include <stdlib.h>

#define OPTION(option, name, text) \
    [option] = {name, FIELD_TEXT, offsetof(table_options, values[option]), .help = (text)}

static const field_spec option_rows[TABLE_OPTIONS] = {
    OPTION(TABLE_DELIMITER, "delimiter", "One character, or comma, semicolon, tab, pipe or space."),
    OPTION(TABLE_DECIMAL, "decimal", "The decimal mark: dot or comma."),
    OPTION(TABLE_HEADER, "header",
           "true, false, or the number of the line that names the columns."),
    OPTION(TABLE_DATE_ORDER, "date_order", "How to read 03/04/2020: dmy, mdy or ymd."),
    OPTION(TABLE_MISSING, "missing",
           "The words that mean missing, in place of NA, null and the like."),
    OPTION(TABLE_CATEGORICAL, "categorical", "Columns to read as categories."),
    OPTION(TABLE_NUMERIC, "numeric",
           "Columns to read as numbers; any word in them becomes missing."),
    OPTION(TABLE_DATETIME, "datetime",
           "Columns to read as dates, even from 20200403 or Unix time."),
    OPTION(TABLE_COLUMNS, "columns", "The names of the columns, in place of a header's."),
    OPTION(TABLE_LETTER_CASE, "letter_case",
           "keep, to tell levels and listed names such as Aa and AA apart, or merge."),
    OPTION(TABLE_ENCODING, "encoding", "The character set, such as windows-1251 or shift_jis."),
    OPTION(TABLE_SHEET, "sheet", "A workbook's sheet, by name or number, or an archive's file."),
    OPTION(TABLE_CENTURY, "century",
           "The earliest year that two digits stand for: 1900 reads 68 as 1968."),
};

const field_table table_option_fields = {option_rows, TABLE_OPTIONS};

static const table_option option_of_type[BNND_COLUMN_TEXT] = {
    [BNND_COLUMN_NUMBER] = TABLE_NUMERIC,
    [BNND_COLUMN_CATEGORY] = TABLE_CATEGORICAL,
    [BNND_COLUMN_DATETIME] = TABLE_DATETIME};

const char *option_for_type(bnnd_column_type type) {
    return option_rows[option_of_type[type]].name;
}

typedef struct {
    const char *name;
    int value;
} option_choice;

/* The value of the choice that `text` names in any letter case, or -1. */
static int choose(const char *text, const option_choice *choices, int count) {
    for (int i = 0; i < count; i++)
        if (strcasecmp(text, choices[i].name) == 0)
            return choices[i].value;
    return -1;
}

static bool parse_delimiter(const char *text, int *out) {
    static const option_choice choices[] = {
        {"comma", ','}, {"semicolon", ';'}, {"tab", '\t'}, {"\\t", '\t'},      {"\t", '\t'},
        {"pipe", '|'},  {"space", ' '},     {" ", ' '},    {"whitespace", ' '}};
    *out = choose(text, choices, COUNT_OF(choices));
    if (*out >= 0)
        return true;
    *out = (unsigned char)text[0];
    return ispunct(*out) && *out != '"' && !text[1];
}

static bool parse_header(const char *text, int64_t *out) {
    char *end;
    *out = strtoll(text, &end, 10);
    if (is_digit(*text) && !*end)
        return true;
    *out = bnnd_parse_boolean(text) == 1 ? HEADER_PRESENT : HEADER_ABSENT;
    return bnnd_parse_boolean(text) >= 0 || strcasecmp(text, "none") == 0;
}

static bool parse_century(const char *text, int *out) {
    char *end;
    const long year = strtol(text, &end, 10);
    *out = (int)year;
    return !*end && year >= 1000 && year <= 9900;
}

/* Parses an option that is not a list. Returns false if the text is not one of its values. */
static bool parse_scalar(table_option option, const char *text, table_settings *out) {
    static const option_choice marks[] = {
        {".", '.'}, {"dot", '.'}, {"point", '.'}, {",", ','}, {"comma", ','}};
    static const option_choice cases[] = {{"merge", false}, {"keep", true}};
    int value;

    switch (option) {
    case TABLE_DELIMITER:
        return parse_delimiter(text, &out->delimiter);
    case TABLE_HEADER:
        return parse_header(text, &out->header);
    case TABLE_DECIMAL:
        value = choose(text, marks, COUNT_OF(marks));
        out->decimal = (char)value;
        return value >= 0;
    case TABLE_LETTER_CASE:
        value = choose(text, cases, COUNT_OF(cases));
        out->keep_case = value;
        return value >= 0;
    case TABLE_DATE_ORDER:
        for (int order = BNND_DATES_DMY; order < BNND_DATE_ORDERS; order++)
            if (strcasecmp(text, bnnd_date_order_names[order]) == 0)
                out->date_order = order;
        return out->date_order != BNND_DATES_UNKNOWN;
    case TABLE_ENCODING:
        out->charset = text;
        return charset_is_known(text);
    case TABLE_SHEET:
        out->sheet = text;
        return true;
    case TABLE_CENTURY:
        return parse_century(text, &out->century);
    default:
        return true;
    }
}

/* As strsep at a comma, but "\," is a comma within an item. */
static char *take_item(char **rest) {
    char *item = *rest, *from = item, *to = item;
    if (!item)
        return NULL;
    for (; *from && *from != ','; from++) {
        from += from[0] == '\\' && from[1] == ',';
        *to++ = *from;
    }
    *rest = *from ? from + 1 : NULL;
    *to = '\0';
    return item;
}

static bnnd_status split_list(const char *text, comma_list *list, bnnd_error *err) {
    if (!text)
        return BNND_OK;
    size_t most = 1;
    for (const char *at = text; *at; at++)
        most += *at == ',';

    *list = (comma_list){
        .whole = text, .letters = strdup(text), .items = calloc(most, sizeof *list->items)};
    if (!list->letters || !list->items)
        return FAIL_MEMORY(err);

    for (char *rest = list->letters, *item; (item = take_item(&rest));) {
        const span trimmed = span_trim(span_of(item));
        item[trimmed.end - item] = '\0';
        if (span_size(trimmed) > 0)
            list->items[list->count++] = trimmed.at;
    }
    return name_index_make(list->items, list->count, &list->index, err);
}

static bnnd_status index_fit_names(table_settings *settings, bnnd_error *err) {
    const bnnd_encoding *fit = settings->fit;
    const char *const others[] = {fit->time.name, fit->time.series, bnnd_censoring_column(fit),
                                  fit->offset,    fit->weights,     settings->also_read};
    const char **names =
        calloc(fit->feature_count + fit->shape.targets + COUNT_OF(others), sizeof *names);
    settings->fit_names = names;
    if (!names)
        return FAIL_MEMORY(err);

    int count = 0;
    for (int f = 0; f < fit->feature_count; f++)
        names[count++] = fit->features[f].name;
    for (int t = 0; t < fit->shape.targets; t++)
        names[count++] = fit->targets[t].name;
    for (int i = 0; i < COUNT_OF(others); i++)
        names[count++] = others[i];
    return name_index_make(names, count, &settings->fit_index, err);
}

bool fit_reads_column(const table_settings *settings, span name) {
    char copy[256];
    if (!settings->fit || span_size(name) >= sizeof copy)
        return false;
    *(char *)mempcpy(copy, name.at, span_size(name)) = '\0';
    return name_index_find(&settings->fit_index, copy, false) >= 0;
}

bool table_settings_declares(const table_settings *settings, bnnd_column_type type,
                             const char *name) {
    const comma_list *list = &settings->typed[type];
    if (name_index_find(&list->index, name, settings->keep_case) >= 0)
        return true;

    int (*compare)(const char *, const char *) = settings->keep_case ? strcmp : bnnd_words_compare;
    /* The whole list may be one name that contains commas. */
    return list->whole && compare(list->whole, name) == 0;
}

bnnd_status table_settings_parse(const table_options *options, table_settings *out,
                                 bnnd_error *err) {
    *out = (table_settings){.delimiter = DELIMITER_DETECT, .header = HEADER_DETECT};
    if (!options)
        return BNND_OK;

    out->fit = options->fit;
    out->also_read = options->also_read;
    out->answers_each_row = options->fit && !options->is_pooled;
    out->limits = options->limits;
    for (int option = 0; option < TABLE_OPTIONS; option++) {
        const char *text = options->values[option];
        const field_spec *info = &option_rows[option];
        if (text && !parse_scalar(option, text, out))
            return FAIL_FIELD(err, info->name, "\"%.80s\" is not a value of \"%s\". %s", text,
                              info->name, info->help);
    }

    const char *missing = options->values[TABLE_MISSING];
    if (!missing && out->fit)
        missing = out->fit->spelling.missing;
    TRY(split_list(missing, &out->missing, err));
    TRY(split_list(options->values[TABLE_COLUMNS], &out->columns, err));
    for (int type = 0; type < BNND_COLUMN_TEXT; type++)
        TRY(split_list(options->values[option_of_type[type]], &out->typed[type], err));
    if (options->as_typed.count > 0)
        TRY(name_index_make(options->as_typed.items, options->as_typed.count, &out->as_typed, err));
    return out->fit ? index_fit_names(out, err) : BNND_OK;
}

static void list_free(comma_list *list) {
    free(list->letters);
    free(list->items);
    name_index_free(&list->index);
}

void table_settings_free(table_settings *settings) {
    list_free(&settings->missing);
    list_free(&settings->columns);
    for (int type = 0; type < BNND_COLUMN_TEXT; type++)
        list_free(&settings->typed[type]);
    name_index_free(&settings->as_typed);
    free(settings->fit_names);
    name_index_free(&settings->fit_index);
    *settings = (table_settings){0};
}
