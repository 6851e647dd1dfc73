/* `bnnd total`, `explain`, `effect` and `suggest`: what those routes give, as CSV, for an exported
 * fit with no daemon. */
#include "server/cli/commands.h"
#include "server/cli/local_fit.h"
#include "server/decide/decision.h"
#include "server/tables/table_read.h"

#include <inttypes.h>

typedef struct {
    decision_options options;
    local_settings local;
} decide_settings;

#define FLAGS_WITH(own) \
    { \
        (const field_spec[]){ \
            {NULL, FIELD_INLINE, offsetof(decide_settings, options), .members = &(own)}, \
            {NULL, FIELD_INLINE, offsetof(decide_settings, local), .members = &local_fields}}, \
            2 \
    }

static const field_table total_flags = FLAGS_WITH(total_fields);
static const field_table explain_flags = FLAGS_WITH(explain_fields);
static const field_table effect_flags = FLAGS_WITH(effect_fields);
static const field_table suggest_flags = FLAGS_WITH(suggest_fields);

/* Does nothing for a NULL `path`. */
static bnnd_status read_source(const decision *d, const char *path, table_options reading,
                               table_source *out, bnnd_error *err) {
    reading.fit = &d->fit->encoding;
    reading.also_read = d->options.by;
    return path ? table_read_path(table_path(path), &reading, &out->whole, d->warnings, err)
                : BNND_OK;
}

static bnnd_status decide(cli_call *call, const decision_kind *kind, local_fit *local, decision *d,
                          bnnd_error *err) {
    decide_settings settings = {.options = DEFAULT_DECISION_OPTIONS};
    const decision_options *options = &settings.options;
    TRY(cli_flags(call, &settings, err));
    if (kind->background == REQUIRED_BACKGROUND && !options->background)
        return FAIL_FIELD(err, "background",
                          "This averages over the fitted rows, which a fit's file does not hold. "
                          "Name their table, or one like it, with --background.");

    TRY(local_fit_open(cli_operand(call, 0), &settings.local, options->predicting.device, local,
                       err));
    d->fit = local->fit;
    d->options = *options;
    table_options reading = settings.local.reading;
    reading.is_pooled = !kind->answers_each_row;
    TRY(read_source(d, options->candidates ? options->candidates : cli_operand(call, 1), reading,
                    &d->rows, err));
    reading.is_pooled = true;
    TRY(read_source(d, options->background, reading, &d->background, err));

    TRY(kind->answer(d, err));
    if (d->options.predicting.seed != options->predicting.seed)
        fprintf(stderr, "seed: %" PRId64 "\n", d->options.predicting.seed);
    return print_text(&d->text, err);
}

static bnnd_status run(cli_call *call, const decision_kind *kind, bnnd_error *err) {
    local_fit local = {0};
    decision d = {.predictor = &local.predictor,
                  .as_csv = true,
                  .arena = cli_arena(call),
                  .warnings = &local.warnings};
    const bnnd_status status = decide(call, kind, &local, &d, err);
    decision_close(&d);
    local_fit_close(&local);
    return status;
}

static bnnd_status run_total(cli_call *call, bnnd_error *err) {
    return run(call, &total_decision, err);
}

static bnnd_status run_explain(cli_call *call, bnnd_error *err) {
    return run(call, &explain_decision, err);
}

static bnnd_status run_effect(cli_call *call, bnnd_error *err) {
    return run(call, &effect_decision, err);
}

static bnnd_status run_suggest(cli_call *call, bnnd_error *err) {
    return run(call, &suggest_decision, err);
}

const cli_command total_command = {
    .name = "total",
    .operands = "FILE DATA",
    .summary = "Prints the sum of an exported fit's target over a table's rows, with its interval.",
    .flags = &total_flags,
    .run = run_total,
};

const cli_command explain_command = {
    .name = "explain",
    .operands = "FILE DATA",
    .summary = "Prints each feature's contribution to an exported fit's prediction of each row.",
    .flags = &explain_flags,
    .run = run_explain,
};

const cli_command effect_command = {
    .name = "effect",
    .operands = "FILE",
    .summary = "Prints an exported fit's average prediction along one feature.",
    .flags = &effect_flags,
    .run = run_effect,
};

const cli_command suggest_command = {
    .name = "suggest",
    .operands = "FILE",
    .summary = "Prints the rows that an exported fit would try next.",
    .flags = &suggest_flags,
    .run = run_suggest,
};
