"""One stage hands the next its network, embeddings, id map, canvas and optimizers."""

from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from arckit.config import Config
from arckit.hrm.canvas import Canvas
from arckit.hrm.description import read_label
from arckit.hrm.network import Network, Step
from arckit.hrm.official import load_official
from arckit.hrm.optimizers import make_optimizers
from arckit.hrm.stream import EnrolledTask
from arckit.hrm.variants import IdMap, Variant
from arckit.neural.checkpoints import Checkpoint, Weights, read_checkpoint, save_checkpoint
from arckit.neural.devices import best_device, compute_dtype
from arckit.support.errors import InputError
from arckit.support.seeds import seeded
from arckit.support.settings import flatten
from arckit.tasks.task import Task

_GEOMETRY = ("shape.", "high_cycles", "low_cycles")  # the settings that weights are bound to


class Hrm:
    """The model starts from random weights, from our own checkpoint, or from an official one."""

    def __init__(self, config: Config, seed: int = 0, start: Path | None = None) -> None:
        self.config = config
        self.seed = seed
        self.device = best_device()
        self.dtype = compute_dtype(config.model)
        generator = torch.Generator().manual_seed(int(seeded(seed, "hrm").integers(2**63)))
        self.network = Network(config.hrm, generator).to(self.device)
        self.optimizers = make_optimizers(self.network)
        self.table = torch.zeros(0, config.hrm.shape.width, device=self.device)  # of embeddings
        self.ids = IdMap()
        self.canvas = Canvas()
        self.pairs: frozenset[int] = frozenset()  # the fingerprints of all that it was trained on
        self._forward = torch.compile(Network.forward) if config.train.compile else Network.forward
        if start and read_label(start):
            self.load(start)
        elif start:
            load_official(start, self.network)

    def step(self, states: torch.Tensor, tokens: torch.Tensor, embeddings: torch.Tensor) -> Step:
        is_mixed = self.dtype != torch.float32
        # Autocast's cache would hand weights that were cast without gradient to the last updates.
        with torch.autocast(self.device.type, self.dtype, enabled=is_mixed, cache_enabled=False):
            return self._forward(self.network, states, tokens, embeddings)

    def enrol(self, tasks: Sequence[Task]) -> list[EnrolledTask]:
        """Make room for the tasks on the canvas and in the table, and return those that fit."""
        self.canvas = self.canvas.grown(tasks, self.config)
        for task in tasks:
            self.ids.enrol(task, self.canvas, self.config, self.seed)
        new_rows = len(self.ids) - len(self.table)
        if new_rows:
            self.table = torch.nn.functional.pad(self.table, (0, 0, 0, new_rows))
        enrolled = [EnrolledTask(task.answered_pairs, self.variants(task)) for task in tasks]
        return [task for task in enrolled if task.variants and task.pairs]

    def variants(self, task: Task) -> list[Variant]:
        return self.ids.fitting(task, self.canvas)[: self.config.hrm.variants]

    def only(self, task: Task) -> "Hrm":
        """Return a copy to train on one task, without the other tasks' embeddings."""
        model = copy(self)
        # They are copied together, so that the new optimizers hold the new network's weights.
        model.network, model.optimizers = deepcopy((self.network, self.optimizers))
        model.table = self.table[[variant.id for variant in self.ids.of(task)]]
        model.ids = self.ids.only(task)
        return model

    def save(self, path: Path, extras: Weights, **notes: Any) -> bool:
        """Write a checkpoint with these further tensors and notes. Return whether it was saved."""
        pairs = np.array(sorted(self.pairs), np.uint64)
        tensors = {
            **self.network.state_dict(),
            "table": self.table,
            "ids": torch.from_numpy(self.ids.to_array()),
            "pairs": torch.from_numpy(pairs.view(np.int64)),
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
        label = saved.notes.get("hrm")
        if not label:
            raise InputError(f"{path}: not an HRM checkpoint that arckit wrote; move it away")
        geometry = self._geometry()
        for key, value in label["network"].items():
            if value != geometry[key]:
                raise InputError(
                    f"{path}: has hrm.{key} = {value}, not {geometry[key]}; "
                    "give the preset and settings that it was trained with"
                )
        has_same_optimizer = label["optimizer"] == self.config.hrm.optimizer
        saved.restore(self.network.state_dict(), self.optimizers if has_same_optimizer else [])
        self.table = saved.weights["table"].to(self.device)
        self.ids = IdMap.from_array(saved.weights["ids"].numpy())
        self.canvas = Canvas(**label["canvas"])
        self.pairs = frozenset(saved.weights["pairs"].numpy().view(np.uint64).tolist())
        return saved

    def _geometry(self) -> dict[str, int]:
        settings = flatten(asdict(self.config.hrm))
        return {key: value for key, value in settings.items() if key.startswith(_GEOMETRY)}
