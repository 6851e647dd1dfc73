/* A task's file of records: all that its slots have yielded, in the order it came.
 * It is only ever appended to, or cut back to a mark that a checkpoint holds. */
#ifndef BNND_SERVER_JOBS_RECORDS_H
#define BNND_SERVER_JOBS_RECORDS_H

#include "bnnd/plan.h"
#include "bnnd/record.h"
#include "server/store/files.h"

/* The file's first `length` bytes, and their checksum. Zeroed, it marks an empty file. */
typedef struct {
    uint64_t length;
    uint32_t checksum;
} record_mark;

/* Stands before each record. Only a draw is stored with its parameters. */
typedef struct {
    int32_t slot;
    int32_t yield; /* a bnnd_yield */
} record_label;

typedef struct {
    FILE *file;
    file_path path;
    int dimension;
    record_mark end;
} record_file;

/* Opens or makes the folder's file, cut back to `mark`. BNND_DAMAGED if it is shorter. */
bnnd_status records_open(const char *folder, int dimension, record_mark mark, record_file *out,
                         bnnd_error *err);
void records_close(record_file *records); /* a zeroed one is fine */

bnnd_status records_append(record_file *records, record_label label, const bnnd_record *record,
                           bnnd_error *err);

/* Hands all that was appended to the system; records_sync then puts that much on the disk. Only
 * the sync is slow, and it alone may be called while another thread appends. */
bnnd_status records_flush(record_file *records, bnnd_error *err);
bnnd_status records_sync(const record_file *records, bnnd_error *err);

typedef bnnd_status (*record_visitor)(void *context, record_label label, const bnnd_record *record,
                                      bnnd_error *err);

/* Visits every record in order, in bounded memory. The checksum is known only at the end, so a
 * visitor must distrust its labels until then. A mismatch is BNND_DAMAGED. */
bnnd_status records_replay(record_file *records, record_visitor visit, void *context,
                           bnnd_error *err);

/* What a visitor returns for a label that cannot be right. */
bnnd_status records_damaged(bnnd_error *err);

#endif
