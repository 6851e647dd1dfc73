/* A document's own objects, such as a fit's `validation`, lose their largest members and keep the
 * rest. Anything deeper is removed whole or not at all, so that what is shown is never half a list.
 */
#include "server/api/abridge.h"

#include "server/json/json.h"

enum {
    MAX_FIELDS = 24, /* an object with more is keyed by users' names, and counts as a list */
    OMITTED_BYTES = 1024,
};

static size_t size_of(const json_t *value) {
    return json_dumpb(value, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY);
}

static const char *largest_member(json_t *object) {
    const char *key, *largest = NULL;
    size_t most = 0;
    json_t *value;
    json_object_foreach (object, key, value) {
        const size_t size = size_of(value);
        if (size > most) {
            most = size;
            largest = key;
        }
    }
    return largest;
}

static bnnd_status omit_largest(json_t *document, json_t *omitted, bnnd_error *err) {
    const char *key = largest_member(document);
    if (!key)
        return FAIL_MEMORY(err);
    json_t *member = json_object_get(document, key);
    const char *inner = json_object_size(member) <= MAX_FIELDS ? largest_member(member) : NULL;

    TRY(json_push(omitted, inner ? json_sprintf("%s.%s", key, inner) : json_string(key), err));
    json_object_del(inner ? member : document, inner ? inner : key);
    return BNND_OK;
}

bnnd_status abridge(json_t *document, bnnd_error *err) {
    if (size_of(document) <= MAX_ITEM_BYTES)
        return BNND_OK;

    json_t *omitted = json_array();
    bnnd_status status = BNND_OK;
    while (status == BNND_OK && size_of(document) > MAX_ITEM_BYTES - OMITTED_BYTES)
        status = omit_largest(document, omitted, err);

    if (status == BNND_OK)
        return json_put(document, "omitted", omitted, err);
    json_decref(omitted);
    return status;
}
