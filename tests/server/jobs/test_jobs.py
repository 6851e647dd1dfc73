"""The routes under /v1/jobs, and what a job's fields mean."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
from fitting import (
    cancel,
    codes,
    curve,
    draws_of,
    endless_job,
    finish,
    has_draws,
    is_computing,
    logged_endings,
    quick_job,
    run,
    same_bits,
    submit,
    watch,
)


def test_a_job_is_accepted_runs_and_leaves_a_named_fit(daemon):
    request = quick_job(daemon, name="first")
    reply = daemon.request("POST", "/v1/jobs", json=request)
    accepted = reply.json()
    assert reply.status_code == 202
    assert reply.headers["Location"] == f"/v1/jobs/{accepted['id']}"

    job = finish(daemon, accepted)
    assert (job["kind"], job["device"], job["seed"], job["error"]) == ("fit", "cpu", 1, None)
    assert job["dataset"] == request["dataset"]
    assert job["progress"] == {"phase": "done", "fraction": 1, "eta_seconds": 0}
    assert job["created"] <= job["finished"] and job["started"] <= job["finished"]
    assert job["stats"]["gradient_evaluations"] >= 2 * (150 + 200)
    assert min(job["stats"].values()) > 0

    fit = daemon.get("/v1/fits/first")
    assert (fit["id"], fit["chains"], fit["draws"], fit["partial"]) == (job["fit"], 2, 200, False)
    assert daemon.get("/v1/jobs?limit=1")["items"] == [job]
    assert not (daemon.data_dir / "jobs" / job["id"]).exists()
    logged = logged_endings(daemon, job)
    assert [(line["state"], line["fit"]) for line in logged] == [("succeeded", job["fit"])]

    daemon.delete(f"/v1/jobs/{job['id']}")
    daemon.refused(404, "GET", f"/v1/jobs/{job['id']}")
    assert daemon.get("/v1/fits/first") == fit


@pytest.mark.parametrize(
    ("change", "status", "field", "words"),
    [
        ({"dataset": None}, 422, "dataset", "dataset"),
        ({"target": None}, 422, "target", "target"),
        ({"dataset": "absent"}, 404, "dataset", "absent"),
        ({"model": "absent"}, 404, "model", "absent"),
        ({"from_fit": "absent"}, 404, "from_fit", "absent"),
        ({"target": "yy"}, 422, "target", '"y"'),
        ({"features": ["x1", "x3"]}, 422, "features", "x3"),
        ({"weights": "w"}, 422, "weights", '"w"'),
        ({"fit": "mix"}, 422, "fit", "predict"),
        ({"options": {"level": 0.5}}, 422, "options.level", "predict"),
        ({"chain": 2}, 422, "chain", "chains"),
        ({"chains": 0}, 422, "chains", "from 1"),
        ({"draws": 2.5}, 422, "draws", "whole"),
        ({"warmup": -1}, 422, "warmup", "from 0"),
        ({"seed": 2**53}, 422, "seed", "9007199254740991"),
        ({"max_seconds": 0}, 422, "max_seconds", "above 0"),
        ({"method": "gibbs"}, 422, "method", "nuts"),
        ({"model": 3}, 422, "model", "definition"),
        ({"model": {"hiden": [3]}}, 422, "model.hiden", "hidden"),
        ({"options": {"target_accept": 1}}, 422, "options.target_accept", "below 1"),
        ({"options": {"learning_rate": 0.1}}, 422, "options.learning_rate", "nuts"),
        ({"validate": "yes"}, 422, "validate", "holdout"),
        ({"validate": {"folds": 1}}, 422, "validate.folds", "from 2"),
        ({"validate": {"group_by": "shop"}}, 422, "validate.group_by", "shop"),
        ({"device": "tpu"}, 422, "device", "tpu"),
        ({"device": "cuda:63"}, 409, "device", "cuda"),
        ({"executor": "slurm"}, 422, "executor", "--slurm-spool"),
        ({"device": ["cpu", "cuda:63"]}, 409, "device", "cuda"),
        ({"device": []}, 422, "device", "from 1"),
        (
            {"method": "nuts", "options": {"metric": "dense", "rank": 2}},
            422,
            "options.rank",
            "low_rank",
        ),
    ],
)
def test_a_bad_job_is_refused_before_it_is_stored(daemon, change, status, field, words):
    request = quick_job(daemon) | change
    newest = daemon.get("/v1/jobs?limit=1")
    error = daemon.refused(status, "POST", "/v1/jobs", json=request)
    assert error["field"] == field
    assert words in error["message"]
    assert daemon.get("/v1/jobs?limit=1") == newest


def test_a_seed_is_chosen_reported_and_repeatable(daemon):
    request = quick_job(daemon, seed=None)
    first, second = run(daemon, request), run(daemon, request)
    assert 0 <= first["seed"] < 2**53 and first["seed"] != second["seed"]
    again = run(daemon, request | {"seed": first["seed"]})
    assert same_bits(draws_of(daemon, first), draws_of(daemon, again))
    assert not same_bits(draws_of(daemon, first), draws_of(daemon, second))


def test_a_model_is_the_same_by_id_by_name_and_inline(daemon):
    definition = {"hidden": [2], "activation": "tanh", "prior": {"dist": "normal", "scale": 0.5}}
    stored = daemon.post("/v1/models", definition | {"name": "small"})
    request = quick_job(daemon, device=["cpu"], kind="fit", executor="local", warmup=30, draws=20)
    jobs = [run(daemon, request | {"model": each}) for each in (stored["id"], "small", definition)]
    assert [job["model"] for job in jobs] == [stored["id"], stored["id"], None]
    assert all(same_bits(draws_of(daemon, jobs[0]), draws_of(daemon, job)) for job in jobs[1:])


def test_weights_and_an_offset_reach_the_likelihood(daemon):
    x = np.tile(np.linspace(-1, 1, 50), 2)
    shift, noise = np.random.default_rng(0).normal(size=(2, 100))
    wanted = np.arange(100) < 50
    y = np.where(wanted, 2 * x, -5 * x) + 3 * shift + 0.1 * noise
    dataset = daemon.upload({"x": x, "y": y, "w": 1.0 * wanted, "shift": 3 * shift})["id"]
    model = {"hidden": [], "standardize": False, "prior": {"dist": "normal", "scale": 10}}
    job = run(daemon, quick_job(daemon, dataset=dataset, model=model, weights="w", offset="shift"))
    assert daemon.get(f"/v1/fits/{job['fit']}")["features"] == ["x"]
    slope = draws_of(daemon, job)["posterior/layer0.weight"]
    assert slope.std() < 0.05 and abs(slope.mean() - 2) < 4 * slope.std()


def test_what_is_dropped_from_the_table_is_reported(daemon):
    table = curve(60) | {"constant": [1] * 60}
    table["y"] = ["", *table["y"][1:]]
    accepted = submit(daemon, quick_job(daemon, dataset=daemon.upload(table)["id"]))
    assert len(accepted["warnings"]) >= 2
    job = finish(daemon, accepted)
    assert job["warnings"] == accepted["warnings"]
    assert daemon.get(f"/v1/fits/{job['fit']}")["warnings"] == job["warnings"]


# ---- Validation ----


@pytest.mark.parametrize(("validate", "rows"), [({"holdout": 0.25}, 15), ({"folds": 3}, 60)])
def test_validation_leaves_the_draws_alone(daemon, validate, rows):
    request = quick_job(daemon)
    plain, validated = run(daemon, request), run(daemon, request | {"validate": validate})
    assert same_bits(draws_of(daemon, plain), draws_of(daemon, validated))
    assert daemon.get(f"/v1/fits/{plain['fit']}")["validation"] is None
    assert daemon.get(f"/v1/fits/{validated['fit']}")["validation"]["rows"] == rows
    evaluations = [job["stats"]["gradient_evaluations"] for job in (plain, validated)]
    assert evaluations[1] > 1.5 * evaluations[0]


def test_auto_validates_unless_told_not_to_or_short_of_rows(daemon):
    def validation(**fields):
        job = run(daemon, quick_job(daemon, method=None, **fields))
        return daemon.get(f"/v1/fits/{job['fit']}")["validation"], job["warnings"]

    assert validation()[0]["rows"] > 0
    assert validation(validate=False)[0] is None
    few = daemon.upload(curve(4))["id"]
    skipped, warnings = validation(dataset=few)
    assert skipped is None and any("valid" in note["message"].lower() for note in warnings)
    request = quick_job(daemon, dataset=few, validate={"folds": 5})
    assert daemon.refused(422, "POST", "/v1/jobs", json=request)["field"].startswith("validate")


def test_a_column_that_splits_the_rows_stays_a_feature(daemon):
    dataset = daemon.upload(curve(60) | {"shop": np.arange(60) % 10})["id"]
    job = run(daemon, quick_job(daemon, dataset=dataset, validate={"group_by": "shop"}))
    fit = daemon.get(f"/v1/fits/{job['fit']}")
    assert fit["features"] == ["x1", "x2", "shop"] and fit["validation"]["grouped"]


# ---- from_fit and max_seconds ----


def test_from_fit_starts_each_chain_where_it_ended(daemon):
    model = {"hidden": [6], "activation": "tanh"}
    first = run(daemon, quick_job(daemon, model=model, method="mclmc", chains=3, warmup=1000))
    step = {"warmup": 0, "draws": 1, "options": {"thin": 1}}
    second = run(daemon, {"from_fit": first["fit"], "seed": 2} | step)
    assert (second["dataset"], second["method"]) == (first["dataset"], "mclmc")
    assert second["fit"] != first["fit"]
    ended, began = (draws_of(daemon, job)["posterior/layer0.weight"] for job in (first, second))
    distances = np.abs(began[:, None, 0] - ended[None, :, -1]).sum(axis=(2, 3))
    assert distances.argmin(axis=1).tolist() == [0, 1, 2]


def test_from_fit_keeps_its_encoding_on_a_new_dataset(daemon):
    request = quick_job(daemon)
    first = run(daemon, request)
    table = curve(200, seed=5)
    later = daemon.upload({"y": table["y"] + 1, "x2": table["x2"], "x1": table["x1"]})["id"]
    second = run(daemon, request | {"from_fit": first["fit"], "dataset": later})
    old, new = (daemon.get(f"/v1/fits/{job['fit']}") for job in (first, second))
    assert all(old[key] == new[key] for key in ("model", "features"))
    assert all(old["encoding"][key] == new["encoding"][key] for key in ("inputs", "targets"))
    rows = {"rows": [{"x1": 0, "x2": 0}]}
    before, after = (daemon.post(f"/v1/fits/{fit['id']}/predict", rows) for fit in (old, new))
    assert after["targets"]["y"]["mean"][0] - before["targets"]["y"]["mean"][0] > 0.7


def test_from_fit_refuses_what_its_chains_do_not_suit(daemon):
    request = quick_job(daemon)
    start = {"from_fit": run(daemon, request)["fit"]}
    for change in ({"target": "x1"}, {"features": ["x1"]}, {"model": {"hidden": [3]}}):
        assert daemon.refused(422, "POST", "/v1/jobs", json=start | change)["field"] in change
    daemon.delete(f"/v1/datasets/{request['dataset']}")
    assert daemon.refused(422, "POST", "/v1/jobs", json=start)["field"] == "dataset"


def test_from_fit_says_that_its_validation_is_no_honest_test(daemon):
    request = quick_job(daemon, method="auto")
    request["from_fit"] = run(daemon, request)["fit"]
    assert "not_validated" in codes(run(daemon, request)["warnings"])
    assert "optimistic_validation" in codes(run(daemon, request | {"validate": True})["warnings"])


@pytest.mark.parametrize(
    "fields",
    [
        {"method": "auto", "model": {}, "options": {"thin": 10_000}, "draws": 100},
        {"method": "nuts", "warmup": 10**8, "options": {}},
        {"method": "svi", "chains": 1, "warmup": None, "draws": 100, "options": {"steps": 10**9}},
    ],
)
def test_max_seconds_ends_an_endless_job_with_a_whole_fit(daemon, fields):
    job = run(daemon, endless_job(daemon, max_seconds=0.3, validate=True, **fields))
    fit = daemon.get(f"/v1/fits/{job['fit']}")
    assert not fit["partial"] and fit["draws"] > 0 and fit["validation"]
    assert "shortened" in codes(job["warnings"])
    overran = job["stats"]["compute_seconds"] > 0.3  # as it may on a busy machine
    assert overran == ("over_budget" in codes(job["warnings"]))


def test_a_budget_that_cannot_be_kept_is_reported(daemon):
    job = run(daemon, quick_job(daemon, max_seconds=1e-6))
    assert "over_budget" in codes(job["warnings"])


def test_several_targets_are_fitted_together(daemon):
    table = curve(200)
    dataset = daemon.upload(table | {"z": 100 - 30 * table["x1"] + table["y"]})["id"]
    job = run(daemon, quick_job(daemon, dataset=dataset, target=["z", "y"]))
    fit = daemon.get(f"/v1/fits/{job['fit']}")
    assert (fit["targets"], fit["features"]) == (["z", "y"], ["x1", "x2"])
    predicted = daemon.post(f"/v1/fits/{fit['id']}/predict", {"rows": [{"x1": 0, "x2": 2}]})
    means = [predicted["targets"][name]["mean"][0] for name in "zy"]
    assert means == pytest.approx([101, 1], abs=0.3)


def test_transfers_grow_with_slices_and_not_with_gradients_or_weights(daemon):
    for hidden in ([2], [32, 32]):
        request = quick_job(daemon, model={"hidden": hidden}, method="mclmc", draws=20)
        stats = run(daemon, request | {"options": {"thin": 500}})["stats"]
        slices = stats["compute_seconds"] / 0.005  # they aim at 0.03
        assert stats["gradient_evaluations"] > 20_000 and stats["transfers"] < 300 + 2 * slices


# ---- Waiting, cancelling and resuming ----


def test_a_wait_ends_with_the_status_of_the_job(daemon):
    request = endless_job(daemon)
    job = daemon.post("/v1/jobs?wait=0.05", request, expect=202)
    assert daemon.get(f"/v1/jobs/{job['id']}?wait=0.05", expect=200)["fit"] is None
    assert daemon.refused(422, "GET", f"/v1/jobs/{job['id']}?wait=soon")["field"] == "wait"
    cancel(daemon, job)

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(requests.post, f"{daemon.url}/v1/jobs?wait=true", json=request)
        while (newest := daemon.get("/v1/jobs?limit=1")["items"][0])["id"] == job["id"]:
            assert not waiting.done()
        cancelled = cancel(daemon, newest)
        reply = waiting.result()
    assert reply.status_code == 409
    assert reply.json()["error"]["code"] == "job_cancelled" and reply.json()["job"] == cancelled


def test_cancel_keeps_a_partial_fit_that_displaces_no_name(daemon):
    whole = run(daemon, quick_job(daemon, name="kept"))
    job = submit(daemon, endless_job(daemon, name="kept", validate=True))
    running = watch(daemon, job, lambda now: now["stats"]["gradient_evaluations"] > 100_000)
    assert running["progress"]["phase"] == "sampling" and running["progress"]["eta_seconds"] > 0

    cancelled = daemon.post(f"/v1/jobs/{job['id']}/cancel", expect=200)
    assert cancelled["state"] == "cancelled" and "name_kept" in codes(cancelled["warnings"])
    fit = daemon.get(f"/v1/fits/{cancelled['fit']}")
    assert fit["partial"] and fit["chains"] == 2 and 0 < fit["draws"] < 1_000_000
    assert daemon.get("/v1/fits/kept")["id"] == whole["fit"]
    daemon.post(f"/v1/fits/{fit['id']}/predict", {"rows": [{"x1": 0, "x2": 0}]})
    assert daemon.post(f"/v1/jobs/{job['id']}/cancel", expect=200) == cancelled


def test_cancel_before_any_draw_leaves_no_fit(daemon):
    job = submit(daemon, endless_job(daemon, warmup=1_000_000_000))
    watch(daemon, job, is_computing)
    assert cancel(daemon, job)["fit"] is None


def test_only_a_job_in_the_right_state_is_cancelled_resumed_or_deleted(daemon):
    model = daemon.post("/v1/models", {"hidden": []})["id"]
    done = run(daemon, quick_job(daemon, model=model))
    daemon.refused(409, "POST", f"/v1/jobs/{done['id']}/cancel")
    daemon.refused(409, "POST", f"/v1/jobs/{done['id']}/resume")

    job = submit(daemon, endless_job(daemon, model=model, from_fit=done["fit"]))
    daemon.refused(409, "POST", f"/v1/jobs/{job['id']}/resume")
    used = [f"datasets/{job['dataset']}", f"models/{model}", f"fits/{done['fit']}"]
    for path in (f"jobs/{job['id']}", *used):
        daemon.refused(409, "DELETE", f"/v1/{path}")
    watch(daemon, job, has_draws)
    cancel(daemon, job)

    daemon.post(f"/v1/jobs/{job['id']}/resume", expect=202)
    daemon.refused(409, "DELETE", f"/v1/{used[0]}")
    cancel(daemon, job)
    daemon.delete(f"/v1/{used[0]}")
    assert "dataset" in daemon.refused(409, "POST", f"/v1/jobs/{job['id']}/resume")["message"]
    daemon.delete(f"/v1/jobs/{job['id']}")
    assert not (daemon.data_dir / "jobs" / job["id"]).exists()


def test_an_unreliable_fit_displaces_no_name(daemon):
    sound = run(daemon, quick_job(daemon, name="trusted"))
    hasty = {"model": {"hidden": [20]}, "chains": 4, "warmup": 0, "draws": 10}
    job = run(daemon, quick_job(daemon, name="trusted", **hasty))
    assert daemon.get(f"/v1/fits/{job['fit']}")["diagnostics"]["verdict"] == "unreliable"
    assert "name_kept" in codes(job["warnings"])
    assert daemon.get("/v1/fits/trusted")["id"] == sound["fit"]


def test_a_name_goes_to_the_job_submitted_later(daemon):
    request = quick_job(daemon, name="latest")
    earlier = submit(daemon, endless_job(daemon, name="latest", max_seconds=0.5))
    later = run(daemon, request)
    finish(daemon, earlier)
    assert daemon.get("/v1/fits/latest")["id"] == later["fit"]
    refit = run(daemon, request)
    assert daemon.get("/v1/fits/latest")["id"] == refit["fit"]


def test_an_idempotency_key_makes_one_job(daemon):
    request, key = quick_job(daemon, seed=None), {"Idempotency-Key": "once"}

    def post(_):
        return requests.post(f"{daemon.url}/v1/jobs?wait=true", json=request, headers=key).json()

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(post, range(4))
    assert first["state"] == "succeeded" and others == [first] * 3
    assert daemon.post("/v1/jobs", request, headers=key, expect=202) == first
    assert not daemon.request("POST", "/v1/jobs", json=request | {"draws": 9}, headers=key).ok


def test_events_follow_a_job_to_its_end(daemon):
    def events_of(reply):
        assert reply.headers["Content-Type"].startswith("text/event-stream")
        lines = reply.iter_lines(chunk_size=None)
        return (json.loads(line[5:]) for line in lines if line.startswith(b"data:"))

    job = submit(daemon, endless_job(daemon))
    events = events_of(daemon.request("GET", f"/v1/jobs/{job['id']}/events", stream=True))
    seen = [next(events) for _ in range(3)]
    cancelled = cancel(daemon, job)
    seen += events
    assert seen[-1] == cancelled and seen[2]["state"] == "running"
    counts = [event["stats"]["gradient_evaluations"] for event in seen]
    assert counts == sorted(counts) and counts[0] < counts[2]
    assert list(events_of(daemon.request("GET", f"/v1/jobs/{job['id']}/events"))) == [cancelled]
    daemon.refused(404, "GET", "/v1/jobs/absent/events")
