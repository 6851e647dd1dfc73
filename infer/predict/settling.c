#include "bnnd/settling.h"

#include "bnnd/predict.h"
#include "bnnd/util.h"
#include "infer/run/state.h"

#include <float.h>
#include <stdlib.h>

/* A fit has settled in its first round if its Monte Carlo error costs a row less than this, in
 * nats. That is an RMSE half a percent above that of an endless run. */
static const double TOLERANCE = 0.005;
/* An update's first round is under a third as long, so its error is that much larger. */
static const double UPDATE_TOLERANCE = 0.02;

/* While a mixture's spare component is emptying, it inflates the sd and barely moves the density.
 * So the logarithm of the sd must also fall by less than this many times the tolerance. */
static const double NARROWING_PER_NAT = 20;

/* A change in one row's log density counts for at most this, so that no outlier decides. */
static const double GREATEST_CHANGE = 3;

static int compared_rows(const bnnd_schedule *schedule) {
    return (int)MIN(schedule->rows, SETTLING_ROWS);
}

/* log(exp(a) + exp(b)) */
static double log_add(double a, double b) {
    return a == -INFINITY ? b : MAX(a, b) + log1p(exp(-fabs(a - b)));
}

/* `each` is [target][draw][row]. */
static void average_halves(const double *each, int draws, const bnnd_rows *rows,
                           round_summary *out) {
    const int half = draws / 2;
    for (int second = 0; second < 2; second++)
        for (int row = 0; row < rows->count; row++) {
            double sum = -INFINITY;
            for (int draw = second * (draws - half); draw < (second ? draws : half); draw++) {
                double joint = 0;
                for (int64_t target = 0; target < rows->targets; target++)
                    joint += each[(target * draws + draw) * rows->count + row];
                sum = log_add(sum, joint);
            }
            out->log_densities[second][row] = (float)(sum - log(half));
        }
}

static bnnd_status summarize_rows(bnnd_stream *stream, const bnnd_round *round,
                                  const bnnd_rows *rows, round_summary *out, bnnd_error *err) {
    const bnnd_predictor_spec spec = {
        .network = &round->schedule->network, .targets = round->targets, .draws = round->draws};
    bnnd_predictor *predictor;
    TRY(bnnd_predictor_open(stream, &spec, &predictor, err));

    double *each = malloc(sizeof *each * rows->targets * round->draws->draws * rows->count);
    const bnnd_status status =
        each ? bnnd_predict_each_draw(predictor, rows, 0, each, NULL, err) : FAIL_MEMORY(err);
    if (status == BNND_OK)
        average_halves(each, round->draws->draws, rows, out);

    free(each);
    bnnd_predictor_close(predictor);
    return status;
}

/* The geometric mean, over the rows and targets. */
static bnnd_status typical_variance(bnnd_stream *stream, const bnnd_predictor_spec *spec,
                                    const bnnd_rows *rows, float *out, bnnd_error *err) {
    bnnd_predictor *predictor;
    TRY(bnnd_predictor_open(stream, spec, &predictor, err));
    bnnd_prediction prediction;
    const bnnd_status status =
        bnnd_predict(predictor, rows, &(bnnd_predict_query){0}, &prediction, err);
    bnnd_predictor_close(predictor);
    TRY(status);

    double sum = 0;
    for (int t = 0; t < rows->targets; t++)
        for (int64_t row = 0; row < rows->count; row++)
            sum += log(fmax(prediction.targets[t].sd[row] / spec->targets[t].scale, FLT_EPSILON));
    *out = (float)exp(2 * sum / (double)(rows->count * rows->targets));

    bnnd_prediction_free(&prediction);
    return BNND_OK;
}

static bnnd_status summarize_spread(bnnd_stream *stream, const bnnd_round *round,
                                    const bnnd_rows *rows, round_summary *out, bnnd_error *err) {
    bnnd_draws half = *round->draws;
    half.draws /= 2;
    const bnnd_predictor_spec spec = {
        .network = &round->schedule->network, .targets = round->targets, .draws = &half};
    TRY(typical_variance(stream, &spec, rows, &out->variances[0], err));

    half.records = (const char *)half.records + half.draws * bnnd_record_bytes(half.dimension);
    return typical_variance(stream, &spec, rows, &out->variances[1], err);
}

