import dataclasses
import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, TINY_HRM, read, small_tasks, stage_fake_solver, write
from mounts import LAYOUTS, MODEL, TASKS, make_wheel, mount
from networks import save_released_stand_in
from safetensors.numpy import save_file

import arckit
from arckit import InputError, RunError, TaskSet
from arckit.hrm.curriculum import pretrain
from arckit.kaggle import Kernel, input_path
from arckit.kaggle.inputs import find_input
from arckit.kaggle.options import SolveOptions
from arckit.submission import read_submission
from arckit.support.files import notes_header
from arckit.support.settings import flatten

LONGEST = max(reversed(TASKS), key=lambda task: task.size).id


@pytest.fixture
def solve(monkeypatch):
    def solve(rerun, *faults, evaluate=None, options=None, **plan):
        stage_fake_solver(monkeypatch, faults, **plan)
        monkeypatch.setenv("KAGGLE_IS_COMPETITION_RERUN", rerun)
        kernel = Kernel("arc-prize-2024", "someone/arckit-wheels", evaluate)
        needs_processes = "unsloth" in plan or any(place == "loading" for place, *_ in faults)
        workers = {} if needs_processes else {"workers": 0}
        return kernel.solve(model=MODEL, **workers | (options or {}))

    monkeypatch.setenv("ARCKIT_KAGGLE_ROOT", "kaggle")
    return solve


