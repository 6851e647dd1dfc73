/* Converts a file of SPSS, Stata or SAS into a plain stream of records, with ReadStat. Each record
 * is one of the bytes below, and then its fields. A string ends in a NUL, and a number is a double.
 */
#ifndef BNND_SERVER_TABLES_STATISTICAL_H
#define BNND_SERVER_TABLES_STATISTICAL_H

#include "server/tables/spool.h"

enum {
    RECORD_VARIABLE = 'V', /* its name, and the name of its set of labels */
    RECORD_LABEL = 'L',    /* the name of a set and a label; then the record of the value */
    /* The cells, row by row, after the variables. */
    RECORD_MISSING = 'M',
    RECORD_STRING = 'S',
    RECORD_NUMBER = 'N',
    RECORD_DATE = 'D', /* in seconds since 1970 */
};

bool is_statistical(span bytes);

/* `catalog` holds the value labels of a SAS file, and may be empty. `charset` may be NULL. */
bnnd_status statistical_to_records(span bytes, span catalog, const char *charset, spool_file *spool,
                                   span *out, bnnd_error *err);

#endif
