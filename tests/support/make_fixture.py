"""Records what this build stores, for test_old_stores.py to open with every later one.

    python tests/support/make_fixture.py tests/fixtures/NAME

Run it for each release that changes a format, and never change a fixture that has been released.
It writes `store/`, `export.bnnd`, the table `rows.csv`, and `replies.json`: what requests gave."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from daemon import Daemon, run_bnnd
from fitting import cancel, run, submit, watch

KEYED = {"data": b'{"name": "keyed"}', "headers": {"Idempotency-Key": "once"}}
FEATURES = ["dose", "soil"]
SAMPLED = {"chains": 2, "warmup": 60, "draws": 10, "validate": False, "seed": 1}


def table(rows, seed):
    """A column of every type, spelled as in Germany, and a target for every likelihood."""
    generator = np.random.default_rng(seed)
    dose, noise = generator.normal(size=(2, rows))
    soil = generator.choice(["clay", "loam", "sand"], rows)
    mean = np.sin(dose) + (soil == "clay")
    farm = generator.integers(0, 50, rows)
    days = np.datetime64("2019-01-13") + generator.integers(0, 1500, rows)
    columns = {
        "dose": ["?" if i % 17 == 1 else value for i, value in enumerate(dose)],
        "soil": soil,
        "sown": [day.item().strftime("%d.%m.%Y") for day in days],
        "rain": np.exp(2 * generator.normal(size=rows)),
        "fenced": generator.choice(["true", "false"], rows),
        "day": 3 * np.arange(rows) + generator.integers(0, 2, rows),
        "weight": generator.uniform(0.5, 2, rows),
        "area": generator.normal(0, 0.3, rows),
        "yield": 10 + mean + 0.3 * noise,
        "price": np.exp(mean + 0.3 * noise),
        "weeds": generator.poisson(np.exp(mean)),
        "ripe": np.where(mean + noise > 0, "yes", "no"),
        "grade": np.digitize(mean + 0.5 * noise, [0, 1]) + 1,
        "farm": [f"farm {number}" for number in farm],
        "depth": [-9999 if i == 2 else value for i, value in enumerate(20 + mean)],
        "loss": np.clip(mean + 0.3 * noise + farm / 50, 0, 2),
    }

    def cell(value):
        return f"{value:.3f}".replace(".", ",") if isinstance(value, float) else str(value)

    lines = [columns, *zip(*columns.values(), strict=True)]
    return "".join(";".join(map(cell, line)) + "\n" for line in lines).encode()


def network(activation, likelihood, **fields):
    return {"hidden": [3], "activation": activation, "likelihood": likelihood} | fields


LAYERS = [
    {"type": "dense", "units": 4},
    {"type": "reshape", "shape": [1, 4]},
    {"type": "conv1d", "channels": 2, "kernel": 2, "name": "filters"},
    {"type": "residual", "layers": ["layer_norm", "softplus"]},
    {"type": "max_pool1d", "kernel": 2},
    "flatten",
]
# Between them: every likelihood, activation, kind of noise, kind of input and kind of fit, and
# four methods.
FITS = {
    "default": {
        "target": "yield",
        "features": [*FEATURES, "sown", "rain", "fenced"],
        "model": network("relu", "student_t", hidden=[3, 2], noise="input_dependent"),
        "method": "mclmc",
        "validate": {"holdout": 0.25},
    },
    "loss": {
        "target": "loss",
        "features": [*FEATURES, "sown", "farm", "depth"],
        "model": {"hidden": [3]},
        "method": "auto",
        "validate": {"holdout": 0.25},
    },
    "depth": {"target": "depth", "model": {"hidden": [3]}, "method": "auto"},
    "rating": {"target": "grade", "model": {"hidden": [3]}, "method": "auto"},
    "two": {"target": ["yield", "price"], "model": "line", "method": "nuts", "weights": "weight"},
    "price": {"target": "price", "model": network("tanh", "lognormal"), "method": "hmc"},
    "poisson": {"target": "weeds", "model": network("silu", "poisson"), "offset": "area"},
    "weeds": {"target": "weeds", "model": network("gelu", "negative_binomial", bias=False)},
    "ripe": {"target": "ripe", "model": network("relu", "bernoulli", standardize=False)},
    "ode": {
        "target": "yield",
        "features": ["area"],
        "time": "day",
        "series": "fenced",
        "model": {"hidden": [3], "dynamics": {"latent_states": 1, "solver": "tsit5"}},
        "method": "mclmc",
    },
    "layers": {
        "target": "grade",
        "model": {"layers": LAYERS, "embeddings": {"soil": 2}, "likelihood": "ordinal"}
        | {"values": {"filters.bias": [0.5, -0.5]}, "frozen": ["filters.bias"]},
    },
    "life": {"target": "price", "model": network("tanh", "weibull"), "event": "fenced"},
    "claims": {"target": "loss", "model": network("tanh", {"dist": "gamma", "zeros": True})},
    "tolerant": {
        "target": "yield",
        "features": ["area"],
        "time": "day",
        "model": {"hidden": [3], "dynamics": {"solver": "tsit5", "abstol": 1e-4, "reltol": 1e-3}},
        "method": "mclmc",
    },
    "soils": {"kind": "sweep", "by": "soil", "target": "yield", "features": ["dose"]}
    | {"model": {"hidden": []}, "validate": {"holdout": 0.25}},
    "grade": {
        "target": "grade",
        "model": network("tanh", "categorical"),
        "method": "svi",
        "chains": None,
        "warmup": None,
        "options": {"steps": 200},
        "validate": {"holdout": 0.25},
    },
}
LINE = {"name": "line", "hidden": [], "likelihood": "normal", "prior": "laplace"}
LINE |= {"noise": "half_normal", "priors": {"layer0.bias": {"dist": "normal", "loc": [0, 0.5]}}}


def fill(daemon):
    daemon.upload(table(120, seed=1), name="plots")
    daemon.post("/v1/models", LINE)
    daemon.post("/v1/models", **KEYED)
    common = {"dataset": "plots", "features": FEATURES, "method": "nuts"} | SAMPLED
    for name, fields in FITS.items():
        run(daemon, common | {"name": name} | fields)
    scoring = {"kind": "predict", "fit": "default", "dataset": "plots"}
    run(daemon, scoring | {"name": "scores"})
    kept = {"keep": ["farm", "sown"], "gradient": True}
    run(daemon, scoring | {"name": "kept", "options": kept})
    daemon.upload(table(12, seed=3), name="more")
    run(daemon, {"from_fit": "depth", "add": "more", "name": "updated", "method": "auto"} | SAMPLED)
    long = {"name": "cut", "method": "mclmc", "draws": 40, "options": {"thin": 5000}}
    job = submit(daemon, common | FITS["two"] | long)
    watch(daemon, job, lambda now: now["stats"]["gradient_evaluations"] > 50_000)
    cancel(daemon, job)


def record(daemon, rows):
    requests = [f"GET /v1/{kind}" for kind in ("datasets", "models", "jobs", "fits")]
    requests += [f"POST /v1/fits/{name}/predict" for name in [*FITS, "updated", "cut"]]
    requests += ["POST /v1/fits/default/predict?conformal=true&level=0.8"]
    requests += ["GET /v1/fits/default/validation", "GET /v1/fits/grade/validation"]
    requests += ["GET /v1/fits/grade/trace", "GET /v1/jobs/scores/result?limit=5"]
    requests += ["GET /v1/jobs/kept/result?limit=5"]
    requests += ["GET /v1/jobs/soils/result", "POST /v1/fits/ode/predict?condition=2"]
    return {request: replay(daemon, request, rows) for request in requests}


def replay(daemon, request, rows):
    method, path = request.split()
    return daemon.call(method, path, data=rows if method == "POST" else None)


def main(folder):
    folder.mkdir(parents=True)
    rows = table(4, seed=2)
    (folder / "rows.csv").write_bytes(rows)
    with tempfile.TemporaryDirectory() as scratch:
        daemon = Daemon(Path(scratch), "--device", "cpu")
        try:
            fill(daemon)
            (folder / "replies.json").write_text(json.dumps(record(daemon, rows)) + "\n")
            exported = daemon.request("GET", "/v1/fits/default/export").content
            (folder / "export.bnnd").write_bytes(exported)
            run_bnnd("backup", "--data-dir", daemon.data_dir, folder / "store").check_returncode()
        finally:
            daemon.stop()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
