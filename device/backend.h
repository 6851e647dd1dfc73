/* What a backend supplies, and the handles that the rest of device/ keeps around its state.
 *
 * The callers in device/ have checked every range and launch, and do the counting. A backend's call
 * that fails leaves nothing behind. */
#ifndef BNND_DEVICE_BACKEND_H
#define BNND_DEVICE_BACKEND_H

#include "bnnd/device.h"

#include <pthread.h>

typedef struct {
    const char *name;

    /* Finds the driver and at least one device, or says why not and what to do. */
    bnnd_status (*load)(const bnnd_device_settings *settings, void **driver, int *count,
                        bnnd_error *err);
    void (*unload)(void *driver);
    /* For a backend that costs much to load: fails if it plainly could find no GPU. May be NULL. */
    bnnd_status (*may_find_gpu)(bnnd_error *err);
    /* Fills all that can be known without opening the device, `id` aside. */
    void (*describe)(void *driver, int ordinal, bnnd_device_info *info);

    /* Sets `state`, and adds the BLAS to `info`. */
    bnnd_status (*open)(void *driver, int ordinal, bnnd_device_info *info, void **state,
                        bnnd_error *err);
    void (*close)(void *state);

    bnnd_status (*stream_open)(bnnd_stream *stream, bnnd_error *err);
    void (*stream_close)(bnnd_stream *stream);
    bnnd_status (*wait)(bnnd_stream *stream, bnnd_error *err);

    /* Sets `memory` to `bytes` that are zero once the stream has been waited for. */
    bnnd_status (*alloc)(bnnd_stream *stream, bnnd_buffer *buffer, bnnd_error *err);
    void (*free)(bnnd_buffer *buffer);
    bnnd_status (*upload)(bnnd_stream *stream, bnnd_buffer *to, size_t offset, const void *from,
                          size_t bytes, bnnd_error *err);
    bnnd_status (*download)(bnnd_stream *stream, void *to, const bnnd_buffer *from, size_t offset,
                            size_t bytes, bnnd_error *err);

    bnnd_status (*program_make)(bnnd_program *program, bnnd_error *err);
    bnnd_status (*program_run)(bnnd_program *program, int times, bnnd_error *err);
    void (*program_free)(bnnd_program *program);
} bnnd_backend;

extern const bnnd_backend bnnd_cpu_backend, bnnd_cuda_backend, bnnd_opencl_backend;

struct bnnd_device {
    const bnnd_backend *backend;
    void *state;             /* NULL until it is open */
    bool usable;             /* as first described: it is worth trying to open */
    pthread_mutex_t opening; /* held while it is opened and checked, which can take seconds */
    pthread_mutex_t lock;    /* guards `info` */
    bnnd_device_info info;
};

struct bnnd_stream {
    bnnd_device *device;
    bnnd_stream_kind kind;
    bnnd_stream_counts counts;
    void *state;
};

struct bnnd_buffer {
    bnnd_device *device;
    size_t bytes;
    union {
        void *memory;
        uint64_t address;
    };
};

struct bnnd_program {
    bnnd_stream *stream;
    void *state;
    int slots, count;
    bnnd_launch launches[];
};

/* Refuses a lost device. */
bnnd_status bnnd_device_alive(bnnd_device *device, bnnd_error *err);
/* Passes on a backend's status, having marked the device lost if it says so. */
bnnd_status bnnd_device_watch(bnnd_device *device, bnnd_status status, const bnnd_error *err);

/* Makes it unavailable. */
static inline void bnnd_set_reason(bnnd_device_info *info, const char *reason) {
    info->available = false;
    snprintf(info->reason, sizeof info->reason, "%.*s", (int)sizeof info->reason - 1, reason);
}

/* How many buffers a kernel takes. */
static inline int bnnd_kernel_arity(const bnnd_kernel *kernel) {
    return kernel->cpu[BNND_SIMD_BASELINE]->buffers;
}

/* Where one slot's and part's matrix starts in its buffer, in floats. */
static inline size_t bnnd_matrix_start(const bnnd_matrix *matrix, int slot, int part) {
    return matrix->offset + (size_t)slot * matrix->slot_stride + (size_t)part * matrix->part_stride;
}

#define FAIL_UNAVAILABLE(err, ...) \
    FAIL(err, BNND_DEVICE_UNAVAILABLE, "device_unavailable", __VA_ARGS__)

#endif
