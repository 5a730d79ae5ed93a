"""The package as users get it. Its dependencies are borrowed from the test environment."""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from helpers import ROOT, read, small_tasks, write
from mounts import mount

pytestmark = pytest.mark.slow


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_solves(source, tmp_path):
    pip = [sys.executable, "-m", "pip"]
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", ROOT)
        [package] = Path().glob("*.whl")
    else:
        shutil.copytree(ROOT, "repo", ignore=shutil.ignore_patterns(".venv*", ".git", "runs"))
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
            run("git", *command, cwd="repo")
        package = f"git+{(tmp_path / 'repo').as_uri()}"
    run(*pip, "install", "--no-deps", "--target", "site", package)

    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    where = run(sys.executable, "-c", "import arckit; print(arckit.__file__)", env=environment)
    assert where.startswith(str(tmp_path))
    tasks = write("tasks.json", small_tasks(2).to_json())
    run("site/bin/arckit", "solve", tasks, "--out", "out", env=environment)
    assert read("out/report.json")["score"] == 1
    run("site/bin/arckit", "show", tasks, "--submission", "out", "--html", "p", env=environment)
    assert (ROOT / "arckit/lab/page.js").read_text("utf-8") in Path("p").read_text("utf-8")
    if source == "wheel":
        an_entry_of_ones_own(partial(run, tmp_path / "site/bin/arckit", env=environment))


def an_entry_of_ones_own(arckit):
    arckit("init", "entry")
    assert Path("entry/notebooks/.synced/submit.json").exists()
    Path("entry/mine.py").write_text("import seven\nsolve = lambda task: [[seven.GRID]]")
    Path("entry/seven.py").write_text("GRID = [[7]]")
    options = ["--owner", "someone", "--model", "", "--set", "solver=mine.py:solve"]
    assert "Carried seven.py" in arckit("kaggle", "build", *options, cwd="entry")
    assert "Ready to push" in arckit("kaggle", "check", cwd="entry")
    assert "Answered:   8 of 8" in arckit("kaggle", "rehearse", cwd="entry")

    notebook = shutil.move("entry/build/submit.ipynb", Path.cwd())
    for folder in ("entry", "site"):
        shutil.rmtree(folder)
    mount("old")
    kaggle = {
        "ARCKIT_KAGGLE_ROOT": str(Path("kaggle").resolve()),
        "KAGGLE_IS_COMPETITION_RERUN": "1",
    }
    run(
        sys.executable,
        "-m",
        "papermill",
        notebook,
        "out.ipynb",
        cwd="kaggle/working",
        env=os.environ | kaggle,
    )
    answers = read("kaggle/working/submission.json").values()
    assert [first["attempt_1"] for [first] in answers] == [[[7]]] * 7
