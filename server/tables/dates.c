/* Reads dates: three fields, of which the month may be a name, then perhaps a time and a zone. */
#include "server/tables/dates.h"

#include "bnnd/util.h"

#include <ctype.h>
#include <math.h>
#include <time.h>

enum { MINUTE = 60, HOUR = 3600, DAY = 86400, LONGEST_DATE = 64 };
enum { SPREADSHEET_1970 = 25569 }; /* spreadsheets count days from 30 December 1899 */

static const char *const months[] = {"january",   "february", "march",    "april",
                                     "may",       "june",     "july",     "august",
                                     "september", "october",  "november", "december"};
static const char *const weekdays[] = {"monday", "tuesday",  "wednesday", "thursday",
                                       "friday", "saturday", "sunday"};

static void skip(span *text, const char *characters) {
    while (text->at < text->end && *text->at && strchr(characters, *text->at))
        text->at++;
}

/* Consumes up to nine digits, and returns how many. */
static int take_integer(span *text, int *value) {
    int count = 0;
    for (*value = 0; count < 9 && text->at < text->end && is_digit(*text->at); count++)
        *value = 10 * *value + (*text->at++ - '0');
    return count;
}

static span next_letters(span text) {
    span word = {text.at, text.at};
    while (word.end < text.end && isalpha((unsigned char)*word.end))
        word.end++;
    return word;
}

static bool take_word(span *text, const char *word) {
    if (!span_is_like(next_letters(*text), word))
        return false;
    text->at += strlen(word);
    return true;
}

/* Consumes one of `names`, or three or more of its first letters. Returns its index from 1, or
 * 0. */
static int take_name(span *text, const char *const *names, int count) {
    const span word = next_letters(*text);
    for (int i = 0; i < count && span_size(word) >= 3; i++) {
        if (strncasecmp(names[i], word.at, span_size(word)) == 0) {
            text->at = word.end;
            return i + 1;
        }
    }
    return 0;
}

/* Consumes an optional time zone and converts `clock` to UTC. Returns false if the zone is
 * malformed. */
static bool take_zone(span *text, double *clock) {
    skip(text, " ");
    if (take_word(text, "z"))
        return true;

    if (take_word(text, "utc") || take_word(text, "gmt"))
        skip(text, " ");
    const int sign = span_take(text, "+") ? 1 : span_take(text, "-") ? -1 : 0;
    if (sign == 0)
        return true;

    int hours, minutes = 0;
    const int digits = take_integer(text, &hours);
    if (digits == 4) {
        minutes = hours % 100;
        hours /= 100;
    } else if (digits == 0 || (span_take(text, ":") && take_integer(text, &minutes) != 2)) {
        return false;
    }

    if (hours > 14 || minutes > 59)
        return false;
    *clock -= sign * (hours * HOUR + minutes * MINUTE);
    return true;
}

static double take_fraction(span *text) {
    if (!span_take(text, ".") && !span_take(text, ","))
        return 0;
    int digits;
    const int count = take_integer(text, &digits);
    skip(text, "0123456789");
    return digits / pow(10, count);
}

/* Parses a time of day into seconds after midnight. The whole of `text` must be the time. */
static bool read_clock(span text, double *clock) {
    int hours, minutes = 0, seconds = 0;
    if (take_integer(&text, &hours) == 0)
        return false;

    const bool has_minutes = span_take(&text, ":");
    if (has_minutes && take_integer(&text, &minutes) != 2)
        return false;
    if (span_take(&text, ":") && take_integer(&text, &seconds) != 2)
        return false;

    const double fraction = take_fraction(&text);
    if (!span_take(&text, "\u202F"))
        skip(&text, " ");

    const bool am = take_word(&text, "am") || span_take(&text, "a.m.");
    const bool pm = !am && (take_word(&text, "pm") || span_take(&text, "p.m."));
    if (am || pm ? hours > 12 : !has_minutes || hours > 24)
        return false;
    if (minutes > 59 || seconds > 60)
        return false;

    if (am || pm)
        hours = hours % 12 + 12 * pm;
    *clock = hours * HOUR + minutes * MINUTE + seconds + fraction;
    return take_zone(&text, clock) && text.at == text.end;
}

typedef struct {
    int value;
    int digits;     /* 0 for the name of a month */
    char separator; /* the first character after it */
} date_field;

