/* `bnnd serve`: opens the daemon, serves until a signal comes, and closes it. */
#include "bnnd/version.h"
#include "server/api/routes.h"
#include "server/api/server.h"
#include "server/api/upkeep.h"
#include "server/cli/commands.h"
#include "server/http/listener.h"
#include "server/http/socket.h"
#include "server/json/log.h"

#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <strings.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

typedef struct {
    const char *host, *allow_group, *token_file, *read_token_file, *tls_cert, *tls_key;
    int port;
    bool stop_on_eof;
    server_settings server;
} serve_settings;

static bnnd_status parse_size(json_t *value, const field_context *place, void *member,
                              bnnd_error *err) {
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"", 1},         {"kB", 1e3},     {"MB", 1e6},     {"GB", 1e9},    {"TB", 1e12},
                 {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};

    char *unit;
    const double count = strtod(json_string_value(value), &unit);
    for (int i = 0; i < COUNT_OF(units); i++) {
        const double bytes = count * units[i].bytes;
        if (strcasecmp(unit, units[i].name) != 0 || !(bytes >= 1 && bytes < 0x1p53))
            continue;
        *(int64_t *)member = (int64_t)bytes;
        return BNND_OK;
    }
    return field_refuse(value, place, "a size such as 500MB, 20GB or 1TiB", err);
}

#define MEMBER(name) offsetof(serve_settings, name)

static const field_spec flag_rows[] = {
    {"host", FIELD_STRING, MEMBER(host),
     .help = "The address to listen on (127.0.0.1). Any but a loopback one needs --token-file."},
    {"port", FIELD_INT, MEMBER(port), .max = 65535,
     .help = "The port to listen on (8750); 0 picks a free one."},
    {"data_dir", FIELD_STRING, MEMBER(server.data_dir),
     .help = "Where everything is kept ($XDG_DATA_HOME/bnnd, or ~/.local/share/bnnd)."},
    {"quota", FIELD_CUSTOM, MEMBER(server.quota), .parse = parse_size,
     .help = "The most that the data folder may hold, such as 20GB (no limit)."},
    {"max_memory", FIELD_CUSTOM, MEMBER(server.max_memory), .parse = parse_size,
     .help = "The most memory to hold, such as 4GB (80% of the machine's or the container's)."},
    {"retention_days", FIELD_NUMBER, MEMBER(server.retention_days), .max = 36500, .above_min = true,
     .help = "Deletes whatever has no name once it is this old (never)."},
    {"device", FIELD_STRING, MEMBER(server.device),
     .help = "The default device: cpu, cuda[:N], opencl[:N], gpu or auto (auto)."},
    {"threads", FIELD_INT, MEMBER(server.compute.threads), .min = 1, .max = 1024,
     .help = "Compute threads (the cores that the process may use)."},
    {"simd", FIELD_STRING, MEMBER(server.compute.simd),
     .help = "Forces the CPU's SIMD path: baseline, avx2 or avx512 (the best that it has)."},
    {"allow_group", FIELD_STRING, MEMBER(allow_group),
     .help = "A group whose members may use a daemon with no token (only its own user and root)."},
    {"token_file", FIELD_STRING, MEMBER(token_file),
     .help = "A file with the bearer token that requests must then bear."},
    {"read_token_file", FIELD_STRING, MEMBER(read_token_file),
     .help = "A file with a second token, which can predict and watch but change nothing."},
    {"tls_cert", FIELD_STRING, MEMBER(tls_cert),
     .help = "A certificate chain in PEM. With --tls-key, the daemon speaks only HTTPS."},
    {"tls_key", FIELD_STRING, MEMBER(tls_key), .help = "The certificate's private key, in PEM."},
    {"max_body_bytes", FIELD_CUSTOM, MEMBER(server.max_body_bytes), .parse = parse_size,
     .help = "The largest table or imported fit to take, such as 200MB (16GiB)."},
    {"stop_on_eof", FIELD_BOOL, MEMBER(stop_on_eof),
     .help = "Stops once standard input ends, as a pipe does when the parent process dies."},
    {"idle_seconds", FIELD_INT, MEMBER(server.idle_seconds), .min = 1, .max = 86400,
     .help = "How long a client may be silent, or take over its headers (120)."},
    {NULL, FIELD_INLINE, MEMBER(server.cluster), .members = &slurm_flags},
};
static const field_table flags = {flag_rows, COUNT_OF(flag_rows)};

/* Sets up the signals and raises the limit on open files. It must run before any thread starts, so
 * that all threads leave the stop signals to wait_for_signal. */
static void prepare_process(sigset_t *stop_signals) {
    cli_block_stop_signals(stop_signals);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a write past `ulimit -f` then fails as on a full disk */

    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0)
        return;
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
}

static bool input_has_ended(void) {
    char ignored[4096];
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    return poll(&input, 1, 0) > 0 && read(STDIN_FILENO, ignored, sizeof ignored) <= 0;
}

