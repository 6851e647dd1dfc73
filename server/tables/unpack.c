/* libarchive unpacks all but gzip, whose checksum it does not verify; zlib does. */
#include "server/tables/unpack.h"

#include "bnnd/util.h"
#include "server/base/memory.h"

#include <archive.h>
#include <archive_entry.h>
#include <locale.h>
#define ZLIB_CONST
#include <zlib.h>

enum { BLOCK_BYTES = 1 << 16, MOST_NAME_BYTES = 1 << 20, TAR_MAGIC_OFFSET = 257 };

static bnnd_status damaged(const char *cause, bnnd_error *err) {
    return FAIL(err, BNND_MALFORMED, "malformed_archive",
                "The file cannot be unpacked (%.200s). If it is damaged or encrypted, pack it "
                "again, and send it with curl --data-binary.",
                cause ? cause : "it ends too soon");
}

static bool is_gzip(span bytes) {
    return span_starts(bytes, "\x1F\x8B");
}

/* libarchive's code for the file's compression. */
static int filter_of(span bytes) {
    if (span_starts(bytes, "\x28\xB5\x2F\xFD") || span_starts(bytes, "\x50\x2A\x4D\x18"))
        return ARCHIVE_FILTER_ZSTD;
    if (span_starts(bytes, "\3757zXZ"))
        return ARCHIVE_FILTER_XZ;
    if (span_starts(bytes, "BZh") && span_size(bytes) > 4 &&
        span_starts((span){bytes.at + 4, bytes.end}, "1AY&SY"))
        return ARCHIVE_FILTER_BZIP2;
    return ARCHIVE_FILTER_NONE;
}

bool is_compressed(span bytes) {
    return is_gzip(bytes) || filter_of(bytes) != ARCHIVE_FILTER_NONE;
}

bool is_archive(span bytes) {
    return span_starts(bytes, "PK\x03\x04") ||
           (span_size(bytes) > TAR_MAGIC_OFFSET + 8 &&
            span_has((span){bytes.at, bytes.at + TAR_MAGIC_OFFSET}, '\0') &&
            span_starts((span){bytes.at + TAR_MAGIC_OFFSET, bytes.end}, "ustar"));
}

/* Inflates one stream after another, since gzip files may be joined. */
static bnnd_status inflate_all(z_stream *stream, span bytes, spool_file *spool, bnnd_error *err) {
    unsigned char block[BLOCK_BYTES];
    for (;;) {
        stream->next_in = (const unsigned char *)bytes.at;
        stream->avail_in = MIN(span_size(bytes), BLOCK_BYTES);
        stream->next_out = block;
        stream->avail_out = sizeof block;
        const int result = inflate(stream, Z_NO_FLUSH);
        if (result == Z_MEM_ERROR)
            return FAIL_MEMORY(err);
        if (result != Z_OK && result != Z_STREAM_END)
            return damaged(stream->msg, err);

        TRY(spool_write(spool, block, sizeof block - stream->avail_out, err));
        bytes.at = (const char *)stream->next_in;
        if (result == Z_STREAM_END && span_size(span_trim(bytes)) == 0)
            return BNND_OK;
        if (result == Z_STREAM_END)
            inflateReset(stream);
    }
}

static bnnd_status unpack_deflated(span bytes, spool_file *spool, bnnd_error *err) {
    enum { GZIP_OR_ZLIB = MAX_WBITS + 32 };
    z_stream stream = {0};
    if (inflateInit2(&stream, GZIP_OR_ZLIB) != Z_OK)
        return FAIL_MEMORY(err);
    const bnnd_status status = inflate_all(&stream, bytes, spool, err);
    inflateEnd(&stream);
    return status;
}

/* What to do with an archive: unpack the file named `wanted`, or list the files. */
typedef struct {
    const char *wanted; /* NULL for the first */
    spool_file *spool;
    text_buffer *names;
} archive_task;

/* The most of its output that the decoder may keep, to copy from. xz's own header chooses that, up
 * to gigabytes, and libarchive sets no limit. zstd refuses a window over 128 MiB. */
