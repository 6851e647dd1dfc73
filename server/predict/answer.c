/* Sends each step to single_fit.c, or for a fit of groups to routing.c. */
#include "server/predict/answer.h"

#include "server/predict/routing.h"

static bnnd_status take_table(table_answer *answer, const bnnd_table *table, bnnd_notes *warnings,
                              bnnd_error *err) {
    return answer->fit->groups ? routes_open(answer, table, warnings, err)
                               : single_fit_encode(answer, table, warnings, err);
}

bnnd_status answer_open(const open_fit *fit, const bnnd_table *table,
                        const predict_options *options, answer_purpose purpose,
                        bnnd_notes *warnings, table_answer *out, bnnd_error *err) {
    TRY(answer_prepare(fit, table, options, purpose, warnings, out, err));
    TRY(take_table(out, table, warnings, err));
    return answer_condition_series(out, err);
}

bnnd_status window_add_columns_of_fit(table_window *window, const bnnd_encoding *encoding,
                                      bnnd_error *err) {
    for (int f = 0; f < encoding->feature_count; f++)
        TRY(table_window_add_column(window, encoding->features[f].name, err));
    for (int t = 0; t < encoding->shape.targets; t++)
        TRY(table_window_add_column(window, encoding->targets[t].name, err));
    TRY(table_window_add_column(window, encoding->weights, err));
    TRY(table_window_add_column(window, bnnd_censoring_column(encoding), err));
    return table_window_add_column(window, encoding->offset, err);
}

bnnd_status answer_check_table(table_answer *answer, const bnnd_table_pieces *pieces,
                               bnnd_error *err) {
    if (answer->fit->groups)
        return routes_survey(answer, pieces, err);
    return bnnd_encode_check_pieces(answer->encoding, pieces, answer->warnings, err);
}

bnnd_status answer_set_rows(table_answer *answer, const bnnd_table *table, int64_t origin,
                            bnnd_error *err) {
    answer_close(answer);
    answer->origin = origin;
    return take_table(answer, table, NULL, err);
}

bnnd_status answer_rows(table_answer *answer, fit_predictor *predictor, int64_t first,
                        int64_t count, bnnd_error *err) {
    TRY(answer_begin_piece(answer, first, count, err));
    return answer->routes ? routes_predict(answer, predictor, count, err)
                          : single_fit_predict(answer, predictor->predictor, count, err);
}

void answer_close(table_answer *answer) {
    routes_close(answer);
    single_fit_close(answer);
}
