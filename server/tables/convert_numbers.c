/* Converts a column's words to numbers. The decimal mark comes from the first of these that
 * determines it: an option, the column itself, the other columns, and the fit. In a table that is
 * sent to a fit, a number with two readings is also held against the fitted range. */
#include "server/tables/convert.h"

#include "bnnd/words.h"

#include <inttypes.h>
#include <math.h>

double word_number(const raw_column *column, int index, char decimal) {
    const bool is_string = column->words.words[index].type == WORD_TEXT;
    double value;
    return number_styled(dictionary_text(&column->words, index), is_string ? decimal : '.', &value)
               ? value
               : NAN;
}

/* ---- The decimal mark ---- */

/* The decimal mark that `marks` proves, or 0 if it proves neither or both. */
static char sure_mark(unsigned marks) {
    marks &= SURELY_DOT | SURELY_COMMA;
    return marks == SURELY_DOT ? '.' : marks == SURELY_COMMA ? ',' : '\0';
}

char detect_decimal(raw_table *raw) {
    unsigned marks = 0;
    for (int c = 0; c < raw->column_count; c++)
        marks |= raw->columns[c].type == BNND_COLUMN_NUMBER ? raw->columns[c].marks : 0;

    const table_settings *settings = raw->settings;
    const char shown = settings->decimal ? settings->decimal : sure_mark(marks);
    raw->shows_decimal = shown;
    if (shown)
        return shown;

    /* A file with decimal commas would not also use the comma as its delimiter. */
    if (raw->delimiter == ',' && (marks & MAYBE_DOT))
        return '.';
    return settings->fit ? settings->fit->spelling.decimal : '\0';
}

/* For a column with both decimal marks, the one under which more of its cells are numbers. */
static char commoner_mark(const raw_column *column) {
    int64_t lead = 0;
    for (int i = 0; i < column->words.count; i++)
        lead += column->words.words[i].count *
                (!isnan(word_number(column, i, '.')) - !isnan(word_number(column, i, ',')));
    return lead >= 0 ? '.' : ',';
}

char column_decimal(const raw_table *raw, const raw_column *column, const bnnd_spelling *spelling) {
    if (raw->settings->decimal)
        return raw->settings->decimal;
    if (sure_mark(column->marks))
        return sure_mark(column->marks);
    if (column->marks & SURELY_DOT)
        return commoner_mark(column);
    if (spelling->decimal)
        return spelling->decimal;
    return raw->delimiter == ';' && (column->marks & MAYBE_COMMA) ? ',' : '.';
}

/* Whether a fit's feature has numbers such as 1,250 that the table itself does not settle. */
static bool is_in_doubt(const raw_table *raw, const raw_column *column) {
    if (!column->feature || column->type != BNND_COLUMN_NUMBER || raw->shows_decimal ||
        !column->marks || (column->marks & (SURELY_DOT | SURELY_COMMA)))
        return false;
    return column->marks != MAYBE_DOT || raw->delimiter != ',' ||
           raw->settings->fit->spelling.decimal == ',';
}

void check_decimal_marks(raw_table *raw, const bnnd_spelling *spelling) {
    for (int c = 0; c < raw->column_count; c++) {
        raw_column *column = &raw->columns[c];
        const char decimal = column_decimal(raw, column, spelling);
        const unsigned others =
            decimal == '.' ? SURELY_COMMA | MAYBE_COMMA : SURELY_DOT | MAYBE_DOT;
        column->needs_rescan = (column->marks & others) || is_in_doubt(raw, column);
    }
}

/* Handles a column whose decimal mark is ambiguous. In comma-separated text "1,234" is usually a
 * thousand and more, and in semicolon-separated text a fraction; either guess gives a warning. With
 * other delimiters it is an error. */
static bnnd_status guess_decimal(const raw_table *raw, const raw_column *column, char decimal,
                                 bnnd_spelling *spelling, bnnd_error *err) {
    if (spelling->decimal || (column->marks & (SURELY_DOT | SURELY_COMMA)) || !column->marks)
        return BNND_OK;
    spelling->decimal = decimal;

    const bool has_commas = column->marks & MAYBE_COMMA;
    if (!has_commas && raw->delimiter != ';')
        return BNND_OK;
    if (raw->delimiter == ',' || raw->delimiter == ';') {
        bnnd_notes_add(raw->warnings, "decimal_guessed",
                       "The numbers in column \"%.200s\" do not show whether their mark is for "
                       "decimals or thousands. "
                       "The decimal mark was taken to be a %s; if that is wrong, use decimal=%s.",
                       column->name, decimal == '.' ? "dot" : "comma",
                       decimal == '.' ? "comma" : "dot");
        return BNND_OK;
    }

    int i = 0;
    while (i + 1 < column->words.count && !span_has(dictionary_text(&column->words, i), ','))
        i++;
    return FAIL_CELL(err, BNND_INVALID, "ambiguous_number", column->name, word_line(raw, column, i),
                     "Column \"%.200s\" has \"%.*s\" in %s %" PRId64
                     ", and nothing shows whether that comma marks "
                     "decimals or thousands. Say which, with decimal=comma or decimal=dot.",
                     column->name, SPAN_SHOWN(dictionary_text(&column->words, i)),
                     raw_table_line_word(raw), word_line(raw, column, i));
}

/* ---- Numbers that may not mean what the fit's did ---- */

/* Whether a value is in a feature's fitted range, or within a factor of ten of it. */
static bool suits(const bnnd_feature *feature, double value) {
    return value >= (feature->low > 0 ? feature->low / 10 : feature->low * 10) &&
           value <= (feature->high > 0 ? feature->high * 10 : feature->high / 10);
}

