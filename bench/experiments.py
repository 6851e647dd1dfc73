"""Choosing experiments: `suggest` on the default fit, beside a Gaussian process and random choice.

The functions and their optima are those of Surjanovic and Bingham's Virtual Library of Simulation
Experiments, each on the unit cube.
"""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median

import numpy as np
from numpy.typing import NDArray

from bench.daemon import Daemon, Json, serve
from bench.figures import Figure, number
from bench.peers.gaussian_process import by_expected_improvement

Array = NDArray[np.float64]
Chooser = Callable[[Array, Array, np.random.Generator], Array]

SEEDS, FIRST_ROWS, LAST_ROWS = 10, 10, 50

HARTMANN_WEIGHTS = np.array([1.0, 1.2, 3.0, 3.2])
HARTMANN_RATES = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
HARTMANN_CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def hartmann(x: Array) -> Array:
    size = x.shape[1]
    squares = HARTMANN_RATES[:, :size] * (x[:, None] - HARTMANN_CENTRES[:, :size]) ** 2
    return np.asarray(-np.exp(-squares.sum(2)) @ HARTMANN_WEIGHTS)


def ackley(x: Array) -> Array:
    """On [-5, 10], so that the optimum is not at the centre."""
    z = 15 * x - 5
    bowl, ripples = np.sqrt((z**2).mean(1)), np.cos(2 * np.pi * z).mean(1)
    return np.asarray(20 + np.e - 20 * np.exp(-0.2 * bowl) - np.exp(ripples))


def branin(x: Array) -> Array:
    a, b = 15 * x[:, 0] - 5, 15 * x[:, 1]
    valley = b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6
    return np.asarray(valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10)


def friedman(x: Array) -> Array:
    waves = 10 * np.sin(np.pi * x[:, 0] * x[:, 1])
    return np.asarray(waves + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4])


@dataclass
class Objective:
    function: Callable[[Array], Array]
    size: int
    least: float = 0
    noise: float = 0

    def observe(self, x: Array, random: np.random.Generator) -> Array:
        return self.function(x) + self.noise * random.normal(size=len(x))


OBJECTIVES = {
    "Hartmann-4": Objective(hartmann, 4, -3.72984),
    "Hartmann-6": Objective(hartmann, 6, -3.32237),
    "Ackley-5": Objective(ackley, 5),
    "Branin with noise of sd 5": Objective(branin, 2, 0.397887, noise=5),
}


def table_of(x: Array, y: Array) -> bytes:
    columns = {f"x{i}": list(column) for i, column in enumerate(x.T)}
    return json.dumps({"columns": columns | {"y": list(y)}}).encode()


class Suggester:
    """A round as a user makes it: an upload, the default fit, and `suggest`. Validation changes no
    draw, so only the rounds that are timed have it."""

    def __init__(self, daemon: Daemon, request: Json) -> None:
        self.daemon, self.request = daemon, request
        self.last_rounds: list[float] = []

    def __call__(self, x: Array, y: Array, random: np.random.Generator) -> Array:
        start, seed = time.perf_counter(), int(random.integers(2**31))
        is_timed = len(x) == LAST_ROWS - 1
        dataset = self.daemon.upload(table_of(x, y))
        fit = self.daemon.fit(dataset, seed=seed, validate=None if is_timed else False).fit
        bounds = {f"x{i}": [0, 1] for i in range(x.shape[1])}
        asked = self.request | {"bounds": bounds, "seed": seed}
        columns = self.daemon.post(f"/v1/fits/{fit}/suggest", asked)["columns"]
        if is_timed:
            self.last_rounds.append(time.perf_counter() - start)
        self.daemon.send("DELETE", f"/v1/fits/{fit}")
        return np.array([columns[name] for name in bounds], float).T


def at_random(x: Array, y: Array, random: np.random.Generator) -> Array:
    return random.random((1, x.shape[1]))


def experiment(objective: Objective, choose: Chooser, seed: int, rows: int) -> tuple[Array, Array]:
    """Every chooser starts from the same rows."""
    random = np.random.default_rng(seed)
    x = random.random((FIRST_ROWS, objective.size))
    y = objective.observe(x, random)
    while len(x) < rows:
        chosen = choose(x, y, random)
        x, y = np.vstack([x, chosen]), np.append(y, objective.observe(chosen, random))
    return x, y


def regrets(objective: Objective, choose: Chooser) -> list[float]:
    """How far the best row that was tried lies above the optimum, without its noise."""
    tried = (experiment(objective, choose, seed, LAST_ROWS)[0] for seed in range(SEEDS))
    return [float(objective.function(x).min() - objective.least) for x in tried]


def optimize() -> Iterator[Figure]:
    wins = 0
    with serve(cores=2) as daemon:
        suggester = Suggester(daemon, {"goal": "minimize"})
        for name, objective in OBJECTIVES.items():
            choosers = (suggester, by_expected_improvement, at_random)
            ours, process, blind = (median(regrets(objective, choose)) for choose in choosers)
            wins += ours <= process
            yield Figure(
                f"{name}: median regret at {LAST_ROWS} rows",
                ours / blind,
                at_most=1,
                ours=number(ours),
                theirs=f"random search {number(blind)}",
                notes=f"a Gaussian process reaches {number(process)}",
            )
    yield Figure("Functions with a regret no worse than the Gaussian process's", wins, "", 3)
    yield Figure("The last round", median(suggester.last_rounds), " s", at_most=1)


def learn() -> Iterator[Figure]:
    """The rows that `learn` needs, in batches, to reach the error that random rows end with."""
    objective, batch, most = Objective(friedman, 5, noise=0.3), 5, 60
    fresh = np.random.default_rng(0).random((1000, objective.size))
    test = table_of(fresh, objective.function(fresh))

    with serve(cores=2) as daemon:

        def error(x: Array, y: Array) -> float:
            return float(daemon.score(daemon.fit(daemon.upload(table_of(x, y))).fit, test)["rmse"])

        suggester = Suggester(daemon, {"goal": "learn", "count": batch})
        goal = median(error(*experiment(objective, at_random, s, most)) for s in range(SEEDS))
        chosen = [experiment(objective, suggester, seed, most) for seed in range(SEEDS)]
        errors = {
            rows: median(error(x[:rows], y[:rows]) for x, y in chosen)
            for rows in range(FIRST_ROWS, most + 1, batch)
        }

    needed = min((rows for rows, own in errors.items() if own <= goal), default=np.inf)
    yield Figure(
        f"Friedman-5: rows to reach an RMSE of {number(goal)}",
        needed / most,
        at_most=0.99,
        ours=str(needed),
        theirs=f"random rows {most}",
        notes=f"at {most} rows its RMSE is {number(errors[most])}",
    )
