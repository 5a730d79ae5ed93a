"""Tiny stand-ins, laid out like the public checkpoints."""

from pathlib import Path

import numpy as np
import pytest
from helpers import grid
from networks import LLAMA3_ROPE, full_pass, our_pass, save_nvarc_stand_in, save_released_stand_in

from arckit import Pair, Task
from arckit.format import LETTERS
from arckit.llm.model_files import read_card
from arckit.llm.solver import LanguageModelSolver
from arckit.presets import configure
from arckit.solver import Setup

DEMONSTRATION = Pair(grid([1, 2], [3, 4]), grid([5]))
TEST = Pair(grid([6, 7]), grid([8], [9]))
LLAMA = {"kind": "llama", "rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True}
TOKENS = list(range(16))


def example(folder):
    format = read_card(Path(folder)).format
    return format.prompt([DEMONSTRATION], TEST.input, 999), format.reply(TEST.output)


@pytest.mark.parametrize("layout", [{}, LLAMA], ids=["minitron", "llama"])
def test_the_2024_format(layout):
    theirs = save_released_stand_in("m", **layout)
    prompt, reply = ("".join(theirs[token] for token in part) for part in example("m"))
    assert (prompt, reply) == (f"<s>{LETTERS}I12Ċ34Ċ+/-=O5Ċ</s>I67Ċ+/-=O", "8Ċ9Ċ</s>")


def test_nvarcs_format():
    save_nvarc_stand_in("m")
    prompt, reply = (" ".join(map(str, part)) for part in example("m"))
    assert prompt == "14 11 10 1 2 10 3 4 15 14 12 10 5 15 14 11 10 6 7 15 14 12 10"
    assert reply == "8 10 9 15"


@pytest.mark.parametrize(
    ("save", "preset", "quantization"),
    [
        (save_released_stand_in, "architects-2024", "nf4"),
        (lambda folder: save_released_stand_in(folder, **LLAMA), "poe-2025", "nf4"),
        (save_nvarc_stand_in, "nvarc-2025", None),
    ],
)
def test_each_learns_a_task_under_its_preset(save, preset, quantization):
    save("m")
    settings = {"train.warmup": 0, "train.lora_rank": 8, "train.batch_size": 1}
    settings |= {"train.learning_rate": 1e-3, "train.embedding_learning_rate": 1e-2}
    settings |= {"train.sequences": 24, "train.accumulation": 1, "search.views": 1}
    settings |= {"views.symmetries": ["identity"], "views.colors": "none", "score.views": 1}
    # Room for one demonstration, so that the prompt is one that it was trained on.
    format = read_card(Path("m")).format
    settings["search.max_tokens"] = len(format.example([TEST, TEST], 999, True).tokens)
    config = configure(preset, settings)
    solver = LanguageModelSolver(Setup("m", config))
    model = solver.model
    task = Task("t", (TEST, TEST), (Pair(TEST.input),))
    solver.prepare([task])
    assert np.array_equal(solver.solve(task).candidates[0][0].grid, TEST.output)
    assert solver.describe()["quantization"] == quantization
    theirs = full_pass(model.network, TOKENS, TOKENS)
    np.testing.assert_allclose(our_pass(model.network, TOKENS, TOKENS), theirs, atol=1e-3)