static bnnd_status check_fit_decimal(const raw_table *raw, const raw_column *column, char decimal,
                                     bnnd_error *err) {
    if (!is_in_doubt(raw, column))
        return BNND_OK;

    int misread = -1, open = -1; /* words that suit only the other reading, and that suit both */
    for (int i = 0; i < column->words.count; i++) {
        const double taken = word_number(column, i, decimal);
        const double other = word_number(column, i, decimal == '.' ? ',' : '.');
        if (taken == other || isnan(taken) || !suits(column->feature, other))
            continue;
        int *first = suits(column->feature, taken) ? &open : &misread;
        *first = *first < 0 ? i : *first;
    }

    /* Semicolons go with decimal commas, and other delimiters with dots. A dot is not refused where
     * the table and the fit both suggest that it is for decimals. */
    const char fitted = raw->settings->fit->spelling.decimal;
    const bool is_usual =
        column->marks == MAYBE_DOT && decimal == '.' && raw->delimiter != ';' && fitted != ',';
    if (misread >= 0 && !is_usual)
        return FAIL_CELL(err, BNND_INVALID, "ambiguous_number", column->name,
                         word_line(raw, column, misread),
                         "Column \"%.200s\" has \"%.*s\" in %s %" PRId64 ". With a decimal %s that "
                         "is %g, but the fitted values ran from %g to %g. Say which mark is for "
                         "decimals, with decimal=comma or decimal=dot.",
                         column->name, SPAN_SHOWN(dictionary_text(&column->words, misread)),
                         raw_table_line_word(raw), word_line(raw, column, misread),
                         decimal == '.' ? "dot" : "comma", word_number(column, misread, decimal),
                         column->feature->low, column->feature->high);

    open = misread >= 0                                           ? misread
           : fitted && (raw->delimiter == ';') != (fitted == ',') ? open
                                                                  : -1;
    if (open >= 0)
        bnnd_notes_add(
            raw->warnings, "decimal_guessed",
            "In column \"%.200s\", \"%.*s\" was read as %g. If that is wrong, use decimal=%s.",
            column->name, SPAN_SHOWN(dictionary_text(&column->words, open)),
            word_number(column, open, decimal), decimal == '.' ? "comma" : "dot");
    return BNND_OK;
}

/* Looks for a plain 20 where the fit had 20%. */
static bnnd_status check_fit_percent(const raw_table *raw, const raw_column *column,
                                     bnnd_error *err) {
    const bnnd_feature *feature = column->feature;
    bool warned = false;
    for (int i = 0; feature && feature->percent && i < column->words.count; i++) {
        const span text = dictionary_text(&column->words, i);
        const double value = column->words.words[i].value;
        if (span_has(text, '%') || (value >= feature->low && value <= feature->high) ||
            !suits(feature, value / 100))
            continue;

        char message[sizeof(bnnd_note){0}.message];
        snprintf(message, sizeof message,
                 "Column \"%.200s\" was fitted in %%, from %g%% to %g%%, but %s %" PRId64
                 " has %.*s, "
                 "which stands for %g%%. Write the sign (%g%%), or the fraction (%g).",
                 column->name, 100 * feature->low, 100 * feature->high, raw_table_line_word(raw),
                 word_line(raw, column, i), SPAN_SHOWN(text), 100 * value, value, value / 100);
        if (!suits(feature, value))
            return FAIL_CELL(err, BNND_INVALID, "ambiguous_number", column->name,
                             word_line(raw, column, i), "%s", message);
        if (!warned && fabs(value) > 1)
            bnnd_notes_add(raw->warnings, "percentages", "%s", message);
        warned |= fabs(value) > 1;
    }
    return BNND_OK;
}

bnnd_status convert_numbers(const raw_table *raw, raw_column *column, bnnd_spelling *spelling,
                            bnnd_error *err) {
    const char decimal = column_decimal(raw, column, spelling);
    TRY(check_fit_decimal(raw, column, decimal, err));
    TRY(guess_decimal(raw, column, decimal, spelling, err));
    int64_t percentages = 0, numbers = 0;
    for (int i = 0; i < column->words.count; i++) {
        const span text = dictionary_text(&column->words, i);
        double *value = &column->words.words[i].value;
        *value = word_number(column, i, decimal);
        numbers += isnan(*value) ? 0 : column->words.words[i].count;
        percentages += isnan(*value) || !span_has(text, '%') ? 0 : column->words.words[i].count;
        if (isnan(*value) && column->accepts_booleans && bnnd_parse_boolean(text.at) >= 0)
            *value = bnnd_parse_boolean(text.at);
        if (isinf(*value))
            return FAIL_CELL(err, BNND_INVALID, "infinite_value", column->name,
                             word_line(raw, column, i),
                             "Column \"%.200s\" has \"%.*s\" in %s %" PRId64
                             ", and infinity cannot be fitted or predicted "
                             "from. Correct it, or have it read as missing with missing=NA,%.*s.",
                             column->name, SPAN_SHOWN(text), raw_table_line_word(raw),
                             word_line(raw, column, i), SPAN_SHOWN(text));
    }

    column->percent = 2 * percentages > numbers;
    TRY(check_fit_percent(raw, column, err));
    if (percentages > 0)
        bnnd_notes_add(
            raw->warnings, "percentages",
            "Column \"%.200s\" has percentages, which were read as fractions: 12%% is 0.12.",
            column->name);
    return report_strays(raw, column, err);
}
