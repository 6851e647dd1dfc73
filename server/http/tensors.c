/* Binary data are little-endian, and the host is assumed to be so too. Each element of type BYTES
 * is preceded by its length as a 32-bit integer. */
#include "server/http/tensors.h"

#include "server/base/half.h"
#include "server/json/json.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

const char *const tensor_type_names[TENSOR_TYPES] = {"BOOL", "UINT8", "UINT16", "UINT32", "UINT64",
                                                     "INT8", "INT16", "INT32",  "INT64",  "FP16",
                                                     "FP32", "FP64",  "BYTES"};
static const size_t type_bytes[TENSOR_TYPES] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 4};

/* ---- Inputs ---- */

static const char NOT_A_NUMBER[] = {'N', 'a', 'N'};

/* Copies JSON with null in place of each NaN that is outside a string. */
static void replace_nans(tensor_bytes json, text_buffer *out) {
    const size_t length = sizeof NOT_A_NUMBER;
    size_t copied = 0;
    bool in_string = false;
    for (size_t i = 0; i + length <= json.size; i++) {
        if (in_string && json.bytes[i] == '\\') {
            i++;
        } else if (json.bytes[i] == '"') {
            in_string = !in_string;
        } else if (!in_string && i >= copied && memcmp(json.bytes + i, NOT_A_NUMBER, length) == 0) {
            text_bytes(out, json.bytes + copied, i - copied);
            text_add(out, "null");
            copied = i + length;
        }
    }
    text_bytes(out, json.bytes + copied, json.size - copied);
}

bnnd_status tensors_parse_json(tensor_bytes json, json_t **out, bnnd_error *err) {
    if (!memmem(json.bytes, json.size, NOT_A_NUMBER, sizeof NOT_A_NUMBER))
        return json_parse(json.bytes, json.size, out, err);

    text_buffer strict = {0};
    replace_nans(json, &strict);
    bnnd_status status = text_check(&strict, err);
    if (status == BNND_OK)
        status = json_parse(strict.bytes, strict.size, out, err);
    text_free(&strict);
    return status;
}

typedef struct {
    const char *name;
    number_list shape;
    tensor_type type;
    json_t *data, *parameters;

    /* The elements arrive row by row, so element i is appended to column i % width. */
    text_buffer *columns;
    int width;
    int64_t element_count;
} input_tensor;

#define MEMBER(name) offsetof(input_tensor, name)

static const field_spec input_rows[] = {
    {"name", FIELD_STRING, MEMBER(name), .required = true, .help = "Name a feature."},
    {"shape", FIELD_NUMBERS, MEMBER(shape), .required = true, .max = BNND_MAX_ROWS,
     .help = "Give [rows], or [rows, features]."},
    {"datatype", FIELD_CHOICE, MEMBER(type), .required = true, .choices = tensor_type_names,
     .choice_count = TENSOR_TYPES, .help = "Give FP64 for numbers, or BYTES for words."},
    {"data", FIELD_JSON, MEMBER(data), .help = "The elements, row by row."},
    {"parameters", FIELD_JSON, MEMBER(parameters), .help = "Only binary_data_size is read."},
};
static const field_table input_fields = {input_rows, COUNT_OF(input_rows)};

static text_buffer *next_cell(input_tensor *input) {
    text_buffer *column = &input->columns[input->element_count++ % input->width];
    if (column->size > 0)
        text_add(column, ",");
    return column;
}

/* Appends the elements of a JSON array, which may be nested. Returns false on meeting an object. */
static bool append_json(const json_t *data, input_tensor *input) {
    if (json_is_object(data))
        return false;
    if (!json_is_array(data))
        text_json(next_cell(input), data);
    for (size_t i = 0; i < json_array_size(data); i++)
        if (!append_json(json_array_get(data, i), input))
            return false;
    return true;
}

/* NaN is written as a missing value. Infinity is passed on, so that table_read refuses it. */
static void write_real(text_buffer *cell, double value, bool single) {
    if (isinf(value))
        text_add(cell, "Infinity");
    else if (single)
        text_float(cell, (float)value);
    else
        text_double(cell, value);
}

