/* Gives a job's result. For a predict job that is its predictions, as a page of JSON like the reply
 * of the predict route, or as a stream of CSV. For a sweep it is the list of members. */
#include "server/api/job_result.h"

#include "server/api/fits.h"
#include "server/jobs/kinds/sweep/results.h"
#include "server/json/json.h"
#include "server/predict/reply.h"
#include "server/predict/result_file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_PAGE_ROWS = 1000 };

typedef struct {
    int64_t offset, limit; /* `limit` is 0 if the request gives none */
} row_range;

static const field_spec option_rows[] = {
    {"offset", FIELD_INT64, offsetof(row_range, offset), .min = 0, .max = BNND_MAX_ROWS,
     .help = "The first row or member to give, counted from 0."},
    {"limit", FIELD_INT64, offsetof(row_range, limit), .min = 1, .max = BNND_MAX_ROWS,
     .help = "The most rows to give (1000, or as CSV all), or members (all)."},
};
const field_table result_options = {option_rows, COUNT_OF(option_rows)};

/* The rows that are still to be sent. */
typedef struct {
    result_file *result;
    int64_t first, end;
} result_cursor;

static void close_cursor(void *context) {
    result_cursor *cursor = context;
    result_close(cursor->result);
    free(cursor);
}

static void set_row_range(result_cursor *cursor, int64_t offset, int64_t limit) {
    const int64_t rows = result_rows(cursor->result);
    cursor->first = MIN(offset, rows);
    cursor->end = MIN(offset + limit, rows);
}

/* ---- CSV ---- */

static bnnd_status next_lines(void *context, text_buffer *out, bool *done, bnnd_error *err) {
    result_cursor *cursor = context;
    table_answer *answer = result_answer(cursor->result);
    const int64_t piece_rows = result_piece_rows(cursor->result);
    const int64_t count = MIN(piece_rows - cursor->first % piece_rows, cursor->end - cursor->first);

    TRY(result_read(cursor->result, cursor->first, count, err));
    answer_write_csv(answer, out);
    answer->origin += count;
    cursor->first += count;
    *done = cursor->first == cursor->end;
    return text_check(out, err);
}

/* Takes ownership of the cursor. */
static bnnd_status reply_csv(http_request *request, const json_t *job, row_range range,
                             result_cursor *cursor, bnnd_error *err) {
    bnnd_notes warnings = {0};
    json_to_notes(json_object_get(job, "warnings"), &warnings);
    api_csv_headers(request, json_string_value(json_object_get(job, "fit")),
                    answer_seed(result_answer(cursor->result)), &warnings);

    set_row_range(cursor, range.offset, range.limit ? range.limit : BNND_MAX_ROWS);
    return reply_stream(request, MEDIA_CSV, (reply_source){next_lines, close_cursor, cursor}, err);
}

/* ---- JSON ---- */

/* Opens the page's JSON object, and writes the members that come before the predictions. */
static void write_opening(const json_t *job, const result_cursor *cursor, text_buffer *text) {
    static const char *const of_the_job[] = {"fit", "verdict", "warnings"};
    const table_answer *answer = result_answer(cursor->result);
    const int64_t rows = result_rows(cursor->result);

    text_printf(text, "{\"rows\":%" PRId64 ",\"offset\":%" PRId64 ",\"total_rows\":%" PRId64,
                cursor->end - cursor->first, cursor->first, rows);
    if (cursor->end < rows)
        text_printf(text, ",\"next\":%" PRId64, cursor->end);
    else
        text_add(text, ",\"next\":null");

    for (int i = 0; i < COUNT_OF(of_the_job); i++) {
        text_printf(text, ",\"%s\":", of_the_job[i]);
        text_json(text, json_object_get(job, of_the_job[i]));
    }
    const json_t *device = json_object_get(job, "device");
    text_add(text, ",\"device\":");
    text_json(text, json_is_array(device) ? json_array_get(device, 0) : device);

    if (answer->request.samples > 0)
        text_printf(text, ",\"seed\":%" PRIu64, answer->request.seed);
    text_printf(text, ",\"conformal\":%s,\"level\":", answer->request.margins ? "true" : "false");
    text_double(text, answer->level);
    text_add(text, ",");
}

/* The most rows that a page may turn out to have. */
static int64_t page_rows(result_file *result, row_range range) {
    const int64_t allowed = MIN(result_answer(result)->max_piece_rows, result_rows(result));
    return MIN(range.limit ? range.limit : USUAL_PAGE_ROWS, allowed);
}

