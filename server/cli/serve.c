/* `bnnd serve`: opens the daemon, serves until a signal comes, and closes it. */
#include "bnnd/version.h"
#include "server/api/routes.h"
#include "server/api/server.h"
#include "server/cli/commands.h"
#include "server/http/listener.h"
#include "server/http/log.h"
#include "server/http/socket.h"

#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

typedef struct {
    const char *host, *token_file;
    int port;
    server_settings server;
} serve_settings;

#define MEMBER(name) offsetof(serve_settings, name)

static const field_spec flag_rows[] = {
    {"host", FIELD_STRING, MEMBER(host),
     .help = "The address to listen on (127.0.0.1). Any but a loopback one needs --token-file."},
    {"port", FIELD_INT, MEMBER(port), .max = 65535,
     .help = "The port to listen on (8750); 0 picks a free one."},
    {"data_dir", FIELD_STRING, MEMBER(server.data_dir),
     .help = "Where everything is kept ($XDG_DATA_HOME/bnnd, or ~/.local/share/bnnd)."},
    {"device", FIELD_STRING, MEMBER(server.device),
     .help = "The default device: cpu, cuda[:N], opencl[:N], gpu or auto (auto)."},
    {"threads", FIELD_INT, MEMBER(server.compute.threads), .min = 1, .max = 1024,
     .help = "Compute threads (the cores that the process may use)."},
    {"simd", FIELD_STRING, MEMBER(server.compute.simd),
     .help = "Forces the CPU's SIMD path: baseline, avx2 or avx512 (the best that it has)."},
    {"token_file", FIELD_STRING, MEMBER(token_file),
     .help = "A file with the bearer token that requests must then bear."},
    {"idle_seconds", FIELD_INT, MEMBER(server.idle_seconds), .min = 1, .max = 86400,
     .help = "How long a client may be silent, or take over its headers (120)."},
};
static const field_table flags = {flag_rows, COUNT_OF(flag_rows)};

static file_path default_data_dir(void) {
    const char *data = getenv("XDG_DATA_HOME"), *home = getenv("HOME");
    if (data && data[0] == '/') return path_join(data, "bnnd");
    return home && home[0] ? path_join(home, ".local/share/bnnd") : (file_path){"bnnd-data"};
}

/* Before any thread starts, so that all of them leave the signals to wait_for_signal. */
static void prepare_process(sigset_t *stops) {
    sigemptyset(stops);
    sigaddset(stops, SIGINT);
    sigaddset(stops, SIGTERM);
    pthread_sigmask(SIG_BLOCK, stops, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a write past `ulimit -f` then fails as on a full disk */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
}

static void wait_for_signal(http_listener *listener, sigset_t *stops) {
    while (sigtimedwait(stops, NULL, &(struct timespec){.tv_sec = 1}) < 0) listener_tick(listener);
    /* A second Ctrl-C ends the process at once, which loses nothing that was acknowledged. */
    sigdelset(stops, SIGTERM);
    pthread_sigmask(SIG_UNBLOCK, stops, NULL);
    log_event("info", "stopping", NULL);
}

static bnnd_status serve(const server_settings *settings, const listening_socket *socket,
                         const access_rules *access, bnnd_error *err) {
    sigset_t stops;
    prepare_process(&stops);
    api_server server;
    TRY(server_open(settings, &server, err));
    const listener_settings http = {
        socket->fd, *access, settings->idle_seconds, store_scratch(server.store),
        api_routes, &server};
    http_listener *listener;
    const bnnd_status status = listener_start(&http, &listener, err);
    if (status == BNND_OK) {
        log_event("info", "started",
                  json_pack("{ss so ss so}", "version", BNND_VERSION, "url",
                            json_of_string(socket->url), "device",
                            bnnd_device_describe(server.device).id, "data_dir",
                            json_of_string(settings->data_dir)));
        printf("listening on %s\n", socket->url);
        fflush(stdout);
        wait_for_signal(listener, &stops);
        listener_stop(listener);
    }
    server_close(&server);
    return status;
}

static bnnd_status run(cli_call *call, bnnd_error *err) {
    const file_path data_dir = default_data_dir();
    serve_settings settings = {
        .host = "127.0.0.1",
        .port = 8750,
        .server = {.data_dir = data_dir.text, .device = "auto", .idle_seconds = 120},
    };
    TRY(cli_flags(call, &settings, err));
    access_rules access = {.host = settings.host};
    if (settings.token_file) TRY(access_read_token(settings.token_file, &access, err));
    listening_socket socket;
    TRY(socket_listen(&access, settings.port, &socket, err));
    const bnnd_status status = serve(&settings.server, &socket, &access, err);
    close(socket.fd);
    return status;
}

const cli_command serve_command = {
    .name = "serve",
    .summary = "Runs the daemon.",
    .flags = &flags,
    .from_environment = true,
    .run = run,
};
