"""What a solver returns: grids with their evidence, and what they cost."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean
from time import perf_counter
from typing import Annotated, Literal

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from arckit.tasks.augmentations import View
from arckit.tasks.task import Grid, as_grid

_Stored = Annotated[Grid, PlainValidator(lambda x: as_grid(x)), PlainSerializer(np.ndarray.tolist)]


@dataclass(frozen=True)
class Program:
    code: str  # a model wrote it; only the sandbox ever runs it
    fits: bool  # all the demonstrations


@dataclass(eq=False)
class Candidate:
    """A possible answer, with its evidence: log-probabilities by the index of a view."""

    grid: _Stored
    found: dict[int, float] = field(default_factory=dict)  # the search views that found it
    scores: dict[int, float] = field(default_factory=dict)  # the scoring views
    programs: list[Program] = field(default_factory=list)  # that gave it

    def __post_init__(self) -> None:
        self.grid = as_grid(self.grid)

    @property
    def verified(self) -> int:
        """How many of its programs fit the demonstrations."""
        return sum(program.fits for program in self.programs)

    @property
    def mass(self) -> float:
        """Its probabilities, summed over the views that found it."""
        return sum(map(math.exp, self.found.values()))


def candidate_for(grid: Grid, rivals: list[Candidate]) -> Candidate:
    """The one with this grid, which is added to `rivals` if it is new."""
    known = next((rival for rival in rivals if np.array_equal(rival.grid, grid)), None)
    if known is None:
        rivals.append(known := Candidate(grid))
    return known


@dataclass
class Cost:
    train: float = 0  # seconds, like search and score
    search: float = 0
    score: float = 0
    model_calls: int = 0  # in search and scoring, like tokens
    tokens: int = 0
    counts: Counter[str] = field(default_factory=Counter)  # whatever else the solver counts

    @property
    def seconds(self) -> float:
        return self.train + self.search + self.score

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(**{name: own + vars(other)[name] for name, own in vars(self).items()})

    @contextmanager
    def timing(self, stage: Literal["train", "search", "score"]) -> Iterator[None]:
        start = perf_counter()
        try:
            yield
        finally:
            setattr(self, stage, getattr(self, stage) + perf_counter() - start)


@dataclass(frozen=True)
class Learnt:
    """The test-time training behind a result, in sequences."""

    joint: float = 0  # for each task of its shard
    own: int = 0  # on this task alone
    is_kept: bool = True  # the weights can be had again without training
    is_final: bool = False  # the model knows the task, so more training would not help

    @property
    def total(self) -> float:
        return self.joint + self.own


@dataclass
class Result:
    """All that a run keeps of one task."""

    task_id: str
    candidates: list[list[Candidate]]  # for each test input
    search_views: list[View] = field(default_factory=list)
    score_views: list[View] = field(default_factory=list)
    cost: Cost = field(default_factory=Cost)
    effort: float = 1  # as in `Budget`
    complete: bool = True  # false if the deadline or a passing problem cut the work short
    baselines: dict[str, "Result"] = field(default_factory=dict)  # other searches, to compare with
    problems: list[str] = field(default_factory=list)  # why parts of the work failed
    learnt: Learnt | None = None  # if the solver says
    losses: list[float] = field(default_factory=list)  # of each step of its own last training

    @property
    def answered(self) -> bool:
        return all(self.candidates)

    @property
    def is_sure(self) -> bool:
        """So sure that more work would change nothing."""
        return self.complete and self.doubt <= 0.1

    @property
    def doubt(self) -> float:
        """From 0, if every view is sure of one answer, to 1, if none found any."""
        best = [max((c.mass for c in rivals), default=0) for rivals in self.candidates]
        return 1 - fmean(best) / max(len(self.search_views), 1)
