/* Copies and frees an encoding. */
#include "models/encoding/internal.h"

#include "bnnd/util.h"

#include <stdlib.h>
#include <string.h>

bool encoding_copy_name(const char *name, char **out) {
    *out = name ? strdup(name) : NULL;
    return *out || !name;
}

bnnd_status bnnd_level_stats_alloc(bnnd_level_stats *stats, bool of_number, bnnd_error *err) {
    const size_t count = MAX(stats->count, 1);
    stats->values = of_number ? calloc(count, sizeof *stats->values) : NULL;
    stats->rows = calloc(count, sizeof *stats->rows);
    stats->effects = calloc(count * MAX(stats->responses, 1), sizeof *stats->effects);
    return stats->rows && stats->effects && (stats->values || !of_number) ? BNND_OK
                                                                          : FAIL_MEMORY(err);
}

static bnnd_status copy_feature(const bnnd_feature *from, bnnd_feature *to, bnnd_error *err) {
    const bnnd_level_stats *stats = &from->stats;
    *to = *from;
    to->name = NULL;
    to->stats = (bnnd_level_stats){.count = stats->count, .responses = stats->responses};
    TRY(bnnd_levels_copy(&from->levels, &to->levels, err));
    if (!encoding_copy_name(from->name, &to->name))
        return FAIL_MEMORY(err);
    if (stats->count == 0)
        return BNND_OK;

    TRY(bnnd_level_stats_alloc(&to->stats, stats->values, err));
    if (stats->values)
        memcpy(to->stats.values, stats->values, sizeof(double) * stats->count);
    memcpy(to->stats.rows, stats->rows, sizeof(float) * stats->count);
    memcpy(to->stats.effects, stats->effects, sizeof(float) * stats->count * stats->responses);
    return BNND_OK;
}

static bnnd_status copy_target(const bnnd_target *from, bnnd_target *to, bnnd_error *err) {
    *to = *from;
    to->name = NULL;
    to->values = (bnnd_levels){0};
    TRY(bnnd_levels_copy(&from->classes, &to->classes, err));
    TRY(bnnd_levels_copy(&from->values, &to->values, err));
    return encoding_copy_name(from->name, &to->name) ? BNND_OK : FAIL_MEMORY(err);
}

static bnnd_status copy_parts(const bnnd_encoding *from, bnnd_encoding *to, bnnd_error *err) {
    if (!to->features || !to->inputs || !to->targets ||
        !encoding_copy_name(from->weights, &to->weights) ||
        !encoding_copy_name(from->offset, &to->offset) ||
        !encoding_copy_name(from->censored, &to->censored) ||
        !encoding_copy_name(from->event, &to->event) ||
        !encoding_copy_name(from->time.name, &to->time.name) ||
        !encoding_copy_name(from->time.series, &to->time.series) ||
        !encoding_copy_name(from->spelling.missing, &to->spelling.missing))
        return FAIL_MEMORY(err);

    for (int i = 0; i < from->shape.inputs; i++) {
        to->inputs[i] = from->inputs[i];
        if (!encoding_copy_name(from->inputs[i].name, &to->inputs[i].name))
            return FAIL_MEMORY(err);
    }

    for (int i = 0; i < from->feature_count; i++)
        TRY(copy_feature(&from->features[i], &to->features[i], err));
    for (int i = 0; i < from->shape.targets; i++)
        TRY(copy_target(&from->targets[i], &to->targets[i], err));
    return bnnd_levels_copy(&from->identifiers, &to->identifiers, err);
}

bnnd_status bnnd_encoding_copy(const bnnd_encoding *encoding, bnnd_encoding *out, bnnd_error *err) {
    *out =
        (bnnd_encoding){.shape = encoding->shape,
                        .feature_count = encoding->feature_count,
                        .features = calloc(MAX(encoding->feature_count, 1), sizeof(bnnd_feature)),
                        .inputs = calloc(MAX(encoding->shape.inputs, 1), sizeof(bnnd_input)),
                        .targets = calloc(encoding->shape.targets, sizeof(bnnd_target)),
                        .channel_size = encoding->channel_size,
                        .copies = encoding->copies,
                        .weights_are = encoding->weights_are,
                        .sketch_count = encoding->sketch_count,
                        .time = encoding->time,
                        .spelling = {.decimal = encoding->spelling.decimal,
                                     .date_order = encoding->spelling.date_order}};
    memcpy(out->sketch, encoding->sketch, sizeof out->sketch);
    out->time.name = NULL;
    out->time.series = NULL;

    const bnnd_status status = copy_parts(encoding, out, err);
    if (status != BNND_OK)
        bnnd_encoding_free(out);
    return status;
}

void bnnd_encoding_free(bnnd_encoding *encoding) {
    for (int i = 0; encoding->features && i < encoding->feature_count; i++) {
        free(encoding->features[i].name);
        bnnd_levels_free(&encoding->features[i].levels);
        free(encoding->features[i].stats.values);
        free(encoding->features[i].stats.rows);
        free(encoding->features[i].stats.effects);
    }

    for (int i = 0; encoding->inputs && i < encoding->shape.inputs; i++)
        free(encoding->inputs[i].name);
    for (int i = 0; encoding->targets && i < encoding->shape.targets; i++) {
        free(encoding->targets[i].name);
        bnnd_levels_free(&encoding->targets[i].classes);
        bnnd_levels_free(&encoding->targets[i].values);
    }

    bnnd_levels_free(&encoding->identifiers);
    free(encoding->features);
    free(encoding->inputs);
    free(encoding->targets);
    free(encoding->weights);
    free(encoding->offset);
    free(encoding->censored);
    free(encoding->event);
    free(encoding->time.name);
    free(encoding->time.series);
    free(encoding->spelling.missing);
    *encoding = (bnnd_encoding){0};
}
