/* Numbers as people write them, read to the nearest double. */
#ifndef BNND_TABLE_NUMBERS_H
#define BNND_TABLE_NUMBERS_H

#include "server/formats/table/span.h"

/* What numbers show of their file's decimal mark. "1.234" shows only MAYBE_DOT: its dot may mark
 * thousands. */
enum { SURELY_DOT = 1, SURELY_COMMA = 2, MAYBE_DOT = 4, MAYBE_COMMA = 8 };

/* The fast path: a sign, digits, one dot or comma taken as the decimal mark, and an exponent.
 * Adds what the text shows to `marks`. A value too large for a double is infinite. */
bool number_plain(span text, double *value, unsigned *marks);

/* Also reads thousands separators, currency signs, percentages, (12) for -12, and "inf". */
bool number_styled(span text, char decimal, double *value);

/* Whether the text is a number under either decimal mark. Adds what it shows to `marks`. */
bool number_inspect(span text, unsigned *marks);

#endif
