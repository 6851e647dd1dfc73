/* `bnnd predict`: an exported fit's predictions for a table, as CSV, with no daemon. */
#include "server/cli/commands.h"
#include "server/cli/local_fit.h"
#include "server/predict/kept.h"
#include "server/predict/reply.h"

#include <inttypes.h>

typedef struct {
    predict_options options;
    local_settings local;
} predict_settings;

static const field_spec flag_rows[] = {
    {NULL, FIELD_INLINE, offsetof(predict_settings, options), .members = &predict_option_fields},
    {NULL, FIELD_INLINE, offsetof(predict_settings, local), .members = &local_fields},
};
static const field_table flags = {flag_rows, COUNT_OF(flag_rows)};

/* All that the command holds. */
typedef struct {
    predict_settings settings;
    local_fit local;
    text_buffer file;
    bnnd_table table, kept;
    table_answer answer;
} predict_command_state;

static bnnd_status read_table(cli_call *call, predict_command_state *state, bnnd_error *err) {
    predict_options *options = &state->settings.options;
    table_options *reading = &state->settings.local.reading;
    reading->fit = &state->local.fit->encoding;
    TRY(text_read_file(&state->file, table_path(cli_operand(call, 1)), SIZE_MAX, err));
    TRY(table_read(state->file.bytes, state->file.size, reading, &state->table,
                   &state->local.warnings, err));

    TRY(keep_identifiers(reading->fit, &state->table, cli_arena(call), options, err));
    TRY(answer_open(state->local.fit, &state->table, options, TO_PREDICT, &state->local.warnings,
                    &state->answer, err));
    if (options->keep.count == 0)
        return BNND_OK;
    state->answer.kept = &state->kept;
    return kept_read(state->file.bytes, state->file.size, *reading, options->keep, &state->kept,
                     err);
}

/* Predicts and prints a bounded number of rows at a time. An empty table still gets its header. */
static bnnd_status print_pieces(predict_command_state *state, bnnd_error *err) {
    table_answer *answer = &state->answer;
    int64_t first = 0;
    do {
        const int64_t count = MIN(answer->max_piece_rows, answer->rows.count - first);
        TRY(answer_rows(answer, &state->local.predictor, first, count, err));

        text_buffer text = {0};
        answer_write_csv(answer, &text);
        TRY(print_text(&text, err));
        first += count;
    } while (first < answer->rows.count && !ferror(stdout));
    return BNND_OK;
}

static bnnd_status predict(cli_call *call, predict_command_state *state, bnnd_error *err) {
    const predict_options *options = &state->settings.options;
    TRY(cli_flags(call, &state->settings, err));
    TRY(local_fit_open(cli_operand(call, 0), &state->settings.local, options->device, &state->local,
                       err));

    const bnnd_status status = read_table(call, state, err);
    text_free(&state->file);
    bnnd_table_free(&state->table);
    TRY(status);

    if (options->samples > 0 && options->seed < 0)
        fprintf(stderr, "seed: %" PRIu64 "\n", state->answer.request.seed);
    return print_pieces(state, err);
}

static bnnd_status run(cli_call *call, bnnd_error *err) {
    predict_command_state state = {.settings.options = DEFAULT_PREDICT_OPTIONS};
    state.settings.options.identifiers = true;
    const bnnd_status status = predict(call, &state, err);
    answer_close(&state.answer);
    bnnd_table_free(&state.kept);
    local_fit_close(&state.local);
    return status;
}

const cli_command predict_command = {
    .name = "predict",
    .operands = "FILE DATA",
    .summary =
        "Prints as CSV the predictions of an exported fit for a table (- is standard input).",
    .flags = &flags,
    .run = run,
};
