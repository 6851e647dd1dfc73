"""The folder that `make dist` gathers, and its one command."""

import importlib
import json
import os
import re
import select
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from backends import COMPLAINT, standin
from daemon import BINARY, PATIENCE, ROOT, environment, missing
from scipy import stats

HOSTS_OWN = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so")
FATBIN_HEADER = b"\x50\xed\x55\xba\x01\x00\x10\x00"


def output_of(*command):
    return subprocess.check_output(command, env=environment(), text=True, timeout=PATIENCE)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Moved after it was made, as it would be to another machine."""
    if not shutil.which("patchelf"):
        missing("make dist needs patchelf")
    made = tmp_path_factory.mktemp("dist") / "made"
    output_of(ROOT / "deploy/make-dist.sh", BINARY, made)
    return made.rename(made.with_name("moved elsewhere"))


def test_it_takes_only_the_c_runtime_from_its_host(folder):
    libraries = list(folder.glob("lib/*"))
    assert {"libopenblas.so.0", "libOpenCL.so.1"} <= {library.name for library in libraries}
    found = re.findall(r"(\S+) => (.*) \(0x", output_of("ldd", folder / "bnnd", *libraries))
    outside = {name for name, path in found if Path(path).parent != folder / "lib"}
    assert "libc.so.6" in outside
    assert not [name for name in outside if not HOSTS_OWN.match(name)]


def test_it_reads_other_character_sets(folder, tmp_path):
    (tmp_path / "table.csv").write_bytes(("城市,价格\n" + "北京,1\n上海,2\n" * 9).encode("gbk"))
    options = ["--target", "价格", "--method", "prior", "--device", "cpu", "-o", tmp_path / "fit"]
    output_of(folder / "bnnd", "fit", tmp_path / "table.csv", *options)
    assert (tmp_path / "fit").exists()


def test_the_cuda_licence_is_found_where_nvcc_is_a_script_in_another_folder(tmp_path):
    toolkit, elsewhere = tmp_path / "toolkit", tmp_path / "bin"
    toolkit.mkdir()
    elsewhere.mkdir()
    (toolkit / "EULA.txt").write_text("the terms")
    (elsewhere / "nvcc").write_text(f"#!/bin/sh\necho '#$ _HERE_={toolkit}/bin' >&2\n")
    (elsewhere / "nvcc").chmod(0o755)
    (tmp_path / "program").write_bytes(FATBIN_HEADER)
    subprocess.run(
        [ROOT / "deploy/notices.sh", tmp_path / "program", tmp_path / "notices"],
        env=environment({"PATH": f"{elsewhere}:{os.environ['PATH']}"}),
        check=True,
    )
    assert (tmp_path / "notices/cuda-toolkit").read_text() == "the terms"


@pytest.mark.gpu
def test_packed_it_is_under_45_mb(folder):
    assert len(subprocess.check_output(["tar", "-czf", "-", "-C", folder, "."])) < 45e6


class Checked:
    """A run of `check --short` in an empty folder, and the archive that it left there."""

    def __init__(self, folder, tmp_path, *arguments, env=None, path=()):
        cwd = tmp_path / "cwd"
        cwd.mkdir()
        search = [*map(str, path), str(Path(sys.executable).parent), os.environ["PATH"]]
        own = {"PATH": ":".join(search), "XDG_CACHE_HOME": tmp_path, "OCL_ICD_VENDORS": tmp_path}
        done = subprocess.run(
            [folder / "check", "--short", *arguments],
            cwd=cwd,
            env=environment(own | (env or {})),
            capture_output=True,
            text=True,
            check=False,
        )
        self.status, self.printed = done.returncode, done.stdout + done.stderr

        (packed,) = cwd.iterdir()
        with tarfile.open(packed) as archive:
            files = (member for member in archive if member.isfile())
            self.files = {Path(f.name).name: archive.extractfile(f).read().decode() for f in files}
        steps = json.loads(self.files["steps.json"])
        self.outcomes = {step["step"]: step["outcome"] for step in steps}

        self.figures = {}
        for figure in map(json.loads, self.files.get("figures.jsonl", "").splitlines()):
            self.figures.setdefault(figure["what"], {})[figure["on"]] = figure["value"]


def mock_sanitizer(tmp_path, script):
    """A folder with a compute-sanitizer that runs `script`, with the program as its arguments."""
    tools = tmp_path / "tools"
    tools.mkdir()
    (tools / "compute-sanitizer").write_text(
        f'#!/bin/sh\ntool=$2\nshift 4\necho "========= COMPUTE-SANITIZER"\n{script}\n'
    )
    (tools / "compute-sanitizer").chmod(0o755)
    return [tools]


@pytest.mark.gpu
def test_the_whole_check_passes_on_cuda(folder, tmp_path):
    path = mock_sanitizer(tmp_path, '"$@" && echo "========= ERROR SUMMARY: 0 errors"')
    checked = Checked(folder, tmp_path, "cuda", "--patience=4", env=standin(), path=path)
    assert checked.status == 0 and set(checked.outcomes.values()) == {"passed"}, checked.printed
    assert len(checked.outcomes) == 16
    assert not [name for name, text in checked.files.items() if COMPLAINT in text]

    rates = [values for what, values in checked.figures.items() if what.endswith("gradients/s")]
    assert len(rates) == 6 and all(each["device"] > 0 and each["cpu"] > 0 for each in rates)
    assert "Stand-in card" in checked.files["summary.txt"]


def test_numpyro_is_timed_beside_each_kind_of_model(folder, tmp_path):
    pytest.importorskip("numpyro", reason="`make test-latest` has NumPyro")
    checked = Checked(folder, tmp_path, "cpu", "--only=narrow-nuts,sghmc,cnn,ode", "--patience=4")
    assert checked.status == 0, checked.printed
    assert [values["numpyro"] > 0 for values in checked.figures.values()] == [True] * 4


def test_check_carries_on_and_fails_where_there_is_no_gpu(folder, tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    checked = Checked(folder, tmp_path, "--only=host,posterior,narrow-nuts", env=hidden)
    assert checked.status == 1 and list(checked.outcomes.values()) == ["FAILED"] * 3
    assert "No GPU is usable" in checked.printed


def test_a_sanitizers_finding_fails_its_step_alone(folder, tmp_path):
    """racecheck's warnings leave the exit status at 0."""
    warn = '[ "$tool" != racecheck ] || echo "========= Warning: Race reported"'
    path = mock_sanitizer(tmp_path, f'"$@"; {warn}')
    only = "--only=racecheck,synccheck"
    checked = Checked(folder, tmp_path, "cuda", only, env=standin(), path=path)
    assert checked.outcomes == {"racecheck": "FAILED", "synccheck": "passed"}
    assert checked.status == 1 and "Race reported" in checked.files["summary.txt"]


