"""`bnnd fit`, with no daemon."""

import json
import signal
import subprocess
import time

import pytest
from daemon import BINARY, csv_of, environment, run_bnnd
from fitting import curve, draws_of, run, same_bits

FIELDS = {"model": {"hidden": [3]}, "method": "mclmc", "chains": 2, "warmup": 500, "draws": 50}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data.csv").write_bytes(csv_of(curve(80)))
    return tmp_path


def arguments(folder, fields, *more):
    (folder / "job.json").write_text(json.dumps(fields))
    return ["fit", "data.csv", "-o", "out.fit", "--job", "job.json", "--device", "cpu", *more]


def imported(daemon, folder):
    return daemon.post("/v1/fits/import", data=(folder / "out.fit").read_bytes())


def test_it_makes_the_fit_that_the_daemon_makes(daemon, folder):
    fields = FIELDS | {"seed": 3, "validate": {"folds": 2}}
    done = run_bnnd(*arguments(folder, fields, "--target", "y"), cwd=folder)
    assert done.returncode == 0, done.stderr
    assert {path.name for path in folder.iterdir()} == {"data.csv", "job.json", "out.fit"}

    fit = imported(daemon, folder)
    assert f"verdict: {fit['diagnostics']['verdict']}" in done.stdout
    job = run(daemon, fields | {"dataset": daemon.upload(folder / "data.csv")["id"], "target": "y"})
    assert same_bits(draws_of(daemon, {"fit": fit["id"]}), draws_of(daemon, job))
    assert fit["validation"] == daemon.get(f"/v1/fits/{job['fit']}")["validation"]


def test_it_continues_from_a_fit_in_a_file(daemon, folder):
    assert run_bnnd(*arguments(folder, FIELDS | {"target": "y"}), cwd=folder).returncode == 0
    first = imported(daemon, folder)
    more = {"from_fit": "out.fit", "warmup": 100, "draws": 30}
    assert run_bnnd(*arguments(folder, more), cwd=folder).returncode == 0
    second = imported(daemon, folder)
    assert second["draws"] == 30 and second["model"] == first["model"]


def test_an_interrupted_run_is_continued_by_the_same_command(daemon, folder):
    fields = FIELDS | {"target": "y", "draws": 300, "options": {"thin": 1000}}
    command = arguments(folder, fields)
    with subprocess.Popen(
        [BINARY, *command], cwd=folder, env=environment(), stderr=subprocess.PIPE, text=True
    ) as process:
        records = folder / "out.fit.bnnd-work/0/records"
        while not (records.exists() and records.stat().st_size) and process.poll() is None:
            time.sleep(0.002)
        process.send_signal(signal.SIGINT)
        assert "same command continues" in process.communicate()[1]
    assert process.returncode != 0 and not (folder / "out.fit").exists()

    done = run_bnnd(*command, cwd=folder)
    assert done.returncode == 0 and "started over" not in done.stderr
    fit = imported(daemon, folder)
    dataset = daemon.upload(folder / "data.csv")["id"]
    job = run(daemon, fields | {"dataset": dataset, "seed": fit["seed"]})
    assert same_bits(draws_of(daemon, {"fit": fit["id"]}), draws_of(daemon, job))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "--target"),
        ({"target": "yy"}, '"y"'),
        ({"target": "y", "chain": 2}, "chains"),
        ({"target": "y", "model": "stored"}, "definition"),
        ({"from_fit": "absent.fit"}, "absent.fit"),
        ([], "object"),
    ],
)
def test_it_says_what_is_wrong_and_leaves_nothing(folder, fields, words):
    done = run_bnnd(*arguments(folder, fields), cwd=folder)
    assert done.returncode != 0 and words in done.stderr
    assert {path.name for path in folder.iterdir()} == {"data.csv", "job.json"}
