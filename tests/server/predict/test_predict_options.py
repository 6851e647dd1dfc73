"""`keep`, `threshold` and intervals for probabilities, from the route, a job and the command."""

import io

import numpy as np
import pandas as pd
import pytest
from daemon import csv_of, run_bnnd
from deciding import LINEAR, ask, fit, means_by_draw, plots
from fitting import run

CSV = {"Accept": "text/csv"}
NEW = plots(4, seed=1) | {"y": ["good"] * 4, "plot_id": ["007", "1.10", "", "=A1"]}


@pytest.fixture(scope="module")
def classifier(daemon):
    table = plots(100) | {"plot_id": [f"p{i}" for i in range(100)]}
    return fit(daemon, table | {"y": np.where(table["y"] > 12, "good", "bad")}, LINEAR, draws=50)


def test_kept_columns_come_back_as_they_were_typed(daemon, classifier):
    table = NEW | {"rain": ["05", "1e1", "-2.50", "NA"]}
    reply = ask(daemon, classifier, "predict", table, keep="plot_id,rain")
    assert reply["kept"] == {"plot_id": ["007", "1.10", None, "=A1"], "rain": table["rain"]}
    assert reply["targets"] == ask(daemon, classifier, "predict", table)["targets"]

    path = f"{classifier}/predict?keep=plot_id,rain"
    lines = daemon.request("POST", path, data=csv_of(table), headers=CSV).text.splitlines()
    kept = [",".join(line.split(",")[:2]) for line in lines]
    assert kept == ["plot_id,rain", "007,05", "1.10,1e1", ",-2.50", "'=A1,NA"]

    error = daemon.refused(422, "POST", f"{classifier}/predict?keep=plotid", data=csv_of(table))
    assert error["field"] == "keep" and "plot_id" in error["message"]


def test_the_command_keeps_the_fits_identifiers_unasked(daemon, classifier, tmp_path):
    assert daemon.get(classifier)["encoding"]["identifiers"] == ["plot_id"]
    (tmp_path / "fit").write_bytes(daemon.request("GET", f"{classifier}/export").content)

    def printed(table, *flags):
        return run_bnnd(
            "predict", tmp_path / "fit", "-", *flags, input=csv_of(table).decode()
        ).stdout

    assert printed(NEW).startswith("plot_id,y_label,") and "\n007," in printed(NEW)
    assert printed(NEW, "--keep=soil").startswith("soil,plot_id,y_label,")
    assert printed(NEW, "--identifiers=false").startswith("y_label,")
    assert printed({name: NEW[name] for name in ("rain", "sun", "soil")}).startswith("y_label,")


def test_a_threshold_chooses_the_label(daemon, classifier):
    table = plots(200, seed=2) | {"y": ["good"] * 200}
    y = ask(daemon, classifier, "predict", table, threshold=0.1)["targets"]["y"]
    second = np.array(y["probability"])[:, 1]
    assert y["label"] == list(np.where(second >= 0.1, "good", "bad"))
    assert ((second >= 0.1) & (second < 0.5)).any()
    scores = ask(daemon, classifier, "evaluate", table, threshold=0.1)["targets"]["y"]
    assert scores["accuracy"] == pytest.approx((second >= 0.1).mean())

    numeric = fit(daemon, plots(20), LINEAR, draws=10)
    error = daemon.refused(422, "POST", f"{numeric}/predict?threshold=0.1", data=csv_of(NEW))
    assert error["field"] == "threshold"


def test_a_level_gives_probabilities_their_interval(daemon, classifier):
    assert "probability_lower" not in ask(daemon, classifier, "predict", NEW)["targets"]["y"]
    y = ask(daemon, classifier, "predict", NEW, level=0.75)["targets"]["y"]
    ends = np.quantile(
        means_by_draw(daemon, classifier, NEW), [0.125, 0.875], 0, method="inverted_cdf"
    )
    assert np.array([y["probability_lower"], y["probability_upper"]]) == pytest.approx(ends)


def test_a_job_stores_all_of_them_and_outlives_its_table(daemon, classifier):
    table = plots(700, seed=3) | {"y": ["bad"] * 700, "plot_id": [f"q{i}" for i in range(700)]}
    options = {"keep": ["plot_id", "rain"], "gradient": True, "threshold": 0.2, "level": 0.8}
    job = {"kind": "predict", "fit": classifier.rpartition("/")[2], "options": options}
    job["dataset"] = daemon.upload(table)["id"]
    error = daemon.refused(422, "POST", "/v1/jobs", json=job | {"options": {"keep": "plot"}})
    assert error["field"] == "options.keep"
    result = f"/v1/jobs/{run(daemon, job)['id']}/result"
    daemon.delete(f"/v1/datasets/{job['dataset']}")

    direct = ask(daemon, classifier, "predict", table, **options | {"keep": None})
    assert daemon.get(result)["targets"] == direct["targets"]
    page = daemon.get(f"{result}?offset=650&limit=2")
    assert page["kept"] == {"plot_id": ["q650", "q651"], "rain": list(table["rain"][650:652])}

    frame = pd.read_csv(io.StringIO(daemon.request("GET", result, headers=CSV).text))
    assert list(frame.plot_id) == table["plot_id"]
    assert list(frame.y_gradient_sun) == direct["targets"]["y"]["gradient"]["sun"]
