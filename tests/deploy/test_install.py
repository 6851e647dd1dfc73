"""Each way of installing bnnd fits a table outside the checkout, and leaves the machine as it was.

`make test-install` makes the packages first.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
from daemon import BINARY, PATIENCE, ROOT, environment, missing, run_bnnd

pytestmark = pytest.mark.installs

JOB = {"target": "yield", "method": "svi", "options": {"steps": 1500}, "draws": 50}

FIT_IN_PYTHON = f"""
import pathlib, bnnd
assert pathlib.Path(bnnd.__file__).with_name("py.typed").exists()
with bnnd.local(device="cpu") as client:
    fit = client.fit("plots.csv", **{JOB})
    assert fit.evaluate("plots.csv")["yield"]["rmse"] < 0.9
    print(pathlib.Path(f"/proc/{{client.pid}}/maps").read_text())
"""


def run(*command, env=None, **options):
    """The output of a command that must succeed, and that knows nothing of this make or Python."""
    foreign = ("MAKEFLAGS", "MAKELEVEL", "PYTHONPATH", "LD_LIBRARY_PATH", "BUILD")
    variables = {name: value for name, value in environment(env).items() if name not in foreign}
    done = subprocess.run(
        list(map(str, command)),
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=5 * PATIENCE,
        **options,
    )
    assert done.returncode == 0, done.stdout[-5000:]
    return done.stdout


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path, monkeypatch):
    """The table's yields vary by 1.8, and their noise by 0.4."""
    monkeypatch.chdir(tmp_path)
    Path("plots.csv").write_text(run(ROOT / "examples/make-table.sh"))


def package(pattern):
    found = list((BINARY.parent / "packages").glob(pattern))
    if len(found) != 1:
        missing(f"There is no {pattern}; `make test-install` makes it")
    return found[0]


def new_environment(*requirements):
    """The folder of programs of a new Python environment that has these and what they need."""
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    pip = [sys.executable, "-m", "pip", "--python", "venv/bin/python"]
    run(*pip, "install", "--no-compile", *requirements)
    return Path("venv/bin").absolute()


def mapped_programs(maps):
    return {Path(line.split()[-1]) for line in maps.splitlines() if re.search(r" r-xp .* /", line)}


def test_a_clone_installs_the_daemon_and_the_client(tmp_path):
    url = ROOT.as_uri()
    run("git", "clone", "--quiet", url, "clone")
    places = ["PREFIX=/opt/bnnd", f"DESTDIR={tmp_path}/staged"]
    run("make", "-C", "clone", f"-j{os.cpu_count()}", "install", "NVCC=", *places)
    shutil.rmtree("clone/build")
    installed = tmp_path / "staged/opt/bnnd"
    assert (installed / "share/man/man1/bnnd.1").exists()

    programs = new_environment(f"git+{url}#subdirectory=clients/python")
    assert not (programs / "bnnd").exists()
    maps = run(programs / "python", "-c", FIT_IN_PYTHON, env={"PATH": f"{installed}/bin:/bin"})
    assert installed / "bin/bnnd" in mapped_programs(maps)

    run("make", "-C", "clone", "uninstall", *places)
    assert not [path for path in installed.rglob("*") if path.is_file()]


def test_the_wheel_needs_nothing_else(tmp_path):
    programs = new_environment(package("*.whl"))
    bare = {"PATH": programs}
    assert run("bnnd", "--version", env=bare) == run_bnnd("--version").stdout
    (daemon,) = tmp_path.glob("venv/lib/*/site-packages/bnnd/daemon")
    mapped = mapped_programs(run("python", "-c", FIT_IN_PYTHON, env=bare))
    hosts = {re.match(r"[a-z_+]+", path.name)[0] for path in mapped if daemon not in path.parents}
    assert daemon / "bnnd" in mapped and hosts <= {"ld", "libc", "libm", "libgcc_s", "libstdc++"}

    notices = " ".join(path.name for path in (daemon / "licenses").iterdir())
    for library in [path.name for path in (daemon / "lib").iterdir()] + ["librandom123"]:
        stem = re.match(r"lib(icu|[a-zA-Z0-9]+)", library)[1].lower()
        assert stem in notices, library


