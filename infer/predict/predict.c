/* Turns a request into a query for the kernels, and their answers into a prediction.
 *
 * A number's nonconformity is its distance from the predictive median, in units of the distance
 * from there to the 5% or 95% quantile on its side (Sesia and Candes 2020, CQR-m). So a conformal
 * interval keeps the fit's own skew and its widening with the inputs, and any level can be had from
 * one set of scores. A rounded value counts by the nearest point of its interval. A class's
 * nonconformity is one less its probability. */
#include "infer/predict/predictor.h"

#include "bnnd/util.h"

#include <math.h>
#include <stdlib.h>

/* The quantiles from which nonconformity is measured. */
static const double conformal_quantiles[] = {0.05, 0.5, 0.95};

/* What store_answer needs in order to fill in a prediction. */
typedef struct {
    const device_draws *posterior;
    const query_info *info;
    bnnd_prediction *prediction;
    int64_t first; /* the prediction's row for the query's first */
    /* For each wanted quantile, its index among the distinct ones that the kernels find. The wanted
     * ones are the lower and upper ends of each interval, then the request's own quantiles, and
     * then conformal_quantiles. */
    int *quantile_index;
    int first_conformal;
} prediction_writer;

static double wanted_probability(const bnnd_predict_query *request, int wanted) {
    const int ends = 2 * request->level_count;
    if (wanted < ends)
        return 0.5 + (wanted % 2 ? 0.5 : -0.5) * request->levels[wanted / 2];
    if (wanted < ends + request->quantile_count)
        return request->quantiles[wanted - ends];
    return conformal_quantiles[wanted - ends - request->quantile_count];
}

/* A quantile of a discrete target, as a fractional index among its values. Each value's probability
 * is spread over a width of 1. */
static double quantile_of_values(const double *probability, int count, double p) {
    int index = 0;
    for (; index + 1 < count && p > probability[index]; index++)
        p -= probability[index];
    return index - 0.5 + p / probability[index];
}

/* The value, in encoded units, of wanted quantile number `wanted`. */
static double found_quantile(const prediction_writer *w, const answered_cell *answered,
                             int wanted) {
    if (!w->info->value_count)
        return answered->answer[ANSWER_LIST + w->quantile_index[wanted]];
    return quantile_of_values(answered->answer + ANSWER_LIST, w->info->value_count,
                              wanted_probability(&w->prediction->request, wanted));
}

/* Nonconformity is measured in encoded units. A zero has no logarithm, so a positive target with
 * zeros is measured as a multiple of its typical value instead. */
static bool has_hurdle(const prediction_writer *w) {
    return w->info->network.zeros == BNND_ZEROS_HURDLE;
}

static double to_conformal(const prediction_writer *w, const cell_info *cell, double encoded) {
    return has_hurdle(w) ? exp(cell->scale * encoded) : encoded;
}

static double from_conformal(const prediction_writer *w, const cell_info *cell, double value) {
    return has_hurdle(w) ? log(value < 0 ? 0 : value) / cell->scale : value;
}

static double conformal_quantile(const prediction_writer *w, const answered_cell *answered, int i) {
    return to_conformal(w, answered->cell, found_quantile(w, answered, w->first_conformal + i));
}

/* Stores the row's nonconformity and, given margins, replaces its first interval by the conformal
 * one. */
