"""What stays on the disk: who can read it, and what a deletion or a crash leaves."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

from daemon import BINARY, csv_of, environment, run_bnnd
from fitting import curve, eventually, quick_job, run


def open_to_others(folder):
    return [path for path in folder.rglob("*") if path.stat().st_mode & 0o077]


def holding(daemon, word):
    files = (path for path in daemon.data_dir.rglob("*") if path.is_file())
    return [path.name for path in files if word in path.read_bytes()]


def table_of_levels(prefix, count):
    return {"who": [f"{prefix}{i % count}" for i in range(4 * count)], "y": range(4 * count)}


def test_files_are_private_whatever_the_umask(start_daemon, tmp_path):
    data = tmp_path / "data"
    data.mkdir(0o755)
    careless = {"preexec_fn": lambda: os.umask(0)}
    daemon = start_daemon("--data-dir", data, **careless)
    job = run(daemon, quick_job(daemon))
    run(daemon, {"kind": "predict", "fit": job["fit"], "dataset": job["dataset"]})
    assert run_bnnd("backup", "--data-dir", data, tmp_path / "copy", **careless).returncode == 0
    assert open_to_others(data) == open_to_others(tmp_path / "copy") == []

    daemon.kill()
    for path in data.glob("bnnd.sqlite*"):
        path.chmod(0o644)  # as release 0.1.0 left them
    daemon.start()
    assert open_to_others(data) == []

    (tmp_path / "table.csv").write_bytes(csv_of(curve(30)))
    flags = ["--target=y", "--method=svi", "--device=cpu", "-o", tmp_path / "out.bnnd"]
    done = run_bnnd("fit", tmp_path / "table.csv", *flags, **careless)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "out.bnnd").stat().st_mode & 0o777 == 0o600


def test_a_deleted_datasets_levels_are_in_no_file(daemon):
    for count in [3, 900]:  # within one page of the database, and over several
        before = daemon.upload(table_of_levels("before", count))
        secret = daemon.upload(table_of_levels("Confidential", count), name="secret")
        daemon.upload(table_of_levels("after", count))
        assert holding(daemon, b"Confidential")
        daemon.delete(f"/v1/datasets/{secret['id']}")
        assert holding(daemon, b"Confidential") == []
        daemon.get(f"/v1/datasets/{before['id']}")


def test_they_go_once_another_reader_of_the_database_has_finished(daemon):
    secret = daemon.upload(table_of_levels("Classified", 3))
    script = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('BEGIN');"
    script += "print(c.execute('SELECT count(*) FROM resources').fetchall(), flush=True); input()"
    command = [sys.executable, "-c", script, daemon.data_dir / "bnnd.sqlite"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        daemon.delete(f"/v1/datasets/{secret['id']}")
        assert holding(daemon, b"Classified")
        reader.communicate(b"\n")
    eventually(lambda: not holding(daemon, b"Classified"))


def test_a_backup_that_was_killed_does_not_start(daemon, tmp_path):
    """The lock holds it up before it has copied anything."""
    command = [BINARY, "backup", "--data-dir", daemon.data_dir, tmp_path / "copy"]
    with (daemon.data_dir / "bnnd.backup-lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with subprocess.Popen(command, env=environment()) as backup:
            eventually(lambda: f" {backup.pid} " in Path("/proc/locks").read_text())
            backup.kill()

    flags = ["--port=0", "--device=cpu", "--stop-on-eof", "--data-dir", tmp_path / "copy"]
    done = run_bnnd("serve", *flags, input="")
    assert done.returncode == 1 and "cut short" in done.stderr
    assert not (tmp_path / "copy/bnnd.sqlite").exists()


def test_a_start_removes_drafts_and_the_tasks_of_jobs_that_succeeded(start_daemon):
    daemon = start_daemon()
    fitted = run(daemon, quick_job(daemon))
    scored = run(daemon, {"kind": "predict", "fit": fitted["fit"], "dataset": fitted["dataset"]})
    daemon.stop()
    (daemon.data_dir / "not-ours.part").touch()
    before = set(daemon.data_dir.rglob("*"))

    for name in [
        f"jobs/{fitted['id']}/0/checkpoint",
        f"jobs/{scored['id']}/tasks/0/piece",
        f"jobs/{scored['id']}/result.0badf00d.part",
        f"fits/{fitted['fit']}/fit.bnnd.0badf00d.part",
    ]:
        (daemon.data_dir / name).parent.mkdir(parents=True, exist_ok=True)
        (daemon.data_dir / name).touch()
    daemon.start()
    assert daemon.get(f"/v1/jobs/{scored['id']}/result")["rows"] == 60
    daemon.stop()
    assert set(daemon.data_dir.rglob("*")) == before
