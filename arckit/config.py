"""This file has every setting, and `docs/settings.md` explains them.

The defaults are those of the papers. For the ARChitects, they are those of a local run.
"""

import re
import shlex
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from arckit.augmentations import ViewConfig
from arckit.support.errors import InputError
from arckit.support.plugins import NameOrCode, OwnCode, Plugin
from arckit.support.settings import Adjustable

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
PositiveAmount = Annotated[float, Field(gt=0, allow_inf_nan=False)]
ScheduleName = Literal["cosine", "linear", "constant"]
PromptName = Literal["few_shot", "chain_of_thought"]
_DirectName = Literal["digits", "digits_pipe", "words_comma", "words_pipe"]
EncodingName = Literal[_DirectName, "descriptors", "descriptors_edges", "json", "json_edges"]
AbstractionName = Literal[
    "auto", "na", "nbccg", "ccgbr", "ccgbr2", "ccg", "mcccg", "lrg", "nbvcg", "nbhcg"
]


@dataclass(frozen=True)
class ModelConfig:
    nf4: bool = False
    backend: Adjustable[Literal["auto", "unsloth", "transformers"]] = "auto"
    dtype: Literal["auto", "float16", "bfloat16", "float32"] = "auto"


@dataclass(frozen=True)
class FormatConfig:
    """These change the model's own format. None leaves a field as the model has it."""

    own: OwnCode | None = None  # a whole `Format`; the key `format` alone sets it
    pre_prompt: str | None = None
    output_marker: str | None = None
    row_stride: PositiveInt | None = None
    grid_stride: PositiveInt | None = None
    vocabulary: tuple[str, ...] = ()
    chat: bool | None = None


@dataclass(frozen=True)
class LoopConfig:
    """Pre-training and test-time training share these settings of the training loop."""

    lora_rank: NonNegativeInt = 64  # 0 trains all weights
    lora_alpha: PositiveAmount = 16
    optimizer: Literal["adamw", "adamw8bit", "muon"] = "adamw"
    learning_rate: Amount = 1e-4
    embedding_learning_rate: Amount = 1e-5
    weight_decay: Amount = 0
    schedule: ScheduleName = "cosine"
    warmup: Amount = 0.25  # below 1 a share of the steps, from 1 on a number of steps
    batch_size: PositiveInt = 2
    accumulation: PositiveInt = 2
    at_once: Adjustable[NonNegativeInt] = 0  # sequences in a pass, to save memory; 0 is the batch
    max_tokens: PositiveInt = 8192
    context: NonNegativeInt | None = None  # the most tokens of a sequence beside its first pair
    first_output: bool = True
    gradient_checkpointing: Adjustable[bool] = False  # as far as the free memory requires
    master_weights: Adjustable[bool] = True  # in float32, even where the rest is in bfloat16
    layers: PositiveInt | None = None  # train only so many of the upper layers
    muon_rounds: PositiveInt | None = None  # of Newton-Schulz, in place of the usual five
    muon_momentum: Annotated[float, Field(gt=0, lt=1)] | None = None  # in place of 0.95
    compile: Adjustable[bool] = False
    good_loss: Amount = 0  # training ends early at a mean loss below this
    checkpoint_seconds: Adjustable[Amount] = 120

    @property
    def step_size(self) -> int:
        """One optimizer step takes this many sequences."""
        return self.batch_size * self.accumulation


@dataclass(frozen=True)
class TrainConfig(LoopConfig):
    enabled: bool = True
    mode: Literal["joint", "per_task", "sequential"] = "joint"
    sequences: PositiveInt = 48  # for each task
    known_loss: Amount = 0  # a task whose loss starts below this is not trained on
    refine: PositiveInt | None = None  # after joint training, sequences a round on a doubtful task
    keep_adapters: Adjustable[bool] = False  # every task's, for another run to take
    tasks: OwnCode | None = None  # f(task) gives the tasks that are trained on in its place
    weights: OwnCode | None = None  # f(pair) gives each output cell's weight in the loss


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
    baselines: bool = False  # also the searches in the ARChitects' tables
    max_tokens: Annotated[int, Field(ge=3)] = 8192
    context: NonNegativeInt | None = None  # the most tokens of a prompt's demonstrations
    memory_gib: Adjustable[Amount] = 0  # for search and scoring; 0 takes it from the device
    constraint: OwnCode | None = None  # f(task, test) gives a `Constraint` or None


@dataclass(frozen=True)
class ScoreConfig:
    views: NonNegativeInt = 8
    rule: NameOrCode = "sum_log_prob"
    on_search_views: bool = False
    drop_hopeless: bool = False


@dataclass(frozen=True)
class PromptingConfig:
    endpoint: Adjustable[str] = ""  # OpenAI-compatible; without one, the model runs here
    server: Adjustable[str] = ""  # a command that starts the endpoint, with {model} and {port}
    server_seconds: Adjustable[PositiveAmount] = 1800  # that it may take to start
    key_variable: Adjustable[Annotated[str, Field(pattern=r"^[A-Z][A-Z0-9_]*$")]] = "OPENAI_API_KEY"
    prompt: PromptName = "chain_of_thought"
    encodings: Annotated[tuple[EncodingName, ...], Field(min_length=1)] = ("json", "words_pipe")
    abstraction: AbstractionName = "auto"
    views: PositiveInt = 1
    temperature: Amount = 0
    max_reply_tokens: PositiveInt = 2048
    token_cap: Adjustable[NonNegativeInt] = 0  # for the whole run; 0 is none
    concurrency: Adjustable[PositiveInt] = 8
    retries: Adjustable[NonNegativeInt] = 5
    timeout_seconds: Adjustable[PositiveAmount] = 300
    cache: Adjustable[str] = ""  # a folder for replies; by default in the user's cache

    def __post_init__(self) -> None:
        if self.endpoint and not re.fullmatch(r"https?://[^\s@?#]+", self.endpoint):
            raise ValueError("endpoint must be an http(s) URL, without a password or a query")
        if self.server and not shlex.split(self.server):
            raise ValueError("server must be a command")
        if self.server and not self.endpoint and "{port}" not in self.server:
            raise ValueError("server must say {port} where its port goes, or have an endpoint")
        is_local = re.match(r"http://(127\.0\.0\.1|localhost):\d+", self.endpoint)
        if self.server and self.endpoint and not is_local:
            raise ValueError("the endpoint of our own server must begin with http://127.0.0.1:PORT")


