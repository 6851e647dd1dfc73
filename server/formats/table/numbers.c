/* Reads numbers without strtod wherever that is exact, as strtod alone is slower than a disk.
 * If the digits and the power of ten are both held exactly, one multiplication or division rounds
 * correctly (Clinger 1990). */
#include "server/formats/table/numbers.h"

#include "bnnd/util.h"

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { LONGEST_NUMBER = 400, DIGITS_IN_64_BITS = 19, LAST_WIDE_POWER = 27 };

const double exact_powers[LAST_POWER + 1] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                             1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                             1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

/* The 17 digits that pandas writes need 64 bits. Rounding that result again to a double goes wrong
 * only if it lies just halfway between two doubles. */
static bool scale_wide(uint64_t digits, int exponent, double *value) {
    const int size = abs(exponent), first = MIN(size, LAST_POWER);
    if (LDBL_MANT_DIG < 64 || size > LAST_WIDE_POWER) return false;
    const long double power = (long double)exact_powers[first] * exact_powers[size - first];
    const long double wide = exponent < 0 ? digits / power : digits * power;
    *value = (double)wide;
    const long double mirrored = wide + (wide - *value);
    return mirrored == *value || (double)mirrored != mirrored;
}

/* strtod is given no decimal mark, so the locale cannot matter. */
static double scale_slowly(span mantissa, int exponent) {
    char text[LONGEST_NUMBER + 16], *to = text;
    for (const char *at = mantissa.at; at < mantissa.end; at++)
        if (is_digit(*at)) *to++ = *at;
    snprintf(to, 16, "e%d", exponent);
    return strtod(text, NULL);
}

static double scale(span mantissa, uint64_t digits, int count, int exponent) {
    for (const char *at = mantissa.at; count > DIGITS_IN_64_BITS && (*at == '0' || !is_digit(*at));
         at++)
        count -= *at == '0';
    if (count > DIGITS_IN_64_BITS) return scale_slowly(mantissa, exponent);
    if (digits <= UINT64_C(1) << DBL_MANT_DIG && abs(exponent) <= LAST_POWER)
        return exponent < 0 ? (double)digits / exact_powers[-exponent]
                            : (double)digits * exact_powers[exponent];
    double value;
    return scale_wide(digits, exponent, &value) ? value : scale_slowly(mantissa, exponent);
}

/* Leaves the text alone unless a whole exponent is there. */
static int take_exponent(span *text) {
    span rest = *text;
    if (!span_take(&rest, "e") && !span_take(&rest, "E")) return 0;
    const bool negative = take_sign(&rest);
    uint64_t size = 0;
    const size_t count = take_digits(&rest, &size);
    if (count == 0 || count > 6) return 0;
    *text = rest;
    return negative ? -(int)size : (int)size;
}

plain_number number_finish(plain_number number, span mantissa, const char *end, uint64_t digits,
                           size_t count, int exponent) {
    if (count > LONGEST_NUMBER) return (plain_number){0};
    span rest = {mantissa.end, end};
    exponent += take_exponent(&rest);
    number.value = copysign(scale(mantissa, digits, (int)count, exponent), number.value);
    number.size += (int)(rest.at - mantissa.end);
    if (rest.at > mantissa.end && number.marks == MAYBE_DOT) number.marks = SURELY_DOT;
    if (rest.at > mantissa.end && number.marks == MAYBE_COMMA) number.marks = SURELY_COMMA;
    return number;
}

bool number_plain(span text, double *value, unsigned *marks) {
    const plain_number number = number_opening(text, true);
    if (number.size == 0 || (size_t)number.size != span_size(text)) return false;
    *value = number.value;
    *marks |= number.marks;
    return true;
}

static bool take_any(span *text, const char *const *words, int count) {
    for (int i = 0; i < count; i++)
        if (span_take(text, words[i])) return true;
    return false;
}

static span without_currency(span text) {
    static const char *const signs[] = {"$", "€", "£", "¥", "₹"};
    for (int i = 0; i < COUNT_OF(signs); i++)
        if (span_take(&text, signs[i]) || span_take_last(&text, signs[i])) break;
    return span_trim(text);
}

static bool take_minus(span *text) {
    static const char *const signs[] = {"-", "\u2212", "\u2013"};
    return !span_take(text, "+") && take_any(text, signs, COUNT_OF(signs));
}

static bool take_separator(span *text, char decimal) {
    const char *const separators[] = {
        decimal == '.' ? "," : ".", " ", "'", "\u00A0", "\u202F", "\u2009", "\u2019"};
    return take_any(text, separators, COUNT_OF(separators));
}

/* Copies the number without its thousands separators. The last group has three digits; those
 * before it may have two, as in India. Returns the end of the copy, or NULL. */
static char *ungroup(span text, char decimal, char *to) {
    for (int group = 0;; group++) {
        const char *const start = text.at;
        while (text.at < text.end && is_digit(*text.at)) *to++ = *text.at++;
        const long size = text.at - start;
        if (!take_separator(&text, decimal)) {
            if (group > 0 && size != 3) return NULL;
            return mempcpy(to, text.at, span_size(text));
        }
        if (size > 3 || size < (group == 0 ? 1 : 2) || (group == 0 && *start == '0')) return NULL;
    }
}

bool number_styled(span text, char decimal, double *value) {
    if (span_size(text) > LONGEST_NUMBER) return false;
    bool negative = span_take(&text, "(");
    if (negative && !span_take_last(&text, ")")) return false;
    negative = negative || take_minus(&text);
    text = without_currency(text);
    negative = negative || take_minus(&text) || span_take_last(&text, "-");
    const bool percent = span_take_last(&text, "%");
    text = span_trim(text);

    if (span_is_like(text, "inf") || span_is_like(text, "infinity") || span_is(text, "∞")) {
        *value = INFINITY;
    } else {
        if (text.at == text.end || (!is_digit(*text.at) && *text.at != decimal)) return false;
        char plain[LONGEST_NUMBER + sizeof "e-2"], *end = ungroup(text, decimal, plain);
        if (end && percent) end = stpcpy(end, "e-2"); /* which rounds once, unlike a division */
        unsigned marks = 0;
        if (!end || !number_plain((span){plain, end}, value, &marks)) return false;
    }
    if (negative) *value = -*value;
    return true;
}

bool number_inspect(span text, unsigned *marks) {
    double by_dot, by_comma;
    if (number_plain(text, &by_dot, marks)) return true;
    const bool dot = number_styled(text, '.', &by_dot), comma = number_styled(text, ',', &by_comma);
    if (dot != comma) *marks |= dot ? SURELY_DOT : SURELY_COMMA;
    if (dot && comma && by_dot != by_comma) *marks |= span_has(text, '.') ? MAYBE_DOT : MAYBE_COMMA;
    return dot || comma;
}
