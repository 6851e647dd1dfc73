/* The tensors of the Open Inference Protocol, with their data in JSON or, by its binary extension,
 * in bytes that follow the JSON. */
#ifndef BNND_SERVER_HTTP_TENSORS_H
#define BNND_SERVER_HTTP_TENSORS_H

#include "server/json/fields.h"

extern const char *const tensor_type_names[];
typedef enum {
    TENSOR_BOOL,
    TENSOR_UINT8,
    TENSOR_UINT16,
    TENSOR_UINT32,
    TENSOR_UINT64,
    TENSOR_INT8,
    TENSOR_INT16,
    TENSOR_INT32,
    TENSOR_INT64,
    TENSOR_FP16,
    TENSOR_FP32,
    TENSOR_FP64,
    TENSOR_BYTES,
    TENSOR_TYPES
} tensor_type;

typedef struct {
    const char *bytes;
    size_t size;
} tensor_bytes;

/* json_parse, but NaN is taken for null, since Python's clients write a missing value so. */
bnnd_status tensors_parse_json(tensor_bytes json, json_t **out, bnnd_error *err);

/* Converts the request's `inputs` to a JSON table for table_read. Each tensor becomes the column of
 * the same name, except that a single tensor of shape [rows, features] holds all the encoding's
 * features in order. `binary` is the part of the body that follows the JSON. */
bnnd_status tensors_to_table(json_t *inputs, tensor_bytes binary, const bnnd_encoding *encoding,
                             memory_arena *arena, text_buffer *table, bnnd_error *err);

typedef struct {
    const char *name;
    tensor_type type; /* BOOL, FP64 or BYTES */
    int rank;
    int64_t shape[2];
    const double *values;
    const bnnd_levels *classes; /* if not NULL, `values` are indices into these classes */
    const bnnd_levels *columns; /* of a matrix: the class of each */
    bool lists_classes;         /* it has an element for each class, and none for a row */
    bool is_written;
} output_tensor;

/* Appends the tensor's object to `json`. Its data go to `binary`, or into the object if `binary` is
 * NULL. */
void tensor_write(const output_tensor *tensor, text_buffer *json, text_buffer *binary);

#endif
