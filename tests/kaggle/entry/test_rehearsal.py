"""The built notebooks under papermill, in a Python without arckit, on stand-in folders.

`ARCKIT_IMAGE_PYTHON` names another Python to play Kaggle's image, and `ARCKIT_WHEELHOUSE` a real
wheelhouse for it.
"""

import os
import shutil
import subprocess
import venv
from dataclasses import replace
from pathlib import Path

import papermill
import pytest
from entries import build, edit, put
from helpers import TINY_HRM, fault_environment, read, small_tasks, write
from mounts import LAYOUTS, TASKS, make_index, make_wheel, mount
from networks import save_released_stand_in

from arckit import Pair, Task, TaskSet
from arckit.cli import main
from arckit.submission import read_submission

pytestmark = pytest.mark.slow
REAL = os.environ.get("ARCKIT_WHEELHOUSE")

# Python imports a module of this name on starting, so it shows which processes got the wheel.
WITNESS = "import os, sys\nopen(os.environ['WITNESS'], 'a').write(' '.join(sys.orig_argv) + '\\n')"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    if os.environ.get("ARCKIT_IMAGE_PYTHON"):
        return os.environ["ARCKIT_IMAGE_PYTHON"]
    image = tmp_path_factory.mktemp("image")
    venv.create(image)
    [site] = image.glob("lib/*/site-packages")
    packages = Path(papermill.__file__).parents[1]
    (site / "borrowed.pth").write_text(str(packages))  # Its own .pth files are not read.
    python = image / "bin/python"
    assert subprocess.run([python, "-c", "import arckit"], cwd=image, env={}).returncode == 1
    return python


def execute(python, notebook, folder, *parameters, **environment):
    command = [python, "-m", "papermill", Path(notebook).resolve(), "__notebook__.ipynb"]
    subprocess.run(
        [*command, *parameters],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": ""} | environment,
        check=True,
    )


def fill(python, wheels, parameters):
    (wheels / "wheelhouse.json").unlink()
    if REAL:
        shutil.copytree(REAL, wheels, dirs_exist_ok=True)
    else:
        execute(python, "build/wheels/wheels.ipynb", wheels, "-y", parameters, **make_index())


def run_kernel(python, rerun, **environment):
    environment |= {"ARCKIT_KAGGLE_ROOT": str(Path("kaggle").resolve()), "PIP_NO_INDEX": "1"}
    environment |= {"KAGGLE_IS_COMPETITION_RERUN": rerun, "HF_HUB_OFFLINE": "1"}
    execute(python, "build/submit.ipynb", "kaggle/working", **environment)


def snapshot():
    return {path: path.stat().st_mtime_ns for path in Path("kaggle/input").rglob("*")}


