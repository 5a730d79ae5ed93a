"""The commands run with the Unix-only names taken away, in their workers too."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from helpers import ROOT, is_gone, read, serving, wait_for, write
from mirrors import RIGHT, TASKS

from arckit import InputError, load_tasks, solve
from arckit.run.reads import ReadLog
from arckit.run.watch import Watch
from arckit.support.plugins import as_plugin

ENVIRONMENT = {
    "PYTHONPATH": os.pathsep.join(map(str, [ROOT / "tests/without_unix", ROOT])),
    "PYTHONWARNDEFAULTENCODING": "1",
    "PYTHONIOENCODING": "cp1252",
    "OMP_NUM_THREADS": "1",
    "KAGGLE_USERNAME": "someone",
    "KAGGLE_KEY": "made-up",
}
IDS = ["CON", "회전", "a:b?", "last"]
SOLVE = ["solve", "tasks.json", "--out", "out", "--set", "solver=mine.py:solve", "--workers", "1"]
LIBRARY = """
import arckit
tasks = arckit.load_tasks("tasks.json")
model = arckit.load_model(settings={"train.sequences": 2})
model.finetune(tasks[0])
print(model.score(tasks[0], [tasks[0].test[0].output], [arckit.View()]).shape)
settings = {"train.sequences": 2, "search.views": 2, "score.views": 2}
print(arckit.solve(tasks[:2], settings=settings, workers=1).report["incidents"])
"""
LAB = """
from arckit import lab
run = lab.open_run("out", "tasks.json")
print(lab.rerank(run, "votes", "ranked").score, lab.merge([run, run], out="merged").run.score)
"""
PUSH = """
import socket, sys
from kagglesdk import kaggle_env
from arckit.cli import main

def only_loopback(host, *arguments, resolve=socket.getaddrinfo, **options):
    assert host == "127.0.0.1"
    return resolve(host, *arguments, **options)

socket.getaddrinfo = only_loopback
kaggle_env._env_to_endpoint.update(dict.fromkeys(kaggle_env.KaggleEnv, sys.argv[1]))
sys.exit(main(["kaggle", "push"]))
"""


@pytest.fixture(autouse=True)
def tasks(in_scratch_folder):
    write("tasks.json", {name: task.to_json() for name, task in zip(IDS, TASKS, strict=True)})


def start(*arguments, **options):
    environment = ENVIRONMENT | {"PATH": os.environ["PATH"], "HOME": str(Path.cwd())}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "cp1252"}
    return subprocess.Popen([sys.executable, *arguments], env=environment, **pipes, **options)


def python(*arguments):
    process = start(*arguments)
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    assert "Traceback" not in errors
    return output


def arckit(*arguments):
    return python("-m", "arckit", *arguments)


def save_solver(*lines):
    imports = "import os, pathlib, subprocess, sys, time"
    body = "\n    ".join([*lines, f"return {RIGHT}"])
    Path("mine.py").write_text(f"{imports}\ndef solve(task):\n    {body}\n", "utf-8")


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("import resource", "ModuleNotFoundError"),
        ("signal.SIGKILL", "AttributeError"),
        ("os.killpg", "AttributeError"),
        ("subprocess.run('true', process_group=0)", "not supported on Windows"),
        ("Path('tasks.json').read_text()", "EncodingWarning"),
        ("Path('link').symlink_to('tasks.json')", "privilege"),
        ("Path('con.1.json').touch()", "Invalid argument"),
        ("held = open('tasks.json', 'rb'); os.remove('tasks.json')", "being used"),
    ],
)
def test_what_windows_lacks_fails_in_a_module_of_ours(statement, error):
    imports = "import os, signal, subprocess; from pathlib import Path"
    process = start("-c", f"__name__ = 'arckit.planted'\n{imports}\n{statement}")
    assert error in process.communicate()[1].splitlines()[-1]


def test_a_run_survives_a_death_and_is_scored_shown_and_studied():
    save_solver(
        "print('█', task.id)",
        "assert subprocess.CREATE_NEW_PROCESS_GROUP",
        "if not os.path.exists('child'):",
        "    pathlib.Path('child').write_text(str(subprocess.Popen(['sleep', '60']).pid))",
        "    os._exit(9)",
    )
    arckit(*SOLVE)
    assert [each["cause"] for each in read("out/report.json")["incidents"]] == ["died"]
    assert "█ 회전" in Path("out/logs/worker-0.log").read_text("utf-8")
    child = int(Path("child").read_text())
    wait_for(lambda: not psutil.pid_exists(child) or is_gone(psutil.Process(child)), 5)
    assert "Score: 100.00%" in arckit("score", "out", "tasks.json")
    shown = arckit("show", "tasks.json", "--task", "회전", "--submission", "out")
    assert r"task \ud68c\uc804" in shown
    assert "attempt 1: right" in shown
    assert python("-c", LAB) == "1.0 1.0\n"


def test_the_alarm_interrupts_a_solver_and_leaves_ctrl_c_to_the_user():
    program = """
