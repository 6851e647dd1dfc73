#include "server/cli/local_fit.h"

#include "bnnd/selftest.h"

#include <string.h>

static const field_spec local_rows[] = {
    {"threads", FIELD_INT, offsetof(local_settings, compute.threads), .min = 1, .max = 1024,
     .help = "Compute threads (the cores that the process may use)."},
    {NULL, FIELD_INLINE, offsetof(local_settings, reading), .members = &table_option_fields},
};
const field_table local_fields = {local_rows, COUNT_OF(local_rows)};

bnnd_status local_fit_open(const char *path, const local_settings *settings, const char *device,
                           local_fit *out, bnnd_error *err) {
    bnnd_device *chosen;
    TRY(fit_open(path, &out->fit, err));
    TRY(bnnd_devices_open_checked(settings->compute, &out->devices, err));
    TRY(bnnd_devices_get(out->devices, device ? device : "auto", &chosen, err));
    TRY(bnnd_stream_open(chosen, BNND_STREAM_URGENT, &out->predictor.stream, err));
    return fit_predictor_fill(out->fit, &out->predictor, err);
}

void local_fit_close(local_fit *local) {
    for (int i = 0; i < local->warnings.count; i++)
        fprintf(stderr, "warning: %s\n", local->warnings.items[i].message);
    fit_predictor_close(&local->predictor);
    fit_close(local->fit);
    bnnd_devices_close(local->devices);
}

const char *table_path(const char *operand) {
    return strcmp(operand, "-") == 0 ? "/dev/stdin" : operand;
}

bnnd_status print_text(text_buffer *text, bnnd_error *err) {
    const bnnd_status status = text_check(text, err);
    if (status == BNND_OK)
        fwrite(text->bytes, 1, text->size, stdout);
    text_free(text);
    return status;
}
