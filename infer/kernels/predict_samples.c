/* Samples from a cell's mixture, each from one draw, and copies what else is wanted of those draws.
 * A part is a target. */
#define ONE_DRAW_AT_A_TIME
#include "infer/kernels/mixture.h"
#include "models/kernels/random.h"

/* The least count whose lower tail reaches `uniform`: doubles a bound, then bisects. */
DEVICE float sample_count(mixture m, int draw, float uniform) {
    const float location = floats_of(m, COLUMN_LOCATION)[draw];
    float low = -1.0f, high = INFINITY;
    float k = (float)floor((double)at_most(floats_of(m, COLUMN_MEAN)[draw], FARTHEST));
    while (k > low && k < high && k < FARTHEST) {
        const tails at =
            likelihood_tails(&m.query->network, &m.query->tail, k, location, spread_at(m, draw));
        if (uniform < 0.5f ? at.below >= uniform : at.above <= 1.0f - uniform)
            high = k;
        else
            low = k;
        k = high == INFINITY ? 2.0f * k + 1.0f : (float)floor(0.5 * low + 0.5 * high);
    }
    return high;
}

DEVICE int sample_class(mixture m, int draw, float uniform) {
    int c = 0;
    for (float left = uniform; c + 1 < m.cell.classes; c++) {
        left -= floats_of(m, COLUMN_CLASSES + c)[draw];
        if (left < 0.0f) break;
    }
    return c;
}

DEVICE float sample_of(mixture m, int draw, random_bits bits) {
    if (m.cell.classes) return (float)sample_class(m, draw, uniform_from(bits.a));
    if (m.query->counts) return sample_count(m, draw, uniform_from(bits.a));
    const float noise =
        likelihood_noise(&m.query->network, normal_from(bits.a), normal_from(bits.b));
    return floats_of(m, COLUMN_LOCATION)[draw] + floats_of(m, COLUMN_SIGMA)[draw] * noise;
}

KERNEL(predict_samples, GLOBAL const query_info *query, GLOBAL const cell_info *cells,
       GLOBAL float *mixtures, GLOBAL double *answers) {
    const mixture m = mixture_at(query, cells, mixtures, answers, SLOT, PART);
    const unsigned long key = m.cell.noise_key;
    const random_source source =
        random_source_of(query->seed, (unsigned int)key, key >> 32, FOR_PREDICTION);
    for (int s = THREAD; s < query->samples; s += THREADS) {
        const int draw = (int)((query->first_draw + (long)s * query->draw_step) % query->draws);
        if (query->samples_at)
            m.answer[query->samples_at + s] = sample_of(m, draw, random_at(source, s));
        for (int c = 0; c < query->copies; c++)
            m.answer[query->copies_at + s * query->copies + c] =
                floats_of(m, query->copied_column + c)[draw];
    }
}
