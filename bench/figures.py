"""A measured figure with its goal, and how repeated runs become one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

RUNS = 5
HEADER = "| Figure | bnnd | Beside | Result | Goal | Notes |\n|---|---|---|---|---|---|"


@dataclass
class Figure:
    name: str
    result: float
    unit: str = "×"
    at_least: float | None = None
    at_most: float | None = None
    ours: str = ""
    theirs: str = ""
    notes: str = ""
    their_median: float = 0

    @property
    def is_short(self) -> bool:
        too_low = self.at_least is not None and not self.result >= self.at_least
        return too_low or (self.at_most is not None and not self.result <= self.at_most)

    def row(self) -> str:
        bounds = (("≥", self.at_least), ("≤", self.at_most))
        goal = " ".join(f"{sign} {number(bound)}" for sign, bound in bounds if bound is not None)
        result = number(self.result) + self.unit + (" **short**" if self.is_short else "")
        return (
            "| " + " | ".join([self.name, self.ours, self.theirs, result, goal, self.notes]) + " |"
        )


def number(value: float) -> str:
    """Three significant digits."""
    return f"{float(f'{value:.3g}'):,.10g}"


def summary(runs: Sequence[float], unit: str = "") -> str:
    """The median, and half the range as a share of it."""
    spread = f" ±{(max(runs) - min(runs)) / 2 / median(runs):.0%}" if len(runs) > 1 else ""
    return number(median(runs)) + unit + spread


def in_turn(*contenders: Callable[[], float], runs: int = RUNS) -> list[list[float]]:
    """Each contender's runs. They alternate, so that a change in the machine falls on all."""
    rounds = [[contender() for contender in contenders] for _ in range(runs)]
    return [list(own) for own in zip(*rounds, strict=True)]


def ratio(
    name: str, ours: Sequence[float], theirs: Sequence[float], peer: str, unit: str = "/s"
) -> Figure:
    return Figure(
        name,
        median(ours) / median(theirs),
        ours=summary(ours, unit),
        theirs=f"{peer} {summary(theirs, unit)}",
        their_median=median(theirs),
    )
