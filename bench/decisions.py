"""Updates beside fresh fits, and the time of an explanation."""

import time
from collections.abc import Iterator
from statistics import geometric_mean

import numpy as np

from bench.daemon import Daemon, Fitted, Json, serve
from bench.experiments import table_of
from bench.figures import Figure, number, summary
from bench.real_tables import Split, splits

OLD_ROWS, SEEDS = 1000, (1,)


def loss(daemon: Daemon, fit: str, split: Split) -> float:
    """Log loss, or the CRPS."""
    scores = daemon.post(f"/v1/fits/{fit}/evaluate", split.test)["targets"][split.target]
    return float(-scores["mean_log_density"] if split.of_classes else scores["crps"])


def updated_and_fresh(daemon: Daemon, split: Split, seed: int) -> tuple[Fitted, Fitted]:
    """Both as users ask for them, so the fresh fit is validated."""
    header, *rows = split.train.splitlines(keepends=True)
    known = len(rows) * 10 // 11
    old, new = (b"".join([header, *part]) for part in (rows[:known], rows[known:]))
    first = daemon.fit(daemon.upload(old), target=split.target, seed=seed)
    fields: Json = {"target": split.target, "seed": seed + 1, "validate": None}
    updated = daemon.fit(None, from_fit=first.fit, add=daemon.upload(new), **fields)
    return updated, daemon.fit(daemon.upload(split.train), **fields)


def update() -> Iterator[Figure]:
    losses, times = [], []
    with serve(cores=1) as daemon:
        for split in splits(0, OLD_ROWS * 11 // 10):
            for seed in SEEDS:
                both = updated_and_fresh(daemon, split, seed)
                ours, fresh = (loss(daemon, own.fit, split) for own in both)
                losses.append(ours / fresh)
                times.append(both[0].core_seconds / both[1].core_seconds)
                yield Figure(
                    f"{split.name}: an update's loss",
                    losses[-1],
                    ours=number(ours),
                    theirs=f"a fresh fit {number(fresh)}",
                    notes=f"in {times[-1]:.2f} of its {both[1].core_seconds:.1f} s",
                )
    yield Figure("An update with 10% more rows: loss", geometric_mean(losses), at_most=1.02)
    yield Figure("An update with 10% more rows: CPU time", geometric_mean(times), at_most=1 / 3)


def explain() -> Iterator[Figure]:
    random = np.random.default_rng(0)
    with serve(cores=2) as daemon:
        for fitted_rows in (1000, 5000):
            x = random.normal(size=(fitted_rows, 20))
            y = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + x[:, 3:8].sum(1)
            y += random.normal(0, 0.3, fitted_rows)
            fit = daemon.fit(daemon.upload(table_of(x, y))).fit

            for rows in (1, 100):
                table, runs = table_of(x[:rows], y[:rows]), []
                for _ in range(3):
                    start = time.perf_counter()
                    daemon.post(f"/v1/fits/{fit}/explain", table)
                    runs.append(1000 * (time.perf_counter() - start) / rows)
                yield Figure(
                    f"Explaining {rows} at a time, with 20 features fitted to {fitted_rows:,} rows",
                    float(np.median(runs)),
                    " ms a row",
                    at_most=50,
                    ours=summary(runs, " ms"),
                )
