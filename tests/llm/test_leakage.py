import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, grid, small_tasks, write
from networks import save_nvarc_stand_in, save_released_stand_in

from arckit import Arc1D, Pair, Task, load_tasks
from arckit.cli import main
from arckit.llm.description import LanguageModelDescription, seen_tasks
from arckit.llm.model_files import STARTER
from arckit.llm.pretraining import pretrain
from arckit.presets import configure

TINY = {"sequences": 4, "shape.width": 16, "shape.layers": 1, "validation.tasks": 0}
FINGERPRINT = 0xCE632D8143200DB1  # model folders store these, so it must never change


def warning(folder, tasks):
    found = LanguageModelDescription().find_model(folder, configure(), tasks)
    assert found.seen == seen_tasks(Path(folder), tasks)
    assert bool(found.seen) == ("trained on" in (found.warnings[0] or ""))
    return found.warnings[0] or ""


def test_a_fingerprint_is_fixed_and_tells_shapes_apart():
    assert Pair(grid([1, 2]), grid([3])).fingerprint == FINGERPRINT
    assert Pair(grid([1]), grid([2, 3])).fingerprint != FINGERPRINT


@pytest.mark.slow
def test_single_pairs_are_found_under_any_id_and_through_later_trainings(capsys):
    seen, later, unseen = small_tasks(3)
    pretrain("first", [seen], settings=TINY)
    pretrain("second", [later], base="first/model", settings=TINY)
    renamed = Task("renamed", (*unseen.train, seen.test[0]), unseen.test)
    assert "2 of these 3 tasks, such as renamed" in warning(
        "second/model", [renamed, later, unseen]
    )
    assert not warning("first/model", [later, unseen])

    tasks = write("t.json", {"renamed": renamed.to_json()})
    quick = ["--workers", "0", "--set", "train.enabled=false"]
    main(["solve", tasks, "--model", "first/model", "--out", "run", *quick])
    main(["score", "run/submission.json", tasks])
    assert capsys.readouterr().out.count("trained on pairs of 1 of these 1 tasks") == 2


def test_generated_training_tasks_are_recognised():
    pretrain("out", settings=TINY, seed=5)
    assert "4 of these 6" in warning("out/model", Arc1D().tasks(6, 5, "training"))
    assert not warning("out/model", Arc1D().tasks(6, 5))


def test_damaged_fingerprints_do_not_stop_a_run():
    Path(shutil.copytree(STARTER, "m"), "trained-pairs.npy").write_text("cut")
    assert "leakage is unknown" in warning("m", small_tasks(1))


def test_the_public_fingerprints_may_be_missing(monkeypatch):
    monkeypatch.setattr("arckit.llm.description._PUBLIC", Path("absent"))
    save_nvarc_stand_in("nvarc")
    assert not warning("nvarc", small_tasks(1))


def test_what_public_checkpoints_have_seen(shared):
    evaluation = load_tasks(f"{shared}/data/arc-agi-1:evaluation")
    save_released_stand_in("full")
    save_released_stand_in("Llama-3.2-3B-ARChitects-ReArc-bnb-4bit")
    save_nvarc_stand_in("nvarc")
    assert "400 of these 400" in warning("full", evaluation)
    assert "1 of these 400" in warning("Llama-3.2-3B-ARChitects-ReArc-bnb-4bit", evaluation)
    assert "376 of these 400" in warning("nvarc", evaluation)


@pytest.mark.parametrize(
    "name", ["arc-agi-1:training", "arc-agi-1:evaluation", "arc-agi-2:training"]
)
def test_the_built_in_fingerprints_are_those_of_the_public_sets(name, shared):
    pairs = {p.fingerprint for t in load_tasks(f"{shared}/data/{name}") for p in t.answered_pairs}
    stored = np.load(ROOT / f"arckit/llm/public/{name.replace(':', '-')}.npy")
    assert stored.tolist() == sorted(pairs)


@pytest.mark.parametrize("name", ["1d-arc", "mini-arc", "arc-agi-1/evaluation"])
def test_the_starter_is_small_and_has_not_seen_its_test_sets(name, shared):
    assert sum(path.stat().st_size for path in STARTER.iterdir()) < 10_000_000
    assert not warning(STARTER, load_tasks(shared / "data" / name))
