/* Loads a shared library at run time into a struct of function pointers, so that one binary runs on
 * machines with and without it. */
#ifndef BNND_DEVICE_LIBRARY_H
#define BNND_DEVICE_LIBRARY_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    const char *name;
    size_t offset; /* of its pointer in the struct */
} bnnd_symbol;

#define BNND_QUOTE_(name) #name
/* A row for the member `name` of `type`. A header's renaming macro, such as to NAME_v2, applies. */
#define BNND_SYMBOL(type, name) \
    { BNND_QUOTE_(name), offsetof(type, name) }

typedef struct {
    bool found; /* the file loaded, though it may lack a symbol */
    char detail[256];
} bnnd_load_failure;

/* Loads the first of `files`, which ends in NULL, and fills `functions`. The library stays for the
 * life of the process: drivers keep threads and exit handlers that do not survive unloading. */
bool bnnd_library_load(const char *const *files, const bnnd_symbol *symbols, int count,
                       void *functions, bnnd_load_failure *failure);

#endif
