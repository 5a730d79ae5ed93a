"""The prompting solver: ask under each view and encoding, and let the replies vote."""

import os
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from arckit.answers.candidates import Cost, Result, candidate_for
from arckit.answers.solver import Budget, Description, FoundModel, Plan, Setup
from arckit.chat import NoReply, TooLong
from arckit.chat.cache import Chat, connect
from arckit.config import Config, EncodingName, PromptName
from arckit.prompting.objects import choose_abstraction
from arckit.prompting.prompts import ENCODINGS, Objects, build_messages
from arckit.prompting.replies import read_reply
from arckit.support.errors import InputError
from arckit.support.files import PathLike
from arckit.support.seeds import seeded
from arckit.tasks.augmentations import View, draw_views
from arckit.tasks.task import Grid, Task, TaskSet


class PromptingDescription(Description):
    name, solver = "prompting", "arckit.prompting.solver:PromptingSolver"
    settings = ("views.", "prompting.")

    def find_model(self, model: PathLike, config: Config, tasks: TaskSet) -> FoundModel:
        if (name := os.fspath(model)) in ("starter", ""):
            raise InputError(
                "model: prompting needs a chat model: a folder or hub name, or with "
                "prompting.endpoint the name that the server knows"
            )
        is_folder = not config.prompting.endpoint and Path(name).expanduser().is_dir()
        return FoundModel(str(Path(name).expanduser().resolve()) if is_folder else name, name)

    def plan(self, config: Config) -> Plan:
        return Plan(config.prompting.views)


@dataclass
class Answer:
    """To one request."""

    grid: Grid | None = None
    counts: Counter[str] = field(default_factory=Counter)
    failure: NoReply | None = None


def ask(chat: Chat, task: Task, test: int, prompt: PromptName, name: EncodingName) -> Answer:
    """A prompt that is too long loses its last demonstration and goes again."""
    encoding, answer = ENCODINGS[name], Answer()
    abstraction: str = chat.config.abstraction
    if abstraction == "auto" and isinstance(encoding, Objects):
        abstraction = choose_abstraction(task)
    for kept in range(len(task.train), 0, -1):
        shown = task.train[:kept], task.test[test].input
        try:
            reply = chat.ask(build_messages(*shown, prompt, encoding, abstraction))
        except NoReply as failure:
            if isinstance(failure, TooLong) and kept > 1:
                continue
            return Answer(None, Counter(failed=1), failure)
        answer.grid = read_reply(reply.text, task, test, encoding, abstraction)
        answer.counts.update(
            replies=1,
            cached=reply.cached,
            prompt_tokens=reply.prompt_tokens * (not reply.cached),
            reply_tokens=reply.reply_tokens * (not reply.cached),
            shortened=kept < len(task.train),
            cut_off=reply.cut_off,
            empty=not reply.text.strip(),
            unreadable=answer.grid is None,
        )
        break
    return answer


class PromptingSolver:
    def __init__(self, setup: Setup) -> None:
        self.config, self.seed, self.on_progress = setup.config, setup.seed, setup.on_progress
        self.chat = connect(setup.model, self.config.prompting, setup.checkpoints or Path())
        self._pool = ThreadPoolExecutor(self.config.prompting.concurrency)
        self._requests: dict[str, list[tuple[int, int, Future[Answer]]]] = {}
        self._shard: Sequence[Task] = ()
        self._reported: set[Future[Answer]] = set()

    def describe(self) -> dict[str, Any]:
        return self.chat.client.description

    def prepare(self, tasks: Sequence[Task], budget: Budget = Budget()) -> list[float]:
        self._shard = tasks
        return []

    def solve(
        self, task: Task, budget: Budget = Budget(), previous: Result | None = None
    ) -> Result:
        views, cost = self._views(task), Cost()
        requests = self._send(task)
        self._send_ahead(task)
        with cost.timing("search"):
            while time.time() < budget.deadline and wait([f for *_, f in requests], 0.2).not_done:
                self.on_progress("asking", None)
        result = Result(task.id, [[] for _ in task.test], [view for view, _ in views], cost=cost)
        for index, test, request in requests:
            if not request.done():
                result.complete = False
                continue
            answer = request.result()
            if request not in self._reported:  # an earlier, unfinished result has counted it
                self._reported.add(request)
                cost.counts.update(answer.counts)
            if answer.failure:
                result.problems.append(str(answer.failure))
                result.complete &= isinstance(answer.failure, TooLong)
            elif (grid := views[index][0].answer(answer.grid, task)) is not None:
                candidate_for(grid, result.candidates[test]).found[index] = 0.0
        for rivals in result.candidates:
            rivals.sort(key=lambda candidate: -len(candidate.found))  # ties stay in order of asking
        cost.model_calls = cost.counts["replies"] - cost.counts["cached"]
        cost.tokens = cost.counts["prompt_tokens"] + cost.counts["reply_tokens"]
        return result

    def _views(self, task: Task) -> list[tuple[View, EncodingName]]:
        """The first view is the task as it is, which is all that Xu et al. ask."""
        config, rng = self.config.prompting, seeded(self.seed, task.id, "prompting")
        plain = View(order=tuple(range(len(task.train))))
        views = [plain, *draw_views(task, config.views, self.config.views, rng)[1:]]
        return list(product(views, config.encodings))

    def _send(self, task: Task) -> list[tuple[int, int, Future[Answer]]]:
        if task.id not in self._requests:
            prompt = self.config.prompting.prompt
            self._requests[task.id] = [
                (index, test, self._pool.submit(ask, self.chat, view.of(task), test, prompt, name))
                for index, (view, name) in enumerate(self._views(task))
                for test in range(len(task.test))
            ]
        return self._requests[task.id]

    def _send_ahead(self, task: Task) -> None:
        """A run hands over one task at a time, and one task alone would not fill the pool."""
        ids = [other.id for other in self._shard]
        if task.id in ids:
            for later in self._shard[ids.index(task.id) + 1 :][: self.config.prompting.concurrency]:
                self._send(later)
