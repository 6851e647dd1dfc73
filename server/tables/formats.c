/* See server/tables/formats.h. */
#include "server/tables/formats.h"

#include "bnnd/util.h"
#include "bnnd/words.h"
#include "server/tables/charset.h"
#include "server/tables/parquet.h"
#include "server/tables/statistical.h"
#include "server/tables/unpack.h"
#include "server/tables/workbook.h"

#include <stdlib.h>

/* ---- Formats that are not read ---- */

#define MAGIC(bytes) bytes, sizeof(bytes) - 1

static const struct {
    const char *magic;
    size_t size;
    const char *name, *remedy;
} foreign_formats[] = {
    {MAGIC("\xD0\xCF\x11\xE0"),
     "an Excel spreadsheet of the old kind (.xls), or one with a password",
     "Save it as .xlsx with no password, or as CSV."},
    {MAGIC("7z\xBC\xAF"), "a 7-Zip archive", "Unpack it, or pack it as a zip."},
    {MAGIC("Rar!\x1A"), "a RAR archive", "Unpack it, or pack it as a zip."},
    {MAGIC("X\n\0\0\0"), "an object of R's (.rds)", "Save it with write.csv."},
    {MAGIC("RDX3\n"), "a workspace of R's (.RData)", "Save the table with write.csv."},
    {MAGIC("ARROW1\0"), "an Arrow (Feather) file",
     "Convert it to CSV: pandas.read_feather(FILE).to_csv(\"table.csv\", index=False)"},
    {MAGIC("\x89HDF"), "an HDF5 file", "Export one table as CSV or .npy."},
    {MAGIC("SQLite format 3"), "an SQLite database", "Export one table as CSV."},
    {MAGIC("%PDF-"), "a PDF document", "Send the table as CSV."},
    {MAGIC("<!DOCTYPE"), "a web page", "Send the table as CSV; a download may have failed."},
    {MAGIC("<!doctype"), "a web page", "Send the table as CSV; a download may have failed."},
    {MAGIC("version https://git-lfs"), "a Git LFS pointer", "Fetch the file: git lfs pull"},
    {MAGIC("<html"), "a web page", "Send the table as CSV; a download may have failed."},
    {MAGIC("<?xml"), "an XML document", "Send the table as CSV."},
};

static bool opens_with(span bytes, const char *magic, size_t size) {
    return span_size(bytes) >= size && memcmp(bytes.at, magic, size) == 0;
}

static bnnd_status refuse_foreign(span bytes, bnnd_error *err) {
    for (int i = 0; i < COUNT_OF(foreign_formats); i++)
        if (opens_with(bytes, foreign_formats[i].magic, foreign_formats[i].size))
            return FAIL(err, BNND_INVALID, "unsupported_format",
                        "The table is %s, which bnnd does not read. %s", foreign_formats[i].name,
                        foreign_formats[i].remedy);

    static const char form_mark[] = "Content-Disposition: form-data";
    if (span_starts(bytes, "--") && memmem(bytes.at, MIN(span_size(bytes), 200), MAGIC(form_mark)))
        return FAIL(err, BNND_INVALID, "unsupported_format",
                    "The table is wrapped in a multipart form, as curl -F sends it. Send the file "
                    "itself as the body: curl --data-binary @FILE URL");
    return BNND_OK;
}

/* ---- Archives ---- */

typedef struct {
    table_format *format;
    const table_settings *settings;
    bnnd_notes *warnings;
} format_search;

static bnnd_status next_spool(const format_search *search, spool_file **out, bnnd_error *err) {
    table_format *format = search->format;
    if (format->unpacked_count == MOST_UNPACKINGS)
        return FAIL(err, BNND_INVALID, "unsupported_format",
                    "The table is packed too many times over. Unpack it, and pack it once.");
    *out = &format->unpacked[format->unpacked_count++];
    (*out)->limits = search->settings->limits;
    return BNND_OK;
}

static const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Whether a file in an archive only describes the table, or was added by the packer's system. */
static bool is_companion(const char *path) {
    const char *name = base_name(path), *extension = strrchr(name, '.');
    static const char *const extensions[] = {".md",       ".pdf",  ".names",
                                             ".sas7bcat", ".html", ".docx"};
    for (int i = 0; extension && i < COUNT_OF(extensions); i++)
        if (strcasecmp(extension, extensions[i]) == 0)
            return true;
    return *name == '.' || strncasecmp(name, "readme", 6) == 0 ||
           strncasecmp(name, "licen", 5) == 0;
}

/* The first of the names that ends so, or NULL. */
static const char *find_ending(const text_buffer *names, const char *ending) {
    for (size_t at = 0; at < names->size; at += strlen(names->bytes + at) + 1)
        if (span_take_last(&(span){names->bytes + at, strchr(names->bytes + at, 0)}, ending))
            return names->bytes + at;
    return NULL;
}

