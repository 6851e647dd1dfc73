"""The fit of a `by` sweep sends each row to its group's member, and is otherwise like any fit."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from daemon import Daemon, csv_of, run_bnnd
from fitting import codes, flip_a_byte, run
from shops import LINEAR, members_of, rows_of, shops, sweep_job

TABLE = shops({"a": 60, "b": 80, "c": 150})
CSV = {"Accept": "text/csv"}


@pytest.fixture(scope="module")
def job(daemon):
    return run(daemon, sweep_job(daemon, TABLE, **LINEAR, validate=True, name="shops"))


def predict(daemon, fit, table, **options):
    return daemon.post(f"/v1/fits/{fit}/predict", data=csv_of(table), params=options)


def as_csv(daemon, fit, table):
    return daemon.request("POST", f"/v1/fits/{fit}/predict", data=csv_of(table), headers=CSV).text


def with_strays():
    table = {name: column.copy() for name, column in TABLE.items()}
    table["shop"][[4, 9]] = ["z", ""]
    return table


def test_each_row_gets_its_members_answer(daemon, job):
    options = {"level": 0.8, "quantiles": "0.1,0.5", "conformal": "true"}
    whole = predict(daemon, "shops", TABLE, **options)
    assert (whole["fit"], whole["rows"], whole["warnings"]) == (job["fit"], 290, [])
    for item in members_of(daemon, job):
        own = predict(daemon, item["fit"], rows_of(TABLE, item["key"]), **options)
        rows = TABLE["shop"] == item["key"]
        for name, values in own["targets"]["y"].items():
            np.testing.assert_allclose(np.array(whole["targets"]["y"][name])[rows], values, 1e-6)
    assert np.abs(whole["targets"]["y"]["mean"] - TABLE["y"]).max() < 1


def test_an_unknown_group_gets_nulls_and_a_warning(daemon, job):
    reply = predict(daemon, "shops", with_strays(), samples=2, seed=1)
    answer = reply["targets"]["y"]
    assert [row for row, mean in enumerate(answer["mean"]) if mean is None] == [4, 9]
    assert answer["samples"][1][4] is None and reply["out_of_range"][4]
    assert codes(reply["warnings"]) == ["unknown_group"]
    assert "2 rows (first in line 6)" in reply["warnings"][0]["message"]
    assert reply == predict(daemon, "shops", with_strays(), samples=2, seed=1)
    frame = pd.read_csv(io.StringIO(as_csv(daemon, "shops", with_strays())))
    assert list(np.flatnonzero(frame["y_upper"].isna())) == [4, 9]

    for lacking in ("shop", "x"):
        body = csv_of({name: column for name, column in TABLE.items() if name != lacking})
        error = daemon.refused(422, "POST", "/v1/fits/shops/predict", data=body)
        assert (error["code"], error["column"]) == ("missing_column", lacking)


def test_its_description_pools_its_members(daemon, job):
    fit, items = daemon.get("/v1/fits/shops"), members_of(daemon, job)
    assert (fit["by"], fit["features"], fit["rows"], fit["seed"]) == ("shop", ["shop", "x"], 290, 1)
    assert [member["fit"] for member in fit["members"]] == [item["fit"] for item in items]
    held = [daemon.get(f"/v1/fits/{item['fit']}/validation")["targets"]["y"] for item in items]
    rows = pd.concat(map(pd.DataFrame, held))
    scores = fit["validation"]["scores"]["y"]
    assert scores["rows"] == fit["validation"]["rows"] == len(rows)
    assert scores["mean_log_density"] == pytest.approx(rows["log_density"].mean(), abs=1e-5)
    errors = rows["mean"] - rows["observed"]
    assert scores["rmse"] == pytest.approx(np.sqrt((errors**2).mean()), rel=1e-3)
    rhats = [daemon.get(f"/v1/fits/{item['fit']}")["diagnostics"]["max_rhat"] for item in items]
    assert fit["diagnostics"]["max_rhat"] == max(rhats)


def test_evaluate_scores_the_rows_that_have_a_member(daemon, job):
    reply = daemon.post("/v1/fits/shops/evaluate", data=csv_of(with_strays()))
    densities = predict(daemon, "shops", with_strays())["targets"]["y"]["log_density"]
    assert reply["targets"]["y"]["rows"] == 288
    expected = np.nanmean(np.array(densities, float))
    assert reply["targets"]["y"]["mean_log_density"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("route", ["summary", "trace", "validation", "draws"])
def test_what_needs_one_posterior_is_refused(daemon, job, route):
    error = daemon.refused(409, "GET", f"/v1/fits/shops/{route}")
    assert error["code"] == "fit_of_groups" and "members" in error["message"]


def test_a_predict_job_gives_what_predict_does(daemon, job):
    table = {name: np.tile(column, 30) for name, column in with_strays().items()}
    scored = run(daemon, {"kind": "predict", "fit": "shops", "dataset": daemon.upload(table)["id"]})
    assert "in 60 rows" in scored["warnings"][0]["message"]
    result = daemon.request("GET", f"/v1/jobs/{scored['id']}/result", headers=CSV)
    assert result.text == as_csv(daemon, "shops", table)


def test_it_speaks_the_inference_protocol(daemon, job):
    inputs = daemon.get("/v2/models/shops")["inputs"]
    assert [(each["name"], each["datatype"]) for each in inputs] == [
        ("shop", "BYTES"),
        ("x", "FP64"),
    ]
    data = (["c", "z", "a"], [0, 0, 0])
    tensors = [each | {"shape": [3], "data": own} for each, own in zip(inputs, data, strict=True)]
    reply = daemon.post("/v2/models/shops/infer", {"inputs": tensors})
    near = pytest.approx
    assert reply["outputs"][0]["data"] == [near(20, abs=0.2), None, near(0, abs=0.2)]


def test_members_with_other_classes_and_features_answer_side_by_side(daemon):
    table = shops({7: 40, 12: 40})
    first = table["shop"] == 7
    table["y"] = np.where(table["x"] > 0, "mid", np.where(first, "low", "top"))
    table["wind"] = np.where(first, 1.0, table["x"] ** 2)
    job = run(daemon, sweep_job(daemon, table, **LINEAR))
    assert daemon.get(f"/v1/fits/{job['fit']}")["features"] == ["shop", "x", "wind"]
    whole = predict(daemon, job["fit"], table, samples=1)["targets"]["y"]
    assert whole["classes"] == ["low", "mid", "top"]
    own = predict(daemon, members_of(daemon, job)[1]["fit"], rows_of(table, 12))["targets"]["y"]
    assert np.array(whole["probability"])[~first].tolist() == [[0, *p] for p in own["probability"]]
    assert np.array(whole["label"])[~first].tolist() == own["label"]
    assert set(np.array(whole["samples"][0])[~first]) == {"mid", "top"}
    scores = daemon.post(f"/v1/fits/{job['fit']}/evaluate", data=csv_of(table))["targets"]["y"]
    assert scores["accuracy"] == pytest.approx(np.mean(whole["label"] == table["y"]))


def test_a_class_that_only_another_member_knows_counts_as_a_miss(daemon):
    table = shops({"a": 40, "b": 40})
    table["y"] = np.where(table["x"] > 0, "mid", np.where(table["shop"] == "a", "low", "top"))
    fit = run(daemon, sweep_job(daemon, table, **LINEAR))["fit"]
    asked = {"shop": ["a", "b", "b"], "x": [-2, -2, -2], "y": ["top", "top", "other"]}
    scores = daemon.post(f"/v1/fits/{fit}/evaluate", {"columns": asked})["targets"]["y"]
    assert (scores["rows"], scores["accuracy"], scores["mean_log_density"]) == (2, 0.5, None)


def test_labels_too_long_for_a_number_are_refused_or_kept_exactly(daemon):
    ids = [str(1234567890123456789 + step) for step in range(3)]
    table = shops(dict.fromkeys(ids[:2], 20)) | {"t": np.arange(40)}
    plain = sweep_job(daemon, table, **LINEAR)
    alone = plain | {"kind": "fit", "by": None}
    ode = {"model": {"dynamics": {}}, "time": "t", "series": "shop"}
    for request in (plain, alone | ode, alone | {"validate": {"group_by": "shop"}}):
        error = daemon.refused(422, "POST", "/v1/jobs", json=request)
        assert error["code"] == "label_too_long" and "categorical=shop" in error["message"]

    job = run(daemon, plain | {"dataset": daemon.upload(table, categorical="shop")["id"]})
    means = predict(daemon, job["fit"], {"shop": ids, "x": [0] * 3, "t": [20] * 3})
    near = pytest.approx
    assert means["targets"]["y"]["mean"] == [near(0, abs=0.2), near(10, abs=0.2), None]


def test_dates_are_keys_however_they_are_spelled(daemon):
    job = run(daemon, sweep_job(daemon, shops({"13/01/2024": 20, "01/02/2024": 20}), **LINEAR))
    assert [item["key"] for item in members_of(daemon, job)] == ["2024-01-13", "2024-02-01"]
    days = ["2024-01-13T00:00:00", "01/02/2024", "1 Feb 2024", "2024-01-02"]
    means = predict(daemon, job["fit"], {"shop": days, "x": [0] * 4})["targets"]["y"]["mean"]
    assert [mean and round(mean) for mean in means] == [0, 10, 10, None]


def test_an_export_stands_alone_and_its_damage_is_found(daemon, job, start_daemon, tmp_path):
    expected, file = as_csv(daemon, "shops", with_strays()), tmp_path / "shops.bnnd"
    file.write_bytes(daemon.request("GET", "/v1/fits/shops/export").content)
    other = start_daemon()
    imported = other.post("/v1/fits/import", data=file.read_bytes())
    assert as_csv(other, imported["id"], with_strays()) == expected
    (tmp_path / "new.csv").write_bytes(csv_of(with_strays()))
    done = run_bnnd("predict", file, tmp_path / "new.csv", "--device", "cpu")
    assert done.stdout == expected and "no member" in done.stderr

    sound = file.read_bytes()
    for offset in (13, 18, 40, 4000, 4097, 4200, -1):
        flip_a_byte(file, offset)
        error = other.refused(400, "POST", "/v1/fits/import", data=file.read_bytes())
        assert error["code"] == "damaged_fit"
        file.write_bytes(sound)
    for cut in (sound[:30], sound[:5000], sound + b"\0"):
        assert other.refused(400, "POST", "/v1/fits/import", data=cut)["code"] == "damaged_fit"


def test_it_outlives_its_members_and_its_job_and_a_backup_has_it(start_daemon, tmp_path):
    daemon = start_daemon()
    job = run(daemon, sweep_job(daemon, TABLE, **LINEAR))
    items, expected = members_of(daemon, job), as_csv(daemon, job["fit"], TABLE)
    assert run_bnnd("backup", tmp_path / "data", "--data-dir", daemon.data_dir).returncode == 0
    for path in [f"fits/{item['fit']}" for item in items] + [f"jobs/{job['id']}"]:
        daemon.delete(f"/v1/{path}")
    daemon.restart()
    assert as_csv(daemon, job["fit"], TABLE) == expected
    daemon.delete(f"/v1/fits/{job['fit']}")
    assert not [*(daemon.data_dir / "fits").iterdir(), *(daemon.data_dir / "jobs").iterdir()]

    restored = Daemon(tmp_path)
    try:
        assert members_of(restored, job) == items
        assert as_csv(restored, job["fit"], TABLE) == expected
    finally:
        restored.stop()


def stored_bytes(folder):
    """Of the fits' files, each counted once however many links it has."""
    files = [path.stat() for path in (folder / "fits").rglob("*") if path.is_file()]
    return sum({each.st_ino: each.st_size for each in files}.values())


