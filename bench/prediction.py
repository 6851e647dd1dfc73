"""Predictions with intervals, from 800 draws of an 8-32-32-2 network."""

import io
import time
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

import numpy as np

from bench import tables
from bench.daemon import Daemon, serve
from bench.figures import Figure, in_turn, ratio
from bench.machine import CORES, MOST_OF_PEAK, peak_flops
from bench.networks import Network, robust
from bench.peers.density import Density
from bench.peers.in_jax import predicted_rows
from bench.tables import Table

NETWORK = Network(8, robust([32, 32]))
TRAIN = tables.generated(1000, 8)
JOB = {"model": NETWORK.model, "method": "mclmc", "chains": 4, "warmup": 2000, "draws": 200}


def features_csv(table: Table) -> bytes:
    return b"".join(line.rpartition(b",")[0] + b"\n" for line in table.csv().splitlines())


def seconds_to_predict(daemon: Daemon, fit: str, rows: bytes) -> float:
    start = time.perf_counter()
    daemon.send("POST", f"/v1/fits/{fit}/predict", rows)
    return time.perf_counter() - start


def make_fit(daemon: Daemon) -> str:
    return daemon.fit(daemon.upload(TRAIN.csv()), options={"thin": 10}, **JOB).fit


def in_bulk() -> Figure:
    table = tables.generated(20_000, 8, seed=1)
    rows = features_csv(table)
    with serve(cores=1) as daemon:
        fit, density = make_fit(daemon), Density(NETWORK, TRAIN)
        arrays = np.load(io.BytesIO(daemon.send("GET", f"/v1/fits/{fit}/draws")))
        draws = {name: np.concatenate(arrays[f"posterior/{name}"]) for name in density.start(0)}
        loop = predicted_rows(density, draws, table.x[:2000])
        ours, theirs = in_turn(
            lambda: len(table.y) / seconds_to_predict(daemon, fit, rows), loop.rate
        )
    figure = ratio("Rows predicted in bulk", ours, theirs, loop.peer)
    flops = 800 * 2 * sum(a * b for a, b in pairwise(NETWORK.widths))
    figure.at_least = min(5, MOST_OF_PEAK * peak_flops() / flops / figure.their_median)
    share = median(ours) * flops / peak_flops()
    figure.notes = f"{share:.0%} of peak; NumPyro compiles in {loop.compile_seconds:.1f} s"
    return figure


def prediction() -> Iterator[Figure]:
    yield in_bulk()
    row = features_csv(tables.generated(1, 8))
    with serve(cores=len(CORES)) as daemon:
        fit = make_fit(daemon)

        def milliseconds(percentile: float) -> float:
            seconds = [seconds_to_predict(daemon, fit, row) for _ in range(2000)]
            return 1000 * float(np.percentile(seconds, percentile))

        yield Figure("One row, median", milliseconds(50), " ms", at_most=1)
        endless = JOB | {"chains": 4 * len(CORES), "warmup": 10_000_000, "target": "y"}
        daemon.post("/v1/jobs", endless | {"dataset": daemon.upload(TRAIN.csv())})
        time.sleep(0.5)
        name = "One row, 99th percentile, while a fit uses every core"
        yield Figure(name, milliseconds(99), " ms", at_most=20)
