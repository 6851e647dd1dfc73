"""Plots how many times faster than its peers bnnd was, in the suites last run."""

import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure as Canvas

from bench.figures import Figure, number
from bench.machine import RESULTS

SUITES = ["nuts", "wide", "mclmc", "svi", "ode", "prediction", "answer"]
COLOURS = {"NumPyro": "#2b6cb0", "BlackJAX": "#2f855a", "Pyro": "#c05621", "JAX": "#6b46c1"}


def draw(path: Path) -> None:
    files = [RESULTS / f"{suite}.json" for suite in SUITES]
    saved = [Figure(**f) for file in files if file.exists() for f in json.loads(file.read_text())]
    figures = [figure for figure in saved if figure.their_median]
    if not figures:
        return
    peers = [figure.theirs.split()[0] for figure in figures]
    canvas = Canvas(figsize=(9, 1 + 0.3 * len(figures)), layout="constrained")
    axes = canvas.subplots()
    for peer in dict.fromkeys(peers):
        rows = [row for row, name in enumerate(peers) if name == peer]
        ratios = [figures[row].result for row in rows]
        bars = axes.barh(rows, [r - 1 for r in ratios], left=1, color=COLOURS[peer], label=peer)
        axes.bar_label(bars, [f"{number(r)}×" for r in ratios], padding=3)
    axes.set_yticks(range(len(figures)), [figure.name for figure in figures])
    axes.set(xscale="log", xlabel="Times faster than the peer, on one core")
    axes.invert_yaxis()
    axes.margins(x=0.1, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "bnnd"}):
        canvas.savefig(path, metadata={"Date": None, "Creator": None})
