"""Our CUDA branches on a pretended GPU, so that every machine runs them."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch
from helpers import small_tasks
from networks import load_plain, save_base
from pretend_gpu import CUDA, DeviceError, pretend_gpu

from arckit import augment
from arckit.llm import decoder, forward
from arckit.llm.architectures import ARCHITECTURES
from arckit.llm.forward import Recompute
from arckit.neural.devices import upload
from arckit.search import Span

[TASK] = small_tasks(1)
SETTINGS = {
    "model.dtype": "float16",
    "train.lora_rank": 4,
    "train.sequences": 2,
    "train.batch_size": 1,
    "train.accumulation": 2,
    "train.warmup": 0,
}
SPANS = [
    Span(0, [3, 4, 5], [0, 1, 2], np.arange(3), wanted=2),
    Span(1, [6, 7], [0, 1], np.arange(2), wanted=1),
]


def adapted(kind="llama", settings=None, **shape):
    save_base("m", kind, **shape)
    model = load_plain("m", SETTINGS | (settings or {}))
    model.add_adapter()
    return model


def one_pass(model, spans=SPANS):
    own = model.new_decoder()
    return own.run(own.new_cache(rows=2, slots=8), spans)


def one_backward_pass(model, plan=Recompute()):
    example = model.format.example(TASK.train, 256)
    model.add_adapter().summed_loss([example], plan).backward()


def files_of(syncs):
    return [line.partition(":")[0] for line in syncs]


@pytest.mark.parametrize(
    ("kind", "nf4"), [*((kind, True) for kind in ARCHITECTURES), ("llama", False)]
)
def test_the_library_gives_the_results_of_the_cpu(kind, nf4):
    def results(model):
        views = augment(TASK, 2)
        losses = model.finetune(TASK)
        return [*losses, *model.score(TASK, [TASK.test[0].input], views).flat]

    expected = results(adapted(kind, {"model.nf4": nf4}))
    model = adapted(kind, {"model.nf4": nf4})
    with pretend_gpu(model.network) as gpu:
        assert model.describe()["device"] == "cuda"
        assert results(model) == pytest.approx(expected, rel=0.01)
    assert set(gpu.attention_kernels) == {"efficient"}


def test_a_search_syncs_once_a_pass():
    model = adapted(settings={"model.nf4": True})
    with pretend_gpu(model.network) as gpu:
        result = model.search(TASK, augment(TASK, 2), 0.5, test="all", fallback_views=2)
    assert result.candidates[0] and result.cost.model_calls > 1
    assert files_of(gpu.syncs) == ["decoder.py"] * result.cost.model_calls


def test_a_pass_over_a_prompt_does_not_sync():
    model = adapted()
    with pretend_gpu(model.network) as gpu:
        one_pass(model, [span._replace(wanted=0) for span in SPANS])
    assert gpu.attention_kernels and gpu.syncs == []


@pytest.mark.parametrize("plan", [Recompute(), Recompute(True, 2)])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_pass_of_training_does_not_sync(dtype, plan):
    model = adapted(settings={"model.dtype": dtype})
    with pretend_gpu(model.network) as gpu:
        one_backward_pass(model, plan)
    assert set(gpu.attention_kernels) == {"efficient"} and gpu.syncs == []


@pytest.mark.parametrize(
    ("optimizer", "dtype", "syncs"),
    [
        ("adamw", "float16", 1),  # for the loss
        ("adamw8bit", "bfloat16", 1),
        ("adamw8bit", "float16", 2),  # and to skip the step after an overflow
        ("muon", "float16", 2),
    ],
)
def test_a_step_syncs_once_or_twice(optimizer, dtype, syncs):
    settings = {"train.optimizer": optimizer, "model.dtype": dtype, "train.sequences": 6}
    model = adapted(settings=settings)
    so_far = []
    with pretend_gpu(model.network) as gpu:
        model.setup = replace(model.setup, on_progress=lambda *_: so_far.append(len(gpu.syncs)))
        model.finetune(TASK)
    # The first step uploads the optimizer's tables, and the last one checks the weights.
    assert np.diff(so_far).tolist() == [syncs, syncs + 1], gpu.syncs


@pytest.mark.parametrize(("module", "work"), [(decoder, one_pass), (forward, one_backward_pass)])
def test_each_upload_is_missed_if_it_is_left_out(module, work, monkeypatch):
    def uploads_in_a_run(left_out):
        def forgetful(array, device):
            return torch.from_numpy(array) if next(calls) == left_out else upload(array, device)

        calls = count()
        monkeypatch.setattr(module, "upload", forgetful)
        with pretend_gpu(model.network):
            work(model)
        return next(calls)

    model = adapted()
    uploads = uploads_in_a_run(left_out=None)
    assert uploads >= 3
    for index in range(uploads):
        with pytest.raises(DeviceError, match=r"\.py:\d+: \w+ has tensors on the GPU and on the"):
            uploads_in_a_run(index)


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x[0]),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: x.to("cpu"),
        lambda x: x[x > 0],
        lambda x: torch.ones(2).to(x.device),
        lambda x: torch.tensor([1, 2], device=x.device),
    ],
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_every_way_to_wait_is_counted(mode, wait):
    with pretend_gpu(torch.nn.Identity()) as gpu, mode():
        wait(torch.ones(2, device=CUDA))
    assert gpu.syncs == ["the test"]


def test_a_head_size_that_the_efficient_kernel_refuses_takes_another():
    model = adapted(head_dim=12)
    expected = np.concatenate(one_pass(model))
    with pretend_gpu(model.network) as gpu:
        np.testing.assert_array_equal(np.concatenate(one_pass(model)), expected)
    assert set(gpu.attention_kernels) == {"math"}


def test_search_never_falls_to_the_math_kernel_otherwise(monkeypatch):
    monkeypatch.setattr(decoder, "ALIGNMENT", 1)
    model = adapted()
    with pretend_gpu(model.network), pytest.raises(DeviceError, match="no attention kernel"):
        one_pass(model)
