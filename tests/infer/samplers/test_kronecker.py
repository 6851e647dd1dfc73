"""The Kronecker-factored metric, on posteriors that are known."""

import io

import numpy as np
import pytest
from backends import environment_for
from fitting import draws_of, finish, quick_job, run
from posteriors import (
    beyond,
    beyond_monte_carlo_error,
    compare_array,
    fit_and_compare,
    load_reference,
)

KRONECKER = {"metric": "kronecker"}
MODEL = {"hidden": [], "likelihood": "normal", "prior": "normal", "standardize": False}
MODEL |= {"noise": {"dist": "uniform", "low": 0.999, "high": 1.001}}


class Regression:
    """Three targets on inputs that are strongly correlated and far from centred."""

    def __init__(self, daemon, rows, inputs):
        random = np.random.default_rng(0)
        x = 1 + random.normal(size=(rows, 1)) + 0.3 * random.normal(size=(rows, inputs))
        y = x[:, :3] + random.normal(size=(rows, 3))
        table = {f"x{i}": column for i, column in enumerate(x.T)} | dict(
            zip("abc", y.T, strict=True)
        )
        self.daemon = daemon
        self.job = {"dataset": daemon.upload(table)["id"], "target": list("abc"), "model": MODEL}

        self.design = np.column_stack([x, np.ones(rows)])
        self.precision = self.design.T @ self.design + np.eye(inputs + 1)
        covariance = np.linalg.inv(self.precision)
        self.mean = (covariance @ self.design.T @ y).T
        self.sd = np.broadcast_to(np.sqrt(np.diag(covariance)), self.mean.shape)

    def sample(self, **fields):
        """[chain, draw, target, input], with the bias last."""
        draws = draws_of(self.daemon, run(self.daemon, self.job | {"seed": 1} | fields))
        weight, bias = draws["posterior/layer0.weight"], draws["posterior/layer0.bias"]
        return np.concatenate([weight, bias[..., None]], axis=-1)

    def compare(self, **fields):
        return compare_array("weight", self.sample(**fields), self.mean, self.sd)


def test_mclmc_keeps_its_stated_bias_and_mixes_faster(daemon):
    problem = Regression(daemon, rows=300, inputs=20)
    length = {"method": "mclmc", "warmup": 2000, "draws": 1000}
    whitened = problem.compare(options=KRONECKER | {"thin": 10}, **length)
    assert not beyond_monte_carlo_error(whitened, bias=0.05)

    steps = {
        metric: draws_of(
            daemon, run(daemon, problem.job | length | {"options": {"metric": metric, "thin": 1}})
        )["sample_stats/step_size"].mean()
        for metric in ("kronecker", "diagonal")
    }
    assert steps["kronecker"] > steps["diagonal"]


def test_chains_from_a_fit_keep_the_stated_bias_without_a_warm_up(daemon):
    problem = Regression(daemon, rows=300, inputs=20)
    how = {"method": "mclmc", "draws": 1000, "options": KRONECKER | {"thin": 10}, "seed": 1}
    old = run(daemon, problem.job | how | {"warmup": 2000})
    found = problem.compare(from_fit=old["fit"], warmup=0, **how | {"seed": 2})
    assert not beyond_monte_carlo_error(found, bias=0.05)


@pytest.mark.parametrize("device", ["cuda", pytest.param("opencl", marks=pytest.mark.gpu)])
def test_each_device_replays_a_fits_draws_as_the_cpu_does(start_daemon, device):
    daemon = start_daemon("--device", device, env=environment_for(device))
    problem = Regression(daemon, rows=40, inputs=4)
    how = {"method": "mclmc", "chains": 1, "options": KRONECKER | {"thin": 1}, "seed": 1}
    old = run(daemon, problem.job | how | {"warmup": 500, "draws": 500, "device": "cpu"})
    how |= {"from_fit": old["fit"], "warmup": 0, "draws": 4}
    expected = problem.sample(**how, device="cpu")
    assert np.abs(np.diff(expected, axis=1)).max() > 1e-2
    np.testing.assert_allclose(problem.sample(**how, device=device), expected, atol=1e-4)


def test_a_layer_that_is_cut_into_tiles_has_the_right_posterior(daemon):
    problem = Regression(daemon, rows=200, inputs=101)
    found = problem.sample(method="mclmc", warmup=2000, draws=500, options=KRONECKER | {"thin": 20})
    errors = (found - problem.mean) / problem.sd
    assert np.abs(errors.mean(axis=(0, 1))).mean() < 0.1
    assert errors.std(axis=(0, 1)).mean() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(("inputs", "nats"), [(70, 0.02 * 20_000), (10, 2 * 36)])
def test_sghmc_holds_its_error_at_the_stated_nats(daemon, inputs, nats):
    """Beyond the half a nat for each parameter by which any draw lies below the mode. The rows
    bound the error of the wide model, and its 36 parameters that of the narrow one."""
    problem = Regression(daemon, rows=20_000, inputs=inputs)
    options = KRONECKER | {"batch_size": 32, "thin": 50}
    gaps = problem.sample(method="sghmc", warmup=4000, draws=200, options=options) - problem.mean
    below_mode = 0.5 * np.einsum("cdti,ij,cdtj->cd", gaps, problem.precision, gaps).mean()
    assert 0.5 < (below_mode - problem.mean.size / 2) / nats < 1.25
    for each in compare_array("weight", gaps, np.zeros_like(problem.mean), problem.sd):
        assert abs(each.mean_error) < 4 * each.mean_mcse


@pytest.mark.long
@pytest.mark.parametrize("seed", [1, 2])
def test_the_default_fit_of_a_million_rows_reaches_their_noise(daemon, seed):
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (1_000_000, 19))
    y = np.sin(2 * np.pi * x[:, 0]) + 0.46 * (x[:, 1:] * x[:, :-1]).sum(axis=1)
    file = io.BytesIO()
    np.save(file, np.column_stack([x, random.normal(y, 0.1)]).astype("f4"))
    dataset = daemon.upload(file.getvalue(), columns=",".join("abcdefghijklmnopqrsy"))

    job = daemon.post("/v1/jobs", {"dataset": dataset["id"], "target": "y", "seed": seed})
    fit = daemon.get(f"/v1/fits/{finish(daemon, job)['fit']}")
    assert fit["diagnostics"]["verdict"] == "ok"
    assert fit["validation"]["scores"]["y"]["rmse"] < 0.115


@pytest.mark.statistical
def test_a_small_networks_predictions_match_the_reference(daemon, shared):
    reference = load_reference(shared, "small_net")
    comparisons = fit_and_compare(daemon, reference, method="mclmc", draws=4000, options=KRONECKER)
    assert not beyond_monte_carlo_error(comparisons, bias=0.05)
    assert not beyond(comparisons, 0.2)


@pytest.mark.parametrize(
    ("method", "metric", "says"),
    [("nuts", "kronecker", "would not be exact"), ("sghmc", "dense", "has no dense metric")],
)
def test_a_metric_that_a_method_lacks_is_refused(daemon, method, metric, says):
    job = quick_job(daemon, method=method, options={"metric": metric})
    error = daemon.refused(422, "POST", "/v1/jobs", json=job)
    assert error["field"] == "options.metric" and says in error["message"]
