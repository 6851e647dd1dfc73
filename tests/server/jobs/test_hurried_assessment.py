"""The assessment of a fit heeds a cancel and `max_seconds`."""

import signal
import time

import numpy as np
import pytest
from fitting import codes, curve, eventually, finish, run, submit, watch


@pytest.fixture(scope="module")
def wide_job(daemon):
    """Its sampling is brief, and measuring each feature's importance is not."""
    x = np.random.default_rng(0).normal(size=(100, 5000)).round(2)
    dataset = daemon.upload({f"x{i}": x[:, i] for i in range(5000)} | {"y": x[:, 0]})["id"]
    job = {"dataset": dataset, "target": "y", "model": {"hidden": [2]}, "method": "svi"}
    return job | {"draws": 32, "options": {"steps": 5}, "validate": {"folds": 5}, "seed": 1}


@pytest.mark.parametrize("fields", [{}, {"kind": "sweep", "vary": [{}]}], ids=["fit", "sweep"])
def test_a_cancel_ends_it_and_keeps_the_draws(daemon, wide_job, fields):
    job = submit(daemon, wide_job | fields)
    watch(daemon, job, lambda now: now["progress"]["phase"] == "assessing")
    assert daemon.post(f"/v1/jobs/{job['id']}/cancel")["state"] == "cancelled"

    ended = finish(daemon, job, "cancelled")
    (holder,) = daemon.get(f"/v1/jobs/{job['id']}/result")["items"] if fields else [ended]
    fit = daemon.get(f"/v1/fits/{holder['fit']}")
    assert (fit["partial"], fit["draws"], fit["validation"]) == (True, 32, None)


@pytest.mark.long
def test_a_resume_assesses_again_without_sampling_again(daemon, wide_job):
    job = submit(daemon, wide_job)
    watch(daemon, job, lambda now: now["progress"]["phase"] == "assessing")
    cancelled = daemon.post(f"/v1/jobs/{job['id']}/cancel?wait=true")
    resumed = daemon.post(f"/v1/jobs/{job['id']}/resume?wait=true", expect=200)
    counts = [each["stats"]["gradient_evaluations"] for each in (cancelled, resumed)]
    assert counts[0] == counts[1]
    assert None not in daemon.get(f"/v1/fits/{resumed['fit']}")["validation"]["importance"].values()


def test_a_budget_leaves_out_importance_and_keeps_the_scores(daemon, wide_job):
    job = run(daemon, wide_job | {"max_seconds": 0.01})
    validation = daemon.get(f"/v1/fits/{job['fit']}")["validation"]
    assert "importance_skipped" in codes(job["warnings"])
    assert set(validation["importance"].values()) == {None} and validation["rows"] == 100


@pytest.mark.long
def test_an_assessment_that_overruns_is_given_up_and_says_so(daemon, wide_job):
    """The daemon is held still, as on an overloaded machine, for longer than it may overrun."""
    job = submit(daemon, wide_job | {"max_seconds": 0.01})
    eventually(lambda: any(daemon.data_dir.glob(f"jobs/{job['id']}/*/fold*")))
    daemon.process.send_signal(signal.SIGSTOP)
    time.sleep(6)
    daemon.process.send_signal(signal.SIGCONT)

    fit = daemon.get(f"/v1/fits/{finish(daemon, job)['fit']}")
    assert (fit["partial"], fit["validation"]) == (False, None)
    assert fit["diagnostics"]["verdict"] == "unreliable"
    assert codes(fit["diagnostics"]["reasons"]) == ["not_assessed"]


def test_a_budget_scores_fewer_rows_only_if_it_must(daemon):
    job = {"dataset": daemon.upload(curve(10_000))["id"], "target": "y", "model": {"hidden": []}}
    job |= {"method": "svi", "draws": 8, "options": {"steps": 50}, "validate": {"folds": 2}}
    for seconds, rows in [(0.001, 2000), (1000, 10_000)]:
        ended = run(daemon, job | {"max_seconds": seconds})
        assert daemon.get(f"/v1/fits/{ended['fit']}")["validation"]["rows"] == rows
        assert ("validation_shortened" in codes(ended["warnings"])) == (rows == 2000)
