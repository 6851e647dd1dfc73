/* Runs a converter as a child process, from a file on its standard input to a spool. A damaged file
 * can then crash only the converter. */
#ifndef BNND_SERVER_TABLES_CHILD_H
#define BNND_SERVER_TABLES_CHILD_H

#include "server/tables/spool.h"

/* The memory that a converter draws on the request's budget while it runs. */
int64_t converter_bytes(void);

/* Adds the program's output to `spool`. `arguments` ends with NULL. If the program is not on the
 * PATH, this is BNND_NOT_FOUND. If it fails, it is BNND_MALFORMED, and the message is only the
 * first line of its standard error. */
bnnd_status run_converter(const char *program, const char *const *arguments, span input,
                          spool_file *spool, bnnd_error *err);

#endif
