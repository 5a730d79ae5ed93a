"""Pre-training's settings, and the named recipes. The defaults are the paper's Table 4."""

from dataclasses import dataclass, replace

from pydantic import NonNegativeInt, PositiveInt

from arckit.augmentations import ViewConfig
from arckit.config import LoopConfig, ModelConfig
from arckit.format import Format
from arckit.generators.arc1d import Arc1D
from arckit.generators.arc2d import Arc2D
from arckit.support.settings import Adjustable, Settings, preset_of


@dataclass(frozen=True)
class Shape:
    """This is the size of a model that is trained from random weights."""

    width: PositiveInt = 128
    layers: PositiveInt = 4
    heads: PositiveInt = 4
    attention_bias: bool = False  # with it, a head can attend by position alone

    def __post_init__(self) -> None:
        if self.width % (2 * self.heads):
            raise ValueError("width must be an even multiple of heads")


@dataclass(frozen=True)
class Source:
    path: Adjustable[str] = ""  # or the name of a dataset
    sequences: NonNegativeInt = 0
    held_out: NonNegativeInt = 0  # tasks, which no source then trains on, for validation


@dataclass(frozen=True)
class Mix:
    re_arc: Source = Source("re-arc")
    training: Source = Source("arc-agi-1:training")
    evaluation: Source = Source("arc-agi-1:evaluation")
    concept_arc: Source = Source("concept-arc")
    arc_heavy: Source = Source()
    arc1d: NonNegativeInt = 0  # generated sequences, like arc2d
    arc2d: NonNegativeInt = 0

    @property
    def sources(self) -> dict[str, Source]:
        """These are the files that have to be read, by the names of their settings."""
        files = {name: part for name, part in vars(self).items() if isinstance(part, Source)}
        return {name: file for name, file in files.items() if file.sequences or file.held_out}


@dataclass(frozen=True)
class DataConfig:
    pairs: PositiveInt = 7  # in a sequence, at most
    max_cells: PositiveInt = 900  # a pair from a file is left out if it has a larger grid
    skip_faulty: bool = False
    exclude: tuple[str, ...] = ()  # ids of tasks that are left out of every file


@dataclass(frozen=True)
class ValidationConfig:
    tasks: NonNegativeInt = 100  # to generate, if none are held out
    times: Adjustable[PositiveInt] = 20


@dataclass(frozen=True)
class Recipe:
    mix: Mix = Mix()
    sequences: NonNegativeInt = 0  # scales the mix to this total; 0 leaves it
    data: DataConfig = DataConfig()
    arc1d: Arc1D = Arc1D()
    arc2d: Arc2D = Arc2D()
    views: ViewConfig = ViewConfig()
    format: Format = Format()
    shape: Shape = Shape()
    model: ModelConfig = ModelConfig(nf4=True)
    train: LoopConfig = LoopConfig(
        lora_rank=256,
        lora_alpha=24,
        optimizer="adamw8bit",
        batch_size=4,
        first_output=False,
        gradient_checkpointing=True,
    )
    validation: ValidationConfig = ValidationConfig()


_REARC = {"mix.re_arc.sequences": 368 * 400}
_MIX = {
    **_REARC,
    "mix.evaluation.sequences": 64 * 300,
    "mix.evaluation.held_out": 100,
    "mix.concept_arc.sequences": 64 * 176,
}
_FULL = {
    "mix.re_arc.sequences": 736 * 400,
    "mix.evaluation.sequences": 128 * 400,
    "mix.concept_arc.sequences": 128 * 176,
}

