"""Every limit is listed, and going over one is refused by name, by a daemon short of memory."""

import re
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import reduce
from itertools import chain, repeat

import pytest
from daemon import PATIENCE, ROOT, SANITIZED, Daemon, csv_of
from fitting import curve, quick_job, run
from wire import connect, head, read_reply

CAP = 256 << 20


def cap_memory():
    """A sanitizer reserves terabytes. The cap counts threads' stacks whole, so those are small."""
    if not SANITIZED:
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 20, 1 << 20))


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("capped"), "--threads", 1, preexec_fn=cap_memory)
    daemon.job = quick_job(daemon)
    run(daemon, daemon.job | {"name": "line"})
    yield daemon
    daemon.post("/v1/fits/line/predict", data=b"x1,x2\n0,0\n")
    daemon.stop()


@pytest.fixture(scope="module")
def limits(capped):
    return capped.get("/v1/limits")


def test_every_limit_is_listed(limits):
    header = (ROOT / "include/bnnd/limits.h").read_text()
    declared = {name.lower(): int(n) for name, n in re.findall(r"#define BNND_(\w+) (\d+)", header)}
    assert len(declared) > 30
    assert declared.items() <= limits.items()


def test_the_limits_in_force_follow_the_flags(start_daemon):
    daemon = start_daemon("--max-body-bytes", "1kB", "--idle-seconds", 7, "--quota", "1GB")
    wanted = {"max_body_bytes": 1000, "max_idle_seconds": 7, "max_stored_bytes": 10**9}
    assert wanted.items() <= daemon.get("/v1/limits").items()
    table = b"x\n" + b"1\n" * 499
    daemon.upload(table)
    for body in [table + b"1", iter([table, b"1"])]:
        assert "1000" in daemon.refused(413, "POST", "/v1/datasets", data=body)["message"]


# ---- Bodies and headers ----


