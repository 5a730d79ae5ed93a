import shutil
from pathlib import Path

import pytest
from helpers import CASES, grid, read, small_tasks, write
from papermill.cli import _resolve_type

from arckit import InputError, Pair, Task, load_tasks, plots
from arckit.cli import main
from arckit.llm.model_files import STARTER

TASK = {
    "train": [{"input": [[1]], "output": [[2]]}],
    "test": [{"input": [[3]], "output": [[4, 5]]}],
}
SUBMISSION = {"t": [{"attempt_1": [[4, 6]], "attempt_2": [[4, 5]]}]}


def test_solve_then_score(capsys):
    write("tasks.json", small_tasks(4).to_json())
    options = [
        "--limit",
        "2",
        "--workers",
        "0",
        "--set",
        "train.enabled=false",
        "--set",
        "search.views=2",
    ]
    assert main(["solve", "tasks.json", *options]) == 0
    [folder] = Path("runs").iterdir()
    assert f"Submission: {folder}/submission.json" in capsys.readouterr().out
    assert main(["score", f"{folder}/submission.json", "tasks.json", "--limit", "2"]) == 0
    assert f"Score: {read(folder / 'report.json')['score']:.2%}" in capsys.readouterr().out
    assert main(["show", "tasks.json", "--submission", str(folder)]) == 0
    assert "attempt 2" in (shown := capsys.readouterr().out) and "first of 2 tasks" in shown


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
        ("solve t.json --set lr=1", "train.learning_rate"),
        ("solve t.json --task u", "unknown task u"),
        ("solve t.json --model linked", "model.safetensors: a link to gone, which is missing"),
        ("solve t.json --set train.enabled", "expected KEY=VALUE"),
        ("solve t.json --preset startr", "the nearest is starter"),
        ("solve t.json --model .", "not a model folder"),
        ("solve t.json --model deeper", "deeper: the weights do not fit config.json"),
        ("solve t.json --workers -1", "workers: expected a whole number from 0"),
        ("solve t.json --time-limit soon", "such as 11h30m"),
        ("solve t.json --out t.json", "t.json: cannot write there"),
        ("score t.json t.json", "task t is missing"),
        ("show t.json --task u", "unknown task u"),
        ("show t.json --png no/such.png", "no/such.png: No such file"),
        ("show t.json --png t.json", "t.json: would overwrite"),
        ("show t.json --html t.json", "t.json: would overwrite"),
        ("show t.json --html .", ".: not a file"),
        ("show t.json --html t.json/p.html", "t.json/p.html: cannot write there"),
        ("show t.json --html p.html --task u", "unknown task u"),
        ("show t.json --html p.html --submission t.json", "task t is missing"),
        ("show t.json --html p.html --png p.png", "not allowed with"),
        ("hrm finetune out t.json --solutions s.json", "--solutions: finetune trains on"),
        ("frobnicate", "invalid choice"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(command, message, capfd):
    write("t.json", TASK)
    write("ragged.json", {**TASK, "test": [{"input": [[1], [1, 2]]}]})
    shutil.copytree(STARTER, "deeper")
    write("deeper/config.json", read("deeper/config.json") | {"num_hidden_layers": 9})
    shutil.copytree(STARTER, "linked", ignore=shutil.ignore_patterns("*.safetensors"))
    Path("linked/model.safetensors").symlink_to("gone")
    assert main(command.split()) == 2
    [line] = capfd.readouterr().err.splitlines()
    assert message in line
    assert not list(Path().rglob("run.json")), "the corrected command would be refused"


def test_options_in_the_usual_order_and_a_folder_that_holds_its_own_runs(capsys):
    write("t.json", {"a": TASK, "00576224": TASK})
    Path("mine.py").write_text("solve = lambda task: [[[[4, 5]]]]")
    command = ["solve", "--set", "solver=mine.py:solve", "run.threads=0", "."]
    assert main(command) == main(command) == main([*command, "--task", "00576224"]) == 0
    assert sorted(read(path)["tasks"] for path in Path("runs").glob("*/report.json")) == [1, 2]
    for folder in Path("runs").iterdir():
        assert main(["score", str(folder), "t.json"]) == 0
    assert capsys.readouterr().out.count("Score: 100.00%") == 2


def test_the_version_and_the_settings(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert main(["settings", "nvarc-2025"]) == 0
    shown = capsys.readouterr().out
    assert shown.startswith("arckit 0.") and "hrm-small" in shown and "lora_rank=256" in shown


@pytest.mark.parametrize("name", ["wrong_color", "wrong_side"])
def test_a_lenient_score_counts_invalid_attempts_as_wrong(name, capsys):
    command = ["score", *(f"{CASES}/submissions/{x}.json" for x in (name, "tasks"))]
    assert main(command) == 2 and "--lenient" in capsys.readouterr().err
    assert main([*command, "--lenient"]) == 0
    shown = capsys.readouterr().out
    assert "Score: 50.00%" in shown and "Counted as wrong: 1 " in shown


def test_a_lenient_score_keeps_the_valid_attempt_in_its_place(capsys):
    submission = write("s.json", {"t": [{"attempt_1": [], "attempt_2": [[4, 5]]}]})
    assert main(["score", submission, write("t.json", {"t": TASK, "u": TASK}), "--lenient"]) == 0
    assert "50.00% (1 of 2 tasks); first attempts alone: 0.00%" in capsys.readouterr().out


def test_an_id_is_found_after_papermill_has_made_it_a_number():
    tasks = load_tasks(write("t.json", dict.fromkeys(["00576224", "13e47133", "1e1"], TASK)))
    assert [tasks.find(_resolve_type(name)).id for name in tasks.ids] == tasks.ids
    with pytest.raises(InputError, match="give it with -r"):
        load_tasks(write("t.json", {"13e47133": TASK, "9e999": TASK})).find(float("inf"))


def test_the_answers_include_a_late_miss_and_keep_the_order_of_the_tasks():
    pair = Pair(grid([1]), grid([2]))
    tasks = [Task(name, (pair,), (pair,)) for name in "dcba"]
    submission = {name: [[[[0 if name == "a" else 2]]]] for name in "dcba"}
    figure = plots.answers(tasks, submission, count=3)
    assert [axes.get_title("left") for axes in figure.axes[::3]] == ["d", "c", "a"]


def test_a_long_id_does_not_reach_the_next_caption():
    pair = Pair(grid([1]), grid([2]))
    task = Task("Count_the_number_of_each_color_tiles_and_make_histogram", (pair,), (pair,))
    figure = plots.answers(task, {task.id: [[[[1]], [[1]]]]})
    first, second = (axes._left_title.get_window_extent() for axes in figure.axes[:2])
    assert first.x1 < second.x0
