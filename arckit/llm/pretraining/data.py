"""A recipe's mix as one stream of sequences, each drawn and augmented when it is needed.

Tasks are spooled to a temporary file, so a dataset of any size takes little memory.
"""

import logging
from array import array
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from hashlib import sha256
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from arckit.augmentations import training_view
from arckit.format import Example
from arckit.generators import Generator
from arckit.llm.pretraining.recipes import Recipe, Source
from arckit.llm.training import Examples
from arckit.support.errors import InputError
from arckit.support.progress import progress_bar
from arckit.support.seeds import seeded, stable_hash
from arckit.tasks.load import Reader
from arckit.tasks.task import Pair, Task

_HEADER = 8  # bytes: the shapes of a pair's two grids
_MOST_DEMONSTRATIONS = 10  # as in the public sets
_OWN_SEQUENCES = 128  # for each of the user's own tasks, as for the paper's smaller sets


class Corpus:
    """Keeps the answered pairs that are small enough, of the tasks that have two or more."""

    def __init__(self, tasks: Iterable[Task], max_cells: int, spool: IO[bytes]) -> None:
        self.ids: list[str] = []
        self.fingerprints = array("Q")  # of each pair
        self._tests = array("q")  # how many of a task's last pairs are its tests
        self._spool, self._offsets, self._firsts = spool, array("q"), array("q", [0])
        for task in tasks:
            small = [p for p in task.answered_pairs if max(map(np.size, p.grids)) <= max_cells]
            if len(small) > 1:
                for pair in small:
                    self._append(pair)
                self.ids.append(task.id)
                self._tests.append(max(sum(any(p is t for t in task.test) for p in small), 1))
                self._firsts.append(len(self._offsets))

    def pairs_of(self, task: int) -> range:
        return range(self._firsts[task], self._firsts[task + 1])

    def draw(self, task: int, count: int, rng: np.random.Generator) -> list[Pair]:
        """At most `count` of a task's pairs, in their order."""
        pairs = self.pairs_of(task)
        chosen = rng.choice(len(pairs), min(count, len(pairs)), replace=False)
        return [self._read(pairs[index]) for index in sorted(chosen)]

    def task(self, index: int) -> Task:
        """As it was given, but for what is too large, and a pool's surplus of demonstrations."""
        pairs, tests = self.pairs_of(index), min(self._tests[index], len(self.pairs_of(index)) - 1)
        parts = pairs[:-tests][:_MOST_DEMONSTRATIONS], pairs[-tests:]
        return Task(self.ids[index], *(tuple(map(self._read, part)) for part in parts))

    def _append(self, pair: Pair) -> None:
        self._offsets.append(self._spool.tell())
        self.fingerprints.append(pair.fingerprint)
        self._spool.write(np.array([grid.shape for grid in pair.grids], np.uint16).tobytes())
        self._spool.writelines(grid.astype(np.int8).tobytes() for grid in pair.grids)

    def _read(self, index: int) -> Pair:
        self._spool.seek(self._offsets[index])
        shapes = np.frombuffer(self._spool.read(_HEADER), np.uint16).reshape(2, 2).tolist()
        cells = (np.frombuffer(self._spool.read(h * w), np.int8).reshape(h, w) for h, w in shapes)
        return Pair(*cells)


@dataclass(frozen=True)
class Part:
    sequences: int
    cycle: int  # draws until the same task or family comes again, under the next symmetry
    draw: Callable[[int, np.random.Generator], list[Pair]]
    summary: dict[str, Any]  # for the model's card


