/* See server/tables/statistical_dates.h. */
#include "server/tables/statistical_dates.h"

#include "bnnd/util.h"
#include "server/tables/dates.h"

#include <math.h>

enum { DAY = 86400, DAYS_FROM_1960 = 3653, DAYS_FROM_1582 = 141428 };

/* The formats by their opening letters. Where one opens another, the longer comes first. */
static const struct {
    statistical_package package;
    const char *prefixes; /* each followed by a space */
    time_scale scale;
} formats[] = {
    {PACKAGE_SPSS,
     "DATE ADATE EDATE JDATE SDATE YMDHMS QYR MOYR WKYR ",
     {1, DAYS_FROM_1582, false}},
    {PACKAGE_STATA, "%tc %-tc ", {1e-3, DAYS_FROM_1960, false}},
    {PACKAGE_STATA, "%td %-td %d %-d ", {DAY, DAYS_FROM_1960, false}},
    {PACKAGE_STATA, "%tm %-tm ", {1, 0, true}},
    {PACKAGE_STATA, "%tq %-tq ", {3, 0, true}},
    {PACKAGE_STATA, "%th %-th ", {6, 0, true}},
    {PACKAGE_SAS,
     "DATETIME DATEAMPM E8601DT B8601DT IS8601DT E8601DZ MDYAMPM NLDATM ",
     {1, DAYS_FROM_1960, false}},
    {PACKAGE_SAS,
     "DATE DDMMYY MMDDYY YYMMDD YYMON YYMM YYQ MMYY MONYY WEEKDAT WORDDAT E8601DA B8601DA IS8601DA "
     "NLDATE JULIAN ",
     {DAY, DAYS_FROM_1960, false}},
};

time_scale time_scale_of_format(statistical_package package, const char *format) {
    for (int i = 0; i < COUNT_OF(formats); i++)
        for (const char *at = formats[i].prefixes; formats[i].package == package && *at;
             at = strchr(at, ' ') + 1)
            if (strncasecmp(format, at, strcspn(at, " ")) == 0)
                return formats[i].scale;
    return (time_scale){0};
}

double time_scale_seconds(time_scale scale, double value) {
    if (!scale.counts_months)
        return value * scale.unit - (double)scale.days_to_1970 * DAY;

    const double months = floor(value) * scale.unit, years = floor(months / 12);
    if (!(fabs(years) < 1e4))
        return NAN;
    const written_date date = {{1960 + (int)years, 1 + (int)(months - 12 * years), 1},
                               .order = BNND_DATES_YMD};
    return date_seconds(&date, BNND_DATES_YMD);
}