/* Once it has freed a large block, glibc serves blocks of that size from its heaps, and keeps twice
 * as much free at the top of each thread's, where malloc_trim does not reach. Setting the threshold
 * stops that: a large block is then mapped, takes only the pages it uses, and gives them back. */
static void map_large_blocks(void) {
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
}

static void wait_for_signal(http_listener *listener, sigset_t *stop_signals, bool stop_on_eof) {
    while (sigtimedwait(stop_signals, NULL, &(struct timespec){.tv_sec = 1}) < 0 &&
           !(stop_on_eof && input_has_ended())) {
        listener_tick(listener);
        /* glibc keeps the gaps between small blocks, so without this the daemon would stay as large
         * as it ever was. */
        malloc_trim(0);
    }

    /* A second Ctrl-C ends the process at once, which loses nothing that was acknowledged. */
    sigdelset(stop_signals, SIGTERM);
    pthread_sigmask(SIG_UNBLOCK, stop_signals, NULL);
    log_event("info", "stopping", NULL);
}

static void exit_at_once(int signal_number) {
    (void)signal_number;
    _exit(0);
}

/* Shuts down in order, but exits after 1.6 s if a request or a job is stuck in one long
 * computation. That is safe: everything that was acknowledged is on disk, and a job resumes from
 * its last checkpoint. */
static void stop(http_listener *listener, upkeep_thread *upkeep, api_server *server) {
    static const struct itimerval deadline = {.it_value = {1, 600000}}, never = {0};
    signal(SIGALRM, exit_at_once);
    setitimer(ITIMER_REAL, &deadline, NULL);

    listener_quiesce(listener);
    scheduler_stop(server->jobs);
    listener_stop(listener);
    upkeep_stop(upkeep);
    server_close(server);

    setitimer(ITIMER_REAL, &never, NULL);
}

static void announce(const api_server *server, const listener_settings *http,
                     const char *authority) {
    const char *scheme = http->tls.key.size > 0 ? "https://" : "http://";
    log_event("info", "started",
              json_pack("{ss ss+ ss so sI}", "version", BNND_VERSION, "url", scheme, authority,
                        "device", bnnd_device_describe(server->device).id, "data_dir",
                        json_of_string(server->settings.data_dir), "max_memory",
                        (json_int_t)server->memory.limit));
    printf("listening on %s%s\n", scheme, authority);
    fflush(stdout);
}

/* This fills in the `server`, `memory` and `scratch` of `http`. */
static bnnd_status serve(const serve_settings *settings, listener_settings http,
                         const char *authority, bnnd_error *err) {
    sigset_t stop_signals;
    prepare_process(&stop_signals);
    map_large_blocks();

    api_server server;
    TRY(server_open(&settings->server, &server, err));
    http.server = &server;
    http.memory = &server.memory;
    http.scratch = store_scratch(server.store);

    http_listener *listener;
    upkeep_thread *upkeep = NULL;
    bnnd_status status = upkeep_start(&server, &upkeep, err);
    if (status == BNND_OK)
        status = listener_start(&http, &listener, err);
    if (status != BNND_OK) {
        upkeep_stop(upkeep);
        server_close(&server);
        return status;
    }

    announce(&server, &http, authority);
    wait_for_signal(listener, &stop_signals, settings->stop_on_eof);
    stop(listener, upkeep, &server);
    return BNND_OK;
}

static bnnd_status listen_and_serve(const serve_settings *settings, const tls_identity *tls,
                                    bnnd_error *err) {
    listener_settings http = {.access.host = settings->host,
                              .tls = *tls,
                              .idle_seconds = settings->server.idle_seconds,
                              .max_body_bytes = settings->server.max_body_bytes,
                              .routes = api_routes};
    TRY(access_read_tokens(settings->token_file, settings->read_token_file, &http.access, err));
    TRY(access_allow_group(settings->allow_group, &http.access, err));

    listening_socket socket;
    TRY(socket_listen(&http.access, settings->port, &socket, err));
    http.socket = socket.fd;
    const bnnd_status status = serve(settings, http, socket.authority, err);
    close(socket.fd);
    return status;
}

static bnnd_status run(cli_call *call, bnnd_error *err) {
    const file_path data_dir = store_default_folder();
    serve_settings settings = {
        .host = "127.0.0.1",
        .port = 8750,
        .server = {.data_dir = data_dir.text,
                   .device = "auto",
                   .idle_seconds = 120,
                   .max_body_bytes = BNND_MAX_BODY_BYTES,
                   .cluster = DEFAULT_SLURM_SETTINGS},
    };
    TRY(cli_flags(call, &settings, err));
    TRY(slurm_settings_complete(&settings.server.cluster, cli_arena(call), err));
    settings.server.needs_token = settings.token_file != NULL;

    tls_identity tls;
    bnnd_status status = tls_read(settings.tls_cert, settings.tls_key, &tls, err);
    if (status == BNND_OK)
        status = listen_and_serve(&settings, &tls, err);
    tls_free(&tls);
    return status;
}

const cli_command serve_command = {
    .name = "serve",
    .summary = "Runs the daemon.",
    .flags = &flags,
    .from_environment = true,
    .run = run,
};
