/* A browser lets any web page send requests to localhost, so such requests must be recognised and
 * refused. They carry the page's Origin, or a Sec-Fetch-Site that says they come from another site.
 * A page that has pointed its own name at 127.0.0.1 (DNS rebinding) sends that name as the Host. */
#include "server/http/access.h"

#include "server/http/exchange.h"
#include "server/http/peer.h"

#include <arpa/inet.h>
#include <errno.h>
#include <grp.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

/* ---- Tokens ---- */

static bnnd_status read_token(const char *path, access_token *out, bnnd_error *err) {
    static const char blanks[] = " \t\r\n";
    char text[sizeof out->text] = "";
    FILE *file = fopen(path, "re");
    if (!file)
        return file_failure("read the token file", path, err);
    const size_t size = fread(text, 1, sizeof text - 1, file);
    fclose(file);

    const char *token = text + strspn(text, blanks);
    const size_t length = strcspn(token, blanks);
    const char *end = token + length + strspn(token + length, blanks);
    if (length == 0 || end != text + size || size == sizeof text - 1)
        return FAIL(err, BNND_INVALID, "invalid_token",
                    "%s must hold one token, with no spaces, of under %zu bytes. Make one with: "
                    "openssl rand -hex 32",
                    path, sizeof text - 1);

    *out = (access_token){""};
    memcpy(out->text, token, length);
    return BNND_OK;
}

/* Every byte is compared, so the time tells nothing of the token, not even its length. */
static bool is_token(const access_token *token, const char *guess) {
    access_token padded = {""};
    const int length = snprintf(padded.text, sizeof padded.text, "%s", guess);
    volatile unsigned char difference = length == 0 || length >= (int)sizeof padded.text;
    for (size_t i = 0; i < sizeof padded.text; i++)
        difference |= padded.text[i] ^ token->text[i];
    return difference == 0;
}

bnnd_status access_read_tokens(const char *full_path, const char *read_only_path,
                               access_rules *rules, bnnd_error *err) {
    if (full_path)
        TRY(read_token(full_path, &rules->full, err));

    if (!read_only_path)
        return BNND_OK;

    TRY(read_token(read_only_path, &rules->read_only, err));
    if (full_path && !is_token(&rules->full, rules->read_only.text))
        return BNND_OK;
    return FAIL(err, BNND_INVALID, "invalid_token",
                "--read-token-file needs --token-file too, with another token in it.");
}

/* The token in the Authorization header, or "" if there is none. */
static const char *token_of(const http_request *request) {
    static const char scheme[] = "Bearer ";
    const char *given = request_header(request, "Authorization");
    if (!given || strncasecmp(given, scheme, strlen(scheme)) != 0)
        return "";

    given += strlen(scheme);
    return given + strspn(given, " ");
}

static int token_refusal(const access_rules *rules, const char *given, route_access needed,
                         bnnd_error *err) {
    const bool full = is_token(&rules->full, given), read_only = is_token(&rules->read_only, given);
    if (full || (read_only && needed == ACCESS_READ))
        return 0;

    if (read_only) {
        (void)FAIL(err, BNND_INVALID, "read_only",
                   "This token can predict and watch, but change nothing. Send the one in the "
                   "file that --token-file names.");
        return 403;
    }

    (void)FAIL(err, BNND_INVALID, "unauthorized", "%s",
               given[0] ? "The token is wrong. Send the one in the file that --token-file names."
                        : "This daemon needs its token. Send the header \"Authorization: Bearer "
                          "TOKEN\".");
    return 401;
}

/* ---- The users of this machine ---- */

bnnd_status access_allow_group(const char *name, access_rules *rules, bnnd_error *err) {
    if (!name)
        return BNND_OK;

    const struct group *group = getgrnam(name);
    if (!group)
        return FAIL_FIELD(err, "allow_group",
                          "This machine has no group \"%.100s\". Make it with groupadd, or give "
                          "--allow-group one that `getent group` lists.",
                          name);

    rules->group_name = name;
    rules->group = group->gr_gid;
    return BNND_OK;
}

static bnnd_status check_user(const access_rules *rules, const http_request *request,
                              bnnd_error *err) {
    uid_t id;
    if (!peer_uid(request_socket(request), &id))
        return FAIL(err, BNND_INVALID, "forbidden_user",
                    "The kernel does not say which user has this connection (%s), and with no "
                    "token this daemon serves only known users. Start it with --token-file.",
                    strerror(errno));
    if (id == 0 || id == geteuid())
        return BNND_OK;

    const local_user user = user_of(id);
    if (!rules->group_name)
        return FAIL(err, BNND_INVALID, "forbidden_user",
                    "With no token, this daemon serves only its own user and root, and not %s. "
                    "Start it with --allow-group and a group of that user's, or with --token-file.",
                    user.name);
    if (user_is_in_group(&user, rules->group))
        return BNND_OK;

    return FAIL(err, BNND_INVALID, "forbidden_user",
                "With no token, this daemon serves only its own user, root, and the group that "
                "--allow-group names. Join that with: sudo usermod -aG %.100s %s. Or start the "
                "daemon with --token-file.",
                rules->group_name, user.name);
}

/* ---- Where a request comes from ---- */

bool address_is_loopback(const struct sockaddr *address) {
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return address->sa_family == AF_INET &&
           ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

/* Whether a Host header, which may include a port, names this machine. */
static bool is_local(const access_rules *rules, const char *host) {
    const bool bracketed = host[0] == '[';
    const size_t length = strcspn(host + bracketed, bracketed ? "]" : ":");
    char name[256];
    if (length >= sizeof name)
        return false;
    snprintf(name, sizeof name, "%.*s", (int)length, host + bracketed);

    if (strcasecmp(name, "localhost") == 0 || strcasecmp(name, rules->host) == 0)
        return true;

    struct sockaddr_in v4 = {.sin_family = AF_INET};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6};
    if (inet_pton(AF_INET, name, &v4.sin_addr) == 1)
        return address_is_loopback((void *)&v4);
    return inet_pton(AF_INET6, name, &v6.sin6_addr) == 1 && address_is_loopback((void *)&v6);
}

/* Refuses a request that a web page from another site has caused. */
static bnnd_status check_source(const access_rules *rules, const http_request *request,
                                route_access needed, bnnd_error *err) {
    const char *host = request_header(request, "Host"), *origin = request_header(request, "Origin");
    if (host && !rules->full.text[0] && !is_local(rules, host))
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

    /* An image or a link sends no Origin. A link may still lead to the front page. */
    const char *site = request_header(request, "Sec-Fetch-Site");
    if (site && needed != ACCESS_OPEN && strcmp(site, "same-origin") != 0 &&
        strcmp(site, "none") != 0)
        return FAIL(err, BNND_INVALID, "forbidden_origin",
                    "A web page from another site may not use this daemon. Paste the address into "
                    "the browser yourself.");

    return BNND_OK;
}

int access_refusal(const access_rules *rules, const http_request *request, route_access needed,
                   bool *is_user_allowed, bnnd_error *err) {
    if (check_source(rules, request, needed, err) != BNND_OK)
        return 403;
    if (needed == ACCESS_OPEN)
        return 0;
    if (rules->full.text[0])
        return token_refusal(rules, token_of(request), needed, err);

    *is_user_allowed = *is_user_allowed || check_user(rules, request, err) == BNND_OK;
    return *is_user_allowed ? 0 : 403;
}
