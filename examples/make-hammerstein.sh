#!/bin/sh
# Prints a run of a made-up Hammerstein system as CSV: the input u saturates, and the output y follows
# that with a first-order lag, dy/dt = (tanh(1.5 u) - y) / 2.5. It has 600 steps at 30 levels of u,
# and noise of sd 0.02. Another seed, the one argument, gives other levels and other noise.
set -eu

# The generator is Park and Miller's, since each awk has a rand() of its own.
LC_ALL=C awk -v seed="${1:-1}" '
function uniform() { return (seed = (48271 * seed) % 2147483647) / 2147483647 }
function normal() { return sqrt(-2 * log(uniform())) * cos(6.2831853 * uniform()) }
BEGIN {
    seed = 1 + 7919 * seed
    print "t,u,y"
    for (step = 0; step < 600; step++) {
        if (step % 20 == 0) u = sprintf("%.3f", 4 * uniform() - 2)
        printf "%.1f,%s,%.4f\n", step / 2, u, y + 0.02 * normal()
        settled = 1 - 2 / (1 + exp(3 * u))
        y = settled + (y - settled) * exp(-0.5 / 2.5)
    }
}'
