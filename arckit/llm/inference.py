"""From one task to scored candidates: grids become queries, and replies become evidence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from arckit.augmentations import View
from arckit.candidates import Candidate, candidate_for
from arckit.config import Config
from arckit.format import Format, FreeGrammar, GridGrammar, ShapeGrammar
from arckit.ranking import find_rule, rank
from arckit.search import Grammar, Policy, Prompt, Scoring, Search, Tokens
from arckit.search.batched import BatchedEngine
from arckit.search.dfs import ReferenceEngine, Sample, Threshold, greedy
from arckit.support.errors import InputError, if_out_of_memory
from arckit.support.seeds import seeded
from arckit.tasks.task import Task

Engine = BatchedEngine | ReferenceEngine
_ADVICE = "too little memory to search; lower search.max_tokens or search.memory_gib"
_GUESSES = 4  # candidates to draft from
_Method = Callable[[int, int], tuple[Grammar, Policy]]  # for a view of a test input


@dataclass(eq=False)
class Inference:
    """Call `search`, then `score`. Each adds to the evidence, and returns false if time ran out."""

    task: Task
    format: Format
    engine: Engine
    config: Config
    search_views: Sequence[View]
    score_views: Sequence[View]
    seed: int = 0

    def __post_init__(self) -> None:
        task, format, limit = self.task, self.format, self.config.search.max_tokens
        self.candidates: list[list[Candidate]] = [[] for _ in task.test]
        side = max([task.max_side, *(v.of(task).max_side for v in self.search_views if v.extra)])
        self.grammar = GridGrammar(format, side, min(format.reply_length((side, side)), limit))
        self._prompt = cache(partial(build_prompt, task, format=format, limit=limit))
        self._replies: dict[tuple[View, Candidate], Tokens] = {}

    @if_out_of_memory(_ADVICE)
    def search(self, start: int = 0) -> bool:
        """The views before `start` have been searched, and their finds are in `candidates`."""
        config, tests = self.config.search, list(range(len(self.task.test)))
        count = len(self.search_views)
        for first in range(start, count, wave := config.agreement or count):
            views = range(first, min(first + wave, count))
            if not self._search(views, tests, self._configured):
                return False
            tests = [test for test in tests if not self._views_agree(test)]
        if config.greedy_fallback:
            empty = [test for test in tests if not any(c.found for c in self.candidates[test])]
            views = range(min(config.fallback_views, count))
            return self._search(views, empty, self._fallback)
        return True

    @if_out_of_memory(_ADVICE)
    def score(self) -> bool:
        views = range(len(self.score_views))
        drops = self.config.score.drop_hopeless
        finished = self._score_hopeful(views) if drops else self._score(views, self.candidates)
        # Sums over different views cannot be compared, so keep those that everyone has.
        for rivals in filter(None, self.candidates):
            shared = sorted(set(views).intersection(*(rival.scores for rival in rivals)))
            for rival in rivals:
                rival.scores = {view: rival.scores[view] for view in shared}
        return finished

    def required_prompt(self, view: View) -> Prompt:
        if not (prompt := self._prompt(view, 0)):
            raise InputError(f"task {self.task.id}: its test input is over search.max_tokens")
        return prompt

    def _search(self, views: Sequence[int], tests: Sequence[int], method: _Method) -> bool:
        queries = [
            Search(
                prompt,
                *method(view, test),
                partial(self._record, view, test),
                partial(self._known, self.search_views[view], test),
                self.format.reply(self.search_views[view].apply(self.task.test[test].input)),
            )
            for view in views
            for test in tests
            if (prompt := self._prompt(self.search_views[view], test))
        ]
        return self.engine.search(queries)

    def _configured(self, view: int, test: int) -> tuple[Grammar, Policy]:
        config = self.config.search
        if config.method == "greedy":
            return self.grammar, greedy
        if config.method == "sample":
            seed = seeded(self.seed, self.task.id, "sample", view, test).integers(2**63)
            return self.grammar, Sample(config.temperature, int(seed))
        free = FreeGrammar(self.format, self.grammar.max_length)
        grammar = free if config.engine == "reference" else self.grammar
        return grammar, Threshold(config.min_probability)

    def _fallback(self, view: int, test: int) -> tuple[Grammar, Policy]:
        """In the likely shape: a model this unsure would ramble on to the largest grid."""
        shape = self.search_views[view].of(self.task).likely_shape(test)
        return ShapeGrammar(self.format, shape), greedy

    def _known(self, view: View, test: int) -> list[Tokens]:
        likely = sorted(self.candidates[test], key=lambda c: c.mass, reverse=True)[:_GUESSES]
        return [self._reply(view, candidate) for candidate in likely]

    def _record(self, view: int, test: int, reply: Tokens, log_prob: float) -> None:
        grid = self.search_views[view].answer(self.format.parse(reply), self.task)
        if grid is not None:
            candidate_for(grid, self.candidates[test]).found[view] = log_prob

    def _views_agree(self, test: int) -> bool:
        needed = self.config.search.agreement
        majorities = (sum(np.exp(list(c.found.values())) > 0.5) for c in self.candidates[test])
        return needed > 0 and any(count >= needed for count in majorities)

    def _score(self, views: Sequence[int], chosen: Sequence[Sequence[Candidate]]) -> bool:
        def query(view: int, prompt: Prompt, candidates: Sequence[Candidate]) -> Scoring:
            by_reply = {self._reply(self.score_views[view], c): c for c in candidates}

            def report(reply: Tokens, log_prob: float) -> None:
                by_reply[reply].scores[view] = log_prob

            return Scoring(prompt, list(by_reply), report)

        queries = [
            query(view, prompt, new)
            for view in views
            for test, candidates in enumerate(chosen)
            if (new := [candidate for candidate in candidates if view not in candidate.scores])
            and (prompt := self._prompt(self.score_views[view], test))
        ]
        return self.engine.score(queries)

    def _score_hopeful(self, views: range) -> bool:
        """Score the two likeliest in full, and the others for as long as they could pass them."""
        merit, task = find_rule(self.config.score.rule), self.task
        leaders = [rank(c, merit, task, test)[:2] for test, c in enumerate(self.candidates)]
        if not self._score(views, leaders):
            return False
        for done in range(0, len(views), 2):
            others = []
            for test, (rivals, best) in enumerate(zip(self.candidates, leaders, strict=True)):
                bar = min((merit(leader, rivals, task, test) for leader in best), default=0)
                # At best, every view to come gives a probability of one.
                hope = {c: replace(c, scores=dict.fromkeys(views, 0.0) | c.scores) for c in rivals}
                merits = {c: merit(hope[c], rivals, task, test) for c in rivals}
                rivals[:] = [c for c in rivals if c in best or merits[c] >= bar]
                others.append([c for c in rivals if c not in best])
            if not self._score(views[done : done + 2], others):
                return False
        return True

    def _reply(self, view: View, candidate: Candidate) -> Tokens:
        if (view, candidate) not in self._replies:
            self._replies[view, candidate] = self.format.reply(view.apply(candidate.grid))
        return self._replies[view, candidate]


def build_prompt(task: Task, view: View, test: int, format: Format, limit: int) -> Prompt | None:
    seen = view.of(task)
    room = limit - format.reply_length(seen.likely_shape(test))
    tokens = format.prompt(seen.train, seen.test[test].input, room)
    return Prompt(tokens, format.positions, family=view) if tokens else None
