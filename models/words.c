/* Comparing and spelling the words that people type. Nothing here depends on the locale's tables.
 */
#include "bnnd/words.h"

#include "bnnd/util.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { COMPARED_CHARS = 64 };

/* Edits that turn `a` into `b`, a swap of neighbours counting as one (optimal string alignment). */
static int edit_distance(const char *a, const char *b) {
    const int a_size = (int)strnlen(a, COMPARED_CHARS), b_size = (int)strnlen(b, COMPARED_CHARS);
    unsigned char cost[COMPARED_CHARS + 1][COMPARED_CHARS + 1];
    for (int i = 0; i <= a_size; i++) {
        for (int j = 0; j <= b_size; j++) {
            int least = i + j;
            if (i > 0 && j > 0) {
                const bool differ =
                    tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);
                least = MIN(cost[i - 1][j - 1] + differ, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            }
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                least = MIN(least, cost[i - 2][j - 2] + 1);
            cost[i][j] = (unsigned char)least;
        }
    }
    return cost[a_size][b_size];
}

void bnnd_nearest_offer(bnnd_nearest *nearest, const char *known) {
    int distance = edit_distance(nearest->wanted, known);
    /* "mass" is nearer to "body_mass_g" than to "sex", whatever the count of edits says. */
    const bool long_enough = strlen(nearest->wanted) >= 3 && strlen(known) >= 3;
    if (long_enough && (strcasestr(known, nearest->wanted) || strcasestr(nearest->wanted, known)))
        distance = MIN(distance, 2);
    if (nearest->best && distance >= nearest->distance) return;
    nearest->best = known;
    nearest->distance = distance;
}

const char *bnnd_nearest_name(const char *wanted, const char *const *known, int count) {
    bnnd_nearest nearest = {.wanted = wanted};
    for (int i = 0; i < count; i++)
        if (known[i]) bnnd_nearest_offer(&nearest, known[i]);
    return nearest.best;
}

/* Lower case for the Latin, Greek and Cyrillic alphabets. */
static int fold_letter(int code) {
    if (code >= 'A' && code <= 'Z') return code + 32;
    if (code >= 0xC0 && code <= 0xDE && code != 0xD7) return code + 32;
    if ((code >= 0x100 && code <= 0x137) || (code >= 0x14A && code <= 0x177)) return code | 1;
    if ((code >= 0x139 && code <= 0x148) || (code >= 0x179 && code <= 0x17E))
        return code + (code & 1);
    if ((code >= 0x391 && code <= 0x3A9) || (code >= 0x410 && code <= 0x42F)) return code + 32;
    if (code >= 0x400 && code <= 0x40F) return code + 80;
    return code;
}

static const char *skip_spaces(const char *at) {
    for (;;) {
        if (*at == ' ' || (*at >= '\t' && *at <= '\r'))
            at++;
        else if (at[0] == '\xC2' && at[1] == '\xA0')
            at += 2;
        else
            return at;
    }
}

/* The next character in lower case; a run of spaces is one space, or nothing at the end. */
static int next_folded(const char **cursor) {
    const char *after_spaces = skip_spaces(*cursor);
    if (after_spaces != *cursor) {
        *cursor = after_spaces;
        return *after_spaces ? ' ' : 0;
    }
    const unsigned char *at = (const unsigned char *)*cursor;
    if ((at[0] & 0xE0) == 0xC0 && at[1]) {
        *cursor += 2;
        return fold_letter((at[0] & 0x1F) << 6 | (at[1] & 0x3F));
    }
    *cursor += at[0] != 0;
    return at[0] < 0x80 ? fold_letter(at[0]) : 0x800 + at[0];
}

int bnnd_words_compare(const char *a, const char *b) {
    a = skip_spaces(a);
    b = skip_spaces(b);
    for (;;) {
        const int from_a = next_folded(&a), from_b = next_folded(&b);
        if (from_a != from_b || from_a == 0) return from_a - from_b;
    }
}

int bnnd_word_truth(const char *word) {
    static const char *const spellings[][2] = {{"false", "true"}, {"no", "yes"}, {"off", "on"},
                                               {"f", "t"},        {"n", "y"},    {"0", "1"}};
    for (int i = 0; i < COUNT_OF(spellings); i++)
        for (int truth = 0; truth < 2; truth++)
            if (strcasecmp(word, spellings[i][truth]) == 0) return truth;
    return -1;
}

char *bnnd_number_word(double value, char text[BNND_NUMBER_CHARS]) {
    if (value == 0) value = 0; /* not -0 */
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, BNND_NUMBER_CHARS, "%.*g", digits, value);
        if (strtod(text, NULL) == value) break;
    }
    return text;
}