static bool take_field(span *text, date_field *field) {
    field->digits = take_integer(text, &field->value);
    if (field->digits == 0)
        field->value = take_name(text, months, COUNT_OF(months));
    if (field->digits == 0 && field->value == 0)
        return false;
    static const char *const ordinals[] = {"st", "nd", "rd", "th"};
    for (int i = 0; i < COUNT_OF(ordinals); i++)
        take_word(text, ordinals[i]);
    field->separator = text->at < text->end ? *text->at : '\0';
    return field->digits <= 2 || field->digits == 4;
}

/* Makes a date of two fields. "2020-03", "03/2020", "March 2020" and "Mar-20" are the first of the
 * month. */
static bool arrange_month(const date_field f[2], written_date *out) {
    const int year = f[0].digits == 4 ? 0 : 1, month = 1 - year;
    const bool joined = f[0].separator == '-' || f[0].separator == '/';
    if (f[0].digits == 0 && f[1].digits == 2 && joined) {
        *out = (written_date){{f[1].value, f[0].value, 1},
                              .order = BNND_DATES_YMD,
                              .short_year = true,
                              .month_only = true};
        return true;
    }
    if (f[year].digits != 4 || f[year].value < 1800 || f[year].value > 2200)
        return false;
    if (f[month].digits != 0 && !(f[month].digits == 2 && joined))
        return false;
    *out = (written_date){{f[year].value, f[month].value, 1}, .order = BNND_DATES_YMD};
    return true;
}

/* Makes a date of three fields, and sets their order if a long year or a month's name reveals
 * it. */
static bool arrange_day(const date_field f[3], written_date *out) {
    *out = (written_date){{f[0].value, f[1].value, f[2].value},
                          .short_year = f[0].digits != 4 && f[2].digits != 4};
    const int names = (f[0].digits == 0) + (f[1].digits == 0);
    if (names > 1 || f[1].digits == 4 || f[2].digits == 0)
        return false;
    if (f[0].digits != 4 && f[2].digits < 2)
        return false;
    if (names == 0) {
        const char separator = f[0].separator;
        if (separator != f[1].separator ||
            (separator != '-' && separator != '/' && separator != '.'))
            return false;
        /* "1.2.10" is a version. */
        if (separator == '.' && out->short_year && f[0].digits + f[1].digits < 4)
            return false;
    }

    if (f[0].digits == 4)
        out->order = BNND_DATES_YMD;
    else if (names == 1)
        out->order = f[0].digits == 0 ? BNND_DATES_MDY : BNND_DATES_DMY;
    return true;
}

/* ISO 8601's basic form: 20200403T143005Z. */
static bool read_compact(span text, written_date *out) {
    int day, time;
    if (take_integer(&text, &day) != 8 || !span_take(&text, "T") || take_integer(&text, &time) != 6)
        return false;

    const int hours = time / 10000, minutes = time / 100 % 100, seconds = time % 100;
    if (hours > 24 || minutes > 59 || seconds > 60)
        return false;

    double clock = hours * HOUR + minutes * MINUTE + seconds + take_fraction(&text);
    if (!take_zone(&text, &clock) || text.at != text.end)
        return false;

    *out = (written_date){
        {day / 10000, day / 100 % 100, day % 100}, .order = BNND_DATES_YMD, .clock = clock};
    return true;
}

/* The first day of a quarter or a month, as statistics offices write them: 2010Q1, 2010-Q1, Q1 2010
 * or 2010M03. */
static bool read_period(span text, written_date *out) {
    int year, period;
    const bool year_first = take_integer(&text, &year) == 4;
    if (year_first)
        skip(&text, "-/: ");
    else if (year)
        return false;

    const bool is_quarter = take_word(&text, "q");
    if ((!is_quarter && !(year_first && take_word(&text, "m"))) || !take_integer(&text, &period))
        return false;
    if (!year_first) {
        skip(&text, "-/ ");
        take_integer(&text, &year);
    }
    if (text.at != text.end || year < 1800 || year > 2200 || period < 1 ||
        period > (is_quarter ? 4 : 12))
        return false;

    *out = (written_date){{year, is_quarter ? 3 * period - 2 : period, 1}, .order = BNND_DATES_YMD};
    return true;
}

/* Parses the "14:30:05 UTC 2020" that follows "Fri Apr 3" in the output of ctime or date. */
static bool read_clock_then_year(span text, date_field fields[3], written_date *out) {
    const char *gap = memrchr(text.at, ' ', span_size(text));
    if (!gap)
        return false;
    span year = {gap + 1, text.end};
    return take_field(&year, &fields[2]) && fields[2].digits == 4 && year.at == year.end &&
           arrange_day(fields, out) && read_clock((span){text.at, gap}, &out->clock);
}