def answered():
    submission = read_submission("kaggle/working/submission.json", TASKS)
    return [task_id for task_id, [(first, _)] in submission.items() if first.size > 1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_commit_run_is_short_and_tries_the_longest_task(solve, layout, capsys):
    mount(layout)
    solve("")
    shown = capsys.readouterr().out
    assert "is a trial on 4 of 7 tasks" in shown
    assert "peak GiB" in shown
    assert "hours used" in shown
    assert len(answered()) == 4
    assert LONGEST in answered()


def test_an_attached_adapter_is_not_mistaken_for_the_base_model_inside_it(solve):
    model = arckit.load_model(settings=QUICK | {"model.dtype": "float16"})
    model.finetune(TASKS[0])
    _, folder, _ = mount("new", model.save)
    assert (folder / "base/config.json").exists()
    assert Path(solve("1").report["model"]).resolve() == folder


def test_the_named_model_is_picked_and_a_tie_is_an_error(solve):
    _, model, _ = mount("new")
    shutil.copytree(model, "kaggle/input/models/other/model/transformers/default/1")
    assert find_input("config.json", MODEL).parent.resolve() == model
    with pytest.raises(InputError, match=r"several inputs fit: .*dfranzen.*other"):
        find_input("config.json")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("wanted", ["a/b/Transformers/default/1", MODEL[:-1] + "2", "starter"])
def test_a_model_that_is_not_mounted_is_not_replaced_by_another(solve, layout, wanted):
    mount(layout)
    with pytest.raises(InputError, match=f"no config.json in {wanted}; .* Others have one"):
        find_input("config.json", wanted)


@pytest.mark.parametrize(("rerun", "attached"), [("", False), ("1", True)])
def test_the_hrm_starts_from_random_weights_or_an_attached_model(rerun, attached, monkeypatch):
    options = {"preset": "hrm-small", "settings": flatten(TINY_HRM) | {"hrm.finetune.steps": 20}}
    _, folder, _ = mount("new", lambda folder: pretrain(folder, TASKS, **options))
    monkeypatch.setenv("ARCKIT_KAGGLE_ROOT", "kaggle")
    monkeypatch.setenv("KAGGLE_IS_COMPETITION_RERUN", rerun)
    run = Kernel("arc-prize-2024").solve(model=MODEL if attached else "", workers=0, **options)
    assert run.report["model"] == (os.path.relpath(folder) if attached else None)
    assert len(run.results) == (7 if rerun else 4) and not run.report["warnings"]
    assert run.report["equivalent_steps"]["finetuning"] == (20 if rerun else 8)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_own_solver_gets_its_attached_folder_whatever_is_in_it(solve, layout):
    _, model, _ = mount(layout, lambda folder: write(folder / "parts/weights.pt", ""))
    run = solve("1", options={"settings": {"solver": lambda task: [[]]}})
    assert Path(run.report["model"]).resolve() == model


def spoil_wheels(data, model, wheels):
    wheel = make_wheel(wheels, "old", tag="cp38-cp38-manylinux2014_x86_64")
    write(wheels / "wheelhouse.json", {"format_version": 1, "wheels": [wheel.name]})


def lose_a_wheel(data, model, wheels):
    write(wheels / "wheelhouse.json", {"format_version": 1, "wheels": ["gone-1-py3-none-any.whl"]})


@pytest.mark.parametrize(
    ("spoil", "faults", "cause", "rescued"),
    [
        (spoil_wheels, [], "not for Python", 7),
        (lose_a_wheel, [], "pip install failed", 7),
        (lambda data, model, wheels: shutil.rmtree(model), [], "no config.json", 0),
        (
            lambda data, *_: write(data / "arc-agi_test_challenges.json", 1),
            [],
            "no tasks found",
            0,
        ),
        (lambda *_: None, [(LONGEST, "oom", None)], "out of memory", 6),
        (lambda *_: None, [("loading", "crash", [1, 2, 3, 4, 5, 6])], "boom", 7),
    ],
)
def test_the_commit_run_fails_loudly_where_the_rerun_degrades(solve, spoil, faults, cause, rescued):
    spoil(*mount("old"))
    with pytest.raises((InputError, RunError), match=cause):
        solve("", *faults)
    shutil.rmtree("kaggle/working")
    Path("kaggle/working").mkdir()
    solve("True", *faults)
    assert len(answered()) == rescued


def test_a_second_try_keeps_the_first_ones_answers(solve):
    mount("old")
    run = solve("1", (LONGEST, "kill", [1]), ("loading", "crash", [2, 3, 4, 5]))
    assert run.tasks.ids == [LONGEST] and len(answered()) == 7


def test_the_commit_run_says_which_backend_trains_faster(solve, capsys):
    mount("new")
    solve("", unsloth=True)
    advice = "; push with --set model.backend=transformers"
    assert f"transformers trains 2.00 times as fast as unsloth{advice}" in capsys.readouterr().out


def test_a_broken_unsloth_does_not_fail_the_commit_run(solve):
    mount("new")
    run = solve("", ("unsloth import", "crash", None), unsloth=True)
    assert len(answered()) == 4 and "Fallback:   worker 0 fell back to" in str(run)


@pytest.mark.parametrize("has_sample", [True, False])
def test_a_malformed_hidden_task_costs_only_itself(solve, has_sample):
    data, *_ = mount("new")
    tasks = TASKS.to_json()
    pair = {"input": [[1]], "output": [[1]]}
    tasks["ragged"] = {"train": [pair], "test": [{"input": [[1, 2], [3]]}, {"input": [[1]]}]}
    tasks["ten"] = {"train": [pair | {"output": [[10]]}], "test": [pair] * 3}
    tasks |= {"bare": {"train": [], "test": [pair]}, "nothing": None}
    write(data / "arc-agi_test_challenges.json", tasks)
    if not has_sample:
        (data / "sample_submission.json").unlink()
    solve("1")
    submission = read("kaggle/working/submission.json")
    filler = {"attempt_1": [[0]], "attempt_2": [[0]]}
    for name, count in {"ragged": 2, "ten": 3, "bare": 1, "nothing": 1}.items():
        assert submission.pop(name) == [filler] * count
    assert list(submission) == TASKS.ids and [filler] not in submission.values()


def test_an_evaluation_scores_the_public_tasks_with_the_real_settings(solve):
    data, *_ = mount("old")
    tasks = small_tasks(9)
    write(
        data / "arc-agi_evaluation_challenges.json",
        TaskSet(t.without_answers() for t in tasks).to_json(),
    )
    write(
        data / "arc-agi_evaluation_solutions.json",
        {t.id: [t.test[0].input.tolist()] for t in tasks},
    )
    run = solve("", evaluate=6)
    assert (len(run.results), run.score, run.report["config"]["train"]["sequences"]) == (6, 1, 320)
    assert not Path("kaggle/working/submission.json").exists()
    assert len(solve("", evaluate=True, options={"seed": 1}).results) == 9  # as after an edit
    assert read("kaggle/working/run-earlier-1/report.json")["tasks"] == 6


OWN_SOLVER = """
from pathlib import Path
import numpy as np
from arckit.support.files import notes_header
from safetensors.numpy import save_file

class SavesCheckpoints:
    def __init__(self, setup):
        weights = {"weight": np.zeros(1)}
        save_file(weights, setup.checkpoints / "joint-0.safetensors", notes_header())
        save_file(weights, setup.checkpoints / "mine.safetensors")
        Path("saved-in").write_text(str(setup.checkpoints.resolve()))

    def solve(self, task):
        return [[]]
"""


@pytest.mark.parametrize("stage", ["", "stages/1"])
@pytest.mark.parametrize("keep_adapters", [False, True])
def test_only_the_adapters_of_this_run_stay_out_of_the_output(keep_adapters, stage, monkeypatch):
    monkeypatch.setenv("KAGGLE_IS_COMPETITION_RERUN", "1" if stage else "")
    monkeypatch.setenv("ARCKIT_KAGGLE_ROOT", "kaggle")
    mount("new")
    earlier = Path("kaggle/working/run/other/checkpoints/joint-1.safetensors")
    earlier.parent.mkdir(parents=True)
    save_file({"weight": np.zeros(1)}, earlier, notes_header())
    Path("own.py").write_text(OWN_SOLVER)
    settings = {"solver": "own.py:SavesCheckpoints", "train.keep_adapters": keep_adapters}
    Kernel("arc-prize-2024").solve(settings=settings, stages=[{}] if stage else None, workers=0)

    checkpoints = Path("kaggle/working/run", stage, "checkpoints").absolute()
    saved_in = Path(Path("saved-in").read_text())
    assert (saved_in == checkpoints) == saved_in.exists() == keep_adapters
    assert not checkpoints.is_symlink()
    assert (checkpoints / "joint-0.safetensors").exists() == keep_adapters
    assert (checkpoints / "mine.safetensors").exists()
    assert earlier.exists()


def test_the_reruns_second_try_resumes_with_the_adapters(monkeypatch):
    monkeypatch.setenv("ARCKIT_KAGGLE_ROOT", "kaggle")
    monkeypatch.setenv("KAGGLE_IS_COMPETITION_RERUN", "1")
    mount("new")
    adapters = []

    def fail_once(runner):
        adapters.append({p.resolve(): p.stat().st_mtime_ns for p in output.glob("checkpoints/*")})
        if len(adapters) == 1:
            next(output.glob("candidates/*")).unlink()
            raise RunError("the first try fails")

    output = Path("kaggle/working/run").absolute()
    monkeypatch.setattr("arckit.run.runner.Runner.check_something_worked", fail_once)
    run = Kernel("arc-prize-2024").solve(model=MODEL, settings=QUICK, workers=0)
    first, second = adapters
    [joint] = first
    assert second == first
    assert not joint.is_relative_to(output.parent)
    assert len(run.results) == 7
    assert not joint.parent.exists()
    assert not list(output.glob("checkpoints/*"))
    assert run.report["measurements"][0]["adapter_bytes"] > 0


def test_a_link_to_the_adapters_of_an_ended_session_is_replaced(solve):
    mount("new")
    Path("kaggle/working/run").mkdir()
    Path("kaggle/working/run/checkpoints").symlink_to("gone")
    assert solve("1").folder.name == "run"
    assert len(answered()) == 7


def test_such_a_link_in_another_run_does_not_fail_the_commit_run(solve):
    mount("new")
    Path("kaggle/working/other").mkdir()
    Path("kaggle/working/other/checkpoints").symlink_to("arckit-checkpoints-gone")
    solve("")
    assert len(answered()) == 4


@pytest.mark.parametrize("dataset", ["someone/tables", "SomeOne/Tables/3"])
@pytest.mark.parametrize("folder", ["tables", "datasets/someone/tables"])
def test_a_dataset_is_found_in_either_layout(dataset, folder, monkeypatch):
    monkeypatch.setenv("ARCKIT_KAGGLE_ROOT", "kaggle")
    for other in ("datasets/another/tables", "datasets/a/b/someone/tables", folder):
        Path("kaggle/input", other).mkdir(parents=True)
    assert input_path(dataset, local="mine") == Path("kaggle/input", folder).absolute()
    with pytest.raises(InputError, match="someone/other is not there; build with --dataset"):
        input_path("someone/other", local="mine")


def test_on_the_users_machine_a_dataset_is_the_local_folder(monkeypatch):
    monkeypatch.setenv("ARCKIT_KAGGLE_ROOT", "missing")
    assert input_path("someone/tables", local="mine") == Path("mine").absolute()
    with pytest.raises(InputError, match="local=DIR"):
        input_path("someone/tables")
    with pytest.raises(InputError, match="as OWNER/SLUG"):
        input_path("../tables")


def test_an_evaluation_scores_the_tasks_in_a_dataset(solve):
    mount("new")
    tasks = small_tasks(3)
    folder = Path("kaggle/input/datasets/someone/mine")
    write(folder / "sets/a.json", TaskSet(task.without_answers() for task in tasks).to_json())
    write(folder / "b.json", {task.id: [task.test[0].input.tolist()] for task in tasks})
    options = {"tasks": "someone/mine/sets/a.json", "solutions": "someone/mine/b.json"}
    run = solve("", evaluate=2, options=options)
    assert (run.tasks.ids, run.score) == (tasks.ids[:2], 1)


@pytest.mark.parametrize("off", [False, 0])
def test_solutions_are_scored_in_full_when_evaluate_is_off(solve, off):
    mount("new")
    tasks = small_tasks(3)
    questions = write("a.json", TaskSet(task.without_answers() for task in tasks).to_json())
    solutions = write("b.json", {task.id: [task.test[0].output.tolist()] for task in tasks})
    run = solve("", evaluate=off, options={"tasks": questions, "solutions": solutions})
    assert run.tasks.ids == tasks.ids


def test_a_tasks_file_in_the_run_folder_is_kept(solve):
    mount("new")
    mine = write("kaggle/working/run/tasks.json", TASKS.to_json())
    solve("", options={"tasks": mine, "workers": 1})
    assert read(mine) == TASKS.to_json()


def test_the_preset_follows_the_attached_model(solve):
    mount("new", save_released_stand_in)
    trial = solve("", options={"workers": 1}).report
    assert trial["preset"] == "architects-plus"
    assert trial["config"]["train"]["refine"] == 12  # Only that preset's trial refines.
    shutil.rmtree("kaggle")
    mount("new")
    assert solve("1", options={"workers": 1}).report["preset"] == "starter"


def test_a_kernel_without_the_public_hashes_gives_no_score(solve, monkeypatch):
    monkeypatch.setattr("arckit.kaggle.kernel.PUBLIC_HASHES", Path("missing"))
    with pytest.raises(InputError, match="push --evaluate"):
        solve("", evaluate=True)


def test_the_kernel_takes_every_option_of_solve():
    options = inspect.signature(arckit.solve).parameters.keys() - {"tasks"}
    assert {field.name for field in dataclasses.fields(SolveOptions)} == options


def test_importing_the_kernel_loads_none_of_the_building_code():
    code = "import sys\nfrom arckit.kaggle import Kernel, build_wheelhouse\nprint(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "arckit.kaggle.kernel" in modules
    assert "arckit.kaggle.entry" not in modules


def test_the_forecast_warns_of_tasks_that_would_go_unanswered(solve, capsys):
    data, *_ = mount("new")
    tasks = small_tasks(300)
    write(data / "arc-agi_test_challenges.json", tasks.to_json())
    options = {"settings": {"search.views": 1}, "time_limit": "20s", "workers": 1}
    solve("", seconds=dict.fromkeys(tasks.ids, 0.2), options=options)
    assert "tasks would go unanswered" in capsys.readouterr().out