@pytest.mark.parametrize("chunked", [False, True])
def test_a_client_that_sends_too_much_still_hears_why(capped, limits, chunked):
    pieces = [b" " * (limits["max_json_bytes"] // 4)] * 5
    body = iter(pieces) if chunked else b"".join(pieces)
    error = capped.refused(413, "POST", "/v1/models", data=body)
    assert str(limits["max_json_bytes"]) in error["message"]


@pytest.mark.parametrize(
    ("route", "limit", "headers"),
    [
        ("/v1/models", "max_json_bytes", ["Expect: 100-continue"]),
        ("/v1/datasets", "max_body_bytes", []),
    ],
)
def test_a_huge_body_is_refused_before_it_is_sent(capped, limits, route, limit, headers):
    with connect(capped) as connection:
        connection.sendall(head(f"POST {route}", f"Content-Length: {limits[limit] + 1}", *headers))
        reply, body = read_reply(connection)
    assert (reply.status, body["error"]["code"]) == (413, "too_large")


def test_long_headers(capped, limits):
    capped.refused(431, "GET", "/v1/health", headers={"X-Filler": "x" * limits["max_header_bytes"]})


def npy_header(rows, columns):
    text = f"{{'descr': '|u1', 'fortran_order': False, 'shape': ({rows}, {columns}), }}\n".encode()
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text


def header_and_row(columns):
    return csv_of({f"c{i}": [1] for i in range(columns)})


# For each limit: the route, and a body that holds `n` of what it counts.
BODIES = {
    "max_json_depth": ("models", lambda n: b"[" * n + b"]" * n),
    "max_json_values": ("models", lambda n: b"[" + b"{}," * (n // 2) + b"1]"),
    "max_columns": ("datasets", header_and_row),
    "max_rows": ("datasets", lambda n: chain([b"x\n1\n"], repeat(b"1\n" * (n // 1000), 1000))),
    "max_cells": ("datasets", lambda n: npy_header(n // 10 + 1, 10)),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_body_over_a_limit(capped, limits, name):
    route, body_of = BODIES[name]
    error = capped.refused(413, "POST", f"/v1/{route}", data=body_of(limits[name] + 1))
    assert str(limits[name]) in error["message"]


def test_a_column_of_too_many_levels_is_text(capped, limits):
    def table(levels):
        return {"word": [f"w{i % levels}" for i in range(4 * levels)]}

    most = limits["max_levels"]
    (column,) = capped.upload(table(most))["columns"]
    assert (column["level_count"], len(column["levels"])) == (most, limits["max_listed_levels"])
    assert capped.upload(table(most + 1))["columns"][0]["type"] == "text"
    declared = capped.upload(table(most + 1), categorical="word")
    assert (
        declared["columns"][0]["type"] == "text" and str(most) in declared["warnings"][0]["message"]
    )


@pytest.mark.skipif(SANITIZED, reason="a sanitized daemon cannot run under a cap")
def test_what_is_within_the_limits_but_not_the_memory_fails_alone(capped, start_daemon):
    table = npy_header(CAP // 8, 1) + bytes(CAP // 8)
    assert capped.refused(413, "POST", "/v1/datasets", data=table)["code"] == "over_memory"
    hopeful = start_daemon("--max-memory", "10GB", preexec_fn=cap_memory)
    assert hopeful.refused(503, "POST", "/v1/datasets", data=table)["code"] == "out_of_memory"
    wide = capped.job | {"model": {"hidden": [3000, 3000]}, "draws": 1}
    reply = capped.request("POST", "/v1/jobs?wait=true", json=wide)
    assert "memory" in reply.json()["error"]["message"]
    run(capped, capped.job)


# ---- Jobs and replies ----

JOB_FIELDS = {
    "max_chains": ("chains", lambda n: n),
    "max_draws": ("draws", lambda n: n),
    "max_steps": ("warmup", lambda n: n),
    "max_tree_depth": ("options.max_tree_depth", lambda n: n),
    "max_rank": ("options.rank", lambda n: n),
    "max_folds": ("validate.folds", lambda n: n),
    "max_width": ("model.hidden", lambda n: [n]),
    "max_name_bytes": ("name", lambda n: "n" * n),
}


@pytest.mark.parametrize("name", JOB_FIELDS)
def test_a_field_over_its_limit(capped, limits, name):
    field, value_of = JOB_FIELDS[name]
    change = reduce(lambda v, key: {key: v}, field.split(".")[::-1], value_of(limits[name] + 1))
    error = capped.refused(422, "POST", "/v1/jobs", json=capped.job | change)
    assert error["field"] == field and str(limits[name]) in error["message"]


def test_a_network_over_its_limits(capped, limits):
    def refusal(hidden, **fields):
        reply = capped.request(
            "POST", "/v1/jobs", json=capped.job | {"model": {"hidden": hidden}} | fields
        )
        assert reply.status_code in (413, 422), reply.text
        return reply.json()["error"]["message"]

    assert str(limits["max_parameters"]) in refusal([limits["max_width"]] * 2)
    assert str(limits["max_layers"] - 1) in refusal([1] * limits["max_layers"])
    assert str(limits["max_dense_dimension"]) in refusal([50, 50], options={"metric": "dense"})
    targets = {f"t{i}": [0, i, 2.5] for i in range(limits["max_targets"] + 1)}
    dataset = capped.upload(targets | {"x": [1.5, 2, 4]})["id"]
    assert str(limits["max_targets"]) in refusal([], dataset=dataset, target=list(targets))


def test_a_reply_over_its_limits(capped, limits):
    def refusal(status, rows, **options):
        table = csv_of(curve(rows))
        error = capped.refused(status, "POST", "/v1/fits/line/predict", data=table, params=options)
        return error["message"]

    most = limits["max_samples"]
    assert str(most) in refusal(422, 1, samples=most + 1)
    assert str(limits["max_reply_values"]) in refusal(413, 101, samples=most)
    most = limits["max_quantiles"]
    assert str(most) in refusal(422, 1, quantiles=[0.5] * (most + 1))


@pytest.mark.long
def test_a_fit_too_large_to_open_again_is_not_stored(start_daemon, limits):
    """Each level has a name, a count of rows, and an effect on each of eight classes."""
    daemon, levels = start_daemon(), limits["max_levels"]
    columns = limits["fit_json_times"] * limits["max_json_values"] // (10 * levels) + 1
    table = {f"x{i}": [f"w{row // 2}" for row in range(2 * levels)] for i in range(columns)}
    dataset = daemon.upload(table | {"y": list("abcdefgh") * (levels // 4)})["id"]
    job = {"dataset": dataset, "target": "y", "method": "prior", "draws": 1, "copies": "keep"}
    error = daemon.refused(409, "POST", "/v1/jobs?wait=true", json=job | {"chains": 1})
    assert "max_json_values" in error["message"]
    assert daemon.get("/v1/fits")["items"] == []


@pytest.mark.long
def test_a_full_queue_says_when_to_retry(start_daemon, limits):
    daemon = start_daemon("--threads", 1)
    endless = quick_job(daemon, chains=1, warmup=10**9)
    for _ in range(limits["max_unfinished_jobs"]):
        last = daemon.post("/v1/jobs", endless)
    reply = daemon.request("POST", "/v1/jobs", json=endless)
    assert (reply.status_code, reply.json()["error"]["code"]) == (429, "queue_full")
    assert int(reply.headers["Retry-After"]) > 0
    assert last["state"] == "queued"
    daemon.post(f"/v1/jobs/{last['id']}/cancel")
    daemon.post("/v1/jobs", endless, expect=202)


# ---- Connections ----


def is_closed(connection):
    try:
        return connection.recv(1) == b""
    except TimeoutError:
        return False
    except ConnectionError:
        return True


def test_clients_that_drip_bytes_are_dropped(start_daemon):
    daemon = start_daemon("--idle-seconds", 1, preexec_fn=cap_memory)

    def is_dropped(start):
        with connect(daemon) as connection:
            connection.settimeout(0.1)
            connection.sendall(start)
            for _ in range(300):
                if is_closed(connection):
                    return True
                connection.sendall(b"x")
            return False

    starts = [b"GET /v1/health HTTP/1.1\r\nX: ", head("POST /v1/datasets", "Content-Length: 999")]
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(is_dropped, starts))


def test_a_client_that_reads_nothing_is_dropped(start_daemon):
    daemon = start_daemon("--idle-seconds", 1)
    fit = run(daemon, quick_job(daemon))["fit"]
    table = csv_of(curve(100))
    with connect(daemon) as connection:
        line = f"POST /v1/fits/{fit}/predict?samples=10000"  # more than the kernel will buffer
        connection.sendall(head(line, f"Content-Length: {len(table)}") + table)
        give_up = time.monotonic() + PATIENCE
        while not (ended := [e for e in daemon.events("request") if fit in e["path"]]):
            assert time.monotonic() < give_up
            time.sleep(0.1)
    assert (ended[0]["status"], ended[0]["complete"]) == (200, False)


def test_a_client_that_waits_for_a_job_is_not_idle(start_daemon):
    daemon = start_daemon("--idle-seconds", 1, "--threads", 1)
    job = daemon.post("/v1/jobs?wait=2.5", quick_job(daemon, chains=1, warmup=10**9), expect=202)
    assert job["finished"] is None


def test_over_the_limit_of_connections_only_health_is_answered(start_daemon, limits):
    daemon = start_daemon()

    def ask(path):
        with connect(daemon) as connection:
            connection.sendall(head(f"GET {path}"))
            return read_reply(connection)

    with ExitStack() as stack:
        held = [stack.enter_context(connect(daemon)) for _ in range(limits["max_connections"])]
        reply, body = ask("/v1/models")
        assert (reply.status, body["error"]["code"]) == (429, "too_many_connections")
        assert reply.getheader("Retry-After")
        assert ask("/v1/health")[0].status == 200
        held[-1].sendall(head("GET /v1/models"))
        assert read_reply(held[-1])[0].status == 200
