/* What the store's two files share: layout.c opens the data folder, and store.c uses it. */
#ifndef BNND_SERVER_LAYOUT_H
#define BNND_SERVER_LAYOUT_H

#include "server/store/sql.h"
#include "server/store/store.h"

struct resource_store {
    file_path folder;
    int lock;
    sql_connection writer; /* the only one that writes */
    sql_connection reader; /* so that no read waits for a commit to reach the disk */
};

/* On a full disk even a deletion fails, so a file of no content holds some room for it. */
void store_release_reserve(const resource_store *store);
void store_restore_reserve(const resource_store *store);

#endif
