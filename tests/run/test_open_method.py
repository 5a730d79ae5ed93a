"""Hooks, subclasses and own settings in whole runs, and the weights that a run gives back."""

import os
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
from helpers import QUICK, read, small_tasks, write

import arckit
from arckit import InputError, lab
from arckit.cli import main
from arckit.llm.model_files import STARTER
from arckit.presets import configure
from arckit.run.preflight import try_hooks
from arckit.run.solvers import describe_solver
from arckit.run.weights import _without_own_code

TASKS = small_tasks(3)
PER_TASK = {"train.sequences": 8, "search.views": 2, "score.views": 2, "train.known_loss": 0}
MINE = """\
import arckit
from functools import partial
from arckit import LanguageModelSolver as Ours

class Empty(Ours):
    pass

class Upright(Empty):
    def views(self, task, count, purpose, copies=1):
        return [arckit.View()] * copies

class Short(Ours):
    def solve(self, task):
        pass

def paint(task, color=1, *, value=None):
    with open("got", "w") as log:
        print(repr(value), file=log)
    return [[[[color]]]]

def weights(pair, boost=0):
    return 1 + boost * (pair.output > 0)

def only(task, test):
    if task.id in open("bad").read():
        raise KeyError("oops")
    return arckit.Constraint(shapes=[(2, 2)])

def neighbors(task):
    return [task.train]

blue = partial(paint, value=2)

def bare(function):
    return lambda *arguments, **options: function(*arguments, **options)

@bare
def hidden(task, color=1):
    return [[[[color]]]]

class Forgetful(Ours):
    def train(self, task, budget):
        super().train(task, budget)
"""


@pytest.fixture(autouse=True)
def mine():
    Path("mine.py").write_text(MINE)
    write("tasks.json", TASKS.to_json())


def solve(settings, tasks=TASKS, **options):
    return arckit.solve(tasks, settings=settings, workers=0, **options)


def evidence(run):
    results = {name: run.results[name].candidates[0] for name in run.tasks.ids}
    return {name: [(c.grid.tolist(), c.found, c.scores) for c in x] for name, x in results.items()}


@pytest.mark.parametrize("settings", [QUICK, PER_TASK])
def test_an_empty_subclass_is_run_as_the_built_in_solver_is(settings):
    class Empty(arckit.LanguageModelSolver):
        pass

    built_in = solve(settings)
    for solver in ("mine.py:Empty", Empty):
        run = solve(settings | {"solver": solver})
        assert evidence(run) == evidence(built_in) and run.losses == built_in.losses
        assert run.report["config"]["score"]["rule"] == "consistent"
        config = configure(settings=settings | {"solver": solver})
        plan = describe_solver(config).plan(config)
        assert (plan.shared_training, plan.own_training) == (
            (2, 0) if settings is QUICK else (0, 8)
        )


def test_a_subclass_overrides_a_method_in_a_worker_and_resumes():
    settings = QUICK | {"solver": "mine.py:Upright", "my.copies": 3}
    run = arckit.solve(TASKS, settings=settings, workers=1, time_limit="10m")
    assert all(result.score_views == [arckit.View()] * 3 for result in run.results.values())
    assert run.report["training"] and run.report["measurements"][0]["backend"] == "transformers"
    again = solve(settings)
    assert again.folder == run.folder and again.report["model_calls"] == run.report["model_calls"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver": "mine.py:Short"}, r"line 13, in solve: expected .*solve\(task, budget, prev"),
        ({"search.constraint": "mine.py:only"}, "line 25, in only: FileNotFoundError"),
        ({"search.constraint": "mine.py:paint"}, r"line 16, in paint: expected an arckit\.Constr"),
        ({"train.weights": "mine.py:only"}, r"line 24, in only: expected a function weights\(pair"),
        ({"train.tasks": "mine.py:neighbors"}, r"line 29, in neighbors: .*expected arckit\.Task"),
    ],
)
def test_a_mistake_ends_the_run_before_any_training(settings, message):
    with pytest.raises(InputError, match=f"mine.py, {message}"):
        solve(QUICK | settings, out="out")
    assert not list(Path("out/checkpoints").iterdir())