/* Chooses the file that the option `sheet` names, or else the only table. */
static bnnd_status choose_member(const text_buffer *names, const char *wanted, const char **out,
                                 bnnd_error *err) {
    const char *tables[2] = {NULL, NULL};
    for (size_t at = 0; at < names->size; at += strlen(names->bytes + at) + 1) {
        *out = names->bytes + at;
        if (wanted && (bnnd_words_compare(*out, wanted) == 0 ||
                       bnnd_words_compare(base_name(*out), wanted) == 0))
            return BNND_OK;
        if (!is_companion(*out) && !tables[1])
            tables[tables[0] != NULL] = *out;
    }

    *out = tables[0];
    if (!tables[0])
        return FAIL(err, BNND_INVALID, "empty_table",
                    "The archive holds no table. Pack one in it.");
    if (!tables[1])
        return BNND_OK;
    return FAIL(err, BNND_INVALID, "several_tables",
                "The archive holds several files, such as \"%.200s\" and \"%.200s\". Name the "
                "table among them with sheet=.",
                tables[0], tables[1]);
}

/* Replaces the source by the sheet or the file that an archive holds. */
static bnnd_status open_archive(const format_search *search, const text_buffer *names,
                                bnnd_error *err) {
    table_format *format = search->format;
    scan_source *source = &format->source;
    const span archive = source->file;
    spool_file *spool;
    TRY(next_spool(search, &spool, err));

    if (find_ending(names, "xl/workbook.xml")) {
        format->scan = scan_delimited;
        return workbook_to_text(archive, search->settings->sheet, spool, &source->file,
                                &source->sheet, search->warnings, err);
    }
    if (find_ending(names, "xl/workbook.bin") || find_ending(names, "META-INF/manifest.xml") ||
        find_ending(names, ".iwa"))
        return FAIL(err, BNND_INVALID, "unsupported_format",
                    "The table is a spreadsheet (.ods, .xlsb or .numbers) that bnnd does not read. "
                    "Save it as .xlsx or as CSV.");

    const char *member, *catalog = find_ending(names, ".sas7bcat");
    TRY(choose_member(names, search->settings->sheet, &member, err));
    spool_clear(&format->catalog);
    format->catalog.limits = search->settings->limits;
    format->catalog_bytes = (span){0};
    if (catalog)
        TRY(unpack_member(archive, catalog, &format->catalog, &format->catalog_bytes, err));
    return unpack_member(archive, member, spool, &source->file, err);
}

/* ---- Text ---- */

/* Strips the ``` fence from a table pasted from Markdown. The line breaks stay, so lines keep their
 * numbers. */
static span without_code_fence(span text) {
    span inside = span_trim(text);
    if (!span_take(&inside, "```") || !span_take_last(&inside, "```"))
        return text;
    while (inside.at < inside.end && *inside.at != '\n' && *inside.at != '\r')
        inside.at++;
    return inside;
}

static bnnd_status open_text(const format_search *search, bnnd_error *err) {
    table_format *format = search->format;
    span *file = &format->source.file;
    TRY(refuse_foreign(*file, err));
    TRY(charset_decode(*file, search->settings->charset, file, &format->decoded, search->warnings,
                       err));

    *file = without_code_fence(*file);
    format->scan = is_json(*file) ? scan_json : is_arff(*file) ? scan_arff : scan_delimited;
    return BNND_OK;
}

/* Either chooses the scanner, or takes one layer of packing off the source. */
static bnnd_status open_layer(const format_search *search, bnnd_error *err) {
    table_format *format = search->format;
    span *file = &format->source.file;
    spool_file *spool;

    if (is_compressed(*file)) {
        TRY(next_spool(search, &spool, err));
        return unpack_compressed(*file, spool, file, err);
    }
    if (opens_with(*file, MAGIC("PAR1\x15"))) {
        TRY(next_spool(search, &spool, err));
        TRY(parquet_to_json(*file, spool, file, err));
        return open_text(search, err);
    }
    if (is_archive(*file)) {
        text_buffer names = {0};
        bnnd_status status = unpack_names(*file, &names, err);
        if (status == BNND_OK)
            status = open_archive(search, &names, err);
        text_free(&names);
        return status;
    }

    if (is_statistical(*file)) {
        format->scan = scan_statistical;
        TRY(next_spool(search, &spool, err));
        return statistical_to_records(*file, format->catalog_bytes, search->settings->charset,
                                      spool, file, err);
    }

    format->scan = is_npy(*file) ? scan_npy : NULL;
    return format->scan ? BNND_OK : open_text(search, err);
}

bnnd_status table_format_open(span bytes, const table_settings *settings, table_format *out,
                              bnnd_notes *warnings, bnnd_error *err) {
    *out = (table_format){.source.file = bytes};
    const format_search search = {out, settings, warnings};
    while (!out->scan)
        TRY(open_layer(&search, err));
    return BNND_OK;
}

void table_format_close(table_format *format) {
    for (int i = 0; i < format->unpacked_count; i++)
        spool_clear(&format->unpacked[i]);
    spool_clear(&format->catalog);
    free(format->decoded);
}
