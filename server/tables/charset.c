/* See server/tables/charset.h. */
#include "server/tables/charset.h"

#include "bnnd/util.h"
#include "server/base/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unicode/ucnv.h>
#include <unicode/ucsdet.h>

enum { DETECTED_BYTES = 1 << 16, CONTEXT_BYTES = 256, CONVERTED_BYTES = 1 << 24 };

/* ICU gives a confidence from 0 to 100, and to most short tables a low one for several sets. So
 * Windows-1252, which is by far the commonest, yields only to a set that is clearly ahead of it. */
enum { SURE_CONFIDENCE = 50, CLEAR_LEAD = 25, WIDE_CONFIDENCE = 30 };
static const char WESTERN[] = "windows-1252";

bool charset_is_known(const char *name) {
    UErrorCode status = U_ZERO_ERROR;
    return ucnv_countAliases(name, &status) > 0;
}

/* The part of the text from which its character set shows: where it first stops being ASCII. The
 * start stays a multiple of four, for UTF-16 and UTF-32. */
static span telling_part(span bytes, bool is_wide) {
    const char *at = bytes.at;
    while (at < bytes.end && (is_wide ? *at != 0 : (signed char)*at > 0))
        at++;
    at -= is_wide ? (at - bytes.at) % 4 : MIN(at - bytes.at, CONTEXT_BYTES);
    return (span){at, at + MIN(bytes.end - at, DETECTED_BYTES)};
}

/* The likeliest character set, or NULL if it is not text. Text with zero bytes `is_wide`. */
static const char *best_match(UCharsetDetector *detector, bool is_wide, UErrorCode *status) {
    int count = 0, best_confidence = 0, western_confidence = 0;
    const char *best = NULL;
    const UCharsetMatch **matches = ucsdet_detectAll(detector, &count, status);
    for (int i = 0; U_SUCCESS(*status) && i < count; i++) {
        const char *name = ucsdet_getName(matches[i], status);
        const int confidence = ucsdet_getConfidence(matches[i], status);
        if (strcmp(name, WESTERN) == 0 || strcmp(name, "ISO-8859-1") == 0)
            western_confidence = MAX(western_confidence, confidence);
        if (!best &&
            is_wide == (strncmp(name, "UTF-16", 6) == 0 || strncmp(name, "UTF-32", 6) == 0)) {
            best = name;
            best_confidence = confidence;
        }
    }

    if (is_wide)
        return best_confidence >= WIDE_CONFIDENCE ? best : NULL;
    const bool is_clear = best_confidence >= MAX(SURE_CONFIDENCE, western_confidence + CLEAR_LEAD);
    return is_clear && charset_is_known(best) ? best : WESTERN;
}

static int64_t line_at(const char *start, const char *place) {
    int64_t line = 1;
    for (const char *at = start; at < place; at++)
        line += *at == '\n';
    return line;
}

static bnnd_status refuse_zero_byte(span bytes, bnnd_error *err) {
    const int64_t line = line_at(bytes.at, memchr(bytes.at, '\0', span_size(bytes)));
    return FAIL_CELL(err, BNND_MALFORMED, "unreadable_text", NULL, line,
                     "The table is not text, or in any other format that bnnd reads: line %" PRId64
                     " holds a zero byte. "
                     "Save it as CSV without any, or name its character set with encoding=.",
                     line);
}

static bnnd_status detect(span bytes, const char **charset, bnnd_notes *warnings, bnnd_error *err) {
    const bool is_wide = span_has(bytes, '\0');
    const span part = telling_part(bytes, is_wide);
    UErrorCode status = U_ZERO_ERROR;
    UCharsetDetector *detector = ucsdet_open(&status);
    ucsdet_setText(detector, part.at, (int32_t)span_size(part), &status);
    *charset = best_match(detector, is_wide, &status); /* the names are ICU's constants */
    ucsdet_close(detector);

    if (status == U_MEMORY_ALLOCATION_ERROR)
        return FAIL_MEMORY(err);
    if (!*charset)
        return refuse_zero_byte(bytes, err);
    if (!is_wide)
        bnnd_notes_add(warnings, "charset_guessed",
                       "The table is not UTF-8, and was read as %s. If its words look wrong, name "
                       "its character set with encoding=, such as windows-1251 or shift_jis.",
                       *charset);
    return BNND_OK;
}

/* Converts to `*to`, which has room for three times the bytes. Stops at any that are invalid. */
static UErrorCode convert_bytes(span bytes, const char *charset, char **to) {
    UErrorCode status = U_ZERO_ERROR;
    UConverter *source = ucnv_open(ucnv_getAlias(charset, 0, &status), &status);
    UConverter *target = ucnv_open("UTF-8", &status);
    ucnv_setToUCallBack(source, UCNV_TO_U_CALLBACK_STOP, NULL, NULL, NULL, &status);

    UChar pivot[1024], *pivot_read = pivot, *pivot_written = pivot;
    const char *const room_end = *to + 3 * span_size(bytes);
    while (U_SUCCESS(status) && bytes.at < bytes.end) { /* ICU's sizes have 32 bits */
        const char *end = bytes.at + MIN(span_size(bytes), CONVERTED_BYTES);
        ucnv_convertEx(target, source, to, *to + MIN(room_end - *to, 4 * CONVERTED_BYTES),
                       &bytes.at, end, pivot, &pivot_read, &pivot_written, pivot + COUNT_OF(pivot),
                       false, end == bytes.end, &status);
    }
    ucnv_close(source);
    ucnv_close(target);
    return status;
}

static bnnd_status convert(span *text, const char *charset, char **copy, bnnd_error *err) {
    char *to = *copy = malloc(3 * span_size(*text) + 1);
    const UErrorCode status = to ? convert_bytes(*text, charset, &to) : U_MEMORY_ALLOCATION_ERROR;
    if (status == U_MEMORY_ALLOCATION_ERROR)
        return FAIL_MEMORY(err);
    *text = (span){*copy, to};
    if (U_SUCCESS(status))
        return BNND_OK;

    const int64_t line = line_at(text->at, text->end);
    return FAIL_CELL(err, BNND_MALFORMED, "unreadable_text", NULL, line,
                     "Line %" PRId64 " cannot be read as %.80s. Correct it, or name the table's "
                     "character set with encoding=.",
                     line, charset);
}

bnnd_status charset_decode(span bytes, const char *charset, span *text, char **copy,
                           bnnd_notes *warnings, bnnd_error *err) {
    *text = bytes;
    *copy = NULL;
    UErrorCode status = U_ZERO_ERROR;
    const char *marked =
        ucnv_detectUnicodeSignature(bytes.at, (int32_t)MIN(span_size(bytes), 4), NULL, &status);
    const bool is_utf8 = !span_has(bytes, '\0') && text_is_utf8(bytes.at, bytes.end);

    if (!charset && !is_utf8)
        charset = marked;
    if (!charset && !is_utf8)
        TRY(detect(bytes, &charset, warnings, err));
    if (charset)
        TRY(convert(text, charset, copy, err));

    while (span_take(text, "\uFEFF"))
        continue;
    span_take_last(text, "\x1A"); /* the end-of-file mark of DOS */
    return charset && span_has(*text, '\0') ? refuse_zero_byte(*text, err) : BNND_OK;
}
