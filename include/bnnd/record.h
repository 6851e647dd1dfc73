/* What a sampler reports with each draw. Kernels write this struct, and files store it as it is. */
#ifndef BNND_RECORD_H
#define BNND_RECORD_H

/* The parameters follow it as floats, padded to a multiple of 8 bytes. Names are ArviZ's. */
typedef struct {
    double lp; /* in a trace of SVI, the ELBO */
    double energy;
    float step_size;
    float acceptance_rate;
    int n_steps;
    int tree_depth;
    int diverging;
    int step; /* iterations of the stage so far */
} bnnd_record;

#endif
