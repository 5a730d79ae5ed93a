"""Every setting, and the named presets. The defaults are the ARChitects' for a local run."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from arckit.answers.ranking import RuleName
from arckit.settings import Settings, preset_of
from arckit.tasks.views import ViewConfig

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
PositiveAmount = Annotated[float, Field(gt=0, allow_inf_nan=False)]
PromptName = Literal["few_shot", "chain_of_thought"]
EncodingName = Literal[
    "digits",
    "digits_pipe",
    "words_comma",
    "words_pipe",
    "descriptors",
    "descriptors_edges",
    "json",
    "json_edges",
]
AbstractionName = Literal[
    "auto", "na", "nbccg", "ccgbr", "ccgbr2", "ccg", "mcccg", "lrg", "nbvcg", "nbhcg"
]


@dataclass(frozen=True)
class ModelConfig:
    nf4: bool = False
    backend: Literal["auto", "unsloth", "transformers"] = "auto"
    dtype: Literal["auto", "float16", "bfloat16", "float32"] = "auto"


@dataclass(frozen=True)
class LoopConfig:
    """The training loop, which pre-training and test-time training share."""

    lora_rank: NonNegativeInt = 64  # 0 trains all weights
    lora_alpha: PositiveAmount = 16
    optimizer: Literal["adamw", "adamw8bit", "muon"] = "adamw"
    learning_rate: Amount = 1e-4
    embedding_learning_rate: Amount = 1e-5
    weight_decay: Amount = 0
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    warmup: Amount = 0.25  # below 1 a share of the steps, from 1 on a number of steps
    batch_size: PositiveInt = 2
    accumulation: PositiveInt = 2
    at_once: NonNegativeInt = 0  # sequences in a pass, which only saves memory; 0 is the batch
    max_tokens: PositiveInt = 8192
    first_output: bool = True
    gradient_checkpointing: bool = False
    compile: bool = False
    good_loss: Amount = 0  # training ends early at a mean loss below this
    checkpoint_seconds: Amount = 120


@dataclass(frozen=True)
class TrainConfig(LoopConfig):
    enabled: bool = True
    mode: Literal["joint", "per_task", "sequential"] = "joint"
    sequences: PositiveInt = 48  # for each task
    known_loss: Amount = 0  # a task whose loss starts below this is not trained on


@dataclass(frozen=True)
class SearchConfig:
    engine: Literal["batched", "reference"] = "batched"
    method: Literal["dfs", "greedy", "sample"] = "dfs"
    views: PositiveInt = 16
    min_probability: Annotated[float, Field(gt=0, lt=1)] = 0.1
    temperature: PositiveAmount = 1
    greedy_fallback: bool = False
    fallback_views: PositiveInt = 4
    agreement: NonNegativeInt = 0  # stop once this many views back one answer; 0 never stops
    baselines: bool = False  # also the searches that the paper compares with, for its tables
    max_tokens: Annotated[int, Field(ge=3)] = 8192
    memory_gib: Amount = 0  # for search and scoring; 0 takes it from the device


@dataclass(frozen=True)
class ScoreConfig:
    views: NonNegativeInt = 8
    rule: RuleName = "sum_log_prob"
    on_search_views: bool = False
    drop_hopeless: bool = False


@dataclass(frozen=True)
class PromptingConfig:
    endpoint: str = ""  # of an OpenAI-compatible server; without one, the model runs here
    key_variable: Annotated[str, Field(pattern=r"^[A-Z][A-Z0-9_]*$")] = "OPENAI_API_KEY"
    prompt: PromptName = "chain_of_thought"
    encodings: Annotated[tuple[EncodingName, ...], Field(min_length=1)] = ("json", "words_pipe")
    abstraction: AbstractionName = "auto"
    views: PositiveInt = 1
    temperature: Amount = 0
    max_reply_tokens: PositiveInt = 2048
    token_cap: NonNegativeInt = 0  # for the whole run; 0 is none
    concurrency: PositiveInt = 8
    retries: NonNegativeInt = 5
    timeout_seconds: PositiveAmount = 300
    cache: str = ""  # a folder for replies; by default in the user's cache

    def __post_init__(self) -> None:
        if self.endpoint and not re.fullmatch(r"https?://[^\s@?#]+", self.endpoint):
            raise ValueError("endpoint must be an http(s) URL, without a password or a query")


@dataclass(frozen=True)
class RunConfig:
    train_share: Annotated[float, Field(ge=0, lt=1)] = 0.5  # of a time limit, at most
    max_effort: Annotated[float, Field(ge=1)] = 4  # spare time buys up to this many times the views
    threads: NonNegativeInt = 0  # for each worker on a CPU; 0 gives one worker all cores
    hang_seconds: PositiveAmount = 600  # a worker that is silent for so long is restarted


@dataclass(frozen=True)
class Config:
    solver: Literal["llm", "prompting"] = "llm"
    model: ModelConfig = ModelConfig()
    views: ViewConfig = ViewConfig()
    train: TrainConfig = TrainConfig()
    search: SearchConfig = SearchConfig()
    score: ScoreConfig = ScoreConfig()
    prompting: PromptingConfig = PromptingConfig()
    run: RunConfig = RunConfig()


_ARCHITECTS = {
    "model.nf4": True,
    "train.optimizer": "adamw8bit",
    "train.gradient_checkpointing": True,
    "score.rule": "architects",
}
_PER_TASK = {"train.mode": "per_task", "train.batch_size": 1, "train.accumulation": 1}

PRESETS: dict[str, Settings] = {
    "starter": {
        "views.keep_rows": True,
        "views.colors": "keep_black",
        "views.recolor": 0.5,
        "train.mode": "per_task",
        "train.sequences": 320,
        "train.lora_rank": 0,
        "train.optimizer": "muon",
        "train.learning_rate": 2e-3,
        "train.embedding_learning_rate": 1e-3,
        "train.schedule": "linear",
        "train.warmup": 0.1,
        "train.batch_size": 4,
        "train.accumulation": 1,
        "train.first_output": False,
        "train.max_tokens": 640,
        "train.known_loss": 0.05,
        "train.good_loss": 0.002,
        "search.min_probability": 0.05,
        "search.greedy_fallback": True,
        "score.views": 16,
        "score.rule": "architects",
        "run.train_share": 0.85,
        "run.threads": 1,
    },
    "architects-2024": {
        **_ARCHITECTS,
        "train.sequences": 32,
        "train.warmup": 100,
        "train.weight_decay": 0.01,
        "train.max_tokens": 4224,
        "search.min_probability": 0.17,
    },
    "architects-2024-local": _ARCHITECTS,
    "poe-2025": {
        **_ARCHITECTS,
        **_PER_TASK,
        "train.sequences": 64,
        "train.lora_rank": 32,
        "train.warmup": 32,
        "train.first_output": False,
        "search.min_probability": 0.09,
        "score.views": 16,
        "score.rule": "sum_log_prob",
    },
    "nvarc-2025": {
        **_PER_TASK,
        "train.sequences": 128,
        "train.lora_rank": 256,
        "train.lora_alpha": 32,
        "train.learning_rate": 5e-5,
        "train.embedding_learning_rate": 5e-5,
        "train.warmup": 0.1,
        "train.gradient_checkpointing": True,
        "search.min_probability": 0.2,
        "score.rule": "nvarc",
    },
    "prompting": {
        "solver": "prompting",
        "views.keep_rows": True,
        "views.colors": "keep_black",
        "train.enabled": False,
        "run.max_effort": 1,
    },
}


def configure(preset: str = "starter", settings: Settings | None = None) -> Config:
    return preset_of(Config(), "preset", PRESETS, preset, settings)
