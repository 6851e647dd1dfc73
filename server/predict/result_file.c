/* The file of results is little-endian:
 *
 *     header | the fit's encoding as JSON | pieces
 *
 * That JSON also has `gradient` and `probability_intervals` if the job asked for them. Kept columns
 * are a stored table beside this file.
 *
 * A piece is its rows and then a trailer. A row is `out_of_range` and then its packed prediction,
 * all as doubles. All pieces but the last have the same number of rows, so the offset of any row
 * follows from its index. */
#include "server/predict/result_file.h"

#include "server/json/encoding_json.h"
#include "server/json/json.h"
#include "server/json/json_load.h"
#include "server/predict/kept.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Format 2 has the same parts as 1, and more in its encoding. */
enum { RESULT_FORMAT = 2 };
#define RESULT_MAGIC "\211BNNDRES"

/* It has no padding, so equal headers are equal bytes. */
typedef struct {
    char magic[8];
    uint32_t format;
    uint32_t checksum; /* of the rest of the header, and the JSON */
    int64_t json_bytes, rows, piece_rows, max_piece_rows, row_values;
    uint64_t seed;
    int64_t samples, quantile_count, conformal;
    double level, quantiles[BNND_MAX_QUANTILES];
    bool holds_target[BNND_MAX_TARGETS];
} result_header;

_Static_assert(sizeof(result_header) == 1952,
               "Two limits shape the header, so raising either needs a new RESULT_FORMAT.");

typedef struct {
    result_progress progress; /* counting this piece */
    uint64_t checksum;        /* of the piece up to here, continued from the header's */
} piece_trailer;

struct result_file {
    int fd;
    file_path path;
    result_header header;
    double *piece; /* a buffer for one piece */
    result_progress progress;

    json_t *json;
    const char **gradient; /* its names belong to `json` */
    table_window *kept;    /* or NULL */
    bnnd_encoding encoding;
    table_answer answer;
};

static bnnd_status allocate_result(const char *folder, result_file **out, bnnd_error *err) {
    *out = calloc(1, sizeof **out);
    if (!*out)
        return FAIL_MEMORY(err);
    (*out)->fd = -1;
    (*out)->path = path_join(folder, "result");
    return BNND_OK;
}

void result_close(result_file *result) {
    if (!result)
        return;
    if (result->fd >= 0)
        close(result->fd);
    answer_close(&result->answer);
    bnnd_encoding_free(&result->encoding);
    table_window_close(result->kept);
    json_decref(result->json);
    free(result->gradient);
    free(result->piece);
    free(result);
}

static bnnd_status damaged(bnnd_error *err) {
    return FAIL(err, BNND_DAMAGED, "damaged_result",
                "The job's result fails its checksum. Check the disk, and submit the job again.");
}

static uint32_t header_checksum(const result_header *header, const char *json) {
    const size_t rest = sizeof *header - offsetof(result_header, json_bytes);
    return checksum_add(checksum_add(0, &header->json_bytes, rest), json, header->json_bytes);
}

/* ---- Pieces. A piece is identified by the index of its first row. ---- */

static int64_t rows_in(const result_header *header, int64_t first) {
    return MIN(header->piece_rows, header->rows - first);
}

static size_t piece_bytes(const result_header *header, int64_t rows) {
    return sizeof(double) * rows * header->row_values + sizeof(piece_trailer);
}

/* The offset of the piece that starts at row `first`. For `first` equal to the number of rows, it
 * is the end of the file. */
static off_t offset_of(const result_header *header, int64_t first) {
    // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): an open file's pieces have rows
    const int64_t pieces = CEIL_DIV(first, header->piece_rows);
    return (off_t)(sizeof *header + header->json_bytes +
                   sizeof(double) * first * header->row_values + sizeof(piece_trailer) * pieces);
}

static piece_trailer *trailer_of(const result_file *result, int64_t rows) {
    return (piece_trailer *)(result->piece + rows * result->header.row_values);
}

