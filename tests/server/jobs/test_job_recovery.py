"""The same request and seed give the same draws, whatever happens on the way."""

import random
import time

import numpy as np
import pytest
from fitting import (
    cancel,
    codes,
    crash,
    curve,
    draws_of,
    endless_job,
    files_limited,
    finish,
    flip_a_byte,
    has_draws,
    quick_job,
    run,
    same_bits,
    submit,
    watch,
)

# Each takes some tens of slices.
METHODS = {
    "nuts": {"method": "nuts", "warmup": 200, "draws": 200, "options": {"max_tree_depth": 7}},
    "hmc": {"method": "hmc", "warmup": 400, "draws": 400, "options": {"leapfrog_steps": 64}},
    "mclmc": {"method": "mclmc", "warmup": 20000, "draws": 300, "options": {"thin": 100}},
    "sghmc": {"method": "sghmc", "warmup": 20000, "draws": 300, "options": {"thin": 100}},
    "svi": {"method": "svi", "chains": 1, "options": {"steps": 20000, "particles": 4}},
    "auto": {"method": "auto"},
    "prior": {"method": "prior", "draws": 20000},
}
MODEL = {"hidden": [8, 8], "activation": "tanh"}


def job_of(daemon, method, rows=500):
    job = {"dataset": daemon.upload(curve(rows))["id"], "target": "y", "model": MODEL}
    if method == "prior":
        job["model"] = MODEL | {"prior": {"dist": "normal"}, "noise": {"dist": "half_normal"}}
    return job | {"chains": 2, "seed": 7} | METHODS[method]


def task_file(daemon, job, name):
    return daemon.data_dir / "jobs" / job["id"] / "0" / name


def outcome(daemon, job):
    """All of a finished job that must not depend on how it got there."""
    fit = daemon.get(f"/v1/fits/{job['fit']}")
    trace = daemon.request("GET", f"/v1/fits/{job['fit']}/trace").json() | {"fit": None}
    kept = [fit[key] for key in ("diagnostics", "validation", "warnings")]
    return [job["warnings"], job["stats"]["gradient_evaluations"], trace, *kept]


def crash_after_a_checkpoint(daemon, job):
    """Kills the daemon once it has replaced the job's checkpoint. False if the job ends first."""
    checkpoint = task_file(daemon, job, "checkpoint")

    def stamp():
        try:
            return checkpoint.stat().st_mtime_ns
        except FileNotFoundError:
            return None

    before = stamp()
    while daemon.get(f"/v1/jobs/{job['id']}?wait=0.002")["state"] in ("queued", "running"):
        if stamp() != before:
            time.sleep(0.03)  # so that there are records to cut back
            daemon.kill()
            was_unfinished = checkpoint.exists()
            daemon.start()
            return was_unfinished
    return False


@pytest.mark.parametrize(
    "method",
    [
        *("nuts", "svi", "auto"),
        *(pytest.param(m, marks=pytest.mark.long) for m in ("hmc", "mclmc", "sghmc", "prior")),
    ],
)
def test_threads_neighbours_and_crashes_change_no_bit(start_daemon, method):
    daemon = start_daemon("--threads", 2)
    request = job_of(daemon, method)
    undisturbed = run(daemon, request)

    daemon.restart("--threads", 1)
    neighbour = submit(daemon, endless_job(daemon))
    job = submit(daemon, request)
    crash(daemon)  # from now on it checkpoints early
    crashes = sum(crash_after_a_checkpoint(daemon, job) for _ in range(4))
    assert crashes > 0
    cancel(daemon, neighbour)
    job = finish(daemon, job)
    assert same_bits(draws_of(daemon, job), draws_of(daemon, undisturbed))
    assert outcome(daemon, job) == outcome(daemon, undisturbed)


def finish_despite_kills(daemon, request, seconds, moments):
    """The job, once it has succeeded, and the number of kills that it met while unfinished."""
    job, kills = submit(daemon, request), 0
    while job["state"] != "succeeded":
        job = daemon.get(f"/v1/jobs/{job['id']}?wait={moments.uniform(0, seconds)}")
        if job["state"] == "failed":  # by chance, too many kills came before a checkpoint
            assert job["error"]["code"] == "keeps_crashing"
            daemon.post(f"/v1/jobs/{job['id']}/resume")
        elif job["state"] != "succeeded":
            crash(daemon)
            kills += 1
    return job, kills


