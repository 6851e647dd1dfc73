"""Whether decisions from the default fit are sound, over many generated tables."""

import numpy as np
import pytest
from deciding import ask, fit
from scipy import stats

UNVALIDATED = {"validate": False}


def policies(random, rows, kind):
    age, region = random.uniform(-1, 1, rows), random.choice(["north", "south", "west"], rows)
    risk = np.exp(0.6 * age + 0.4 * (region == "south"))
    cost = {
        "symmetric": 10 * risk + random.normal(0, 3, rows),
        "skewed": risk * random.lognormal(5, 0.9, rows),
        "mostly zero": (random.random(rows) < 0.12 * risk) * random.gamma(1.5, 800, rows),
        "counts": random.poisson(0.3 * risk * random.gamma(2, 0.5, rows)),
    }[kind]
    return {"age": age, "region": region, "y": cost}


def covered(daemon, kind, seed, rows):
    """The share of 40 new portfolios, of four sizes, whose totals lie in their intervals."""
    random = np.random.default_rng(seed)
    path = fit(daemon, policies(random, rows, kind), UNVALIDATED, seed=seed)
    portfolio = np.repeat(np.arange(40), [20, 100, 300, 600] * 10)
    new = policies(random, len(portfolio), kind) | {"portfolio": portfolio}
    y = ask(daemon, path, "total", new, by="portfolio")["targets"]["y"]
    actual = np.bincount(portfolio, new["y"])
    daemon.delete(path)
    return np.mean((y["lower"] <= actual) & (actual <= y["upper"]))


@pytest.mark.long
def test_a_totals_interval_covers_nine_times_in_ten(daemon):
    kinds = ["symmetric", "skewed", "mostly zero", "counts"]
    shares = np.array([[covered(daemon, kind, seed, 500) for seed in range(15)] for kind in kinds])
    print(dict(zip(kinds, shares.mean(1).round(3), strict=True)), stats.sem(shares, 1).round(3))
    assert 0.85 <= shares.mean() <= 0.95
    assert (np.abs(shares.mean(1) - 0.9) < 0.05 + 2 * stats.sem(shares, 1)).all()


@pytest.mark.statistical
def test_a_large_total_is_as_sure_as_the_fitted_rows_make_it(daemon):
    """The noise has an sd of 3, so 1,000 rows give the mean of a row to 3 / sqrt(1000)."""
    random = np.random.default_rng(0)
    path = fit(daemon, policies(random, 1000, "symmetric"), UNVALIDATED)
    y = ask(daemon, path, "total", policies(random, 4000, "symmetric"))["targets"]["y"]
    assert y["sd"] == pytest.approx([3 * np.sqrt(4000 + 4000**2 / 1000)], rel=0.2)


def scored(daemon, function, rows, size, noise, seed):
    random = np.random.default_rng(seed)
    x = random.random((size, rows + 300))
    table = {f"x{i}": own for i, own in enumerate(x)}
    table["y"] = function(x) + noise * random.normal(size=rows + 300)
    path = fit(daemon, {k: v[:rows] for k, v in table.items()}, UNVALIDATED, seed=seed)
    scores = ask(daemon, path, "evaluate", {k: v[rows:] for k, v in table.items()}, level=0.9)
    (interval,) = scores["targets"]["y"]["intervals"]
    return scores["targets"]["y"]["rmse"] / table["y"].std(), interval["coverage"]


@pytest.mark.statistical
def test_ten_exact_values_of_a_smooth_function_are_not_taken_for_noise(daemon):
    results = [scored(daemon, lambda x: np.sin(7 * x[0]), 10, 1, 0, seed) for seed in range(5)]
    errors, coverages = np.transpose(results)
    assert np.median(errors) < 0.25 and coverages.mean() > 0.85


@pytest.mark.statistical
@pytest.mark.parametrize(("size", "signal"), [(1, 1), (4, 1), (4, 0)])
def test_twenty_noisy_rows_get_honest_intervals(daemon, size, signal):
    def function(x):
        return signal * (np.sin(5 * x[0]) + x[-1])

    errors, coverages = np.transpose([scored(daemon, function, 20, size, 0.7, s) for s in range(8)])
    assert abs(coverages.mean() - 0.9) < 0.03 + 2 * stats.sem(coverages)
    assert errors.mean() < 1.2


@pytest.mark.statistical
def test_suggest_homes_in_on_the_least_of_exact_values(daemon):
    """Half of the rows lie near the optimum, where the draws themselves miss them by more than
    they differ. After an odd number of rows, the next exploits, and must come far closer."""

    def regret(x):
        return 1 - np.exp(-np.dot([20, 10, 5, 15], (x - 0.4) ** 2))

    gains = []
    for seed in range(5):
        random = np.random.default_rng(seed)
        x = np.hstack([random.random((4, 24)), random.normal(0.4, 0.02, (4, 25))])
        table = dict(zip("abcd", x, strict=True)) | {"y": regret(x)}
        path = fit(daemon, table, UNVALIDATED, seed=seed)
        chosen = daemon.post(f"{path}/suggest", {"goal": "minimize", "seed": seed})["columns"]
        gains.append(regret(np.array(list(chosen.values())))[0] / table["y"].min())
    assert np.median(gains) < 0.5, gains


@pytest.mark.parametrize(
    ("function", "prior"),
    [
        (
            lambda x: np.exp(-4 * ((x - 0.5) ** 2).sum(0)),
            {"dist": "normal", "loc": 0, "scale": 0.61},
        ),
        (lambda x: np.sin(7 * x[5]), "auto"),
        (lambda x: x.sum(0), "auto"),
    ],
    ids=["curved", "idle inputs", "linear"],
)
def test_a_few_rows_learn_their_inputs_scales_only_for_a_simple_target(daemon, function, prior):
    x = np.random.default_rng(0).random((6, 40))
    table = {f"x{i}": own for i, own in enumerate(x)} | {"y": function(x)}
    model = daemon.get(fit(daemon, table, UNVALIDATED, warmup=50, draws=4, options={"thin": 1}))[
        "model"
    ]
    assert (model["activation"], model["priors"]["layer0.weight"]) == ("tanh", prior)
