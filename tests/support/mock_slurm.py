"""Stands in for sbatch, squeue and scancel, with faults that a real cluster seldom has.

Tasks are real processes. Each is a file ARRAY_INDEX in its cluster's folder, which holds its state.
A file in the mock's folder switches a fault on: see MockSlurm.fault.
"""

import os
import subprocess
import sys
from pathlib import Path

TIMEOUT = "error: Socket timed out on send/recv operation"


class MockSlurm:
    def __init__(self, folder):
        self.folder = folder
        (folder / "bin").mkdir(parents=True)
        for name in ["sbatch", "squeue", "scancel"]:
            script = folder / "bin" / name
            script.write_text(
                f'#!/bin/sh\nexec {sys.executable} -S {__file__} {folder} {name} "$@"\n'
            )
            script.chmod(0o755)
        self.env = {"PATH": f"{folder}/bin:{os.environ['PATH']}"}

    def fault(self, name):
        """Returns the file that keeps the fault on. Those marked * switch themselves off.

        lost_reply*     sbatch queues the tasks, and times out
        lost_request*   sbatch times out, and queues nothing
        busy*           squeue times out
        prolog*         the next array is requeued on hold
        pending         tasks do not start
        slow_scancel    scancel does not return
        late            tasks work in a copy of the spool, which the test copies back
        """
        (self.folder / name).touch()
        return self.folder / name

    def tasks(self, cluster="local"):
        """The state of every task that was ever queued."""
        paths = sorted((self.folder / cluster).glob("*_*"))
        return [path.read_text().split("|")[0] for path in paths]


def happens(folder, fault):
    """Whether a fault that happens once is on."""
    found = (folder / fault).exists()
    (folder / fault).unlink(missing_ok=True)
    return found


def indices(ranges):
    for part in ranges.split(","):
        first, _, last = part.partition("-")
        yield from range(int(first), int(last or first) + 1)


def start(task, index, command):
    """The state is replaced whole, so that squeue never reads half of it."""
    script = 'sh "$@" && s=COMPLETED || s=FAILED; echo "$s|None" >../new$$; mv ../new$$ "$0"'
    variables = {"SLURM_ARRAY_TASK_ID": str(index), "SLURM_CPUS_PER_TASK": "1"}
    subprocess.Popen(
        ["sh", "-c", script, task, *command], cwd=task.parent, env=os.environ | variables
    )


def sbatch(folder, cluster, options, command):
    if happens(folder, "lost_request"):
        sys.exit(f"sbatch: {TIMEOUT}")
    array = 1 + len({path.name.split("_")[0] for path in cluster.glob("*_*")})
    is_held = happens(folder, "prolog")
    if (folder / "late").exists():
        subprocess.run(["cp", "-rT", command[2], folder / "node"], check=True)
        command[2] = folder / "node"

    for index in indices(options["array"]):
        task = cluster / f"{array}_{index}"
        if is_held or (folder / "pending").exists():
            task.write_text("PENDING|" + ("launch failed requeued held" if is_held else "Priority"))
        else:
            task.write_text("RUNNING|None")
            start(task, index, command)
    if happens(folder, "lost_reply"):
        sys.exit(f"sbatch: {TIMEOUT}")
    print(array if cluster.name == "local" else f"{array};{cluster.name}")


def squeue(folder, cluster, *_):
    if happens(folder, "busy"):
        sys.exit(f"squeue: {TIMEOUT}")
    if cluster.name != "local":
        print(f"CLUSTER: {cluster.name}")
    for task in sorted(cluster.glob("*_*")):
        print(f"{task.name.replace('_', '|')}|0|{task.read_text().strip()}")


def scancel(folder, cluster, _, names):
    """Running tasks stop by themselves, as the spool tells them to."""
    while (folder / "slow_scancel").exists():
        subprocess.run(["sleep", "0.05"], check=True)
    for task in [cluster / name for name in names] or cluster.glob("*_*"):
        if task.read_text().startswith("PENDING"):
            task.write_text("CANCELLED|None")


def main(folder, name, *arguments):
    options = dict(each[2:].partition("=")[::2] for each in arguments if each.startswith("--"))
    inherited = os.environ.get("SBATCH_CLUSTERS") if name == "sbatch" else None
    cluster = Path(folder, options.get("clusters") or inherited or "local")
    cluster.mkdir(exist_ok=True)
    operands = [each for each in arguments if not each.startswith("--")]
    {"sbatch": sbatch, "squeue": squeue, "scancel": scancel}[name](
        Path(folder), cluster, options, operands
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
