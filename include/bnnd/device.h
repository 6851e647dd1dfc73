/* Devices, their memory, and the launches that run there.
 *
 * A device and its buffers may be used by many threads. A stream, and the programs made on it,
 * belong to one thread at a time. Work on a stream runs in order. Freeing or closing NULL is
 * fine. */
#ifndef BNND_DEVICE_H
#define BNND_DEVICE_H

#include "bnnd/error.h"
#include "bnnd/kernel.h"

#include <stdbool.h>

typedef struct bnnd_devices bnnd_devices;
typedef struct bnnd_device bnnd_device;
typedef struct bnnd_stream bnnd_stream;
typedef struct bnnd_buffer bnnd_buffer;
typedef struct bnnd_program bnnd_program;

/* ---- Finding a device ---- */

typedef struct {
    char id[24]; /* "cpu", "cuda:0", "opencl:1"; a bare "cuda" for a backend with no device */
    char name[160];
    bool available;
    bool lost;
    char reason[512]; /* why it is not available, and the remedy */
    bool is_gpu;
    bool serial_blocks;  /* a block is one thread, and kernels named NAME_simd can run */
    char simd[16];       /* the CPU's path: "avx512", "avx2" or "baseline" */
    char blas[96];       /* the library behind GEMM, or empty where none is installed */
    int units;           /* compute threads, or multiprocessors */
    size_t shared_bytes; /* the most that a block may ask for */
    size_t memory_bytes, allocated_bytes;
} bnnd_device_info;

typedef struct {
    int threads;           /* compute threads; 0 for the cores this process may use */
    const char *simd;      /* forces a SIMD path; NULL for the best */
    const char *cache_dir; /* for compiled OpenCL programs; NULL for the user's cache folder */
    /* Run once on each device as it is opened; one that fails is unavailable. May be NULL. */
    bnnd_status (*check)(bnnd_device *device, bnnd_error *err);
} bnnd_device_settings;

/* `settings` may be NULL. The first call sets OpenBLAS's environment variables, so make it before
 * the process starts threads. */
bnnd_status bnnd_devices_open(const bnnd_device_settings *settings, bnnd_devices **out,
                              bnnd_error *err);
void bnnd_devices_close(bnnd_devices *devices);

/* Fills up to `capacity` entries, unusable backends included, and returns how many it filled. */
int bnnd_devices_list(bnnd_devices *devices, bnnd_device_info *items, int capacity);
/* The same for only the devices of drivers that are loaded already. */
int bnnd_devices_known(bnnd_devices *devices, bnnd_device_info *items, int capacity);

/* Opens "cpu", "cuda[:N]", "cuda0", "opencl[:N]", "gpu" or "auto", or finds it open. The device
 * lives as long as `devices`. Only "auto" ever settles for another, and then leaves why in `err`,
 * whose message is otherwise empty. An unknown name is BNND_INVALID. */
bnnd_status bnnd_devices_get(bnnd_devices *devices, const char *name, bnnd_device **out,
                             bnnd_error *err);

/* BNND_DEVICE_LOST if any device is. It loads no driver, and waits for none that is loading. */
bnnd_status bnnd_devices_alive(bnnd_devices *devices, bnnd_error *err);

bnnd_device_info bnnd_device_describe(bnnd_device *device);

/* ---- Streams ---- */

typedef enum {
    BNND_STREAM_BATCH,  /* on the CPU, takes turns with others on the compute threads */
    BNND_STREAM_URGENT, /* waits for no batch work: for predictions */
} bnnd_stream_kind;

typedef struct {
    uint64_t launches;  /* kernels and products run */
    uint64_t transfers; /* uploads and downloads */
} bnnd_stream_counts;

bnnd_status bnnd_stream_open(bnnd_device *device, bnnd_stream_kind kind, bnnd_stream **out,
                             bnnd_error *err);
void bnnd_stream_close(bnnd_stream *stream);
bnnd_device *bnnd_stream_device(const bnnd_stream *stream);
bnnd_stream_counts bnnd_stream_counted(const bnnd_stream *stream);
bnnd_status bnnd_stream_wait(bnnd_stream *stream, bnnd_error *err);

/* ---- Memory ---- */

/* Makes `count` zeroed buffers, aligned to 64 bytes at least: all or none. A size may be 0. */
bnnd_status bnnd_buffers_alloc(bnnd_stream *stream, const size_t *bytes, int count,
                               bnnd_buffer **out, bnnd_error *err);
/* Frees them and sets each to NULL. No unfinished work may use them. */
void bnnd_buffers_free(bnnd_buffer **buffers, int count);

/* Both return when the copy is complete, and refuse a range outside the buffer. */
bnnd_status bnnd_upload(bnnd_stream *stream, bnnd_buffer *to, size_t offset, const void *from,
                        size_t bytes, bnnd_error *err);
bnnd_status bnnd_download(bnnd_stream *stream, void *to, const bnnd_buffer *from, size_t offset,
                          size_t bytes, bnnd_error *err);

/* ---- Launches ---- */

/* A row-major float matrix for each slot and part. All distances count floats. */
typedef struct {
    bnnd_buffer *buffer;
    size_t offset, slot_stride, part_stride;
    int row_stride;
    bool transposed;
} bnnd_matrix;

/* c[m][n] = a[m][k] b[k][n], added to c if `accumulate`. */
typedef struct {
    bnnd_matrix a, b, c;
    int m, n, k;
    bool accumulate;
} bnnd_product;

/* One kernel, or one matrix product if `kernel` is NULL, over a grid of slots by parts. */
typedef struct {
    const bnnd_kernel *kernel;
    int parts;           /* blocks for each slot, at most BNND_MAX_PARTS */
    int threads;         /* in a block: a multiple of 32, at most 256 */
    size_t shared_bytes; /* behind SHARED */
    bnnd_buffer *buffers[BNND_KERNEL_BUFFERS];
    bnnd_product product;
    int argument; /* behind ARGUMENT */
    /* On the CPU, the neighbouring slots that one block serves at once, in its SIMD lanes: SLOT is
     * the first of them. 0 for one. A program's launches that give it must give the same. */
    int gang;
    /* May be NULL. Once it is not 0, which it must then stay, the CPU leaves this launch
     * unfinished, and runs none after it for that slot. */
    const _Atomic int *stop;
} bnnd_launch;

/* Prepares a list of launches, which it copies, to be run many times.
 *
 * Slots are independent: a block sees what earlier launches wrote for its own slot, and must not
 * read what this program writes for another. So a device may run one slot far ahead of the rest. */
bnnd_status bnnd_program_make(bnnd_stream *stream, const bnnd_launch *launches, int count,
                              int slots, bnnd_program **out, bnnd_error *err);
/* Runs the list `times` times over. It may return before they end; a download or a wait follows. */
bnnd_status bnnd_program_run(bnnd_program *program, int times, bnnd_error *err);
void bnnd_program_free(bnnd_program *program);

/* Makes, runs once, waits for and frees a program. */
bnnd_status bnnd_launch_once(bnnd_stream *stream, const bnnd_launch *launches, int count, int slots,
                             bnnd_error *err);

#endif
