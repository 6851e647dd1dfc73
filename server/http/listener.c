/* Takes each request through libmicrohttpd's callbacks:
 *
 *     begin_request     when the request line has arrived
 *     advance_request   once with the headers, then with each piece of the body, then with none
 *     end_request       when the reply has been sent, or the client has disconnected
 *
 * A refusal is held back until the body has been read and thrown away. If it were sent earlier,
 * most clients would see only a broken pipe. */
#include "server/http/listener.h"

#include "server/http/deadlines.h"
#include "server/http/exchange.h"
#include "server/http/prometheus.h"
#include "server/http/traffic.h"
#include "server/json/log.h"

#include <math.h>
#include <netdb.h>
#include <string.h>
#include <strings.h>

enum {
    DRAINED_BYTES = 1 << 28, /* the most that is read only to be thrown away */
};

struct http_listener {
    listener_settings settings;
    struct MHD_Daemon *daemon;
    _Atomic bool stopping;
    _Atomic int requests; /* how many are in progress */
    connection_table connections;
    http_traffic traffic;
};

/* ---- Connections ---- */

static connection_entry *entry_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void set_deadline(struct MHD_Connection *connection, double deadline) {
    connection_entry *entry = entry_of(connection);
    if (entry && !entry->over_limit)
        entry->deadline = deadline;
}

static void set_current_request(struct MHD_Connection *connection, http_request *request) {
    connection_entry *entry = entry_of(connection);
    if (entry)
        entry->request = request;
    unparsed_set_request(request);
}

/* ---- Admission ---- */

static bnnd_status check_connection(http_request *request, route_access needed, bnnd_error *err) {
    const connection_entry *entry = entry_of(request->connection);
    if (entry && !entry->over_limit)
        return BNND_OK;

    reply_header(request, "Connection", "close");
    if (needed == ACCESS_OPEN)
        return BNND_OK;
    return deadlines_refuse(&request->listener->connections, entry, err);
}

static bnnd_status check_header_size(const http_request *request, bnnd_error *err) {
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE);
    if (!info || info->header_size <= BNND_MAX_HEADER_BYTES)
        return BNND_OK;
    return request_refuse_long_head(err);
}

/* Routes the request and checks its headers. If it must be refused, prepares that reply. */
static void admit(const listener_settings *settings, http_request *request) {
    bnnd_error err, routing_error, access_error;
    text_buffer allowed = {0};
    const bool routed =
        router_match(settings->routes, request, &allowed, &routing_error) == BNND_OK;
    const route_access needed = routed ? route_needs(request->route) : ACCESS_READ;
    connection_entry *entry = entry_of(request->connection);
    bool *is_user_allowed = entry ? &entry->is_user_allowed : &(bool){false};
    const int denied_status =
        access_refusal(&settings->access, request, needed, is_user_allowed, &access_error);

    if (check_connection(request, needed, &err) != BNND_OK) {
        reply_header(request, "Retry-After", "1");
        reply_refusal(request, 429, &err);
    } else if (check_header_size(request, &err) != BNND_OK) {
        reply_refusal(request, 431, &err);
    } else if (denied_status) {
        if (denied_status == 401)
            reply_header(request, "WWW-Authenticate", "Bearer");
        reply_refusal(request, denied_status, &access_error);
    } else if (allowed.size > 0) {
        reply_header(request, "Allow", allowed.bytes);
        reply_refusal(request, 405, &routing_error);
    } else if (!routed) {
        reply_failure(request, &routing_error);
    } else if (request_check_head(request, &err) != BNND_OK) {
        reply_failure(request, &err);
    }

    text_free(&allowed);
}

/* ---- Requests ---- */

static void *begin_request(void *context, const char *address, struct MHD_Connection *connection) {
    http_listener *listener = context;
    http_request *request = malloc(sizeof *request);
    if (!request)
        return NULL;

    *request = (http_request){.connection = connection,
                              .memory = {.budget = listener->settings.memory,
                                         .use = MEMORY_REQUESTS,
                                         .may_overdraw = true},
                              .started = bnnd_seconds(),
                              .listener = listener,
                              .stopping = &listener->stopping,
                              .scratch = listener->settings.scratch.text,
                              .max_body_bytes = listener->settings.max_body_bytes,
                              .has_tls = listener->settings.tls.key.size > 0,
                              .has_nul = address && strstr(address, "%00"),
                              .body.spool = -1};

    char *path = arena_string(&request->arena, address ? address : "");
    if (!path) {
        free(request);
        return NULL;
    }
    path[strcspn(path, "?")] = '\0';
    request->path = path;
    request->has_slash = strcasestr(path, "%2F");

    listener->requests++;
    set_current_request(connection, request);
    return request;
}

