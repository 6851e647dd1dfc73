/* Each part writes a hash of its slot's state, after ARGUMENT rounds of it. See relay.h. */
#include "tests/device/relay.h"

KERNEL(scatter_state, GLOBAL const unsigned int *states, GLOBAL unsigned int *cells) {
    if (THREAD == 0)
        cells[SLOT * RELAY_PARTS + PART] = relay_hash(states[SLOT], SLOT, PART, ARGUMENT);
}
