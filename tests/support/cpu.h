/* A stream on the CPU for a suite to use: `.init = open_stream, .fini = close_stream`. */
#ifndef BNND_TESTS_SUPPORT_CPU_H
#define BNND_TESTS_SUPPORT_CPU_H

#include "bnnd/device.h"

#include <criterion/criterion.h>

#define OK(call) cr_assert_eq(call, BNND_OK, "%s", err.message)

static bnnd_error err;
static bnnd_devices *devices;
static bnnd_stream *stream;

static void open_stream(void) {
    bnnd_device *cpu;
    OK(bnnd_devices_open(NULL, &devices, &err));
    OK(bnnd_devices_get(devices, "cpu", &cpu, &err));
    OK(bnnd_stream_open(cpu, BNND_STREAM_URGENT, &stream, &err));
}

static void close_stream(void) {
    bnnd_stream_close(stream);
    bnnd_devices_close(devices);
}

#endif
