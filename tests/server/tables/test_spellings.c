/* However a table is spelled, for fitting or for predicting, it is read right, or else a message
 * names an option with which it is. */
#include "server/tables/table_read.h"

#include <criterion/criterion.h>
#include <iconv.h>
#include <math.h>

TestSuite(spellings, .timeout = 300);

enum { MOST_ROWS = 40, COLUMNS = 4, TOWN = 0, DATE = 1, AMOUNT = 2, TARGET = 3, DAY = 86400 };

static const char *const names[COLUMNS] = {"town", "day", "amount", "y"};
static const char *const towns[][3] = {
    {"Zürich", "São Paulo", "Bern"}, {"Омск", "Тверь", "Уфа"}, {"東京", "大阪", "京都"}};
static const char *const local_charsets[] = {"windows-1252", "windows-1251", "shift_jis"};

static int below(int count, unsigned *seed) {
    return (rand_r(seed) >> 4) % count;
}

#define ANY(choices, seed) (choices)[below(COUNT_OF(choices), seed)]

/* What the rows of one fit and its predictions have in common. */
typedef struct {
    int language, first_day, days, decimals;
    double scale;
} population;

typedef struct {
    int rows;
    double values[MOST_ROWS][COLUMNS];
} true_table;

typedef struct {
    const char *form, *order;
} date_style;

typedef struct {
    char delimiter, decimal, thousands, quote;
    bool all_quoted;
    const char *line_end, *charset, *title;
    date_style dates;
} spelling;

static population make_population(unsigned *seed) {
    static const double scales[] = {3, 40, 5000, 900000};
    static const int first_days[] = {-12000, -3000, 18000}, days[] = {20, 400, 15000};
    population made = {.language = below(COUNT_OF(towns), seed),
                       .first_day = ANY(first_days, seed)};
    made.days = made.first_day > 0 ? 20 + below(900, seed) : ANY(days, seed);
    made.scale = ANY(scales, seed);
    made.decimals = below(4, seed);
    return made;
}

static true_table make_table(const population *from, int rows, unsigned *seed) {
    true_table table = {.rows = rows};
    const double unit = pow(10, from->decimals);
    for (int row = 0; row < rows; row++) {
        double *values = table.values[row];
        values[TOWN] = row % 3;
        values[DATE] = (double)DAY * (from->first_day + below(from->days, seed));
        values[AMOUNT] = round(from->scale * (0.4 + below(1000, seed) / 1e3) * unit) / unit;
        values[TARGET] = below(100, seed);
    }
    return table;
}

static spelling make_spelling(const population *from, unsigned *seed) {
    static const date_style dates[] = {
        {"%Y-%m-%d", "ymd"}, {"%d/%m/%Y", "dmy"}, {"%m/%d/%Y", "mdy"},  {"%d.%m.%y", "dmy"},
        {"%m/%d/%y", "mdy"}, {"%d %b %Y", "dmy"}, {"%b %d, %Y", "mdy"}, {"%d-%b-%y", "dmy"}};
    static const char *const line_ends[] = {"\n", "\r\n", "\r"};
    static const char *const titles[] = {"", "", "Monthly report", "# saved 2024-03-11",
                                         "Exported,2024-03-11"};
    const char *const charsets[] = {"utf-8", "utf-8", "utf-16", "utf-16le",
                                    local_charsets[from->language]};

    spelling made = {.delimiter = ",;\t|"[below(4, seed)]};
    made.decimal = ".,"[below(2, seed)];
    made.thousands = (char[]){0, 0, ' ', made.decimal == '.' ? ',' : '.'}[below(4, seed)];
    /* Nothing could tell 1.250 from one and a quarter, except the semicolons that go with it. */
    if (made.thousands == '.' && from->decimals == 0)
        made.delimiter = ';';
    made.quote = below(8, seed) ? '"' : '\'';
    made.all_quoted = made.quote == '\'' || below(4, seed) == 0;
    made.line_end = ANY(line_ends, seed);
    made.charset = ANY(charsets, seed);
    made.title = ANY(titles, seed);
    made.dates = ANY(dates, seed);
    return made;
}

static struct tm calendar_day(double seconds) {
    return *gmtime_r(&(time_t){(time_t)seconds}, &(struct tm){0});
}

static void spell_number(double value, int decimals, const spelling *style, char *out) {
    char plain[32];
    snprintf(plain, sizeof plain, "%.*f", decimals, value);
    for (int i = 0, whole = (int)strcspn(plain, "."); plain[i]; i++) {
        if (style->thousands && i > 0 && i < whole && (whole - i) % 3 == 0)
            *out++ = style->thousands;
        *out++ = i == whole ? style->decimal : plain[i];
    }
    *out = '\0';
}

static void write_row(char cells[COLUMNS][40], const spelling *style, text_buffer *text) {
    for (int c = 0; c < COLUMNS; c++) {
        const char quote[] = {
            style->all_quoted || strchr(cells[c], style->delimiter) ? style->quote : 0, 0};
        text_printf(text, "%s%s%s", quote, cells[c], quote);
        text_add(text, c + 1 < COLUMNS ? (char[]){style->delimiter, 0} : style->line_end);
    }
}

