/* Scans a 2-D array in NumPy's .npy format: a magic string, a Python dictionary that describes the
 * array, and then its elements. */
#include "server/tables/scan.h"

#include "bnnd/util.h"
#include "server/base/half.h"

static const char MAGIC[] = "\x93NUMPY";

enum { MOST_DIMENSIONS = 8 };

typedef struct {
    char kind; /* 'f', 'i', 'u' or 'b' */
    int size;
    bool big_endian, by_columns;
    int rank;
    int64_t shape[MOST_DIMENSIONS];
    int64_t columns; /* the size of an item: all dimensions but the first */
    const unsigned char *elements;
} npy_array;

bool is_npy(span bytes) {
    return span_starts(bytes, MAGIC);
}

static uint64_t read_bits(const unsigned char *at, int size, bool big_endian) {
    uint64_t bits = 0;
    for (int i = 0; i < size; i++)
        bits = bits << 8 | at[big_endian ? i : size - 1 - i];
    return bits;
}

/* What follows `'key':` in the header; empty if it is not there. */
static span find_entry(span header, const char *key) {
    const char *found = memmem(header.at, span_size(header), key, strlen(key));
    const char *colon = found ? memchr(found, ':', header.end - found) : NULL;
    return span_trim((span){colon ? colon + 1 : header.end, header.end});
}

static bool read_shape(span text, npy_array *array) {
    if (!span_take(&text, "("))
        return false;
    for (array->rank = 0;; array->rank++) {
        text = span_trim(text);
        if (span_starts(text, ")"))
            return true;
        if (text.at == text.end || !is_digit(*text.at))
            return false;
        int64_t size = 0;
        for (; text.at < text.end && is_digit(*text.at); text.at++)
            size = MIN(10 * size + (*text.at - '0'), INT32_MAX);
        if (array->rank < MOST_DIMENSIONS)
            array->shape[array->rank] = size;
        array->columns = array->rank ? MIN(array->columns * size, INT32_MAX) : 1;
        span_take(&text, "L");
        span_take(&text, ",");
    }
}

/* Parses a quoted NumPy type such as '<f8'. Returns false unless it is a supported number or
 * boolean. */
static bool read_type(span text, npy_array *array) {
    if (span_size(text) < 5 || text.at[4] != text.at[0])
        return false;
    array->big_endian = text.at[1] == '>';
    array->kind = text.at[2];
    array->size = text.at[3] - '0';
    if (array->size != 1 && array->size != 2 && array->size != 4 && array->size != 8)
        return false;
    return array->kind == 'i' || array->kind == 'u' || array->kind == 'b' ||
           (array->kind == 'f' && array->size > 1);
}

static bnnd_status damaged(const char *fault, bnnd_error *err) {
    return FAIL(err, BNND_MALFORMED, "malformed_npy",
                "The .npy file %s. Write it with numpy.save, and send it with curl --data-binary.",
                fault);
}

static bnnd_status read_header(span bytes, spool_limits limits, npy_array *array, bnnd_error *err) {
    if (span_size(bytes) < 12)
        return damaged("ends inside its header", err);
    const int length_size = bytes.at[6] == 1 ? 2 : 4;
    const uint64_t length = read_bits((const unsigned char *)bytes.at + 8, length_size, false);
    bytes.at += 8 + length_size;
    if (length > span_size(bytes))
        return damaged("ends inside its header", err);

    const span header = {bytes.at, bytes.at + length};
    if (!read_shape(find_entry(header, "shape"), array))
        return damaged("has no shape in its header", err);
    if (!read_type(find_entry(header, "descr"), array))
        return FAIL(err, BNND_INVALID, "unsupported_format",
                    "The .npy file must hold plain numbers, not strings, objects or records. Save "
                    "array.astype(float), or send CSV.");

    if (array->rank < 2 || array->rank > MOST_DIMENSIONS)
        return FAIL(
            err, BNND_INVALID, "unsupported_format",
            "The .npy file has %d dimension%s, but a table has 2. Reshape it to (rows, columns).",
            array->rank, array->rank == 1 ? "" : "s");

    TRY(check_table_size(limits, array->shape[0], (int)array->columns, err));
    array->by_columns = span_starts(find_entry(header, "fortran_order"), "True");
    array->elements = (const unsigned char *)header.end;

    const size_t size = span_size(bytes) - length;
    if (size % array->size != 0 ||
        size / array->size != (uint64_t)(array->shape[0] * array->columns))
        return damaged("does not have the size that its shape gives", err);
    return BNND_OK;
}

static double read_element(const npy_array *array, int64_t index) {
    const uint64_t bits =
        read_bits(array->elements + index * array->size, array->size, array->big_endian);
    const uint64_t sign = UINT64_C(1) << (8 * array->size - 1);
    if (array->kind == 'i')
        return (double)(int64_t)((bits ^ sign) - sign);
    if (array->kind != 'f')
        return (double)bits;
    if (array->size == 2)
        return half_value(bits);

    const union {
        uint32_t bits;
        float value;
    } narrow = {(uint32_t)bits};
    const union {
        uint64_t bits;
        double value;
    } wide = {bits};
    return array->size == 4 ? narrow.value : wide.value;
}

/* Where an item's element lies in Fortran's order, given where it lies in C's. */
static int64_t fortran_index(const npy_array *array, int64_t index) {
    int64_t place = 0;
    for (int d = array->rank - 1; d > 0; index /= array->shape[d--])
        place = place * array->shape[d] + index % array->shape[d];
    return place;
}

bnnd_status scan_npy(const scan_source *source, raw_table *raw, bnnd_error *err) {
    npy_array array = {0};
    TRY(read_header(source->file, raw->settings->limits, &array, err));
    const int64_t rows = array.shape[0], columns = array.columns;
    raw->lines_are_row_numbers = true;
    if (!raw->rescanning)
        TRY(raw_table_add_nameless(raw, (int)columns, err));

    for (int64_t row = 0; row < rows && columns > 0; row++) {
        TRY(raw_table_ensure_row(raw, row, row + 1, err));
        for (int c = 0; c < columns; c++) {
            const double value =
                read_element(&array, array.by_columns ? fortran_index(&array, c) * rows + row
                                                      : row * columns + c);
            TRY(array.kind == 'b'
                    ? raw_table_put_boolean(raw, &raw->columns[c], row, value != 0, err)
                    : raw_table_put_number(raw, &raw->columns[c], row, value, err));
        }
    }
    return BNND_OK;
}
