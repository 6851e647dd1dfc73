"""Jobs on Slurm give what local ones do, bit for bit, whatever happens on the way."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from backends import standin
from daemon import BINARY, environment, run_bnnd
from fitting import (
    cancel,
    codes,
    crash,
    curve,
    eventually,
    finish,
    is_computing,
    quick_job,
    run,
    submit,
    watch,
)
from shops import LINEAR, members_of, shops, sweep_job
from slurm import ON_SLURM, agree, all_draws, controller_down, held_back, queue, slurm, workers

pytestmark = pytest.mark.cluster

# Method auto compares its chains after the warm-up, which their tasks must do through the spool.
AUTOMATIC = {"target": "y", "model": {"hidden": [16, 16]}, "seed": 1}


def eight_chains(daemon, steps=500):
    lengths = {"chains": 8, "warmup": steps, "draws": 50, "options": {"thin": steps // 50}}
    return {"dataset": daemon.upload(curve(2000))["id"], "validate": False} | AUTOMATIC | lengths


def sixty_four_fits(daemon, steps=500):
    table = shops({f"shop{n}": 200 + n for n in range(64)})
    lengths = {"chains": 3, "warmup": steps, "draws": 20, "options": {"thin": steps // 20}}
    # Every group then gets the same network, so that 16 of them fill a task.
    model = AUTOMATIC["model"] | {"likelihood": "normal", "prior": "normal"}
    return sweep_job(daemon, table, **AUTOMATIC | lengths | {"model": model})


def fit_of(daemon, job):
    return daemon.get(f"/v1/fits/{job['fit']}")


def arrays_of(daemon, job):
    return [line for line in daemon.events("array_submitted") if line["job"] == job["id"]]


@pytest.mark.parametrize("make", [eight_chains, sixty_four_fits])
def test_the_fits_are_those_of_a_local_run(head, make):
    request = make(head) | {"validate": True}
    here, there = run(head, request), run(head, request | ON_SLURM)
    assert agree(all_draws(head, here), all_draws(head, there))
    for field in ("diagnostics", "validation", "warnings"):
        assert fit_of(head, here)[field] == fit_of(head, there)[field]
    assert here["stats"]["gradient_evaluations"] == there["stats"]["gradient_evaluations"]
    assert there["slurm"]["done"] == there["slurm"]["tasks"] == (4 if "by" in request else 16)
    assert "slurm" not in here and not any(head.spool.iterdir())


def test_a_predict_job_gives_the_local_file(head):
    fit = run(head, {"dataset": head.upload(curve(50))["id"], "target": "y"} | LINEAR)["fit"]
    request = {"kind": "predict", "fit": fit, "dataset": head.upload(curve(530_000))["id"]}
    here, there = run(head, request), run(head, request | ON_SLURM)
    files = [
        head.request("GET", f"/v1/jobs/{job['id']}/result", headers={"Accept": "text/csv"}).content
        for job in (here, there)
    ]
    assert there["slurm"]["tasks"] == 2 and files[0] == files[1]


def test_a_task_gets_the_gpu_that_the_daemon_asks_for(start_head):
    head = start_head("--slurm-gpus", 1, "--slurm-time", 30, env=standin())
    request = {"dataset": head.upload(curve(20))["id"], "target": "y", "seed": 1}
    request |= LINEAR | {"warmup": 20, "draws": 5}
    there = run(head, request | ON_SLURM)
    assert queue(there, "all", "%N %b %l") == ["node2 gres:gpu:1 30:00"]
    assert fit_of(head, there)["device"] == "cuda:0"
    assert agree(all_draws(head, there), all_draws(head, run(head, request | {"device": "cuda"})))


def test_more_tasks_than_an_array_holds_go_in_turns(start_head):
    head = start_head("--slurm-array-size", 3)
    request = eight_chains(head, steps=50) | {"method": "mclmc"}
    there = run(head, request | ON_SLURM)
    assert max(map(int, queue(there, "all", "%K"))) == 2
    assert sum(array["tasks"] for array in arrays_of(head, there)) == 8
    assert agree(all_draws(head, there), all_draws(head, run(head, request)))


# ---- Disturbed ----


def evaluations_of(head, job, task):
    """As far as the task has reported."""
    path = head.spool / job["id"] / f"runs/{task}/report"
    return json.loads(path.read_text())["stats"]["gradient_evaluations"] if path.exists() else 0


def freeze_in_mid_run(head, job):
    """A running task that has a checkpoint, and its process. That is stopped, so it cannot end
    before the test has had its way."""
    frozen = []

    def is_caught():
        assert head.get(f"/v1/jobs/{job['id']}")["state"] in ("queued", "running")
        for task, pid in workers(job).items():
            if (head.spool / job["id"] / f"{task}/checkpoint").exists():
                os.kill(pid, signal.SIGSTOP)
                report = json.loads((head.spool / job["id"] / f"runs/{task}/report").read_text())
                if report["state"] == "running":
                    frozen.extend([task, pid])
                    return True
                os.kill(pid, signal.SIGCONT)
        return False

    eventually(is_caught)
    return frozen


def entry_of(job, task):
    (entry,) = [line for line in queue(job, "RUNNING") if line.endswith(f"_{task}")]
    return entry


@pytest.mark.parametrize(("make", "steps"), [(eight_chains, 25_000), (sixty_four_fits, 9000)])
def test_a_killed_worker_a_requeue_and_a_killed_daemon_change_no_bit(head, make, steps):
    request = make(head, steps)
    job = submit(head, request | ON_SLURM)
    killed, pid = freeze_in_mid_run(head, job)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: pid not in workers(job).values())
    requeued, _ = freeze_in_mid_run(head, job)
    slurm("scontrol", "requeue", entry := entry_of(job, requeued))
    assert 0 < head.get(f"/v1/jobs/{job['id']}")["progress"]["fraction"] < 1
    crash(head)
    there = finish(head, job)

    assert f"{killed} FAILED" in queue(job, "all", "%K %T")
    assert "Restarts=1" in slurm("scontrol", "show", "job", entry)
    assert not there["warnings"]  # such as started_over
    assert agree(all_draws(head, there), all_draws(head, run(head, request)))


def endless(head):
    lengths = {"method": "mclmc", "chains": 2, "draws": 10**6, "options": {"thin": 200}}
    return eight_chains(head) | lengths | ON_SLURM


def assert_goes_on_from_where_it_was(head, job, task, pid):
    """The task's next worker starts with all that the last one had reported."""
    reached = evaluations_of(head, job, task)
    eventually(lambda: workers(job).get(task) not in (None, pid))
    eventually(lambda: (now := evaluations_of(head, job, task)) > reached or now < reached)
    assert evaluations_of(head, job, task) > reached > 0