static text_buffer spell(const population *from, const true_table *table, const spelling *style) {
    text_buffer text = {0};
    if (*style->title)
        text_printf(&text, "%s%s%s", style->title, style->line_end, style->line_end);

    char cells[COLUMNS][40];
    for (int c = 0; c < COLUMNS; c++)
        snprintf(cells[c], sizeof cells[c], "%s", names[c]);
    write_row(cells, style, &text);

    for (int row = 0; row < table->rows; row++) {
        const double *values = table->values[row];
        snprintf(cells[TOWN], sizeof cells[0], "%s", towns[from->language][(int)values[TOWN]]);
        const struct tm day = calendar_day(values[DATE]);
        strftime(cells[DATE], sizeof cells[0], style->dates.form, &day);
        spell_number(values[AMOUNT], from->decimals, style, cells[AMOUNT]);
        spell_number(values[TARGET], 0, style, cells[TARGET]);
        write_row(cells, style, &text);
    }
    return text;
}

static bool is_same(const bnnd_table *read, const population *from, const true_table *table) {
    bool same = read->rows == table->rows && read->column_count == COLUMNS;
    for (int c = 0; same && c < COLUMNS; c++) {
        const bnnd_column *column = bnnd_table_find(read, names[c]);
        same = column && (column->levels.count > 0) == (c == TOWN) && column->missing == 0;
        for (int row = 0; same && row < table->rows; row++) {
            const double value = column->values[row], truth = table->values[row][c];
            same = c == TOWN ? strcmp(column->levels.names[(int)value],
                                      towns[from->language][(int)truth]) == 0
                             : value == truth;
        }
    }
    return same;
}

/* Whether the dates are in another order than the fit's, and not one of them shows it. */
static bool is_order_hidden(const true_table *table, const spelling *style,
                            const bnnd_encoding *fit) {
    const char *fitted = bnnd_date_order_names[fit->spelling.date_order];
    for (int row = 0; row < table->rows; row++)
        if (calendar_day(table->values[row][DATE]).tm_mday > 12)
            return false;
    return fitted && strcmp(fitted, style->dates.order) != 0 && !strpbrk(style->dates.form, "b-");
}

/* Sets each option that the message names to its true value. Returns whether any was new. */
static bool take_advice(const char *message, const table_options *truth, table_options *options) {
    bool took = false;
    for (int option = 0; option < TABLE_OPTIONS; option++) {
        char mention[40];
        snprintf(mention, sizeof mention, "%s=", table_option_fields.rows[option].name);
        if (truth->values[option] && !options->values[option] && strstr(message, mention)) {
            options->values[option] = truth->values[option];
            took = true;
        }
    }
    return took;
}

/* Reads a spelling of the table as a user who heeds the messages would. Returns how many times the
 * user had to. */
static int read_with_advice(const population *from, const true_table *table,
                            const bnnd_encoding *fit, bnnd_table *out, unsigned *seed) {
    spelling style = make_spelling(from, seed);
    while (fit && is_order_hidden(table, &style, fit))
        style = make_spelling(from, seed);
    text_buffer text = spell(from, table, &style);
    char bytes[8192], *in = text.bytes, *end = bytes, century[16];
    iconv_t converter = iconv_open(style.charset, "utf-8");
    cr_assert(iconv(converter, &in, &(size_t){text.size}, &end, &(size_t){sizeof bytes}) == 0);
    iconv_close(converter);

    snprintf(century, sizeof century, "%d", 1968 + from->first_day / 365);
    const table_options truth = {
        .values = {[TABLE_DECIMAL] = style.decimal == '.' ? "dot" : "comma",
                   [TABLE_DATE_ORDER] = style.dates.order,
                   [TABLE_ENCODING] = style.charset,
                   [TABLE_CENTURY] = century}};
    table_options options = {.fit = fit};
    for (int round = 0;; round++) {
        bnnd_notes warnings = {0};
        bnnd_error err = {0};
        const bnnd_status status = table_read(bytes, end - bytes, &options, out, &warnings, &err);
        if (status == BNND_OK && is_same(out, from, table)) {
            text_free(&text);
            return round;
        }

        bool advised = take_advice(err.message, &truth, &options);
        for (int i = 0; status == BNND_OK && i < warnings.count; i++)
            advised |= take_advice(warnings.items[i].message, &truth, &options);
        cr_assert(advised, "%s, round %d, fit %d: %s\n%.400s", style.charset, round, fit != NULL,
                  err.message, text.bytes);
        bnnd_table_free(out);
    }
}

Test(spellings, each_is_read_right_or_names_the_option_that_settles_it) {
    enum { TRIALS = 1000, PREDICTIONS = 3 };
    unsigned seed = 4;
    int unaided = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        const population from = make_population(&seed);
        const true_table fitted = make_table(&from, 12 + below(MOST_ROWS - 12, &seed), &seed);
        bnnd_table table;
        unaided += read_with_advice(&from, &fitted, NULL, &table, &seed) == 0;

        const bnnd_roles roles = {.targets = {&names[TARGET], 1}, .features = {names, TARGET}};
        const bnnd_model model = bnnd_model_default();
        bnnd_encoding fit;
        bnnd_error err;
        cr_assert(bnnd_encoding_learn(&table, &roles, &model, &fit, NULL, &err) == BNND_OK, "%s",
                  err.message);
        bnnd_table_free(&table);

        for (int i = 0; i < PREDICTIONS; i++) {
            const true_table fresh = make_table(&from, 1 + below(4, &seed), &seed);
            unaided += read_with_advice(&from, &fresh, &fit, &table, &seed) == 0;
            bnnd_table_free(&table);
        }
        bnnd_encoding_free(&fit);
    }

    /* Refusing everything would pass the rest. */
    cr_expect(unaided > TRIALS * (1 + PREDICTIONS) / 2, "%d", unaided);
}
