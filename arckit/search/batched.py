"""The default engine. It works on as many prompts as memory allows, with a cache row for each."""

import math
from collections import defaultdict, deque
from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from arckit.search import (
    Cache,
    LogProbs,
    Prompt,
    ScoredReply,
    Scoring,
    Search,
    Span,
    TokenModel,
    Tokens,
)
from arckit.search.dfs import common_prefix
from arckit.search.scoring import ScoringJob
from arckit.search.speculative import CachedPrompt, RowTooShort, SearchJob
from arckit.support.errors import is_out_of_memory

Family = deque[Search | Scoring]  # its unfinished queries, which use one row one after the other

# The rest of the memory is for the allocator, which passes of changing sizes fragment.
_CACHE_SHARE = 5 / 8
_PASS_SHARE = 1 / 8
_SLACK = 128  # slots
_MAX_PASS = 8192  # tokens; more is no faster on any device


class _Sizes(NamedTuple):
    rows: int
    slots: int
    pass_tokens: int
    memory: float  # the budget that these sizes take


@dataclass
class _Running:
    """A row works on the first query of this family. The spans are those of the next pass."""

    family: Family
    job: SearchJob | ScoringJob
    prompt_spans: list[Span]
    spans: list[Span]


class BatchedEngine:
    """It keeps prompts from one call to the next, so make a new one when the weights change."""

    def __init__(self, model: TokenModel, memory: int = 0) -> None:
        self.model = model
        self._memory = memory or int(0.8 * model.free_bytes())
        self._cache = _PromptCache(model.new_cache(rows=0, slots=0))
        self._is_scouting = False
        self._spare_tokens = 0  # for each running row

    def search(
        self, queries: Sequence[Search], deadline: float = math.inf
    ) -> Iterator[ScoredReply]:
        # One view goes ahead until it has a reply, which the others can check in a single pass.
        self._is_scouting = not any(query.guesses() for query in queries)
        # Room for the longest possible reply would often be most of a row, and is seldom needed.
        room = 4 * max((len(query.template) for query in queries), default=0) + _SLACK
        longest = max((query.grammar.max_length for query in queries), default=0)
        return self._run(queries, deadline, room, longest)

    def score(
        self, queries: Sequence[Scoring], deadline: float = math.inf
    ) -> Iterator[ScoredReply]:
        self._is_scouting = False
        queries = [query for query in queries if query.replies]
        lengths = [[len(reply) for reply in query.replies] for query in queries]
        room = max((min(sum(each), 4 * max(each)) for each in lengths), default=0)
        return self._run(queries, deadline, room)

    def _run(
        self, queries: Sequence[Search | Scoring], deadline: float, room: int, more_room: int = 0
    ) -> Iterator[ScoredReply]:
        """Run the queries with `room` slots a row for replies, and more if that is too little."""
        families = _families(queries)
        while any(families):
            waiting = deque(family for family in families if family)
            running: dict[int, _Running] = {}
            sizes = self._sizes(waiting, room)
            try:
                self._allocate(sizes)
                while waiting or running:
                    self._admit(waiting, running)
                    results = self._forward(running, sizes.pass_tokens, deadline)
                    for row, log_probs in results.items():
                        # The caller gets the replies first, as they make the best drafts.
                        yield from self._read(row, running[row], log_probs)
                        self._schedule(row, running)
            except RowTooShort:
                room += more_room
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or sizes.rows == sizes.pass_tokens == 1:
                    raise
                self._memory = int(min(self._memory, sizes.memory) / 2)
                self._free_cache()

    def _admit(self, waiting: deque[Family], running: dict[int, _Running]) -> None:
        """Start waiting families in the free rows."""
        # The first prompt goes alone, and the others copy the opening that all have in common.
        usable = 1 if self._cache.is_empty or self._is_scouting else self._cache.kv.rows
        self._spare_tokens = self.model.spare_tokens // min(usable, len(running) + len(waiting))
        while waiting and len(running) < usable:
            family = waiting.popleft()
            row = self._cache.choose_row(family[0].prompt.family, busy=running)
            running[row] = self._start(row, family)

    def _forward(
        self, running: dict[int, _Running], limit: int, deadline: float
    ) -> dict[int, list[LogProbs]]:
        """Feed the spans of all rows together, and return each row's results."""
        spans = [span for work in running.values() for span in work.prompt_spans + work.spans]
        results: dict[int, list[LogProbs]] = {row: [] for row in running}
        outputs = self.model.run(self._cache.kv, spans, limit, deadline)
        for span, log_probs in zip(spans, outputs, strict=True):
            results[span.row].append(log_probs)
        return results

    def _read(self, row: int, work: _Running, results: list[LogProbs]) -> list[ScoredReply]:
        replies = work.job.read(results[len(work.prompt_spans) :])
        if work.prompt_spans:
            self._cache.mark_fed(row, work.family[0].prompt)
            work.prompt_spans = []
        if replies:
            self._is_scouting = False
        return replies

    def _schedule(self, row: int, running: dict[int, _Running]) -> None:
        """Give the row its next spans, or else its family's next query, or else free it."""
        work = running[row]
        work.spans = work.job.schedule(self._spare_tokens)
        if work.spans:
            return
        self._is_scouting = False
        work.family.popleft()
        if work.family:
            running[row] = self._start(row, work.family)
        else:
            del running[row]

    def _start(self, row: int, family: Family) -> _Running:
        query = family[0]
        prompt, prompt_spans = self._cache.load(row, query.prompt)
        job = SearchJob(query, prompt) if isinstance(query, Search) else ScoringJob(query, prompt)
        return _Running(family, job, prompt_spans, job.schedule(self._spare_tokens))

    def _sizes(self, families: Sequence[Family], room: int) -> _Sizes:
        slots = room + max(len(query.prompt.tokens) for family in families for query in family)
        row_bytes = self.model.row_bytes(slots)
        token_bytes = self.model.token_bytes(slots)
        rows = min(max(int(_CACHE_SHARE * self._memory / row_bytes), 1), len(families))
        tokens = min(max(int(_PASS_SHARE * self._memory / token_bytes), 1), _MAX_PASS)
        memory = max(rows * row_bytes / _CACHE_SHARE, tokens * token_bytes / _PASS_SHARE)
        return _Sizes(rows, slots, tokens, memory)

    def _allocate(self, sizes: _Sizes) -> None:
        if self._cache.kv.rows < sizes.rows or self._cache.kv.slots < sizes.slots:
            self._free_cache()
            self._cache = _PromptCache(self.model.new_cache(sizes.rows, sizes.slots))

    def _free_cache(self) -> None:
        self._cache = _PromptCache(self.model.new_cache(rows=0, slots=0))


