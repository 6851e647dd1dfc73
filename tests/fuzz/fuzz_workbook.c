/* Workbooks and other archives. An input is a zip's files, each a line with its name, then its
 * contents, and then a form feed. They are packed here, so that no checksum stands in the way. */
#include "tests/fuzz/fuzzing.h"

#include "server/tables/span.h"

#include <archive.h>
#include <archive_entry.h>

enum { MOST_FILES = 16, ZIP_BYTES = 1 << 16 };

static void add_file(struct archive *zip, span file) {
    const char *name_end = memchr(file.at, '\n', span_size(file));
    if (!name_end || name_end == file.at)
        return;

    char name[80];
    snprintf(name, sizeof name, "%.*s", (int)(name_end - file.at), file.at);
    if (!text_is_printable(name) || strspn(name, "/") == strlen(name)) /* the writer would leak */
        return;

    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, name);
    archive_entry_set_filetype(entry, AE_IFREG);
    if (archive_write_header(zip, entry) == ARCHIVE_OK)
        archive_write_data(zip, name_end + 1, file.end - name_end - 1);
    archive_entry_free(entry);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char packed[ZIP_BYTES];
    size_t packed_size = 0;
    struct archive *zip = archive_write_new();
    archive_write_set_format_zip(zip);
    archive_write_set_options(zip, "compression=store");
    archive_write_open_memory(zip, packed, sizeof packed, &packed_size);

    span rest = {(const char *)data, (const char *)data + size};
    for (int i = 0; i < MOST_FILES && rest.at < rest.end; i++) {
        const char *end = memchr(rest.at, '\f', span_size(rest));
        add_file(zip, (span){rest.at, end ? end : rest.end});
        rest.at = end ? end + 1 : rest.end;
    }
    archive_write_free(zip);

    exercise_table(packed, packed_size, (table_options){0});
    return 0;
}
