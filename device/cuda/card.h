/* What the files of the CUDA backend share: an open card, its streams, and the driver's errors.
 *
 * A thread has one current context, so every entry to the backend starts with bnnd_cuda_enter. */
#ifndef BNND_DEVICE_CUDA_CARD_H
#define BNND_DEVICE_CUDA_CARD_H

#include "device/backend.h"
#include "device/cuda/api.h"
#include "device/modules.h"

typedef struct {
    const bnnd_cuda_api *api;
    bnnd_cublas_api blas;
    int ordinal, handle;
    int shared_bytes;
    cu_context context;
    bnnd_modules modules;
} bnnd_card;

typedef struct {
    bnnd_card *card;
    cu_stream stream;
    void *staging; /* pinned */
    cu_blas blas;  /* made for the stream's first product */
    cu_address workspace;
} bnnd_cuda_stream;

/* Turns a driver's result into a status: full, lost, or merely failed. */
bnnd_status bnnd_cuda_check(const bnnd_card *card, cu_result result, const char *call,
                            bnnd_error *err);
#define CUDA_CALL(card, err, function, ...) \
    bnnd_cuda_check(card, (card)->api->function(__VA_ARGS__), #function, err)

static inline bnnd_status bnnd_cuda_enter(const bnnd_card *card, bnnd_error *err) {
    return CUDA_CALL(card, err, cuCtxSetCurrent, card->context);
}

/* driver.c */
bnnd_status bnnd_cuda_load(const bnnd_device_settings *settings, void **driver, int *count,
                           bnnd_error *err);
void bnnd_cuda_describe(void *driver, int ordinal, bnnd_device_info *info);

/* cublas.c. Loading leaves `name` empty if cuBLAS is not installed. */
void bnnd_cublas_load(bnnd_cublas_api *blas, char *name, size_t size);
bnnd_status bnnd_cublas_prepare(bnnd_cuda_stream *lane, bnnd_error *err);
bnnd_status bnnd_cublas_multiply(const bnnd_cuda_stream *lane, const bnnd_launch *launch, int slots,
                                 bnnd_error *err);
void bnnd_cublas_release(bnnd_cuda_stream *lane);

/* program.c */
bnnd_status bnnd_cuda_load_module(void *owner, bnnd_module *module, bnnd_error *err);
void bnnd_cuda_unload_module(void *owner, bnnd_module *module);
bnnd_status bnnd_cuda_program_make(bnnd_program *program, bnnd_error *err);
bnnd_status bnnd_cuda_program_run(bnnd_program *program, int times, bnnd_error *err);
void bnnd_cuda_program_free(bnnd_program *program);

#endif
