import math
from dataclasses import replace
from itertools import chain
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from helpers import small_tasks
from networks import ALIGNED, flattened, full_pass, tiny_forward
from torch.autograd.graph import saved_tensors_hooks

from arckit import InputError, Setup, load_tasks
from arckit.config import LoopConfig
from arckit.llm import training
from arckit.llm.demonstrations import SequenceMaker
from arckit.llm.solver import LanguageModelSolver
from arckit.llm.training import FinishedStep, train
from arckit.neural.loop import rate_factor
from arckit.neural.optimizers import Muon
from arckit.presets import configure

LORA = LoopConfig(lora_rank=4, learning_rate=1e-2, embedding_learning_rate=1e-2, accumulation=1)
MUON = replace(LORA, lora_rank=0, optimizer="muon")
MAKER = SequenceMaker(ALIGNED, configure().views, configure().train)
EXAMPLES = MAKER.examples(small_tasks(4), range(6), 0)


def trained(config, **options):
    model = tiny_forward(config)
    return model, train(model, EXAMPLES, config, **options)


@pytest.mark.parametrize("config", [LORA, MUON, replace(LORA, gradient_checkpointing=True)])
def test_the_loss_falls(config):
    _, losses = trained(config)
    assert len(losses) == 12 and losses[-1] < 0.7 * losses[0]


def test_a_padded_batch_gives_the_loss_of_its_sequences():
    model = tiny_forward(MUON)
    batch = [EXAMPLES.make(index) for index in range(4)]
    assert len({len(example.tokens) for example in batch}) > 1
    expected = 0
    for tokens, positions, learn in batch:
        log_probs = full_pass(model.network, tokens, positions)
        expected -= sum(log_probs[i - 1, tokens[i]] for i in range(len(tokens)) if learn[i])
    assert model.summed_loss(batch).item() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    "config",
    [LORA, replace(MUON, accumulation=2), replace(LORA, lora_rank=128, optimizer="adamw8bit")],
)
def test_a_resumed_run_equals_an_unbroken_one(config, monkeypatch):
    def interrupt(step):
        if step.progress > 0.4:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "_POOL", 4)
    config = replace(config, checkpoint_seconds=0)
    checkpoint = Path("c.safetensors")
    with pytest.raises(KeyboardInterrupt):
        trained(config, checkpoint=checkpoint, on_step=interrupt)
    steps = []
    resumed, losses = trained(config, checkpoint=checkpoint, on_step=steps.append)
    unbroken, expected = trained(config)
    assert steps[0].progress > 0.4 and losses == expected
    assert torch.equal(flattened(resumed.weights), flattened(unbroken.weights))


def test_a_damaged_checkpoint_is_named():
    Path("c.safetensors").write_bytes(b"cut off")
    with pytest.raises(InputError, match=r"c\.safetensors: damaged"):
        trained(LORA, checkpoint=Path("c.safetensors"))


def test_embeddings_have_their_own_rate_and_the_base_stays():
    def moved(config):
        old = tiny_forward(config).network.state_dict()
        new = trained(config)[0].network.state_dict()
        return [name for name in old if not torch.equal(old[name], new[name])]

    assert len(moved(replace(LORA, learning_rate=0))) == 2
    adapters = moved(replace(LORA, embedding_learning_rate=0))
    assert len(adapters) == 2 * 7 * 2 and all("lora_" in name for name in adapters)


def test_float16_trains_float32_adapters_on_float16_activations():
    model = tiny_forward(LORA, torch.float16)
    seen = set()
    with saved_tensors_hooks(
        lambda x: seen.add((x.dtype, x.shape[1:], x.is_leaf)) or x, lambda x: x
    ):
        losses = train(model, EXAMPLES, LORA)
    assert {dtype for dtype, *kind in seen if kind == [(48,), False]} == {torch.float16}
    assert flattened(model.weights).dtype == torch.float32
    assert losses[-1] < 0.8 * losses[0]


def test_one_sequence_at_a_time_trains_the_same():
    config = replace(LORA, batch_size=3, accumulation=2)
    assert trained(replace(config, at_once=1))[1] == pytest.approx(trained(config)[1], rel=1e-3)