static uint32_t piece_checksum(const result_file *result, int64_t rows) {
    return checksum_add(result->header.checksum, result->piece,
                        piece_bytes(&result->header, rows) - sizeof(uint64_t));
}

static bnnd_status allocate_piece(result_file *result, bnnd_error *err) {
    result->piece = malloc(piece_bytes(&result->header, result->header.piece_rows));
    return result->piece ? BNND_OK : FAIL_MEMORY(err);
}

/* Reads a piece into the buffer, and returns whether it is complete and its checksum is right. */
static bool read_piece(result_file *result, int64_t first) {
    const int64_t rows = rows_in(&result->header, first);
    const size_t size = piece_bytes(&result->header, rows);
    const piece_trailer *trailer = trailer_of(result, rows);
    return pread(result->fd, result->piece, size, offset_of(&result->header, first)) ==
               (ssize_t)size &&
           trailer->checksum == piece_checksum(result, rows) &&
           trailer->progress.rows == first + rows;
}

/* ---- Writing ---- */

static bnnd_status fill_header(const table_answer *answer, result_header *header, bnnd_error *err) {
    const bnnd_predict_query *request = &answer->request;
    bnnd_prediction shape;
    TRY(bnnd_prediction_make(answer->encoding->targets, answer->encoding->shape.targets, request, 0,
                             &shape, err));
    header->row_values = 1 + (int64_t)bnnd_prediction_width(&shape);
    bnnd_prediction_free(&shape);

    memcpy(header->magic, RESULT_MAGIC, sizeof header->magic);
    header->format = RESULT_FORMAT;
    header->max_piece_rows = answer->max_piece_rows;
    header->seed = request->seed;
    header->samples = request->samples;
    header->quantile_count = request->quantile_count;
    header->conformal = request->margins != NULL;
    header->level = answer->level;
    for (int i = 0; i < request->quantile_count; i++)
        header->quantiles[i] = request->quantiles[i];
    memcpy(header->holds_target, answer->holds_target, sizeof header->holds_target);
    return BNND_OK;
}

static bool starts_with(const char *path, const text_buffer *start) {
    mapped_file file;
    if (file_map(path, &file, &(bnnd_error){0}) != BNND_OK)
        return false;
    const bool same =
        file.size >= start->size && memcmp(file.bytes, start->bytes, start->size) == 0;
    file_unmap(&file);
    return same;
}

static json_t *json_of_answer(const table_answer *answer) {
    const bnnd_predict_query *request = &answer->request;
    json_t *json = encoding_to_json(answer->encoding);
    if (request->probability_intervals)
        json = json_with_member(json, "probability_intervals", json_true());
    if (request->gradient.count > 0)
        json = json_with_member(json, "gradient", names_json(request->gradient));
    return json;
}

/* Makes the file start with the header and the encoding, and leaves it alone if it does. */
static bnnd_status write_start(result_file *result, const table_answer *answer, bnnd_error *err) {
    result_header *header = &result->header;
    json_t *json = json_of_answer(answer);
    text_buffer start = {0};
    text_bytes(&start, header, sizeof *header);
    text_json(&start, json);
    json_decref(json);

    bnnd_status status = text_check(&start, err);
    if (status == BNND_OK) {
        header->json_bytes = (int64_t)(start.size - sizeof *header);
        header->checksum = header_checksum(header, start.bytes + sizeof *header);
        memcpy(start.bytes, header, sizeof *header);
        if (!starts_with(result->path.text, &start))
            status = file_replace(result->path.text, start.bytes, start.size, err);
    }

    text_free(&start);
    return status;
}

