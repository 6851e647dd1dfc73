"""Sweeps: each member is the fit that it would be alone, whatever happens to the whole."""

import fcntl
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import systems
from fitting import (
    cancel,
    codes,
    crash,
    curve,
    draws_of,
    eventually,
    finish,
    is_computing,
    run,
    same_bits,
    submit,
    watch,
)
from shops import LINEAR, alone, members_of, rows_of, shops, sweep_job

# With three chains or more, an automatic fit reviews them after its warm-up.
AUTOMATIC = {"model": {"hidden": [3]}, "chains": 3, "warmup": 300, "draws": 40}


def fit_of(daemon, job):
    return daemon.get(f"/v1/fits/{job['fit']}")


@pytest.mark.parametrize(
    "fields",
    [
        LINEAR,
        AUTOMATIC,
        {"model": {"hidden": [3]}, "method": "svi", "options": {"steps": 300}, "draws": 50},
        {"model": {"hidden": []}, "method": "sghmc", "warmup": 100, "draws": 20, "chains": 1}
        | {"options": {"batch_size": 32, "thin": 2}},
    ],
    ids=["nuts", "auto", "svi", "sghmc"],
)
def test_a_member_is_the_fit_that_its_rows_and_seed_give_alone(daemon, fields):
    table = shops({"a": 30, "b": 70, "c": 150})
    job = run(daemon, sweep_job(daemon, table, **fields))
    assert (job["member_count"], job["succeeded_count"], job["failed_count"]) == (3, 3, 0)
    items = members_of(daemon, job)
    assert [(item["key"], item["rows"]) for item in items] == [("a", 30), ("b", 70), ("c", 150)]
    assert len({item["seed"] for item in items}) == 3
    evaluations = 0
    for item in items:
        single = alone(daemon, table, item, **fields)
        assert same_bits(draws_of(daemon, item), draws_of(daemon, single))
        member, expected = fit_of(daemon, item), fit_of(daemon, single)
        assert all(member[key] == expected[key] for key in ("validation", "diagnostics", "model"))
        assert (member["job"], member["key"]) == (job["id"], item["key"])
        assert (item["state"], item["validation"]) == ("succeeded", expected["validation"])
        evaluations += single["stats"]["gradient_evaluations"]
    assert job["stats"]["gradient_evaluations"] == evaluations
    assert {path.name for path in (daemon.data_dir / "jobs" / job["id"]).iterdir()} == {
        "ids",
        "members",
    }


def test_a_groups_seed_does_not_depend_on_the_other_groups(daemon):
    table = shops({1: 20, 2: 20, 3: 20})
    every = members_of(daemon, run(daemon, sweep_job(daemon, table, **LINEAR)))
    last = members_of(daemon, run(daemon, sweep_job(daemon, rows_of(table, 3), **LINEAR)))
    assert [item["key"] for item in every] == [1, 2, 3]
    assert same_bits(draws_of(daemon, every[2]), draws_of(daemon, last[0]))


def test_a_bad_group_fails_alone_with_its_reason(daemon):
    table = shops({"good": 30, "empty": 10, "negative": 10, "": 2})
    table["y"] = np.where(table["shop"] == "empty", np.nan, np.abs(table["y"]) + 1)
    table["y"][bad := np.flatnonzero(table["shop"] == "negative")[3]] = -1
    model = {"hidden": [], "likelihood": "lognormal"}
    job = run(daemon, sweep_job(daemon, table, **LINEAR | {"model": model}))
    assert (job["succeeded_count"], job["failed_count"]) == (1, 2)
    assert codes(job["warnings"]) == ["rows_dropped", "members_failed"]
    empty, good, negative = members_of(daemon, job)
    assert good["state"] == "succeeded" and good["error"] is None
    assert empty["state"] == "failed" and "nothing to learn" in empty["error"]["message"]
    assert (negative["fit"], negative["error"]["row"]) == (None, bad + 2)
    assert [member["key"] for member in fit_of(daemon, job)["members"]] == ["good"]
    assert "members_missing" in codes(fit_of(daemon, job)["diagnostics"]["reasons"])

    page = daemon.get(f"/v1/jobs/{job['id']}/result?offset=1&limit=1")
    assert (page["items"], page["next"]) == ([good], 2)


