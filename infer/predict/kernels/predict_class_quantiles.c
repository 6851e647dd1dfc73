/* A quantile, over the draws, of each class's probability: the least of them that a share p of the
 * draws do not exceed. SLOT is the row, and PART is one quantile of one target. `probabilities` is
 * [quantile]; mixture.h has the other shapes. */
#include "infer/predict/kernels/mixture.h"

/* The floats from 0 to 1 are in the order of their bits, so this many bisections find any one. */
enum { BISECTIONS = 30 };

DEVICE double count_at_most(LOCAL double *sum_scratch, mixture m, int column, float limit) {
    real count = splat(0.0f);
    FOR_DRAWS(i, m) {
        count += pick(reals_of(m, column)[i] <= limit, reals_of(m, COLUMN_MASK)[i], splat(0.0f));
    }
    return block_sum(sum_scratch, sum_of_lanes(count));
}

KERNEL(predict_class_quantiles, GLOBAL const query_info *query, GLOBAL const cell_info *cells,
       GLOBAL float *mixtures, GLOBAL double *answers, GLOBAL const double *probabilities) {
    const mixture m = mixture_at(query, cells, mixtures, answers, SLOT, PART / query->quantiles);
    const int which = PART % query->quantiles, classes = m.cell.classes;
    const double wanted = probabilities[which] * query->draws;

    for (int c = 0; c < classes; c++) {
        int low = 0, high = bits_from_float(1.0f);
        for (int step = 0; step < BISECTIONS; step++) {
            const int middle = low + (high - low) / 2;
            const int enough = count_at_most(SUM_SCRATCH, m, COLUMN_CLASSES + c,
                                             float_from_bits(middle)) >= wanted;
            low = enough || middle == high ? low : middle + 1;
            high = enough ? middle : high;
        }

        const double mean = m.answer[ANSWER_LIST + c];
        if (THREAD == 0)
            m.answer[ANSWER_LIST + classes + c * query->quantiles + which] =
                mean == mean ? float_from_bits(high) : mean;
    }
}
