"""A recipe's mix as one stream of sequences, each drawn and augmented when it is needed."""

import logging
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from hashlib import sha256
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from arckit.format import Example
from arckit.generators import Generator
from arckit.llm.demonstrations import SequenceMaker
from arckit.llm.pretraining.corpus import Corpus
from arckit.llm.pretraining.recipes import Recipe
from arckit.llm.training import Examples
from arckit.neural.distributed import join_group
from arckit.support.errors import InputError, warn
from arckit.support.progress import progress_bar
from arckit.support.seeds import seeded, stable_hash
from arckit.tasks.reader import Reader
from arckit.tasks.task import Pair, Task

_OWN_SEQUENCES = 128  # for each of the user's own tasks, as for the paper's smaller sets
_REDRAWS = 100  # of a generated task that is too long, before we give up


@dataclass(frozen=True)
class Part:
    """This is one source of the mix."""

    sequences: int
    cycle: int  # draws until the same task or family comes again, under the next symmetry
    # Given a sequence's number, this yields its pairs, and then substitutes in case none fits.
    draws: Callable[[int, np.random.Generator], Iterator[list[Pair]]]
    summary: dict[str, Any]  # for the model's card


class TrainingData:
    """This is the recipe's mix, or else `own` tasks under a name. Spools last as `stack` does."""

    def __init__(
        self,
        recipe: Recipe,
        seed: int,
        own: tuple[str, Iterable[Task]] | None,
        spool_folder: Path,
        stack: ExitStack,
    ) -> None:
        self.recipe = recipe
        self.seed = seed
        self.parts: list[Part] = []
        self.held_out: dict[str, Task] = {}
        self.fingerprints = np.empty(0, np.uint64)
        self._maker = SequenceMaker(recipe.format, recipe.views, recipe.train)
        self._generators: list[Generator] = []
        self._spool_folder = spool_folder
        self._stack = stack
        if own:
            name, tasks = own
            corpus = self._spool(name, tasks)
            self._add_files(name, _OWN_SEQUENCES * len(corpus.ids), corpus)
        else:
            self._add_mix()

    @property
    def counts(self) -> list[int]:
        """These are the sequences of each part, scaled to the recipe's total."""
        ends = np.cumsum([0, *(part.sequences for part in self.parts)])
        total = self.recipe.sequences or ends[-1]
        return list(np.diff(ends * total // ends[-1]).tolist())

    def summary(self) -> list[dict[str, Any]]:
        parts = zip(self.parts, self.counts, strict=True)
        return [{**part.summary, "sequences": count} for part, count in parts]

    def examples(self) -> Examples:
        starts = [0, *accumulate(self.counts)]
        limit = self.recipe.train.max_tokens

        def make(index: int) -> Example:
            place = bisect(starts, index) - 1
            part = self.parts[place]
            number = index - starts[place]
            rng = seeded(self.seed, "pretrain", index)
            for pairs in part.draws(number, rng):
                task = Task("", tuple(pairs), ())
                example = self._maker.sequence(task, number // part.cycle, rng)
                if len(example.tokens) <= limit:
                    return example
            cause = f"hardly a pair of {part.summary['source']} fits {limit} tokens"
            raise InputError(f"setting train.max_tokens: {cause}; raise it")

        return Examples(starts[-1], make, self.seed)

    def validation(self) -> list[Task]:
        """Return the held-out tasks, and generated ones if the mix has any or none is held out."""
        generators = self._generators
        if not generators and not self.held_out:
            generators = [self.recipe.arc2d]
        tasks = list(self.held_out.values())
        for generator in generators:
            count = self.recipe.validation.tasks // len(generators)
            tasks += generator.tasks(count, self.seed, "validation")
        return tasks

    def _add_mix(self) -> None:
        recipe = self.recipe
        sources = recipe.mix.sources
        for name, source in sources.items():
            if not source.path:
                raise InputError(f"setting mix.{name}.path: this recipe needs you to name the file")
        corpora = {}
        for name, source in sources.items():
            corpora[name] = self._spool(name, read_all(source.path, None, recipe))
            self._hold_out(source.held_out, corpora[name])
        for name, source in sources.items():
            if source.sequences:
                self._add_files(Path(source.path).name, source.sequences, corpora[name])
        if recipe.mix.re_arc.sequences and "training" in sources:
            self._count_originals(set(corpora["re_arc"].ids) - self.held_out.keys())
        if recipe.mix.arc1d:
            self._add_generated("arc1d", recipe.mix.arc1d, recipe.arc1d)
        if recipe.mix.arc2d:
            self._add_generated("arc2d", recipe.mix.arc2d, recipe.arc2d)
        if not self.parts:
            raise InputError("setting mix: no source has any sequences")

    def _count_originals(self, rules: set[str]) -> None:
        """A model that has learnt a rule from RE-ARC counts as having seen that rule's own task."""
        tasks = read_all(self.recipe.mix.training.path, None, self.recipe)
        pairs = [pair.fingerprint for x in tasks if x.id in rules for pair in x.answered_pairs]
        self.fingerprints = np.union1d(self.fingerprints, np.array(pairs, np.uint64))

    def _spool(self, name: str, tasks: Iterable[Task]) -> Corpus:
        """Keep the answered pairs that are small enough, of the tasks that have two or more."""
        corpus = Corpus(self._stack.enter_context(TemporaryFile(dir=self._spool_folder)))  # noqa: SIM115
        max_cells = self.recipe.data.max_cells
        too_long = []
        is_main = join_group().is_main
        with progress_bar(f"reading {name}", 0, "task", hidden=not is_main) as show:
            for count, task in enumerate(tasks, 1):
                show(count, "")
                small = [p for p in task.answered_pairs if max(map(np.size, p.grids)) <= max_cells]
                if len(small) < 2 or task.id in self.recipe.data.exclude:
                    continue
                if self._maker.fits(Task(task.id, tuple(small), ())):
                    corpus.add(task, small)
                else:
                    too_long.append(task.id)
        if too_long:
            which = f"{len(too_long)} tasks of {name}, such as {too_long[0]}"
            warn([f"left out {which}, as no pair fits {self._limit}"])
        return corpus

    def _hold_out(self, count: int, corpus: Corpus) -> None:
        by_lot = sorted(enumerate(corpus.ids), key=lambda item: stable_hash(self.seed, item[1]))
        self.held_out |= {name: corpus.task(index) for index, name in by_lot[:count]}

    def _add_files(self, name: str, sequences: int, corpus: Corpus) -> None:
        kept = [index for index, task in enumerate(corpus.ids) if task not in self.held_out]
        if not kept:
            raise InputError(
                f"{name}: no task is left to train on; it takes two answered pairs within "
                f"data.max_cells ({self.recipe.data.max_cells}), and one that fits {self._limit}"
            )
        # The order is drawn, so that a short training does not see only the start of a file.
        order = seeded(self.seed, "order").permutation(kept).tolist()
        pairs = np.concatenate([corpus.pairs_of(index) for index in kept])
        fingerprints = np.unique(np.frombuffer(corpus.fingerprints, np.uint64)[pairs])
        self.fingerprints = np.union1d(self.fingerprints, fingerprints)

        def draws(number: int, rng: np.random.Generator) -> Iterator[list[Pair]]:
            task = order[number % len(order)]
            yield corpus.draw(task, self.recipe.data.pairs, rng)
            yield corpus.draw(task, len(corpus.pairs_of(task)), rng)

        digest = sha256(fingerprints.tobytes()).hexdigest()[:16]
        summary = {"source": name, "tasks": len(kept), "pairs": len(pairs), "hash": digest}
        self.parts.append(Part(sequences, len(kept), draws, summary))

    def _add_generated(self, name: str, sequences: int, generator: Generator) -> None:
        place = len(self.parts)
        warnings = [f"tasks of {name} in which no pair fits {self._limit} give way to others"]

        def draws(number: int, rng: np.random.Generator) -> Iterator[list[Pair]]:
            yield generator.task(number, self.seed, "training").answered_pairs
            if warnings:
                warn([warnings.pop()])
            # The card tells only of this much of the stream, for the leakage check.
            for other in rng.integers(self.counts[place], size=_REDRAWS).tolist():
                yield generator.task(other, self.seed, "training").answered_pairs

        summary = {"source": name, "generator": asdict(generator), "seed": self.seed}
        self.parts.append(Part(sequences, len(generator.families), draws, summary))
        self._generators.append(generator)

    @property
    def _limit(self) -> str:
        return f"train.max_tokens ({self.recipe.train.max_tokens})"


def read_all(path: Any, solutions: Any, recipe: Recipe) -> Iterator[Task]:
    reader = Reader(recipe.data.skip_faulty)
    yield from (found.task for found in reader.stream(path, solutions))
    if reader.faults:
        log = logging.getLogger(__name__)
        log.warning("left out %d faulty; first %s", len(reader.faults), reader.faults[0])
