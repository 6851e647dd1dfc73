/* Puts a table to a stored fit, for whichever route brought it:
 *
 *     consult_open, then set `options`, consult_table, a reply from `answer`, and consult_close. */
#ifndef BNND_SERVER_CONSULT_H
#define BNND_SERVER_CONSULT_H

#include "server/api/server.h"
#include "server/formats/table_read.h"
#include "server/predict/answer.h"

/* All that one request holds. */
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
} consultation;

/* Holds the fit that the request names. `out` needs consult_close even if this fails. */
bnnd_status consult_open(api_server *server, const http_request *request, consultation *out,
                         bnnd_error *err);
/* Reads the table as the fit would, and answers for all its rows. */
bnnd_status consult_table(consultation *c, http_body table, table_options reading,
                          answer_purpose purpose, bnnd_error *err);
void consult_close(consultation *c);

/* The fit's, or JSON's null. */
json_t *consult_verdict(const consultation *c);

#endif
