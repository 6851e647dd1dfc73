"""Runs the suites named, or all but `cluster`, and prints their figures as a Markdown table.

Each suite's figures are kept in build/bench/, and the plot is drawn from all that are there. Exits
with 1 if a figure is short of its goal.
"""

import argparse
import json
import sys
from dataclasses import asdict
from importlib import import_module

from bench import machine
from bench.figures import HEADER

# Each suite is a function of that name in a module, which is loaded only once the core is chosen.
SUITES = {
    "nuts": "gradients",
    "narrow": "narrow",
    "wide": "gradients",
    "mclmc": "gradients",
    "svi": "gradients",
    "ode": "ode",
    "efficiency": "efficiency",
    "prediction": "prediction",
    "threads": "scaling",
    "sweep": "sweeps",
    "growth": "scaling",
    "at_rest": "scaling",
    "latency": "latency",
    "million": "million",
    "answer": "answer",
    "uci": "uci",
    "real_tables": "real_tables",
    "large_tables": "real_tables",
    "validation": "real_tables",
    "classification": "classification",
    "survival": "survival",
    "convolution": "images",
    "mnist": "images",
    "ratings": "ratings",
    "update": "decisions",
    "explain": "decisions",
    "optimize": "experiments",
    "learn": "experiments",
    "cluster": "cluster",
}


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    suites = parser.parse_args().suites or [suite for suite in SUITES if suite != "cluster"]
    if unknown := set(suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()}. Choose from {', '.join(SUITES)}.")

    machine.pin_to_one_core()
    print(machine.describe(), HEADER, sep="\n\n")
    short = False
    for suite in suites:
        figures = []
        for figure in getattr(import_module(f"bench.{SUITES[suite]}"), suite)():
            print(figure.row(), flush=True)
            figures.append(asdict(figure))
            short |= figure.is_short
        (machine.RESULTS / f"{suite}.json").write_text(json.dumps(figures, indent=1))
    import_module("bench.plot").draw(machine.RESULTS / "performance.svg")
    return int(short)


if __name__ == "__main__":
    sys.exit(main())
