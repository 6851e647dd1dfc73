"""Explanations, effects and gradients, each held to what plain predictions give."""

import io
import itertools
import math

import numpy as np
import pandas as pd
import pytest
from daemon import csv_of, run_bnnd
from deciding import LINEAR, NETWORK, SHORT_DEFAULT, ask, first_rows, fit, means_by_draw, plots
from fitting import codes

FEATURES = ["rain", "sun", "soil"]
TRAINING = plots(120)
NEW = {"rain": [5.0, 60.0, 400.0], "sun": [0.9, -0.4, 0.1], "soil": ["sand", "clay", "peat"]}


@pytest.fixture(scope="module")
def network(daemon):
    return fit(daemon, TRAINING, NETWORK)


@pytest.fixture(scope="module")
def line(daemon):
    return fit(daemon, TRAINING, LINEAR)


@pytest.fixture(scope="module")
def default(daemon):
    return fit(daemon, TRAINING, SHORT_DEFAULT)


@pytest.fixture(scope="module")
def graded(daemon):
    grades = np.array(["low", "mid", "top"])[np.digitize(TRAINING["y"], [11, 13])]
    return fit(daemon, TRAINING | {"y": grades}, LINEAR)


def enumerated(daemon, path, row, background, features=FEATURES):
    """Shapley values from their definition, as [feature][draw]."""
    count, size = len(features), len(background[features[0]])
    coalitions = list(itertools.product([0, 1], repeat=count))
    table = {
        name: np.concatenate([[row[name]] * size if c[i] else background[name] for c in coalitions])
        for i, name in enumerate(features)
    }
    means = means_by_draw(daemon, path, table).reshape(-1, len(coalitions), size).mean(2)
    values = np.zeros((count, len(means)))
    for coalition, mean in zip(coalitions, means.T, strict=True):
        for i, joined in enumerate(coalition):
            others = sum(coalition) - joined
            values[i] += (1 if joined else -1) * mean / count / math.comb(count - 1, others)
    return values


def row_of(table, index):
    return {name: values[index] for name, values in table.items()}


@pytest.mark.parametrize("name", ["line", "network", "default"])
def test_contributions_are_the_shapley_values(daemon, request, name):
    """The last row lies far outside the fitted ones, and has a level that they lack."""
    path = request.getfixturevalue(name)
    background = first_rows(TRAINING, 12)
    reply = ask(daemon, path, "explain", NEW, background=daemon.upload(background)["id"])
    y = reply["targets"]["y"]
    assert reply["exact"] and list(y["contributions"]) == FEATURES

    for index in range(3):
        expected = enumerated(daemon, path, row_of(NEW, index), background)
        found = [[y[key][name][index] for name in FEATURES] for key in list(y)[-2:]]
        assert found[0] == pytest.approx(expected.mean(1), abs=2e-5)
        assert found[1] == pytest.approx(expected.std(1, ddof=1), abs=2e-5)


def test_a_linear_models_contributions_are_its_terms_about_the_whole_tables_mean(daemon):
    random = np.random.default_rng(0)
    x = random.exponential(size=(25, 400))
    table = {f"x{i}": column for i, column in enumerate(x)} | {"y": np.arange(25) @ x}
    table["y"] += random.normal(size=400)
    path = fit(daemon, table, LINEAR, draws=20)

    rows = first_rows(table, 2)
    y = ask(daemon, path, "explain", rows)["targets"]["y"]
    slopes = ask(daemon, path, "predict", rows, gradient=True)["targets"]["y"]["gradient"]
    assert y["baseline"] == pytest.approx(means_by_draw(daemon, path, table).mean(), abs=1e-3)
    for i, name in enumerate(slopes):
        assert slopes[name] == pytest.approx([i, i], abs=0.25)
        expected = np.array(slopes[name]) * (x[i, :2] - x[i].mean())
        assert y["contributions"][name] == pytest.approx(expected, rel=1e-3, abs=2e-3)