def test_a_group_of_only_zeros_and_ones_is_not_classified_among_numbers(daemon):
    table = shops({"busy": 30, "quiet": 30})
    table["y"] = np.where(table["shop"] == "quiet", table["y"] > 10, table["y"])
    quiet = fit_of(daemon, members_of(daemon, run(daemon, sweep_job(daemon, table, **LINEAR)))[1])
    assert quiet["model"]["likelihood"] == "normal"
    assert "likelihood_chosen" in codes(quiet["warnings"])


def test_variants_are_ranked_on_the_same_rows(daemon):
    model = daemon.post("/v1/models", {"hidden": [], "noise": {"dist": "uniform", "high": 5}})
    request = {"dataset": daemon.upload(curve(200))["id"], "target": "y", "seed": 5}
    request |= LINEAR | {"model": model["id"]}
    vary = [
        {"features": ["x2"]},
        {"name": "usual"},
        {"seed": 6, "model": {"noise": {"dist": "half_normal"}}},
        {"features": ["absent"]},
        {"target": "x1"},
    ]
    job = run(daemon, request | {"kind": "sweep", "vary": vary})
    assert (job["fit"], job["model"], job["failed_count"]) == (None, model["id"], 1)
    assert "not_ranked" in codes(job["warnings"])
    items = members_of(daemon, job)
    assert [(item["key"], item["overrides"]) for item in items] == list(enumerate(vary))
    assert [item["seed"] for item in items] == [5, 5, 6, 5, 5]
    assert (items[0]["rank"], items[3]["rank"], items[4]["rank"]) == (3, None, None)
    assert daemon.get("/v1/fits/usual")["id"] == items[1]["fit"]
    assert fit_of(daemon, items[2])["model"]["hidden"] == []

    held = [daemon.get(f"/v1/fits/{item['fit']}/validation") for item in items[:3]]
    assert held[0]["index"] == held[1]["index"] == held[2]["index"]
    densities = np.array([own["targets"]["y"]["log_density"] for own in held])
    best = [item["rank"] for item in items].index(1)
    assert best == densities.mean(axis=1).argmax()
    for item, gains in zip(items, densities - densities[best], strict=False):
        assert item["difference"] == pytest.approx(gains.mean(), abs=1e-5)
        assert item["difference_se"] == pytest.approx(gains.std(ddof=1) / 40**0.5, abs=1e-5)
    assert items[0]["difference"] < -3 * items[0]["difference_se"]

    single = run(daemon, request | {"features": ["x2"], "validate": True})
    assert same_bits(draws_of(daemon, items[0]), draws_of(daemon, single))
    assert items[0]["validation"] == fit_of(daemon, single)["validation"]


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"by": None}, "by", "either"),
        ({"vary": [{}]}, "vary", "not both"),
        ({"by": "shoq"}, "by", '"shop"'),
        ({"by": "y"}, "by", "nothing but"),
        ({"features": ["x", "shop"]}, "by", "nothing but"),
        ({"kind": "fit"}, "by", '"sweep"'),
        ({"target": "yy"}, "target", '"y"'),
        ({"fit": "f"}, "fit", '"predict"'),
        ({"by": None, "vary": []}, "vary", "list of overrides"),
        ({"by": None, "vary": [{}, {"chain": 2}]}, "vary.1.chain", "chains"),
        ({"by": None, "vary": [{"validate": False}]}, "vary.0.validate", "beside"),
        ({"by": None, "vary": [{"model": {"hidden": [0]}}]}, "vary.0.model.hidden", "entry 0"),
        ({"by": None, "target": None, "vary": [{}]}, "vary.0.target", "required"),
    ],
)
def test_what_is_wrong_with_the_whole_is_refused_at_once(daemon, fields, field, words):
    request = sweep_job(daemon, shops({"a": 9, "b": 9}), **LINEAR) | fields
    error = daemon.refused(422, "POST", "/v1/jobs", json=request)
    assert error["field"] == field and words in error["message"]


