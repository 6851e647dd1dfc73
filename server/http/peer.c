/* TCP has no SO_PEERCRED, so the kernel is asked for the client's socket by its addresses, as `ss`
 * does: see sock_diag(7). */
#include "server/http/peer.h"

#include <errno.h>
#include <grp.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pwd.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} socket_address;

typedef struct {
    struct nlmsghdr header;
    struct inet_diag_req_v2 body;
} diag_request;

typedef struct {
    struct nlmsghdr header;
    union {
        struct inet_diag_msg socket;
        struct nlmsgerr failure;
    };
} diag_reply;

static void copy_address(const socket_address *from, __be32 host[4], __be16 *port) {
    if (from->any.sa_family == AF_INET) {
        host[0] = from->v4.sin_addr.s_addr;
        *port = from->v4.sin_port;
    } else {
        memcpy(host, &from->v6.sin6_addr, sizeof from->v6.sin6_addr);
        *port = from->v6.sin6_port;
    }
}

static bool ask_kernel(const diag_request *request, diag_reply *reply) {
    const int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (kernel < 0)
        return false;

    const bool answered =
        send(kernel, request, sizeof *request, 0) > 0 && recv(kernel, reply, sizeof *reply, 0) > 0;
    close(kernel);
    if (answered && reply->header.nlmsg_type == NLMSG_ERROR)
        errno = -reply->failure.error;
    return answered && reply->header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
}

bool peer_uid(int socket, uid_t *out) {
    socket_address client = {0}, server = {0};
    if (getpeername(socket, &client.any, &(socklen_t){sizeof client}) != 0 ||
        getsockname(socket, &server.any, &(socklen_t){sizeof server}) != 0)
        return false;

    diag_request request = {
        .header = {.nlmsg_len = sizeof request,
                   .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                   .nlmsg_flags = NLM_F_REQUEST},
        .body = {.sdiag_family = (__u8)client.any.sa_family,
                 .sdiag_protocol = IPPROTO_TCP,
                 .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}},
    };
    copy_address(&client, request.body.id.idiag_src, &request.body.id.idiag_sport);
    copy_address(&server, request.body.id.idiag_dst, &request.body.id.idiag_dport);

    diag_reply reply = {0};
    if (!ask_kernel(&request, &reply))
        return false;

    /* A socket that its process has closed has no inode, and is reported as root's. Once it is gone
     * altogether, the kernel reports whichever socket listens on its port. */
    errno = ENOTCONN;
    *out = reply.socket.idiag_uid;
    return reply.socket.idiag_inode != 0 && reply.socket.idiag_state != TCP_LISTEN;
}

local_user user_of(uid_t id) {
    local_user user = {.id = id, .group = (gid_t)-1};
    char strings[4096];
    struct passwd entry, *found = NULL;
    getpwuid_r(id, &entry, strings, sizeof strings, &found);

    if (found) {
        snprintf(user.name, sizeof user.name, "%s", found->pw_name);
        user.group = found->pw_gid;
    } else {
        snprintf(user.name, sizeof user.name, "%u", id);
    }
    return user;
}

bool user_is_in_group(const local_user *user, gid_t group) {
    enum { MAX_GROUPS = 8192 };
    gid_t groups[MAX_GROUPS];
    int count = MAX_GROUPS;
    if (user->group == (gid_t)-1 || getgrouplist(user->name, user->group, groups, &count) < 0)
        return false;

    for (int i = 0; i < count; i++)
        if (groups[i] == group)
            return true;
    return false;
}