@dataclass(frozen=True)
class ProgramsConfig:
    attempts: PositiveInt = 2
    rounds: PositiveInt = 8  # replies in an attempt, at most
    tools: bool = True  # offer a Python session, if the server takes tools
    seconds: Adjustable[PositiveAmount] = 10  # for one check, or one call of the session
    memory_gib: Adjustable[PositiveAmount] = 2
    unconfined: Adjustable[bool] = False  # consent to run code where it cannot be confined


@dataclass(frozen=True)
class HrmShape:
    width: PositiveInt = 512
    heads: PositiveInt = 8
    blocks: PositiveInt = 4  # in each of the two stacks
    mlp_width: PositiveInt = 1536

    def __post_init__(self) -> None:
        if self.width % (2 * self.heads):
            raise ValueError("width must be an even multiple of heads")


@dataclass(frozen=True)
class StageConfig:
    steps: NonNegativeInt  # 0 skips the stage
    batch_size: PositiveInt = 3072
    learning_rate: Amount = 4e-4
    embedding_learning_rate: Amount = 1e-2
    weight_decay: Amount = 0.1
    schedule: ScheduleName = "constant"
    warmup: Amount = 2000


@dataclass(frozen=True)
class HrmConfig:
    shape: HrmShape = HrmShape()
    high_cycles: PositiveInt = 2
    low_cycles: PositiveInt = 2
    recursions: PositiveInt = 16  # steps on one example, at most
    exploration: Annotated[float, Field(ge=0, le=1)] = 0.1
    look_ahead: bool = True  # learn q_continue, which takes a second pass
    optimizer: Literal["adam_atan2", "muon"] = "adam_atan2"
    rows: NonNegativeInt = 30  # of the canvas, like columns; 0 sizes it to the data
    columns: NonNegativeInt = 30
    variants: PositiveInt = 300
    training_tasks: Adjustable[str] = ""  # a path or dataset, to fine-tune on as well
    overfit_share: Adjustable[Annotated[float, Field(gt=0, lt=1)]] = 1 / 3  # of the training time
    fill_time: Adjustable[bool] = True  # under a time limit, take more steps if there is room
    pretrain: StageConfig = StageConfig(512_000)
    # The authors' 256,000 equivalent steps on 400 tasks, divided 2:1.
    finetune: StageConfig = StageConfig(170_667)
    overfit: StageConfig = StageConfig(1707, batch_size=384, learning_rate=5e-5, warmup=0)

    def equivalent_steps(self, overfitting_steps: int) -> float:
        """Return the fine-tuning steps that cost as much as these, summed over the tasks."""
        return overfitting_steps * self.overfit.batch_size / self.finetune.batch_size


@dataclass(frozen=True)
class RunConfig:
    train_share: Annotated[float, Field(ge=0, lt=1)] = 0.5  # of a time limit, at most
    max_effort: Annotated[float, Field(ge=1)] = 4  # spare time buys up to this many times the views
    threads: NonNegativeInt = 0  # for each worker on a CPU; 0 gives one worker all cores
    hang_seconds: PositiveAmount = 600  # a worker that is silent for so long is restarted


@dataclass(frozen=True)
class Config:
    solver: NameOrCode = "llm"
    model: ModelConfig = ModelConfig()
    format: FormatConfig = FormatConfig()
    views: ViewConfig = ViewConfig()
    train: TrainConfig = TrainConfig()
    search: SearchConfig = SearchConfig()
    score: ScoreConfig = ScoreConfig()
    prompting: PromptingConfig = PromptingConfig()
    programs: ProgramsConfig = ProgramsConfig()
    hrm: HrmConfig = HrmConfig()
    run: Adjustable[RunConfig] = RunConfig()
    my: dict[str, Any] = field(default_factory=dict)  # the user's own settings, by name

    @property
    def plugins(self) -> list[Plugin]:
        given = (self.solver, self.score.rule, self.format.own, *self.views.extra)
        hooks = (self.train.tasks, self.train.weights, self.search.constraint)
        return [code for code in (*given, *hooks) if isinstance(code, Plugin)]

    @property
    def has_language_model_solver(self) -> bool:
        """The solver is `LanguageModelSolver`, or the user's subclass of it."""
        if isinstance(self.solver, Plugin):
            return "LanguageModelSolver" in self.solver.bases
        return self.solver == "llm"

    def takes(self, own_setting: str) -> bool:
        return any(own_setting in plugin.parameters for plugin in self.plugins)

    def check_own_settings(self, by_loading: bool = False) -> None:
        """Only loading the code shows what a decorator or a factory has made of its parameters."""
        for name in self.my:
            takers = [plugin for plugin in self.plugins if name in plugin.parameters]
            if not any(not by_loading or name in plugin.loaded_parameters() for plugin in takers):
                cause = f"no function or class that a setting names has a parameter {name} for it"
                raise InputError(f"setting my.{name}: {cause}")
