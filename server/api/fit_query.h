/* Asks a stored fit about the rows of a table. The predict, evaluate and /v2 routes share this:
 *
 *     fit_query_open;  set `options`;  fit_query_table;  reply from `answer`;  fit_query_close
 */
#ifndef BNND_SERVER_API_FIT_QUERY_H
#define BNND_SERVER_API_FIT_QUERY_H

#include "server/api/server.h"
#include "server/predict/answer.h"
#include "server/tables/table_read.h"

/* The state of one request to a fit. */
typedef struct {
    api_server *server;
    const http_request *request;
    double started;
    resource_id id;
    const open_fit *fit;
    bnnd_device *device;
    predict_options options;
    bnnd_notes warnings;
    table_answer answer;
    bnnd_table kept;
    memory_arena arena;
} fit_query;

/* Acquires the fit that the request names. `out` needs fit_query_close even if this fails. */
bnnd_status fit_query_open(api_server *server, const http_request *request, fit_query *out,
                           bnnd_error *err);
/* Parses the table with the fit's column types, and computes `answer` for all its rows. */
bnnd_status fit_query_table(fit_query *query, http_body table, table_options reading,
                            answer_purpose purpose, bnnd_error *err);
void fit_query_close(fit_query *query);

/* Stops the work once the client has gone. */
bnnd_watch fit_query_watch(fit_query *query);

/* The verdict in the fit's diagnostics, or JSON's null. The reference is borrowed. */
json_t *fit_query_verdict(const fit_query *query);
/* Adds `fit`, `device`, `verdict` and `warnings` to a reply's object, each after a comma. */
void fit_query_write_facts(const fit_query *query, text_buffer *text);

#endif
