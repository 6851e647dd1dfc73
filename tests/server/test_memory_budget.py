"""--max-memory: whatever is asked of the daemon stays within it, waits, or is refused."""

import io
import json
import lzma
import re
import resource
import shutil
import socket
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
import requests
from daemon import BINARY, PATIENCE, SANITIZED, Daemon, csv_of, environment, missing, run_bnnd
from fitting import (
    cancel,
    curve,
    endless_job,
    eventually,
    files_limited,
    finish,
    is_computing,
    logged_endings,
    peak_bytes,
    quick_job,
    run,
    submit,
    watch,
)
from greedy import categories_table, sparse_json
from reading import WITH_DUCKDB
from wire import connect, head, read_reply

MB = 10**6
LIMIT = 100 * MB


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    daemon = Daemon(
        tmp_path_factory.mktemp("tight"), "--max-memory", LIMIT, "--threads", 1, env=WITH_DUCKDB
    )
    yield daemon
    daemon.stop()


@pytest.fixture(autouse=True)
def within_the_limit(tight):
    yield
    eventually(lambda: held(tight)["jobs"] == 0 and held(tight)["requests"] < MB)
    assert SANITIZED or peak_bytes(tight) < LIMIT


def held(daemon):
    found = re.findall(
        r'memory_held_bytes{use="(\w+)"} (\S+)', daemon.request("GET", "/metrics").text
    )
    return {use: float(value) for use, value in found}


def figures(error):
    return [int(digits) for digits in re.findall(r"\d{6,}", error["message"])]


def heavy_job(daemon, **fields):
    """An endless fit that takes over half of what jobs may have."""
    return endless_job(daemon, model={"hidden": [50, 50]}, chains=20, **fields)


# ---- The limit ----


def test_the_limit_is_the_flags(tight, tmp_path):
    assert tight.get("/v1/limits")["max_memory_bytes"] == LIMIT
    done = run_bnnd("serve", "--port=0", "--data-dir", tmp_path, "--max-memory=5MB")
    assert done.returncode != 0 and "at least 64MB" in done.stderr


@pytest.mark.parametrize("file", ["memory.max", "memory/memory.limit_in_bytes"])
def test_by_default_it_follows_the_containers(tmp_path, file):
    """The daemon sees a made-up /sys/fs/cgroup, in a namespace of its own."""
    alone = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*alone, "true"]).returncode:
        missing("This system lets no test have a namespace of its own")
    (tmp_path / "cgroup/memory").mkdir(parents=True)
    (tmp_path / "cgroup" / file).write_text("500000000\n")

    script = f'mount --bind {tmp_path}/cgroup /sys/fs/cgroup && exec "$@"'
    flags = ["--port=0", "--device=cpu", "--stop-on-eof", f"--data-dir={tmp_path}/data"]
    command = [*alone, "sh", "-c", script, "sh", BINARY, "serve", *flags]
    log = subprocess.run(command, env=environment(), input=b"", capture_output=True).stderr
    assert json.loads(log.splitlines()[0])["max_memory"] == 400 * MB


# ---- Requests ----


@pytest.mark.parametrize("make", [sparse_json, categories_table])
def test_a_small_table_that_would_be_huge_is_refused_with_both_figures(tight, make):
    reply = tight.request("POST", "/v1/datasets", data=make())
    if reply.ok:  # the table itself is small, and its encoding is not
        job = {"dataset": reply.json()["id"], "target": "y", "model": {"hidden": []}}
        reply = tight.request("POST", "/v1/jobs", json=job)
    error = reply.json()["error"]
    assert (reply.status_code, error["code"]) == (413, "over_memory")
    need, room, limit = figures(error)
    assert need > room > limit / 2 and limit == LIMIT


def xz_with_a_wide_window():
    wide = {"id": lzma.FILTER_LZMA2, "preset": 0, "dict_size": 1 << 28}
    return lzma.compress(b"x,y\n" + b" " * (2 * LIMIT), filters=[wide])


def workbook_with_a_long_tag():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/workbook.xml", b'<workbook name="' + b"a" * (LIMIT // 2) + b'"/>')
    return packed.getvalue()


