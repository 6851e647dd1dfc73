// cuRAND's public Philox generator, compiled for the host.
#define QUALIFIERS static inline
#include <cuda_runtime.h>
#include <curand_kernel.h>

extern "C" void curand_oracle(unsigned long seed, unsigned long subsequence, unsigned long offset,
                              unsigned int *words, int count) {
    curandStatePhilox4_32_10_t state;
    curand_init(seed, subsequence, offset, &state);
    for (int i = 0; i < count; i++) words[i] = curand(&state);
}
