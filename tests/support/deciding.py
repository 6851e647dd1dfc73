"""Small tables and quick fits, for the tests of totals, explanations and suggestions."""

import numpy as np
from daemon import csv_of
from fitting import run

SOILS = {"clay": -1.0, "loam": 0.0, "sand": 2.0}
LINEAR = {"model": {"hidden": []}, "method": "nuts", "chains": 2, "warmup": 150, "draws": 200}
NETWORK = {"model": {"hidden": [6], "activation": "tanh"}, "method": "mclmc", "chains": 2}
NETWORK |= {"warmup": 1500, "draws": 32, "options": {"thin": 10}}
SHORT_DEFAULT = {"warmup": 300, "draws": 16, "options": {"thin": 5}, "validate": False}


def plots(rows, seed=0):
    """Two numbers that interact, and a category. The noise has an sd of 0.3."""
    random = np.random.default_rng(seed)
    rain, sun = random.uniform(0, 100, rows).round(2), random.uniform(-1, 1, rows).round(3)
    soil = random.choice(list(SOILS), rows)
    mean = 10 + 0.03 * rain + 0.02 * rain * sun + np.array([SOILS[name] for name in soil])
    return {"rain": rain, "sun": sun, "soil": soil, "y": mean + random.normal(0, 0.3, rows)}


def fit(daemon, table, how, target="y", **fields):
    """The fit's path."""
    job = {"dataset": daemon.upload(table)["id"], "target": target, "seed": 1} | how | fields
    return "/v1/fits/" + run(daemon, job)["fit"]


def ask(daemon, path, route, table, **options):
    return daemon.post(f"{path}/{route}", data=csv_of(table), params=options)


def first_rows(table, count):
    return {name: values[:count] for name, values in table.items()}


def means_by_draw(daemon, path, table, target="y"):
    """[draw][row], with every draw once."""
    described = daemon.get(path)
    reply = ask(daemon, path, "predict", table, samples=described["chains"] * described["draws"])
    return np.array(reply["targets"][target]["mean_samples"])
