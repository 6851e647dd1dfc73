"""What a task on Slurm costs beyond its computing, and how fast the daemon gathers the results.

It runs beside the throw-away cluster of deploy/slurm, whose two nodes take four tasks at once.
"""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from bench.daemon import BINARY, Daemon, Json, serve
from bench.figures import RUNS, Figure, summary
from bench.sweeps import groups, sweep_over

FITS, TASKS_AT_ONCE = 256, 4
# Fits as large as the default's, from as little computing as can make them.
RECIPE = {"executor": "slurm", "method": "mclmc", "warmup": 10, "options": {"thin": 1}}
TRIFLE = {"executor": "slurm", "model": {"hidden": []}, "method": "prior", "chains": 1, "draws": 4}


def set_partition(state: str) -> None:
    subprocess.run(["scontrol", "update", "PartitionName=main", f"State={state}"], check=True)


def run_by_hand(folder: Path, task: int) -> float:
    """The seconds of the worker's life that were not computing."""
    start = time.perf_counter()
    subprocess.run([BINARY, "run-task", folder, str(task), "--threads=1"], check=True)
    seconds = time.perf_counter() - start
    report = json.loads((folder / f"runs/{task}/report").read_text())
    return float(seconds - report["stats"]["compute_seconds"])


def without_slurm(daemon: Daemon, request: Json, spool: Path) -> dict[str, float]:
    """The daemon is stopped until every task has ended, so that it then does nothing but gather."""
    set_partition("DOWN")
    job = daemon.post("/v1/jobs", request | RECIPE)["id"]
    while not (slurm := daemon.get(f"/v1/jobs/{job}?wait=0.1").get("slurm", {})).get("array"):
        pass
    os.kill(daemon.pid, signal.SIGSTOP)
    overhead = median(run_by_hand(spool / job, task) for task in range(slurm["tasks"]))
    megabytes = sum(file.stat().st_size for file in spool.glob(f"{job}/*/member*")) / 1e6
    os.kill(daemon.pid, signal.SIGCONT)
    start = time.perf_counter()
    assert daemon.get(f"/v1/jobs/{job}?wait=true")["state"] == "succeeded"
    seconds = time.perf_counter() - start
    set_partition("UP")
    return {
        "A worker's own overhead, for a task of 16 fits| s": overhead,
        "Gathering| fits/s": FITS / seconds,
        "Gathering, in bytes| MB/s": megabytes / seconds,
    }


def through_slurm(daemon: Daemon, request: Json) -> dict[str, float]:
    start = time.perf_counter()
    tasks = daemon.post("/v1/jobs?wait=true", request | TRIFLE)["slurm"]["tasks"]
    seconds = (time.perf_counter() - start) * TASKS_AT_ONCE / tasks
    return {"A CPU's time for a task that computes next to nothing| s": seconds}


def cluster() -> Iterator[Figure]:
    if "BNND_CLUSTER" not in os.environ:
        raise SystemExit("This suite stops Slurm's partition. Run it with `make bench-cluster`.")
    runs = defaultdict(list)
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory() as spool, serve(2, f"--slurm-spool={spool}") as daemon:
            request = sweep_over(daemon, groups(FITS))
            found = without_slurm(daemon, request, Path(spool)) | through_slurm(daemon, request)
        for title, value in found.items():
            runs[title].append(value)
    for title, values in runs.items():
        name, unit = title.split("|")
        yield Figure(name, median(values), unit, ours=summary(values, unit))