static enum MHD_Result on_headers(const listener_settings *settings, http_request *request,
                                  const char *method, const char *path) {
    request->method = arena_string(&request->arena, method);
    request->path = arena_string(&request->arena, path);
    if (!request->method || !request->path)
        return MHD_NO;

    /* If the body's length is in doubt it cannot be drained, so this refusal is sent at once. */
    bnnd_error err;
    if (request_check_framing(request, &err) != BNND_OK) {
        reply_header(request, "Connection", "close");
        reply_failure(request, &err);
        return reply_send(request);
    }

    admit(settings, request);
    set_deadline(request->connection, request->started + settings->idle_seconds);

    const char *expect = request_header(request, "Expect");
    const bool expects_continue = expect && strcasecmp(expect, "100-continue") == 0;
    if (request->reply.status &&
        (expects_continue || request_declared_size(request) > DRAINED_BYTES))
        return reply_send(request);
    return MHD_YES;
}

static enum MHD_Result on_body_piece(const listener_settings *settings, http_request *request,
                                     const char *bytes, size_t size) {
    request->body.size += size;
    /* The body of a refused request does not extend the deadline. If it did, a client with no token
     * could keep its connection for days. */
    if (request->reply.status)
        return (request->body.drained += size) <= DRAINED_BYTES;

    set_deadline(request->connection,
                 request->started + settings->idle_seconds +
                     (double)request->body.size / BNND_MIN_UPLOAD_BYTES_PER_SECOND);

    bnnd_error err;
    if (request_add_body(request, bytes, size, &err) != BNND_OK)
        reply_failure(request, &err);
    return MHD_YES;
}

static enum MHD_Result on_body_end(const listener_settings *settings, http_request *request) {
    set_deadline(request->connection, INFINITY);
    if (request->reply.status)
        return reply_send(request);

    bnnd_error err = {0};
    if (request_end_body(request, &err) != BNND_OK ||
        request_handle(settings->server, request, &err) != BNND_OK)
        reply_failure(request, &err);
    memory_reserve(&request->memory, 0);
    return reply_send(request);
}

static enum MHD_Result advance_request(void *context, struct MHD_Connection *connection,
                                       const char *path, const char *method, const char *version,
                                       const char *bytes, size_t *size, void **state) {
    (void)connection;
    (void)version;
    const listener_settings *settings = &((const http_listener *)context)->settings;
    http_request *request = *state;
    if (!request)
        return MHD_NO;

    const size_t taken = request->method ? *size : 0;
    *size -= taken;

    memory_enter(&request->memory);
    const enum MHD_Result result = !request->method ? on_headers(settings, request, method, path)
                                   : taken > 0      ? on_body_piece(settings, request, bytes, taken)
                                                    : on_body_end(settings, request);
    memory_enter(NULL);
    return result;
}

static json_t *client_of(const http_request *request) {
    const struct sockaddr *address =
        MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)
            ->client_addr;
    const socklen_t size =
        address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);

    char name[64];
    const int fault = getnameinfo(address, size, name, sizeof name, NULL, 0, NI_NUMERICHOST);
    return json_of_string(fault ? NULL : name);
}

/* The query and the headers stay out of the log, since either may hold a secret. */
static void log_request(const http_request *request, double seconds, bool complete) {
    const outgoing_reply *reply = &request->reply;
    char method[32], path[512]; /* truncated, since a client may send very long ones */
    snprintf(method, sizeof method, "%s", request->method ? request->method : "");
    snprintf(path, sizeof path, "%s", request->path);

    /* clang-format off */
    log_event(reply->status >= 500 || reply->fault ? "error" : "info", "request",
        json_pack("{so so so so ss* so* sI sf sb}",
            "client", client_of(request),
            "method", json_of_string(request->method ? method : NULL),
            "path", json_of_string(path),
            "status", reply->status ? json_integer(reply->status) : json_null(),
            "code", reply->error_code,
            "message", reply->fault ? json_of_string(reply->fault) : NULL,
            "body_bytes", (json_int_t)request->body.size,
            "milliseconds", round(1e6 * seconds) / 1e3,
            "complete", complete));
    /* clang-format on */
}