def test_a_task_that_is_pre_empted_goes_on(head):
    job = submit(head, endless(head))
    task, pid = freeze_in_mid_run(head, job)
    slurm("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "-o/dev/null", "--wrap=true")
    assert_goes_on_from_where_it_was(head, job, task, pid)
    assert "PREEMPTION" in "".join(log.read_text() for log in head.spool.glob("*/logs/*"))
    cancel(head, job)


@pytest.mark.long
def test_a_task_that_runs_out_of_time_goes_on(start_head):
    head = start_head("--slurm-time", 1)
    job = submit(head, endless(head))
    eventually(lambda: len(workers(job)) == 2)
    pid = workers(job)[0]
    eventually(lambda: "0" in queue(job, "TIMEOUT", "%K"))
    assert_goes_on_from_where_it_was(head, job, 0, pid)
    cancel(head, job)


def test_a_task_that_is_requeued_on_hold_goes_on(head):
    request = quick_job(head, chains=1, method="mclmc", warmup=3_000_000, **ON_SLURM)
    job = watch(head, submit(head, request), is_computing)
    slurm("scontrol", "requeuehold", *queue(job))
    finish(head, job)
    assert "CANCELLED" in queue(job, "all", "%T")


def test_a_restarted_daemon_submits_nothing_twice(head):
    with held_back():
        job = submit(head, eight_chains(head, steps=50) | {"method": "mclmc"} | ON_SLURM)
        waiting = watch(head, job, lambda now: now.get("slurm", {}).get("reason"))["slurm"]
        assert (waiting["reason"], waiting["running"]) == ("PartitionDown", 0)
        head.kill()
        # As if it had died between sbatch and its own note of that.
        (head.spool / job["id"] / "submissions").unlink()
        head.start()
        head.restart()
    assert finish(head, job)["slurm"]["array"] == waiting["array"]
    assert len(queue(job, "all")) == 8


def test_a_job_that_fails_at_a_restart_leaves_no_task_in_the_queue(head):
    with held_back():
        job = submit(head, eight_chains(head, steps=50) | {"method": "mclmc"} | ON_SLURM)
        watch(head, job, lambda now: now.get("slurm", {}).get("array"))
        head.restart("--threads", 1)  # and no spool
        assert "--slurm-spool" in finish(head, job, "failed")["error"]["message"]
        assert not queue(job)
    head.restart("--slurm-spool", head.spool)
    head.post(f"/v1/jobs/{job['id']}/resume?wait=true", expect=200)


def test_cancel_cancels_the_array_and_keeps_the_draws(head):
    job = submit(head, endless(head))
    eventually(lambda: all(evaluations_of(head, job, task) > 2000 for task in (0, 1)))
    partial = cancel(head, job)
    assert queue(job, "all", "%T") == ["CANCELLED"] * 2 and not workers(job)
    assert fit_of(head, partial)["partial"]

    head.post(f"/v1/jobs/{job['id']}/resume")
    made = partial["stats"]["gradient_evaluations"]
    eventually(lambda: all(evaluations_of(head, job, task) > made for task in (0, 1)))
    (before,), (after,) = all_draws(head, partial), all_draws(head, cancel(head, job))
    kept = before["sample_stats/lp"].shape[1]
    assert agree([before], [{key: draws[:, :kept] for key, draws in after.items()}])
    assert after["sample_stats/lp"].shape[1] > kept

    head.delete(f"/v1/jobs/{job['id']}")
    assert not any(head.spool.iterdir())


def test_a_cancel_keeps_the_chains_that_have_had_their_turn(head):
    job = submit(head, endless(head) | {"chains": 5})
    eventually(lambda: all(evaluations_of(head, job, task) > 2000 for task in range(4)))
    fit = fit_of(head, cancel(head, job))
    assert (fit["chains"], codes(fit["warnings"])) == (4, ["chain_left_out"])


def test_a_task_may_be_run_by_hand_again_and_twice_at_once(head):
    request = sixty_four_fits(head, steps=100)
    with held_back():
        job = submit(head, request | ON_SLURM)
        watch(head, job, lambda now: now.get("slurm", {}).get("array"))
        head.stop()
        folder = head.spool / job["id"]
        with ThreadPoolExecutor(2) as pool:
            ran = pool.map(lambda task: run_bnnd("run-task", folder, task), [0, 0, 1, 1, 2, 3, 0])
        assert [done.returncode for done in ran] == [0] * 7
        assert "0 to 3" in run_bnnd("run-task", folder, 4).stderr
        assert "no job.json" in run_bnnd("run-task", head.spool, 0).stderr
        head.start()
        there = finish(head, job)
    assert agree(all_draws(head, there), all_draws(head, run(head, request)))
    assert len({item["fit"] for item in members_of(head, there)}) == 64


def test_sigterm_makes_a_checkpoint(head):
    with held_back():
        job = submit(head, endless(head))
        watch(head, job, lambda now: now.get("slurm", {}).get("array"))
        folder = head.spool / job["id"]
        with subprocess.Popen([BINARY, "run-task", folder, "0"], env=environment()) as worker:
            eventually(lambda: evaluations_of(head, job, 0))
            worker.terminate()
        assert worker.returncode == 1 and (folder / "0/checkpoint").exists()
        cancel(head, job)


def test_a_controller_that_is_down_is_shown_and_outlasted(head):
    running = submit(head, endless(head))
    eventually(lambda: len(workers(running)) == 2)
    with controller_down():
        refused = submit(head, request := eight_chains(head, steps=50) | ON_SLURM)
        assert (
            "Unable to contact slurm controller"
            in finish(head, refused, "failed")["error"]["message"]
        )
        now = watch(head, running, lambda now: now["warnings"])
        assert codes(now["warnings"]) == ["slurm_unreachable"]
        assert "Unable to contact slurm controller" in now["warnings"][0]["message"]
    watch(head, running, lambda now: not now["warnings"])
    cancel(head, running)
    assert len(arrays_of(head, running)) == 1
    resumed = head.post(f"/v1/jobs/{refused['id']}/resume?wait=true", expect=200)
    assert agree(all_draws(head, resumed), all_draws(head, run(head, request | {"executor": None})))
