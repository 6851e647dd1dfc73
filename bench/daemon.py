"""A private `bnnd serve`, pinned to some cores, and timed from outside."""

import http.client
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.machine import CORES, ROOT

BINARY = Path(os.environ.get("BNND_BINARY", ROOT / "build/bnnd")).resolve()

Json = dict[str, Any]


@dataclass
class Fitted:
    fit: str
    gradients: int
    seconds: float
    core_seconds: float
    compute_seconds: float  # as the job reports them


class Daemon:
    """One kept-alive connection to a running daemon."""

    def __init__(self, pid: int, port: int, ready_seconds: float) -> None:
        self.pid, self.proc = pid, Path(f"/proc/{pid}")
        self.ready_seconds = ready_seconds
        self.connection = http.client.HTTPConnection("127.0.0.1", port)

    def send(self, method: str, path: str, body: bytes | None = None) -> bytes:
        self.connection.request(method, path, body)
        reply = self.connection.getresponse()
        content = reply.read()
        if reply.status >= 300:
            raise RuntimeError(f"{method} {path}: {reply.status} {content[:1000]!r}")
        return content

    def get(self, path: str) -> Json:
        found: Json = json.loads(self.send("GET", path))
        return found

    def post(self, path: str, body: bytes | Json) -> Json:
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        made: Json = json.loads(self.send("POST", path, content))
        return made

    def upload(self, table: bytes) -> str:
        return str(self.post("/v1/datasets", table)["id"])

    def fit(self, dataset: str | None, **fields: Any) -> Fitted:
        """From the request until the fit is stored. The target is `y`, and validation is off."""
        request = {"dataset": dataset, "target": "y", "validate": False, "seed": 1} | fields
        used, start = self.core_seconds(), time.perf_counter()
        job = self.post("/v1/jobs?wait=true", request)
        seconds = time.perf_counter() - start
        gradients, computed = (job["stats"][k] for k in ("gradient_evaluations", "compute_seconds"))
        return Fitted(job["fit"], gradients, seconds, self.core_seconds() - used, computed)

    def score(self, fit: str, table: bytes) -> Json:
        scores: Json = self.post(f"/v1/fits/{fit}/evaluate", table)["targets"]["y"]
        return scores

    def core_seconds(self) -> float:
        user, system = (self.proc / "stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def peak_megabytes(self) -> float:
        """The most that has been resident since the last call."""
        peak = re.findall(r"VmHWM:\s*(\d+)", (self.proc / "status").read_text())[0]
        (self.proc / "clear_refs").write_text("5")
        return int(peak) * 1024 / 1e6


@contextmanager
def serve(cores: int, *more_flags: str) -> Iterator[Daemon]:
    pinned = ["taskset", "--cpu-list", ",".join(map(str, CORES[:cores]))]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        flags = ["--port=0", "--device=cpu", "--idle-seconds=3600", f"--data-dir={folder}/data"]
        flags += more_flags
        start = time.perf_counter()
        with subprocess.Popen(
            [*pinned, BINARY, "serve", *flags], stdout=subprocess.PIPE, stderr=log, text=True
        ) as process:
            try:
                assert process.stdout
                port = process.stdout.readline().rpartition(":")[2]
                if not port:
                    raise RuntimeError(Path(log.name).read_text())
                yield Daemon(process.pid, int(port), time.perf_counter() - start)
            finally:
                process.terminate()