bnnd_status result_open_for_append(const char *folder, const table_answer *answer, int64_t rows,
                                   int64_t piece_rows, result_file **out, bnnd_error *err) {
    TRY(allocate_result(folder, out, err));
    result_file *result = *out;
    result->header = (result_header){.rows = rows, .piece_rows = piece_rows};
    TRY(fill_header(answer, &result->header, err));
    TRY(write_start(result, answer, err));
    TRY(allocate_piece(result, err));

    result->fd = open(result->path.text, O_RDWR | O_APPEND | O_CLOEXEC);
    if (result->fd < 0)
        return file_failure("open", result->path.text, err);

    result_progress *kept = &result->progress;
    while (kept->rows < rows && read_piece(result, kept->rows))
        *kept = trailer_of(result, rows_in(&result->header, kept->rows))->progress;

    if (ftruncate(result->fd, offset_of(&result->header, kept->rows)) == 0)
        return BNND_OK;
    return file_failure("cut back", result->path.text, err);
}

result_progress result_progress_of(const result_file *result) {
    return result->progress;
}

/* Adds a trailer to the `rows` rows in the buffer, and writes them. */
static bnnd_status append_piece(result_file *result, int64_t rows, compute_cost cost,
                                bool has_nulls, bool missed_tolerance, bnnd_error *err) {
    piece_trailer *trailer = trailer_of(result, rows);
    trailer->progress =
        (result_progress){result->progress.rows + rows, cost, has_nulls, missed_tolerance};
    trailer->checksum = piece_checksum(result, rows);
    TRY(file_write(result->fd, result->piece, piece_bytes(&result->header, rows), result->path.text,
                   err));
    result->progress = trailer->progress;
    return BNND_OK;
}

bnnd_status result_append(result_file *result, const table_answer *answer, compute_cost cost,
                          bnnd_error *err) {
    const int64_t rows = answer->prediction.rows;
    for (int64_t row = 0; row < rows; row++) {
        double *values = result->piece + row * result->header.row_values;
        values[0] = answer->out_of_range[answer->first + row];
        bnnd_prediction_pack(&answer->prediction, row, values + 1);
    }
    return append_piece(result, rows, cost, answer->warned_of_nulls, answer->warned_of_tolerance,
                        err);
}

static bnnd_status append_part(result_file *result, result_file *part, int64_t first,
                               bnnd_error *err) {
    const result_header *own = &result->header, *other = &part->header;
    if (other->piece_rows != own->piece_rows || other->row_values != own->row_values ||
        result->progress.rows < first || first + other->rows > own->rows)
        return damaged(err);

    for (int64_t row; (row = result->progress.rows - first) < other->rows;) {
        if (!read_piece(part, row))
            return damaged(err);
        const int64_t rows = rows_in(other, row);
        const result_progress so_far = result->progress, added = trailer_of(part, rows)->progress;
        memcpy(result->piece, part->piece, piece_bytes(other, rows));
        TRY(append_piece(result, rows, so_far.cost, so_far.has_nulls || added.has_nulls,
                         so_far.missed_tolerance || added.missed_tolerance, err));
    }

    return BNND_OK;
}

bnnd_status result_append_file(result_file *result, const char *folder, int64_t first,
                               bnnd_error *err) {
    result_file *part = NULL;
    bnnd_status status = result_open(folder, &part, err);
    if (status == BNND_OK)
        status = append_part(result, part, first, err);
    result_close(part);
    return status == BNND_NOT_FOUND ? damaged(err) : status;
}

bnnd_status result_sync(result_file *result, bnnd_error *err) {
    return fdatasync(result->fd) == 0 ? BNND_OK : file_failure("write", result->path.text, err);
}

/* ---- Reading ---- */

static bnnd_status read_start(result_file *result, mapped_file file, bnnd_error *err) {
    result_header *header = &result->header;
    if (file.size < sizeof *header)
        return damaged(err);

    memcpy(header, file.bytes, sizeof *header);
    const char *text = file.bytes + sizeof *header;
    if (memcmp(header->magic, RESULT_MAGIC, sizeof header->magic) != 0)
        return damaged(err);
    if (header->format > RESULT_FORMAT)
        return FAIL(err, BNND_CONFLICT, "newer_format",
                    "The job's result is stored in format %u, and this bnnd reads up to %d. "
                    "Upgrade bnnd, or submit the job again.",
                    header->format, RESULT_FORMAT);
    if (header->format < 1 || (uint64_t)header->json_bytes > file.size - sizeof *header ||
        header->checksum != header_checksum(header, text))
        return damaged(err);

    TRY(json_load_text(text, header->json_bytes, 0, &result->json, NULL, err));
    return result->json ? encoding_from_json(result->json, &result->encoding, err)
                        : FAIL_MEMORY(err);
}

