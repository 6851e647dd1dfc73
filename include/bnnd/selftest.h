/* One table of cases that checks every kernel on a device against the plain kernels on the CPU.
 * A mismatch, or a number that is not finite, is BNND_DEVICE_FAILED. A likelihood or a method that
 * has no case is BNND_INTERNAL. */
#ifndef BNND_SELFTEST_H
#define BNND_SELFTEST_H

#include "bnnd/device.h"

/* The name of a case, or NULL past the last. */
const char *bnnd_selftest_name(int index);

/* `closeness` is the largest difference found, as a share of what is allowed. */
bnnd_status bnnd_selftest_run(bnnd_device *device, int index, double *closeness, bnnd_error *err);

/* bnnd_devices_open, where a device must pass a few small cases before it is available. */
bnnd_status bnnd_devices_open_checked(bnnd_device_settings settings, bnnd_devices **out,
                                      bnnd_error *err);

#endif
