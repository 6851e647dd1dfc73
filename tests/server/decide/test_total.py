"""Totals over a table's rows."""

import numpy as np
import pytest
from daemon import csv_of, run_bnnd
from deciding import LINEAR, ask, first_rows, fit, means_by_draw, plots
from fitting import codes, peak_bytes, run

NEW = plots(300, seed=1) | {"farm": ["north", "=south", "north", ""] * 75}


@pytest.fixture(scope="module")
def line(daemon):
    return fit(daemon, plots(40), LINEAR)


def test_a_total_has_the_uncertainty_that_its_rows_share(daemon, line):
    reply = ask(daemon, line, "total", NEW)
    y, rows = reply["targets"]["y"], ask(daemon, line, "predict", NEW)["targets"]["y"]
    assert (reply["groups"], reply["rows"], reply["level"]) == ([None], 300, 0.9)
    assert y["mean"] == pytest.approx([sum(rows["mean"])])

    shared = means_by_draw(daemon, line, NEW).sum(1).var()
    sd = np.sqrt(shared + np.square(rows["sd_aleatoric"]).sum())
    assert y["sd"] == pytest.approx([sd], rel=0.03)
    assert y["upper"][0] - y["lower"][0] == pytest.approx(2 * 1.645 * sd, rel=0.08)
    assert sd > 2 * np.sqrt(np.square(rows["sd"]).sum())


@pytest.mark.parametrize(
    ("by", "groups"), [("farm", ["=south", "north", None]), ("soil", ["clay", "loam", "sand"])]
)
def test_each_group_has_the_total_of_its_rows(daemon, line, by, groups):
    reply = ask(daemon, line, "total", NEW, by=by)
    means = np.array(ask(daemon, line, "predict", NEW)["targets"]["y"]["mean"])
    assert reply["groups"] == groups
    expected = [means[np.array(NEW[by]) == (group or "")].sum() for group in groups]
    assert reply["targets"]["y"]["mean"] == pytest.approx(expected)

    stored = daemon.post(f"{line}/total", params={"by": by, "dataset": daemon.upload(NEW)["id"]})
    assert (stored["groups"], stored["targets"]) == (groups, reply["targets"])


def test_the_spellings_of_a_level_are_one_group(daemon, line):
    typed = NEW | {"soil": [soil.upper() if i < 9 else soil for i, soil in enumerate(NEW["soil"])]}
    clean, reply = (ask(daemon, line, "total", table, by="soil") for table in (NEW, typed))
    assert (reply["groups"], reply["targets"]) == (clean["groups"], clean["targets"])


def test_levels_that_the_fit_keeps_apart_are_two_groups(daemon):
    table = plots(40) | {"soil": ["Aa", "AA"] * 20}
    dataset = daemon.post("/v1/datasets?letter_case=keep", data=csv_of(table))["id"]
    path = fit(daemon, table, LINEAR, dataset=dataset)
    assert ask(daemon, path, "total", table, by="soil")["groups"] == ["AA", "Aa"]


def test_a_row_of_totals_is_not_summed_scored_or_fitted(daemon, line, tmp_path):
    rows = {name: list(own) for name, own in plots(12, seed=2).items()}
    summed = {name: [*own, "Total" if name == "soil" else sum(own)] for name, own in rows.items()}
    for route in ("total", "evaluate"):
        clean, reply = (ask(daemon, line, route, table) for table in (rows, summed))
        assert reply["targets"] == clean["targets"]
        assert codes(reply["warnings"]) == ["lines_skipped", *codes(clean["warnings"])]

    (tmp_path / "fit").write_bytes(daemon.request("GET", f"{line}/export").content)
    for name, table in (("old", plots(40)), ("new", summed)):
        (tmp_path / name).write_bytes(csv_of(table))
    files = ["--from-fit", tmp_path / "fit", "--add", tmp_path / "new", "-o", tmp_path / "updated"]
    assert run_bnnd("fit", tmp_path / "old", "--target=y", "--device=cpu", *files).returncode == 0
    updated = daemon.post("/v1/fits/import", data=(tmp_path / "updated").read_bytes())
    assert updated["rows"] == 52


def test_numbers_and_dates_are_groups_in_their_order(daemon, line):
    table = first_rows(NEW, 3) | {"lot": [10, 9, 10], "day": ["13/01/2024", "02/02/2023", ""]}
    assert ask(daemon, line, "total", table, by="lot")["groups"] == [9, 10]
    assert ask(daemon, line, "total", table, by="day")["groups"] == [
        "2023-02-02",
        "2024-01-13",
        None,
    ]
    error = daemon.refused(422, "POST", f"{line}/total?by=lots", data=csv_of(table))
    assert error["field"] == "by" and '"lot"' in error["message"]


def test_a_class_is_counted(daemon):
    table = plots(100)
    path = fit(daemon, table | {"y": np.where(table["y"] > 12, "good", "bad")}, LINEAR)
    y = ask(daemon, path, "total", NEW | {"y": ["bad"] * 300})["targets"]["y"]
    rows = ask(daemon, path, "predict", NEW | {"y": ["bad"] * 300})["targets"]["y"]
    assert (y["class"], y["mean"]) == ("good", pytest.approx([np.sum(rows["probability"], 0)[1]]))
    assert y["lower"][0] < y["mean"][0] < y["upper"][0] and y["lower"][0] % 1 == 0


def test_a_fit_of_groups_adds_up_its_members(daemon):
    job = {"kind": "sweep", "by": "soil", "dataset": daemon.upload(plots(90))["id"], "target": "y"}
    path = "/v1/fits/" + run(daemon, job | LINEAR | {"draws": 20})["fit"]
    rows = ask(daemon, path, "predict", NEW, gradient=True)["targets"]["y"]
    assert ask(daemon, path, "total", NEW)["targets"]["y"]["mean"] == pytest.approx(
        [sum(rows["mean"])]
    )
    assert np.mean(rows["gradient"]["rain"]) == pytest.approx(0.03, abs=0.01)
    assert (
        daemon.refused(409, "POST", f"{path}/explain", data=csv_of(NEW))["code"] == "fit_of_groups"
    )


def test_csv_from_the_route_and_the_command(daemon, line, tmp_path):
    reply = daemon.request(
        "POST", f"{line}/total?by=farm", data=csv_of(NEW), headers={"Accept": "text/csv"}
    )
    assert reply.text.startswith("farm,y_mean,y_sd,y_lower,y_upper\n'=south,")
    (tmp_path / "fit").write_bytes(daemon.request("GET", f"{line}/export").content)
    flags = ["--by=farm", "--device", daemon.get("/v1/health")["device"]]
    done = run_bnnd("total", tmp_path / "fit", "-", *flags, input=csv_of(NEW).decode())
    assert done.stdout == reply.text


@pytest.mark.long
def test_memory_does_not_grow_with_a_stored_table(daemon, line):
    peaks = []
    for rows in (200_000, 1_000_000):
        dataset = daemon.upload(plots(rows))["id"]
        daemon.restart()
        peak_bytes(daemon)
        assert daemon.post(f"{line}/total?by=soil&dataset={dataset}")["rows"] == rows
        peaks.append(peak_bytes(daemon))
    assert peaks[1] < peaks[0] + 8e6
