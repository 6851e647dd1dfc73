/* Writes numbers, strings and JSON into a growing buffer.
 *
 * JSON is written here and not by Jansson, whose one precision for a whole document either loses
 * bits or turns 0.1 into 0.10000000000000001. */
#include "server/base/text.h"

#include "bnnd/util.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* Makes room for `more` bytes and a NUL. */
static bool reserve(text_buffer *text, size_t more) {
    if (text->failed)
        return false;
    if (text->drain && text->capacity - text->size <= more)
        text->drain(text);
    if (text->capacity - text->size > more)
        return true;

    const size_t capacity = MAX(2 * text->capacity, text->size + more + 256);
    char *bytes = realloc(text->bytes, capacity);
    text->failed = !bytes;
    if (!bytes)
        return false;

    text->bytes = bytes;
    text->capacity = capacity;
    return true;
}

void text_bytes(text_buffer *text, const void *bytes, size_t size) {
    if (!reserve(text, size))
        return;
    if (size)
        memcpy(text->bytes + text->size, bytes, size);
    text->size += size;
    text->bytes[text->size] = '\0';
}

void text_add(text_buffer *text, const char *string) {
    text_bytes(text, string, strlen(string));
}

void text_printf(text_buffer *text, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (length < 0 || !reserve(text, (size_t)length))
        return;

    va_start(args, format);
    vsnprintf(text->bytes + text->size, (size_t)length + 1, format, args);
    va_end(args);
    text->size += (size_t)length;
}

bnnd_status text_read_file(text_buffer *text, const char *path, size_t most, bnnd_error *err) {
    FILE *file = fopen(path, "rbe");
    char block[1 << 16];
    for (size_t size; file && !text->failed && text->size <= most &&
                      (size = fread(block, 1, sizeof block, file)) > 0;)
        text_bytes(text, block, size);

    const bnnd_status status = !file || ferror(file)
                                   ? FAIL(err, BNND_NOT_FOUND, "unreadable_file",
                                          "Cannot read %s: %s.", path, strerror(errno))
                                   : text_check(text, err);
    if (file)
        fclose(file);
    return status;
}

bnnd_status text_check(const text_buffer *text, bnnd_error *err) {
    return text->failed ? FAIL_MEMORY(err) : BNND_OK;
}

void text_free(text_buffer *text) {
    free(text->bytes);
    *text = (text_buffer){0};
}

/* ---- Numbers ---- */

/* Each is exact in a double, so dividing a whole number by one of them gives the same double that
 * strtod would give for that decimal. */
static const double powers_of_ten[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,
                                       1e7,  1e8,  1e9,  1e10, 1e11, 1e12, 1e13,
                                       1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20};

/* The significant digits to try for a type, and whether it is float. */
typedef struct {
    int min_digits, max_digits;
    bool is_float;
} precision;

static bool round_trips(double candidate, double value, precision type) {
    return type.is_float ? (float)candidate == (float)value : candidate == value;
}

/* Writes digits / 10^decimals. There is always a decimal point, so that a program which reads a
 * column of these takes them all as floating-point. */
static void write_fixed(text_buffer *text, bool negative, uint64_t digits, int decimals) {
    for (; decimals > 0 && digits % 10 == 0; decimals--)
        digits /= 10;

    /* The characters are written from the last to the first. */
    char buffer[48];
    char *const end = buffer + sizeof buffer, *at = end;
    if (decimals == 0)
        *--at = '0';
    for (; decimals > 0; decimals--, digits /= 10)
        *--at = (char)('0' + digits % 10);

    *--at = '.';
    do
        *--at = (char)('0' + digits % 10);
    while (digits /= 10);
    if (negative)
        *--at = '-';
    text_bytes(text, at, (size_t)(end - at));
}

/* The fast path, for magnitudes from 1e-5 to 1e15 that need at most 15 significant digits. For any
 * other value it writes nothing and returns false. */
static bool write_without_printf(text_buffer *text, double value, precision type) {
    const double size = fabs(value);
    if (size != 0 && (size < 1e-5 || size >= 1e15))
        return false;

    int whole_digits = -4;
    while (size * 1e4 >= powers_of_ten[whole_digits + 4])
        whole_digits++;

    for (int digits = type.min_digits; digits <= MIN(type.max_digits, 15); digits++) {
        const int decimals = MAX(digits - whole_digits, 0);
        const uint64_t scaled = (uint64_t)llrint(size * powers_of_ten[decimals]);
        if (!round_trips((double)scaled / powers_of_ten[decimals], size, type))
            continue;
        write_fixed(text, signbit(value), scaled, decimals);
        return true;
    }

    return false;
}