@contextmanager
def installed_deb():
    """dpkg installs it, and then purges it, in a folder. It checks what it depends on against a
    copy of this machine's database."""
    root, database = Path("root").absolute(), Path("database").absolute()
    (database / "updates").mkdir(parents=True)
    root.mkdir()
    for name in ("status", "info/format"):
        (database / name).parent.mkdir(exist_ok=True)
        shutil.copy(f"/var/lib/dpkg/{name}", database / name)
    dpkg = ["dpkg", f"--instdir={root}", f"--admindir={database}", "--log=dpkg.log"]
    dpkg += ["--force-not-root,script-chrootless,bad-path", "--no-triggers", "--path-include=*"]
    run(*dpkg, "--install", package("*.deb"))
    yield root
    run(*dpkg, "--purge", "bnnd")
    assert not [path for path in root.rglob("*") if path.is_file()]


@contextmanager
def serving(command):
    """As the unit would start it, but on a port and a folder of the test's own."""
    settings = environment({"BNND_PORT": 0, "BNND_DATA_DIR": "data", "BNND_DEVICE": "cpu"})
    with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def test_the_deb_serves_and_its_unit_is_sound():
    with installed_deb() as root:
        unit = (root / "lib/systemd/system/bnnd.service").read_text()
        unit = unit.replace("=/usr/bin/bnnd", f"={root}/usr/bin/bnnd")
        Path("bnnd.service").write_text(unit)
        assert run("systemd-analyze", "verify", "--man=no", "./bnnd.service") == ""
        rating = ["security", "--offline=true", "--threshold=30", "./bnnd.service"]
        unmet = re.findall(r"^(?:✗|-) (\w+)=", run("systemd-analyze", *rating), re.M)
        needed_by_gpus = {"PrivateDevices", "DeviceAllow", "MemoryDenyWriteExecute", "ProcSubset"}
        assert needed_by_gpus <= set(unmet)
        assert "ProtectHome=read-only" in unit and "BNND_ALLOW_GROUP=bnnd-users" in unit
        notice = (root / "usr/share/doc/bnnd/licenses/librandom123-dev").read_text()
        assert notice in (root / "usr/share/doc/bnnd/copyright").read_text()  # all a slim image has

        command = shlex.split(re.search(r"^ExecStart=(.*)", unit, re.M)[1])
        with serving(command) as url, requests.Session() as session:
            session.trust_env = False
            table = Path("plots.csv").read_bytes()
            session.post(f"{url}/v1/datasets?name=plots", table).raise_for_status()
            job = session.post(f"{url}/v1/jobs?wait=true", json=JOB | {"dataset": "plots"}).json()
            scores = session.post(f"{url}/v1/fits/{job['fit']}/evaluate", table).json()
        assert scores["targets"]["yield"]["rmse"] < 0.9


def test_the_man_page_says_all_that_help_does():
    manual = BINARY.with_name("bnnd.1")
    assert run("mandoc", "-Tlint", "-Wwarning", manual) == ""
    page = "".join(re.sub(".\b", "", run("mandoc", "-Tascii", manual)).split())
    commands = re.findall(r"^  (\w+)", run_bnnd("--help").stdout, re.M)
    assert "serve" in commands
    for command in commands:
        told = re.sub(r"Usage:|Flags:|\s", "", run_bnnd(command, "--help").stdout)
        assert told in page


def test_the_deployments_set_only_what_serve_reads():
    read = set(re.findall(r"\[(BNND_\w+)\]", run_bnnd("serve", "--help").stdout))
    files = [*ROOT.glob("deploy/d[eo]*/*"), ROOT / "deploy/kubernetes.yaml"]
    named = {name for path in files for name in re.findall(r"BNND_\w+", path.read_text())}
    assert named and named <= read