def test_a_hook_that_fails_on_one_task_costs_only_that_task():
    Path("bad").write_text(TASKS[0].id)
    run = solve(QUICK | {"search.constraint": "mine.py:only", "search.method": "greedy"})
    assert run.report["skipped"] == [TASKS[0].id] and run.losses
    assert "mine.py, line 26, in only: KeyError" in str(run)
    assert {c.grid.shape for x in run.results.values() for c in x.candidates[0]} == {(2, 2)}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("3", 3), ("1e-3", 0.001), ("true", True), ("False", False), ("null", None)],
        *[("red", "red"), ("007", "007"), ('"3"', "3"), ("", ""), ("(1, 2)", [1, 2])],
        *[('{"a.b": {"c": 1}}', {"a.b": {"c": 1}}), ("{}", {})],
    ],
)
def test_an_own_setting_is_any_json_value_and_part_of_the_job(text, value, capsys):
    command = ["solve", "tasks.json", "--out", "o", "--workers", "0", "--set"]
    command.append("solver=mine.py:blue")
    assert main([*command, f"my.value={text}"]) == 0 == main([*command, f"my.value={text}"])
    assert Path("got").read_text() == f"{value!r}\n"
    assert read("o/report.json")["config"]["my"] == {"value": value}
    assert main([*command, "my.value=5"]) == 2 == main(command)
    assert "not unset; choose another folder" in capsys.readouterr().err


def test_each_kind_of_code_gets_its_settings():
    @dataclass(frozen=True)
    class Painter:
        color: int = 1

        def solve(self, task, size=1):
            return [[[[self.color] * size]]]

    class Shift:
        def __init__(self, by):
            self.by = by

        def apply(self, grid):
            return (grid + self.by) % 10

        def undo(self, grid):
            return (grid - self.by) % 10

    def merit(candidate, rivals, task, test, sign):
        return sign * candidate.grid.max()

    def attempts(settings):
        return [grid.tolist() for grid in solve(settings, TASKS[:1]).submission[TASKS[0].id][0]]

    settings = {"solver": Painter, "views.extra": [Shift], "score.rule": merit}
    settings["my"] = {"color": 7, "size": 2, "by": 3, "sign": -1}
    assert attempts(settings) == [[[4, 4]], [[7, 7]]]
    painter = Painter(5)
    assert attempts({"solver": painter, "my.size": 3})[0] == [[5, 5, 5]]
    assert attempts({"solver": painter})[0] == [[5]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"my.color": 2}, "my.color: no function or class .* has a parameter color"),
        ({"solver": "mine.py:paint", "my.boost": 2}, "my.boost: no function"),
        ({"solver": "mine.py:paint", "my.color": {1}}, "my.color: expected a JSON value"),
        ({"solver": "mine.py:paint", "my.color.red": 1}, "my.color.red: expected my.NAME"),
    ],
)
def test_an_own_setting_that_nothing_takes_is_refused(settings, message):
    for start in (solve, lambda settings: arckit.load_model(settings=settings)):
        with pytest.raises(InputError, match=message):
            start(settings)
    assert not Path("runs").exists()


def test_each_stage_gets_the_own_settings_that_it_takes():
    stages = [{"settings": {"solver": "mine.py:paint"}}]
    stages.append({"settings": QUICK | {"train.weights": "mine.py:weights"}})
    run = solve({"my.color": 4, "my.boost": 9}, stages=stages)
    given = [read(run.folder / f"stages/{n}/report.json")["config"]["my"] for n in (1, 2)]
    assert given == [{"color": 4}, {"boost": 9}]
    assert run.losses != solve(QUICK).losses
    assert_gives_its_weights(run.model, lab.open_run(run.folder / "stages/2", TASKS))
    with pytest.raises(InputError, match=r"my\.bost: no stage's code has a parameter bost"):
        solve({"my.bost": 9}, stages=stages)


def test_adapters_are_taken_only_if_the_settings_of_their_training_agree():
    settings = QUICK | {"train.weights": "mine.py:weights", "my.boost": 1}
    first = solve(settings)
    with pytest.raises(InputError, match=r"was trained with my\.boost = 1, not 2"):
        solve(settings | {"my.boost": 2}, adapters=first.folder)


