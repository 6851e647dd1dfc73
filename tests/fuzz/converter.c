/* Stands in for the child processes that convert Parquet and the files of SPSS, Stata and SAS.
 * Their parsers are not ours, and a damaged file could make them write anything. So an input's
 * first line chooses the format, and the rest is taken as what the child wrote. */
#include "server/tables/child.h"

int64_t converter_bytes(void) {
    return 0;
}

bnnd_status run_converter(const char *program, const char *const *arguments, span input,
                          spool_file *spool, bnnd_error *err) {
    (void)program, (void)arguments;
    const char *end = memchr(input.at, '\n', span_size(input));
    if (!end)
        return FAIL(err, BNND_MALFORMED, "malformed_file", "its reader crashed");
    return spool_write(spool, end + 1, input.end - end - 1, err);
}