def timed_run(daemon, request):
    start = time.monotonic()
    return run(daemon, request), time.monotonic() - start


@pytest.mark.parametrize(
    ("method", "rows", "least_kills"),
    [
        ("nuts", 100, 3),
        *(pytest.param(method, 1000, 15, marks=pytest.mark.long) for method in METHODS),
    ],
)
def test_kills_at_random_moments_change_no_bit(start_daemon, method, rows, least_kills):
    daemon = start_daemon()
    request = job_of(daemon, method, rows)
    undisturbed, seconds = timed_run(daemon, request)
    moments, kills = random.Random(method), 0
    while kills < least_kills:
        job, more = finish_despite_kills(daemon, request, seconds / 2, moments)
        kills += more
        assert same_bits(draws_of(daemon, job), draws_of(daemon, undisturbed))
        assert outcome(daemon, job) == outcome(daemon, undisturbed)


@pytest.mark.long
def test_kills_at_random_moments_change_no_prediction(start_daemon):
    def result(job):
        return daemon.get(f"/v1/jobs/{job['id']}/result?limit=10000")

    daemon = start_daemon()
    fit = run(daemon, quick_job(daemon, draws=2000))["fit"]
    request = {"kind": "predict", "fit": fit, "dataset": daemon.upload(curve(10000))["id"]}
    request |= {"seed": 1, "options": {"samples": 2}}
    undisturbed, seconds = timed_run(daemon, request)
    moments, kills = random.Random(0), 0
    while kills < 10:
        job, more = finish_despite_kills(daemon, request, seconds / 2, moments)
        kills += more
        assert result(job) == result(undisturbed)


def test_one_chain_on_many_rows_is_the_same_at_any_number_of_threads(start_daemon):
    daemon = start_daemon("--threads", 1)
    request = job_of(daemon, "nuts", rows=20000) | {"chains": 1, "warmup": 10, "draws": 5}
    request["options"] = {"max_tree_depth": 3}
    alone = run(daemon, request)
    daemon.restart("--threads", 3)
    assert same_bits(draws_of(daemon, run(daemon, request)), draws_of(daemon, alone))


def test_cancel_and_resume_lead_to_the_undisturbed_draws(daemon):
    request = job_of(daemon, "mclmc", rows=3000)  # seconds of work, for the cancel to land in
    request |= {"warmup": 1000, "draws": 400, "name": "resumed"}
    whole = draws_of(daemon, run(daemon, request | {"name": None}))
    job = submit(daemon, request)
    watch(daemon, job, lambda now: now["stats"]["gradient_evaluations"] > 10000)
    cancelled = cancel(daemon, job)
    partial = draws_of(daemon, cancelled)
    length = partial["posterior/layer0.bias"].shape[1]
    assert length < 400
    assert same_bits(partial, {key: array[:, :length] for key, array in whole.items()})

    resumed = daemon.post(f"/v1/jobs/{job['id']}/resume?wait=true", expect=200)
    assert resumed["id"] == job["id"] and resumed["fit"] != cancelled["fit"]
    assert same_bits(draws_of(daemon, resumed), whole)
    assert daemon.get("/v1/fits/resumed")["id"] == resumed["fit"]
    assert daemon.get(f"/v1/fits/{cancelled['fit']}")["partial"]


def test_a_shutdown_keeps_all_that_was_computed(start_daemon):
    daemon = start_daemon()
    job = submit(daemon, endless_job(daemon))
    before = watch(daemon, job, has_draws)
    daemon.restart()
    after = daemon.get(f"/v1/jobs/{job['id']}")
    assert after["stats"]["gradient_evaluations"] >= before["stats"]["gradient_evaluations"]
    assert after["started"] == before["started"]
    cancelled = cancel(daemon, job)
    assert cancelled["fit"] and "started_over" not in codes(cancelled["warnings"])