static void store_conformal(const prediction_writer *w, const answered_cell *answered,
                            int64_t row) {
    const bnnd_predict_query *request = &w->prediction->request;
    const bnnd_target_prediction *p = &w->prediction->targets[answered->target];
    const double min_width = w->info->counts ? 0.5 : has_hurdle(w) ? 0.01 : 1e-30;
    const double median = conformal_quantile(w, answered, 1);
    const double down = median - conformal_quantile(w, answered, 0) + min_width;
    const double up = conformal_quantile(w, answered, 2) - median + min_width;

    const cell_info *cell = answered->cell;
    const double half_value = w->info->value_count ? 0.5 : 0;
    const double bottom = to_conformal(w, cell, (double)cell->y - cell->below - half_value);
    const double top = to_conformal(w, cell, (double)cell->y + cell->above + half_value);
    const double y = cell->known ? CLAMP(median, bottom, top) : NAN;
    if (p->nonconformity)
        p->nonconformity[row] = y < median ? (median - y) / down : (y - median) / up;
    if (!request->margins || !request->level_count)
        return;

    const double margin = request->margins[answered->target];
    double lower = median - margin * down, upper = median + margin * up;
    if (w->info->counts) { /* the slack keeps a count whose score equals the margin */
        lower = fmax(ceil(lower - 1e-6), 0);
        upper = floor(upper + 1e-6);
    }
    p->lower[row * request->level_count] =
        value_in_units(w->posterior, answered->target, from_conformal(w, cell, lower));
    p->upper[row * request->level_count] =
        value_in_units(w->posterior, answered->target, from_conformal(w, cell, upper));
}

static void store_quantiles(const prediction_writer *w, const answered_cell *answered,
                            int64_t row) {
    const bnnd_predict_query *request = &w->prediction->request;
    const int t = answered->target, levels = request->level_count;
    const bnnd_target_prediction *p = &w->prediction->targets[t];

    for (int i = 0; i < levels; i++) {
        p->lower[row * levels + i] =
            value_in_units(w->posterior, t, found_quantile(w, answered, 2 * i));
        p->upper[row * levels + i] =
            value_in_units(w->posterior, t, found_quantile(w, answered, 2 * i + 1));
    }

    for (int i = 0; i < request->quantile_count; i++)
        p->quantiles[row * request->quantile_count + i] =
            value_in_units(w->posterior, t, found_quantile(w, answered, 2 * levels + i));

    if (request->calibration || request->margins)
        store_conformal(w, answered, row);
}

/* The likeliest class, unless the request has a threshold for the second. */
static int choose_label(const prediction_writer *w, const double *probability, int count) {
    const double threshold = w->prediction->request.threshold;
    if (threshold > 0)
        return probability[1] >= threshold;

    int best = 0;
    for (int c = 1; c < count; c++)
        if (probability[c] > probability[best])
            best = c;
    return best;
}

/* Stores the probabilities, label, PIT and CRPS of a discrete numeric target. */
static void store_discrete(const prediction_writer *w, const answered_cell *answered, int64_t row) {
    const bnnd_target_prediction *p = &w->prediction->targets[answered->target];
    const double *probability = answered->answer + ANSWER_LIST, *values = w->posterior->values;
    const int observed = (int)answered->cell->y;

    double below = 0, pit = 0, crps = 0;
    for (int i = 0; i < p->values; i++) {
        p->probability[row * p->values + i] = probability[i];
        if (i == observed)
            pit = below + probability[i] / 2;
        below += probability[i];
        if (i + 1 < p->values)
            crps += pow(below - (i >= observed), 2) * (values[i + 1] - values[i]);
    }

    p->label[row] = isnan(below) ? NAN : values[choose_label(w, probability, p->values)];
    if (p->pit)
        p->pit[row] = answered->cell->known ? pit : NAN;
    if (p->crps)
        p->crps[row] = answered->cell->known ? crps : NAN;
}

static void store_number(const prediction_writer *w, const answered_cell *answered, int64_t row) {
    const bnnd_target_prediction *p = &w->prediction->targets[answered->target];
    const double *answer = answered->answer;
    const double unit = unit_of_moments(w->posterior, answered->target);

    const double epistemic = answer[ANSWER_EPISTEMIC_VARIANCE];
    const double aleatoric = answer[ANSWER_ALEATORIC_VARIANCE];
    p->mean[row] = mean_in_units(w->posterior, answered->target, answer[ANSWER_MEAN]);
    p->sd[row] = unit * sqrt(epistemic + aleatoric);
    p->sd_epistemic[row] = unit * sqrt(epistemic);
    p->sd_aleatoric[row] = unit * sqrt(aleatoric);

    for (int s = 0, samples = w->info->samples; s < samples; s++)
        p->mean_samples[row * samples + s] =
            mean_in_units(w->posterior, answered->target, answer[w->info->copies_at + s]);
    store_quantiles(w, answered, row);

    if (p->values) {
        store_discrete(w, answered, row);
    } else if (answered->cell->known) {
        if (p->pit)
            p->pit[row] = answer[ANSWER_PIT];
        if (p->crps && !answered->cell->censoring)
            p->crps[row] = unit * (answer[ANSWER_CRPS_BELOW] + answer[ANSWER_CRPS_ABOVE]);
    }
}

