/* The table of plans, and what they have in common. */
#include "models/plans.h"

#include "bnnd/util.h"

#include <stdlib.h>
#include <string.h>

extern const network_plan plan_simd, plan_tiled, plan_layered, plan_plain, plan_ode_fused, plan_ode;

static const network_plan *const plans[] = {
    &plan_simd, &plan_tiled, &plan_layered, &plan_plain, &plan_ode_fused, &plan_ode,
};

const network_plan *plan_at(int index) {
    return index < COUNT_OF(plans) ? plans[index] : NULL;
}

bool plan_can_run(const network_plan *plan, const bnnd_device_info *device,
                  const bnnd_network *network) {
    return plan->solves == (network->dynamics.states > 0) && plan->can_run(device, network);
}

bnnd_status plan_choose(const bnnd_device_info *device, const bnnd_network *network,
                        const char *name, const network_plan **out, bnnd_error *err) {
    for (int i = 0; i < COUNT_OF(plans); i++) {
        const network_plan *plan = plans[i];
        if (!plan_can_run(plan, device, network)) continue;
        if (name ? strcmp(name, plan->name) == 0
                 : !plan->is_best || plan->is_best(device, network)) {
            *out = plan;
            return BNND_OK;
        }
    }
    if (!name)
        return FAIL(err, BNND_TOO_LARGE, "network_too_large",
                    "A neural ODE is solved inside a block's own memory, and this one's %d weights "
                    "do not fit that of %s. Use narrower layers%s.",
                    network->dynamics.layer_floats, device->id,
                    device->simd[0] ? "" : ", or the cpu");
    return FAIL(err, BNND_NOT_FOUND, "no_such_plan",
                "No plan named \"%s\" can run this network on %s. Leave the choice to the device.",
                name, device->id);
}

bnnd_status plan_choose_forward(const bnnd_device_info *device, const bnnd_network *network,
                                const char *name, const network_plan **out, bnnd_error *err) {
    for (int i = 0; i < COUNT_OF(plans) && !name && !network->dynamics.states; i++) {
        *out = plans[i];
        if (plans[i]->is_best_forward && plans[i]->is_best_forward(device, network)) return BNND_OK;
    }
    return plan_choose(device, network, name, out, err);
}

void launch_list_add(launch_list *list, bnnd_launch launch) {
    if (!list->failed && list->count == list->capacity) {
        const int capacity = MAX(8, 2 * list->capacity);
        bnnd_launch *items = realloc(list->items, sizeof *items * (size_t)capacity);
        list->failed = !items;
        if (items) list->items = items, list->capacity = capacity;
    }
    if (!list->failed) list->items[list->count++] = launch;
}

bnnd_launch plan_gradient_launch(const plan_context *context, const bnnd_kernel *kernel,
                                 int threads, size_t shared_bytes) {
    bnnd_launch launch = {.kernel = kernel,
                          .parts = context->problem.parts,
                          .threads = threads,
                          .shared_bytes = shared_bytes};
    for (int i = 0; i < PLAN_BUFFERS; i++) launch.buffers[i] = context->buffers[i];
    return launch;
}

bnnd_launch plan_forward_launch(const plan_context *context, const bnnd_kernel *kernel, int parts,
                                int threads, size_t shared_bytes) {
    bnnd_buffer *const *b = context->buffers;
    return (bnnd_launch){.kernel = kernel,
                         .parts = parts,
                         .threads = threads,
                         .shared_bytes = shared_bytes,
                         .buffers = {b[PLAN_PROBLEM], b[PLAN_DATA], b[PLAN_POSITIONS],
                                     b[PLAN_PARTIALS], b[PLAN_WORK]}};
}
