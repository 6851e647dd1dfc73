"""A neural ODE's log joint and its gradient in JAX: the same solver, compiled whole.

The contender is whichever is fastest of several ways to write it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from numpy.typing import NDArray

from bench.peers.density import Compiled, Params
from bench.peers.rate import Loop

START_SDS = (5.0, 1.0)  # of the observed state, and of each latent one


@dataclass
class Series:
    """One input and one target, in the model's own units."""

    steps: NDArray[np.float32]
    inputs: NDArray[np.float32]
    observed: NDArray[np.float32]


def rates_by_products(params: Params, x: Any, u: Any) -> Any:
    """For one chain, which `vmap` then makes many."""
    hidden = jnp.tanh(params["layer0.weight"] @ jnp.append(x, u) + params["layer0.bias"])
    return params["layer1.weight"] @ hidden + params["layer1.bias"]


def rates_by_lanes(params: Params, x: Any, u: Any) -> Any:
    """With the chains along the last axis and no small matrix product, as bnnd has it."""
    first = params["layer0.weight"]
    sums = params["layer0.bias"] + first[:, -1] * u + sum(first[:, i] * x[i] for i in range(len(x)))
    return (params["layer1.weight"] * jnp.tanh(sums)).sum(axis=1) + params["layer1.bias"]


def log_joint(
    params: Params, series: Series, rates: Callable[[Params, Any, Any], Any], remat: bool = False
) -> Any:
    """By RK4, with held inputs, under standard normal priors. Summed over any chains."""

    def step(x: Any, row: tuple[Any, Any]) -> tuple[Any, Any]:
        h, u = row
        k1 = rates(params, x, u)
        k2 = rates(params, x + h / 2 * k1, u)
        k3 = rates(params, x + h / 2 * k2, u)
        k4 = rates(params, x + h * k3, u)
        x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return x, x[0]

    start, sigma = params["initial_state"][0], params["sigma"]
    rows = series.steps, series.inputs[:-1]
    path = jax.lax.scan(jax.checkpoint(step) if remat else step, start, rows)[1]
    errors = jnp.concatenate([start[:1], path]).T - series.observed
    total = norm.logpdf(errors.T, 0, sigma).sum() + (norm.logpdf(sigma) + np.log(2)).sum()
    total += norm.logpdf(start[0], 0, START_SDS[0]).sum()
    total += norm.logpdf(start[1:], 0, START_SDS[1]).sum()
    return total + sum(norm.logpdf(v).sum() for k, v in params.items() if k.startswith("layer"))


def contender(point: Params, series: Series, chains: int, layout: str, remat: bool) -> Loop:
    def total(params: Params) -> Any:
        if layout == "lanes":
            return log_joint(params, series, rates_by_lanes, remat)
        return jax.vmap(lambda own: log_joint(own, series, rates_by_products, remat))(params).sum()

    axis = -1 if layout == "lanes" else 0
    params = {name: jnp.stack([value] * chains, axis) for name, value in point.items()}
    gradient = Compiled(jax.value_and_grad(total), params)

    def advance() -> int:
        gradient(params)
        return chains

    return Loop(f"JAX ({layout}{', remat' * remat})", advance, gradient.compile_seconds)


def fastest(point: Params, series: Series, chains: int) -> Loop:
    ways = product(("vmap", "lanes"), (False, True))
    loops = [contender(point, series, chains, *way) for way in ways]
    return max(loops, key=lambda loop: loop.rate(0.3))
