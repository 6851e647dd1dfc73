/* Tells which user of this machine is at the other end of a connection. */
#ifndef BNND_SERVER_HTTP_PEER_H
#define BNND_SERVER_HTTP_PEER_H

#include "bnnd/error.h"

#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    uid_t id;
    char name[64]; /* the id in digits, if the user has no name */
    gid_t group;   /* the primary group, or -1 if the user has no name */
} local_user;

/* Finds the owner of the socket that is connected to `socket`. Returns false, with `errno` set, if
 * no process of this machine holds it open. */
bool peer_uid(int socket, uid_t *out);

local_user user_of(uid_t id);
/* Whether the system's database lists the user in the group, as `id USER` would. */
bool user_is_in_group(const local_user *user, gid_t group);

#endif
