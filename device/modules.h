/* The kernels that a GPU has loaded, each when a program first needed it. */
#ifndef BNND_DEVICE_MODULES_H
#define BNND_DEVICE_MODULES_H

#include "bnnd/error.h"
#include "bnnd/kernel.h"

#include <pthread.h>

typedef struct bnnd_module {
    struct bnnd_module *next;
    const bnnd_kernel *kernel;
    void *code, *entry; /* the backend's handles */
} bnnd_module;

typedef struct {
    void *owner;
    bnnd_status (*load)(void *owner, bnnd_module *module, bnnd_error *err);
    void (*unload)(void *owner, bnnd_module *module);
    pthread_mutex_t lock;
    bnnd_module *first;
} bnnd_modules;

bnnd_status bnnd_modules_get(bnnd_modules *modules, const bnnd_kernel *kernel,
                             const bnnd_module **out, bnnd_error *err);
void bnnd_modules_clear(bnnd_modules *modules);

#endif
