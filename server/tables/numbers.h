/* Parses numbers as people write them, to the nearest double. */
#ifndef BNND_SERVER_TABLES_NUMBERS_H
#define BNND_SERVER_TABLES_NUMBERS_H

#include "server/tables/span.h"

/* Bit flags for the evidence that numbers give of their file's decimal mark. "1.234" gives only
 * MAYBE_DOT, because its dot may separate thousands. */
enum { SURELY_DOT = 1, SURELY_COMMA = 2, MAYBE_DOT = 4, MAYBE_COMMA = 8 };

/* A plain number has only a sign, digits, one dot or comma taken as the decimal mark, and an
 * exponent. */
typedef struct {
    double value;   /* infinite if too large for a double */
    int size;       /* in bytes; 0 where there is no number */
    unsigned marks; /* its evidence of the decimal mark */
    bool padded;    /* it is only digits, of which the first is a needless 0, as in a code */
} plain_number;

/* Parses the plain number at the start of the text. */
plain_number number_prefix(span text);

/* Whether all of the text is a plain number. Adds its evidence to `marks`. */
bool number_plain(span text, double *value, unsigned *marks);

/* Parses a number with the given decimal mark. It also accepts thousands separators, currency
 * signs, percentages, (12) and 12- for -12, and "inf". */
bool number_styled(span text, char decimal, double *value);

/* Whether the text is a number under either decimal mark. Adds its evidence to `marks`. */
bool number_inspect(span text, unsigned *marks);

/* Whether the text only bounds a number, as "<0.5" does. */
bool number_is_bound(span text);

#endif
