"""The default engine: as many prompts at once as memory allows, one cache row each."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import TypeVar

from arckit.llm.decoder import Decoder
from arckit.neural.devices import free_memory
from arckit.search import Scoring, Search, Tokens
from arckit.search.kv_cache import CachedPrompt, RowJob, Rows, Span
from arckit.search.scoring import score_replies
from arckit.search.speculative import Drafter, RowTooShort, speculative_dfs
from arckit.support.errors import is_out_of_memory

Query = TypeVar("Query", Search, Scoring)
Work = Callable[[Query, CachedPrompt], RowJob]
# Of the budget. The rest is for the allocator, which passes of changing sizes fragment.
_CACHE_SHARE, _PASS_SHARE = 5 / 8, 1 / 8
_SLACK = 128  # slots
_MAX_PASS = 8192  # tokens; more is no faster on any device


class BatchedEngine:
    """Keeps prompts from one call to the next, so make a new one when the weights change."""

    def __init__(self, decoder: Decoder, deadline: float = math.inf, memory: int = 0) -> None:
        self.decoder, self.deadline = decoder, deadline
        self.memory = memory or int(0.8 * free_memory(decoder.device))
        self._drafter = Drafter(decoder.spare_tokens)
        self._scouting = False
        self._rows: Rows | None = None

    def search(self, queries: Sequence[Search]) -> bool:
        def work(query: Search, cached_prompt: CachedPrompt) -> RowJob:
            def report(reply: Tokens, log_prob: float) -> None:
                self._scouting = False
                query.report(reply, log_prob)

            yield from speculative_dfs(replace(query, report=report), cached_prompt, self._drafter)
            self._scouting = False

        # One view goes ahead until it has a reply, which the others can check in a single pass.
        self._scouting = not any(query.known() for query in queries)
        families = _families(queries)
        # Room for the longest possible reply would often be most of a row, and is seldom needed.
        likely = 4 * max((len(query.template) for query in queries), default=0) + _SLACK
        with suppress(RowTooShort):
            return self._complete(families, work, likely)
        longest = max(query.grammar.max_length for query in queries)
        return self._complete(families, work, likely + longest)

    def score(self, queries: Sequence[Scoring]) -> bool:
        self._scouting = False
        queries = [query for query in queries if query.replies]
        lengths = [list(map(len, query.replies)) for query in queries]
        room = max((min(sum(each), 4 * max(each)) for each in lengths), default=0)
        return self._complete(_families(queries), score_replies, room)

    def _complete(self, families: Sequence[deque[Query]], work: Work[Query], room: int) -> bool:
        """Run the queries, with `room` slots a row for replies. When memory runs out, halve it."""
        while unfinished := [family for family in families if family]:
            slots = room + max(len(query.prompt.tokens) for query in chain(*unfinished))
            row_bytes, token_bytes = self.decoder.row_bytes(slots), self.decoder.token_bytes(slots)
            rows = min(max(int(_CACHE_SHARE * self.memory / row_bytes), 1), len(unfinished))
            limit = min(max(int(_PASS_SHARE * self.memory / token_bytes), 1), _MAX_PASS)
            try:
                self._run(unfinished, work, self._allocate(rows, slots), limit)
                break
            except TimeoutError:
                return False
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or rows == limit == 1:
                    raise
            # Outside the handler, whose traceback keeps the tensors alive.
            tried = max(rows * row_bytes / _CACHE_SHARE, limit * token_bytes / _PASS_SHARE)
            self.memory = int(min(self.memory, tried) / 2)
            self._rows = None
        return True

    def _allocate(self, rows: int, slots: int) -> Rows:
        if not self._rows or self._rows.cache.rows < rows or self._rows.cache.slots < slots:
            self._rows = None  # free the old cache first
            self._rows = Rows(self.decoder.new_cache(rows, slots))
        return self._rows

    def _run(self, families: list[deque[Query]], work: Work[Query], rows: Rows, limit: int) -> None:
        waiting = deque(families)
        running: dict[int, tuple[RowJob, list[Span]]] = {}
        while waiting or running:
            # The first prompt goes alone: the others copy the opening that all have in common.
            usable = 1 if rows.is_empty or self._scouting else rows.cache.rows
            self._drafter.rows = min(usable, len(running) + len(waiting))
            while waiting and len(running) < usable:
                row = rows.choose(waiting[0][0].prompt.family, busy=running)
                job = _in_turn(waiting.popleft(), work, rows, row)
                running[row] = job, next(job)
            spans = [span for _, wanted in running.values() for span in wanted]
            results = iter(self.decoder.run(rows.cache, spans, limit, self.deadline))
            for row, (job, wanted) in list(running.items()):
                try:
                    running[row] = job, job.send([next(results) for _ in wanted])
                except StopIteration:
                    del running[row]


def _families(queries: Sequence[Query]) -> list[deque[Query]]:
    families: dict[Hashable, deque[Query]] = defaultdict(deque)
    for query in queries:
        families[query.prompt.family].append(query)
    return list(families.values())


def _in_turn(family: deque[Query], work: Work[Query], rows: Rows, row: int) -> RowJob:
    """A family's queries one after the other. Each leaves `family` only once it is finished."""
    while family:
        cached_prompt, prompt_spans = rows.load(row, family[0].prompt)
        job = work(family[0], cached_prompt)
        results = (yield prompt_spans + next(job))[len(prompt_spans) :]
        rows.loaded(row, family[0].prompt)
        with suppress(StopIteration):
            while True:
                results = yield job.send(results)
        family.popleft()
