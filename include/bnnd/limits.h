/* Every limit of bnnd, each set well above what real use needs. Kernels include this file, so it
 * holds only macros. */
#ifndef BNND_LIMITS_H
#define BNND_LIMITS_H

/* Tables */
#define BNND_MAX_ROWS 100000000
#define BNND_MAX_COLUMNS 10000
#define BNND_MAX_COLUMN_NAME_BYTES 2000
#define BNND_MAX_CELLS 500000000 /* rows times columns, before and after encoding */
#define BNND_MAX_LEVELS 100000   /* of a categorical column; one with more counts as text */

/* Models */
#define BNND_MAX_LAYERS 64 /* that have parameters, the output layer and embeddings among them */
#define BNND_MAX_LISTED_LAYERS 256 /* of any type */
#define BNND_MAX_LAYER_INPUTS 16   /* that are added or concatenated at once */
#define BNND_MAX_EMBEDDINGS 16
#define BNND_MAX_ACTIVATIONS 4000000 /* values that all the layers together compute for one row */
#define BNND_MAX_WIDTH 16384
#define BNND_MAX_TARGETS 256
#define BNND_MAX_CLASSES 1000 /* of one target */
#define BNND_MAX_COMPONENTS 8 /* of a mixture */
#define BNND_MAX_VALUES 32    /* of an ordinal target, or a number that is treated as discrete */
#define BNND_MAX_OWN_PARAMETERS (BNND_MAX_VALUES - 1) /* of a likelihood, such as cutpoints */
#define BNND_MAX_PARAMETERS 50000000

/* Neural ODEs */
#define BNND_MAX_STATES 32 /* targets and latent states together */
#define BNND_MAX_SUBSTEPS 1000
#define BNND_MAX_ADAPTIVE_STEPS 10000
#define BNND_MAX_TIME_STEPS 16000000 /* in a table; a float must count them exactly */
#define BNND_MAX_GAP_STEPS 10000     /* steps into which one long gap between rows is divided */

/* Fits */
#define BNND_MAX_CHAINS 16384
#define BNND_MAX_DRAWS 1000000 /* kept per chain */
#define BNND_MAX_STEPS 1000000000
#define BNND_MAX_TREE_DEPTH 15
#define BNND_MAX_DENSE_DIMENSION 2048
#define BNND_MAX_RANK 32 /* of a low-rank metric, or of SVI's covariance */
#define BNND_MAX_FOLDS 20
#define BNND_MAX_SUMMARY_PARAMETERS 1000000
#define BNND_MAX_TRACE_POINTS 200000 /* in a reply, over all chains; a longer trace is thinned */
#define BNND_MAX_STAGES 8

/* Jobs */
#define BNND_MAX_UNFINISHED_JOBS 1000
#define BNND_MAX_RUNNING_JOBS 32 /* that share one device at a time */
#define BNND_MAX_JOB_STRIKES 5   /* crashes of the daemon during a job with no checkpoint between */
#define BNND_MAX_JOB_DEVICES 16
#define BNND_MAX_SWEEP_MEMBERS 10000

/* Predictions */
#define BNND_MAX_PREDICTION_DRAWS 20000 /* a fit with more is thinned */
#define BNND_MAX_QUANTILES 200
#define BNND_MAX_SAMPLES 100000
#define BNND_MAX_SUGGESTIONS 200 /* in one batch */
#define BNND_MAX_REPLY_VALUES 20000000
#define BNND_MAX_CACHED_DRAW_BYTES 1073741824 /* on one device, not counting the latest fit's */

/* Requests */
#define BNND_MAX_BODY_BYTES 17179869184 /* of a table or an imported fit */
#define BNND_MAX_JSON_BYTES 33554432    /* of any other body */
#define BNND_MAX_JSON_VALUES 1000000
/* The JSON inside a fit lists every level, so it may exceed the two limits above by this factor. */
#define BNND_FIT_JSON_TIMES 8
#define BNND_MAX_LISTED_LEVELS 1000 /* shown for one column in a description */
#define BNND_MAX_JSON_DEPTH 32
#define BNND_MAX_HEADER_BYTES 65536 /* the request line and the headers together */
#define BNND_MAX_NAME_BYTES 128     /* of a name, or an Idempotency-Key */
#define BNND_MAX_PAGE_ITEMS 1000
#define BNND_MAX_CONNECTIONS 512
#define BNND_MIN_UPLOAD_BYTES_PER_SECOND 1000 /* on average, once the idle timeout has passed */

#endif
