/* The file of records: a signature, and then for each record its label and its bytes. */
#include "server/jobs/records.h"

#include "bnnd/draws.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* The digit is the format's version. A checkpoint vouches for it through the checksum. */
static const char SIGNATURE[8] = {'B', 'N', 'N', 'D', 'R', 'E', 'C', '1'};

bnnd_status records_damaged(bnnd_error *err) {
    return FAIL(err, BNND_DAMAGED, "damaged",
                "The draws saved so far fail their checksum. Check the disk; resuming the job "
                "starts it over.");
}

static size_t stored_bytes(const record_file *records, record_label label) {
    return label.yield == BNND_YIELDS_DRAWS ? bnnd_record_bytes(records->dimension)
                                            : sizeof(bnnd_record);
}

static void advance(record_mark *mark, const void *bytes, size_t size) {
    mark->length += size;
    mark->checksum = checksum_add(mark->checksum, bytes, size);
}

static bnnd_status put(record_file *records, const void *bytes, size_t size, bnnd_error *err) {
    if (fwrite(bytes, 1, size, records->file) != size)
        return file_failure("write", records->path.text, err);
    advance(&records->end, bytes, size);
    return BNND_OK;
}

static bnnd_status cut_back(record_file *records, bnnd_error *err) {
    const int fd = fileno(records->file);
    struct stat info;
    if (fstat(fd, &info) != 0) return file_failure("read", records->path.text, err);
    if ((uint64_t)info.st_size < records->end.length) return records_damaged(err);
    if ((uint64_t)info.st_size > records->end.length &&
        ftruncate(fd, (off_t)records->end.length) != 0)
        return file_failure("cut back", records->path.text, err);
    return records->end.length ? BNND_OK : put(records, SIGNATURE, sizeof SIGNATURE, err);
}

bnnd_status records_open(const char *folder, int dimension, record_mark mark, record_file *out,
                         bnnd_error *err) {
    *out = (record_file){.path = path_join(folder, "records"), .dimension = dimension, .end = mark};
    out->file = fopen(out->path.text, "abe");
    if (!out->file) return file_failure("open", out->path.text, err);
    const bnnd_status status = cut_back(out, err);
    if (status != BNND_OK) records_close(out);
    return status;
}

void records_close(record_file *records) {
    if (records->file) fclose(records->file);
    records->file = NULL;
}

bnnd_status records_append(record_file *records, record_label label, const bnnd_record *record,
                           bnnd_error *err) {
    TRY(put(records, &label, sizeof label, err));
    return put(records, record, stored_bytes(records, label), err);
}

bnnd_status records_flush(record_file *records, bnnd_error *err) {
    return fflush(records->file) == 0 ? BNND_OK : file_failure("write", records->path.text, err);
}

bnnd_status records_sync(const record_file *records, bnnd_error *err) {
    if (fdatasync(fileno(records->file)) == 0) return BNND_OK;
    return file_failure("write", records->path.text, err);
}

static bnnd_status get(FILE *file, void *bytes, size_t size, record_mark *seen, bnnd_error *err) {
    if (fread(bytes, 1, size, file) != size) return records_damaged(err);
    advance(seen, bytes, size);
    return BNND_OK;
}

static bnnd_status visit_all(const record_file *records, FILE *file, bnnd_record *record,
                             record_visitor visit, void *context, bnnd_error *err) {
    record_mark seen = {0};
    char signature[sizeof SIGNATURE];
    TRY(get(file, signature, sizeof signature, &seen, err));
    while (seen.length < records->end.length) {
        record_label label;
        TRY(get(file, &label, sizeof label, &seen, err));
        TRY(get(file, record, stored_bytes(records, label), &seen, err));
        TRY(visit(context, label, record, err));
    }
    const bool whole = seen.length == records->end.length && seen.checksum == records->end.checksum;
    return whole ? BNND_OK : records_damaged(err);
}

bnnd_status records_replay(record_file *records, record_visitor visit, void *context,
                           bnnd_error *err) {
    TRY(records_flush(records, err));
    FILE *file = fopen(records->path.text, "rbe");
    if (!file) return file_failure("read", records->path.text, err);
    bnnd_record *record = malloc(bnnd_record_bytes(records->dimension));
    const bnnd_status status =
        record ? visit_all(records, file, record, visit, context, err) : FAIL_MEMORY(err);
    free(record);
    fclose(file);
    return status;
}
