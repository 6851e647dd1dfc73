"""A neural ODE's gradients a second on one core, beside JAX's of the same solver.

bnnd's are counted over a whole job, sampler and assessment included. JAX's are bare gradients.
"""

from collections.abc import Iterator

import jax
import numpy as np

from bench.daemon import Daemon, Json, serve
from bench.figures import Figure, in_turn, ratio
from bench.peers import ode_in_jax
from bench.peers.density import Params
from bench.peers.ode_in_jax import Series

# Hidden units, latent states, rows and chains. A default fit runs 16 chains, with its fold's.
SHAPES = [(8, 0, 400, 16), (8, 0, 400, 4), (8, 0, 400, 256), (16, 1, 1024, 16)]
STEP = 0.2
GRADIENT_ROWS = 6e7  # in each of bnnd's runs


def lagged(rows: int) -> Series:
    generator = np.random.default_rng(1)
    inputs = np.repeat(generator.uniform(-2, 2, rows // 20 + 1), 20)[:rows]
    states = np.convolve(np.tanh(1.5 * inputs), STEP * (1 - STEP) ** np.arange(rows))[: rows - 1]
    observed = np.append(0, states) + 0.02 * generator.normal(size=rows)
    return Series(*(np.asarray(a, np.float32) for a in (np.full(rows - 1, STEP), inputs, observed)))


def random_point(hidden: int, states: int) -> Params:
    generator = np.random.default_rng(2)
    shapes = {"layer0.weight": (hidden, states + 1), "layer0.bias": (hidden,)}
    shapes |= {"layer1.weight": (states, hidden), "layer1.bias": (states,)}
    shapes |= {"initial_state": (1, states)}
    point = {name: 0.1 * generator.normal(size=shape) for name, shape in shapes.items()}
    return {
        name: value.astype(np.float32) for name, value in (point | {"sigma": np.ones(1)}).items()
    }


def check_the_same(
    daemon: Daemon, model: Json, dataset: str, point: Params, series: Series
) -> None:
    stored = daemon.post("/v1/models", model)["id"]
    asked = {"dataset": dataset, "target": "y", "time": "t"}
    params = {name: value.tolist() for name, value in point.items()}
    ours = daemon.post(f"/v1/models/{stored}/log_prob", asked | {"params": params})
    for rates, lanes in ((ode_in_jax.rates_by_products, ()), (ode_in_jax.rates_by_lanes, (1,))):
        shaped = {name: value.reshape(value.shape + lanes) for name, value in point.items()}
        value, gradient = jax.value_and_grad(ode_in_jax.log_joint)(shaped, series, rates)
        np.testing.assert_allclose(ours["log_prob"], value, rtol=1e-4)
        for name, theirs in gradient.items():
            size = float(np.abs(theirs).max())
            np.testing.assert_allclose(
                np.ravel(ours["grad"][name]), theirs.ravel(), atol=1e-3 * size
            )


def contest(daemon: Daemon, hidden: int, latent: int, rows: int, chains: int) -> Figure:
    series, point = lagged(rows), random_point(hidden, 1 + latent)
    lines = zip(STEP * np.arange(rows), series.inputs, series.observed, strict=True)
    dataset = daemon.upload(("t,u,y\n" + "".join(f"{t},{u},{y}\n" for t, u, y in lines)).encode())
    model: Json = {"hidden": [hidden], "activation": "tanh", "dynamics": {"latent_states": latent}}
    model |= {"prior": "normal", "noise": "half_normal", "standardize": False}
    check_the_same(daemon, model, dataset, point, series)

    brief = {"method": "mclmc", "chains": 4, "draws": 4, "options": {"thin": 10}}
    start = daemon.fit(dataset, model=model, time="t", warmup=50, max_seconds=1, **brief).fit
    thin = int(GRADIENT_ROWS / (rows * max(chains, 16) * hidden / 8) / 4)

    def our_rate() -> float:
        job = brief | {"chains": chains, "warmup": 0, "options": {"thin": thin}}
        fitted = daemon.fit(dataset, from_fit=start, **job)
        return fitted.gradients / fitted.seconds

    loop = ode_in_jax.fastest(point, series, chains)
    name = (
        f"ODE gradients, {2 + latent}-{hidden}-{1 + latent} tanh, {rows:,} steps, {chains} chains"
    )
    ours, theirs = in_turn(our_rate, loop.rate)
    figure = ratio(name, ours, theirs, loop.peer)
    figure.at_least, figure.notes = 5, f"JAX compiles in {loop.compile_seconds:.1f} s"
    return figure


def ode() -> Iterator[Figure]:
    with serve(cores=1) as daemon:
        for shape in SHAPES:
            yield contest(daemon, *shape)
