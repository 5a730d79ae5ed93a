"""The default engine: as many prompts at once as memory allows, one cache row each."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TypeVar

import psutil
import torch

from arckit.errors import is_out_of_memory
from arckit.llm.search.branches import search_branches
from arckit.llm.search.cache import Span
from arckit.llm.search.decoder import Decoder
from arckit.llm.search.drafts import Drafter
from arckit.llm.search.query import Scoring, Search
from arckit.llm.search.rows import Job, Rows, Stem
from arckit.llm.search.scoring import score_replies

Query = TypeVar("Query", Search, Scoring)
_MAX_PASS = 8192  # tokens; more is no faster on any device


class BatchedEngine:
    """Keeps prompts from one call to the next, so make a new one when the weights change."""

    def __init__(self, decoder: Decoder, deadline: float = math.inf, memory: int = 0) -> None:
        self.decoder, self.deadline = decoder, deadline
        self.memory = memory or default_memory(decoder.device)
        self.drafter = Drafter()
        self._rows: Rows | None = None

    def search(self, queries: Sequence[Search]) -> bool:
        def room(query: Search) -> int:  # for the longest reply, and two likely ones beside it
            return query.grammar.max_length + 2 * max(map(len, query.guesses()), default=0)

        return self._complete(queries, partial(search_branches, drafter=self.drafter), room)

    def score(self, queries: Sequence[Scoring]) -> bool:
        def room(query: Scoring) -> int:
            return min(sum(map(len, query.replies)), 4 * max(map(len, query.replies)))

        return self._complete([query for query in queries if query.replies], score_replies, room)

    def _complete(
        self,
        queries: Sequence[Query],
        work: Callable[[Query, Stem], Job],
        room: Callable[[Query], int],
    ) -> bool:
        """Run the queries. When memory runs out, go on with half as much."""
        families: dict[Hashable, deque[Query]] = defaultdict(deque)
        for query in queries:
            families[query.prompt.family].append(query)
        slots = max((len(query.prompt.tokens) + room(query) for query in queries), default=0)
        while unfinished := [family for family in families.values() if family]:
            row_bytes, token_bytes = self.decoder.row_bytes(slots), self.decoder.token_bytes(slots)
            rows = min(max(self.memory * 3 // 4 // row_bytes, 1), len(unfinished))
            limit = min(max(self.memory // 4 // token_bytes, 1), _MAX_PASS)
            try:
                return self._run(unfinished, work, self._allocate(rows, slots), limit)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or rows == limit == 1:
                    raise
            # Outside the handler, whose traceback keeps the tensors alive.
            self.memory = min(self.memory, max(rows * row_bytes * 4 // 3, limit * token_bytes * 4))
            self.memory //= 2
            self._rows = None
        return True

    def _allocate(self, rows: int, slots: int) -> Rows:
        if not self._rows or self._rows.cache.rows < rows or self._rows.cache.slots < slots:
            self._rows = None  # free the old cache first
            self._rows = Rows(self.decoder.new_cache(rows, slots))
        return self._rows

    def _run(
        self,
        families: Sequence[deque[Query]],
        work: Callable[[Query, Stem], Job],
        rows: Rows,
        limit: int,
    ) -> bool:
        waiting = deque(families)
        running: dict[int, tuple[Job, list[Span]]] = {}
        while waiting or running:
            if time.time() >= self.deadline:
                return False
            # The first prompt goes alone: the others copy the opening that all have in common.
            for row in range(1 if rows.is_empty else rows.cache.rows):
                if waiting and row not in running:
                    job = _in_turn(waiting.popleft(), work, rows, row)
                    running[row] = job, next(job)
            spans = [span for _, wanted in running.values() for span in wanted]
            results = iter(self.decoder.run(rows.cache, spans, limit))
            for row, (job, wanted) in list(running.items()):
                try:
                    running[row] = job, job.send([next(results) for _ in wanted])
                except StopIteration:
                    del running[row]
        return True


def _in_turn(family: deque[Query], work: Callable[[Query, Stem], Job], rows: Rows, row: int) -> Job:
    """A family's queries one after the other. Each leaves `family` only once it is finished."""
    while family:
        stem, prompt_spans = rows.load(row, family[0].prompt)
        job = work(family[0], stem)
        results = (yield prompt_spans + next(job))[len(prompt_spans) :]
        rows.loaded(row, family[0].prompt)
        while True:
            try:
                spans = job.send(results)
            except StopIteration:
                break
            results = yield spans
        family.popleft()


def default_memory(device: torch.device) -> int:
    if device.type != "cuda":
        return int(psutil.virtual_memory().total // 8)  # other workers need some too
    free, _ = torch.cuda.mem_get_info(device)
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(0.8 * (free + idle))
