"""Sets 64 mixed clients on a daemon of its own, on loopback, and reports how it bore them.

    python tests/support/soak.py --seconds 600 [--greedy]

It exits with 1 after any 5xx or other surprise, or if memory or descriptors grew. With --greedy,
further clients ask for gigabytes, and the daemon must keep within a --max-memory of 1 GB.
"""

import argparse
import json
import random
import re
import socket
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from http.client import HTTPConnection
from pathlib import Path

from daemon import PATIENCE, Daemon, csv_of
from fitting import curve
from greedy import categories_table, sparse_json
from wire import head

TABLE, ROWS = csv_of(curve(60)), csv_of(curve(5, seed=1))
FIT = {"dataset": "curve", "target": "y", "model": {"hidden": [4]}, "method": "mclmc"}
FIT |= {"chains": 2, "warmup": 200, "draws": 40, "options": {"thin": 2}}
# The fit named "moving" is replaced and deleted under those who use it.
MAYBE_GONE = (200, 404)
KEPT_BYTES = 4 << 20  # of a reply
GREEDY_LIMIT = 10**9


class Client:
    """One connection, which is now and then dropped and made anew."""

    def __init__(self, port, seed, groups):
        self.groups = groups  # an exported fit of groups, for the greedy
        self.connection = HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        self.random = random.Random(seed)
        self.statuses = Counter()
        self.slowest = 0

    def send(self, method, path, body=None, expect=(200, 201, 202, 204), headers=None):
        if self.random.random() < 0.1:
            self.connection.close()
        started = time.monotonic()
        body = json.dumps(body) if isinstance(body, dict) else body
        self.connection.request(method, path, body, headers or {})
        reply = self.connection.getresponse()
        content = reply.read(KEPT_BYTES)
        while reply.read(KEPT_BYTES):
            pass
        if reply.status == 503 and b'"memory_busy"' in content:
            self.statuses[reply.status] += 1
            return self.send(method, path, body, expect, headers)
        self.slowest = max(self.slowest, time.monotonic() - started)
        self.statuses[reply.status] += 1
        assert reply.status in expect, f"{method} {path}: {reply.status} {content[:500]}"
        return content

    def make(self, path, body):
        return json.loads(self.send("POST", path, body))

    def any_fit(self):
        return self.random.choice(["steady", "moving"])

    def walk_away(self, request):
        with socket.create_connection(("127.0.0.1", self.connection.port), PATIENCE) as brief:
            brief.sendall(request.encode())

    def forget(self, job):
        """Waits for a job to end, and deletes it with the fit that it made."""
        job = json.loads(self.send("GET", f"/v1/jobs/{job['id']}?wait=true"))
        assert job["state"] != "failed", job
        self.send("DELETE", f"/v1/jobs/{job['id']}")
        if job["kind"] == "fit" and job["fit"]:
            self.send("DELETE", f"/v1/fits/{job['fit']}")


def probe(client):
    client.send("GET", "/v1/health")


def predict(client):
    route = client.random.choice(["predict", "predict?samples=3&quantiles=0.5", "evaluate"])
    accept = {"Accept": client.random.choice(["text/csv", "*/*"])}
    client.send("POST", f"/v1/fits/{client.any_fit()}/{route}", ROWS, MAYBE_GONE, accept)


def infer(client):
    inputs = [{"name": "all", "datatype": "FP64", "shape": [1, 2], "data": [0.5, 1]}]
    client.send("POST", f"/v2/models/{client.any_fit()}/infer", {"inputs": inputs}, MAYBE_GONE)


def watch(client):
    pages = ["/", "/metrics", "/v1/jobs", "/v1/fits", "/v1/datasets", "/v1/models", "/v1/devices"]
    client.send("GET", client.random.choice([*pages, "/v1/openapi.json"]))


def download(client):
    part = client.random.choice(["summary", "trace", "export", "draws?groups=log_likelihood"])
    client.send("GET", f"/v1/fits/{client.any_fit()}/{part}", expect=MAYBE_GONE)


def upload(client):
    dataset = client.make("/v1/datasets?name=passing", TABLE)
    client.send("DELETE", f"/v1/datasets/{dataset['id']}")


def define(client):
    definition = {"hidden": [], "likelihood": "normal", "noise": "half_normal"}
    model = f"/v1/models/{client.make('/v1/models', definition)['id']}"
    params = {"layer0.weight": [[1, 2]], "layer0.bias": [0], "sigma": [1]}
    client.send("POST", f"{model}/log_prob", {"dataset": "curve", "target": "y", "params": params})
    client.send("PATCH", model, {"device": "cpu"})
    client.send("DELETE", model)


