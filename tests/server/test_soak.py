"""Many clients at once: see soak.py."""

import pytest
from fitting import endless_job, eventually, submit
from soak import GREEDY_LIMIT, faults, soak
from wire import connect, head


def test_a_crowd_gets_its_answers_and_leaves_nothing_behind(start_daemon):
    daemon = start_daemon("--threads", 3)
    figures = soak(daemon, seconds=3, pace=0.5)
    assert figures["clients"] == 64
    assert set(faults(figures)) <= {"memory grew"}, figures  # too short to tell that
    assert [fit["name"] for fit in daemon.get("/v1/fits")["items"]] == ["steady"]
    daemon.delete("/v1/fits/steady")
    eventually(lambda: not any(d["allocated_bytes"] for d in daemon.get("/v1/devices")["items"]))


def test_a_job_deleted_under_its_watchers_ends_their_streams(start_daemon):
    daemon = start_daemon(checked=False)  # checking a stream would wait for its end
    request = endless_job(daemon)
    for _ in range(5):
        route = f"/v1/jobs/{submit(daemon, request)['id']}"
        streams = [daemon.request("GET", f"{route}/events", stream=True) for _ in range(40)]
        with connect(daemon) as hasty:
            hasty.sendall(head(f"POST {route}/cancel") + head(f"DELETE {route}"))
            assert all(stream.content.endswith(b"\n\n") for stream in streams)
    assert '"level":"error"' not in daemon.log


@pytest.mark.long
def test_memory_and_descriptors_stay_flat(start_daemon):
    figures = soak(start_daemon(), seconds=90, pace=0.3)
    assert not faults(figures), figures


@pytest.mark.long
def test_greedy_clients_keep_it_within_a_gigabyte(start_daemon):
    figures = soak(start_daemon("--max-memory", GREEDY_LIMIT), seconds=60, pace=1, greedy=True)
    assert not faults(figures), figures
