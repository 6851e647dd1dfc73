/* SPSS, Stata and SAS store a date as a number, and say in its display format what that counts. */
#ifndef BNND_SERVER_TABLES_STATISTICAL_DATES_H
#define BNND_SERVER_TABLES_STATISTICAL_DATES_H

#include <stdbool.h>

typedef enum { PACKAGE_SPSS, PACKAGE_STATA, PACKAGE_SAS } statistical_package;

typedef struct {
    double unit;        /* in seconds or in months; 0 if the number is not a date */
    int days_to_1970;   /* from the day that it counts from */
    bool counts_months; /* from January 1960 */
} time_scale;

time_scale time_scale_of_format(statistical_package package, const char *format);

/* Seconds since 1970. */
double time_scale_seconds(time_scale scale, double value);

#endif
