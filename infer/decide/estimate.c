#include "infer/decide/estimate.h"

#include "bnnd/util.h"
#include "infer/statistics/vectors.h"

#include <stdlib.h>

bnnd_estimate estimate_of(double *values, int count, double level) {
    const double mean = mean_of(values, count);
    double variance = 0;
    if (isnan(mean))
        return (bnnd_estimate){NAN, NAN, NAN, NAN};
    for (int i = 0; i < count; i++)
        variance += (values[i] - mean) * (values[i] - mean) / count;

    qsort(values, count, sizeof *values, bnnd_compare_doubles);
    const int outside = (int)((1 - level) / 2 * (count - 1));
    return (bnnd_estimate){mean, sqrt(variance), values[outside], values[count - 1 - outside]};
}