def test_too_many_groups_are_refused(daemon):
    count = daemon.get("/v1/limits")["max_sweep_members"] + 1
    request = sweep_job(daemon, curve(count), by="x1")
    assert daemon.refused(413, "POST", "/v1/jobs", json=request)["code"] == "too_many_groups"


def test_a_budget_bounds_the_whole(daemon):
    fields = AUTOMATIC | {"warmup": 10**8, "max_seconds": 0.3, "validate": False}
    job = run(daemon, sweep_job(daemon, shops({"a": 30, "b": 40}), **fields))
    for item in members_of(daemon, job):
        assert "shortened" in codes(fit_of(daemon, item)["warnings"])


def test_each_group_starts_from_its_own_member_and_a_new_one_afresh(daemon):
    table = shops({"a": 30, "b": 40, "c": 20})
    first = run(daemon, sweep_job(daemon, rows_of(table, "a", "b"), **LINEAR))
    more = {"from_fit": first["fit"], "warmup": 50, "draws": 20}
    items = members_of(daemon, run(daemon, sweep_job(daemon, table, **LINEAR | more)))
    assert [item["state"] for item in items] == ["succeeded"] * 3
    assert "not_validated" not in codes(fit_of(daemon, items[2])["warnings"])
    start = members_of(daemon, first)[1]["fit"]
    single = alone(daemon, table, items[1], **LINEAR | more | {"from_fit": start})
    assert same_bits(draws_of(daemon, items[1]), draws_of(daemon, single))
    assert daemon.refused(409, "POST", "/v1/jobs", json=more)["code"] == "fit_of_groups"


@pytest.mark.parametrize(
    "fields",
    [
        {"model": {"hidden": [], "likelihood": "poisson"}, "offset": "x", "features": ["t"]},
        {"model": {"hidden": [2], "dynamics": {}}, "time": "t", "method": "mclmc"},
    ],
    ids=["counts", "ode"],
)
def test_a_new_group_is_fitted_as_the_earlier_ones_were(daemon, fields):
    table = shops({"a": 20, "b": 20})
    table |= {"y": np.abs(table["y"]).round(), "t": np.arange(40)}
    first = run(daemon, sweep_job(daemon, rows_of(table, "a"), **LINEAR | fields))
    more = {"from_fit": first["fit"], "target": None, "warmup": 50, "draws": 20}
    old, new = (
        fit_of(daemon, item)
        for item in members_of(daemon, run(daemon, sweep_job(daemon, table, **more)))
    )
    assert all(old[key] == new[key] for key in ("model", "method", "features", "offset", "time"))


def test_odes_that_spend_different_rows_on_their_start_are_ranked_on_the_rest(daemon):
    table = systems.reactor(1, runs=4, rows=16)
    request = {"kind": "sweep", "dataset": daemon.upload(table)["id"], "target": ["a", "b"]}
    request |= {"time": "t", "series": "run", "method": "mclmc", "warmup": 100, "draws": 20}
    vary = [{"model": {"hidden": [3], "dynamics": {"latent_states": n}}} for n in (0, 1)]
    items = members_of(daemon, run(daemon, request | {"vary": vary, "options": {"thin": 2}}))
    densities = []
    for item in sorted(items, key=lambda item: item["rank"]):
        held = daemon.get(f"/v1/fits/{item['fit']}/validation")
        cells = np.array([own["log_density"] for own in held["targets"].values()], float)
        densities.append(pd.Series(np.nansum(cells, axis=0), held["index"]))
    assert len(densities[0]) != len(densities[1])
    expected = (densities[1] - densities[0]).mean()
    assert min(item["difference"] for item in items) == pytest.approx(expected, rel=1e-4)


