/* Writes the predictions of an answer's current piece, as JSON or as CSV. */
#ifndef BNND_SERVER_PREDICT_REPLY_H
#define BNND_SERVER_PREDICT_REPLY_H

#include "server/base/text.h"
#include "server/predict/answer.h"

/* The members `kept`, `out_of_range` and `targets` of an object, without its braces. */
void answer_write_json(const table_answer *answer, text_buffer *text);

/* A line for each row, after the header if the piece is the first. Text is escaped so that a
 * spreadsheet cannot take any cell for a formula. */
void answer_write_csv(const table_answer *answer, text_buffer *text);

#endif