import signal, time
from arckit.run.alarm import OutOfTime, alarm
for seconds, act in [(0.01, int), (600, lambda: signal.raise_signal(signal.SIGINT))]:
    try:
        with alarm(time.time() + seconds):
            while True:
                act()
    except (OutOfTime, KeyboardInterrupt) as error:
        print(type(error).__name__, signal.getsignal(signal.SIGINT) is usual)
"""
    usual = "import signal; usual = print; signal.signal(signal.SIGINT, usual)"
    assert python("-c", usual + program) == "OutOfTime True\nKeyboardInterrupt True\n"


@pytest.mark.slow
def test_a_stuck_task_costs_only_itself_under_a_time_limit():
    save_solver("while task.id == 'CON': pass")
    arckit(*SOLVE, "--time-limit", "25s")
    report = read("out/report.json")
    assert report["filler"] == ["CON"]
    assert "interrupted at its deadline" in str(report["warnings"])


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process_and_resumes(ending):
    save_solver(
        "if task.id == 'last' and not os.path.exists('waiting'):",
        "    subprocess.Popen(['sleep', '600'], env={})",
        "    open('waiting', 'w')",
        "    time.sleep(600)",
    )
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts deaf to it
    run = start("-m", "arckit", *SOLVE, process_group=0)
    wait_for(Path("waiting").exists)
    family = psutil.Process(run.pid).children(recursive=True)
    os.killpg(run.pid, ending)  # as a terminal does
    assert "Traceback" not in run.communicate()[1]
    assert run.returncode == (130 if ending == signal.SIGINT else -ending)
    assert len(family) == 2
    wait_for(lambda: all(map(is_gone, family)))
    arckit(*SOLVE)
    report = read("out/report.json")
    assert report["score"] == 1
    assert report["incidents"] == []


@pytest.mark.slow
def test_the_model_trains_here_and_in_a_worker():
    assert python("-c", LIBRARY) == "(1, 1)\n[]\n"


@pytest.mark.slow
def test_an_entry_is_made_built_checked_and_pushed():
    pushed = []

    def respond(request):
        pushed.append(json.loads(request.rfile.read(int(request.headers["Content-Length"]))))
        reply = json.dumps({"url": "https://kaggle.invalid/kernel", "versionNumber": 7})
        return 200, reply.encode(), {"Content-Type": "application/json"}

    arckit("init", ".")
    with Path("notebooks/submit.py").open("a", encoding="utf-8", newline="\r\n") as script:
        script.write("\n# %%\nname = '회전'\n")
    arckit("sync")
    arckit("kaggle", "build", "--owner", "someone")
    arckit("kaggle", "check")
    with serving(respond) as address:
        python("-c", PUSH, address)
    assert "name = '회전'" in str(json.loads(pushed[-1]["text"]))


def test_a_file_is_replaced_once_its_reader_has_let_go():
    program = """
import time
from pathlib import Path
from arckit.support.files import write_json
reader = open("tasks.json", "rb")
time.sleep = lambda seconds: print("waited", reader.close())
write_json(Path("tasks.json"), "new")
"""
    assert python("-c", program) == "waited None\n"
    assert read("tasks.json") == "new"


def test_a_drives_colon_is_neither_a_split_nor_a_name():
    """Linux takes each of these Windows paths for the name of one file."""
    Path("C").mkdir()
    write(r"C:\sets\a.json", {"train": {"a": TASKS[0].to_json()}, "test": TASKS.to_json()})
    assert load_tasks(r"C:\sets\a.json:train").ids == ["a"]
    with pytest.raises(InputError, match=r"C:\\sets\\b\.json: No such file"):
        load_tasks(r"C:\sets\b.json")
    Path(r"C:\x\mine.py").write_text("def solve(task): return 7")
    assert as_plugin(r"C:\x\mine.py:solve").load()(None) == 7


@pytest.mark.parametrize(
    "event",
    [
        ("subprocess.Popen", None, 'search.exe "my rules.txt" -v', None, None),
        ("_winapi.CopyFile2", "my rules.txt", "copy.txt", 0),
    ],
)
def test_a_file_that_windows_reports_in_its_own_way_is_part_of_the_job(event):
    write("my rules.txt", 1)
    Path("out").mkdir()
    log = ReadLog(Path("out/reads.jsonl").resolve(), Path.cwd(), Path.cwd())
    Watch(log).hear(event[0], event[1:], "mine")
    write("my rules.txt", 2)
    assert log.first_change() == "my rules.txt"


def test_a_pool_works_outside_the_main_thread():
    save_solver()
    options = {"settings": {"solver": "mine.py:solve"}, "workers": 1, "time_limit": "1h"}
    with ThreadPoolExecutor() as threads:
        assert threads.submit(solve, "tasks.json", **options).result().score == 1
