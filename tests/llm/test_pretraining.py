import json
import subprocess
import sys
import tracemalloc
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from helpers import read, small_tasks, write
from networks import full_pass, load_plain, save_adapter_beside, save_base, save_released_stand_in
from safetensors.torch import load_file

from arckit import Arc2D, InputError, Pair, RunError, Task, TaskSet, load_model, load_tasks, solve
from arckit.format import LETTERS, Format
from arckit.llm import training
from arckit.llm.description import seen_tasks
from arckit.llm.pretraining import pretrain
from arckit.llm.pretraining.data import TrainingData, read_all
from arckit.llm.pretraining.recipes import BASES, read_recipe
from arckit.llm.pretraining.validation import questions, validate
from arckit.neural.checkpoints import read_checkpoint
from arckit.neural.group import ProcessGroup

SMOL = "HuggingFaceTB/SmolLM2-135M"
SMALL = {"sequences": 12, "train.batch_size": 2, "validation.tasks": 2, "validation.times": 3}
TINY = SMALL | {"shape.width": 16, "shape.layers": 1}
LORA = SMALL | {"train.lora_rank": 4, "train.learning_rate": 1e-3, "train.accumulation": 1}
TOKENS = list(range(64))


@pytest.fixture
def papers_data():
    """The four sources, each in its own layout."""
    tasks = Arc2D(sides=(3,), demonstrations=6, tests=2).tasks(112).to_json()
    ids = list(tasks)
    for name in ids[:4]:
        write(f"re_arc/tasks/{name}.json", tasks[name]["train"])
    for name in ids[4:8]:
        write(f"corpus/Concept/{name}.json", tasks[name])
    write("evaluation.json", {name: tasks[name] for name in ids[8:110]})
    lines = ({"examples": [list(p.values()) for p in tasks[name]["train"]]} for name in ids[110:])
    Path("heavy.jsonl").write_text("\n".join(map(json.dumps, lines)))
    paths = {"re_arc": "re_arc", "concept_arc": "corpus", "evaluation": "evaluation.json"}
    return {
        f"mix.{name}.path": path for name, path in (paths | {"arc_heavy": "heavy.jsonl"}).items()
    }


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("llama-rearc", [147_200]),
        ("llama-mix", [147_200, 19_200, 11_264]),
        ("nemo-mix", [147_200, 19_200, 11_264]),
        ("nemo-full", [294_400, 51_200, 22_528]),
        ("nemo-heavy", [257_600, 51_200, 22_528, 200_000]),
    ],
)
def test_the_recipes_are_tables_3_and_4(name, counts, papers_data):
    recipe = read_recipe(name, papers_data)
    with ExitStack() as stack:
        data = TrainingData(recipe, 0, None, Path(), stack)
        assert data.counts == counts and data.examples().count == sum(counts)
        assert len(data.held_out) == (100 if "mix" in name else 0)
        assert all(sum(data.examples().make(end - 1).learn) for end in np.cumsum(counts).tolist())
    train = recipe.train
    assert (train.batch_size, train.accumulation) == (4, 2)
    assert (train.lora_rank, train.lora_alpha) == (256, 24)
    assert (train.learning_rate, train.embedding_learning_rate, train.warmup) == (1e-4, 1e-5, 0.25)
    assert (train.schedule, train.weight_decay, train.first_output) == ("cosine", 0, False)
    assert recipe.model.nf4 and name.partition("-")[0] in BASES[name].lower()


@pytest.mark.slow
def test_the_model_folder_tells_what_it_has_seen(papers_data):
    save_base("base")
    pretrain("out", base="base", recipe="nemo-mix", settings=LORA | papers_data)
    [entry] = read("out/model/arckit.json")["trained_on"]
    seen = {part["source"]: part["tasks"] for part in entry["data"]}
    assert entry["public"] == ["arc-agi-1:training"]  # whose rules RE-ARC has
    assert seen == {"re_arc": 4, "evaluation.json": 2, "corpus": 4}
    held_out = load_tasks("out/held-out.json")
    everything = load_tasks("evaluation.json")
    assert len(held_out) == 100 and all(task == everything[task.id] for task in held_out)
    options = {"model": "out/model", "settings": {"train.enabled": False, "search.views": 1}}
    options["settings"] |= {"search.greedy_fallback": False, "search.min_probability": 0.9}
    assert "pairs of 2 of these 102 tasks" in str(solve(everything, workers=0, **options))


def test_arc_heavy_must_be_named(papers_data):
    save_base("base")
    with pytest.raises(InputError, match=r"mix\.arc_heavy\.path"):
        pretrain("out", base="base", recipe="nemo-heavy", settings={"mix.arc_heavy.path": ""})


@pytest.mark.slow
def test_memory_does_not_grow_with_the_grids():
    cells = np.zeros((30, 30), int).tolist()
    Path("big.jsonl").write_text(f"{json.dumps({'examples': [[cells, cells]] * 2})}\n" * 600)
    recipe = read_recipe("llama-rearc")
    with ExitStack() as stack:
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        TrainingData(recipe, 0, ("big", read_all("big.jsonl", None, recipe)), Path(), stack)
        assert tracemalloc.get_traced_memory()[0] < 600 * 4 * 900 / 2


