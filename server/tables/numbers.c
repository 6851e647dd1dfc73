/* Strips what people write around a number, and converts its digits. */
#include "server/tables/numbers.h"

#include "bnnd/util.h"

#include <math.h>
#include <stdint.h>
#include <stdlib.h>

enum { LONGEST_NUMBER = 400, EXACT_DIGITS = 15 };

/* Consumes digits, adds them to the end of `*digits`, which may wrap, and returns how many. */
static int take_digits(span *text, uint64_t *digits) {
    const char *const start = text->at;
    for (; text->at < text->end && is_digit(*text->at); text->at++)
        *digits = 10 * *digits + (uint64_t)(*text->at - '0');
    return (int)(text->at - start);
}

/* Converts by strtod, which needs a terminator, and a dot for the mark at `mark`. It also reads any
 * exponent. */
static void convert_slowly(span text, const char *mark, plain_number *number) {
    char copy[LONGEST_NUMBER + 1], *end;
    *(char *)mempcpy(copy, text.at, span_size(text)) = '\0';
    if (mark)
        copy[mark - text.at] = '.';
    number->value = strtod(copy, &end);
    number->size = (int)(end - copy);
}

plain_number number_prefix(span text) {
    /* These and 15 digits are exact in a double, so one division gives the nearest (Clinger). */
    static const double powers_of_ten[EXACT_DIGITS + 1] = {
        1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    text.end = text.at + MIN(span_size(text), LONGEST_NUMBER);
    span rest = text;
    const bool negative = span_take(&rest, "-");
    const bool has_sign = negative || span_take(&rest, "+");
    const bool opens_with_zero = span_starts(rest, "0");

    uint64_t digits = 0;
    const int whole = take_digits(&rest, &digits);
    const bool dot = span_starts(rest, "."), comma = span_starts(rest, ",");
    const char *const mark = dot || comma ? rest.at++ : NULL;
    const int decimals = take_digits(&rest, &digits);
    if (decimals == 0 && (whole == 0 || comma))
        return (plain_number){0};

    const int digits_end = (int)(rest.at - text.at);
    plain_number number = {.size = digits_end};
    if (whole + decimals > EXACT_DIGITS || span_starts(rest, "e") || span_starts(rest, "E"))
        convert_slowly(text, mark, &number);
    else
        number.value = (negative ? -1.0 : 1.0) * (double)digits / powers_of_ten[decimals];

    const bool has_exponent = number.size > digits_end;
    const bool like_thousands =
        decimals == 3 && !has_exponent && whole >= 1 && whole <= 3 && !opens_with_zero;
    if (dot)
        number.marks = like_thousands ? MAYBE_DOT : SURELY_DOT;
    if (comma)
        number.marks = like_thousands ? MAYBE_COMMA : SURELY_COMMA;
    number.padded = opens_with_zero && whole > 1 && !has_sign && !mark && !has_exponent;
    return number;
}

bool number_plain(span text, double *value, unsigned *marks) {
    const plain_number number = number_prefix(text);
    if (number.size == 0 || (size_t)number.size != span_size(text))
        return false;
    *value = number.value;
    *marks |= number.marks;
    return true;
}

static bool take_any(span *text, const char *const *words, int count) {
    for (int i = 0; i < count; i++)
        if (span_take(text, words[i]))
            return true;
    return false;
}

static span without_currency(span text) {
    static const char *const signs[] = {"$", "€", "£", "¥", "₹"};
    for (int i = 0; i < COUNT_OF(signs); i++)
        if (span_take(&text, signs[i]) || span_take_last(&text, signs[i]))
            break;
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
        while (text.at < text.end && is_digit(*text.at))
            *to++ = *text.at++;
        const long size = text.at - start;
        if (!take_separator(&text, decimal)) {
            if (group > 0 && size != 3)
                return NULL;
            return mempcpy(to, text.at, span_size(text));
        }
        if (size > 3 || size < (group == 0 ? 1 : 2) || (group == 0 && *start == '0'))
            return NULL;
    }
}

bool number_styled(span text, char decimal, double *value) {
    if (span_size(text) > LONGEST_NUMBER)
        return false;
    bool negative = span_take(&text, "(");
    if (negative && !span_take_last(&text, ")"))
        return false;

    negative = negative || take_minus(&text);
    text = without_currency(text);
    negative = negative || take_minus(&text) || span_take_last(&text, "-");
    const bool percent = span_take_last(&text, "%");
    text = span_trim(text);

    if (span_is_like(text, "inf") || span_is_like(text, "infinity") || span_is(text, "∞")) {
        *value = INFINITY;
    } else {
        if (text.at == text.end || (!is_digit(*text.at) && *text.at != decimal))
            return false;
        char plain[LONGEST_NUMBER + sizeof "e-2"], *end = ungroup(text, decimal, plain);
        if (end && percent)
            end = stpcpy(end, "e-2"); /* which rounds once, unlike a division */
        unsigned marks = 0;
        if (!end || !number_plain((span){plain, end}, value, &marks))
            return false;
    }

    if (negative)
        *value = -*value;
    return true;
}

bool number_inspect(span text, unsigned *marks) {
    double by_dot, by_comma;
    if (number_plain(text, &by_dot, marks))
        return true;
    const bool dot = number_styled(text, '.', &by_dot), comma = number_styled(text, ',', &by_comma);
    if (dot != comma)
        *marks |= dot ? SURELY_DOT : SURELY_COMMA;
    if (dot && comma && by_dot != by_comma)
        *marks |= span_has(text, '.') ? MAYBE_DOT : MAYBE_COMMA;
    return dot || comma;
}

bool number_is_bound(span text) {
    static const char *const signs[] = {"<=", ">=", "<", ">", "\u2264", "\u2265"};
    return take_any(&text, signs, COUNT_OF(signs)) &&
           number_inspect(span_trim(text), &(unsigned){0});
}
