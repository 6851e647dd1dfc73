/* Decodes the bytes of a file to UTF-8 text, with ICU. */
#ifndef BNND_SERVER_TABLES_CHARSET_H
#define BNND_SERVER_TABLES_CHARSET_H

#include "bnnd/error.h"
#include "bnnd/notes.h"
#include "server/tables/span.h"

bool charset_is_known(const char *name);

/* Sets `text` to valid UTF-8 with no byte-order mark and no NUL. It points into `bytes`, or else
 * into `*copy`, which the caller frees. `charset` is a known name, or NULL to detect it. */
bnnd_status charset_decode(span bytes, const char *charset, span *text, char **copy,
                           bnnd_notes *warnings, bnnd_error *err);

#endif