def _families(queries: Sequence[Search | Scoring]) -> list[Family]:
    families: dict[Hashable, Family] = defaultdict(deque)
    for query in queries:
        families[query.prompt.family].append(query)
    return list(families.values())


class _PromptCache:
    """This knows which prompt each row of a KV cache holds."""

    def __init__(self, kv: Cache) -> None:
        self.kv = kv
        self._held: list[Tokens] = [()] * kv.rows
        self._families: dict[int, Hashable] = {}

    @property
    def is_empty(self) -> bool:
        return not any(self._held)

    def choose_row(self, family: Hashable, busy: Container[int]) -> int:
        """Take the row that this family last had, or else an unused one, or else any free one."""
        free = [row for row in range(self.kv.rows) if row not in busy]
        row = max(free, key=lambda r: (self._families.get(r) == family, r not in self._families))
        self._families[row] = family
        return row

    def load(self, row: int, prompt: Prompt) -> tuple[CachedPrompt, list[Span]]:
        """Take what any row has of the prompt, and return the span that is still to be fed."""
        *positions, last_position = prompt.positions(prompt.tokens)
        tokens = prompt.tokens[:-1]
        shared = [common_prefix(held, tokens) for held in self._held]
        kept = max(shared)
        if shared[row] < kept:
            self.kv.copy(shared.index(kept), row, kept)
        self._held[row] = tokens[:kept]
        rest = Span(row, tokens[kept:], positions[kept:], np.arange(len(tokens)), wanted=0)
        cached = CachedPrompt(
            row, len(tokens), self.kv.slots, prompt.tokens[-1], last_position, prompt.positions
        )
        return cached, [rest] if rest.tokens else []

    def mark_fed(self, row: int, prompt: Prompt) -> None:
        self._held[row] = prompt.tokens[:-1]
