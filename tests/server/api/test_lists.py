"""The items of a list are small, whatever the resources are."""

import json

import bnnd
import numpy as np
import pytest
from fitting import quick_job, run


@pytest.fixture(scope="module")
def stocked(daemon):
    x = np.random.default_rng(0).normal(size=(30, 600)).round(2)
    wide = daemon.upload({f"a long name {i}": x[:, i] for i in range(600)} | {"y": x[:, 0]})["id"]
    job = {"dataset": wide, "target": "y", "model": {"hidden": []}, "method": "svi", "draws": 4}
    run(daemon, job | {"options": {"steps": 5}, "validate": {"folds": 2}})
    daemon.post(
        "/v1/models",
        {"hidden": [], "priors": {"layer0.weight": {"dist": "normal", "loc": [[0.125] * 9000]}}},
    )
    return daemon


def without(document, paths):
    for path in paths:
        key, _, inner = path.partition(".")
        del (document[key] if inner else document)[inner or key]
    return document


@pytest.mark.parametrize("kind", ["datasets", "models", "fits"])
def test_what_leaves_the_list_stays_in_the_resource(stocked, kind):
    item = stocked.get(f"/v1/{kind}")["items"][-1]
    assert len(json.dumps(item, separators=",:", ensure_ascii=False).encode()) <= 16384
    whole = stocked.get(f"/v1/{kind}/{item['id']}")
    assert list(getattr(bnnd.connect(stocked.url), kind))[-1].document == whole
    assert without(whole, item.pop("omitted")) == item


def test_a_wide_fit_is_listed_with_its_verdict_and_scores(stocked):
    item = stocked.get("/v1/fits")["items"][-1]
    assert item["diagnostics"]["verdict"] and item["validation"]["scores"]["y"]["rmse"] > 0


def test_an_ordinary_fit_is_listed_whole(stocked):
    fit = run(stocked, quick_job(stocked, validate=True))["fit"]
    assert stocked.get("/v1/fits")["items"][0] == stocked.get(f"/v1/fits/{fit}")
