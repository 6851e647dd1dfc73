/* The network's outputs on the CPU, for one draw in each block. The contract is in problem.h. */
#include "models/kernels/simd.h"

KERNEL(forward_simd, const problem_info *problem, const real *data, const float *parameters,
       real *outputs, const float *work) {
    (void)work;
    const bnnd_network *network = &problem->network;
    const float *draw = parameters + (ptrdiff_t)SLOT * problem->stride;
    real *room = (real *)SHARED;
    for (int done = 0; done < problem->rows; done += SIMD_PASS_ROWS) {
        const int rows =
            problem->rows - done < SIMD_PASS_ROWS ? problem->rows - done : SIMD_PASS_ROWS;
        const int tiles = (rows + BNND_TILE_ROWS - 1) / BNND_TILE_ROWS;
        const ptrdiff_t first_tile = done / BNND_TILE_ROWS;
        load_inputs(problem, data + first_tile * problem->columns * TILE, tiles, room);

        /* A request for a row or two is common, and should not pay for a whole tile. */
        const int vectors = rows <= LANES ? 1 : tiles * TILE;
        const real *found = vectors == 1
                                ? forward_pass(network, draw, room, 1, 1)
                                : forward_pass(network, draw, room, vectors, BLOCK_VECTORS);
        for (int v = 0; v < vectors; v++) {
            real *tile = outputs + ((first_tile + v / TILE) * problem->draws + SLOT) *
                                       network->outputs * TILE;
            for (ptrdiff_t o = 0; o < network->outputs; o++)
                tile[o * TILE + v % TILE] = found[o * PASS + v];
        }
    }
}
