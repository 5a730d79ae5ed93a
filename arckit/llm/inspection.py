"""A look inside the search and the scoring of one test input, for `notebooks/explore`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arckit.answers.candidate import Candidate
from arckit.config import Config
from arckit.errors import InputError
from arckit.files import PathLike
from arckit.llm.grammar import Cursor, GridGrammar
from arckit.llm.inference import build_prompt
from arckit.llm.model import Model
from arckit.llm.search.cache import Cache, LogProbs, Span
from arckit.llm.search.decoder import Decoder
from arckit.llm.search.query import Tokens
from arckit.llm.solver import LanguageModelSolver
from arckit.tasks.task import Grid, Task
from arckit.tasks.views import View

_SHOWN = 0.5  # of the cutoff; less likely branches are cut without being drawn


@dataclass
class Branch:
    """Tokens between two forks. Without children it ends an answer, or else it was cut."""

    tokens: list[str]
    probability: float  # of the whole path, up to its last token
    is_answer: bool = False
    children: list["Branch"] = field(default_factory=list)


class Inspector:
    """Solves the task, with test-time training, and keeps the model as it then is."""

    def __init__(self, task: Task, model: PathLike, config: Config, seed: int = 0) -> None:
        self.task, self.config = task.without_answers(), config
        loaded = Model.load(model, config.model, config.train)
        solver = LanguageModelSolver(loaded, config, seed)
        solver.prepare([self.task])
        self.result = solver.solve(self.task)
        self._format, self._decoder = loaded.card.format, Decoder(loaded.network, loaded.dtype)

    @property
    def candidates(self) -> list[Candidate]:
        """For the first test input, best first."""
        return self.result.candidates[0]

    def tree(self, view: View, cutoff: float) -> Branch:
        prompt, side = self._prompt(view), self.task.max_side
        grammar = GridGrammar(self._format, side, self._format.reply_length((side, side)))
        cache = self._decoder.new_cache(1, len(prompt) + grammar.max_length)

        def grow(branch: Branch, path: Tokens, state: Cursor | None, new: int = 1) -> Branch:
            while state is not None and branch.probability > cutoff:
                odds = (branch.probability * np.exp(self._feed(cache, path, new, 1)[0])).tolist()
                moves, new = grammar.moves(state), 1
                likely = sorted(
                    (t for t in moves if odds[t] > _SHOWN * cutoff), key=lambda t: -odds[t]
                )
                if len(likely) != 1:
                    for token in likely:
                        child = Branch([self._format.vocabulary[token]], odds[token])
                        branch.children.append(grow(child, (*path, token), moves[token]))
                    return branch
                branch.tokens.append(self._format.vocabulary[likely[0]])
                branch.probability, path, state = (
                    odds[likely[0]],
                    (*path, *likely),
                    moves[likely[0]],
                )
            branch.is_answer = branch.probability > cutoff
            return branch

        return grow(Branch([], 1), prompt, grammar.start, len(prompt))

    def surprise(self, grid: Grid, views: Sequence[View]) -> list[NDArray[Any]]:
        """Each cell's negative log-probability under each view, turned back to fit `grid`."""
        maps = []
        for view in views:
            seen, prompt = view.apply(grid), self._prompt(view)
            reply = self._format.reply(seen)
            path = prompt + reply[:-1]
            log_probs = self._feed(
                self._decoder.new_cache(1, len(path)), path, len(path), len(reply)
            )
            cells: Any = log_probs[range(len(reply)), reply][np.isin(reply, self._format.digits)]
            maps.append(view.symmetry.undo(-cells.reshape(seen.shape)))
        return maps

    def _prompt(self, view: View) -> Tokens:
        if prompt := build_prompt(self.task, view, 0, self._format, self.config.search.max_tokens):
            return prompt.tokens
        raise InputError(f"task {self.task.id}: its test input is over search.max_tokens")

    def _feed(self, cache: Cache, path: Tokens, new: int, wanted: int) -> LogProbs:
        positions = self._format.positions(path)[-new:]
        span = Span(0, path[-new:], positions, np.arange(len(path)), wanted)
        return self._decoder.run(cache, [span])[0]
