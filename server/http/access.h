/* Decides who may use the daemon: whoever sends its token, or if it has none, its own user, root,
 * and the members of one group. A web page from another site never may. */
#ifndef BNND_SERVER_HTTP_ACCESS_H
#define BNND_SERVER_HTTP_ACCESS_H

#include "server/http/http.h"

#include <sys/socket.h>

typedef struct {
    char text[512]; /* padded with NULs; empty if there is no token */
} access_token;

typedef struct {
    const char *host; /* what the daemon was told to listen on */
    access_token full, read_only;
    const char *group_name; /* whose members need no token, or NULL */
    gid_t group;
} access_rules;

/* Reads the tokens from their files into `rules`. Either path may be NULL. */
bnnd_status access_read_tokens(const char *full_path, const char *read_only_path,
                               access_rules *rules, bnnd_error *err);

/* Lets the members of a group use a daemon that has no token. `name` may be NULL. */
bnnd_status access_allow_group(const char *name, access_rules *rules, bnnd_error *err);

bool address_is_loopback(const struct sockaddr *address);

/* Returns 0 if the request has the access that is `needed`. Otherwise returns the HTTP status to
 * refuse it with, 401 or 403, and puts the reason in `err`. `is_user_allowed` belongs to the
 * connection and starts false: it spares the later requests a second look at the user. */
int access_refusal(const access_rules *rules, const http_request *request, route_access needed,
                   bool *is_user_allowed, bnnd_error *err);

#endif
