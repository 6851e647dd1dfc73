/* The options of predicting and of evaluating, for routes and commands alike. */
#ifndef BNND_SERVER_PREDICT_OPTIONS_H
#define BNND_SERVER_PREDICT_OPTIONS_H

#include "server/json/fields.h"

typedef struct {
    double level; /* 0 where it is not given */
    bool conformal;
    const char *device; /* or NULL */
    number_list quantiles;
    int samples;
    int64_t seed;  /* negative where it is not given */
    int condition; /* likewise */
    bnnd_names keep;
    bool identifiers, gradient;
    double threshold; /* 0 where it is not given */
} predict_options;

#define DEFAULT_LEVEL 0.9
#define DEFAULT_PREDICT_OPTIONS ((predict_options){.seed = -1, .condition = -1})

/* Each fills a predict_options. The first has `level` and `device`, which the others include. */
extern const field_table interval_option_fields, predict_option_fields, evaluate_option_fields;

#endif
