"""Submits jobs, waits for them, and fetches their draws."""

import io
import re
import resource
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from daemon import PATIENCE

SINE_MODEL = {
    "hidden": [20, 20],
    "activation": "relu",
    "likelihood": "normal",
    "prior": {"dist": "normal", "loc": 0, "scale": 1},
    "noise": {"dist": "uniform", "low": 0, "high": 1},
    "standardize": False,
}


def curve(rows, seed=0):
    """Columns x1, x2 and y of a smooth function with noise of sd 0.1."""
    generator = np.random.default_rng(seed)
    x1, x2, noise = generator.normal(size=(3, rows))
    return {"x1": x1, "x2": x2, "y": np.sin(x1) + 0.5 * x2 + 0.1 * noise}


def submit(daemon, job):
    return daemon.post("/v1/jobs", job, expect=202)


def run(daemon, job):
    """The job, once it has succeeded."""
    return daemon.post("/v1/jobs?wait=true", job, expect=200)


def finish(daemon, job, state="succeeded"):
    """A submitted job, once it has ended in `state`."""
    ended = daemon.get(f"/v1/jobs/{job['id']}?wait=true")
    assert ended["state"] == state, ended
    return ended


def watch(daemon, job, condition):
    """The job, as soon as `condition` holds of it. It must not end before that."""
    give_up = time.monotonic() + PATIENCE
    while not condition(now := daemon.get(f"/v1/jobs/{job['id']}")):
        assert now["state"] in ("queued", "running"), now
        assert time.monotonic() < give_up, now
        time.sleep(0.005)
    return now


def eventually(condition):
    give_up = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.05)


def is_computing(job):
    return job["state"] == "running" and job["stats"]["gradient_evaluations"] > 0


def cancel(daemon, job):
    daemon.post(f"/v1/jobs/{job['id']}/cancel", expect=200)
    return finish(daemon, job, "cancelled")


def logged_endings(daemon, job):
    """The log's lines of a job that has ended. They are written just after its state shows."""

    def lines():
        return [line for line in daemon.events("job") if line["id"] == job["id"]]

    eventually(lines)
    return lines()


def codes(notes):
    return [note["code"] for note in notes]


def draws_of(daemon, job, **options):
    """The arrays of the job's fit, by their keys in the .npz."""
    reply = daemon.request("GET", f"/v1/fits/{job['fit']}/draws", params=options)
    assert reply.ok, reply.text
    with np.load(io.BytesIO(reply.content)) as arrays:
        return dict(arrays)


def same_bits(first, second):
    return first.keys() == second.keys() and all(
        first[key].shape == second[key].shape and first[key].tobytes() == second[key].tobytes()
        for key in first
    )


def crash(daemon):
    daemon.kill()
    daemon.start()


@contextmanager
def files_limited(daemon, size):
    """Meanwhile the daemon's disk is full for any file that would grow past `size` bytes."""
    limit = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size, limit[1]))
    yield
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limit)


def peak_bytes(daemon):
    """The most that the daemon has had resident since the last call."""
    folder = Path(f"/proc/{daemon.process.pid}")
    if "asan" in (folder / "maps").read_text():
        pytest.skip("A sanitizer keeps freed memory, so the daemon's own cannot be weighed")
    peak = int(re.findall(r"VmHWM:\s*(\d+)", (folder / "status").read_text())[0])
    (folder / "clear_refs").write_text("5")
    return 1024 * peak


def flip_a_byte(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def quick_job(daemon, **fields):
    """A fit of a few milliseconds, on a new dataset."""
    job = {"dataset": daemon.upload(curve(60))["id"], "target": "y", "model": {"hidden": []}}
    return job | {"method": "nuts", "chains": 2, "warmup": 150, "draws": 200, "seed": 1} | fields


def endless_job(daemon, **fields):
    """A fit that soon has draws, and then goes on for hours with few bytes to show for it."""
    endless = {"method": "mclmc", "warmup": 500, "draws": 1_000_000, "options": {"thin": 1000}}
    return quick_job(daemon, **(endless | fields))


def has_draws(job):
    """Of an endless job."""
    return job["stats"]["gradient_evaluations"] > 50_000
