/* ReadStat overruns its buffers on damaged files. So it runs in a child process: this same program,
 * started under another name. */
#include "server/tables/statistical.h"

#include "bnnd/limits.h"
#include "server/tables/child.h"
#include "server/tables/statistical_dates.h"

#include <math.h>
#include <readstat.h>
#include <stdlib.h>
#include <unistd.h>

static const char CHILD_NAME[] = "bnnd-readstat";

typedef readstat_error_t file_parser(readstat_parser_t *parser, const char *path, void *context);

static bool has_at(span bytes, size_t offset, const char *magic, size_t size) {
    return span_size(bytes) >= offset + size && memcmp(bytes.at + offset, magic, size) == 0;
}

/* Before release 117, a file of Stata's opens with its release, its byte order, a 1 and a 0. */
static bool is_old_stata(span bytes) {
    return has_at(bytes, 2, "\1\0", 2) && bytes.at[0] >= 104 && bytes.at[0] <= 115 &&
           (bytes.at[1] == 1 || bytes.at[1] == 2);
}

static file_parser *find_parser(span bytes, statistical_package *package) {
    *package = PACKAGE_SPSS;
    if (span_starts(bytes, "$FL2@(#)") || span_starts(bytes, "$FL3@(#)"))
        return readstat_parse_sav;
    if (has_at(bytes, 40, "ASCII SPSS PORT FILE", 20))
        return readstat_parse_por;

    *package = PACKAGE_STATA;
    if (span_starts(bytes, "<stata_dta>") || is_old_stata(bytes))
        return readstat_parse_dta;

    *package = PACKAGE_SAS;
    if (has_at(bytes, 12, "\xC2\xEA\x81\x60\xB3\x14\x11\xCF", 8))
        return readstat_parse_sas7bdat;
    if (has_at(bytes, 12, "\xC2\xEA\x81\x63\xB3\x14\x11\xCF", 8))
        return readstat_parse_sas7bcat;
    return span_starts(bytes, "HEADER RECORD*******LIB") ? readstat_parse_xport : NULL;
}

bool is_statistical(span bytes) {
    return find_parser(bytes, &(statistical_package){0});
}

/* ---- The child ---- */

typedef struct {
    statistical_package package;
    time_scale times[BNND_MAX_COLUMNS]; /* of each variable */
} conversion;

static void write_string(const char *string) {
    fputs(string ? string : "", stdout);
    putchar('\0');
}

static void write_value(readstat_value_t value, time_scale time) {
    if (readstat_value_type_class(value) == READSTAT_TYPE_CLASS_STRING) {
        putchar(RECORD_STRING);
        write_string(readstat_string_value(value));
        return;
    }

    double number = readstat_double_value(value);
    if (time.unit)
        number = time_scale_seconds(time, number);
    putchar(time.unit ? RECORD_DATE : RECORD_NUMBER);
    fwrite(&number, sizeof number, 1, stdout);
}

static int on_variable(int index, readstat_variable_t *variable, const char *label_set,
                       void *context) {
    conversion *converting = context;
    if (index < BNND_MAX_COLUMNS)
        converting->times[index] = time_scale_of_format(converting->package, variable->format);
    putchar(RECORD_VARIABLE);
    write_string(readstat_variable_get_name(variable));
    write_string(label_set);
    return READSTAT_HANDLER_OK;
}

static int on_label(const char *label_set, readstat_value_t value, const char *label,
                    void *context) {
    (void)context;
    if (readstat_value_is_tagged_missing(value))
        return READSTAT_HANDLER_OK;
    putchar(RECORD_LABEL);
    write_string(label_set);
    write_string(label);
    write_value(value, (time_scale){0});
    return READSTAT_HANDLER_OK;
}

static int on_value(int row, readstat_variable_t *variable, readstat_value_t value, void *context) {
    (void)row;
    if (readstat_value_is_missing(value, variable))
        putchar(RECORD_MISSING);
    else
        write_value(value, ((conversion *)context)->times[variable->index % BNND_MAX_COLUMNS]);
    return READSTAT_HANDLER_OK;
}

static readstat_error_t convert_input(const char *charset) {
    char head[64];
    const ssize_t size = pread(STDIN_FILENO, head, sizeof head, 0);
    conversion converting = {0};
    file_parser *parse =
        size > 0 ? find_parser((span){head, head + size}, &converting.package) : NULL;
    readstat_parser_t *parser = readstat_parser_init();
    if (!parse || !parser)
        return READSTAT_ERROR_PARSE;

    readstat_set_variable_handler(parser, on_variable);
    readstat_set_value_label_handler(parser, on_label);
    readstat_set_value_handler(parser, on_value);
    if (charset)
        readstat_set_file_character_encoding(parser, charset);
    return parse(parser, "/dev/stdin", &converting);
}

/* The C library runs this before main, with main's arguments. So any program that reads tables can
 * be its own child, with no part of its main knowing. */
__attribute__((constructor)) static void run_if_child(int count, char **arguments) {
    if (count == 0 || strcmp(arguments[0], CHILD_NAME) != 0)
        return;
    const readstat_error_t error = convert_input(arguments[1]);
    if (error != READSTAT_OK)
        fputs(readstat_error_message(error), stderr);
    _exit(error != READSTAT_OK || fflush(stdout) != 0);
}

/* ---- The parent ---- */

static bnnd_status convert(span bytes, const char *charset, spool_file *spool, bnnd_error *err) {
    const char *const arguments[] = {CHILD_NAME, charset, NULL};
    const bnnd_status status = run_converter("/proc/self/exe", arguments, bytes, spool, err);
    if (status != BNND_MALFORMED)
        return status;

    static const char *const names[] = {
        [PACKAGE_SPSS] = "SPSS", [PACKAGE_STATA] = "Stata", [PACKAGE_SAS] = "SAS"};
    statistical_package package;
    find_parser(bytes, &package);
    return FAIL(err, status, "malformed_file",
                "The %s file cannot be read (%.300s). Save it again, or as CSV. If its character "
                "set is at fault, name that with encoding=.",
                names[package], err->message);
}

bnnd_status statistical_to_records(span bytes, span catalog, const char *charset, spool_file *spool,
                                   span *out, bnnd_error *err) {
    if (span_size(catalog) > 0)
        TRY(convert(catalog, charset, spool, err));
    TRY(convert(bytes, charset, spool, err));
    return spool_finish(spool, out, err);
}
