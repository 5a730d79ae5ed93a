"""The language model's solver, with a meter that counts and times its training from outside."""

import time
from dataclasses import replace
from typing import Any

import torch

from arckit.answers.solver import Setup
from arckit.llm.solver import LanguageModelSolver


class MeteredSolver(LanguageModelSolver):
    """A step lasts from its first pass to its report of progress. Padding counts as tokens."""

    def __init__(self, setup: Setup) -> None:
        self._on_progress = setup.on_progress
        self._passes: list[tuple[float, int]] = []  # of this step: the start, and the tokens
        self._steps: list[tuple[float, int]] = []  # the seconds, and the tokens
        super().__init__(replace(setup, on_progress=self._end_step))
        embedding = self.model.transformer.network.get_input_embeddings()
        embedding.register_forward_pre_hook(self._begin_pass)

    def measure(self) -> dict[str, float]:
        steady = self._steps[1:]  # the first compiles kernels and allocates the optimizer
        return {
            "training_seconds": sum(seconds for seconds, _ in steady),
            "training_tokens": sum(tokens for _, tokens in steady),
        }

    def _begin_pass(self, module: torch.nn.Module, inputs: Any) -> None:
        if module.training:
            self._passes.append((time.perf_counter(), inputs[0].numel()))

    def _end_step(self, note: str, progress: float | None) -> None:
        if self._passes:
            starts, tokens = zip(*self._passes, strict=True)
            self._steps.append((time.perf_counter() - starts[0], sum(tokens)))
            self._passes.clear()
        self._on_progress(note, progress)