class TrainingData:
    """The recipe's mix, or else `own` tasks under a name. Spools last as long as `stack`."""

    def __init__(
        self,
        recipe: Recipe,
        seed: int,
        own: tuple[str, Iterable[Task]] | None,
        spool_folder: Path,
        stack: ExitStack,
    ) -> None:
        self.recipe, self.seed = recipe, seed
        self.parts: list[Part] = []
        self.held_out: dict[str, Task] = {}
        self.fingerprints = np.empty(0, np.uint64)

        def spooled(name: str, tasks: Iterable[Task]) -> Corpus:
            spool = stack.enter_context(TemporaryFile(dir=spool_folder))  # noqa: SIM115
            return Corpus(_counted(name, tasks), recipe.data.max_cells, spool)

        self._generators: list[Generator] = []
        if own:
            corpus = spooled(*own)
            self._add_files(own[0], Source(sequences=_OWN_SEQUENCES * len(corpus.ids)), corpus)
            return
        sources = _file_sources(recipe)
        corpora = {n: spooled(n, read_all(s.path, None, recipe)) for n, s in sources.items()}
        for name, source in sources.items():
            self._hold_out(source.held_out, corpora[name])
        for name, source in sources.items():
            if source.sequences:
                self._add_files(Path(source.path).name, source, corpora[name])
        for name in ("arc1d", "arc2d"):
            if sequences := getattr(recipe.mix, name):
                self._add_generated(name, sequences, getattr(recipe, name))
        if not self.parts:
            raise InputError("setting mix: no source has any sequences")

    @property
    def counts(self) -> list[int]:
        """Of each part's sequences, scaled to the recipe's total."""
        ends = np.cumsum([0, *(part.sequences for part in self.parts)])
        return list(np.diff(ends * (self.recipe.sequences or ends[-1]) // ends[-1]).tolist())

    def summary(self) -> list[dict[str, Any]]:
        parts = zip(self.parts, self.counts, strict=True)
        return [{**part.summary, "sequences": count} for part, count in parts]

    def examples(self) -> Examples:
        recipe, starts = self.recipe, [0, *accumulate(self.counts)]

        def make(index: int) -> Example:
            number, rng = bisect(starts, index) - 1, seeded(self.seed, "pretrain", index)
            part, turn = self.parts[number], index - starts[number]
            task = Task("", tuple(part.draw(turn, rng)), ())
            pairs = training_view(task, turn // part.cycle, recipe.views, rng).of(task).train
            return recipe.format.example(pairs, recipe.train.max_tokens, recipe.train.first_output)

        return Examples(starts[-1], make, self.seed)

    def validation(self) -> list[Task]:
        """The held-out tasks, and generated ones if the mix has any or nothing is held out."""
        generators = self._generators or ([] if self.held_out else [self.recipe.arc2d])
        count = self.recipe.validation.tasks
        generated = [g.tasks(count // len(generators), self.seed, "validation") for g in generators]
        return [*self.held_out.values(), *(task for tasks in generated for task in tasks)]

    def _hold_out(self, count: int, corpus: Corpus) -> None:
        by_lot = sorted(enumerate(corpus.ids), key=lambda item: stable_hash(self.seed, item[1]))
        self.held_out |= {name: corpus.task(index) for index, name in by_lot[:count]}

    def _add_files(self, name: str, source: Source, corpus: Corpus) -> None:
        kept = [index for index, task in enumerate(corpus.ids) if task not in self.held_out]
        if not kept:
            raise InputError(
                f"{name}: no task is left to train on; it takes two answered pairs "
                f"within data.max_cells ({self.recipe.data.max_cells})"
            )
        # In a drawn order, so that a short training does not see only the start of a file.
        order = seeded(self.seed, "order").permutation(kept).tolist()
        pairs = np.concatenate([corpus.pairs_of(index) for index in kept])
        prints = np.unique(np.frombuffer(corpus.fingerprints, np.uint64)[pairs])
        self.fingerprints = np.union1d(self.fingerprints, prints)

        def draw(turn: int, rng: np.random.Generator) -> list[Pair]:
            return corpus.draw(order[turn % len(order)], self.recipe.data.pairs, rng)

        digest = sha256(prints.tobytes()).hexdigest()[:16]
        summary = {"source": name, "tasks": len(kept), "pairs": len(pairs), "hash": digest}
        self.parts.append(Part(source.sequences, len(kept), draw, summary))

    def _add_generated(self, name: str, sequences: int, generator: Generator) -> None:
        def draw(turn: int, rng: np.random.Generator) -> list[Pair]:
            return generator.task(turn, self.seed, "training").answered_pairs

        summary = {"source": name, "generator": asdict(generator), "seed": self.seed}
        self.parts.append(Part(sequences, len(generator.families), draw, summary))
        self._generators.append(generator)


def read_all(path: Any, solutions: Any, recipe: Recipe) -> Iterator[Task]:
    reader = Reader(recipe.data.skip_faulty)
    yield from (found.task for found in reader.stream(path, solutions))
    if faults := reader.faults:
        logging.getLogger(__name__).warning("left out %d faulty; first %s", len(faults), faults[0])


def _file_sources(recipe: Recipe) -> dict[str, Source]:
    parts = vars(recipe.mix).items()
    sources = {n: s for n, s in parts if isinstance(s, Source) and (s.sequences or s.held_out)}
    if nameless := [name for name, source in sources.items() if not source.path]:
        raise InputError(f"setting mix.{nameless[0]}.path: this recipe needs you to name the file")
    return sources


def _counted(name: str, tasks: Iterable[Task]) -> Iterator[Task]:
    with progress_bar(f"reading {name}", 0, "task") as show:
        for count, task in enumerate(tasks, 1):
            show(count, "")
            yield task
