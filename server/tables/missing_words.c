/* See server/tables/missing_words.h. */
#include "server/tables/missing_words.h"

#include "bnnd/util.h"

#include <ctype.h>

/* The default words for a missing value. Letter case matters here, because "Na" is also an element
 * and "Nan" a name. */
static const char *const missing_words[] = {"NA",  "na",   "N/A",  "n/a",  "NaN",
                                            "nan", "NAN",  "null", "NULL", "Null",
                                            "?",   "#N/A", "<NA>", "NaT",  "\\N"};
static const char *const placeholders[] = {"na",   "n/a",    "n.a.",   "nan",    "-nan",  "null",
                                           "#n/a", "<na>",   "nat",    "\\n",    "none",  "missing",
                                           "nil",  "\u2013", "\u2014", "\u2026", "(null)"};

bool cell_is_missing(const table_settings *settings, span cell) {
    if (cell.at == cell.end)
        return true;
    const bool custom = settings->missing.whole;
    const char *const *words = custom ? settings->missing.items : missing_words;
    const int count = custom ? settings->missing.count : COUNT_OF(missing_words);
    for (int i = 0; i < count; i++)
        if (*cell.at == *words[i] && span_is(cell, words[i]))
            return true;
    return false;
}

/* Whether a cell is one sign, perhaps repeated, such as "-", "..." or "***". */
static bool is_filler(span cell) {
    if (cell.at == cell.end || !strchr("-.*?_", *cell.at))
        return false;
    for (const char *at = cell.at; at < cell.end; at++)
        if (*at != *cell.at)
            return false;
    return true;
}

bool cell_is_placeholder(span cell) {
    const bool is_tagged = /* Stata and SAS tell reasons apart with .a to .z */
        span_size(cell) == 2 && cell.at[0] == '.' && isalpha((unsigned char)cell.at[1]);
    if (is_tagged || is_filler(cell))
        return true;
    for (int i = 0; i < COUNT_OF(placeholders); i++)
        if (span_is_like(cell, placeholders[i]))
            return true;
    return false;
}