@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        ("checkpoint", lambda path: flip_a_byte(path, -1), "damaged"),
        ("checkpoint", lambda path: flip_a_byte(path, 12), "another version"),
        ("checkpoint", lambda path: path.write_bytes(b""), "damaged"),
        ("records", lambda path: flip_a_byte(path, -1), "damaged"),
        ("records", lambda path: flip_a_byte(path, 11), "damaged"),
        ("records", lambda path: path.unlink(), "damaged"),
    ],
)
def test_a_useless_checkpoint_starts_the_job_over(daemon, name, damage, words):
    job = submit(daemon, endless_job(daemon))
    watch(daemon, job, has_draws)
    first = draws_of(daemon, cancel(daemon, job))["posterior/layer0.weight"]
    damage(task_file(daemon, job, name))

    daemon.post(f"/v1/jobs/{job['id']}/resume")
    watch(daemon, job, lambda now: "started_over" in codes(now["warnings"]) and has_draws(now))
    cancelled = cancel(daemon, job)
    assert any(words in note["message"] for note in cancelled["warnings"])
    second = draws_of(daemon, cancelled)["posterior/layer0.weight"]
    length = min(first.shape[1], second.shape[1])
    np.testing.assert_array_equal(first[:, :length], second[:, :length])


def test_a_full_disk_fails_the_job_resumably(start_daemon):
    daemon = start_daemon()
    request = quick_job(daemon, draws=30000)
    undisturbed = run(daemon, request)
    with files_limited(daemon, 2_000_000):
        reply = daemon.post("/v1/jobs?wait=true", request, expect=409)
    job = reply["job"]
    assert (reply["error"]["code"], job["error"]["code"]) == ("job_failed", "no_disk")
    assert job["state"] == "failed" and job["fit"] is None
    daemon.refused(409, "POST", f"/v1/jobs/{job['id']}/cancel")

    resumed = daemon.post(f"/v1/jobs/{job['id']}/resume?wait=true", expect=200)
    assert resumed["error"] is None
    assert same_bits(draws_of(daemon, resumed), draws_of(daemon, undisturbed))


def test_a_cancel_does_not_wait_to_save_large_states_and_still_changes_no_bit(daemon):
    request = job_of(daemon, "nuts", rows=8) | {"model": {"hidden": [200, 200]}, "chains": 4}
    request |= {"warmup": 5, "draws": 40, "options": {"max_tree_depth": 6}}
    job = submit(daemon, request)
    watch(daemon, job, lambda now: now["progress"]["phase"] == "sampling")
    cancel(daemon, job)
    assert not [*task_file(daemon, job, "").glob("*.part")]
    resumed = daemon.post(f"/v1/jobs/{job['id']}/resume?wait=true", expect=200)
    assert same_bits(draws_of(daemon, resumed), draws_of(daemon, run(daemon, request)))


def ponderous_job(daemon):
    """A job whose every slice takes many seconds."""
    request = job_of(daemon, "nuts", rows=20000)
    return request | {"model": {"hidden": [1024, 1024]}, "chains": 8, "options": {}}


def test_a_job_that_keeps_crashing_the_daemon_is_failed_and_no_other(start_daemon):
    daemon = start_daemon("--threads", 1)
    culprit = submit(daemon, ponderous_job(daemon))
    bystander = submit(daemon, endless_job(daemon))
    for _ in range(1 + daemon.get("/v1/limits")["max_job_strikes"]):
        watch(daemon, culprit, lambda now: now["state"] == "running")
        crash(daemon)
    assert finish(daemon, culprit, "failed")["error"]["code"] == "keeps_crashing"
    watch(daemon, bystander, has_draws)


def test_a_shutdown_does_not_wait_for_a_long_slice(start_daemon):
    daemon = start_daemon("--threads", 1)
    job = submit(daemon, ponderous_job(daemon))
    watch(daemon, job, lambda now: now["progress"]["phase"] != "queued")
    daemon.restart()
    assert daemon.get(f"/v1/jobs/{job['id']}")["stats"]["gradient_evaluations"] == 0
    daemon.kill()