def test_its_draws_are_stored_once_and_counted_once(start_daemon, tmp_path):
    daemon = start_daemon("--quota", "10MB")

    def counted():
        return float(
            re.search(r"^bnnd_store_bytes (.*)", daemon.request("GET", "/metrics").text, re.M)[1]
        )

    request = sweep_job(
        daemon, TABLE, model={"hidden": [60, 60]}, method="prior", chains=1, draws=90
    )
    job = run(daemon, request)
    once = len(daemon.request("GET", f"/v1/fits/{job['fit']}/export").content)
    assert once > 4e6
    assert run_bnnd("backup", tmp_path / "copy", "--data-dir", daemon.data_dir).returncode == 0
    for figure in [counted(), stored_bytes(daemon.data_dir), stored_bytes(tmp_path / "copy")]:
        assert figure == pytest.approx(once, rel=0.05)

    for item in members_of(daemon, job):
        daemon.delete(f"/v1/fits/{item['fit']}")
    assert counted() == pytest.approx(once, rel=0.05)
    index = (daemon.data_dir / "fits" / job["fit"] / "fit.bnnd").read_bytes()
    assert "/export" in daemon.refused(400, "POST", "/v1/fits/import", data=index)["message"]
    daemon.delete(f"/v1/fits/{job['fit']}")
    assert counted() < 0.05 * once
