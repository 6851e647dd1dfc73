"""A job outlasts the faults of a busy cluster and of NFS. Slurm is a mock; the tasks are real."""

import shutil
import time

import pytest
from fitting import cancel, crash, eventually, finish, quick_job, run, submit, watch
from mock_slurm import MockSlurm
from shops import LINEAR, shops, sweep_job
from slurm import ON_SLURM


@pytest.fixture
def mock(tmp_path):
    return MockSlurm(tmp_path / "slurm")


@pytest.fixture
def start(start_daemon, mock, tmp_path):
    def start(*flags, **variables):
        return start_daemon("--slurm-spool", tmp_path / "spool", *flags, env=mock.env | variables)

    return start


def one_task(daemon):
    return quick_job(daemon, chains=1, **ON_SLURM)


@pytest.mark.parametrize("fault", ["lost_reply", "lost_request", "busy"])
def test_a_controller_that_times_out_gets_each_task_once(start, mock, fault):
    daemon = start()
    switch = mock.fault(fault)
    run(daemon, one_task(daemon))
    assert len(mock.tasks()) == 1 and not switch.exists()


def test_a_task_that_is_requeued_on_hold_is_submitted_again(start, mock):
    daemon = start()
    mock.fault("prolog")
    run(daemon, one_task(daemon))
    assert mock.tasks()[0] == "CANCELLED" and len(mock.tasks()) == 2


def test_files_that_show_late_cost_no_retry(start, mock, tmp_path):
    """First the report shows, and then the output."""
    daemon = start("--slurm-retries", 0)
    mock.fault("late")
    job = submit(daemon, sweep_job(daemon, shops({"a": 20}), **LINEAR | ON_SLURM))
    eventually(lambda: mock.tasks() == ["COMPLETED"])
    for name, seconds in [("runs", 1.5), ("0", 0.5)]:
        assert daemon.get(f"/v1/jobs/{job['id']}?wait={seconds}")["state"] == "running"
        shutil.move(mock.folder / "node" / name, tmp_path / "spool" / job["id"] / name)
    finish(daemon, job)
    assert mock.tasks() == ["COMPLETED"]


def test_a_report_that_is_cut_while_it_is_read_harms_nobody(start, mock, tmp_path):
    """A mapping of it would raise SIGBUS, as it does on NFS when another node replaces the file."""
    daemon = start()
    mock.fault("pending")
    job = submit(daemon, one_task(daemon))
    eventually(mock.tasks)
    report = tmp_path / "spool" / job["id"] / "runs/0/report"
    report.parent.mkdir(parents=True)
    end = time.monotonic() + 1
    while time.monotonic() < end:
        report.write_bytes(b" " * 4_000_000)
        time.sleep(0.005)
    cancel(daemon, job)


def test_tasks_on_another_cluster_are_watched_and_cancelled_there(start, mock):
    daemon = start(SBATCH_CLUSTERS="far")
    mock.fault("pending")
    job = submit(daemon, one_task(daemon))
    eventually(lambda: daemon.get(f"/v1/jobs/{job['id']}").get("slurm", {}).get("reason"))
    daemon.restart(env=mock.env)  # which no longer names the cluster
    eventually(lambda: daemon.get(f"/v1/jobs/{job['id']}").get("slurm", {}).get("reason"))
    cancel(daemon, job)
    assert (mock.tasks("far"), mock.tasks()) == (["CANCELLED"], [])


def test_a_slow_cancel_is_shown_at_once_and_survives_a_crash(start, mock):
    daemon = start()
    mock.fault("pending")
    job = submit(daemon, one_task(daemon))
    eventually(mock.tasks)
    slow = mock.fault("slow_scancel")
    shown = daemon.post(f"/v1/jobs/{job['id']}/cancel")
    assert (shown["state"], shown["progress"]["phase"]) == ("cancelled", "saving")
    assert shown["finished"] is None

    crash(daemon)
    assert daemon.get(f"/v1/jobs/{job['id']}")["state"] == "cancelled"
    slow.unlink()
    daemon.delete(f"/v1/jobs/{job['id']}")
    assert mock.tasks() == ["CANCELLED"]


def test_a_start_clears_the_spool_of_its_own_leftovers_only(start, mock, tmp_path):
    spool, daemon, other = tmp_path / "spool", start(), start()
    succeeded = run(daemon, one_task(daemon))["id"]
    mock.fault("pending")
    kept, deleted, others = (
        cancel(each, watch(each, submit(each, one_task(each)), lambda now: "slurm" in now))["id"]
        for each in (daemon, daemon, other)
    )
    shutil.copytree(spool / deleted, tmp_path / "copy")
    daemon.delete(f"/v1/jobs/{deleted}")

    (tmp_path / "copy").rename(spool / deleted)
    for name in [f"{succeeded}/logs", "j_000000000000/runs", "notes"]:
        (spool / name).mkdir(parents=True, exist_ok=True)
    daemon.restart()
    assert {path.name for path in spool.iterdir()} == {kept, others, "notes"}


def test_a_node_gets_a_fit_of_groups_whole(start):
    daemon = start()
    job = run(daemon, sweep_job(daemon, shops({"a": 20, "b": 20}), **LINEAR))
    request = {"kind": "predict", "fit": job["fit"], "dataset": job["dataset"]}
    here, there = (run(daemon, request | where)["id"] for where in [{}, ON_SLURM])
    assert daemon.get(f"/v1/jobs/{here}/result") == daemon.get(f"/v1/jobs/{there}/result")