bool date_parse(span text, written_date *out) {
    *out = (written_date){{1970, 1, 1}, .order = BNND_DATES_YMD};
    if (span_size(text) > LONGEST_DATE)
        return false;
    if (read_clock(text, &out->clock) || read_compact(text, out) || read_period(text, out))
        return true;
    if (take_name(&text, weekdays, COUNT_OF(weekdays)))
        skip(&text, "., ");

    date_field fields[3];
    for (int i = 0; i < 3; i++) {
        if (i == 2 && text.at == text.end)
            return arrange_month(fields, out);
        if (i > 0)
            skip(&text, "-/., ");
        const span rest = text;
        if (!take_field(&text, &fields[i]))
            return false;
        if (i == 2 && fields[2].digits <= 2 && fields[2].separator == ':' && fields[0].digits == 0)
            return read_clock_then_year(rest, fields, out);
    }
    if (!arrange_day(fields, out))
        return false;
    if (text.at == text.end)
        return true;

    skip(&text, "Tt_,: ");
    if (take_word(&text, "at"))
        skip(&text, " ");
    return read_clock(text, &out->clock);
}

/* Seconds since 1970 at the start of a day, or NaN if there is no such day. It avoids timegm, which
 * takes a lock and would turn 31 February into a day in March. */
static double midnight(int year, int month, int day) {
    static const int days_before[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    if (year < 1 || month < 1 || month > 12 || day < 1)
        return NAN;
    const bool leap_year = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    if (day > days_before[month] - days_before[month - 1] + (leap_year && month == 2))
        return NAN;
    const int past = year - 1, days_to_1970 = 719162;
    const int days = 365 * past + past / 4 - past / 100 + past / 400 + days_before[month - 1] +
                     (leap_year && month > 2) + day - 1;
    return (double)(days - days_to_1970) * DAY;
}

/* Where the year, month and day are among a date's fields, in each order. */
static const struct {
    int year, month, day;
} places[BNND_DATE_ORDERS] = {
    [BNND_DATES_DMY] = {2, 1, 0}, [BNND_DATES_MDY] = {2, 0, 1}, [BNND_DATES_YMD] = {0, 1, 2}};

int date_year(const written_date *date, bnnd_date_order order) {
    return date->fields[places[date->order ? date->order : order].year];
}

double date_seconds(const written_date *date, bnnd_date_order order) {
    if (date->order != BNND_DATES_UNKNOWN)
        order = date->order;
    if (order == BNND_DATES_UNKNOWN)
        return NAN;

    int year = date_year(date, order);
    const int earliest = date->century ? date->century : 1969;
    if (date->short_year)
        year = earliest + (year + 100 - earliest % 100) % 100;
    return midnight(year, date->fields[places[order].month], date->fields[places[order].day]) +
           date->clock;
}

bool date_format(double seconds, char text[DATE_CHARS]) {
    if (!(seconds >= midnight(1, 1, 1) && seconds < midnight(9999, 12, 31) + DAY - 1))
        return false;
    const int microseconds = (int)round(1e6 * (seconds - floor(seconds)));
    const time_t whole = (time_t)floor(seconds) + microseconds / 1000000;

    struct tm parts;
    gmtime_r(&whole, &parts);
    int size = snprintf(text, DATE_CHARS, "%04d-%02d-%02d", parts.tm_year + 1900, parts.tm_mon + 1,
                        parts.tm_mday);
    if (whole % DAY || microseconds % 1000000)
        size += (int)strftime(text + size, DATE_CHARS - size, "T%H:%M:%S", &parts);
    if (microseconds % 1000000)
        snprintf(text + size, DATE_CHARS - size, ".%06d", microseconds);
    return true;
}

double date_of_number(double number) {
    const bool whole = number == floor(number);
    if (whole && number >= 1000 && number <= 9999)
        return midnight((int)number, 1, 1);
    if (number >= 1e4 && number < 1e5)
        return round((number - SPREADSHEET_1970) * DAY);
    if (whole && number >= 1e7 && number < 3e7) {
        const int digits = (int)number;
        return midnight(digits / 10000, digits / 100 % 100, digits % 100);
    }
    if (fabs(number) < 3e7 || fabs(number) > 1e20)
        return NAN;

    double unit = 1;
    while (fabs(number) > 1e11 * unit)
        unit *= 1000;
    return number / unit;
}
