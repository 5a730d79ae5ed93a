"""All that one stage hands to the next: network, embeddings, id map, canvas and optimizer."""

from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from arckit.config import Config
from arckit.errors import InputError
from arckit.hrm.canvas import Canvas
from arckit.hrm.files import read_label
from arckit.hrm.network import Network, Step
from arckit.hrm.official import read_official
from arckit.hrm.optimizers import make_optimizers
from arckit.hrm.stream import Lesson
from arckit.hrm.variants import IdMap, Variant
from arckit.neural.checkpoint import Checkpoint, Weights, read_checkpoint, save_checkpoint
from arckit.neural.device import best_device, compute_dtype
from arckit.seeds import seeded
from arckit.settings import flatten
from arckit.tasks.task import Task

_GEOMETRY = ("shape.", "high_cycles", "low_cycles")  # the settings that weights are bound to


class Model:
    def __init__(self, config: Config, seed: int = 0, start: Path | None = None) -> None:
        """With random weights, or with those of our own checkpoint or an official one."""
        self.config, self.seed = config, seed
        self.device, self.dtype = best_device(), compute_dtype(config.model)
        generator = torch.Generator().manual_seed(int(seeded(seed, "hrm").integers(2**63)))
        self.network = Network(config.hrm, generator).to(self.device)
        self.optimizers = make_optimizers(self.network)
        self.table = torch.zeros(0, config.hrm.shape.width, device=self.device)
        self.ids, self.canvas = IdMap(), Canvas()
        self.pairs: frozenset[int] = frozenset()  # the fingerprints of all that it was trained on
        self._forward = torch.compile(Network.forward) if config.train.compile else Network.forward
        if start and read_label(start):
            self.load(start)
        elif start:
            self._adopt(start)

    def step(self, states: torch.Tensor, tokens: torch.Tensor, embeddings: torch.Tensor) -> Step:
        mixed = self.dtype != torch.float32
        # Autocast's cache would hand weights that were cast without gradient to the last updates.
        with torch.autocast(self.device.type, self.dtype, mixed, cache_enabled=False):
            return self._forward(self.network, states, tokens, embeddings)

    def enrol(self, tasks: Sequence[Task]) -> list[Lesson]:
        """Make room for the tasks on the canvas and in the table. Any that misfit are left out."""
        self.canvas = self.canvas.grown(tasks, self.config)
        for task in tasks:
            self.ids.enrol(task, self.canvas, self.config, self.seed)
        if added := len(self.ids) - len(self.table):
            self.table = torch.nn.functional.pad(self.table, (0, 0, 0, added))
        lessons = (Lesson(task.answered_pairs, self.variants(task)) for task in tasks)
        return [lesson for lesson in lessons if lesson.variants and lesson.pairs]

    def variants(self, task: Task) -> list[Variant]:
        return self.ids.fitting(task, self.canvas)[: self.config.hrm.variants]

    def only(self, task: Task) -> "Model":
        """A copy to train on one task, without the other tasks' embeddings."""
        model = copy(self)
        model.network, model.optimizers = deepcopy((self.network, self.optimizers))
        model.table = self.table[[variant.id for variant in self.ids.of(task)]]
        model.ids = self.ids.only(task)
        return model

    def save(self, path: Path, extras: Weights, **notes: Any) -> bool:
        tensors = {
            **self.network.state_dict(),
            "table": self.table,
            "ids": torch.from_numpy(self.ids.to_array()),
            "pairs": torch.from_numpy(np.array(sorted(self.pairs), np.uint64).view(np.int64)),
            **extras,
        }
        label = {
            "network": self._geometry(),
            "canvas": asdict(self.canvas),
            "optimizer": self.config.hrm.optimizer,
        }
        return save_checkpoint(path, tensors, self.optimizers, hrm=label, **notes)

    def load(self, path: Path) -> Checkpoint:
        saved = read_checkpoint(path)
        for key, value in saved.notes["hrm"]["network"].items():
            if value != (own := self._geometry()[key]):
                raise InputError(
                    f"{path}: has hrm.{key} = {value}, not {own}; "
                    "give the preset and settings that it was trained with"
                )
        is_same = saved.notes["hrm"]["optimizer"] == self.config.hrm.optimizer
        saved.restore(self.network.state_dict(), self.optimizers if is_same else [])
        self.table = saved.weights["table"].to(self.device)
        self.ids = IdMap.from_array(saved.weights["ids"].numpy())
        self.canvas = Canvas(**saved.notes["hrm"]["canvas"])
        self.pairs = frozenset(saved.weights["pairs"].numpy().view(np.uint64).tolist())
        return saved

    def _geometry(self) -> dict[str, int]:
        settings = flatten(asdict(self.config.hrm)).items()
        return {key: value for key, value in settings if key.startswith(_GEOMETRY)}

    def _adopt(self, path: Path) -> None:
        weights, own = read_official(path), self.network.state_dict()
        weights.pop("table", None)  # nothing says which task a row belongs to
        for name in {**own, **weights}:
            found, wanted = (list(t[name].shape) if name in t else "none" for t in (weights, own))
            if found != wanted:
                raise InputError(f"{path}: {name} has shape {found}; hrm.shape asks for {wanted}")
        self.network.load_state_dict(weights)
