/* Keeps the items of a list small. */
#ifndef BNND_SERVER_API_ABRIDGE_H
#define BNND_SERVER_API_ABRIDGE_H

#include "bnnd/error.h"

#include <jansson.h>

enum { MAX_ITEM_BYTES = 16384 };

/* Removes a document's largest members until its JSON is within MAX_ITEM_BYTES, and lists their
 * paths under `omitted`. A document that is small enough stays as it is. */
bnnd_status abridge(json_t *document, bnnd_error *err);

#endif
