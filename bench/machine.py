"""What the benchmarks run on."""

import os
import re
import subprocess
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("BNND_SHARED", ROOT.parent / "shared"))
RESULTS = ROOT / "build/bench"
CORES = sorted(os.sched_getaffinity(0))
# A goal that would take more than this share of the FMA peak is lowered to it.
MOST_OF_PEAK = 0.6
PEAK_TRIALS = 12


def pin_to_one_core() -> None:
    """Peers run in this process. They size their thread pools as they load, so this comes first."""
    os.sched_setaffinity(0, CORES[:1])


@cache
def peak_flops() -> float:
    """Of one core, in float32. It is the best of many seconds, as a low one would lower goals."""
    return max(float(subprocess.check_output([RESULTS / "fma_peak"])) for _ in range(PEAK_TRIALS))


def describe() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = names[0] if names else os.uname().machine
    return f"{name}, {len(CORES)} cores, FMA peak {peak_flops() / 1e9:.0f} GFLOP/s a core"