@pytest.mark.parametrize("tied", [False, True])
def test_export_merges_into_16_bits_and_quantises_once(tied):
    save_base("base", tie_word_embeddings=tied)
    save_adapter_beside("base")  # which is no part of the weights
    pretrain("out", small_tasks(2), base="base", recipe="llama-rearc", settings=LORA)
    adapted = load_plain("base", {"train.lora_rank": 4, "train.lora_alpha": 24})
    untrained = full_pass(adapted.network, TOKENS, TOKENS)
    read_checkpoint(Path("out/checkpoint.safetensors")).restore(adapted.trainable)
    expected = full_pass(adapted.network, TOKENS, TOKENS)
    merged = full_pass(load_plain("out/model-16bit").network, TOKENS, TOKENS)
    assert abs(merged - expected).max() < 0.02 < 0.4 < abs(untrained - expected).max()
    assert {w.dtype for w in load_file("out/model-16bit/model.safetensors").values()} == {
        torch.half
    }

    stored = load_plain("out/model")
    once = load_plain("out/model-16bit", {"model.nf4": True})
    assert stored.describe()["quantization"] == "nf4"
    found = [full_pass(model.network, TOKENS, TOKENS) for model in (stored, once)]
    np.testing.assert_allclose(*found, atol=0.01)
    tokenizer = transformers.AutoTokenizer.from_pretrained("out/model")
    text = f"<bos>{LETTERS}I12\n34\nO5\n<eos>"
    assert len(tokenizer) == 64 and Format().text(tokenizer.encode(text)) == text


def test_a_4_bit_base_is_refused_before_any_training():
    save_released_stand_in("base")
    with pytest.raises(InputError, match="merging into 4-bit weights"):
        pretrain("out", small_tasks(1), base="base", recipe="llama-rearc")


def test_an_interrupted_job_ends_like_an_unbroken_one(monkeypatch):
    def step(*arguments, real=training._LanguageModelLoop._descend):
        if next(steps) == 3:
            raise KeyboardInterrupt
        return real(*arguments)

    settings = TINY | {"train.checkpoint_seconds": 0}
    steps = iter(range(99))
    unbroken = pretrain("unbroken", settings=settings, seed=3)
    monkeypatch.setattr(training._LanguageModelLoop, "_descend", step)
    with pytest.raises(KeyboardInterrupt):
        pretrain("out", settings=settings, seed=np.int64(3))
    assert pretrain("out", settings=TINY, seed=3) == unbroken and next(steps) == 7
    assert [check.step for check in unbroken.checks] == [2, 4, 6]
    files = [Path(name, "model/model.safetensors").read_bytes() for name in ("out", "unbroken")]
    assert files[0] == files[1]
    with pytest.raises(InputError, match="holds a run with"):
        pretrain("out", settings=TINY, seed=4)
    pretrain("more", small_tasks(2), base="out/model", settings=TINY)
    assert len(read("more/model/arckit.json")["trained_on"]) == 2


def test_running_out_of_memory_names_a_setting_to_go_on_with(monkeypatch):
    def step(self, sequences, real=training._LanguageModelLoop._descend):
        if self.config.at_once != 1:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real(self, sequences)

    monkeypatch.setattr(training._LanguageModelLoop, "_descend", step)
    with pytest.raises(RunError, match=r"set train\.at_once=1"):
        pretrain("out", settings=TINY)
    assert len(pretrain("out", settings=TINY | {"train.at_once": 1}).losses) == 6


def test_a_job_that_diverges_says_so_and_frees_its_folder():
    with pytest.raises(RunError, match=r"NaN .* lower train\.learning_rate"):
        pretrain("out", settings=TINY | {"train.learning_rate": 1e30, "validation.times": 6})
    assert pretrain("out", settings=TINY).losses


@pytest.mark.parametrize(
    "name",
    ["checks.json", "held-out.json", "checkpoint.safetensors", "model/notes", "model-16bit/notes"],
)
def test_a_users_file_is_not_overwritten(name):
    write(f"out/{name}", "mine")
    with pytest.raises(InputError, match=f"would overwrite {Path(name).parts[0]}"):
        pretrain("out", settings=TINY)
    assert read(f"out/{name}") == "mine"


def test_no_input_is_overwritten_even_in_our_own_folder():
    pretrain("out", settings=TINY)
    tasks = write("out/held-out.json", small_tasks(2).to_json())
    for inputs in ({"base": "out/model"}, {"tasks": tasks}):
        with pytest.raises(InputError, match="would overwrite its input"):
            pretrain("out", settings=TINY, **inputs)


