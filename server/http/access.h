/* Who may use the daemon: a local program, or the bearer of its token, and never a web page. */
#ifndef BNND_SERVER_ACCESS_H
#define BNND_SERVER_ACCESS_H

#include "server/http/http.h"

#include <sys/socket.h>

typedef struct {
    const char *host; /* what the daemon was told to listen on */
    char token[512];  /* empty for none */
} access_rules;

bnnd_status access_read_token(const char *path, access_rules *rules, bnnd_error *err);

bool address_is_loopback(const struct sockaddr *address);

/* Whether the request comes from somewhere that may send one; 403 if not. */
bnnd_status access_check_source(const access_rules *rules, const http_request *request,
                                bnnd_error *err);
/* Whether it bears the token, if there is one; 401 if not. */
bnnd_status access_check_token(const access_rules *rules, const http_request *request,
                               bnnd_error *err);

#endif