def test_a_group_too_small_to_show_a_spread_is_unreliable(daemon):
    items = members_of(daemon, run(daemon, sweep_job(daemon, shops({"a": 30, "b": 1}), **LINEAR)))
    reasons = [codes(fit_of(daemon, item)["diagnostics"]["reasons"]) for item in items]
    assert ["constant_target" in own for own in reasons] == [False, True]
    assert items[1]["verdict"] == "unreliable"


# ---- Stopping and going on ----

# With so many chains each member is a task of its own, and the small one ends seconds before.
SLOW = {"model": {"hidden": []}, "method": "mclmc", "chains": 130, "warmup": 100, "draws": 10}
SLOW |= {"options": {"thin": 35, "metric": "diagonal"}}


@pytest.fixture(scope="module")
def undisturbed(daemon):
    request = sweep_job(daemon, shops({"small": 20, "large": 40000}), **SLOW)
    return request, [draws_of(daemon, item) for item in members_of(daemon, run(daemon, request))]


def fits_of_job(daemon, job):
    fits = daemon.get("/v1/fits?limit=1000")["items"]
    return [fit for fit in fits if fit.get("job") == job["id"] and not fit["partial"]]


def test_cancel_keeps_what_there_is_and_resume_makes_the_rest(daemon, undisturbed):
    request, expected = undisturbed
    job = submit(daemon, request)
    watch(daemon, job, lambda now: now["succeeded_count"] > 0)
    cancelled = cancel(daemon, job)
    before = members_of(daemon, cancelled)
    assert {item["state"] for item in before} == {"succeeded", "cancelled"}
    assert fit_of(daemon, cancelled)["partial"]

    resumed = daemon.post(f"/v1/jobs/{job['id']}/resume?wait=true", expect=200)
    after = members_of(daemon, resumed)
    assert resumed["fit"] != cancelled["fit"] and not fit_of(daemon, resumed)["partial"]
    assert len(fits_of_job(daemon, job)) == resumed["succeeded_count"] == 2
    for old, new, draws in zip(before, after, expected, strict=True):
        assert same_bits(draws_of(daemon, new), draws)
        assert (old == new) == (old["state"] == "succeeded")


def test_a_resumed_sweep_still_names_its_stored_model(daemon):
    model = daemon.post("/v1/models", {"hidden": []})["id"]
    endless = LINEAR | {"model": model, "warmup": 10**8}
    job = submit(daemon, sweep_job(daemon, shops({"a": 20}), **endless))
    watch(daemon, job, is_computing)
    cancel(daemon, job)

    daemon.post(f"/v1/jobs/{job['id']}/resume")
    watch(daemon, job, is_computing)
    assert cancel(daemon, job)["model"] == model


def test_a_cancelled_member_with_draws_is_a_partial_fit(daemon):
    endless = SLOW | {"chains": 2, "draws": 10**6}
    job = submit(daemon, sweep_job(daemon, shops({"a": 20, "b": 90}), **endless))
    watch(daemon, job, lambda now: now["stats"]["gradient_evaluations"] > 100_000)
    assert {item["state"] for item in members_of(daemon, job)} == {"running"}
    for item in members_of(daemon, cancel(daemon, job)):
        assert item["state"] == "cancelled" and fit_of(daemon, item)["partial"]


def test_crashes_change_no_bit_and_add_no_member_twice(daemon, undisturbed):
    request, expected = undisturbed
    job = submit(daemon, request)
    watch(daemon, job, is_computing)
    crash(daemon)
    watch(daemon, job, lambda now: now["succeeded_count"] > 0)
    crash(daemon)
    items = members_of(daemon, finish(daemon, job))
    assert all(map(same_bits, (draws_of(daemon, item) for item in items), expected))
    assert len(fits_of_job(daemon, job)) == 2


