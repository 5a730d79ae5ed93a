"""A solver returns candidates, which are grids with their evidence, and says what they cost."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean
from time import perf_counter
from typing import Annotated, Literal

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from arckit.augmentations import View
from arckit.support.displayed import Displayed
from arckit.tasks.task import Grid, as_grid

_SURE = 0.1  # with no more doubt than this, further work would change nothing
_StoredGrid = Annotated[
    Grid, PlainValidator(lambda rows: as_grid(rows)), PlainSerializer(np.ndarray.tolist)
]


@dataclass(frozen=True)
class Program:
    """A model wrote this code, and only the sandbox ever runs it."""

    code: str
    fits: bool  # it gives the right output for all the demonstrations


@dataclass(eq=False)
class Candidate(Displayed):
    """A possible answer has its evidence with it, as log-probabilities by the index of a view."""

    grid: _StoredGrid
    found: dict[int, float] = field(default_factory=dict)  # under the search views that found it
    scores: dict[int, float] = field(default_factory=dict)  # under the scoring views
    programs: list[Program] = field(default_factory=list)  # that gave it

    def __post_init__(self) -> None:
        self.grid = as_grid(self.grid)

    @property
    def verified(self) -> int:
        """This many of its programs fit the demonstrations."""
        return sum(program.fits for program in self.programs)

    @property
    def mass(self) -> float:
        """This is the sum of its probabilities under the views that found it."""
        return sum(map(math.exp, self.found.values()))


class Candidates(list[Candidate], Displayed):
    """A notebook shows this list as pictures."""


class CandidateSet:
    """This holds the candidates for one test input, one for each grid, in the order of arrival."""

    def __init__(self, candidates: Iterable[Candidate] = ()) -> None:
        self._by_grid = {grid_key(candidate.grid): candidate for candidate in candidates}

    def add(self, grid: Grid) -> Candidate:
        """Return the candidate with this grid, which is made if the grid is new."""
        candidate = Candidate(grid)
        return self._by_grid.setdefault(grid_key(candidate.grid), candidate)

    def __iter__(self) -> Iterator[Candidate]:
        return iter(self._by_grid.values())

    def __len__(self) -> int:
        return len(self._by_grid)


def grid_key(grid: Grid) -> tuple[tuple[int, ...], bytes]:
    return grid.shape, grid.tobytes()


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

    @property
    def training(self) -> int:
        """The task was trained on this much, in the unit of the solver's plan."""
        return self.counts["training_sequences"]

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(**{name: own + vars(other)[name] for name, own in vars(self).items()})

    @contextmanager
    def timing(self, part: Literal["train", "search", "score"]) -> Iterator[None]:
        start = perf_counter()
        try:
            yield
        finally:
            setattr(self, part, getattr(self, part) + perf_counter() - start)


@dataclass(frozen=True)
class TrainingRecord:
    """This much test-time training lies behind a result. A language model counts sequences."""

    joint: float = 0  # for each task of its shard
    own: int = 0  # on this task alone
    is_kept: bool = True  # the weights can be had again without training
    is_final: bool = False  # more training would not help, or is not possible

    @property
    def total(self) -> float:
        return self.joint + self.own


@dataclass
class Result(Displayed):
    """A run keeps all this of one task."""

    task_id: str
    candidates: list[list[Candidate]]  # for each test input, best first
    search_views: list[View] = field(default_factory=list)
    score_views: list[View] = field(default_factory=list)
    cost: Cost = field(default_factory=Cost)
    effort: float = 1  # as in `Budget`
    complete: bool = True  # false if the deadline or a passing problem cut the work short
    baselines: dict[str, "Result"] = field(default_factory=dict)  # other searches, to compare with
    problems: list[str] = field(default_factory=list)  # why parts of the work failed
    learnt: TrainingRecord | None = None  # if the solver says
    losses: list[float] = field(default_factory=list)  # of each step of its own last training
    warnings: list[str] = field(default_factory=list)  # the report lists the task under each

    @property
    def answered(self) -> bool:
        return all(self.candidates)

    @property
    def is_sure(self) -> bool:
        return self.complete and self.doubt <= _SURE

    @property
    def doubt(self) -> float:
        """This goes from 0, if every view is sure of one answer, to 1, if none found any."""
        best = [max((c.mass for c in rivals), default=0) for rivals in self.candidates]
        return 1 - fmean(best) / max(len(self.search_views), 1)
