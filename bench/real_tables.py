"""The default fit on 21 real tables, beside CatBoost and a quantile forest. Validation is off."""

import io
import json
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean, geometric_mean

import numpy as np
import pandas as pd

from bench.daemon import Daemon, Json, serve
from bench.figures import Figure, number
from bench.machine import CORES, SHARED
from bench.peers import trees
from bench.tables import Array

FOLDER = SHARED / "data/tables"
SMALL_ROWS, LARGE_ROWS = 2000, 10_000
SMALL_SEEDS, LARGE_SEEDS = (1, 2), (1,)
LEVELS = [i / 20 for i in range(1, 20)]
WORST_RATIO = 1.03
MEAN_RATIOS = {"RMSE": 0.77, "CRPS": 0.60, "log loss": 0.91, "CPU time": 1.5}
LARGE_RATIOS = {"CPU time": 2.5}


@dataclass
class Split:
    name: str
    of_classes: bool
    train: bytes
    test: bytes

    @property
    def target(self) -> str:
        return self.train.partition(b"\n")[0].decode().strip().rpartition(",")[2]

    def frames(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return pd.read_csv(io.BytesIO(self.train)), pd.read_csv(io.BytesIO(self.test))


def splits(least_rows: int, most_rows: int | None) -> Iterator[Split]:
    for table in json.loads((FOLDER / "index.json").read_text()):
        name = table["name"]
        header, *rows = (FOLDER / f"{name}.train.csv").read_bytes().splitlines(keepends=True)
        if len(rows) >= least_rows:
            train = b"".join([header, *rows[:most_rows]])
            test = (FOLDER / f"{name}.test.csv").read_bytes()
            yield Split(name, table["task"] == "classification", train, test)


def rmse(mean: Array, y: Array) -> float:
    return float(np.sqrt(np.mean((mean - y) ** 2)))


def crps(quantiles: Array, y: Array) -> float:
    """Twice the mean pinball loss."""
    errors, levels = y[:, None] - quantiles, np.array(LEVELS)
    return 2 * float(np.maximum(levels * errors, (levels - 1) * errors).mean())


def run_bnnd(daemon: Daemon, split: Split, target: str, seed: int) -> Json:
    """The predictions of the test rows, with the fit's `verdict` and its `core_seconds`."""
    fitted = daemon.fit(daemon.upload(split.train), target=target, seed=seed)
    query = "" if split.of_classes else "?quantiles=" + ",".join(map(str, LEVELS))
    reply = daemon.post(f"/v1/fits/{fitted.fit}/predict{query}", split.test)
    daemon.send("DELETE", f"/v1/fits/{fitted.fit}")
    answer: Json = reply["targets"][target]
    return answer | {"verdict": reply["verdict"], "core_seconds": fitted.core_seconds}


def ratio(split: Split, score: str, ours: list[float], theirs: float, peer: str) -> Figure:
    return Figure(
        f"{split.name}: {score}",
        fmean(ours) / theirs,
        at_most=WORST_RATIO,
        ours=number(fmean(ours)),
        theirs=f"{peer} {number(theirs)}",
        notes="by seed: " + ", ".join(f"{own / theirs:.3f}" for own in ours),
    )


def figures_of_numbers(split: Split, runs: list[Json], boosted: Array) -> Iterator[Figure]:
    train, test = split.frames()
    y, forest = test.iloc[:, -1].to_numpy(float), trees.quantile_forest(train, test, LEVELS)
    means = [np.array(run["mean"]) for run in runs]
    yield ratio(split, "RMSE", [rmse(mean, y) for mean in means], rmse(boosted, y), "CatBoost")
    ours = [crps(np.array(run["quantiles"]), y) for run in runs]
    yield ratio(split, "CRPS", ours, crps(forest, y), "forest")

    # An interval that ends at a recurring value holds more than its level.
    chance = 200 * np.sqrt(0.09 / len(y))
    most = 100 if len(set(y)) < len(y) / 20 else 96 + chance
    inside = fmean(np.mean((run["lower"] <= y) & (y <= run["upper"])) for run in runs)
    yield Figure(f"{split.name}: 90% coverage", 100 * inside, "%", 86 - chance, most)
    if train.iloc[:, -1].min() >= 0:
        yield Figure(f"{split.name}: least bound", min(min(run["lower"]) for run in runs), "", 0)

    off, their_off = (100 * abs(own.sum() / y.sum() - 1) for own in (np.mean(means, 0), boosted))
    beside = f"CatBoost {number(their_off)}%"
    yield Figure(f"{split.name}: total off by", off, "%", at_most=their_off + 3, theirs=beside)


def figures_of(daemon: Daemon, split: Split, seeds: tuple[int, ...]) -> Iterator[Figure]:
    train, test = split.frames()
    runs = [run_bnnd(daemon, split, str(train.columns[-1]), seed) for seed in seeds]
    started = time.process_time()
    boosted = trees.catboost(train, test, split.of_classes)
    their_seconds = time.process_time() - started

    if split.of_classes:
        ours = [-fmean(run["log_density"]) for run in runs]
        yield ratio(split, "log loss", ours, -float(np.log(boosted).mean()), "CatBoost")
    else:
        yield from figures_of_numbers(split, runs, boosted)
    seconds = fmean(run["core_seconds"] for run in runs)
    yield Figure(
        f"{split.name}: CPU time",
        seconds / their_seconds,
        ours=f"{number(seconds)} s",
        theirs=f"CatBoost {number(their_seconds)} s",
        notes="verdicts: " + ", ".join(run["verdict"] for run in runs),
    )


def contest(
    tables: Iterator[Split], seeds: tuple[int, ...], goals: dict[str, float]
) -> Iterator[Figure]:
    ratios: dict[str, list[float]] = {score: [] for score in [*MEAN_RATIOS, "CPU time"]}
    pinned = os.sched_getaffinity(0)
    os.sched_setaffinity(0, CORES)  # times are of the CPU, so the peers may use every core
    with serve(cores=len(CORES)) as daemon:
        for split in tables:
            for figure in figures_of(daemon, split, seeds):
                ratios.get(figure.name.partition(": ")[2], []).append(figure.result)
                yield figure
    os.sched_setaffinity(0, pinned)
    for score, found in ratios.items():
        yield Figure(f"Geometric mean: {score}", geometric_mean(found), at_most=goals.get(score))


def real_tables() -> Iterator[Figure]:
    return contest(splits(0, SMALL_ROWS), SMALL_SEEDS, MEAN_RATIOS)


def validation() -> Iterator[Figure]:
    """The CPU time of the default fit with its default validation, over that with none."""
    ratios = []
    with serve(cores=1) as daemon:
        for split in splits(0, SMALL_ROWS):
            dataset, target = daemon.upload(split.train), str(split.frames()[0].columns[-1])
            alone, validated = (
                daemon.fit(dataset, target=target, validate=how).core_seconds
                for how in (False, None)
            )
            ratios.append(validated / alone)
            yield Figure(f"{split.name}: validated", ratios[-1], ours=f"{number(validated)} s")
    yield Figure("Geometric mean: validated", geometric_mean(ratios), at_most=1.4)


def large_tables() -> Iterator[Figure]:
    return contest(splits(LARGE_ROWS, None), LARGE_SEEDS, LARGE_RATIOS)