def assert_gives_its_weights(model_of, run):
    for task in run.tasks:
        result = run.results[task.id]
        best = result.candidates[0][0]
        scores = model_of(task.id).score(task, [best.grid], result.score_views)[0]
        assert scores.tolist() == pytest.approx(list(best.scores.values()), abs=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        QUICK | {"train.learning_rate": 3e-3},
        PER_TASK | {"train.keep_adapters": True},
        PER_TASK | {"train.enabled": False},
    ],
)
def test_a_run_gives_the_weights_that_answered(settings):
    run = solve(settings | {"train.weights": "mine.py:weights"})
    Path("mine.py").write_text("raise SystemExit")
    assert_gives_its_weights(lab.open_run(run.folder, TASKS).model, run)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (PER_TASK, r"were not kept; train\.keep_adapters=true keeps them"),
        (PER_TASK | {"train.mode": "sequential"}, r"train\.mode=per_task, train\.keep_adapters"),
        ({"solver": "mine.py:paint"}, "no run of the language model's solver has answered"),
    ],
)
def test_or_it_says_which_setting_would_have_kept_them(settings, message):
    with pytest.raises(InputError, match=message):
        solve(settings, TASKS[:1]).model(TASKS[0].id)


@pytest.mark.parametrize("own_rule", ["mine.py:paint#0123456789ab", "mine.py:paint"])
def test_its_model_keeps_a_format_with_a_hash_sign_but_no_rule_of_the_users(own_rule):
    built_in = {"format.pre_prompt": "# Task", "score.rule": "sum_prob"}
    assert _without_own_code(built_in) == built_in
    assert _without_own_code(built_in | {"score.rule": own_rule}) == {"format.pre_prompt": "# Task"}


def test_it_notices_that_the_model_has_changed():
    shutil.copytree(STARTER, "m")
    run = solve(QUICK, model="m")
    write("m/config.json", read("m/config.json") | {"rms_norm_eps": 0.1})
    with pytest.raises(InputError, match="began with other weights than m has"):
        run.model(TASKS[0].id)
    assert_gives_its_weights(partial(run.model, model="starter"), run)


def test_reranking_gives_a_rule_the_runs_own_settings_or_new_ones():
    def merit(candidate, rivals, task, test, sign):
        return sign * candidate.grid.item()

    def first(run):
        return run.submission[TASKS[0].id][0][0].item()

    def three(task):
        return [[[[2]], [[1]], [[3]]]]

    run = solve({"solver": three, "score.rule": merit, "my.sign": 1})
    assert first(run) == first(lab.rerank(run, merit, "same")) == 3
    other = lab.rerank(run, merit, "other", {"my.sign": -1})
    assert first(other) == 1 and other.report["config"]["my"] == {"sign": -1}
    with pytest.raises(InputError, match=r"my\.sing: no function"):
        lab.rerank(run, merit, "wrong", {"my.sing": -1})
    with pytest.raises(InputError, match="no run of the language model's solver"):
        lab.rerank(solve(QUICK), "votes", "votes").model(TASKS[0].id)


def test_a_subclasses_own_training_counts_and_is_given_back():
    class Eager(arckit.LanguageModelSolver):
        def __init__(self, *arguments, count=1):
            super().__init__(*arguments)
            self.count = count

        def train_jointly(self, shard, budget):
            return [loss for _ in range(self.count) for loss in self.model.finetune(shard)]

    class Twice(Eager):
        def train(self, task, budget):
            training = super().train(task, budget)
            self.model.finetune(task)
            return training

    settings = QUICK | {"train.learning_rate": 3e-3}
    once = solve(settings | {"solver": Eager})
    assert evidence(once) == evidence(solve(settings))
    with pytest.raises(InputError, match=r"train\.keep_adapters=true keeps them"):
        once.model(TASKS[0].id)
    run = solve(settings | {"solver": Twice, "my.count": 2, "train.keep_adapters": True})
    assert len(run.losses) == 2 * len(once.losses)
    assert_gives_its_weights(run.model, run)


