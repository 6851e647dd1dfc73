"""What to try next."""

import io

import numpy as np
import pandas as pd
import pytest
from daemon import run_bnnd
from deciding import LINEAR, NETWORK, ask, fit, plots
from fitting import codes


@pytest.fixture(scope="module")
def line(daemon):
    return fit(daemon, plots(60), LINEAR, draws=50)


def suggest(daemon, path, **body):
    return daemon.post(f"{path}/suggest", {"goal": "maximize", "seed": 1} | body)


def test_a_linear_models_best_row_is_a_corner_of_the_bounds(daemon, line):
    bounds = {"rain": [0, 120], "sun": [-2, 2]}
    reply = suggest(daemon, line, bounds=bounds)
    assert reply["columns"] == {"rain": [120], "sun": [2], "soil": ["sand"]}
    assert reply["targets"] == ask(daemon, line, "predict", reply["columns"])["targets"]

    least = suggest(daemon, line, goal="minimize", bounds=bounds | {"soil": ["sand", "loam"]})
    assert least["columns"] == {"rain": [0], "sun": [-2], "soil": ["loam"]}


def test_it_finds_an_inner_peak(daemon):
    x = np.array([0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.8, 0.9, 1])
    path = fit(daemon, {"x": x, "y": -((x - 0.65) ** 2)}, {"validate": False})
    assert suggest(daemon, path)["columns"]["x"] == pytest.approx([0.65], abs=0.05)


@pytest.mark.parametrize("goal", ["maximize", "learn"])
def test_a_batch_is_distinct_within_its_bounds_and_repeats_with_its_seed(daemon, line, goal):
    bounds = {"rain": {"low": 10, "high": 32, "step": 5}, "sun": [0, 0.5], "soil": "clay"}
    reply = suggest(daemon, line, goal=goal, count=6, bounds=bounds)
    rows = pd.DataFrame(reply["columns"])
    assert len(rows.round(2).drop_duplicates()) == 6
    assert set(rows.rain) <= {10, 15, 20, 25, 30} and set(rows.soil) == {"clay"}
    assert rows.sun.between(0, 0.5).all()
    assert suggest(daemon, line, goal=goal, count=6, bounds=bounds) == reply


def test_by_default_a_feature_keeps_to_its_fitted_values(daemon):
    days = pd.date_range("2024-01-01", periods=12).strftime("%Y-%m-%d")
    table = {"crew": [1, 2, 4] * 4, "day": days, "y": np.sin(np.arange(12))}
    rows = suggest(daemon, fit(daemon, table, LINEAR, draws=20), count=8)["columns"]
    assert set(rows["crew"]) <= {1, 2, 3, 4} and set(rows["day"]) <= set(days)
    assert not set(zip(rows["crew"], rows["day"], strict=True)) & set(
        zip(table["crew"], days, strict=True)
    )


def test_learning_goes_where_the_rows_are_not_and_spreads_a_batch(daemon):
    random = np.random.default_rng(0)
    x = random.uniform(-0.3, 0.3, 40)
    path = fit(daemon, {"x": x, "y": np.sin(4 * x) + random.normal(0, 0.05, 40)}, NETWORK)
    chosen = suggest(daemon, path, goal="learn", count=2, bounds={"x": [-1, 1]})["columns"]["x"]
    assert min(chosen) < -0.5 and max(chosen) > 0.5


@pytest.mark.parametrize("rows", [30, 2500])
def test_among_candidates(daemon, line, rows):
    candidates = plots(rows, seed=2) | {"y": np.zeros(rows)}
    for name, value in {"rain": 150, "sun": 1.5, "soil": "sand"}.items():
        candidates[name][[7, 8]] = value
    reply = suggest(daemon, line, count=3, candidates=daemon.upload(candidates)["id"])
    assert reply["index"][0] == 7 and 8 not in reply["index"]
    assert reply["columns"]["rain"] == list(candidates["rain"][reply["index"]])


def test_a_class_is_named_where_there_are_several(daemon):
    table = plots(100)
    grades = np.array(["low", "mid", "top"])[np.digitize(table["y"], [11, 13])]
    path = fit(daemon, table | {"y": grades}, LINEAR, draws=20)
    assert (
        daemon.refused(422, "POST", f"{path}/suggest", json={"goal": "maximize"})["field"]
        == "class"
    )
    assert suggest(daemon, path, **{"class": "low"})["targets"]["y"]["label"] == ["low"]
    assert suggest(daemon, path, goal="learn", count=2)["rows"] == 2


@pytest.mark.parametrize(
    ("body", "field", "words"),
    [
        ({"goal": None}, "goal", "goal"),
        ({"bounds": {"rian": [0, 1]}}, "bounds.rian", '"rain"'),
        ({"bounds": {"rain": [2, 1]}}, "bounds.rain", "backwards"),
        ({"bounds": {"rain": ["a", "b"]}}, "bounds.rain", "[0, 1]"),
        ({"bounds": {"rain": []}}, "bounds.rain", "[0, 1]"),
        ({"bounds": {"rain": {"low": 1}}}, "bounds.rain", "step"),
        ({"bounds": {"soil": ["caly"]}}, "bounds.soil", '"clay"'),
        ({"bounds": {"rain": 1, "sun": [0, 1, 2]}, "count": 10}, "count", "Only 9"),
    ],
)
def test_a_mistake_is_named(daemon, line, body, field, words):
    error = daemon.refused(422, "POST", f"{line}/suggest", json={"goal": "learn"} | body)
    assert error["field"] == field and words in error["message"]


def test_an_exported_fit_suggests_without_its_rows(daemon, line, tmp_path):
    (tmp_path / "fit").write_bytes(daemon.request("GET", f"{line}/export").content)
    done = run_bnnd("suggest", tmp_path / "fit", "--goal=minimize", '--bounds={"rain": [20, 30]}')
    (row,) = pd.read_csv(io.StringIO(done.stdout)).itertuples()
    assert (row.soil, 20 <= row.rain <= 30, row.y_lower < row.y_mean) == ("clay", True, True)
    assert "seed: " in done.stderr and "background" in done.stderr

    path = fit(daemon, plots(20), LINEAR, draws=10)
    daemon.delete("/v1/datasets/" + daemon.get(path)["dataset"])
    assert codes(suggest(daemon, path)["warnings"]) == ["tried_rows_unknown"]
