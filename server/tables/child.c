/* See server/tables/child.h. */
#include "server/tables/child.h"

#include "bnnd/util.h"
#include "server/base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SILENT_MILLISECONDS = 60000 };

/* The child's standard streams, and the other end of its output. */
enum { INPUT, OUTPUT, ERRORS, OUTPUT_READ, DESCRIPTORS };

/* Returns an errno value, or 0. The child leads a process group, as the program may be a script
 * that starts another. */
static int spawn(const char *program, const char *const *arguments, const int fds[DESCRIPTORS],
                 pid_t *child) {
    sigset_t signals;
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETSIGMASK);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigaddset(&signals, SIGPIPE);
    posix_spawnattr_setsigdefault(&attributes, &signals);

    posix_spawn_file_actions_t actions;
    int cause = posix_spawn_file_actions_init(&actions);
    for (int stream = INPUT; stream <= ERRORS && cause == 0; stream++)
        cause = posix_spawn_file_actions_adddup2(&actions, fds[stream], stream);

    if (cause == 0)
        cause = posix_spawnp(child, program, &actions, &attributes, (char **)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return cause;
}

static bnnd_status failed(const char *cause, bnnd_error *err) {
    return FAIL(err, BNND_MALFORMED, "malformed_file", "%.*s", (int)strcspn(cause, "\n"), cause);
}

static bnnd_status copy_output(int fd, spool_file *spool, bnnd_error *err) {
    char block[1 << 16];
    for (;;) {
        if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, SILENT_MILLISECONDS) == 0)
            return failed("its reader hung", err);
        const ssize_t size = read(fd, block, sizeof block);
        if (size <= 0)
            return size == 0 ? BNND_OK : file_failure("read", "the converted table", err);
        TRY(spool_write(spool, block, (size_t)size, err));
    }
}

static bnnd_status await_child(pid_t child, int fds[DESCRIPTORS], spool_file *spool,
                               bnnd_error *err) {
    close(fds[OUTPUT]);
    fds[OUTPUT] = -1;
    const bnnd_status status = copy_output(fds[OUTPUT_READ], spool, err);
    if (status != BNND_OK)
        kill(-child, SIGKILL);

    int outcome = -1;
    waitpid(child, &outcome, 0);
    if (status != BNND_OK || outcome == 0)
        return status;

    char message[300] = {0};
    const bool has_message =
        WIFEXITED(outcome) && pread(fds[ERRORS], message, sizeof message - 1, 0) > 0;
    return failed(has_message ? message : "its reader crashed", err);
}

static bnnd_status open_streams(span input, spool_limits limits, int fds[DESCRIPTORS],
                                bnnd_error *err) {
    TRY(spool_open_file(limits, &fds[INPUT], err));
    TRY(spool_open_file(limits, &fds[ERRORS], err));
    TRY(file_write(fds[INPUT], input.at, span_size(input), "the table", err));

    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return file_failure("open", "a pipe", err);
    fds[OUTPUT_READ] = ends[0];
    fds[OUTPUT] = ends[1];
    return BNND_OK;
}

int64_t converter_bytes(void) {
    const int64_t most = 2000000000;
    const memory_claim *claim = memory_current();
    return claim ? MIN(claim->budget->capacity / 2, most) : most;
}

bnnd_status run_converter(const char *program, const char *const *arguments, span input,
                          spool_file *spool, bnnd_error *err) {
    if (!memory_take(converter_bytes()))
        return FAIL_MEMORY(err);

    int fds[DESCRIPTORS] = {-1, -1, -1, -1};
    bnnd_status status = open_streams(input, spool->limits, fds, err);
    if (status == BNND_OK) {
        pid_t child = 0;
        const int cause = spawn(program, arguments, fds, &child);
        errno = cause;
        status = cause ? file_failure("run", program, err) : await_child(child, fds, spool, err);
    }

    for (int i = 0; i < DESCRIPTORS; i++)
        if (fds[i] >= 0)
            close(fds[i]);
    memory_give_back(converter_bytes());
    return status;
}