static void write_number(text_buffer *cell, tensor_type type, uint64_t bits) {
    const union {
        uint64_t bits;
        double fp64;
        float fp32;
    } as = {bits};
    const uint64_t sign = UINT64_C(1) << (8 * type_bytes[type] - 1);

    if (type == TENSOR_BOOL)
        text_add(cell, bits ? "true" : "false");
    else if (type <= TENSOR_UINT64)
        text_printf(cell, "%" PRIu64, bits);
    else if (type <= TENSOR_INT64)
        text_printf(cell, "%" PRId64, (int64_t)((bits ^ sign) - sign));
    else if (type == TENSOR_FP64)
        write_real(cell, as.fp64, false);
    else
        write_real(cell, type == TENSOR_FP32 ? as.fp32 : half_value(bits), true);
}

/* Consumes `size` bytes and returns their start, or returns NULL if fewer are left. */
static const char *take(tensor_bytes *from, uint64_t size) {
    if (size > from->size)
        return NULL;
    from->size -= size;
    from->bytes += size;
    return from->bytes - size;
}

static void write_string(text_buffer *cell, const char *bytes, size_t size) {
    char *string = strndup(bytes, size);
    cell->failed |= !string;
    if (string)
        text_quoted(cell, string);
    free(string);
}

/* Appends the elements of binary data. Returns false if one is cut short or holds a NUL. */
static bool append_binary(tensor_bytes data, input_tensor *input) {
    while (data.size > 0) {
        uint64_t bits = 0;
        const char *at = take(&data, type_bytes[input->type]);
        if (!at)
            return false;
        memcpy(&bits, at, type_bytes[input->type]);

        if (input->type != TENSOR_BYTES)
            write_number(next_cell(input), input->type, bits);
        else if ((at = take(&data, bits)) && !memchr(at, 0, bits))
            write_string(next_cell(input), at, bits);
        else
            return false;
    }
    return true;
}

/* Fills the tensor's columns from its JSON data or its share of `binary`, and checks the count. */
static bnnd_status read_elements(input_tensor *input, tensor_bytes *binary, bnnd_error *err) {
    const json_t *size = json_object_get(input->parameters, "binary_data_size");
    const tensor_bytes own = {binary->bytes, (size_t)json_integer_value(size)};
    if (!take(binary, own.size))
        return FAIL(err, BNND_MALFORMED, "malformed_tensor",
                    "The body ends within the binary_data_size of \"%.200s\". Check that, and the "
                    "header Inference-Header-Content-Length.",
                    input->name);

    if (!(size ? append_binary(own, input)
               : json_is_array(input->data) && append_json(input->data, input)))
        return FAIL_FIELD(err, "inputs", "The data of \"%.200s\" are not a list of %s. Give %s.",
                          input->name, tensor_type_names[input->type],
                          size ? "whole elements, with no NUL in a string"
                               : "`data` a list of numbers, strings or booleans");

    const double wanted = input->shape.items[0] * input->width;
    if ((double)input->element_count == wanted && input->element_count % input->width == 0)
        return BNND_OK;
    return FAIL_FIELD(err, "inputs",
                      "\"%.200s\" has %" PRId64 " elements, and its shape calls for %.15g. Make "
                      "the two agree.",
                      input->name, input->element_count, wanted);
}

static bnnd_status check_shape(const input_tensor *input, bnnd_error *err) {
    const number_list shape = input->shape;
    if (shape.count == 1 ? input->width == 1 : shape.count == 2 && shape.items[1] == input->width)
        return BNND_OK;
    if (input->width == 1)
        return FAIL_FIELD(err, "inputs", "\"%.200s\" is one column: give it the shape [rows].",
                          input->name);
    return FAIL_FIELD(err, "inputs",
                      "The fit has %d features. Send a tensor of shape [rows] for each, under its "
                      "name, or a lone one of shape [rows, %d].",
                      input->width, input->width);
}

/* Appends the tensor's columns to the table, under the names of `features`. If that is NULL, the
 * tensor is one column, under its own name. */