static int64_t largest_window(struct archive *archive) {
    const char *format = archive_format_name(archive); /* such as "ZIP 2.0 (deflation)" */
    const int filter = archive_filter_code(archive, 0);
    if (filter == ARCHIVE_FILTER_XZ || strstr(format, "xz") || strstr(format, "lzma") ||
        strstr(format, "ppmd"))
        return INT64_MAX;
    return filter == ARCHIVE_FILTER_ZSTD || strstr(format, "zstd") ? 128 << 20 : 0;
}

/* `taken` counts what it draws on the memory budget for that window. */
static bnnd_status copy_blocks(struct archive *archive, spool_file *spool, int64_t *taken,
                               bnnd_error *err) {
    const int64_t window = largest_window(archive);
    char block[BLOCK_BYTES];
    for (;;) {
        const la_ssize_t size = archive_read_data(archive, block, sizeof block);
        if (size <= 0)
            return size == 0 ? BNND_OK : damaged(archive_error_string(archive), err);
        TRY(spool_write(spool, block, (size_t)size, err));

        const int64_t more = MIN(size, window - *taken);
        if (!memory_take(more))
            return FAIL_MEMORY(err);
        *taken += more;
    }
}

static bnnd_status copy_entry(struct archive *archive, spool_file *spool, bnnd_error *err) {
    int64_t taken = 0;
    const bnnd_status status = copy_blocks(archive, spool, &taken, err);
    memory_give_back(taken);
    return status;
}

static bnnd_status visit_entries(struct archive *archive, archive_task task, bnnd_error *err) {
    for (;;) {
        struct archive_entry *entry;
        const int result = archive_read_next_header(archive, &entry);
        if (result == ARCHIVE_EOF)
            return BNND_OK;
        if (result != ARCHIVE_OK && result != ARCHIVE_WARN)
            return damaged(archive_error_string(archive), err);

        const char *name = archive_entry_pathname(entry);
        if (!name || archive_entry_filetype(entry) != AE_IFREG)
            continue;
        if (task.spool && (!task.wanted || strcasecmp(name, task.wanted) == 0))
            return copy_entry(archive, task.spool, err);
        if (task.names && task.names->size > MOST_NAME_BYTES)
            return FAIL(err, BNND_TOO_LARGE, "too_large",
                        "The archive holds too many files. Send the table alone.");
        if (task.names)
            text_bytes(task.names, name, strlen(name) + 1);
    }
}

/* Only the one filter that the bytes call for is used, so that what lies between two layers of
 * compression cannot escape the limit. */
static bool open_archive(struct archive *archive, span bytes) {
    const int filter = filter_of(bytes);
    if (filter == ARCHIVE_FILTER_NONE) {
        archive_read_support_format_zip_seekable(archive);
        archive_read_support_format_tar(archive);
    } else {
        archive_read_support_format_raw(archive);
        if (archive_read_append_filter(archive, filter) != ARCHIVE_OK)
            return false;
    }
    return archive_read_open_memory(archive, bytes.at, span_size(bytes)) == ARCHIVE_OK;
}

/* libarchive gives names in the thread's character set, and drops any that it cannot. */
static bnnd_status read_archive(span bytes, archive_task task, bnnd_error *err) {
    const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    const locale_t before = uselocale(utf8);
    struct archive *archive = archive_read_new();
    const bnnd_status status = !archive ? FAIL_MEMORY(err)
                               : open_archive(archive, bytes)
                                   ? visit_entries(archive, task, err)
                                   : damaged(archive_error_string(archive), err);
    archive_read_free(archive);
    uselocale(before);
    if (utf8)
        freelocale(utf8);
    return status;
}

bnnd_status unpack_compressed(span bytes, spool_file *spool, span *out, bnnd_error *err) {
    TRY(filter_of(bytes) == ARCHIVE_FILTER_NONE
            ? unpack_deflated(bytes, spool, err)
            : read_archive(bytes, (archive_task){.spool = spool}, err));
    return spool_finish(spool, out, err);
}

bnnd_status unpack_names(span archive, text_buffer *names, bnnd_error *err) {
    TRY(read_archive(archive, (archive_task){.names = names}, err));
    return text_check(names, err);
}

bnnd_status unpack_member(span archive, const char *name, spool_file *spool, span *out,
                          bnnd_error *err) {
    TRY(read_archive(archive, (archive_task){.wanted = name, .spool = spool}, err));
    return spool_finish(spool, out, err);
}
