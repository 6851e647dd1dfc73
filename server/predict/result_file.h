/* The file in which a predict job stores its results. It can be read without the fit and the table
 * that it came from. Each piece (a run of rows) has its own checksum, so the file is also the job's
 * checkpoint. */
#ifndef BNND_SERVER_PREDICT_RESULT_FILE_H
#define BNND_SERVER_PREDICT_RESULT_FILE_H

#include "server/base/progress.h"
#include "server/predict/answer.h"

typedef struct result_file result_file;

/* A file needs closing even if opening it fails. NULL is fine. */
void result_close(result_file *result);

/* ---- Writing ---- */

/* It is written to disk as it is, so its members must not change. */
typedef struct {
    int64_t rows;
    compute_cost cost;
    int32_t has_nulls, missed_tolerance;
} result_progress;

/* Opens the folder's file to append the predictions for a table of `rows` rows. An existing file is
 * truncated after its last intact piece. A file that was made with other options or another
 * encoding is started again. */
bnnd_status result_open_for_append(const char *folder, const table_answer *answer, int64_t rows,
                                   int64_t piece_rows, result_file **out, bnnd_error *err);
result_progress result_progress_of(const result_file *result);
/* Appends the answer's current piece. `cost` is that of all the pieces so far. */
bnnd_status result_append(result_file *result, const table_answer *answer, compute_cost cost,
                          bnnd_error *err);
/* Appends the pieces of another task's file, whose row 0 is this file's row `first`. Pieces that
 * are already here are skipped. Fails with BNND_DAMAGED if that file is incomplete. */
bnnd_status result_append_file(result_file *result, const char *folder, int64_t first,
                               bnnd_error *err);
bnnd_status result_sync(result_file *result, bnnd_error *err);

/* ---- Reading ---- */

bnnd_status result_open(const char *folder, result_file **out, bnnd_error *err);
/* Makes result_read give the job's kept columns too, if it has any, for up to `most_rows` rows. */
bnnd_status result_open_kept(result_file *result, const char *folder, int64_t most_rows,
                             bnnd_error *err);

/* The answer to pass to the writers of reply.h. It is valid until the file is closed. Its options
 * and `max_piece_rows` are set as soon as the file is open, and its predictions by result_read. */
table_answer *result_answer(result_file *result);
int64_t result_rows(const result_file *result);
int64_t result_piece_rows(const result_file *result);

/* Reads `count` rows from `first` on into the answer. All of them must exist. */
bnnd_status result_read(result_file *result, int64_t first, int64_t count, bnnd_error *err);

#endif
