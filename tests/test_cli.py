import shutil
from pathlib import Path

import pytest
from helpers import grid, read, small_tasks, write

from arckit import Pair, Task, plots
from arckit.cli import main
from arckit.llm.model_files import STARTER

TASK = {
    "train": [{"input": [[1]], "output": [[2]]}],
    "test": [{"input": [[3]], "output": [[4, 5]]}],
}
SUBMISSION = {"t": [{"attempt_1": [[4, 6]], "attempt_2": [[4, 5]]}]}


def test_solve_then_score(capsys):
    write("tasks.json", small_tasks(4).to_json())
    options = ["--limit", "2", "--set", "train.enabled=false", "--set", "search.views=2"]
    assert main(["solve", "tasks.json", *options]) == 0
    [folder] = Path("runs").iterdir()
    assert f"Submission: {folder}/submission.json" in capsys.readouterr().out
    assert main(["score", f"{folder}/submission.json", "tasks.json", "--limit", "2"]) == 0
    assert f"Score: {read(folder / 'report.json')['score']:.2%}" in capsys.readouterr().out


def test_show_marks_wrong_cells(capsys):
    command = ["show", write("t.json", TASK), "--submission", write("s.json", SUBMISSION)]
    assert main(command) == 0
    assert "attempt 1: 1 wrong\n4 6*\nattempt 2: right\n4 5 \n" in capsys.readouterr().out
    assert main([*command, "--png", "t.png"]) == 0
    assert Path("t.png").read_bytes().startswith(b"\x89PNG")


def test_pictures_cross_wrong_cells_and_keep_ids_as_text():
    pair = Pair(grid([1]), grid([4, 5]))
    figure = plots.task(Task(r"$\nosuch$", (pair,), (pair,)), [(grid([4, 6]), grid([4, 5]))])
    figure.savefig("t.png")
    crosses = [
        marks.get_offsets().tolist() for axes in figure.axes for marks in axes.collections[1:]
    ]
    assert crosses == [[[1.5, 0.5]]]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("solve missing.json", "missing.json: No such file"),
        ("solve ragged.json", "ragged.json, test[0].input: row 1 has 2 cells"),
        ("solve t.json --set train.enable=false", "the nearest is train.enabled"),
        ("solve t.json --set train.enabled", "expected KEY=VALUE"),
        ("solve t.json --preset startr", "the nearest is starter"),
        ("solve t.json --model .", "not a model folder"),
        ("solve t.json --model deeper", "deeper: the weights do not fit config.json"),
        ("solve t.json --workers 0", "workers: expected a whole number from 1"),
        ("solve t.json --time-limit soon", "such as 11h30m"),
        ("solve t.json --out t.json", "t.json: cannot write there"),
        ("score t.json t.json", "task t is missing"),
        ("show t.json --task u", "unknown task u"),
        ("show t.json --png no/such.png", "no/such.png: No such file"),
        ("hrm finetune out t.json --solutions s.json", "--solutions: finetune trains on"),
        ("frobnicate", "invalid choice"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(command, message, capfd):
    write("t.json", TASK)
    write("ragged.json", {**TASK, "test": [{"input": [[1], [1, 2]]}]})
    shutil.copytree(STARTER, "deeper")
    write("deeper/config.json", read("deeper/config.json") | {"num_hidden_layers": 9})
    assert main(command.split()) == 2
    [line] = capfd.readouterr().err.splitlines()
    assert message in line
    assert not list(Path().rglob("run.json")), "the corrected command would be refused"