@pytest.mark.parametrize(
    "make", [pytest.param(xz_with_a_wide_window, marks=pytest.mark.long), workbook_with_a_long_tag]
)
def test_what_a_library_takes_to_unpack_a_file_counts_too(start_daemon, make):
    daemon = start_daemon("--max-memory", LIMIT)
    assert daemon.refused(413, "POST", "/v1/datasets", data=make())["code"] == "over_memory"


def test_requests_that_do_not_fit_together_take_turns_and_each_runs_once(tight):
    body = sparse_json(rows=2500, columns=1000)  # 20 MB as a table
    before = len(tight.get("/v1/datasets")["items"])

    def upload(_):
        return requests.post(f"{tight.url}/v1/datasets", body, timeout=PATIENCE).json()

    with ThreadPoolExecutor(6) as pool:
        made = list(pool.map(upload, range(6)))
    assert [each.get("rows") for each in made] == [2500] * 6, made
    assert len(tight.get("/v1/datasets")["items"]) == before + 6
    assert len(list((tight.data_dir / "datasets").iterdir())) == before + 6


def test_a_converter_draws_on_the_budget_too(tight, tmp_path):
    pd.DataFrame(curve(1000)).to_parquet(tmp_path / "table")
    body = (tmp_path / "table").read_bytes()
    job = watch(tight, submit(tight, heavy_job(tight)), is_computing)
    with pytest.raises(requests.Timeout):
        requests.post(f"{tight.url}/v1/datasets", body, timeout=0.5)
    cancel(tight, job)
    assert tight.upload(body)["rows"] == 1000


def test_a_request_waits_for_a_job_to_end_while_small_ones_pass(tight):
    job = watch(tight, submit(tight, heavy_job(tight)), is_computing)
    body = sparse_json(rows=4000, columns=1000)
    with connect(tight) as connection:
        connection.sendall(head("POST /v1/datasets", f"Content-Length: {len(body)}") + body)
        connection.settimeout(0.5)
        with pytest.raises(TimeoutError):
            connection.recv(1)
        tight.upload(curve(1000))

        cancel(tight, job)
        connection.settimeout(PATIENCE)
        assert read_reply(connection)[1]["rows"] == 4000


@pytest.mark.long
def test_a_request_that_has_waited_too_long_is_told_to_come_back(tight):
    job = watch(tight, submit(tight, heavy_job(tight)), is_computing)
    reply = tight.request("POST", "/v1/datasets", data=sparse_json(rows=4000, columns=1000))
    cancel(tight, job)
    error = reply.json()["error"]
    assert (reply.status_code, error["code"]) == (503, "memory_busy")
    need, room, _ = figures(error)
    assert need > room and reply.headers["Retry-After"]


def test_large_predictions_take_turns_and_are_streamed(tight):
    """Each has 13 MB of numbers, and as text twice that."""
    fit = run(tight, quick_job(tight))["fit"]
    body = csv_of(curve(40))
    request = head(
        f"POST /v1/fits/{fit}/predict?samples=20000&seed=1", f"Content-Length: {len(body)}"
    )
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(tight)) for _ in range(6)]
        for each in connections:
            each.sendall(request + body)
        assert {each.recv(12, socket.MSG_PEEK) for each in connections} == {b"HTTP/1.1 200"}
        assert held(tight)["requests"] < 20 * MB  # though no client has read anything
        first, last = (read_reply(connections[i])[1] for i in (0, -1))
    assert first == last and np.shape(first["targets"]["y"]["mean_samples"]) == (20000, 40)


@pytest.mark.parametrize("as_bytes", [False, True])
def test_a_large_inference_is_streamed_whole(tight, as_bytes):
    fit = run(tight, quick_job(tight))["fit"]
    rows = 60_000
    inputs = [
        {"name": name, "shape": [rows], "datatype": "FP64", "data": [0.5] * rows}
        for name in ("x1", "x2")
    ]
    body = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": as_bytes}})
    reply = tight.request("POST", f"/v2/models/{fit}/infer", data=body)
    length = int(reply.headers.get("Inference-Header-Content-Length", len(reply.content)))
    outputs = json.loads(reply.content[:length])["outputs"]
    sizes = [each["parameters"]["binary_data_size"] if as_bytes else 0 for each in outputs]
    assert length + sum(sizes) == len(reply.content) > 2 * MB
    means = np.frombuffer(reply.content, float, rows, length) if as_bytes else outputs[0]["data"]
    assert len(means) == rows and np.ptp(means) < 1e-5


