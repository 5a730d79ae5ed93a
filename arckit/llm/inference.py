"""From one task to scored candidates: grids become queries, and replies become evidence."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain

import numpy as np

from arckit.answers.candidates import Candidate, candidate_for
from arckit.answers.ranking import find_rule, rank
from arckit.config import Config
from arckit.llm.format import Format
from arckit.llm.grammar import FreeGrammar, GridGrammar, ShapeGrammar
from arckit.llm.search import Engine, Grammar, Policy, Prompt, Scoring, Search, Tokens
from arckit.llm.search.dfs import Sample, Threshold, greedy
from arckit.support.errors import InputError, if_out_of_memory
from arckit.support.seeds import seeded
from arckit.tasks.augmentations import View
from arckit.tasks.task import Task

_ADVICE = "too little memory to search; lower search.max_tokens or search.memory_gib"
_GUESSES = 4  # candidates to draft from
_Method = Callable[[int, int], tuple[Grammar, Policy]]  # for a view of a test input


class Inference:
    """Call `search`, then `score`. Each returns false if the deadline cut it short."""

    def __init__(
        self,
        task: Task,
        format: Format,
        engine: Engine,
        config: Config,
        search_views: Sequence[View],
        score_views: Sequence[View],
        seed: int = 0,
    ) -> None:
        self.task, self.format, self.engine, self.config = task, format, engine, config
        self.search_views, self.score_views, self.seed = search_views, score_views, seed
        self.candidates: list[list[Candidate]] = [[] for _ in task.test]
        side = max([task.max_side, *(v.of(task).max_side for v in search_views if v.extra)])
        longest = min(format.reply_length((side, side)), config.search.max_tokens)
        self.grammar = GridGrammar(format, side, longest)
        self._prompt = cache(
            partial(build_prompt, task, format=format, max_tokens=config.search.max_tokens)
        )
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
            empty = [test for test in tests if not self.candidates[test]]
            views = range(min(config.fallback_views, count))
            return self._search(views, empty, self._fallback)
        return True

    @if_out_of_memory(_ADVICE)
    def score(self) -> bool:
        views = range(len(self.score_views))
        for candidate in chain.from_iterable(self.candidates):
            candidate.scores = {}  # any from before may be another adapter's
        finished = (
            self._score_hopeful(views)
            if self.config.score.drop_hopeless
            else self._score(views, self.candidates)
        )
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
        if (
            grid := self.search_views[view].answer(self.format.parse(reply), self.task)
        ) is not None:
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
            query(view, prompt, candidates)
            for view in views
            for test, candidates in enumerate(chosen)
            if candidates and (prompt := self._prompt(self.score_views[view], test))
        ]
        return self.engine.score(queries)

    def _score_hopeful(self, views: range) -> bool:
        """Score the two likeliest in full, and the others for as long as they could pass them."""
        merit, task = find_rule(self.config.score.rule), self.task
        leaders = [rank(c, merit, task, test)[:2] for test, c in enumerate(self.candidates)]
        if not self._score(views, leaders):
            return False
        for done in range(0, len(views), 2):
            for test, (rivals, best) in enumerate(zip(self.candidates, leaders, strict=True)):
                bar = min((merit(leader, rivals, task, test) for leader in best), default=0)
                # At best, every view to come gives a probability of one.
                hopes = [replace(c, scores=dict.fromkeys(views, 0.0) | c.scores) for c in rivals]
                rivals[:] = [
                    c
                    for c, hope in zip(rivals, hopes, strict=True)
                    if c in best or merit(hope, rivals, task, test) >= bar
                ]
            others = [
                [c for c in rivals if c not in best]
                for rivals, best in zip(self.candidates, leaders, strict=True)
            ]
            if not self._score(views[done : done + 2], others):
                return False
        return True

    def _reply(self, view: View, candidate: Candidate) -> Tokens:
        if (view, candidate) not in self._replies:
            self._replies[view, candidate] = self.format.reply(view.apply(candidate.grid))
        return self._replies[view, candidate]


def build_prompt(
    task: Task, view: View, test: int, format: Format, max_tokens: int
) -> Prompt | None:
    seen = view.of(task)
    room = max_tokens - format.reply_length(seen.likely_shape(test))
    tokens = format.prompt(seen.train, seen.test[test].input, room)
    return Prompt(tokens, format.positions, family=view) if tokens else None