def test_tasks_that_do_not_fit_are_left_out_or_refused(caplog):
    small = Pair([[1]], [[2]])
    large = Pair(*np.ones((2, 9, 9), int))
    mostly_large = Task("mixed", (*[large] * 9, small), (large,))
    too_large = Task("large", (large,), (large,))
    settings = TINY | {"train.max_tokens": 99, "data.pairs": 2}
    assert min(pretrain("out", [mostly_large, too_large], settings=settings).losses) > 0
    assert "left out 1 tasks of tasks in memory, such as large" in caplog.text
    assert read("out/model/arckit.json")["trained_on"][0]["data"][0]["tasks"] == 1
    with pytest.raises(InputError, match=r"no task is left .* train\.max_tokens \(99\)"):
        pretrain("none", [too_large], settings=settings)


def test_generated_tasks_that_do_not_fit_are_replaced_or_refused(caplog):
    settings = TINY | {"train.batch_size": 1, "train.max_tokens": 90}
    assert min(pretrain("out", settings=settings).losses) > 0
    assert caplog.text.count("arc1d in which no pair fits train.max_tokens (90)") == 1
    with pytest.raises(InputError, match=r"train\.max_tokens: hardly a pair of arc1d fits 50"):
        pretrain("none", settings=settings | {"train.max_tokens": 50})


@pytest.mark.slow
def test_the_solved_rate_is_greedy_decodings():
    tasks = TaskSet([*small_tasks(4), *Arc2D().tasks(6, split="tests")])
    model = load_model()
    check = validate(model.add_adapter(), questions(tasks, model.format, 8192), 0, ProcessGroup())
    views = {"symmetries": ["identity"], "colors": "none", "shuffle": False}
    settings = {
        "train.enabled": False,
        "search.method": "greedy",
        "search.views": 1,
        "views": views,
    }
    assert 0 < check.solved == solve(tasks, settings=settings, workers=0).score < 1


@pytest.mark.slow
@pytest.mark.parametrize("adapter", [False, True])
def test_two_processes_train_the_same_weights_as_one(adapter):
    save_base("base")
    # 13 sequences in steps of 4 leave one process idle in the last step.
    settings = (LORA if adapter else TINY) | {"sequences": 13, "train.accumulation": 2}
    job = {"recipe": "llama-rearc", "base": "base"} if adapter else {}
    tasks = write("tasks.json", small_tasks(3).to_json())
    alone = pretrain("one", tasks, settings=settings, **job)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    options = [f"--{key}={value}" for key, value in job.items()]
    options += ["--tasks", tasks, "--set", *(f"{key}={value}" for key, value in settings.items())]
    subprocess.run([*launch, "-m", "arckit", "pretrain", "two", *options], check=True, timeout=300)
    one, two = (load_file(f"{name}/checkpoint.safetensors") for name in ("one", "two"))
    torch.testing.assert_close(two, one, atol=2e-5, rtol=0)
    assert read("two/checks.json")["checks"][-1]["loss"] == pytest.approx(alone.checks[-1].loss)
    assert Path("two/model/arckit.json").exists()


@pytest.mark.slow
def test_smollm2_goes_the_whole_way():
    tasks = Arc2D(("turn",), demonstrations=2, sides=(3,)).tasks(5)
    settings = {"sequences": 6, "train.batch_size": 1, "train.accumulation": 1}
    settings |= {"train.lora_rank": 8, "validation.tasks": 0}
    history = pretrain("out", tasks[:4], base=SMOL, recipe="llama-rearc", settings=settings)
    assert history.losses[-1] < history.losses[0]
    assert read("out/model/arckit.json")["base"] == SMOL

    settings = {"train.sequences": 16, "train.warmup": 0, "search.views": 1, "score.views": 1}
    report = solve(tasks[4:], model="out/model", preset="architects-2024", settings=settings).report
    [trained] = report["training"]
    assert trained["last_loss"] < trained["first_loss"] and report["quantization"] == "nf4"
    assert report["model_calls"] and not report["incidents"] and not report["warnings"]


def test_an_excluded_or_held_out_rule_is_not_seen_and_the_others_originals_are():
    pools = Arc2D(sides=(3,), demonstrations=6).tasks(4)
    large = Arc2D(sides=(9,)).tasks(4)  # over data.max_cells, so that they are not trained on
    originals = TaskSet(Task(a.id, b.train, b.test) for a, b in zip(pools, large, strict=True))
    small = Arc2D(sides=(4,)).task(9)
    settings = TINY | {
        "mix.re_arc.path": write("pools.json", pools.to_json()),
        "mix.training.path": write("training.json", TaskSet([*originals, small]).to_json()),
        "mix.re_arc.held_out": 1,
        "data.exclude": [pools[0].id],
        "data.max_cells": 56,
        "shape.width": 12,
    }
    pretrain("out", recipe="starter", settings=settings)
    [held_out] = read("out/held-out.json")
    expected = [name for name in pools.ids[1:] if name != held_out]
    assert len(expected) == 2
    assert (
        seen_tasks(Path("out/model"), originals) == seen_tasks(Path("out/model"), pools) == expected
    )
    network = load_model("out/model").network
    assert network.model.layers[0].self_attn.q_proj.bias.any()
