/* The plain plan: slow, simple, and able to run any network on any device. */
#include "models/plans.h"

#include "bnnd/util.h"

extern const bnnd_kernel bnnd_kernel_gradient_plain, bnnd_kernel_forward_plain;

enum { THREADS = 64, MOST_PARTS = 16 };

static bool can_run(const bnnd_device_info *device, const bnnd_network *network) {
    (void)device, (void)network;
    return true;
}

static int tiles_per_part(const plan_context *context, int tiles) {
    (void)context;
    return CEIL_DIV(tiles, MOST_PARTS);
}

/* See plain_work_floats. */
static size_t forward_bytes(const plan_context *context) {
    const bnnd_network *network = &context->problem.network;
    size_t units = 2 * (size_t)network->targets;
    for (int l = 0; l < network->layer_count; l++) units += 2 * (size_t)network->layers[l].outputs;
    return (size_t)context->slots * units * BNND_TILE_ROWS * sizeof(float);
}

static size_t gradient_bytes(const plan_context *context) {
    return forward_bytes(context) * (size_t)context->problem.parts;
}

static void add_gradient(const plan_context *context, launch_list *list) {
    launch_list_add(list, plan_gradient_launch(context, &bnnd_kernel_gradient_plain, THREADS, 0));
}

static void add_forward(const plan_context *context, launch_list *list) {
    launch_list_add(list, plan_forward_launch(context, &bnnd_kernel_forward_plain, 1, THREADS, 0));
}

const network_plan plan_plain = {
    .name = "plain",
    .can_run = can_run,
    .tiles_per_part = tiles_per_part,
    .gradient = {gradient_bytes, add_gradient},
    .forward = {forward_bytes, add_forward},
};
