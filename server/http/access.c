/* A browser lets any page send requests to localhost. Such a request bears the page's Origin, or
 * else, if the page has pointed its own name at 127.0.0.1, that name as its Host. */
#include "server/http/access.h"

#include <arpa/inet.h>
#include <string.h>
#include <strings.h>

bnnd_status access_read_token(const char *path, access_rules *rules, bnnd_error *err) {
    static const char blanks[] = " \t\r\n";
    char text[sizeof rules->token] = "";
    FILE *file = fopen(path, "re");
    if (!file) return file_failure("read the token file", path, err);
    const size_t size = fread(text, 1, sizeof text - 1, file);
    fclose(file);
    const char *token = text + strspn(text, blanks);
    const size_t length = strcspn(token, blanks);
    const char *end = token + length + strspn(token + length, blanks);
    if (length == 0 || end != text + size || size == sizeof text - 1)
        return FAIL_FIELD(err, "token_file",
                          "%s must hold one token, with no spaces, of under %zu bytes. Make one "
                          "with: openssl rand -hex 32",
                          path, sizeof text - 1);
    snprintf(rules->token, sizeof rules->token, "%.*s", (int)length, token);
    return BNND_OK;
}

bool address_is_loopback(const struct sockaddr *address) {
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return address->sa_family == AF_INET &&
           ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

/* `host` is a Host header, perhaps with a port. */
static bool is_local(const access_rules *rules, const char *host) {
    const bool bracketed = host[0] == '[';
    const size_t length = strcspn(host + bracketed, bracketed ? "]" : ":");
    char name[256];
    if (length >= sizeof name) return false;
    snprintf(name, sizeof name, "%.*s", (int)length, host + bracketed);
    if (strcasecmp(name, "localhost") == 0 || strcasecmp(name, rules->host) == 0) return true;
    struct sockaddr_in v4 = {.sin_family = AF_INET};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6};
    if (inet_pton(AF_INET, name, &v4.sin_addr) == 1) return address_is_loopback((void *)&v4);
    return inet_pton(AF_INET6, name, &v6.sin6_addr) == 1 && address_is_loopback((void *)&v6);
}

bnnd_status access_check_source(const access_rules *rules, const http_request *request,
                                bnnd_error *err) {
    const char *host = request_header(request, "Host"), *origin = request_header(request, "Origin");
    if (host && !rules->token[0] && !is_local(rules, host))
        return FAIL(err, BNND_INVALID, "forbidden_host",
                    "With no token, this daemon answers only to localhost, and not to \"%.200s\". "
                    "Use that name, or start it with --token-file.",
                    host);
    const char *authority = origin ? strstr(origin, "://") : NULL;
    if (origin && !(authority && host && strcasecmp(authority + 3, host) == 0))
        return FAIL(err, BNND_INVALID, "forbidden_origin",
                    "A web page from \"%.200s\" may not use this daemon. Send the request from a "
                    "program, with no Origin header.",
                    origin);
    return BNND_OK;
}

/* Its time depends on the guess's length, and on nothing of the token's. */
static bool is_token(const access_rules *rules, const char *guess) {
    char padded[sizeof rules->token] = "";
    volatile unsigned char difference =
        snprintf(padded, sizeof padded, "%s", guess) >= (int)sizeof padded;
    for (size_t i = 0; i < sizeof padded; i++) difference |= padded[i] ^ rules->token[i];
    return difference == 0;
}

bnnd_status access_check_token(const access_rules *rules, const http_request *request,
                               bnnd_error *err) {
    static const char scheme[] = "Bearer ";
    if (!rules->token[0]) return BNND_OK;
    const char *given = request_header(request, "Authorization");
    if (!given || strncasecmp(given, scheme, strlen(scheme)) != 0)
        return FAIL(
            err, BNND_INVALID, "unauthorized",
            "This daemon needs its token. Send the header \"Authorization: Bearer TOKEN\".");
    given += strlen(scheme);
    if (is_token(rules, given + strspn(given, " "))) return BNND_OK;
    return FAIL(err, BNND_INVALID, "unauthorized",
                "The token is wrong. Send the one in the file that --token-file names.");
}
