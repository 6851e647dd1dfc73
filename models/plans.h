/* The ways to compute a network's gradient and its forward pass. A plan is one file and one row of
 * the table in plans.c; the first row that suits the device and the network is used. */
#ifndef BNND_MODELS_PLANS_H
#define BNND_MODELS_PLANS_H

#include "bnnd/device.h"
#include "bnnd/timeline.h"
#include "models/kernels/problem.h"

/* The buffers of a density, in the order that a gradient kernel takes them. A forward pass has
 * PROBLEM, DATA, POSITIONS (its draws), PARTIALS (its outputs), WORK, and SLOTS (the places of its
 * rows in a timeline). */
enum {
    PLAN_PROBLEM,
    PLAN_SLOTS,
    PLAN_POINTS,
    PLAN_DATA,
    PLAN_POSITIONS,
    PLAN_PARTIALS,
    PLAN_PARTIAL_SUMS,
    PLAN_WORK,
    PLAN_BUFFERS
};

typedef struct {
    bnnd_device_info device;
    problem_info problem;
    int slots, chains;
    int tiles;          /* the most that a slot has; in a forward pass, those of this call */
    int tiles_per_part; /* the most that a slot has */
    bnnd_buffer *buffers[PLAN_BUFFERS]; /* not yet made when work is being sized */
} plan_context;

/* Grows as needed. If it cannot, `failed` is set and further launches are dropped. */
typedef struct {
    bnnd_launch *items;
    int count, capacity;
    bool failed;
} launch_list;

void launch_list_add(launch_list *list, bnnd_launch launch);

typedef struct {
    size_t (*work_bytes)(const plan_context *context); /* NULL for none */
    void (*add_launches)(const plan_context *context, launch_list *list);
} plan_pass;

static inline size_t plan_work_bytes(const plan_pass *pass, const plan_context *context) {
    return pass->work_bytes ? pass->work_bytes(context) : 0;
}

typedef struct {
    const char *name;
    /* Whether it can run at all, and (if not NULL) whether it should be chosen unasked. */
    bool (*can_run)(const bnnd_device_info *device, const bnnd_network *network);
    bool (*is_best)(const bnnd_device_info *device, const bnnd_network *network);
    /* Whether its forward pass is the best there is, whichever plan the gradient takes; or NULL. */
    bool (*is_best_forward)(const bnnd_device_info *device, const bnnd_network *network);
    void (*prepare)(plan_context *context); /* adds to the problem; may be NULL */
    /* Depends on the one fit alone, never on `slots`, so that nothing else can reorder its sums. */
    int (*tiles_per_part)(const plan_context *context, int tiles);
    /* Instead, for parts that are not whole tiles: sets a slot's `parts` and `tiles_per_part`. */
    void (*divide)(const bnnd_rows *rows, slot_info *slot);
    plan_pass gradient, forward;
    bool solves; /* it is for neural ODEs, and no other is */
    bool wants_blas;
} network_plan;

/* A row of the table, or NULL past the last. */
const network_plan *plan_at(int index);

bool plan_can_run(const network_plan *plan, const bnnd_device_info *device,
                  const bnnd_network *network);

/* The plan of this name, or the best one if `name` is NULL. */
bnnd_status plan_choose(const bnnd_device_info *device, const bnnd_network *network,
                        const char *name, const network_plan **out, bnnd_error *err);
bnnd_status plan_choose_forward(const bnnd_device_info *device, const bnnd_network *network,
                                const char *name, const network_plan **out, bnnd_error *err);

/* Launches of kernels with the signatures in problem.h. */
bnnd_launch plan_gradient_launch(const plan_context *context, const bnnd_kernel *kernel,
                                 int threads, size_t shared_bytes);
bnnd_launch plan_forward_launch(const plan_context *context, const bnnd_kernel *kernel, int parts,
                                int threads, size_t shared_bytes);

#endif
