/* Converts a column's words to dates. The order of day and month comes from the first of these that
 * determines it: an option, the column itself, the other columns, and the fit. */
#include "server/tables/convert.h"

#include "bnnd/util.h"
#include "server/tables/dates.h"

#include <inttypes.h>
#include <math.h>

/* ---- The order of day, month and year ---- */

/* What a column's dates reveal about the order of their day, month and year. */
typedef struct {
    int64_t only[BNND_DATE_ORDERS]; /* cells that can be read in that order alone */
    int doubtful;                   /* the first word with two readings, or -1 */
} date_evidence;

static date_evidence inspect_dates(const raw_column *column) {
    date_evidence evidence = {.doubtful = -1};
    for (int i = 0; i < column->words.count; i++) {
        written_date date;
        if (!date_parse(dictionary_text(&column->words, i), &date) ||
            date.order != BNND_DATES_UNKNOWN)
            continue;
        const double day_first = date_seconds(&date, BNND_DATES_DMY),
                     month_first = date_seconds(&date, BNND_DATES_MDY);
        const int64_t cells = column->words.words[i].count;
        if (isnan(day_first) != isnan(month_first))
            evidence.only[isnan(day_first) ? BNND_DATES_MDY : BNND_DATES_DMY] += cells;
        else if (isnan(day_first))
            evidence.only[BNND_DATES_YMD] += date.short_year ? cells : 0;
        else if (day_first != month_first && evidence.doubtful < 0)
            evidence.doubtful = i;
    }
    return evidence;
}

static bnnd_date_order likeliest_order(const date_evidence *evidence) {
    bnnd_date_order best = BNND_DATES_UNKNOWN;
    for (int order = BNND_DATES_DMY; order < BNND_DATE_ORDERS; order++)
        if (evidence->only[order] > evidence->only[best])
            best = order;
    return best;
}

bnnd_date_order detect_date_order(const raw_table *raw) {
    const table_settings *settings = raw->settings;
    if (settings->date_order)
        return settings->date_order;

    unsigned orders = 0;
    for (int c = 0; c < raw->column_count; c++) {
        if (raw->columns[c].type != BNND_COLUMN_DATETIME)
            continue;
        const date_evidence evidence = inspect_dates(&raw->columns[c]);
        orders |= 1U << likeliest_order(&evidence);
    }

    /* The columns decide the order only if they agree. Bit 0 of `orders` stands for "unknown". */
    for (int order = BNND_DATES_DMY; order < BNND_DATE_ORDERS; order++)
        if (orders >> 1 << 1 == 1U << order)
            return order;
    return settings->fit ? settings->fit->spelling.date_order : BNND_DATES_UNKNOWN;
}

/* In 20-04-13 either end may be the year. Days vary more than years do, so a column whose first
 * field varies less than its last may have the year first. Returns the index of an example word
 * from such a column, or -1. */
static int find_year_first(const raw_column *column) {
    int example = -1, low[3] = {99, 99, 99}, high[3] = {0};
    for (int i = 0; i < column->words.count; i++) {
        written_date date;
        if (!date_parse(dictionary_text(&column->words, i), &date))
            continue;
        if (date.order || !date.short_year || isnan(date_seconds(&date, BNND_DATES_YMD)))
            return -1;
        if (example < 0 && !isnan(date_seconds(&date, BNND_DATES_DMY)))
            example = i;
        for (int f = 0; f < 3; f++) {
            low[f] = MIN(low[f], date.fields[f]);
            high[f] = MAX(high[f], date.fields[f]);
        }
    }
    return high[0] - low[0] < high[2] - low[2] ? example : -1;
}

static bnnd_status refuse_date(const raw_table *raw, const raw_column *column, int word,
                               const char *rival, const char *order, bnnd_error *err) {
    const int64_t line = word_line(raw, column, word);
    return FAIL_CELL(err, BNND_INVALID, "ambiguous_date", column->name, line,
                     "Column \"%.200s\" has \"%.*s\" in %s %" PRId64 ", and no date shows whether "
                     "the day or the %s comes first. Say which, with date_order=dmy or "
                     "date_order=%s.",
                     column->name, SPAN_SHOWN(dictionary_text(&column->words, word)),
                     raw_table_line_word(raw), line, rival, order);
}

static void warn_if_order_changed(const raw_table *raw, const raw_column *column,
                                  bnnd_date_order order, int doubtful) {
    const bnnd_encoding *fit = raw->settings->fit;
    if (!fit || !fit->spelling.date_order || order == fit->spelling.date_order ||
        raw->settings->date_order || doubtful < 0)
        return;
    bnnd_notes_add(
        raw->warnings, "date_order_changed",
        "The dates of column \"%.200s\" show the order %s, but the fit's were %s. So "
        "\"%.*s\" in %s %" PRId64 " was read as %s. Say which is meant, with date_order=.",
        column->name, bnnd_date_order_names[order], bnnd_date_order_names[fit->spelling.date_order],
        SPAN_SHOWN(dictionary_text(&column->words, doubtful)), raw_table_line_word(raw),
        word_line(raw, column, doubtful), bnnd_date_order_names[order]);
}