static void write_number(text_buffer *text, double value, precision type) {
    if (!isfinite(value)) {
        text_add(text, "null");
        return;
    }
    if (write_without_printf(text, value, type))
        return;

    char buffer[40];
    for (int digits = type.min_digits; digits <= type.max_digits; digits++) {
        snprintf(buffer, sizeof buffer, "%.*g", digits, value);
        if (digits == type.max_digits || round_trips(strtod(buffer, NULL), value, type))
            break;
    }

    text_add(text, buffer);
    if (!strpbrk(buffer, ".e"))
        text_add(text, ".0");
}

void text_double(text_buffer *text, double value) {
    write_number(text, value, (precision){.min_digits = 15, .max_digits = 17});
}

void text_float(text_buffer *text, float value) {
    write_number(text, value, (precision){.min_digits = 6, .max_digits = 9, .is_float = true});
}

/* ---- Strings ---- */

/* Reads the character at `*at` and moves past it. A byte that is not UTF-8 gives -1. */
static int32_t next_code_point(const char **at, const char *end) {
    int32_t code;
    const ssize_t size = utf8proc_iterate((const uint8_t *)*at, end - *at, &code);
    *at += MAX(size, 1);
    return size < 0 ? -1 : code;
}

/* Whether it is a control character, a line separator, or the -1 of an invalid byte. */
static bool is_control(int32_t code) {
    return code < ' ' || (code >= 0x7F && code < 0xA0) || code == 0x2028 || code == 0x2029;
}

bool text_is_utf8(const char *at, const char *end) {
    while (at < end) {
        uint64_t eight = 0x80; /* ASCII is passed over eight bytes at a time */
        if (end - at >= 8)
            memcpy(&eight, at, 8);
        if (!(eight & 0x8080808080808080))
            at += 8;
        else if ((signed char)*at >= 0)
            at++;
        else if (next_code_point(&at, end) < 0)
            return false;
    }
    return true;
}

bool text_is_printable(const char *string) {
    for (const char *end = strchr(string, '\0'); string < end;)
        if (is_control(next_code_point(&string, end)))
            return false;
    return true;
}

void text_quoted(text_buffer *text, const char *string) {
    const char *unwritten = string;
    text_add(text, "\"");

    for (const char *at = string, *end = strchr(string, '\0'); at < end;) {
        const char *const start = at;
        const int32_t code = next_code_point(&at, end);
        if (!is_control(code) && code != '"' && code != '\\')
            continue;
        text_bytes(text, unwritten, (size_t)(start - unwritten));
        if (code == '"' || code == '\\' || code == '\n')
            text_printf(text, "\\%c", code == '\n' ? 'n' : code);
        else
            text_printf(text, "\\u%04x", code < 0 ? 0xFFFD : code);
        unwritten = at;
    }

    text_add(text, unwritten);
    text_add(text, "\"");
}

/* ---- JSON ---- */

static void write_object(text_buffer *text, json_t *object) {
    const char *key, *separator = "";
    json_t *member;
    text_add(text, "{");

    json_object_foreach (object, key, member) {
        text_add(text, separator);
        text_quoted(text, key);
        text_add(text, ":");
        text_json(text, member);
        separator = ",";
    }
    text_add(text, "}");
}

static void write_array(text_buffer *text, const json_t *array) {
    text_add(text, "[");
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (i > 0)
            text_add(text, ",");
        text_json(text, json_array_get(array, i));
    }
    text_add(text, "]");
}

void text_json(text_buffer *text, const json_t *value) {
    if (!value) {
        text->failed = true;
        return;
    }

    switch (json_typeof(value)) {
    case JSON_OBJECT:
        write_object(text, (json_t *)value);
        break;
    case JSON_ARRAY:
        write_array(text, value);
        break;
    case JSON_STRING:
        text_quoted(text, json_string_value(value));
        break;
    case JSON_INTEGER:
        text_printf(text, "%lld", json_integer_value(value));
        break;
    case JSON_REAL:
        text_double(text, json_real_value(value));
        break;
    default:
        text_add(text, json_is_null(value) ? "null" : json_is_true(value) ? "true" : "false");
        break;
    }
}
