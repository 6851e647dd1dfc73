/* Parses a workbook's parts with Expat. */
#include "server/tables/workbook_xml.h"

#include "bnnd/util.h"
#include "server/tables/unpack.h"

#include <expat.h>
#include <stdlib.h>

enum { MOST_DEPTH = 64, PIECE_BYTES = 1 << 20 };

typedef struct {
    XML_Parser parser;
    xml_handler handler;
    text_buffer text;
    int depth;
    bool in_text, in_reading_aid; /* the latter spells out Japanese, and is no part of the text */
    bnnd_status status;
    bnnd_error *err;
} xml_reader;

bnnd_status workbook_damaged(const char *fault, bnnd_error *err) {
    return FAIL(err, BNND_MALFORMED, "malformed_workbook",
                "The workbook is damaged: %s. Open it in a spreadsheet, and save it again.", fault);
}

static const char *without_prefix(const char *name) {
    const char *colon = strchr(name, ':');
    return colon ? colon + 1 : name;
}

const char *xml_attribute(const char **attributes, const char *name) {
    for (; *attributes; attributes += 2)
        if (strcmp(without_prefix(attributes[0]), name) == 0)
            return attributes[1];
    return "";
}

/* Expat may call back a few more times after it is stopped. */
static void stop_on_failure(xml_reader *reader, bnnd_status status) {
    reader->status = status;
    if (status != BNND_OK)
        XML_StopParser(reader->parser, XML_FALSE);
}

static void on_open(void *context, const char *name, const char **attributes) {
    xml_reader *reader = context;
    if (reader->status != BNND_OK)
        return;
    name = without_prefix(name);
    reader->in_reading_aid |= strcmp(name, "rPh") == 0;
    reader->in_text = !reader->in_reading_aid && (strcmp(name, "t") == 0 || strcmp(name, "v") == 0);
    if (++reader->depth > MOST_DEPTH)
        stop_on_failure(reader, workbook_damaged("its XML is nested too deeply", reader->err));
    else if (reader->handler.open)
        stop_on_failure(
            reader, reader->handler.open(reader->handler.context, name, attributes, reader->err));
}

static void on_close(void *context, const char *name) {
    xml_reader *reader = context;
    name = without_prefix(name);
    reader->depth--;
    reader->in_text = false;
    reader->in_reading_aid &= strcmp(name, "rPh") != 0;
    if (reader->status != BNND_OK || !reader->handler.close)
        return;

    text_add(&reader->text, "");
    stop_on_failure(reader, reader->text.failed
                                ? FAIL_MEMORY(reader->err)
                                : reader->handler.close(reader->handler.context, name,
                                                        &reader->text, reader->err));
}

static void on_text(void *context, const char *text, int size) {
    xml_reader *reader = context;
    if (reader->in_text)
        text_bytes(&reader->text, text, (size_t)size);
}

/* No workbook declares entities, with which a small part could grow without limit. */
static void on_doctype(void *context, const char *name, const char *system_id,
                       const char *public_id, int has_subset) {
    (void)name, (void)system_id, (void)public_id, (void)has_subset;
    xml_reader *reader = context;
    stop_on_failure(reader, workbook_damaged("its XML declares a document type", reader->err));
}

static bnnd_status parse(xml_reader *reader, span xml, bnnd_error *err) {
    XML_SetUserData(reader->parser, reader);
    XML_SetElementHandler(reader->parser, on_open, on_close);
    XML_SetCharacterDataHandler(reader->parser, on_text);
    XML_SetStartDoctypeDeclHandler(reader->parser, on_doctype);

    while (xml.at < xml.end) {
        const int size = (int)MIN(span_size(xml), PIECE_BYTES);
        const bool parsed = XML_Parse(reader->parser, xml.at, size, xml.at + size == xml.end);
        TRY(reader->status);
        const enum XML_Error error = XML_GetErrorCode(reader->parser);
        if (!parsed)
            return error == XML_ERROR_NO_MEMORY ? FAIL_MEMORY(err)
                                                : workbook_damaged(XML_ErrorString(error), err);
        xml.at += size;
    }
    return BNND_OK;
}

bnnd_status xml_parse_part(span archive, const char *part, spool_limits limits, xml_handler handler,
                           bnnd_error *err) {
    /* With these, what Expat allocates counts against the memory budget. */
    const XML_Memory_Handling_Suite counted = {malloc, realloc, free};
    xml_reader reader = {
        .parser = XML_ParserCreate_MM(NULL, &counted, NULL), .handler = handler, .err = err};
    if (!reader.parser)
        return FAIL_MEMORY(err);

    spool_file spool = {.limits = limits};
    span xml;
    bnnd_status status = unpack_member(archive, part, &spool, &xml, err);
    if (status == BNND_OK)
        status = parse(&reader, xml, err);

    spool_clear(&spool);
    text_free(&reader.text);
    XML_ParserFree(reader.parser);
    return status;
}
