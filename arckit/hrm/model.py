"""All that one stage hands to the next: network, embeddings, id map, canvas and optimizer.

It starts from random weights, from our own checkpoint, or from one of sapientinc/HRM.
"""

import re
import zipfile
from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from arckit.config import Config
from arckit.hrm.data import Canvas, IdMap, Lesson, Variant
from arckit.hrm.description import read_label
from arckit.hrm.network import Network, Step
from arckit.neural.checkpoints import Checkpoint, Weights, read_checkpoint, save_checkpoint
from arckit.neural.devices import best_device, compute_dtype
from arckit.neural.optimizers import AdamAtan2, Muon
from arckit.support.errors import InputError
from arckit.support.seeds import seeded
from arckit.support.settings import flatten
from arckit.tasks.task import Task

_GEOMETRY = ("shape.", "high_cycles", "low_cycles")  # the settings that weights are bound to
_PREFIX = "model.inner."  # after `_orig_mod.`, if the model was compiled
_NAMES = {
    r"^H_level\.layers": "high",
    r"^L_level\.layers": "low",
    r"self_attn\.o_proj": "out",
    r"(self_attn|mlp)\.(\w+)_proj": r"\2",
    r"^embed_tokens\.embedding_": "tokens.",
    r"^lm_head": "head",
    r"^q_head": "halting",
    r"^puzzle_emb\.weights": "table",
}


class Hrm:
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

    def only(self, task: Task) -> "Hrm":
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
        label = {"network": self._geometry(), "canvas": asdict(self.canvas)}
        hrm = label | {"optimizer": self.config.hrm.optimizer}
        return save_checkpoint(path, tensors, self.optimizers, hrm=hrm, **notes)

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


def read_official(path: Path) -> dict[str, torch.Tensor]:
    """From a PyTorch file, of which only tensors are unpickled, or from safetensors."""
    try:
        if zipfile.is_zipfile(path):
            saved = torch.load(path, "cpu", weights_only=True, mmap=True)
        else:
            saved = load_file(path)
        weights = {_ours(name): saved[name].detach() for name in saved if _PREFIX in name}
        weights["start"] = torch.stack([weights.pop("H_init"), weights.pop("L_init")])
    except Exception as error:  # of the archive, the unpickler or the contents
        cause = "not an HRM checkpoint, or damaged, or it holds more than tensors"
        raise InputError(f"{path}: {cause} ({type(error).__name__})") from None
    return weights


def _ours(name: str) -> str:
    name = name.partition(_PREFIX)[2]
    for pattern, replacement in _NAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def make_optimizers(network: Network) -> list[torch.optim.Optimizer]:
    """Each step sets their rate and decay."""
    if network.config.optimizer == "adam_atan2":
        return [AdamAtan2(network.parameters())]
    stacks: list[torch.Tensor] = [*network.high.parameters(), *network.low.parameters()]
    ends = [network.tokens.weight, network.head.weight, *network.halting.parameters()]
    return [AdamAtan2(ends), Muon(stacks, 0, 0)]
