"""Times and weighs jobs from outside, through HTTP. It wants a machine that is otherwise idle.

python bench/jobs.py [overhead] [threads] [latency] [large] [--seconds 300]
"""

import argparse
import io
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import requests

BINARY = Path(os.environ.get("BNND_BINARY", Path(__file__).resolve().parents[1] / "build/bnnd"))
REPEATS = 5
ENDLESS = {"draws": 1_000_000, "warmup": 1000}

Json = dict[str, Any]


@dataclass
class Server:
    process: "subprocess.Popen[str]"
    url: str
    session: requests.Session

    def call(self, method: str, path: str, **options: Any) -> Json:
        reply = self.session.request(method, f"{self.url}/v1/{path}", **options)
        if not reply.ok:
            raise SystemExit(reply.text)
        answer: Json = reply.json()
        return answer

    def timed(self, path: str, body: Json | None = None) -> tuple[Json, float]:
        start = time.perf_counter()
        return self.call("POST", path, json=body), time.perf_counter() - start

    def job_on(self, rows: int, features: int) -> Json:
        """Uploads a nonlinear table whose noise has sd 0.1, and gives the default job on it."""
        generator = np.random.default_rng(0)
        x = generator.normal(size=(rows, features))
        signal = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + 0.5 * np.abs(x[:, 3]) + 0.3 * x[:, 4]
        file = io.BytesIO()
        np.save(file, np.column_stack([x, signal + 0.1 * generator.normal(size=rows)]))
        columns = ",".join([*(f"x{i}" for i in range(features)), "y"])
        dataset = self.call("POST", f"datasets?columns={columns}", data=file.getvalue())
        return {"dataset": dataset["id"], "target": "y", "seed": 1}

    def start_sampling(self, job: Json) -> str:
        """Gives the path of an endless job, once it has kept draws for two seconds."""
        path = f"jobs/{self.call('POST', 'jobs', json=job | ENDLESS)['id']}"
        while self.call("GET", f"{path}?wait=0.05")["progress"]["phase"] != "sampling":
            pass
        time.sleep(2)
        return path

    def take_peak(self) -> float:
        """The most MiB that it has had resident since the last call."""
        folder = Path(f"/proc/{self.process.pid}")
        peak = int(re.findall(r"VmHWM:\s*(\d+)", (folder / "status").read_text())[0])
        (folder / "clear_refs").write_text("5")
        return peak / 1024


@contextmanager
def serve(*flags: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder, requests.Session() as session:
        session.trust_env = False
        command = [str(BINARY), "serve", "--port", "0", "--device", "cpu", "--data-dir", folder]
        with subprocess.Popen(
            [*command, *flags], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as process:
            try:
                assert process.stdout
                yield Server(process, process.stdout.readline().split()[-1], session)
            finally:
                process.terminate()


def report(what: str, values: list[float], unit: str) -> None:
    spread = f"{min(values):.3g} to {max(values):.3g}"
    print(f"{what}: {statistics.median(values):.3g} {unit} ({spread})", flush=True)


def overhead(_: argparse.Namespace) -> None:
    """The shortest fit of the default network has all of a default fit's fixed costs."""
    with serve() as server:
        job = server.job_on(1000, 8)
        for what, change in (
            ("default fit, 1,000 rows", {}),
            ("the same without validation", {"validate": False}),
            ("the same with one step a draw", {"warmup": 100, "options": {"thin": 1}}),
            ("the same with max_seconds 1", {"max_seconds": 1}),
        ):
            runs = [server.timed("jobs?wait=true", job | change) for _ in range(REPEATS)]
            report(what, [wall for _, wall in runs], "s")
            outside = [1000 * (wall - made["stats"]["compute_seconds"]) for made, wall in runs]
            report("  of which HTTP, encoding and the store", outside, "ms")


def threads(_: argparse.Namespace) -> None:
    with serve("--threads", "1") as one, serve("--threads", "2") as two:
        for what, rows, change in (
            ("default fit, 1,000 rows", 1000, {}),
            (
                "one chain, 100,000 rows",
                100_000,
                {"method": "mclmc", "chains": 1, "warmup": 200, "draws": 10},
            ),
        ):
            jobs = [(server, server.job_on(rows, 8) | change) for server in (one, two)]
            pairs = [
                [server.timed("jobs?wait=true", job)[1] for server, job in jobs]
                for _ in range(REPEATS)
            ]
            report(f"two threads over one, {what}", [a / b for a, b in pairs], "times")


def latency(_: argparse.Namespace) -> None:
    cancels, passes, shutdowns = [], [], []
    for _repeat in range(REPEATS):
        with serve() as server:
            job = server.job_on(1000, 8)
            cancels.append(server.timed(f"{server.start_sampling(job)}/cancel")[1])
            server.start_sampling(job)
            passes.append(server.timed("jobs?wait=true", job | {"model": {"hidden": []}})[1])
            start = time.perf_counter()
            server.process.terminate()
            server.process.wait()
            shutdowns.append(time.perf_counter() - start)
    report("cancel, until the partial fit is stored", cancels, "s")
    report("a linear fit beside an endless one", passes, "s")
    report("SIGTERM, until the exit", shutdowns, "s")


def large(arguments: argparse.Namespace) -> None:
    with serve() as server:
        job = server.job_on(1_000_000, 20)
        print(f"upload of 1,000,000 x 20: {server.take_peak():.0f} MiB", flush=True)
        made, wall = server.timed("jobs?wait=true", job | {"max_seconds": arguments.seconds})
        print(
            f"default fit ({made['method']}), max_seconds {arguments.seconds:g}: {wall:.1f} s, "
            f"{made['stats']['compute_seconds']:.1f} s of compute, {server.take_peak():.0f} MiB"
        )
        fit = server.call("GET", f"fits/{made['fit']}")
        scores, baselines = fit["validation"]["scores"]["y"], fit["validation"]["baselines"]
        covered = next(each["coverage"] for each in scores["intervals"] if each["level"] == 0.9)
        print(
            f"  held-out RMSE {scores['rmse']:.3f} (noise 0.1, linear model "
            f"{baselines['linear']['y']['rmse']:.3f}), 90% coverage {covered:.1%}, "
            f"verdict {fit['diagnostics']['verdict']}",
            flush=True,
        )
        for note in made["warnings"] + fit["diagnostics"]["reasons"]:
            print(f"  {note['message']}")

        scoring = {"kind": "predict", "fit": made["fit"], "dataset": job["dataset"]}
        scored, wall = server.timed("jobs?wait=true", scoring)
        print(f"predict job: {wall:.1f} s, {server.take_peak():.0f} MiB")
        start, url = time.perf_counter(), f"{server.url}/v1/jobs/{scored['id']}/result"
        size = len(server.session.get(url, headers={"Accept": "text/csv"}).content)
        wall = time.perf_counter() - start
        print(f"its {size / 1e6:.0f} MB of CSV: {wall:.1f} s, {server.take_peak():.0f} MiB")


def main() -> None:
    parts = {part.__name__: part for part in (overhead, threads, latency, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; all by default"
    )
    parser.add_argument("--seconds", type=float, default=300, help="the large fit's max_seconds")
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        if name not in parts:
            parser.error(f"there is no part {name}")
        parts[name](arguments)


if __name__ == "__main__":
    main()