static bnnd_status choose_order(const raw_table *raw, const raw_column *column,
                                const bnnd_spelling *spelling, bnnd_date_order *order,
                                bnnd_error *err) {
    const date_evidence evidence = inspect_dates(column);
    *order = raw->settings->date_order;
    const bnnd_encoding *fit = raw->settings->fit;
    const bool order_is_known =
        *order || (fit && fit->spelling.date_order) || spelling->date_order == BNND_DATES_YMD;
    const int year_first = order_is_known ? -1 : find_year_first(column);
    if (year_first >= 0 && likeliest_order(&evidence) == BNND_DATES_DMY)
        return refuse_date(raw, column, year_first, "year", "ymd", err);

    /* If the table's dates have the year first, so does 13/04/20, though it looks day-first. */
    if (!*order && spelling->date_order == BNND_DATES_YMD)
        *order = BNND_DATES_YMD;
    if (!*order)
        *order = likeliest_order(&evidence);
    if (!*order)
        *order = spelling->date_order;
    if (*order) {
        warn_if_order_changed(raw, column, *order, evidence.doubtful);
        return BNND_OK;
    }

    *order = BNND_DATES_DMY;
    if (evidence.doubtful < 0)
        return BNND_OK;
    return refuse_date(raw, column, evidence.doubtful, "month", "mdy", err);
}

/* ---- The century of a year of two digits ---- */

/* Years from 1969 to 2029 need no comment. Any others are taken to end by 2049, and must leave a
 * gap in the hundred that shows where they start. */
enum { USUAL_FIRST_YEAR = 1969, USUAL_LAST_YEAR = 2029, LAST_YEAR = 2049, CLEAR_GAP = 5 };

static const double YEAR_SECONDS = 365.2425 * 86400;

typedef struct {
    bool seen[100];
    int example; /* a word with a short year, or -1 */
    /* Of the words like Jan-20, how many have the month of the one before, and how many do not. */
    int same_month, other_month;
} short_years;

static short_years collect_short_years(const raw_column *column, bnnd_date_order order) {
    short_years years = {.example = -1};
    for (int i = 0, month = 0; i < column->words.count; i++) {
        written_date date;
        if (!date_parse(dictionary_text(&column->words, i), &date) || !date.short_year ||
            isnan(date_seconds(&date, order)))
            continue;
        years.seen[date_year(&date, order) % 100] = true;
        years.example = years.example < 0 ? i : years.example;
        if (date.month_only && month)
            *(date.fields[1] == month ? &years.same_month : &years.other_month) += 1;
        month = date.month_only ? date.fields[1] : 0;
    }
    return years;
}

static bool has_year_between(const short_years *years, int first, int last) {
    return memchr(years->seen + first, true, last - first + 1);
}

/* The longest run of years that are not seen, round the hundred. `end` is the year after it. */
static int longest_gap(const short_years *years, int *end) {
    int longest = 0;
    for (int year = 0, length = 0; year < 200; year++) {
        if (years->seen[year % 100] && length > longest) {
            longest = length;
            *end = year % 100;
        }
        length = years->seen[year % 100] ? 0 : length + 1;
    }
    return longest;
}

static bnnd_status refuse_century(const raw_table *raw, const raw_column *column, int word,
                                  const char *doubt, bnnd_error *err) {
    return FAIL_CELL(
        err, BNND_INVALID, "ambiguous_date", column->name, word_line(raw, column, word),
        "Column \"%.200s\" has \"%.*s\" in %s %" PRId64 ", %s. Write the years in "
        "full, or give the earliest that two digits can stand for, as in century=1950.",
        column->name, SPAN_SHOWN(dictionary_text(&column->words, word)), raw_table_line_word(raw),
        word_line(raw, column, word), doubt);
}

/* Sets `century` to the earliest year that two digits stand for. For a fit, that puts them nearest
 * to the fitted dates. Otherwise it makes one unbroken span of them. */
static bnnd_status choose_century(const raw_table *raw, const raw_column *column,
                                  bnnd_date_order order, int *century, bnnd_error *err) {
    const bnnd_feature *feature = column->feature;
    *century = raw->settings->century;
    if (!*century && feature && feature->type == BNND_COLUMN_DATETIME &&
        feature->high - feature->low < 99 * YEAR_SECONDS)
        *century = (int)CLAMP(round(1970 + (feature->low + feature->high) / 2 / YEAR_SECONDS - 50),
                              1000, 9900);
    if (*century)
        return BNND_OK;

    const short_years years = collect_short_years(column, order);
    if (column->detected && years.same_month > years.other_month && !years.seen[0] &&
        !has_year_between(&years, 32, 99))
        return refuse_century(raw, column, years.example,
                              "which may be a month and its year, or a day with no year", err);
    if (!has_year_between(&years, USUAL_LAST_YEAR % 100 + 1, USUAL_FIRST_YEAR % 100 - 1))
        return BNND_OK;

    int first = 0;
    const int gap = longest_gap(&years, &first);
    if (gap < CLEAR_GAP)
        return refuse_century(
            raw, column, years.example,
            "and its years fill nearly a hundred, so that nothing shows their centuries", err);

    const int length = 99 - gap, last = LAST_YEAR - (LAST_YEAR - first - length) % 100;
    *century = last - length;
    bnnd_notes_add(raw->warnings, "century_guessed",
                   "The years of column \"%.200s\" have two digits, and were read as %d to %d. If "
                   "that is wrong, give the earliest that they can be with century=.",
                   column->name, *century, last);
    return BNND_OK;
}

bnnd_status convert_dates(const raw_table *raw, raw_column *column, const bnnd_spelling *spelling,
                          bnnd_error *err) {
    bnnd_date_order order;
    int century;
    TRY(choose_order(raw, column, spelling, &order, err));
    TRY(choose_century(raw, column, order, &century, err));

    for (int i = 0; i < column->words.count; i++) {
        written_date date;
        double *value = &column->words.words[i].value;
        const bool is_date = date_parse(dictionary_text(&column->words, i), &date);
        date.century = century;
        if (is_date)
            *value = date_seconds(&date, order);
        else
            *value = column->detected ? NAN : date_of_number(word_number(column, i, '.'));
    }
    return report_strays(raw, column, err);
}
