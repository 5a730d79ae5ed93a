"""What 0.3 began to store must open in every later release. Never regenerate `added-in-0.3`.

`python tests/stored/test_additions.py FOLDER` has written it, with the model of `format-1`.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import arckit
from arckit import lab
from arckit.kaggle.entry.pairs import sync
from arckit.kaggle.written import writing_into

STORED = Path(__file__).resolve().parent
QUICK = {"train.sequences": 4, "train.known_loss": 0, "search.views": 1, "score.views": 1}
SAVED = {"saved-whole": {}, "saved-adapter": {"train.lora_rank": 2, "model.dtype": "bfloat16"}}
READER = {"settings": {"solver": "own.py:solve", "my.width": 2}}
SUBCLASS = {
    "model": "saved-whole",
    "settings": {**QUICK, "solver": "own.py:Twice", "train.keep_adapters": True},
}
OWN = """from pathlib import Path

import arckit


def solve(task, width=1):
    return [[[[int(Path("color.txt").read_text())] * width]]]


class Twice(arckit.LanguageModelSolver):
    def train(self, task, budget):
        training = super().train(task, budget)
        self.model.finetune(task)
        return training
"""


@pytest.fixture(autouse=True)
def stored(tmp_path):
    shutil.copytree(STORED / "added-in-0.3", tmp_path, dirs_exist_ok=True)


def first_task():
    return arckit.load_tasks("tasks.json")[0]


def log_probability(model):
    task = first_task()
    return model.score(task, [task.test[0].input]).item()


def stored_log_probability(name):
    return json.loads(Path("log-probabilities.json").read_text())[name]


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_model_has_its_training(name):
    model = arckit.load_model(name)
    assert log_probability(model) == pytest.approx(stored_log_probability(name), abs=1e-3)


def test_a_subclass_has_kept_the_weights_that_answered():
    model = lab.open_run("subclass-run", "tasks.json").model(first_task().id, "saved-whole")
    expected = stored_log_probability("subclass-run")
    assert log_probability(model) == pytest.approx(expected, abs=1e-3)
    assert expected != pytest.approx(stored_log_probability("saved-whole"), abs=0.01)


def test_an_own_solver_resumes_until_a_file_that_it_read_changes():
    before = lab.open_run("reader-run", "tasks.json")
    Path("color.txt").write_text("4")
    with pytest.raises(arckit.InputError, match=r"an earlier version of color\.txt"):
        arckit.solve("tasks.json", out="reader-run", workers=0, **READER)
    Path("color.txt").write_text("7")
    min(Path("reader-run/candidates").iterdir()).unlink()
    after = arckit.solve("tasks.json", out="reader-run", workers=0, **READER)
    assert after.submission.to_json() == before.submission.to_json()


@pytest.mark.parametrize("name", ["reranked", "merged"])
def test_a_derived_run_opens(name):
    run = lab.open_run(name, "tasks.json")
    assert run.submission.to_json() == json.loads(Path(name, "submission.json").read_text())
    assert [[7, 7]] in [c.grid.tolist() for c in run.results[first_task().id].candidates[0]]


def test_the_record_of_a_sync_tells_which_half_was_edited():
    Path("notebooks/mine.py").write_text("# %%\nanswer = 42\n")
    sync()
    assert "answer = 42" in Path("notebooks/mine.ipynb").read_text()


def test_a_file_that_arckit_wrote_is_still_known_as_such():
    with writing_into(Path("written")) as folder:
        (folder / "kernel.txt").write_text("new")
    assert Path("written/kernel.txt").read_text() == "new"


def store():
    shutil.copy(STORED / "format-1/tasks.json", ".")
    for name, settings in SAVED.items():
        model = arckit.load_model(STORED / "format-1/llm/model", settings=QUICK | settings)
        model.finetune(first_task())
        model.save(name)
    models = {name: arckit.load_model(name) for name in SAVED}

    Path("own.py").write_text(OWN)
    Path("color.txt").write_text("7")
    reader = arckit.solve("tasks.json", out="reader-run", workers=1, **READER)
    subclass = arckit.solve("tasks.json", out="subclass-run", workers=1, **SUBCLASS)
    models["subclass-run"] = subclass.model(first_task().id)
    scores = {name: log_probability(model) for name, model in models.items()}
    Path("log-probabilities.json").write_text(json.dumps(scores))
    lab.rerank(reader, "votes", "reranked")
    lab.merge([reader, subclass], "merged")

    Path("notebooks").mkdir()
    Path("notebooks/mine.py").write_text("# %%\nanswer = 0\n")
    sync()
    with writing_into(Path("written")) as folder:
        (folder / "kernel.txt").write_text("old")


def forget_the_machine():
    """Remove the logs, the locks and the absolute paths, such as those of modules not found."""
    for reads in Path().rglob("reads.jsonl"):
        lines = reads.read_text().splitlines(keepends=True)
        reads.write_text("".join(line for line in lines if '"path": "/' not in line))
    adapter = Path("saved-adapter/adapter_config.json")
    adapter.write_text(adapter.read_text().replace(f"{Path.cwd()}/", ""))
    for logs in list(Path().rglob("logs")):
        shutil.rmtree(logs)
    for lock in Path().rglob(".*lock*"):
        lock.unlink()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    store()
    forget_the_machine()