def test_a_step_that_hangs_is_ended_with_what_it_started(folder, tmp_path):
    """nvidia-smi hangs, as it does when a driver has. Its pipe is readable once it has died."""
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nexec sleep {2 * PATIENCE} >'{pipe}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)

    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        only = "--only=host,selftest"
        checked = Checked(folder, tmp_path, "cpu", only, "--patience=0.1", path=[tmp_path])
        assert select.select([reader], [], [], 10)[0]
    assert checked.outcomes == {"host": "TIMED OUT", "selftest": "passed"}


@pytest.fixture
def checks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "deploy")
    return importlib.import_module("checks.__main__")


def test_each_half_is_limited_to_ten_minutes(checks):
    for steps in checks.HALVES.values():
        assert sum(step.seconds for step in steps) <= 600


@pytest.mark.parametrize(
    ("shift", "stretch", "passes"), [(0, 1, True), (0.08, 1, False), (0, 1.05, False)]
)
def test_the_reference_posterior_catches_a_bias(checks, shift, stretch, passes):
    """The draws are exact, and found another way: by SciPy's density and NumPy's algebra."""
    posterior, generator = checks.posterior, np.random.default_rng(0)
    rows = np.loadtxt(posterior.table().splitlines()[1:], delimiter=",")
    x, y = np.c_[np.ones(len(rows)), rows[:, :-1]], rows[:, -1]

    grid = np.linspace(0.3, 3, 500)
    evidence = [stats.multivariate_normal(cov=x @ x.T + s**2 * np.eye(len(y))) for s in grid]
    weights = np.array([each.pdf(y) for each in evidence]) * stats.norm.pdf(grid)
    sigma = generator.choice(grid, 16_000, p=weights / weights.sum())

    covariance = np.linalg.inv(x.T @ x / sigma[:, None, None] ** 2 + np.eye(x.shape[1]))
    noise = np.linalg.cholesky(covariance) @ generator.normal(size=(len(sigma), x.shape[1], 1))
    draws = np.c_[covariance @ (x.T @ y) / sigma[:, None] ** 2 + noise[..., 0], sigma].T

    draws[3] += (stretch - 1) * (draws[3] - draws[3].mean()) + shift * draws[3].std()
    assert (posterior.worst_error(draws.tolist(), (0, 0)) <= posterior.MAX_ERRORS) == passes
