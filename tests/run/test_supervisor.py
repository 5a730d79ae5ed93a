"""Real worker processes around a solver that has no model, so that faults are cheap to stage."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import termios
import time
from pathlib import Path
from threading import Thread

import psutil
import pytest
from helpers import (
    is_gone,
    read,
    small_tasks,
    stage_fake_solver,
    wait_for,
    write,
)

import arckit
from arckit import InputError, RunError, Task, lab
from arckit.llm.model_files import STARTER
from arckit.run.machine import Node, worker_environments
from arckit.submission import read_submission

TASKS = [Task(f"t{index}", task.train, task.test) for index, task in enumerate(small_tasks(6))]
BY_SIZE = [task.id for task in sorted(TASKS, key=lambda task: task.size)]
COMMAND = ["-m", "arckit", "solve", "tasks.json", "--out", "out", "--set", "train.mode=joint"]


@pytest.fixture
def stage(monkeypatch):
    def stage(*faults, **plan):
        stage_fake_solver(monkeypatch, faults, **plan)

    write("tasks.json", arckit.TaskSet(TASKS).to_json())
    stage()
    return stage


def solve(tasks=TASKS, settings=None, workers=0, **options):
    settings = {"train.mode": "joint", **(settings or {})}
    return arckit.solve(tasks, out="out", settings=settings, workers=workers, **options).report


def jobs(task=None):
    lines = Path("jobs.jsonl").read_text().splitlines() if Path("jobs.jsonl").exists() else []
    return [job for job in map(json.loads, lines) if task in (None, job["task"])]


def go():
    Path("go").touch()


def incidents(report):
    return [(each["subject"], each["cause"], each["action"]) for each in report["incidents"]]


@pytest.mark.parametrize(
    ("kind", "cause", "action", "halvings", "adapt"),
    [
        ("kill", "died", "retried", 0, True),
        ("freeze", "hung", "retried", 0, True),
        ("crash", "error", "retried", 0, True),
        ("oom", "out of memory", "retried smaller", 1, True),
        ("nan", "nan", "retried without the adapter", 0, False),
    ],
)
def test_a_failed_task_is_retried(stage, kind, cause, action, halvings, adapt):
    stage(("t2", kind, [1]))
    report = solve(settings={"run.hang_seconds": 3 if kind == "freeze" else 60}, workers=1)
    assert report["tasks_answered"] == 6 and ("task t2", cause, action) in incidents(report)
    assert [(job["memory_retries"], job["adapt"]) for job in jobs("t2")] == [(halvings, adapt)]
    assert all(job["adapt"] and not job["memory_retries"] for job in jobs() if job["task"] != "t2")


@pytest.mark.parametrize(
    ("place", "kind"),
    [("import", "refuse"), ("import", "kill"), ("training", "nan"), ("t2", "oom"), ("t2", "crash")],
)
def test_whatever_goes_wrong_with_unsloth_costs_no_answer_and_no_adapter(stage, place, kind):
    stage((f"unsloth {place}", kind, None), unsloth=True)
    report = solve(workers=2)
    assert report["tasks_answered"] == 6 and report["backend"] == "transformers"
    assert {action for *_, action in incidents(report)} == {
        "fell back to model.backend=transformers"
    }
    assert all(job["adapt"] and not job["memory_retries"] for job in jobs())


def test_unsloth_stays_if_it_was_asked_for(stage):
    stage(("unsloth import", "refuse", None), unsloth=True)
    with pytest.raises(InputError, match="unreadable"):
        solve(settings={"model.backend": "unsloth"}, workers=1)


def test_a_task_that_keeps_failing_costs_only_itself(stage):
    stage(("t2", "crash", None))
    report = solve(workers=2)
    assert report["skipped"] == report["filler"] == ["t2"]
    assert incidents(report)[-1] == ("task t2", "error", "gave up")
    assert "ZeroDivisionError: boom" in "".join(p.read_text() for p in Path("out/logs").iterdir())


def test_an_adapter_that_went_nan_is_discarded(stage):
    stage(("training", "nan", None))
    assert incidents(solve()) == [("training 0", "nan", "discarded the adapter")]
    assert [job["adapt"] for job in jobs()] == [False] * 6


def test_a_model_that_never_loads_is_an_error_not_a_zero(stage):
    stage(("loading", "crash", None))
    with pytest.raises(RunError, match=r"no worker can start.*boom"):
        solve(workers=1)
    assert len(read_submission("out/submission.json", TASKS)) == 6


def test_a_run_in_which_every_task_fails_is_an_error(stage):
    stage(("t0", "crash", None))
    with pytest.raises(RunError, match=r"no task was solved.*boom"):
        solve(TASKS[:1])


def test_a_model_that_fails_to_reload_is_tried_until_the_limit(stage, monkeypatch):
    monkeypatch.setattr("arckit.run.supervisor._REST_SECONDS", 0.1)
    stage(("t2", "kill", [1]), ("loading", "refuse", [2, 3, 4, 5]))
    assert solve(time_limit="1h", workers=1)["tasks_answered"] == 6


def test_a_broken_standard_error_does_not_end_the_run(stage):
    stage(seconds={"t2": 0.5})  # time for the progress bar to be drawn
    run = subprocess.Popen([sys.executable, *COMMAND], stderr=subprocess.PIPE)
    run.stderr.close()
    run.wait()
    assert read("out/report.json")["tasks_answered"] == 6


def test_an_idle_worker_takes_over_with_the_other_adapter(stage):
    first = min(TASKS, key=lambda task: task.size).id
    stage(hold=first)
    Thread(target=lambda: wait_for(lambda: len(jobs()) == 6) and go()).start()
    solve(workers=2)
    [slow] = jobs(first)
    taken = [job for job in jobs() if job["task"] in slow["shard"] and job != slow]
    assert len(taken) == 2
    assert all(job["pid"] != slow["pid"] and job["shard"] == slow["shard"] for job in taken)


def test_spare_time_goes_to_the_uncertain_task(stage):
    solve(time_limit="1h")
    assert [(job["task"], job["effort"]) for job in jobs()[6:]] == [("t1", e) for e in (2, 3, 4)]


def test_the_limit_counts_from_the_start_and_a_longer_one_resumes(stage):
    assert solve(time_limit="1h", started=time.time() - 3600)["tasks_answered"] == 0
    assert "6; none got its turn; give more time" in str(lab.open_run("out", TASKS))
    assert len(read_submission("out/submission.json", TASKS)) == 6
    assert solve(time_limit="2h", workers=2)["tasks_answered"] == 6


def test_a_frozen_worker_cannot_hold_the_run_past_its_limit(stage):
    stage(("t2", "freeze", None))
    report = solve(time_limit="7s", workers=1)
    assert "t2" in report["filler"] and not psutil.Process().children()


def test_a_truncated_result_is_made_anew_and_the_rest_kept(stage):
    solve()
    [path] = Path("out/candidates").glob("t3.*")
    path.write_text(path.read_text()[:50])
    report = solve()
    assert report["tasks_answered"] == 6 and [job["task"] for job in jobs()[6:]] == ["t3"]
    assert incidents(report) == [(f"candidates/{path.name}", "unreadable", "made anew")]


def test_ids_never_become_paths(stage):
    odd = [Task(name, TASKS[0].train, TASKS[0].test) for name in ("../../x", "A", "a", "é" * 300)]
    assert solve(odd)["tasks_answered"] == len(list(Path("out/candidates").iterdir())) == 4


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tasks": TASKS[1:]}, "tasks = 6 tasks"),
        ({"seed": 1}, "seed = 0, not 1"),
        ({"settings": {"search.views": 3}}, "search.views = 16, not 3"),
        ({"model": "other"}, "model = "),
    ],
)
def test_another_job_in_the_same_folder_is_refused(stage, change, cause):
    def files():
        return {path: path.read_bytes() for path in Path("out").rglob("*.json")}

    other = Path(shutil.copytree(STARTER, "other"), "model.safetensors")
    other.write_bytes(other.read_bytes()[:-9] + b"different")
    solve()
    before = files()
    with pytest.raises(InputError, match=f"out: holds a run with {cause}"):
        solve(**change)
    assert files() == before


def test_a_foreign_submission_is_not_overwritten(stage):
    write("out/submission.json", "mine")
    with pytest.raises(InputError, match=r"would overwrite submission\.json"):
        solve()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process_and_resumes(stage, ending):
    last = max(reversed(TASKS), key=lambda task: task.size).id
    stage(seconds={last: 600})
    for kind in (signal.SIGINT, signal.SIGHUP):  # a background job starts deaf to them
        signal.signal(kind, signal.default_int_handler)
    run = subprocess.Popen([sys.executable, *COMMAND], stderr=subprocess.PIPE, text=True)
    wait_for(lambda: jobs(last))
    assert len(read_submission("out/submission.json", TASKS)) == 6
    with pytest.raises(InputError, match="another run is using this folder"):
        solve()
    workers = psutil.Process(run.pid).children()
    run.send_signal(ending)
    assert "Traceback" not in run.communicate()[1]
    assert ending == signal.SIGKILL or read("out/report.json")["tasks_answered"] == 5
    wait_for(lambda: workers and all(map(is_gone, workers)))
    stage()
    assert solve()["tasks_answered"] == 6 and len(jobs()) == 7


def test_results_outlast_a_full_disk(stage):
    stage(hold=BY_SIZE[0], seconds={BY_SIZE[-1]: 1})
    run = subprocess.Popen([sys.executable, *COMMAND])
    wait_for(jobs)
    (full := Path("disk-is-full")).touch()
    go()
    wait_for(lambda: len(jobs()) >= 4)
    assert len(read_submission("out/submission.json", TASKS)) == 6
    full.unlink()
    assert run.wait() == 0 and len(list(Path("out/candidates").iterdir())) == 6
    assert incidents(read("out/report.json")) == [("run folder", "not written", "retried")]


@pytest.mark.parametrize(
    ("gpus", "workers", "node", "expected"),
    [
        ("0,1", None, Node(), ["0", "1"]),
        ("0,1,2,3", None, Node(3, 4, 1, 2), ["1", "3"]),
        ("5", 2, Node(), ["5", "5"]),
        ("", None, Node(), [""]),
    ],
)
def test_each_worker_gets_its_gpu(gpus, workers, node, expected, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
    assert [e["CUDA_VISIBLE_DEVICES"] for e in worker_environments(workers, node)] == expected


@pytest.mark.parametrize(
    ("gpus", "workers", "threads", "expected"),
    [
        ("", None, 0, [16]),
        ("", None, 1, [1] * 8),
        ("", None, 5, [5] * 3),
        ("", 1, 1, [1]),
        ("", 0, 2, [2]),
        ("", 4, 8, [4] * 4),
        ("0,1", None, 1, [8, 8]),
    ],
)
def test_a_worker_on_a_cpu_keeps_to_its_threads(gpus, workers, threads, expected, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr("arckit.run.machine._cores", lambda: 16)
    environments = worker_environments(workers, Node(), threads)
    assert [int(each["OMP_NUM_THREADS"]) for each in environments] == expected


def test_the_node_that_reports_last_counts_what_another_has_just_finished(stage, monkeypatch):
    def solve_as_node(rank, **options):
        node = {"RANK": rank, "WORLD_SIZE": 2, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
        for name, value in node.items():
            monkeypatch.setenv(name, str(value))
        return solve(**options)

    def overtake(results):
        if len(results) == 3:
            solve_as_node(1)

    report = solve_as_node(0, on_publish=overtake)
    assert report["tasks_answered"] == read("out/report.json")["tasks_answered"] == 6
    assert len(report["measurements"]) == 2


@pytest.mark.slow
def test_two_torchrun_launchers_share_the_tasks(stage):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    meeting = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    nodes = [subprocess.Popen([*launch, *meeting, f"--node-rank={n}", *COMMAND]) for n in (0, 1)]
    assert [node.wait(timeout=300) for node in nodes] == [0, 0]
    assert len(jobs()) == 6 and len({job["pid"] for job in jobs()}) == 2
    assert read("out/report.json")["tasks_answered"] == 6
    submission = read("out/submission.json")
    assert all(submission[t.id][0]["attempt_1"] == t.test[0].input.tolist() for t in TASKS)


def started(stage, **options):
    """The run waits in its second task until `go` is called."""
    stage(hold=BY_SIZE[1], seconds={BY_SIZE[2]: 0.3})
    run = subprocess.Popen([sys.executable, *COMMAND], text=True, **options)
    wait_for(lambda: len(jobs()) >= 2)
    return run


def test_a_run_that_cannot_write_anywhere_says_so(stage):
    run = started(stage, stderr=subprocess.PIPE)
    psutil.Process(run.pid).rlimit(psutil.RLIMIT_FSIZE, (0, 0))
    go()
    said = run.communicate()[1]
    assert run.returncode == 1 and "could not save submission.json" in said
    assert "no other folder takes them" in said and "Traceback" not in said


def test_results_are_rescued_from_a_folder_that_takes_no_more(stage):
    run = started(stage, stderr=subprocess.PIPE)
    Path("out").rename("was")
    Path("out").write_text("")  # root would ignore a folder's permissions
    go()
    said, [rescued] = run.communicate()[1], Path().glob("arckit-rescued-*")
    assert run.returncode == 1 and rescued.name in said and "Traceback" not in said
    assert len(lab.open_run(rescued, TASKS).results) == 6


def test_a_deleted_folder_is_made_whole_again(stage):
    run = started(stage)
    Path("out").rename("was")
    go()
    assert run.wait() == 0 and solve()["tasks_answered"] == 6 and len(jobs()) == 6


def test_a_stopped_terminal_does_not_stop_the_work(stage):
    keyboard, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    termios.tcflow(terminal, termios.TCOOFF)  # as Ctrl-S does
    go()
    assert started(stage, stderr=terminal).wait(60) == 0
    assert read("out/report.json")["tasks_answered"] == 6
    os.close(keyboard)


def test_a_run_needs_no_standard_error(stage):
    go()
    assert started(stage, preexec_fn=lambda: os.close(2)).wait() == 0