/* The ranked probability score (Epstein 1969): the CRPS of ordered classes that lie 1 apart. */
static double ranked_probability_score(const double *probability, int classes, int observed) {
    double below = 0, score = 0;
    for (int c = 0; c + 1 < classes; c++) {
        below += probability[c];
        score += pow(below - (c >= observed), 2);
    }
    return score;
}

static void store_class(const prediction_writer *w, const answered_cell *answered, int64_t row) {
    const bnnd_target_prediction *p = &w->prediction->targets[answered->target];
    const double *margins = w->prediction->request.margins;
    const double *probability = answered->answer + ANSWER_LIST;
    const int classes = p->classes, samples = w->info->samples;

    double entropy = 0;
    for (int c = 0; c < classes; c++) {
        p->probability[row * classes + c] = probability[c];
        if (probability[c] != 0)
            entropy -= probability[c] * log(probability[c]);
        if (margins)
            p->plausible[row * classes + c] =
                1 - probability[c] <= margins[answered->target * classes + c];
        for (int s = 0; s < samples; s++)
            p->mean_samples[(row * samples + s) * classes + c] =
                answered->answer[w->info->copies_at + s * w->info->copies + c];
    }

    const double information = entropy - answered->answer[ANSWER_MEAN_ENTROPY];
    p->label[row] = isnan(entropy) ? NAN : (double)choose_label(w, probability, classes);
    p->entropy[row] = entropy;
    p->mutual_information[row] = information < 0 ? 0 : information; /* below 0 only by rounding */
    if (p->crps && answered->cell->known && bnnd_likelihoods[w->info->network.likelihood].ordered)
        p->crps[row] = ranked_probability_score(probability, classes, (int)answered->cell->y);
    if (p->nonconformity)
        p->nonconformity[row] =
            answered->cell->known ? 1 - probability[(int)answered->cell->y] : NAN;
}

static void store_probability_intervals(const prediction_writer *w, const answered_cell *answered,
                                        int64_t row) {
    const bnnd_target_prediction *p = &w->prediction->targets[answered->target];
    const int classes = p->classes + p->values;
    const double *ends = answered->answer + ANSWER_LIST + classes;
    for (int c = 0; c < classes; c++, ends += w->info->quantiles) {
        p->probability_lower[row * classes + c] = ends[w->quantile_index[0]];
        p->probability_upper[row * classes + c] = ends[w->quantile_index[1]];
    }
}

static void store_answer(void *context, const answered_cell *answered) {
    const prediction_writer *w = context;
    const int t = answered->target;
    const bnnd_target_prediction *p = &w->prediction->targets[t];
    const int64_t row = w->first + answered->row;

    const cell_info *cell = answered->cell;
    const double value = cell->known ? value_in_units(w->posterior, t, cell->y) : NAN;
    p->observed[row] = cell->censoring ? NAN : value;
    if (p->censored) {
        p->censoring[row] = cell->censoring;
        p->bound[row] = cell->censoring ? value : NAN;
    }

    p->log_density[row] =
        log_density_in_units(w->posterior, answered, answered->answer[ANSWER_LOG_DENSITY]);
    for (int s = 0, samples = w->info->samples; s < samples; s++)
        p->samples[row * samples + s] =
            value_in_units(w->posterior, t, answered->answer[w->info->samples_at + s]);

    if (p->probability_lower)
        store_probability_intervals(w, answered, row);
    if (p->classes)
        store_class(w, answered, row);
    else
        store_number(w, answered, row);
}