# The variants are tasks of their own. Two end at once, and the last has work for hours.
UNEVEN = LINEAR | {"kind": "sweep", "target": "y", "validate": False}
UNEVEN |= {"vary": [{}, {"draws": 61}, {"warmup": 10**8}]}


def two_of_three(daemon, **fields):
    job = submit(daemon, UNEVEN | {"dataset": daemon.upload(curve(30))["id"]} | fields)
    return watch(daemon, job, lambda now: now["succeeded_count"] == 2)


def listed_fits(daemon, job):
    return [item["fit"] for item in members_of(daemon, job) if item["state"] == "succeeded"]


def go_on(daemon, job):
    """Resumes it, until it has taken in what it had made before."""
    daemon.post(f"/v1/jobs/{job['id']}/resume")
    made = job["stats"]["gradient_evaluations"]
    watch(daemon, job, lambda now: now["stats"]["gradient_evaluations"] > made)


def test_a_member_is_listed_without_waiting_for_the_next(daemon):
    job = two_of_three(daemon)
    eventually(lambda: len(listed_fits(daemon, job)) == 2)
    cancel(daemon, job)


def test_a_sweep_that_fails_lists_the_members_that_it_made(start_daemon):
    daemon = start_daemon("--quota", "5MB")
    job = two_of_three(daemon)
    (daemon.data_dir / "jobs/ballast").write_bytes(bytes(5_000_000))
    assert finish(daemon, job, "failed")["error"]["code"] == "over_quota"
    assert len(listed_fits(daemon, job)) == 2


def test_a_deleted_member_does_not_come_back(daemon):
    job = cancel(daemon, two_of_three(daemon))
    deleted, kept = listed_fits(daemon, job)
    daemon.delete(f"/v1/fits/{deleted}")
    go_on(daemon, job)
    assert [fit["id"] for fit in fits_of_job(daemon, job)] == [kept]
    assert daemon.refused(409, "DELETE", f"/v1/fits/{kept}")["code"] == "in_use"
    assert cancel(daemon, job)["succeeded_count"] == 2


def test_a_task_whose_files_are_gone_is_run_again(daemon):
    """A backup is like that if the job succeeded, and cleared up, while it was being copied."""
    job = cancel(daemon, two_of_three(daemon))
    before = listed_fits(daemon, job)
    for path in daemon.data_dir.glob(f"jobs/{job['id']}/tasks/*/member*"):
        path.unlink()
    go_on(daemon, job)
    watch(daemon, job, lambda now: now["succeeded_count"] == 2)
    eventually(lambda: len(list(daemon.data_dir.glob(f"jobs/{job['id']}/tasks/*/outcome"))) == 2)
    assert listed_fits(daemon, cancel(daemon, job)) == before
    assert len(fits_of_job(daemon, job)) == 2


def test_a_member_that_a_restart_adds_during_a_backup_keeps_its_file(start_daemon):
    daemon = start_daemon()
    job = two_of_three(daemon)
    made = [fit["id"] for fit in fits_of_job(daemon, job)]
    daemon.kill()
    # As if it had died between the members' files and their rows.
    with closing(sqlite3.connect(daemon.data_dir / "bnnd.sqlite")) as rows, rows:
        rows.execute("DELETE FROM resources WHERE id IN (?, ?)", made)
        rows.execute("DELETE FROM uses WHERE used IN (?, ?)", made)
    (stray := daemon.data_dir / "fits/f_000000000000").mkdir()
    with (daemon.data_dir / "bnnd.backup-lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        daemon.start()
        eventually(lambda: len(fits_of_job(daemon, job)) == 2)
    eventually(lambda: not stray.exists())
    daemon.stop()
    assert {path.parent.name for path in daemon.data_dir.glob("fits/*/fit.bnnd")} == set(made)
