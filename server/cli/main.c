/* The program's entry point: finds the command that the first argument names, and runs it. */
#include "bnnd/version.h"
#include "bnnd/words.h"
#include "server/cli/commands.h"

#include <string.h>
#include <sys/stat.h>

static const cli_command *const commands[] = {
    &serve_command,  &fit_command,      &predict_command,  &total_command,   &explain_command,
    &effect_command, &suggest_command,  &backup_command,   &devices_command, &tune_command,
    &bench_command,  &selftest_command, &run_task_command,
};

static void print_usage(FILE *to) {
    fprintf(to, "bnnd samples Bayesian neural networks, and predicts with intervals.\n\n"
                "Usage: bnnd COMMAND [ARGUMENTS]\n\nCommands:\n");
    for (int i = 0; i < COUNT_OF(commands); i++)
        fprintf(to, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    fprintf(to, "\nbnnd COMMAND --help describes one, and bnnd --version gives the version.\n");
}

/* What a command writes holds users' data, so only its owner may read it. The exception is a card's
 * timings, which one user may measure for the others. */
static int run_privately(const cli_command *command, int count, char **arguments) {
    if (command != &tune_command)
        umask(S_IRWXG | S_IRWXO);
    return cli_run(command, count, arguments);
}

static int run_named(const char *name, int count, char **arguments) {
    bnnd_nearest nearest = {.wanted = name};
    for (int i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(name, commands[i]->name) == 0)
            return run_privately(commands[i], count, arguments);
        bnnd_nearest_offer(&nearest, commands[i]->name);
    }

    fprintf(stderr, "bnnd: There is no command \"%s\". Did you mean %s?\nSee bnnd --help.\n", name,
            nearest.best);
    return 2;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_usage(stderr);
        return 2;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("bnnd " BNND_VERSION);
        return 0;
    }

    if (strcmp(argv[1], "--help") != 0 && strcmp(argv[1], "-h") != 0 &&
        strcmp(argv[1], "help") != 0)
        return run_named(argv[1], argc - 2, argv + 2);

    /* `bnnd help COMMAND` is the same as `bnnd COMMAND --help`. */
    if (argc > 2)
        return run_named(argv[2], 1, (char *[]){"--help"});
    print_usage(stdout);
    return 0;
}