static void end_request(void *context, struct MHD_Connection *connection, void **state,
                        enum MHD_RequestTerminationCode ending) {
    http_listener *listener = context;
    http_request *request = *state;
    if (!request)
        return;

    *state = NULL;
    set_current_request(connection, NULL);

    const double seconds = bnnd_seconds() - request->started;
    log_request(request, seconds, ending == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    if (request->reply.status)
        traffic_count(&listener->traffic, request->route, request->reply.status, seconds);

    request_free(request);
    set_deadline(connection, bnnd_seconds() + listener->settings.idle_seconds);
    listener->requests--;
}

/* ---- The listener ---- */

static void track_connection(void *context, struct MHD_Connection *connection, void **entry,
                             enum MHD_ConnectionNotificationCode event) {
    http_listener *listener = context;
    if (event == MHD_CONNECTION_NOTIFY_CLOSED) {
        /* libmicrohttpd does not call end_request for a request in which it found two faults. */
        connection_entry *closed = *entry;
        if (closed)
            end_request(listener, connection, &closed->request, MHD_REQUEST_TERMINATED_WITH_ERROR);
        deadlines_remove(&listener->connections, closed);
        return;
    }

    const int socket =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    *entry = deadlines_add(&listener->connections, socket, listener->settings.idle_seconds);
}

static struct MHD_Daemon *start_daemon(http_listener *listener) {
    const listener_settings *settings = &listener->settings;
    const bool secure = settings->tls.key.size > 0;
    const struct MHD_OptionItem tls_options[] = {
        {secure ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, settings->tls.certificate.bytes},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, settings->tls.key.bytes},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END, 0, NULL}};

    /* clang-format off */
    return MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
            MHD_USE_ERROR_LOG | (secure ? MHD_USE_TLS : 0),
        0, NULL, NULL, advance_request, listener,
        MHD_OPTION_EXTERNAL_LOGGER, unparsed_logger, NULL,
        MHD_OPTION_LISTEN_SOCKET, settings->socket,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)CONNECTION_TABLE_SIZE,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BUFFER_BYTES,
        MHD_OPTION_THREAD_STACK_SIZE, (size_t)CONNECTION_STACK_BYTES,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)settings->idle_seconds,
        MHD_OPTION_NOTIFY_CONNECTION, track_connection, listener,
        MHD_OPTION_URI_LOG_CALLBACK, begin_request, listener,
        MHD_OPTION_NOTIFY_COMPLETED, end_request, listener,
        MHD_OPTION_ARRAY, tls_options,
        MHD_OPTION_END);
    /* clang-format on */
}

bnnd_status listener_start(const listener_settings *settings, http_listener **out,
                           bnnd_error *err) {
    http_listener *listener = calloc(1, sizeof *listener);
    if (!listener)
        return FAIL_MEMORY(err);

    listener->settings = *settings;
    deadlines_init(&listener->connections, settings->memory);
    pthread_mutex_init(&listener->traffic.lock, NULL);
    listener->daemon = start_daemon(listener);
    if (listener->daemon) {
        *out = listener;
        return BNND_OK;
    }

    free(listener);
    return FAIL(err, BNND_INTERNAL, "cannot_listen", "The HTTP server did not start. Check %s.",
                settings->tls.key.size > 0 ? "that --tls-key is the key of --tls-cert"
                                           : "the limits on memory, threads and open files");
}

void request_write_metrics(const http_request *request, text_buffer *text) {
    http_listener *listener = request->listener;
    metric_single(text, "bnnd_http_connections", "gauge", "Open connections.",
                  listener->connections.open);
    metric_single(text, "bnnd_http_requests_in_flight", "gauge", "Requests begun and not ended.",
                  listener->requests);
    traffic_write(&listener->traffic, text);
}

void listener_tick(http_listener *listener) {
    deadlines_enforce(&listener->connections);
}

void listener_quiesce(http_listener *listener) {
    static const double GRACE_SECONDS = 0.5;
    listener->stopping = true;
    MHD_quiesce_daemon(listener->daemon);

    const double deadline = bnnd_seconds() + GRACE_SECONDS;
    while (listener->requests > 0 && bnnd_seconds() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
}

void listener_stop(http_listener *listener) {
    MHD_stop_daemon(listener->daemon);
    traffic_free(&listener->traffic);
    free(listener);
}
