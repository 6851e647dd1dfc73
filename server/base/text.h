/* A growable byte buffer, for replies that are written directly: long arrays, CSV and events.
 *
 * A zeroed buffer is empty. When memory runs out it stops growing and sets `failed`, so that a
 * writer needs only one text_check, at the end. Its bytes are always followed by a NUL. */
#ifndef BNND_SERVER_BASE_TEXT_H
#define BNND_SERVER_BASE_TEXT_H

#include "bnnd/error.h"

#include <jansson.h>
#include <stdbool.h>

typedef struct text_buffer {
    char *bytes;
    size_t size, capacity;
    bool failed;
    /* Optional: called before the buffer grows. It may take bytes from the front, but must leave
     * the last, which writers look at. */
    void (*drain)(struct text_buffer *text);
    void *sink; /* for `drain` */
} text_buffer;

void text_bytes(text_buffer *text, const void *bytes, size_t size);
void text_add(text_buffer *text, const char *string);
__attribute__((format(printf, 2, 3))) void text_printf(text_buffer *text, const char *format, ...);

/* A short decimal that reads back as the same number; "null" where it is not finite.
 * text_float is several times faster than printf. */
void text_double(text_buffer *text, double value);
void text_float(text_buffer *text, float value);

/* A JSON string, quotes included. Bytes that are not UTF-8 become U+FFFD. */
void text_quoted(text_buffer *text, const char *string);
/* Compact JSON. A NULL value counts as a failed allocation. */
void text_json(text_buffer *text, const json_t *value);

bool text_is_utf8(const char *at, const char *end);
/* Whether the string is valid UTF-8 without control characters or line separators. */
bool text_is_printable(const char *string);

/* Appends a file, which may be a pipe. It stops once there are more than `most` bytes. */
bnnd_status text_read_file(text_buffer *text, const char *path, size_t most, bnnd_error *err);

bnnd_status text_check(const text_buffer *text, bnnd_error *err);
void text_free(text_buffer *text);

#endif
