/* Converts encodings, levels and columns to and from JSON. An encoding is the recipe that turns a
 * table's columns into a network's inputs and targets. Each function that returns JSON gives a new
 * reference, or NULL if memory ran out. */
#ifndef BNND_SERVER_JSON_ENCODING_JSON_H
#define BNND_SERVER_JSON_ENCODING_JSON_H

#include "bnnd/encoding.h"
#include "bnnd/words.h"

#include <jansson.h>

/* The whole encoding, for storing. encoding_from_json reads it back exactly. */
json_t *encoding_to_json(const bnnd_encoding *encoding);

/* Checks everything that encoding a table relies on, and fails with BNND_DAMAGED otherwise. */
bnnd_status encoding_from_json(const json_t *json, bnnd_encoding *out, bnnd_error *err);

/* The part of an encoding that users see: `inputs` and `targets`, each with `name`, `center` and
 * `scale`; `features`, each with its range or its levels in the training rows; and `identifiers`.
 */
json_t *encoding_public_json(const bnnd_encoding *encoding);

/* One level of a category, as a string, a number or a boolean, whichever it was in the table. */
json_t *level_json(const bnnd_levels *levels, int index);

/* The type and the name of a level that is given as JSON. A number's name is written into `buffer`.
 * The name is NULL unless the value is a number, a boolean or a string. */
bnnd_level_type level_type_of(const json_t *level);
const char *level_name_of(const json_t *level, char buffer[BNND_NUMBER_CHARS]);

/* A list of names, and that of the features' names. */
json_t *names_json(bnnd_names names);
json_t *feature_names_json(const bnnd_encoding *encoding);

/* A dataset's `columns`: `name`, `type`, `missing`, and a category's `levels`. */
json_t *table_columns_json(const bnnd_table *table);

/* The names under which the kinds are stored, indexed by enum value. */
extern const char *const input_kind_names[BNND_INPUT_KINDS];
extern const char *const target_kind_names[BNND_TARGET_KINDS];

#endif