/* Lists each probability once, and returns how many that makes. Those that differ only by rounding,
 * as 0.05 and (1 - 0.9) / 2 do, count as one. */
static int list_probabilities(const bnnd_predict_query *request, int wanted, double *probabilities,
                              int *quantile_index) {
    int count = 0;
    for (int i = 0; i < wanted; i++) {
        const double p = wanted_probability(request, i), slack = 1e-12 * fmin(p, 1 - p);
        int place = 0;
        while (place < count && fabs(probabilities[place] - p) > slack)
            place++;
        if (place == count)
            probabilities[count++] = p;
        quantile_index[i] = place;
    }
    return count;
}

/* A stride of about 0.618 of the draws (the golden
 * section) spreads any number of samples evenly over the chains. It is coprime to their number, so
 * no draw is used twice before all are used. */
void order_draws(uint64_t seed, query_info *info) {
    info->first_draw = (int)(bnnd_mix64(seed) % (uint64_t)info->draws);
    info->draw_step = 1 + (int)(0.618 * info->draws);
    while (bnnd_gcd(info->draw_step, info->draws) != 1)
        info->draw_step++;
}

static void choose_draws(const device_draws *posterior, const bnnd_predict_query *request,
                         query_info *info) {
    info->seed = request->seed;
    info->samples = request->samples;
    order_draws(request->seed, info);
    query_copy_outcomes(posterior, info);
}

bnnd_status bnnd_predict_into(bnnd_predictor *predictor, const bnnd_rows *rows,
                              bnnd_prediction *prediction, int64_t first, bnnd_error *err) {
    const device_draws *posterior = predictor->posterior;
    const bnnd_predict_query *request = &prediction->request;
    const int first_conformal = 2 * request->level_count + request->quantile_count;
    const bool is_conformal = request->calibration || request->margins;
    const int wanted = posterior->classes
                           ? 2 * request->probability_intervals
                           : first_conformal + (is_conformal ? COUNT_OF(conformal_quantiles) : 0);

    double *probabilities = malloc((wanted + 1) * sizeof *probabilities);
    int *quantile_index = malloc((wanted + 1) * sizeof *quantile_index);
    bnnd_status status = probabilities && quantile_index ? BNND_OK : FAIL_MEMORY(err);
    if (status == BNND_OK) {
        predict_query query = {.info = posterior->base_query,
                               .probabilities = probabilities,
                               .wants_noise = request->samples > 0,
                               .wants_crps = request->crps && !posterior->classes,
                               .request = request,
                               .store = store_answer};
        prediction_writer w = {.posterior = posterior,
                               .info = &query.info,
                               .prediction = prediction,
                               .first = first,
                               .quantile_index = quantile_index,
                               .first_conformal = first_conformal};
        query.context = &w;

        query.info.quantiles = list_probabilities(request, wanted, probabilities, quantile_index);
        query.info.wants_pit = request->calibration;
        choose_draws(posterior, request, &query.info);
        status = query_run(predictor, rows, &query, err);
        prediction->missed_tolerance |= query.missed_tolerance;
    }

    free(probabilities);
    free(quantile_index);
    TRY(status);
    return predict_gradient(predictor, rows, prediction, first, err);
}

bnnd_status bnnd_predict(bnnd_predictor *predictor, const bnnd_rows *rows,
                         const bnnd_predict_query *request, bnnd_prediction *out, bnnd_error *err) {
    const device_draws *posterior = predictor->posterior;
    bnnd_target targets[BNND_MAX_TARGETS];
    const int count = posterior->base_query.network.targets,
              values = posterior->base_query.value_count;
    for (int t = 0; t < count; t++)
        targets[t] = (bnnd_target){.classes.count = posterior->targets[t].classes - values,
                                   .values.count = values,
                                   .censored = posterior->base_query.network.censored};

    TRY(bnnd_prediction_make(targets, count, request, rows->count, out, err));
    const bnnd_status status = bnnd_predict_into(predictor, rows, out, 0, err);
    if (status != BNND_OK)
        bnnd_prediction_free(out);
    return status;
}