static bnnd_status reply_page(http_request *request, const json_t *job, row_range range,
                              result_cursor *cursor, bnnd_error *err) {
    const table_answer *answer = result_answer(cursor->result);
    set_row_range(cursor, range.offset,
                  range.limit ? range.limit : page_rows(cursor->result, range));
    if (cursor->end - cursor->first > answer->max_piece_rows)
        return FAIL(err, BNND_TOO_LARGE, "reply_too_large",
                    "That page would hold over %d numbers. Give a `limit` of at most %" PRId64
                    ", or send Accept: text/csv for the whole.",
                    BNND_MAX_REPLY_VALUES, answer->max_piece_rows);

    TRY(result_read(cursor->result, cursor->first, cursor->end - cursor->first, err));
    text_buffer text = reply_buffer(request);
    write_opening(job, cursor, &text);
    answer_write_json(answer, &text);
    text_add(&text, "}\n");
    return reply_text(request, 200, MEDIA_JSON, &text, err);
}

/* ---- A sweep ---- */

/* A member that has not yet succeeded or failed is shown with the state of its job. */
static bnnd_status reply_members(http_request *request, const json_t *job, const char *folder,
                                 row_range range, bnnd_error *err) {
    json_t *all, *page = arena_keep(request_arena(request), json_array());
    const bnnd_status status = sweep_results_read(folder, &all, err);
    if (status == BNND_NOT_FOUND)
        return FAIL(err, BNND_CONFLICT, "no_result",
                    "The job %s has not begun, so it has no members to list yet.",
                    json_string_member(job, "id"));
    TRY(status);
    if (!arena_keep(request_arena(request), all))
        return FAIL_MEMORY(err);

    const int64_t count = (int64_t)json_array_size(all);
    const int64_t end = range.limit ? MIN(range.offset + range.limit, count) : count;
    for (int64_t i = range.offset; i < end; i++) {
        json_t *item = json_array_get(all, (size_t)i);
        if (json_is_null(json_object_get(item, "state")))
            TRY(json_put(item, "state", json_string(json_string_member(job, "state")), err));
        TRY(json_push(page, json_incref(item), err));
    }

    return reply_json(
        request, 200,
        json_pack("{sO so}", "items", page, "next", end < count ? json_integer(end) : json_null()),
        err);
}

/* ---- Any job ---- */

static bnnd_status check_has_result(const json_t *job, bnnd_error *err) {
    const char *id = json_string_member(job, "id"), *state = json_string_member(job, "state");
    if (strcmp(json_string_member(job, "kind"), "predict") != 0)
        return FAIL(err, BNND_CONFLICT, "no_result",
                    "The job %s makes a fit, not predictions. Look under /v1/fits for the id in "
                    "its `fit`.",
                    id);
    if (strcmp(state, "succeeded") == 0)
        return BNND_OK;
    if (json_is_string(json_object_get(job, "finished")))
        return FAIL(err, BNND_CONFLICT, "no_result",
                    "The job %s has no result, as its state is %s. POST /v1/jobs/%s/resume "
                    "continues it.",
                    id, state, id);
    return FAIL(err, BNND_CONFLICT, "job_unfinished",
                "The job %s has no result yet. GET /v1/jobs/%s?wait=true waits for it.", id, id);
}

bnnd_status job_result(api_server *server, http_request *request, bnnd_error *err) {
    row_range range = {0};
    json_t *job;
    TRY(request_options(request, &result_options, &range, err));
    TRY(collection_show(server, request_route(request)->data, request_ref(request), &job, err));
    if (!arena_keep(request_arena(request), job))
        return FAIL_MEMORY(err);

    const file_path folder = store_folder(server->store, KIND_JOB, json_string_member(job, "id"));
    if (strcmp(json_string_member(job, "kind"), "sweep") == 0)
        return reply_members(request, job, folder.text, range, err);
    TRY(check_has_result(job, err));

    result_cursor *cursor = calloc(1, sizeof *cursor);
    if (!cursor)
        return FAIL_MEMORY(err);
    bnnd_status status = result_open(folder.text, &cursor->result, err);
    if (status == BNND_NOT_FOUND)
        status = store_fail_missing_file(server->store, KIND_JOB, json_string_member(job, "id"),
                                         "damaged_result", err);
    const bool as_csv = request_prefers(request, "text/csv");
    if (status == BNND_OK)
        status = result_open_kept(
            cursor->result, folder.text,
            as_csv ? result_piece_rows(cursor->result) : page_rows(cursor->result, range), err);
    if (status == BNND_OK && as_csv)
        return reply_csv(request, job, range, cursor, err);
    if (status == BNND_OK)
        status = reply_page(request, job, range, cursor, err);
    close_cursor(cursor);
    return status;
}
