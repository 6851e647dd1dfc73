/* What the readers of a workbook's parts share: its XML, and what a sheet needs of the other parts.
 */
#ifndef BNND_SERVER_TABLES_WORKBOOK_XML_H
#define BNND_SERVER_TABLES_WORKBOOK_XML_H

#include "bnnd/notes.h"
#include "server/tables/csv.h"
#include "server/tables/spool.h"

/* Calls back for each element of a part. Names come without their namespace's prefix. */
typedef struct {
    bnnd_status (*open)(void *context, const char *name, const char **attributes, bnnd_error *err);
    /* `text` is what the <t> and <v> elements have held since the handler last emptied it. May be
     * NULL. */
    bnnd_status (*close)(void *context, const char *name, text_buffer *text, bnnd_error *err);
    void *context;
} xml_handler;

/* Parses one part of a workbook. An absent part has no elements. */
bnnd_status xml_parse_part(span archive, const char *part, spool_limits limits, xml_handler handler,
                           bnnd_error *err);

/* The value of an attribute, or "". */
const char *xml_attribute(const char **attributes, const char *name);

bnnd_status workbook_damaged(const char *fault, bnnd_error *err);

/* How a number is shown. A style of 2 or more is instead the width that zeros pad it to. */
enum { STYLE_PLAIN = 0, STYLE_DATE = -1, STYLE_DURATION = -2, STYLE_PERCENT = -3 };

typedef struct {
    text_buffer styles;        /* a signed char for each style */
    text_buffer strings;       /* the shared strings, each with a NUL after it */
    text_buffer string_starts; /* a size_t for each */
    bool counts_from_1904;
    bool awaits_calculation; /* its writer asks that the formulas be calculated on loading */
} workbook_tables;

#endif
