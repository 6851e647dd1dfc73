/* What `bnnd fit` prints: its progress and warnings on standard error, and then its outcome. */
#ifndef BNND_SERVER_CLI_FIT_DISPLAY_H
#define BNND_SERVER_CLI_FIT_DISPLAY_H

#include "server/jobs/runner.h"

/* Prints the notes from number `first` on, each after `label`. */
void print_notes(FILE *to, const char *label, const bnnd_notes *notes, int first);

/* These do nothing unless standard error is a terminal. */
void show_progress(const loaded_job *job, job_pace pace);
void clear_progress(void);

/* Prints the warnings after the first `shown`, and counts them in. */
void show_warnings(const loaded_job *job, int *shown);

/* `path` is the fit's file. */
void show_outcome(const loaded_job *job, const char *path, const json_t *description);

#endif