def test_training_ends_at_a_good_loss():
    _, losses = trained(LORA)
    _, fewer = trained(replace(LORA, good_loss=fmean(losses[3:7]) + 1e-6))
    assert fewer == losses[:7]


@pytest.mark.parametrize("momentum", [None, 0.5])
def test_muon_equals_torchs(momentum):
    def moved(optimizer):
        torch.manual_seed(0)
        matrices = [torch.zeros(shape, requires_grad=True) for shape in [(8, 24), (24, 8), (8, 8)]]
        optimizer = optimizer(matrices)
        for _ in range(3):
            for matrix in matrices:
                matrix.grad = torch.randn_like(matrix)
            optimizer.step()
        return torch.cat([matrix.detach().flatten() for matrix in matrices])

    options = {"momentum": momentum or 0.95, "adjust_lr_fn": "match_rms_adamw"}
    theirs = moved(lambda m: torch.optim.Muon(m, 0.1, 0.5, **options))
    ours = moved(lambda m: Muon(m, 0.1, 0.5, momentum=momentum))
    assert (ours - theirs).norm() < 0.05 * theirs.norm()


def test_schedules():
    assert [rate_factor(step, 8, LORA) for step in (0, 1, 2, 5)] == pytest.approx([0.5, 1, 1, 0.5])
    assert rate_factor(49, 400, replace(LORA, warmup=100)) == 0.5
    assert rate_factor(3, 4, replace(LORA, warmup=0, schedule="linear")) == 0.25


def test_a_deadline_shrinks_the_schedule_instead_of_cutting_it(monkeypatch):
    def slow_step(*arguments):
        clock.append("a second")
        return 1.0

    clock = []
    steps = []
    monkeypatch.setattr("arckit.neural.loop.time", SimpleNamespace(time=clock.__len__))
    monkeypatch.setattr(training._LanguageModelLoop, "_descend", slow_step)
    trained(LORA, deadline=4, on_step=steps.append)
    assert [step.progress for step in steps] == pytest.approx([0.25, 0.5, 0.75, 1])


def test_a_step_that_compiles_does_not_change_the_measured_speed():
    solver = LanguageModelSolver(Setup("starter", configure()))
    size = {"adapter_bytes": sum(weight.nbytes for weight in solver.model.parameters())}
    assert solver.measure() == {"training_seconds": 0, "training_tokens": 0, **size}
    solver.model.steps = [FinishedStep(0, 1, seconds, 100) for seconds in (90, 2, 60, 2, 2)]
    assert solver.measure() == pytest.approx(
        {"training_seconds": 8, "training_tokens": 400, **size}
    )


def test_nan_is_an_error():
    with pytest.raises(FloatingPointError):
        trained(replace(LORA, learning_rate=math.inf))


@pytest.mark.parametrize("share", [1, 50])
def test_batches_cover_everything_with_little_padding(share, shared):
    tasks = load_tasks(shared / "data/arc-agi-1/evaluation")[:share]
    examples = replace(MAKER, train=LORA).examples(tasks, range(48), 0)
    lengths = [[len(example.tokens) for example in batch] for batch in examples.batches(4)]
    assert len(list(chain(*lengths))) == examples.count
    assert sum(map(sum, lengths)) > 0.95 * sum(max(batch) * len(batch) for batch in lengths)


@pytest.mark.parametrize(
    ("seconds", "is_temporary", "saves"), [(120, True, 0), (120, False, 1), (1e-9, True, 0)]
)
def test_a_checkpoint_is_written_only_if_it_is_worth_its_time(
    seconds, is_temporary, saves, monkeypatch
):
    monkeypatch.setattr("arckit.neural.loop._DISK_SPEED", 1)
    save = Mock()
    monkeypatch.setattr("arckit.llm.training.save_checkpoint", save)
    config = replace(LORA, checkpoint_seconds=seconds)
    trained(config, checkpoint=Path("checkpoint"), is_temporary=is_temporary)
    assert save.call_count == saves