def test_sampled_contributions_add_up_and_are_near_the_exact_ones(daemon):
    """Nine features and this background are too many to enumerate in the daemon."""
    random = np.random.default_rng(0)
    names = [f"x{i}" for i in range(9)]
    x = random.normal(size=(9, 150))
    table = dict(zip(names, x, strict=True))
    table["y"] = 2 * x[0] + x[1] * x[2] + np.sin(x[3]) + random.normal(0, 0.2, 150)
    path = fit(daemon, table, SHORT_DEFAULT)

    rows = first_rows(table, 3) | {"x0": [0.5, -1, 9]}
    reply = ask(daemon, path, "explain", rows)
    y = reply["targets"]["y"]
    predicted = ask(daemon, path, "predict", rows)["targets"]["y"]["mean"]
    assert not reply["exact"]
    assert y["baseline"] + np.sum(list(y["contributions"].values()), 0) == pytest.approx(
        predicted, abs=1e-5
    )
    alone = ask(daemon, path, "explain", first_rows(rows, 1))["targets"]["y"]
    assert alone["contributions"]["x1"] == y["contributions"]["x1"][:1]

    # Shapley values are linear in the background, and a tenth of it can be enumerated.
    parts = [daemon.upload({k: v[i::10] for k, v in table.items()})["id"] for i in range(10)]
    exact = [ask(daemon, path, "explain", first_rows(rows, 1), background=part) for part in parts]
    assert all(part["exact"] for part in exact)
    for name in names:
        own = [part["targets"]["y"] for part in exact]
        expected = np.mean([part["contributions"][name][0] for part in own])
        assert y["contributions"][name][0] == pytest.approx(expected, abs=0.02 * table["y"].std())
        most = max(part["contributions_sd"][name][0] for part in own)
        assert y["contributions_sd"][name][0] < 1.3 * most


def test_classes_add_up_to_their_probabilities(daemon, graded):
    y = ask(daemon, graded, "explain", NEW)["targets"]["y"]
    probability = np.array(ask(daemon, graded, "predict", NEW)["targets"]["y"]["probability"])
    assert y["classes"] == ["low", "mid", "top"]
    total = y["baseline"] + np.sum(list(y["contributions"].values()), 0)
    assert total == pytest.approx(probability, abs=1e-6)

    top = ask(daemon, graded, "explain", NEW, **{"class": "top"})["targets"]["y"]
    assert (top["class"], top["baseline"]) == ("top", pytest.approx(y["baseline"][2]))
    error = daemon.refused(422, "POST", f"{graded}/explain?class=best", data=csv_of(NEW))
    assert error["field"] == "class"


def test_a_date_is_one_feature_and_an_offset_has_its_share(daemon):
    random = np.random.default_rng(0)
    days = pd.date_range("2023-01-01", periods=60)
    table = {"day": days.strftime("%Y-%m-%d"), "size": random.uniform(-1, 1, 60)}
    table["y"] = random.poisson(np.exp(1 + table["size"] + (days.day_of_week > 4)))
    path = fit(daemon, table, LINEAR, model={"hidden": [], "likelihood": "poisson"}, offset="size")

    y = ask(daemon, path, "explain", first_rows(table, 4))["targets"]["y"]
    assert list(y["contributions"]) == ["day", "size"]
    assert y["mean"] == pytest.approx(means_by_draw(daemon, path, table).mean(0)[:4], rel=1e-5)
    values = daemon.get(f"{path}/effect?feature=day")["values"]
    assert (values[0], values[-1]) == ("2023-01-01", "2023-03-01")


