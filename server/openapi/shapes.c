/* Turns shapes and field tables into JSON Schema (2020-12, as OpenAPI 3.1 uses). Each JSON helper
 * returns NULL if it is given NULL or memory runs out, so only the result needs checking. */
#include "server/openapi/shapes.h"

#include "server/json/json.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

static json_t *of_type(const char *type) {
    return json_pack("{ss}", "type", type);
}

static json_t *list_of(json_t *item) {
    return json_pack("{ss so}", "type", "array", "items", item);
}

/* A schema that allows any of `choices`, a list that it takes ownership of. An empty list allows
 * every value. */
static json_t *any_of(json_t *choices) {
    if (!choices || json_array_size(choices) > 1)
        return json_pack("{so}", "anyOf", choices);

    json_t *only =
        json_array_size(choices) ? json_incref(json_array_get(choices, 0)) : json_object();
    json_decref(choices);
    return only;
}

static json_t *or_null(json_t *schema) {
    json_t *type = json_object_get(schema, "type");
    if (!json_is_string(type) || json_object_get(schema, "enum"))
        return any_of(json_pack("[oo]", schema, of_type("null")));
    return json_with_member(schema, "type", json_pack("[Os]", type, "null"));
}

static json_t *described(json_t *schema, const char *help) {
    return help ? json_with_member(schema, "description", json_string(help)) : schema;
}

/* ---- Shapes ---- */

/* The schema of one word of the notation, without its suffixes ?, [] and {}. */
static json_t *schema_of_word(const char *word, int length) {
    if (*word == '\'')
        return json_pack("{ss#}", "const", word + 1, length - 2);
    if (isupper((unsigned char)*word))
        return json_pack("{ss+#}", "$ref", "#/components/schemas/", word, length);
    if (strncmp(word, "any", 3) == 0)
        return json_object();
    if (strncmp(word, "time", 4) == 0)
        return json_pack("{ss ss}", "type", "string", "format", "date-time");
    return json_pack("{ss#}", "type", word, length);
}

json_t *schema_of_shape(const char *shape) {
    json_t *choices = json_array();
    for (const char *at = shape; *at; at += strspn(at, " |")) {
        const size_t length = strcspn(at, "?[{ ");
        json_t *schema = schema_of_word(at, (int)length);
        for (at += length; *at && *at != ' '; at++) {
            if (*at == '?')
                schema = or_null(schema);
            if (*at == '[')
                schema = list_of(schema);
            if (*at == '{')
                schema = json_pack("{ss so}", "type", "object", "additionalProperties", schema);
        }
        choices = json_with(choices, schema);
    }
    return any_of(choices);
}

const named_shape *const shape_tables[] = {reply_shapes, decision_shapes, inference_shapes, NULL};

static const shape_member *members_of(const char *name) {
    for (int t = 0; shape_tables[t]; t++)
        for (const named_shape *named = shape_tables[t]; named->name; named++)
            if (strcmp(named->name, name) == 0)
                return named->members;
    return NULL;
}

static void add_members(const shape_member *members, json_t **properties, json_t **required) {
    for (const shape_member *member = members; member && member->shape; member++) {
        if (!member->name) {
            add_members(members_of(member->shape), properties, required);
            continue;
        }
        *properties = json_with_member(*properties, member->name,
                                       described(schema_of_shape(member->shape), member->help));
        if (!member->optional)
            *required = json_with(*required, json_string(member->name));
    }
}

static json_t *object_of(json_t *properties, json_t *required) {
    return json_pack("{ss so so}", "type", "object", "properties", properties, "required",
                     required);
}

static json_t *one_of_words(json_t *words) {
    return json_pack("{ss so}", "type", "string", "enum", words);
}

static json_t *undescribed(const named_shape *named) {
    if (named->same_as)
        return schema_of_shape(named->same_as);

    json_t *names = json_array();
    if (named->word) {
        for (int i = 0; named->word(i); i++)
            names = json_with(names, json_string(named->word(i)));
        return one_of_words(names);
    }

    json_t *properties = json_object();
    add_members(named->members, &properties, &names);
    json_t *object = object_of(properties, names);
    return named->has_more ? json_with_member(object, "additionalProperties", json_true()) : object;
}

json_t *schema_of_named(const named_shape *named) {
    return described(undescribed(named), named->help);
}

/* ---- Fields ---- */

static json_t *bound_of(double value) {
    return value == floor(value) ? json_integer((json_int_t)value) : json_real(value);
}

static json_t *ranged(const char *type, const field_spec *field) {
    json_t *schema = of_type(type);
    if (!field_has_range(field))
        return schema;

    schema = json_with_member(schema, field->above_min ? "exclusiveMinimum" : "minimum",
                              bound_of(field->min));

    if (!isfinite(field->max))
        return schema;
    return json_with_member(schema, field->below_max ? "exclusiveMaximum" : "maximum",
                            bound_of(field->max));
}

static json_t *schema_of_choices(const field_spec *field) {
    json_t *words = json_array();
    for (int i = 0; i < field->choice_count; i++)
        if (field->choices[i])
            words = json_with(words, json_string(field->choices[i]));
    return one_of_words(words);
}

/* A field with a parser of its own accepts each of the forms that its field_spec describes. */
static json_t *schema_of_custom(const field_spec *field) {
    json_t *forms = json_array();
    if (field->shape)
        forms = json_with(forms, schema_of_shape(field->shape));
    if (field->choices)
        forms = json_with(forms, schema_of_choices(field));
    if (field_has_range(field))
        forms = json_with(forms, ranged("number", field));
    if (field->members)
        forms = json_with(forms, schema_of_fields(field->members));
    return any_of(forms);
}

/* In a JSON body, a single item is accepted in place of a list of one. */
static json_t *list_or_one(json_t *item, bool in_query) {
    if (in_query)
        return list_of(item);
    json_t *list = list_of(json_incref(item));
    return any_of(json_pack("[oo]", item, list));
}

json_t *schema_of_field(const field_spec *field, bool in_query) {
    switch (field->type) {
    case FIELD_BOOL:
        return of_type("boolean");
    case FIELD_INT:
    case FIELD_INT64:
        return ranged("integer", field);
    case FIELD_NUMBER:
        return ranged("number", field);
    case FIELD_TEXT:
        return of_type("string");
    case FIELD_STRING:
        return json_pack("{ss si}", "type", "string", "minLength", 1);
    case FIELD_NAME:
        return json_pack("{ss si si}", "type", "string", "minLength", 1, "maxLength",
                         BNND_MAX_NAME_BYTES);
    case FIELD_CHOICE:
        return schema_of_choices(field);
    case FIELD_STRINGS:
        return list_or_one(of_type("string"), in_query);
    case FIELD_NUMBERS:
        return list_or_one(ranged("number", field), in_query);
    default:
        return schema_of_custom(field);
    }
}

json_t *schema_of_fields(const field_table *table) {
    json_t *properties = json_object(), *required = json_array();
    const field_spec *field;
    for (int i = 0; (field = field_at(table, i)); i++) {
        json_t *schema = schema_of_field(field, false);
        if (field->required)
            required = json_with(required, json_string(field->name));
        properties =
            json_with_member(properties, field->name,
                             described(field->required ? schema : or_null(schema), field->help));
    }

    return json_with_member(object_of(properties, required), "additionalProperties", json_false());
}
