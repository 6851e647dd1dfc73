/* The program's commands. Each declares its flags once; parsing and --help follow from that. */
#ifndef BNND_SERVER_CLI_COMMANDS_H
#define BNND_SERVER_CLI_COMMANDS_H

#include "server/json/fields.h"

#include <signal.h>

/* One run of a command, with its arguments. Its functions are in arguments.c. */
typedef struct cli_call cli_call;

typedef struct {
    const char *name;
    const char *operands; /* as --help shows them, such as "FILE DATA": one word for each */
    const char *summary;
    const field_table *flags; /* the field data_dir is --data-dir; may be NULL */
    const char *short_flags;  /* "o" makes -o stand for the first flag that starts with o */
    bool from_environment;    /* --data-dir is also BNND_DATA_DIR */
    /* A failure's message is printed, and the program exits with 1. */
    bnnd_status (*run)(cli_call *call, bnnd_error *err);
} cli_command;

/* Runs a command, or prints its help. Returns the exit status: 1 for a failure and 2 for a usage
 * error. */
int cli_run(const cli_command *command, int count, char **arguments);

/* Parses the flags into `out`, the struct that the command's `flags` describe. A flag that was not
 * given leaves its member as it is. */
bnnd_status cli_flags(cli_call *call, void *out, bnnd_error *err);
const char *cli_operand(const cli_call *call, int index);
memory_arena *cli_arena(cli_call *call);

/* Blocks SIGINT and SIGTERM, and sets `out` to those two, for the command to wait on. Call it
 * before any thread starts, so that every thread inherits the mask. */
void cli_block_stop_signals(sigset_t *out);

/* Each is defined in the file of its name, and is a row of the table in main.c. */
extern const cli_command serve_command;
extern const cli_command predict_command;
extern const cli_command total_command, explain_command, effect_command,
    suggest_command; /* decide.c */
extern const cli_command fit_command;
extern const cli_command backup_command;
extern const cli_command devices_command, bench_command, tune_command;
extern const cli_command selftest_command;
extern const cli_command run_task_command;

#endif
