"""Effective draws for each gradient of NUTS, warm-up included, on the reference posteriors."""

import io
import json
from collections.abc import Iterator
from statistics import median

import arviz
import jax
import numpy as np

from bench import tables
from bench.daemon import Daemon, serve
from bench.figures import Figure, number, ratio
from bench.machine import SHARED
from bench.networks import Network
from bench.peers.density import Density, Params
from bench.peers.in_jax import NutsChain

POSTERIORS = ["sblri", "kidiq", "mesquite", "logistic", "small_net"]
CHAINS, WARMUP, DRAWS = 4, 1000, 1000


def seeds(density: Density) -> range:
    """A linear model costs little, so its median can be a steadier one."""
    return range(5 if density.model["hidden"] else 15)


def least_ess(density: Density, draws: Params) -> float:
    """Over a linear model's parameters, or over a network's noise and its outputs on a grid."""
    if density.model["hidden"]:
        grid = np.linspace(-4, 4, 17)[:, None]
        outputs = jax.vmap(jax.vmap(lambda params: density.outputs(params, grid)))(draws)
        draws = {"sigma": draws["sigma"], "outputs": outputs}
    found = arviz.ess({name: np.asarray(values) for name, values in draws.items()})
    return min(float(values.min()) for values in found.values())


def ours(daemon: Daemon, density: Density, options: dict[str, str]) -> list[float]:
    dataset = daemon.upload(density.table.csv())
    density.check_against(daemon, dataset)
    job = {"method": "nuts", "chains": CHAINS, "warmup": WARMUP, "draws": DRAWS, "options": options}
    runs = []
    for seed in seeds(density):
        fitted = daemon.fit(dataset, model=density.model, seed=seed, **job)
        arrays = np.load(io.BytesIO(daemon.send("GET", f"/v1/fits/{fitted.fit}/draws")))
        draws = {name: arrays[f"posterior/{name}"] for name in density.start(0)}
        runs.append(1000 * least_ess(density, draws) / fitted.gradients)
    return runs


def theirs(density: Density, dense: bool) -> list[float]:
    chain = NutsChain(density, WARMUP, DRAWS, dense)
    runs = []
    for seed in seeds(density):
        draws, gradients = zip(*(chain(CHAINS * seed + c) for c in range(CHAINS)), strict=True)
        stacked = jax.tree.map(lambda *values: np.stack(values), *draws)
        runs.append(1000 * least_ess(density, stacked) / sum(gradients))
    return runs


def efficiency() -> Iterator[Figure]:
    """bnnd's default metric, beside the better of NumPyro's two."""
    with serve(cores=1) as daemon:
        for name in POSTERIORS:
            reference = json.loads((SHARED / f"reference/posterior_{name}.json").read_text())
            table = tables.read(SHARED / "reference" / reference["data"])
            density = Density(Network(table.x.shape[1], reference["model"]), table)
            best = max((theirs(density, dense) for dense in (False, True)), key=median)
            title = f"Effective draws in 1,000 gradients, {name}"
            figure = ratio(title, ours(daemon, density, {}), best, "NumPyro", unit="")
            figure.at_least = 1
            figure.notes = ", ".join(
                f"{metric} {number(median(ours(daemon, density, {'metric': metric})))}"
                for metric in ("diagonal", "low_rank", "dense")
            )
            yield figure
