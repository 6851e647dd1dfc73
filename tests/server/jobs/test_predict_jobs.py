"""Jobs of kind predict. The route /predict, on the same table, has the right answers."""

import numpy as np
import pytest
from daemon import csv_of
from fitting import (
    cancel,
    codes,
    crash,
    curve,
    files_limited,
    flip_a_byte,
    logged_endings,
    quick_job,
    run,
    submit,
    watch,
)

ROWS = 20_000  # three pieces, of which the last is short
QUANTILES = [0.1, 0.2, 0.3, 0.4]
CSV = {"Accept": "text/csv"}


def table_of(rows, seed):
    table = curve(rows, seed)
    kind = np.where(table["x1"] > table["y"], "low", "high")
    return table | {"shop": np.array(["a", "b", "c"])[np.arange(rows) % 3], "kind": kind}


def fit_of(daemon, **fields):
    dataset = daemon.upload(table_of(100, 0))["id"]
    request = {"dataset": dataset, "features": ["x1", "x2", "shop"], "draws": 20}
    return run(daemon, quick_job(daemon, **(request | fields)))["fit"]


def predict_job(fit, dataset, **fields):
    return {"kind": "predict", "fit": fit, "dataset": dataset} | fields


def result(daemon, job, **options):
    return daemon.get(f"/v1/jobs/{job['id']}/result", params=options)


def result_csv(daemon, job, **options):
    reply = daemon.request("GET", f"/v1/jobs/{job['id']}/result", params=options, headers=CSV)
    assert reply.ok and reply.headers["Content-Type"].startswith("text/csv")
    return reply.text.splitlines()


@pytest.fixture(scope="module")
def fit(daemon):
    return fit_of(daemon, validate={"folds": 2})


@pytest.fixture(scope="module")
def table():
    """With faults in several pieces, and a column of text that no fit needs."""
    columns = {name: list(values) for name, values in table_of(ROWS, 1).items()}
    for row in (9000, 17000, ROWS - 1):
        columns["x2"][row] = ""
        columns["shop"][row - 500] = f"new{row}"
    return csv_of(columns | {"note": [f"row {row}" for row in range(ROWS)]})


@pytest.fixture(scope="module")
def dataset(daemon, table):
    return daemon.upload(table, name="new")["id"]


@pytest.fixture(scope="module")
def job(daemon, fit, dataset):
    return run(daemon, predict_job(fit, "new"))


def test_the_job_describes_itself(daemon, fit, dataset, job):
    assert (job["kind"], job["fit"], job["dataset"], job["rows"]) == ("predict", fit, dataset, ROWS)
    assert job["progress"] == {"phase": "done", "fraction": 1, "eta_seconds": 0}
    assert job["stats"]["launches"] > 0 and job["stats"]["compute_seconds"] > 0
    logged = logged_endings(daemon, job)
    assert [(line["kind"], line["state"]) for line in logged] == [("predict", "succeeded")]


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({}, {"level": 0.8, "conformal": True, "quantiles": [0.1, 0.5]}),
        ({"target": ["y", "x1"], "features": ["x2", "shop"]}, {}),
        ({"target": "kind"}, {"conformal": True, "level": 0.8}),
    ],
)
def test_the_result_is_what_predict_gives(daemon, table, dataset, fields, options):
    fit = fit_of(daemon, validate={"folds": 2}, **fields)
    job = run(daemon, predict_job(fit, dataset, options=options))
    route = {"path": f"/v1/fits/{fit}/predict", "data": table, "params": options}
    expected, whole = daemon.post(**route), result(daemon, job, limit=ROWS)
    assert whole == expected | {"offset": 0, "total_rows": ROWS, "next": None}
    assert job["warnings"] == expected["warnings"]
    assert {"missing_values", "unseen_level"} <= set(codes(job["warnings"]))
    assert result_csv(daemon, job) == daemon.request("POST", headers=CSV, **route).text.splitlines()


def test_pages_join_into_the_whole(daemon, job):
    whole, lines = result(daemon, job, limit=ROWS), result_csv(daemon, job)
    assert (result(daemon, job)["rows"], result(daemon, job)["next"]) == (1000, 1000)
    means, flags, offset = [], [], 0
    while offset is not None:
        page = result(daemon, job, offset=offset, limit=7001)
        assert (page["offset"], page["rows"]) == (offset, len(page["out_of_range"]))
        part = result_csv(daemon, job, offset=offset, limit=7001)
        assert part == [lines[0], *lines[1 + offset :][:7001]]
        means += page["targets"]["y"]["mean"]
        flags += page["out_of_range"]
        offset = page["next"]
    assert means == whole["targets"]["y"]["mean"] and flags == whole["out_of_range"]
    beyond = result(daemon, job, offset=ROWS + 5)
    assert (beyond["rows"], beyond["next"], beyond["targets"]["y"]["mean"]) == (0, None, [])
    assert result_csv(daemon, job, offset=ROWS) == lines[:1]
    assert daemon.refused(422, "GET", f"/v1/jobs/{job['id']}/result?limit=0")["field"] == "limit"