_SLOWEST_TO_LEARN = ("recolor_oe", "recolor_cnt")
_SLOW_TO_LEARN = ("mirror", "move_dp", "recolor_cmp", *_SLOWEST_TO_LEARN, *_SLOWEST_TO_LEARN)
_COMPOSED = ("fill+move_2p", "denoising_1c+hollow", "flip+move_1p", "recolor_cmp+hollow")
_RICH_2D = ("move", "move", "slide", "recolor", "recolor", "stamp", "rays", "turn", "symmetrize")
_COMPOSED_2D = ("move+map_colors", "recolor+move", "turn+map_colors", "slide+recolor")
_SMALL = {
    "arc1d.families": (*Arc1D.families, *_SLOW_TO_LEARN, *_COMPOSED),
    "views.keep_rows": True,
    "views.colors": "keep_black",
    "format.row_stride": 32,
    "format.grid_stride": 1024,
    "model.nf4": False,
    "train.lora_rank": 0,
    "train.optimizer": "muon",
    "train.learning_rate": 2e-3,
    "train.embedding_learning_rate": 2e-3,
    "train.weight_decay": 0.05,
    "train.schedule": "linear",
    "train.warmup": 0.02,
    "train.batch_size": 16,
    "train.accumulation": 1,
    "train.gradient_checkpointing": False,
}

_STARTER_SMALL = {
    **_SMALL,
    "mix.re_arc.sequences": 90_000,
    "mix.re_arc.held_out": 32,
    "mix.training.sequences": 6_000,
    "mix.arc1d": 48_000,
    "mix.arc2d": 48_000,
    "arc2d.families": (*Arc2D.families, *_RICH_2D, *_COMPOSED_2D),
    "arc2d.sides": (3, 4, 5, 5, 5, 6, 7, 8, 9, 10),
    "data.pairs": 6,
    "data.max_cells": 144,
    "data.exclude": ("40853293",),  # it equals an evaluation task
    "format.pre_prompt": "",
    "shape.width": 96,
    "shape.layers": 8,
    "shape.heads": 3,
    "shape.attention_bias": True,
    "train.learning_rate": 3e-3,
    "train.embedding_learning_rate": 1e-2,
    "train.weight_decay": 0.1,
    "train.muon_rounds": 3,
    "train.schedule": "constant",
    "train.warmup": 100,
    "train.batch_size": 4,
    "train.accumulation": 4,
    "train.max_tokens": 768,
    "train.first_output": True,
}
_STARTER = {
    **_STARTER_SMALL,
    "mix.re_arc.sequences": 80_000,
    "mix.re_arc.held_out": 33,  # the same 32, and one whose grids are all too large for those
    "mix.arc1d": 90_000,
    "arc2d.sides": (3, 4, 5, 5, 5, 6, 7, 8, 9, 10, 12, 14, 16),
    "data.pairs": 4,
    "data.max_cells": 400,
    "train.learning_rate": 2e-3,
    "train.embedding_learning_rate": 6e-3,
    "train.schedule": "linear",
    "train.warmup": 20,
    "train.max_tokens": 1024,
}
_STARTER_LONG = {
    **_STARTER,
    "mix.re_arc.sequences": 3_200_000,
    "mix.training.sequences": 100_000,
    "mix.arc1d": 300_000,
    "mix.arc2d": 1_400_000,
    "train.learning_rate": 3e-3,
    "train.muon_rounds": 5,
    "train.warmup": 100,
    "train.batch_size": 256,
    "train.accumulation": 1,
}

RECIPES: dict[str, Settings] = {
    "llama-rearc": _REARC,
    "llama-mix": _MIX,
    "nemo-mix": _MIX,
    "nemo-full": _FULL,
    "nemo-heavy": {**_FULL, "mix.re_arc.sequences": 644 * 400, "mix.arc_heavy.sequences": 200_000},
    "starter-rows": {**_SMALL, "mix.arc1d": 96_000},
    "starter-small": _STARTER_SMALL,
    "starter": _STARTER,
    "starter-long": _STARTER_LONG,
}

# These are the base models of Table 3. Unless they are given one, the others start from nothing.
_LLAMA = "chuanli11/Llama-3.2-3B-Instruct-uncensored"
_NEMO = "nvidia/Mistral-NeMo-Minitron-8B-Base"
BASES = {name: _LLAMA if "llama" in name else _NEMO for name in RECIPES if "starter" not in name}


def read_recipe(name: str, settings: Settings | None = None, format: Format = Format()) -> Recipe:
    """`format` is that of the base model, which holds unless the recipe names another."""
    return preset_of(replace(Recipe(), format=format), "recipe", RECIPES, name, settings)
