"""A sweep of 256 groups on two cores, beside the compute time of its members run one by one."""

import time
from collections.abc import Iterator

from bench import tables
from bench.daemon import Daemon, Json, serve
from bench.figures import RUNS, Figure, in_turn, ratio

GROUPS = 256
# The shorter a fit, the more its storage weighs. Each has its fields, and its number of runs.
RECIPES: dict[str, tuple[Json, int]] = {
    "linear models by NUTS": ({"model": {"hidden": []}}, RUNS),
    "default fits": ({}, 1),
    "default networks, a tenth of the length": ({"warmup": 800, "options": {"thin": 6}}, 3),
}


def groups(count: int) -> list[tables.Table]:
    """Of 150 to 250 rows."""
    return [tables.generated(150 + 37 * key % 101, 4, seed=key) for key in range(count)]


def sweep_over(daemon: Daemon, members: list[tables.Table]) -> Json:
    """The fields of a sweep with a member for each table."""
    lines = [f"key,{','.join(members[0].features())},y"]
    for key, table in enumerate(members):
        lines += [f"{key},{line}" for line in table.csv().decode().splitlines()[1:]]
    dataset = daemon.upload("\n".join(lines).encode())
    return {"kind": "sweep", "by": "key", "dataset": dataset, "target": "y", "validate": False}


def contest(name: str, fields: Json, runs: int) -> Figure:
    members = groups(GROUPS)
    with serve(cores=1) as one, serve(cores=2) as two:
        request = sweep_over(two, members) | fields
        datasets = [one.upload(table.csv()) for table in members]

        def together() -> float:
            start = time.perf_counter()
            assert two.post("/v1/jobs?wait=true", request)["succeeded_count"] == GROUPS
            return time.perf_counter() - start

        def apart() -> float:
            return sum(one.fit(dataset, **fields).compute_seconds for dataset in datasets) / 2

        ours, theirs = in_turn(together, apart, runs=runs)
    figure = ratio(f"Time for {GROUPS} {name}", ours, theirs, "half their sum", unit=" s")
    figure.at_most = 1.2
    return figure


def sweep() -> Iterator[Figure]:
    for name, recipe in RECIPES.items():
        yield contest(name, *recipe)
