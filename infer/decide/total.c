/* Adds up posterior predictive samples over rows. */
#include "infer/decide/estimate.h"

#include "bnnd/util.h"

#include <stdlib.h>

bnnd_status bnnd_totals_alloc(bnnd_totals *totals, bnnd_error *err) {
    const size_t count = MAX((size_t)totals->groups * totals->outcome_count, 1);
    totals->means = calloc(count, sizeof *totals->means);
    totals->sums = calloc(count * totals->samples, sizeof *totals->sums);
    return totals->means && totals->sums ? BNND_OK : FAIL_MEMORY(err);
}

void bnnd_totals_free(bnnd_totals *totals) {
    free(totals->means);
    free(totals->sums);
    free(totals->shares);
}

void bnnd_totals_add(bnnd_totals *totals, const bnnd_prediction *prediction, const int *groups) {
    for (int64_t row = 0; row < prediction->rows; row++)
        for (int o = 0; o < totals->outcome_count; o++) {
            const bnnd_target_prediction *p = &prediction->targets[totals->outcomes[o].target];
            const int class = totals->outcomes[o].class;
            const size_t at = (size_t)(groups ? groups[row] : 0) * totals->outcome_count + o;
            totals->means[at] +=
                class < 0 ? p->mean[row] : p->probability[row * p->classes + class];

            const double *samples = p->samples + row * totals->samples;
            double *sums = totals->sums + at * totals->samples;
            for (int s = 0; s < totals->samples; s++)
                sums[s] += class < 0 || isnan(samples[s]) ? samples[s] : samples[s] == class;
        }
}

/* Systematic resampling: moves the samples that stay to the front, and counts them. */
static int keep_shares(double *sums, const double *shares, int samples) {
    int kept = 0;
    double due = 0.5;
    for (int s = 0; s < samples; s++) {
        due += shares[s];
        if (due >= kept + 1)
            sums[kept++] = sums[s];
    }
    return kept;
}

/* The mean is the sum of the rows' exact means, which has no Monte Carlo error. */
void bnnd_totals_estimate(bnnd_totals *totals, double level, bnnd_estimate *out) {
    for (size_t at = 0; at < (size_t)totals->groups * totals->outcome_count; at++) {
        double *sums = totals->sums + at * totals->samples;
        int count = totals->samples;
        if (totals->shares)
            count = keep_shares(sums, totals->shares + at % totals->outcome_count * count, count);
        out[at] = estimate_of(sums, count, level);
        out[at].mean = totals->means[at];
    }
}
