"""The built notebooks under papermill, in a Python without arckit, on stand-in folders.

`ARCKIT_IMAGE_PYTHON` names another Python to play Kaggle's image, and `ARCKIT_WHEELHOUSE` a real
wheelhouse for it.
"""

import os
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
from helpers import read
from mounts import LAYOUTS, TASKS, make_wheel, mount
from networks import save_released_stand_in

from arckit.answers.submissions import read_submission
from arckit.cli import main

pytestmark = pytest.mark.slow

# Python imports a module of this name on starting, so it shows which processes got the wheel.
WITNESS = "import os, sys\nopen(os.environ['WITNESS'], 'a').write(' '.join(sys.orig_argv) + '\\n')"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    if other := os.environ.get("ARCKIT_IMAGE_PYTHON"):
        return other
    venv.create(image := tmp_path_factory.mktemp("image"))
    [site] = image.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))  # but not its .pth files
    python = image / "bin/python"
    assert subprocess.run([python, "-c", "import arckit"], cwd=image).returncode == 1
    return python


def execute(python, notebook, folder, *parameters, **environment):
    command = [python, "-m", "papermill", Path(notebook).resolve(), "__notebook__.ipynb"]
    subprocess.run([*command, *parameters], cwd=folder, env=os.environ | environment, check=True)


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
    assert main(["kaggle", "build", "--set", *suits_the_starter, "run.max_effort=1"]) == 0
    index = make_wheel("index", "sitecustomize", WITNESS).parent.resolve()
    if real := os.environ.get("ARCKIT_WHEELHOUSE"):
        shutil.copytree(real, wheels, dirs_exist_ok=True)
    else:
        wanted = ["-y", "requirements: [sitecustomize]"]
        offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(index)}
        execute(python, "build/wheels/wheels.ipynb", wheels, *wanted, **offline)
    before = snapshot()  # root may write anywhere, so permissions alone would prove nothing
    for path in before:
        path.chmod(0o555)

    execute(
        python,
        "build/submit.ipynb",
        "kaggle/working",
        ARCKIT_KAGGLE_ROOT=str(Path("kaggle").resolve()),
        KAGGLE_IS_COMPETITION_RERUN=rerun,
        WITNESS=str(Path("witness").resolve()),
        HF_HUB_OFFLINE="1",
    )

    submission = read_submission("kaggle/working/submission.json", TASKS)
    report = read("kaggle/working/run/report.json")
    assert (report["tasks"], report["skipped"]) == (7 if rerun else 4, [])
    assert (report["quantization"], report["incidents"]) == ("nf4", [])
    assert report["training"] and snapshot() == before
    assert real or "arckit.run.worker" in Path("witness").read_text()
    if layout == "new":
        assert sum(first.size > 1 for [(first, _)] in submission.values()) == report["tasks"]