def test_samples_follow_the_seed_and_are_independent_between_equal_rows(daemon, fit):
    same = daemon.upload({"x1": [0.5] * ROWS, "x2": [0.5] * ROWS, "shop": ["a"] * ROWS})["id"]
    first = run(daemon, predict_job(fit, same, options={"samples": 1}))
    again = run(daemon, predict_job(fit, same, options={"samples": 1, "seed": first["seed"]}))
    page = result(daemon, first, limit=ROWS)
    assert page == result(daemon, again, limit=ROWS) and page["seed"] == first["seed"]
    assert len(set(page["targets"]["y"]["samples"][0])) > 0.9 * ROWS


@pytest.mark.long
def test_a_page_too_large_for_one_reply_is_refused(daemon, fit):
    few = daemon.upload(table_of(101, 2))["id"]
    job = run(daemon, predict_job(fit, few, options={"samples": 100_000}))
    error = daemon.refused(413, "GET", f"/v1/jobs/{job['id']}/result?limit=101")
    assert "limit" in error["message"]
    assert len(result(daemon, job, offset=100)["targets"]["y"]["samples"]) == 100_000
    daemon.delete(f"/v1/jobs/{job['id']}")


@pytest.mark.parametrize(
    ("change", "status", "field"),
    [
        ({"fit": None}, 422, "fit"),
        ({"dataset": None}, 422, "dataset"),
        ({"fit": "absent"}, 404, "fit"),
        ({"dataset": "absent"}, 404, "dataset"),
        ({"target": "y"}, 422, "target"),
        ({"kind": None}, 422, "fit"),
        ({"options": {"thin": 2}}, 422, "options.thin"),
        ({"options": {"level": 1}}, 422, "options.level"),
        ({"options": {"quantiles": [0.5] * 201}}, 422, "options.quantiles"),
        ({"options": {"device": "cuda:63"}}, 409, "device"),
    ],
)
def test_a_bad_job_is_refused(daemon, fit, dataset, change, status, field):
    request = predict_job(fit, dataset) | change
    assert daemon.refused(status, "POST", "/v1/jobs", json=request)["field"] == field


def test_a_table_that_the_fit_cannot_read_is_refused_at_once(daemon, fit):
    def refusal(columns):
        request = predict_job(fit, daemon.upload(columns)["id"])
        return daemon.refused(422, "POST", "/v1/jobs", json=request)

    assert refusal(curve(10))["column"] == "shop"
    late = table_of(ROWS, 3)
    late["x1"][-1] = 1e300
    assert [refusal(late)[key] for key in ("column", "row")] == ["x1", ROWS + 1]


def test_a_fit_job_has_no_result(daemon):
    job = run(daemon, quick_job(daemon))
    assert daemon.refused(409, "GET", f"/v1/jobs/{job['id']}/result")["code"] == "no_result"


def test_a_result_outlives_its_inputs_and_damage_is_found(daemon):
    fit, dataset = fit_of(daemon), daemon.upload(table_of(50, 4))["id"]
    job = run(daemon, predict_job(fit, dataset))
    before = result(daemon, job)
    daemon.delete(f"/v1/fits/{fit}")
    daemon.delete(f"/v1/datasets/{dataset}")
    daemon.restart()
    assert result(daemon, job) == before

    folder = daemon.data_dir / "jobs" / job["id"]
    for offset in (0, 30, 2500, -100):
        flip_a_byte(folder / "result", offset)
        error = daemon.refused(500, "GET", f"/v1/jobs/{job['id']}/result")
        assert error["code"] == "damaged_result"
        flip_a_byte(folder / "result", offset)
    daemon.delete(f"/v1/jobs/{job['id']}")
    assert not folder.exists()


def test_a_long_job_goes_on_after_a_crash_and_can_be_cancelled(daemon, dataset):
    fit = fit_of(daemon, method="prior", model={"hidden": [16]}, warmup=None, draws=10_000)
    job = submit(daemon, predict_job(fit, dataset, options={"quantiles": QUANTILES}))
    assert daemon.refused(409, "GET", f"/v1/jobs/{job['id']}/result")["code"] == "job_unfinished"
    daemon.refused(409, "DELETE", f"/v1/fits/{fit}")
    before = watch(daemon, job, lambda now: now["progress"]["eta_seconds"])
    crash(daemon)
    after = watch(daemon, job, lambda now: now["progress"]["phase"] == "predicting")
    assert after["progress"]["fraction"] >= before["progress"]["fraction"] > 0
    assert cancel(daemon, job)["fit"] == fit
    assert "resume" in daemon.refused(409, "GET", f"/v1/jobs/{job['id']}/result")["message"]


def test_a_job_that_is_continued_from_its_last_sound_piece_changes_no_bit(start_daemon, table):
    daemon = start_daemon()  # whose other files are still small
    request = predict_job(
        fit_of(daemon), daemon.upload(table)["id"], seed=1, options={"samples": 1}
    )
    undisturbed = run(daemon, request)
    size = (daemon.data_dir / "jobs" / undisturbed["id"] / "result").stat().st_size
    with files_limited(daemon, size - 1000):
        job = daemon.post("/v1/jobs?wait=true", request, expect=409)["job"]
    assert job["error"]["code"] == "no_disk"
    flip_a_byte(daemon.data_dir / "jobs" / job["id"] / "result", size // 2)

    resumed = daemon.post(f"/v1/jobs/{job['id']}/resume?wait=true", expect=200)
    assert resumed["warnings"] == undisturbed["warnings"]
    assert result_csv(daemon, resumed) == result_csv(daemon, undisturbed)
