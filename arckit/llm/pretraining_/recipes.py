"""Pre-training's settings, and the named recipes. The defaults are the paper's Table 4."""

from dataclasses import dataclass

from pydantic import PositiveInt

from arckit.config import LoopConfig
from arckit.llm.format import Format
from arckit.settings import Settings, override, unknown
from arckit.tasks.arc1d import FAMILIES, Arc1D
from arckit.tasks.views import ViewConfig


@dataclass(frozen=True)
class Shape:
    """Of a model that is trained from nothing."""

    width: PositiveInt = 128
    layers: PositiveInt = 4
    heads: PositiveInt = 4

    def __post_init__(self) -> None:
        if self.width % (2 * self.heads):
            raise ValueError("width must be an even multiple of heads")


@dataclass(frozen=True)
class Recipe:
    sequences: PositiveInt = 368 * 400
    generator: Arc1D = Arc1D()
    views: ViewConfig = ViewConfig()
    format: Format = Format()
    shape: Shape = Shape()
    train: LoopConfig = LoopConfig(lora_rank=256, lora_alpha=24, batch_size=4, first_output=False)


_SLOW_TO_LEARN = ("mirror", "move_dp", "recolor_cmp", *2 * ("recolor_oe", "recolor_cnt"))
_COMPOSED = ("fill+move_2p", "denoising_1c+hollow", "flip+move_1p", "recolor_cmp+hollow")

RECIPES: dict[str, Settings] = {
    "architects": {},
    "starter": {
        "sequences": 96_000,
        "generator.families": (*FAMILIES, *_SLOW_TO_LEARN, *_COMPOSED),
        "views.keep_rows": True,
        "views.colors": "keep_black",
        "format.row_stride": 32,
        "format.grid_stride": 1024,
        "train.lora_rank": 0,
        "train.optimizer": "muon",
        "train.learning_rate": 2e-3,
        "train.embedding_learning_rate": 2e-3,
        "train.weight_decay": 0.05,
        "train.schedule": "linear",
        "train.warmup": 0.02,
        "train.batch_size": 16,
        "train.accumulation": 1,
    },
}


def read_recipe(name: str, settings: Settings | None = None) -> Recipe:
    if name not in RECIPES:
        raise unknown("recipe", name, RECIPES)
    return override(override(Recipe(), RECIPES[name]), settings or {})
