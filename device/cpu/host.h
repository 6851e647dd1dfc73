/* What this process may use of the machine: its control group's limits, not the hardware's. */
#ifndef BNND_DEVICE_CPU_HOST_H
#define BNND_DEVICE_CPU_HOST_H

#include "bnnd/kernel.h"

int bnnd_host_cores(void);
size_t bnnd_host_memory(void);
bnnd_simd bnnd_host_simd(void); /* the widest path that runs here */
void bnnd_host_name(char *name, size_t size);

/* Denormal floats are slow on many processors, so kernels run with them flushed to zero. This turns
 * that on for the calling thread, and returns the mode to restore. */
unsigned long bnnd_flush_denormals(void);
void bnnd_restore_denormals(unsigned long mode);

#endif
