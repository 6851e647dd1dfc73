/* What the stand-in driver counts, for a test in the same process to find with dlsym. */
#ifndef BNND_TESTS_STANDIN_COUNTS_H
#define BNND_TESTS_STANDIN_COUNTS_H

enum { STANDIN_MULTIPROCESSORS = 132 }; /* an H100's */

typedef struct {
    long calls;
    long live_objects; /* allocations, streams, modules, graphs, handles and contexts */
    long complaints;   /* of misuse */
} driver_counts;

typedef struct {
    long blocks;
    long loads, loaded_bytes; /* from global memory, summed over the threads */
} kernel_counts;

driver_counts standin_driver_counts(void);
/* The running totals, which a test may reset. */
kernel_counts *standin_counts(const char *kernel);

#endif
