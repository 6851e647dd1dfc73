"""The tables that the benchmarks fit."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.machine import SHARED

Array = NDArray[np.float64]


@dataclass
class Table:
    x: Array
    y: Array

    def csv(self, digits: int = 9) -> bytes:
        text = io.BytesIO()
        header = ",".join([*self.features(), "y"])
        rows = np.column_stack([self.x, self.y])
        np.savetxt(text, rows, f"%.{digits}g", ",", header=header, comments="")
        return text.getvalue()

    def features(self) -> list[str]:
        return [f"x{i}" for i in range(self.x.shape[1])]

    def scaled_as(self, other: "Table") -> "Table":
        x = (self.x - other.x.mean(axis=0)) / other.x.std(axis=0)
        return Table(x, (self.y - other.y.mean()) / other.y.std())


def read(path: Path) -> Table:
    """A CSV file of numbers whose last column is the target."""
    rows = np.loadtxt(path, delimiter=",", skiprows=1)
    return Table(rows[:, :-1], rows[:, -1])


def uci(name: str, split: int) -> tuple[Table, Table]:
    """The training and the test rows of a standard split."""
    table = read(SHARED / f"data/uci/{name}.csv")
    line = (SHARED / f"data/uci/{name}.splits").read_text().splitlines()[split]
    test = np.isin(np.arange(len(table.y)), [int(row) for row in line.replace(",", " ").split()])
    return Table(table.x[~test], table.y[~test]), Table(table.x[test], table.y[test])


def generated(rows: int, inputs: int, seed: int = 0) -> Table:
    """A sine of the first input, plus products of neighbouring ones, plus noise of sd 0.1."""
    random = np.random.default_rng(seed)
    x = random.uniform(-1, 1, (rows, inputs))
    products = (x[:, 1:] * x[:, :-1]).sum(axis=1) * 2 / np.sqrt(inputs)
    return Table(x, np.sin(2 * np.pi * x[:, 0]) + products + 0.1 * random.standard_normal(rows))