@pytest.mark.parametrize("rerun", ["", "1"], ids=["commit", "rerun"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_rehearsal(built, python, layout, rerun):
    # The old layout has the winners' kind of checkpoint, and the new one a model that can answer.
    if layout == "old":
        *_, wheels = mount(layout, save_released_stand_in)
    else:
        *_, wheels = mount(layout)
    suits_the_starter = ["views.keep_rows=true", "views.colors=keep_black", "train.sequences=4"]
    brief = ["train.refine=4", "run.max_effort=1"]
    preset = [] if layout == "old" else ["--preset", "architects-plus"]
    assert main(["kaggle", "build", *preset, "--set", *suits_the_starter, *brief]) == 0
    make_wheel("index", "sitecustomize", WITNESS)
    fill(python, wheels, "requirements: [sitecustomize]\nunsloth: false")
    before = snapshot()  # root may write anywhere, so permissions alone would prove nothing
    for path in before:
        path.chmod(0o555)

    run_kernel(python, rerun, WITNESS=str(Path("witness").resolve()))

    submission = read_submission("kaggle/working/submission.json", TASKS)
    report = read("kaggle/working/run/report.json")
    assert (report["tasks"], report["skipped"]) == (7 if rerun else 4, [])
    assert (report["quantization"], report["incidents"]) == ("nf4", [])
    assert report["preset"] == "architects-plus"
    assert report["training"]
    assert snapshot() == before
    assert REAL or "arckit.run.processes" in Path("witness").read_text()
    if layout == "new":
        assert sum(first.size > 1 for [(first, _)] in submission.values()) == report["tasks"]


def test_a_rerun_goes_on_with_the_adapter_that_unsloth_left(built, python):
    *_, wheels = mount("new", lambda folder: save_released_stand_in(folder, nf4=False))
    small = ["model.nf4=false", "model.dtype=float16", "train.max_tokens=128", "train.sequences=1"]
    small += ["train.batch_size=1", "train.accumulation=1", "train.checkpoint_seconds=0"]
    small += ["search.views=1", "search.greedy_fallback=true", "score.views=1", "run.max_effort=1"]
    assert main(["kaggle", "build", "--preset", "architects-2024", "--set", *small]) == 0
    fill(python, wheels, "unsloth: true")

    plan = {"unsloth": "real" if REAL else True, "faults": [("unsloth step", "crash", [4])]}
    run_kernel(python, "1", **fault_environment(".", **plan))

    report = read("kaggle/working/run/report.json")
    [incident] = report["incidents"]
    [training] = report["training"]
    [plain] = report["measurements"]
    assert "boom" in incident["message"] and plain["backend"] == "transformers"
    assert (report["tasks_answered"], training["steps"]) == (7, 7)
    assert Path("kaggle/working/run/logs/worker-0.log").read_text().count("%, loss ") == 7


def test_the_command_rehearses_the_starter_followed_by_the_hrm(built, capsys):
    first = {"preset": "starter", "settings": {"train.sequences": 8, "run.max_effort": 1}}
    second = {"preset": "hrm-small", "settings": TINY_HRM | {"hrm.fill_time": False}, "tasks": 0.5}
    assert main(["kaggle", "build", "--stages", write("stages.json", [first, second])]) == 0
    assert main(["kaggle", "rehearse", "--time-limit", "10m"]) == 0
    assert capsys.readouterr().out.count("The forecast for") == 2
    stages = read("build/rehearsal/rerun/run/report.json")["stages"]
    assert [(x["tasks"], x["failure"]) for x in stages] == [(8, None), (4, None)]


USES_ALL_THAT_TRAVELS = """
import json, subprocess
from pathlib import Path
import arckit

def solve(task):
    here = Path(__file__).parent
    first = int(subprocess.check_output([here / "bin/color"]))
    second = json.loads((here / "data/color.json").read_text())
    third = json.loads((arckit.kaggle.input_path("someone/colors") / "color.json").read_text())
    return [[[[first, second, third]]] for _ in task.test]
"""


@pytest.fixture
def travelling(built, monkeypatch):
    put({"sub/mine.py": USES_ALL_THAT_TRAVELS, "sub/bin/color": "#!/bin/sh\necho 1\n"})
    put({"sub/data/color.json": "2", "colors/color.json": "3"})
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    build("--set", "solver=sub/mine.py:solve", "--model", "", "--dataset", "someone/colors")
    build("--include", "sub/bin", "sub/data")
    return ["kaggle", "rehearse", "--mount", "someone/colors=colors"]


def test_a_worker_finds_included_files_and_a_mounted_dataset(travelling):
    assert main(travelling) == 0
    submission = read("build/rehearsal/rerun/submission.json")
    assert [attempts["attempt_1"] for [attempts] in submission.values()] == [[[1, 2, 3]]] * 8


@pytest.mark.parametrize("forgotten", ["file", "absolute path", "module", "mount", "for one task"])
def test_what_was_forgotten_fails_the_rehearsal(travelling, forgotten, capsys):
    put({"extra.py": "", "extra.txt": ""})
    lines = {
        "file": "open('extra.txt')",
        "absolute path": f"open({str(Path('extra.txt').absolute())!r})",
        "module": "__import__('extra')",
        "mount": "arckit.kaggle.input_path('someone/extra')",
        "for one task": "len(task.train) == 1 and open('extra.txt')",
    }
    edit("sub/mine.py", "    here =", f"    {lines[forgotten]}\n    here =")
    shortest = replace(TASKS[0], id="shortest", train=TASKS[0].train[:1])  # It is in no trial.
    tasks = write("tasks.json", TaskSet([shortest, *TASKS]).to_json())
    assert main([*travelling[:2], tasks, *travelling[2:]]) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert "extra" in message
    assert ("the rerun had trouble" in message) == (forgotten == "for one task")


def test_the_evaluation_kernel_scores_the_users_tasks(built, python):
    mount("new")
    put({"mine.py": "def solve(task):\n    return [[pair.input] for pair in task.test]"})
    same = Task("same", [Pair([[1]], [[1]])], [Pair([[2]], [[2]])])
    tasks = write("mine.json", TaskSet([same, *small_tasks(3)]).to_json())
    build("--set", "solver=mine.py:solve", "--evaluate", "--tasks", tasks)
    root = str(Path("kaggle").resolve())
    execute(python, "build/evaluate/evaluate.ipynb", "kaggle/working", ARCKIT_KAGGLE_ROOT=root)
    assert read("kaggle/working/run/report.json")["score"] == 0.25
