/* Numbers as people write them, read to the nearest double. */
#ifndef BNND_TABLE_NUMBERS_H
#define BNND_TABLE_NUMBERS_H

#include "server/formats/table/span.h"

#include <float.h>
#include <stdint.h>

/* What numbers show of their file's decimal mark. "1.234" shows only MAYBE_DOT: its dot may mark
 * thousands. */
enum { SURELY_DOT = 1, SURELY_COMMA = 2, MAYBE_DOT = 4, MAYBE_COMMA = 8 };

/* A sign, digits, one dot or comma taken as the decimal mark, and an exponent. */
typedef struct {
    double value;   /* infinite if too large for a double */
    int size;       /* in bytes; 0 where there is no number */
    unsigned marks; /* what it shows */
} plain_number;

/* Whether all of the text is a plain number. Adds what it shows to `marks`. */
bool number_plain(span text, double *value, unsigned *marks);

/* Also reads thousands separators, currency signs, percentages, (12) and 12- for -12, and "inf". */
bool number_styled(span text, char decimal, double *value);

/* Whether the text is a number under either decimal mark. Adds what it shows to `marks`. */
bool number_inspect(span text, unsigned *marks);

/* ---- The fast path, inline as it is most of the time that a large table takes ---- */

enum { LAST_POWER = 22 };
extern const double exact_powers[LAST_POWER + 1]; /* of ten */

static inline bool take_sign(span *text) {
    if (text->at == text->end) return false;
    const bool negative = *text->at == '-';
    text->at += negative | (*text->at == '+');
    return negative;
}

/* Appends them to `digits`, which may wrap round, and returns their count. */
static inline size_t take_digits(span *text, uint64_t *digits) {
    const char *const start = text->at;
    for (unsigned digit; text->at < text->end && (digit = (unsigned char)*text->at - '0') < 10;
         text->at++)
        *digits = 10 * *digits + digit;
    return (size_t)(text->at - start);
}

/* Gives its value to a number that has many digits, or may have an exponent after `mantissa`. */
plain_number number_finish(plain_number number, span mantissa, const char *end, uint64_t digits,
                           size_t count, int exponent);

/* The plain number that opens the text. */
__attribute__((always_inline)) static inline plain_number number_opening(span text,
                                                                         bool comma_is_mark) {
    static const double signs[] = {1, -1};
    const char *const opening = text.at;
    plain_number number = {.value = signs[take_sign(&text)]};
    const char *const start = text.at;
    uint64_t digits = 0;
    const size_t whole = take_digits(&text, &digits);
    size_t fraction = 0;
    if (text.at < text.end && (*text.at == '.' || (*text.at == ',' && comma_is_mark))) {
        const bool dot = *text.at++ == '.';
        fraction = take_digits(&text, &digits);
        if (!dot && fraction == 0) return (plain_number){0};
        const bool like_thousands = fraction == 3 && whole >= 1 && whole <= 3 && *start != '0';
        number.marks = dot ? (like_thousands ? MAYBE_DOT : SURELY_DOT)
                           : (like_thousands ? MAYBE_COMMA : SURELY_COMMA);
    }
    if (whole + fraction == 0) return (plain_number){0};
    number.size = (int)(text.at - opening);
    if (whole + fraction > DBL_DIG || (text.at < text.end && (*text.at | ' ') == 'e'))
        return number_finish(number, (span){start, text.at}, text.end, digits, whole + fraction,
                             -(int)fraction);
    number.value *= (double)(int64_t)digits / exact_powers[fraction];
    return number;
}

#endif
