/* Summaries of one quantity's draws, with ArviZ's R-hat and effective sample sizes. */
#ifndef BNND_CONVERGENCE_H
#define BNND_CONVERGENCE_H

#include "bnnd/error.h"

/* What cannot be known is NaN: all of it if a draw is not finite, `rhat` of a constant, and the
 * last three with under four draws a chain. One chain's `rhat` compares its two halves. */
typedef struct {
    double mean, sd, q05, q95;
    double rhat, ess_bulk, ess_tail;
} bnnd_summary;

/* Work space and tables that serve any number of quantities of one shape. */
typedef struct bnnd_summarizer bnnd_summarizer;

bnnd_status bnnd_summarizer_open(int chains, int draws, bnnd_summarizer **out, bnnd_error *err);
void bnnd_summarizer_close(bnnd_summarizer *summarizer);

/* Where the caller puts the next quantity: [chain][draw]. */
double *bnnd_summarizer_values(bnnd_summarizer *summarizer);
bnnd_summary bnnd_summarize(bnnd_summarizer *summarizer);

#endif
