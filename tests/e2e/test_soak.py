"""Many clients at once: see soak.py."""

import pytest
from fitting import eventually
from soak import faults, soak


def test_a_crowd_gets_its_answers_and_leaves_nothing_behind(start_daemon):
    daemon = start_daemon("--threads", 3)
    figures = soak(daemon, seconds=3, pace=0.5)
    assert figures["clients"] == 64
    assert set(faults(figures)) <= {"memory grew"}, figures  # too short to tell that
    assert [fit["name"] for fit in daemon.get("/v1/fits")["items"]] == ["steady"]
    daemon.delete("/v1/fits/steady")
    eventually(lambda: not any(d["allocated_bytes"] for d in daemon.get("/v1/devices")["items"]))


@pytest.mark.long
def test_memory_and_descriptors_stay_flat(start_daemon):
    figures = soak(start_daemon(), seconds=90, pace=0.3)
    assert not faults(figures), figures