def test_a_large_reply_is_the_same_on_a_full_disk(tight):
    fit = run(tight, quick_job(tight))["fit"]
    asking = {"data": csv_of(curve(40)), "params": {"samples": 5000, "seed": 1}}
    route, csv = f"/v1/fits/{fit}/predict", {"Accept": "text/csv"}
    spooled = tight.request("POST", route, headers=csv, **asking).content
    with files_limited(tight, 1500_000):
        assert tight.request("POST", route, headers=csv, **asking).content == spooled
    assert len(spooled) > 4 * MB and spooled.count(b"\n") == 41


# ---- Jobs ----


def test_jobs_that_do_not_fit_together_wait(tight):
    first = watch(tight, submit(tight, heavy_job(tight)), is_computing)
    second = submit(tight, heavy_job(tight))
    assert tight.get(f"/v1/jobs/{second['id']}?wait=0.2")["state"] == "queued"
    cancel(tight, first)
    cancel(tight, watch(tight, second, is_computing))


def test_a_job_reserves_what_it_takes_at_a_checkpoint(tight):
    job = watch(tight, submit(tight, heavy_job(tight)), is_computing)
    eventually(lambda: any(tight.data_dir.glob(f"jobs/{job['id']}/*/checkpoint")))
    cancel(tight, job)
    (ended,) = logged_endings(tight, job)
    assert ended["reserved_bytes"] / 2 < ended["peak_bytes"] <= ended["reserved_bytes"]


def test_a_job_that_could_never_fit_is_refused_with_both_figures(tight):
    error = tight.refused(413, "POST", "/v1/jobs", json=heavy_job(tight) | {"chains": 400})
    need, room, limit = figures(error)
    assert error["code"] == "over_memory" and need > room and limit == LIMIT


def test_a_sweep_too_large_to_run_at_once_runs_in_parts(tight):
    request = quick_job(tight, model={"hidden": [100, 100]}, method="prior", draws=1, chains=16)
    vary = [{"seed": seed} for seed in range(12)]
    job = run(tight, request | {"kind": "sweep", "vary": vary, "validate": False, "warmup": None})
    assert job["succeeded_count"] == 12


# ---- Caches ----


def test_the_caches_stay_within_their_share_and_make_room(tight):
    table = curve(600) | {"shop": [f"s{row % 100}" for row in range(600)]}
    request = {"kind": "sweep", "by": "shop", "dataset": tight.upload(table)["id"], "target": "y"}
    request |= {"model": {"hidden": []}, "method": "prior", "draws": 2, "chains": 1}
    exported = tight.request("GET", f"/v1/fits/{run(tight, request)['fit']}/export").content

    sizes = []
    for _ in range(12):
        fit = tight.post("/v1/fits/import", data=exported)["id"]
        tight.post(f"/v1/fits/{fit}/predict", data=b"x1,x2,shop\n0,0,s1\n")
        sizes.append(held(tight)["caches"])
    assert sizes[0] > MB and sizes[-1] < min(LIMIT / 4, 8 * sizes[0]), sizes

    tight.request("POST", "/v1/datasets", data=sparse_json(rows=7300, columns=1000))
    assert held(tight)["caches"] == 0


# ---- Connections ----


@pytest.mark.skipif(SANITIZED, reason="a sanitized daemon cannot run under a cap")
def test_idle_event_streams_under_a_ulimit_harm_neither_a_job_nor_health(start_daemon):
    daemon = start_daemon(
        "--threads", 1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    )
    job = watch(daemon, submit(daemon, endless_job(daemon, warmup=10**9)), is_computing)

    def status_of(connection, path):
        connection.sendall(head(f"GET {path}"))
        return int(connection.recv(12)[-3:])

    with ExitStack() as stack:
        streams = (stack.enter_context(connect(daemon)) for _ in range(400))
        statuses = [status_of(each, f"/v1/jobs/{job['id']}/events") for each in streams]
        assert statuses[:250] == [200] * 250 and set(statuses) == {200, 429}
        assert status_of(stack.enter_context(connect(daemon)), "/v1/health") == 200
        run(daemon, quick_job(daemon))  # on a connection that was open before
    daemon.post(f"/v1/jobs/{job['id']}/cancel")
    finish(daemon, job, "cancelled")