def refit(client):
    job = client.make("/v1/jobs", FIT | {"validate": client.random.random() < 0.5})
    events = client.send("GET", f"/v1/jobs/{job['id']}/events")
    fit = json.loads(events.split(b"data: ")[-1])["fit"]
    client.send("PATCH", f"/v1/fits/{fit}", {"name": "moving"})
    client.send("POST", "/v1/fits/moving/predict", ROWS, MAYBE_GONE)
    time.sleep(1)
    client.forget(job)


def cancel(client):
    job = client.make("/v1/jobs", FIT | {"draws": 100_000, "options": {"thin": 1000}})
    client.walk_away(f"GET /v1/jobs/{job['id']}/events HTTP/1.1\r\nHost: localhost\r\n\r\n")
    client.send("POST", f"/v1/jobs/{job['id']}/cancel")
    client.forget(job)


def score(client):
    job = client.make(
        "/v1/jobs?wait=true", {"kind": "predict", "fit": "steady", "dataset": "curve"}
    )
    client.send("GET", f"/v1/jobs/{job['id']}/result", headers={"Accept": "text/csv"})
    client.forget(job)


def copy(client):
    fit = client.make("/v1/fits/import", client.send("GET", "/v1/fits/steady/export"))
    client.send("POST", f"/v1/fits/{fit['id']}/predict", ROWS)
    client.send("DELETE", f"/v1/fits/{fit['id']}")


def blunder(client):
    client.send("POST", "/v1/jobs", b'{"dataset": ', [400])
    client.send("POST", "/v1/fits/steady/predict", b"wrong\n1\n", [422])
    client.walk_away("POST /v1/datasets HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\nx")
    client.walk_away("GET /v1/fits/steady/draws HTTP/1.1\r\nHost: localhost\r\n\r\n")


@cache
def greedy_body(make, *sizes):
    return make(*sizes)


def upload_sparse(client):
    client.send("POST", "/v1/datasets", greedy_body(sparse_json), [413])
    dataset = client.make("/v1/datasets", greedy_body(sparse_json, 10_000, 2000))
    client.send("DELETE", f"/v1/datasets/{dataset['id']}")


def fit_categories(client):
    dataset = client.make("/v1/datasets", greedy_body(categories_table, 6000))["id"]
    job = json.loads(
        client.send("POST", "/v1/jobs", {"dataset": dataset, "target": "y"}, [202, 413])
    )
    if "id" in job:
        client.send("POST", f"/v1/jobs/{job['id']}/cancel", expect=[200, 409])
        client.forget(job)
    client.send("DELETE", f"/v1/datasets/{dataset}")


def sample_much(client):
    client.send("POST", "/v1/fits/steady/predict?samples=100000", greedy_body(rows_of, 99))


def rows_of(count):
    return csv_of(curve(count))


def cache_groups(client):
    fits = [client.make("/v1/fits/import", client.groups)["id"] for _ in range(12)]
    for fit in fits:
        client.send("POST", f"/v1/fits/{fit}/predict", b"x1,x2,shop\n0,0,s1\n")
    for fit in fits:
        client.send("DELETE", f"/v1/fits/{fit}")


def watch_idly(client):
    job = client.make("/v1/jobs", FIT | {"warmup": 10**9})
    with ExitStack() as stack:
        for _ in range(237):
            stream = socket.create_connection(("127.0.0.1", client.connection.port), PATIENCE)
            stack.enter_context(stream).sendall(head(f"GET /v1/jobs/{job['id']}/events"))
        time.sleep(3)
    client.send("POST", f"/v1/jobs/{job['id']}/cancel")
    client.forget(job)


def export_groups(daemon):
    """A fit of 1,000 groups."""
    table = curve(5000) | {"shop": [f"s{row % 1000}" for row in range(5000)]}
    job = {"kind": "sweep", "by": "shop", "dataset": daemon.upload(table)["id"], "target": "y"}
    job |= {"model": {"hidden": []}, "method": "prior", "draws": 2, "chains": 1}
    fit = daemon.post("/v1/jobs?wait=true", job, expect=200)["fit"]
    return daemon.request("GET", f"/v1/fits/{fit}/export").content


