/* Spawns a program with its output in memory files, and polls for its end. */
#include "server/slurm/command.h"

#include "bnnd/util.h"
#include "server/base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* The commands time out by themselves well before this, except that sbatch waits for room in a full
 * queue. */
static const double TIMEOUT_SECONDS = 150;
enum { POLL_NANOSECONDS = 5000000, LOCK_DESCRIPTOR = 3 };

void command_add(command_line *line, const char *format, ...) {
    char *item;
    va_list args;
    va_start(args, format);
    if (line->count < MAX_ARGUMENTS && vasprintf(&item, format, args) >= 0)
        line->items[line->count++] = item;
    else
        line->failed = true;
    va_end(args);
}

/* The daemon's environment, without the variables that would filter what squeue shows and what
 * scancel cancels. Those of sbatch stay, so that an account or a QOS can be set. */
static char **make_environment(void) {
    size_t count = 0, kept = 0;
    while (environ[count])
        count++;

    char **variables = calloc(count + 1, sizeof *variables);
    for (size_t i = 0; variables && i < count; i++)
        if (strncmp(environ[i], "SQUEUE_", 7) != 0 && strncmp(environ[i], "SCANCEL_", 8) != 0)
            variables[kept++] = environ[i];
    return variables;
}

/* Returns an errno value, or 0. The child's signals are reset, because the daemon blocks and
 * ignores some that it needs. */
static int spawn(const command_line *line, const int outputs[2], int lock, pid_t *child) {
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);

    posix_spawn_file_actions_init(&files);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    char **variables = make_environment();
    const bool is_ready =
        variables &&
        posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0) == 0 &&
        posix_spawn_file_actions_adddup2(&files, outputs[0], STDOUT_FILENO) == 0 &&
        posix_spawn_file_actions_adddup2(&files, outputs[1], STDERR_FILENO) == 0 &&
        (lock < 0 || posix_spawn_file_actions_adddup2(&files, lock, LOCK_DESCRIPTOR) == 0);
    const int cause =
        is_ready ? posix_spawnp(child, line->items[0], &files, &attributes, line->items, variables)
                 : ENOMEM;

    free(variables);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return cause;
}

/* Waits for the child, killing it on `stop` or at the time `end`. Returns whether it succeeded. */
static bool wait_for_child(pid_t child, const _Atomic int *stop, double end) {
    int status = 0;
    pid_t ended;
    while ((ended = waitpid(child, &status, WNOHANG)) == 0) {
        if ((stop && *stop) || bnnd_seconds() > end)
            kill(child, SIGKILL);
        nanosleep(&(struct timespec){.tv_nsec = POLL_NANOSECONDS}, NULL);
    }
    return ended == child && WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

static bnnd_status read_output(int fd, text_buffer *out, bnnd_error *err) {
    mapped_file file;
    TRY(file_map_open(fd, "a command's output", &file, err));
    text_add(out, "");
    text_bytes(out, file.bytes, file.size);
    file_unmap(&file);
    return text_check(out, err);
}

/* Makes an error of the command's standard error, on one line. */
static bnnd_status fail_with_stderr(const char *name, int errors, bool was_killed,
                                    bnnd_error *err) {
    text_buffer message = {0};
    bnnd_status status = read_output(errors, &message, err);
    while (message.size > 0 && message.bytes[message.size - 1] == '\n')
        message.bytes[--message.size] = '\0';
    for (size_t i = 0; i < message.size; i++)
        if (message.bytes[i] == '\n')
            message.bytes[i] = ' ';

    const bool has_timed_out =
        was_killed || (message.size > 0 && strcasestr(message.bytes, "timed out"));
    if (status == BNND_OK)
        status = FAIL(err, BNND_CONFLICT, has_timed_out ? SLURM_TIMED_OUT : SLURM_FAILED,
                      "Slurm's %s failed: \"%.500s\".", name,
                      message.size ? message.bytes : "no answer");
    text_free(&message);
    return status;
}

static bnnd_status run(const command_line *line, const int outputs[2], command_context context,
                       text_buffer *output, bnnd_error *err) {
    if (line->failed)
        return FAIL_MEMORY(err);
    const char *name = line->items[0];
    if (outputs[0] < 0 || outputs[1] < 0)
        return file_failure("run", name, err);

    pid_t child;
    const int cause = spawn(line, outputs, context.lock, &child);
    if (cause != 0)
        return FAIL(err, BNND_CONFLICT, SLURM_FAILED,
                    "Slurm's %s cannot be run: %s. It must be on the daemon's PATH.", name,
                    strerror_r(cause, (char[128]){0}, 128));

    const double end = bnnd_seconds() + TIMEOUT_SECONDS;
    if (wait_for_child(child, context.stop, end))
        return read_output(outputs[0], output, err);
    if (context.stop && *context.stop)
        return FAIL(err, BNND_CONFLICT, COMMAND_STOPPED, "The job was stopped.");
    return fail_with_stderr(name, outputs[1], bnnd_seconds() > end, err);
}

bnnd_status command_run(command_line *line, command_context context, text_buffer *output,
                        bnnd_error *err) {
    const int outputs[2] = {memfd_create("output", MFD_CLOEXEC),
                            memfd_create("errors", MFD_CLOEXEC)};
    const bnnd_status status = run(line, outputs, context, output, err);

    for (int i = 0; i < 2; i++)
        if (outputs[i] >= 0)
            close(outputs[i]);
    while (line->count > 0)
        free(line->items[--line->count]);
    return status;
}
