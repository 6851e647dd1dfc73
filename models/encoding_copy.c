/* Copies and frees an encoding. */
#include "models/encoding_parts.h"

#include "bnnd/util.h"

#include <stdlib.h>
#include <string.h>

bool encoding_copy_name(const char *name, char **out) {
    *out = name ? strdup(name) : NULL;
    return *out || !name;
}

static bnnd_status copy_parts(const bnnd_encoding *from, bnnd_encoding *to, bnnd_error *err) {
    if (!to->features || !to->inputs || !to->targets ||
        !encoding_copy_name(from->weights, &to->weights) ||
        !encoding_copy_name(from->offset, &to->offset) ||
        !encoding_copy_name(from->time.name, &to->time.name) ||
        !encoding_copy_name(from->time.series, &to->time.series) ||
        !encoding_copy_name(from->spelling.missing, &to->spelling.missing))
        return FAIL_MEMORY(err);
    for (int i = 0; i < from->shape.inputs; i++) {
        to->inputs[i] = from->inputs[i];
        if (!encoding_copy_name(from->inputs[i].name, &to->inputs[i].name)) return FAIL_MEMORY(err);
    }
    for (int i = 0; i < from->feature_count; i++) {
        to->features[i] = from->features[i];
        to->features[i].name = NULL;
        TRY(bnnd_levels_copy(&from->features[i].levels, &to->features[i].levels, err));
        if (!encoding_copy_name(from->features[i].name, &to->features[i].name))
            return FAIL_MEMORY(err);
    }
    for (int i = 0; i < from->shape.targets; i++) {
        to->targets[i] = from->targets[i];
        to->targets[i].name = NULL;
        TRY(bnnd_levels_copy(&from->targets[i].classes, &to->targets[i].classes, err));
        if (!encoding_copy_name(from->targets[i].name, &to->targets[i].name))
            return FAIL_MEMORY(err);
    }
    return BNND_OK;
}

bnnd_status bnnd_encoding_copy(const bnnd_encoding *encoding, bnnd_encoding *out, bnnd_error *err) {
    *out =
        (bnnd_encoding){.shape = encoding->shape,
                        .feature_count = encoding->feature_count,
                        .features = calloc(MAX(encoding->feature_count, 1), sizeof(bnnd_feature)),
                        .inputs = calloc(MAX(encoding->shape.inputs, 1), sizeof(bnnd_input)),
                        .targets = calloc(encoding->shape.targets, sizeof(bnnd_target)),
                        .time = encoding->time,
                        .spelling = {.decimal = encoding->spelling.decimal,
                                     .date_order = encoding->spelling.date_order}};
    out->time.name = out->time.series = NULL;
    const bnnd_status status = copy_parts(encoding, out, err);
    if (status != BNND_OK) bnnd_encoding_free(out);
    return status;
}

void bnnd_encoding_free(bnnd_encoding *encoding) {
    for (int i = 0; encoding->features && i < encoding->feature_count; i++) {
        free(encoding->features[i].name);
        bnnd_levels_free(&encoding->features[i].levels);
    }
    for (int i = 0; encoding->inputs && i < encoding->shape.inputs; i++)
        free(encoding->inputs[i].name);
    for (int i = 0; encoding->targets && i < encoding->shape.targets; i++) {
        free(encoding->targets[i].name);
        bnnd_levels_free(&encoding->targets[i].classes);
    }
    free(encoding->features);
    free(encoding->inputs);
    free(encoding->targets);
    free(encoding->weights);
    free(encoding->offset);
    free(encoding->time.name);
    free(encoding->time.series);
    free(encoding->spelling.missing);
    *encoding = (bnnd_encoding){0};
}
