"""Search and scoring of one task: grids become queries, and an engine's replies become evidence."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any

from arckit.augmentations import View
from arckit.candidates import Candidate, CandidateSet, Result
from arckit.config import SearchConfig
from arckit.constraint import Constraint
from arckit.format import Format, FreeGrammar, GridGrammar
from arckit.ranking import Rule, rank
from arckit.search import Grammar, Policy, Prompt, Scoring, Search, Tokens
from arckit.search.batched import BatchedEngine
from arckit.search.dfs import ReferenceEngine, Sample, Threshold, greedy
from arckit.support.seeds import seeded
from arckit.tasks.task import Task

Engine = BatchedEngine | ReferenceEngine
Rivals = Sequence[Sequence[Candidate]]  # for each test input
# This says how to search, given the indices of a view and of a test input.
_Method = Callable[[int, int], Iterable[tuple[Grammar, Policy]]]
_GUESSES = 4  # candidates to draft from


class TaskEncoder:
    """This turns the grids of one task into tokens, and remembers them."""

    def __init__(self, task: Task, format: Format, config: SearchConfig) -> None:
        self.task = task.without_answers()
        self.format = format
        self.max_tokens = config.max_tokens
        self.context = config.context
        self.task_under = cache(lambda view: view.of(self.task))
        self.prompt: Callable[[View, int], Any] = cache(self._prompt)
        self.reply = cache(lambda view, candidate: format.reply(view.apply(candidate.grid)))

    def _prompt(self, view: View, test: int) -> Prompt | None:
        """Return None if not even the test input and its likely answer fit."""
        seen = self.task_under(view)
        question = seen.test[test].input
        room = self.max_tokens - self.format.reply_length(seen.likely_shape(test))
        if self.context is not None:
            question_alone = self.format.prompt((), question, room) or ()
            room = min(room, len(question_alone) + self.context)
        tokens = self.format.prompt(seen.train, question, room)
        return Prompt(tokens, self.format.positions, family=view) if tokens else None

    def grammar(self, views: Sequence[View]) -> GridGrammar:
        enlarged = [self.task_under(view) for view in views if view.extra]
        side = max(task.max_side for task in [self.task, *enlarged])
        longest = self.format.reply_length((side, side))
        return GridGrammar(self.format, side, min(longest, self.max_tokens))


def search_task(
    engine: Engine,
    encoder: TaskEncoder,
    views: Sequence[View],
    config: SearchConfig,
    constraints: Sequence[Constraint],
    seed: int,
    previous: Result | None = None,
    deadline: float = math.inf,
    samples: int = 1,
) -> Result:
    """Search all test inputs under the views that `previous` has not finished.

    Each test input has its constraint. Sampling draws so many `samples` under each view.
    """
    task = encoder.task
    earlier = previous.candidates if previous else [[] for _ in task.test]
    candidates = [CandidateSet(_copies(rivals)) for rivals in earlier]
    grammar_for = cache(partial(obeying, encoder.grammar(views)))

    def configured(index: int, test: int) -> Iterator[tuple[Grammar, Policy]]:
        constraint = constraints[test].under(views[index])
        grammar = grammar_for(constraint)
        if config.method == "greedy":
            yield grammar, greedy
        elif config.method == "sample":
            rng = seeded(seed, task.id, "sample", index, test)
            for own_seed in rng.integers(2**63, size=samples).tolist():
                yield grammar, Sample(config.temperature, own_seed)
        elif config.engine == "reference" and constraint == Constraint():
            yield FreeGrammar(encoder.format, grammar.max_length), Threshold(config.min_probability)
        else:
            yield grammar, Threshold(config.min_probability)

    def fallback(index: int, test: int) -> Iterator[tuple[Grammar, Policy]]:
        # A model this unsure would ramble on to the largest grid, so it is held to one shape.
        constraint = constraints[test].under(views[index])
        shape = encoder.task_under(views[index]).likely_shape(test)
        if constraint.shapes is None or shape in constraint.shapes:
            constraint = Constraint([shape], constraint.colors)
        yield grammar_for(constraint), greedy

    def guesses(view: View, test: int) -> list[Tokens]:
        likeliest = sorted(candidates[test], key=lambda candidate: candidate.mass, reverse=True)
        return [encoder.reply(view, candidate) for candidate in likeliest[:_GUESSES]]

    def search(indices: range, tests: list[int], method: _Method) -> None:
        places: dict[object, tuple[int, int]] = {}
        queries = []
        for index, test in product(indices, tests):
            view = views[index]
            prompt = encoder.prompt(view, test)
            template = encoder.format.reply(encoder.task_under(view).test[test].input)
            for grammar, policy in method(index, test):
                if prompt and grammar.moves(grammar.start):  # a constraint may allow nothing
                    query = Search(prompt, grammar, policy, partial(guesses, view, test), template)
                    queries.append(query)
                    places[query] = index, test
        for reply in engine.search(queries, deadline):
            index, test = places[reply.query]
            grid = views[index].answer(encoder.format.parse(reply.tokens), task)
            if grid is not None and constraints[test].allows(grid):
                candidates[test].add(grid).found[index] = reply.log_prob

    searched = len(previous.search_views) if previous and previous.complete else 0
    at_once = config.agreement or len(views)
    tests = list(range(len(task.test)))
    complete = True
    try:
        for first in range(searched, len(views), at_once):
            search(range(first, min(first + at_once, len(views))), tests, configured)
            tests = [test for test in tests if not _views_agree(candidates[test], config.agreement)]
        if config.greedy_fallback:
            unanswered = [test for test in tests if not any(c.found for c in candidates[test])]
            search(range(min(config.fallback_views, len(views))), unanswered, fallback)
    except TimeoutError:
        complete = False
    return Result(task.id, [list(rivals) for rivals in candidates], list(views), complete=complete)


def obeying(free: GridGrammar, constraint: Constraint) -> GridGrammar:
    lengths = map(free.format.reply_length, constraint.shapes or ())
    longest = min(max(lengths, default=free.max_length), free.max_length)
    return GridGrammar(free.format, free.max_side, longest, constraint.shapes, constraint.colors)


def _views_agree(rivals: Iterable[Candidate], needed: int) -> bool:
    """Tell whether `needed` views each give one candidate more than half of their probability."""
    backers = ([x for x in candidate.found.values() if math.exp(x) > 0.5] for candidate in rivals)
    return needed > 0 and any(len(views) >= needed for views in backers)


def score_task(
    engine: Engine,
    encoder: TaskEncoder,
    views: Sequence[View],
    result: Result,
    deadline: float,
    drop_by: Rule | None = None,
) -> Result:
    """Add the scores that the candidates lack. With a rule, drop those that cannot win under it."""
    candidates = [_copies(rivals) for rivals in result.candidates]

    def score(indices: range, chosen: Rivals) -> None:
        places: dict[object, tuple[int, dict[Tokens, Candidate]]] = {}
        queries = []
        for index, (test, rivals) in product(indices, enumerate(chosen)):
            view = views[index]
            by_reply = {encoder.reply(view, c): c for c in rivals if index not in c.scores}
            prompt = by_reply and encoder.prompt(view, test)
            if prompt:
                query = Scoring(prompt, list(by_reply))
                queries.append(query)
                places[query] = index, by_reply
        for reply in engine.score(queries, deadline):
            index, by_reply = places[reply.query]
            by_reply[reply.tokens].scores[index] = reply.log_prob

    indices = range(len(views))
    complete = result.complete
    try:
        if drop_by:
            _score_the_hopeful(score, indices, candidates, drop_by, encoder.task)
        else:
            score(indices, candidates)
    except TimeoutError:
        complete = False
    # Sums over different views cannot be compared, so we keep the views that all rivals have.
    for rivals in candidates:
        shared = [index for index in indices if all(index in rival.scores for rival in rivals)]
        for rival in rivals:
            rival.scores = {index: rival.scores[index] for index in shared}
    return replace(result, candidates=candidates, score_views=list(views), complete=complete)


def _score_the_hopeful(
    score: Callable[[range, Rivals], None],
    indices: range,
    candidates: list[list[Candidate]],
    merit: Rule,
    task: Task,
) -> None:
    """Score the two likeliest in full, and keep the others while they could still pass them."""
    leaders = [rank(rivals, merit, task, test)[:2] for test, rivals in enumerate(candidates)]
    score(indices, leaders)
    perfect = dict.fromkeys(indices, 0.0)  # at best, every view to come gives a probability of one
    for done in range(0, len(indices), 2):
        for test, rivals in enumerate(candidates):
            bar = min((merit(leader, rivals, task, test) for leader in leaders[test]), default=0)
            at_best = [replace(rival, scores=perfect | rival.scores) for rival in rivals]
            candidates[test] = [
                rival
                for rival, best in zip(rivals, at_best, strict=True)
                if rival in leaders[test] or merit(best, rivals, task, test) >= bar
            ]
        score(indices[done : done + 2], candidates)


def _copies(candidates: Iterable[Candidate]) -> list[Candidate]:
    return [replace(each, found=dict(each.found), scores=dict(each.scores)) for each in candidates]
