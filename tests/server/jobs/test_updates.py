"""`add`: a fit of an earlier fit's rows and new ones."""

from itertools import pairwise

import numpy as np
import pytest
import systems
from daemon import csv_of, run_bnnd
from deciding import LINEAR, SHORT_DEFAULT, ask, fit, plots
from fitting import cancel, codes, draws_of, is_computing, run, same_bits, submit, watch


def update(daemon, path, table, **fields):
    job = {"from_fit": path.rpartition("/")[2], "add": daemon.upload(table)["id"], "seed": 2}
    return daemon.get("/v1/fits/" + run(daemon, job | fields)["fit"])


def joined(*tables):
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def peat(rows, seed):
    """A level and a range of rain that `plots` lacks."""
    table = plots(rows, seed)
    rain = table["rain"] + 20
    return table | {"soil": ["peat"] * rows, "rain": rain, "y": 15 + 0.03 * rain}


def mean_of(daemon, described, table):
    return np.array(
        ask(daemon, f"/v1/fits/{described['id']}", "predict", table)["targets"]["y"]["mean"]
    )


def test_an_update_is_a_fit_of_all_the_rows_and_can_be_added_to(daemon):
    tables = [plots(100), peat(15, 1), plots(10, 2)]
    first = update(daemon, fit(daemon, tables[0], LINEAR), tables[1])
    assert (first["rows"], first["draws"], first["warmup"], first["warnings"]) == (
        115,
        200,
        150,
        [],
    )
    rain, _, soil = first["encoding"]["features"]
    assert rain["high"] == max(tables[1]["rain"]) and "peat" in soil["levels"]

    second = update(daemon, f"/v1/fits/{first['id']}", tables[2])
    assert daemon.get(f"/v1/datasets/{second['dataset']}")["rows"] == second["rows"] == 125
    fresh = daemon.get(fit(daemon, joined(*tables), LINEAR))
    new = joined(plots(10, 3), peat(10, 4))
    assert mean_of(daemon, second, new) == pytest.approx(mean_of(daemon, fresh, new), abs=0.06)


@pytest.mark.parametrize(
    ("rows", "model"),
    [
        (590, {}),
        (2900, {}),
        (200, {"hidden": [8], "embeddings": {"soil": 2}}),
        (200, {"layers": [{"type": "dense", "units": 8}, "tanh"], "bias": False}),
    ],
    ids=["more ramps", "a wider network", "an embedding", "layers"],
)
def test_the_old_chains_predict_as_before_under_the_new_inputs(daemon, rows, model):
    """One step shows where the chains start."""
    old = fit(daemon, plots(rows), SHORT_DEFAULT, model=model, warmup=150, draws=1, chains=1)
    more = plots(rows // 10, 1)
    more["soil"][0], more["sun"][1] = "bog", np.nan
    new = update(daemon, old, more, warmup=0, draws=1, chains=1, options={"thin": 1})
    before = daemon.get(old)
    assert "started_afresh" not in codes(new["warnings"])
    assert new["parameter_count"] > before["parameter_count"]

    table = plots(200, 5)
    assert (
        np.std(mean_of(daemon, new, table) - mean_of(daemon, before, table))
        < 0.1 * table["y"].std()
    )


def test_a_default_fit_goes_on_briefly_and_learns_a_new_level(daemon):
    old = fit(daemon, plots(300), {"validate": False})
    new = update(daemon, old, peat(30, 1))
    assert new["automatic"] == daemon.get(old)["automatic"] and new["fresh_rows"] == 300
    assert new["validation"] is None and new["warmup"] < daemon.get(old)["warmup"]
    table = peat(20, 2)
    assert mean_of(daemon, new, table) == pytest.approx(table["y"], abs=0.5)


def test_updates_do_not_swell_the_network_and_the_fifth_starts_afresh(daemon):
    def separable(rows, seed):
        x = np.random.default_rng(seed).normal(size=(12, rows))
        return {f"x{i}": column for i, column in enumerate(x)} | {
            "y": np.array(list("abc"))[x[:3].argmax(axis=0)]
        }

    def weights_at(described, draw):
        """The sd of the last hidden layer's, which a young metric doubles."""
        draws = draws_of(daemon, {"fit": described["id"]})
        return draws["posterior/layer2.weight"][:, draw].std()

    fits = [daemon.get(fit(daemon, separable(400, 0), {"validate": False}))]
    for seed in range(1, 6):
        fits.append(update(daemon, "/" + fits[-1]["id"], separable(2, seed), validate=False))
    assert [each["updates"] for each in fits] == [0, 1, 2, 3, 4, 0]
    assert "started_afresh" in codes(fits[-1]["warnings"])
    for old, new in pairwise(fits[:-1]):
        assert weights_at(new, 0) < 1.3 * weights_at(old, -1)


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        (plots(50, 1) | {"y": ["a"] * 50}, "doubled"),
        (plots(5, 1) | {"y": ["c"] * 5}, "new classes"),
        (plots(30, 1) | {"y": ["a"] * 30, "sun": np.linspace(5, 9, 30)}, "a feature's"),
    ],
)
def test_it_starts_afresh_where_the_old_chains_do_not_suit(daemon, more, reason):
    old = fit(daemon, plots(40) | {"y": ["a", "b"] * 20}, LINEAR, draws=10)
    new = update(daemon, old, more)
    (note,) = new["warnings"]
    assert note["code"] == "started_afresh" and reason in note["message"]
    assert new["fresh_rows"] == new["rows"] == 40 + len(more["y"])


