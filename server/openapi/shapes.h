/* The shapes of the JSON that the daemon sends and takes, in a short notation for JSON Schema:
 *
 *     string, integer, number, boolean, time, object, any, 'word'
 *     Name            a named_shape
 *     T?   T[]   T{}  T or null; a list of T; an object of T by name. So number?[] may hold nulls.
 *     T | U           either
 */
#ifndef BNND_SERVER_OPENAPI_SHAPES_H
#define BNND_SERVER_OPENAPI_SHAPES_H

#include "server/json/fields.h"

typedef struct {
    const char *name; /* NULL to include all the members of the named shape `shape` */
    const char *shape, *help;
    bool optional; /* it may be absent */
} shape_member;

/* A shape that others can refer to by name. Set exactly one of `members`, `same_as` and `word`. */
typedef struct {
    const char *name, *help;
    const shape_member *members;    /* ends with a zeroed one */
    bool has_more;                  /* members than those */
    const char *same_as;            /* a shape for which this name is an alias */
    const char *(*word)(int index); /* lists the strings of an enumeration, and then NULL */
} named_shape;

/* clang-format off */
#define MEMBERS(...) .members = (const shape_member[]){__VA_ARGS__, {0}}
#define HAS(name, shape, help) {name, shape, help, false}
#define MAY_HAVE(name, shape, help) {name, shape, help, true}
#define ALL_OF(shape) {NULL, shape, NULL, false}
/* clang-format on */

/* Each ends with a zeroed one. */
extern const named_shape reply_shapes[], decision_shapes[], inference_shapes[];

/* Those tables, and then NULL. */
extern const named_shape *const shape_tables[];

/* Each returns a new JSON Schema, or NULL if memory ran out. */
json_t *schema_of_shape(const char *shape);
json_t *schema_of_named(const named_shape *named);
json_t *schema_of_field(const field_spec *field, bool in_query);
json_t *schema_of_fields(const field_table *table);

#endif