/* A round that `max_seconds` would cut to less than this one's length could only do harm. */
static bool has_time_for_more(const bnnd_round *round, const chain_head *head) {
    const double allowed = round->schedule->request.max_seconds;
    return allowed <= 0 || (!head->shortened && 2.5 * round->spent_seconds < allowed);
}

bnnd_status bnnd_summarize_round(bnnd_stream *stream, const bnnd_round *round, void *state,
                                 bnnd_error *err) {
    slot_state *own = state;
    own->round.must_end = !has_time_for_more(round, &own->head) || round->draws->draws < 2;
    if (own->round.must_end)
        return BNND_OK;

    const int count = compared_rows(round->schedule);
    int64_t indices[SETTLING_ROWS];
    for (int i = 0; i < count; i++)
        indices[i] = round->rows->count * i / count;

    bnnd_rows rows = {0};
    bnnd_status status = bnnd_rows_select(round->rows, indices, count, &rows, err);
    if (status == BNND_OK)
        status = summarize_rows(stream, round, &rows, &own->round, err);
    if (status == BNND_OK && round->schedule->network.components > 1)
        status = summarize_spread(stream, round, &rows, &own->round, err);
    bnnd_rows_free(&rows);
    return status;
}

/* If the two halves' log densities differ by d, that of the whole round has an error of variance
 * about d^2 / 4, which costs half as much in expected log density. */
static double monte_carlo_loss(const bnnd_schedule *schedule, const void *states) {
    const size_t bytes = bnnd_state_bytes(schedule);
    double loss = 0;
    for (int row = 0; row < compared_rows(schedule); row++) {
        double halves[2] = {-INFINITY, -INFINITY};
        for (int chain = 0; chain < schedule->request.chains; chain++)
            for (int h = 0; h < 2; h++)
                halves[h] =
                    log_add(halves[h], state_at(states, bytes, chain)->round.log_densities[h][row]);

        const double change = fmin(fabs(halves[1] - halves[0]), GREATEST_CHANGE);
        loss += change * change / 8;
    }
    return loss / compared_rows(schedule);
}

/* The logarithm of the first half's typical sd over the second's. */
static double narrowing(const bnnd_schedule *schedule, const void *states) {
    double halves[2] = {0, 0};
    for (int chain = 0; chain < schedule->request.chains; chain++)
        for (int h = 0; h < 2; h++)
            halves[h] += state_at(states, bnnd_state_bytes(schedule), chain)->round.variances[h];
    return halves[1] > 0 ? log(halves[0] / halves[1]) / 2 : 0;
}

/* A longer round costs more, so it must have more to gain. */
static double tolerance_after(const bnnd_schedule *schedule, int stage) {
    const bnnd_request *request = &schedule->request;
    const double first = request->is_update ? UPDATE_TOLERANCE : TOLERANCE;
    return first * schedule->stages[stage].iterations / (request->draws * request->options.thin);
}

bool bnnd_has_settled(const void *state) {
    return ((const slot_state *)state)->head.settled_stage > 0;
}

bool bnnd_settle(const bnnd_schedule *schedule, int stage, void *states, int slots) {
    if (bnnd_has_settled(states) || !schedule->stages[stage].may_be_last)
        return bnnd_has_settled(states);

    const size_t bytes = bnnd_state_bytes(schedule);
    bool ends = false;
    for (int chain = 0; chain < schedule->request.chains; chain++)
        ends |= state_at(states, bytes, chain)->round.must_end;
    const double tolerance = tolerance_after(schedule, stage);
    ends = ends || (monte_carlo_loss(schedule, states) < tolerance &&
                    narrowing(schedule, states) < NARROWING_PER_NAT * tolerance);

    for (int slot = 0; ends && slot < slots; slot++)
        state_at(states, bytes, slot)->head.settled_stage = stage + 1;
    return ends;
}

bnnd_schedule bnnd_schedule_as_run(const bnnd_schedule *schedule, const void *state) {
    const chain_head *head = &((const slot_state *)state)->head;
    const int last = (bnnd_has_settled(state) ? head->settled_stage : head->stage) - 1;

    bnnd_schedule run = *schedule;
    for (int s = 1; s <= last; s++) {
        if (!run.stages[s - 1].may_be_last)
            continue;
        run.request.warmup += run.stages[s - 1].iterations;
        run.request.options.thin = run.stages[s].iterations / run.request.draws;
    }
    return run;
}
