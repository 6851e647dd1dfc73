/* Parses dates and times as people write them. A time with no zone is taken as UTC. */
#ifndef BNND_SERVER_TABLES_DATES_H
#define BNND_SERVER_TABLES_DATES_H

#include "bnnd/table.h"
#include "server/tables/span.h"

typedef struct {
    int fields[3];         /* the day, month and year, in the order written */
    bnnd_date_order order; /* of `fields`; unknown for 03/04/2020 */
    bool short_year;       /* no field has four digits */
    bool month_only;       /* it is like Jan-20, which could also be a day with no year */
    int century;           /* the earliest year that two digits stand for; 0 for 1969 */
    double clock;          /* seconds after midnight in UTC */
} written_date;

/* Splits a date into its parts. It does not check that the day exists; `date_seconds` does. */
bool date_parse(span text, written_date *out);

/* Seconds since 1970, or NaN if there is no such day. `order` applies if the date's own is
 * unknown. */
double date_seconds(const written_date *date, bnnd_date_order order);

/* The year as it was written. */
int date_year(const written_date *date, bnnd_date_order order);

/* Writes a time in ISO 8601, to the microsecond, or returns false if it is not in the years 1 to
 * 9999. */
enum { DATE_CHARS = 64 };
bool date_format(double seconds, char text[DATE_CHARS]);

/* Seconds since 1970 for a number that is known to be a date: 2020, 20200403, a spreadsheet's
 * 43924, or Unix time in seconds, milli-, micro- or nanoseconds. NaN for any other number. */
double date_of_number(double number);

#endif