@pytest.mark.parametrize("feature", ["sun", "soil"])
def test_an_effect_is_the_mean_prediction_with_the_feature_set(daemon, network, feature):
    reply = daemon.get(f"{network}/effect", params={"feature": feature, "level": 0.8})
    values, y = reply["values"], reply["targets"]["y"]
    assert (values[0], values[-1]) == (min(TRAINING[feature]), max(TRAINING[feature]))
    assert values == sorted(set(values))

    for at in (0, len(values) // 2):
        averages = means_by_draw(daemon, network, TRAINING | {feature: [values[at]] * 120}).mean(1)
        assert y["mean"][at] == pytest.approx(averages.mean(), abs=1e-5)
        assert y["lower"][at] == pytest.approx(np.quantile(averages, 0.1, method="lower"), abs=1e-5)
        assert y["upper"][at] == pytest.approx(
            np.quantile(averages, 0.9, method="higher"), abs=1e-5
        )


def test_a_background_counts_by_its_weights(daemon):
    table = plots(40) | {"w": [3, 1] * 20}
    path = fit(daemon, table, NETWORK, weights="w", weights_are="counts")
    means = means_by_draw(daemon, path, table).mean(0)
    baseline = ask(daemon, path, "explain", NEW)["targets"]["y"]["baseline"]
    assert baseline == pytest.approx(np.average(means, weights=table["w"]), abs=1e-5)


def test_without_the_fitted_rows_it_asks_for_a_background(daemon):
    path = fit(daemon, TRAINING, LINEAR, draws=10)
    before = daemon.get(f"{path}/effect?feature=sun")["targets"]
    daemon.delete("/v1/datasets/" + daemon.get(path)["dataset"])
    for method, route in [("POST", "explain"), ("GET", "effect?feature=sun")]:
        error = daemon.refused(409, method, f"{path}/{route}", data=csv_of(NEW))
        assert (error["code"], error["field"]) == ("dataset_gone", "background")

    again = daemon.upload(TRAINING)["id"]
    assert daemon.get(f"{path}/effect?feature=sun&background={again}")["targets"] == before
    lacking = daemon.upload({"rain": [1, 2]})["id"]
    error = daemon.refused(422, "GET", f"{path}/effect?feature=sun&background={lacking}")
    assert (error["field"], error["column"]) == ("background", "sun")


def test_an_unknown_feature_is_named_with_the_nearest(daemon, line):
    assert '"sun"' in daemon.refused(422, "GET", f"{line}/effect?feature=sum")["message"]


def test_the_commands_give_what_the_routes_do(daemon, network, tmp_path):
    (tmp_path / "fit").write_bytes(daemon.request("GET", f"{network}/export").content)
    (tmp_path / "old.csv").write_bytes(csv_of(TRAINING))
    flags = ["--background=old.csv", "--device=cpu"]

    done = run_bnnd("explain", "fit", "-", *flags, input=csv_of(NEW).decode(), cwd=tmp_path)
    printed = pd.read_csv(io.StringIO(done.stdout))
    reply = ask(daemon, network, "explain", NEW)
    assert list(printed.y_contributions_sun) == pytest.approx(
        reply["targets"]["y"]["contributions"]["sun"], abs=1e-4
    )
    assert "peat" in done.stderr and codes(reply["warnings"])

    done = run_bnnd("effect", "fit", "--feature=soil", *flags, cwd=tmp_path)
    assert done.stdout.startswith("soil,y_mean,y_sd,y_lower,y_upper\nclay,")
    assert "--background" in run_bnnd("effect", "fit", "--feature=soil", cwd=tmp_path).stderr


# ---- Gradients ----


@pytest.mark.parametrize(
    ("name", "key"), [("network", "mean"), ("default", "mean"), ("graded", "probability")]
)
def test_gradients_match_finite_differences(daemon, request, name, key):
    path = request.getfixturevalue(name)
    slopes = ask(daemon, path, "predict", NEW, gradient=True)["targets"]["y"]["gradient"]
    assert list(slopes) == ["rain", "sun"]

    for feature, step in [("rain", 0.2), ("sun", 0.004)]:
        moved = [NEW | {feature: np.add(NEW[feature], side * step)} for side in (-1, 1)]
        down, up = (np.array(ask(daemon, path, "predict", t)["targets"]["y"][key]) for t in moved)
        expected = (up - down) / (2 * step)
        assert slopes[feature] == pytest.approx(expected, abs=0.02 * np.abs(expected).max())


def test_a_gradient_is_that_of_the_draws_own_network(daemon):
    """Under a log link, against the chain rule."""
    random = np.random.default_rng(0)
    dose = random.uniform(1000, 3000, 80)
    table = {"dose": dose, "y": random.poisson(np.exp(dose / 1000))}
    path = fit(daemon, table, LINEAR, model={"hidden": [], "likelihood": "poisson"}, draws=20)
    arrays = np.load(io.BytesIO(daemon.request("GET", f"{path}/draws").content))
    weight, bias = (arrays[f"posterior/layer0.{part}"].ravel() for part in ("weight", "bias"))
    (own,) = daemon.get(path)["encoding"]["inputs"]

    reply = ask(daemon, path, "predict", {"dose": [1500, "NA"], "y": [1, 1]}, gradient=True)
    rate = np.exp(weight * (1500 - own["center"]) / own["scale"] + bias)
    expected = pytest.approx((rate * weight).mean() / own["scale"], rel=1e-3)
    assert reply["targets"]["y"]["gradient"]["dose"] == [expected, None]
