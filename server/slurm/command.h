/* Runs one of Slurm's commands as a child process, and waits for it. No shell is involved. */
#ifndef BNND_SERVER_SLURM_COMMAND_H
#define BNND_SERVER_SLURM_COMMAND_H

#include "server/base/text.h"

enum { MAX_ARGUMENTS = 24 };

/* Zeroed, it is empty. */
typedef struct {
    char *items[MAX_ARGUMENTS + 1];
    int count;
    bool failed; /* an argument could not be added */
} command_line;

__attribute__((format(printf, 2, 3))) void command_add(command_line *line, const char *format, ...);

/* The error codes of command_run: the command failed; the controller did not answer in time, and
 * may or may not have done what was asked; or the job was stopped while the command ran. */
#define SLURM_FAILED "slurm_failed"
#define SLURM_TIMED_OUT "slurm_timed_out"
#define COMMAND_STOPPED "stopped"

typedef struct {
    const _Atomic int *stop; /* the command is killed once this is not 0; may be NULL */
    int lock;                /* a locked descriptor that the command inherits, or -1 */
} command_context;

/* Frees `line`, and appends the command's standard output to `output`. If the command fails, the
 * error quotes its standard error. */
bnnd_status command_run(command_line *line, command_context context, text_buffer *output,
                        bnnd_error *err);

#endif