static bnnd_status restore_extras(result_file *result, bnnd_error *err) {
    const json_t *names = json_object_get(result->json, "gradient");
    const size_t count = json_array_size(names);
    result->gradient = calloc(count + 1, sizeof *result->gradient);
    if (!result->gradient)
        return FAIL_MEMORY(err);
    for (size_t i = 0; i < count; i++)
        result->gradient[i] = json_string_value(json_array_get(names, i));

    bnnd_predict_query *request = &result->answer.request;
    request->gradient = (bnnd_names){result->gradient, (int)count};
    request->probability_intervals = json_object_get(result->json, "probability_intervals");
    return BNND_OK;
}

static void restore_options(result_file *result) {
    const result_header *header = &result->header;
    table_answer *answer = &result->answer;
    answer->encoding = &result->encoding;
    answer->level = header->level;
    answer->max_piece_rows = header->max_piece_rows;

    answer->request = (bnnd_predict_query){.levels = &answer->level,
                                           .level_count = 1,
                                           .quantiles = header->quantiles,
                                           .quantile_count = (int)header->quantile_count,
                                           .samples = (int)header->samples,
                                           .seed = header->seed,
                                           .margins = header->conformal ? answer->margins : NULL};
    memcpy(answer->holds_target, header->holds_target, sizeof answer->holds_target);
}

bnnd_status result_open(const char *folder, result_file **out, bnnd_error *err) {
    TRY(allocate_result(folder, out, err));
    result_file *result = *out;
    result->fd = open(result->path.text, O_RDONLY | O_CLOEXEC);
    if (result->fd < 0)
        return file_failure("read", result->path.text, err);

    mapped_file file;
    TRY(file_map_open(result->fd, result->path.text, &file, err));
    const bnnd_status status = read_start(result, file, err);
    file_unmap(&file);
    TRY(status);

    restore_options(result);
    TRY(restore_extras(result, err));
    return allocate_piece(result, err);
}

bnnd_status result_open_kept(result_file *result, const char *folder, int64_t most_rows,
                             bnnd_error *err) {
    return kept_open(folder, MAX(most_rows, 1), &result->kept, err);
}

table_answer *result_answer(result_file *result) {
    return &result->answer;
}

int64_t result_rows(const result_file *result) {
    return result->header.rows;
}

int64_t result_piece_rows(const result_file *result) {
    return result->header.piece_rows;
}

bnnd_status result_read(result_file *result, int64_t first, int64_t count, bnnd_error *err) {
    const result_header *header = &result->header;
    table_answer *answer = &result->answer;
    answer_close(answer);
    answer->out_of_range = malloc(count + 1);
    if (!answer->out_of_range)
        return FAIL_MEMORY(err);

    TRY(bnnd_prediction_make(result->encoding.targets, result->encoding.shape.targets,
                             &answer->request, count, &answer->prediction, err));
    if (1 + (int64_t)bnnd_prediction_width(&answer->prediction) != header->row_values)
        return damaged(err);
    if (result->kept)
        TRY(table_window_read(result->kept, first, count, &answer->kept, err));

    for (int64_t row = 0; row < count; row++) {
        const int64_t place = (first + row) % header->piece_rows;
        if ((row == 0 || place == 0) && !read_piece(result, first + row - place))
            return damaged(err);
        const double *values = result->piece + place * header->row_values;
        answer->out_of_range[row] = values[0] != 0;
        bnnd_prediction_unpack(&answer->prediction, row, values + 1);
    }

    return BNND_OK;
}
