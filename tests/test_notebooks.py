import sys
from types import SimpleNamespace

import jupytext
import papermill
import pytest
from helpers import QUICK, ROOT, TINY_HRM
from networks import save_chat_model

from arckit.kaggle.entry.pairs import NotebookPair

NOTEBOOKS = ROOT / "notebooks"
NAMES = sorted({path.stem for path in NOTEBOOKS.glob("[!._]*.*")})
# Parameters for a tiny run, and something that it prints.
TINY = {
    "submit": ({"limit": 2, "settings": QUICK}, "Answered:   2 of 2"),
    "pretrain": (
        {"settings": {"sequences": 32, "validation.tasks": 2}},
        "--model runs/pretrain/model",
    ),
    "wheels": ({"requirements": ["numpy"], "unsloth": False}, "0 wheels"),
    "benchmark": (
        {"one_d": 2, "scaling": [1], "pass_model": "starter", "batches": [2], "threads": 1}
        | {"dry_lengths": 0, "lora_turns": 1, "release": str(ROOT)}
        | {"settings": {"train.sequences": 8}},
        "2 of 2",
    ),
    "custom": ({"count": 2, "settings": QUICK, "workers": 1}, "our own solver"),
    "explore": ({"settings": QUICK}, "<bos>"),
    "prompting": ({"model": "chat", "settings": {"prompting.max_reply_tokens": 2}}, "pile_v"),
    "programs": ({"model": "chat", "settings": {"prompting.max_reply_tokens": 2}}, "No program"),
    "hrm": ({"generated": 2, "settings": TINY_HRM, "branches": 1}, "experiment"),
    "evaluate": ({"limit": 2, "settings": QUICK, "workers": 1}, "+ Scoring views"),
}


@pytest.mark.parametrize("name", NAMES)
def test_pairs_are_in_step(name):
    def cells(suffix):
        notebook = jupytext.read(NOTEBOOKS / f"{name}.{suffix}")
        return [(c.cell_type, c.source, c.metadata.get("tags")) for c in notebook.cells]

    assert cells("py") == cells("ipynb"), "run `arckit sync`"
    assert NotebookPair(NOTEBOOKS / f"{name}.py").is_recorded(), "run `arckit sync`"
    assert sum(tags == ["parameters"] for *_, tags in cells("py")) == 1


@pytest.mark.parametrize("name", sorted(TINY))
@pytest.mark.slow
def test_notebooks_run(name):
    parameters, expected = TINY[name]
    if name in ("prompting", "programs"):
        save_chat_model("chat")
    done = papermill.execute_notebook(NOTEBOOKS / f"{name}.ipynb", "done.ipynb", parameters)
    outputs = [output for cell in done.cells for output in cell.get("outputs", [])]
    assert expected in "".join(output.get("text", "") for output in outputs)
    assert name in ("wheels", "benchmark") or any(
        "image/png" in output.get("data", {}) for output in outputs
    )


def test_the_benchmark_finds_the_clone_or_says_that_it_needs_one(monkeypatch):
    cells = jupytext.read(NOTEBOOKS / "benchmark.py").cells
    [finding] = [cell.source for cell in cells if "sys.path" in cell.source]
    installed = SimpleNamespace(origin="site-packages/arckit/__init__.py")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: installed)
    with pytest.raises(SystemExit, match="needs a clone"):
        exec(finding, {})
    for folder in (ROOT, NOTEBOOKS):
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "path", sys.path.copy())
        sys.path.insert(0, "elsewhere")
        exec(finding, {})
        assert sys.path[0] == str(ROOT)


def test_every_notebook_is_run():
    assert sorted(TINY) == NAMES
