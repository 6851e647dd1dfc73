/* Builds the mixture of a numeric target, and gives its moments, its log density and its PIT.
 * A part is a target. */
#include "infer/kernels/mixture.h"

DEVICE void gather_parameters(mixture m, GLOBAL const float *outputs, GLOBAL const float *sigmas,
                              int row, int target) {
    GLOBAL const bnnd_network *network = &m.query->network;
    mark_shares(m);
    gather_output(m, outputs, row, target, m.cell.offset, COLUMN_LOCATION);
    GLOBAL real *sigma = reals_of(m, COLUMN_SIGMA);
    if (network->sigma_source == BNND_SIGMA_OUTPUT) {
        gather_output(m, outputs, row, network->targets + target, 0.0f, COLUMN_SIGMA);
        FOR_DRAWS(i, m) sigma[i] = BNND_SIGMA_FLOOR + real_exp(sigma[i]);
    } else {
        GLOBAL const real *constant = (GLOBAL const real *)(sigmas + target * m.query->stride);
        FOR_DRAWS(i, m) sigma[i] = constant[i];
    }
}

DEVICE void describe_draws(mixture m) {
    GLOBAL const bnnd_network *network = &m.query->network;
    FOR_DRAWS(i, m) {
        const real location = reals_of(m, COLUMN_LOCATION)[i];
        const spread s = spread_of(reals_of(m, COLUMN_SIGMA)[i]);
        const moments found = likelihood_moments(network, m.cell.scale, location, s);
        reals_of(m, COLUMN_INVERSE_SIGMA)[i] = s.inverse;
        reals_of(m, COLUMN_MEAN)[i] = found.mean;
        reals_of(m, COLUMN_SD)[i] = found.sd;
        reals_of(m, COLUMN_LOG_LIKELIHOOD)[i] =
            m.cell.known ? likelihood_term(network, splat(m.cell.y), location, s).value
                         : splat(0.0f);
    }
}

KERNEL(predict_numbers, GLOBAL const query_info *query, GLOBAL const cell_info *cells,
       GLOBAL float *mixtures, GLOBAL double *answers, GLOBAL const float *outputs,
       GLOBAL const float *sigmas) {
    const mixture m = mixture_at(query, cells, mixtures, answers, SLOT, PART);
    gather_parameters(m, outputs, sigmas, SLOT, PART);
    describe_draws(m);

    const double mean = column_mean(TEAM, m, COLUMN_MEAN);
    const double epistemic = column_mean_square(TEAM, m, COLUMN_MEAN, mean);
    const double aleatoric = column_mean_square(TEAM, m, COLUMN_SD, 0.0);
    const double log_density = mixture_log_density(TEAM, SHARED, m);
    const mixture_tails seen = tails_at(TEAM, m, m.cell.y, query->wants_pit && m.cell.known);

    /* Searches run over counts themselves, and otherwise over what the location locates. */
    const int counts = query->counts;
    const int middle = counts ? COLUMN_MEAN : COLUMN_LOCATION;
    const double center = column_mean(TEAM, m, middle);
    const double between = column_mean_square(TEAM, m, middle, center);
    const double within = column_mean_square(TEAM, m, counts ? COLUMN_SD : COLUMN_SIGMA, 0.0);
    const float sharpest = column_max(SHARED, m, COLUMN_INVERSE_SIGMA);
    if (THREAD != 0) return;

    m.answer[ANSWER_LOG_DENSITY] = log_density;
    m.answer[ANSWER_MEAN] = mean;
    m.answer[ANSWER_EPISTEMIC_VARIANCE] = epistemic;
    m.answer[ANSWER_ALEATORIC_VARIANCE] = aleatoric;
    m.answer[ANSWER_PIT] = seen.below - (counts ? 0.5 * seen.density : 0.0);
    const int tame = fabs(center) < FARTHEST && between + within < (double)FARTHEST * FARTHEST;
    m.answer[ANSWER_CENTER] = tame ? center : 0.0;
    m.answer[ANSWER_WIDTH] = tame ? sqrt(between + within) : 1.0;
    m.answer[ANSWER_NARROWEST] = counts ? 0.0 : 1.0 / sharpest;
}
