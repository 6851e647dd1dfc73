/* Unpacks compressed files and archives. */
#ifndef BNND_SERVER_TABLES_UNPACK_H
#define BNND_SERVER_TABLES_UNPACK_H

#include "server/tables/spool.h"

/* Whether it is compressed with gzip, zstd, xz or bzip2. */
bool is_compressed(span bytes);

/* Unpacks such a file, or a zlib stream, into `spool`. */
bnnd_status unpack_compressed(span bytes, spool_file *spool, span *out, bnnd_error *err);

/* Whether it is a zip or tar archive. */
bool is_archive(span bytes);

/* Adds the name of each file in an archive to `names`, with a NUL after it. */
bnnd_status unpack_names(span archive, text_buffer *names, bnnd_error *err);

/* Unpacks one file of an archive into `spool`. `out` is empty if there is none of that name. */
bnnd_status unpack_member(span archive, const char *name, spool_file *spool, span *out,
                          bnnd_error *err);

#endif