static bnnd_status add_columns(input_tensor *input, const bnnd_feature *features,
                               tensor_bytes *binary, text_buffer *table, bnnd_error *err) {
    TRY(check_shape(input, err));
    if (!(input->columns = calloc(input->width, sizeof *input->columns)))
        return FAIL_MEMORY(err);
    const bnnd_status status = read_elements(input, binary, err);

    for (int i = 0; i < input->width; i++) {
        text_add(table, i ? "," : "");
        text_quoted(table, features ? features[i].name : input->name);
        text_add(table, ":[");
        text_bytes(table, input->columns[i].bytes, input->columns[i].size);
        text_add(table, "]");
        table->failed |= input->columns[i].failed;
        text_free(&input->columns[i]);
    }

    free(input->columns);
    return status;
}

bnnd_status tensors_to_table(json_t *inputs, tensor_bytes binary, const bnnd_encoding *encoding,
                             memory_arena *arena, text_buffer *table, bnnd_error *err) {
    const field_context place = {.path = "inputs", .arena = arena};
    const size_t count = json_array_size(inputs);
    if (count == 0)
        return field_refuse(inputs, &place, "a list of one tensor or more", err);

    const bool lone = count == 1 && encoding->feature_count > 0;
    text_add(table, "{\"columns\":{");
    for (size_t i = 0; i < count; i++) {
        input_tensor input = {.width = lone ? encoding->feature_count : 1};
        if (!json_is_object(json_array_get(inputs, i)))
            return field_refuse(json_array_get(inputs, i), &place, "an object", err);
        TRY(fields_read(&input_fields, json_array_get(inputs, i), &place, &input, err));
        text_add(table, i ? "," : "");
        TRY(add_columns(&input, lone ? encoding->features : NULL, &binary, table, err));
    }
    text_add(table, "}}");

    if (binary.size == 0)
        return text_check(table, err);
    return FAIL(err, BNND_MALFORMED, "malformed_tensor",
                "%zu bytes of the body belong to no tensor. Check each binary_data_size.",
                binary.size);
}

/* ---- Outputs ---- */

static void write_element(const output_tensor *tensor, double value, bool binary,
                          text_buffer *out) {
    const char *word = tensor->classes && isfinite(value) ? tensor->classes->names[(int)value] : "";
    if (tensor->type == TENSOR_BYTES) {
        const uint32_t length = (uint32_t)strlen(word);
        if (binary)
            text_bytes(out, &length, sizeof length);
        (binary ? text_add : text_quoted)(out, word);
    } else if (tensor->type == TENSOR_BOOL) {
        const bool truth = tensor->classes ? strcmp(word, "true") == 0 : value > 0;
        if (binary)
            text_bytes(out, &truth, 1);
        else
            text_add(out, truth ? "true" : "false");
    } else {
        const double number = word[0] ? strtod(word, NULL) : value;
        if (binary)
            text_bytes(out, &number, sizeof number);
        else
            text_double(out, number);
    }
}

void tensor_write(const output_tensor *tensor, text_buffer *json, text_buffer *binary) {
    const int64_t count = tensor->shape[0] * (tensor->rank == 2 ? tensor->shape[1] : 1);
    text_add(json, "{\"name\":");
    text_quoted(json, tensor->name);
    text_printf(json, ",\"datatype\":\"%s\",\"shape\":[%" PRId64, tensor_type_names[tensor->type],
                tensor->shape[0]);
    if (tensor->rank == 2)
        text_printf(json, ",%" PRId64, tensor->shape[1]);

    if (binary) {
        const size_t start = binary->size;
        for (int64_t i = 0; i < count; i++)
            write_element(tensor, tensor->values[i], true, binary);
        text_printf(json, "],\"parameters\":{\"binary_data_size\":%zu}}", binary->size - start);
        return;
    }

    text_add(json, "],\"data\":[");
    for (int64_t i = 0; i < count; i++) {
        text_add(json, i ? "," : "");
        write_element(tensor, tensor->values[i], false, json);
    }
    text_add(json, "]}");
}
