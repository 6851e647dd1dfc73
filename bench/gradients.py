"""Gradients and steps a second, on one core."""

from collections.abc import Iterator
from statistics import geometric_mean, median
from typing import Any

from bench import tables
from bench.daemon import Daemon, serve
from bench.figures import Figure, in_turn, ratio
from bench.machine import MOST_OF_PEAK, peak_flops
from bench.networks import Network, robust, textbook
from bench.peers import in_jax
from bench.peers.density import Density
from bench.peers.rate import Loop

SINE = Network(1, textbook([20, 20]))
SMALL = [
    (SINE, 1000),
    (Network(8, textbook([50])), 927),
    (Network(8, textbook([50], "tanh")), 927),
    (Network(5, textbook([16, 16, 16])), 1052),
]
LARGE = Network(8, textbook([64, 64], "tanh")), 7373
WIDE = Network(32, textbook([512, 512])), 10_000
SECONDS = 3


class Contest:
    """One model and table, in bnnd and in JAX."""

    def __init__(self, daemon: Daemon, network: Network, rows: int) -> None:
        table = tables.generated(rows, network.inputs)
        self.daemon, self.dataset = daemon, daemon.upload(table.csv())
        self.name, self.model = f"{network}, {rows:,} rows", network.model
        self.peak_rate = peak_flops() / (rows * network.flops_per_row())
        self.density = Density(network, table)
        self.density.check_against(daemon, self.dataset)

    def sampler_rate(self, method: str, seconds: float, **fields: Any) -> float:
        """It continues an earlier fit, so that no cheaper step of a warm start is counted."""
        brief = {"method": "mclmc", "chains": 1, "draws": 4, "warmup": 50, "max_seconds": 0.3}
        start = self.daemon.fit(self.dataset, model=self.model, **brief).fit
        job = {"from_fit": start, "method": method, "chains": 1, "max_seconds": seconds}
        fitted = self.daemon.fit(self.dataset, **job, **fields)
        return fitted.gradients / fitted.seconds

    def figure(self, what: str, runs: list[list[float]], loop: Loop, goal: float) -> Figure:
        ours, theirs = runs
        figure = ratio(f"{what}, {self.name}", ours, theirs, loop.peer)
        figure.at_least = min(goal, MOST_OF_PEAK * self.peak_rate / median(theirs))
        share = median(ours) / self.peak_rate
        figure.notes = f"{share:.0%} of peak; {loop.peer} compiles in {loop.compile_seconds:.1f} s"
        return figure

    def nuts(self, depth: int, goal: float, seconds: float = SECONDS) -> Figure:
        loop = in_jax.nuts_gradients(self.density, depth)
        job = {"warmup": 500, "draws": 500, "options": {"max_tree_depth": depth}}
        runs = in_turn(lambda: self.sampler_rate("nuts", seconds, **job), loop.rate)
        return self.figure("NUTS gradients", runs, loop, goal)


def nuts() -> Iterator[Figure]:
    with serve(cores=1) as daemon:
        ratios, goals = [], []
        for shape in SMALL:
            contest = Contest(daemon, *shape)
            yield (figure := contest.nuts(depth=10, goal=3))
            ratios.append(figure.result)
            goals.append(MOST_OF_PEAK * contest.peak_rate / figure.their_median)
        goal = min(4, geometric_mean(goals))
        yield Figure("Geometric mean of those four", geometric_mean(ratios), at_least=goal)
        yield Contest(daemon, *LARGE).nuts(depth=6, goal=1.3)


def wide() -> Iterator[Figure]:
    with serve(cores=1) as daemon:
        yield Contest(daemon, *WIDE).nuts(depth=3, goal=1, seconds=8)


def mclmc() -> Iterator[Figure]:
    with serve(cores=1) as daemon:
        for network, rows in (SMALL[0], (Network(8, robust([32, 32])), 927)):
            yield mclmc_figure(Contest(daemon, network, rows))


def mclmc_figure(contest: Contest) -> Figure:
    loop = in_jax.mclmc_gradients(contest.density)
    job = {"warmup": 50_000, "draws": 200, "options": {"thin": 500}}
    runs = in_turn(lambda: contest.sampler_rate("mclmc", SECONDS, **job), loop.rate)
    return contest.figure("MCLMC gradients", runs, loop, 3)


def svi() -> Iterator[Figure]:
    from bench.peers import in_pyro  # PyTorch is slow to load, and no other suite needs it

    with serve(cores=1) as daemon:
        contest, steps = Contest(daemon, *SMALL[0]), 60_000
        job = {"model": SINE.model, "method": "svi", "options": {"steps": steps}}
        loops = in_jax.svi_steps(contest.density), in_pyro.svi_steps(SINE, contest.density.table)
        ours, *theirs = in_turn(
            lambda: steps / daemon.fit(contest.dataset, **job).seconds,
            *(loop.rate for loop in loops),
        )
        for loop, runs, goal in zip(loops, theirs, (5, 100), strict=True):
            yield contest.figure("SVI steps", [ours, runs], loop, goal)