def test_new_rows_may_be_typed_otherwise_and_lack_unused_columns(daemon):
    table = plots(30) | {"lot": ["1", "2", "x"] * 10, "note": [f"n{i}" for i in range(30)]}
    old = fit(daemon, table, LINEAR, draws=10)
    more = {
        "Y": [11, 12],
        "lot": [2, 10],
        "soil": ["CLAY", ""],
        "sun": [0, 0],
        "rain": [5, 6],
        "z": [1, 2],
    }
    columns = daemon.get("/v1/datasets/" + update(daemon, old, more)["dataset"])["columns"]
    found = {column["name"]: (column["levels"], column["missing"]) for column in columns}
    assert found["lot"] == (["1", "10", "2", "x"], 0) and found["note"][1] == 2
    assert found["soil"] == (["clay", "loam", "sand"], 1) and "z" not in found


def test_refusals_name_their_cause_and_store_nothing(daemon):
    old = daemon.get(fit(daemon, plots(30), LINEAR, draws=10))
    added = {
        "words": plots(3) | {"rain": ["a", "b", "c"]},
        "lacking": {"y": [1, 2]},
        "good": plots(3, 1),
    }
    added = {name: daemon.upload(table)["id"] for name, table in added.items()}

    def refusal(status, **job):
        before = sorted((daemon.data_dir / "datasets").iterdir())
        error = daemon.refused(status, "POST", "/v1/jobs", json={"from_fit": old["id"]} | job)
        assert sorted((daemon.data_dir / "datasets").iterdir()) == before
        return error

    assert refusal(422, add=added["words"])["column"] == "rain"
    assert refusal(422, add=added["lacking"])["code"] == "missing_column"
    assert refusal(422, add=added["good"], target="sun")["field"] == "target"
    assert refusal(422, add=added["good"], from_fit=None)["field"] == "from_fit"
    assert refusal(404, add="absent")["field"] == "add"
    assert "only 6" in refusal(422, add=added["good"], dataset=added["good"])["message"]

    daemon.delete(f"/v1/datasets/{old['dataset']}")
    assert "old rows are gone" in refusal(409, add=added["good"])["message"]
    again = daemon.upload(plots(30))["id"]
    assert update(daemon, "/" + old["id"], plots(3, 1), dataset=again)["rows"] == 33


def test_a_resumed_update_adds_its_rows_once(daemon):
    old = fit(daemon, plots(30), LINEAR, draws=10).rpartition("/")[2]
    job = {"from_fit": old, "add": daemon.upload(plots(3, 1))["id"], "seed": 1, "draws": 20}
    job |= {"method": "mclmc", "warmup": 150_000}
    stopped = cancel(daemon, watch(daemon, submit(daemon, job), is_computing))
    resumed = daemon.post(f"/v1/jobs/{stopped['id']}/resume?wait=true")
    assert daemon.get(f"/v1/fits/{resumed['fit']}")["rows"] == 33
    assert same_bits(draws_of(daemon, resumed), draws_of(daemon, run(daemon, job)))


def test_each_group_of_a_sweep_gets_its_new_rows(daemon):
    sweep = {"kind": "sweep", "by": "soil"}
    old = fit(daemon, plots(90), LINEAR, draws=10, **sweep)
    new = update(daemon, old, joined(plots(9, 1), peat(12, 2)), **sweep)
    assert (new["rows"], [m["key"] for m in new["members"]]) == (
        111,
        ["clay", "loam", "peat", "sand"],
    )
    assert new["id"] in (listed := [f["id"] for f in daemon.get("/v1/fits?members=false")["items"]])
    assert not set(listed) & {member["fit"] for member in new["members"]}


def test_a_neural_ode_gains_a_series(daemon):
    table = systems.reactor(1, runs=11, rows=12)
    parts = [
        {k: v[(table["run"] == 11) == last] for k, v in table.items()} for last in (False, True)
    ]
    how = {"model": {"dynamics": {}}, "time": "t", "series": "run", "method": "mclmc", "chains": 2}
    old = fit(
        daemon, parts[0], how | {"warmup": 100, "draws": 5, "options": {"thin": 2}}, ["a", "b"]
    )
    new = update(daemon, old, parts[1])
    assert new["encoding"]["time"]["series_count"] == 11
    assert new["fresh_rows"] == 120, new["warnings"]
    assert ask(daemon, f"/v1/fits/{new['id']}", "total", table, by="run")["groups"] == list(
        range(1, 12)
    )


def test_with_no_daemon(daemon, tmp_path):
    (tmp_path / "old").write_bytes(
        daemon.request("GET", fit(daemon, plots(40), LINEAR) + "/export").content
    )
    (tmp_path / "old.csv").write_bytes(csv_of(plots(40)))
    (tmp_path / "more.csv").write_bytes(csv_of(peat(6, 1)))
    done = run_bnnd("fit", "old.csv", "--from-fit=old", "--add=more.csv", "-o", "new", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    imported = daemon.post("/v1/fits/import", data=(tmp_path / "new").read_bytes())
    assert imported["rows"] == 46 and "peat" in imported["encoding"]["features"][2]["levels"]