def test_an_override_with_a_wrong_result_is_named():
    with pytest.raises(arckit.RunError, match=r"mine.py, line \d+, in train: expected a TaskTr"):
        solve(QUICK | {"solver": "mine.py:Forgetful"}, TASKS[:1])


def test_a_setting_that_a_decorator_hides_is_refused_and_a_helper_method_gets_none():
    class Searcher:
        def __init__(self, setup, depth=1):
            self.depth = depth

        def descend(self, depth):
            return self.descend(depth - 1) + 1 if depth else 0

        def solve(self, task):
            return [[[[self.descend(self.depth)]]]]

    assert solve({"solver": Searcher, "my.depth": 3}).submission[TASKS[0].id][0][0] == 3
    assert solve({"solver": "mine.py:hidden"}).submission[TASKS[0].id][0][0] == 1
    for name in ("color", "task"):
        with pytest.raises(InputError, match=f"my.{name}: no function"):
            solve({"solver": "mine.py:hidden", f"my.{name}": 2})


def test_a_name_means_what_its_own_module_says():
    Path("other.py").write_text(
        "import mine\nfrom mine import Upright as Base\n"
        "class Empty:\n    def solve(self, task): pass\n"
        "class Upright(mine.Upright): pass\nAlias = Base\n"
    )
    for name, is_subclass in {"Empty": False, "Upright": True, "Alias": True}.items():
        config = configure(settings={"solver": f"other.py:{name}"})
        assert config.has_language_model_solver == config.takes("copies") == is_subclass


@pytest.mark.parametrize("workers", [0, 1])
def test_a_mistake_in_a_later_stages_hook_shows_before_the_first_stage(workers):
    stages = [{"settings": {"solver": "mine.py:paint"}}, {}]
    settings = {"search.constraint": "mine.py:only"}
    with pytest.raises(InputError, match=r"stage 2: .*mine.py, line 25, in only: FileNotFound"):
        arckit.solve(TASKS, settings=settings, stages=stages, workers=workers)
    assert not Path("got").exists()
    assert solve(settings, stages=stages[:1]).report["tasks_answered"] == 3


def test_another_stages_answer_is_scored_only_if_it_obeys_the_constraint():
    Path("bad").touch()
    model = {"settings": QUICK | {"search.constraint": "mine.py:only"}}
    run = solve({}, TASKS[:1], stages=[{"settings": {"solver": "mine.py:paint"}}, model])
    [rivals] = lab.open_run(run.folder / "stages/2", TASKS).results[TASKS[0].id].candidates
    assert {rival.grid.shape for rival in rivals} == {(2, 2)}


def test_a_hook_that_exits_is_left_to_its_stage():
    Path("gone.py").write_text("import os\n\ndef only(task, test):\n    os._exit(2)\n")
    config = configure(settings={"search.constraint": "gone.py:only"})
    assert try_hooks(TASKS, config, is_inline=False) is None


def test_a_stage_with_a_worker_tries_its_hooks_outside_the_calling_process():
    Path("pid.py").write_text("import os\n\ndef only(task, test):\n    raise KeyError(os.getpid())")
    stage = {"settings": {"search.constraint": "pid.py:only"}, "workers": 1}
    with pytest.raises(InputError, match=rf"stage 1: .*KeyError: (?!{os.getpid()}\b)\d"):
        solve({}, stages=[stage])


def test_a_copy_of_a_stages_folder_does_not_hide_the_weights():
    run = solve(QUICK, TASKS[:1], stages=[{}])
    shutil.copytree(run.folder / "stages/1", run.folder / "stages/1 copy")
    assert_gives_its_weights(run.model, run)


def test_a_subclasses_weights_are_not_kept_on_a_full_disk(monkeypatch):
    class Own(arckit.LanguageModelSolver):
        def train(self, task, budget):
            return super().train(task, budget)

    monkeypatch.setattr("arckit.llm.adapters.has_room", lambda path, size: False)
    run = solve(PER_TASK | {"solver": Own, "train.keep_adapters": True}, TASKS[:1])
    assert run.report["tasks_answered"] == 1
    assert not list(run.folder.rglob("*.safetensors"))