# What a client does, how many do it, and their mean pause in units of `pace`.
CROWD = [
    (probe, 4, 1),
    (predict, 20, 1),
    (infer, 6, 1),
    (watch, 8, 2),
    (download, 4, 3),
    (upload, 4, 3),
    (define, 3, 4),
    (refit, 4, 4),
    (cancel, 2, 10),
    (score, 2, 5),
    (copy, 2, 5),
    (blunder, 5, 3),
]
GREEDY_CROWD = [
    (upload_sparse, 2, 10),
    (fit_categories, 1, 10),
    (sample_much, 5, 10),
    (cache_groups, 1, 10),
    (watch_idly, 1, 10),
]


def megabytes(daemon, figure):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.search(rf"{figure}:\s*(\d+)", status)[1]) * 1024 / 1e6


def vitals(daemon):
    return megabytes(daemon, "VmRSS"), len(list(Path(f"/proc/{daemon.process.pid}/fd").iterdir()))


def descriptors_at_rest(daemon, hoped):
    """The daemon closes its side of a connection a moment after the client does."""
    give_up = time.monotonic() + 20
    while (count := vitals(daemon)[1]) > hoped and time.monotonic() < give_up:
        time.sleep(0.05)
    return count


def repeat(action, client, pause, over):
    try:
        while True:
            action(client)
            if over.wait(pause * client.random.uniform(0.5, 1.5)):
                return
    finally:
        over.set()
        client.connection.close()


def soak(daemon, seconds, pace, greedy=False):
    """Returns the figures. Every client acts at least once, and any surprise raises."""
    daemon.upload(TABLE, name="curve")
    daemon.post("/v1/jobs?wait=true", FIT | {"name": "steady"}, expect=200)
    daemon.get("/v1/devices")  # loads the drivers, which keep descriptors of their own
    before = vitals(daemon)[1]
    crowd, groups = (CROWD + GREEDY_CROWD, export_groups(daemon)) if greedy else (CROWD, None)
    roles = [(action, pause) for action, count, pause in crowd for _ in range(count)]
    clients = [Client(daemon.port, seed, groups) for seed in range(len(roles))]
    over, samples = threading.Event(), [vitals(daemon)]
    with ThreadPoolExecutor(len(roles)) as pool:
        running = [
            pool.submit(repeat, action, client, pause * pace, over)
            for (action, pause), client in zip(roles, clients, strict=True)
        ]
        try:
            while len(samples) < 100 and not over.wait(seconds / 100):
                samples.append(vitals(daemon))
        finally:
            over.set()
        for each in running:
            each.result()
    quarters = [samples[start : start + 25] for start in range(0, 100, 25)]
    return {
        "clients": len(clients),
        "statuses": dict(sorted(sum((each.statuses for each in clients), Counter()).items())),
        "slowest_health_seconds": round(
            max(
                each.slowest
                for (action, _), each in zip(roles, clients, strict=True)
                if action is probe
            ),
            3,
        ),
        "resident_mb_by_quarter": [statistics.median(mb for mb, _ in part) for part in quarters],
        "peak_mb": megabytes(daemon, "VmHWM"),
        "limit_mb": daemon.get("/v1/limits")["max_memory_bytes"] / 1e6,
        "is_greedy": greedy,
        "descriptors_by_quarter": [statistics.median(n for _, n in part) for part in quarters],
        "descriptors_at_rest": [before, descriptors_at_rest(daemon, before)],
        "errors_logged": [
            line
            for line in daemon.log.splitlines()
            if '"level":"error"' in line and '"memory_busy"' not in line
        ],
    }


def faults(figures):
    """What the figures show to be wrong. The first quarter of a run warms the caches."""
    _, early, _, late = figures["resident_mb_by_quarter"]
    before, after = figures["descriptors_at_rest"]
    checks = {
        "memory grew": late > 1.05 * early and not figures["is_greedy"],
        "memory passed its limit": figures["peak_mb"] > figures["limit_mb"],
        "descriptors were left open": after > before,
        "the daemon logged errors": figures["errors_logged"],
    }
    return [fault for fault, found in checks.items() if found]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=600, help="how long to run (600)")
    parser.add_argument("--pace", type=float, default=1, help="seconds between requests (1)")
    parser.add_argument("--greedy", action="store_true", help="add clients that ask for gigabytes")
    settings = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(Path(folder), *(["--max-memory", GREEDY_LIMIT] if settings.greedy else []))
        try:
            figures = soak(daemon, settings.seconds, settings.pace, settings.greedy)
        finally:
            daemon.stop()
    for name, value in figures.items():
        print(f"{name}: {value}")
    sys.exit("; ".join(faults(figures)) or None)


if __name__ == "__main__":
    main()
