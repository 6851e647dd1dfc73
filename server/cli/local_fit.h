/* An exported fit on a device of this machine, for the commands that ask it something. */
#ifndef BNND_SERVER_CLI_LOCAL_FIT_H
#define BNND_SERVER_CLI_LOCAL_FIT_H

#include "server/predict/predictor.h"
#include "server/tables/options.h"

/* The flags that those commands share. */
typedef struct {
    bnnd_device_settings compute;
    table_options reading;
} local_settings;

extern const field_table local_fields;

typedef struct {
    open_fit *fit;
    bnnd_devices *devices;
    fit_predictor predictor;
    bnnd_notes warnings;
} local_fit;

/* The caller has zeroed `out`, and closes it even if this fails. `device` may be NULL. */
bnnd_status local_fit_open(const char *path, const local_settings *settings, const char *device,
                           local_fit *out, bnnd_error *err);
/* It also prints the warnings. */
void local_fit_close(local_fit *local);

/* The path of a table that the user named, where "-" is standard input. */
const char *table_path(const char *operand);

/* Prints the text on standard output, and empties it. */
bnnd_status print_text(text_buffer *text, bnnd_error *err);

#endif
