"""How long a user waits while a fit uses every core."""

import time
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from bench import tables
from bench.daemon import Daemon, serve
from bench.figures import RUNS, Figure, summary

GOALS = {
    "Cancel, until the partial fit is stored": 1,
    "A linear fit beside an endless one": None,
    "SIGTERM, until the exit": 2,
}


def start_sampling(daemon: Daemon, dataset: str) -> str:
    """The path of an endless job, once it has kept draws for a second."""
    job = {"dataset": dataset, "target": "y", "draws": 1_000_000, "warmup": 1000}
    path = f"/v1/jobs/{daemon.post('/v1/jobs', job)['id']}"
    while daemon.get(f"{path}?wait=0.05")["progress"]["phase"] != "sampling":
        pass
    time.sleep(1)
    return path


def waits() -> Iterator[float]:
    with serve(cores=2) as daemon:
        dataset = daemon.upload(tables.generated(1000, 8).csv())
        path, start = start_sampling(daemon, dataset), time.perf_counter()
        daemon.post(f"{path}/cancel", {})
        yield time.perf_counter() - start
        start_sampling(daemon, dataset)
        yield daemon.fit(dataset, model={"hidden": []}).seconds
        start = time.perf_counter()
    yield time.perf_counter() - start


def latency() -> Iterator[Figure]:
    runs = defaultdict(list)
    for _ in range(RUNS):
        for name, seconds in zip(GOALS, waits(), strict=True):
            runs[name].append(seconds)
    for name, goal in GOALS.items():
        yield Figure(name, median(runs[name]), " s", at_most=goal, ours=summary(runs[name], " s"))
