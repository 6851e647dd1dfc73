/* From what a job asks for to what will run: a resolved model and a list of stages. */
#ifndef BNND_SCHEDULE_H
#define BNND_SCHEDULE_H

#include "bnnd/method.h"
#include "bnnd/notes.h"
#include "bnnd/rows.h"
#include "bnnd/tuning.h"

/* What a job asks of the sampler. */
typedef struct {
    bnnd_method method;
    int chains, draws; /* 0 for the default */
    int warmup;        /* BNND_AUTO for the default */
    bnnd_options options;
    bnnd_tuning tuning;
    uint64_t seed;
    double max_seconds; /* 0 for no limit */
    bool has_start;     /* the chains start from an earlier fit */
    bool is_update;     /* that fit saw most of these rows, so a default fit can be short */
} bnnd_request;

/* What the records of a stage are. */
typedef enum {
    BNND_YIELDS_NOTHING,
    BNND_YIELDS_TRACE, /* records whose `step` and `lp` plot the progress of an optimiser */
    BNND_YIELDS_DRAWS, /* posterior draws, which replace those of any earlier stage */
} bnnd_stage_output;

/* One run of one sampler or optimiser. */
typedef struct {
    char phase[16]; /* "warm_start", "warmup", "optimizing" or "sampling" */
    bnnd_stage_output yields;
    double share; /* of the fit's expected time; the stages' shares sum to 1 */
    int sampler;  /* a bnnd_method, or SAMPLER_ADAM of infer/samplers/samplers.h */
    int iterations;
    bool stops_itself;   /* it stops on convergence; `iterations` is then a limit */
    float learning_rate; /* of an optimiser */
    int batch_rows;      /* 0 for all */
    bnnd_objective objective;
    float pull;       /* see bnnd_density_spec */
    bool continues;   /* takes over the previous stage's whole state, not its position alone */
    bool reviewed;    /* the chains are compared when it ends: see bnnd_review_stage */
    bool may_be_last; /* the fit ends here if its predictions have settled: see settling.h */
} bnnd_stage;

/* A fit's stages and options. Its network borrows the model's graph. */
typedef struct {
    bnnd_network network;
    bnnd_noise noise;
    int64_t rows;
    bool automatic;       /* the request's method was "auto" */
    bool is_smooth;       /* its model is the default one for a few rows */
    bool settles;         /* it samples in rounds, as settling.h describes */
    bnnd_request request; /* with defaults filled in; other methods' options stay 0 */
    double gradients;     /* roughly how many one chain evaluates */
    int stage_count;
    bnnd_stage stages[BNND_MAX_STAGES];
} bnnd_schedule;

/* Whether a likelihood of "auto" should be chosen to suit a numeric target's values (counts, a
 * bound, a skew). If not, it is the normal. */
bool bnnd_adapts_likelihood(const bnnd_model *model, bnnd_method method);

/* Whether the first target bends only gently, or clearly follows only a few of the inputs. It is
 * false for a table too large for the default model to need that. */
bool bnnd_looks_simple(const bnnd_rows *rows);

/* Replaces the model's "auto" fields with what suits this table and method. A prior of "auto"
 * stays, unless the rows are too few to learn its scales. */
void bnnd_resolve_model(bnnd_model *model, const bnnd_data_shape *shape, int64_t rows,
                        bnnd_method method);

/* What a request may leave to bnnd. A set of them has the bit 1 << choice for each. */
enum {
    BNND_CHOICE_METHOD,
    BNND_CHOICE_HIDDEN,
    BNND_CHOICE_ACTIVATION,
    BNND_CHOICE_LIKELIHOOD,
    BNND_CHOICE_NOISE,
    BNND_CHOICE_PRIOR,
    BNND_CHOICES
};

extern const char *const bnnd_choice_names[BNND_CHOICES];

int bnnd_automatic_choices(const bnnd_model *model, bnnd_method method);
/* Sets those fields of a resolved model back to "auto". */
void bnnd_unresolve_model(bnnd_model *model, int choices);

/* The `brevity` of the slots of `folds` folds, whose training rows add up to `fold_rows`. */
float bnnd_fold_brevity(const bnnd_schedule *schedule, int folds, int64_t fold_rows);

/* Resolves `model` in place and schedules its fit. Options that conflict give an error that names
 * the field. The schedule depends on these arguments alone, never on the device or the threads. */
bnnd_status bnnd_schedule_fit(bnnd_model *model, const bnnd_data_shape *shape, int64_t rows,
                              const bnnd_request *request, bnnd_schedule *out, bnnd_notes *warnings,
                              bnnd_error *err);

/* Doubles the chains while they stay within `max_chains` and each keeps enough draws. Every chain
 * runs as long as before but is thinned more, so the fit stores as many draws as before. */
void bnnd_schedule_add_chains(bnnd_schedule *schedule, int max_chains);

#endif
