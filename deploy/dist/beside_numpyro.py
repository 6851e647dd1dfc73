"""Repeats the output of `bnnd bench` with NumPyro's NUTS beside it.

Usage: beside_numpyro.py ROWS.csv BENCH_OUTPUT

The model, the rows and the precision (float32, no TF32) are the same, the chains are vectorised,
and compilation is not timed. Vectorised chains wait for the longest tree among them, so NumPyro is
given its best case: a step so short that every tree is full, and no gradient is wasted.
"""

import re
import sys
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import NUTS, init_to_uniform

TREE_DEPTH = 7
SECONDS = 1.0


def model(widths: list[int], x: Any, y: Any) -> None:
    for layer, (inputs, outputs) in enumerate(pairwise(widths)):
        weight = numpyro.sample(f"w{layer}", dist.Normal().expand([inputs, outputs]).to_event(2))
        bias = numpyro.sample(f"b{layer}", dist.Normal().expand([outputs]).to_event(1))
        x = (jax.nn.relu(x) if layer else x) @ weight + bias
    sigma = numpyro.sample("sigma", dist.HalfNormal())
    numpyro.sample("y", dist.Normal(x[:, 0], sigma), obs=y)


def gradients_per_second(widths: list[int], rows: Any, chains: int) -> float:
    x, y = jnp.asarray(rows[:, :-1]), jnp.asarray(rows[:, -1])
    kernel = NUTS(
        lambda: model(widths, x, y),
        step_size=1e-7,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        max_tree_depth=TREE_DEPTH,
        init_strategy=init_to_uniform(radius=0.1),
    )
    state = kernel.init(jax.random.PRNGKey(1), 0, model_args=(), model_kwargs={})
    states = jax.vmap(lambda key: state._replace(rng_key=key))(
        jax.random.split(jax.random.PRNGKey(2), chains)
    )
    draw = jax.jit(jax.vmap(lambda one: kernel.sample(one, (), {})))
    for _ in range(2):
        states = jax.block_until_ready(draw(states))

    gradients, start = 0, time.perf_counter()
    while time.perf_counter() - start < SECONDS:
        states = draw(states)
        gradients += int(np.asarray(states.num_steps).sum())
    return gradients / (time.perf_counter() - start)


def main(rows_path: str, bench_path: str) -> None:
    jax.config.update("jax_default_matmul_precision", "highest")
    rows = np.loadtxt(rows_path, delimiter=",", skiprows=1, dtype=np.float32, ndmin=2)
    title, _, *lines = Path(bench_path).read_text().splitlines()
    widths = [int(width) for width in re.findall(r"network ([\d-]+),", title)[0].split("-")]
    print(f"NumPyro {numpyro.__version__}, JAX {jax.__version__}, {jax.devices()[0].device_kind}")
    print(f"{'chains':>6} {'bnnd':>13} {'NumPyro':>13} {'ratio':>7}")
    for line in lines:
        chains, ours = map(int, line.split()[:2])
        theirs = gradients_per_second(widths, rows, chains)
        print(f"{chains:6} {ours:13} {theirs:13.0f} {ours / theirs:7.1f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
